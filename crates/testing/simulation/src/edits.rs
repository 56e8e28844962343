//! What an operator does to the configuration.

use fastrand::Rng;
use tailrace_channel::Config;
use tailrace_core::plan::Durability;

use crate::topology::{Lane, Routing, Topology};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Edit {
    RenameSource,
    /// Each source gets the other's name.
    ExchangeSources,
    RenameChannel,
    RenameSinks,
    RetypeChannel,
    ChangeFolders,
    /// A source is removed, or put back.
    ToggleSource,
    /// A sink of `a` is added or removed.
    ToggleSink,
    /// The sources feed another channel, which is added if there is none, and `a` stays to be drained.
    Redirect,
    /// The channel that no source feeds is removed.
    RemoveChannel,
    /// A configuration that has run before is put back.
    Revert,
}

impl Edit {
    pub const ALL: [Self; 11] = [
        Self::RenameSource,
        Self::ExchangeSources,
        Self::RenameChannel,
        Self::RenameSinks,
        Self::RetypeChannel,
        Self::ChangeFolders,
        Self::ToggleSource,
        Self::ToggleSink,
        Self::Redirect,
        Self::RemoveChannel,
        Self::Revert,
    ];

    /// Whether it can strand a backlog, or divide in a new way what only one channel has stored.
    pub fn may_be_refused(self) -> bool {
        matches!(self, Self::Redirect | Self::RemoveChannel | Self::Revert)
    }
}

/// Edits a topology, and remembers the ones that have run.
#[derive(Default)]
pub struct Operator {
    /// Oldest first.
    accepted: Vec<Topology>,
    /// The edits since the last of those.
    pub pending: Vec<Edit>,
    /// How many names and folders have been made up.
    serial: usize,
    /// The weakest durability that a channel like `a` has had, and that of `b`.
    pub weakest: [Option<Durability>; 2],
}

impl Operator {
    /// Makes one to three edits.
    pub fn edit(&mut self, topology: &mut Topology, rng: &mut Rng) {
        if !topology.is_edited || self.accepted.is_empty() {
            return;
        }
        for _ in 0..rng.usize(1..4) {
            let edit = Edit::ALL[rng.usize(..Edit::ALL.len())];
            self.serial += 1;
            self.apply(edit, topology, rng);
            self.pending.push(edit);
        }
    }

    /// Notes that the agent runs with this topology, and returns the edits that led to it.
    pub fn accept(&mut self, topology: &Topology) -> Vec<Edit> {
        for (weakest, lane) in self.weakest.iter_mut().zip([Some(&topology.a), topology.b.as_ref()]) {
            let durabilities = lane.map(|lane| lane.config.durability).into_iter().chain(*weakest);
            *weakest = durabilities.min_by_key(|durability| match durability {
                Durability::Volatile => 0,
                Durability::SyncEvery(_) => 1,
                Durability::SyncBeforeAck => 2,
            });
        }
        self.accepted.push(topology.clone());
        std::mem::take(&mut self.pending)
    }

    /// Takes the pending edits back, as after a refusal.
    pub fn take_back(&mut self, topology: &mut Topology) {
        if let Some(last) = self.accepted.last() {
            topology.clone_from(last);
        }
        self.pending.clear();
    }

    fn apply(&self, edit: Edit, topology: &mut Topology, rng: &mut Rng) {
        let serial = self.serial;
        let (lane, is_b) = match &mut topology.b {
            Some(b) if rng.bool() => (b, true),
            _ => (&mut topology.a, false),
        };
        match edit {
            Edit::RenameSource => topology.sources[rng.usize(..2)] = format!("source{serial}"),
            Edit::ExchangeSources => topology.sources.reverse(),
            Edit::RenameChannel => lane.name = format!("channel{serial}"),
            Edit::RenameSinks => {
                lane.sinks = (0..lane.sinks.len()).map(|number| format!("sink{serial}-{number}")).collect();
            }
            Edit::RetypeChannel => {
                let Config { kind, durability, byte_capacity, .. } = Lane::draw(rng, "", is_b).config;
                lane.config = Config { kind, durability, byte_capacity, ..lane.config.clone() };
            }
            Edit::ChangeFolders => change_folders(&mut lane.config, serial, rng),
            Edit::ToggleSource if topology.missing_source.is_some() => topology.missing_source = None,
            // A source that divides its events can be refused on its return, for edits that were made long before.
            Edit::ToggleSource if topology.routing != Routing::Replicating => {
                topology.missing_source = Some(1)
            }
            Edit::ToggleSource => topology.missing_source = Some(rng.usize(..2)),
            Edit::ToggleSink if topology.a.sinks.len() > 1 => _ = topology.a.sinks.remove(rng.usize(..2)),
            Edit::ToggleSink => topology.a.sinks.push(format!("sink{serial}")),
            Edit::Redirect => {
                let other = topology.unfed.take();
                let other = other.unwrap_or_else(|| Lane::draw(rng, &format!("channel{serial}"), false));
                topology.unfed = Some(std::mem::replace(&mut topology.a, other));
            }
            Edit::RemoveChannel => topology.unfed = None,
            Edit::Revert => topology.clone_from(&self.accepted[rng.usize(..self.accepted.len())]),
        }
    }
}

fn change_folders(config: &mut Config, serial: usize, rng: &mut Rng) {
    let new = format!("/state/moved{serial}").into();
    match rng.u8(..5) {
        // That leaves the default folder, which depends on the channel's name.
        0 => config.dirs.clear(),
        1 => config.dirs = vec![new],
        2 => config.dirs.insert(0, new),
        3 => config.dirs.reverse(),
        _ => _ = config.dirs.pop(),
    }
    if rng.u8(..3) == 0 {
        config.checkpoint_dir = Some(format!("/state/checkpoint{serial}").into());
    }
}
