//! Event time: how far the stream has come, and so which windows are closed.
//!
//! It depends only on the events and their order, never on batches or the wall clock.

use serde::{Deserialize, Serialize};

/// How many events in a row must agree before a leap in time is believed.
const WITNESSES: u32 = 10;

/// The spans of time that the configuration gives, in milliseconds.
#[derive(Clone, Copy)]
pub struct Spans {
    pub size: i64,
    pub lateness: i64,
    pub max_leap: i64,
}

impl Spans {
    /// The start of the window that holds `time`.
    pub fn start_of(self, time: i64) -> i64 {
        time.saturating_sub(time.rem_euclid(self.size))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Clock {
    /// Windows that start before this are closed.
    pub closed_before: i64,
    /// The start of the latest window that has an event.
    pub last_start: i64,
    /// The latest time that is believed.
    newest: Option<i64>,
    /// How many events in a row were far ahead of that, and the earliest of them.
    leap: Option<(u32, i64)>,
}

impl Clock {
    pub const START: Self = Self { closed_before: i64::MIN, last_start: i64::MIN, newest: None, leap: None };

    /// Takes note of an event that is not late.
    ///
    /// One event from a machine with a wrong clock must not close every window and make all that
    /// follow it late. So a time far ahead moves the clock only once enough others confirm it.
    /// The very first event has nothing to be ahead of, so it waits to be compared with the second.
    pub fn observe(&mut self, time: i64, spans: Spans) {
        self.last_start = self.last_start.max(spans.start_of(time));
        match self.newest {
            None => self.newest = Some(time),
            Some(first) if self.closed_before == i64::MIN => {
                self.newest = None;
                self.advance(first.min(time), spans);
                self.advance(first.max(time), spans);
            }
            Some(_) => self.advance(time, spans),
        }
    }

    fn advance(&mut self, time: i64, spans: Spans) {
        let mut believed = time;
        if self.newest.is_some_and(|newest| time.saturating_sub(newest) > spans.max_leap) {
            let (witnesses, earliest) =
                self.leap.map_or((1, time), |(count, first)| (count + 1, first.min(time)));
            if witnesses < WITNESSES {
                self.leap = Some((witnesses, earliest));
                return;
            }
            believed = earliest;
        }
        (self.newest, self.leap) = (self.newest.max(Some(believed)), None);
        self.closed_before = self.closed_before.max(spans.start_of(believed.saturating_sub(spans.lateness)));
    }

    /// Closes every window that has an event.
    pub fn close_all(&mut self, spans: Spans) {
        if self.has_open_windows() {
            self.closed_before = self.last_start.saturating_add(spans.size);
        }
    }

    pub fn has_open_windows(&self) -> bool {
        self.newest.is_some() && self.last_start >= self.closed_before
    }
}
