//! The tokens of JSON. Each function takes a position, and `None` means bad JSON.

use std::borrow::Cow;

/// Where the value starts, after any byte order mark and white space.
pub fn start(text: &[u8]) -> usize {
    blanks(text, text.len() - tailrace_java::without_bom(text).len())
}

/// A scanned value as text: a string without its quotes and escapes, anything else as it is written.
pub fn unquoted(value: &[u8]) -> Cow<'_, str> {
    let inside = value.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\""));
    match inside {
        Some(inside) if inside.contains(&b'\\') => {
            Cow::Owned(String::from_utf16_lossy(&unescape(&String::from_utf8_lossy(inside))))
        }
        _ => {
            let bytes = inside.unwrap_or(value);
            // The strict check is several times quicker than the lossy one.
            str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
        }
    }
}

/// The UTF-16 units that the inside of a checked string stands for.
pub fn unescape(text: &str) -> Vec<u16> {
    let mut units = Vec::with_capacity(text.len());
    let mut source = text.encode_utf16();
    while let Some(unit) = source.next() {
        let escape = if unit == u16::from(b'\\') { source.next() } else { None };
        units.push(match escape.map(|letter| letter as u8) {
            None => unit,
            Some(b'b') => 8,
            Some(b't') => 9,
            Some(b'n') => 10,
            Some(b'f') => 12,
            Some(b'r') => 13,
            Some(b'u') => {
                let digits = source.by_ref().take(4).filter_map(|digit| char::from(digit as u8).to_digit(16));
                digits.fold(0, |code, digit| code << 4 | digit as u16)
            }
            Some(other) => other.into(),
        });
    }
    units
}

/// The end of the white space at `at`.
#[inline(always)]
pub fn blanks(text: &[u8], mut at: usize) -> usize {
    while matches!(text.get(at), Some(b' ' | b'\t' | b'\n' | b'\r')) {
        at += 1;
    }
    at
}

/// The end of the string that opens at `at`, and whether it has escapes.
#[inline(always)]
pub fn string(text: &[u8], at: usize) -> Option<(usize, bool)> {
    const ONES: u64 = u64::MAX / 255;
    let (mut at, mut escaped) = (at + 1, false);
    loop {
        // Skips eight bytes at a time, up to the first quote, backslash or control character.
        while let Some(chunk) = text.get(at..).and_then(<[u8]>::first_chunk) {
            let word = u64::from_le_bytes(*chunk);
            let below = |word: u64, limit: u64| word.wrapping_sub(ONES * limit) & !word & (ONES << 7);
            let special = below(word ^ (ONES * 0x22), 1) | below(word ^ (ONES * 0x5c), 1) | below(word, 0x20);
            if special != 0 {
                at += special.trailing_zeros() as usize / 8;
                break;
            }
            at += 8;
        }
        match *text.get(at)? {
            b'"' => return Some((at + 1, escaped)),
            b'\\' => {
                escaped = true;
                at += match *text.get(at + 1)? {
                    b'u' => text.get(at + 2..at + 6)?.iter().all(u8::is_ascii_hexdigit).then_some(6)?,
                    b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't' => 2,
                    _ => return None,
                };
            }
            ..0x20 => return None,
            _ => at += 1,
        }
    }
}

/// The end of the number at `at`.
#[inline(always)]
pub fn number(text: &[u8], mut at: usize) -> Option<usize> {
    let digits = |from: usize| {
        let count = text.get(from..)?.iter().take_while(|byte| byte.is_ascii_digit()).count();
        (count > 0).then_some(from + count)
    };
    at += usize::from(text.get(at) == Some(&b'-'));
    at = if text.get(at) == Some(&b'0') { at + 1 } else { digits(at)? };
    if text.get(at) == Some(&b'.') {
        at = digits(at + 1)?;
    }
    if matches!(text.get(at), Some(b'e' | b'E')) {
        at = digits(at + 1 + usize::from(matches!(text.get(at + 1), Some(b'+' | b'-'))))?;
    }
    Some(at)
}
