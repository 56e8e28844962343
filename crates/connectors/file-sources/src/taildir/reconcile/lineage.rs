//! Putting a log's generations in the order in which they were written.

use std::path::Path;
use std::sync::Arc;

use super::Scan;
use crate::taildir::rotation::originals;
use crate::taildir::state::{Gap, StreamId};
use crate::writers::Writers;

impl Scan<'_> {
    /// Numbers a log's `new` generations after those that it had.
    pub(super) fn line_up(&mut self, home: &Path, mut new: Vec<StreamId>) {
        let live = self.families.live(home, self.table).map(|(id, _)| id);
        let mut last = 0;
        for id in self.families.members(home) {
            let Some(member) = self.table.streams.get(id) else { continue };
            last = last.max(member.state.lineage.number);
            // A file that was empty at the last look may have been filled, copied and truncated since.
            if member.state.lineage.gap == Gap::Open && member.position == 0 && !self.added.contains(id) {
                new.push(*id);
            }
        }
        new.retain(|id| Some(*id) != live);
        // File times are coarse. Of two rotations with the same, the one that was made first is the older.
        new.sort_by_cached_key(|id| {
            let stream = self.table.streams.get_mut(id)?;
            let stat =
                stream.with_content(false, |_, _, stat| Ok(stat)).ok().flatten().unwrap_or(stream.state.stat);
            Some((stat.modified, stat.id.born))
        });

        let is_seamless = live.is_some_and(|live| self.is_seamless(live));
        for (number, id) in (last + 1..).zip(new.into_iter().chain(live)) {
            let Some(stream) = self.table.streams.get_mut(&id) else { continue };
            stream.state.lineage.number = number;
            stream.state.lineage.is_seamless |= is_seamless;
            // A rotation with content has found its place, which a later scan must not change.
            if Some(id) != live
                && stream.state.lineage.gap == Gap::Open
                && !stream.state.head.whole.is_empty()
            {
                stream.state.lineage.gap = Gap::Until(stream.state.stat.changed);
            }
            stream.unsaved = true;
        }
    }

    /// Whether the file being written was truncated under a program that still has it open, and has not noticed.
    fn is_seamless(&mut self, live: StreamId) -> bool {
        let Some(stream) = self.table.streams.get_mut(&live) else { return false };
        if !self.truncated.contains_key(&stream.state.home) {
            return stream.state.lineage.is_seamless;
        }
        let writers = stream.with_content(false, |_, content, _| Ok(content.writers()));
        matches!(writers, Ok(Some(Writers::Yes | Writers::Unknown)))
    }

    /// A rotation that was seen before its log has a family of its own, which now becomes part of the log's.
    pub(super) fn merge_families(&mut self) {
        let mut merges: Vec<(Arc<Path>, Arc<Path>)> = Vec::new();
        for home in self.families.homes() {
            if let Some(log) = originals(home).iter().rev().find_map(|original| self.families.at(original)) {
                merges.push((home.clone(), log.home.clone()));
            }
        }
        for (rotation, log) in merges {
            for id in self.families.members(&rotation).to_vec() {
                let Some(stream) = self.table.streams.get_mut(&id) else { continue };
                (stream.state.home, stream.state.lineage.number, stream.unsaved) = (log.clone(), 0, true);
                self.families.add(id, stream, false);
            }
        }
    }
}
