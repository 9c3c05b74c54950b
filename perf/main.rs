//! Measures the gateway beside its references.

fn main() {}
