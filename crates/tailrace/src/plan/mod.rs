//! `tailrace plan`.

mod text;

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tailrace_config::Purpose;
use tailrace_core::printable;
use tailrace_core::settings::parse_duration;
use tailrace_sizing::{Agent, Load, forecast};

use crate::options::{self, ConfigArgs, Format};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigArgs,
    /// Events a second into each first-tier agent
    #[arg(long, value_name = "EVENTS", value_parser = positive)]
    rate: f64,
    /// The average bytes in an event
    #[arg(long, value_name = "BYTES", value_parser = clap::value_parser!(u64).range(1..=256 << 20))]
    size: u64,
    /// The outage that each channel should outlast, such as 30m, 4h or 2d
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = outage)]
    outage: Duration,
    /// The most events a second that a channel's sinks deliver [default: twice the channel's rate]
    #[arg(long, value_name = "EVENTS", value_parser = positive)]
    drain_rate: Option<f64>,
    /// How many times smaller a compressed file is than its events
    #[arg(long, value_name = "RATIO", default_value = "5", value_parser = positive)]
    compression: f64,
    /// How many folders or partitions each sink writes at a time
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    partitions: u32,
    /// On how many hosts an agent runs; may be repeated
    #[arg(long, value_name = "AGENT=N", value_parser = copies)]
    copies: Vec<(String, u32)>,
    /// Which agent a sink sends to, where several have its port; may be repeated
    #[arg(long, value_name = "AGENT.SINK=AGENT", value_parser = hop)]
    hop: Vec<((String, String), String)>,
    /// How to print the forecast
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
}

pub fn run(args: &Args, jvm_options: &[String]) -> Result<()> {
    let (_, loaded) = options::load(&args.config.request(jvm_options, Purpose::Check)?)?;
    let mut agents: Vec<_> =
        loaded.plans().iter().map(|plan| Agent { plan: plan.clone(), copies: 1 }).collect();
    for (name, copies) in &args.copies {
        let agent = agents.iter_mut().find(|agent| agent.plan.name == *name);
        agent.with_context(|| format!("--copies names no agent: {}", printable(name)))?.copies = *copies;
    }
    let load = Load {
        rate: args.rate,
        size: args.size,
        outage: args.outage,
        drain_rate: args.drain_rate,
        compression: args.compression,
        partitions: args.partitions,
        hops: args.hop.iter().cloned().collect(),
    };
    let forecast = forecast(&agents, &load).map_err(|why| anyhow!(printable(why)))?;
    let report = match args.format {
        Format::Text => text::report(&forecast, &load),
        Format::Json => serde_json::to_string_pretty(&forecast)?,
    };
    Ok(writeln!(io::stdout(), "{report}")?)
}

fn positive(text: &str) -> Result<f64, &'static str> {
    let number = text.parse().ok().filter(|number| (1e-6..=1e9).contains(number));
    number.ok_or("it must be a number from 0.000001 to 1000000000, without separators")
}

fn outage(text: &str) -> Result<Duration, String> {
    parse_duration(text, Duration::from_secs(1))
}

fn copies(text: &str) -> Result<(String, u32), &'static str> {
    let pair = text.split_once('=').and_then(|(agent, count)| Some((agent.to_owned(), count.parse().ok()?)));
    pair.filter(|(_, count)| *count > 0).ok_or("it must be an agent and a number from 1, such as edge=40")
}

fn hop(text: &str) -> Result<((String, String), String), &'static str> {
    let parts = text.split_once('=').and_then(|(sender, receiver)| Some((sender.split_once('.')?, receiver)));
    let ((agent, sink), receiver) = parts.ok_or("it must look like edge.k1=collector")?;
    Ok(((agent.to_owned(), sink.to_owned()), receiver.to_owned()))
}
