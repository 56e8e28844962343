//! What Avro and protobuf share: the columns of nested types, and decoded values as the JSON that those hold exactly.

use std::collections::HashSet;
use std::fmt::Display;
use std::io::Write;

use arrow_schema::{DataType, Field, Fields};
use base64::display::Base64Display;
use base64::prelude::BASE64_STANDARD;
use jiff::SignedDuration;
use jiff::civil::DateTime;
use tailrace_core::ErrorKind;

use crate::Misfit;

/// How deeply the values of a body may nest.
const DEPTH_MAX: usize = 100;
/// Nulls and defaults take no bytes, so a body's length does not bound its values. Their text may have this many
/// bytes for each of the body's and [`FREE_BYTES`] more, but never over [`BYTES_MAX`].
const BYTES_PER_BYTE: usize = 256;
const FREE_BYTES: usize = 1 << 20;
const BYTES_MAX: usize = 256 << 20;
/// A type that is used in many places can unfold to any number of columns. Beyond these a record is JSON text.
const COLUMNS_MAX: usize = 10_000;
const COLUMN_DEPTH_MAX: usize = 16;

/// The types that are being unfolded into columns.
pub(super) struct Unfolding<T> {
    path: Vec<T>,
    columns: usize,
}

impl<T: PartialEq> Unfolding<T> {
    pub fn new() -> Self {
        Self { path: Vec::new(), columns: 0 }
    }

    /// The type that `unfold` gives, or text for one that contains itself or is beyond the limits.
    pub fn nested(&mut self, kind: T, unfold: impl FnOnce(&mut Self) -> DataType) -> DataType {
        if self.path.contains(&kind) || self.path.len() == COLUMN_DEPTH_MAX || self.columns > COLUMNS_MAX {
            return DataType::Utf8;
        }
        self.path.push(kind);
        let unfolded = unfold(self);
        self.path.pop();
        unfolded
    }

    /// Tables do not tell names apart by letter case, and Parquet has no struct without members.
    pub fn record(&mut self, members: Vec<(String, DataType)>) -> DataType {
        self.columns += members.len();
        let mut taken = HashSet::new();
        let members = members.into_iter().filter(|(name, _)| taken.insert(name.to_ascii_lowercase()));
        let members: Fields = members.map(|(name, kind)| Field::new(name, kind, true)).collect();
        if members.is_empty() { DataType::Utf8 } else { DataType::Struct(members) }
    }
}

/// The JSON text of one body.
pub(super) struct Json<'a> {
    out: &'a mut Vec<u8>,
    bytes_max: usize,
}

impl<'a> Json<'a> {
    pub fn new(out: &'a mut Vec<u8>, body_bytes: usize) -> Self {
        Self {
            out,
            bytes_max: body_bytes.saturating_mul(BYTES_PER_BYTE).saturating_add(FREE_BYTES).min(BYTES_MAX),
        }
    }

    /// To be asked before each value, which lies inside `depth` others.
    pub fn admit(&self, depth: usize) -> Result<(), Misfit> {
        if depth > DEPTH_MAX {
            return Err(Misfit::too_large("nests more than 100 deep"));
        }
        if self.out.len() > self.bytes_max {
            return Err(Misfit::too_large("unfolds to over 256 times its size, or to over 256 MiB"));
        }
        Ok(())
    }

    pub fn mark(&mut self, mark: u8) {
        self.out.push(mark);
    }

    /// Starts the next element of an array, or member of an object.
    pub fn next(&mut self) {
        if !matches!(self.out.last(), Some(b'[' | b'{')) {
            self.mark(b',');
        }
    }

    pub fn name(&mut self, name: &str) {
        self.next();
        self.text(name);
        self.mark(b':');
    }

    // Writing to a vector cannot fail.
    pub fn text(&mut self, text: &str) {
        drop(serde_json::to_writer(&mut *self.out, text));
    }

    pub fn bare(&mut self, value: impl Display) {
        drop(write!(self.out, "{value}"));
    }

    /// A string that needs no escapes.
    pub fn quoted(&mut self, value: impl Display) {
        self.bare(format_args!("\"{value}\""));
    }

    pub fn whole(&mut self, number: impl itoa::Integer) {
        self.out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
    }

    /// A `float` is given as the double that it equals, and so stays the same if its column is widened.
    pub fn float(&mut self, number: f64) {
        match number {
            f64::INFINITY => self.quoted("Infinity"),
            f64::NEG_INFINITY => self.quoted("-Infinity"),
            _ if number.is_nan() => self.quoted("NaN"),
            _ => self.bare(format_args!("{number:?}")),
        }
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        self.quoted(Base64Display::new(bytes, &BASE64_STANDARD));
    }

    /// A whole number in big-endian two's complement, divided by ten to the power of `scale`.
    pub fn decimal(&mut self, bytes: &[u8], scale: usize) -> Result<(), Misfit> {
        if bytes.len() > 128 || scale > 300 {
            return Err(Misfit::too_large("is a decimal of over 128 bytes or 300 places"));
        }
        let is_negative = bytes.first().is_some_and(|byte| *byte >= 0x80);
        // The digits of its magnitude, the lowest first. That of a negative number is its inverse plus one.
        let mut digits = Vec::with_capacity(40);
        for (at, byte) in bytes.iter().enumerate() {
            let mut carry = u32::from(if is_negative { !byte } else { *byte });
            carry += u32::from(is_negative && at + 1 == bytes.len());
            for digit in &mut digits {
                carry += u32::from(*digit) * 256;
                (*digit, carry) = ((carry % 10) as u8, carry / 10);
            }
            while carry > 0 {
                digits.push((carry % 10) as u8);
                carry /= 10;
            }
        }
        digits.resize(digits.len().max(scale + 1), 0_u8);
        self.out.extend(is_negative.then_some(b'-'));
        for (place, digit) in digits.iter().enumerate().rev() {
            self.out.extend((place + 1 == scale).then_some(b'.'));
            self.mark(b'0' + digit);
        }
        Ok(())
    }
}

/// The time so many nanoseconds after the start of 1970.
pub(super) fn after_1970(nanos: i128) -> Result<DateTime, Misfit> {
    let time = SignedDuration::try_from_nanos_i128(nanos)
        .and_then(|duration| DateTime::constant(1970, 1, 1, 0, 0, 0, 0).checked_add(duration).ok());
    let out_of_range =
        || Misfit::unparsed("is a time outside the years 1 to 9999").of_kind(ErrorKind::Timestamp);
    time.filter(|time| time.year() > 0).ok_or_else(out_of_range)
}
