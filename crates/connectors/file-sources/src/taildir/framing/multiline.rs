//! Joining lines into records, such as a message and its stack trace.

use std::time::Duration;

use tailrace_java::Regex;

use super::container::Output;
use super::{Framed, Seam};

/// Says which lines belong together.
#[derive(Debug, Clone)]
pub struct Multiline {
    pub pattern: Regex,
    /// Whether the pattern finds first lines, or the lines after them.
    pub finds_start: bool,
    pub timeout: Duration,
    pub max_lines: usize,
}

impl Multiline {
    /// Notes the lines that continue a record, and holds back the last record if it may go on.
    pub(super) fn join(&self, framed: &mut Framed, buffer: &[u8], max_bytes: usize, is_end: bool) {
        let (text, lines) = (framed.text.as_deref().unwrap_or(buffer), &mut framed.lines);
        let mut first = 0;
        for index in 1..lines.len() {
            let (before, line) = (&lines[index - 1], &lines[index]);
            let may_continue = before.seam == Seam::Whole
                && !(before.entangled || line.entangled)
                && before.output.as_ref().map(Output::name) == line.output.as_ref().map(Output::name);
            // A line on which the regex gives up starts a record, which loses nothing.
            let found = || self.pattern.is_found(&text[line.body.clone()]);
            let continues = may_continue && found().is_ok_and(|found| found != self.finds_start);
            if !continues {
                first = index;
            } else if index - first >= self.max_lines || line.raw.end - lines[first].raw.start > max_bytes {
                lines[index - 1].seam = Seam::Split;
                first = index;
            } else {
                lines[index].continues = true;
            }
        }
        if !is_end {
            let resumable = lines[..first].iter().rposition(|line| !line.entangled);
            lines.truncate(resumable.map_or(0, |last| last + 1));
        }
    }
}
