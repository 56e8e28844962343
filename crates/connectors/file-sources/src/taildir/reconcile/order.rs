//! Putting a log's generations in the order in which they were written.

use std::path::Path;

use super::Scan;
use crate::taildir::rotation::originals;
use crate::taildir::state::{Gap, StreamId};
use crate::writers::Writers;

impl Scan<'_> {
    /// Numbers a log's `new` generations after those that it had. The one being written comes last.
    pub(super) fn number_generations(&mut self, home: &Path, mut new: Vec<StreamId>) {
        let live = self.live(home).map(|(id, _)| id);
        let mut last = 0;
        for (id, member) in self.table.among(self.logs.members(home)) {
            last = last.max(member.state.generation.number);
            // A file that was empty at the last look may have been filled, copied and truncated since.
            if member.state.generation.gap == Gap::Open && member.position == 0 && !self.added.contains(&id) {
                new.push(id);
            }
        }
        new.retain(|id| Some(*id) != live);
        // File times are coarse. Of two rotations with the same, the one that was made first is the older.
        new.sort_by_cached_key(|id| {
            let stream = self.table.streams.get_mut(id)?;
            let fresh = stream.with_content(false, |_, _, stat| Ok(stat)).ok().flatten();
            let stat = fresh.unwrap_or(stream.state.stat);
            Some((stat.modified, stat.id.born))
        });

        let is_seamless = live.is_some_and(|live| self.is_seamless(live));
        for (number, id) in (last + 1..).zip(new.into_iter().chain(live)) {
            let Some(state) = self.table.streams.get_mut(&id).map(|stream| stream.edit()) else { continue };
            state.generation.number = number;
            state.generation.is_seamless |= is_seamless;
            // A rotation with content has found its place, which a later scan must not change.
            if Some(id) != live && !state.head.whole.is_empty() {
                state.close_gap();
            }
        }
    }

    /// Whether the file being written was truncated under a program that still has it open, and has not noticed.
    fn is_seamless(&mut self, live: StreamId) -> bool {
        let Some(stream) = self.table.streams.get_mut(&live) else { return false };
        if !self.truncated.contains_key(&stream.state.home) {
            return stream.state.generation.is_seamless;
        }
        matches!(stream.writers(), Some(Writers::Yes | Writers::Unknown))
    }

    /// If a pattern matches `app.log.1` before there is an `app.log`, it passes for a log of its own. Once
    /// `app.log` appears, it becomes that log's oldest generation.
    pub(super) fn merge_logs(&mut self) {
        let mut merges = Vec::new();
        for home in self.logs.homes() {
            if let Some(log) = originals(home).iter().rev().find_map(|original| self.logs.at(original)) {
                merges.push((home.clone(), log.home.clone()));
            }
        }
        for (rotation, home) in merges {
            for id in self.logs.members(&rotation).to_vec() {
                let Some(stream) = self.table.streams.get_mut(&id) else { continue };
                stream.edit().home = home.clone();
                stream.edit().generation.number = 0;
                self.logs.add(id, stream, false);
            }
        }
    }
}
