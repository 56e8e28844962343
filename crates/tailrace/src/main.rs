//! A log and event collection agent that runs Flume configurations.

mod agent;
mod avro_client;
mod check;
mod dead_letters;
mod launcher;
mod logging;
mod options;
mod registry;
mod summary;
mod trial;
mod watch;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

/// A log and event collection agent that runs Flume configurations.
#[derive(Parser)]
#[command(name = "tailrace", version, args_override_self = true, after_help = options::JVM_HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// The least severe messages to log: error, warn, info or debug
    #[arg(long, global = true, env = "TAILRACE_LOG", default_value = "info", value_name = "LEVEL")]
    log_level: tracing::Level,
}

#[derive(Subcommand)]
enum Command {
    /// Run an agent
    #[command(alias = "node", after_help = options::JVM_HELP)]
    Agent(agent::Args),
    /// Report every problem in a configuration and what each flow guarantees, without running anything
    Check(check::Args),
    /// Pass standard input through a source's interceptors and selector, and deliver nothing
    Test(trial::Args),
    /// Look at or replay the events that a sink could never deliver
    #[command(subcommand)]
    DeadLetters(dead_letters::Command),
    /// Send lines from a file, a folder or standard input to an avro source
    AvroClient(avro_client::Args),
    /// Print every component's keys as Markdown
    Reference,
    /// Print the version
    Version,
}

fn main() -> ExitCode {
    let (arguments, jvm_options) = options::split(std::env::args_os());
    let cli = Cli::parse_from(arguments);
    logging::start(cli.log_level);
    match run(cli.command, &jvm_options) {
        Ok(code) => code,
        // The reader, such as `head`, has all that it wants.
        Err(error)
            if error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            logging::print(&format!("error: {error:#}\n"));
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command, jvm_options: &[String]) -> Result<ExitCode> {
    match command {
        Command::Agent(args) => agent::run(&args, jvm_options)?,
        Command::Check(args) => return check::run(&args, jvm_options),
        Command::Test(args) => trial::run(&args, jvm_options)?,
        Command::DeadLetters(command) => dead_letters::run(&command, jvm_options)?,
        Command::AvroClient(args) => avro_client::run(&args, jvm_options)?,
        Command::Reference => write!(io::stdout(), "{}", tailrace_config::reference(&registry::registry()))?,
        Command::Version => writeln!(io::stdout(), "tailrace {}", env!("CARGO_PKG_VERSION"))?,
    }
    Ok(ExitCode::SUCCESS)
}
