//! Giving a stream to each file that has none.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64;

use super::copies::{Lookalikes, Newcomer, Verdict};
use super::family::{Family, fits_gap};
use super::stray::{Fate, Patience};
use super::{Occasion, Scan};
use crate::taildir::begin::Begin;
use crate::taildir::content::{Content, Head, Sample, Stat, file_time_now};
use crate::taildir::framing::{Encoding, Seam};
use crate::taildir::rotation::{is_compressed_name, outline, unpacked_path};
use crate::taildir::state::{Gap, Lineage, Role, State, StreamId};
use crate::taildir::stream::{Beyond, Stream, Whereabouts};
use crate::taildir::survey::Match;
use crate::writers::Writers;

/// How long a new file may take to get a first line, which shows whether it is a copy. Until then it has no event.
const FIRST_LINE_WAIT: Duration = Duration::from_secs(5);

impl Scan<'_> {
    pub(super) fn adopt(&mut self) {
        let mut has_new_log = false;
        for id in &self.stirred {
            // A log that has moved to a new home brings its history along.
            let stream = self.table.streams.get_mut(id);
            if let Some(stream) = stream.filter(|stream| self.families.at(&stream.state.home).is_none()) {
                stream.state.lineage.floor = file_time_now();
                has_new_log = true;
                self.families.add(*id, stream, true);
            }
        }
        let mut lookalikes = Lookalikes::default();
        let mut generations = HashMap::<Arc<Path>, Vec<StreamId>>::new();
        for at in self.order_of_strays() {
            let id = match self.judge(at, &mut lookalikes) {
                Ok(Some(id)) => id,
                Ok(None) => continue,
                Err(cause) => {
                    self.postpone(at, &cause);
                    continue;
                }
            };
            let Some(stream) = self.table.streams.get(&id) else { continue };
            self.strays[at].fate = Fate::Taken;
            has_new_log |= self.families.at(&stream.state.home).is_none();
            self.families.add(id, stream, true);
            lookalikes.add(id, stream);
            if stream.state.role == Role::Followed {
                let home = &stream.state.home;
                generations.entry(home.clone()).or_default().push(id);
                if self.strays[at].was_rotated_from(home) {
                    self.watched.insert(id);
                }
                if !stream.is_at_home()
                    && self.strays[at].origin().is_none_or(|origin| *origin.path != **home)
                {
                    *self.recovered.entry(home.clone()).or_default() += 1;
                }
            }
        }
        for (home, new) in generations {
            self.line_up(&home, new);
        }
        if has_new_log {
            self.merge_families();
        }
    }

    /// A log comes before its rotations, which need its family, and a file before its compressed or shorter copy.
    fn order_of_strays(&self) -> Vec<usize> {
        let mut order: Vec<_> =
            (0..self.strays.len()).filter(|at| self.strays[*at].fate == Fate::Open).collect();
        order.sort_by_cached_key(|at| {
            let stray = &self.strays[*at];
            let rank = if stray.is_removed {
                (4, Reverse(stray.stat.size))
            } else if self.families.at(&stray.path).is_some() {
                (0, Reverse(0))
            } else if stray.matched.is_some() {
                (1, Reverse(0))
            } else if stray.claimed.is_some() {
                (2, Reverse(0))
            } else {
                (3, Reverse(0))
            };
            (is_compressed_name(&stray.path), rank, stray.path.as_os_str().len())
        });
        order
    }

    fn judge(&mut self, at: usize, lookalikes: &mut Lookalikes) -> io::Result<Option<StreamId>> {
        let stray = &self.strays[at];
        let is_asked_for = stray.matched.is_some() || stray.origin().is_some();
        let original = stray.copy_of.and_then(|original| self.table.streams.get(&original));
        let family = original.and_then(|original| self.families.at(&original.state.home));
        let family = family.or_else(|| self.families.of_stray(stray)).cloned();
        let is_history = family.as_ref().is_some_and(|family| family.is_history(&stray.path, &stray.stat));
        // Old plain files get a record, as they may yet be compressed into a file that looks new.
        if !is_asked_for && (family.is_none() || (is_history && is_compressed_name(&stray.path))) {
            return Ok(None);
        }
        let (mut content, stat) = stray.open()?;
        let opening = content.opening()?;
        if stray.was_offered_without(&opening) && self.families.at(&stray.path).is_none() {
            self.leave(at);
            self.again_at(self.now);
            return Ok(None);
        }
        let mut file = Newcomer { at, content, stat, opening, family };
        if self.is_too_short(&file) {
            return Ok(None);
        }
        let role = match self.find_original(&mut file, lookalikes)? {
            Verdict::Later => return Ok(None),
            Verdict::CopyOf(original) => Role::CopyOf(original),
            Verdict::Original if is_asked_for || (!is_history && self.is_unseen(&file)) => Role::Followed,
            Verdict::Original => Role::Old,
        };
        if let Role::CopyOf(original) = role {
            let original = self.table.streams.get(&original);
            file.family = original.and_then(|original| self.families.at(&original.state.home)).cloned();
        }
        let stray = &self.strays[at];
        if stray.is_removed && role != Role::Followed {
            return Ok(None);
        }
        let length = file.content.length(&stat)?;
        let is_newly_named = matches!(self.occasion, Occasion::Redirected)
            && file.family.as_ref().is_none_or(|family| family.is_new);
        let position = match role {
            Role::Followed if self.is_first_ever() || is_newly_named => {
                let encoding = Encoding::of(self.config.framing.charset, &file.content.read(0, 3)?);
                self.config.begin.offset(&mut file.content, length, encoding)?
            }
            Role::Followed => 0,
            _ => length,
        };
        let (path, matched, is_removed) = (stray.path.clone(), stray.matched.clone(), stray.is_removed);
        let family = file.family.or_else(|| self.family_of_origin(at));
        let state = State { role, ..self.new_state(&path, stat, matched.as_ref(), family.as_ref()) };
        let whereabouts = if is_removed { Whereabouts::Missing(self.now) } else { Whereabouts::Present };
        self.add(state, file.content, position, matched.as_ref(), family.as_ref(), whereabouts).map(Some)
    }

    /// Leaves a file for later, and returns true, if it holds too little to tell whether it is becoming a copy.
    fn is_too_short(&mut self, file: &Newcomer) -> bool {
        let stray = &self.strays[file.at];
        let home = file.family.as_ref().map(|family| &*family.home);
        let is_log = home.is_some_and(|home| *stray.path == *home || stray.was_rotated_from(home));
        let is_empty_rotation = home.is_some() && !is_log && file.opening.bytes.is_empty();
        if stray.is_barely_begun(&file.content) || is_empty_rotation {
            let is_removed = stray.is_removed;
            self.leave(file.at);
            if is_removed {
                self.strays[file.at].fate = Fate::Taken;
            }
            return true;
        }
        // No tool makes a link to a copy.
        let is_linked = || {
            stray
                .matched
                .as_ref()
                .and_then(|matched| matched.label.as_ref())
                .is_some_and(|label| label.is_symlink())
        };
        if is_log
            || is_linked()
            || self.is_first_ever()
            || file.opening.has_first_line()
            || file.content.is_compressed()
        {
            return false;
        }
        if self.context.until_idle && file.content.writers() == Writers::Yes {
            self.leave(file.at);
            return true;
        }
        let wait = FIRST_LINE_WAIT.min(self.config.idle_timeout);
        self.doubt(file.at, Patience { silence: wait, total: wait })
    }

    /// Whether a file that no pattern matches is a generation that came and went between two looks.
    fn is_unseen(&self, file: &Newcomer) -> bool {
        let (Some(family), path) = (&file.family, &self.strays[file.at].path) else { return false };
        if self.is_first_ever() || !self.config.read_unseen_rotations {
            return false;
        }
        // While history is being unpacked in place, its time is that of the unpacking.
        let is_unpacked_history = self.strays.iter().any(|packed| {
            packed.path.as_os_str().len() > path.as_os_str().len()
                && unpacked_path(&packed.path).as_os_str() == path.as_os_str()
                && packed.stat.id.born < file.stat.id.born
                && family.is_history(&packed.path, &packed.stat)
        });
        if is_unpacked_history || self.may_be_foreign(file, family) {
            return false;
        }
        if family.is_new {
            return file.stat.modified > family.floor;
        }
        let live = self.families.live(&family.home, self.table).map(|(_, live)| live);
        fits_gap(live, &file.stat, file.opening.head())
    }

    /// Whether a file with a rotation's name is in a subfolder that may as well be another program's.
    fn may_be_foreign(&self, file: &Newcomer, family: &Family) -> bool {
        let path = &self.strays[file.at].path;
        let (Some(folder), Some(log_folder)) = (path.parent(), family.home.parent()) else { return false };
        let mut olddirs =
            self.config.olddirs.iter().filter_map(|olddir| log_folder.join(olddir).canonicalize().ok());
        if folder == log_folder || olddirs.any(|olddir| folder.starts_with(olddir)) {
            return false;
        }
        // The generations that are known show where this log is rotated to.
        let mut goes_elsewhere = false;
        for id in self.families.members(&family.home) {
            let Some(State { role, path, home, .. }) = self.table.streams.get(id).map(|member| &member.state)
            else {
                continue;
            };
            if *role == Role::Old || path == home {
                continue;
            }
            if path.parent().is_some_and(|known| outline(known) == outline(folder)) {
                return false;
            }
            goes_elsewhere |= *role == Role::Followed && !self.added.contains(id);
        }
        // The log's own writer stays with a rotation until it has opened the next generation.
        let has_writer_moved_on =
            Stat::of(&family.home).is_ok_and(|log| log.size > 0 || log.id.born < file.stat.id.born);
        if goes_elsewhere || (has_writer_moved_on && file.content.writers() == Writers::Yes) {
            return true;
        }
        // None is known, so the log itself must show that it may have been rotated since.
        let Some((_, live)) = self.families.live(&family.home, self.table) else { return false };
        let is_unrotated = live.state.lineage.gap == Gap::None && live.state.head.is_distinctive();
        let is_untouched = Stat::of(&family.home).is_ok_and(|log| log.modified <= family.floor);
        !family.is_new && (is_unrotated || (is_untouched && !matches!(live.state.lineage.gap, Gap::Until(_))))
    }

    /// The family for a file that was under a matching name for too short a time to be seen there.
    fn family_of_origin(&self, at: usize) -> Option<Family> {
        let stray = &self.strays[at];
        let (origin, Match { group, label }) = (stray.origin()?, stray.claimed.as_ref()?);
        if stray.matched.is_some() {
            return None;
        }

        let label = label.as_ref().unwrap_or(&origin.path);
        let horizon = self.table.start.horizon;
        Some(Family {
            home: origin.path.as_path().into(),
            label: label.as_path().into(),
            group: Some(*group),
            since: horizon,
            floor: horizon,
            is_new: true,
        })
    }

    /// The state of a file of whose content nothing is known.
    pub(super) fn new_state(
        &self,
        path: &Path,
        stat: Stat,
        matched: Option<&Match>,
        family: Option<&Family>,
    ) -> State {
        let path: Arc<Path> = path.into();
        let label = match (matched, family) {
            (Some(Match { label: Some(label), .. }), _) => label.as_path().into(),
            (None, Some(family)) => family.label.clone(),
            _ => path.clone(),
        };
        // A log that is new since the horizon may have been rotated before it was first seen.
        let horizon = self.table.start.horizon;
        let floor = family.map_or(horizon, |family| family.floor);
        State {
            role: Role::Followed,
            home: family.map_or(&path, |family| &family.home).clone(),
            path,
            label,
            since: family.map_or(stat.modified.min(stat.changed).min(horizon), |family| family.since),
            stat,
            overwritten: false,
            length: stat.size,
            head: Head::default(),
            tail: Sample::default(),
            witness: Sample::default(),
            cut: None,
            seam: Seam::Whole,
            lineage: Lineage { floor, ..Lineage::default() },
            carried: Vec::new(),
        }
    }

    /// Starts a stream at `position`, which is within the content.
    pub(super) fn add(
        &mut self,
        mut state: State,
        mut content: Content,
        position: u64,
        matched: Option<&Match>,
        family: Option<&Family>,
        whereabouts: Whereabouts,
    ) -> io::Result<StreamId> {
        state.length = content.length(&state.stat)?;
        if position > 0 {
            state.tail = content.sample_before(position)?;
            let last = content.read(position.saturating_sub(2), position.min(2))?;
            let encoding = Encoding::of(self.config.framing.charset, &content.read(0, 3)?);
            let last_unit = &last[last.len().saturating_sub(encoding.unit())..];
            // As in `tail -c`, the rest of a line is a line even if it is empty.
            let counts_bytes = matches!(self.config.begin, Begin::LastBytes(_) | Begin::FromByte(_));
            if !counts_bytes && !last.ends_with(b"\n") && encoding.find_line_feed(last_unit).is_none() {
                state.seam = Seam::Unterminated;
            }
        }
        state.head = content.head()?;
        state.lineage.gap = match state.head.whole.is_empty() {
            true => Gap::Open,
            false if self.is_first_ever() => Gap::None,
            false => Gap::Until(state.stat.changed),
        };
        let id = self.new_id(&state, family.is_some_and(|family| !family.is_new));
        let group = matched.map(|matched| matched.group).or(family.and_then(|family| family.group));
        let position = state.tail.end();
        let mut stream = Stream::new(state, position, group, self.now);
        (stream.is_matched, stream.beyond, stream.whereabouts) =
            (matched.is_some(), Beyond::Nothing, whereabouts);
        let is_removed = stream.is_missing();
        if is_removed {
            stream.ahead_until = u64::MAX;
        }
        if stream.unread_bytes() > 0 || is_removed {
            self.stirred.push(id);
        }
        // Holding the file from now on keeps its lines if it is deleted before its turn.
        let is_worth_holding = stream.is_read() && (stream.unread_bytes() > 0 || !content.is_compressed());
        self.table.add(id, stream);
        self.added.insert(id);
        if is_worth_holding && (is_removed || self.table.open.len() < self.config.max_open_files) {
            self.table.hold(id, content, self.config.max_open_files);
        }
        Ok(id)
    }

    /// Where it safely can, the id follows from the file, so that events keep their ids even if the
    /// agent's state is wiped. A later generation may share its inode and head with an earlier one.
    pub(super) fn new_id(&self, state: &State, has_ancestors: bool) -> StreamId {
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
