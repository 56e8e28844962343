//! Deciding which file is which stream.
//!
//! A scan takes a [`Survey`] and the files that the watcher holds, and goes from the strongest evidence to the
//! weakest. A file that has no stream yet is a [`stray`].
//!
//! | Step | What it finds | The usual cause |
//! |---|---|---|
//! | 1. [`locate`] | A stream's inode, under whatever name, while that holds its content | A rename |
//! | 2. [`relocate`] | A stray with the content of a stream that has lost its file | `copytruncate`, gzip, rsync |
//! | 3. [`adopt`] | What each other stray is: a copy, history or a new generation | The log's next file |
//! | 4. [`losses`] | The streams that have found no file for a while, and what they had not read | A deletion |
//!
//! Step 2 tries its [`candidates`] in turn, and step 3 asks [`copies`] first; both [`compare`] content. [`logs`] says
//! which log a file belongs to, and [`order`] numbers a log's generations. [`import`] runs only at a first start.
//!
//! Files change during a scan. So a file in doubt is left for the next one, and a stream outlives its file
//! by a grace period. All that a scan decides goes into one put, which a crash keeps or drops as a whole.
//!
//! The rules can err in two ways. Taking a copy for a new generation repeats lines, and taking a new generation
//! for a copy loses them. Content alone cannot always tell the two apart, since many programs start each file with
//! the same *banner*, such as a CSV header. Names, times and what the watcher saw then decide.

mod adopt;
mod candidates;
mod compare;
mod copies;
mod import;
mod locate;
mod logs;
mod losses;
mod order;
mod relocate;
mod stray;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use logs::Logs;
use stray::{Doubt, Stray};
use tailrace_core::source::SourceContext;
use tailrace_core::{Error, ErrorKind};

use super::config::Config;
use super::content::{Content, FileId, Stat};
use super::hold::{Held, Known};
use super::joins::Joins;
use super::positions::Position;
use super::rotation::words;
use super::state::{Role, StreamId};
use super::stream::{Presence, Stream};
use super::survey::{Layout, Match, Survey};
use super::table::Table;
use super::watch::Watcher;

/// How long a stream waits for its content to turn up again.
const GRACE: Duration = Duration::from_secs(5);
/// How long to wait after an error before trying a file or folder again.
pub const RETRY: Duration = Duration::from_secs(5);
/// A file time that is earlier by this many nanoseconds is surely earlier, even where a tool rounds it.
const TIME_SLACK: i64 = 2_000_000_000;

/// One scan in progress.
pub struct Scan<'a> {
    config: &'a Config,
    context: &'a SourceContext,
    table: &'a mut Table,
    kind: ScanKind,
    now: Duration,
    before: &'a Outcome,
    layout: Layout,
    logs: Logs,
    strays: Vec<Stray>,
    /// Held files that have a stream. Those of copies may be needed after they are deleted.
    held_by_streams: Vec<Held>,
    /// Streams that have moved or may have something to read. Each gets a turn after the scan.
    changed: Vec<StreamId>,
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

/// Which scan this is.
pub enum ScanKind {
    /// The source's very first, with the positions that Flume left.
    First(Vec<Position>),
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
    /// The [stamps](Stat::stamp) of the folders and links. A change in one calls for a new scan.
    pub stamps: BTreeMap<PathBuf, Option<Stat>>,
    /// Files that were left for later, and are looked at again when they change.
    pub undecided: BTreeMap<PathBuf, Stat>,
    /// What could not be read, and why.
    pub errors: BTreeMap<PathBuf, Error>,
    /// When to scan again even if nothing more changes.
    pub next_at: Option<Duration>,
    /// Whether the scan itself asked for another.
    pub is_unsettled: bool,
    /// Files without a stream that reads them, which may yet be needed.
    held: Vec<Held>,
    doubts: HashMap<FileId, Doubt>,
    /// The folders that were listed without a search.
    folders: BTreeSet<PathBuf>,
    /// Whether a search has ever ended at a limit.
    has_warned: bool,
}

impl Outcome {
    /// Has the next scan come at this time, or sooner.
    pub fn scan_by(&mut self, time: Duration) {
        self.next_at = Some(self.next_at.map_or(time, |earlier| earlier.min(time)));
    }
}

impl<'a> Scan<'a> {
    pub fn new(
        config: &'a Config,
        context: &'a SourceContext,
        table: &'a mut Table,
        kind: ScanKind,
        before: &'a Outcome,
    ) -> Self {
        Self {
            config,
            context,
            table,
            kind,
            now: context.host.now(),
            before,
            layout: Layout::default(),
            logs: Logs::default(),
            strays: Vec::new(),
            held_by_streams: Vec::new(),
            changed: Vec::new(),
            added: HashSet::new(),
            watched: HashSet::new(),
            truncated: HashMap::new(),
            recovered: HashMap::new(),
            unreadable: Vec::new(),
            outcome: Outcome { has_warned: before.has_warned, ..Outcome::default() },
        }
    }

    pub fn run(mut self, watcher: &Watcher) -> Outcome {
        // Taken before the folders are listed, so that a held file which is not in them has really left.
        let (seen, needs_search) = watcher.begin_scan();
        let searched = self.match_files(seen.held, needs_search, watcher);
        self.count_missed(seen.missed);
        self.end_orphans();
        self.open_unread_files();
        self.keep_held_files();
        watcher.end_scan(|| self.known());

        // Writes in a searched folder are noticed only once a scan has listed it for a stream's sake.
        let is_searched = |path: &Path| path.parent().is_some_and(|folder| searched.contains(folder));
        let needs_listing =
            self.table.among(&self.changed).any(|(_, stream)| is_searched(&stream.state.path));
        if needs_listing && !self.context.until_idle {
            self.outcome.scan_by(self.now);
        }
        self.queue_turns();
        Outcome { is_unsettled: self.outcome.next_at.is_some(), ..self.outcome }
    }

    /// Takes the first three steps, and returns the folders that only a search has listed.
    fn match_files(&mut self, held: Vec<Held>, needs_search: bool, watcher: &Watcher) -> HashSet<PathBuf> {
        let mut survey = self.survey(needs_search, watcher);
        self.import(&survey);
        self.upgrade_floors();
        self.logs = Logs::of(self.table, self.is_first_start());
        self.locate(&mut survey, held);
        self.upgrade_misread();
        self.relocate();
        self.adopt();
        survey.searched.unwrap_or_default()
    }

    fn survey(&mut self, needs_search: bool, watcher: &Watcher) -> Survey {
        let streams = || self.table.streams.values().filter(|stream| stream.state.role != Role::Gone);
        let homes = streams().filter_map(|stream| stream.state.home.parent()).collect();
        let places = streams().filter_map(|stream| stream.state.path.parent()).collect();
        let mut survey = Survey::take(self.config, &homes, &places, watcher);
        let folders = survey.folders();

        // Subfolders can be large, so they are listed only when something may have gone there.
        let may_have_moved = |stream: &Stream| match stream.presence() {
            Presence::Present => {
                survey.files.get(&*stream.state.path).map(|entry| entry.inode)
                    != Some(stream.state.stat.id.inode)
            }
            Presence::Suspect => true,
            Presence::Missing { .. } => self.is_searching(stream),
        };
        let is_routine = matches!(self.kind, ScanKind::Routine) && folders == self.before.folders;
        let mut undecided = self.before.undecided.keys().filter_map(|path| path.parent());
        let waits_in_subfolder = undecided.any(|folder| !folders.contains(folder));
        if needs_search || waits_in_subfolder || !is_routine || streams().any(may_have_moved) {
            survey.search(self.config, watcher);
        }
        survey.finish(watcher);
        if survey.is_cut_short && !self.outcome.has_warned {
            self.outcome.has_warned = true;
            tracing::warn!(
                "the logs' folders have too many subfolders or files to search them all for rotated logs; if logs \
                 are rotated into one of them, name it in olddir"
            );
        }
        for (folder, cause) in &survey.unreadable {
            self.note_error(folder, cause);
        }
        self.outcome.folders = folders;
        self.outcome.stamps = std::mem::take(&mut survey.stamps);
        self.layout = std::mem::take(&mut survey.layout);
        survey
    }

    /// Opens the files that have unread lines, so that rotation may delete them before their turn.
    fn open_unread_files(&mut self) {
        for id in &self.changed {
            let Some(stream) = self.table.streams.get(id) else { continue };
            let is_closed = !stream.is_missing() && stream.content.is_none();
            if is_closed
                && stream.unread_bytes() > 0
                && self.table.has_room()
                && let Ok((content, stat)) = Content::open(&stream.state.path)
                && stream.owns(&stat)
            {
                self.table.hold(*id, content);
            }
        }
    }

    /// What the watcher needs in order to tell logs and their rotations from other files.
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

    /// Works out which generations wait for which, and gives the changed streams a turn, oldest file first.
    fn queue_turns(&mut self) {
        // An orphan is waited for only while its unread lines may yet turn up in a copy.
        let can_end = |stream: &Stream| match stream.presence() {
            Presence::Missing { since, .. } if stream.is_orphan() => {
                stream.unread_bytes() > 0 && self.now < since + GRACE && !self.context.until_idle
            }
            _ => true,
        };
        let joins = Joins::of(&self.table.streams, self.config.framing.container.is_some(), can_end);
        // Both those that wait now and those that need not wait any longer.
        self.changed.extend(self.table.joins.earlier.keys().chain(joins.earlier.keys()));
        self.table.joins = joins;
        self.table.reindex();
        let turns = self.table.among(&self.changed).map(|(id, stream)| (stream.state.stat.modified, id));
        for (_, id) in turns.collect::<BTreeSet<_>>() {
            self.table.enqueue(id);
        }
    }

    fn is_first_start(&self) -> bool {
        matches!(self.kind, ScanKind::First(_))
    }

    /// Whether a stream has lost its file so lately that any file nearby may be its replacement.
    fn is_searching(&self, stream: &Stream) -> bool {
        let is_recent =
            matches!(stream.presence(), Presence::Missing { since, .. } if self.now <= since + GRACE);
        stream.state.role != Role::Gone && (is_recent || stream.is_orphan())
    }

    /// The generation of a log that is being written.
    fn live(&self, home: &Path) -> Option<(StreamId, &Stream)> {
        let newest_first = self.logs.members(home).iter().rev();
        self.table.among(newest_first).find(|(_, stream)| stream.is_live() && *stream.state.home == *home)
    }

    /// A file that has just gone is no error: the next scan sees where it went.
    fn note_error(&mut self, path: &Path, cause: &io::Error) {
        if cause.kind() == io::ErrorKind::NotFound {
            return self.outcome.scan_by(self.now);
        }
        self.outcome.errors.insert(path.to_owned(), ErrorKind::from(cause.kind()).retry(cause));
        // An error of the system may pass. Damaged content stays so until the file changes.
        if cause.raw_os_error().is_some() {
            self.unreadable.push(path.to_owned());
            self.outcome.scan_by(self.now + RETRY);
        }
    }

    /// Has the next scan, which follows at once, check a stream's file.
    fn suspect(&mut self, id: StreamId) {
        if let Some(stream) = self.table.streams.get_mut(&id) {
            stream.suspect();
        }
        self.outcome.scan_by(self.now);
    }

    /// Records that a stream's content is at `path`, which `matched` says a group wants.
    fn settle(&mut self, id: StreamId, path: &Path, matched: Option<Match>) {
        let Some(stream) = self.table.streams.get_mut(&id) else { return };
        if stream.found_at(path, matched.is_some(), self.now) {
            self.changed.push(id);
        }
        // Flume's position file lists only matched files, and learns of a change from a put. The first put of a
        // run brings all of it up to date.
        if stream.is_matched != matched.is_some() && matches!(self.kind, ScanKind::Routine) {
            self.table.unsaved.insert(id);
        }
        stream.is_matched = matched.is_some();
        let Some(Match { group, label }) = matched else { return };
        if stream.group.is_none() {
            self.changed.push(id);
        }
        stream.group = Some(group);
        if stream.state.label.as_os_str() != label.as_deref().unwrap_or(path).as_os_str() {
            stream.edit().label = label.map_or_else(|| stream.state.path.clone(), Into::into);
        }
    }
}
