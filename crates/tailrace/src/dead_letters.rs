//! `tailrace dead-letters`. All three commands work whether or not the agent is running.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::Arc;

use anyhow::{Result, bail};
use serde_json::json;
use tailrace_config::{Purpose, Secrets};
use tailrace_core::plan::ChannelNode;
use tailrace_core::{Host, RealHost, printable};
use tailrace_runtime::dead_letters::{list, request_replay};

use crate::logging::printable_json;
use crate::options::{self, ConfigArgs, Format, counted};
use crate::trial::{event_object, header_lines};

/// Reasons may quote a header, so there can be as many as events. Further ones share a row.
const ROWS_MAX: usize = 1000;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Count the dead letters by sink or source, and reason
    List(Args),
    /// Print dead letters with their headers
    Show {
        #[command(flatten)]
        args: Args,
        /// Only those with these numbers
        numbers: Vec<u64>,
    },
    /// Send the dead letters on from where they were refused, once what refused them is mended
    Replay(Args),
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigArgs,
    /// Only this channel's
    #[arg(long)]
    channel: Option<String>,
    /// How to print them; json is one object a line
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
}

/// One channel's store.
struct Store<'a> {
    channel: &'a str,
    node: &'a ChannelNode,
    /// Masked in reasons. Events are shown as they are, since this may be the only way to save them.
    secrets: &'a Secrets,
    host: Arc<dyn Host>,
}

/// Prints one record in the chosen format.
type Print<'a> = &'a mut dyn FnMut(String, serde_json::Value) -> io::Result<()>;

pub fn run(command: &Command, jvm_options: &[String]) -> Result<()> {
    let (Command::List(args) | Command::Show { args, .. } | Command::Replay(args)) = command;
    let (plan, loaded) = options::load(&args.config.request(jvm_options, Purpose::Run)?)?;
    let (mut output, mut printed) = (io::BufWriter::new(io::stdout().lock()), false);
    let print: Print = &mut |text, object| {
        printed = true;
        let shown = if args.format == Format::Json { printable_json(&object.to_string()) } else { text };
        writeln!(output, "{shown}")
    };
    for (channel, node) in options::channels(&plan, args.channel.as_deref())? {
        let store = Store { channel, node, secrets: &loaded.secrets, host: Arc::new(RealHost::default()) };
        match command {
            Command::List(_) => store.list(print)?,
            Command::Show { numbers, .. } => store.show(numbers, print)?,
            Command::Replay(_) => store.replay(print)?,
        }
    }
    match command {
        Command::Show { numbers, .. } if !printed && !numbers.is_empty() => {
            bail!("no dead letter has such a number")
        }
        _ if !printed && args.format == Format::Text => writeln!(output, "no dead letters")?,
        _ => {}
    }
    Ok(output.flush()?)
}

impl Store<'_> {
    fn list(&self, print: Print) -> Result<()> {
        let mut rows = BTreeMap::new();
        for letters in list(self.channel, self.node, self.host.clone())? {
            let letters = letters?;
            let mut key = (letters.by, self.secrets.mask(&letters.reason));
            if rows.len() >= ROWS_MAX && !rows.contains_key(&key) {
                key.1 = "other reasons".to_owned();
            }
            let (count, _first, latest) = rows.entry(key).or_insert((0, letters.first, 0));
            *count += letters.batch.len() as u64;
            *latest = letters.unix_millis;
        }
        for ((by, reason), (count, first, latest)) in rows {
            let (channel, latest, events) = (self.channel, time(latest), counted(count, "event"));
            print(
                printable(format!(
                    "channel {channel}, {by}: {events} from number {first}, the latest at {latest}: {reason}"
                )),
                json!({ "channel": channel, "sink": by.sink(), "source": by.source(), "count": count, "first": first, "latest": latest, "reason": reason }),
            )?;
        }
        Ok(())
    }

    fn show(&self, numbers: &[u64], print: Print) -> Result<()> {
        for letters in list(self.channel, self.node, self.host.clone())? {
            let letters = letters?;
            let (channel, by, reason, time) =
                (self.channel, &letters.by, &self.secrets.mask(&letters.reason), time(letters.unix_millis));
            let numbered = letters.batch.iter().zip(letters.first..);
            for (event, number) in
                numbered.filter(|(_, number)| numbers.is_empty() || numbers.contains(number))
            {
                let title = printable(format!(
                    "channel {channel}, number {number}, refused by {by} at {time}: {reason}"
                ));
                let mut object = event_object(event);
                for (name, value) in [
                    ("channel", channel),
                    ("sink", by.sink()),
                    ("source", by.source()),
                    ("reason", reason),
                    ("time", &time),
                ] {
                    object[name] = value.into();
                }
                object["number"] = number.into();
                print(format!("{title}{}\n  body {}", header_lines(event), printable(event.body())), object)?;
            }
        }
        Ok(())
    }

    fn replay(&self, print: Print) -> Result<()> {
        let (channel, count) = (self.channel, request_replay(self.channel, self.node, self.host.clone())?);
        if count > 0 {
            let text = format!(
                "channel {channel}: {} to be replayed, now if the agent runs and else at its next start",
                counted(count, "event")
            );
            print(printable(text), json!({ "channel": channel, "count": count }))?;
        }
        Ok(())
    }
}

fn time(unix_millis: i64) -> String {
    jiff::Timestamp::from_millisecond(unix_millis)
        .map_or_else(|_| unix_millis.to_string(), |time| format!("{time:.0}"))
}
