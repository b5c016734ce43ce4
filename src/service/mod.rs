//! What the daemon needs to run as a service.
