//! The RocketMQ source and sink. `docs/rocketmq.md` gives their guarantees.
//!
//! | Module | Job |
//! |---|---|
//! | `client` | The remoting protocol: frames, signatures, routes and failed brokers |
//! | `properties` | The text that holds a message's keys, tag and properties |
//! | `source` | Pulls whose offsets are stored with their events |
//! | `sink` | Batched sends that move to another broker when one fails |

mod client;
mod properties;
mod sink;
mod source;

use tailrace_core::plan::Registry;

/// Adds the source and the sink.
pub fn register(registry: &mut Registry) {
    registry.sources.push(source::COMPONENT);
    registry.sinks.push(sink::COMPONENT);
}
