//! The `avro` and `thrift` sources and sinks.
//!
//! On the wire they are Flume's, so either end may be Java. Two Tailrace agents recognise each other
//! in Avro's handshake and switch to the exactly-once protocol in `hop`.

mod avro;
mod calls;
mod client;
mod copy;
mod deflate;
mod frame;
#[cfg(test)]
mod fuzz;
mod hop;
mod link;
mod sink;
mod thrift;
mod wire;

use std::io;
use std::net::SocketAddr;

pub use avro::source::AVRO_SOURCE;
pub use client::Client;
pub use sink::{AVRO_SINK, THRIFT_SINK};
use tailrace_core::plan::Registry;
use tailrace_core::{Batch, counted};
use tailrace_net::Intake;
pub use thrift::source::THRIFT_SOURCE;

/// Adds this crate's components.
pub fn register(registry: &mut Registry) {
    registry.sources.extend([AVRO_SOURCE, THRIFT_SOURCE]);
    registry.sinks.extend([AVRO_SINK, THRIFT_SINK]);
}

/// Decodes a call of `bytes`. A large one takes long, so other clients move to another thread first.
fn decode<T>(bytes: usize, read: impl FnOnce() -> T) -> T {
    if bytes > 256 << 10 { tokio::task::block_in_place(read) } else { read() }
}

/// Offers the events of a plain call that took `frame_bytes`, and returns whether they were stored.
async fn store(batch: Batch, frame_bytes: usize, peer: SocketAddr, intake: &Intake) -> io::Result<bool> {
    // The reader still pays for the frame.
    let mut growth = intake.charge();
    growth.set(batch.size().saturating_sub(frame_bytes))?;
    let count = batch.len();
    let outcome = intake.inbox().offer(batch).await;
    if let Err(cause) = &outcome {
        intake.warn(
            cause.kind(),
            format_args!(
                "refused {} from {peer}, which should send them again: {cause}",
                counted(count, "event")
            ),
        );
    }
    Ok(outcome.is_ok())
}
