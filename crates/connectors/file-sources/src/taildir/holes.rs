//! Waiting for runs of NUL bytes to be filled. An NFS client writes its pages in any order, so a hole may be text
//! that has yet to arrive.

use std::ops::Range;
use std::time::Duration;

use super::framing::HOLE;

/// What a stream knows about the holes in its file.
#[derive(Default)]
pub struct Holes {
    /// Those before this offset have had their time to be filled.
    settled_to: u64,
    /// Since when it has waited for those before an offset.
    waiting: Option<(Duration, u64)>,
    /// The last one that was skipped.
    pub skipped: Option<Range<u64>>,
}

impl Holes {
    /// Where in `unread` a hole starts that may still be filled, and until when that is waited for. `span` reaches
    /// from the start of `unread` to the end of the file, and `wait_at` gives the wait for a hole at an offset.
    pub fn first_fresh(
        &mut self,
        unread: &[u8],
        span: Range<u64>,
        now: Duration,
        wait_at: impl Fn(u64) -> Duration,
    ) -> Option<(usize, Duration)> {
        loop {
            let settled = self.settled_to.saturating_sub(span.start) as usize;
            let index = settled + memchr::memmem::find(unread.get(settled..)?, HOLE)?;
            let offset = span.start + index as u64;
            // One wait serves all the holes that were there when it began.
            let (since, end) = self.waiting.filter(|(_, end)| offset < *end).unwrap_or((now, span.end));
            self.waiting = Some((since, end));
            let due = since + wait_at(offset);
            if now < due {
                return Some((index, due));
            }
            self.settled_to = end;
        }
    }
}
