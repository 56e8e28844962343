//! Finding lines in a file's own encoding, and turning them into UTF-8.

use memchr::memchr;
use tailrace_java::{Charset, OnMalformed, without_bom};

use super::{Dialect, Framed, Framing, Line, Seam};

/// This many NUL bytes at the start of a line are a hole and not text.
pub const HOLE: &[u8] = &[0; 16];

/// How one file's text is written.
#[derive(Debug, Clone, Copy)]
pub struct Encoding {
    /// `None` passes bytes on as they are.
    charset: Option<Charset>,
    line_feed: &'static [u8],
    carriage_return: &'static [u8],
    /// The length of the byte order mark to skip.
    pub bom_bytes: usize,
}

impl Encoding {
    /// The encoding of a file that starts with `start`. A byte order mark overrides a configured charset.
    pub fn of(configured: Option<Charset>, start: &[u8]) -> Self {
        let (charset, bom_bytes) = configured.unwrap_or(Charset::UTF_8).or_bom(start);
        let charset = (configured.is_some() || charset != Charset::UTF_8).then_some(charset);
        let (line_feed, carriage_return): (&[u8], &[u8]) = match charset.map(Charset::name) {
            Some("UTF-16LE") => (b"\n\0", b"\r\0"),
            Some("UTF-16BE") => (b"\0\n", b"\0\r"),
            _ => (b"\n", b"\r"),
        };
        Self { charset, line_feed, carriage_return, bom_bytes }
    }

    /// The bytes in a code unit. Lines start at multiples of it.
    pub fn unit(self) -> usize {
        self.line_feed.len()
    }

    /// The code unit that ends a line.
    pub fn line_feed(self) -> &'static [u8] {
        self.line_feed
    }

    /// The length of the line ending that `bytes` start with, or 0.
    fn ending_at(self, bytes: &[u8]) -> usize {
        let rest = bytes.strip_prefix(self.carriage_return).unwrap_or(bytes);
        rest.strip_prefix(self.line_feed).map_or(0, |rest| bytes.len() - rest.len())
    }

    /// The length of what `unread` starts with that only ends the line `before` it, which was sent without waiting.
    pub fn late_ending(self, before: &[u8], unread: &[u8], seam: Seam, dialect: Dialect) -> usize {
        let length_of = |unit: &[u8]| if unread.starts_with(unit) { unit.len() } else { 0 };
        match (dialect, seam) {
            (Dialect::Taildir, Seam::Unterminated) => self.ending_at(unread),
            (Dialect::Exec, Seam::Unterminated) => {
                self.ending_at(unread).max(length_of(self.carriage_return))
            }
            (Dialect::Exec, _) if before.ends_with(self.carriage_return) => length_of(self.line_feed),
            _ => 0,
        }
    }

    pub fn find_line_feed(self, bytes: &[u8]) -> Option<usize> {
        if self.unit() == 1 {
            return memchr(b'\n', bytes);
        }
        memchr::memchr_iter(b'\n', bytes)
            .map(|at| at & !1)
            .find(|at| bytes[*at..].starts_with(self.line_feed))
    }

    /// `None` if bytes pass as they are.
    pub(super) fn charset(self) -> Option<Charset> {
        self.charset
    }

    /// Where the first CR or LF is.
    pub(super) fn find_break(self, bytes: &[u8]) -> Option<usize> {
        let is_break = |at: &usize| {
            bytes[*at..].starts_with(self.line_feed) || bytes[*at..].starts_with(self.carriage_return)
        };
        memchr::memchr2_iter(b'\n', b'\r', bytes).map(|at| at & !(self.unit() - 1)).find(is_break)
    }

    /// Where the first hole starts that follows a line feed.
    pub fn hole_after_line(self, bytes: &[u8]) -> Option<usize> {
        let needle = [self.line_feed, HOLE].concat();
        let at = memchr::memmem::find_iter(bytes, &needle).find(|at| at.is_multiple_of(self.unit()))?;
        Some(at + self.unit())
    }

    /// Where the first line ending in `bytes` starts, and its length.
    fn find_ending(self, bytes: &[u8], dialect: Dialect, is_end: bool) -> Option<(usize, usize)> {
        let unit = self.unit();
        if dialect == Dialect::Taildir {
            let at = self.find_line_feed(bytes)?;
            let body = bytes[..at].strip_suffix(self.carriage_return).map_or(at, <[u8]>::len);
            return Some((body, at + unit - body));
        }
        let at = self.find_break(bytes)?;
        match self.ending_at(&bytes[at..]) {
            // The LF of a CRLF, or half of it, may be still to come.
            0 if bytes.len() < at + 2 * unit && !is_end => None,
            0 => Some((at, unit)),
            len => Some((at, len)),
        }
    }

    /// A place at or shortly before `limit`, which is inside `bytes`, that is not within a character.
    fn boundary(self, bytes: &[u8], limit: usize) -> usize {
        let is_low_surrogate = |high_byte: Option<&u8>| high_byte.is_some_and(|byte| byte & 0xfc == 0xdc);
        let limit = limit - limit % self.unit();
        let Some(charset) = self.charset.filter(|charset| *charset != Charset::UTF_8) else {
            return (limit - 3..=limit).rev().find(|at| bytes[*at] & 0xc0 != 0x80).unwrap_or(limit);
        };
        match self.line_feed {
            [_, 0] if is_low_surrogate(bytes.get(limit + 1)) => limit - 2,
            [0, _] if is_low_surrogate(bytes.get(limit)) => limit - 2,
            [_, _] => limit,
            // In GBK and its like, only decoding from the start tells where a character begins.
            _ => match charset.decode(&bytes[..limit], OnMalformed::Fail) {
                Err(cut) if cut.offset as usize >= limit - 3 => cut.offset as usize,
                _ => limit,
            },
        }
    }
}

/// Adds the lines in `buffer` from `start` on. Returns whether nothing can continue the last of them.
pub(super) fn split(
    framed: &mut Framed,
    buffer: &[u8],
    mut start: usize,
    encoding: Encoding,
    &Framing { max_bytes, dialect, .. }: &Framing,
    max_lines: usize,
    is_end: bool,
) -> bool {
    let ending_bytes = 2 * encoding.unit();
    while let Some(rest) = buffer.get(start..).filter(|rest| !rest.is_empty()) {
        if rest.starts_with(HOLE) {
            return true;
        }
        if framed.lines.len() == max_lines {
            return false;
        }
        let searched = &rest[..rest.len().min(max_bytes + ending_bytes)];
        let (body, raw, seam) = match encoding.find_ending(searched, dialect, is_end) {
            Some((body, ending)) => (body, body + ending, Seam::Whole),
            None if is_end || searched.len() == max_bytes + ending_bytes => {
                (rest.len(), rest.len(), Seam::Unterminated)
            }
            None => {
                framed.ends_mid_line = true;
                return false;
            }
        };
        let (body, raw, seam) = if body > max_bytes {
            let at = encoding.boundary(rest, max_bytes);
            (at, at, Seam::Split)
        } else {
            (body, raw, seam)
        };
        // A file has byte order marks inside if it was joined from several, or if its writer adds one each time.
        let text = if encoding.charset.is_none() { without_bom(&rest[..body]).len() } else { body };
        framed.lines.push(Line {
            raw: start..start + raw,
            body: start + body - text..start + body,
            seam,
            ..Line::default()
        });
        start += raw;
    }
    is_end
}

/// Converts the bodies to UTF-8, unless their bytes pass unchanged.
pub(super) fn decode(framed: &mut Framed, buffer: &[u8], encoding: Encoding) {
    let Some(charset) = encoding.charset else { return };
    let (mut decoder, mut text) =
        (charset.decoder(OnMalformed::Replace), String::with_capacity(buffer.len()));
    for line in &mut framed.lines {
        let (start, replaced) = (text.len(), decoder.malformed_count());
        let outcome = decoder.decode(&buffer[line.body.clone()], true, &mut text);
        line.malformed = outcome.is_err() || decoder.malformed_count() > replaced;
        line.body = text.len() - without_bom(&text.as_bytes()[start..]).len()..text.len();
        text.push('\n');
    }
    framed.text = Some(text.into_bytes());
}
