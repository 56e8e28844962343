//! What a configuration means: components that are checked and ready to open.
//!
//! A [`Component`] of the [`Registry`] reads its keys and returns one of the plans in this file. The
//! configuration then joins those plans into an [`AgentPlan`].
//!
//! Making a plan reads no network, writes nothing and runs no command, so `check` and `agent` share it.

mod flow;
mod flume_counters;
mod registry;
mod topology;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use flow::{Flow, Guarantee};
pub use flume_counters::{FlumeCounters, Measure};
pub use registry::{Component, Kind, Optional, Registry};
pub use topology::{
    AgentPlan, ChannelNode, ConfigFile, Group, GroupPolicy, INTERCEPTORS_DIR, KeylessSinks, Selector,
    SinkNode, SourceNode,
};

use crate::channel::{Archive, Channel, ChannelContext, DeadLetterAccount, Destination, Limits};
use crate::interceptor::{Interceptor, InterceptorContext};
use crate::settings::TimeField;
use crate::sink::{Sink, SinkContext, State, Transactional};
use crate::source::{Source, SourceContext, Unread};
use crate::stateful::{Stateful, StatefulContext};
use crate::trial::{Previewer, Sample, SampleCutter, SampleReader};
use crate::{ErrorKind, Host, Result};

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
    /// Set if that folder is called by this prefix and the source's name, so that a rename leaves it for a sibling.
    pub state_dir_prefix: Option<&'static str>,
    /// What it reads, by which it is known again under another name. Two sources that share one of these are
    /// taken for the same. Each starts with a word that names the format of the source's cursors, and a space.
    /// A listener needs none, since its port serves.
    pub reads: Vec<String>,
    /// The header in which it names the topic that an event was read from.
    pub topic_header: Option<String>,
    /// Whether its events are bare lines, whose only headers are fixed ones that hold no time, and those that its
    /// keys name.
    pub reads_bare_lines: bool,
    /// Whether it reads a log and makes an event of every line, even where a record has several.
    pub splits_records: bool,
    /// Why what it reads may already hold repeats, which rules out exactly once.
    pub repeats: Option<&'static str>,
    /// An exception that `check` adds when it calls a flow exactly once.
    pub caveat: Option<&'static str>,
    /// What Flume's `/metrics` shows for it in place of the usual counters of failures.
    pub flume_counters: Option<FlumeCounters>,
    /// Whether Flume's `/metrics` counts its open connections. It shows 0 for other sources.
    pub counts_clients: bool,
    /// Measures its unread input for `status`, while the agent is stopped.
    pub unread: Option<MeasureUnread>,
    /// Opens it.
    pub open: Opener<SourceContext, dyn Source>,
    /// How it makes events of a sample, for `tailrace test`. Without this, each line is an event.
    pub sampling: Option<Sampling>,
}

/// How a source makes events of a sample.
#[derive(Clone)]
pub enum Sampling {
    /// It reads the sample as one of its files.
    File(Opener<(SourceContext, Sample), dyn SampleReader>),
    /// It takes the sample for what one client sends, or one command prints.
    Stream(Opener<SourceContext, dyn SampleCutter>),
}

/// Compares a source's input with the context that its next start would get, and changes nothing. Losses that the
/// start would count go to the context's tally.
pub type MeasureUnread = Arc<dyn Fn(SourceContext) -> Result<Unread> + Send + Sync>;

impl SourcePlan {
    /// A plan that declares nothing but its input.
    pub fn new<S: Source + 'static>(
        input: Input,
        open: impl Fn(SourceContext) -> Result<S> + Send + Sync + 'static,
    ) -> Self {
        let open: Opener<_, dyn Source> = Arc::new(move |context| Ok(Box::new(open(context)?)));
        Self {
            input,
            state_dir: None,
            state_dir_prefix: None,
            reads: Vec::new(),
            topic_header: None,
            reads_bare_lines: false,
            splits_records: false,
            repeats: None,
            caveat: None,
            flume_counters: None,
            counts_clients: false,
            unread: None,
            open,
            sampling: None,
        }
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
    /// Whether it may set a header that none of its keys names.
    pub sets_unnamed_headers: bool,
    /// The field of a JSON body that it reads as a time, if that may lack an offset.
    pub time_field: Option<TimeField>,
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
        let refusal =
            ErrorKind::Configuration.fatal("this interceptor keeps state, so it runs only on a sink");
        Self { stateful: Some(plan), ..Self::opened_by(Arc::new(move |_| Err(refusal.clone()))) }
    }
}

impl InterceptorPlan {
    /// A plan from the function that opens it.
    pub fn new<I: Interceptor + 'static>(
        open: impl Fn(InterceptorContext) -> Result<I> + Send + Sync + 'static,
    ) -> Self {
        Self::opened_by(Arc::new(move |context| Ok(Box::new(open(context)?))))
    }

    fn opened_by(open: Opener<InterceptorContext, dyn Interceptor>) -> Self {
        Self { open, stateful: None, sets_unnamed_headers: false, time_field: None, fingerprint: 0 }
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
    /// For a memory channel, the bound on the bytes that wait to be taken.
    pub byte_capacity: Option<ByteCapacity>,
    /// The disk space that it needs beyond its events: a segment of delivered ones, and what it keeps free.
    pub spare_disk_bytes: u64,
    /// The bound on the batch sizes of its sources and sinks.
    pub transaction_capacity: u64,
    /// How long a client's put waits for room.
    pub keep_alive: Duration,
    /// The free disk space below which sources wait.
    pub minimum_free_bytes: u64,
    /// The most dead letters.
    pub dead_letter_capacity: u64,
    /// The keys that set nothing but its [`limits`](Self::limits), so that a reload need not close it for them.
    pub limit_keys: &'static [&'static str],
    /// The folders that its keys give it for events or a journal. No two channels may share one.
    pub data_dirs: Vec<PathBuf>,
    /// Flume's `checkpointDir`.
    pub checkpoint_dir: Option<PathBuf>,
    /// Opens it.
    pub open: Opener<ChannelContext, dyn Channel>,
    /// Set if its events are kept in a broker. The local log is then only a journal.
    pub broker: Option<Broker>,
    /// Opens its dead-letter store, a channel of its own that no sink takes from.
    pub open_dead_letters: Opener<ChannelContext, dyn Archive>,
    /// Lists its dead letters without writing or locking, so also while an agent runs.
    pub read_dead_letters: Opener<ChannelContext, dyn Iterator<Item = Result<(u64, crate::Batch)>>>,
    /// Counts them in the same way.
    pub count_dead_letters: Opener<ChannelContext, DeadLetterAccount>,
}

impl ChannelPlan {
    /// What can change while the channel is open.
    pub fn limits(&self) -> Limits {
        Limits {
            capacity: self.capacity,
            byte_capacity: self.byte_capacity.and_then(ByteCapacity::for_bodies),
            minimum_free_bytes: self.minimum_free_bytes,
            dead_letter_capacity: self.dead_letter_capacity,
            transaction_capacity: self.transaction_capacity,
            keep_alive: self.keep_alive,
        }
    }
}

/// A memory channel's `byteCapacity`.
#[derive(Debug, Clone, Copy)]
pub struct ByteCapacity {
    /// The bound, or `None` for no limit.
    pub bytes: Option<u64>,
    /// The share of it that is held back for headers.
    pub held_back_percent: u64,
}

impl ByteCapacity {
    /// The bound without the share that is held back.
    pub fn for_bodies(self) -> Option<u64> {
        Some((u128::from(self.bytes?) * u128::from(100 - self.held_back_percent) / 100) as u64)
    }
}

/// The side of a channel that agents share: a topic, whose partitions they divide.
#[derive(Clone)]
pub struct Broker {
    /// The sink that carries puts from the journal to the topic. It runs like any other sink, under the name
    /// that [`writer_name`] gives.
    pub writer: SinkPlan,
    /// Why a put may reach the topic twice, which rules out exactly once.
    pub put_repeats: Option<&'static str>,
    /// Why what its sinks take may already hold repeats, which rules out exactly once.
    pub take_repeats: Option<&'static str>,
    /// What `check` says of an exactly-once flow that ends in the topic.
    pub promise: &'static str,
    /// How else to read the topic, for a sink that cannot run on partitions that move.
    pub alternative: &'static str,
    /// What Flume's `/metrics` shows for the channel beside the counters that all have.
    pub flume_counters: FlumeCounters,
}

/// The name of a channel's [`writer`](Broker::writer). No configured name holds a dot.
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
    pub delivery: Promise,
    /// What it writes to.
    pub destination: Destination,
    /// The keys that say where within the destination its events go, such as a folder or a table. `check` compares
    /// them among the sinks of one channel.
    pub target_keys: &'static [&'static str],
    /// The longest that taken events wait for a checkpoint. Zero checkpoints after every write.
    pub checkpoint_interval: Duration,
    /// The most events in one write.
    pub write_limit: usize,
    /// Opens it.
    pub open: Opener<SinkContext, dyn Sink>,
    /// Opens it for another address of the same kind, only to settle what an earlier configuration
    /// left there. Without this the agent refuses to start while such an intent is open.
    pub open_at: Option<Opener<(SinkContext, String), dyn Sink>>,
    /// Whether the sink can settle what is left at an address with none of its keys set, and so after the last sink
    /// of its type is gone. It must be false if missing keys could send events elsewhere, or unprotected.
    pub needs_no_keys: fn(&str) -> bool,
    /// What its state for an address names that only a sink of its type can finish.
    pub unfinished: fn(&str, &State) -> Unfinished,
    /// Says where an event would go, for `tailrace test`.
    pub describe: Option<Describe>,
    /// Makes the rows that it would write, if it writes rows, for `tailrace test`.
    pub previewer: Option<NewPreviewer>,
    /// Looks in the output of the Flume sink that it replaces, for the import of a backlog.
    pub find_written: Option<crate::flume_takes::FindWritten>,
    /// Whether its destination holds the offsets of the partitions that it [claims](Sink::claim).
    pub holds_offsets: bool,
    /// What Flume's `/metrics` shows for it in place of the usual counters of failures.
    pub flume_counters: Option<FlumeCounters>,
    /// How it cuts its output into files, if it writes any.
    pub output: Option<Output>,
    /// Whether [`Sink::resolve`] reads the intent's events again. Behind interceptors its intents
    /// then hold a copy of the events, and none of the interceptors may keep state.
    pub replays: bool,
    /// The interceptors in front of it by name, in order. The configuration fills this in.
    pub interceptors: Vec<(String, InterceptorPlan)>,
    /// Where each of those that keeps state has a folder. The configuration fills this in.
    pub interceptors_dir: PathBuf,
}

/// What is left of a sink's work once its commits are settled.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unfinished {
    /// Nothing.
    Nothing,
    /// Files that have yet to be given their names, or to be removed. The destination has their events.
    OpenFiles,
    /// Files that have yet to be uploaded. Neither the channel nor the destination has their events.
    Uploads,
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
    /// Whether Flume's `/metrics` counts each file as a connection.
    pub files_are_connections: bool,
    /// Which keys to set if it makes too many small files.
    pub small_files_advice: Option<&'static str>,
    /// The key whose time escapes choose the folder, and the flag that fills them from the clock.
    pub time_keys: Option<(&'static str, &'static str)>,
}

/// Returns an event's output path or the like, or the reason why the sink would reject it.
pub type Describe = Arc<dyn Fn(crate::Event<'_>, &dyn Host) -> Result<String, String> + Send + Sync>;

/// Makes a sink's [`Previewer`]. A destination that cannot be read is no error, but a remark in the previews.
pub type NewPreviewer = Arc<dyn Fn(&dyn Host) -> Box<dyn Previewer> + Send + Sync>;

impl SinkPlan {
    /// The plan of a sink that commits in two phases. It promises less than exactly once if its keys turn the
    /// transactions off, and then still resolves an intent that was left open while they were on.
    pub fn transactional<S: Transactional + 'static>(
        delivery: Delivery,
        destination: Destination,
        checkpoint_interval: Duration,
        open: impl Fn(SinkContext) -> Result<S> + Send + Sync + 'static,
    ) -> Self {
        let open: Opener<_, dyn Sink> = Arc::new(move |context| Ok(Box::new(open(context)?)));
        Self {
            delivery: Promise(delivery),
            destination,
            target_keys: &[],
            checkpoint_interval,
            write_limit: usize::MAX,
            open,
            open_at: None,
            needs_no_keys: |_| false,
            unfinished: |_, _| Unfinished::Nothing,
            describe: None,
            previewer: None,
            find_written: None,
            holds_offsets: false,
            flume_counters: None,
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

/// A [`Delivery`] that a sink's type can keep. Only the constructors of a [`SinkPlan`] make one.
#[derive(Debug, Clone, Copy)]
pub struct Promise(Delivery);

impl Promise {
    /// What is promised.
    pub fn get(self) -> Delivery {
        self.0
    }
}

impl PartialEq<Delivery> for Promise {
    fn eq(&self, delivery: &Delivery) -> bool {
        self.0 == *delivery
    }
}
