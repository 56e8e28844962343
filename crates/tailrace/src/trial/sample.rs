//! From a sample to events, by the source's own code.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, IsTerminal, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tailrace_core::plan::SourceNode;
use tailrace_core::source::SourceContext;
use tailrace_core::trial::{Sample, SampleCutter, SampleReader, Sampling};
use tailrace_core::{Batch, ErrorKind, RealHost, printable};
use tailrace_java::{Charset, ToUtf8, without_bom};
use tracing::Level;

use crate::logging;

const SAMPLE_BYTES_MAX: u64 = 1 << 30;
const LINE_BYTES_MAX: usize = 64 << 20;
/// A pipe that has not ended by then may never end, as that of `tail -f` does not.
const PIPE_PATIENCE: Duration = Duration::from_secs(3);

/// Copies a file, or else standard input, into a new folder.
pub fn copy(original: Option<&Path>, folder: &Path) -> Result<Sample> {
    let Some(path) = original else {
        let (_reading, ended) = mpsc::channel::<()>();
        std::thread::Builder::new().spawn(move || {
            let patience = if io::stdin().is_terminal() { Duration::ZERO } else { PIPE_PATIENCE };
            if ended.recv_timeout(patience) == Err(mpsc::RecvTimeoutError::Timeout) {
                let hint = "reading the sample until standard input ends; on a terminal, Ctrl-D ends it\n";
                logging::print(Level::INFO, hint);
            }
        })?;
        return store(io::stdin().lock(), None, folder).context("cannot take the sample from standard input");
    };
    let stored = File::open(path).map_err(Into::into).and_then(|file| store(file, Some(path), folder));
    stored.with_context(|| format!("cannot take the sample {}", printable(path.as_os_str().as_bytes())))
}

/// Writes `content` into a new folder, under the name of the file that it comes from.
pub fn store(content: impl Read, original: Option<&Path>, folder: &Path) -> Result<Sample> {
    // A source may pass over a hidden file.
    let name = original.and_then(Path::file_name).filter(|name| !name.as_bytes().starts_with(b"."));
    let file = folder.join(name.unwrap_or(OsStr::new("stdin")));
    fs::create_dir_all(folder)?;
    let copied = io::copy(&mut content.take(SAMPLE_BYTES_MAX + 1), &mut File::create(&file)?)?;
    ensure!(
        copied <= SAMPLE_BYTES_MAX,
        "it has over 1 GiB, the limit of this command; take a part with head"
    );
    let shown = |path: &Path| printable(path.as_os_str().as_bytes());
    logging::name_copy(shown(&file), original.map_or_else(|| "standard input".to_owned(), shown));
    Ok(Sample { file, original: original.map(std::path::absolute).transpose()? })
}

/// Has a source make events of a sample.
pub fn open(name: &str, source: &SourceNode, sample: Sample) -> Result<Box<dyn SampleReader>> {
    let (resume, marks, tally) = Default::default();
    let (name, host) = (name.to_owned(), Arc::new(RealHost::default()));
    let context = SourceContext { name, resume, marks, has_history: false, until_idle: true, host, tally };
    let cutter = match &source.plan.sampling {
        Some(Sampling::File(open)) => return Ok(open((context, sample))?),
        Some(Sampling::Stream(open)) => open(context)?,
        None => Box::new(EventPerLine(ToUtf8::new(Charset::UTF_8))),
    };
    let mut input = BufReader::new(File::open(&sample.file)?);
    let line_feed = Charset::UTF_8.or_bom(input.fill_buf()?).0.encode("\n").into_owned();
    Ok(Box::new(Stream { input, line_feed, cutter: Some(cutter), lines: 0, events: 0 }))
}

/// Gives a sample to a cutter line by line, and so knows on which line each event ends.
struct Stream {
    input: BufReader<File>,
    /// The code unit that ends a line.
    line_feed: Vec<u8>,
    /// `None` after the end of the input.
    cutter: Option<Box<dyn SampleCutter>>,
    lines: u64,
    events: u64,
}

impl Stream {
    /// The next line with its ending, or nothing at the end of the input.
    fn next_line(&mut self) -> io::Result<Vec<u8>> {
        let (mut line, unit) = (Vec::new(), self.line_feed.len());
        let mut input = self.input.by_ref().take(LINE_BYTES_MAX as u64 + 1);
        while !line.ends_with(&self.line_feed) && input.read_until(b'\n', &mut line)? > 0 {
            let rest_of_unit = line.len().next_multiple_of(unit) - line.len();
            input.by_ref().take(rest_of_unit as u64).read_to_end(&mut line)?;
        }
        Ok(line)
    }
}

impl SampleReader for Stream {
    fn read(&mut self) -> tailrace_core::Result<Option<(Batch, Vec<u64>)>> {
        let line = tailrace_core::Context::context(self.next_line(), || "cannot read the sample")?;
        let Some(cutter) = &mut self.cutter else { return Ok(None) };
        self.lines += u64::from(!line.is_empty());
        if line.len() > LINE_BYTES_MAX {
            let (number, most) = (self.lines, LINE_BYTES_MAX >> 20);
            let why = format!("line {number} is longer than {most} MiB, the limit of this command");
            return Err(ErrorKind::TooLarge.fatal(why));
        }
        let is_last = !line.ends_with(&self.line_feed);
        let batch =
            cutter.cut(&line, is_last).map_err(|error| error.within(format!("line {}", self.lines)))?;
        if is_last {
            self.cutter = None;
        }
        let (batch, lines) = (batch.clone().numbered("stdin", self.events), vec![self.lines; batch.len()]);
        self.events += batch.len() as u64;
        Ok(Some((batch, lines)))
    }
}

/// For a source whose events arrive whole, as from a broker.
struct EventPerLine(ToUtf8);

impl SampleCutter for EventPerLine {
    fn cut(&mut self, bytes: &[u8], is_last: bool) -> tailrace_core::Result<Batch> {
        let mut text = Vec::new();
        self.0.push(bytes, is_last, &mut text);
        let lines = text.split_inclusive(|byte| *byte == b'\n');
        Ok(Batch::of(lines.map(|line| {
            without_bom(line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(line))
        })))
    }
}
