//! Ending the streams whose content is gone, and counting what vanished unread.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tailrace_core::Count;
use tailrace_core::source::SourceContext;

use super::{GRACE, Occasion, Outcome, Scan};
use crate::shown;
use crate::taildir::config::Config;
use crate::taildir::content::Stat;
use crate::taildir::hold::{Miss, Missed};
use crate::taildir::rotation::is_named_after;
use crate::taildir::state::{Role, StreamId};
use crate::taildir::stream::{Beyond, Stream, Whereabouts};
use crate::taildir::table::Table;
use crate::taildir::watch::Watcher;

/// How long a stream is remembered while its volume seems to be away, its heir cannot be read, or its log goes on.
/// Forgetting it means reading it again if it comes back.
const LONG_GRACE: Duration = Duration::from_secs(24 * 3600);
/// How many generations that are gone are remembered for each log that goes on.
const GONE_MAX: usize = 8;

const ADVICE: &str =
    "keep rotated files until they are read, and name their folder in olddir if it is elsewhere";

impl<'a> Scan<'a> {
    /// Counts what the watcher saw written and could not hold, unless the scan has found it elsewhere.
    pub(super) fn count_missed(&mut self, missed: Vec<Missed>) {
        let mut by_path = BTreeMap::<PathBuf, Vec<Miss>>::new();
        for Missed { path, how } in missed {
            by_path.entry(path).or_default().push(how);
        }
        if by_path.is_empty() {
            return;
        }
        // Those that have lost their files in this scan.
        let stirred = self.stirred.iter().filter_map(|id| Some((id, self.table.streams.get(id)?)));
        let orphans = stirred.filter(|(_, stream)| stream.is_orphan() && stream.is_read());
        let orphans: HashMap<Arc<Path>, StreamId> =
            orphans.map(|(id, stream)| (stream.state.path.clone(), *id)).collect();
        for (path, mut misses) in by_path {
            let path = path.as_path();
            // The first truncation, and a last write, concern content that has a stream.
            let mut known = misses.contains(&Miss::LastWrite).then_some(0);
            misses.retain(|how| *how != Miss::LastWrite);
            if self.truncated.contains_key(path)
                && let Some(first) = misses.iter().position(|how| matches!(how, Miss::Truncated(_)))
                && let Miss::Truncated(size) = misses.remove(first)
            {
                known = Some(size);
            }
            let owner =
                self.truncated.get(path).or(orphans.get(path)).and_then(|id| self.table.streams.get_mut(id));
            if let (Some(size), Some(stream)) = (known, owner.filter(|stream| stream.is_orphan()))
                && (size == 0 || size > stream.state.stat.size)
            {
                stream.beyond = Beyond::Written(size.saturating_sub(stream.state.stat.size));
            }
            // A file that was truncated and now holds what was read of it has only been written again.
            if self.families.live(path, self.table).is_none_or(|(_, live)| live.position > 0) {
                misses.retain(|how| *how == Miss::WholeFile);
            }
            let mut recovered = self.recovered.get(path).copied().unwrap_or(0);
            for id in self.families.members(path) {
                let Some(member) = self.table.streams.get(id).filter(|member| !member.is_at_home()) else {
                    continue;
                };
                if let Some(found) =
                    misses.iter().position(|how| *how == Miss::Truncated(member.state.length))
                {
                    misses.remove(found);
                    recovered = recovered.saturating_sub(usize::from(self.added.contains(id)));
                }
            }
            // What was made under a rotation's name was a copy.
            let is_copy = || {
                let mut homes = self.families.homes();
                homes.any(|home| {
                    home.parent().is_some_and(|folder| path.starts_with(folder)) && is_named_after(path, home)
                })
            };
            if !misses.is_empty() && (self.families.at(path).is_some() || !is_copy()) {
                // Rotation deletes the oldest, so it is the newest that were found.
                misses.truncate(misses.len().saturating_sub(recovered));
                self.report_missed(path, &misses);
            }
        }
    }

    fn report_missed(&self, path: &Path, misses: &[Miss]) {
        if misses.is_empty() {
            return;
        }
        let (path, files) = (shown(path), misses.len());
        tracing::error!(
            "{files} generations of {path} were written and were gone before they could be opened or read; their \
             lines are lost; {ADVICE}"
        );
        let size = |how: &Miss| if let Miss::Truncated(size) = how { *size } else { 0 };
        self.context.tally.add_loss("files", files as u64);
        self.context.tally.add_loss("bytes", misses.iter().map(size).sum());
    }

    /// Ends the streams that have been without a file for too long.
    pub(super) fn end_orphans(&mut self) {
        let orphans = self.table.streams.iter().filter(|(_, stream)| stream.is_orphan());
        let mut orphans: Vec<_> = orphans.map(|(id, stream)| (Reverse(stream.order()), *id)).collect();
        orphans.sort();
        let mut remembered = HashMap::<Arc<Path>, usize>::new();
        for (_, id) in orphans {
            let Some(stream @ Stream { whereabouts: Whereabouts::Missing(since), state, .. }) =
                self.table.streams.get(&id)
            else {
                continue;
            };
            let (since, home) = (*since, state.home.clone());
            let goes_on = self.families.live(&home, self.table).is_some()
                || self.outcome.undecided.contains_key(&*home);
            if state.role != Role::Gone {
                let due = since + self.grace(stream);
                if self.now < due {
                    // The next generation may be waiting for this one, and does so only for the short grace.
                    self.again_at(if self.now < since + GRACE { since + GRACE } else { due });
                    continue;
                }
                self.report_end(stream);
            }
            let may_return =
                !state.head.whole.is_empty() && matches!(state.role, Role::Followed | Role::Old | Role::Gone);
            let count = remembered.entry(home).or_default();
            if !goes_on {
                self.table.forget(id);
                continue;
            }
            if !(may_return && *count < GONE_MAX && self.now < since + LONG_GRACE) {
                self.table.retire(id);
                continue;
            }
            *count += 1;
            if let Some(stream) =
                self.table.streams.get_mut(&id).filter(|stream| stream.state.role != Role::Gone)
            {
                (stream.state.role, stream.is_matched, stream.unsaved) = (Role::Gone, false, true);
                (stream.state.length, stream.state.carried) = (stream.position, Vec::new());
            }
        }
    }

    fn grace(&self, stream: &Stream) -> Duration {
        // Its heir may be among the files that cannot be read yet.
        let state = &stream.state;
        let may_be_heir = |path: &PathBuf| **path == *state.path || is_named_after(path, &state.home);
        if is_volume_away(stream) || self.unreadable.iter().any(may_be_heir) {
            LONG_GRACE
        } else if self.context.until_idle && matches!(self.occasion, Occasion::Routine) {
            Duration::ZERO
        } else {
            GRACE
        }
    }

    fn report_end(&self, stream: &Stream) {
        if !stream.is_read() {
            return;
        }
        let unread = stream.unread_bytes() + stream.state.carried.len() as u64;
        match stream.beyond {
            Beyond::Written(more) => self.report_loss(stream, unread + more),
            _ if unread > 0 => self.report_loss(stream, unread),
            Beyond::Unknown if stream.state.path == stream.state.home => {
                tracing::warn!(
                    "{} {} and no copy of it was found; it was read to offset {}, and anything written after that \
                     is lost",
                    shown(&stream.state.path),
                    fate(stream),
                    stream.position
                );
                self.context.tally.add(Count::PossibleLoss("vanished_files".into()), 1);
            }
            Beyond::Unknown | Beyond::Nothing => {}
        }
    }

    /// Reports that the end of a stream's content is gone unread, and that it had at least this many bytes.
    pub(super) fn report_loss(&self, stream: &Stream, bytes: u64) {
        if !stream.is_read() {
            return;
        }
        let what = if bytes == 0 {
            "what was last written to it".to_owned()
        } else {
            format!("its last {bytes} bytes")
        };
        tracing::error!(
            "{} {} and no copy holds {what}, which had not been read; they are lost; rotate by renaming, {ADVICE}",
            shown(&stream.state.path),
            fate(stream)
        );
        self.context.tally.add_loss("bytes", bytes);
        self.context.tally.add_loss("files", 1);
    }

    /// Counts the unread lines of deleted files that only this process still holds, as far as the stored cursors
    /// will not show them to the next start. The table is of no more use afterwards.
    pub fn count_what_a_stop_loses(
        config: &'a Config,
        context: &'a SourceContext,
        table: &'a mut Table,
        watcher: &Watcher,
        before: &'a Outcome,
    ) {
        let (sightings, _) = watcher.begin_scan();
        if sightings.held.is_empty()
            && sightings.missed.is_empty()
            && !table.streams.values().any(Stream::is_at_risk)
        {
            return;
        }
        let mut scan = Self::new(config, context, table, Occasion::Routine, before);
        scan.match_files(sightings.held, true, watcher);
        scan.count_missed(sightings.missed);

        let (mut files, mut bytes, mut example) = (0, 0, None);
        for id in scan.table.last_copies() {
            let Some(stream) = scan.table.streams.get_mut(&id) else { continue };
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
            tracing::error!(
                "the source is stopping with {bytes} unread bytes in files that were deleted while its channel was \
                 full, such as a generation of {path}; they are lost; keep rotated files until they are read"
            );
            context.tally.add_loss("files", files);
            context.tally.add_loss("bytes", bytes);
        }
    }
}

fn fate(stream: &Stream) -> &'static str {
    if stream.state.overwritten { "was truncated or overwritten" } else { "is gone" }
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
