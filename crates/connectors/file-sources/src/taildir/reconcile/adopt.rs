//! Step 3: giving a stream to each file that still has none, as a generation to read, a copy or history.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64;

use super::copies::{ByFirstLine, NewFile, Verdict};
use super::logs::{Log, fits_gap};
use super::stray::{Decision, Wait};
use super::{Scan, ScanKind};
use crate::taildir::content::{Content, Head, Sample, Stat, file_time_now};
use crate::taildir::framing::Seam;
use crate::taildir::rotation::{is_compressed_name, outline, unpacked_path};
use crate::taildir::state::{Gap, Generation, Role, State, StreamId};
use crate::taildir::stream::Stream;
use crate::taildir::survey::Match;
use crate::writers::Writers;

/// How long a new file may take to get a first line, which shows whether it is a copy. Until then it has no event.
const FIRST_LINE_WAIT: Duration = Duration::from_secs(5);

/// The order in which strays are judged. A log comes before its rotations, which are known by its name, and a
/// file before a shorter copy of it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    AtHome,
    Matched,
    OnceMatched,
    Other,
    Removed { size: Reverse<u64> },
}

impl Scan<'_> {
    pub(super) fn adopt(&mut self) {
        let mut has_new_log = false;
        for id in &self.changed {
            // A log that has moved to a new home may find files there that are named like its rotations.
            // They are history.
            if let Some(stream) = self.table.streams.get_mut(id)
                && self.logs.at(&stream.state.home).is_none()
            {
                stream.state.generation.floor = file_time_now();
                has_new_log = true;
                self.logs.add(*id, stream, true);
            }
        }
        let mut by_first_line = ByFirstLine::default();
        let mut generations = HashMap::<Arc<Path>, Vec<StreamId>>::new();
        for at in self.order_of_strays() {
            let adopted = self.adopt_stray(at, &mut by_first_line).unwrap_or_else(|cause| {
                self.postpone(at, &cause);
                None
            });
            let Some((id, stream)) = self.table.among(&adopted).next() else { continue };
            let (stray, home) = (&mut self.strays[at], &stream.state.home);
            stray.decision = Decision::Done;
            has_new_log |= self.logs.at(home).is_none();
            self.logs.add(id, stream, true);
            by_first_line.add(id, stream);
            if stream.state.role == Role::Followed {
                generations.entry(home.clone()).or_default().push(id);
                if stray.was_rotated_from(home) {
                    self.watched.insert(id);
                }
                if !stream.is_live() && !stray.was_at(home) {
                    *self.recovered.entry(home.clone()).or_default() += 1;
                }
            }
        }
        for (home, new) in generations {
            self.number_generations(&home, new);
        }
        if has_new_log {
            self.merge_logs();
        }
    }

    /// Plain files come before compressed ones, which may have been made from them.
    fn order_of_strays(&self) -> Vec<usize> {
        let mut order: Vec<_> =
            (0..self.strays.len()).filter(|at| self.strays[*at].decision == Decision::Open).collect();
        order.sort_by_cached_key(|at| {
            let stray = &self.strays[*at];
            let rank = match stray {
                _ if stray.is_removed => Rank::Removed { size: Reverse(stray.stat.size) },
                _ if self.logs.at(&stray.path).is_some() => Rank::AtHome,
                _ if stray.matched.is_some() => Rank::Matched,
                _ if stray.once_matched.is_some() => Rank::OnceMatched,
                _ => Rank::Other,
            };
            (is_compressed_name(&stray.path), rank, stray.path.as_os_str().len())
        });
        order
    }

    /// Returns the stray's new stream, unless it is of no interest or is left for later.
    fn adopt_stray(&mut self, at: usize, by_first_line: &mut ByFirstLine) -> io::Result<Option<StreamId>> {
        let stray = &self.strays[at];
        let is_asked_for = stray.is_asked_for();
        let log = stray.copy_of.and_then(|original| self.log_of(original));
        let log = log.or_else(|| self.logs.of_stray(stray)).cloned();
        let is_history = log.as_ref().is_some_and(|log| log.is_history(&stray.path, &stray.stat));
        // Old plain files get a stream, as they may yet be compressed into a file that looks new.
        let is_compressed_history = is_history && is_compressed_name(&stray.path);
        if !is_asked_for && (log.is_none() || is_compressed_history) {
            return Ok(None);
        }
        let (mut content, stat) = stray.open()?;
        let opening = content.opening()?;
        // A copy that has grown since step 2 may by now show that it replaces a stream's file.
        if stray.was_offered_without(&opening) && self.logs.at(&stray.path).is_none() {
            self.leave(at);
            self.outcome.scan_by(self.now);
            return Ok(None);
        }
        let mut file = NewFile { at, content, stat, opening, log };
        if self.leave_if_too_short(&file) {
            return Ok(None);
        }
        let role = match self.find_original(&mut file, by_first_line)? {
            Verdict::Later => return Ok(None),
            Verdict::CopyOf(original) => {
                file.log = self.log_of(original).cloned();
                Role::CopyOf(original)
            }
            Verdict::Original if is_asked_for || (!is_history && self.is_unseen(&file)) => Role::Followed,
            Verdict::Original => Role::Old,
        };
        let stray = &self.strays[at];
        // Only its lines are a reason to remember a file that is gone.
        if stray.is_removed && role != Role::Followed {
            return Ok(None);
        }
        let log = file.log.or_else(|| self.log_of_origin(at));
        let length = file.content.length(&stat)?;
        let is_newly_named =
            matches!(self.kind, ScanKind::Redirected) && log.as_ref().is_none_or(|log| log.is_new);
        let position = match role {
            // `skipToEnd` and `tail -n` apply only to the files that are there when they are first asked for.
            Role::Followed if self.is_first_start() || is_newly_named => {
                let encoding = file.content.encoding(self.config.framing.charset)?;
                self.config.begin.offset(&mut file.content, length, encoding)?
            }
            Role::Followed => 0,
            _ => length,
        };
        let state = State { role, ..self.new_state(&stray.path, stat, stray.matched.as_ref(), log.as_ref()) };
        let matched = stray.matched.clone();
        self.add(state, file.content, position, matched.as_ref(), log.as_ref(), stray.is_removed).map(Some)
    }

    fn log_of(&self, id: StreamId) -> Option<&Log> {
        self.logs.at(&self.table.streams.get(&id)?.state.home)
    }

    /// Leaves a file for later, and returns true, if it holds too little to tell whether it is becoming a copy.
    /// `cp` and `gzip` make an empty file first, which would pass for a new generation.
    fn leave_if_too_short(&mut self, file: &NewFile) -> bool {
        let stray = &self.strays[file.at];
        let is_log = file.home().is_some_and(|home| *stray.path == *home || stray.was_rotated_from(home));
        let is_empty_rotation = file.log.is_some() && !is_log && file.opening.bytes.is_empty();
        if stray.is_barely_begun(&file.content) || is_empty_rotation {
            // One that has been deleted will get no longer.
            if stray.is_removed {
                self.strays[file.at].decision = Decision::Done;
            } else {
                self.leave(file.at);
            }
            return true;
        }
        let is_long_enough = file.opening.has_first_line() || file.content.is_compressed();
        // No tool makes a link to a copy.
        let label = stray.matched.as_ref().and_then(|matched| matched.label.as_deref());
        if is_log || is_long_enough || self.is_first_start() || label.is_some_and(Path::is_symlink) {
            return false;
        }
        // A finishing source does not wait, so it leaves what is still being written to its next run.
        if self.context.until_idle && file.content.writers() == Writers::Yes {
            self.leave(file.at);
            return true;
        }
        self.wait_for(file.at, Wait::at_most(FIRST_LINE_WAIT.min(self.config.idle_timeout)))
    }

    /// Whether a file that no pattern matches is a generation that came and went between two looks.
    fn is_unseen(&self, file: &NewFile) -> bool {
        let Some(log) = &file.log else { return false };
        if self.is_first_start() || !self.config.read_unseen_rotations {
            return false;
        }
        // While `gunzip` unpacks history in place, the file's time is that of the unpacking.
        let path = self.strays[file.at].path.as_os_str();
        let is_unpacked_history = self.strays.iter().any(|packed| {
            packed.path.as_os_str().len() > path.len()
                && unpacked_path(&packed.path).as_os_str() == path
                && packed.stat.id.born < file.stat.id.born
                && log.is_history(&packed.path, &packed.stat)
        });
        if is_unpacked_history || self.may_be_foreign(file, log) {
            return false;
        }
        // A log that appeared while the agent was stopped may have been rotated before it was first seen.
        if log.is_new {
            return file.stat.modified > log.floor;
        }
        self.live(&log.home).is_none_or(|(_, live)| fits_gap(&live.state, &file.stat, file.opening.head()))
    }

    /// Whether a file with a rotation's name is in a subfolder that may as well be another program's, as
    /// `worker/app.log.1` may be.
    fn may_be_foreign(&self, file: &NewFile, log: &Log) -> bool {
        let Some(folder) = self.strays[file.at].path.parent() else { return false };
        if Some(folder) == log.home.parent() || self.layout.is_in_olddir(folder, &log.home) {
            return false;
        }
        // The generations that are known show where this log is rotated to.
        let mut goes_elsewhere = false;
        for (id, Stream { state, .. }) in self.table.among(self.logs.members(&log.home)) {
            if state.role == Role::Old || state.path == state.home {
                continue;
            }
            if state.path.parent().is_some_and(|known| outline(known) == outline(folder)) {
                return false;
            }
            goes_elsewhere |= state.role == Role::Followed && !self.added.contains(&id);
        }
        // The log's own writer stays with a rotation only until it has opened the next generation.
        let at_home = Stat::of(&log.home).ok();
        let has_writer_moved_on =
            at_home.is_some_and(|live| live.size > 0 || live.id.born < file.stat.id.born);
        if goes_elsewhere || (has_writer_moved_on && file.content.writers() == Writers::Yes) {
            return true;
        }
        // No rotation is known, so the log itself must show that it may have been rotated since.
        let Some((_, live)) = self.live(&log.home) else { return false };
        let is_untouched = at_home.is_some_and(|live| live.modified <= log.floor);
        let was_not_rotated = match live.state.generation.gap {
            Gap::None => is_untouched || live.state.head.is_distinctive(),
            Gap::Open => is_untouched,
            Gap::Until(_) => false,
        };
        was_not_rotated && !log.is_new
    }

    /// The log of a file that was under a matching name for too short a time for any scan to see it there.
    fn log_of_origin(&self, at: usize) -> Option<Log> {
        let stray = &self.strays[at];
        if stray.matched.is_some() {
            return None;
        }
        let (origin, Match { group, label }) = (stray.origin()?, stray.once_matched.as_ref()?);
        Some(Log {
            home: origin.path.as_path().into(),
            label: label.as_ref().unwrap_or(&origin.path).as_path().into(),
            group: Some(*group),
            since: self.table.start.horizon,
            floor: self.table.start.horizon,
            is_new: true,
        })
    }

    /// The state of a file of whose content nothing is known.
    pub(super) fn new_state(
        &self,
        path: &Path,
        stat: Stat,
        matched: Option<&Match>,
        log: Option<&Log>,
    ) -> State {
        let path: Arc<Path> = path.into();
        let label = match (matched, log) {
            (Some(Match { label: Some(label), .. }), _) => label.as_path().into(),
            (None, Some(log)) => log.label.clone(),
            _ => path.clone(),
        };
        // A log that is new since the horizon may have been rotated before it was first seen.
        let horizon = self.table.start.horizon;
        State {
            role: Role::Followed,
            home: log.map_or(&path, |log| &log.home).clone(),
            path,
            label,
            since: log.map_or(stat.modified.min(stat.changed).min(horizon), |log| log.since),
            stat,
            overwritten: false,
            length: stat.size,
            head: Head::default(),
            tail: Sample::default(),
            lookahead: Sample::default(),
            cut: None,
            seam: Seam::Whole,
            generation: Generation { floor: log.map_or(horizon, |log| log.floor), ..Generation::default() },
            carried: Vec::new(),
            progress: None,
        }
    }

    /// Starts a stream at `position`, which is within the content.
    pub(super) fn add(
        &mut self,
        mut state: State,
        mut content: Content,
        position: u64,
        matched: Option<&Match>,
        log: Option<&Log>,
        is_removed: bool,
    ) -> io::Result<StreamId> {
        state.length = content.length(&state.stat)?;
        if position > 0 {
            state.tail = content.sample_before(position)?;
            // The late newline of a line that was skipped makes no event. But where `tail -c` would begin, the
            // rest of a line is a line even if it is empty.
            let is_tail_by_bytes = state.role == Role::Followed && self.config.begin.counts_bytes();
            if !is_tail_by_bytes && !content.has_line_end_before(position, self.config.framing.charset)? {
                state.seam = Seam::Unterminated;
            }
        }
        state.head = content.head()?;
        state.generation.gap = if state.head.whole.is_empty() {
            Gap::Open
        } else if self.is_first_start() {
            Gap::None
        } else {
            Gap::Until(state.stat.changed)
        };
        let id = self.new_id(&state, log.is_some_and(|log| !log.is_new));
        let group = matched.map(|matched| matched.group).or(log.and_then(|log| log.group));
        let position = state.tail.end();
        let mut stream = Stream::new(state, position, group, self.now);
        stream.is_matched = matched.is_some();
        stream.seen_to_end();
        if is_removed {
            stream.lose_file(self.now);
        }
        if stream.unread_bytes() > 0 || is_removed {
            self.changed.push(id);
        }
        // Holding the file from now on keeps its lines if it is deleted before its turn.
        let may_have_lines = stream.is_read() && (stream.unread_bytes() > 0 || !content.is_compressed());
        self.table.add(id, stream);
        self.added.insert(id);
        if may_have_lines && (is_removed || self.table.has_room()) {
            self.table.hold(id, content);
        }
        Ok(id)
    }

    /// Where it safely can, the id follows from the file, so that events keep their ids even if the
    /// agent's state is wiped. A later generation may share its inode and head with an earlier one.
    pub(super) fn new_id(&self, state: &State, may_be_later: bool) -> StreamId {
        let mut id = match state.stat.id.born {
            Some(born) if !may_be_later && !state.head.whole.is_empty() => {
                let parts = [state.stat.id.inode, born as u64, state.head.whole.hash];
                xxh3_64(parts.map(u64::to_le_bytes).as_flattened())
            }
            _ => self.context.host.random(),
        };
        // A channel that remembers the id would ignore the events below its mark.
        while self.table.streams.contains_key(&id) || self.table.retiring.contains_key(&id) {
            id = self.context.host.random();
        }
        id
    }
}
