//! Deriving one batch from another, as interceptors and selectors do.

use std::sync::Arc;

use super::{Batch, Event, Events, OwnHeaders, Slot};

/// The changes to make to one event in [`Batch::rewrite`].
#[derive(Debug, Default)]
pub struct Edit {
    own: OwnHeaders,
    index: usize,
    body: Vec<u8>,
    replaced: bool,
    discarded: bool,
}

impl Edit {
    /// Sets a header.
    pub fn set_header(&mut self, name: &str, value: &str) {
        self.own.set(self.index, name, Some(value));
    }

    /// Removes a header.
    pub fn remove_header(&mut self, name: &str) {
        self.own.set(self.index, name, None);
    }

    /// Replaces the body.
    pub fn set_body(&mut self, body: &[u8]) {
        self.body.clear();
        self.body.extend_from_slice(body);
        self.replaced = true;
    }

    /// Leaves the event out.
    pub fn discard(&mut self) {
        self.discarded = true;
    }
}

impl Batch {
    /// Sets a header on every event, replacing any value it had.
    #[must_use]
    pub fn with_header(self, name: &str, value: &str) -> Self {
        let mut batch = self.without_headers(|header| header == name);
        Arc::make_mut(&mut batch.shared).headers.push((name.to_owned(), value.to_owned()));
        batch
    }

    /// Sets a header on the events that lack it.
    #[must_use]
    pub fn with_default_header(self, name: &str, value: &str) -> Self {
        if !self.shares_header(name) {
            self.rewrite(|event, edit| {
                if event.header(name).is_none() {
                    edit.set_header(name, value);
                }
            })
        } else if self.get(0).is_some_and(|first| first.header(name).is_none()) {
            self.with_header(name, value)
        } else {
            self
        }
    }

    /// Removes every header whose name `unwanted` accepts.
    #[must_use]
    pub fn without_headers(mut self, mut unwanted: impl FnMut(&str) -> bool) -> Self {
        let shared = Arc::make_mut(&mut self.shared);
        shared.headers.retain(|(name, _)| !unwanted(name));
        shared.origin.offset_header.take_if(|name| unwanted(name));
        shared.origin.id_header.take_if(|name| unwanted(name));
        if !self.events.own.within(self.range.clone()).any(|(name, _)| unwanted(name)) {
            return self;
        }
        let mut own = OwnHeaders::default();
        for (index, event) in self.iter().enumerate() {
            for (name, value) in event.own().filter(|(name, _)| !unwanted(name)) {
                own.push(index, name, value);
            }
        }
        self.with_events(Events { data: self.events.data.clone(), slots: self.slots().to_vec(), own })
    }

    /// Makes the events' ids start with this text.
    #[must_use]
    pub fn with_id_prefix(mut self, id_prefix: &str) -> Self {
        Arc::make_mut(&mut self.shared).origin.id_prefix = id_prefix.to_owned();
        self
    }

    /// Gives the events ids that count up from `first`.
    #[must_use]
    pub fn numbered(mut self, id_prefix: &str, first: u64) -> Self {
        self = self.with_id_prefix(id_prefix);
        let slots = &mut Arc::make_mut(&mut self.events).slots[self.range.clone()];
        slots.iter_mut().zip(first..).for_each(|(slot, offset)| slot.offset = offset);
        self
    }

    /// The events that `keep` accepts.
    #[must_use]
    pub fn filter(&self, mut keep: impl FnMut(Event<'_>) -> bool) -> Self {
        self.rewrite(|event, edit| edit.discarded = !keep(event))
    }

    /// A batch with the changes that `change` asks for. Bodies stay in the shared buffer unless one
    /// is replaced or most are discarded.
    #[must_use]
    pub fn rewrite(&self, change: impl FnMut(Event<'_>, &mut Edit)) -> Self {
        self.rewrite_until(usize::MAX, change)
    }

    /// The most bytes that an interceptor may make of these events: 32 MiB more, or twice as many.
    pub fn growth_limit(&self) -> usize {
        const GROWTH_BYTES: usize = 32 << 20;
        let size = self.size();
        (size + size.max(GROWTH_BYTES)).min(Self::MAX_BYTES)
    }

    /// Like [`rewrite`](Self::rewrite), for an interceptor that can make events larger. It stops as soon as the
    /// result is above the [`growth_limit`](Self::growth_limit). The runtime discards such a result, and tries
    /// again with fewer events.
    #[must_use]
    pub fn grow(&self, change: impl FnMut(Event<'_>, &mut Edit)) -> Self {
        self.rewrite_until(self.growth_limit(), change)
    }

    /// A result that lacks the last events always has a [`size`](Self::size) above `limit`.
    fn rewrite_until(&self, limit: usize, mut change: impl FnMut(Event<'_>, &mut Edit)) -> Self {
        let mut edit = Edit::default();
        let mut body_bytes = 0;
        let mut slots = Vec::with_capacity(self.len());
        let mut copy: Option<Vec<u8>> = None;
        for event in self.iter() {
            (edit.index, edit.replaced, edit.discarded) = (slots.len(), false, false);
            event.own().for_each(|(name, value)| edit.own.push(slots.len(), name, value));
            change(event, &mut edit);
            if edit.discarded {
                edit.own.clear(edit.index);
                continue;
            }
            if edit.replaced && copy.is_none() {
                copy = Some(pack(&self.events.data, &mut slots, self.data_range().len()));
            }
            let body = if edit.replaced { &edit.body } else { event.body() };
            slots.push(copy.as_mut().map_or(event.slot(), |data| append(data, body, event.offset())));
            body_bytes += body.len();
            if body_bytes + edit.own.size(0..slots.len()) > limit {
                break;
            }
        }
        if copy.is_none() && slots.len() < self.len() {
            let kept: usize = slots.iter().map(|slot| slot.len as usize + 1).sum();
            copy =
                (kept * 4 < self.data_range().len() * 3).then(|| pack(&self.events.data, &mut slots, kept));
            slots.shrink_to_fit();
        }
        let data = copy.map_or_else(|| self.events.data.clone(), Into::into);
        self.with_events(Events { data, slots, own: edit.own })
    }

    /// Other events with this batch's common headers, origin and partition.
    fn with_events(&self, events: Events) -> Self {
        Self::new(events, self.shared.clone()).in_partition(self.partition)
    }
}

/// Copies the bodies of `slots` into a new buffer and points the slots at it.
pub(super) fn pack(data: &[u8], slots: &mut [Slot], capacity: usize) -> Vec<u8> {
    let mut packed = Vec::with_capacity(capacity);
    for slot in slots {
        *slot = append(&mut packed, &data[slot.bytes()], slot.offset);
    }
    packed
}

pub(super) fn append(data: &mut Vec<u8>, body: &[u8], offset: u64) -> Slot {
    let slot = Slot { start: data.len() as u32, len: body.len() as u32, offset };
    data.extend_from_slice(body);
    data.push(b'\n');
    slot
}
