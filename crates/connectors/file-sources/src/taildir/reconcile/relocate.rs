//! Step 2: moving a stream that has lost its file to a *replacement*, which is a file with the same content.

use std::cmp::Reverse;
use std::io;
use std::path::Path;
use std::time::Duration;

use super::Scan;
use super::candidates::{Candidate, Index};
use super::compare::{Likeness, likeness, may_become_replacement, starts_with};
use super::losses::report_loss;
use super::stray::{Decision, LONG_WAIT, LONGEST_WAIT, Stray, Wait, open_seen};
use crate::taildir::content::{Content, Stat};
use crate::taildir::reading::BANNER_BYTES;
use crate::taildir::state::{Role, StreamId};
use crate::taildir::stream::Stream;
use crate::taildir::survey::Match;
use crate::writers::Writers;

/// How long a file that is shorter than a stream's content may take to catch up with it.
const REFILL: Wait = Wait { silence: Duration::from_secs(2), total: Duration::from_secs(30) };
/// The same if it is hardly a new generation with the old banner, and may still have its writer.
const LONG_REFILL: Wait = Wait { silence: LONG_WAIT, total: LONGEST_WAIT };

impl Scan<'_> {
    pub(super) fn relocate(&mut self) {
        let mut missing = Vec::new();
        for (id, stream) in self.table.streams.iter_mut().filter(|(_, stream)| stream.is_missing()) {
            if stream.content.is_some() {
                // The deleted file may hold more than had been seen of it. If this fails, so does its next turn.
                let _ = stream
                    .with_content(true, |stream, open, _| stream.with_longer_head(open, |_, _| Ok(Some(()))));
            }
            missing.push(*id);
        }
        if missing.is_empty() {
            return;
        }
        // A stream that has read little would fit many files, so those with more evidence choose first.
        missing.sort_by_cached_key(|id| {
            let Stream { state, position, .. } = self.table.streams.get(id)?;
            let is_copy = matches!(state.role, Role::CopyOf(_));
            Some((state.role == Role::Gone, is_copy, Reverse(*position), state.stat.modified))
        });
        let index = self.index(&missing);
        for id in missing {
            // A replacement that has itself been deleted, as by gzip, may have a replacement in turn.
            while self.table.streams.get(&id).is_some_and(Stream::is_missing) {
                if !self.find_replacement(id, &index) {
                    break;
                }
            }
        }
        // Only now, since a file that may become one stream's replacement can be another's already.
        for at in 0..self.strays.len() {
            if let Stray { decision: Decision::Open, copy_of: None, refill: Some(wait), .. } = self.strays[at]
                && self.wait_for(at, wait)
            {
                self.unreadable.push(self.strays[at].path.clone());
            }
        }
    }

    /// Returns whether the stream has moved.
    fn find_replacement(&mut self, id: StreamId, index: &Index) -> bool {
        for candidate in self.candidates_for(id, index) {
            let has_moved = match candidate {
                Candidate::Copy(copy) => self.offer_copy(id, copy),
                Candidate::Stray(at) | Candidate::Successor(at) => {
                    let is_successor = matches!(candidate, Candidate::Successor(_));
                    self.offer_stray(id, at, is_successor).unwrap_or_else(|cause| {
                        self.postpone(at, &cause);
                        false
                    })
                }
            };
            if has_moved {
                return true;
            }
        }
        false
    }

    /// Returns whether the stream took the stray. If not, the stray may be noted as its copy, or as one to wait for.
    fn offer_stray(&mut self, id: StreamId, at: usize, is_successor: bool) -> io::Result<bool> {
        let Some(stream) = self.table.streams.get_mut(&id) else { return Ok(false) };
        let stray = &mut self.strays[at];
        if stray.decision != Decision::Open {
            return Ok(false);
        }
        let (mut content, stat) = stray.open()?;
        let likeness = likeness(stream, &mut content, &stat)?;
        let length = if likeness == Likeness::Unrelated { 0 } else { content.length(&stat)? };
        // A copy that went on after it was noted may hold lines that its original no longer has.
        if matches!(stream.state.role, Role::CopyOf(_)) && length != stream.state.length {
            return Ok(false);
        }
        // What is only remembered must not take a copy of the generation that is being written.
        if stream.state.role == Role::Gone
            && likeness != Likeness::Unrelated
            && let Ok((mut live, _)) = Content::open(&stream.state.home)
            && starts_with(&mut live, &mut content, &stat)?
        {
            return Ok(false);
        }
        if likeness == Likeness::Replacement
            && let Some(deleted) = &mut stream.content
        {
            let deleted_stat = deleted.stat()?;
            // A deleted file that is still open may still be written, so a mere copy cannot stand in for it.
            let is_in_place = is_successor || stray.is_at(&stream.state.path);
            if !is_in_place && length <= deleted.length(&deleted_stat)? {
                if starts_with(deleted, &mut content, &stat)? {
                    self.logs.note_scheme(&stream.state.home, &stray.path);
                    stray.copy_of = Some(id);
                }
                return Ok(false);
            }
            // Moving to a file that lacks the end of the deleted one would lose those lines.
            if !starts_with(&mut content, deleted, &deleted_stat)? {
                return Ok(false);
            }
        }
        // The next generation may start with the same banner, so a successor must show every sample.
        let shows_all = length >= stream.state.lookahead.end().max(stream.state.head.whole.end());
        if likeness == Likeness::Replacement && (shows_all || !is_successor) {
            self.take_stray(id, at, content, stat, length);
            return Ok(true);
        }
        if likeness == Likeness::EarlyCopy && !is_successor {
            // It could also be another generation with the same banner, if it was seen as the log or has been
            // waiting to be judged.
            let was_seen =
                self.before.undecided.contains_key(&stray.path) || stray.was_at(&stream.state.home);
            let is_copy = match &mut stream.content {
                Some(deleted) => starts_with(deleted, &mut content, &stat)?,
                None => stream.state.head.is_distinctive() || (stream.state.overwritten && !was_seen),
            };
            if is_copy {
                // The copy holds nothing unread, and shows that this was a rotation.
                stream.seen_to_end();
                stray.copy_of = Some(id);
                return Ok(false);
            }
        }
        note_refill(stray, stream, &mut content, &stat, is_successor)?;
        Ok(false)
    }

    fn take_stray(&mut self, id: StreamId, at: usize, content: Content, stat: Stat, length: u64) {
        self.strays[at].decision = Decision::Done;
        let Stray { path, matched, .. } = &self.strays[at];
        self.move_to(id, &path.clone(), stat, length, matched.clone());
        // The replacement has left the folders too, so its descriptor is the only way to it.
        if self.strays[at].is_removed
            && let Some(stream) = self.table.streams.get_mut(&id)
        {
            stream.lose_file(self.now);
            if stream.is_read() {
                stream.active_at = self.now;
                self.table.hold(id, content);
            }
        }
    }

    /// Returns whether the stream took the file of a copy that was noted earlier, as when logrotate's copy and
    /// its truncation fall into different scans.
    fn offer_copy(&mut self, id: StreamId, copy_id: StreamId) -> bool {
        let Some(stream) = self.table.streams.get(&id) else { return false };
        let Some(copy) = self.table.streams.get(&copy_id) else { return false };
        let (path, length) = (copy.state.path.clone(), copy.state.length);
        let compared = open_seen(&path, copy.state.stat)
            .and_then(|(mut content, stat)| Ok((likeness(stream, &mut content, &stat)?, stat)));
        match compared {
            // Only a finished copy may be taken; one that was noted half-made is judged afresh first.
            Ok((_, stat)) if !stat.is_unwritten_since(&copy.state.stat) => self.suspect(copy_id),
            Ok((Likeness::Replacement, stat)) => {
                let group = if copy.is_matched { copy.group } else { None };
                let matched = group.map(|group| Match { group, label: Some(copy.state.label.to_path_buf()) });
                self.table.retire(copy_id);
                self.move_to(id, &path, stat, length, matched);
                return true;
            }
            // The copy holds nothing unread, and shows that this was a rotation.
            Ok(_) => drop(self.table.streams.entry(id).and_modify(Stream::seen_to_end)),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => self.suspect(copy_id),
            Err(cause) => self.note_error(&path, &cause),
        }
        false
    }

    fn move_to(&mut self, id: StreamId, path: &Path, stat: Stat, length: u64, matched: Option<Match>) {
        self.table.close(id);
        let Some(stream) = self.table.streams.get_mut(&id) else { return };
        if stream.state.overwritten {
            // These bytes were written between logrotate's copy and its truncation.
            if length < stream.state.length {
                report_loss(&self.context.tally, stream, stream.state.length - length);
            }
            // The copy of a truncated file is a rotation, whatever it is called, so the log's home stays.
            if *stream.state.home != *path {
                self.truncated.insert(std::mem::replace(&mut stream.state.path, path.into()), id);
                stream.active_at = self.now;
            }
        }
        stream.change_file(path, stat, length);
        self.settle(id, path, matched);
        self.changed.push(id);
        if let Some(stream) = self.table.streams.get(&id) {
            self.logs.note_name(stream);
        }
    }
}

/// Has the scan wait for a stray that may be growing into the stream's replacement. Adopting it as a new
/// generation would repeat every line.
fn note_refill(
    stray: &mut Stray,
    stream: &Stream,
    content: &mut Content,
    stat: &Stat,
    is_successor: bool,
) -> io::Result<()> {
    let state = &stream.state;
    let tail_is_past_start = state.tail.start > 0 && !state.tail.is_empty();
    if is_successor && state.overwritten && tail_is_past_start && content.holds(state.tail)? {
        // It is being overwritten from its start, as by `rsync --inplace`, and still ends with the old lines.
        stray.refill = Some(REFILL);
    } else if (is_successor || stream.is_orphan()) && may_become_replacement(stream, content, stat)? {
        // It is being copied back, or it is the next generation and has only its banner so far. That must not
        // wait long, so the long wait needs more than a banner in common.
        let is_distinctive = state.head.is_distinctive();
        let is_more_than_banner = stat.size > BANNER_BYTES || (is_distinctive && !is_successor);
        let may_have_writer = content.writers() != Writers::No;
        if may_have_writer && is_more_than_banner {
            stray.refill = Some(LONG_REFILL);
        } else if may_have_writer || is_distinctive || is_successor {
            stray.refill.get_or_insert(REFILL);
        }
    }
    Ok(())
}
