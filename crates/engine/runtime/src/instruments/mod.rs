//! Measurements of a running agent, which can be read while it starts, reloads or stops.
//!
//! Sources and sinks are measured once for each batch: a source by its driver, and a sink by a wrapper, which
//! keeps that out of the commit protocol.

mod meter;
mod sink;
mod tap;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) use meter::Meter;
pub use meter::{Call, Reading, Stretch, Yield};
use parking_lot::RwLock;
pub(crate) use sink::metered_sink;
use tailrace_core::channel::Accounts;
use tailrace_core::sink::{Checkpoint, Outcome};
use tailrace_core::{Batch, Error, ErrorKind, Host, Result};
pub(crate) use tap::Tap;

use crate::{OpenChannel, settle_by_hand};

/// The three kinds of component.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// A source.
    Source,
    /// A channel.
    Channel,
    /// A sink.
    Sink,
}

impl std::fmt::Display for Stage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Source => "source",
            Self::Channel => "channel",
            Self::Sink => "sink",
        })
    }
}

/// Why a component of the plan is not at work.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Halt {
    /// It met a failure that needs a person. A reload starts it again.
    Stopped(Error),
    /// It starts once an earlier user of its channel, which is stuck in a call, has ended.
    Waiting,
}

/// Where an agent keeps its measurements.
#[derive(Default)]
pub struct Instruments(RwLock<Parts>);

#[derive(Default)]
struct Parts {
    /// Only borrowed under the lock, so that no reader keeps a closed channel's folders locked.
    open: BTreeMap<String, Arc<OpenChannel>>,
    closed: BTreeMap<String, Accounts>,
    /// They outlive a reload.
    meters: BTreeMap<(Stage, String), Arc<Meter>>,
    halts: BTreeMap<(Stage, String), Halt>,
}

/// Every measurement at one moment, with those of components that a reload has removed.
#[derive(Debug, Clone, Default)]
pub struct Readings {
    /// The sources by name.
    pub sources: BTreeMap<String, Reading>,
    /// The channels by name.
    pub channels: BTreeMap<String, Accounts>,
    /// The sinks by name.
    pub sinks: BTreeMap<String, Reading>,
    /// The components that are not at work.
    pub halts: BTreeMap<(Stage, String), Halt>,
}

impl Instruments {
    /// The measurements now.
    pub fn read(&self) -> Readings {
        let parts = self.0.read();
        let of = |wanted| {
            let meters = parts.meters.iter().filter(|((stage, _), _)| *stage == wanted);
            meters.map(|((_, name), meter)| (name.clone(), meter.read())).collect()
        };
        let mut channels = parts.closed.clone();
        channels.extend(parts.open.iter().map(|(name, channel)| (name.clone(), channel.accounts())));
        Readings { sources: of(Stage::Source), channels, sinks: of(Stage::Sink), halts: parts.halts.clone() }
    }

    /// Batches that pass a component from now on. Those that come while the receiver is behind are
    /// left out. `None` if there is no such component.
    pub fn tap(&self, stage: Stage, name: &str) -> Option<std::sync::mpsc::Receiver<Batch>> {
        let parts = self.0.read();
        match stage {
            Stage::Channel => Some(parts.open.get(name)?.tap.open()),
            _ => Some(parts.meters.get(&(stage, name.to_owned()))?.tap.open()),
        }
    }

    /// [Settles](settle_by_hand) the commit in doubt of a sink that has stopped.
    pub fn settle(&self, channel: &str, sink: &str, outcome: Outcome) -> Result<Option<Checkpoint>> {
        // A reload takes this lock to withdraw the halt, before anything else touches the intent.
        let parts = self.0.read();
        let halt = parts.halts.get(&(Stage::Sink, sink.to_owned()));
        let (Some(Halt::Stopped(_)), Some(channel)) = (halt, parts.open.get(channel)) else {
            return Err(ErrorKind::FolderInUse.fatal(format!(
                "an agent is running on it, and sink \"{sink}\" may still settle the commit itself; stop the \
                 agent first"
            )));
        };
        settle_by_hand(&***channel, &channel.dead_letters, sink, outcome)
    }

    pub(crate) fn meter(&self, stage: Stage, name: &str, host: &Arc<dyn Host>) -> Arc<Meter> {
        let meters = &mut self.0.write().meters;
        let meter = meters.entry((stage, name.to_owned())).or_insert_with(|| Meter::new(host.clone()));
        meter.recover();
        meter.clone()
    }

    pub(crate) fn set_halts(&self, halts: BTreeMap<(Stage, String), Halt>) {
        if self.0.read().halts == halts {
            return;
        }
        let parts = &mut *self.0.write();
        for (component, halt) in &halts {
            if let (Halt::Stopped(_), Some(meter)) = (halt, parts.meters.get(component)) {
                meter.halt();
            }
        }
        parts.halts = halts;
    }

    pub(crate) fn add_channel(&self, channel: &Arc<OpenChannel>) {
        self.0.write().open.insert(channel.name.clone(), channel.clone());
    }

    pub(crate) fn remove_channel(&self, name: &str) {
        let parts = &mut *self.0.write();
        if let Some((name, channel)) = parts.open.remove_entry(name) {
            parts.closed.insert(name, channel.accounts());
        }
    }
}
