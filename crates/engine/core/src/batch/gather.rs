//! Collecting single events of many batches.

use std::sync::Arc;

use super::edit::append;
use super::{Batch, Event, Events, OwnHeaders, Shared, Slot};

/// Copies events into batches of about a megabyte, and stores once what neighbours have in common.
///
/// [`BatchBuilder::push_event`](super::BatchBuilder::push_event) gives each event a copy of every header, so
/// many short events with one long common header would take thousands of times their size.
#[derive(Debug, Default)]
pub struct Gatherer {
    finished: Vec<Batch>,
    open: Option<Open>,
    len: usize,
    /// Of the finished batches, and of the open one's common headers.
    settled_bytes: usize,
}

#[derive(Debug)]
struct Open {
    /// What its events had in common in the batches that they came from.
    inherited: Arc<Shared>,
    /// The same, with the labels of its first event.
    shared: Shared,
    data: Vec<u8>,
    slots: Vec<Slot>,
    own: OwnHeaders,
}

impl Open {
    fn size(&self) -> usize {
        self.data.len() + self.slots.len() * size_of::<Slot>() + self.own.size(0..self.slots.len())
    }
}

impl Gatherer {
    /// The size of a batch, unless it is one larger event.
    pub const BATCH_BYTES: usize = 1 << 20;

    /// Adds a copy of an event with its id and its headers, and sets the headers `labels` on it. Every call must
    /// give labels of the same names.
    pub fn push(&mut self, event: Event<'_>, labels: &[(&str, &str)]) {
        let inherited = &event.batch.shared;
        let size = event.body().len() + event.batch.events.own.size(event.index..event.index + 1);
        // `Arc` compares the addresses first.
        let fits = |open: &Open| open.inherited == *inherited && open.size() + size <= Self::BATCH_BYTES;
        if !self.open.as_ref().is_some_and(fits) {
            self.close();
        }
        let is_label = |name: &str| labels.iter().any(|(label, _)| *label == name);
        let open = self.open.get_or_insert_with(|| {
            let mut shared = Shared::clone(inherited);
            shared.headers.retain(|(name, _)| !is_label(name));
            shared.headers.splice(..0, labels.iter().map(|&(name, value)| (name.into(), value.into())));
            self.settled_bytes +=
                shared.headers.iter().map(|(name, it)| name.len() + it.len()).sum::<usize>();
            let (data, slots, own) = Default::default();
            Open { inherited: inherited.clone(), shared, data, slots, own }
        });
        if !Arc::ptr_eq(&open.inherited, inherited) {
            open.inherited = inherited.clone();
        }

        let index = open.slots.len();
        open.slots.push(append(&mut open.data, event.body(), event.offset()));
        for (name, value) in event.own().filter(|(name, _)| !is_label(name)) {
            open.own.push(index, name, value);
        }
        for ((name, value), (_, common)) in labels.iter().zip(&open.shared.headers) {
            if value != common {
                open.own.push(index, name, Some(value));
            }
        }
        self.len += 1;
    }

    /// Sets a header on the event added last.
    pub fn header(&mut self, name: &str, value: &str) {
        if let Some(open) = &mut self.open {
            open.own.set(open.slots.len() - 1, name, Some(value));
        }
    }

    /// The number of events so far.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether no event has been added.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// About how many bytes of memory the events take.
    pub fn size(&self) -> usize {
        self.settled_bytes + self.open.as_ref().map_or(0, Open::size)
    }

    /// The events in order. No batch is empty.
    pub fn finish(mut self) -> Vec<Batch> {
        self.close();
        self.finished
    }

    fn close(&mut self) {
        let Some(open) = self.open.take() else { return };
        self.settled_bytes += open.size();
        let Open { shared, mut data, slots, own, .. } = open;
        data.shrink_to_fit();
        self.finished.push(Batch::new(Events { data: data.into(), slots, own }, Arc::new(shared)));
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn events_keep_their_headers_and_a_common_one_is_stored_once() {
        let long = "x".repeat(8000);
        let first = Batch::of(vec!["1"; 1000]).numbered("a", 5).with_header("long", &long);
        let first = first.with_header("why", "common").rewrite(|event, edit| match event.offset() {
            6 => edit.remove_header("long"),
            7 => edit.set_header("why", "own"),
            _ => {}
        });
        let second = Batch::of(vec![vec![b'2'; 600_000]; 2]).numbered("b", 0);
        let why = |event: Event<'_>| if event.offset() == 9 { "rare" } else { "usual" };

        let mut gatherer = Gatherer::default();
        for event in first.iter().chain(second.iter()) {
            gatherer.push(event, &[("why", why(event))]);
        }
        assert!((1_208_000..1_250_000).contains(&gatherer.size()), "{}", gatherer.size());
        let batches = gatherer.finish();
        assert_eq!(batches.iter().map(Batch::len).collect::<Vec<_>>(), [1000, 1, 1]);
        for (copy, event) in batches.iter().flat_map(Batch::iter).zip(first.iter().chain(second.iter())) {
            let mut expected: BTreeMap<_, _> = event.headers().collect();
            expected.insert("why", why(event).into());
            assert_eq!((copy.id(), copy.body()), (event.id(), event.body()));
            assert_eq!(copy.headers().collect::<BTreeMap<_, _>>(), expected);
        }
    }
}
