//! Finding out which files have changed. A write earns its stream a turn, and anything else calls for a scan.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::path::PathBuf;
use std::time::Duration;

use super::{TICK, Taildir};
use crate::taildir::content::{Content, Stat};
use crate::taildir::reconcile::RETRY;
use crate::taildir::rotation::is_rotation;
use crate::taildir::state::StreamId;

/// How many files, and how many folders, one round polls. It bounds the cost of being idle.
const POLLS_PER_TICK: usize = 256;
/// How long a file under an unrelated name is followed after its last write, once its log has ended.
const FORGET_AFTER: Duration = Duration::from_secs(3600);
/// How often a source that waits for a full channel looks how far its files have grown.
const GROWTH_EVERY: Duration = Duration::from_secs(2);

impl Taildir {
    /// Acts on what inotify has reported.
    pub(super) fn take_hints(&mut self, now: Duration) {
        let Self { table, last_scan, watcher, .. } = self;
        let mut needs_scan = false;
        let is_rearranged = watcher.take_hints(|path, held| {
            // Files that are not read are left to polling, so that a busy one costs few scans.
            let Some(id) = table.at(path) else {
                needs_scan |= last_scan.undecided.contains_key(path);
                return None;
            };
            table.enqueue(id);
            let stream = table.streams.get_mut(&id)?;
            stream.may_have_grown();
            // The stream takes over the watcher's descriptor, in case the file is deleted before its turn.
            let (file, _) = held.filter(|(_, stat)| stream.is_read() && stream.owns(stat))?;
            if let Some(content) = &stream.content {
                return Some(content.file().clone());
            }
            table.hold(id, Content::of(file.clone()).ok()?.0);
            Some(file.clone())
        });
        if is_rearranged || needs_scan {
            last_scan.scan_by(now);
        }
    }

    /// Rings the alarms, and polls for what inotify cannot see: network file systems, deleted files, overflow.
    pub(super) fn tick(&mut self, now: Duration) {
        self.tick_at = now + TICK;
        for (id, _) in self.alarms.extract_if(.., |_, due| *due <= now) {
            self.table.enqueue(id);
        }
        let mut ids = next_keys(&self.table.streams, &mut self.polled.0);
        if ids.len() < self.table.streams.len() {
            // Among many files, those written lately are the likeliest to be written again.
            let lively = self.table.among(&self.table.open).filter(|(_, open)| now < open.active_at + RETRY);
            ids.extend(lively.map(|(id, _)| id).take(POLLS_PER_TICK));
        }
        for id in ids {
            self.poll_stream(id, now);
        }

        let stamps = &self.last_scan.stamps;
        let has_changed = |folder: &PathBuf| stamps.get(folder) != Some(&Stat::stamp(folder));
        let mut undecided = self.last_scan.undecided.iter().take(POLLS_PER_TICK);
        if next_keys(stamps, &mut self.polled.1).iter().any(has_changed)
            || undecided.any(|(path, stat)| Stat::of(path).ok() != Some(*stat))
        {
            self.last_scan.scan_by(now);
        }
    }

    fn poll_stream(&mut self, id: StreamId, now: Duration) {
        let Some(stream) = self.table.streams.get(&id).filter(|stream| !stream.is_orphan()) else { return };
        let (path, home) = (&stream.state.path, &stream.state.home);
        let stat = match stream.content.as_ref().map_or_else(|| Stat::of(path), Content::stat) {
            Ok(stat) if stat.id.is(stream.state.stat.id) => stat,
            // The scan that reported this error tries again by itself.
            Err(_) if path.ancestors().any(|path| self.last_scan.errors.contains_key(path)) => return,
            _ => return self.suspect(id, now),
        };
        if !stat.is_unwritten_since(&stream.state.stat) {
            // A copy that is written to may be a log after all, which only a scan can decide.
            return if stream.is_read() { self.table.enqueue(id) } else { self.suspect(id, now) };
        }
        let silence = now.saturating_sub(stream.active_at);
        if silence < self.config.idle_timeout || stream.unread_bytes() > 0 {
            return;
        }
        // The writer of a deleted file has had its time.
        if stream.is_missing() {
            return self.suspect(id, now);
        }
        // No scan would pick such a file up again, so it need not be remembered.
        let may_forget = silence >= FORGET_AFTER && stream.is_read() && !stream.is_matched;
        if may_forget && !is_rotation(path, home) && self.table.at(home).is_none_or(|live| live == id) {
            self.table.forget(id);
        } else {
            self.table.close(id);
        }
    }

    /// What has been written since the source was last polled: to files that are gone, and if that is long ago,
    /// to the known ones.
    pub(super) fn growth_while_waiting(&self) -> u64 {
        let now = self.context.host.now();
        let removed = self.watcher.bytes_of_removed_files();
        if self.context.until_idle || now < self.tick_at + GROWTH_EVERY {
            return removed;
        }
        if now >= self.growth.get().0 + GROWTH_EVERY {
            let read =
                self.table.present().filter(|(_, stream)| stream.is_read()).map(|(_, stream)| &stream.state);
            let grown = read.filter_map(|state| state.path.metadata().ok()?.len().checked_sub(state.length));
            self.growth.set((now, grown.sum()));
        }
        self.growth.get().1 + removed
    }
}

/// The keys for one round of polling: those after `last`, wrapping around.
fn next_keys<K: Ord + Clone, V>(map: &BTreeMap<K, V>, last: &mut K) -> Vec<K> {
    let ring = map.range((Bound::Excluded(&*last), Bound::Unbounded)).chain(map.range(..=&*last));
    let keys: Vec<K> = ring.take(POLLS_PER_TICK).map(|(key, _)| key.clone()).collect();
    if let Some(key) = keys.last() {
        last.clone_from(key);
    }
    keys
}
