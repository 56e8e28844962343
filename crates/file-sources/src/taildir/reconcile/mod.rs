//! Deciding which file is which stream.
//!
//! A scan takes a [`Survey`] and goes from the strongest evidence to the weakest:
//!
//! 1. [`locate`]: a stream stays with its inode, under whatever name, while that holds its content.
//! 2. [`inherit`]: a stream without a file moves to one with its content, at its path or rotated from it.
//! 3. [`adopt`]: what is left is a copy of a stream, history, or a new stream.
//! 4. A stream that has found no file for a while is retired, and what it had not read is counted.
//!
//! Files change during a scan. So a file in doubt is left for the next one, and a stream outlives its file
//! by a grace period. All that a scan decides goes into one put, which a crash keeps or drops as a whole.

mod adopt;
mod inherit;
mod locate;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tailrace_core::source::SourceContext;

use super::config::Config;
use super::content::Stat;
use super::positions::Position;
use super::rotation::{is_gzip_name, is_rotation};
use super::state::StreamId;
use super::stream::{Stream, Whereabouts};
use super::survey::{Match, Survey};
use super::table::Table;
use super::watch::Watcher;
use crate::shown;

/// How long a stream waits for its content to turn up again.
const GRACE: Duration = Duration::from_secs(5);
/// The same while its volume seems to be away or its heir unreadable. Forgetting it means reading it again.
const LONG_GRACE: Duration = Duration::from_secs(24 * 3600);
/// How long to wait after an error before trying a file or folder again.
pub const RETRY: Duration = Duration::from_secs(5);
/// Older than a family by this many nanoseconds is surely older, even where a tool rounds file times.
const TIME_SLACK: i64 = 2_000_000_000;

/// Which scan this is.
pub enum Occasion {
    /// The source's very first, with the positions that Flume left.
    FirstEver(Vec<Position<PathBuf>>),
    /// The first since the source was opened: any file may have changed.
    Resuming,
    Routine,
}

/// What a scan leaves for the source to do.
#[derive(Default)]
pub struct Outcome {
    /// Folders and links whose change calls for a new scan.
    pub landmarks: BTreeMap<PathBuf, Option<Stat>>,
    /// Files that were left for later, and are looked at again when they change.
    pub undecided: BTreeMap<PathBuf, Stat>,
    /// What could not be read, and why.
    pub troubles: BTreeMap<PathBuf, String>,
    /// When to scan again even if nothing changes.
    pub again_at: Option<Duration>,
}

/// A file that no stream has yet.
struct Stray {
    stat: Stat,
    matched: Option<Match>,
    /// The files of which it could be a rotation, going by its name.
    originals: Vec<PathBuf>,
    /// Set once it is known to repeat a stream.
    copy_of: Option<StreamId>,
}

/// One scan in progress.
pub struct Scan<'a> {
    config: &'a Config,
    context: &'a SourceContext,
    table: &'a mut Table,
    occasion: Occasion,
    now: Duration,
    strays: BTreeMap<PathBuf, Stray>,
    /// Streams that may have something to read.
    stirred: Vec<StreamId>,
    outcome: Outcome,
}

impl<'a> Scan<'a> {
    pub fn run(
        config: &'a Config,
        context: &'a SourceContext,
        table: &'a mut Table,
        watcher: &mut Watcher,
        occasion: Occasion,
    ) -> Outcome {
        let folders: BTreeSet<&Path> =
            table.streams.values().filter_map(|stream| stream.state.path.parent()).collect();
        let mut survey = Survey::take(config, &folders.into_iter().map(Path::to_owned).collect(), watcher);
        let outcome = Outcome { landmarks: std::mem::take(&mut survey.landmarks), ..Outcome::default() };
        let (now, strays, stirred) = (context.host.now(), BTreeMap::new(), Vec::new());
        let mut scan = Self { config, context, table, occasion, now, strays, stirred, outcome };
        for (folder, cause) in &survey.unreadable {
            scan.trouble(folder, cause);
        }
        scan.import(&survey);
        let families = adopt::Families::of(scan.table, matches!(scan.occasion, Occasion::FirstEver(_)));
        scan.locate(survey, &families);
        scan.inherit(&families);
        scan.adopt(families);
        scan.retire();

        let Self { table, mut stirred, outcome, .. } = scan;
        table.reindex();
        stirred.sort_by_cached_key(|id| table.streams.get(id).map(|stream| stream.state.stat.modified));
        stirred.into_iter().for_each(|id| table.enqueue(id));
        outcome
    }

    fn retire(&mut self) {
        let orphans = self.table.streams.iter().filter(|(_, stream)| stream.is_orphan());
        for id in orphans.map(|(id, _)| *id).collect::<Vec<_>>() {
            let Some(stream @ Stream { whereabouts: Whereabouts::Missing(since), .. }) =
                self.table.streams.get(&id)
            else {
                continue;
            };
            // Its heir may be among the files that cannot be read yet.
            let state = &stream.state;
            let may_be_heir = |path: &PathBuf| **path == *state.path || is_rotation(path, &state.home);
            let unfinished = self.outcome.undecided.keys().filter(|path| is_gzip_name(path));
            let due = if is_volume_away(stream)
                || self.outcome.troubles.keys().chain(unfinished).any(may_be_heir)
            {
                *since + LONG_GRACE
            } else if self.context.until_idle && matches!(self.occasion, Occasion::Routine) {
                self.now
            } else {
                *since + GRACE
            };
            if self.now < due {
                self.again_at(due);
            } else {
                self.report_loss(stream, stream.position);
                self.table.retire(id);
            }
        }
    }

    /// Reports that a stream's content is gone from offset `from` on.
    fn report_loss(&self, stream: &Stream, from: u64) {
        let (path, tally) = (shown(&stream.state.path), &self.context.tally);
        let fate = if stream.state.overwritten { "was truncated or overwritten" } else { "is gone" };
        let lost = stream.state.length.saturating_sub(from);
        if !stream.is_read() {
        } else if lost > 0 {
            tracing::error!(
                "{path} {fate} and no copy in its folder holds the {lost} unread bytes from offset {from} on; they \
                 are lost; rotate by renaming, and keep rotated files until they are read"
            );
            tally.add("lost_bytes", lost);
            tally.add("lost_files", 1);
        } else if stream.is_orphan() && !stream.saw_end && stream.state.path == stream.state.home {
            tracing::warn!(
                "{path} {fate} and left no copy in its folder; it was read to offset {from}, and anything written \
                 after that is lost"
            );
            tally.add("vanished_files", 1);
        }
    }

    fn again_at(&mut self, time: Duration) {
        self.outcome.again_at = Some(self.outcome.again_at.map_or(time, |earlier| earlier.min(time)));
    }

    /// Notes an error. A file that has just gone is no trouble: the next scan sees where it went.
    fn trouble(&mut self, path: &Path, cause: &io::Error) {
        if cause.kind() == io::ErrorKind::NotFound {
            return self.again_at(self.now);
        }
        self.outcome.troubles.insert(path.to_owned(), cause.to_string());
        if cause.raw_os_error().is_some() {
            self.again_at(self.now + RETRY);
        }
    }

    /// Leaves a stray for a later scan because of an error. Half a gzip file is normal during a rotation.
    fn postpone(&mut self, path: &Path, stat: Stat, cause: &io::Error) {
        self.outcome.undecided.insert(path.to_owned(), stat);
        if cause.kind() != io::ErrorKind::UnexpectedEof || self.context.until_idle {
            self.trouble(path, cause);
        }
    }

    /// Records that a stream's content is at `path`, which `matched` says a group wants.
    fn settle(&mut self, id: StreamId, path: &Path, matched: Option<Match>) {
        let Some(stream) = self.table.streams.get_mut(&id) else { return };
        let state = &mut stream.state;
        if state.path.as_os_str() != path.as_os_str() {
            state.path = path.into();
            if matched.is_some() && !is_rotation(path, &state.home) {
                state.home = state.path.clone();
            }
            (stream.unsaved, stream.active_at) = (true, self.now);
            stream.ahead_until = if state.path == state.home { 0 } else { u64::MAX };
            self.stirred.push(id);
        }
        stream.whereabouts = Whereabouts::Present;
        stream.unsaved |=
            stream.is_matched != matched.is_some() && matches!(self.occasion, Occasion::Routine);
        stream.is_matched = matched.is_some();
        let Some(Match { group, label }) = matched else { return };
        if stream.group.replace(group).is_none() {
            self.stirred.push(id);
        }
        if state.label.as_os_str() != label.as_deref().unwrap_or(path).as_os_str() {
            state.label = label.map_or_else(|| state.path.clone(), Into::into);
            stream.unsaved = true;
        }
    }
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
