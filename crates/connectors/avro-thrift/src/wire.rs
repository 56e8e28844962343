//! What the three codecs share: a cursor that cannot overrun, and bounds on decoded events.

use std::io;

use tailrace_core::{Batch, BatchBuilder, varint};

const MOST_EVENTS: usize = 1 << 20;
pub const MOST_HEADERS: usize = 512;

/// An error for input that breaks the protocol or a limit.
pub fn invalid(why: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why.into())
}

/// The unread part of a message.
pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn take(&mut self, bytes: usize) -> io::Result<&'a [u8]> {
        self.0.split_off(..bytes).ok_or_else(too_short)
    }

    pub fn array<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let (array, rest) = self.0.split_first_chunk().ok_or_else(too_short)?;
        self.0 = rest;
        Ok(*array)
    }

    pub fn byte(&mut self) -> io::Result<u8> {
        self.array().map(|[byte]| byte)
    }

    pub fn varint(&mut self) -> io::Result<u64> {
        varint::read(|| self.byte())?.ok_or_else(|| invalid("a number is longer than 64 bits"))
    }

    pub fn zigzag(&mut self) -> io::Result<i64> {
        self.varint().map(varint::unzigzag)
    }

    /// Checks a count of bytes, or of items that take at least a byte each.
    pub fn fitting(&self, count: impl TryInto<usize>) -> io::Result<usize> {
        count.try_into().ok().filter(|count| *count <= self.0.len()).ok_or_else(too_short)
    }
}

fn too_short() -> io::Error {
    invalid("a message is shorter than its content says")
}

/// Collects the events of one call. Both protocols send an event's headers before its body.
pub struct Collector<'a> {
    builder: BatchBuilder,
    headers: Vec<(&'a [u8], &'a [u8])>,
    most_bytes: usize,
}

impl<'a> Collector<'a> {
    /// A collector for the rest of `input`.
    pub fn new(input: &Input<'a>) -> Self {
        // An empty header takes two bytes on the wire and many more in memory.
        let most_bytes = (2 * input.0.len() + (32 << 20)).min(Batch::MAX_BYTES);
        let builder = BatchBuilder::over(Vec::with_capacity(input.0.len()));
        Self { builder, headers: Vec::new(), most_bytes }
    }

    pub fn header(&mut self, name: &'a [u8], value: &'a [u8]) -> io::Result<()> {
        if self.headers.len() == MOST_HEADERS {
            return Err(invalid(format!("an event has more than {MOST_HEADERS} headers")));
        }
        self.headers.push((name, value));
        Ok(())
    }

    /// Ends an event. As in Java, header bytes that are not UTF-8 become U+FFFD.
    pub fn body(&mut self, body: &[u8]) -> io::Result<()> {
        self.builder.push(body);
        for (name, value) in self.headers.drain(..) {
            self.builder.header(&String::from_utf8_lossy(name), &String::from_utf8_lossy(value));
        }
        if self.builder.len() > MOST_EVENTS || self.builder.size() > self.most_bytes {
            return Err(invalid("a call holds too many events or headers; lower the sender's batch size"));
        }
        Ok(())
    }

    pub fn finish(self) -> Batch {
        self.builder.finish()
    }
}
