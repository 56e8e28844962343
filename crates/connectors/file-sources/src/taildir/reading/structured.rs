//! The part of a turn that makes events of a CSV or JSON file.

use std::borrow::Cow;
use std::io;

use tailrace_core::BatchBuilder;
use tailrace_records::{Awaited, Deserializer, Outcome, Progress, START_BYTES};

use super::{Events, Reading, Turn};
use crate::shown;
use crate::taildir::content::Sample;
use crate::taildir::framing::decoded::Decoded;
use crate::taildir::framing::{Encoding, Place, Seam};

impl Reading<'_> {
    /// Moves the stream past the next records in `buffer`, which starts with its tail, or says what they lack.
    pub(super) fn frame_records(
        &mut self,
        deserializer: &Deserializer,
        buffer: &[u8],
        encoding: Encoding,
        is_end: bool,
    ) -> io::Result<Result<Turn, Awaited>> {
        let mut progress = self.progress(deserializer, encoding)?;
        let (state, position) = (&self.stream.state, self.stream.position);
        let (start, name) = (state.tail.len as usize, shown(&state.path));
        let place = Place { carried: state.carried.len(), base: position, seam: state.seam };
        let raw = match place.carried {
            0 => Cow::Borrowed(&buffer[start..]),
            _ => Cow::Owned([&state.carried, &buffer[start..]].concat()),
        };
        // A hole is passed over in a turn of its own.
        let hole = encoding.hole_after_line(&raw);
        let Decoded { text, mut offsets } = Decoded::of(&raw[..hole.unwrap_or(raw.len())], encoding);

        let (mut batch, mut next_offset, mut used) = (BatchBuilder::default(), position, 0);
        let end = loop {
            let outcome =
                deserializer.read(&text[used..], is_end || hole.is_some(), &progress, self.at.earlier);
            let step = match outcome {
                Ok(Outcome::Step(step)) => step,
                Ok(Outcome::Wait(awaited)) => return Ok(Err(awaited)),
                Err(stop) => {
                    // What is written later may settle it, and must not be hidden behind a cut.
                    self.stream.state.cut = None;
                    return Err(io::Error::other(stop));
                }
            };
            crate::note_header(&step, &name, self.at.tally);
            for record in &step.records {
                let raw =
                    offsets.of(&text, used + record.raw.start)..offsets.of(&text, used + record.raw.end);
                let offset = place.event_offset(raw, &mut next_offset);
                batch.push_at(&step.bodies[record.body.clone()], offset);
                record.note_fault(&mut batch, &name, offset);
            }
            (used, progress) = (used + step.used, step.progress);
            // Events that lie wholly in the carried bytes go with one that moves the position.
            let end = offsets.of(&text, used);
            if place.carried == 0 || end > place.carried {
                break place.offset_of(end);
            }
        };

        let tail = Sample::ending(end, &buffer[..start + (end - position) as usize]);
        let before = self.cursor_before(tail, batch.len());
        self.stream.advance(tail, Seam::Whole);
        let state = self.stream.edit();
        (state.carried, state.progress) = (Vec::new(), Some(progress));
        // What a survey has found is thus stored before any event goes by it.
        Ok(Ok(if batch.is_empty() { Turn::Moved } else { Turn::Events(Box::new(Events { batch, before })) }))
    }

    /// The stored progress. A stream that began in the middle of its file looks at the file's start instead.
    fn progress(&mut self, deserializer: &Deserializer, encoding: Encoding) -> io::Result<Progress> {
        let (state, position) = (&self.stream.state, self.stream.position);
        if let Some(progress) = &state.progress {
            return Ok(progress.clone());
        }
        let (head, unit) = (state.head.whole, encoding.unit() as u64);
        let start = (head.start - head.start % unit).max(encoding.bom_bytes as u64);
        if position <= start {
            return Ok(Progress::default());
        }
        let length = (position - start).min(START_BYTES as u64);
        let raw = self.content.read(start, length)?;
        let last = self.content.read(position - unit, unit)?;
        if !self.content.holds(head)? {
            return Err(io::Error::other("it changed while its header was read"));
        }
        let after_gap =
            Decoded::of(&last, encoding).text.last().copied().filter(|_| start + length < position);
        deserializer.progress_after(&Decoded::of(&raw, encoding).text, after_gap).map_err(io::Error::other)
    }
}
