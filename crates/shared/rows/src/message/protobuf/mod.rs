//! The values of a protobuf message.
//!
//! The library's decoder builds a tree for each body, so this one reads the bytes itself. Fields may come in any
//! order and any number of times. It therefore notes where the fields of a message are, and then visits them in the
//! schema's order: the last value wins, lists are joined, and messages are merged.

mod columns;
mod plan;
mod wire;

use std::ops::Range;

use columns::WellKnown;
pub(super) use columns::columns;
use jiff::civil::{Date, Time};
pub(super) use plan::Plan;
use plan::{Absent, Count, Field, Message};
use prost_reflect::{Kind, Value};
use tailrace_core::varint;
use wire::{Found, Reader, Span, Wire, invalid};

use super::visitor::{Scalar, Visited, Visitor, after_1970};
use crate::Misfit;

/// The longest message, as in gRPC. The places of its fields take up to 12 times its size.
const BYTES_MAX: usize = 4 << 20;
/// The field that keeps the bytes of those which the schema lacks.
const UNKNOWN_FIELDS: &str = "_unknown_fields";

/// Room that one body after another uses. Both are stacks, with the innermost message or map on top.
#[derive(Default)]
pub(super) struct Scratch {
    found: Vec<Found>,
    entries: Vec<Entry>,
}

/// An entry of a map, with its key as a number or as text.
#[derive(Clone, Copy)]
struct Entry {
    number: i128,
    text: Span,
    /// Its position in [`Scratch::found`].
    found: usize,
}

/// Positions in [`Scratch::found`]: all the fields of one message, or all appearances of one field.
type Run = Range<usize>;

pub(super) fn decode<V: Visitor>(
    plan: &Plan,
    body: &[u8],
    Scratch { found, entries }: &mut Scratch,
    visitor: &mut V,
    to: &mut V::Record,
) -> Visited {
    if body.len() > BYTES_MAX {
        return Err(Misfit::too_large("is a protobuf message of over 4 MiB"));
    }
    let whole = Span { start: 0, end: body.len() as u32 };
    found.clear();
    entries.clear();
    found.push(Found { number: 0, wire: Wire::Delimited, value: whole, whole });
    let mut walk = Walk { plan, body, found, entries };
    let all = walk.scan(0..1)?;
    walk.members(&plan.0[0], &all, 0, visitor, to)
}

struct Walk<'a> {
    plan: &'a Plan,
    body: &'a [u8],
    found: &'a mut Vec<Found>,
    entries: &'a mut Vec<Entry>,
}

impl<'a> Walk<'a> {
    /// Finds the fields of a message that is written in these pieces.
    fn scan(&mut self, pieces: Run) -> Result<Run, Misfit> {
        let first = self.found.len();
        for piece in pieces {
            let mut reader = Reader::new(self.body, self.found[piece].value);
            while !reader.is_empty() {
                self.found.push(reader.field(0)?);
            }
        }
        self.found[first..].sort_unstable_by_key(|found| (found.number, found.whole.start));
        Ok(first..self.found.len())
    }

    fn numbered(&self, all: &Run, number: u32) -> Run {
        let before = |number| all.start + self.found[all.clone()].partition_point(|it| it.number < number);
        before(number)..before(number + 1)
    }

    /// The appearances of a field that count.
    fn run_of(&self, message: &Message, all: &Run, field: &Field) -> Result<Run, Misfit> {
        let mut run = self.numbered(all, field.number);
        let is_packed =
            |wire| wire == Wire::Delimited && field.count == Count::List && field.wire != Wire::Group;
        if let Some(wrong) =
            self.found[run.clone()].iter().find(|it| it.wire != field.wire && !is_packed(it.wire))
        {
            return Err(invalid(wrong.whole.start, "a field is written as another type"));
        }
        if let Some(members) = field.oneof.and_then(|at| message.oneofs.get(at))
            && !run.is_empty()
        {
            // Each member of a `oneof` undoes those before it.
            let others = members.iter().filter(|number| **number != field.number);
            let last = others.filter_map(|number| self.numbered(all, *number).next_back());
            let undone = last.map(|at| self.found[at].whole.start).max().unwrap_or_default();
            run.start += self.found[run.clone()].partition_point(|it| it.whole.start < undone);
        }
        Ok(run)
    }

    fn members<V: Visitor>(
        &mut self,
        message: &'a Message,
        all: &Run,
        depth: usize,
        visitor: &mut V,
        to: &mut V::Record,
    ) -> Visited {
        for field in &message.fields {
            let run = self.run_of(message, all, field).map_err(|misfit| misfit.within(&field.name))?;
            if run.is_empty() && field.absent == Absent::Nothing {
                continue;
            }
            let to = visitor.member(to, &field.name)?;
            if run.is_empty() && field.absent == Absent::Null {
                visitor.scalar(to, Scalar::Null)?;
            } else {
                self.field(field, run, depth + 1, visitor, to)
                    .map_err(|misfit| misfit.within(&field.name))?;
            }
        }
        let unknown = self.found[all.clone()].iter().filter(|found| message.field(found.number).is_none());
        let unknown: Vec<u8> = unknown.flat_map(|found| found.whole.of(self.body)).copied().collect();
        if !unknown.is_empty() {
            let to = visitor.member(to, UNKNOWN_FIELDS)?;
            visitor.scalar(to, Scalar::Bytes(&unknown))?;
        }
        Ok(())
    }

    fn field<V: Visitor>(
        &mut self,
        field: &'a Field,
        run: Run,
        depth: usize,
        visitor: &mut V,
        to: &mut V::Value,
    ) -> Visited {
        match field.count {
            Count::One => self.value(field, run, depth, visitor, to),
            Count::Map => visitor.map(to, |visitor, to| self.entries(field, run, depth + 1, visitor, to)),
            Count::List => visitor.list(to, |visitor, to| {
                for at in run {
                    if self.found[at].wire == field.wire {
                        visitor.next_item();
                        self.value(field, at..at + 1, depth + 1, visitor, to)?;
                        continue;
                    }
                    let mut packed = Reader::new(self.body, self.found[at].value);
                    while !packed.is_empty() {
                        visitor.next_item();
                        visitor.admit(depth + 1, self.body.len())?;
                        visit_scalar(field, self.scalar(field, packed.value(field.wire)?)?, visitor, to)?;
                    }
                }
                Ok(())
            }),
        }
    }

    /// Visits the one value that these appearances make.
    fn value<V: Visitor>(
        &mut self,
        field: &'a Field,
        run: Run,
        depth: usize,
        visitor: &mut V,
        to: &mut V::Value,
    ) -> Visited {
        visitor.admit(depth, self.body.len())?;
        if !matches!(field.kind, Kind::Message(_)) {
            return visit_scalar(field, self.last(field, run)?, visitor, to);
        }
        let (message, all) = (&self.plan.0[field.message], self.scan(run)?);
        match message.well_known {
            Some(known) => self.well_known(known, message, &all, depth, visitor, to)?,
            None => visitor.record(to, |visitor, to| self.members(message, &all, depth, visitor, to))?,
        }
        self.found.truncate(all.start);
        Ok(())
    }

    /// Visits a map's entries in the order of their keys, and the last of those that share a key.
    fn entries<V: Visitor>(
        &mut self,
        field: &Field,
        run: Run,
        depth: usize,
        visitor: &mut V,
        to: &mut V::Map,
    ) -> Visited {
        let (message, body, first) = (&self.plan.0[field.message], self.body, self.entries.len());
        let (Some(key), Some(value)) = (message.field(1), message.field(2)) else {
            return Err(Misfit::unparsed("is a map whose schema lacks the key or the value"));
        };
        for found in run {
            let all = self.scan(found..found + 1)?;
            let keys = self.run_of(message, &all, key)?;
            let (number, text) = match self.last(key, keys.clone())? {
                Scalar::Whole(number) => (number, Span::default()),
                Scalar::Boolean(value) => (value.into(), Span::default()),
                _ => (0, self.found[keys].last().map(|it| it.value).unwrap_or_default()),
            };
            self.entries.push(Entry { number, text, found });
            self.found.truncate(all.start);
        }
        let key_of = |entry: &Entry| (entry.number, entry.text.of(body));
        self.entries[first..].sort_unstable_by_key(|entry| (key_of(entry), entry.found));
        for at in first..self.entries.len() {
            let entry = self.entries[at];
            if self.entries.get(at + 1).is_some_and(|next| key_of(next) == key_of(&entry)) {
                continue;
            }
            let to = match key.kind {
                Kind::String => visitor.entry(to, self.text(entry.text)?)?,
                Kind::Bool => visitor.entry(to, if entry.number == 0 { "false" } else { "true" })?,
                _ => visitor.entry(to, itoa::Buffer::new().format(entry.number))?,
            };
            let all = self.scan(entry.found..entry.found + 1)?;
            self.value(value, self.run_of(message, &all, value)?, depth, visitor, to)?;
            self.found.truncate(all.start);
        }
        self.entries.truncate(first);
        Ok(())
    }

    fn well_known<V: Visitor>(
        &mut self,
        known: WellKnown,
        message: &'a Message,
        all: &Run,
        depth: usize,
        visitor: &mut V,
        to: &mut V::Value,
    ) -> Visited {
        let part = |number| match message.field(number) {
            Some(field) => self.last(field, self.run_of(message, all, field)?),
            None => Ok(Scalar::Null),
        };
        let whole = |number| part(number).map(|it| if let Scalar::Whole(whole) = it { whole } else { 0 });
        let nanos = || Ok::<_, Misfit>(whole(1)? * 1_000_000_000 + whole(2)?);
        match known {
            WellKnown::Timestamp => visitor.scalar(to, Scalar::Instant(after_1970(nanos()?)?)),
            WellKnown::Duration => {
                visitor.scalar(to, Scalar::Decimal { bytes: &nanos()?.to_be_bytes(), scale: 9 })
            }
            WellKnown::Date => match (whole(1)?, whole(2)?, whole(3)?) {
                (year @ 1..=9999, month @ 1..=12, day @ 1..=31)
                    if let Ok(date) = Date::new(year as i16, month as i8, day as i8) =>
                {
                    visitor.scalar(to, Scalar::Date(date))
                }
                // Any part may be 0, as the year of a birthday is. A column of text can hold that.
                (year, month, day) => {
                    visitor.scalar(to, Scalar::Text(&format!("{year:04}-{month:02}-{day:02}")))
                }
            },
            WellKnown::TimeOfDay => match (whole(1)?, whole(2)?, whole(3)?, whole(4)?) {
                (hour @ 0..24, minute @ 0..60, second @ 0..60, nanos @ 0..1_000_000_000) => {
                    let time = Time::constant(hour as i8, minute as i8, second as i8, nanos as i32);
                    visitor.scalar(to, Scalar::Time(time))
                }
                (hour, minute, second, nanos) => {
                    visitor.scalar(to, Scalar::Text(&format!("{hour:02}:{minute:02}:{second:02}.{nanos:09}")))
                }
            },
            WellKnown::Decimal => {
                let bytes = if let Scalar::Bytes(bytes) = part(1)? { bytes } else { &[] };
                visitor.scalar(to, Scalar::Decimal { bytes, scale: (whole(3)? as i32).into() })
            }
            WellKnown::Wrapper | WellKnown::JsonContainer => match message.field(1) {
                Some(inner) => self.field(inner, self.run_of(message, all, inner)?, depth + 1, visitor, to),
                None => visitor.scalar(to, Scalar::Null),
            },
            WellKnown::JsonValue => {
                // The first field of a `Value` is its null.
                for inner in message.fields.iter().filter(|field| field.number != 1) {
                    let run = self.run_of(message, all, inner)?;
                    if !run.is_empty() {
                        return self.field(inner, run, depth + 1, visitor, to);
                    }
                }
                visitor.scalar(to, Scalar::Null)
            }
        }
    }

    /// The last value of a field that is no message, or its default.
    fn last(&self, field: &'a Field, run: Run) -> Result<Scalar<'a>, Misfit> {
        if let Some(found) = self.found[run].last() {
            return self.scalar(field, found.value);
        }
        Ok(match &field.default {
            Value::Bool(value) => Scalar::Boolean(*value),
            Value::I32(number) | Value::EnumNumber(number) => Scalar::Whole((*number).into()),
            Value::I64(number) => Scalar::Whole((*number).into()),
            Value::U32(number) => Scalar::Whole((*number).into()),
            Value::U64(number) => Scalar::Whole((*number).into()),
            Value::F32(number) => Scalar::Float((*number).into()),
            Value::F64(number) => Scalar::Float(*number),
            Value::String(text) => Scalar::Text(text),
            Value::Bytes(bytes) => Scalar::Bytes(bytes),
            Value::Message(_) | Value::List(_) | Value::Map(_) => Scalar::Null,
        })
    }

    fn scalar(&self, field: &Field, value: Span) -> Result<Scalar<'a>, Misfit> {
        let mut bytes = value.of(self.body);
        // The reader has checked each value's length.
        let bits = match field.wire {
            Wire::Varint => varint::take(&mut bytes).unwrap_or_default(),
            Wire::Fixed32 | Wire::Fixed64 => {
                bytes.iter().rev().fold(0, |bits, byte| bits << 8 | u64::from(*byte))
            }
            _ => 0,
        };
        Ok(match field.kind {
            Kind::Bool => Scalar::Boolean(bits != 0),
            Kind::Int32 | Kind::Sfixed32 | Kind::Enum(_) => Scalar::Whole((bits as i32).into()),
            Kind::Int64 | Kind::Sfixed64 => Scalar::Whole((bits as i64).into()),
            Kind::Uint32 | Kind::Fixed32 => Scalar::Whole((bits as u32).into()),
            Kind::Uint64 | Kind::Fixed64 => Scalar::Whole(bits.into()),
            Kind::Sint32 => Scalar::Whole(varint::unzigzag((bits as u32).into()).into()),
            Kind::Sint64 => Scalar::Whole(varint::unzigzag(bits).into()),
            Kind::Float => Scalar::Float(f32::from_bits(bits as u32).into()),
            Kind::Double => Scalar::Float(f64::from_bits(bits)),
            Kind::String => Scalar::Text(self.text(value)?),
            Kind::Bytes | Kind::Message(_) => Scalar::Bytes(bytes),
        })
    }

    fn text(&self, value: Span) -> Result<&'a str, Misfit> {
        simdutf8::basic::from_utf8(value.of(self.body))
            .map_err(|_| invalid(value.start, "a string is not UTF-8"))
    }
}

/// Visits a value, which for an enum is its name.
fn visit_scalar<V: Visitor>(field: &Field, value: Scalar<'_>, visitor: &mut V, to: &mut V::Value) -> Visited {
    let (Kind::Enum(all), Scalar::Whole(number)) = (&field.kind, value) else {
        return visitor.scalar(to, value);
    };
    match all.get_value(number as i32) {
        Some(known) => visitor.scalar(to, Scalar::Text(known.name())),
        None => visitor.scalar(to, Scalar::Text(itoa::Buffer::new().format(number))),
    }
}
