//! The lines that a scenario sends, and ways to send them a little at a time.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tailrace_testkit::{Scratch, cached, target_dir, workload};

/// The two kinds of workload.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Format {
    /// nginx access lines, each with a number and a checksum
    Text,
    /// JSON objects that start with a `seq` field
    Json,
}

impl Format {
    /// The function that makes a line from its number.
    pub fn generator(self) -> fn(u64) -> String {
        match self {
            Self::Text => workload::line,
            Self::Json => workload::json_line,
        }
    }
}

/// A file of exactly `lines` lines, numbered from 0.
pub struct Input {
    /// Where it is. Never write to it.
    pub path: PathBuf,
    /// How many lines it has.
    pub lines: u64,
    /// Its length.
    pub bytes: u64,
}

impl Input {
    /// At most `lines` lines of the `given` file if that is in the right format, or else generated ones.
    pub fn new(given: Option<&Path>, lines: u64, format: Format) -> Result<Self> {
        if let Some(path) = given {
            let mut file =
                BufReader::new(File::open(path).with_context(|| format!("cannot read {}", path.display()))?);
            if file.fill_buf()?.starts_with(b"{") == (format == Format::Json) {
                return Self::head(path, file, lines);
            }
            println!("{} is not {format:?}, so this scenario generates its input", path.display());
        }
        let generator = format.generator();
        let folder = cached("workload", &format!("{format:?}-{lines}"), generator(0).as_bytes(), |folder| {
            workload::write_file(&folder.join("access.log"), 0..lines, generator)
        })?;
        let path = folder.join("access.log");
        Ok(Self { bytes: path.metadata()?.len(), path, lines })
    }

    fn head(path: &Path, mut file: BufReader<File>, most: u64) -> Result<Self> {
        let (mut lines, mut bytes) = (0, 0);
        while lines < most && !file.fill_buf()?.is_empty() {
            bytes += file.skip_until(b'\n')? as u64;
            lines += 1;
        }
        if file.fill_buf()?.is_empty() {
            return Ok(Self { path: path.canonicalize()?, lines, bytes });
        }
        let copy = Scratch::kept(&target_dir().join(format!("workload/head-{lines}")))?.path("access.log");
        io::copy(&mut File::open(path)?.take(bytes), &mut File::create(&copy)?)?;
        Ok(Self { path: copy, lines, bytes })
    }

    /// Reads the file through, so that a timed run finds it in the page cache.
    pub fn warm(&self) -> Result<()> {
        let (mut file, mut buffer) = (File::open(&self.path)?, vec![0; 1 << 18]);
        while file.read(&mut buffer)? > 0 {}
        Ok(())
    }

    /// Starts a growing copy of the input at `to`.
    pub fn feed(&self, to: &Path) -> Result<Feed> {
        let from = BufReader::with_capacity(1 << 16, File::open(&self.path)?);
        Ok(Feed {
            from,
            to: BufWriter::with_capacity(1 << 16, File::create(to)?),
            sent: 0,
            lines: self.lines,
        })
    }
}

/// Plays the application that writes a log.
pub struct Feed {
    from: BufReader<File>,
    to: BufWriter<File>,
    lines: u64,
    /// How many lines have been written, which is also the number of the next.
    pub sent: u64,
}

impl Feed {
    /// How many lines are still to come.
    pub fn left(&self) -> u64 {
        self.lines - self.sent
    }

    /// Goes on in a new file, as after a rotation.
    pub fn reopen(&mut self, to: &Path) -> Result<()> {
        *self.to.get_mut() = File::create(to)?;
        Ok(())
    }

    /// Appends the next `lines` lines, and returns their length.
    pub fn append(&mut self, lines: u64) -> Result<u64> {
        ensure!(lines <= self.left(), "the input ran out; raise --lines");
        let (mut line, mut bytes) = (Vec::new(), 0);
        for _ in 0..lines {
            line.clear();
            bytes += self.from.read_until(b'\n', &mut line)? as u64;
            self.to.write_all(&line)?;
        }
        self.to.flush()?;
        self.sent += lines;
        Ok(bytes)
    }
}
