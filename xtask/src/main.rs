//! `cargo xtask`: tests against real servers, crash runs and benchmarks. See `docs/testing.md`.

mod bench;
mod cargo;
mod crash;
mod dist;
mod figures;
mod input;
mod probe;
mod scenario;
mod services;
mod tiers;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use tailrace_testkit::{Audit, workload};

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
    /// Start or stop a real server, for work by hand
    Services { action: services::Action, name: String },
    /// Kill an agent many times and audit what it delivered
    Crash(scenario::Options),
    /// Measure an agent against its targets
    Bench(scenario::Options),
    /// Build a tarball and a Debian package
    Dist(dist::Options),
    /// Draw docs/images/figures.svg from the tables of docs/performance.md
    Figures,
    /// Write a file of numbered lines
    Workload {
        lines: u64,
        file: PathBuf,
        #[arg(long, default_value = "text")]
        format: input::Format,
    },
    /// Count lost, repeated and damaged lines in a folder that should hold such a file's text lines
    Audit { lines: u64, folder: PathBuf },
    #[command(hide = true)]
    Limit { input: PathBuf, folder: PathBuf },
}

fn main() -> ExitCode {
    let Err(error) = run(Task::parse()) else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

fn run(task: Task) -> Result<()> {
    match task {
        Task::Interop { filter } => cargo::interop(&filter),
        Task::Services { action, name } => services::main(action, &name),
        Task::Crash(options) => scenario::main("crash", crash::ALL, &options),
        Task::Bench(options) => scenario::main("bench", bench::ALL, &options),
        Task::Dist(options) => dist::main(options),
        Task::Figures => figures::main(),
        Task::Workload { lines, file, format } => workload::write_file(&file, 0..lines, format.generator()),
        Task::Audit { lines, folder } => {
            let audit = Audit::of_folder(lines, folder)?;
            audit.exactly_once()?;
            println!("{audit}");
            Ok(())
        }
        Task::Limit { input, folder } => bench::limit::main(&input, &folder),
    }
}
