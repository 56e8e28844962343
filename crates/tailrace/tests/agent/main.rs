//! Tests that run the real binary and need no outside service. One module for each topic.

mod check;
mod commands;
mod http;
mod intake;
mod interceptors;
mod listeners;
mod routing;
mod tiers;
mod file_sinks;
#[cfg(feature = "kafka")]
mod kafka;
