//! Which log a file belongs to, and whether a file with new content can be a generation of it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::TIME_SLACK;
use super::stray::Stray;
use crate::compressed::without_suffix;
use crate::taildir::content::{Head, Stat};
use crate::taildir::rotation::{are_named_alike, is_rotation, outline};
use crate::taildir::state::{Gap, State, StreamId};
use crate::taildir::stream::Stream;
use crate::taildir::table::Table;

/// How many nanoseconds after the next generation was first seen an earlier one may still be put in its place.
const GAP_SLACK: i64 = 60_000_000_000;

/// What the streams of one log have in common.
#[derive(Clone)]
pub struct Log {
    pub home: Arc<Path>,
    pub label: Arc<Path>,
    pub group: Option<usize>,
    /// As [`State::since`].
    pub since: i64,
    /// The highest floor among its generations.
    pub floor: i64,
    /// Whether this scan is the first to see the log.
    pub is_new: bool,
}

/// The streams by log. A log's *members* are its generations and their copies.
#[derive(Default)]
pub struct Logs {
    by_home: HashMap<Arc<Path>, (Log, Vec<StreamId>)>,
    /// The homes of rotated members, by the paths under which a group matches them.
    by_member: HashMap<Arc<Path>, Arc<Path>>,
    /// The paths and homes of members whose names follow no common scheme, by their outlines.
    by_outline: HashMap<Vec<u8>, HashMap<Arc<Path>, Arc<Path>>>,
}

impl Logs {
    pub fn of(table: &Table, are_new: bool) -> Self {
        let mut logs = Self { by_home: HashMap::with_capacity(table.streams.len()), ..Self::default() };
        for (id, stream) in &table.streams {
            logs.add(*id, stream, are_new);
        }
        logs
    }

    pub fn add(&mut self, id: StreamId, stream: &Stream, is_new: bool) {
        let Stream { state, group, .. } = stream;
        let (log, members) = self.by_home.entry(state.home.clone()).or_insert_with(|| {
            let (home, label) = (state.home.clone(), state.label.clone());
            (Log { home, label, group: *group, since: state.since, floor: i64::MIN, is_new }, Vec::new())
        });
        log.group = log.group.or(*group);
        log.floor = log.floor.max(state.generation.floor);
        if state.path == state.home {
            log.label = state.label.clone();
        }
        members.push(id);
        self.note_name(stream);
    }

    /// Notes where a member is now, which shows how its log is rotated.
    pub fn note_name(&mut self, stream: &Stream) {
        let (path, home) = (&stream.state.path, &stream.state.home);
        if path == home {
            return;
        }
        if *path == stream.state.label {
            self.by_member.insert(path.clone(), home.clone());
        }
        self.note_scheme(home, path);
    }

    /// Notes that a generation of `home` was given this path.
    pub fn note_scheme(&mut self, home: &Arc<Path>, path: &Path) {
        if !is_rotation(path, home) {
            self.by_outline.entry(outline(path)).or_default().insert(home.clone(), path.into());
        }
    }

    pub fn at(&self, home: &Path) -> Option<&Log> {
        self.by_home.get(home).map(|(log, _)| log)
    }

    pub fn homes(&self) -> impl Iterator<Item = &Arc<Path>> {
        self.by_home.keys()
    }

    pub fn members(&self, home: &Path) -> &[StreamId] {
        self.by_home.get(home).map_or(&[], |(_, members)| members)
    }

    /// The log of the first of `paths` that is a log or a member of one.
    pub fn first_of(&self, paths: &[PathBuf]) -> Option<&Log> {
        paths.iter().find_map(|path| self.at(path).or_else(|| self.at(self.by_member.get(path.as_path())?)))
    }

    /// The log that a stray belongs to by its name, or by the one that it had.
    pub fn of_stray(&self, stray: &Stray) -> Option<&Log> {
        let by_origin = || self.at(&stray.origin()?.path);
        let by_name = || {
            let log = self.first_of(&stray.originals)?;
            // `worker/app.log.1` comes from `worker/app.log` if there is one, and not from `app.log`.
            let beside = stray.path.with_file_name(log.home.file_name()?);
            (*beside == *log.home || !beside.exists()).then_some(log)
        };
        self.at(&stray.path).or_else(by_origin).or_else(by_name).or_else(|| self.by_scheme(stray))
    }

    /// The log that has a member with a name like the stray's, as `old/app-7.txt` is like `old/app-8.txt`.
    fn by_scheme(&self, stray: &Stray) -> Option<&Log> {
        if self.by_outline.is_empty() {
            return None;
        }
        let mut alike = self.by_outline.get(&outline(&stray.path))?.iter().filter(|(home, member)| {
            stray.owners.include(home) && are_named_alike(member, &stray.path, home)
        });
        let (home, _) = alike.next()?;
        // Names such as `archive-7` may fit several logs.
        if alike.next().is_some() { None } else { self.at(home) }
    }
}

impl Log {
    /// Whether a file is from before the time for which the source answers.
    pub fn is_history(&self, path: &Path, stat: &Stat) -> bool {
        // Plain and gzip rotations with a common name, in the log's own folder, have always been looked for.
        let name = path.as_os_str().as_encoded_bytes();
        let is_common =
            is_rotation(path, &self.home) && (without_suffix(name).is_none() || name.ends_with(b".gz"));
        let was_passed_over = stat.modified <= self.floor && !is_common;
        was_passed_over || stat.modified.saturating_add(TIME_SLACK) < self.since
    }
}

/// Whether a file can be a generation that came and went before the one that is `live`, between two looks.
pub fn fits_gap(live: &State, stat: &Stat, head: Head) -> bool {
    let fits = match live.generation.gap {
        Gap::None => false,
        Gap::Until(time) => stat.modified <= time.saturating_add(GAP_SLACK),
        Gap::Open => true,
    };
    // If generations start alike, the log may have been truncated and written again without a trace.
    fits || head.first_line == live.head.first_line
}
