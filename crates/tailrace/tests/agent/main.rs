//! Tests that run the real binary and need no outside service. One module for each topic.

mod channel_tools;
mod check;
mod commands;
#[cfg(feature = "iceberg")]
mod csv;
mod dead_letters;
#[cfg(feature = "iceberg")]
mod destinations;
mod diagnosis;
#[cfg(feature = "doris")]
mod doris;
mod edits;
mod exec_tail;
mod faults;
mod file_sinks;
mod forecast;
mod http;
#[cfg(feature = "iceberg")]
mod iceberg;
#[cfg(feature = "iceberg")]
mod iceberg_upkeep;
#[cfg(feature = "iceberg")]
mod init;
mod intake;
mod interceptors;
mod isolation;
#[cfg(feature = "kafka")]
mod kafka;
mod ledger;
mod listeners;
mod memory;
mod monitoring;
mod poison;
mod privacy;
#[cfg(feature = "iceberg")]
mod recipes;
mod release;
mod rotation;
mod routing;
mod spooling;
#[cfg(feature = "stateful")]
mod stateful;
mod text;
mod tiers;
#[cfg(feature = "iceberg")]
mod trial;
mod verdict;
mod views;
