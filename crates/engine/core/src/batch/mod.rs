//! Events, in batches.
//!
//! A batch is one shared byte buffer, a slot per event that points into it, the headers common to
//! all its events, and per-event headers only where they differ. Cloning and slicing copy nothing.

mod builder;
mod codec;
mod edit;
mod gather;
mod headers;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

pub use builder::BatchBuilder;
use bytes::Bytes;
pub use edit::Edit;
pub use gather::Gatherer;
use headers::OwnHeaders;
use serde::{Deserialize, Serialize};

/// An immutable run of events that share an [`Origin`].
#[derive(Debug, Clone, Default)]
pub struct Batch {
    events: Arc<Events>,
    shared: Arc<Shared>,
    range: Range<usize>,
    partition: Option<u32>,
}

/// Where a batch's events first entered an agent. It stays with them over channels and hops.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    /// An event's id is this text, a colon and the event's offset. A source leaves it empty to have
    /// the runtime number its events.
    pub id_prefix: String,
    /// The name of a header that reads as the event's offset.
    pub offset_header: Option<String>,
    /// The name of a header that reads as the event's id.
    pub id_header: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Shared {
    headers: Vec<(String, String)>,
    origin: Origin,
    /// By the offsets of their events. They are never stored, since those events reach no channel.
    #[serde(skip)]
    flaws: BTreeMap<u64, Flaw>,
}

/// Why a source could not make a proper event of some input. The runtime makes a dead letter of what it has
/// put in that event's place, before any interceptor sees it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Flaw {
    /// What sort of reason it is.
    pub kind: crate::ErrorKind,
    /// For logs and summaries, so it holds no event text.
    pub reason: &'static str,
    /// Where the input is, such as a file and a line.
    pub place: String,
}

/// Slots are in the order of their bytes and do not overlap.
#[derive(Debug, Clone, Default)]
struct Events {
    data: Bytes,
    slots: Vec<Slot>,
    own: OwnHeaders,
}

#[derive(Debug, Clone, Copy)]
struct Slot {
    start: u32,
    len: u32,
    offset: u64,
}

impl Slot {
    fn bytes(self) -> Range<usize> {
        self.start as usize..self.start as usize + self.len as usize
    }
}

impl Batch {
    /// The most bytes that a source's channel is given in one batch, and so in one event. Sources keep well
    /// below it: about 512 KiB a batch is fastest.
    pub const MAX_BYTES: usize = 256 << 20;

    /// The most bytes that a channel can store in one batch. An event above [`Self::MAX_BYTES`] becomes a dead
    /// letter, and must still fit as one.
    pub const MAX_STORED_BYTES: usize = 4 * Self::MAX_BYTES;

    /// A batch of these bodies, without headers.
    pub fn of(bodies: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        let mut builder = BatchBuilder::default();
        bodies.into_iter().for_each(|body| builder.push(body.as_ref()));
        builder.finish()
    }

    /// The number of events.
    pub fn len(&self) -> usize {
        self.range.len()
    }

    /// Whether there are no events.
    pub fn is_empty(&self) -> bool {
        self.range.is_empty()
    }

    /// About how many bytes of memory the events take.
    pub fn size(&self) -> usize {
        self.data_range().len() + self.len() * size_of::<Slot>() + self.events.own.size(self.range.clone())
    }

    /// The events in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Event<'_>> + DoubleEndedIterator + Clone {
        self.range.clone().map(|index| Event { batch: self, index })
    }

    /// The event at `index`.
    pub fn get(&self, index: usize) -> Option<Event<'_>> {
        (index < self.len()).then(|| Event { batch: self, index: self.range.start + index })
    }

    /// The events in `range`, as far as they exist.
    #[must_use]
    pub fn slice(&self, range: Range<usize>) -> Self {
        let end = self.range.start + range.end.min(self.len());
        let start = self.range.start.saturating_add(range.start).min(end);
        Self { range: start..end, ..self.clone() }
    }

    /// Where the events came from.
    pub fn origin(&self) -> &Origin {
        &self.shared.origin
    }

    /// Whether any of the events may have a [`Flaw`].
    pub fn may_have_flaws(&self) -> bool {
        !self.shared.flaws.is_empty()
    }

    /// The [claimed](crate::takeover) partition that a sink's batch was taken from. It is `None` for a channel
    /// without partitions. Slices and edits keep it, and it is never stored.
    pub fn partition(&self) -> Option<u32> {
        self.partition
    }

    /// The same events, as taken from this partition.
    #[must_use]
    pub fn in_partition(self, partition: Option<u32>) -> Self {
        Self { partition, ..self }
    }

    /// Whether all events are known to have the same value for this header, or all to lack it. A
    /// caller can then look at the first event only.
    pub fn shares_header(&self, name: &str) -> bool {
        let origin = self.origin();
        origin.offset_header.as_deref() != Some(name)
            && origin.id_header.as_deref() != Some(name)
            && !self.events.own.within(self.range.clone()).any(|(own, _)| own == name)
    }

    /// A bound on how many stored headers any one event has, for refusing a batch from outside.
    pub fn most_headers(&self) -> usize {
        let own = self.range.clone().map(|event| self.events.own.of(event).len()).max();
        self.shared.headers.len() + own.unwrap_or(0)
    }

    /// Every body followed by a line feed, if the buffer already holds exactly that.
    pub fn as_lines(&self) -> Option<&[u8]> {
        let data = &self.events.data;
        let start = self.data_range().start;
        let mut next = start;
        for slot in self.slots() {
            let bytes = slot.bytes();
            if bytes.start != next || data.get(bytes.end) != Some(&b'\n') {
                return None;
            }
            next = bytes.end + 1;
        }
        data.get(start..next)
    }

    fn slots(&self) -> &[Slot] {
        &self.events.slots[self.range.clone()]
    }

    fn data_range(&self) -> Range<usize> {
        match (self.slots().first(), self.slots().last()) {
            (Some(first), Some(last)) => first.bytes().start..last.bytes().end,
            _ => 0..0,
        }
    }

    fn new(events: Events, shared: Arc<Shared>) -> Self {
        Self { range: 0..events.slots.len(), events: Arc::new(events), shared, partition: None }
    }
}

/// One event of a [`Batch`].
#[derive(Debug, Clone, Copy)]
pub struct Event<'a> {
    batch: &'a Batch,
    index: usize,
}

impl<'a> Event<'a> {
    /// The body.
    pub fn body(self) -> &'a [u8] {
        &self.batch.events.data[self.slot().bytes()]
    }

    /// The event's position in the stream it first came from, such as a byte offset in a file.
    pub fn offset(self) -> u64 {
        self.slot().offset
    }

    /// An id that is the same each time this event is read, in this agent or a later one.
    pub fn id(self) -> String {
        format!("{}:{}", self.batch.origin().id_prefix, self.offset())
    }

    /// The value of a header.
    pub fn header(self, name: &str) -> Option<Cow<'a, str>> {
        if let Some((_, value)) = self.own().find(|(own, _)| *own == name) {
            return value.map(Cow::Borrowed);
        }
        let Shared { headers, origin, .. } = &*self.batch.shared;
        if let Some((_, value)) = headers.iter().find(|(common, _)| common == name) {
            Some(Cow::Borrowed(value))
        } else if origin.id_header.as_deref() == Some(name) {
            Some(Cow::Owned(self.id()))
        } else {
            (origin.offset_header.as_deref() == Some(name)).then(|| Cow::Owned(self.offset().to_string()))
        }
    }

    /// Every header, once each: derived ones, then common ones, then the event's own.
    pub fn headers(self) -> impl Iterator<Item = (&'a str, Cow<'a, str>)> {
        let Shared { headers, origin, .. } = &*self.batch.shared;
        let offset = origin.offset_header.as_deref().filter(|name| origin.id_header.as_deref() != Some(name));
        let derived = offset
            .into_iter()
            .chain(origin.id_header.as_deref())
            .filter(|name| headers.iter().all(|(common, _)| common != name));
        let inherited = derived
            .chain(headers.iter().map(|(name, _)| name.as_str()))
            .filter(move |name| self.own().all(|(own, _)| own != *name))
            .filter_map(move |name| Some((name, self.header(name)?)));
        inherited.chain(self.own().filter_map(|(name, value)| Some((name, Cow::Borrowed(value?)))))
    }

    /// What its source found wrong with it.
    pub fn flaw(self) -> Option<&'a Flaw> {
        self.batch.shared.flaws.get(&self.offset())
    }

    /// A batch of this event only. It copies nothing.
    pub fn alone(self) -> Batch {
        Batch { range: self.index..self.index + 1, ..self.batch.clone() }
    }

    fn own(self) -> impl Iterator<Item = (&'a str, Option<&'a str>)> {
        self.batch.events.own.of(self.index)
    }

    fn slot(self) -> Slot {
        self.batch.events.slots[self.index]
    }
}
