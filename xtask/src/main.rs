//! `cargo xtask`: tests against real servers.

mod cargo;

use anyhow::Result;
use clap::Parser;

/// Chores for working on Tailrace
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run the tests that need Java or a real server
    Interop {
        /// A part of the names of the tests to run, and any options of the test harness
        #[arg(allow_hyphen_values = true)]
        filter: Vec<String>,
    },
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Interop { filter } => cargo::interop(&filter),
    }
}
