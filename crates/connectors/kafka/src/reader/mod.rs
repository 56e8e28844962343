//! A member of a consumer group that yields batches, and never moves its own position.
//!
//! librdkafka is told to fail rather than reset an offset. Every start therefore goes through
//! [`Reader::offer`] and [`Reader::start`], which is where a gap or a truncation is noticed and counted.

mod choice;
mod lag;
mod member;
mod partition;
mod position;
mod probe;
mod runs;
mod short;
mod start;
mod subscription;
mod survey;
#[cfg(test)]
mod tests;
mod watch;
mod zookeeper;

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use member::{Decision, Member};
pub use partition::{Notes, Offsets, Partition, list};
use position::Committed;
pub use position::{Landmark, Position, Positions, raise};
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::{Message, TopicPartitionList};
pub use runs::{Run, Runs};
pub use start::{Moved, Offer};
pub use subscription::{Reset, Subscription, Topics};
use survey::{Layout, Survey, Surveyor};
use tailrace_core::{Count, Error, ErrorKind, Result, Tally};
use zookeeper::ZooKeeper;

const BATCH_BYTES: usize = 512 << 10;
/// How soon a new or recreated topic, or a cluster that has gone, is noticed.
const SURVEY: Duration = Duration::from_secs(5);

/// What must be done before anything more is read.
pub enum Rebalance {
    /// Answered by [`Reader::start`].
    Gain(Vec<Partition>),
    /// Answered by [`Reader::give_up`].
    Loss(Vec<Partition>),
}

/// Whether an agent has read for this subscription before.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum History {
    None,
    Some,
}

pub struct Reader {
    subscription: Arc<Subscription>,
    member: Member,
    tally: Tally,

    surveyor: Arc<Surveyor>,
    /// The survey that is under way.
    survey: Option<JoinHandle<Result<Survey>>>,
    /// When the last one ended, and what it found.
    surveyed: Instant,
    survey_took: Duration,
    layout: Layout,
    lacks_topic: bool,
    /// Whether a leader has failed to answer since.
    has_missed_answer: Cell<bool>,
    /// Every topic seen, deleted ones included.
    ids: BTreeMap<String, u128>,
    subscribed: Option<Vec<String>>,

    has_share: bool,
    /// The partitions that are being read, each with the place after the last record fetched.
    pub owned: Positions,
    /// The rest of this member's share, which had no leader to start with.
    waiting: BTreeSet<Partition>,
    /// The partitions of either kind whose leader did not answer when it was last asked.
    silent: BTreeSet<Partition>,
    /// Where the others ended then.
    ends: Offsets,
    /// The last position that the group was sent for each owned partition. It may not have arrived.
    committed: Positions,
    /// What goes with each offset that the group is sent.
    pub notes: Notes,
    /// Those that have been sent back and have not yet come round, so that librdkafka's position is stale.
    rewound: BTreeSet<Partition>,
    /// With the time at which it was worked out.
    known_lag: Cell<(Option<u64>, Instant)>,
    ready: VecDeque<Run>,
    /// Set once a leader has refused an offset. What was fetched before may be the only copy of those records, so
    /// the reader fails only after its owner has stored them, as for a rebalance.
    refusal: Option<Error>,
}

impl Reader {
    /// Fails unless the cluster answers.
    pub fn open(subscription: &Arc<Subscription>, history: History, tally: Tally) -> Result<Self> {
        let mut subscription = subscription.clone();
        if let Some(address) =
            subscription.zookeeper.as_ref().filter(|_| subscription.cluster.servers.is_empty())
        {
            let servers = ZooKeeper::connect(address)?.brokers(subscription.cluster.protocol())?;
            Arc::make_mut(&mut subscription).cluster.servers = servers;
        }
        let surveyor = Arc::new(Surveyor::open(&subscription.cluster, &subscription.topics)?);
        let Survey { layout, took, .. } = surveyor.survey(Vec::new(), &[])?;
        let mut reader = Self {
            member: Member::open(&subscription)?,
            subscription,
            tally,
            surveyor,
            survey: None,
            surveyed: Instant::now(),
            survey_took: took,
            layout: Layout::new(),
            lacks_topic: false,
            has_missed_answer: Cell::new(false),
            ids: BTreeMap::new(),
            subscribed: None,
            has_share: false,
            owned: Positions::new(),
            waiting: BTreeSet::new(),
            silent: BTreeSet::new(),
            ends: Offsets::new(),
            committed: Positions::new(),
            notes: Notes::new(),
            rewound: BTreeSet::new(),
            known_lag: Cell::new((None, Instant::now())),
            ready: VecDeque::new(),
            refusal: None,
        };
        if reader.subscription.first_start.get().is_none() {
            let starts =
                if history == History::None { reader.find_first_start(&layout)? } else { Positions::new() };
            _ = reader.subscription.first_start.set(starts);
        }
        reader.subscribe(layout).map(|()| reader)
    }

    pub fn rebalance(&self) -> Option<Rebalance> {
        if let Some(Decision { is_gain, partitions }) = &*self.member.context().decision.lock() {
            let elements = partitions.elements();
            let partitions =
                elements.iter().map(|element| self.partition(element.topic(), element.partition())).collect();
            return Some(if *is_gain { Rebalance::Gain(partitions) } else { Rebalance::Loss(partitions) });
        }
        if self.refusal.is_some() {
            return self.ready.is_empty().then(|| Rebalance::Loss(self.owned.keys().cloned().collect()));
        }
        let answered: Vec<_> = self.waiting.difference(&self.silent).cloned().collect();
        (!answered.is_empty()).then_some(Rebalance::Gain(answered))
    }

    /// Whether the group has given this member its share, and none of it is being read.
    pub fn has_nothing_to_read(&self) -> bool {
        self.has_share && self.owned.is_empty()
    }

    fn partition(&self, topic: &str, number: i32) -> Partition {
        Partition { topic: topic.to_owned(), id: self.ids.get(topic).copied().unwrap_or(0), number }
    }

    /// Lets the group have the partitions that it has asked for, once pending commits are done.
    pub fn give_up(&mut self) -> Result<()> {
        let Some(Rebalance::Loss(lost)) = self.rebalance() else { return Ok(()) };
        if let Some(refusal) = self.refusal.take() {
            return Err(refusal);
        }
        self.commit_again();
        for partition in &lost {
            self.forget(partition);
            self.silent.remove(partition);
        }
        self.ready.retain(|run| !lost.contains(&run.partition));
        self.has_share = self.subscribed.as_ref().is_some_and(Vec::is_empty);
        let decision = self.member.context().decision.lock().take();
        let outcome = decision.map_or(Ok(()), |decision| member::obey(&self.member, &decision));
        outcome.map_err(|cause| self.error("give up partitions", cause))
    }

    fn forget(&mut self, partition: &Partition) {
        self.owned.remove(partition);
        self.waiting.remove(partition);
        self.ends.remove(partition);
        self.committed.remove(partition);
        self.notes.remove(partition);
        self.rewound.remove(partition);
    }

    /// An idle partition has no next commit to mend a failed one, and its next owner would repeat.
    fn commit_again(&mut self) {
        let positions = std::mem::take(&mut self.committed);
        self.commit(&positions);
    }

    /// Commits to the group without waiting. A failure is logged, and mended by the partition's next
    /// commit or before it is given up.
    pub fn commit(&mut self, positions: &Positions) {
        if let Err(cause) = self.send_positions(positions, CommitMode::Async) {
            tracing::debug!("cannot commit offsets: {cause}");
        }
    }

    /// Changes the note of a partition that is being read, and returns whether the group has it.
    pub fn change_note(&mut self, partition: &Partition, note: String) -> Result<bool> {
        let Some(&position) = self.committed.get(partition) else { return Ok(false) };
        self.notes.insert(partition.clone(), note.clone());
        // librdkafka has no time limit for a commit's own answer, so the note is read back.
        self.commit(&Positions::from([(partition.clone(), position)]));
        let found = self.group_offsets(std::slice::from_ref(partition))?;
        Ok(found.get(partition).is_some_and(|committed| committed.note == note))
    }

    fn commit_and_wait(&mut self, positions: &Positions) -> Result<()> {
        self.send_positions(positions, CommitMode::Sync).map_err(|cause| self.error("commit offsets", cause))
    }

    fn send_positions(&mut self, positions: &Positions, mode: CommitMode) -> KafkaResult<()> {
        let mut owned = positions.clone();
        owned.retain(|partition, _| self.owned.contains_key(partition));
        self.committed.extend(owned.clone());
        self.send_with(&owned, &self.notes, mode)
    }

    /// Commits positions with these notes, also for partitions that the group has offered and that are not yet read.
    fn send_with(&self, positions: &Positions, notes: &Notes, mode: CommitMode) -> KafkaResult<()> {
        let mut list = TopicPartitionList::new();
        for (partition, position) in positions {
            partition.add_to(&mut list, position.offset, position.epoch);
            if let Some(mut element) = list.find_partition(&partition.topic, partition.number) {
                let note = notes.get(partition).map_or("", String::as_str);
                element.set_metadata(Committed::metadata(partition.id, *position, note));
            }
        }
        if list.count() == 0 { Ok(()) } else { self.member.commit(&list, mode) }
    }

    /// At most `limit` events of one partition.
    pub fn next(&mut self, limit: usize, wait: Duration) -> Result<Option<Run>> {
        self.watch_cluster()?;
        self.measure_lag();
        if self.ready.is_empty() && self.refusal.is_none() && self.member.context().decision.lock().is_none()
        {
            self.fetch(wait)?;
        }
        let Some(mut run) = self.ready.pop_front() else { return Ok(None) };
        let limit = limit.max(1);
        if let Some(last) = run.events.get(limit - 1).filter(|_| run.events.len() > limit) {
            let end = Position { offset: last.offset() + 1, ..run.end };
            let head = Run { partition: run.partition.clone(), events: run.events.slice(0..limit), end };
            run.events = run.events.slice(limit..usize::MAX);
            self.ready.push_front(run);
            return Ok(Some(head));
        }
        Ok(Some(run))
    }

    fn fetch(&mut self, mut wait: Duration) -> Result<()> {
        let (mut runs, mut bytes) = (Runs::new(&self.subscription.decoding, &self.surveyor.cluster_id), 0);
        while bytes < BATCH_BYTES {
            let record = match self.member.poll(std::mem::take(&mut wait)) {
                None => break,
                Some(Ok(record)) => record,
                Some(Err(cause)) if passes(&cause) => continue,
                Some(Err(KafkaError::MessageConsumption(RDKafkaErrorCode::BadCompression))) => {
                    return Err(self.cannot_unpack());
                }
                Some(Err(KafkaError::MessageConsumption(RDKafkaErrorCode::AutoOffsetReset))) => {
                    let why = "a partition's leader does not have its next offset, so each is checked again";
                    self.refusal = Some(self.subscription.cluster.error("read on", why));
                    break;
                }
                Some(Err(cause)) => return Err(self.error("read", cause)),
            };
            runs.push(&record, || {
                let partition = self.partition(record.topic(), record.partition());
                let fetched = *self.owned.get(&partition)?;
                Some((partition, fetched))
            });
            bytes += record.payload_len() + record.key_len() + 64;
        }
        if runs.malformed > 0 && self.tally.get(Count::figure("malformed")) == 0 {
            tracing::warn!("some records are not in Flume's event format; each is passed on whole as a body");
        }
        self.tally.add_figure("malformed", runs.malformed);
        for run in runs.finish() {
            self.owned.insert(run.partition.clone(), run.end);
            self.rewound.remove(&run.partition);
            self.ready.push_back(run);
        }
        Ok(())
    }

    /// librdkafka gives one code for a damaged batch and for a zstd batch above `receive.message.max.bytes`, which
    /// follows `fetch.max.bytes` upwards. A retry would meet the same batch, and repeat the events before it.
    fn cannot_unpack(&self) -> Error {
        let topics: BTreeSet<_> = self.owned.keys().map(|partition| &*partition.topic).collect();
        ErrorKind::BadInput.fatal(format!(
            "Kafka at {}: cannot unpack a batch of topic {}: {}. It is damaged, or it is a zstd batch (codec 0x4) \
             beyond the limit of 33 to 100 MB unpacked. Nothing is skipped. To read a large batch, set \
             kafka.consumer.fetch.max.bytes to three times its unpacked size",
            self.subscription.cluster.servers,
            Vec::from_iter(topics).join(" or "),
            self.member.context().bad_batch.lock()
        ))
    }

    fn error(&self, doing: &str, cause: KafkaError) -> Error {
        self.subscription.cluster.error(doing, cause)
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.commit_again();
    }
}

/// Whether librdkafka gets over this by itself, or the next survey reports it better.
pub fn passes(cause: &KafkaError) -> bool {
    use RDKafkaErrorCode::*;
    let KafkaError::MessageConsumption(code) = cause else { return false };
    let is_out_of_reach =
        matches!(code, BrokerTransportFailure | AllBrokersDown | Resolve | OperationTimedOut);
    is_out_of_reach || matches!(code, PollExceeded | UnknownTopicOrPartition)
}
