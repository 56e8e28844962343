//! A sample as the stream that a client sends or a command prints.

use std::io::{self, BufRead, BufReader, Read};
use std::time::{Duration, Instant};

use tailrace_core::trial::{SampleCutter, SampleReader};
use tailrace_core::{Batch, Context, ErrorKind, Result};
use tailrace_java::{Charset, ToUtf8, without_bom};

use super::input::{Input, pause};

const LINE_BYTES_MAX: usize = 64 << 20;
/// How long an event waits for others to be shown with it.
const PATIENCE: Duration = Duration::from_millis(200);

/// Gives a sample to a cutter line by line, and so knows on which line each event ends.
pub struct Stream {
    input: BufReader<Input>,
    /// The code unit that ends a line.
    line_feed: Vec<u8>,
    /// What has come of the next line.
    line: Vec<u8>,
    /// `None` after the end of the input.
    cutter: Option<Box<dyn SampleCutter>>,
    lines: u64,
    events: u64,
}

impl Stream {
    /// Without a cutter, each line is an event.
    pub fn new(input: Input, cutter: Option<Box<dyn SampleCutter>>) -> io::Result<Self> {
        let cutter = cutter.unwrap_or_else(|| Box::new(EventPerLine(ToUtf8::new(Charset::UTF_8))));
        let mut input = BufReader::new(input);
        let line_feed = Charset::UTF_8.or_bom(input.fill_buf()?).0.encode("\n").into_owned();
        Ok(Self { input, line_feed, line: Vec::new(), cutter: Some(cutter), lines: 0, events: 0 })
    }

    /// The next line with its ending, or nothing at the end of the input. After an error it goes on where it was.
    fn next_line(&mut self) -> io::Result<Vec<u8>> {
        let line = &mut self.line;
        let mut input = self.input.by_ref().take((LINE_BYTES_MAX + 1 - line.len()) as u64);
        loop {
            let rest_of_unit = line.len().next_multiple_of(self.line_feed.len()) - line.len();
            input.by_ref().take(rest_of_unit as u64).read_to_end(line)?;
            if line.ends_with(&self.line_feed) || input.read_until(b'\n', line)? == 0 {
                return Ok(std::mem::take(line));
            }
        }
    }
}

impl SampleReader for Stream {
    fn read(&mut self) -> Result<Option<(Batch, Vec<u64>)>> {
        while let Some(mut cutter) = self.cutter.take() {
            let line = match self.next_line() {
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {
                    (self.cutter, self.input.get_mut().deadline) = (Some(cutter), None);
                    return Ok(pause());
                }
                line => line.context(|| "cannot read the sample")?,
            };
            self.lines += u64::from(!line.is_empty());
            if line.len() > LINE_BYTES_MAX {
                let (number, most) = (self.lines, LINE_BYTES_MAX >> 20);
                let why = format!("line {number} is longer than {most} MiB, the limit of this command");
                return Err(ErrorKind::TooLarge.fatal(why));
            }
            let is_last = !line.ends_with(&self.line_feed);
            let batch =
                cutter.cut(&line, is_last).map_err(|error| error.within(format!("line {}", self.lines)))?;
            if !is_last {
                self.cutter = Some(cutter);
            }
            if !batch.is_empty() {
                self.input.get_mut().deadline.get_or_insert_with(|| Instant::now() + PATIENCE);
                let (lines, first) = (vec![self.lines; batch.len()], self.events);
                self.events += batch.len() as u64;
                return Ok(Some((batch.numbered("stdin", first), lines)));
            }
        }
        Ok(None)
    }
}

/// For a source whose events arrive whole, as from a broker.
struct EventPerLine(ToUtf8);

impl SampleCutter for EventPerLine {
    fn cut(&mut self, bytes: &[u8], is_last: bool) -> Result<Batch> {
        let mut text = Vec::new();
        self.0.push(bytes, is_last, &mut text);
        let lines = text.split_inclusive(|byte| *byte == b'\n');
        Ok(Batch::of(lines.map(|line| {
            without_bom(line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(line))
        })))
    }
}
