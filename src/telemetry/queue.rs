//! The metrics of queues and the store.
