//! The direct pass, which puts decoded values straight into their columns.
//!
//! It accepts only what the pass through JSON would store in the same way. Any misfit here sends the event to that
//! pass, so nobody sees the reasons below.

use std::mem::replace;

use arrow_schema::DataType;
use tailrace_json::Decimal;

use super::json::Json;
use super::visitor::{Scalar, Visited, Visitor};
use crate::column::{Column, Record, Values};
use crate::cursor::{Cursor, Token};
use crate::reading::Reading;
use crate::{Misfit, scalar};

/// The most bytes that JSON takes for a value or a name, apart from its text.
const JSON_PER_VALUE: usize = 48;
/// The most that it takes for one byte of text, as in `\u0000`.
const JSON_PER_BYTE: usize = 6;

/// Fills one row.
pub(super) struct Direct<'a> {
    reading: &'a mut Reading,
    /// Room for one value as JSON, and for sorting the keys of a map.
    json: &'a mut Vec<u8>,
    order: &'a mut Vec<usize>,
    /// The number of the value that the innermost record is getting.
    row: usize,
    /// Where that record expects the next name.
    previous: usize,
    json_bytes: usize,
}

impl<'a> Direct<'a> {
    pub fn new(
        row: usize,
        reading: &'a mut Reading,
        json: &'a mut Vec<u8>,
        order: &'a mut Vec<usize>,
    ) -> Self {
        Self { reading, json, order, row, previous: 0, json_bytes: 0 }
    }

    fn count(&mut self, text_bytes: usize) {
        self.json_bytes += JSON_PER_VALUE + text_bytes * JSON_PER_BYTE;
    }

    /// Appends a value to a column of another type, which converts it by the rules of JSON or refuses it.
    fn convert(&mut self, to: &mut Column, value: Scalar<'_>) -> Visited {
        self.json.clear();
        Json { out: self.json, times: &mut self.reading.times }.scalar(&mut (), value)?;
        self.json_bytes += self.json.len();
        to.read(&mut Cursor::new(self.json)?, self.reading)
    }
}

impl Visitor for Direct<'_> {
    type Value = Column;
    type Record = Record;
    type Map = [Column; 2];

    #[inline]
    fn scalar(&mut self, to: &mut Column, value: Scalar<'_>) -> Visited {
        self.count(match value {
            Scalar::Text(text) => text.len(),
            Scalar::Bytes(bytes) => bytes.len(),
            _ => 0,
        });
        let times = &mut self.reading.times;
        match (value, to.field.data_type(), &mut to.values) {
            (Scalar::Null, ..) => return to.push_absent(&mut self.reading.nulls),
            (Scalar::Text(text), ..) => return to.push_token(&Token::Text(text.into()), times),
            (Scalar::Bytes(value), _, Values::Binary(bytes)) => bytes.extend_from_slice(value),
            (_, kind, Values::Fixed { bytes, clock, .. }) => match (value, kind) {
                (Scalar::Boolean(value), DataType::Boolean) => bytes.push(u8::from(value)),
                (Scalar::Whole(number), DataType::Int64) => bytes.push(i64::try_from(number).map_err(unfit)?),
                (Scalar::Whole(number), DataType::Int32) => bytes.push(i32::try_from(number).map_err(unfit)?),
                (Scalar::Whole(number), DataType::Decimal128(precision, scale)) => {
                    bytes.push(scalar::decimal(Some(Decimal::new(number, 0)), *precision, *scale)?);
                }
                // JSON has one NaN.
                (Scalar::Float(number), DataType::Float64) if number.is_nan() => bytes.push(f64::NAN),
                (Scalar::Float(number), DataType::Float32) if number.is_nan() => bytes.push(f32::NAN),
                (Scalar::Float(number), DataType::Float64) => bytes.push(number),
                (Scalar::Float(number), DataType::Float32) if f64::from(number as f32) == number => {
                    bytes.push(number as f32);
                }
                (Scalar::Uuid(uuid), DataType::FixedSizeBinary(16)) => {
                    bytes.extend_from_slice(uuid.as_bytes())
                }
                (
                    Scalar::Decimal { bytes: digits, scale: stated @ 0..=38 },
                    DataType::Decimal128(precision, scale),
                ) if digits.len() <= size_of::<i128>() => {
                    let number = Decimal::new(signed(digits), -stated as i32);
                    bytes.push(scalar::decimal(Some(number), *precision, *scale)?);
                }
                (Scalar::Time(time), DataType::Time64(_)) => bytes.push(times.since_midnight(time, *clock)?),
                (Scalar::Date(date), DataType::Date32) => bytes.push(crate::time::days_since_1970(date)),
                (Scalar::Instant(time), DataType::Timestamp(..)) => {
                    bytes.push(times.spelled(time, Some(jiff::tz::Offset::UTC), *clock)?);
                }
                (Scalar::Wall(time), DataType::Timestamp(_, None)) => {
                    bytes.push(times.spelled(time, None, *clock)?);
                }
                _ => return self.convert(to, value),
            },
            _ => return self.convert(to, value),
        }
        to.end_value(true)
    }

    fn record(
        &mut self,
        to: &mut Column,
        members: impl FnOnce(&mut Self, &mut Record) -> Visited,
    ) -> Visited {
        let row = to.len();
        let Values::Struct(record) = &mut to.values else { return Err(unfit(())) };
        let outer = (replace(&mut self.row, row), replace(&mut self.previous, 0));
        members(self, record)?;
        (self.row, self.previous) = outer;
        record.complete(row, &mut self.reading.nulls)?;
        to.end_value(true)
    }

    #[inline]
    fn member<'p>(&mut self, record: &'p mut Record, name: &str) -> Result<&'p mut Column, Misfit> {
        self.count(name.len());
        match record.position_of_next(name, &mut self.previous, self.reading)? {
            // A header or another member may have filled the column.
            Some(at) if record.columns[at].len() == self.row => Ok(&mut record.columns[at]),
            _ => Err(unfit(())),
        }
    }

    fn list(&mut self, to: &mut Column, items: impl FnOnce(&mut Self, &mut Column) -> Visited) -> Visited {
        let Values::List(item) = &mut to.values else { return Err(unfit(())) };
        items(self, item)?;
        to.end_value(true)
    }

    fn next_item(&mut self) {
        self.count(0);
    }

    fn map(
        &mut self,
        to: &mut Column,
        entries: impl FnOnce(&mut Self, &mut [Column; 2]) -> Visited,
    ) -> Visited {
        let Values::Map(pair) = &mut to.values else { return Err(unfit(())) };
        let first = pair[0].len();
        entries(self, pair)?;
        let keys = &pair[0];
        self.order.clear();
        self.order.extend(first..keys.len());
        self.order.sort_unstable_by_key(|at| keys.bytes_of(*at));
        if self.order.windows(2).any(|two| keys.bytes_of(two[0]) == keys.bytes_of(two[1])) {
            return Err(unfit(()));
        }
        to.end_value(true)
    }

    fn entry<'p>(
        &mut self,
        [keys, values]: &'p mut [Column; 2],
        key: &str,
    ) -> Result<&'p mut Column, Misfit> {
        self.count(key.len());
        keys.push_text(key, &mut self.reading.times)?;
        Ok(values)
    }

    fn json_bytes(&self) -> usize {
        self.json_bytes
    }
}

/// The number in at most 16 bytes of big-endian two's complement.
fn signed(bytes: &[u8]) -> i128 {
    let sign = if bytes.first().is_some_and(|byte| *byte >= 0x80) { -1 } else { 0 };
    bytes.iter().fold(sign, |number, byte| number << 8 | i128::from(*byte))
}

fn unfit<T>(_cause: T) -> Misfit {
    Misfit::new("does not fit its column as it is")
}
