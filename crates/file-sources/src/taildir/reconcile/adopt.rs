//! Giving a stream to each file that has none.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::{Occasion, Scan, Stray, TIME_SLACK};
use crate::shown;
use crate::taildir::content::{Content, Head, Sample, Stat};
use crate::taildir::framing::{Encoding, Seam};
use crate::taildir::kinship::starts_with;
use crate::taildir::positions::Position;
use crate::taildir::rotation::{is_gzip_name, originals};
use crate::taildir::state::{Role, State, StreamId};
use crate::taildir::stream::Stream;
use crate::taildir::survey::{Match, Survey};
use crate::taildir::table::Table;

/// The generations of one log.
#[derive(Clone)]
pub struct Family {
    home: Arc<Path>,
    label: Arc<Path>,
    group: Option<usize>,
    since: i64,
    /// Whether this scan is the first to see the log, so that its rotations are history.
    is_new: bool,
    members: Vec<StreamId>,
}

impl Family {
    fn of(Stream { state, group, .. }: &Stream, is_new: bool) -> Self {
        let (home, label) = (state.home.clone(), state.label.clone());
        Self { home, label, group: *group, since: state.since, is_new, members: Vec::new() }
    }
}

/// The families by their homes, and by the other paths under which a group matches a member.
pub struct Families(HashMap<Arc<Path>, Family>);

impl Families {
    pub fn of(table: &Table, are_new: bool) -> Self {
        let mut families = Self(HashMap::with_capacity(table.streams.len()));
        table.streams.iter().for_each(|(id, stream)| families.add(*id, stream, are_new));
        families
    }

    fn add(&mut self, id: StreamId, stream: &Stream, is_new: bool) {
        let state = &stream.state;
        let own = (state.path == state.label && state.path != state.home).then_some(&state.path);
        let is_new = self.0.get(&state.home).map_or(is_new, |family| family.is_new);
        for path in own.into_iter().chain([&state.home]) {
            let family = self.0.entry(path.clone()).or_insert_with(|| Family::of(stream, is_new));
            family.group = family.group.or(stream.group);
            family.members.push(id);
        }
    }

    /// The family of the log that `paths` name. A log is preferred to its own rotations.
    pub fn first_of(&self, paths: &[PathBuf]) -> Option<&Family> {
        let nearest = paths.iter().find_map(|path| self.0.get(path.as_path()))?;
        self.0.get(&nearest.home)
    }
}

/// Opens the file that `seen` describes. If another has taken its name, it counts as not found.
pub fn open_seen(path: &Path, seen: Stat) -> io::Result<(Content, Stat)> {
    let (content, stat) = Content::open(path)?;
    if stat.id.is(seen.id) { Ok((content, stat)) } else { Err(io::ErrorKind::NotFound.into()) }
}

/// A file about to get a stream.
struct Newcomer<'a> {
    path: &'a Path,
    content: Content,
    stat: Stat,
    matched: Option<&'a Match>,
    family: Option<&'a Family>,
}

impl Scan<'_> {
    /// Makes streams of Flume's positions, also for files that were renamed after Flume last saw them.
    pub(super) fn import(&mut self, survey: &Survey) {
        let Occasion::FirstEver(positions) = &mut self.occasion else { return };
        let mut positions: HashMap<u64, Position<PathBuf>> =
            positions.drain(..).map(|entry| (entry.inode, entry)).collect();
        for (path, entry) in survey.files.iter().filter(|_| !positions.is_empty()).collect::<Vec<_>>() {
            let Ok(stat) = Stat::of(path) else { continue };
            let Some(Position { pos, file, .. }) = positions.get(&stat.id.inode) else { continue };
            let folder = file.parent().and_then(|folder| folder.canonicalize().ok());
            let home = folder.zip(file.file_name()).map(|(folder, name)| folder.join(name));
            // Flume keeps nothing but the inode, which an unrelated file may have been given since.
            let home = match home {
                _ if file.canonicalize().is_ok_and(|real| real == *path) => path.clone(),
                Some(home) if originals(path).contains(&home) && !is_gzip_name(path) => home,
                _ => continue,
            };
            let (group, since) = (self.config.group_of(file), stat.modified.min(stat.changed));
            let family = Family {
                home: home.into(),
                label: file.as_path().into(),
                group,
                since,
                is_new: true,
                members: Vec::new(),
            };
            let position = *pos;
            let outcome = open_seen(path, stat).and_then(|(mut content, stat)| {
                let position = match position {
                    _ if position == stat.size => content.length(&stat)?,
                    _ if position < stat.size || content.is_gzip() => position,
                    _ => {
                        tracing::warn!(
                            "{} is shorter than its imported position, and is read from its start",
                            shown(path)
                        );
                        0
                    }
                };
                let file =
                    Newcomer { path, content, stat, matched: entry.matched.as_ref(), family: Some(&family) };
                self.add(file, Role::Followed, position)
            });
            if let Err(cause) = outcome {
                // The position must outlive the error, or the file would be read from its start once it can be.
                self.trouble(path, &cause);
                let state = new_state(path, stat, entry.matched.as_ref(), Some(&family));
                let id = self.new_id(&state, true);
                self.table.add(id, Stream::new(state, position.min(stat.size), group, self.now));
            }
            positions.remove(&stat.id.inode);
        }
    }

    pub(super) fn adopt(&mut self, mut families: Families) {
        for (id, stream) in self.stirred.iter().filter_map(|id| Some((*id, self.table.streams.get(id)?))) {
            // A log that has moved to a new home brings its history along.
            if !families.0.contains_key(&stream.state.home) {
                families.add(id, stream, true);
            }
        }
        // A log comes before its rotations, which need its family, and a file before its compressed copy.
        let mut strays: Vec<_> = std::mem::take(&mut self.strays).into_iter().collect();
        strays.sort_by_key(|(path, stray)| {
            (is_gzip_name(path), stray.matched.is_none(), path.as_os_str().len())
        });
        for (path, stray) in strays {
            if self.outcome.undecided.contains_key(&path) {
                continue;
            }
            let family = families.0.get(path.as_path()).filter(|family| *family.home == *path);
            match self.judge(&path, &stray, family.or_else(|| families.first_of(&stray.originals))) {
                Ok(Some(id)) => {
                    self.table.streams.get(&id).into_iter().for_each(|stream| families.add(id, stream, true))
                }
                Ok(None) => {}
                Err(cause) => self.postpone(&path, stray.stat, &cause),
            }
        }
    }

    fn judge(&mut self, path: &Path, stray: &Stray, family: Option<&Family>) -> io::Result<Option<StreamId>> {
        let matched = stray.matched.as_ref();
        let rotated_from = family.filter(|family| *family.home != *path);
        let is_history =
            family.is_some_and(|family| stray.stat.modified.saturating_add(TIME_SLACK) < family.since);
        // Old plain files get a record, as they may yet be compressed into a file that looks new.
        if matched.is_none() && (rotated_from.is_none() || is_history && is_gzip_name(path)) {
            return Ok(None);
        }
        let (mut content, stat) = open_seen(path, stray.stat)?;
        if rotated_from.is_some() && content.head()?.whole.is_empty() || is_gzip_name(path) && stat.size < 3 {
            // Too little to tell whether it is becoming a copy.
            self.outcome.undecided.insert(path.to_owned(), stat);
            return Ok(None);
        }
        let mut file = Newcomer { path, content, stat, matched, family };
        let mut copy_of = stray.copy_of;
        // Two plain files that were both asked for, and there from the start, are two logs however alike.
        let is_own_log =
            matched.is_some() && !file.content.is_gzip() && family.is_some_and(|family| family.is_new);
        for &member in rotated_from.iter().filter(|_| !is_own_log).flat_map(|family| &family.members) {
            match self.is_copy(&mut file, member)? {
                Some(is_copy) => copy_of = copy_of.or(is_copy.then_some(member)),
                // The member was rotated during this scan, and may be the rightful owner of this file.
                None => {
                    self.suspect(member);
                    self.outcome.undecided.insert(path.to_owned(), stat);
                    return Ok(None);
                }
            }
        }
        let is_unseen = !is_history && family.is_some_and(|family| !family.is_new);
        let role = match copy_of {
            Some(original) => Role::CopyOf(original),
            None if matched.is_some() || is_unseen && self.config.read_unseen_rotations => Role::Followed,
            None => Role::Old,
        };
        let position = match (role, &self.occasion) {
            (Role::Followed, Occasion::FirstEver(_)) => {
                let encoding = Encoding::of(self.config.framing.charset, &file.content.read(0, 3)?);
                let length = file.content.length(&stat)?;
                self.config.begin.offset(&mut file.content, length, encoding)?
            }
            (Role::Followed, _) => 0,
            _ => u64::MAX,
        };
        self.add(file, role, position).map(Some)
    }

    /// Whether the file repeats a stream's. `None` means that the stream's own file has changed.
    fn is_copy(&mut self, file: &mut Newcomer<'_>, id: StreamId) -> io::Result<Option<bool>> {
        let Some(stream) = self.table.streams.get_mut(&id).filter(|stream| !stream.is_orphan()) else {
            return Ok(Some(false));
        };
        // Only the file being written is ever copied, while any generation may be compressed.
        let is_younger =
            file.stat.id.born.zip(stream.state.stat.id.born).is_none_or(|(copy, original)| copy >= original);
        let could_be = is_younger && (file.content.is_gzip() || stream.state.path == stream.state.home);
        // What `gunzip` writes beside a generation is that generation again.
        let could_be_inflated = is_younger && *stream.state.path == file.path.with_added_extension("gz");
        let answer = stream.with_content(false, |stream, original, _| {
            stream.with_longer_head(original, |stream, original| {
                let could_be = if original.is_gzip() { could_be_inflated } else { could_be };
                let is_copy = could_be && starts_with(original, &mut file.content, &file.stat)?;
                if !stream.is_intact(original, &original.stat()?)? {
                    return Ok(None);
                }
                let length = if is_copy { file.content.length(&file.stat)? } else { 0 };
                if length > stream.position.max(stream.state.witness.end()) {
                    (stream.state.witness, stream.unsaved) = (file.content.sample_before(length)?, true);
                }
                Ok(Some(is_copy))
            })
        })?;
        if answer == Some(None) && stream.is_missing() {
            stream.content = None;
        }
        Ok(answer.flatten())
    }

    /// Starts a stream at `position`, or at the end of the file if that comes first.
    fn add(&mut self, file: Newcomer<'_>, role: Role, position: u64) -> io::Result<StreamId> {
        let Newcomer { path, mut content, stat, matched, family } = file;
        let head = content.head()?;
        let length = content.length(&stat)?;
        let tail =
            if position == 0 { Sample::default() } else { content.sample_before(position.min(length))? };
        let is_mid_line = !tail.is_empty()
            && !content.read(tail.end().saturating_sub(2), 2.min(tail.end()))?.ends_with(b"\n");
        let seam = if is_mid_line && self.config.framing.charset.is_none() {
            Seam::Unterminated
        } else {
            Seam::Whole
        };
        let state = State { role, length, head, tail, seam, ..new_state(path, stat, matched, family) };
        let id = self.new_id(&state, family.is_some_and(|family| !family.is_new));
        let group = matched.map(|matched| matched.group).or(family.and_then(|family| family.group));
        let mut stream = Stream::new(state, tail.end(), group, self.now);
        (stream.is_matched, stream.saw_end) = (matched.is_some(), true);
        // Holding the file from now on keeps its lines if it is deleted before its turn.
        if stream.is_read() && !content.is_gzip() && self.table.open.len() < self.config.max_open_files {
            stream.content = Some(content);
            self.table.open.insert(id);
        }
        if stream.unread_bytes() > 0 {
            self.stirred.push(id);
        }
        self.table.add(id, stream);
        Ok(id)
    }

    /// Where it safely can, the id follows from the file, so that events keep their ids even if the
    /// agent's state is wiped. A later generation may share its inode and head with an earlier one.
    fn new_id(&self, state: &State, has_ancestors: bool) -> StreamId {
        let born = state.stat.id.born.filter(|_| !has_ancestors && !state.head.whole.is_empty());
        let marks =
            born.map(|born| [state.stat.id.inode, born as u64, state.head.whole.hash].map(u64::to_le_bytes));
        let mut id = marks.map_or_else(|| self.context.host.random(), |marks| xxh3_64(marks.as_flattened()));
        while self.table.streams.contains_key(&id) || self.table.retiring.contains(&id) {
            id = self.context.host.random();
        }
        id
    }
}

/// The state of a file of whose content nothing is known.
fn new_state(path: &Path, stat: Stat, matched: Option<&Match>, family: Option<&Family>) -> State {
    let path: Arc<Path> = path.into();
    let label = match (matched, family) {
        (Some(Match { label: Some(label), .. }), _) => label.as_path().into(),
        (None, Some(family)) => family.label.clone(),
        _ => path.clone(),
    };
    State {
        role: Role::Followed,
        home: family.map_or(&path, |family| &family.home).clone(),
        path,
        label,
        since: family.map_or(stat.modified.min(stat.changed), |family| family.since),
        stat,
        overwritten: false,
        length: stat.size,
        head: Head::default(),
        tail: Sample::default(),
        witness: Sample::default(),
        cut: None,
        seam: Seam::Whole,
    }
}
