//! `CompressedStream`: another encoder's bytes, as a chain of compressed pieces.

use std::io::{self, Write};

use tailrace_core::Batch;

use crate::codec::Codec;
use crate::{Encoder, lzop};

/// The raw bytes in a full piece. It fills one bzip2 block, and costs the others under 1% in size.
pub(crate) const PIECE_BYTES: usize = 768 << 10;

pub(crate) struct Stream {
    inner: Box<dyn Encoder>,
    pieces: Pieces,
}

struct Pieces {
    codec: Codec,
    /// What precedes the first piece.
    header: Vec<u8>,
    raw: Vec<u8>,
}

impl Stream {
    pub(crate) fn new(inner: Box<dyn Encoder>, codec: Codec, unix_millis: i64) -> Self {
        let header = if codec == Codec::Lzop { lzop::header(unix_millis) } else { Vec::new() };
        Self { inner, pieces: Pieces { codec, header, raw: Vec::new() } }
    }
}

impl Encoder for Stream {
    fn write(&mut self, batch: &Batch, out: &mut dyn Write) -> io::Result<()> {
        self.inner.write(batch, &mut Intake { pieces: &mut self.pieces, out })
    }

    fn checkpoint(&mut self, out: &mut dyn Write) -> io::Result<()> {
        self.inner.checkpoint(&mut Intake { pieces: &mut self.pieces, out })?;
        self.pieces.emit(out)?;
        self.pieces.raw = Vec::new();
        Ok(())
    }
}

impl Pieces {
    fn emit(&mut self, out: &mut dyn Write) -> io::Result<()> {
        let mut packed = std::mem::take(&mut self.header);
        // Hadoop reads an empty block as the end of the file.
        if !self.raw.is_empty() {
            self.codec.compress(&self.raw, &mut packed)?;
            self.raw.clear();
        }
        out.write_all(&packed)
    }
}

/// Takes the inner encoder's bytes, and passes on each piece that they fill.
struct Intake<'a> {
    pieces: &'a mut Pieces,
    out: &'a mut dyn Write,
}

impl Write for Intake<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let taken = bytes.len().min(PIECE_BYTES - self.pieces.raw.len());
        self.pieces.raw.extend_from_slice(&bytes[..taken]);
        if self.pieces.raw.len() == PIECE_BYTES {
            self.pieces.emit(self.out)?;
        }
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
