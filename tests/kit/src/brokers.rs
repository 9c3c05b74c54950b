//! Private brokers.
