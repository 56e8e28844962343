//! Making a batch.

use std::ops::Range;
use std::sync::Arc;

use super::{Batch, Event, Events, Flaw, Origin, OwnHeaders, Shared, Slot};

/// Collects events into a [`Batch`]. The caller keeps [`size`](Self::size) under
/// [`Batch::MAX_BYTES`] and bounds the number of headers on an event.
#[derive(Debug, Default)]
pub struct BatchBuilder {
    data: Vec<u8>,
    slots: Vec<Slot>,
    own: OwnHeaders,
    shared: Shared,
}

impl BatchBuilder {
    /// Starts from bytes that were already read, for [`push_range`](Self::push_range) to point into.
    pub fn over(data: Vec<u8>) -> Self {
        Self { data, ..Self::default() }
    }

    /// The bytes given to [`over`](Self::over), and any bodies pushed since.
    pub fn data(&self) -> &[u8] {
        &self.data
    }

    /// Adds an event whose body is `range` of [`data`](Self::data), without copying it. A range that
    /// starts before the end of the last event is copied, which keeps bodies in order.
    pub fn push_range(&mut self, range: Range<usize>, offset: u64) {
        let end = range.end.min(self.data.len());
        let (mut start, len) = (range.start.min(end), end.saturating_sub(range.start));
        if self.slots.last().is_some_and(|last| start < last.bytes().end) {
            let copy = self.data.len();
            self.data.extend_from_within(start..end);
            start = copy;
        }
        self.slots.push(Slot { start: start as u32, len: len as u32, offset });
    }

    /// Adds an event whose offset is its index in this batch.
    pub fn push(&mut self, body: &[u8]) {
        self.push_at(body, self.slots.len() as u64);
    }

    /// Adds an event that was found at `offset` in its stream.
    pub fn push_at(&mut self, body: &[u8], offset: u64) {
        self.slots.push(Slot { start: self.data.len() as u32, len: body.len() as u32, offset });
        self.data.extend_from_slice(body);
        // Costs a byte, and lets a text sink write the whole batch in one piece.
        self.data.push(b'\n');
    }

    /// Adds a copy of an event from another batch, with its offset and all its headers.
    pub fn push_event(&mut self, event: Event<'_>) {
        self.push_at(event.body(), event.offset());
        for (name, value) in event.headers() {
            self.own.push(self.slots.len() - 1, name, Some(&value));
        }
    }

    /// Sets a header on the event added last.
    pub fn header(&mut self, name: &str, value: &str) {
        if let Some(last) = self.slots.len().checked_sub(1) {
            self.own.set(last, name, Some(value));
        }
    }

    /// Makes a dead letter of the event added last. No other event may have its offset.
    pub fn flaw(&mut self, flaw: Flaw) {
        if let Some(last) = self.slots.last() {
            self.shared.flaws.insert(last.offset, flaw);
        }
    }

    /// Sets a header on every event that has none of that name.
    pub fn common_header(&mut self, name: &str, value: &str) {
        self.shared.headers.retain(|(common, _)| common != name);
        self.shared.headers.push((name.to_owned(), value.to_owned()));
    }

    /// Says where the events come from.
    pub fn origin(&mut self, origin: Origin) {
        self.shared.origin = origin;
    }

    /// The number of events so far.
    pub fn len(&self) -> usize {
        self.slots.len()
    }

    /// Whether no event has been added.
    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    /// About how many bytes of memory the events take.
    pub fn size(&self) -> usize {
        self.data.len() + self.slots.len() * size_of::<Slot>() + self.own.size(0..self.slots.len())
    }

    /// The batch.
    pub fn finish(mut self) -> Batch {
        // Queues bound their memory by `Batch::size`, so a mostly unused buffer must not ride along.
        let used = self.slots.last().map_or(0, |last| last.bytes().end + 1);
        if self.data.capacity() > 2 * used {
            self.data = self.data[..used.min(self.data.len())].to_vec();
        }
        let events = Events { data: self.data.into(), slots: self.slots, own: self.own };
        Batch::new(events, Arc::new(self.shared))
    }
}
