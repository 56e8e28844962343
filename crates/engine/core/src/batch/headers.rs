//! Per-event headers, packed so that a batch allocates three times however many it has.

use std::ops::Range;

/// The headers that events do not share. A header without a value hides a common one of that name.
#[derive(Debug, Clone, Default)]
pub(super) struct OwnHeaders {
    text: String,
    entries: Vec<Entry>,
    /// For each event, the number of entries before its first. Events past the end have none.
    firsts: Vec<usize>,
}

#[derive(Debug, Clone, Copy)]
struct Entry {
    at: usize,
    name_len: u32,
    value_len: Option<u32>,
}

impl OwnHeaders {
    /// Adds a header to `event`, which is the last event to have any. A name may be added twice
    /// only through [`Self::set`].
    pub fn push(&mut self, event: usize, name: &str, value: Option<&str>) {
        if self.firsts.len() <= event {
            self.firsts.resize(event + 1, self.entries.len());
        }
        let value_len = value.map(|value| value.len() as u32);
        self.entries.push(Entry { at: self.text.len(), name_len: name.len() as u32, value_len });
        self.text.push_str(name);
        self.text.push_str(value.unwrap_or_default());
    }

    /// Like [`Self::push`], but replaces a header of the same name.
    pub fn set(&mut self, event: usize, name: &str, value: Option<&str>) {
        let found = self.of(event).position(|(own, _)| own == name);
        if let Some(position) = found {
            self.entries.remove(self.first(event) + position);
        }
        self.push(event, name, value);
    }

    /// Forgets the headers of `event`, which is the last event to have any.
    pub fn clear(&mut self, event: usize) {
        let first = self.first(event);
        self.text.truncate(self.text_start(first));
        self.entries.truncate(first);
        self.firsts.truncate(event);
    }

    pub fn of(&self, event: usize) -> impl ExactSizeIterator<Item = (&str, Option<&str>)> {
        self.within(event..event + 1)
    }

    pub fn within(&self, events: Range<usize>) -> impl ExactSizeIterator<Item = (&str, Option<&str>)> {
        self.entries[self.first(events.start)..self.first(events.end)].iter().map(|entry| {
            let (name, rest) = self.text[entry.at..].split_at(entry.name_len as usize);
            (name, entry.value_len.map(|len| &rest[..len as usize]))
        })
    }

    pub fn size(&self, events: Range<usize>) -> usize {
        let (first, end) = (self.first(events.start), self.first(events.end));
        self.text_start(end) - self.text_start(first) + (end - first) * size_of::<Entry>()
    }

    fn first(&self, event: usize) -> usize {
        self.firsts.get(event).copied().unwrap_or(self.entries.len())
    }

    fn text_start(&self, entry: usize) -> usize {
        self.entries.get(entry).map_or(self.text.len(), |entry| entry.at)
    }
}
