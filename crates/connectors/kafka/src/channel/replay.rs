//! Reading an intent's events from the topic again, for a sink that rolls forward by sending them.

use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::{Message, Offset};
use tailrace_core::sink::Span;
use tailrace_core::{Batch, Count, Counts, Error, Result};

use super::progress::Taken;
use crate::client::{ANSWER, Brokers, Witness, dismiss};
use crate::reader::{Run, Runs, Subscription, list, passes};

/// How long a replay puts up with brokers that cannot be reached, and with a new leader that is catching up.
const PATIENCE: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(500);

/// What Kafka still has of an intent's events.
#[derive(Default)]
pub struct Replayed {
    /// Each with the index of its first event. Events keep their indexes, by which a receiver knows repeats.
    batches: Vec<(u64, Batch)>,
    /// How many others there were, by cause.
    pub lost: Counts,
    /// Whether the sink has read to the end. One that sends a copy of its own does not, and so misses nothing.
    pub is_exhausted: bool,
}

impl Replayed {
    /// The first events from index `from` on, and the index of the first.
    pub fn read_from(&mut self, from: u64) -> Option<(u64, Batch)> {
        let next = self.batches.iter().find(|(index, batch)| from < index + batch.len() as u64);
        self.is_exhausted = next.is_none();
        let (index, batch) = next?;
        Some((from.max(*index), batch.slice(from.saturating_sub(*index) as usize..usize::MAX)))
    }
}

/// Only hops replay, and their checkpoints are small.
pub fn read(subscription: &Subscription, taken: &Taken) -> Result<Replayed> {
    let mut config = subscription.cluster.config()?;
    // Assigning needs a group's name, but this consumer never joins or commits.
    config
        .set("group.id", &subscription.group)
        .set("enable.auto.commit", "false")
        .remove("group.instance.id");
    config
        .set("auto.offset.reset", "error")
        .set("enable.partition.eof", "true")
        .set("fetch.wait.max.ms", "10");
    let consumer = subscription.cluster.consumer::<Witness>(&config)?;
    let replayed = Replay { subscription, taken, consumer: &consumer, started: Instant::now() }.read();
    dismiss(consumer, Duration::ZERO);
    replayed
}

struct Replay<'a> {
    subscription: &'a Subscription,
    taken: &'a Taken,
    consumer: &'a BaseConsumer<Witness>,
    started: Instant,
}

impl Replay<'_> {
    fn read(&self) -> Result<Replayed> {
        let (mut replayed, mut index, is_recreated) = (Replayed::default(), 0, self.is_recreated()?);
        for (number, span) in self.taken.spans.iter().enumerate() {
            let (runs, expired) = if is_recreated { (Vec::new(), 0) } else { self.read_span(span)? };
            let found: u64 = runs.iter().map(|run| run.events.len() as u64).sum();
            // Version 1 did not count a span's events, and each offset may have been one.
            let most = if found == 0 { span.end - span.start } else { found + expired };
            let held = self.taken.events.get(number).map_or(most, |held| found.max(*held));
            // Retention takes a span's head, which moves the indexes of the rest. A truncation takes its tail.
            let head = expired.min(held - found);
            replayed.lost.add(Count::loss("to_retention"), head);
            replayed.lost.add(Count::loss("to_truncation"), held - found - head);
            let mut next = index + head;
            for run in runs {
                let events = run.events.len() as u64;
                replayed.batches.push((next, run.events));
                next += events;
            }
            index += held;
        }
        // A replay without any batch would say that another sink has the events, and a copy would not be sent.
        if replayed.batches.is_empty() {
            replayed.batches.push((index, Batch::default()));
        }
        Ok(replayed)
    }

    /// Whether the topic has been deleted and created again, so that other records have these offsets.
    fn is_recreated(&self) -> Result<bool> {
        let Taken { topic, id, .. } = self.taken;
        if *id == 0 {
            return Ok(false);
        }
        let metadata =
            self.consumer.fetch_metadata(Some(topic), ANSWER).map_err(|cause| self.failed(cause))?;
        let found =
            Brokers::listed_in(&metadata).describe(self.consumer.client(), std::slice::from_ref(topic));
        let (_, found) = found.and_then(|mut found| found.pop()).ok_or_else(|| self.unreachable())?;
        Ok(![*id, 0].contains(&found.map_err(|cause| self.failed(cause))?.id))
    }

    /// What is left of a span, and how many offsets retention has taken from its head.
    fn read_span(&self, span: &Span) -> Result<(Vec<Run>, u64)> {
        let Self { consumer, started, .. } = *self;
        let partition = self.taken.partition(span);
        let bounds = || {
            let found = consumer.fetch_watermarks(&partition.topic, partition.number, ANSWER);
            found.map(|(first, end)| (first as u64, end as u64)).map_err(|cause| self.failed(cause))
        };
        let (mut first, mut end) = bounds()?;
        // Before Kafka 2.2 a new leader ends early until its followers have caught up. Topics got ids after that.
        while end < span.end && partition.id == 0 && started.elapsed() < PATIENCE {
            std::thread::sleep(PAUSE);
            (first, end) = bounds()?;
        }
        let start = first.clamp(span.start, span.end);
        if start >= span.end.min(end) {
            return Ok((Vec::new(), start - span.start));
        }
        let cluster_id = consumer.client().fetch_cluster_id(ANSWER).unwrap_or_default();
        let mut runs = Runs::new(&self.subscription.decoding, &cluster_id);
        let known = self.taken.ends.get(&partition).copied().unwrap_or_default();
        consumer
            .assign(&list([&partition], Offset::Offset(start as i64)))
            .map_err(|cause| self.failed(cause))?;
        let assigned = Instant::now();
        loop {
            match consumer.poll(ANSWER).ok_or_else(|| self.unreachable())? {
                Ok(record) if (record.offset() as u64) < span.end => {
                    runs.push(&record, || Some((partition.clone(), known)));
                }
                Ok(_) | Err(KafkaError::PartitionEOF(_)) => break,
                // Another broker's failure is no reason to give up.
                Err(cause) if passes(&cause) && assigned.elapsed() < PATIENCE => {}
                Err(cause) if passes(&cause) => return Err(self.unreachable()),
                Err(cause) => return Err(self.failed(cause)),
            }
        }
        let mut runs = runs.finish();
        // Records of a later epoch have taken the place of lost ones, and are read after the truncation is found.
        runs.retain(|run| known.epoch.is_none() || run.end.epoch <= known.epoch);
        Ok((runs, start - span.start))
    }

    fn failed(&self, cause: impl std::fmt::Display) -> Error {
        self.subscription.cluster.error("read a commit's events again", cause)
    }

    fn unreachable(&self) -> Error {
        self.subscription.cluster.unreachable(self.consumer.context())
    }
}
