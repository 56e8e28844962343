//! Which files are offered to a stream that has lost its own, and in what order.
//!
//! Thousands of streams may lose their files at once, as in a restore. So the strays are indexed by how they
//! start, and each stream is compared only with the few that start as it does.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::logs::Log;
use super::stray::{Decision, Stray};
use super::{Scan, TIME_SLACK};
use crate::taildir::content::{Opening, Sample};
use crate::taildir::rotation::{is_compressed_name, unpacked_path, words};
use crate::taildir::state::{Role, StreamId};
use crate::taildir::stream::{Presence, Stream};
use crate::taildir::survey::Match;

/// How many nanoseconds before a stream's last known write a copy of it may have been finished.
const COPY_SLACK: i64 = 60_000_000_000;
/// How many files of no known log are offered to a stream, by each kind of likeness. Thousands may start alike.
const UNRELATED_MAX: usize = 16;

/// A file that may hold a stream's content.
#[derive(Clone, Copy)]
pub enum Candidate {
    /// The stray at the path where the log is written. Unless it was restored, it is the next generation.
    Successor(usize),
    /// Any other stray.
    Stray(usize),
    /// The file of this stream, which an earlier scan has found to be a copy.
    Copy(StreamId),
}

/// The files by what could connect them with a stream. Strays are given by their places in the scan's list.
#[derive(Default)]
pub struct Index {
    by_path: HashMap<PathBuf, usize>,
    by_label: HashMap<PathBuf, usize>,
    /// The strays of a known log, by its home and by the first line of a stream that has lost its file.
    by_home: HashMap<(Arc<Path>, Sample), Vec<usize>>,
    /// The others, by such a first line and each word of their names.
    by_word: HashMap<(Vec<u8>, Sample), Vec<usize>>,
    /// The others again, by the whole head of such a stream.
    by_head: HashMap<Sample, Vec<usize>>,
    /// The paths that compressed strays would have if they were unpacked.
    being_compressed: HashSet<PathBuf>,
    /// Each stream's known copies, longest first.
    copies: HashMap<StreamId, BTreeSet<(Reverse<u64>, StreamId)>>,
    /// The first lines and the heads that the streams without a file look for, and the lengths of both.
    first_lines: HashSet<Sample>,
    heads: HashSet<Sample>,
    lengths: BTreeSet<usize>,
}

impl Scan<'_> {
    /// The files to offer to a stream, likeliest first.
    pub(super) fn candidates_for(&self, id: StreamId, index: &Index) -> Vec<Candidate> {
        let Some(stream) = self.table.streams.get(&id) else { return Vec::new() };
        let state = &stream.state;
        // If a later generation has just been truncated there, that file does not follow this one.
        let is_latest =
            state.role != Role::Gone && self.truncated.get(&state.home).is_none_or(|later| *later == id);
        let mut successor = None;
        if state.path == state.home && is_latest {
            // Behind a link, "the same path" may lead to another folder now.
            successor = index.by_label.get(&*state.label).or(index.by_path.get(&*state.path)).copied();
        }

        let first_line = state.head.first_line;
        let word = words(&state.home).next().unwrap_or_default().to_vec();
        let mut alike = index.by_home.get(&(state.home.clone(), first_line)).cloned().unwrap_or_default();
        for unrelated in [index.by_word.get(&(word, first_line)), index.by_head.get(&state.head.whole)] {
            let free =
                unrelated.into_iter().flatten().filter(|at| self.strays[**at].decision == Decision::Open);
            alike.extend(free.take(UNRELATED_MAX));
        }
        alike.retain(|at| Some(*at) != successor && self.may_be_made_from(stream, &self.strays[*at]));
        // A file in the same place is the likeliest. After that, the generation is the oldest of those alike.
        alike.sort_by_key(|at| (!self.strays[*at].is_at(&state.path), self.strays[*at].stat.modified, *at));
        alike.dedup();

        // Truncating and compressing leave the content in a rotation. Otherwise a new inode means that the
        // files were restored, and the content is likeliest to be where it was.
        let (rotations, others): (Vec<_>, Vec<_>) = alike.into_iter().partition(|at| {
            let path = &self.strays[*at].path;
            let is_compressed = is_compressed_name(path) || index.being_compressed.contains(path);
            stream.is_orphan() && (state.overwritten || is_compressed)
        });
        let mut candidates: Vec<_> = rotations.into_iter().map(Candidate::Stray).collect();
        if !state.overwritten {
            candidates.extend(successor.map(Candidate::Successor));
        }
        candidates.extend(others.into_iter().map(Candidate::Stray));
        // A deleted file that is still open is better than its copy, since it may still be written.
        if stream.is_orphan() {
            let copies = index.copies.get(&id).into_iter().flatten();
            candidates.extend(copies.map(|(_, copy)| Candidate::Copy(*copy)));
        }
        if state.overwritten {
            candidates.extend(successor.map(Candidate::Successor));
        }
        candidates
    }

    /// Whether a stray that starts like a stream without a file can have been made from it.
    pub(super) fn may_be_made_from(&self, stream: &Stream, stray: &Stray) -> bool {
        let state = &stream.state;
        // Another log's files are never on offer, though they may well start alike. Nor are later generations
        // of this log, which start with the same banner.
        if let Some(log) = self.logs.of_stray(stray) {
            let is_later_generation = stray.was_rotated_from(&state.home)
                && state.path != state.home
                && state.stat.id.born <= stray.stat.id.born;
            return log.home == state.home && !is_later_generation && !stray.is_at(&log.home);
        }
        let Presence::Missing { deleted_at, .. } = stream.presence() else { return false };
        let is_compressed = is_compressed_name(&stray.path);
        // Nobody has asked for this file, and all that it shares with the stream may be a banner. Moving to it
        // would ship another program's lines, so its name, its age and its size must all fit.
        if !stray.is_asked_for() && !state.head.is_distinctive() && !stray.starts_with_time() {
            let has_rotated_name =
                stray.is_named_for(state) && stray.path.file_name() != state.home.file_name();
            let is_new = stray.stat.id.born.is_none_or(|born| born >= state.stat.modified);
            // A file that was deleted while it was open has shown all that it held.
            let is_too_long = deleted_at.is_some() && stray.stat.size > state.length && !is_compressed;
            if !has_rotated_name || !is_new || is_too_long {
                return false;
            }
        }
        let is_in_reach = stray.is_near(state) || stray.matched.is_some();
        if is_in_reach && stray.is_named_for(state) {
            return true;
        }
        // Under an unrelated name, the same content can also be another job's output. It counts only just after
        // the stream has lost its file: as `copytruncate` and gzip leave it, or as a move to another volume does.
        let is_rotation = stray.is_near(state) && (state.overwritten || is_compressed);
        let was_there_in_time = deleted_at.is_none_or(|deleted| stray.stat.begun() <= deleted);
        let is_move = is_in_reach && was_there_in_time && state.head.is_distinctive();
        self.is_searching(stream) && (is_rotation || is_move)
    }

    /// Indexes the files for the sake of these streams.
    pub(super) fn index(&mut self, missing: &[StreamId]) -> Index {
        let mut index = Index::default();
        let mut homes = HashSet::new();
        // The file times before which a log's history, and a file of no known log, cannot hold what is sought.
        let (mut history_from, mut unrelated_from) = (i64::MAX, i64::MAX);
        for (_, stream @ Stream { state, .. }) in self.table.among(missing) {
            homes.insert(state.home.clone());
            if !state.head.first_line.is_empty() {
                index.heads.insert(state.head.whole);
                index.first_lines.insert(state.head.first_line);
                index.lengths.extend([state.head.whole.len as usize, state.head.first_line.len as usize]);
            }
            history_from = history_from.min(state.stat.modified.saturating_sub(TIME_SLACK));
            if self.is_searching(stream) {
                unrelated_from = unrelated_from.min(state.stat.modified.saturating_sub(COPY_SLACK));
            }
        }

        for (id, stream) in self.table.present() {
            if let Role::CopyOf(original) = stream.state.role {
                index.copies.entry(original).or_default().insert((Reverse(stream.position), id));
            }
        }
        for at in 0..self.strays.len() {
            let stray = &self.strays[at];
            index.add_names(at, stray);
            let log = self.logs.of_stray(stray);
            let Stray { path, stat, matched, held, .. } = stray;
            let is_too_old = |log: &Log| stat.modified < history_from && log.is_history(path, stat);
            let is_worth_opening = match log {
                Some(log) => homes.contains(&log.home) && !is_too_old(log),
                None => matched.is_some() || held.is_some() || stat.modified >= unrelated_from,
            };
            if !is_worth_opening {
                continue;
            }
            let home = log.map(|log| log.home.clone());
            let path = path.clone();
            // Any other file may be anyone's, so an error in it is not reported.
            let is_ours = home.is_some() || matched.is_some();
            match self.strays[at].opening() {
                Ok(opening) => index.add_content(at, &path, home, opening),
                Err(cause) if is_ours => self.postpone(at, &cause),
                Err(_) => {}
            }
        }
        index
    }
}

impl Index {
    fn add_names(&mut self, at: usize, stray: &Stray) {
        if !stray.is_removed {
            self.by_path.insert(stray.path.clone(), at);
        }
        if let Some(Match { label, .. }) = &stray.matched {
            self.by_label.insert(label.as_ref().unwrap_or(&stray.path).clone(), at);
        }
        if is_compressed_name(&stray.path) {
            self.being_compressed.insert(unpacked_path(&stray.path).to_owned());
        }
    }

    fn add_content(&mut self, at: usize, path: &Path, home: Option<Arc<Path>>, file: &Opening) {
        for len in self.lengths.range(..=file.bytes.len()) {
            let start = Sample::of(file.start, &file.bytes[..*len]);
            if home.is_none() && self.heads.contains(&start) {
                self.by_head.entry(start).or_default().push(at);
            }
            if !self.first_lines.contains(&start) {
                continue;
            }
            if let Some(home) = &home {
                self.by_home.entry((home.clone(), start)).or_default().push(at);
            } else {
                for word in words(path) {
                    self.by_word.entry((word.to_vec(), start)).or_default().push(at);
                }
            }
        }
    }
}
