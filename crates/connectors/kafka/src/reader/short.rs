//! Partitions that end before their positions, where no leader epoch tells from which offset on records are lost.
//!
//! Once producers have filled such a partition up again nothing shows it, and reading on would skip their records. So
//! the verdict is final, and the group's offset carries it to later starts and to other members.

use std::time::Duration;

use rdkafka::Offset;
use rdkafka::consumer::CommitMode;
use tailrace_core::{Error, ErrorKind, Result};

use super::Reader;
use super::partition::{Notes, Partition};
use super::position::{Position, Positions};
use crate::client::ANSWER;

/// How often, and after what pause, leaders are asked again. Before Kafka 2.2 a new leader ends early until its
/// followers have caught up.
const SECOND_LOOKS: usize = 20;
const PAUSE: Duration = Duration::from_millis(500);
/// The note of such a partition's offset in the group.
const SHORT: &str = "short";

impl Reader {
    /// Fails if a partition ends before its position, or ever has.
    pub(super) fn refuse_short(&self, positions: &Positions, ends: &Positions) -> Result<()> {
        let is_short = |partition: &Partition, end: &Position| {
            positions.get(partition).is_some_and(|position| end.offset < position.offset)
        };
        let mut short = ends.clone();
        short.retain(|partition, end| is_short(partition, end));
        let is_certain = short.keys().next().is_some_and(|any| self.surveyor.has_certain_ends(any));
        for _ in 0..SECOND_LOOKS {
            if is_certain || short.is_empty() {
                break;
            }
            std::thread::sleep(PAUSE);
            for (partition, end) in std::mem::take(&mut short) {
                if is_short(&partition, &self.ask_end(&partition)?) {
                    short.insert(partition, end);
                } else {
                    self.report_refill(&partition, end.offset);
                }
            }
        }

        let mut truncated = self.subscription.truncated.lock();
        for (partition, position) in positions {
            if let Some(end) = short.get(partition) {
                let why = format!("ended at offset {}, but was read up to {}", end.offset, position.offset);
                truncated.entry(partition.clone()).or_insert(why);
            }
        }
        let mut refused = positions.clone();
        refused.retain(|partition, _| truncated.contains_key(partition));
        let Some((partition, why)) = truncated.iter().find(|(one, _)| refused.contains_key(one)) else {
            return Ok(());
        };
        let notes: Notes = refused.keys().map(|partition| (partition.clone(), SHORT.to_owned())).collect();
        // If the group refuses, the next attempt comes here again.
        _ = self.send_with(&refused, &notes, CommitMode::Sync);
        Err(refusal(partition, why))
    }

    /// Fails if the group's offset says that a member has found the partition short.
    pub(super) fn refuse_if_noted_short(&self, partition: &Partition, note: Option<&str>) -> Result<()> {
        if note != Some(SHORT) {
            return Ok(());
        }
        let truncated = self.subscription.truncated.lock();
        Err(refusal(
            partition,
            truncated.get(partition).map_or("once ended before the group's offset", |why| why),
        ))
    }

    pub(super) fn ask_end(&self, partition: &Partition) -> Result<Position> {
        let ends = self.surveyor.offsets(std::slice::from_ref(partition), Offset::End, ANSWER);
        let end = ends.and_then(|mut ends| ends.remove(partition));
        end.ok_or_else(|| self.subscription.cluster.error("list offsets", "a leader does not answer"))
    }

    fn report_refill(&self, partition: &Partition, end: u64) {
        tracing::warn!(
            kind = ErrorKind::Loss.field(),
            "{partition} ended at offset {end}, before what was read, and has grown since; either its new leader was \
             catching up, or Kafka has lost records and the new ones at those offsets are skipped"
        );
        self.tally.add_possible_loss("refilled_partitions", 1);
    }
}

fn refusal(partition: &Partition, why: &str) -> Error {
    ErrorKind::Loss.retry(format!(
        "{partition} {why}, so Kafka has lost records; see \"Reading again\" in docs/kafka.md"
    ))
}
