//! What tests and benchmarks need to use Tailrace from outside: the binary ([`Agent`]), input that can be
//! checked ([`workload`], [`Audit`]), and other people's programs ([`flume`], [`hdfs`], [`Java`]).
//!
//! This crate depends on no other Tailrace crate, so it cannot share their mistakes.
//!
//! ```no_run
//! use tailrace_testkit::{Agent, Audit, BASELINE, Result, workload};
//!
//! fn survives_a_kill() -> Result<()> {
//!     let agent = Agent::new(BASELINE)?;
//!     agent.write("in/access.log", workload::lines(0..10_000))?;
//!     let mut running = agent.start()?;
//!     running.wait_for("some output", || !agent.lines("out").is_empty())?;
//!     running.kill()?;
//!     agent.run_until_idle()?;
//!     Audit::of_folder(10_000, agent.path("out"))?.exactly_once()
//! }
//! ```

mod account;
mod agent;
mod audit;
pub mod browser;
pub mod catalogs;
mod certificate;
pub mod columnar;
pub mod conda;
mod dialogue;
pub mod doris;
pub mod flume;
pub mod hdfs;
pub mod iceberg;
mod jars;
mod java;
mod jvm;
pub mod kafka;
mod kdc;
pub mod mariadb;
pub mod mysql;
pub mod opensearch;
pub mod paimon;
mod port;
pub mod postgres;
mod process;
pub mod python;
pub mod recipes;
pub mod release;
pub mod rocketmq;
pub mod s3;
mod scratch;
pub mod spark;
mod usage;
mod wait;
pub mod workload;
mod workspace;

pub use agent::{Agent, BASELINE, amend, key_lines, prefixed};
pub use anyhow::Result;
pub use audit::{Audit, sequence_number};
pub use certificate::certify;
pub use jars::JarSet;
pub use java::Java;
pub use kdc::Kdc;
pub use port::{free_port, is_listening};
pub use process::{Process, run, run_with_input};
pub use rustix::process::Signal;
pub use scratch::{Scratch, files_under, is_hidden};
pub use usage::Usage;
pub use wait::{PATIENCE, poll, wait_for};
pub use workspace::{cached, target_dir, workspace_root};
