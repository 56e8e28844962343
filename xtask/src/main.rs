//! Chores: real-service tests, crash runs and benchmarks.
fn main() {}
