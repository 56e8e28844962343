//! The two calls of Flume's `ThriftSourceProtocol`, in Thrift's compact and binary protocols.

use std::io;

use tailrace_core::{Batch, Event, printable, varint};

use crate::wire::{Collector, Input, invalid};

const CALL: u8 = 1;
const REPLY: u8 = 2;
const COMPACT_ID: u8 = 0x82;
const BINARY_ID: u8 = 0x80;
const STOP: u8 = 0;
const DEEPEST: u8 = 16;

/// How Thrift values are written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    /// With variable-length numbers; Flume's default.
    Compact,
    /// With fixed-length numbers.
    Binary,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Type {
    Bool,
    Byte,
    I16,
    I32,
    I64,
    Double,
    Bytes,
    List,
    Set,
    Map,
    Struct,
}

impl Type {
    /// In the order of their compact codes, which start at 2.
    const ALL: [Self; 11] = {
        use Type::*;
        [Bool, Byte, I16, I32, I64, Double, Bytes, List, Set, Map, Struct]
    };

    fn code(self, protocol: Protocol) -> u8 {
        match protocol {
            Protocol::Compact => self as u8 + 2,
            Protocol::Binary => [2, 3, 6, 8, 10, 4, 11, 15, 14, 13, 12][self as usize],
        }
    }
}

/// What a reply repeats of its call.
pub struct Call {
    protocol: Protocol,
    name: &'static str,
    serial: u32,
}

/// Reads a call in either protocol.
pub fn read_call(message: &[u8]) -> io::Result<(Call, Batch)> {
    let (mut decoder, kind, name, serial) = Decoder::open(message)?;
    let (name, argument) = match (kind, name) {
        (CALL, b"append") => ("append", Type::Struct),
        (CALL, b"appendBatch") => ("appendBatch", Type::List),
        _ => return Err(invalid("the call is neither append nor appendBatch")),
    };
    let mut events = Collector::new(&decoder.input);
    let mut has_argument = false;
    decoder.fields(DEEPEST, |decoder, id, kind| {
        if (id, kind) != (1, argument) {
            return Ok(false);
        }
        has_argument = true;
        match if kind == Type::List { decoder.list()? } else { (Type::Struct, 1) } {
            (Type::Struct, count) => (0..count).try_for_each(|_| decoder.event(&mut events)).map(|()| true),
            _ => Err(invalid("the batch is not a list of events")),
        }
    })?;
    let call = Call { protocol: decoder.protocol, name, serial };
    if has_argument { Ok((call, events.finish())) } else { Err(invalid("the call has no events")) }
}

impl Call {
    pub fn reply(&self, is_stored: bool) -> Vec<u8> {
        let mut out = self.protocol.message(REPLY, self.name, self.serial);
        match self.protocol {
            // A field numbered 0 cannot use the short form.
            Protocol::Compact => {
                out.extend([Type::I32.code(self.protocol), 0]);
                varint::put_zigzag(&mut out, (!is_stored).into());
            }
            Protocol::Binary => {
                self.protocol.field(0, Type::I32, &mut out);
                out.extend(u32::from(!is_stored).to_be_bytes());
            }
        }
        out.push(STOP);
        out
    }
}

/// Reads the reply to call `serial`, and returns whether the events were stored.
pub fn read_status(message: &[u8], serial: u32) -> io::Result<bool> {
    let (mut decoder, kind, _, answered) = Decoder::open(message)?;
    let mut status = None;
    decoder.fields(DEEPEST, |decoder, id, field| match (kind, id, field) {
        (REPLY, 0, Type::I32) => {
            status = Some(decoder.integer(4)?);
            Ok(true)
        }
        (_, 1, Type::Bytes) => Err(invalid(format!("the peer reports: {}", printable(decoder.bytes()?)))),
        _ => Ok(false),
    })?;
    match status {
        Some(status) if answered == serial => Ok(status == 0),
        _ => Err(invalid("the reply does not answer the call")),
    }
}

impl Protocol {
    /// What goes before and after the `count` events of an `appendBatch`.
    pub(crate) fn call_around(self, count: usize, serial: u32) -> (Vec<u8>, &'static [u8]) {
        let mut head = self.message(CALL, "appendBatch", serial);
        self.field(1, Type::List, &mut head);
        let element = Type::Struct.code(self);
        if self == Self::Compact && count < 15 {
            head.push((count as u8) << 4 | element);
        } else {
            head.push(if self == Self::Compact { 0xf0 | element } else { element });
            self.size(count, &mut head);
        }
        (head, &[STOP])
    }

    pub(crate) fn write_event(self, event: Event<'_>, out: &mut Vec<u8>) {
        let (count, text) = (event.headers().count(), Type::Bytes.code(self));
        self.field(1, Type::Map, out);
        if self == Self::Binary {
            out.extend([text, text]);
        }
        self.size(count, out);
        if self == Self::Compact && count > 0 {
            out.push(text << 4 | text);
        }
        for (name, value) in event.headers() {
            self.bytes(name.as_bytes(), out);
            self.bytes(value.as_bytes(), out);
        }
        self.field(2, Type::Bytes, out);
        self.bytes(event.body(), out);
        out.push(STOP);
    }

    fn message(self, kind: u8, name: &str, serial: u32) -> Vec<u8> {
        let mut out = Vec::new();
        if self == Self::Compact {
            out.extend([COMPACT_ID, kind << 5 | 1]);
            varint::put(&mut out, serial.into());
            self.bytes(name.as_bytes(), &mut out);
        } else {
            out.extend([BINARY_ID, 1, 0, kind]);
            self.bytes(name.as_bytes(), &mut out);
            out.extend(serial.to_be_bytes());
        }
        out
    }

    /// Starts a field whose number is one above the previous field's.
    fn field(self, id: u8, kind: Type, out: &mut Vec<u8>) {
        match self {
            Self::Compact => out.push(0x10 | kind.code(self)),
            Self::Binary => out.extend([kind.code(self), 0, id]),
        }
    }

    fn size(self, size: usize, out: &mut Vec<u8>) {
        match self {
            Self::Compact => varint::put(out, size as u64),
            Self::Binary => out.extend((size as u32).to_be_bytes()),
        }
    }

    fn bytes(self, bytes: &[u8], out: &mut Vec<u8>) {
        self.size(bytes.len(), out);
        out.extend_from_slice(bytes);
    }
}

struct Decoder<'a> {
    protocol: Protocol,
    input: Input<'a>,
}

impl<'a> Decoder<'a> {
    /// Reads a message's kind, name and serial number.
    fn open(message: &'a [u8]) -> io::Result<(Self, u8, &'a [u8], u32)> {
        let protocol =
            if message.first() == Some(&COMPACT_ID) { Protocol::Compact } else { Protocol::Binary };
        let mut this = Self { protocol, input: Input(message) };
        let (kind, name, serial) = match *message {
            [COMPACT_ID, version, ..] if version & 0x1f == 1 => {
                this.input.take(2)?;
                let serial = this.input.varint()? as u32;
                (version >> 5, this.bytes()?, serial)
            }
            [BINARY_ID, 1, _, kind, ..] => {
                this.input.take(4)?;
                (kind, this.bytes()?, this.integer(4)? as u32)
            }
            // Old clients send no version, and start with the name.
            [0, 0, ..] => {
                let name = this.bytes()?;
                (this.input.byte()?, name, this.integer(4)? as u32)
            }
            _ => return Err(invalid("the message is in neither Thrift's compact nor its binary protocol")),
        };
        Ok((this, kind, name, serial))
    }

    fn event(&mut self, events: &mut Collector<'a>) -> io::Result<()> {
        let mut body = None;
        self.fields(DEEPEST, |this, id, kind| {
            match (id, kind) {
                (1, Type::Map) => match this.map()? {
                    (_, _, 0) => {}
                    (Type::Bytes, Type::Bytes, count) => {
                        (0..count).try_for_each(|_| events.header(this.bytes()?, this.bytes()?))?;
                    }
                    _ => return Err(invalid("an event's headers are not text")),
                },
                (2, Type::Bytes) => body = Some(this.bytes()?),
                _ => return Ok(false),
            }
            Ok(true)
        })?;
        events.body(body.ok_or_else(|| invalid("an event has no body"))?)
    }

    /// Reads a struct, skipping each field that `read` declines.
    fn fields(
        &mut self,
        depth: u8,
        mut read: impl FnMut(&mut Self, i64, Type) -> io::Result<bool>,
    ) -> io::Result<()> {
        let mut id = 0i64;
        loop {
            let byte = self.input.byte()?;
            if byte == STOP {
                return Ok(());
            }
            let is_compact = self.protocol == Protocol::Compact;
            let kind = self.kind(if is_compact { byte & 0x0f } else { byte })?;
            id = if is_compact && byte > 0x0f {
                id.wrapping_add((byte >> 4).into())
            } else {
                self.integer(2)?
            };
            // A compact field holds a boolean in its type.
            if !((is_compact && kind == Type::Bool) || read(self, id, kind)?) {
                self.skip(kind, depth)?;
            }
        }
    }

    fn skip(&mut self, kind: Type, depth: u8) -> io::Result<()> {
        let depth = depth.checked_sub(1).ok_or_else(|| invalid("values are nested too deeply"))?;
        match kind {
            Type::Bool | Type::Byte => self.input.byte().map(drop),
            Type::I16 => self.integer(2).map(drop),
            Type::I32 => self.integer(4).map(drop),
            Type::I64 => self.integer(8).map(drop),
            Type::Double => self.input.take(8).map(drop),
            Type::Bytes => self.bytes().map(drop),
            Type::Struct => self.fields(depth, |_, _, _| Ok(false)),
            Type::List | Type::Set => {
                let (element, count) = self.list()?;
                (0..count).try_for_each(|_| self.skip(element, depth))
            }
            Type::Map => {
                let (key, value, count) = self.map()?;
                (0..count).try_for_each(|_| self.skip(key, depth).and_then(|()| self.skip(value, depth)))
            }
        }
    }

    fn kind(&self, code: u8) -> io::Result<Type> {
        // Compact has one code for true and one for false.
        let code = if self.protocol == Protocol::Compact && code == 1 { 2 } else { code };
        let found = Type::ALL.into_iter().find(|kind| kind.code(self.protocol) == code);
        found.ok_or_else(|| invalid("a value has an unknown type"))
    }

    fn integer(&mut self, width: usize) -> io::Result<i64> {
        match self.protocol {
            Protocol::Compact => self.input.zigzag(),
            Protocol::Binary => {
                Ok(self.input.take(width)?.iter().fold(0, |sum, byte| sum << 8 | i64::from(*byte)))
            }
        }
    }

    fn size(&mut self) -> io::Result<usize> {
        let size =
            if self.protocol == Protocol::Compact { self.input.varint()? } else { self.integer(4)? as u64 };
        self.input.fitting(size)
    }

    fn bytes(&mut self) -> io::Result<&'a [u8]> {
        self.size().and_then(|size| self.input.take(size))
    }

    fn list(&mut self) -> io::Result<(Type, usize)> {
        match (self.protocol, self.input.byte()?) {
            (Protocol::Binary, code) => Ok((self.kind(code)?, self.size()?)),
            (Protocol::Compact, byte @ 0xf0..) => Ok((self.kind(byte & 0x0f)?, self.size()?)),
            (Protocol::Compact, byte) => Ok((self.kind(byte & 0x0f)?, (byte >> 4).into())),
        }
    }

    fn map(&mut self) -> io::Result<(Type, Type, usize)> {
        let ([key, value], count) = match self.protocol {
            Protocol::Binary => (self.input.array()?, self.size()?),
            Protocol::Compact => match self.size()? {
                0 => return Ok((Type::Bytes, Type::Bytes, 0)),
                count => (self.input.byte().map(|byte| [byte >> 4, byte & 0x0f])?, count),
            },
        };
        Ok((self.kind(key)?, self.kind(value)?, count))
    }
}
