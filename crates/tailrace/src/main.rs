//! A log and event collection agent that runs Flume configurations.
fn main() {}
