//! Counts lost, repeated and damaged lines in a delivered copy of the [workload](crate::workload).

use std::fmt;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use flate2::read::MultiGzDecoder;

use crate::scratch::{files_under, is_hidden};

/// The tally of one delivery, whose lines were numbered from 0.
#[derive(Clone, Default)]
pub struct Audit {
    seen: Vec<u64>,
    /// Lines that have not arrived whole.
    pub lost: u64,
    /// Arrivals of a line after its first.
    pub repeated: u64,
    /// Lines that are cut, fail their checksum, or were never sent.
    pub damaged: u64,
    /// Finished files read.
    pub files: u64,
    /// `.tmp` files found, which are not read.
    pub unfinished: u64,
    expected: u64,
}

impl Audit {
    /// An audit that expects `lines` lines and has seen none.
    pub fn new(lines: u64) -> Self {
        Self { seen: vec![0; lines.div_ceil(64) as usize], lost: lines, expected: lines, ..Self::default() }
    }

    /// Audits everything below one folder.
    pub fn of_folder(lines: u64, folder: impl AsRef<Path>) -> Result<Self> {
        let mut audit = Self::new(lines);
        audit.add_folder(folder.as_ref())?;
        Ok(audit)
    }

    /// Audits text in memory, in which every line ends in a newline.
    pub fn of_text(lines: u64, text: impl AsRef<[u8]>) -> Self {
        let mut audit = Self::new(lines);
        text.as_ref().split_inclusive(|&byte| byte == b'\n').for_each(|line| audit.add_line(line));
        audit
    }

    /// Reads the plain and `.gz` files below `folder`, skipping those that Hive and Spark would.
    pub fn add_folder(&mut self, folder: &Path) -> Result<()> {
        for path in files_under(folder) {
            let extension = path.extension().unwrap_or_default();
            if extension == "tmp" {
                self.unfinished += 1;
            } else if !is_hidden(&path) {
                let file = File::open(&path)?;
                let read =
                    if extension == "gz" { self.add(MultiGzDecoder::new(file)) } else { self.add(file) };
                read.with_context(|| format!("cannot read {}", path.display()))?;
                self.files += 1;
            }
        }
        Ok(())
    }

    /// Reads one stream of lines.
    pub fn add(&mut self, stream: impl Read) -> Result<()> {
        let mut stream = BufReader::with_capacity(1 << 16, stream);
        let mut line = Vec::new();
        while stream.read_until(b'\n', &mut line)? > 0 {
            self.add_line(&line);
            line.clear();
        }
        Ok(())
    }

    /// Counts one event body, which has no newline.
    pub fn add_event(&mut self, body: &[u8]) {
        self.add_number(sequence_number(body));
    }

    /// Counts a line that the caller has checked: its number, or `None` if it is damaged.
    pub fn add_number(&mut self, seq: Option<u64>) {
        let Some(seq) = seq.filter(|&seq| seq < self.expected) else {
            self.damaged += 1;
            return;
        };
        let (word, bit) = (&mut self.seen[(seq / 64) as usize], 1 << (seq % 64));
        if *word & bit == 0 {
            *word |= bit;
            self.lost -= 1;
        } else {
            self.repeated += 1;
        }
    }

    fn add_line(&mut self, line: &[u8]) {
        self.add_number(line.strip_suffix(b"\n").and_then(sequence_number));
    }

    /// Fails unless every line arrived whole exactly once and no file is unfinished.
    pub fn exactly_once(&self) -> Result<()> {
        ensure!(self.lost + self.repeated + self.damaged + self.unfinished == 0, "not exactly once: {self}");
        Ok(())
    }

    /// As [`Self::exactly_once`], but repeats are allowed.
    pub fn at_least_once(&self) -> Result<()> {
        ensure!(self.lost + self.damaged + self.unfinished == 0, "not at least once: {self}");
        Ok(())
    }
}

impl fmt::Display for Audit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { lost, repeated, damaged, files, unfinished, .. } = self;
        write!(f, "lost={lost} repeated={repeated} damaged={damaged} files={files} unfinished={unfinished}")
    }
}

/// The number of a workload line (given without its newline), if its checksum holds.
pub fn sequence_number(line: &[u8]) -> Option<u64> {
    let (text, checksum) = line.split_at(line.len().checked_sub(" crc=00000000".len())?);
    let stated = u32::from_str_radix(str::from_utf8(checksum.strip_prefix(b" crc=")?).ok()?, 16).ok()?;
    let last_word = text.rsplit(|&byte| byte == b' ').next()?;
    let seq = str::from_utf8(last_word.strip_prefix(b"seq=")?).ok()?.parse().ok()?;
    (stated == crc32fast::hash(text)).then_some(seq)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Scratch;
    use crate::workload::{line, lines};

    #[test]
    fn a_whole_copy_passes_in_any_order() -> Result<()> {
        Audit::of_text(200, lines(70..200) + &lines(0..70)).exactly_once()
    }

    #[test]
    fn each_fault_is_counted_under_its_own_name() -> Result<()> {
        let out = Scratch::new()?;
        out.write("a", lines(0..5) + &lines(3..5))?;
        out.write("day/flipped", lines(5..6).replace("HTTP", "HTTQ"))?;
        out.write("day/cut", line(6))?;
        out.write("never-sent", lines(10..11))?;
        out.write("b.tmp", lines(7..9))?;
        out.write("_hidden", lines(9..10))?;
        let audit = Audit::of_folder(10, out.root())?;
        assert_eq!(audit.to_string(), "lost=5 repeated=2 damaged=3 files=4 unfinished=1");
        assert!(audit.at_least_once().is_err());
        Ok(())
    }

    #[test]
    fn repeats_fail_only_the_stricter_promise() {
        let audit = Audit::of_text(3, lines(0..3) + &lines(2..3));
        assert!(audit.at_least_once().is_ok());
        assert!(audit.exactly_once().is_err());
    }
}
