//! The source. Each partition is a stream, so its offset is stored in the frame that holds its
//! events. The group gets the same offset once that frame is safe, for lag tools and other members.
//!
//! A stream's positions only grow, so a partition that Kafka has truncated goes on as a new stream. If the source's
//! channels stand on both sides of the cut, the old stream is first read up to there, since only its marks keep the
//! foremost channel from getting those records again.

#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tailrace_core::Result;
use tailrace_core::plan::{Component, FlumeCounters, Input, Measure, SourcePlan};
use tailrace_core::settings::Settings;
use tailrace_core::source::{self, Backlog, Cursor, Poll, Progress, Put, Source, SourceContext, StreamName};
use tailrace_core::stored::Stored;
use tailrace_java::Regex;

use crate::client;
use crate::decode::Decoding;
use crate::reader::{
    History, Offsets, Partition, Position, Positions, Reader, Rebalance, Reset, Run, Subscription, Topics,
    raise,
};
use crate::sink::check_topic;

/// The longest that the group's offsets trail the safe ones.
const COMMIT_EVERY: Duration = Duration::from_millis(200);
/// How long a rebalance waits for what was read to become safe, so that the next owner skips it.
const REBALANCE_PATIENCE: Duration = Duration::from_secs(10);
/// An empty stream that a source holds while it has no other, so that its next start is not taken for the first.
const STARTED: &str = "started";

pub const COMPONENT: Component<SourcePlan> = Component {
    name: "kafka",
    classes: &["org.apache.flume.source.kafka.KafkaSource"],
    summary: "Reads Kafka topics as a member of a consumer group.",
    configure,
};

const FLUME_COUNTERS: FlumeCounters = &[
    ("KafkaEventGetTimer", Measure::BusyMillis),
    ("KafkaCommitTimer", Measure::Zero),
    ("KafkaEmptyCount", Measure::IdlePolls),
];

fn configure(settings: &mut Settings) -> SourcePlan {
    let servers = client::servers(settings, &[], Some("zookeeperConnect"));
    let key = settings.key("kafka.topics.regex", "Reads every topic whose whole name matches.");
    let pattern = key.parsed("regex", Regex::new);
    let has_pattern = settings.has("kafka.topics.regex");
    let key =
        settings.key("kafka.topics", "Comma-separated topics; `kafka.topics.regex` wins.").alias("topic");
    let list = |text: &str| {
        let names: BTreeSet<_> = text.split(',').map(str::trim).filter(|name| !name.is_empty()).collect();
        names.into_iter().map(|name| check_topic(name).map(str::to_owned)).collect()
    };
    let names = if has_pattern { key } else { key.needed() }.parsed("list", list);
    let topics = pattern.map_or_else(|| Topics::Named(names.unwrap_or_default()), Topics::Matching);

    let flume_format = settings.key("useFlumeEventFormat", "Values are Flume's Avro records.").flag(false);
    let sets_topic = settings.key("setTopicHeader", "Name the topic in a header.").flag(true);
    let topic_header = Some(settings.key("topicHeader", "That header.").text("topic")).filter(|_| sets_topic);
    let copied = settings.family("header.<name>", "The record header to copy into this event header.");
    for key in ["batchSize", "batchDurationMillis", "backoffSleepIncrement", "maxBackoffSleep"] {
        settings.no_effect(key, "records are handed on as they arrive, in batches that fit the channel");
    }
    let decoding = Decoding { flume_format, adds_place: true, topic_header: topic_header.clone(), copied };
    let subscription = Arc::new(Subscription::configure(settings, &servers, topics, decoding, Reset::Latest));
    let repeats = subscription.repeats();
    let caveat = Some(
        "but when a dead or stalled agent's partitions move, what it stored after its last commit to the group \
         is repeated",
    );
    let topics = match &subscription.topics {
        Topics::Named(names) => names.clone(),
        Topics::Matching(pattern) => vec![pattern.as_str().to_owned()],
    };
    let reads =
        topics.iter().map(|topic| format!("kafka {servers} {} {topic}", subscription.group)).collect();
    let open = move |context| KafkaSource::open(&subscription, context);
    let flume_counters = Some(FLUME_COUNTERS);
    let plan = SourcePlan::new(Input::Replayable, open);
    SourcePlan { reads, topic_header, repeats, caveat, flume_counters, ..plan }
}

struct KafkaSource {
    reader: Reader,
    until_idle: bool,
    reset: Reset,
    /// The streams that are announced and not retired.
    streams: BTreeSet<StreamName>,
    /// How far each partition has been put.
    known: Positions,
    /// How far the foremost channel held it when this instance was opened.
    furthest: Offsets,
    /// Where the new stream starts, for each truncated partition that is still read on its old one.
    cuts: Positions,
    /// The first records beyond such a cut, until the new stream is announced.
    beyond_cut: Option<Run>,
    receipts: u64,
    not_yet_safe: VecDeque<(u64, Partition, Position)>,
    uncommitted: Positions,
    last_commit: Instant,
    losing_since: Option<Instant>,
}

impl KafkaSource {
    fn open(subscription: &Arc<Subscription>, context: SourceContext) -> Result<Self> {
        let (mut known, mut furthest) = (Positions::new(), Offsets::new());
        let marks = |stream: &str| context.marks.get(stream).into_iter().flatten().copied();
        for (stream, cursor) in &context.resume {
            let Some(partition) = Partition::named_by(stream) else { continue };
            let position = position_of(cursor)?;
            // Channels may hold part of the batch after the cursor, which has the cursor's epoch.
            let offset = marks(stream).min().unwrap_or(0).max(cursor.position);
            raise(&mut known, partition, Position { offset, ..position });
        }
        for (partition, position) in &known {
            let mark = marks(&partition.stream(position.truncations)).max();
            furthest.extend(mark.map(|mark| (partition.clone(), mark)));
        }
        let history = if context.resume.is_empty() { History::None } else { History::Some };
        Ok(Self {
            reader: Reader::open(subscription, history, context.tally)?,
            until_idle: context.until_idle,
            reset: subscription.reset,
            streams: context.resume.into_keys().collect(),
            known,
            furthest,
            cuts: Positions::new(),
            beyond_cut: None,
            receipts: 0,
            not_yet_safe: VecDeque::new(),
            uncommitted: Positions::new(),
            last_commit: Instant::now(),
            losing_since: None,
        })
    }

    fn gain(&mut self, partitions: &[Partition]) -> Result<Put> {
        let offer = self.reader.offer(partitions, &self.known, &self.furthest)?;
        let lost = offer.lost.clone();
        let mut positions = self.reader.start(offer)?;
        self.cuts.retain(|partition, _| !partitions.contains(partition));
        for (partition, position) in &mut positions {
            if let Some(lost) = lost.get(partition).filter(|lost| position.offset < lost.start) {
                self.cuts.insert(partition.clone(), Position { offset: lost.start, ..*position });
                position.truncations -= 1;
            }
        }
        self.announce(positions)
    }

    /// Announces the streams of these positions, and retires those that they replace.
    fn announce(&mut self, positions: Positions) -> Result<Put> {
        let mut put = Put::default();
        for (partition, position) in &positions {
            let stream = partition.stream(position.truncations);
            // Without an id, a topic may be the same one, whose other partitions have yet to go on from their cursors.
            let is_replaced = |old: &Partition| {
                old.topic == partition.topic
                    && (old.number == partition.number || (old.id != partition.id && old.id != 0))
            };
            let is_retired = |old: &StreamName| {
                *old != stream && Partition::named_by(old).map_or(old == STARTED, |old| is_replaced(&old))
            };
            put.retired.extend(self.streams.extract_if(.., is_retired));
            self.known.retain(|old, _| !is_replaced(old));
            if !self.streams.contains(&stream) {
                self.furthest.remove(partition);
            }
            self.streams.insert(stream.clone());
            put.cursors.push((stream, cursor(*position)?));
        }
        Ok(Put { receipt: Some(self.issue_receipt(positions)), ..put })
    }

    /// Goes on with the new stream of a partition that has been read up to its cut.
    fn cross_cut(&mut self, wait: Duration) -> Result<Option<Poll>> {
        let is_reached = |(partition, cut): &(&Partition, &Position)| {
            self.beyond_cut.as_ref().is_some_and(|run| run.partition == **partition)
                || self.known.get(partition).is_some_and(|known| known.offset >= cut.offset)
        };
        let Some((partition, cut)) = self.cuts.iter().find(is_reached) else { return Ok(None) };
        // A start that finds the new stream in any channel reads no more of the old one.
        if self.not_yet_safe.iter().any(|(_, pending, _)| pending == partition) {
            std::thread::sleep(wait);
            return Ok(Some(Poll::Idle));
        }
        let (partition, cut) = (partition.clone(), *cut);
        self.cuts.remove(&partition);
        self.announce(Positions::from([(partition, cut)])).map(|put| Some(Poll::Put(put)))
    }

    fn put(&mut self, mut run: Run) -> Result<Poll> {
        if let Some(cut) = self.cuts.get(&run.partition) {
            // The epoch changes at the cut, so no run crosses it.
            if run.end.offset > cut.offset {
                self.beyond_cut = Some(run);
                return Ok(Poll::Idle);
            }
            run.end.truncations -= 1;
        }
        let Run { partition, events, end } = run;
        let (stream, mut cursors) = (partition.stream(end.truncations), Vec::new());
        // A channel may store only part of the batch, and then keeps the cursor before it.
        if let Some(start) = self.known.get(&partition).filter(|start| start.epoch != end.epoch) {
            cursors.push((stream.clone(), cursor(Position { epoch: end.epoch, ..*start })?));
        }
        let progress = Some(Progress { stream, positions: source::Positions::Offsets, end: cursor(end)? });
        let receipt = Some(self.issue_receipt([(partition, end)]));
        Ok(Poll::Put(Put { batch: events, progress, cursors, receipt, ..Put::default() }))
    }

    fn issue_receipt(&mut self, positions: impl IntoIterator<Item = (Partition, Position)>) -> u64 {
        self.receipts += 1;
        for (partition, position) in positions {
            self.known.insert(partition.clone(), position);
            self.not_yet_safe.push_back((self.receipts, partition, position));
        }
        self.receipts
    }

    fn commit(&mut self) {
        self.reader.commit(&std::mem::take(&mut self.uncommitted));
        self.last_commit = Instant::now();
    }
}

fn cursor(position: Position) -> Result<Cursor> {
    Ok(Cursor { position: position.offset, state: position.to_bytes()? })
}

fn position_of(Cursor { position, state }: &Cursor) -> Result<Position> {
    // Version 1 stored nothing but the offset.
    if state.is_empty() { Ok(Position::of_version_1(*position)) } else { Position::from_bytes(state) }
}

impl Source for KafkaSource {
    fn poll(&mut self, wait: Duration) -> Result<Poll> {
        if self.last_commit.elapsed() >= COMMIT_EVERY {
            self.commit();
        }
        if let Some(poll) = self.cross_cut(wait)? {
            return Ok(poll);
        }
        if let Some(run) = self.beyond_cut.take() {
            return self.put(run);
        }
        match self.reader.rebalance() {
            Some(Rebalance::Gain(partitions)) => return self.gain(&partitions).map(Poll::Put),
            Some(Rebalance::Loss(_)) => {
                let since = *self.losing_since.get_or_insert_with(Instant::now);
                if self.not_yet_safe.is_empty() || since.elapsed() >= REBALANCE_PATIENCE {
                    self.commit();
                    self.not_yet_safe.clear();
                    self.losing_since = None;
                    self.reader.give_up()?;
                } else {
                    std::thread::sleep(wait);
                }
                return Ok(Poll::Idle);
            }
            None => {}
        }
        if self.streams.is_empty() && self.reset == Reset::Latest && self.reader.has_nothing_to_read() {
            self.streams.insert(STARTED.to_owned());
            return Ok(Poll::Put(Put {
                cursors: vec![(STARTED.to_owned(), Cursor::default())],
                ..Put::default()
            }));
        }
        match self.reader.next(usize::MAX, wait)? {
            Some(run) => self.put(run),
            None if self.until_idle && self.reader.lag() == Some(0) => Ok(Poll::Finished),
            None => Ok(Poll::Idle),
        }
    }

    fn on_safe(&mut self, receipt: u64) {
        while let Some((_, partition, position)) =
            self.not_yet_safe.pop_front_if(|(number, ..)| *number <= receipt)
        {
            self.uncommitted.insert(partition, position);
        }
    }

    fn close(&mut self) {
        self.commit();
    }

    fn backlog(&self) -> Option<Backlog> {
        self.reader.known_lag().map(Backlog::Events)
    }
}
