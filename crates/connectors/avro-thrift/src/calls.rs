//! Sending as Flume does: one `appendBatch` at a time, at least once.

use tailrace_core::{ErrorKind, Event, Reason, Result, counted};
use tailrace_formats::avro::put_event;

use crate::link::{Dialect, Link, Peer};
use crate::wire::{Input, MOST_HEADERS};
use crate::{avro, thrift};

/// A call of several events stays below this size.
const CALL_BYTES: usize = 4 << 20;
/// More than a frame, a call and one event add to the event's body and headers.
const OVERHEAD_BYTES: usize = 128;
/// More than the lengths of a header's name and value take.
const HEADER_OVERHEAD_BYTES: usize = 10;

/// Why a source whose calls may have `frame_limit` bytes would hang up on the event, however often it is sent.
pub fn refusal(event: Event<'_>, dialect: Dialect, frame_limit: usize) -> Option<Reason> {
    let (mut bytes, mut headers) = (OVERHEAD_BYTES + event.body().len(), 0);
    for (name, value) in event.headers() {
        bytes += HEADER_OVERHEAD_BYTES + name.len() + value.len();
        headers += 1;
    }
    let why = if bytes > frame_limit {
        format!("it exceeds the sink's maxFrameBytes ({frame_limit})")
    } else if headers > MOST_HEADERS && dialect != Dialect::Avro {
        // Thrift has no handshake, so the source may be Tailrace's.
        format!("it has more than {MOST_HEADERS} headers")
    } else {
        return None;
    };
    Some(ErrorKind::TooLarge.reason(why))
}

/// Gathers events into calls of the peer's batch size.
#[derive(Default)]
pub struct Calls {
    encoded: Vec<u8>,
    count: usize,
    /// The events that were left out since the last call.
    skipped: u64,
    /// How many events are done with: the peer has stored them, or they were left out.
    pub stored: u64,
}

impl Calls {
    /// Adds an event, and makes the call that it fills.
    pub fn append(&mut self, event: Event<'_>, link: &mut Link) -> Result<()> {
        let Peer { dialect, batch_size, frame_limit, .. } = link.peer;
        let start = self.encoded.len();
        match dialect {
            Dialect::Avro => put_event(&mut self.encoded, event),
            Dialect::Thrift(protocol) => protocol.write_event(event, &mut self.encoded),
        }
        if self.count > 0 && self.encoded.len() + OVERHEAD_BYTES > CALL_BYTES.min(frame_limit) {
            let last = self.encoded.split_off(start);
            self.flush(link)?;
            self.encoded = last;
        }
        self.count += 1;
        if self.count >= batch_size { self.flush(link) } else { Ok(()) }
    }

    /// Leaves out an event that is a dead letter.
    pub fn skip(&mut self) {
        self.skipped += 1;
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
            return Err(link.failure(format!("it refused {}: {why}", counted(count, "event"))));
        }
        self.stored += count as u64 + std::mem::take(&mut self.skipped);
        Ok(())
    }
}
