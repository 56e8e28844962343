//! The ledger, metrics and diagnosis of an agent.
//!
//! A [`Monitor`] reads the runtime's instruments once a second, and makes a [`Snapshot`] on demand.
//! It answers on two ways in:
//!
//! - A control socket, always there, for the agent's own user. [`Client`] is its other end.
//! - An HTTP port, if asked for. Anyone may read figures there, but text that could come from an
//!   event takes a token.
//!
//! [`from_folders`] makes the same snapshot from the channels' folders. Either has a
//! [verdict](snapshot::Verdict), which says whether all is well.

mod classes;
mod client;
mod connections;
mod control;
mod dashboard;
mod dead_letters;
mod diagnosis;
mod flume;
mod folders;
mod forecast;
mod hops;
mod http;
mod ledger;
mod monitor;
mod prometheus;
mod recent;
pub mod snapshot;
mod tap;
mod verdict;
mod window;
pub mod words;

pub use client::Client;
pub use folders::{from_folders, has_state, is_in_use};
pub use http::{Port, Server};
pub use monitor::Monitor;
pub use recent::note_logged;
pub use snapshot::Snapshot;
pub use verdict::ledger_verdict;
pub use verdict::sign_off::sign_off;
