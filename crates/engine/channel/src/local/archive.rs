//! Removing events by number, for a channel that no sink takes from.

use std::ops::Range;

use tailrace_core::channel::Archive;
use tailrace_core::sink::Span;
use tailrace_core::{Counts, Fate, Result};

use super::LocalChannel;
use crate::summary::Record;

impl Archive for LocalChannel {
    fn remove(&self, numbers: &[Range<u64>], account: &str, fate: Option<Fate>) -> Result<()> {
        self.0.change(|state| {
            let mut spans = Vec::new();
            for range in numbers {
                let held =
                    state.summary.done.missing_from(range.start..range.end.min(state.summary.next_event));
                spans.extend(held.iter().map(|Range { start, end }| Span { partition: 0, start, end }));
            }
            if spans.is_empty() {
                return Ok(());
            }
            let removed = spans.iter().map(|span| span.end - span.start).sum();
            let counts = fate.map(|fate| Counts::of(fate, removed)).unwrap_or_default();
            state.record(Record::Release { sink: account.to_owned(), spans: spans.clone(), counts })?;
            for span in &spans {
                state.waiting.remove(span.start..span.end);
            }
            state.after_release(&spans)
        })
    }

    fn reclaim(&self) -> Result<()> {
        let mut state = self.0.lock();
        if state.is_active_spent() {
            state.roll()?;
        }
        self.0.sync_all(&mut state)?;
        self.0.delete_spent_segments(&mut state);
        Ok(())
    }
}
