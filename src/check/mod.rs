//! Tests the configuration, the permissions and the dead-letter topology.
