//! Reading the records of a CSV or JSON file.

use std::io;

use tailrace_core::{BatchBuilder, Tally};
use tailrace_records::{Awaited, Deserializer, Outcome, Progress, START_BYTES, Step};

use super::{PUT_BYTES, Records};

/// What was passed over on the way to a position. It shows the header to a source that begins there without a
/// [`Progress`], as it does after Flume or after another deserializer.
#[derive(Default)]
pub(super) struct Skipped {
    start: Vec<u8>,
    /// The last byte, if there were more than those.
    after_gap: Option<u8>,
}

impl Skipped {
    pub fn add(&mut self, bytes: &[u8]) {
        let (kept, gap) = bytes.split_at(bytes.len().min(START_BYTES - self.start.len()));
        self.start.extend_from_slice(kept);
        self.after_gap = gap.last().copied().or(self.after_gap);
    }
}

impl Records {
    /// The next events of the file called `name`, and the progress after them. There may be none before the end.
    pub fn read_structured(
        &mut self,
        deserializer: &Deserializer,
        from: Option<&Progress>,
        name: &str,
        tally: &Tally,
    ) -> io::Result<(BatchBuilder, Progress)> {
        let from = match (from, &self.skipped) {
            (Some(from), _) => from.clone(),
            (None, Skipped { start, after_gap }) => {
                deserializer.progress_after(start, *after_gap).map_err(io::Error::other)?
            }
        };
        let malformed_before = self.content.malformed_count();
        let step = self.next_step(deserializer, &from)?;
        tally.add_figure("malformed_characters", self.content.malformed_count() - malformed_before);
        self.awaits_rest = step.is_none() && !self.pending.is_empty();
        let Some(step) = step else { return Ok((BatchBuilder::default(), from)) };

        crate::note_header(&step, name, tally);
        let mut events = BatchBuilder::over(step.bodies);
        for record in &step.records {
            let offset = self.position + record.raw.start as u64;
            events.push_range(record.body.clone(), offset);
            record.note_fault(&mut events, name, offset);
        }
        let rest = self.pending.split_off(step.used);
        let used = std::mem::replace(&mut self.pending, rest);
        self.advance(&used);
        Ok((events, step.progress))
    }

    /// `None` if the content has ended, perhaps in a record that is held back.
    fn next_step(&mut self, deserializer: &Deserializer, from: &Progress) -> io::Result<Option<Step>> {
        while self.end.is_none() && self.pending.len() < PUT_BYTES / 2 {
            self.fill();
        }
        // An array shows its own end, so no wait makes its last element whole.
        let mut is_end = self.sends_unfinished && self.has_ended() && !from.is_in_array();
        loop {
            let cut = self.mark_within_line().filter(|_| from.has_columns());
            let text = &self.pending[..cut.unwrap_or(self.pending.len())];
            let may_go_on = self.has_ended() && !self.sends_unfinished && !ends_line(text);
            match deserializer.read(text, is_end || cut.is_some(), from, None) {
                Ok(Outcome::Step(step)) => return Ok(Some(step)),
                // The last line may settle it.
                Err(_) if may_go_on && !from.is_in_array() => return Ok(None),
                Err(stop) => return Err(io::Error::other(stop)),
                Ok(Outcome::Wait(_)) if self.end.is_none() => self.fill(),
                Ok(Outcome::Wait(Awaited::Rows)) if self.has_ended() && !is_end => is_end = true,
                Ok(Outcome::Wait(_)) => break,
            }
        }
        self.end.take_if(|end| end.is_err()).transpose()?;
        if from.is_in_array() {
            return Err(io::Error::other("it ends before its JSON array is closed"));
        }
        Ok(None)
    }

    /// Where in the pending bytes a channel has a mark that is not at the start of a line, because an earlier run found
    /// no more of the file. That channel would ignore a record across the mark, so the rest must be one of its own.
    fn mark_within_line(&self) -> Option<usize> {
        let pending = self.position + 1..self.position + 1 + self.pending.len() as u64;
        let mut marks = self.marks.range(pending).map(|mark| (mark - self.position) as usize);
        marks.find(|mark| !ends_line(&self.pending[..*mark]))
    }
}

fn ends_line(text: &[u8]) -> bool {
    matches!(text.last(), Some(b'\n' | b'\r'))
}
