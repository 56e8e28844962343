//! How large and how deep a value is, or would be once it is parsed or decompressed.
//!
//! Sizes are estimates of memory, in bytes. Each function that could work for long stops once it is past `limit`.

use std::cell::Cell;
use std::fmt;
use std::io::{self, Read};

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use vrl::value::Value;

/// What a value or a key takes, apart from its text.
pub const PART_BYTES: usize = 48;
/// What an object takes, however few fields it has: the first node of its tree.
pub const OBJECT_BYTES: usize = 640;

/// The sizes of a value.
#[derive(Default)]
pub struct Size {
    /// Of its strings and keys.
    pub text: usize,
    /// Of its objects, arrays and numbers.
    pub structure: usize,
    /// Of its keys, were each leaf to repeat all those on the way to it, as `flatten` has it.
    pub paths: usize,
}

impl Size {
    pub fn total(&self) -> usize {
        self.text + self.structure
    }

    /// `None` if the value is nested more than `levels` deep.
    pub fn of(value: &Value, levels: usize) -> Option<Self> {
        let mut size = Self::default();
        size.add(value, 0, levels)?;
        Some(size)
    }

    fn add(&mut self, value: &Value, path_bytes: usize, levels: usize) -> Option<()> {
        self.structure += PART_BYTES;
        match value {
            Value::Object(fields) => {
                self.structure += OBJECT_BYTES + fields.len() * PART_BYTES;
                for (key, field) in fields.iter() {
                    self.text += key.len();
                    self.add(field, path_bytes + key.len() + 1, levels.checked_sub(1)?)?;
                }
            }
            Value::Array(items) => {
                for item in items {
                    self.add(item, path_bytes, levels.checked_sub(1)?)?;
                }
            }
            leaf => {
                self.text += bytes(leaf).len();
                self.paths += path_bytes;
            }
        }
        Some(())
    }
}

/// The bytes of a string, and none for any other value.
pub fn bytes(value: &Value) -> &[u8] {
    match value {
        Value::Bytes(bytes) => bytes,
        Value::String(text) => text.as_bytes(),
        _ => &[],
    }
}

/// How many bytes a decoder gives before it ends or fails. They are not kept.
pub fn decompressed(decoder: impl Read, limit: usize) -> usize {
    let mut decoder = decoder.take(limit as u64 + 1);
    _ = io::copy(&mut decoder, &mut io::sink());
    limit + 1 - decoder.limit() as usize
}

/// How deeply `{` and `[` are nested outside quotes.
pub fn bracket_depth(text: &[u8]) -> usize {
    let (mut depth, mut deepest) = (0usize, 0);
    let mut quote = None;
    let mut rest = text.iter();
    while let Some(&byte) = rest.next() {
        match (quote, byte) {
            (Some(_), b'\\') => _ = rest.next(),
            (Some(open), _) if byte == open => quote = None,
            (None, b'"' | b'\'') => quote = Some(byte),
            (None, b'{' | b'[') => depth += 1,
            (None, b'}' | b']') => depth = depth.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}

/// How deeply XML elements are nested.
pub fn element_depth(mut text: &[u8]) -> usize {
    const NOT_ELEMENTS: [(&[u8], &[u8]); 3] = [(b"!--", b"-->"), (b"![CDATA[", b"]]>"), (b"?", b"?>")];
    let (mut depth, mut deepest) = (0usize, 0);
    while let Some(tag) = after(text, b"<") {
        if let Some((open, close)) = NOT_ELEMENTS.iter().find(|(open, _)| tag.starts_with(open)) {
            text = after(&tag[open.len()..], close).unwrap_or_default();
            continue;
        }
        let end = end_of_tag(tag);
        if tag.starts_with(b"/") {
            depth = depth.saturating_sub(1);
        } else if !tag[..end].ends_with(b"/") {
            depth += 1;
        }
        deepest = deepest.max(depth);
        text = &tag[end..];
    }
    deepest
}

fn after<'a>(text: &'a [u8], sought: &[u8]) -> Option<&'a [u8]> {
    let start = text.windows(sought.len()).position(|window| window == sought)?;
    Some(&text[start + sought.len()..])
}

/// Where the first `>` outside an attribute's value is.
fn end_of_tag(tag: &[u8]) -> usize {
    let mut quote = None;
    for (index, &byte) in tag.iter().enumerate() {
        match (quote, byte) {
            (Some(open), _) if byte == open => quote = None,
            (None, b'"' | b'\'') => quote = Some(byte),
            (None, b'>') => return index,
            _ => {}
        }
    }
    tag.len()
}

thread_local! {
    /// What is left of the limit while a [`Counted`] is read. CBOR's reader has no way to pass it along.
    static ROOM: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Whether what `read` parses would take more than `limit` as a value. It may fail, as the real parser then will.
pub fn is_parsed_above<E>(limit: usize, read: impl FnOnce() -> Result<Counted, E>) -> bool {
    ROOM.set(Some(limit));
    _ = read();
    ROOM.get().is_none()
}

/// A document that is counted as it is read, and not kept.
pub struct Counted;

fn spend<E: de::Error>(bytes: usize) -> Result<Counted, E> {
    ROOM.set(ROOM.get().and_then(|room| room.checked_sub(PART_BYTES + bytes)));
    ROOM.get().map(|_| Counted).ok_or_else(|| E::custom("too large"))
}

impl<'de> Deserialize<'de> for Counted {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self)
    }
}

impl<'de> Visitor<'de> for Counted {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Self, E> {
        spend(0)
    }

    fn visit_none<E: de::Error>(self) -> Result<Self, E> {
        spend(0)
    }

    fn visit_bool<E: de::Error>(self, _: bool) -> Result<Self, E> {
        spend(0)
    }

    fn visit_i64<E: de::Error>(self, _: i64) -> Result<Self, E> {
        spend(0)
    }

    fn visit_u64<E: de::Error>(self, _: u64) -> Result<Self, E> {
        spend(0)
    }

    fn visit_f64<E: de::Error>(self, _: f64) -> Result<Self, E> {
        spend(0)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self, E> {
        spend(text.len())
    }

    fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<Self, E> {
        spend(bytes.len())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        while items.next_element::<Self>()?.is_some() {}
        spend(0)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Self, A::Error> {
        while fields.next_entry::<Self, Self>()?.is_some() {}
        spend(OBJECT_BYTES)
    }
}
