//! Running a source of files on a sample, for `tailrace test`.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use tailrace_core::source::{Poll, Source};
use tailrace_core::trial::{Sample, SampleReader};
use tailrace_core::{Batch, Context, ErrorKind, Result};

use crate::compressed::{Format, MAGIC_BYTES};

/// How much content is read at a time to count its lines. It is a whole number of any charset's code units.
pub(crate) const PIECE_BYTES: usize = 64 << 10;

/// What a file holds, after decompression if its first bytes call for that.
pub fn unpacked(path: &Path) -> io::Result<Box<dyn Read + Send>> {
    let file = File::open(path)?;
    match compression(&file)? {
        Some(format) => format.open(file),
        None => Ok(Box::new(file)),
    }
}

fn compression(file: &File) -> io::Result<Option<Format>> {
    let mut start = [0; MAGIC_BYTES];
    let length = file.read_at(&mut start, 0)?;
    Ok(Format::of(&start[..length]))
}

pub(crate) fn is_compressed(sample: &Sample) -> Result<bool> {
    let format = File::open(&sample.file).and_then(|file| compression(&file));
    Ok(format.context(|| "cannot read the sample")?.is_some())
}

/// For a sample that is still growing, and of which no event is sure yet.
pub(crate) struct NoEvents;

impl NoEvents {
    /// Tells the user why nothing is shown.
    pub fn until_the_end() -> Box<dyn SampleReader> {
        tracing::info!("the source reads such input only when it is whole; on a terminal, Ctrl-D ends it");
        Box::new(Self)
    }
}

impl SampleReader for NoEvents {
    fn read(&mut self) -> Result<Option<(Batch, Vec<u64>)>> {
        Ok(None)
    }
}

/// A source whose only file is a sample. It never hears that its events are safe, so it finishes no file.
pub(crate) struct SampledSource<S> {
    source: S,
    lines: LineNumbers,
    /// The header for the file's path, and the path that stands in for that of the copy.
    file_header: Option<(String, String)>,
    /// Whether the source waits for more. A read then gives an empty batch.
    pub is_following: bool,
}

impl<S> SampledSource<S> {
    pub fn new(source: S, lines: LineNumbers, file_header: Option<String>, sample: &Sample) -> Self {
        let path = sample.original.as_deref().unwrap_or(Path::new("/dev/stdin")).to_string_lossy();
        let file_header = file_header.map(|header| (header, path.into_owned()));
        Self { source, lines, file_header, is_following: false }
    }
}

impl<S: Source> SampleReader for SampledSource<S> {
    fn read(&mut self) -> Result<Option<(Batch, Vec<u64>)>> {
        loop {
            match self.source.poll(Duration::from_millis(10))? {
                Poll::Put(put) if !put.batch.is_empty() => {
                    let lines = put.batch.iter().map(|event| self.lines.at(event.offset())).collect();
                    let batch = match &self.file_header {
                        Some((header, path)) => put.batch.with_header(header, path),
                        None => put.batch,
                    };
                    return Ok(Some((batch, lines)));
                }
                Poll::Idle if self.is_following => return Ok(Some(Default::default())),
                Poll::Put(_) | Poll::Idle => {}
                Poll::Finished if self.source.set_aside() > 0 => {
                    let why = "the source cannot read the sample to its end, and would set such a file aside";
                    return Err(ErrorKind::BadInput.fatal(why));
                }
                Poll::Finished => return Ok(None),
            }
        }
    }
}

/// Appends the next piece of what a source's offsets count, and says whether that was the last.
pub(crate) type Fill = Box<dyn FnMut(&mut Vec<u8>) -> io::Result<bool>>;

/// Turns offsets, which never fall, into the numbers of their lines.
pub(crate) struct LineNumbers {
    /// `None` after the last piece.
    fill: Option<Fill>,
    /// `None` if the content has no lines, in which case its events are numbered.
    line_feed: Option<&'static [u8]>,
    piece: Vec<u8>,
    /// The offset of the piece, and how much of it is counted.
    start: u64,
    counted: usize,
    passed: u64,
}

impl LineNumbers {
    pub fn new(fill: Fill, line_feed: Option<&'static [u8]>) -> Self {
        Self { fill: Some(fill), line_feed, piece: Vec::new(), start: 0, counted: 0, passed: 0 }
    }

    fn at(&mut self, offset: u64) -> u64 {
        let Some(line_feed) = self.line_feed else {
            self.passed += 1;
            return self.passed;
        };
        loop {
            let wanted = usize::try_from(offset.saturating_sub(self.start)).unwrap_or(usize::MAX);
            let end = wanted.clamp(self.counted, self.piece.len());
            let units = self.piece[self.counted..end].chunks_exact(line_feed.len());
            self.passed += units.filter(|unit| *unit == line_feed).count() as u64;
            self.counted = end;
            let Some(fill) = self.fill.as_mut().filter(|_| wanted > self.piece.len()) else {
                return self.passed + 1;
            };
            self.start += self.piece.len() as u64;
            self.counted = 0;
            self.piece.clear();
            // The source meets the same fault, and reports it.
            if fill(&mut self.piece).unwrap_or(true) {
                self.fill = None;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_counted_across_pieces_and_in_code_units() {
        let mut pieces = [&b"\n\x4e\n\0"[..], b"a\0", b"\n\0b\0"].into_iter();
        let fill = move |out: &mut Vec<u8>| {
            out.extend(pieces.next().unwrap());
            Ok(pieces.len() == 0)
        };
        let mut lines = LineNumbers::new(Box::new(fill), Some(b"\n\0"));
        assert_eq!([0, 2, 4, 4, 8, 100].map(|offset| lines.at(offset)), [1, 1, 2, 2, 3, 3]);
    }
}
