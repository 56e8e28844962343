//! The Kafka source, sink and channel. `docs/kafka.md` gives their guarantees.
//!
//! | Module | Job |
//! |---|---|
//! | `client` | From the Java client's settings to librdkafka's |
//! | `decode`, `reader` | From a consumer group's records to batches |
//! | `source` | A reader whose offsets are stored with its events |
//! | `sink` | Producers, and the markers that make their transactions exact |
//! | `channel` | A local log that a sink empties into a topic, and a reader for each sink that takes |

mod binary;
mod channel;
mod client;
mod decode;
mod reader;
mod sink;
mod source;

use tailrace_core::plan::Registry;

/// Adds the source, the channel and the sink.
pub fn register(registry: &mut Registry) {
    registry.sources.push(source::COMPONENT);
    registry.channels.push(channel::COMPONENT);
    registry.sinks.push(sink::COMPONENT);
}
