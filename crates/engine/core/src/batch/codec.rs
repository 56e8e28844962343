//! A batch as bytes, for the channel's log and for a hop. `docs/channel.md` gives the layout.

use std::sync::Arc;

use bytes::Bytes;

use super::edit::pack;
use super::{Batch, Events, OwnHeaders, Slot};
use crate::{ErrorKind, Result, varint};

impl Batch {
    /// Appends a description of the events to `index` and returns their bodies, usually without a copy.
    pub fn encode(&self, index: &mut Vec<u8>) -> Result<Bytes> {
        // Only line ends may lie between stored bodies: a filter may have dropped an event because
        // it must not be kept.
        let data = &self.events.data;
        let is_line_end = |pair: &[Slot]| {
            matches!(data[pair[0].bytes().end..pair[1].bytes().start], [] | [b'\n'] | [b'\r', b'\n'])
        };
        let mut packed = Vec::new();
        let (slots, bodies, mut end) = if self.slots().windows(2).all(is_line_end) {
            let range = self.data_range();
            let line_feed = usize::from(!self.is_empty() && data.get(range.end) == Some(&b'\n'));
            (self.slots(), data.slice(range.start..range.end + line_feed), range.start)
        } else {
            packed.extend_from_slice(self.slots());
            let bodies = pack(data, &mut packed, self.data_range().len() + self.len());
            (packed.as_slice(), bodies.into(), 0)
        };

        *index = postcard::to_extend(&*self.shared, std::mem::take(index))
            .map_err(|cause| ErrorKind::Bug.fatal(format!("cannot encode a batch: {cause}")))?;
        index.reserve(slots.len() * 5);
        varint::put(index, slots.len() as u64);
        let mut offset = 0;
        for slot in slots {
            varint::put(index, (slot.bytes().start - end) as u64);
            varint::put(index, slot.len.into());
            varint::put(index, slot.offset.wrapping_sub(offset));
            (end, offset) = (slot.bytes().end, slot.offset);
        }
        let has_own = self.events.own.within(self.range.clone()).len() > 0;
        index.push(has_own.into());
        for event in self.range.clone().filter(|_| has_own) {
            varint::put(index, self.events.own.of(event).len() as u64);
            for (name, value) in self.events.own.of(event) {
                varint::put(index, name.len() as u64);
                varint::put(index, value.map_or(0, |value| value.len() as u64 + 1));
                index.extend_from_slice(name.as_bytes());
                index.extend_from_slice(value.unwrap_or_default().as_bytes());
            }
        }
        Ok(bodies)
    }

    /// The index and the bodies that [`decode`](Self::decode) reads.
    pub fn to_parts(&self) -> Result<(Vec<u8>, Bytes)> {
        let mut index = Vec::new();
        let bodies = self.encode(&mut index)?;
        Ok((index, bodies))
    }

    /// Reads what [`encode`](Self::encode) wrote. Any other input is an error, and memory use stays
    /// in proportion to the input.
    pub fn decode(index: &[u8], bodies: Bytes) -> Result<Self> {
        decode(index, bodies)
            .ok_or_else(|| ErrorKind::Damage.retry("the batch's index does not describe its bodies"))
    }
}

fn decode(index: &[u8], data: Bytes) -> Option<Batch> {
    let (shared, mut rest) = postcard::take_from_bytes(index).ok()?;
    let rest = &mut rest;
    let count = take_length(rest).filter(|count| *count <= rest.len() / 3)?;
    let mut slots = Vec::with_capacity(count);
    let (mut end, mut offset) = (0usize, 0u64);
    for _ in 0..count {
        let start = end.checked_add(take_length(rest)?)?;
        let len = take_length(rest)?;
        end = start.checked_add(len).filter(|end| *end <= data.len())?;
        offset = offset.wrapping_add(varint::take(rest)?);
        slots.push(Slot { start: start.try_into().ok()?, len: len.try_into().ok()?, offset });
    }
    let mut own = OwnHeaders::default();
    if varint::take(rest)? != 0 {
        for event in 0..count {
            for _ in 0..take_length(rest)? {
                let (name_len, value_len) = (take_length(rest)?, take_length(rest)?);
                let name = take_text(rest, name_len)?;
                let value = take_text(rest, value_len.saturating_sub(1))?;
                own.push(event, name, (value_len > 0).then_some(value));
            }
        }
    }
    rest.is_empty().then(|| Batch::new(Events { data, slots, own }, Arc::new(shared)))
}

fn take_length(rest: &mut &[u8]) -> Option<usize> {
    varint::take(rest)?.try_into().ok()
}

fn take_text<'a>(rest: &mut &'a [u8], len: usize) -> Option<&'a str> {
    str::from_utf8(rest.split_off(..len)?).ok()
}
