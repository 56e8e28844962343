//! Which sink of a group may take events. Each member keeps its own thread and its own intents.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tailrace_core::Host;
use tailrace_core::plan::{AgentPlan, Group, GroupPolicy};

use crate::backoff::Backoff;

/// The plan's groups by name and channel. A member can stand in only for those on its own channel,
/// and one whose channel is empty would keep the turn from the others for ever.
pub(crate) fn by_channel(plan: &AgentPlan) -> BTreeMap<(String, String), Group> {
    let mut parts = BTreeMap::new();
    for (name, group) in &plan.groups {
        for (sink, node) in group.sinks.iter().filter_map(|sink| plan.sinks.get_key_value(sink)) {
            let part = parts.entry((name.clone(), node.channel.clone()));
            part.or_insert_with(|| Group { sinks: Vec::new(), ..group.clone() }).sinks.push(sink.clone());
        }
    }
    parts
}

/// The members' shared view of each other.
pub struct Gate {
    pub(crate) group: Group,
    host: Arc<dyn Host>,
    state: Mutex<Turns>,
    changed: Condvar,
}

struct Turns {
    members: Vec<Standing>,
    next: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Standing {
    Ready,
    /// Writing or committing. A balancing group does not wait for it.
    Busy,
    Failing,
}

impl Gate {
    /// A gate where nobody has failed yet.
    pub fn new(group: Group, host: Arc<dyn Host>) -> Arc<Self> {
        let turns = Turns { members: vec![Standing::Ready; group.sinks.len()], next: 0 };
        Arc::new(Self { group, host, state: Mutex::new(turns), changed: Condvar::new() })
    }

    pub(crate) fn backoff(&self) -> Backoff {
        self.group
            .max_backoff
            .map_or_else(Backoff::default, |longest| Backoff::new(Duration::from_secs(2), longest))
    }

    pub(crate) fn set(&self, sink: &str, standing: Standing) {
        let mut turns = self.state.lock();
        if let Some(member) = self.index(sink).and_then(|index| turns.members.get_mut(index))
            && std::mem::replace(member, standing) != standing
        {
            self.changed.notify_all();
        }
    }

    /// Whether it is this member's turn, after waiting at most `wait` for that.
    pub(crate) fn admits(&self, sink: &str, wait: Duration) -> bool {
        self.set(sink, Standing::Ready);
        let mut turns = self.state.lock();
        if self.chosen(&turns) != self.index(sink) && !wait.is_zero() {
            self.changed.wait_for(&mut turns, wait);
        }
        self.chosen(&turns) == self.index(sink)
    }

    /// Passes the turn on from a member that has taken events.
    pub(crate) fn pass(&self, sink: &str) {
        self.state.lock().next = match self.group.policy {
            GroupPolicy::Random => self.host.random() as usize % self.group.sinks.len().max(1),
            GroupPolicy::Failover | GroupPolicy::RoundRobin => self.index(sink).map_or(0, |index| index + 1),
        };
        self.set(sink, Standing::Busy);
    }

    /// The most events for one turn, so that a short queue is still shared out.
    pub(crate) fn portion(&self, queued: u64) -> usize {
        const LEAST: usize = 100;
        match self.group.policy {
            GroupPolicy::Failover => usize::MAX,
            _ => (queued as usize / self.group.sinks.len().max(1)).max(LEAST),
        }
    }

    /// Whether any member is not failing.
    pub(crate) fn has_working_member(&self) -> bool {
        self.state.lock().members.iter().any(|standing| *standing != Standing::Failing)
    }

    pub(crate) fn wake(&self) {
        self.changed.notify_all();
    }

    fn chosen(&self, turns: &Turns) -> Option<usize> {
        let members = turns.members.iter().copied().enumerate();
        let chosen = match self.group.policy {
            GroupPolicy::Failover => members.clone().find(|(_, standing)| *standing != Standing::Failing),
            _ => members
                .cycle()
                .skip(turns.next)
                .take(turns.members.len())
                .find(|(_, is)| *is == Standing::Ready),
        };
        chosen.map(|(index, _)| index)
    }

    fn index(&self, sink: &str) -> Option<usize> {
        self.group.sinks.iter().position(|member| member == sink)
    }
}
