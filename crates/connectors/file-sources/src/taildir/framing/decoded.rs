//! A buffer as UTF-8, and the way back from a place in that text to one in the buffer.

use std::borrow::Cow;

use tailrace_java::{Charset, OnMalformed};

use super::lines::Encoding;

pub struct Decoded<'a> {
    pub text: Cow<'a, [u8]>,
    pub offsets: Offsets<'a>,
}

pub struct Offsets<'a> {
    raw: &'a [u8],
    encoding: Encoding,
    /// The last place that was asked for, in the text and in the buffer.
    known: (usize, usize),
}

impl<'a> Decoded<'a> {
    pub fn of(raw: &'a [u8], encoding: Encoding) -> Self {
        // A decoder that replaces bad bytes does not fail.
        let text = match encoding.charset().and_then(|it| it.decode(raw, OnMalformed::Replace).ok()) {
            Some(Cow::Owned(text)) => Cow::Owned(text.into_bytes()),
            _ => Cow::Borrowed(raw),
        };
        Self { text, offsets: Offsets { raw, encoding, known: (0, 0) } }
    }
}

impl Offsets<'_> {
    /// The index in the buffer of `index` in its `text`. Indices must not fall from call to call.
    pub fn of(&mut self, text: &[u8], index: usize) -> usize {
        let Some(charset) = self.encoding.charset() else { return index };
        let (from, mut at) = self.known;
        let mut rest = &text[from..index];
        // Line breaks are the same in both, whatever bad bytes were replaced between them.
        while let Some(end) = memchr::memchr2(b'\n', b'\r', rest) {
            at = self.after_break(at).unwrap_or(self.raw.len());
            rest = &rest[end + 1..];
        }
        if index == text.len() {
            at = self.raw.len();
        } else if !rest.is_empty() {
            let longest = &self.raw[at..self.raw.len().min(at + 4 * rest.len())];
            let line = self.encoding.find_break(longest).unwrap_or(longest.len());
            at += encoded_bytes(charset, rest, longest).min(line);
        }
        self.known = (index, at);
        at
    }

    fn after_break(&self, at: usize) -> Option<usize> {
        Some(at + self.encoding.find_break(&self.raw[at..])? + self.encoding.unit())
    }
}

/// How many bytes at the start of `raw` have become `text`.
fn encoded_bytes(charset: Charset, text: &[u8], raw: &[u8]) -> usize {
    let text = String::from_utf8_lossy(text);
    if charset != Charset::UTF_8 {
        return charset.encode(&text).len();
    }
    // The character that replaces bad bytes has a length of its own.
    let lengths = raw.utf8_chunks().flat_map(|chunk| {
        let bad = Some(chunk.invalid().len()).filter(|length| *length > 0);
        chunk.valid().chars().map(char::len_utf8).chain(bad)
    });
    lengths.take(text.chars().count()).sum()
}
