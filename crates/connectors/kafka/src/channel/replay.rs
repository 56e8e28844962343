//! Reading an intent's events from the topic again, for a sink that rolls forward by sending them.

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::{Message, Offset};
use tailrace_core::{Batch, Result};

use super::progress::Taken;
use crate::client::{ANSWER, Witness, dismiss};
use crate::reader::{Subscription, list, passes};

/// One batch for each span, with the index of its first event, and how many events retention has deleted.
/// The rest keep their indexes, by which a receiver knows repeats. Only hops replay, and their checkpoints
/// are small.
pub fn read(
    Subscription { cluster, group, decoding, .. }: &Subscription,
    taken: &Taken,
) -> Result<(Vec<(u64, Batch)>, u64)> {
    let failed = |cause: KafkaError| cluster.error("read a commit's events again", cause);
    let mut config = cluster.config()?;
    // Assigning needs a group's name, but this consumer never joins or commits.
    config.set("group.id", group).set("enable.auto.commit", "false").remove("group.instance.id");
    config
        .set("auto.offset.reset", "error")
        .set("enable.partition.eof", "true")
        .set("fetch.wait.max.ms", "10");
    let consumer: BaseConsumer<Witness> = config.create_with_context(Witness::default()).map_err(failed)?;
    let read_span = |span| {
        let partition = taken.partition(span);
        let mut builder = decoding.builder(partition.stream(), &partition.topic, partition.number);
        let (first, _) =
            consumer.fetch_watermarks(&partition.topic, partition.number, ANSWER).map_err(failed)?;
        let start = first.max(span.start as i64);
        let is_cut = start as u64 > span.start;
        if start as u64 >= span.end {
            return Ok((builder.finish(), is_cut));
        }
        consumer.assign(&list([(&partition, Offset::Offset(start))].into_iter())).map_err(failed)?;
        loop {
            match consumer.poll(ANSWER).ok_or_else(|| cluster.unreachable(consumer.context()))? {
                Ok(record) if (record.offset() as u64) < span.end => _ = decoding.push(&record, &mut builder),
                Ok(_) | Err(KafkaError::PartitionEOF(_)) => return Ok((builder.finish(), is_cut)),
                Err(cause) if passes(&cause) => return Err(cluster.unreachable(consumer.context())),
                Err(cause) => return Err(failed(cause)),
            }
        }
    };
    let spans: Result<Vec<_>> = taken.spans.iter().map(read_span).collect();
    dismiss(consumer, std::time::Duration::ZERO);
    let (mut batches, mut index, mut lost) = (Vec::new(), 0, 0);
    for (number, (batch, is_cut)) in spans?.into_iter().enumerate() {
        let found = batch.len() as u64;
        let held = taken.events.get(number).map_or(found, |held| found.max(*held));
        let cut = if is_cut { held - found } else { 0 };
        batches.push((index + cut, batch));
        (index, lost) = (index + held, lost + cut);
    }
    Ok((batches, lost))
}
