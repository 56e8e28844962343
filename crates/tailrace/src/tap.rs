//! `tailrace tap`.

use std::io::{self, IsTerminal, Write};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use tailrace_core::{counted, printable};
use tailrace_monitor::snapshot::Sampled;

use crate::logging;
use crate::options::{ConfigArgs, Format};

#[derive(clap::Args)]
pub struct Args {
    /// A source, channel or sink; write source.NAME, channel.NAME or sink.NAME where they share a name
    component: String,
    #[command(flatten)]
    config: ConfigArgs,
    /// Exit after this many events
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// The most events a second to show; the rest pass unseen
    #[arg(long, value_name = "EVENTS", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    rate: u32,
    /// How to print each event's line
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
}

pub fn run(args: &Args, jvm_options: &[String]) -> Result<()> {
    let client = crate::status::connect(&args.config, jvm_options)?;
    let lists = client.tap(&args.component, args.rate)?;
    if io::stderr().is_terminal() {
        let (rate, component) = (counted(args.rate, "event"), printable(&args.component));
        let note = format!("sampling up to {rate} a second at {component}; Ctrl-C ends it\n");
        logging::print(tracing::Level::INFO, &note);
    }
    let mut shown = 0;
    for list in lists {
        for event in list? {
            let line = match args.format {
                Format::Text => text(&event),
                Format::Json => logging::printable_json(&serde_json::to_string(&event)?),
            };
            writeln!(io::stdout(), "{line}")?;
            shown += 1;
            if Some(shown) == args.count {
                return Ok(());
            }
        }
    }
    let end = format!("the agent stopped after {}", counted(shown, "event"));
    ensure!(args.count.is_none(), end);
    logging::print(tracing::Level::INFO, &format!("{end}\n"));
    Ok(())
}

fn text(event: &Sampled) -> String {
    let time = Timestamp::from_millisecond(event.unix_millis).unwrap_or_default();
    let headers: Vec<_> = event.headers.iter().map(|(name, value)| format!("{name}={value}")).collect();
    let is_cut = event.body_bytes > event.body.len() as u64;
    let rest = if is_cut { format!("… ({} bytes in all)", event.body_bytes) } else { String::new() };
    printable(format!("{time:.3} {{{}}} {}{rest}", headers.join(", "), event.body))
}
