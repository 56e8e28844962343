//! The generations of one log, and whether a file with new content can be one of them.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::TIME_SLACK;
use super::stray::Stray;
use crate::compressed::without_suffix;
use crate::taildir::content::{Head, Stat};
use crate::taildir::rotation::{are_named_alike, is_rotation, outline};
use crate::taildir::state::{Gap, StreamId};
use crate::taildir::stream::Stream;
use crate::taildir::table::Table;

/// How many nanoseconds after the next generation was first seen an earlier one may still be put in its place.
const GAP_SLACK: i64 = 60_000_000_000;

/// What the streams of one log have in common.
#[derive(Clone)]
pub struct Family {
    pub home: Arc<Path>,
    pub label: Arc<Path>,
    pub group: Option<usize>,
    pub since: i64,
    pub floor: i64,
    /// Whether this scan is the first to see the log.
    pub is_new: bool,
}

#[derive(Default)]
pub struct Families {
    by_home: HashMap<Arc<Path>, (Family, Vec<StreamId>)>,
    /// The homes of rotated members, by the paths under which a group matches them.
    by_member: HashMap<Arc<Path>, Arc<Path>>,
    /// The paths and homes of members whose names follow no common scheme, by their outlines.
    by_outline: HashMap<Vec<u8>, HashMap<Arc<Path>, Arc<Path>>>,
}

impl Families {
    pub fn of(table: &Table, are_new: bool) -> Self {
        let mut families = Self { by_home: HashMap::with_capacity(table.streams.len()), ..Self::default() };
        for (id, stream) in &table.streams {
            families.add(*id, stream, are_new);
        }
        families
    }

    pub fn add(&mut self, id: StreamId, stream: &Stream, is_new: bool) {
        let Stream { state, group, .. } = stream;
        let (family, members) = self.by_home.entry(state.home.clone()).or_insert_with(|| {
            let (home, label) = (state.home.clone(), state.label.clone());
            (Family { home, label, group: *group, since: state.since, floor: i64::MIN, is_new }, Vec::new())
        });
        family.group = family.group.or(*group);
        family.floor = family.floor.max(state.lineage.floor);
        if state.path == state.home {
            family.label = state.label.clone();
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

    pub fn at(&self, home: &Path) -> Option<&Family> {
        self.by_home.get(home).map(|(family, _)| family)
    }

    pub fn homes(&self) -> impl Iterator<Item = &Arc<Path>> {
        self.by_home.keys()
    }

    pub fn members(&self, home: &Path) -> &[StreamId] {
        self.by_home.get(home).map_or(&[], |(_, members)| members)
    }

    /// The family of the first of `paths` that is a log or a member of one.
    pub fn first_of(&self, paths: &[PathBuf]) -> Option<&Family> {
        paths.iter().find_map(|path| self.at(path).or_else(|| self.at(self.by_member.get(path.as_path())?)))
    }

    /// The family that a stray belongs to by its name, or by the one that it had.
    pub fn of_stray(&self, stray: &Stray) -> Option<&Family> {
        let by_origin = || self.at(&stray.origin()?.path);
        let by_name = || {
            let family = self.first_of(&stray.originals)?;
            // `worker/app.log.1` comes from `worker/app.log` if there is one, and not from `app.log`.
            let beside = stray.path.with_file_name(family.home.file_name()?);
            (*beside == *family.home || !beside.exists()).then_some(family)
        };
        self.at(&stray.path).or_else(by_origin).or_else(by_name).or_else(|| self.by_scheme(stray))
    }

    /// The family that has a member with a name like the stray's.
    fn by_scheme(&self, stray: &Stray) -> Option<&Family> {
        if self.by_outline.is_empty() {
            return None;
        }
        let mut alike = self.by_outline.get(&outline(&stray.path))?.iter().filter(|(home, member)| {
            stray.owners.iter().any(|owner| Some(owner.as_path()) == home.parent())
                && are_named_alike(member, &stray.path, home)
        });
        let (home, _) = alike.next()?;
        // Names such as `archive-7` may fit several logs.
        self.at(home).filter(|_| alike.next().is_none())
    }

    /// The member that is being written.
    pub fn live<'t>(&self, home: &Path, table: &'t Table) -> Option<(StreamId, &'t Stream)> {
        let mut members =
            self.members(home).iter().rev().filter_map(|id| Some((*id, table.streams.get(id)?)));
        members.find(|(_, stream)| stream.is_at_home() && *stream.state.home == *home)
    }
}

impl Family {
    /// Whether a file is from before the time for which the source answers.
    pub fn is_history(&self, path: &Path, stat: &Stat) -> bool {
        // Plain and gzip rotations with a common name, in the log's own folder, have always been looked for.
        let name = path.as_os_str().as_encoded_bytes();
        let is_common =
            is_rotation(path, &self.home) && (without_suffix(name).is_none() || name.ends_with(b".gz"));
        (stat.modified <= self.floor && !is_common) || stat.modified.saturating_add(TIME_SLACK) < self.since
    }
}

/// Whether a file can be a generation that came and went before the one that is `live`, between two looks.
pub fn fits_gap(live: Option<&Stream>, stat: &Stat, head: Head) -> bool {
    let Some(state) = live.map(|live| &live.state) else { return true };
    // If generations start alike, the log may have been truncated and written again without a trace.
    head.first_line == state.head.first_line
        || match state.lineage.gap {
            Gap::None => false,
            Gap::Until(time) => stat.modified <= time.saturating_add(GAP_SLACK),
            Gap::Open => true,
        }
}
