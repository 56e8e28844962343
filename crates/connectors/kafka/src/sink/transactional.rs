//! The sink under `exactlyOnce`.
//!
//! From a local channel there is one lane, whose marker is the checkpoint's number. From a shared channel
//! there is a lane for each claimed partition, whose marker is that partition's offset. A checkpoint may
//! then commit in part, which is harmless: every partition is claimed again, and goes on from its marker.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tailrace_core::sink::{
    Checkpoint, Intent, Outcome, Prepared, Recorder, Replay, Sink, SinkContext, State, Urgency,
};
use tailrace_core::stored::Stored;
use tailrace_core::takeover::Claim;
use tailrace_core::{Batch, Error, Result};

use super::encode::Encoding;
use super::lane::Lane;
use super::{Config, send};

/// The key in the sink's state of its last committed [`Swaps`], for a local channel.
const LAST: &str = "marker";

/// The markers that a checkpoint moves, in the order of their commits.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Swaps {
    topic: String,
    /// Each lane's name, and its marker afterwards.
    lanes: Vec<(String, u64)>,
}

impl Stored for Swaps {
    const NAME: &'static str = "Kafka commit";
    const VERSION: u8 = 1;
}

pub struct Transactional {
    config: Arc<Config>,
    encoding: Encoding,
    /// The name of the lane for a local channel.
    own_name: String,
    /// What that lane's marker should be.
    expected: Option<u64>,
    /// By partition. `None` stands for a local channel.
    lanes: BTreeMap<Option<u32>, Lane>,
    current: Option<u32>,
    /// Whether the last write rejected an event.
    has_rejected: bool,
}

impl Transactional {
    pub fn new(config: Arc<Config>, context: &SinkContext) -> Self {
        let own_name = format!("{}.{:032x}.{}", config.prefix, context.channel_id, context.name);
        let (encoding, lanes) = (config.encoding.clone(), BTreeMap::new());
        Self { config, encoding, own_name, expected: None, lanes, current: None, has_rejected: false }
    }

    fn open_own_lane(&self) -> Result<Lane> {
        let mut lane = Lane::open(&self.config, self.own_name.clone(), &self.config.marker_topic)?;
        match (lane.stored, self.expected) {
            (Some(stored), Some(expected)) if stored != expected => {
                return Err(Error::fatal(format!(
                    "Kafka has checkpoint {stored} of {}, but the channel's last is {expected}. Either the \
                     channel's folders are a copy or were restored, or Kafka has lost commits. To go on \
                     regardless, delete the consumer group of that name",
                    lane.name
                )));
            }
            (None, Some(_)) => {
                tracing::warn!("marker {} has expired or was deleted; no commit was in doubt", lane.name)
            }
            _ => {}
        }
        lane.store(lane.stored.or(self.expected).unwrap_or(0))?;
        Ok(lane)
    }
}

impl Sink for Transactional {
    fn write(&mut self, batch: &Batch, recorder: &mut dyn Recorder) -> Result<()> {
        self.current = batch.partition();
        if self.current.is_none() && self.lanes.is_empty() {
            self.lanes.insert(None, self.open_own_lane()?);
        }
        let lane =
            self.lanes.get_mut(&self.current).ok_or_else(|| Error::retry("the partition is not claimed"))?;
        self.encoding.note_input(batch, &mut lane.producer)?;
        lane.begin()?;
        self.has_rejected = send(&mut lane.producer, &mut self.encoding, batch, recorder)?;
        Ok(())
    }

    /// Dead letters count only if the whole checkpoint commits. So a partition that has some ends the
    /// checkpoint, and commits last.
    fn poll(&mut self, _idle: bool, _recorder: &mut dyn Recorder) -> Result<Urgency> {
        self.lanes.values_mut().try_for_each(Lane::renew_if_due)?;
        let is_urgent = std::mem::take(&mut self.has_rejected) && self.lanes.len() > 1;
        Ok(if is_urgent { Urgency::Now } else { Urgency::Normal })
    }

    fn prepare(
        &mut self,
        checkpoint: &Checkpoint,
        _last: bool,
        _recorder: &mut dyn Recorder,
    ) -> Result<Prepared> {
        let mut ends = BTreeMap::new();
        for span in &checkpoint.spans {
            if self.current.is_none() {
                ends.insert(None, checkpoint.number);
                continue;
            }
            let key = Some(span.partition);
            let from = ends.insert(key, span.end).or(self.lanes.get(&key).and_then(|lane| lane.stored));
            if from != Some(span.start) {
                let partition = span.partition;
                return Err(Error::retry(format!(
                    "partition {partition} does not go on from its stored offset"
                )));
            }
        }
        if ends.is_empty() {
            return Ok(Prepared::default());
        }
        let mut due: Vec<_> =
            self.lanes.iter_mut().filter_map(|(key, lane)| Some((*key, *ends.get(key)?, lane))).collect();
        due.sort_by_key(|(key, ..)| *key == self.current);
        let mut swaps = Swaps { topic: self.config.marker_topic.clone(), lanes: Vec::new() };
        for (_, end, lane) in due {
            lane.prepare(end)?;
            swaps.lanes.push((lane.name.clone(), end));
        }
        let value = swaps.to_bytes()?;
        let changes =
            self.current.is_none().then(|| (LAST.to_owned(), Some(value.clone()))).into_iter().collect();
        Ok(Prepared { value, changes })
    }

    fn commit(&mut self, intent: &Intent) -> Result<()> {
        for (name, marker) in Swaps::from_bytes(&intent.prepared.value)?.lanes {
            self.lanes
                .values_mut()
                .filter(|lane| lane.name == name)
                .try_for_each(|lane| lane.commit(marker))?;
        }
        Ok(())
    }

    fn resolve(&mut self, intent: &Intent, _events: &mut dyn Replay) -> Result<Outcome> {
        resolve(&self.config, intent)
    }

    fn recover(&mut self, state: &State, _recorder: &mut dyn Recorder) -> Result<()> {
        let last = state.get(LAST).map(|bytes| Swaps::from_bytes(bytes)).transpose()?;
        let lanes = last
            .filter(|last| last.topic == self.config.marker_topic)
            .into_iter()
            .flat_map(|last| last.lanes);
        self.expected = lanes.filter(|(name, _)| *name == self.own_name).map(|(_, marker)| marker).max();
        Ok(())
    }

    fn claim(&mut self, claim: &Claim) -> Result<u64> {
        let name = format!("{}.{}.{}", self.config.prefix, claim.log, claim.partition);
        let mut lane = Lane::open(&self.config, name, &self.config.marker_topic)?;
        let offset = lane.stored.unwrap_or(claim.offset);
        let (name, claimed) = (&lane.name, claim.offset);
        match lane.stored {
            None if claimed > 0 => tracing::warn!(
                "marker {name} does not exist, so the partition goes on from offset {claimed}; unless this is the \
                 sink's first use of it, the marker was lost and its last checkpoint may repeat"
            ),
            Some(stored) if stored < claimed => tracing::warn!(
                "marker {name} is at offset {stored}, but the group is at {claimed}; the marker wins, so whatever \
                 another sink delivered in between is sent again"
            ),
            _ => {}
        }
        lane.store(offset)?;
        self.lanes.insert(Some(claim.partition), lane);
        Ok(offset)
    }

    fn disown(&mut self, partition: u32) {
        self.lanes.remove(&Some(partition));
    }
}

/// Settles an intent, whether or not `exactlyOnce` is still set.
pub fn resolve(config: &Config, intent: &Intent) -> Result<Outcome> {
    // Without transactions an intent holds only dead letters, and its events were flushed before it.
    if intent.prepared.value.is_empty() {
        return Ok(Outcome::Committed);
    }
    let Swaps { topic, lanes } = Swaps::from_bytes(&intent.prepared.value)?;
    let mut outcome = Outcome::Committed;
    for (name, marker) in lanes {
        match Lane::open(config, name.clone(), &topic)?.stored {
            Some(stored) if stored >= marker => {}
            None if !config.resends => {
                return Err(Error::fatal(format!(
                    "cannot tell whether checkpoint {} was committed: its marker, consumer group {name}, has \
                     expired or was deleted, alone or with topic {topic}. Set onLostMarker = resend for one \
                     run to send its events again, which may repeat them",
                    intent.checkpoint.number
                )));
            }
            _ => outcome = Outcome::Aborted,
        }
    }
    Ok(outcome)
}

#[test]
fn version_1_is_read() {
    let swaps = Swaps { topic: "t".into(), lanes: vec![("ab".into(), 300)] };
    assert_eq!(Swaps::from_bytes(b"\x01\x01t\x01\x02ab\xac\x02"), Ok(swaps));
}
