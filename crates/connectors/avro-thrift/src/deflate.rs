//! Flume's `deflate`: one zlib stream each way for the life of a connection.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use flate2::{Compress, Compression, Decompress, FlushCompress, FlushDecompress, Status};
use tailrace_core::settings::Settings;
use tailrace_net::Io;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::wire::invalid;

/// Declares and reads `compression-type`.
pub fn configure(settings: &mut Settings) -> bool {
    let key =
        settings.key("compression-type", "Whether the connection is compressed. Both sides must agree.");
    key.lenient().choice([("none", false), ("deflate", true)])
}

/// A compressed stream. It inflates only as much as is read, so the frame limit bounds a bomb.
pub struct Deflated<S> {
    inner: S,
    inflater: Option<Decompress>,
    unread: Vec<u8>,
    /// A server has none: its replies are tiny, and a compressor takes 300 KiB for each connection.
    deflater: Option<Compress>,
    unwritten: Vec<u8>,
    written: usize,
    has_header: bool,
}

impl<S: Io> Deflated<S> {
    /// Without a `level`, it writes stored blocks.
    pub fn new(inner: S, level: Option<u32>) -> Self {
        let deflater = level.map(|level| Compress::new(Compression::new(level), true));
        let (unread, unwritten) = Default::default();
        Self { inner, inflater: None, unread, deflater, unwritten, written: 0, has_header: false }
    }

    fn poll_drain(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.written < self.unwritten.len() {
            match ready!(Pin::new(&mut self.inner).poll_write(context, &self.unwritten[self.written..]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                bytes => self.written += bytes,
            }
        }
        (self.unwritten, self.written) = (Vec::new(), 0);
        Poll::Ready(Ok(()))
    }
}

impl<S: Io> AsyncRead for Deflated<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { inner, inflater, unread, .. } = self.get_mut();
        while out.remaining() > 0 {
            if let Some(inflater) = inflater {
                let before = (inflater.total_in(), inflater.total_out());
                let status = inflater
                    .decompress(unread, out.initialize_unfilled(), FlushDecompress::None)
                    .map_err(|_| {
                        invalid(
                            "the data is not a zlib stream; set compression-type and ssl alike on both sides",
                        )
                    })?;
                unread.drain(..(inflater.total_in() - before.0) as usize);
                out.advance((inflater.total_out() - before.1) as usize);
                if inflater.total_out() > before.1 || status == Status::StreamEnd {
                    break;
                }
            }
            unread.shrink_to_fit();
            let mut raw = [0; 16 << 10];
            let mut raw = ReadBuf::new(&mut raw);
            ready!(Pin::new(&mut *inner).poll_read(context, &mut raw))?;
            if raw.filled().is_empty() {
                break;
            }
            unread.extend_from_slice(raw.filled());
            inflater.get_or_insert_with(|| Decompress::new(true));
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: Io> AsyncWrite for Deflated<S> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        ready!(this.poll_drain(context))?;
        let length = bytes.len().min(u16::MAX.into());
        let out = &mut this.unwritten;
        if let Some(deflater) = &mut this.deflater {
            // More than zlib's worst case, so one call takes everything and completes the flush.
            out.reserve(2 * length + 64);
            deflater.compress_vec(&bytes[..length], out, FlushCompress::Sync).map_err(io::Error::other)?;
        } else {
            if !std::mem::replace(&mut this.has_header, true) {
                out.extend([0x78, 0x01]);
            }
            out.push(0);
            out.extend((length as u16).to_le_bytes());
            out.extend((!length as u16).to_le_bytes());
            out.extend_from_slice(&bytes[..length]);
        }
        Poll::Ready(Ok(length))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_drain(context))?;
        Pin::new(&mut self.inner).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_drain(context))?;
        Pin::new(&mut self.inner).poll_shutdown(context)
    }
}
