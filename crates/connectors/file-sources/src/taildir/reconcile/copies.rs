//! Telling whether a new file repeats the file of a stream.
//!
//! Equal content is not enough, because two programs may write the same lines. A file counts as a copy at once
//! if its name or its compression says so too. Any other is waited for, in case its original is truncated.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::Path;
use std::time::Duration;

use super::Scan;
use super::compare::starts_with;
use super::logs::Log;
use super::stray::{LONG_WAIT, LONGEST_WAIT, Wait};
use crate::taildir::content::{Content, Opening, SAMPLE_BYTES, Sample, Stat};
use crate::taildir::rotation::{are_named_alike, is_named_as_copy};
use crate::taildir::state::{Role, StreamId};
use crate::taildir::stream::Stream;
use crate::taildir::table::Table;
use crate::writers::Writers;

/// With how many streams of other logs a new file is compared, if they all start with its first line.
const OTHER_LOGS_MAX: usize = 16;
/// How long after a copy under an unrelated name its original may be truncated.
const TRUNCATION_WAIT: Duration = Duration::from_secs(2);
/// The slowest rate at which a copy is synced before that, in bytes a second.
const SYNC_RATE: u64 = 10 << 20;
/// Two logs hardly start with this many different lines by chance. A W3C header has four.
const TELLING_LINES: usize = 5;

/// A stray that is being judged.
pub struct NewFile {
    /// Its place among the strays.
    pub at: usize,
    pub content: Content,
    pub stat: Stat,
    pub opening: Opening,
    pub log: Option<Log>,
}

impl NewFile {
    pub fn home(&self) -> Option<&Path> {
        self.log.as_ref().map(|log| &*log.home)
    }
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
        file: &mut NewFile,
        index: &mut ByFirstLine,
    ) -> io::Result<Verdict> {
        let mut original = self.strays[file.at].copy_of;
        let mut wait = None;
        for id in self.possible_originals(file, index) {
            let overlap = self.overlap(file, id)?;
            let Some(stream) = self.table.streams.get(&id) else { continue };
            let (stray, head) = (&self.strays[file.at], stream.state.head);
            let is_compressed = file.content.is_compressed();
            let shared = &file.opening.bytes[..file.opening.bytes.len().min(head.whole.len as usize)];
            let is_same_log = file.home() == Some(&stream.state.home);
            let mentions_log = file.log.is_none() && stray.is_named_for(&stream.state);
            // `app-2.log` and `worker/app.log` may be logs of their own, so their content must show more.
            let may_be_own_log = mentions_log
                && stray.matched.is_some()
                && !is_compressed
                && !is_named_as_copy(&stray.path, &stream.state.home);
            let name_fits = is_same_log || (mentions_log && (!may_be_own_log || is_telling(shared)));
            let shares_a_line = shared.contains(&b'\n') || head.whole.len >= SAMPLE_BYTES;
            match overlap {
                Overlap::None => {}
                // The stream was rotated during this scan, and may be the rightful owner of this file.
                Overlap::Stale => {
                    self.suspect(id);
                    self.leave(file.at);
                    return Ok(Verdict::Later);
                }
                Overlap::Part if original.is_some() => {}
                // The first half of `copytruncate`, a backup, or a rotation that has been compressed.
                Overlap::Part if name_fits => {
                    self.note_lookahead(file, id)?;
                    original = Some(id);
                }
                // No program writes its own log compressed, so this is an archive, whatever it is called.
                Overlap::Part if is_compressed && head.is_distinctive() => original = Some(id),
                // The original was copied and then deleted, and is still read through its open file.
                Overlap::Part if stream.is_missing() && self.may_be_made_from(stream, stray) => {
                    original = Some(id)
                }
                // A finishing source waits for no truncation, so it leaves what may be half a copy to its next run.
                Overlap::Part
                    if may_be_own_log
                        && self.context.until_idle
                        && file.content.writers() == Writers::Yes =>
                {
                    wait = Some(Wait::at_most(LONG_WAIT));
                }
                // Part of a line shows nothing, and a rotation that waited could be read after a younger one.
                Overlap::Longer if is_same_log && !shares_a_line => {}
                // rsync builds the new version of a file beside it, and is about to put it in its place.
                Overlap::Longer if name_fits && head.is_distinctive() && !self.is_first_start() => {
                    wait = Some(Wait::at_most(if may_be_own_log { LONG_WAIT } else { LONGEST_WAIT }));
                }
                // Only a truncation would show that it is a rotation, and not another program's log.
                Overlap::Part | Overlap::Longer => {
                    if !stream.is_missing() && !self.added.contains(&id) {
                        let silence =
                            TRUNCATION_WAIT + Duration::from_secs(stream.state.stat.size / SYNC_RATE);
                        wait.get_or_insert(Wait { silence, total: 2 * silence });
                    }
                }
            }
        }
        if let Some(original) = original {
            return Ok(Verdict::CopyOf(original));
        }
        let is_left = wait.is_some_and(|wait| self.wait_for(file.at, wait));
        Ok(if is_left { Verdict::Later } else { Verdict::Original })
    }

    /// The streams that are worth comparing with a new file: those of its log, and others that start alike.
    fn possible_originals(&self, file: &NewFile, index: &mut ByFirstLine) -> Vec<StreamId> {
        let (stray, head) = (&self.strays[file.at], file.opening.head());
        // The file that is being written repeats nothing, whatever it holds.
        if file.home().is_some_and(|home| stray.is_at(home)) || head.whole.is_empty() {
            return Vec::new();
        }
        let members = file.home().map_or(&[][..], |home| self.logs.members(home));
        let would_be_read = stray.matched.is_some() || stray.once_matched.is_some();
        let others = if would_be_read { index.get(head.first_line, self.table) } else { &[] };
        let others = others.iter().filter(|id| !members.contains(id));

        let is_generation = file.home().is_some_and(|home| stray.was_rotated_from(home));
        let live = file.home().and_then(|home| self.live(home)).map(|(id, _)| id);
        // Two plain files that were both asked for, and there from the start, are two logs however alike.
        let was_there_first =
            file.log.as_ref().is_none_or(|log| log.is_new && file.stat.modified <= log.floor);
        let is_own_log = stray.matched.is_some() && !file.content.is_compressed() && was_there_first;
        let is_possible = |(id, stream): &(StreamId, &Stream)| {
            if stream.is_orphan() || (is_own_log && self.added.contains(id)) {
                return false;
            }
            let known = stream.state.head;
            let starts_alike = if head.whole.len >= known.whole.len {
                known.whole.start == head.whole.start && known.whole.begins(&file.opening.bytes)
            } else {
                known.first_line == head.first_line || !file.opening.has_first_line()
            };
            if is_generation {
                // A file that the watcher saw as the log repeats nothing, but its copy may have been adopted first.
                let is_younger = stream.state.stat.id.born >= file.stat.id.born;
                return starts_alike && is_younger && !stream.is_live() && !self.watched.contains(id);
            }
            // The file being written always takes part, since it may have been truncated without anyone's noticing.
            starts_alike || Some(*id) == live
        };
        self.table.among(members.iter().chain(others)).filter(is_possible).map(|(id, _)| id).collect()
    }

    fn overlap(&mut self, file: &mut NewFile, id: StreamId) -> io::Result<Overlap> {
        let may_be_copy = self.times_allow_copy(file, id);
        let Some(stream) = self.table.streams.get_mut(&id) else { return Ok(Overlap::None) };
        let overlap = stream.with_content(false, |stream, original, stat| {
            stream.with_longer_head(original, |stream, original| {
                let may_be_extended = !stream.state.head.whole.is_empty() && !original.is_compressed();
                let overlap = if !may_be_copy {
                    Overlap::None
                } else if starts_with(original, &mut file.content, &file.stat)? {
                    Overlap::Part
                } else if may_be_extended && starts_with(&mut file.content, original, &stat)? {
                    Overlap::Longer
                } else {
                    Overlap::None
                };
                // Checked last, so that a truncation during the comparison is noticed.
                Ok(stream.is_intact(original, &original.stat()?)?.then_some(overlap))
            })
        });
        // The stream keeps its place in a compressed file only while it is that file's turn.
        if self.table.unpacking != Some(id)
            && let Some(content) = &mut stream.content
        {
            content.drop_decoder();
        }
        let overlap = overlap?;
        // A deleted file that holds other content is of no more use.
        if overlap == Some(None) && stream.is_missing() {
            stream.content = None;
        }
        Ok(overlap.flatten().unwrap_or(Overlap::Stale))
    }

    /// Whether the files' times allow that one was made from the stream's. Generations can be equal by chance.
    fn times_allow_copy(&self, file: &NewFile, id: StreamId) -> bool {
        let Some(stream @ Stream { state, .. }) = self.table.streams.get(&id) else { return false };
        let stray = &self.strays[file.at];
        let (Some(born), Some(original_born)) = (file.stat.id.born, state.stat.id.born) else { return true };
        // gzip and `cp -p` give a copy its original's time of modification.
        if stray.is_removed || file.stat.modified == state.stat.modified {
            return true;
        }
        if stream.is_live() {
            return born >= original_born;
        }
        // It was begun after that generation ended and before the present one began, so it was the log itself.
        let live_born = self.live(&state.home).and_then(|(_, live)| live.state.stat.id.born);
        let was_the_log = state.role == Role::Followed
            && stream.is_rotated()
            && !file.content.is_compressed()
            && live_born.is_some_and(|live_born| (state.stat.modified..live_born).contains(&born))
            && are_named_alike(&state.path, &stray.path, &state.home);
        !was_the_log
    }

    /// Notes how far a copy goes, so that its original is not mistaken for a later generation that starts alike.
    fn note_lookahead(&mut self, file: &mut NewFile, id: StreamId) -> io::Result<()> {
        let Some(stream) = self.table.streams.get_mut(&id) else { return Ok(()) };
        let length = file.content.length(&file.stat)?;
        if length > stream.position.max(stream.state.lookahead.end()) {
            stream.edit().lookahead = file.content.sample_before(length)?;
        }
        Ok(())
    }
}

/// Whether two files that start with these bytes have more in common than a banner or a line that repeats.
fn is_telling(start: &[u8]) -> bool {
    let lines: HashSet<_> =
        start.split_inclusive(|byte| *byte == b'\n').filter(|line| line.ends_with(b"\n")).collect();
    // Few long lines fill a sample.
    lines.len() >= if start.len() as u64 == SAMPLE_BYTES { 2 } else { TELLING_LINES }
}

/// The streams by their first lines, the most lately written last. Most scans meet no new file, and never build it.
#[derive(Default)]
pub struct ByFirstLine(Option<HashMap<Sample, Vec<StreamId>>>);

impl ByFirstLine {
    fn get(&mut self, first_line: Sample, table: &Table) -> &[StreamId] {
        if self.0.is_none() {
            self.0 = Some(HashMap::new());
            let mut streams: Vec<_> =
                table.streams.iter().filter(|(_, stream)| !stream.is_orphan()).collect();
            streams.sort_by_key(|(_, stream)| stream.state.stat.modified);
            for (id, stream) in streams {
                self.add(*id, stream);
            }
        }
        let alike = self.0.as_ref().and_then(|index| index.get(&first_line)).map_or(&[][..], Vec::as_slice);
        &alike[alike.len().saturating_sub(OTHER_LOGS_MAX)..]
    }

    pub fn add(&mut self, id: StreamId, stream: &Stream) {
        if let Some(index) = &mut self.0 {
            index.entry(stream.state.head.first_line).or_default().push(id);
        }
    }
}
