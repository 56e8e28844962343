//! Tests that run the real binary and need no outside service. One module for each topic.

mod check;
mod commands;
mod file_sinks;
mod http;
mod intake;
mod interceptors;
#[cfg(feature = "kafka")]
mod kafka;
mod listeners;
mod routing;
mod tiers;
