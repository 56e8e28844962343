//! `tailrace channel`: the channels of a stopped agent.

mod report;
mod resolve;

use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tailrace_channel::DEAD_LETTERS_DIR;
use tailrace_channel::tools::{Finding, Flaw, Stopped};
use tailrace_config::Purpose;
use tailrace_core::plan::{ChannelKind, ChannelNode, Durability};
use tailrace_core::{counted, printable};

use crate::event_view::{event_object, header_lines};
use crate::options;
use crate::records::{Choice, Output};

/// Tells damage from a failure to look.
const DAMAGED: u8 = 3;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show segments, source positions and unsettled commits
    Inspect(Choice),
    /// Print the events that are not yet delivered
    Dump {
        #[command(flatten)]
        choice: Choice,
        /// Start at the event with this number
        #[arg(long, value_name = "NUMBER", default_value_t = 0)]
        from: u64,
        /// Print at most this many from each channel
        #[arg(long, value_name = "N")]
        limit: Option<u64>,
    },
    /// Check every byte, and exit with status 3 on damage
    Verify(Choice),
    /// Move damaged bytes to files of their own, and count the events in them as lost
    Repair(Choice),
    /// Settle a sink's unsettled commit on your word, without asking its destination
    Resolve {
        #[command(flatten)]
        choice: Choice,
        /// The sink, which may no longer be in the configuration
        sink: String,
        /// Whether the destination has the commit's events
        verdict: resolve::Verdict,
    },
}

/// One log of a channel: its own, or that of its dead letters.
struct Log<'a> {
    channel: &'a str,
    node: &'a ChannelNode,
    holds_dead_letters: bool,
    /// `None` if it has never been written.
    stopped: Option<Stopped>,
}

pub fn run(command: &Command, jvm_options: &[String]) -> Result<ExitCode> {
    use Command::{Dump, Inspect, Repair, Resolve, Verify};
    let (Inspect(choice) | Dump { choice, .. } | Verify(choice) | Repair(choice) | Resolve { choice, .. }) =
        command;
    let (plan, _) = options::load_to_inspect(&choice.config.request(jvm_options, Purpose::Run)?)?;
    if let Resolve { sink, verdict, .. } = command
        && let Some(node) = plan.sinks.get(sink)
        && choice.channels(&plan)?.into_iter().any(|(name, _)| *name == node.channel)
        && let Some(agent) = tailrace_monitor::Client::find(&plan)?
    {
        let mut output = choice.output();
        let place = || format!("agent \"{}\", channel \"{}\"", plan.name, node.channel);
        resolve::ask(&agent, &node.channel, sink, *verdict, &mut output).with_context(place)?;
        output.writer.flush()?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut logs = Vec::new();
    for (name, node) in choice.channels(&plan)? {
        let place = || format!("agent \"{}\", channel \"{name}\"", plan.name);
        logs.push(Log::find(name, node, false).with_context(place)?);
        if matches!(command, Verify(_) | Repair(_)) {
            let letters = Log::find(name, node, true).with_context(place)?;
            if letters.stopped.is_some() {
                logs.push(letters);
            }
        }
    }
    if matches!(command, Repair(_) | Resolve { .. }) {
        for log in &logs {
            log.check_user()?;
        }
    }
    let mut output = choice.output();
    let mut is_damaged = false;
    if let Resolve { sink, verdict, .. } = command {
        resolve::run(&logs, sink, *verdict, &mut output)?;
    }
    for log in logs {
        match *command {
            Inspect(_) => log.inspect(&mut output)?,
            Dump { from, limit, .. } => log.dump(from, limit, &mut output)?,
            Verify(_) => is_damaged |= log.check(false, &mut output)?,
            Repair(_) => _ = log.check(true, &mut output)?,
            Resolve { .. } => {}
        }
    }
    output.writer.flush()?;
    Ok(if is_damaged { DAMAGED.into() } else { ExitCode::SUCCESS })
}

impl<'a> Log<'a> {
    fn find(channel: &'a str, node: &'a ChannelNode, holds_dead_letters: bool) -> Result<Self> {
        let stopped = if holds_dead_letters {
            Stopped::find(&[node.dir().join(DEAD_LETTERS_DIR)], ChannelKind::File)?
        } else {
            Stopped::find(node.dirs(), node.plan.kind)?
        };
        Ok(Self { channel, node, holds_dead_letters, stopped })
    }

    /// Files that root makes among another user's would stop that user's agent.
    fn check_user(&self) -> Result<()> {
        let Some(stopped) = &self.stopped else { return Ok(()) };
        let owner = std::fs::metadata(stopped.lock_file()).map_or(0, |lock| lock.uid());
        ensure!(
            owner == 0 || !rustix::process::geteuid().is_root(),
            "{} belongs to user {owner}, who could not write to files made by root; run this with `sudo -u '#{owner}'`",
            self.title()
        );
        Ok(())
    }

    fn title(&self) -> String {
        let part = if self.holds_dead_letters { ", dead letters" } else { "" };
        printable(format!("channel {}{part}", self.channel))
    }

    fn report_unused(&self, output: &mut Output) -> Result<()> {
        let text = format!("{}: nothing is stored in {}", self.title(), self.node.dir().display());
        Ok(output.print(self.channel, &text, json!({ "stored": false }))?)
    }

    fn inspect(&self, output: &mut Output) -> Result<()> {
        let Some(stopped) = &self.stopped else { return self.report_unused(output) };
        let contents = stopped.contents()?;
        Ok(output.print(self.channel, &report::text(&self.title(), &contents), report::object(&contents))?)
    }

    fn dump(self, from: u64, limit: Option<u64>, output: &mut Output) -> Result<()> {
        let title = self.title();
        let Some(stopped) = self.stopped else { return Ok(()) };
        let (mut unread, mut left) = (stopped.contents()?.undelivered, limit.unwrap_or(u64::MAX));
        if unread == 0 && self.node.plan.durability == Durability::Volatile {
            tracing::warn!("{title} has persist = false, so it has no events on disk to print");
        }
        for found in stopped.events()? {
            let (first, batch) = found?;
            unread = unread.saturating_sub(batch.len() as u64);
            for (event, number) in batch.iter().zip(first..).filter(|(_, number)| *number >= from) {
                let Some(fewer) = left.checked_sub(1) else { return Ok(()) };
                left = fewer;
                let (id, mut object) = (event.id(), event_object(event));
                let (headers, body) = (header_lines(event), printable(event.body()));
                let text = format!("{title}, number {number}, id {}{headers}\n  body {body}", printable(&id));
                (object["number"], object["id"]) = (number.into(), id.into());
                output.print(self.channel, &text, object)?;
            }
        }
        let events = counted(unread, "event");
        ensure!(unread == 0, "{title}: {events} cannot be read; see `tailrace channel verify`");
        Ok(())
    }

    /// Verifies or repairs, and returns whether there was damage.
    fn check(mut self, repairs: bool, output: &mut Output) -> Result<bool> {
        let title = self.title();
        let Some(stopped) = self.stopped.take() else { return self.report_unused(output).map(|()| false) };
        let findings =
            if repairs { stopped.repair() } else { stopped.verify() }.with_context(|| title.clone())?;
        let is_damaged = findings.iter().any(|finding| finding.flaw != Flaw::TornTail);
        let lost = counted(findings.iter().map(Finding::lost_events).sum::<u64>(), "undelivered event");
        let verdict = match (is_damaged, repairs) {
            (false, _) => "no damage".to_owned(),
            (true, false) => format!(
                "damaged, with {lost} unreadable; restore the files, or run `tailrace channel repair`"
            ),
            (true, true) => format!("repaired, with {lost} counted as lost"),
        };
        let lines: String =
            findings.iter().map(|finding| format!("\n  {}", report::finding_text(finding))).collect();
        let findings: Vec<_> = findings.iter().map(report::finding_object).collect();
        let object =
            json!({ "dead_letters": self.holds_dead_letters, "damaged": is_damaged, "findings": findings });
        output.print(self.channel, &format!("{title}: {verdict}{lines}"), object)?;
        Ok(is_damaged)
    }
}
