//! `tailrace dead-letters`. All three commands work whether or not the agent is running.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Arc;

use anyhow::{Result, ensure};
use serde_json::json;
use tailrace_config::{Purpose, Secrets};
use tailrace_core::plan::ChannelNode;
use tailrace_core::{Host, RealHost, printable};
use tailrace_runtime::dead_letters::{list, request_replay};

use crate::options::{self, Format, counted};
use crate::records::{Choice, Output};
use crate::trial::{event_object, header_lines};

/// Reasons may quote a header, so there can be as many as events. Further ones share a row.
const ROWS_MAX: usize = 1000;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Count the dead letters by sink or source, and reason
    List(Choice),
    /// Print dead letters with their headers
    Show {
        #[command(flatten)]
        choice: Choice,
        /// Only those with these numbers
        numbers: Vec<u64>,
    },
    /// Send the dead letters on from where they were refused, once what refused them is mended
    Replay(Choice),
}

/// One channel's store.
struct Store<'a> {
    channel: &'a str,
    node: &'a ChannelNode,
    /// Masked in reasons. Events are shown as they are, since this may be the only way to save them.
    secrets: &'a Secrets,
    host: Arc<dyn Host>,
}

pub fn run(command: &Command, jvm_options: &[String]) -> Result<()> {
    let (Command::List(choice) | Command::Show { choice, .. } | Command::Replay(choice)) = command;
    let (plan, loaded) = options::load(&choice.config.request(jvm_options, Purpose::Run)?)?;
    let mut output = choice.output();
    for (channel, node) in choice.channels(&plan)? {
        let store = Store { channel, node, secrets: &loaded.secrets, host: Arc::new(RealHost::default()) };
        match command {
            Command::List(_) => store.list(&mut output)?,
            Command::Show { numbers, .. } => store.show(numbers, &mut output)?,
            Command::Replay(_) => store.replay(&mut output)?,
        }
    }
    let has_numbers = matches!(command, Command::Show { numbers, .. } if !numbers.is_empty());
    ensure!(output.has_printed || !has_numbers, "no dead letter has such a number");
    if !output.has_printed && choice.format == Format::Text {
        writeln!(output.writer, "no dead letters")?;
    }
    Ok(output.writer.flush()?)
}

impl Store<'_> {
    fn list(&self, output: &mut Output) -> Result<()> {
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
            let text = format!(
                "channel {channel}, {by}: {events} from number {first}, the latest at {latest}: {reason}"
            );
            let object = json!({ "sink": by.sink(), "source": by.source(), "count": count, "first": first, "latest": latest, "reason": reason });
            output.print(channel, &printable(text), object)?;
        }
        Ok(())
    }

    fn show(&self, numbers: &[u64], output: &mut Output) -> Result<()> {
        for letters in list(self.channel, self.node, self.host.clone())? {
            let letters = letters?;
            let (channel, by) = (self.channel, &letters.by);
            let (reason, time) = (self.secrets.mask(&letters.reason), time(letters.unix_millis));
            let facts = [("sink", by.sink()), ("source", by.source()), ("reason", &reason), ("time", &time)];
            let is_wanted = |number: &u64| numbers.is_empty() || numbers.contains(number);
            for (event, number) in letters.batch.iter().zip(letters.first..).filter(|(_, it)| is_wanted(it)) {
                let title =
                    format!("channel {channel}, number {number}, refused by {by} at {time}: {reason}");
                let mut object = event_object(event);
                for (name, value) in facts {
                    object[name] = value.into();
                }
                object["number"] = number.into();
                let (headers, body) = (header_lines(event), printable(event.body()));
                output.print(channel, &format!("{}{headers}\n  body {body}", printable(title)), object)?;
            }
        }
        Ok(())
    }

    fn replay(&self, output: &mut Output) -> Result<()> {
        let (channel, count) = (self.channel, request_replay(self.channel, self.node, self.host.clone())?);
        if count > 0 {
            let text = format!(
                "channel {channel}: {} to be replayed, now if the agent runs and else at its next start",
                counted(count, "event")
            );
            output.print(channel, &printable(text), json!({ "count": count }))?;
        }
        Ok(())
    }
}

fn time(unix_millis: i64) -> String {
    jiff::Timestamp::from_millisecond(unix_millis)
        .map_or_else(|_| unix_millis.to_string(), |time| format!("{time:.0}"))
}
