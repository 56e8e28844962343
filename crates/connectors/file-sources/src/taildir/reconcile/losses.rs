//! Step 4: ending the streams whose content is gone, and counting what vanished unread.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tailrace_core::{ErrorKind, Tally, counted};

use super::{GRACE, Scan, ScanKind};
use crate::taildir::content::Stat;
use crate::taildir::hold::Miss;
use crate::taildir::rotation::{is_named_after, is_named_after_nearby};
use crate::taildir::state::{Role, StreamId};
use crate::taildir::stream::{Presence, Stream, Unseen};
use crate::taildir::watch::Watcher;
use crate::{lost, shown};

/// How long a stream is remembered while its volume seems to be away, its replacement cannot be read, or its log
/// goes on. Forgetting it means reading it again if it comes back.
const LONG_GRACE: Duration = Duration::from_secs(24 * 3600);
/// How many generations that are gone are remembered for each log that goes on.
const GONE_MAX: usize = 8;

const ADVICE: &str =
    "keep rotated files until they are read, and name their folder in olddir if it is elsewhere";

impl Scan<'_> {
    /// Ends the streams that have been without a file for too long.
    pub(super) fn end_orphans(&mut self) {
        let orphans = self.table.streams.iter().filter(|(_, stream)| stream.is_orphan());
        // The newest come first, since only so many are remembered.
        let mut orphans: Vec<_> = orphans.map(|(id, stream)| (Reverse(stream.order()), *id)).collect();
        orphans.sort();
        let mut remembered = HashMap::<Arc<Path>, usize>::new();
        for (_, id) in orphans {
            let Some(stream @ Stream { state, .. }) = self.table.streams.get(&id) else { continue };
            let Presence::Missing { since, .. } = stream.presence() else { continue };
            if state.role != Role::Gone {
                let due = since + self.grace(stream);
                if self.now < due {
                    // The next generation may be waiting for this one, and does so only for the short grace.
                    self.outcome.scan_by(if self.now < since + GRACE { since + GRACE } else { due });
                    continue;
                }
                report_end(&self.context.tally, stream);
            }
            // A mirror deletes a rotation before it brings that again under its next name.
            let log_goes_on =
                self.live(&state.home).is_some() || self.outcome.undecided.contains_key(&*state.home);
            let may_return = matches!(state.role, Role::Followed | Role::Old | Role::Gone)
                && !state.head.whole.is_empty()
                && self.now < since + LONG_GRACE;
            let count = remembered.entry(state.home.clone()).or_default();
            if !log_goes_on {
                self.table.forget(id);
            } else if may_return && *count < GONE_MAX {
                *count += 1;
                self.table.streams.entry(id).and_modify(Stream::give_up);
            } else {
                self.table.retire(id);
            }
        }
    }

    /// How long an orphan waits for its content to turn up.
    fn grace(&self, stream: &Stream) -> Duration {
        let state = &stream.state;
        // A file that is half compressed, or cannot be read for now, may be its replacement.
        let may_replace = |path: &PathBuf| **path == *state.path || is_named_after(path, &state.home);
        if is_volume_away(stream) || self.unreadable.iter().any(may_replace) {
            LONG_GRACE
        } else if self.context.until_idle && matches!(self.kind, ScanKind::Routine) {
            Duration::ZERO
        } else {
            GRACE
        }
    }

    /// Counts what the watcher saw written and could not hold, unless the scan has found it elsewhere.
    pub(super) fn count_missed(&mut self, missed: Vec<(PathBuf, Miss)>) {
        if missed.is_empty() {
            return;
        }
        let mut by_path = BTreeMap::<PathBuf, Vec<Miss>>::new();
        for (path, miss) in missed {
            by_path.entry(path).or_default().push(miss);
        }
        // Those that have lost their files in this scan.
        let orphans =
            self.table.among(&self.changed).filter(|(_, stream)| stream.is_orphan() && stream.is_read());
        let orphans: HashMap<_, _> = orphans.map(|(id, stream)| (stream.state.path.clone(), id)).collect();
        for (path, mut misses) in by_path {
            self.charge_to_stream(&path, &mut misses, &orphans);
            self.drop_found(&path, &mut misses);
            if misses.is_empty() || self.is_name_of_copy(&path) {
                continue;
            }
            let (path, files) = (shown(&path), misses.len());
            let message = format!(
                "{} of {path} came and went without being opened or read; the \
                 lines are lost; {ADVICE}",
                counted(files, "generation")
            );
            lost(&self.context.tally, files as u64, misses.iter().filter_map(Miss::size).sum(), &message);
        }
    }

    /// The first truncation, and a last write, concern content that has a stream, which reports the loss if it ends.
    fn charge_to_stream(
        &mut self,
        path: &Path,
        misses: &mut Vec<Miss>,
        orphans: &HashMap<Arc<Path>, StreamId>,
    ) {
        // A size of zero says only that the file was written.
        let mut size = misses.contains(&Miss::LastWrite).then_some(0);
        misses.retain(|miss| *miss != Miss::LastWrite);
        if self.truncated.contains_key(path)
            && let Some(first) = misses.iter().position(|miss| miss.size().is_some())
        {
            size = misses.remove(first).size();
        }
        let id = self.truncated.get(path).or(orphans.get(path));
        if let (Some(size), Some(stream)) = (size, id.and_then(|id| self.table.streams.get_mut(id)))
            && stream.is_orphan()
            && (size == 0 || size > stream.state.stat.size)
        {
            stream.had_grown_to(size);
        }
    }

    /// Drops the misses whose content the scan has found after all.
    fn drop_found(&self, home: &Path, misses: &mut Vec<Miss>) {
        // A file that was truncated and now holds what was read of it has only been written again.
        if self.live(home).is_none_or(|(_, live)| live.position > 0) {
            misses.retain(|miss| *miss == Miss::WholeFile);
        }
        // A rotation of the very size that the log had when it was truncated is its copy.
        let mut recovered = self.recovered.get(home).copied().unwrap_or(0);
        for (id, rotation) in
            self.table.among(self.logs.members(home)).filter(|(_, member)| !member.is_live())
        {
            if let Some(found) = misses.iter().position(|miss| miss.size() == Some(rotation.state.length)) {
                misses.remove(found);
                recovered = recovered.saturating_sub(usize::from(self.added.contains(&id)));
            }
        }
        // Rotation deletes the oldest, so it is the newest that were found.
        misses.truncate(misses.len().saturating_sub(recovered));
    }

    /// What was made under a rotation's name was a copy, and took no lines of its own along.
    fn is_name_of_copy(&self, path: &Path) -> bool {
        self.logs.at(path).is_none() && self.logs.homes().any(|home| is_named_after_nearby(path, home))
    }

    /// Counts the unread lines of deleted files that only this process still holds, as far as the stored cursors
    /// will not show them to the next start. The table is of no more use afterwards.
    pub fn count_what_a_stop_loses(mut self, watcher: &Watcher) {
        let (seen, _) = watcher.begin_scan();
        if seen.held.is_empty() && seen.missed.is_empty() && !self.table.has_lines_at_risk() {
            return;
        }
        self.match_files(seen.held, true, watcher);
        self.count_missed(seen.missed);

        let (mut files, mut bytes, mut example) = (0, 0, None);
        for id in self.table.last_copies() {
            let Some(stream) = self.table.streams.get_mut(&id) else { continue };
            let held = stream.content.as_mut().and_then(|content| content.length(&content.stat().ok()?).ok());
            let length = held.unwrap_or(stream.state.length);
            if length > stream.stored.end {
                // The next start counts the file itself if its cursor shows unread bytes.
                files += u64::from(stream.stored.is_empty());
                bytes += length - stream.stored.end;
                example = Some(shown(&stream.state.home));
            }
        }
        if let Some(path) = example {
            let message = format!(
                "the source is stopping with {bytes} unread bytes in files that were deleted while its channel was \
                 full, such as a generation of {path}; they are lost; keep rotated files until they are read"
            );
            lost(&self.context.tally, files, bytes, &message);
        }
    }
}

/// Reports what an orphan takes along as it ends.
fn report_end(tally: &Tally, stream: &Stream) {
    let unread = stream.unread_bytes() + stream.state.carried.len() as u64;
    match stream.unseen() {
        Unseen::Written(more) => report_loss(tally, stream, unread + more),
        _ if unread > 0 => report_loss(tally, stream, unread),
        // Only the file that was being written is likely to have grown unnoticed.
        Unseen::Unknown if stream.is_read() && stream.state.path == stream.state.home => {
            tracing::warn!(
                kind = ErrorKind::Loss.field(),
                "{} and no copy of it was found; it was read to offset {}, and anything written after that is lost",
                what_happened(stream),
                stream.position
            );
            tally.add_possible_loss("vanished_files", 1);
        }
        Unseen::Unknown | Unseen::Nothing => {}
    }
}

/// Reports that the end of a stream's content is gone unread, and that it had at least this many bytes.
pub fn report_loss(tally: &Tally, stream: &Stream, bytes: u64) {
    if !stream.is_read() {
        return;
    }
    let what =
        if bytes == 0 { "what was last written to it".into() } else { format!("its last {bytes} bytes") };
    let message = format!(
        "{} and no copy holds {what}, which had not been read; they are lost; rotate by renaming, {ADVICE}",
        what_happened(stream)
    );
    lost(tally, 1, bytes, &message);
}

fn what_happened(Stream { state, .. }: &Stream) -> String {
    shown(&state.path) + if state.overwritten { " was truncated or overwritten" } else { " is gone" }
}

/// Whether the stream's folder is missing or empty, and what stands in its place is on another device.
fn is_volume_away(stream: &Stream) -> bool {
    let folder = stream.state.path.parent().unwrap_or(&stream.state.path);
    let is_bare = folder.read_dir().map_or(true, |mut entries| entries.next().is_none());
    let nearest = || folder.ancestors().find_map(|folder| Stat::of(folder).ok());
    is_bare
        && !stream.state.overwritten
        && nearest().is_some_and(|stat| stat.id.device != stream.state.stat.id.device)
}
