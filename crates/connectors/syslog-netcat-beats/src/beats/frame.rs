//! Lumberjack's frames. Each starts with a version and a letter, and numbers are 32 bits, big-endian.
//!
//! | Letter | Content |
//! |---|---|
//! | `W` | how many events follow before the client waits |
//! | `J` | sequence number, length, JSON |
//! | `D` | sequence number, count, then a length and text for each key and each value |
//! | `C` | length, then `J` or `D` frames in zlib |
//! | `A` | from the server: the last sequence number that is stored |

use std::io;

use crate::refusal;

const PAIRS_MAX: u32 = 1024;

pub(super) enum Frame<'a> {
    Window { version: u8, events: u32 },
    Json { sequence: u32, text: &'a [u8] },
    Pairs { sequence: u32, pairs: Vec<[&'a [u8]; 2]> },
    Compressed(&'a [u8]),
}

enum Halt {
    NeedsMore,
    Refused(String),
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
            Err(Halt::NeedsMore) => Ok(None),
            Err(Halt::Refused(why)) => Err(refusal(why)),
        }
    }
}

pub(super) fn ack(version: u8, sequence: u32) -> [u8; 6] {
    let [a, b, c, d] = sequence.to_be_bytes();
    [version, b'A', a, b, c, d]
}

struct Fields<'a> {
    rest: &'a [u8],
    room: usize,
}

impl<'a> Fields<'a> {
    fn frame(&mut self) -> Result<Frame<'a>, Halt> {
        Ok(match self.array()? {
            [version @ (b'1' | b'2'), b'W'] => Frame::Window { version, events: self.number()? },
            [b'1' | b'2', b'J'] => Frame::Json { sequence: self.number()?, text: self.sized()? },
            [b'1' | b'2', b'C'] => Frame::Compressed(self.sized()?),
            [b'1' | b'2', b'D'] => {
                let (sequence, count) = (self.number()?, self.number()?);
                if count > PAIRS_MAX {
                    return Err(Halt::Refused(format!("an event has more than {PAIRS_MAX} fields")));
                }
                let pairs = (0..count).map(|_| Ok([self.sized()?, self.sized()?]));
                Frame::Pairs { sequence, pairs: pairs.collect::<Result<_, _>>()? }
            }
            [0x16, 0x03] => return Err(Halt::Refused("it speaks TLS; set ssl to true".to_owned())),
            _ => {
                return Err(Halt::Refused(
                    "it does not speak Lumberjack; use a Beat's logstash output".to_owned(),
                ));
            }
        })
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], Halt> {
        let (bytes, rest) = self.rest.split_first_chunk().ok_or(Halt::NeedsMore)?;
        self.rest = rest;
        Ok(*bytes)
    }

    fn number(&mut self) -> Result<u32, Halt> {
        self.array().map(u32::from_be_bytes)
    }

    fn sized(&mut self) -> Result<&'a [u8], Halt> {
        let length = self.number()? as usize;
        let too_long = || Halt::Refused(format!("a frame of {length} bytes is over maxBatchBytes"));
        self.room = self.room.checked_sub(length).ok_or_else(too_long)?;
        self.rest.split_off(..length).ok_or(Halt::NeedsMore)
    }
}
