//! Sending as Flume does: one `appendBatch` at a time, at least once.

use tailrace_core::{Batch, Result};
use tailrace_formats::avro::put_event;

use crate::link::{Dialect, Link, Peer};
use crate::wire::Input;
use crate::{avro, thrift};

/// A call ends early at this size, which is below what Java's Thrift server accepts.
const CALL_BYTES: usize = 4 << 20;

/// Gathers events into calls of the peer's batch size.
#[derive(Default)]
pub struct Calls {
    encoded: Vec<u8>,
    count: usize,
    /// How many events the peer has stored.
    pub stored: u64,
}

impl Calls {
    /// Adds events, and makes each call that they fill.
    pub fn append(&mut self, batch: &Batch, link: &mut Link) -> Result<()> {
        let Peer { dialect, batch_size, .. } = link.peer;
        for event in batch.iter() {
            match dialect {
                Dialect::Avro => put_event(&mut self.encoded, event),
                Dialect::Thrift(protocol) => protocol.write_event(event, &mut self.encoded),
            }
            self.count += 1;
            if self.count >= batch_size || self.encoded.len() >= CALL_BYTES {
                self.flush(link)?;
            }
        }
        Ok(())
    }

    /// Returns once the peer has stored everything that was appended.
    pub fn flush(&mut self, link: &mut Link) -> Result<()> {
        if self.count == 0 {
            return Ok(());
        }
        let (count, serial) = (std::mem::take(&mut self.count), link.next_serial());
        let dialect = link.peer.dialect;
        let (head, tail) = match dialect {
            Dialect::Avro => avro::codec::call_around(count),
            Dialect::Thrift(protocol) => protocol.call_around(count, serial),
        };
        link.send(&[&head, &std::mem::take(&mut self.encoded), tail])?;
        let is_stored = link.receive(|reply| match dialect {
            Dialect::Avro => avro::codec::read_status(&mut Input(reply)),
            Dialect::Thrift(_) => thrift::codec::read_status(reply, serial),
        })?;
        if !is_stored {
            let why = "its channel is full, or its transactionCapacity is below batch-size";
            return Err(link.failure(format!("it refused {count} events: {why}")));
        }
        self.stored += count as u64;
        Ok(())
    }
}
