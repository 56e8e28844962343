//! Events that begin in one generation of a log and end in the next.
//!
//! A container runtime rotates between the parts of a line, and `copytruncate` cuts wherever the writer's buffer
//! ended. So the later generation waits at its start until the earlier one is read. What is unfinished then moves
//! into the later one's cursor, in the same put that moves the earlier one to its end.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use super::state::StreamId;
use super::stream::Stream;
use crate::writers::Writers;

/// The most that one generation hands to the next, since it is stored in a cursor. More is sent as it is.
const CARRIED_BYTES_MAX: usize = 4 << 20;
const CARRIED_LINES_MAX: usize = 2_000;

/// How a stream stands to its neighbours at the start of a turn.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Join {
    None,
    /// The generation before it has not ended.
    Behind,
    /// The next generation is still empty.
    Awaited {
        is_seamless: bool,
        writers: Writers,
    },
    /// The next generation has bytes, so this one gets no more.
    Begun {
        is_seamless: bool,
        carried: usize,
    },
}

impl Join {
    /// Whether the next generation continues these last bytes of a stream.
    pub fn takes(self, rest: &[u8], is_container: bool, is_mid_line: bool) -> bool {
        let is_seamless = match self {
            // After a crash, one channel may have stored the move and another not. It is then made again.
            Self::Begun { is_seamless, carried } if carried == 0 || carried == rest.len() => is_seamless,
            Self::Awaited { is_seamless, .. } => is_seamless,
            _ => return false,
        };
        let fits =
            rest.len() <= CARRIED_BYTES_MAX && memchr::memchr_iter(b'\n', rest).count() <= CARRIED_LINES_MAX;
        let is_cut_by_truncation = is_seamless && is_mid_line;
        let is_between_parts = is_container && rest.ends_with(b"\n");
        fits && (is_cut_by_truncation || is_between_parts)
    }
}

/// The pairs of generations in which the later one waits for the earlier one.
#[derive(Default)]
pub struct Joins {
    /// By the one that waits.
    pub earlier: HashMap<StreamId, StreamId>,
    /// By the one that is waited for.
    pub later: HashMap<StreamId, StreamId>,
}

impl Joins {
    /// `can_end` says whether a stream can be read to its end, now or after a short wait.
    pub fn of(
        streams: &BTreeMap<StreamId, Stream>,
        is_container: bool,
        can_end: impl Fn(&Stream) -> bool,
    ) -> Self {
        let may_wait =
            |stream: &Stream| stream.position == 0 && (is_container || stream.state.generation.is_seamless);
        let read = || streams.iter().filter(|(_, stream)| stream.is_read());
        let mut logs: HashMap<&Path, Vec<_>> = read()
            .filter(|(_, stream)| may_wait(stream))
            .map(|(_, stream)| (&*stream.state.home, Vec::new()))
            .collect();
        if logs.is_empty() {
            return Self::default();
        }
        // An empty rotation neither ends nor continues anything.
        for (id, stream) in read() {
            let is_empty_rotation = stream.state.head.whole.is_empty() && !stream.is_live();
            if !is_empty_rotation && let Some(generations) = logs.get_mut(&*stream.state.home) {
                generations.push((*id, stream));
            }
        }
        let mut joins = Self::default();
        for mut generations in logs.into_values() {
            generations.sort_by_key(|(_, stream)| stream.order());
            for [(earlier_id, earlier), (later_id, later)] in generations.array_windows() {
                if may_wait(later) && !later.is_orphan() && can_end(earlier) {
                    joins.earlier.insert(*later_id, *earlier_id);
                    joins.later.insert(*earlier_id, *later_id);
                }
            }
        }
        joins
    }

    /// Notes that a stream has ended, and returns the one that waited for it.
    pub fn end(&mut self, id: StreamId) -> Option<StreamId> {
        let later = self.later.remove(&id)?;
        self.earlier.remove(&later);
        Some(later)
    }
}
