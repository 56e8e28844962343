//! The log files of container runtimes, which wrap each line and cut long ones into parts.
//!
//! Parts from stdout and stderr may alternate. Lines are therefore released in *runs* that end where
//! neither has a line open, because only there can reading resume.

use std::borrow::Cow;
use std::ops::Range;

use serde::Deserialize;
use tailrace_java::without_bom;

use super::{Framed, Line, Seam};

/// The most parts in a run, so that a line left open on one output does not hold up the other for long.
const MAX_RUN_PARTS: usize = 4096;

/// A runtime's way to wrap lines.
#[derive(Debug, Clone, Copy)]
pub enum ContainerFormat {
    /// `TIME stdout F text`, with `P` on all but the last part.
    Cri,
    /// `{"log":"text\n","stream":"stdout","time":"TIME"}`, with the newline only on the last part.
    Docker,
    /// Either, by the line's first character.
    Auto,
}

/// Where and when a container wrote a line.
#[derive(Debug, Clone)]
pub(super) struct Output {
    is_stderr: bool,
    /// A range of [`Framed::times`].
    pub time: Range<usize>,
}

impl Output {
    pub fn name(&self) -> &'static str {
        if self.is_stderr { "stderr" } else { "stdout" }
    }
}

struct Part<'a> {
    /// The wrapped line. It has no output if it was not in the format, and then passes as it is.
    line: Line,
    text: Cow<'a, [u8]>,
    is_last: bool,
}

impl Part<'_> {
    fn lane(&self) -> usize {
        self.line.output.as_ref().map_or(2, |output| usize::from(output.is_stderr))
    }
}

/// Replaces the wrapped lines with those that the container wrote.
pub(super) fn unwrap(
    framed: &mut Framed,
    buffer: &[u8],
    format: ContainerFormat,
    max_bytes: usize,
    is_end: bool,
) {
    let decoded = framed.text.take();
    let wrapped = decoded.as_deref().unwrap_or(buffer);
    let mut text = Vec::with_capacity(wrapped.len());
    let (mut run, mut open) = (Vec::<Part<'_>>::new(), [false; 3]);
    for line in std::mem::take(&mut framed.lines) {
        let too_long = run.first().is_some_and(|first| line.raw.end - first.line.raw.start > max_bytes);
        if too_long || run.len() == MAX_RUN_PARTS {
            release(&mut run, Seam::Split, &mut framed.lines, &mut text);
            open = [false; 3];
        }
        let part = parse(format, &wrapped[line.body.clone()], line, &mut framed.times);
        open[part.lane()] = !part.is_last;
        run.push(part);
        if open == [false; 3] {
            release(&mut run, Seam::Whole, &mut framed.lines, &mut text);
        }
    }
    if is_end {
        release(&mut run, Seam::Split, &mut framed.lines, &mut text);
    }
    framed.ends_mid_line |= !run.is_empty();
    framed.text = Some(text);
}

/// Turns a run into lines, in the order of their first parts. Those left open end in `open_seam`.
fn release(run: &mut Vec<Part<'_>>, open_seam: Seam, lines: &mut Vec<Line>, text: &mut Vec<u8>) {
    let Some((end, end_seam)) = run.last().map(|last| (last.line.raw.end, last.line.seam)) else { return };
    let mut open = [false; 3];
    for (index, first) in run.iter().enumerate() {
        if std::mem::replace(&mut open[first.lane()], !first.is_last) {
            continue;
        }
        let (start, mut seam) = (text.len(), open_seam);
        for part in run[index..].iter().filter(|part| part.lane() == first.lane()) {
            text.extend_from_slice(&part.text);
            if part.is_last {
                seam = part.line.seam;
                break;
            }
        }
        let start = text.len() - without_bom(&text[start..]).len();
        let body = start..text.len() - usize::from(seam == Seam::Whole && text[start..].ends_with(b"\r"));
        text.push(b'\n');
        lines.push(Line {
            raw: first.line.raw.start..end,
            body,
            seam,
            entangled: true,
            ..first.line.clone()
        });
    }
    if let Some(last) = lines.last_mut() {
        last.entangled = false;
        if last.seam == Seam::Whole {
            last.seam = end_seam;
        }
    }
    run.clear();
}

fn parse<'a>(format: ContainerFormat, body: &'a [u8], mut line: Line, times: &mut String) -> Part<'a> {
    let fields = match format {
        ContainerFormat::Docker => parse_docker(body),
        ContainerFormat::Auto if body.starts_with(b"{") => parse_docker(body),
        ContainerFormat::Cri | ContainerFormat::Auto => parse_cri(body),
    };
    let Some(fields) = fields.filter(|fields| matches!(fields.stream, "stdout" | "stderr")) else {
        line.malformed = true;
        return Part { line, text: Cow::Borrowed(body), is_last: true };
    };
    let time = times.len()..times.len() + fields.time.len();
    times.push_str(fields.time);
    line.output = Some(Output { is_stderr: fields.stream == "stderr", time });
    Part { line, text: fields.text, is_last: fields.is_last }
}

struct Fields<'a> {
    time: &'a str,
    stream: &'a str,
    text: Cow<'a, [u8]>,
    is_last: bool,
}

fn parse_cri(body: &[u8]) -> Option<Fields<'_>> {
    let mut words = body.splitn(4, |byte| *byte == b' ');
    let mut word = || str::from_utf8(words.next()?).ok();
    let (time, stream, tags) = (word()?, word()?, word()?);
    let is_last = match tags.split(':').next()? {
        "F" => true,
        "P" => false,
        _ => return None,
    };
    Some(Fields { time, stream, text: Cow::Borrowed(words.next().unwrap_or_default()), is_last })
}

fn parse_docker(body: &[u8]) -> Option<Fields<'_>> {
    #[derive(Deserialize)]
    struct Wrapper<'a> {
        log: String,
        stream: &'a str,
        time: &'a str,
    }
    let Wrapper { log, stream, time } = serde_json::from_slice(body).ok()?;
    let mut text = log.into_bytes();
    let is_last = text.pop_if(|byte| *byte == b'\n').is_some();
    Some(Fields { time, stream, text: Cow::Owned(text), is_last })
}
