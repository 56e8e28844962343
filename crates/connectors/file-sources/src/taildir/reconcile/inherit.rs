//! Moving a stream that has lost its file to another with the same content.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::stray::{Fate, LONG_WAIT, LONGEST_WAIT, Patience, Stray, open_seen};
use super::{Scan, TIME_SLACK};
use crate::taildir::content::{Content, Opening, Sample, Stat};
use crate::taildir::kinship::{Kin, kin, may_become_heir, starts_with};
use crate::taildir::reading::BANNER_BYTES;
use crate::taildir::rotation::{is_compressed_name, unpacked_path, words};
use crate::taildir::state::{Role, StreamId};
use crate::taildir::stream::{Beyond, Stream, Whereabouts};
use crate::taildir::survey::Match;
use crate::writers::Writers;

/// How long a file that is shorter than a stream's content may take to catch up with it.
const REFILL: Patience = Patience { silence: Duration::from_secs(2), total: Duration::from_secs(30) };
/// The same if it is hardly a new generation with the old banner, and may still have its writer.
const LONG_REFILL: Patience = Patience { silence: LONG_WAIT, total: LONGEST_WAIT };
/// How many nanoseconds before a stream's last known write a copy of it may have been finished.
const COPY_SLACK: i64 = 60_000_000_000;

/// How many files of no family are offered to a stream, by each kind of likeness. Thousands may start alike.
const STRANGERS_MAX: usize = 16;

/// The strays by what could connect them with a stream.
#[derive(Default)]
struct Index {
    by_path: HashMap<PathBuf, usize>,
    by_label: HashMap<PathBuf, usize>,
    /// Those that have a family, by its home and by the first line of a stream that has lost its file.
    by_home: HashMap<(Arc<Path>, Sample), Vec<usize>>,
    /// The others, by such a first line and each word of their names.
    by_word: HashMap<(Vec<u8>, Sample), Vec<usize>>,
    /// The others again, by the whole head of such a stream.
    by_head: HashMap<Sample, Vec<usize>>,
    /// The paths that compressed strays would have if they were unpacked.
    being_compressed: HashSet<PathBuf>,
}

impl Scan<'_> {
    pub(super) fn inherit(&mut self) {
        let missing = self.table.streams.iter().filter(|(_, stream)| stream.is_missing());
        // A stream that has read little would fit many files, so those with more evidence choose first.
        let rank = |stream: &Stream| {
            let is_copy = matches!(stream.state.role, Role::CopyOf(_));
            (stream.state.role == Role::Gone, is_copy, Reverse(stream.position), stream.state.stat.modified)
        };
        let mut missing: Vec<_> = missing.map(|(id, stream)| (rank(stream), *id)).collect();
        missing.sort();
        let missing: Vec<_> = missing.into_iter().map(|(_, id)| id).collect();
        if missing.is_empty() {
            return;
        }
        let index = self.index(&missing);
        let mut copies: HashMap<StreamId, Vec<(Reverse<u64>, StreamId)>> = HashMap::new();
        for (id, stream) in self.table.streams.iter().filter(|(_, stream)| !stream.is_missing()) {
            if let Role::CopyOf(original) = stream.state.role {
                copies.entry(original).or_default().push((Reverse(stream.position), *id));
            }
        }
        for id in missing {
            let mut copies = copies.remove(&id).unwrap_or_default();
            copies.sort();
            let copies: Vec<_> = copies.into_iter().map(|(_, copy)| copy).collect();
            // An heir that has itself left the folders may have an heir in turn.
            while self.find_heir(id, &index, &copies)
                && self.table.streams.get(&id).is_some_and(Stream::is_missing)
            {}
        }
        // Only now, since a file that may become one stream's heir can be another's already.
        for at in 0..self.strays.len() {
            let Stray { fate: Fate::Open, copy_of: None, refill: Some(patience), .. } = self.strays[at]
            else {
                continue;
            };
            if self.doubt(at, patience) {
                self.unreadable.push(self.strays[at].path.clone());
            }
        }
    }

    /// Returns whether the stream has moved.
    fn find_heir(&mut self, id: StreamId, index: &Index, copies: &[StreamId]) -> bool {
        let Some(stream) = self.table.streams.get(&id) else { return false };
        let state = &stream.state;
        // If a later generation has just been truncated there, that file does not follow this one.
        let is_latest =
            state.role != Role::Gone && self.truncated.get(&state.home).is_none_or(|later| *later == id);
        let successor = if state.path == state.home && is_latest {
            // Behind a link, "the same path" may lead to another folder now.
            index.by_label.get(&*state.label).or(index.by_path.get(&*state.path)).copied()
        } else {
            None
        };
        let first_line = state.head.first_line;
        let word = words(&state.home).next().unwrap_or_default().to_vec();
        let mut candidates: BTreeSet<_> =
            index.by_home.get(&(state.home.clone(), first_line)).into_iter().flatten().copied().collect();
        for alike in [index.by_word.get(&(word, first_line)), index.by_head.get(&state.head.whole)]
            .into_iter()
            .flatten()
        {
            candidates.extend(
                alike.iter().filter(|stray| self.strays[**stray].fate == Fate::Open).take(STRANGERS_MAX),
            );
        }
        let mut candidates: Vec<_> = candidates
            .into_iter()
            .filter(|stray| Some(*stray) != successor && self.may_descend(stream, &self.strays[*stray]))
            .collect();
        // A file in the same place is the likeliest. After that, the generation is the oldest of those alike.
        candidates.sort_by_key(|stray| {
            let stray = &self.strays[*stray];
            (stray.is_removed || *stray.path != *state.path, stray.stat.modified)
        });

        // Truncating and compressing leave the content in a rotation. Otherwise a new inode means that the
        // files were restored, and the content is likeliest to be where it was.
        let (overwritten, is_orphan) = (state.overwritten, stream.is_orphan());
        let is_compressed = |path: &Path| is_compressed_name(path) || index.being_compressed.contains(path);
        let (before, after): (Vec<_>, Vec<_>) = candidates
            .into_iter()
            .partition(|stray| is_orphan && (overwritten || is_compressed(&self.strays[*stray].path)));
        let (early, late) = if overwritten { (None, successor) } else { (successor, None) };
        before.into_iter().any(|stray| self.offer_stray(id, stray, false))
            || early.is_some_and(|stray| self.offer_stray(id, stray, true))
            || after.into_iter().any(|stray| self.offer_stray(id, stray, false))
            || (is_orphan && copies.iter().any(|copy| self.offer_copy(id, *copy)))
            || late.is_some_and(|stray| self.offer_stray(id, stray, true))
    }

    fn index(&mut self, missing: &[StreamId]) -> Index {
        let mut index = Index::default();
        let (mut homes, mut first_lines, mut heads) = (HashSet::new(), HashSet::new(), HashSet::new());
        let mut searched_from = i64::MAX;
        for id in missing {
            let Some(stream) = self.table.streams.get_mut(id) else { continue };
            if stream.content.is_some() {
                // The deleted file may hold more than had been seen of it. If this fails, so does its next turn.
                stream
                    .with_content(true, |stream, held, _| stream.with_longer_head(held, |_, _| Ok(Some(()))))
                    .ok();
            }
            let stream = &self.table.streams[id];
            let state = &stream.state;
            homes.insert(state.home.clone());
            if !state.head.first_line.is_empty() {
                heads.insert(state.head.whole);
                first_lines.insert(state.head.first_line);
            }
            if self.is_searching(stream) {
                searched_from = searched_from.min(state.stat.modified.saturating_sub(COPY_SLACK));
            }
        }
        let oldest = missing
            .iter()
            .filter_map(|id| self.table.streams.get(id))
            .map(|stream| stream.state.stat.modified);
        let oldest = oldest.min().unwrap_or_default().saturating_sub(TIME_SLACK);

        let lengths: BTreeSet<_> =
            first_lines.iter().chain(&heads).map(|sample| sample.len as usize).collect();

        for at in 0..self.strays.len() {
            let stray = &self.strays[at];
            if !stray.is_removed {
                index.by_path.insert(stray.path.clone(), at);
            }
            if let Some(Match { label, .. }) = &stray.matched {
                index.by_label.insert(label.as_ref().unwrap_or(&stray.path).clone(), at);
            }
            if is_compressed_name(&stray.path) {
                index.being_compressed.insert(unpacked_path(&stray.path).to_owned());
            }
            let family = self.families.of_stray(stray);
            let is_related = family.is_some_and(|family| {
                homes.contains(&family.home)
                    && (stray.stat.modified >= oldest || !family.is_history(&stray.path, &stray.stat))
            });
            let is_asked_for = stray.matched.is_some() || stray.held.is_some();
            if !(is_related || (family.is_none() && (is_asked_for || stray.stat.modified >= searched_from))) {
                continue;
            }
            let home = family.map(|family| family.home.clone());
            let starts: Vec<_> = match self.strays[at].opening() {
                Ok(Opening { start, bytes }) => {
                    lengths.range(..=bytes.len()).map(|len| Sample::of(*start, &bytes[..*len])).collect()
                }
                Err(cause) => {
                    // Otherwise it may be anyone's file.
                    if is_related || self.strays[at].matched.is_some() {
                        self.postpone(at, &cause);
                    }
                    continue;
                }
            };
            for start in starts {
                if home.is_none() && heads.contains(&start) {
                    index.by_head.entry(start).or_default().push(at);
                }
                match &home {
                    _ if !first_lines.contains(&start) => {}
                    Some(home) => index.by_home.entry((home.clone(), start)).or_default().push(at),
                    None => {
                        for word in words(&self.strays[at].path) {
                            index.by_word.entry((word.to_vec(), start)).or_default().push(at);
                        }
                    }
                }
            }
        }
        index
    }

    /// Whether a stray that starts like a stream without a file can have been made from it.
    pub(super) fn may_descend(&self, stream: &Stream, stray: &Stray) -> bool {
        let state = &stream.state;
        // Another log's files are never on offer, though they may well start alike.
        if let Some(family) = self.families.of_stray(stray) {
            let is_new_generation = stray.was_rotated_from(&state.home)
                && state.path != state.home
                && state.stat.id.born <= stray.stat.id.born;
            let is_being_written = *stray.path == *family.home && !stray.is_removed;
            return family.home == state.home && !is_new_generation && !is_being_written;
        }
        // Nobody has asked for this file, and all that it shares with the stream may be a header.
        let is_asked_for = stray.matched.is_some() || stray.origin().is_some();
        if !is_asked_for && !state.head.is_distinctive() && !stray.starts_with_time() {
            let has_rotated_name =
                stray.is_named_for(state) && stray.path.file_name() != state.home.file_name();
            let is_new = stray.stat.id.born.is_none_or(|born| born >= state.stat.modified);
            // A file that was deleted while it was open has shown all that it held.
            let is_too_long = stream.deleted_at.is_some()
                && stray.stat.size > state.length
                && !is_compressed_name(&stray.path);
            if !has_rotated_name || !is_new || is_too_long {
                return false;
            }
        }
        let is_in_reach = stray.is_near(state) || stray.matched.is_some();
        if is_in_reach && stray.is_named_for(state) {
            return true;
        }
        // Under an unrelated name, the same content can also be another job's output.
        let was_there_in_time = stream.deleted_at.is_none_or(|deleted| stray.stat.begun() <= deleted);
        let is_rotation_likely =
            stray.is_near(state) && (state.overwritten || is_compressed_name(&stray.path));
        self.is_searching(stream)
            && (is_rotation_likely || (is_in_reach && was_there_in_time && state.head.is_distinctive()))
    }

    /// Returns whether the stream took the stray. A successor is the file at the path where the log is written.
    fn offer_stray(&mut self, id: StreamId, stray: usize, is_successor: bool) -> bool {
        if self.strays[stray].fate != Fate::Open {
            return false;
        }
        self.try_stray(id, stray, is_successor).unwrap_or_else(|cause| {
            self.postpone(stray, &cause);
            false
        })
    }

    fn try_stray(&mut self, id: StreamId, at: usize, is_successor: bool) -> io::Result<bool> {
        let (Some(stream), stray) = (self.table.streams.get_mut(&id), &self.strays[at]) else {
            return Ok(false);
        };
        let (mut content, stat) = stray.open()?;
        let was_seen_before = self.before.undecided.contains_key(&stray.path)
            || stray.origin().is_some_and(|origin| *origin.path == *stream.state.home);
        let mut kin = kin(stream, &mut content, &stat)?;
        let length = if kin == Kin::Stranger { 0 } else { content.length(&stat)? };
        // A copy that went on after it was noted may hold lines that its original no longer has.
        if matches!(stream.state.role, Role::CopyOf(_)) && length != stream.state.length {
            return Ok(false);
        }
        // What is only remembered must not take a copy of the generation that is being written.
        if stream.state.role == Role::Gone
            && kin != Kin::Stranger
            && let Ok((mut live, _)) = Content::open(&stream.state.home)
            && starts_with(&mut live, &mut content, &stat)?
        {
            return Ok(false);
        }
        let is_in_place = is_successor || (*stray.path == *stream.state.path && !stray.is_removed);
        if let Some(held) = stream.content.as_mut().filter(|_| kin == Kin::Heir) {
            let held_stat = held.stat()?;
            // A deleted file that is still open may still be written, so a mere copy cannot stand in for it.
            if !is_in_place && length <= held.length(&held_stat)? {
                if starts_with(held, &mut content, &stat)? {
                    self.families.note_scheme(&stream.state.home, &stray.path);
                    self.strays[at].copy_of = Some(id);
                }
                return Ok(false);
            }
            if !starts_with(&mut content, held, &held_stat)? {
                return Ok(false);
            }
        }
        // The file that is written next must show every mark, since its length proves nothing.
        if is_successor && length < stream.state.witness.end().max(stream.state.head.whole.end()) {
            kin = Kin::Stranger;
        }
        match kin {
            Kin::Heir => {
                self.take_stray(id, at, content, stat, length);
                return Ok(true);
            }
            Kin::EarlyCopy
                if !is_successor && is_early_copy(stream, &mut content, &stat, was_seen_before)? =>
            {
                stream.beyond = Beyond::Nothing;
                self.strays[at].copy_of = Some(id);
            }
            // It is being overwritten from its start, as by `rsync --inplace`, and still ends with the old lines.
            _ if is_successor
                && stream.state.overwritten
                && stream.state.tail.start > 0
                && !stream.state.tail.is_empty()
                && content.holds(stream.state.tail)? =>
            {
                self.strays[at].refill = Some(REFILL);
            }
            _ if (is_successor || stream.is_orphan()) && may_become_heir(stream, &mut content, &stat)? => {
                let (is_distinctive, has_writer) =
                    (stream.state.head.is_distinctive(), content.writers() != Writers::No);
                if has_writer && (stat.size > BANNER_BYTES || (is_distinctive && !is_successor)) {
                    self.strays[at].refill = Some(LONG_REFILL);
                } else if has_writer || is_distinctive || is_successor {
                    self.strays[at].refill.get_or_insert(REFILL);
                }
            }
            _ => {}
        }
        Ok(false)
    }

    fn take_stray(&mut self, id: StreamId, at: usize, content: Content, stat: Stat, length: u64) {
        let stray = &mut self.strays[at];
        stray.fate = Fate::Taken;
        let (path, matched, is_removed) = (stray.path.clone(), stray.matched.clone(), stray.is_removed);
        self.move_to(id, &path, stat, length, matched);
        let Some(stream) = self.table.streams.get_mut(&id) else { return };
        if is_removed && stream.is_read() {
            (stream.whereabouts, stream.ahead_until) = (Whereabouts::Missing(self.now), u64::MAX);
            stream.active_at = self.now;
            self.table.hold(id, content, self.config.max_open_files);
        } else if is_removed {
            stream.whereabouts = Whereabouts::Missing(self.now);
        }
    }

    /// Returns whether the stream took the file of a copy that was noted earlier.
    fn offer_copy(&mut self, id: StreamId, copy_id: StreamId) -> bool {
        let (Some(stream), Some(copy)) = (self.table.streams.get(&id), self.table.streams.get(&copy_id))
        else {
            return false;
        };
        let (path, length) = (copy.state.path.clone(), copy.state.length);
        let label = Some(copy.state.label.to_path_buf());
        let matched = copy.group.filter(|_| copy.is_matched).map(|group| Match { group, label });
        let judge = |(mut content, stat): (Content, Stat)| {
            // Only a finished copy may be taken; one that was noted half-made is judged afresh first.
            let is_same = stat.is_unwritten_since(&copy.state.stat);
            Ok((is_same.then_some(kin(stream, &mut content, &stat)?), stat))
        };
        match open_seen(&path, copy.state.stat).and_then(judge) {
            Ok((Some(Kin::Heir), stat)) => {
                self.table.retire(copy_id);
                self.move_to(id, &path, stat, length, matched);
                return true;
            }
            Ok((Some(_), _)) => {
                // The copy holds nothing unread, and shows that this was a rotation.
                if let Some(stream) = self.table.streams.get_mut(&id) {
                    stream.beyond = Beyond::Nothing;
                }
            }
            Ok((None, _)) => self.suspect(copy_id),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => self.suspect(copy_id),
            Err(cause) => self.trouble(&path, &cause),
        }
        false
    }

    fn move_to(&mut self, id: StreamId, path: &Path, stat: Stat, length: u64, matched: Option<Match>) {
        let truncated = self.table.streams.get(&id).filter(|stream| stream.state.overwritten);
        if let Some(stream) = truncated.filter(|stream| length < stream.state.length) {
            self.report_loss(stream, stream.state.length - length);
        }
        self.table.close(id);
        let Some(stream) = self.table.streams.get_mut(&id) else { return };
        let state = &mut stream.state;
        if length < state.head.whole.end() {
            state.head.whole = state.head.first_line;
        }
        if state.role == Role::Gone {
            state.role = Role::Followed;
        }
        (state.stat, state.length, state.witness) = (stat, length, Sample::default());
        // The copy of a truncated file is a rotation, whatever it is called.
        if std::mem::take(&mut state.overwritten) && *state.home != *path {
            self.truncated.insert(std::mem::replace(&mut state.path, path.into()), id);
            stream.active_at = self.now;
        }
        state.cut.take_if(|cut| *cut > length);
        (stream.unsaved, stream.beyond, stream.stop_at) = (true, Beyond::Unknown, None);
        stream.ahead_until = if *state.home == *path { 0 } else { length };
        self.settle(id, path, matched);
        self.stirred.push(id);
        if let Some(stream) = self.table.streams.get(&id) {
            self.families.note_name(stream);
        }
    }
}

/// Whether a file that starts like the stream, and ends before its position, is a copy of it. It could also be
/// another generation with the same banner, if it was seen as the log or has been waiting to be judged.
fn is_early_copy(
    stream: &mut Stream,
    content: &mut Content,
    stat: &Stat,
    was_seen_before: bool,
) -> io::Result<bool> {
    match &mut stream.content {
        Some(held) => starts_with(held, content, stat),
        None => Ok(stream.state.head.is_distinctive() || (stream.state.overwritten && !was_seen_before)),
    }
}
