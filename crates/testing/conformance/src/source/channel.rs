//! A channel in memory, as far as a source can tell.

use tailrace_core::channel::{SourceRecord, SourceUpdate, StreamUpdate};
use tailrace_core::source::StreamName;

use super::require;
use crate::Result;

#[derive(Clone, Default)]
pub struct Channel {
    pub record: SourceRecord,
    pub events: Vec<Event>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Event {
    /// Empty for input that cannot be read again.
    pub stream: StreamName,
    pub position: u64,
    pub number: u64,
}

impl Channel {
    pub fn update(&mut self, stream: &str, change: StreamUpdate) {
        self.record.apply(&SourceUpdate { streams: vec![(stream.into(), change)], ..Default::default() });
    }

    /// Like a real channel it ignores what lies below its mark, which is only right if it has those very events.
    pub fn store(&mut self, events: &[Event]) -> Result {
        for event in events {
            if self.record.streams.get(&event.stream).is_none_or(|stream| event.position >= stream.mark) {
                self.events.push(event.clone());
            } else {
                require(self.events.contains(event), format!("{event:?} is not what that position held"))?;
            }
        }
        Ok(())
    }

    /// Whether a stream that had events has not been retired.
    pub fn has_open_stream(&self) -> bool {
        self.events.iter().any(|event| self.record.streams.contains_key(&event.stream))
    }

    /// Requires each number once, up to the last that was fed. A source that makes its events up may go further.
    pub fn audit(&self, fed: u64) -> Result {
        let numbers: Vec<_> = self.events.iter().map(|event| event.number).collect();
        for number in 0..fed.max(numbers.len() as u64) {
            let copies = numbers.iter().filter(|stored| **stored == number).count();
            require(copies > 0, format!("event {number} is lost"))?;
            require(copies == 1, format!("event {number} is repeated"))?;
        }
        Ok(())
    }
}
