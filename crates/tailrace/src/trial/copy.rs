//! A sample as a file, for a source that reads files.
//!
//! The source reads a copy, so that it cannot touch the original. While slow input is still being copied, the source
//! is opened without `until_idle`, and gives only the events that it is sure of. At the end it is opened again on the
//! whole copy, which also settles a last line or record, and the events that were given before are left out.

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use tailrace_core::trial::SampleReader;
use tailrace_core::{Batch, Context, ErrorKind, Result};

use super::input::{Input, pause};

const COPY_BYTES_MAX: u64 = 1 << 30;
/// Input that ends this soon is read in one go, as a file is.
const FIRST_PATIENCE: Duration = Duration::from_millis(500);
const PATIENCE: Duration = Duration::from_millis(100);

/// Opens the source on the copy. The argument is its `until_idle`.
pub type Open = Box<dyn Fn(bool) -> Result<Box<dyn SampleReader>>>;

pub struct Copier {
    /// `None` once all of it is copied.
    input: Option<Input>,
    file: PathBuf,
    bytes: u64,
    open: Open,
    reader: Option<Box<dyn SampleReader>>,
    /// The offset and the length of the last event that was given.
    last: Option<(u64, usize)>,
    /// Whether the reader has yet to get past that event.
    is_repeating: bool,
}

impl Copier {
    /// Appends `input` to `file`, which is empty.
    pub fn new(input: Input, file: PathBuf, open: Open) -> Self {
        Self { input: Some(input), file, bytes: 0, open, reader: None, last: None, is_repeating: false }
    }

    /// Copies what comes within a short time, and opens the source if that gives it something to do.
    fn copy_more(&mut self) -> Result<()> {
        let Some(input) = &mut self.input else { return Ok(()) };
        input.deadline = Some(Instant::now() + if self.bytes == 0 { FIRST_PATIENCE } else { PATIENCE });
        let failed = || "cannot copy the sample";
        let mut file = File::options().append(true).open(&self.file).context(failed)?;
        let copied = io::copy(&mut input.take(COPY_BYTES_MAX + 1 - self.bytes), &mut file);
        let before = std::mem::replace(&mut self.bytes, file.metadata().context(failed)?.len());
        // A source waits for a file that is open for writing.
        drop(file);
        if self.bytes > COPY_BYTES_MAX {
            let why = "the sample has over 1 GiB, the limit of this command; take a part with head";
            return Err(ErrorKind::TooLarge.fatal(why));
        }
        if !copied.as_ref().is_err_and(|cause| cause.kind() == io::ErrorKind::WouldBlock) {
            copied.context(failed)?;
            (self.input, self.reader) = (None, None);
        }
        let is_whole = self.input.is_none();
        if self.reader.is_none() && (is_whole || self.bytes > before) {
            self.reader = Some((self.open)(is_whole)?);
            self.is_repeating = self.last.is_some();
        }
        Ok(())
    }

    /// Leaves out the events that an earlier reader has given. A record that has grown since then is given again.
    fn new_among(&mut self, batch: &Batch, lines: &[u64]) -> Option<(Batch, Vec<u64>)> {
        let mut marks = batch.iter().map(|event| (event.offset(), event.body().len()));
        let first = marks.position(|mark| !self.is_repeating || Some(mark) > self.last)?;
        let last = batch.get(batch.len() - 1)?;
        (self.last, self.is_repeating) = (Some((last.offset(), last.body().len())), false);
        Some((batch.slice(first..batch.len()), lines[first..].to_vec()))
    }
}

impl SampleReader for Copier {
    fn read(&mut self) -> Result<Option<(Batch, Vec<u64>)>> {
        while let Some(reader) = &mut self.reader {
            match reader.read()? {
                Some((batch, _)) if batch.is_empty() => break,
                Some((batch, lines)) => {
                    if let Some(new) = self.new_among(&batch, &lines) {
                        return Ok(Some(new));
                    }
                }
                None => self.reader = None,
            }
        }
        if self.input.is_none() && self.reader.is_none() {
            return Ok(None);
        }
        self.copy_more()?;
        Ok(pause())
    }
}
