//! Asking a partition's leader whether it has the records that were read.
//!
//! Kafka tells where a leader epoch ends in its log. librdkafka asks that only for a consumer that seeks, and gives the
//! answer only as the text of an error, which names no partition. So a consumer of its own asks about one at a time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{ClientContext, Message, Offset, TopicPartitionList};
use tailrace_core::Result;

use super::partition::{Partition, list};
use super::position::Position;
use super::subscription::Subscription;
use super::survey::Surveyor;
use crate::client::{ANSWER, Witness, dismiss};

const PAUSE: Duration = Duration::from_millis(10);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Finding {
    /// The leader has every record up to the offset.
    Whole,
    /// It has other records, or none, from this offset on.
    CutAt(u64),
    /// It does not know the epoch, or will not say.
    Unknown,
    NoAnswer,
}

/// Connects at its first question.
pub struct Probe<'a> {
    subscription: &'a Subscription,
    surveyor: &'a Surveyor,
    /// [`Surveyor::hides_epochs`], once it has been asked.
    hides_epochs: Option<bool>,
    consumer: Option<Arc<BaseConsumer<Refusal>>>,
}

/// Keeps librdkafka's reason for refusing an offset.
#[derive(Default)]
struct Refusal {
    reason: Mutex<String>,
    witness: Witness,
}

impl<'a> Probe<'a> {
    pub fn new(subscription: &'a Subscription, surveyor: &'a Surveyor) -> Self {
        Self { subscription, surveyor, hides_epochs: None, consumer: None }
    }

    /// Checks the records before `offset`, none of which had a later `epoch`. The partition ends at `end`.
    pub fn check(
        &mut self,
        partition: &Partition,
        offset: u64,
        epoch: i32,
        end: Position,
    ) -> Result<Finding> {
        if end.epoch.is_some()
            && *self.hides_epochs.get_or_insert_with(|| self.surveyor.hides_epochs(partition))
        {
            return Ok(Finding::Unknown);
        }
        // Only an election can take records away.
        if end.epoch.is_some_and(|present| present <= epoch) {
            return Ok(Finding::Whole);
        }
        self.ask(partition, offset, epoch, end.offset)
    }

    fn ask(&mut self, partition: &Partition, offset: u64, epoch: i32, end: u64) -> Result<Finding> {
        let consumer = self.consumer.take().map_or_else(|| self.connect(), Ok)?;
        let mut target = TopicPartitionList::new();
        partition.add_to(&mut target, offset, Some(epoch));
        // Only a partition that is being read can seek, and at its end there is nothing to fetch meanwhile.
        let is_sought = consumer.assign(&list([partition], Offset::Offset(end as i64))).is_ok()
            && (consumer.seek_partitions(target, ANSWER))
                .is_ok_and(|sought| sought.elements().iter().all(|element| element.error().is_ok()));
        let finding = if is_sought { await_finding(&consumer, partition, offset) } else { Finding::NoAnswer };
        if finding == Finding::NoAnswer {
            // A late answer would be taken for the next partition's.
            dismiss(consumer, Duration::ZERO);
        } else {
            self.consumer = Some(consumer);
        }
        Ok(finding)
    }

    fn connect(&self) -> Result<Arc<BaseConsumer<Refusal>>> {
        let Subscription { cluster, group, .. } = self.subscription;
        let mut config = cluster.bare_config()?;
        // Assigning needs a group's name, but this consumer never joins or commits.
        config.set("group.id", group).set("enable.auto.commit", "false").set("auto.offset.reset", "error");
        config.set("isolation.level", "read_uncommitted").set("enable.partition.eof", "true");
        cluster.consumer(config.set("fetch.wait.max.ms", "10").set("queued.min.messages", "1"))
    }
}

/// librdkafka fetches only once the leader has confirmed the epoch.
fn await_finding(consumer: &BaseConsumer<Refusal>, partition: &Partition, offset: u64) -> Finding {
    let started = Instant::now();
    while started.elapsed() < 2 * ANSWER {
        match consumer.poll(PAUSE) {
            Some(Ok(record))
                if record.partition() == partition.number && record.offset() as u64 >= offset =>
            {
                return Finding::Whole;
            }
            Some(Err(KafkaError::PartitionEOF(number))) if number == partition.number => {
                return Finding::Whole;
            }
            Some(Err(KafkaError::MessageConsumption(code))) => match code {
                RDKafkaErrorCode::AutoOffsetReset => {
                    return cut_in(&consumer.context().reason.lock())
                        .map_or(Finding::Unknown, Finding::CutAt);
                }
                // A fetch has failed, which is for the reader to report.
                RDKafkaErrorCode::BadCompression
                | RDKafkaErrorCode::BadMessage
                | RDKafkaErrorCode::TopicAuthorizationFailed => return Finding::Whole,
                _ => {}
            },
            _ => {}
        }
    }
    Finding::NoAnswer
}

fn cut_in(reason: &str) -> Option<u64> {
    let (_, rest) = reason.split_once("log truncation detected")?;
    rest.split_once("broker end offset is ")?.1.split(' ').next()?.parse().ok()
}

impl Drop for Probe<'_> {
    fn drop(&mut self) {
        if let Some(consumer) = self.consumer.take() {
            dismiss(consumer, Duration::ZERO);
        }
    }
}

impl ClientContext for Refusal {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.witness.log(level, facility, message);
    }

    fn error(&self, _: KafkaError, reason: &str) {
        reason.clone_into(&mut self.reason.lock());
    }
}

impl ConsumerContext for Refusal {}
