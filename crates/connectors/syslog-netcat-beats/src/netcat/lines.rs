//! Cuts a stream into lines of UTF-8.

use tailrace_core::{Batch, BatchBuilder};
use tailrace_java::{Charset, ToUtf8, without_bom};

pub(super) struct Lines {
    pub(super) text: ToUtf8,
    length_max: usize,
    pub(super) pending: Vec<u8>,
    /// The size below which the unfinished line cannot be too long. It spares counting its characters anew
    /// after every read.
    safe_bytes: usize,
}

impl Lines {
    pub(super) fn new(charset: Charset, length_max: usize) -> Self {
        Self { text: ToUtf8::new(charset), length_max, pending: Vec::new(), safe_bytes: length_max }
    }

    /// The lines that `bytes` complete, and whether the one after them is too long.
    pub(super) fn split(&mut self, bytes: &[u8], is_last: bool) -> (Batch, bool) {
        let mut searched = self.pending.len();
        self.text.push(bytes, is_last, &mut self.pending);
        if is_last && self.pending.last().is_some_and(|last| *last != b'\n') {
            self.pending.push(b'\n');
        }
        let (mut builder, mut start) = (BatchBuilder::default(), 0);
        let is_too_long = loop {
            let end = memchr::memchr(b'\n', &self.pending[searched..]).map(|found| searched + found);
            let line = &self.pending[start..end.unwrap_or(self.pending.len())];
            // No character is shorter than a byte, so a line with fewer bytes than the limit fits.
            if line.len() >= if end.is_some() { self.length_max } else { self.safe_bytes } {
                let length = java_length(line, end.is_some());
                if length >= self.length_max {
                    break true;
                }
                self.safe_bytes = line.len() + (self.length_max - length);
            }
            let Some(end) = end else { break false };
            builder.push(without_bom(line));
            (start, searched, self.safe_bytes) = (end + 1, end + 1, self.length_max);
        };
        if start > 0 {
            self.pending = self.pending[start..].to_vec();
        }
        (builder.finish(), is_too_long)
    }
}

/// UTF-16 units, with one for each piece that is not UTF-8 and cannot become so.
fn java_length(line: &[u8], is_whole: bool) -> usize {
    let (mut length, mut ends_broken) = (0, false);
    for chunk in line.utf8_chunks() {
        ends_broken = !chunk.invalid().is_empty();
        length += chunk.valid().encode_utf16().count() + usize::from(ends_broken);
    }
    length - usize::from(ends_broken && !is_whole)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{mutate, pieces, show};

    fn lines(charset: &str, length_max: usize, input: &[&[u8]]) -> (Vec<String>, bool) {
        let (mut lines, mut all) = (Lines::new(Charset::named(charset).unwrap(), length_max), Vec::new());
        for (bytes, is_last) in input.iter().map(|bytes| (*bytes, false)).chain([(&b""[..], true)]) {
            let (batch, is_too_long) = lines.split(bytes, is_last);
            all.extend(show(&batch));
            if is_too_long {
                return (all, true);
            }
            assert!(lines.pending.len() <= 3 * length_max + 3);
        }
        (all, false)
    }

    #[test]
    fn keeps_carriage_returns_empty_lines_and_the_last_line() {
        assert_eq!(lines("UTF-8", 9, &[b"a\r\n\n\xff", b"b"]).0, ["|a\\r", "|", "|\\xffb"]);
        assert_eq!(lines("UTF-16LE", 9, &[b"\n\x01\n", b"\0"]).0, ["|Ċ"]);
    }

    #[test]
    fn a_byte_order_mark_names_the_encoding_and_reaches_no_event() {
        for name in ["UTF-8", "UTF-16LE", "UTF-16BE"] {
            let input = Charset::named(name).unwrap().encode("\u{feff}für\n\u{feff}two\n").into_owned();
            assert_eq!(lines("UTF-8", 9, &input.chunks(1).collect::<Vec<_>>()).0, ["|für", "|two"], "{name}");
        }
    }

    #[test]
    fn the_limit_counts_characters_and_the_line_feed() {
        assert_eq!(lines("UTF-8", 4, &["日本語\nabcd\nx\n".as_bytes()]), (vec!["|日本語".to_owned()], true));
        assert!(lines("UTF-8", 4, &["😀😀".as_bytes()]).1);
    }

    #[test]
    fn fuzzed_input_gives_the_same_lines_however_it_is_cut() {
        let mut rng = fastrand::Rng::with_seed(1);
        for round in 0..6000 {
            let input = mutate(&mut rng, &["one\r\n日本語のテキスト\n\n😀 and more\nend"]);
            let charset = ["UTF-8", "GBK", "UTF-16"][round % 3];
            assert_eq!(
                lines(charset, 14, &[&input]),
                lines(charset, 14, &pieces(&mut rng, &input)),
                "{input:?}"
            );
        }
    }
}
