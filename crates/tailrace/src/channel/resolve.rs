//! Settling an open intent on the operator's word.

use std::sync::Arc;

use anyhow::{Result, bail};
use serde_json::json;
use tailrace_core::channel::ChannelContext;
use tailrace_core::sink::{Checkpoint, Outcome};
use tailrace_core::{RealHost, counted, printable};
use tailrace_monitor::Client;
use tailrace_runtime::dead_letters::Store;
use tailrace_runtime::settle_by_hand;

use super::report::events_of;
use super::{Log, Output};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Verdict {
    /// It has them all, so the channel lets them go
    Committed,
    /// It has none, so they are delivered again
    Aborted,
}

impl Verdict {
    fn outcome(self) -> Outcome {
        match self {
            Self::Committed => Outcome::Committed,
            Self::Aborted => Outcome::Aborted,
        }
    }
}

/// Has a running agent do it, which it does for a sink that has stopped.
pub(super) fn ask(
    agent: &Client,
    channel: &str,
    sink: &str,
    verdict: Verdict,
    output: &mut Output,
) -> Result<()> {
    let Some(checkpoint) = agent.resolve(channel, sink, verdict.outcome())? else {
        bail!("sink \"{sink}\" has no unsettled commit; `tailrace status` shows why it has stopped");
    };
    report(channel, sink, &checkpoint, verdict, output)
}

pub(super) fn run(logs: &[Log<'_>], sink: &str, verdict: Verdict, output: &mut Output) -> Result<()> {
    let log = holder(logs, sink)?;
    let (name, default_dir) = (log.channel.to_owned(), log.node.default_dir.clone());
    let context = ChannelContext { name, default_dir, host: Arc::new(RealHost::default()) };
    let channel = (log.node.plan.open)(context.clone())?;
    let store = Store::new(log.node, context);
    let Some(checkpoint) = settle_by_hand(&*channel, &store, sink, verdict.outcome())? else {
        bail!("the commit has just been settled by an agent");
    };
    store.close()?;
    channel.close()?;
    report(log.channel, sink, &checkpoint, verdict, output)
}

fn report(
    channel: &str,
    sink: &str,
    checkpoint: &Checkpoint,
    verdict: Verdict,
    output: &mut Output,
) -> Result<()> {
    let (number, events) = (checkpoint.number, events_of(checkpoint));
    let (word, fate) = match verdict {
        Verdict::Committed => ("committed", "counted as delivered"),
        Verdict::Aborted => ("aborted", "to be delivered again"),
    };
    let text = format!("checkpoint {number} of sink {sink} is {word}: {} {fate}", counted(events, "event"));
    let object = json!({ "sink": sink, "checkpoint": number, "outcome": word, "events": events });
    Ok(output.print(channel, &printable(format!("channel {channel}: {text}")), object)?)
}

/// The one channel in which the sink has an open intent.
fn holder<'a>(logs: &'a [Log<'a>], sink: &str) -> Result<&'a Log<'a>> {
    let mut holders = Vec::new();
    for log in logs {
        let Some(stopped) = &log.stopped else { continue };
        if stopped.contents()?.sinks.get(sink).is_some_and(|record| record.open.is_some()) {
            holders.push(log);
        }
    }
    match holders[..] {
        [log] => Ok(log),
        [] => {
            bail!("sink \"{sink}\" has no unsettled commit; `tailrace channel inspect` shows those that do")
        }
        _ => bail!("sink \"{sink}\" has unsettled commits in several channels; choose one with --channel"),
    }
}
