//! `CompressedStream`: another encoder's bytes, as a chain of compressed pieces.

use std::io::{self, Write};

use tailrace_core::Batch;

use crate::codec::Codec;
use crate::{Encoder, lzop};

/// The raw bytes in a full piece. It fills one bzip2 block, and costs the others under 1% in size.
pub(crate) const PIECE_BYTES: usize = 768 << 10;

pub(crate) struct Stream {
    inner: Box<dyn Encoder>,
    codec: Codec,
    /// What precedes the first piece.
    header: Vec<u8>,
    /// The inner encoder's bytes that are in no piece yet.
    raw: Vec<u8>,
}

impl Stream {
    pub(crate) fn new(inner: Box<dyn Encoder>, codec: Codec, unix_millis: i64) -> Self {
        let header = if codec == Codec::Lzop { lzop::header(unix_millis) } else { Vec::new() };
        Self { inner, codec, header, raw: Vec::new() }
    }

    /// Writes the first `len` raw bytes. No piece is empty, since Hadoop reads that as the end of the file.
    fn emit(&mut self, len: usize, out: &mut dyn Write) -> io::Result<()> {
        let mut packed = std::mem::take(&mut self.header);
        for piece in self.raw[..len].chunks(PIECE_BYTES) {
            self.codec.compress(piece, &mut packed)?;
        }
        self.raw.drain(..len);
        out.write_all(&packed)
    }
}

impl Encoder for Stream {
    fn write(&mut self, batch: &Batch, out: &mut dyn Write) -> io::Result<()> {
        self.inner.write(batch, &mut self.raw)?;
        if self.raw.len() >= PIECE_BYTES {
            self.emit(self.raw.len() / PIECE_BYTES * PIECE_BYTES, out)?;
            // A huge batch must not leave each open file with a buffer of its size.
            self.raw.shrink_to(2 * PIECE_BYTES);
        }
        Ok(())
    }

    fn checkpoint(&mut self, out: &mut dyn Write) -> io::Result<()> {
        self.inner.checkpoint(&mut self.raw)?;
        self.emit(self.raw.len(), out)?;
        self.raw = Vec::new();
        Ok(())
    }
}
