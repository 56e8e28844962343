//! `tailrace status`.

mod text;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use tailrace_config::Purpose;
use tailrace_monitor::Client;
use tailrace_monitor::snapshot::History;
pub use text::render;

use crate::logging;
use crate::options::{self, ConfigArgs, Format};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigArgs,
    /// How to print the report
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
}

/// Tells an imbalance from a failure to look.
const UNBALANCED: u8 = 3;

pub fn run(args: &Args, jvm_options: &[String]) -> Result<ExitCode> {
    let request = args.config.request(jvm_options, Purpose::Run)?;
    let (plan, _) = options::load(&request)?;
    // An agent that stops in between has left all that is needed in its folders.
    let mut snapshot = match Client::find(&plan)?.map(|client| client.snapshot()) {
        Some(Err(error)) if !error.is_retryable() || Client::find(&plan)?.is_some() => {
            return Err(error.into());
        }
        Some(Ok(snapshot)) => snapshot,
        _ => tailrace_monitor::stopped(&plan)?,
    };
    snapshot.history = History::default();
    for row in &mut snapshot.dead_letters {
        row.reason = logging::mask(&row.reason);
    }
    let report = match args.format {
        Format::Text => render(&snapshot),
        Format::Json => logging::printable_json(&serde_json::to_string_pretty(&snapshot)?),
    };
    match writeln!(io::stdout(), "{report}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(if snapshot.balanced { ExitCode::SUCCESS } else { UNBALANCED.into() }),
    }
}

/// The running agent of a configuration.
pub fn connect(config: &ConfigArgs, jvm_options: &[String]) -> Result<Client> {
    let (plan, _) = options::load(&config.request(jvm_options, Purpose::Run)?)?;
    Client::find(&plan)?.with_context(|| {
        format!(
            "agent \"{}\" is not running here; if it should be, run this as its user and from its working folder",
            plan.name
        )
    })
}
