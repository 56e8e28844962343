//! `tailrace check`.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use tailrace_config::{Loaded, Purpose};
use tailrace_core::settings::Severity;
use tailrace_core::{counted, printable};

use crate::options::{ConfigArgs, Format, has_colour};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigArgs,
    /// How to print the report
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
}

pub fn run(args: &Args, jvm_options: &[String]) -> Result<ExitCode> {
    let request = args.config.request(jvm_options, Purpose::Check)?;
    let loaded = tailrace_config::load(&request, &crate::registry::registry());
    let report = match args.format {
        Format::Text => text(&loaded),
        Format::Json => format!("{:#}", loaded.json()),
    };
    match writeln!(io::stdout(), "{report}") {
        // The verdict stands even if the reader has gone.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(if loaded.plan().is_some() { ExitCode::SUCCESS } else { ExitCode::FAILURE }),
    }
}

fn text(loaded: &Loaded) -> String {
    let colour = has_colour(&io::stdout());
    let mut parts: Vec<_> = loaded.problems.iter().map(|problem| loaded.show(problem, colour)).collect();
    for (agent, flow) in loaded.flows() {
        parts.push(format!("{}\n  {}", printable(format!("{agent}: {flow}")), flow.reason));
    }
    let counts = [(Severity::Error, "error"), (Severity::Warning, "warning"), (Severity::Notice, "notice")];
    let counts = counts.map(|(severity, noun)| counted(loaded.count(severity), noun)).join(", ");
    parts.push(format!("{counts}: {}", if loaded.plan().is_some() { "can start" } else { "cannot start" }));
    parts.join("\n\n")
}
