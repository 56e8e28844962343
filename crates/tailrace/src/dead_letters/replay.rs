//! `replay`: choosing where each letter goes, and asking the agent to send it there.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail};
use serde_json::json;
use tailrace_core::plan::AgentPlan;
use tailrace_core::printable;
use tailrace_core::settings::Environment;
use tailrace_disk::OsDisk;
use tailrace_runtime::continued_sources;
use tailrace_runtime::dead_letters::{DeadLetters, Draft, Rejecter, Removal, Route};

use super::export::lock;
use super::mend::{Mended, Mender};
use super::store::Store;
use super::view::{Report, event_text};
use crate::event_view::event_object;
use crate::records::Output;

#[derive(clap::Args)]
#[group(id = "how")]
pub struct Args {
    /// A VRL program that mends each event first. An event on which it fails stays, and `abort` discards one
    #[arg(long, value_name = "FILE")]
    script: Option<PathBuf>,
    /// Put the dead letters of sinks into the channel of this sink
    #[arg(long, value_name = "NAME", conflicts_with = "to_source")]
    to_sink: Option<String>,
    /// Send the dead letters of sources through the interceptors of this source
    #[arg(long, value_name = "NAME")]
    to_source: Option<String>,
    /// Print what would be replayed, and change nothing
    #[arg(long)]
    dry_run: bool,
}

/// What the command does with some letters.
enum Decision {
    Replay(DeadLetters, Route),
    Discard,
    /// `why` completes "N events ...", and `detail` may quote the event.
    Leave {
        why: String,
        detail: Option<String>,
    },
}

pub fn run(
    stores: &[Store<'_>],
    args: &Args,
    plan: &AgentPlan,
    environment: &Arc<Environment>,
    output: &mut Output,
) -> Result<()> {
    require("sink", args.to_sink.as_ref(), &plan.sinks)?;
    require("source", args.to_source.as_ref(), &plan.sources)?;
    let mender = args.script.as_ref().map(|file| Mender::compile(file, environment)).transpose()?;
    let target = args.to_sink.as_ref().map(|sink| &plan.sinks[sink].channel);
    let target_id =
        target.map(|name| tailrace_channel::channel_in(&OsDisk, plan.channels[name].dir())).transpose()?;
    let mut replay = Replay { args, plan, mender, target_id: target_id.flatten() };
    for store in stores {
        if args.dry_run {
            replay.preview(store, output)?;
        } else {
            replay.request(store, output)?;
        }
    }
    Ok(())
}

fn require<Node>(kind: &str, name: Option<&String>, nodes: &BTreeMap<String, Node>) -> Result<()> {
    if let Some(name) = name.filter(|name| !nodes.contains_key(*name)) {
        let names: Vec<_> = nodes.keys().map(String::as_str).collect();
        bail!("there is no {kind} \"{name}\"; the {kind}s are: {}", names.join(", "));
    }
    Ok(())
}

struct Replay<'a> {
    args: &'a Args,
    plan: &'a AgentPlan,
    mender: Option<Mender>,
    /// The id of the channel of `--to-sink`.
    target_id: Option<u128>,
}

impl Replay<'_> {
    fn request(&mut self, store: &Store<'_>, output: &mut Output) -> Result<()> {
        let _lock = lock(store)?;
        let mut draft = Draft::new(&store.requests)?;
        let (mut replayed, mut discarded, mut left) = (0, 0, BTreeMap::<String, u64>::new());
        let claimed = self.decide_each(store, |letters, decision| {
            let count = letters.batch.len() as u64;
            match decision {
                Decision::Replay(mended, route) => {
                    replayed += count;
                    draft.replay(&mended, &route)?;
                }
                Decision::Discard => {
                    discarded += count;
                    draft.remove(letters, Removal::Discard)?;
                }
                Decision::Leave { why, .. } => *left.entry(why).or_default() += count,
            }
            Ok(())
        })?;
        if replayed + discarded > 0 {
            draft.submit(&*store.host)?;
        }

        let mut report = Report::default();
        report.add("count", replayed, "to be replayed, now if the agent runs and else at its next start");
        report.add("discarded", discarded, "to be discarded, since the script ended with abort");
        report.set("left", 0);
        for (why, events) in left {
            report.add("left", events, why);
        }
        report.add_claimed(claimed);
        report.print(store.channel, output)
    }

    fn preview(&mut self, store: &Store<'_>, output: &mut Output) -> Result<()> {
        let channel = store.channel;
        let claimed = self.decide_each(store, |letters, decision| {
            for number in letters.numbers() {
                let title = format!("channel {channel}, number {number}");
                let (text, mut object) = match &decision {
                    Decision::Replay(mended, _) => {
                        let events = mended.part(number..number + 1).bare();
                        let Some(event) = events.get(0) else { continue };
                        let mut object = event_object(event);
                        object["outcome"] = "replayed".into();
                        (event_text(&format!("{title}: replayed as"), event), object)
                    }
                    Decision::Discard => {
                        (printable(format!("{title}: discarded by abort")), json!({ "outcome": "discarded" }))
                    }
                    Decision::Leave { why, detail } => {
                        let more = detail.as_ref().map(|detail| format!(" ({detail})")).unwrap_or_default();
                        let object = json!({ "outcome": "left", "why": why, "detail": detail });
                        (printable(format!("{title}: {why}{more}")), object)
                    }
                };
                object["number"] = number.into();
                output.print(channel, &text, object)?;
            }
            Ok(())
        })?;
        let mut report = Report::default();
        report.add_claimed(claimed);
        report.print(channel, output)
    }

    /// Calls `act` for all the selected letters that no earlier command has, and returns the number of the others.
    fn decide_each(
        &mut self,
        store: &Store<'_>,
        mut act: impl FnMut(&DeadLetters, Decision) -> Result<()>,
    ) -> Result<u64> {
        let continued = continued_sources(self.plan, store.node)?;
        store.take_unclaimed(|letters| {
            let route = match self.route(store.channel, &letters.by, &continued) {
                Ok(route) => route,
                Err(why) => return act(&letters, leave(&why, None)),
            };
            let Some(mender) = &mut self.mender else {
                return act(&letters, Decision::Replay(letters.clone(), route));
            };
            for number in letters.numbers() {
                let letter = letters.part(number..number + 1);
                let decision = match mender.mend(&letter) {
                    Mended::Kept(mended) => Decision::Replay(mended, route.clone()),
                    Mended::Dropped => Decision::Discard,
                    Mended::Failed { reason, detail } => leave(&reason, detail),
                };
                act(&letter, decision)?;
            }
            Ok(())
        })
    }

    /// Where the letters of channel `home` go, or why they cannot. `continued` is from [`continued_sources`].
    fn route(&self, home: &str, by: &Rejecter, continued: &BTreeSet<u64>) -> Result<Route, String> {
        let to_sink = self.args.to_sink.as_ref().and_then(|name| self.plan.sinks.get(name));
        match (by, to_sink, &self.args.to_source) {
            (Rejecter::Sink(_), Some(sink), _) if sink.channel != home => {
                Ok(Route::Channel { name: sink.channel.clone(), id: self.target_id })
            }
            (Rejecter::Sink(_), _, None) => Ok(Route::Home),
            (Rejecter::Sink(_), _, Some(_)) => Err(format!("--to-source takes no dead letters of {by}")),
            // They have yet to pass an interceptor, which may be a mask.
            (Rejecter::Source { .. }, Some(_), _) => {
                Err(format!("--to-sink would skip the interceptors of {by}"))
            }
            (Rejecter::Source { trail, .. }, None, Some(name)) => {
                Ok(Route::Source { name: name.clone(), identity: None, trail: trail.clone() })
            }
            (Rejecter::Source { identity: Some(identity), .. }, ..) if continued.contains(identity) => {
                Ok(Route::back_to(by))
            }
            (Rejecter::Source { name, identity: None, .. }, ..) if self.plan.sources.contains_key(name) => {
                Ok(Route::back_to(by))
            }
            (Rejecter::Source { .. }, ..) => Err(format!("{by} is gone; name another with --to-source")),
        }
    }
}

fn leave(why: &str, detail: Option<String>) -> Decision {
    Decision::Leave { why: format!("left in the store: {why}"), detail }
}
