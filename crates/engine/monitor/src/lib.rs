//! The ledger, metrics and diagnosis of an agent.
//!
//! A [`Monitor`] reads the runtime's instruments once a second, and makes a [`Snapshot`] on demand.
//! It answers on two ways in:
//!
//! - A control socket, always there, for the agent's own user. [`Client`] is its other end.
//! - An HTTP port, if asked for. Anyone may read figures there, but text that could come from an
//!   event takes a token.
//!
//! [`stopped`] makes the same snapshot from the channels' folders.

mod classes;
mod client;
mod connections;
mod control;
mod dashboard;
mod dead_letters;
mod diagnosis;
mod flume;
mod forecast;
mod http;
mod ledger;
mod monitor;
mod prometheus;
mod recent;
pub mod snapshot;
mod stopped;
mod tap;
mod verdict;
mod window;
pub mod words;

pub use client::Client;
pub use http::{Port, Server};
pub use monitor::Monitor;
pub use recent::note_logged;
pub use snapshot::Snapshot;
pub use stopped::stopped;
pub use verdict::ledger_verdict;
