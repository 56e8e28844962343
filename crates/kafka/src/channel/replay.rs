//! Reading an intent's events from the topic again, for a sink that rolls forward by sending them.

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::{Message, Offset};
use tailrace_core::{Batch, Result};

use super::books::Taken;
use crate::client::{ANSWER, Witness, dismiss};
use crate::reader::{Subscription, list, passes};

/// One batch for each span. Only hops replay, and their checkpoints are small.
pub fn read(
    Subscription { cluster, group, decoding, .. }: &Subscription,
    taken: &Taken,
) -> Result<Vec<Batch>> {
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
        consumer
            .assign(&list([(&partition, Offset::Offset(span.start as i64))].into_iter()))
            .map_err(failed)?;
        loop {
            match consumer.poll(ANSWER).ok_or_else(|| cluster.unreachable(consumer.context()))? {
                Ok(record) if (record.offset() as u64) < span.end => _ = decoding.push(&record, &mut builder),
                Ok(_) | Err(KafkaError::PartitionEOF(_)) => return Ok(builder.finish()),
                Err(cause) if passes(&cause) => return Err(cluster.unreachable(consumer.context())),
                Err(cause) => return Err(failed(cause)),
            }
        }
    };
    let batches = taken.spans.iter().map(read_span).collect();
    dismiss(consumer, std::time::Duration::ZERO);
    batches
}
