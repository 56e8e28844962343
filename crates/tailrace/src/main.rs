//! A log and event collection agent that runs Flume configurations.

mod agent;
mod avro_client;
mod channel;
mod check;
mod dead_letters;
#[cfg(feature = "iceberg")]
mod demo;
mod event_view;
mod exit;
mod flume_backlog;
#[cfg(feature = "iceberg")]
mod iceberg;
#[cfg(feature = "iceberg")]
mod init;
mod launcher;
mod logging;
mod manual;
mod options;
mod plan;
mod records;
mod registry;
mod status;
mod summary;
mod tap;
mod temporary;
mod top;
mod trial;
mod utf8_reader;
mod watch;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

#[global_allocator]
static ALLOCATOR: tailrace_runtime::crashes::Allocator = tailrace_runtime::crashes::Allocator;

/// A log and event collection agent that runs Flume configurations.
#[derive(Parser)]
#[command(name = "tailrace", version, args_override_self = true, after_help = options::JVM_HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    logging: logging::Args,
}

#[derive(Subcommand)]
enum Command {
    /// Run an agent
    #[command(alias = "node", after_help = options::JVM_HELP)]
    Agent(agent::Args),
    /// Look at a log or data file, and print a configuration that loads it into a local Iceberg table
    #[cfg(feature = "iceberg")]
    Init(init::Args),
    /// Report every problem in a configuration and what each flow guarantees, without running anything
    Check(check::Args),
    /// Show the events, routes and rows that a sample would become, and deliver nothing
    Test(trial::Args),
    /// Say whether all is well with a running or stopped agent, and account for every event
    Status(status::Args),
    /// Watch a running agent in the terminal
    Top(top::Args),
    /// Sample the live events of a source, channel or sink
    Tap(tap::Args),
    /// Forecast the capacity, disk, network and files that a configuration needs
    Plan(plan::Args),
    /// Inspect, check or repair a stopped agent's channel
    #[command(subcommand)]
    Channel(channel::Command),
    /// Show an iceberg sink's table and its newest rows, or run its upkeep
    #[cfg(feature = "iceberg")]
    #[command(subcommand)]
    Iceberg(iceberg::Command),
    /// Send generated traffic into a local Iceberg table
    #[cfg(feature = "iceberg")]
    Demo(demo::Args),
    /// Look at or replay the events that a sink could never deliver
    #[command(subcommand)]
    DeadLetters(dead_letters::Command),
    /// Send lines from a file, a folder or standard input to an avro source
    AvroClient(avro_client::Args),
    /// Print every component's keys as Markdown
    Reference,
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a folder
    ManPages { folder: std::path::PathBuf },
    /// Print the version
    Version,
}

fn main() -> ExitCode {
    // First of all, since a service manager may ask an agent to reload as soon as it has a process id.
    let hang_ups = agent::HangUpsIgnored::begin();
    let (arguments, jvm_options) = options::split(std::env::args_os());
    let cli = Cli::parse_from(arguments);
    if !matches!(cli.command, Command::Agent(_)) {
        hang_ups.end();
    }
    logging::start(&cli.logging);
    match run(cli.command, &jvm_options) {
        Ok(code) => code,
        // The reader, such as `head`, has all that it wants.
        Err(error)
            if error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            logging::print(tracing::Level::ERROR, &format!("error: {error:#}\n"));
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command, jvm_options: &[String]) -> Result<ExitCode> {
    match command {
        Command::Agent(args) => {
            tailrace_runtime::crashes::take_notes();
            return agent::run(&args, jvm_options);
        }
        #[cfg(feature = "iceberg")]
        Command::Init(args) => init::run(&args, jvm_options)?,
        Command::Check(args) => return check::run(&args, jvm_options),
        Command::Test(args) => trial::run(&args, jvm_options)?,
        Command::Status(args) => return status::run(&args, jvm_options),
        Command::Top(args) => top::run(&args, jvm_options)?,
        Command::Tap(args) => tap::run(&args, jvm_options)?,
        Command::Plan(args) => plan::run(&args, jvm_options)?,
        Command::Channel(command) => return channel::run(&command, jvm_options),
        #[cfg(feature = "iceberg")]
        Command::Iceberg(command) => return iceberg::run(&command, jvm_options),
        #[cfg(feature = "iceberg")]
        Command::Demo(args) => demo::run(&args)?,
        Command::DeadLetters(command) => dead_letters::run(&command, jvm_options)?,
        Command::AvroClient(args) => avro_client::run(&args, jvm_options)?,
        Command::Reference => write!(io::stdout(), "{}", tailrace_config::reference(&registry::registry()))?,
        Command::Completions { shell } => manual::completions(Cli::command(), shell)?,
        Command::ManPages { folder } => manual::man_pages(Cli::command(), &folder)?,
        Command::Version => writeln!(io::stdout(), "tailrace {}", env!("CARGO_PKG_VERSION"))?,
    }
    Ok(ExitCode::SUCCESS)
}
