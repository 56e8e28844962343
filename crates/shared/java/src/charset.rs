//! Charsets by Java's names.
//!
//! `encoding_rs` follows the web, where ISO-8859-1 and ASCII mean windows-1252 and nothing is written
//! as UTF-16 or UTF-32. Those are done here.

use std::borrow::Cow;

use encoding_rs::{DecoderResult, EncoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE};

/// A way to turn text into bytes and back. The default is UTF-8.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Charset(Kind);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// Each byte up to this one is the character of that number.
    Direct(u8),
    /// UTF-16 with a byte order mark, big-endian if there is none.
    BomUtf16,
    /// UTF-32 in this byte order, unless a byte order mark says otherwise.
    Utf32 {
        little: bool,
    },
    Table(&'static Encoding),
}

/// What to do with bytes that are not in the charset: Flume's `decodeErrorPolicy`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum OnMalformed {
    /// Stop with an error.
    #[default]
    Fail,
    /// Put U+FFFD in their place.
    Replace,
    /// Leave them out.
    Ignore,
}

/// Bytes that are not in the charset.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the bytes at offset {offset} are not valid {charset}")]
pub struct Malformed {
    /// Where they start, counted from the first byte that the decoder was given.
    pub offset: u64,
    charset: &'static str,
}

impl Default for Charset {
    fn default() -> Self {
        Self::UTF_8
    }
}

impl tailrace_core::settings::Value for Charset {
    const KIND: &'static str = "charset";

    fn parse(text: &str) -> Result<Self, String> {
        Self::named(text).ok_or("it is not a supported charset, such as UTF-8, ISO-8859-1 or GBK".to_owned())
    }

    fn show(&self) -> String {
        self.name().to_owned()
    }
}

impl Charset {
    /// UTF-8.
    pub const UTF_8: Self = Self(Kind::Table(UTF_8));
    /// ISO-8859-1.
    pub const LATIN_1: Self = Self(Kind::Direct(0xff));

    /// The charset with this Java name or alias, in any letter case.
    pub fn named(name: &str) -> Option<Self> {
        let name = name.to_ascii_lowercase().replace('_', "-");
        let label = match name.replace('-', "").as_str() {
            "iso88591" | "88591" | "latin1" | "l1" | "cp819" | "ibm819" => return Some(Self::LATIN_1),
            "usascii" | "ascii" | "iso646us" | "ansix3.41968" => return Some(Self(Kind::Direct(0x7f))),
            "utf16" | "unicode" | "unicodebig" => return Some(Self(Kind::BomUtf16)),
            "utf32" | "utf32be" => return Some(Self(Kind::Utf32 { little: false })),
            "utf32le" => return Some(Self(Kind::Utf32 { little: true })),
            "unicodebigunmarked" => "utf-16be",
            "unicodelittleunmarked" => "utf-16le",
            "cp936" | "ms936" | "windows936" | "euccn" => "gbk",
            "cp949" | "ms949" => "euc-kr",
            "cp950" | "ms950" => "big5",
            "xuserdefined" | "ucs2" => return None,
            _ => &name,
        };
        Encoding::for_label_no_replacement(label.as_bytes()).map(|encoding| Self(Kind::Table(encoding)))
    }

    /// The usual name.
    pub fn name(self) -> &'static str {
        match self.0 {
            Kind::Direct(0x7f) => "US-ASCII",
            Kind::Direct(_) => "ISO-8859-1",
            Kind::BomUtf16 => "UTF-16",
            Kind::Utf32 { little: false } => "UTF-32",
            Kind::Utf32 { little: true } => "UTF-32LE",
            Kind::Table(encoding) => encoding.name(),
        }
    }

    /// Whether ASCII text is the same bytes in this charset, so that byte 10 always ends a line.
    pub fn is_ascii_compatible(self) -> bool {
        match self.0 {
            Kind::Direct(_) => true,
            Kind::BomUtf16 | Kind::Utf32 { .. } => false,
            Kind::Table(encoding) => encoding.is_ascii_compatible(),
        }
    }

    /// The charset of a text that begins with `start`, and the length of its byte order mark. If it has
    /// one, that overrides this charset. `start` must hold three bytes, or the whole text if that is shorter.
    ///
    /// The answer is never plain `UTF-16`, but names the byte order, so it can decode any part of the text.
    pub fn or_bom(self, start: &[u8]) -> (Self, usize) {
        match (self.0, Encoding::for_bom(start)) {
            // UTF-32's little-endian byte order mark begins with UTF-16's. Its decoder reads it, as Java's does.
            (Kind::Utf32 { .. }, _) => (self, 0),
            (_, Some((encoding, bom_bytes))) => (Self(Kind::Table(encoding)), bom_bytes),
            (Kind::BomUtf16, None) => (Self(Kind::Table(UTF_16BE)), 0),
            (_, None) => (self, 0),
        }
    }

    /// Decodes a whole text. As in Java, only the charsets `UTF-16` and `UTF-32` drop a byte order mark.
    pub fn decode(self, bytes: &[u8], policy: OnMalformed) -> Result<Cow<'_, str>, Malformed> {
        if (self == Self::UTF_8 || (self.is_ascii_compatible() && bytes.is_ascii()))
            && let Ok(text) = str::from_utf8(bytes)
        {
            return Ok(Cow::Borrowed(text));
        }
        let mut text = String::new();
        self.decoder(policy).decode(bytes, true, &mut text)?;
        Ok(Cow::Owned(text))
    }

    /// A decoder for a text that arrives in pieces.
    pub fn decoder(self, policy: OnMalformed) -> Decoder {
        Decoder { charset: self, policy, ..Decoder::default() }
    }

    /// Encodes like `String.getBytes`: a character that the charset lacks becomes `?`.
    pub fn encode(self, text: &str) -> Cow<'_, [u8]> {
        if self == Self::UTF_8 || text.is_empty() || (self.is_ascii_compatible() && text.is_ascii()) {
            return Cow::Borrowed(text.as_bytes());
        }
        let units = text.encode_utf16();
        Cow::Owned(match self.0 {
            Kind::Direct(last) => {
                text.chars().map(|c| if c <= last.into() { c as u8 } else { b'?' }).collect()
            }
            Kind::BomUtf16 => [0xfeff].into_iter().chain(units).flat_map(u16::to_be_bytes).collect(),
            Kind::Utf32 { little: false } => text.chars().map(u32::from).flat_map(u32::to_be_bytes).collect(),
            Kind::Utf32 { little: true } => text.chars().map(u32::from).flat_map(u32::to_le_bytes).collect(),
            Kind::Table(table) if table == UTF_16BE => units.flat_map(u16::to_be_bytes).collect(),
            Kind::Table(table) if table == UTF_16LE => units.flat_map(u16::to_le_bytes).collect(),
            Kind::Table(table) => encode_with(table, text),
        })
    }
}

fn encode_with(table: &'static Encoding, mut text: &str) -> Vec<u8> {
    let (mut encoder, mut out) = (table.new_encoder(), Vec::new());
    loop {
        out.reserve(text.len() + 16);
        let (result, read) = encoder.encode_from_utf8_to_vec_without_replacement(text, &mut out, true);
        text = &text[read..];
        match result {
            EncoderResult::InputEmpty => return out,
            EncoderResult::OutputFull => {}
            EncoderResult::Unmappable(_) => out.push(b'?'),
        }
    }
}

/// Decodes one text piece by piece. A character may be split between pieces.
#[derive(Default)]
pub struct Decoder {
    charset: Charset,
    policy: OnMalformed,
    table: Option<encoding_rs::Decoder>,
    /// The start of a UTF-32 unit, or of what may be UTF-16's byte order mark.
    held: Vec<u8>,
    /// Whether a UTF-32 text has the other byte order.
    swapped: bool,
    offset: u64,
    replaced: u64,
}

impl Decoder {
    /// Appends the text of `bytes` to `out`. `last` says that no more follow, and the next call then starts
    /// a new text. After an error, `out` holds all that came before the bad bytes.
    pub fn decode(&mut self, bytes: &[u8], last: bool, out: &mut String) -> Result<(), Malformed> {
        let result = match self.charset.0 {
            Kind::Direct(highest) => bytes.iter().try_for_each(|&byte| {
                self.offset += 1;
                if byte > highest {
                    return self.malformed(1, out);
                }
                out.push(char::from(byte));
                Ok(())
            }),
            Kind::BomUtf16 if self.table.is_none() => self.start_utf16(bytes, last, out),
            Kind::BomUtf16 => self.decode_with(UTF_16BE, bytes, last, out),
            Kind::Utf32 { little } => self.decode_utf32(little, bytes, last, out),
            Kind::Table(table) => self.decode_with(table, bytes, last, out),
        };
        if last {
            *self = Self { replaced: self.replaced, ..self.charset.decoder(self.policy) };
        }
        result
    }

    /// How many malformed sequences were replaced or left out so far.
    pub fn malformed_count(&self) -> u64 {
        self.replaced
    }

    fn start_utf16(&mut self, bytes: &[u8], last: bool, out: &mut String) -> Result<(), Malformed> {
        let bytes = [&std::mem::take(&mut self.held), bytes].concat();
        if bytes.len() < 2 && !last {
            self.held = bytes;
            return Ok(());
        }
        // Two bytes are too few for UTF-8's byte order mark, which means nothing in Java's UTF-16.
        let (table, bom_bytes) = bytes.get(..2).and_then(Encoding::for_bom).unwrap_or((UTF_16BE, 0));
        self.offset += bom_bytes as u64;
        self.decode_with(table, &bytes[bom_bytes..], last, out)
    }

    fn decode_utf32(
        &mut self,
        little: bool,
        bytes: &[u8],
        last: bool,
        out: &mut String,
    ) -> Result<(), Malformed> {
        for &byte in bytes {
            self.held.push(byte);
            self.offset += 1;
            let Some(&unit) = self.held.first_chunk() else { continue };
            self.held.clear();
            match if little == self.swapped { u32::from_be_bytes(unit) } else { u32::from_le_bytes(unit) } {
                bom @ (0xfeff | 0xfffe_0000) if self.offset == 4 => self.swapped = bom != 0xfeff,
                code => match char::from_u32(code) {
                    Some(c) => out.push(c),
                    None => self.malformed(4, out)?,
                },
            }
        }
        if last && !self.held.is_empty() { self.malformed(self.held.len() as u64, out) } else { Ok(()) }
    }

    fn decode_with(
        &mut self,
        table: &'static Encoding,
        mut bytes: &[u8],
        last: bool,
        out: &mut String,
    ) -> Result<(), Malformed> {
        // Decoding straight into `out` would touch all its spare room again after each bad byte.
        let mut buffer = [0; 1024];
        loop {
            let decoder = self.table.get_or_insert_with(|| table.new_decoder_without_bom_handling());
            let (result, read, written) =
                decoder.decode_to_utf8_without_replacement(bytes, &mut buffer, last);
            out.push_str(str::from_utf8(&buffer[..written]).unwrap_or_default());
            (bytes, self.offset) = (&bytes[read..], self.offset + read as u64);
            match result {
                DecoderResult::InputEmpty => return Ok(()),
                DecoderResult::OutputFull => {}
                DecoderResult::Malformed(bad, after) => self.malformed(u64::from(bad + after), out)?,
            }
        }
    }

    fn malformed(&mut self, bytes_back: u64, out: &mut String) -> Result<(), Malformed> {
        match self.policy {
            OnMalformed::Fail => {
                let offset = self.offset.saturating_sub(bytes_back);
                return Err(Malformed { offset, charset: self.charset.name() });
            }
            OnMalformed::Replace => out.push(char::REPLACEMENT_CHARACTER),
            OnMalformed::Ignore => {}
        }
        self.replaced += 1;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn charset(name: &str) -> Charset {
        Charset::named(name).unwrap()
    }

    #[test]
    fn encodes_and_decodes_byte_by_byte() {
        for (name, text, bytes) in [
            ("ISO8859_1", "\u{80}é", &b"\x80\xe9"[..]),
            ("Cp1252", "€", b"\x80"),
            ("GBK", "日a", b"\xc8\xd5a"),
            ("UTF-16", "a😀", b"\xfe\xff\0a\xd8\x3d\xde\0"),
            ("UTF-16LE", "\u{feff}a", b"\xff\xfea\0"),
            ("utf8", "\u{feff}é", b"\xef\xbb\xbf\xc3\xa9"),
        ] {
            assert_eq!(charset(name).encode(text), bytes, "{name}");
            let (mut decoder, mut out) = (charset(name).decoder(OnMalformed::Fail), String::new());
            bytes.chunks(1).for_each(|byte| decoder.decode(byte, false, &mut out).unwrap());
            decoder.decode(b"", true, &mut out).unwrap();
            assert_eq!(out, text, "{name}");
        }
        assert_eq!(charset("UTF-16").decode(b"\xff\xfea\0", OnMalformed::Fail).unwrap(), "a");
        assert_eq!(charset("latin1").encode("日é"), &b"?\xe9"[..]);
    }

    #[test]
    fn follows_the_error_policy() {
        for name in ["UTF-8", "US-ASCII"] {
            let decode = |policy| charset(name).decode(b"ab\xffc", policy);
            assert_eq!(decode(OnMalformed::Fail).unwrap_err().offset, 2);
            assert_eq!(decode(OnMalformed::Replace).unwrap(), "ab\u{fffd}c");
            assert_eq!(decode(OnMalformed::Ignore).unwrap(), "abc");
        }
    }
}
