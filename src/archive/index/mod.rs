//! Derived data that makes reading fast.
