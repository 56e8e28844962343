//! Settling an open intent on the operator's word.

use std::sync::Arc;

use anyhow::{Result, bail};
use serde_json::json;
use tailrace_core::channel::{ChannelContext, Resumed};
use tailrace_core::sink::Outcome;
use tailrace_core::{RealHost, printable};
use tailrace_runtime::dead_letters::Store;

use super::report::events_of;
use super::{Log, Output};
use crate::options::counted;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Verdict {
    /// It has them all, so the channel lets them go
    Committed,
    /// It has none, so they are delivered again
    Aborted,
}

pub(super) fn run(logs: &[Log<'_>], sink: &str, verdict: Verdict, output: &mut Output) -> Result<()> {
    let log = holder(logs, sink)?;
    let (name, default_dir) = (log.channel.to_owned(), log.node.default_dir.clone());
    let context = ChannelContext { name, default_dir, host: Arc::new(RealHost::default()) };
    let channel = (log.node.plan.open)(context.clone())?;
    let Resumed::InDoubt(open) = channel.consumer(sink).resume()? else {
        bail!("the commit has just been settled by an agent");
    };
    let (number, events) = (open.checkpoint().number, events_of(open.checkpoint()));
    let (outcome, word, fate) = match verdict {
        Verdict::Committed => (Outcome::Committed, "committed", "counted as delivered"),
        Verdict::Aborted => (Outcome::Aborted, "aborted", "to be delivered again"),
    };
    if outcome == Outcome::Committed {
        let store = Store::new(log.node, context);
        store.keep(channel.id(), sink, number, open.proposal())?;
        store.close()?;
    }
    open.settle(outcome)?;
    channel.close()?;
    let text = format!("checkpoint {number} of sink {sink} is {word}: {} {fate}", counted(events, "event"));
    let object = json!({ "sink": sink, "checkpoint": number, "outcome": word, "events": events });
    Ok(output.print(log.channel, &format!("{}: {}", log.title(), printable(text)), object)?)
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
