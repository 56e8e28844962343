//! Telling whether a new file repeats the file of a stream.

use std::collections::{HashMap, HashSet};
use std::io;
use std::time::Duration;

use super::Scan;
use super::family::Family;
use super::stray::{LONG_WAIT, LONGEST_WAIT, Patience};
use crate::taildir::content::{Content, Opening, SAMPLE_BYTES, Sample, Stat};
use crate::taildir::kinship::starts_with;
use crate::taildir::rotation::{are_named_alike, is_named_as_copy};
use crate::taildir::state::{Role, StreamId};
use crate::taildir::stream::Stream;
use crate::taildir::table::Table;
use crate::writers::Writers;

/// With how many streams of other logs a new file is compared, if they all start with its first line.
const LOOKALIKES_MAX: usize = 16;
/// How long after a copy under an unrelated name its original may be truncated.
const TRUNCATION_WAIT: Duration = Duration::from_secs(2);
/// The slowest rate at which a copy is synced before that, in bytes a second.
const SYNC_RATE: u64 = 10 << 20;
/// Two logs hardly start with this many different lines by chance. A W3C header has four.
const TELLING_LINES: usize = 5;

/// The streams by their first lines, the most lately written last.
#[derive(Default)]
pub struct Lookalikes(Option<HashMap<Sample, Vec<StreamId>>>);

impl Lookalikes {
    fn of(&mut self, first_line: Sample, table: &Table) -> &[StreamId] {
        // Most scans meet no new file, and need no index.
        let index = self.0.get_or_insert_with(|| {
            let mut streams: Vec<_> =
                table.streams.iter().filter(|(_, stream)| !stream.is_orphan()).collect();
            streams.sort_by_key(|(_, stream)| stream.state.stat.modified);
            let mut index = HashMap::<_, Vec<_>>::new();
            for (id, stream) in streams {
                index.entry(stream.state.head.first_line).or_default().push(*id);
            }
            index
        });
        let alike = index.get(&first_line).map_or(&[][..], Vec::as_slice);
        &alike[alike.len().saturating_sub(LOOKALIKES_MAX)..]
    }

    pub fn add(&mut self, id: StreamId, stream: &Stream) {
        if let Some(index) = &mut self.0 {
            index.entry(stream.state.head.first_line).or_default().push(id);
        }
    }
}

/// A stray that is being judged.
pub struct Newcomer {
    /// Its place among the strays.
    pub at: usize,
    pub content: Content,
    pub stat: Stat,
    pub opening: Opening,
    pub family: Option<Family>,
}

pub enum Verdict {
    Original,
    CopyOf(StreamId),
    /// It was left for a later scan.
    Later,
}

/// How a new file's content stands to a stream's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Overlap {
    None,
    /// The stream's file starts with all of it.
    Part,
    /// It starts with all of the stream's file, and goes on.
    Longer,
    /// The stream's file no longer holds that stream.
    Stale,
}

impl Scan<'_> {
    pub(super) fn find_original(
        &mut self,
        file: &mut Newcomer,
        lookalikes: &mut Lookalikes,
    ) -> io::Result<Verdict> {
        let mut verdict = self.strays[file.at].copy_of.map_or(Verdict::Original, Verdict::CopyOf);
        let mut patience = None;
        for id in self.candidates(file, lookalikes) {
            let overlap = self.overlap(file, id)?;
            let Some(stream) = self.table.streams.get(&id) else { continue };
            let stray = &self.strays[file.at];
            let is_member = file.family.as_ref().is_some_and(|family| family.home == stream.state.home);
            let is_mentioned = file.family.is_none() && stray.is_named_for(&stream.state);
            let head = stream.state.head;
            // `app-2.log` and `worker/app.log` may be logs of their own, so their content must show more.
            let may_be_own_log = is_mentioned
                && stray.matched.is_some()
                && !file.content.is_compressed()
                && !is_named_as_copy(&stray.path, &stream.state.home);
            let shared = &file.opening.bytes[..file.opening.bytes.len().min(head.whole.len as usize)];
            let is_named = is_member || (is_mentioned && (!may_be_own_log || is_telling(shared)));
            let sync = TRUNCATION_WAIT + Duration::from_secs(stream.state.stat.size / SYNC_RATE);
            let briefly = Patience { silence: sync, total: 2 * sync };
            match overlap {
                Overlap::None => {}
                // The stream was rotated during this scan, and may be the rightful owner of this file.
                Overlap::Stale => {
                    self.suspect(id);
                    self.leave(file.at);
                    return Ok(Verdict::Later);
                }
                Overlap::Part if matches!(verdict, Verdict::CopyOf(_)) => {}
                Overlap::Part if is_named => {
                    self.note_witness(file, id)?;
                    verdict = Verdict::CopyOf(id);
                }
                Overlap::Part if file.content.is_compressed() && head.is_distinctive() => {
                    verdict = Verdict::CopyOf(id)
                }
                Overlap::Part if stream.is_missing() && self.may_descend(stream, stray) => {
                    verdict = Verdict::CopyOf(id)
                }
                // Part of a line shows nothing, and a rotation that waited could be read after a younger one.
                Overlap::Longer if is_member && !shared.contains(&b'\n') && head.whole.len < SAMPLE_BYTES => {
                }
                // A mirror is about to put it in the place of the shorter version.
                Overlap::Longer if is_named && head.is_distinctive() && !self.is_first_ever() => {
                    let wait = if may_be_own_log { LONG_WAIT } else { LONGEST_WAIT };
                    patience = Some(Patience { silence: wait, total: wait });
                }
                // A finishing source waits for no truncation, so it leaves what may be half a copy to its next run.
                Overlap::Part
                    if may_be_own_log
                        && self.context.until_idle
                        && file.content.writers() == Writers::Yes =>
                {
                    patience = Some(Patience { silence: LONG_WAIT, total: LONG_WAIT });
                }
                // Only a truncation would show that it is a rotation, and not another program's log.
                Overlap::Part | Overlap::Longer => {
                    if !stream.is_missing() && !self.added.contains(&id) {
                        patience = patience.or(Some(briefly));
                    }
                }
            }
        }
        if let (Verdict::Original, Some(patience)) = (&verdict, patience)
            && self.doubt(file.at, patience)
        {
            return Ok(Verdict::Later);
        }
        Ok(verdict)
    }

    /// The streams that are worth comparing with a new file.
    fn candidates(&self, file: &Newcomer, lookalikes: &mut Lookalikes) -> Vec<StreamId> {
        let (stray, head) = (&self.strays[file.at], file.opening.head());
        let home = file.family.as_ref().map(|family| &*family.home);
        let is_being_written = home.is_some_and(|home| *stray.path == *home && !stray.is_removed);
        if is_being_written || head.whole.is_empty() {
            return Vec::new();
        }
        // A file that the watcher saw as the log repeats nothing, but a copy of it may have been adopted first.
        let is_generation = home.is_some_and(|home| stray.was_rotated_from(home));
        let may_be_its_copy = |id: &StreamId, stream: &Stream| {
            stream.state.stat.id.born >= file.stat.id.born
                && !stream.is_at_home()
                && !self.watched.contains(id)
        };
        let starts_alike = |stream: &Stream| {
            let known = stream.state.head;
            if head.whole.len >= known.whole.len {
                known.whole.start == head.whole.start && known.whole.begins(&file.opening.bytes)
            } else {
                known.first_line == head.first_line || !file.opening.has_first_line()
            }
        };
        // Two plain files that were both asked for, and there from the start, are two logs however alike.
        let is_own_log = stray.matched.is_some() && !file.content.is_compressed();
        let is_own_log = is_own_log
            && file.family.as_ref().is_none_or(|family| family.is_new && file.stat.modified <= family.floor);
        // The file being written always takes part, since it may have been truncated without anyone's noticing.
        let live = home.and_then(|home| self.families.live(home, self.table)).map(|(id, _)| id);
        let members = home.map_or(&[][..], |home| self.families.members(home));
        let is_asked_for = stray.matched.is_some() || stray.claimed.is_some();
        let others = if is_asked_for { lookalikes.of(head.first_line, self.table) } else { &[] };
        let others = others.iter().filter(|id| !members.contains(id));
        let is_candidate = |id: &&StreamId| match self.table.streams.get(id) {
            None => false,
            Some(stream) if stream.is_orphan() => false,
            Some(_) if is_own_log && self.added.contains(id) => false,
            Some(stream) if is_generation => may_be_its_copy(id, stream) && starts_alike(stream),
            Some(stream) => Some(**id) == live || starts_alike(stream),
        };
        members.iter().chain(others).filter(is_candidate).copied().collect()
    }

    fn overlap(&mut self, file: &mut Newcomer, id: StreamId) -> io::Result<Overlap> {
        let may_be_copy = self.may_be_copy(file, id);
        let Some(stream) = self.table.streams.get_mut(&id) else { return Ok(Overlap::None) };
        let overlap = stream.with_content(false, |stream, original, stat| {
            stream.with_longer_head(original, |stream, original| {
                let overlap = if !may_be_copy {
                    Overlap::None
                } else if starts_with(original, &mut file.content, &file.stat)? {
                    Overlap::Part
                } else if !stream.state.head.whole.is_empty()
                    && !original.is_compressed()
                    && starts_with(&mut file.content, original, &stat)?
                {
                    Overlap::Longer
                } else {
                    Overlap::None
                };
                Ok(stream.is_intact(original, &original.stat()?)?.then_some(overlap))
            })
        });
        // The stream keeps its place in a compressed file only while it is that file's turn.
        if let Some(content) = stream.content.as_mut().filter(|_| self.table.unpacking != Some(id)) {
            content.drop_decoder();
        }
        let overlap = overlap?;
        if overlap == Some(None) && stream.is_missing() {
            stream.content = None;
        }
        Ok(overlap.flatten().unwrap_or(Overlap::Stale))
    }

    /// Whether the files' times allow that one was made from the stream's. Generations can be equal by chance.
    fn may_be_copy(&self, file: &Newcomer, id: StreamId) -> bool {
        let (Some(stream), stray) = (self.table.streams.get(&id), &self.strays[file.at]) else {
            return false;
        };
        let state = &stream.state;
        let (Some(born), Some(original_born)) = (file.stat.id.born, state.stat.id.born) else { return true };
        if stray.is_removed || file.stat.modified == state.stat.modified {
            return true;
        }
        if stream.is_at_home() {
            return born >= original_born;
        }
        // It was begun after that generation ended and before the present one began, so it was the log itself.
        let live_born =
            self.families.live(&state.home, self.table).and_then(|(_, live)| live.state.stat.id.born);
        let was_the_log = state.role == Role::Followed
            && stream.is_rotated()
            && !file.content.is_compressed()
            && live_born.is_some_and(|live_born| (state.stat.modified..live_born).contains(&born))
            && are_named_alike(&state.path, &stray.path, &state.home);
        !was_the_log
    }

    /// Notes how far a copy goes, so that its original is not mistaken for a later generation that starts alike.
    fn note_witness(&mut self, file: &mut Newcomer, id: StreamId) -> io::Result<()> {
        let Some(stream) = self.table.streams.get_mut(&id) else { return Ok(()) };
        let length = file.content.length(&file.stat)?;
        if length > stream.position.max(stream.state.witness.end()) {
            (stream.state.witness, stream.unsaved) = (file.content.sample_before(length)?, true);
        }
        Ok(())
    }
}

/// Whether two files that start with these bytes have more in common than a header or a line that repeats.
fn is_telling(start: &[u8]) -> bool {
    let lines: HashSet<_> =
        start.split_inclusive(|byte| *byte == b'\n').filter(|line| line.ends_with(b"\n")).collect();
    // Few long lines fill a sample.
    lines.len() >= if start.len() as u64 == SAMPLE_BYTES { 2 } else { TELLING_LINES }
}
