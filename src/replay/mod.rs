//! Sends archived messages back to the queues that failed them.
