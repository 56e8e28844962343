//! The sink under `exactlyOnce`.
//!
//! The sink writes through [`Lane`]s, each a transactional producer with a marker. From a local channel there is
//! one lane, whose marker is the checkpoint's number. From a shared channel there is a lane for each claimed
//! partition, whose marker is that partition's offset. A checkpoint may then commit in part. The channel is
//! told which part, and every partition is claimed again and goes on from its marker. Such a marker also holds
//! [receipts](super::receipts).

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rdkafka::consumer::Consumer;
use serde::{Deserialize, Serialize};
use tailrace_core::sink::marker::{self, Verdict};
use tailrace_core::sink::{
    Checkpoint, InDoubt, Outcome, Preparation, Recorder, SinkContext, State, Transactional, Urgency,
};
use tailrace_core::stored::{Encoded, Stored};
use tailrace_core::takeover::Claim;
use tailrace_core::{Batch, ErrorKind, Result};

use super::encode::Encoding;
use super::lane::Lane;
use super::receipts::Committer;
use super::topics::Topics;
use super::{Config, send};
use crate::client::{ANSWER, Witness, dismiss};

/// The key in the sink's state of its last committed [`Swaps`], for a local channel.
const LAST: &str = "marker";

/// The markers that a checkpoint moves, in the order of their commits.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Swaps {
    topic: String,
    /// Each lane's name, and its marker afterwards.
    lanes: Vec<(String, u64)>,
    /// How many records each of those commits. Version 1 did not say.
    records: Vec<u64>,
}

impl Stored for Swaps {
    const NAME: &'static str = "Kafka commit";
    const VERSION: u8 = 2;

    fn migrate(older: Encoded<'_>) -> Result<Self> {
        match older.version {
            1 => older.read_followed_by(&Vec::<u64>::new()),
            _ => Err(older.unknown()),
        }
    }
}

pub struct TransactionalSink {
    config: Arc<Config>,
    encoding: Encoding,
    topics: Topics,
    committer: Committer,
    /// What the markers of partitions are filed under.
    offsets_at: OnceCell<String>,
    /// The name of the lane for a local channel.
    own_name: String,
    /// What the channel remembers of that lane's marker.
    remembered: Option<u64>,
    /// What it remembers of the same lane under other lists of brokers.
    elsewhere: Vec<u64>,
    /// That lane, from the first write on.
    own: Option<Lane>,
    /// The lanes for a shared channel, by partition.
    claimed: BTreeMap<u32, Lane>,
}

impl TransactionalSink {
    pub fn new(config: Arc<Config>, context: &SinkContext) -> Self {
        Self {
            encoding: config.encoding.clone(),
            topics: Topics::new(&config.cluster, &config.learned),
            committer: Committer::of(context),
            offsets_at: OnceCell::new(),
            own_name: format!("{}.{:032x}.{}", config.prefix, context.channel_id, context.name),
            config,
            remembered: None,
            elsewhere: Vec::new(),
            own: None,
            claimed: BTreeMap::new(),
        }
    }

    fn open_own_lane(&self) -> Result<Lane> {
        let name = &self.own_name;
        let mut lane = Lane::open(&self.config, name.clone(), &self.config.marker_topic)?;
        if let Some(expected) = marker::expected(self.remembered, &self.elsewhere, lane.stored) {
            marker::compare(expected, lane.stored, || match lane.stored {
                Some(stored) => Verdict::Stop(format!(
                    "Kafka has checkpoint {stored} of {name}, but the channel's last is {expected}. Either the \
                     channel's folders are a copy or were restored, or Kafka has lost commits. To go on \
                     regardless, delete the consumer group of that name"
                )),
                None => Verdict::Excuse(format!(
                    "marker {name} has expired or was deleted; no commit was in doubt"
                )),
            })?;
        }
        lane.store(lane.stored.or(self.remembered).unwrap_or(0))?;
        Ok(lane)
    }

    /// After a change of `markerTopic` or `transactionalIdPrefix`, an earlier marker is not this lane's.
    fn own_marker(&self, Swaps { topic, lanes, .. }: Swaps) -> Option<u64> {
        let (_, marker) = lanes.into_iter().find(|(name, _)| *name == self.own_name)?;
        (topic == self.config.marker_topic).then_some(marker)
    }

    fn lanes(&mut self) -> impl Iterator<Item = &mut Lane> {
        self.own.iter_mut().chain(self.claimed.values_mut())
    }
}

impl Transactional for TransactionalSink {
    type Staged = Swaps;

    fn write(&mut self, batch: &Batch, recorder: &mut dyn Recorder) -> Result<()> {
        if batch.partition().is_none() && self.lanes().next().is_none() {
            self.own = Some(self.open_own_lane()?);
        }
        let lane = match batch.partition() {
            Some(partition) => self.claimed.get_mut(&partition),
            None => self.own.as_mut(),
        };
        let lane = lane.ok_or_else(|| ErrorKind::Conflict.retry("the partition is not claimed"))?;
        self.encoding.note_input(batch, |topic, id| lane.producer.has_topic(topic, id))?;
        lane.begin()?;
        lane.records +=
            send(&mut lane.producer, &mut self.encoding, &mut self.topics, None, batch, recorder)?;
        Ok(())
    }

    /// Dead letters count only if the whole checkpoint commits. So a partition that has some ends the
    /// checkpoint, and commits last.
    fn poll(&mut self, _idle: bool, recorder: &mut dyn Recorder) -> Result<Urgency> {
        self.lanes().try_for_each(Lane::renew_if_due)?;
        let is_urgent = recorder.has_rejected() && self.claimed.len() > 1;
        Ok(if is_urgent { Urgency::Now } else { Urgency::Normal })
    }

    fn prepare(&mut self, preparation: &mut Preparation<'_>) -> Result<Option<Swaps>> {
        let checkpoint = preparation.checkpoint;
        let mut swaps =
            Swaps { topic: self.config.marker_topic.clone(), lanes: Vec::new(), records: Vec::new() };
        // Writes decide and not spans, since an interceptor can give out events in a checkpoint that took none.
        if let Some(lane) = self.own.as_mut().filter(|lane| lane.is_open) {
            lane.prepare(checkpoint.number)?;
            swaps.lanes.push((lane.name.clone(), checkpoint.number));
            swaps.records.push(lane.records);
            marker::remember(&mut preparation.changes, LAST, &swaps)?;
        }
        let offsets = marker::next_offsets(checkpoint, &self.claimed, |lane| lane.stored.unwrap_or(0))?;
        let last_taken = checkpoint.spans.last().map(|span| span.partition);
        let mut claimed: Vec<_> = self.claimed.iter_mut().collect();
        claimed.sort_by_key(|(partition, _)| Some(**partition) == last_taken);
        for (partition, lane) in claimed {
            if let Some(&offset) = offsets.get(partition) {
                lane.receipts.set(self.committer, offset);
                lane.prepare(offset)?;
                swaps.lanes.push((lane.name.clone(), offset));
                swaps.records.push(lane.records);
            }
        }
        Ok(if swaps.lanes.is_empty() { None } else { Some(swaps) })
    }

    fn commit(&mut self, _: &Checkpoint, swaps: Swaps) -> Result<()> {
        for (name, marker) in swaps.lanes {
            if let Some(lane) = self.lanes().find(|lane| lane.name == name) {
                lane.commit(marker)?;
            }
        }
        Ok(())
    }

    fn resolve(&mut self, doubt: InDoubt<'_>, swaps: Swaps) -> Result<Outcome> {
        resolve(&self.config, self.committer, doubt, swaps)
    }

    fn recover(&mut self, state: &State, _recorder: &mut dyn Recorder) -> Result<()> {
        self.remembered = marker::recall(state, LAST)?.and_then(|swaps| self.own_marker(swaps));
        let elsewhere = marker::recall_elsewhere(state, LAST)?.into_iter();
        self.elsewhere = elsewhere.filter_map(|swaps| self.own_marker(swaps)).collect();
        Ok(())
    }

    fn offsets_at(&self) -> Option<&str> {
        Some(self.offsets_at.get_or_init(|| place_name(&self.config)))
    }

    fn claim(&mut self, claim: &Claim) -> Result<u64> {
        let name = format!("{}.{}.{}", self.config.prefix, claim.log, claim.partition);
        let mut lane = Lane::open(&self.config, name, &self.config.marker_topic)?;
        // Under a name that the channel does not know, the cluster would get what went to other destinations.
        if self.offsets_at.get().is_some_and(|named| *named != place_name(&self.config)) {
            return Err(self
                .config
                .cluster
                .error("claim a partition", "it did not tell its cluster's id in time"));
        }
        let offset = claim.start(lane.stored);
        if lane.stored.is_none() && offset > 0 {
            tracing::warn!(
                "marker {} does not exist, so the partition goes on from offset {offset}; unless this is the \
                 sink's first use of it, the marker was lost and its last checkpoint may repeat",
                lane.name
            );
        }
        // Before its first intent the sink has a receipt, which only its own commits move.
        lane.receipts.set(self.committer, lane.receipts.of(self.committer).unwrap_or(offset));
        lane.store(offset)?;
        self.claimed.insert(claim.partition, lane);
        Ok(offset)
    }

    fn disown(&mut self, partition: u32) {
        self.claimed.remove(&partition);
    }
}

/// By its id a cluster is recognised under any list of brokers.
fn place_name(config: &Config) -> String {
    let Config { cluster, prefix, marker_topic, .. } = config;
    format!("kafka {} {prefix} {marker_topic}", cluster_id(config).unwrap_or(&cluster.servers))
}

/// `None` while the cluster has never answered, and before Kafka 0.10.1.
fn cluster_id(Config { cluster, learned, .. }: &Config) -> Option<&String> {
    if learned.cluster_id.get().is_none() {
        let client = cluster.consumer::<Witness>(&cluster.bare_config().ok()?).ok()?;
        let id = client.client().fetch_cluster_id(ANSWER);
        dismiss(client, Duration::ZERO);
        _ = learned.cluster_id.set(id?);
    }
    learned.cluster_id.get()
}

/// Settles an intent, whether or not `exactlyOnce` is still set.
pub fn resolve(
    config: &Config,
    committer: Committer,
    InDoubt { checkpoint, events }: InDoubt<'_>,
    Swaps { topic, lanes, records }: Swaps,
) -> Result<Outcome> {
    let mut outcome = Outcome::Committed;
    for (index, (name, marker)) in lanes.into_iter().enumerate() {
        let lane = Lane::open(config, name.clone(), &topic)?;
        match lane.stored {
            // Without a receipt the marker decides. It is then the sink's own, or in doubt it keeps dead letters
            // twice rather than not at all.
            Some(stored) if lane.receipts.of(committer).unwrap_or(stored) >= marker => {
                // A partition's lane ends in its number. A local channel's is alone, and so never a part.
                if let Some(partition) = name.rsplit('.').next().and_then(|number| number.parse().ok()) {
                    events.note_committed(partition, records.get(index).copied().unwrap_or(0));
                }
            }
            None if !config.resends => {
                return Err(ErrorKind::Mismatch.fatal(format!(
                    "cannot tell whether checkpoint {} was committed: its marker, consumer group {name}, has \
                     expired or was deleted, alone or with topic {topic}. Set onLostMarker = resend for one \
                     run to send its events again, which may repeat them",
                    checkpoint.number
                )));
            }
            _ => outcome = Outcome::Aborted,
        }
    }
    Ok(outcome)
}

#[test]
fn version_1_is_read() {
    let swaps = Swaps { topic: "t".into(), lanes: vec![("ab".into(), 300)], records: Vec::new() };
    assert_eq!(Swaps::from_bytes(b"\x01\x01t\x01\x02ab\xac\x02"), Ok(swaps));
}
