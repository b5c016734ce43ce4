//! Groups failures by their cause.
