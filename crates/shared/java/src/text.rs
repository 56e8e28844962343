//! Turning the bytes of a file, a stream or a message into text.
//!
//! There is one rule, and it is `encoding_rs`'s: a byte order mark at the start names the encoding and is no
//! part of the text. Without one, the text is in the charset that the caller gives. Nothing is guessed.

use std::borrow::Cow;
use std::io;
use std::path::Path;

use encoding_rs::{Encoding, UTF_8};

use crate::charset::{Charset, Decoder, Malformed, OnMalformed};

/// The length of the longest byte order mark, which is UTF-8's.
const BOM_BYTES_MAX: usize = 3;

/// Reads a file of settings or secrets. Bytes that are not text are an error, which never shows them.
pub fn read_text(path: impl AsRef<Path>) -> io::Result<String> {
    match to_text(&std::fs::read(path)?, Charset::UTF_8) {
        Ok(text) => Ok(text.into_owned()),
        Err(bad) => Err(io::Error::new(io::ErrorKind::InvalidData, format!("{bad}; save the file as UTF-8"))),
    }
}

/// Decodes a whole text exactly, or says where it is malformed.
pub fn to_text(bytes: &[u8], stated: Charset) -> Result<Cow<'_, str>, Malformed> {
    let (charset, bom_bytes) = stated.or_bom(bytes);
    charset.decode(&bytes[bom_bytes..], OnMalformed::Fail).map_err(|mut bad| {
        bad.offset += bom_bytes as u64;
        bad
    })
}

/// Converts a whole message of event text, as [`ToUtf8`] converts a stream. UTF-8 is not copied.
pub fn to_utf8(bytes: &[u8], stated: Charset) -> Cow<'_, [u8]> {
    let (charset, bom_bytes) = stated.or_bom(bytes);
    if charset == Charset::UTF_8 {
        return Cow::Borrowed(&bytes[bom_bytes..]);
    }
    let mut text = Vec::new();
    ToUtf8::new(stated).push(bytes, true, &mut text);
    Cow::Owned(text)
}

/// Converts a whole file for a parser or a shell that takes bytes, and knows neither byte order marks nor CRLF.
/// Bytes that are not UTF-8 stay as they are.
pub fn to_utf8_lines(bytes: &[u8]) -> Vec<u8> {
    let text = to_utf8(bytes, Charset::UTF_8);
    let lines = text.split(|byte| *byte == b'\n');
    let lines: Vec<_> = lines.map(|line| without_bom(line.strip_suffix(b"\r").unwrap_or(line))).collect();
    lines.join(&b'\n')
}

/// A line of UTF-8 without the byte order marks at its start. Files that were joined, or appended to by a
/// program that writes one each time, have them in the middle.
#[inline]
pub fn without_bom(mut line: &[u8]) -> &[u8] {
    // The first test keeps the cost for an ordinary line to one comparison.
    while line.first().is_some_and(|first| !first.is_ascii())
        && let Some((encoding, bom_bytes)) = Encoding::for_bom(line)
        && encoding == UTF_8
    {
        line = &line[bom_bytes..];
    }
    line
}

/// Converts a stream of event text to UTF-8, piece by piece.
///
/// UTF-8 passes unchecked, so that an event keeps even its bad bytes. In any other charset they become U+FFFD.
pub struct ToUtf8(Stage);

enum Stage {
    /// Too few bytes have come to tell whether they are a byte order mark.
    Start {
        stated: Charset,
        held: Vec<u8>,
    },
    Passing,
    Decoding(Decoder),
}

impl ToUtf8 {
    /// For one stream, from its first byte.
    pub fn new(stated: Charset) -> Self {
        Self(Stage::Start { stated, held: Vec::new() })
    }

    /// Appends the text of `bytes` to `out`. A character or a byte order mark may be split between pieces, and
    /// `last` says that no more follow.
    pub fn push(&mut self, bytes: &[u8], last: bool, out: &mut Vec<u8>) {
        match &mut self.0 {
            Stage::Start { stated, held } => {
                held.extend_from_slice(bytes);
                // No byte order mark holds an ASCII byte, so a short first line is not kept waiting.
                if !last && held.len() < BOM_BYTES_MAX && !held.iter().any(u8::is_ascii) {
                    return;
                }
                let start = std::mem::take(held);
                let (charset, bom_bytes) = stated.or_bom(&start);
                self.0 = if charset == Charset::UTF_8 {
                    Stage::Passing
                } else {
                    Stage::Decoding(charset.decoder(OnMalformed::Replace))
                };
                self.push(&start[bom_bytes..], last, out);
            }
            Stage::Passing => out.extend_from_slice(bytes),
            Stage::Decoding(decoder) => {
                let mut text = String::new();
                // A decoder that replaces bad bytes does not fail.
                let _ = decoder.decode(bytes, last, &mut text);
                out.extend_from_slice(text.as_bytes());
            }
        }
    }

    /// How many malformed sequences have become U+FFFD so far.
    pub fn malformed_count(&self) -> u64 {
        if let Stage::Decoding(decoder) = &self.0 { decoder.malformed_count() } else { 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "für 上海 😀\r\n";

    fn charset(name: &str) -> Charset {
        Charset::named(name).unwrap()
    }

    fn bytewise(bytes: &[u8], stated: Charset) -> Vec<u8> {
        let (mut stream, mut out) = (ToUtf8::new(stated), Vec::new());
        for byte in bytes.chunks(1) {
            stream.push(byte, false, &mut out);
        }
        stream.push(b"", true, &mut out);
        out
    }

    #[test]
    fn a_bom_names_the_encoding_and_is_dropped() {
        for actual in ["UTF-8", "UTF-16LE", "UTF-16BE"] {
            let bytes = charset(actual).encode(&format!("\u{feff}{TEXT}")).into_owned();
            for stated in ["UTF-8", "ISO-8859-1", "GBK", "UTF-16", "UTF-16LE"].map(charset) {
                assert_eq!(to_text(&bytes, stated).unwrap(), TEXT, "{actual} as {stated:?}");
                assert_eq!(to_utf8(&bytes, stated), TEXT.as_bytes(), "{actual} as {stated:?}");
                assert_eq!(bytewise(&bytes, stated), TEXT.as_bytes(), "{actual} as {stated:?}");
            }
        }
    }

    #[test]
    fn without_a_bom_the_given_charset_counts_and_nothing_is_guessed() {
        assert_eq!(to_text(b"\x80\xe9", Charset::LATIN_1).unwrap(), "\u{80}é");
        assert_eq!(bytewise(b"\xc8\xd5", charset("GBK")), "日".as_bytes());
        assert_eq!(to_text(b"\0a", charset("UTF-16")).unwrap(), "a");
        assert_eq!(to_text(b"a\0b\0", Charset::UTF_8).unwrap(), "a\0b\0");
        // UTF-32's little-endian byte order mark begins with UTF-16's.
        assert_eq!(to_text(b"\xff\xfe\0\0a\0\0\0", charset("UTF-32")).unwrap(), "a");
    }

    #[test]
    fn event_text_keeps_bad_utf8_and_settings_refuse_it() {
        for bytes in [&b"\xff"[..], b"\xef\xbb", b"a\xe9b"] {
            assert_eq!(bytewise(bytes, Charset::UTF_8), bytes);
            assert_eq!(to_utf8(bytes, Charset::UTF_8), bytes);
        }
        assert_eq!(to_text(b"\xef\xbb\xbfa\xe9b", Charset::UTF_8).unwrap_err().offset, 4);
        assert_eq!(to_text(b"\xff\xfea\0b", Charset::UTF_8).unwrap_err().offset, 4);
    }

    #[test]
    fn a_short_first_line_is_not_held_back() {
        let mut out = Vec::new();
        ToUtf8::new(Charset::UTF_8).push(b"\xe9\n", false, &mut out);
        assert_eq!(out, b"\xe9\n");
    }

    #[test]
    fn a_line_loses_only_the_utf8_boms_at_its_start() {
        assert_eq!(without_bom("\u{feff}\u{feff}a\u{feff}".as_bytes()), "a\u{feff}".as_bytes());
        assert_eq!(without_bom(b"\xff\xfea"), b"\xff\xfea");
        assert_eq!(to_utf8_lines(b"\xef\xbb\xbfa\r\n\xef\xbb\xbf\xe9\n"), b"a\n\xe9\n");
    }
}
