//! The backslash escapes of nginx, Apache, JSON and Go, which agree wherever they overlap.

use std::fmt::Write;
use std::ops::Range;

use memchr::{memchr, memchr2};

use crate::fields::{Found, Span};

/// Appends bytes as text. One that is not UTF-8 is written `\xFF`, as web servers do, and so is not lost.
pub(crate) fn push_lossless(bytes: &[u8], out: &mut String) {
    for chunk in bytes.utf8_chunks() {
        out.push_str(chunk.valid());
        for byte in chunk.invalid() {
            _ = write!(out, "\\x{byte:02X}");
        }
    }
}

/// The position of the first `"` from `at` on that no backslash escapes.
#[inline]
pub(crate) fn closing_quote(line: &[u8], mut at: usize) -> Option<usize> {
    loop {
        at += memchr2(b'"', b'\\', line.get(at..)?)?;
        if line[at] == b'"' {
            return Some(at);
        }
        at += 2;
    }
}

/// The text of a part of the line with its escapes undone.
#[inline]
pub(crate) fn unescaped(line: &str, range: Range<usize>, found: &mut Found) -> Span {
    let mut rest = &line.as_bytes()[range.clone()];
    if memchr(b'\\', rest).is_none() {
        return range.into();
    }
    found.make(|text, bytes| {
        while let Some(at) = memchr(b'\\', rest) {
            bytes.extend_from_slice(&rest[..at]);
            let length = undo(&rest[at..], bytes).unwrap_or_else(|| {
                bytes.push(b'\\');
                1
            });
            rest = &rest[at + length..];
        }
        bytes.extend_from_slice(rest);
        push_lossless(bytes, text);
    })
}

/// Appends what the escape at the start stands for, and returns its length. One for NUL is left as it is, because
/// PostgreSQL refuses a row with that character, and a port scanner's request is full of them.
fn undo(escape: &[u8], out: &mut Vec<u8>) -> Option<usize> {
    let hex = |range: Range<usize>| {
        escape
            .get(range)?
            .iter()
            .try_fold(0, |value, digit| Some(value * 16 + char::from(*digit).to_digit(16)?))
    };
    let (byte, length) = match *escape.get(1)? {
        b'x' => (hex(2..4).filter(|code| *code != 0)? as u8, 4),
        b'u' => {
            let first = hex(2..6).filter(|code| *code != 0)?;
            let second = hex(8..12).filter(|_| &escape[6..8] == b"\\u").unwrap_or_default();
            let character = char::decode_utf16([first as u16, second as u16]).next()?.ok()?;
            out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
            return Some(6 * character.len_utf16());
        }
        b'n' => (b'\n', 2),
        b'r' => (b'\r', 2),
        b't' => (b'\t', 2),
        b'b' => (8, 2),
        b'v' => (11, 2),
        b'f' => (12, 2),
        plain @ (b'"' | b'\\' | b'/') => (plain, 2),
        _ => return None,
    };
    out.push(byte);
    Some(length)
}
