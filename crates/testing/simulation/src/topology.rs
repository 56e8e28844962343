//! The agent that a seed stands for: two sources into channel `a`, which feeds real `hdfs` sinks, and
//! perhaps also into channel `b`, which feeds the remote destination.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tailrace_channel::Config;
use tailrace_core::plan::{
    AgentPlan, ChannelKind, ChannelNode, ConfigFile, Delivery, Durability, Group, GroupPolicy,
    InterceptorPlan, Selector, SinkNode, SinkPlan, SourceNode,
};
use tailrace_core::settings::Settings;
use tailrace_disk::SimDisk;

use crate::bugs::Bug;
use crate::remote::{self, Remote};
use crate::sources::{self, Offered};

const RELAXED: Durability = Durability::SyncEvery(Duration::from_secs(5));

#[derive(Debug, Clone)]
pub struct Topology {
    pub a: Lane,
    pub b: Option<Lane>,
    /// A channel like `a` that no source feeds.
    pub unfed: Option<Lane>,
    /// The names of the source that reads files and of the client's.
    pub sources: [String; 2],
    /// Which of those is left out.
    pub missing_source: Option<usize>,
    pub routing: Routing,
    /// Whether the configuration is edited between lives and during them.
    pub is_edited: bool,
    pub flow: RemoteFlow,
    /// Whether a bit of channel `a` is flipped between two lives.
    pub flips_a_bit: bool,
    /// Whether `persist` of a channel `b` that is drawn without it is turned on in some lives.
    pub toggles_persist: bool,
    /// The most changes to the disk before a fault. Short lives crash inside each other's repairs.
    pub horizon: u64,
    sink_keys: [(&'static str, String); 5],
    interval: Duration,
}

/// A channel with its sinks.
#[derive(Debug, Clone)]
pub struct Lane {
    pub name: String,
    pub config: Config,
    pub sinks: Vec<String>,
}

/// How the sources divide their events between `a` and `b`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Routing {
    Replicating,
    Multiplexing,
    LoadBalancing,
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

impl Lane {
    pub fn draw(rng: &mut fastrand::Rng, name: &str, may_be_volatile: bool) -> Self {
        let strict = Config::file(Vec::new());
        let relaxed = Config { durability: RELAXED, ..strict.clone() };
        let memory =
            Config { byte_capacity: Some([700, 1 << 20][rng.usize(..2)]), ..Config::memory(Vec::new()) };
        let volatile = Config { durability: Durability::Volatile, ..memory.clone() };
        let kinds = if may_be_volatile {
            [&strict, &strict, &relaxed, &memory, &volatile, &volatile]
        } else {
            [&strict, &strict, &strict, &relaxed, &memory, &memory]
        };
        let config = Config {
            dirs: (0..rng.usize(1..4)).map(|n| format!("/state/{name}/data{n}").into()).collect(),
            checkpoint_dir: Some(format!("/state/{name}/checkpoint").into()).filter(|_| rng.bool()),
            capacity: [5, 30, 10_000][rng.usize(..3)],
            taken_bytes: [300, 1 << 20][rng.usize(..2)],
            segment_bytes: [1, 1 << 20][rng.usize(..3) / 2],
            summary_factor: 4,
            minimum_free_bytes: 2000,
            ..kinds[rng.usize(..kinds.len())].clone()
        };
        let sinks = (0..rng.usize(1..3)).map(|n| format!("{name}-sink{n}")).collect();
        Self { name: name.to_owned(), config, sinks }
    }

    fn add_sinks(&self, plan: &mut AgentPlan, sink: &SinkPlan) {
        for name in &self.sinks {
            let interceptors_dir = plan.channels[&self.name].interceptors_dir(name);
            let sink = SinkPlan { interceptors_dir, ..sink.clone() };
            plan.sinks
                .insert(name.clone(), SinkNode { plan: sink, channel: self.name.clone(), fingerprint: 0 });
        }
    }
}

impl Topology {
    pub fn draw(rng: &mut fastrand::Rng) -> Self {
        let a = Lane::draw(rng, "a", false);
        let mut b = Some(Lane::draw(rng, "b", true)).filter(|_| rng.u8(..4) > 0);
        let routing = match rng.u8(..4) {
            0 if b.is_some() => Routing::LoadBalancing,
            1 if b.is_some() => Routing::Multiplexing,
            _ => Routing::Replicating,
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
        let flow = flows[rng.usize(..6) % flows.len()];
        if let Some(b) = &mut b {
            b.sinks = vec!["remote".into()];
            b.sinks.extend((flow == RemoteFlow::Failover).then(|| "spare".into()));
        }
        let is_edited = rng.bool();
        Self {
            flow,
            is_edited,
            flips_a_bit: !is_edited && rng.u8(..3) == 0,
            toggles_persist: rng.bool(),
            a,
            b,
            unfed: None,
            sources: ["files".into(), "client".into()],
            missing_source: None,
            routing,
            horizon: [16, 16, 60, 400][rng.usize(..4)],
            sink_keys,
            interval,
        }
    }

    /// How long after an acknowledgement every channel promises that a power cut will not take the event.
    pub fn time_to_sync(&self) -> Duration {
        let promise = |lane: &Lane| match (lane.config.kind, lane.config.durability) {
            (ChannelKind::File, Durability::SyncEvery(interval)) => interval,
            _ => Duration::from_secs(1),
        };
        self.lanes().map(promise).max().unwrap_or_default()
    }

    /// As an operator might between two starts.
    pub fn add_data_dir(&mut self) {
        let dirs = &mut self.a.config.dirs;
        dirs.insert(0, format!("/disk{}/data", dirs.len()).into());
    }

    pub fn lanes(&self) -> impl Iterator<Item = &Lane> {
        [&self.a].into_iter().chain(&self.unfed).chain(&self.b)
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
        for lane in self.lanes() {
            let config =
                Config { durability: self.durability(&lane.config, bug, life), ..lane.config.clone() };
            let fingerprint = BuildHasherDefault::<DefaultHasher>::new().hash_one(format!("{config:?}"));
            let channel = config.plan(Arc::new(disk.clone()), 5, Duration::from_millis(300));
            let default_dir = format!("/home/.flume/{}", lane.name).into();
            plan.channels.insert(lane.name.clone(), ChannelNode { plan: channel, default_dir, fingerprint });
        }
        let channels: Vec<_> = [&self.a].into_iter().chain(&self.b).map(|lane| lane.name.clone()).collect();
        let sources = [sources::files(offered.clone()), sources::client(offered.clone())];
        for (number, source) in sources.into_iter().enumerate() {
            if self.missing_source != Some(number) {
                let node =
                    SourceNode { selector: self.selector(), ..SourceNode::new(source, channels.clone()) };
                plan.sources.insert(self.sources[number].clone(), node);
            }
        }
        for lane in [&self.a].into_iter().chain(&self.unfed) {
            let keys = &mut Settings::of(self.sink_keys.clone());
            lane.add_sinks(&mut plan, &tailrace_file_sinks::hdfs_on_disk(keys, Arc::new(disk.clone())));
        }
        if let Some(b) = &self.b {
            let delivery =
                if self.flow == RemoteFlow::Plain { Delivery::AtLeastOnce } else { Delivery::ExactlyOnce };
            let sink =
                remote::sink(remote.clone(), delivery, self.interval, bug != Some(Bug::ResolvesWithoutFence));
            b.add_sinks(&mut plan, &SinkPlan { interceptors: self.interceptors(disk), ..sink });
            if self.flow == RemoteFlow::Failover {
                let (sinks, policy) = (b.sinks.clone(), GroupPolicy::Failover);
                let group = Group { sinks, policy, max_backoff: None, hand_over_after: Duration::ZERO };
                plan.groups.insert("g".into(), group);
            }
        }
        if self.is_edited {
            // All sinks of one type have the same keys.
            let keys = |sink: &SinkNode| u64::from(sink.plan.destination.kind == "remote");
            plan.file = Some(ConfigFile {
                path: "/flume.conf".into(),
                sinks: plan.sinks.iter().map(|(name, sink)| (name.clone(), keys(sink))).collect(),
                defaults_dir: "/home/.flume".into(),
                ..ConfigFile::default()
            });
        }
        plan
    }

    fn durability(&self, config: &Config, bug: Option<Bug>, life: u64) -> Durability {
        match (bug, config.kind, config.durability) {
            (_, _, Durability::Volatile) if self.toggles_persist && life.is_multiple_of(2) => {
                Config::memory(Vec::new()).durability
            }
            (Some(Bug::AcknowledgesBeforeSync), _, Durability::SyncBeforeAck) => RELAXED,
            (Some(Bug::MemoryDoesNotPersist), ChannelKind::Memory, _) => Durability::Volatile,
            (Some(Bug::MemorySyncsLate), ChannelKind::Memory, Durability::SyncEvery(_)) => RELAXED,
            (_, _, durability) => durability,
        }
    }

    fn selector(&self) -> Selector {
        match (self.routing, &self.b) {
            (Routing::LoadBalancing, Some(_)) => Selector::LoadBalancing,
            (Routing::Multiplexing, Some(b)) => {
                let (a, b) = (self.a.name.clone(), b.name.clone());
                Selector::Multiplexing {
                    header: "kind".into(),
                    mapping: BTreeMap::from([
                        ("low".into(), vec![a.clone()]),
                        ("nine".into(), vec![b.clone()]),
                    ]),
                    optional: BTreeMap::new(),
                    default: vec![a, b],
                }
            }
            _ => Selector::Replicating { optional: Vec::new() },
        }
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
