//! What a configuration means: components that are checked and ready to open.
//!
//! Making a plan reads no network, writes nothing and runs no command, so `check` and `agent` share it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::channel::{Channel, ChannelContext, Destination};
use crate::settings::Settings;
use crate::sink::{Sink, SinkContext};
use crate::source::{Interceptor, InterceptorContext, Source, SourceContext};
use crate::stateful::{Stateful, StatefulContext};
use crate::{Error, Result};

/// A type that a configuration can name.
pub struct Component<P> {
    /// The value of `type`, in any letter case.
    pub name: &'static str,
    /// Java class names that mean the same.
    pub classes: &'static [&'static str],
    /// One sentence for the reference page.
    pub summary: &'static str,
    /// Declares and reads every key, whatever their values, and returns the plan. If it reports an
    /// error to the settings, the plan is never opened.
    pub configure: fn(&mut Settings) -> P,
}

impl<P> Component<P> {
    /// Whether this value of `type` names it.
    pub fn is_called(&self, written: &str) -> bool {
        self.name.eq_ignore_ascii_case(written) || self.classes.contains(&written)
    }
}

/// Every component in a build.
#[derive(Default)]
pub struct Registry {
    /// The sources.
    pub sources: Vec<Component<SourcePlan>>,
    /// The channels.
    pub channels: Vec<Component<ChannelPlan>>,
    /// The sinks.
    pub sinks: Vec<Component<SinkPlan>>,
    /// The interceptors.
    pub interceptors: Vec<Component<InterceptorPlan>>,
}

/// Opens a component, as often as the runtime needs a new instance.
pub type Opener<C, T> = Arc<dyn Fn(C) -> Result<Box<T>> + Send + Sync>;

/// A configured source.
#[derive(Clone)]
pub struct SourcePlan {
    /// What a crash means for its input.
    pub input: Input,
    /// A folder that belongs to this source alone, next to the positions that Flume keeps. A memory
    /// channel puts its journal there, so that wiping the one wipes the other.
    pub state_dir: Option<PathBuf>,
    /// The header in which it names the topic that an event was read from.
    pub topic_header: Option<String>,
    /// Why what it reads may already hold repeats, which rules out exactly once.
    pub repeats: Option<&'static str>,
    /// An exception that `check` adds when it calls a flow exactly once.
    pub caveat: Option<&'static str>,
    /// Opens it.
    pub open: Opener<SourceContext, dyn Source>,
}

impl SourcePlan {
    /// A plan without a state folder.
    pub fn new<S: Source + 'static>(
        input: Input,
        open: impl Fn(SourceContext) -> Result<S> + Send + Sync + 'static,
    ) -> Self {
        let open: Opener<_, dyn Source> = Arc::new(move |context| Ok(Box::new(open(context)?)));
        Self { input, state_dir: None, topic_header: None, repeats: None, caveat: None, open }
    }
}

/// What a crash means for a source's input.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Input {
    /// It is read again from the stored cursor.
    Replayable,
    /// Clients keep events until they are acknowledged, and a retry repeats them.
    Acknowledged,
    /// Like `Acknowledged`, but repeats from a Tailrace sender are ignored.
    Hop,
    /// What was read and not yet stored is gone.
    Fleeting,
}

/// A configured interceptor.
#[derive(Clone)]
pub struct InterceptorPlan {
    /// Opens it.
    pub open: Opener<InterceptorContext, dyn Interceptor>,
    /// Set if it keeps state, which it can do only in front of a sink. `open` then fails.
    pub stateful: Option<StatefulPlan>,
    /// A hash of its keys and of the files that they name, which dead letters store. The configuration fills it in.
    pub fingerprint: u64,
}

/// A configured interceptor that keeps state.
#[derive(Clone)]
pub struct StatefulPlan {
    /// Whether all that it passes on are results of its own, not events from the channel.
    pub makes_results: bool,
    /// Whether it drops events whose id it has seen.
    pub removes_repeats: bool,
    /// Opens it.
    pub open: Opener<StatefulContext, dyn Stateful>,
}

impl StatefulPlan {
    /// A plan from the function that opens it.
    pub fn new<S: Stateful + 'static>(
        open: impl Fn(StatefulContext) -> Result<S> + Send + Sync + 'static,
    ) -> Self {
        let open: Opener<_, dyn Stateful> = Arc::new(move |context| Ok(Box::new(open(context)?)));
        Self { makes_results: false, removes_repeats: false, open }
    }
}

impl From<StatefulPlan> for InterceptorPlan {
    fn from(plan: StatefulPlan) -> Self {
        let refusal = Error::fatal("this interceptor keeps state, so it runs only on a sink");
        Self { open: Arc::new(move |_| Err(refusal.clone())), stateful: Some(plan), fingerprint: 0 }
    }
}

impl InterceptorPlan {
    /// A plan from the function that opens it.
    pub fn new<I: Interceptor + 'static>(
        open: impl Fn(InterceptorContext) -> Result<I> + Send + Sync + 'static,
    ) -> Self {
        let open: Opener<_, dyn Interceptor> = Arc::new(move |context| Ok(Box::new(open(context)?)));
        Self { open, stateful: None, fingerprint: 0 }
    }
}

/// A configured channel.
#[derive(Clone)]
pub struct ChannelPlan {
    /// The type that its log runs as.
    pub kind: ChannelKind,
    /// What its events survive.
    pub durability: Durability,
    /// The most events that wait to be taken.
    pub capacity: u64,
    /// The bound on the batch sizes of its sources and sinks.
    pub transaction_capacity: u64,
    /// How long a client's put waits for room.
    pub keep_alive: Duration,
    /// The folders that its keys give it for events or a journal. No two channels may share one.
    pub data_dirs: Vec<PathBuf>,
    /// Flume's `checkpointDir`.
    pub checkpoint_dir: Option<PathBuf>,
    /// Opens it.
    pub open: Opener<ChannelContext, dyn Channel>,
    /// For a channel that agents share, the sink that carries puts from the local log to the shared
    /// one. It runs like any other sink, under the name that [`writer_name`] gives.
    pub writer: Option<SinkPlan>,
    /// Why what its sinks take may already hold repeats, which rules out exactly once.
    pub repeats: Option<&'static str>,
    /// Opens its dead-letter store, a channel of its own that no sink takes from.
    pub open_dead_letters: Opener<ChannelContext, dyn Channel>,
    /// Lists its dead letters without writing or locking, so also while an agent runs.
    pub read_dead_letters: Opener<ChannelContext, dyn Iterator<Item = Result<(u64, crate::Batch)>>>,
}

/// The name of a channel's [`writer`](ChannelPlan::writer). No configured name holds a dot.
pub fn writer_name(channel: &str) -> String {
    format!("{channel}.writer")
}

/// The two types of local channel. The others run as one of them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ChannelKind {
    /// Its folders were chosen to last, and may hold a backlog of Flume's.
    File,
    /// Its folder may not outlast the host or container, so a stop first tries to empty it.
    Memory,
}

/// What a channel's events survive.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    /// Nothing: they are kept off the disk, as with `persist = false`.
    Volatile,
    /// A crash of the agent. A power cut may take those of the last interval.
    SyncEvery(Duration),
    /// A power cut.
    SyncBeforeAck,
}

/// A configured sink.
#[derive(Clone)]
pub struct SinkPlan {
    /// What it promises.
    pub delivery: Delivery,
    /// What it writes to.
    pub destination: Destination,
    /// The longest that taken events wait for a checkpoint. Zero checkpoints after every write.
    pub checkpoint_interval: Duration,
    /// The most events in one write.
    pub write_limit: usize,
    /// Opens it.
    pub open: Opener<SinkContext, dyn Sink>,
    /// Opens it for another address of the same kind, only to settle what an earlier configuration
    /// left there. Without this the agent refuses to start while such an intent is open.
    pub open_at: Option<Opener<(SinkContext, String), dyn Sink>>,
    /// Says where an event would go, for `tailrace test`.
    pub describe: Option<Describe>,
    /// Looks in the output of the Flume sink that it replaces, for the import of a backlog.
    pub find_written: Option<crate::handover::FindWritten>,
    /// Whether its destination holds the offsets of the partitions that it [claims](Sink::claim).
    pub holds_offsets: bool,
    /// The header that overrides its configured topic.
    pub topic_header: Option<String>,
    /// How it cuts its output into files, if it writes any.
    pub output: Option<Output>,
    /// Whether [`Sink::resolve`] reads the intent's events again. The channel holds them as they were
    /// before any interceptor, so such a sink can have none.
    pub replays: bool,
    /// The interceptors in front of it by name, in order. The configuration fills this in.
    pub interceptors: Vec<(String, InterceptorPlan)>,
    /// Where each of those that keeps state has a folder. The configuration fills this in.
    pub interceptors_dir: PathBuf,
}

/// How a sink cuts its output into files.
#[derive(Debug, Clone, Default)]
pub struct Output {
    /// The longest that a file stays open.
    pub roll_interval: Option<Duration>,
    /// The size at which a file is closed.
    pub roll_bytes: Option<u64>,
    /// The number of events at which a file is closed.
    pub roll_events: Option<u64>,
    /// How long a file stays open without events.
    pub idle_timeout: Option<Duration>,
    /// The time span of one folder or partition.
    pub bucket: Option<Duration>,
    /// Whether the files are compressed.
    pub compressed: bool,
    /// The size up to which the sink later merges its small files.
    pub merged_to_bytes: Option<u64>,
}

/// Returns an event's output path or the like, or the reason why the sink would reject it.
pub type Describe = Arc<dyn Fn(crate::Event<'_>, &dyn crate::Host) -> Result<String, String> + Send + Sync>;

impl SinkPlan {
    /// A plan that takes batches of any size.
    pub fn new<S: Sink + 'static>(
        delivery: Delivery,
        destination: Destination,
        checkpoint_interval: Duration,
        open: impl Fn(SinkContext) -> Result<S> + Send + Sync + 'static,
    ) -> Self {
        let open: Opener<_, dyn Sink> = Arc::new(move |context| Ok(Box::new(open(context)?)));
        Self {
            delivery,
            destination,
            checkpoint_interval,
            write_limit: usize::MAX,
            open,
            open_at: None,
            describe: None,
            find_written: None,
            holds_offsets: false,
            topic_header: None,
            output: None,
            replays: delivery == Delivery::Hop,
            interceptors: Vec::new(),
            interceptors_dir: PathBuf::new(),
        }
    }
}

/// What a sink promises.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Delivery {
    /// It commits through an intent, and can always settle one.
    ExactlyOnce,
    /// Like `ExactlyOnce` if the peer is Tailrace, and at least once if not.
    Hop,
    /// It delivers as it goes, so a crash repeats what was not yet released.
    AtLeastOnce,
}

/// A whole agent. Every name that one part uses for another exists.
#[derive(Clone, Default)]
pub struct AgentPlan {
    /// The agent's name.
    pub name: String,
    /// The sources by name.
    pub sources: BTreeMap<String, SourceNode>,
    /// The channels by name.
    pub channels: BTreeMap<String, ChannelNode>,
    /// The sinks by name.
    pub sinks: BTreeMap<String, SinkNode>,
    /// The sink groups by name. A sink is in at most one.
    pub groups: BTreeMap<String, Group>,
}

/// A source in its place.
#[derive(Clone)]
pub struct SourceNode {
    /// The source.
    pub plan: SourcePlan,
    /// Its interceptors by name, in order.
    pub interceptors: Vec<(String, InterceptorPlan)>,
    /// Its channels.
    pub channels: Vec<String>,
    /// Which of them get each event.
    pub selector: Selector,
    /// A hash of all its keys. A reload restarts it only if this differs.
    pub fingerprint: u64,
}

/// A channel in its place.
#[derive(Clone)]
pub struct ChannelNode {
    /// The channel.
    pub plan: ChannelPlan,
    /// See [`ChannelContext::default_dir`].
    pub default_dir: PathBuf,
    /// See [`SourceNode::fingerprint`].
    pub fingerprint: u64,
}

impl ChannelNode {
    /// The channel's first folder, which also holds its dead letters.
    pub fn dir(&self) -> &std::path::Path {
        self.plan.data_dirs.first().unwrap_or(&self.default_dir)
    }

    /// All of its folders.
    pub fn dirs(&self) -> &[PathBuf] {
        match &self.plan.data_dirs[..] {
            [] => std::slice::from_ref(&self.default_dir),
            dirs => dirs,
        }
    }
}

/// A sink in its place.
#[derive(Clone)]
pub struct SinkNode {
    /// The sink.
    pub plan: SinkPlan,
    /// Its channel.
    pub channel: String,
    /// See [`SourceNode::fingerprint`].
    pub fingerprint: u64,
}

/// Chooses channels for each event. Every name is one of the source's channels.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Selector {
    /// Every channel gets every event.
    Replicating {
        /// Channels that are skipped while full.
        optional: Vec<String>,
    },
    /// A header's value decides.
    Multiplexing {
        /// The header.
        header: String,
        /// Required channels by value.
        mapping: BTreeMap<String, Vec<String>>,
        /// Channels that are skipped while full, by value.
        optional: BTreeMap<String, Vec<String>>,
        /// Required channels for a value without a mapping. If empty, such events are dropped.
        default: Vec<String>,
    },
    /// One channel gets each event, chosen from its id so that a replay chooses the same.
    LoadBalancing,
}

/// Sinks that stand in for each other.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Group {
    /// The members. Under failover the most preferred comes first.
    pub sinks: Vec<String>,
    /// Who takes events.
    pub policy: GroupPolicy,
    /// The ceiling of a failed member's pause, which starts at 2 s and doubles. `None` keeps the
    /// shorter pauses of a lone sink.
    pub max_backoff: Option<Duration>,
    /// How long a failing member keeps events whose commit is in doubt before the others get them.
    pub hand_over_after: Duration,
}

/// Which member of a group takes events.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GroupPolicy {
    /// The first that is not failing.
    Failover,
    /// Those that are not failing, in turn.
    RoundRobin,
    /// Those that are not failing, at random.
    Random,
}
