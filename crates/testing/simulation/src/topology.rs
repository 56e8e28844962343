//! The agent that a seed stands for: two sources into channel `a`, which feeds real `hdfs` sinks, and
//! perhaps also into channel `b`, which feeds the remote destination.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tailrace_channel::Config;
use tailrace_core::plan::{
    AgentPlan, ChannelKind, ChannelNode, Delivery, Durability, Group, GroupPolicy, InterceptorPlan, Selector,
    SinkNode, SinkPlan, SourceNode,
};
use tailrace_core::settings::Settings;
use tailrace_disk::SimDisk;

use crate::bugs::Bug;
use crate::remote::{self, Remote};
use crate::sources::{self, Offered};

#[derive(Debug, Clone)]
pub struct Topology {
    pub a: Config,
    pub b: Option<Config>,
    pub selector: Selector,
    pub flow: RemoteFlow,
    /// Whether a bit of channel `a` is flipped between two lives.
    pub flips_a_bit: bool,
    /// Whether `persist` of a channel `b` that is drawn without it is turned on in some lives.
    pub toggles_persist: bool,
    /// The most changes to the disk before a fault. Short lives crash inside each other's repairs.
    pub horizon: u64,
    file_sinks: usize,
    sink_keys: [(&'static str, String); 5],
    interval: Duration,
}

/// How channel `b` reaches the remote destination.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RemoteFlow {
    Transactional,
    /// At least once, without transactions.
    Plain,
    /// Two transactional sinks in a group.
    Failover,
    /// A transactional sink behind `dedup`.
    Dedup,
    /// A transactional sink behind `dedup` and a `window` that counts each event by its name.
    Window,
}

impl Topology {
    pub fn draw(rng: &mut fastrand::Rng) -> Self {
        let (strict, relaxed) = (Config::file(Vec::new()), Durability::SyncEvery(Duration::from_secs(5)));
        let relaxed = Config { durability: relaxed, ..strict.clone() };
        let memory =
            Config { byte_capacity: Some([700, 1 << 20][rng.usize(..2)]), ..Config::memory(Vec::new()) };
        let volatile = Config { durability: Durability::Volatile, ..memory.clone() };
        let mut channel = |name: &str, kinds: &[&Config]| Config {
            dirs: (0..rng.usize(1..4)).map(|n| format!("/state/{name}/data{n}").into()).collect(),
            checkpoint_dir: Some(format!("/state/{name}/checkpoint").into()).filter(|_| rng.bool()),
            capacity: [5, 30, 10_000][rng.usize(..3)],
            taken_bytes: [300, 1 << 20][rng.usize(..2)],
            segment_bytes: [1, 1 << 20][rng.usize(..3) / 2],
            summary_factor: 4,
            minimum_free_bytes: 2000,
            ..kinds[rng.usize(..kinds.len())].clone()
        };
        let a = channel("a", &[&strict, &strict, &strict, &relaxed, &memory, &memory]);
        let b = channel("b", &[&strict, &strict, &relaxed, &memory, &volatile, &volatile]);
        let b = (rng.u8(..4) > 0).then_some(b);
        let names = |names: &[&str]| names.iter().map(|name| (*name).to_owned()).collect::<Vec<_>>();
        let selector = match rng.u8(..4) {
            0 if b.is_some() => Selector::LoadBalancing,
            1 if b.is_some() => Selector::Multiplexing {
                header: "kind".into(),
                mapping: BTreeMap::from([("low".into(), names(&["a"])), ("nine".into(), names(&["b"]))]),
                optional: BTreeMap::new(),
                default: names(&["a", "b"]),
            },
            _ => Selector::Replicating { optional: Vec::new() },
        };
        let sink_keys = [
            ("hdfs.path", ["file:///out/all", "file:///out/%{kind}"][rng.usize(..2)].to_owned()),
            ("hdfs.fileType", "DataStream".to_owned()),
            ("hdfs.rollCount", [0, 3, 20][rng.usize(..3)].to_string()),
            ("hdfs.rollInterval", [0, 2][rng.usize(..2)].to_string()),
            ("checkpointInterval", [0, 300, 5000][rng.usize(..3)].to_string()),
        ];
        let interval = Duration::from_millis([0, 300][rng.usize(..2)]);
        let flows = [
            RemoteFlow::Transactional,
            RemoteFlow::Plain,
            RemoteFlow::Failover,
            RemoteFlow::Dedup,
            RemoteFlow::Window,
        ];
        Self {
            flow: flows[rng.usize(..6) % flows.len()],
            flips_a_bit: rng.u8(..6) == 0,
            toggles_persist: rng.bool(),
            a,
            b,
            selector,
            horizon: [16, 16, 60, 400][rng.usize(..4)],
            file_sinks: rng.usize(1..3),
            sink_keys,
            interval,
        }
    }

    /// How long after an acknowledgement every channel promises that a power cut will not take the event.
    pub fn time_to_sync(&self) -> Duration {
        let promise = |config: &Config| match (config.kind, config.durability) {
            (ChannelKind::File, Durability::SyncEvery(interval)) => interval,
            _ => Duration::from_secs(1),
        };
        self.b.iter().map(promise).fold(promise(&self.a), Duration::max)
    }

    /// As an operator might between two starts.
    pub fn add_data_dir(&mut self) {
        self.a.dirs.insert(0, format!("/disk{}/data", self.a.dirs.len()).into());
    }

    pub fn plan(
        &self,
        disk: &SimDisk,
        offered: &Arc<Mutex<Offered>>,
        remote: &Arc<Mutex<Remote>>,
        bug: Option<Bug>,
        life: u64,
    ) -> AgentPlan {
        let mut plan = AgentPlan::default();
        for (name, config) in [("a", Some(&self.a)), ("b", self.b.as_ref())] {
            let Some(mut config) = config.cloned() else { continue };
            config.durability = match (bug, config.kind, config.durability) {
                (Some(Bug::AcknowledgesBeforeSync), _, Durability::SyncBeforeAck) => {
                    Durability::SyncEvery(Duration::from_secs(5))
                }
                (Some(Bug::MemoryDoesNotPersist), ChannelKind::Memory, _) => Durability::Volatile,
                (Some(Bug::MemorySyncsLate), ChannelKind::Memory, Durability::SyncEvery(_)) => {
                    Durability::SyncEvery(Duration::from_secs(5))
                }
                (_, _, durability) => durability,
            };
            if config.durability == Durability::Volatile && self.toggles_persist && life.is_multiple_of(2) {
                config.durability = Config::memory(Vec::new()).durability;
            }
            let channel = config.plan(Arc::new(disk.clone()), 5, Duration::from_millis(300));
            plan.channels.insert(
                name.into(),
                ChannelNode { plan: channel, default_dir: "/unused".into(), fingerprint: 0 },
            );
        }
        let (channels, selector): (Vec<_>, _) = (plan.channels.keys().cloned().collect(), &self.selector);
        for (name, source) in
            [("files", sources::files(offered.clone())), ("client", sources::client(offered.clone()))]
        {
            let node = SourceNode { selector: selector.clone(), ..SourceNode::new(source, channels.clone()) };
            plan.sources.insert(name.into(), node);
        }
        for number in 0..self.file_sinks {
            let sink = tailrace_file_sinks::hdfs_on_disk(
                &mut Settings::of(self.sink_keys.clone()),
                Arc::new(disk.clone()),
            );
            plan.sinks.insert(
                format!("files{number}"),
                SinkNode { plan: sink, channel: "a".into(), fingerprint: 0 },
            );
        }
        if self.b.is_some() {
            let delivery =
                if self.flow == RemoteFlow::Plain { Delivery::AtLeastOnce } else { Delivery::ExactlyOnce };
            let sink =
                remote::sink(remote.clone(), delivery, self.interval, bug != Some(Bug::ResolvesWithoutFence));
            let (interceptors, interceptors_dir) = (self.interceptors(disk), "/state/b/interceptors".into());
            let sink = SinkPlan { interceptors, interceptors_dir, ..sink };
            self.add_remote_sinks(&mut plan, SinkNode { plan: sink, channel: "b".into(), fingerprint: 0 });
        }
        plan
    }

    fn add_remote_sinks(&self, plan: &mut AgentPlan, node: SinkNode) {
        if self.flow == RemoteFlow::Failover {
            plan.sinks.insert("spare".into(), node.clone());
            let (sinks, policy) = (vec!["remote".into(), "spare".into()], GroupPolicy::Failover);
            let group = Group { sinks, policy, max_backoff: None, hand_over_after: Duration::ZERO };
            plan.groups.insert("g".into(), group);
        }
        plan.sinks.insert("remote".into(), node);
    }

    fn interceptors(&self, disk: &SimDisk) -> Vec<(String, InterceptorPlan)> {
        let mut interceptors = Vec::new();
        if matches!(self.flow, RemoteFlow::Dedup | RemoteFlow::Window) {
            let keys = &mut Settings::of([("header", "name"), ("within", "365d")]);
            interceptors
                .push(("once".into(), tailrace_stateful::dedup_on_disk(keys, Arc::new(disk.clone()))));
        }
        if self.flow == RemoteFlow::Window {
            let keys = [
                ("size", "4ms"),
                ("allowedLateness", "12ms"),
                ("keyHeaders", "name kind"),
                ("closeAtIdle", "true"),
            ];
            let window = tailrace_stateful::window_on_disk(&mut Settings::of(keys), Arc::new(disk.clone()));
            interceptors.push(("window".into(), window));
        }
        interceptors
    }
}
