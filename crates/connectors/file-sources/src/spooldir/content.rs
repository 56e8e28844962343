//! A file's *content*: its bytes after decompression and decoding, as one sequence.
//!
//! Text is UTF-8 here, but for bad bytes that are kept, and each Avro datum follows its length. Positions
//! count bytes of content, so they mean the same for every encoding and deserializer.

use std::io::{self, BufRead, BufReader, Read};

use tailrace_formats::avro;
use tailrace_java::{Charset, Decoder, OnMalformed};

use super::config::Deserializer;
use super::place::Bom;
use crate::compressed::Unpacked;

/// The bytes of the length before each Avro datum.
pub(super) const LENGTH_BYTES: usize = 4;
const DATUM_BYTES_MAX: usize = tailrace_core::Batch::MAX_BYTES / 2;

pub(super) enum Content {
    Text(Box<Text>),
    Avro(Box<Avro>),
    Raw(Unpacked),
}

impl Content {
    /// An error without an operating system's code means that the file's bytes are at fault.
    pub fn open(input: Unpacked, deserializer: Deserializer, bom: Bom) -> io::Result<Self> {
        Ok(match deserializer {
            Deserializer::Line { input: charset, on_malformed, .. }
            | Deserializer::Structured { input: charset, on_malformed } => {
                Self::Text(Box::new(Text::open(input, charset, on_malformed, bom)?))
            }
            Deserializer::Avro { .. } => {
                let mut input = BufReader::new(input);
                // An empty file has no header, and no events either.
                if input.fill_buf()?.is_empty() {
                    return Ok(Self::Raw(input.into_inner()));
                }
                Self::Avro(Box::new(Avro { reader: avro::Reader::new(input)?, block: None }))
            }
            Deserializer::Blob { .. } => Self::Raw(input),
        })
    }

    /// Appends about `want` bytes, and says whether that was the last of them. After an error, `out`
    /// holds all that came before the fault.
    pub fn fill(&mut self, out: &mut Vec<u8>, want: usize) -> io::Result<bool> {
        out.reserve_exact(want);
        match self {
            Self::Text(text) => text.fill(out, want),
            Self::Raw(input) => read_some(input, out, want),
            Self::Avro(avro) => avro.fill(out, want),
        }
    }

    /// How many malformed sequences were kept, replaced or left out so far.
    pub fn malformed_count(&self) -> u64 {
        if let Self::Text(text) = self { text.kept_count + text.decoder.malformed_count() } else { 0 }
    }
}

/// Says whether the input has ended.
fn read_some(input: &mut impl Read, out: &mut Vec<u8>, want: usize) -> io::Result<bool> {
    Ok(input.take(want as u64).read_to_end(out)? < want)
}

pub(super) struct Avro {
    pub reader: avro::Reader<BufReader<Unpacked>>,
    /// A block may be huge, and each put copies the content that is left, so it is given out a little at a time.
    block: Option<(avro::Block, avro::Progress)>,
}

impl Avro {
    fn fill(&mut self, out: &mut Vec<u8>, want: usize) -> io::Result<bool> {
        let enough = out.len() + want;
        while out.len() < enough {
            let Some((block, progress)) = &mut self.block else {
                let Some(block) = self.reader.next_block()? else { return Ok(true) };
                self.block = Some((block, avro::Progress::default()));
                continue;
            };
            match block.next_datum(self.reader.schema(), progress)? {
                None => self.block = None,
                Some(datum) if datum.len() > DATUM_BYTES_MAX => {
                    let (offset, most) = (block.offset, DATUM_BYTES_MAX >> 20);
                    let why = format!("the Avro block at byte {offset} has a datum of over {most} MiB");
                    return Err(io::Error::other(why));
                }
                Some(datum) => {
                    out.extend((datum.len() as u32).to_le_bytes());
                    out.extend(datum);
                }
            }
        }
        Ok(false)
    }
}

pub(super) struct Text {
    input: Unpacked,
    charset: Charset,
    decoder: Decoder,
    keeps_bad_bytes: bool,
    kept_count: u64,
    /// Read and not yet decoded: the file's first bytes, or what may be the start of a UTF-8 character.
    held: Vec<u8>,
    /// How many bytes came before those that the decoder is given.
    offset: u64,
}

impl Text {
    fn open(
        mut input: Unpacked,
        configured: Charset,
        on_malformed: Option<OnMalformed>,
        bom: Bom,
    ) -> io::Result<Self> {
        let mut start = Vec::new();
        read_some(&mut input, &mut start, 3)?;
        let (charset, bom_bytes) = match bom {
            Bom::Honoured => configured.or_bom(&start),
            Bom::Ignored => (configured, 0),
        };
        Ok(Self {
            input,
            charset,
            decoder: charset.decoder(on_malformed.unwrap_or(OnMalformed::Replace)),
            keeps_bad_bytes: on_malformed.is_none(),
            kept_count: 0,
            held: start.split_off(bom_bytes),
            offset: bom_bytes as u64,
        })
    }

    fn fill(&mut self, out: &mut Vec<u8>, want: usize) -> io::Result<bool> {
        let start = out.len();
        out.append(&mut self.held);
        let read = read_some(&mut self.input, out, want);
        let (mut last, base) = (matches!(read, Ok(true)), self.offset);
        if self.charset == Charset::UTF_8 {
            // Pieces that end between characters can be checked where they lie, each on its own.
            let tail = out.len().saturating_sub(3).max(start)..out.len();
            if !last && let Some(lead) = tail.rev().find(|&at| out[at] >= 0xc0) {
                self.held = out.split_off(lead);
            }
            self.offset += (out.len() - start) as u64;
            if str::from_utf8(&out[start..]).is_ok() {
                return read;
            }
            if self.keeps_bad_bytes {
                let bad = out[start..].utf8_chunks().filter(|chunk| !chunk.invalid().is_empty());
                self.kept_count += bad.count() as u64;
                return read;
            }
            last = true;
        }
        let mut text = String::new();
        let decoded = self.decoder.decode(&out[start..], last, &mut text);
        out.truncate(start);
        out.extend(text.as_bytes());
        decoded.map_err(|mut bad| {
            bad.offset += base;
            io::Error::other(format!("{bad}; check inputCharset, or remove decodeErrorPolicy = FAIL"))
        })?;
        read
    }
}
