//! Where one event ends and the next begins.

use std::ops::Range;

use tailrace_java::without_bom;

use super::config::Deserializer;
use super::content::LENGTH_BYTES;

/// One event within some content.
pub(super) struct Cut {
    pub body: Range<usize>,
    /// Where the next begins.
    pub next: usize,
    pub is_split: bool,
}

impl Cut {
    /// The event at the start of `data`, if all of it is there. `is_end` says that nothing will follow `data`.
    pub fn first(data: &[u8], deserializer: Deserializer, is_end: bool) -> Option<Self> {
        match deserializer {
            Deserializer::Line { max_units, .. } => Self::line(data, max_units, is_end),
            // Where a record ends depends on what came before it.
            Deserializer::Structured { .. } => None,
            Deserializer::Blob { max_bytes } if data.len() > max_bytes => Some(Self::split(0..max_bytes)),
            Deserializer::Blob { .. } => {
                (is_end && !data.is_empty()).then_some(Self::whole(0..data.len(), data.len()))
            }
            Deserializer::Avro { .. } => {
                let next = LENGTH_BYTES + u32::from_le_bytes(*data.first_chunk()?) as usize;
                (next <= data.len()).then_some(Self::whole(LENGTH_BYTES..next, next))
            }
        }
    }

    /// A part of a line or blob that goes on.
    pub fn split(body: Range<usize>) -> Self {
        Self { next: body.end, body, is_split: true }
    }

    fn whole(body: Range<usize>, next: usize) -> Self {
        Self { body, next, is_split: false }
    }

    fn line(data: &[u8], max_units: usize, is_end: bool) -> Option<Self> {
        let text = without_bom(data);
        let start = data.len() - text.len();
        // A code unit takes at most three bytes, so a line that fits ends within this window.
        let window = &text[..text.len().min(3 * max_units + 5)];
        let newline = memchr::memchr(b'\n', window);
        let line = &window[..newline.unwrap_or(window.len())];
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        if let Some(length) = beyond_units(line, max_units) {
            return Some(Self::split(start..start + length));
        }
        let body = start..start + line.len();
        match newline {
            Some(at) => Some(Self::whole(body, start + at + 1)),
            None => (is_end && !text.is_empty()).then_some(Self::whole(body, data.len())),
        }
    }
}

/// Where the first character of `text` starts that does not fit in `max` UTF-16 code units. Bytes that are
/// not UTF-8 count as the character that would replace them.
fn beyond_units(text: &[u8], max: usize) -> Option<usize> {
    if text.len() <= max {
        return None;
    }
    let (mut at, mut units) = (0, 0);
    for chunk in text.utf8_chunks() {
        let characters = chunk.valid().chars().map(|character| (character.len_utf8(), character.len_utf16()));
        let bad = (!chunk.invalid().is_empty()).then_some((chunk.invalid().len(), 1));
        for (bytes, width) in characters.chain(bad) {
            units += width;
            if units > max && at > 0 {
                return Some(at);
            }
            at += bytes;
        }
    }
    None
}
