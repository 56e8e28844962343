//! Finding where a message ends.
//!
//! Thrift sends a length and that many bytes. Avro's Netty transport sends a serial number, a count
//! of buffers, and each buffer as Thrift does. All numbers are 32 bits, big-endian.

use std::borrow::Cow;
use std::io;

use tailrace_core::settings::Settings;
use tailrace_net::{Reader, Stream};

use crate::wire::{Input, invalid};

/// Declares and reads `maxFrameBytes`.
pub fn configure_limit(settings: &mut Settings) -> usize {
    let help = "The largest call, after decompression. A client that announces more is cut off.";
    settings.key("maxFrameBytes", help).within(64 << 10..=128 << 20, 64 << 20)
}

/// How messages are delimited.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Framing {
    Avro,
    Thrift,
}

/// A whole message.
pub struct Frame<'a> {
    /// Avro's serial number, which the reply repeats.
    pub serial: u32,
    pub payload: Cow<'a, [u8]>,
    /// Its size on the wire.
    pub bytes: usize,
}

/// Measures a frame as it arrives, looking at each length once.
pub struct Scan {
    framing: Framing,
    limit: usize,
    end: usize,
    buffers_left: Option<usize>,
}

impl Scan {
    pub fn new(framing: Framing, limit: usize) -> Self {
        let (end, buffers_left) = if framing == Framing::Avro { (4, None) } else { (0, Some(1)) };
        Self { framing, limit, end, buffers_left }
    }

    /// How long `bytes`, which start with the frame, must be at least. If they are, it is complete.
    pub fn needed(&mut self, bytes: &[u8]) -> io::Result<usize> {
        while self.buffers_left != Some(0) {
            let Some(number) = bytes.get(self.end..).and_then(<[u8]>::first_chunk) else {
                return Ok(self.end + 4);
            };
            let number = u32::from_be_bytes(*number) as usize;
            let (skipped, left) = self.buffers_left.map_or((0, number), |left| (number, left - 1));
            (self.end, self.buffers_left) = (self.end.saturating_add(4).saturating_add(skipped), Some(left));
            if self.end.saturating_add(left.saturating_mul(4)) > self.limit {
                return Err(self.refusal(bytes));
            }
        }
        Ok(self.end)
    }

    /// The frame, once it is complete.
    pub fn frame<'a>(&self, bytes: &'a [u8]) -> io::Result<Frame<'a>> {
        let mut input = Input(Input(bytes).take(self.end)?);
        let mut serial = 0;
        if self.framing == Framing::Avro {
            serial = u32::from_be_bytes(input.array()?);
            input.take(4)?;
        }
        let mut payload = Cow::Borrowed(&[][..]);
        while !input.0.is_empty() {
            let length = u32::from_be_bytes(input.array()?);
            match input.take(length as usize)? {
                buffer if payload.is_empty() => payload = buffer.into(),
                buffer => payload.to_mut().extend_from_slice(buffer),
            }
        }
        Ok(Frame { serial, payload, bytes: self.end })
    }

    fn refusal(&self, bytes: &[u8]) -> io::Error {
        invalid(match bytes {
            [0x15 | 0x16, 3, ..] => "the peer uses TLS; set ssl alike on both sides".into(),
            [0x78, 0x01 | 0x5e | 0x9c | 0xda, ..] => {
                "the peer compresses; set compression-type alike on both sides".into()
            }
            _ if bytes.iter().take(4).all(|byte| byte.is_ascii_graphic() || *byte == b' ') => {
                format!("the peer sends text, not Flume's {:?} protocol", self.framing)
            }
            _ => format!("a frame announces more than {} bytes, the limit (maxFrameBytes)", self.limit),
        })
    }

    /// Reads until the frame is complete. It returns false if the client leaves first, and may be
    /// cancelled.
    pub async fn receive(&mut self, reader: &mut Reader<Stream>) -> io::Result<bool> {
        while self.needed(reader.buffered())? > reader.buffered().len() {
            if !reader.fill().await? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl Framing {
    /// A frame that holds `parts`, one after the other.
    pub fn wrap(self, serial: u32, parts: &[&[u8]]) -> Vec<u8> {
        let length: usize = parts.iter().map(|part| part.len()).sum();
        let mut frame = Vec::with_capacity(12 + length);
        if self == Self::Avro {
            frame.extend(serial.to_be_bytes());
            frame.extend(1u32.to_be_bytes());
        }
        frame.extend((length as u32).to_be_bytes());
        for part in parts {
            frame.extend_from_slice(part);
        }
        frame
    }
}
