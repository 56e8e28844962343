//! Lumberjack's frames. Each starts with a version and a letter, and numbers are 32 bits, big-endian.
//!
//! | Letter | Content |
//! |---|---|
//! | `W` | how many events follow before the client waits |
//! | `J` | sequence number, length, JSON |
//! | `D` | sequence number, count, then a length and text for each key and each value |
//! | `C` | length, then `J` or `D` frames in zlib |
//! | `A` | from the server: the last sequence number that is stored |

use std::io::{self, ErrorKind, Read};

use crate::refusal;

const PAIRS_MAX: u32 = 1024;

pub(super) enum Frame<'a> {
    Window { version: u8, events: u32 },
    Json { sequence: u32, text: &'a [u8] },
    Pairs { sequence: u32, pairs: Vec<[&'a [u8]; 2]> },
    Compressed(&'a [u8]),
}

impl<'a> Frame<'a> {
    /// Takes a frame from the front of `input`, if all of it is there. One that is longer than
    /// `bytes_max` is refused as soon as its length shows.
    pub(super) fn take(input: &mut &'a [u8], bytes_max: usize) -> io::Result<Option<Self>> {
        let mut fields = Fields { rest: input, room: bytes_max };
        match fields.frame() {
            Ok(frame) => {
                *input = fields.rest;
                Ok(Some(frame))
            }
            Err(cause) if cause.kind() == ErrorKind::UnexpectedEof => Ok(None),
            Err(cause) => Err(cause),
        }
    }
}

pub(super) fn ack(version: u8, sequence: u32) -> [u8; 6] {
    let [a, b, c, d] = sequence.to_be_bytes();
    [version, b'A', a, b, c, d]
}

/// Reads one frame. `UnexpectedEof` means that the rest of it has yet to arrive.
struct Fields<'a> {
    rest: &'a [u8],
    room: usize,
}

impl<'a> Fields<'a> {
    fn frame(&mut self) -> io::Result<Frame<'a>> {
        Ok(match self.array()? {
            [version @ (b'1' | b'2'), b'W'] => Frame::Window { version, events: self.number()? },
            [b'1' | b'2', b'J'] => Frame::Json { sequence: self.number()?, text: self.sized()? },
            [b'1' | b'2', b'C'] => Frame::Compressed(self.sized()?),
            [b'1' | b'2', b'D'] => {
                let (sequence, count) = (self.number()?, self.number()?);
                if count > PAIRS_MAX {
                    return Err(refusal(format!("an event has more than {PAIRS_MAX} fields")));
                }
                let pairs = (0..count).map(|_| Ok([self.sized()?, self.sized()?]));
                Frame::Pairs { sequence, pairs: pairs.collect::<io::Result<_>>()? }
            }
            [0x16, 0x03] => return Err(refusal("it speaks TLS; set ssl to true")),
            _ => return Err(refusal("it does not speak Lumberjack; use a Beat's logstash output")),
        })
    }

    fn array<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.rest.read_exact(&mut bytes).map(|()| bytes)
    }

    fn number(&mut self) -> io::Result<u32> {
        self.array().map(u32::from_be_bytes)
    }

    fn sized(&mut self) -> io::Result<&'a [u8]> {
        let length = self.number()? as usize;
        let too_long = || refusal(format!("a frame of {length} bytes is over maxBatchBytes"));
        self.room = self.room.checked_sub(length).ok_or_else(too_long)?;
        self.rest.split_off(..length).ok_or(ErrorKind::UnexpectedEof.into())
    }
}
