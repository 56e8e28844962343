//! Deciding which file is which stream.
//!
//! A scan takes a [`Survey`] and the files that the watcher holds, and goes from the strongest evidence to the
//! weakest:
//!
//! 1. [`locate`]: a stream stays with its inode, under whatever name, while that holds its content.
//! 2. [`inherit`]: a stream without a file moves to a [`stray`] with its content.
//! 3. [`adopt`]: what is left is one of the [`copies`] of a stream, history, or a new stream in some [`family`],
//!    where it takes its place in the [`lineage`].
//! 4. [`losses`]: a stream that has found no file for a while ends, and what it had not read is counted.
//!
//! Files change during a scan. So a file in doubt is left for the next one, and a stream outlives its file
//! by a grace period. All that a scan decides goes into one put, which a crash keeps or drops as a whole.

mod adopt;
mod copies;
mod family;
mod import;
mod inherit;
mod lineage;
mod locate;
mod losses;
mod stray;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use family::Families;
use stray::{Doubt, Stray};
use tailrace_core::source::SourceContext;

use super::config::Config;
use super::content::{Content, FileId, Stat};
use super::hold::{Held, Known};
use super::joins::Joins;
use super::positions::Position;
use super::rotation::{is_named_after, is_rotation, words};
use super::state::{Role, StreamId};
use super::stream::{Stream, Whereabouts};
use super::survey::{Match, Survey};
use super::table::Table;
use super::watch::Watcher;

/// How long a stream waits for its content to turn up again.
const GRACE: Duration = Duration::from_secs(5);
/// How long to wait after an error before trying a file or folder again.
pub const RETRY: Duration = Duration::from_secs(5);
/// Older than a family by this many nanoseconds is surely older, even where a tool rounds file times.
const TIME_SLACK: i64 = 2_000_000_000;

/// Which scan this is.
pub enum Occasion {
    /// The source's very first, with the positions that Flume left.
    FirstEver(Vec<Position<PathBuf>>),
    /// The first after a release that stored version 1 of the cursors, with the position file as that left it.
    Upgrading(Option<Stat>),
    /// The first since the source was opened: any file may have changed.
    Resuming,
    /// Like `Resuming`, and a `tail` command names other files than it did.
    Redirected,
    Routine,
}

/// What a scan leaves for the source to do, and for the next scan to know.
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
    /// Files without a stream that reads them, which may yet be needed.
    held: Vec<Held>,
    doubts: HashMap<FileId, Doubt>,
    /// The folders that were listed without a search.
    folders: BTreeSet<PathBuf>,
    /// Whether a search has ever ended at a limit.
    has_warned: bool,
}

/// One scan in progress.
pub struct Scan<'a> {
    config: &'a Config,
    context: &'a SourceContext,
    table: &'a mut Table,
    occasion: Occasion,
    now: Duration,
    before: &'a Outcome,
    families: Families,
    strays: Vec<Stray>,
    /// Held files that have a stream. Those of copies may be needed after they are deleted.
    held_by_streams: Vec<Held>,
    /// Streams that may have something to read.
    stirred: Vec<StreamId>,
    /// Streams that this scan has made.
    added: HashSet<StreamId>,
    /// Those of them whose files the watcher saw being made under their log's name.
    watched: HashSet<StreamId>,
    /// Streams whose file this scan has found truncated, by the path of that file.
    truncated: HashMap<Arc<Path>, StreamId>,
    /// For each home, how many generations were found that the watcher had not held under that name.
    recovered: HashMap<Arc<Path>, usize>,
    /// Files that cannot be read yet, and may hold the content of a stream that has lost its own.
    unreadable: Vec<PathBuf>,
    outcome: Outcome,
}

impl<'a> Scan<'a> {
    pub fn run(
        config: &'a Config,
        context: &'a SourceContext,
        table: &'a mut Table,
        watcher: &Watcher,
        occasion: Occasion,
        before: &'a Outcome,
    ) -> Outcome {
        let mut scan = Self::new(config, context, table, occasion, before);
        // Taken before the folders are listed, so that a held file which is not in them has really left.
        let (sightings, needs_search) = watcher.begin_scan();
        let searched = scan.match_files(sightings.held, needs_search, watcher);
        scan.count_missed(sightings.missed);
        scan.end_orphans();
        scan.hold_files();
        watcher.end_scan(|| scan.known());
        scan.finish(&searched)
    }

    fn new(
        config: &'a Config,
        context: &'a SourceContext,
        table: &'a mut Table,
        occasion: Occasion,
        before: &'a Outcome,
    ) -> Self {
        Self {
            config,
            context,
            table,
            occasion,
            now: context.host.now(),
            before,
            families: Families::default(),
            strays: Vec::new(),
            held_by_streams: Vec::new(),
            stirred: Vec::new(),
            added: HashSet::new(),
            watched: HashSet::new(),
            truncated: HashMap::new(),
            recovered: HashMap::new(),
            unreadable: Vec::new(),
            outcome: Outcome { has_warned: before.has_warned, ..Outcome::default() },
        }
    }

    /// Takes the first three steps, and returns the folders that only a search has listed.
    fn match_files(&mut self, held: Vec<Held>, needs_search: bool, watcher: &Watcher) -> HashSet<PathBuf> {
        let mut survey = self.survey(needs_search, watcher);
        self.import(&survey);
        self.upgrade_floors();
        self.families = Families::of(self.table, self.is_first_ever());
        self.locate(&mut survey, held);
        self.upgrade_misread();
        self.inherit();
        self.adopt();
        survey.searched.unwrap_or_default()
    }

    fn survey(&mut self, needs_search: bool, watcher: &Watcher) -> Survey {
        let live = || self.table.streams.values().filter(|stream| stream.state.role != Role::Gone);
        let homes = live().filter_map(|stream| stream.state.home.parent()).collect();
        let places = live().filter_map(|stream| stream.state.path.parent()).collect();
        let mut survey = Survey::take(self.config, &homes, &places, watcher);
        self.outcome.folders = survey.folders();

        // Subfolders can be large, so they are listed only when something may have gone there.
        let is_in_place = |stream: &Stream| match stream.whereabouts {
            Whereabouts::Present => survey
                .files
                .get(&*stream.state.path)
                .is_some_and(|entry| entry.inode == stream.state.stat.id.inode),
            Whereabouts::Suspect => false,
            Whereabouts::Missing(_) => !self.is_searching(stream),
        };
        let is_routine =
            matches!(self.occasion, Occasion::Routine) && self.outcome.folders == self.before.folders;
        let mut undecided = self.before.undecided.keys().filter_map(|path| path.parent());
        let is_waiting = undecided.any(|folder| !self.outcome.folders.contains(folder));
        if needs_search || is_waiting || !is_routine || !live().all(is_in_place) {
            survey = survey.search(self.config, watcher);
        }
        survey.finish(watcher);
        if survey.is_cut_short && !std::mem::replace(&mut self.outcome.has_warned, true) {
            tracing::warn!(
                "the logs' folders have too many subfolders or files to search them all for rotated logs; if logs \
                 are rotated into one of them, name it in olddir"
            );
        }
        self.outcome.landmarks = std::mem::take(&mut survey.landmarks);
        for (folder, cause) in &survey.unreadable {
            self.trouble(folder, cause);
        }
        survey
    }

    fn is_first_ever(&self) -> bool {
        matches!(self.occasion, Occasion::FirstEver(_))
    }

    /// Whether a stream has lost its file so lately that any file nearby may be its heir.
    fn is_searching(&self, stream: &Stream) -> bool {
        let is_recent =
            matches!(stream.whereabouts, Whereabouts::Missing(since) if self.now <= since + GRACE);
        stream.state.role != Role::Gone && (is_recent || stream.is_orphan())
    }

    /// Opens the files that have unread lines, and keeps those that a later scan may need.
    fn hold_files(&mut self) {
        for id in &self.stirred {
            let Some(stream) = self.table.streams.get(id).filter(|stream| !stream.is_missing()) else {
                continue;
            };
            if stream.content.is_none()
                && stream.unread_bytes() > 0
                && self.table.open.len() < self.config.max_open_files
                && let Ok((content, stat)) = Content::open(&stream.state.path)
                && stream.owns(&stat)
            {
                self.table.hold(*id, content, self.config.max_open_files);
            }
        }
        self.keep_strays();
    }

    fn known(&self) -> Known {
        let mut known = Known::default();
        for stream in self.table.streams.values().filter(|stream| stream.is_read()) {
            for path in [&stream.state.home, &stream.state.path] {
                if known.paths.insert(path.clone()) {
                    known.words.extend(words(path).next().map(<[u8]>::to_vec));
                }
            }
        }
        known.rotated = self.truncated.keys().chain(self.recovered.keys()).cloned().collect();
        known
    }

    fn finish(mut self, searched: &HashSet<PathBuf>) -> Outcome {
        // Writes in such a folder are noticed only once a scan has listed it for a stream's sake.
        let mut places = self.stirred.iter().filter_map(|id| self.table.streams.get(id)?.state.path.parent());
        if !self.context.until_idle && places.any(|folder| searched.contains(folder)) {
            self.again_at(self.now);
        }
        let Self { config, context, table, now, mut stirred, outcome, .. } = self;
        let can_end = |stream: &Stream| match stream.whereabouts {
            Whereabouts::Missing(since) if stream.is_orphan() => {
                stream.unread_bytes() > 0 && now < since + GRACE && !context.until_idle
            }
            _ => true,
        };
        let joins = Joins::of(&table.streams, config.framing.container.is_some(), can_end);
        // Both those that wait now and those that need not wait any longer.
        stirred.extend(table.joins.waiting().chain(joins.waiting()));
        table.joins = joins;
        table.reindex();
        stirred
            .sort_by_cached_key(|id| (table.streams.get(id).map(|stream| stream.state.stat.modified), *id));
        for id in stirred {
            table.enqueue(id);
        }
        outcome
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
            self.unreadable.push(path.to_owned());
            self.again_at(self.now + RETRY);
        }
    }

    /// Has the next scan, which follows at once, check a stream's file.
    fn suspect(&mut self, id: StreamId) {
        if let Some(stream) = self.table.streams.get_mut(&id).filter(|stream| !stream.is_missing()) {
            stream.whereabouts = Whereabouts::Suspect;
        }
        self.again_at(self.now);
    }

    /// Records that a stream's content is at `path`, which `matched` says a group wants.
    fn settle(&mut self, id: StreamId, path: &Path, matched: Option<Match>) {
        let Some(stream) = self.table.streams.get_mut(&id) else { return };
        let state = &mut stream.state;
        if state.path.as_os_str() != path.as_os_str() {
            state.path = path.into();
            if matched.is_some() && state.role == Role::Followed && !stays_in_family(path, &state.home) {
                state.home = state.path.clone();
            }
            (stream.unsaved, stream.active_at) = (true, self.now);
            stream.ahead_until = if state.path == state.home { 0 } else { u64::MAX };
            self.stirred.push(id);
        }
        (stream.whereabouts, stream.deleted_at) = (Whereabouts::Present, None);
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

/// Whether a move from `home` to `path` is a rotation, which adds to the name, and not a move of the log itself.
fn stays_in_family(path: &Path, home: &Path) -> bool {
    let is_longer = path.as_os_str().len() > home.as_os_str().len();
    let is_near = home.parent().is_some_and(|folder| path.starts_with(folder));
    is_rotation(path, home) || (is_named_after(path, home) && is_longer && is_near)
}
