//! Avro's binary encoding.

use std::io;

use tailrace_core::{BatchBuilder, Event, varint};

use super::invalid;

/// The most headers on a decoded event.
const HEADERS_MAX: usize = 1024;

/// Appends an `int` or a `long`.
pub fn put_long(out: &mut Vec<u8>, value: i64) {
    varint::put_zigzag(out, value);
}

/// Appends `bytes` or a `string`.
pub fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_long(out, bytes.len() as i64);
    out.extend_from_slice(bytes);
}

/// Appends Flume's record `{headers: map<string>, body: bytes}`.
pub fn put_event(out: &mut Vec<u8>, event: Event<'_>) {
    let count = event.headers().count();
    if count > 0 {
        put_long(out, count as i64);
        for (name, value) in event.headers() {
            put_bytes(out, name.as_bytes());
            put_bytes(out, value.as_bytes());
        }
    }
    out.push(0);
    put_bytes(out, event.body());
}

/// Reads a `long` from any supply of bytes.
pub(super) fn long(next_byte: impl FnMut() -> io::Result<u8>) -> io::Result<i64> {
    varint::read(next_byte)?.map(varint::unzigzag).ok_or_else(|| invalid("a number is longer than 10 bytes"))
}

/// Reads values from the front of a slice.
#[derive(Debug, Clone)]
pub struct Decoder<'a> {
    rest: &'a [u8],
}

impl<'a> Decoder<'a> {
    /// Starts at the first byte.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes }
    }

    /// What has not been read.
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    /// The next `length` bytes.
    pub fn fixed(&mut self, length: usize) -> io::Result<&'a [u8]> {
        let early = || io::Error::new(io::ErrorKind::UnexpectedEof, "the data ends inside a value");
        self.rest.split_off(..length).ok_or_else(early)
    }

    /// An `int` or a `long`.
    pub fn long(&mut self) -> io::Result<i64> {
        long(|| self.fixed(1).map(|byte| byte[0]))
    }

    /// A `bytes` value.
    pub fn bytes(&mut self) -> io::Result<&'a [u8]> {
        let length = usize::try_from(self.long()?).map_err(|_| invalid("a length is negative"))?;
        self.fixed(length)
    }

    /// Begins the next block of an array or a map, and gives its number of items. `None` follows the last.
    pub fn block(&mut self) -> io::Result<Option<u64>> {
        let count = self.long()?;
        if count < 0 {
            // The block's size in bytes.
            self.long()?;
        }
        Ok((count != 0).then_some(count.unsigned_abs()))
    }

    /// Calls `item` for each item of an array or entry of a map. Nothing but an error from `item`
    /// bounds the number of calls.
    pub fn items(&mut self, mut item: impl FnMut(&mut Self) -> io::Result<()>) -> io::Result<()> {
        while let Some(count) = self.block()? {
            (0..count).try_for_each(|_| item(self))?;
        }
        Ok(())
    }

    /// Reads a whole event as [`put_event`] writes it, and returns only its body.
    pub fn event_body(&mut self) -> io::Result<&'a [u8]> {
        let mut count = 0;
        self.items(|entry| {
            count += 1;
            if count > HEADERS_MAX {
                return Err(invalid(format!("an event has more than {HEADERS_MAX} headers")));
            }
            entry.bytes().and_then(|_| entry.bytes()).map(drop)
        })?;
        self.bytes()
    }

    /// Reads an event as far as its body, and gives its headers to the last event of `builder`. Those that are
    /// not UTF-8 get replacement characters, as in Java.
    pub fn event_headers(&mut self, builder: &mut BatchBuilder) -> io::Result<()> {
        self.items(|entry| {
            let name = String::from_utf8_lossy(entry.bytes()?);
            builder.header(&name, &String::from_utf8_lossy(entry.bytes()?));
            Ok(())
        })
    }
}
