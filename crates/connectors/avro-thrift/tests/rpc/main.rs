//! Sinks and sources talking over loopback, with the test in the place of the runtime.

mod collector;
mod hop;
mod intercepted;
mod oversized;
mod plain;
mod refusals;
