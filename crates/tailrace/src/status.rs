//! `tailrace status`.

mod search;
mod text;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use search::Search;
use tailrace_monitor::snapshot::{FactKind, History, Level, State, Verdict};
use tailrace_monitor::{Client, Snapshot};
pub use text::render;

use crate::options::{ConfigArgs, Format};
use crate::{exit, logging};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigArgs,
    /// How to print the report
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    /// Exit with 5 in place of 0 unless all is well
    #[arg(long)]
    strict: bool,
    /// Record that the losses, skipped events and possible repeats so far are dealt with; no count changes
    #[arg(long)]
    sign_off: bool,
}

pub fn run(args: &Args, jvm_options: &[String]) -> Result<ExitCode> {
    let search = Search::new(&args.config, jvm_options)?;
    let mut snapshot = search.snapshot()?;
    if args.sign_off {
        sign_off(&search, &snapshot)?;
        snapshot = search.snapshot()?;
    }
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
        _ => exit_code(&snapshot.verdict, args.strict),
    }
}

/// The running agent of a configuration.
pub fn connect(config: &ConfigArgs, jvm_options: &[String]) -> Result<Client> {
    Search::new(config, jvm_options)?.client()
}

fn sign_off(search: &Search, snapshot: &Snapshot) -> Result<()> {
    let Snapshot { verdict, state, .. } = snapshot;
    let is_whole = matches!(state, State::Running | State::Stopped)
        && !verdict.has(FactKind::MissingState)
        && !verdict.has(FactKind::Configuration);
    let plan = search.plan()?;
    ensure!(
        is_whole,
        "nothing is signed off, since the agent's state is in doubt; `tailrace status` says why"
    );
    if verdict.facts.iter().any(|fact| fact.is_incident() && fact.level != Level::Ok) {
        tailrace_monitor::sign_off(plan, snapshot)?;
    }
    Ok(())
}

fn exit_code(verdict: &Verdict, is_strict: bool) -> Result<ExitCode> {
    if verdict.has(FactKind::Imbalance) {
        return Ok(exit::UNBALANCED.into());
    }
    if verdict.has(FactKind::Loss) {
        return Ok(exit::LOSS.into());
    }
    let mut facts = verdict.facts.iter();
    if let Some(fact) = facts.find(|fact| matches!(fact.kind, FactKind::Unreachable | FactKind::MissingState))
    {
        bail!("{}", tailrace_core::printable(fact.to_string()));
    }
    Ok(if is_strict && verdict.level != Level::Ok { exit::NOT_WELL.into() } else { ExitCode::SUCCESS })
}
