//! Protobuf's encoding: numbered fields, whose lengths are known without a schema.

use tailrace_core::varint;

use crate::Misfit;
use crate::message::visitor::DEPTH_MAX;

/// How a value is written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wire {
    Varint,
    Fixed64,
    /// After its length.
    Delimited,
    /// Fields up to a [`Wire::GroupEnd`].
    Group,
    GroupEnd,
    Fixed32,
}

/// A part of a body. No message is long enough to overflow it.
#[derive(Clone, Copy, Default)]
pub(super) struct Span {
    pub start: u32,
    pub end: u32,
}

impl Span {
    pub fn of(self, body: &[u8]) -> &[u8] {
        &body[self.start as usize..self.end as usize]
    }
}

/// One appearance of a field in a body.
#[derive(Clone, Copy)]
pub(super) struct Found {
    pub number: u32,
    pub wire: Wire,
    pub value: Span,
    /// With its tag.
    pub whole: Span,
}

/// Steps through a part of a body.
pub(super) struct Reader<'a> {
    rest: &'a [u8],
    end: u32,
}

impl<'a> Reader<'a> {
    pub fn new(body: &'a [u8], part: Span) -> Self {
        Self { rest: part.of(body), end: part.end }
    }

    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    /// The next field, which lies inside `depth` groups.
    pub fn field(&mut self, depth: usize) -> Result<Found, Misfit> {
        let (start, tag) = (self.at(), self.varint()?);
        let wires =
            [Wire::Varint, Wire::Fixed64, Wire::Delimited, Wire::Group, Wire::GroupEnd, Wire::Fixed32];
        let (Some(&wire), Ok(tag @ 8..)) = (wires.get(tag as usize & 7), u32::try_from(tag)) else {
            return Err(invalid(start, "a field's tag is not valid"));
        };
        let number = tag >> 3;
        let value = match wire {
            Wire::Group => self.group(number, depth + 1)?,
            Wire::GroupEnd if depth == 0 => return Err(invalid(start, "a group ends that has not started")),
            _ => self.value(wire)?,
        };
        Ok(Found { number, wire, value, whole: Span { start, end: self.at() } })
    }

    /// The next value, without its length.
    pub fn value(&mut self, wire: Wire) -> Result<Span, Misfit> {
        let length = match wire {
            Wire::Varint => {
                let start = self.at();
                self.varint()?;
                return Ok(Span { start, end: self.at() });
            }
            Wire::Delimited => usize::try_from(self.varint()?).unwrap_or(usize::MAX),
            Wire::Fixed64 => 8,
            Wire::Fixed32 => 4,
            Wire::Group | Wire::GroupEnd => 0,
        };
        let start = self.at();
        self.rest = self.rest.get(length..).ok_or_else(|| invalid(start, "the data ends inside a value"))?;
        Ok(Span { start, end: self.at() })
    }

    fn group(&mut self, number: u32, depth: usize) -> Result<Span, Misfit> {
        if depth > DEPTH_MAX {
            return Err(Misfit::too_large("nests more than 100 deep"));
        }
        let start = self.at();
        loop {
            match self.field(depth)? {
                Found { wire: Wire::GroupEnd, number: ended, whole, .. } if ended == number => {
                    return Ok(Span { start, end: whole.start });
                }
                Found { wire: Wire::GroupEnd, whole, .. } => {
                    return Err(invalid(whole.start, "a group ends that has not started"));
                }
                _ => {}
            }
        }
    }

    fn varint(&mut self) -> Result<u64, Misfit> {
        let (start, bytes) = (self.at(), self.rest);
        match varint::take(&mut self.rest) {
            // The tenth byte has room for one bit.
            Some(number) if self.at() - start < 10 || bytes[9] <= 1 => Ok(number),
            _ => Err(invalid(start, "a number is cut off or too long")),
        }
    }

    fn at(&self) -> u32 {
        self.end - self.rest.len() as u32
    }
}

#[cold]
pub(super) fn invalid(at: u32, why: &str) -> Misfit {
    Misfit::unparsed(format!("does not fit its protobuf schema after byte {at}: {why}"))
}
