//! Sending the fields of a log's line to their columns.
//!
//! As for JSON there are two passes. The first goes straight from the line to the columns. A line that needs a
//! sibling, a new column or `_rest` is written as a JSON object, which the second pass of JSON then places.

use std::sync::Arc;

use arrow_schema::DataType;
use tailrace_core::ErrorKind;
use tailrace_json::Decimal;
use tailrace_log_formats::{Field, Line, LineFormat, Scratch, Value};

use crate::column::{Column, Record};
use crate::cursor::Token;
use crate::reading::Reading;
use crate::time::{Clock, Times};
use crate::{Misfit, Unknown};

/// Reads lines for one table.
pub(crate) struct LineReader {
    format: Arc<LineFormat>,
    scratch: Scratch,
    /// For each of the format's columns, the table's.
    positions: Vec<Option<usize>>,
}

impl LineReader {
    pub fn new(format: &Arc<LineFormat>, record: &Record) -> Self {
        let positions = format.columns().iter().map(|column| record.position(&column.name)).collect();
        Self { format: format.clone(), scratch: Scratch::default(), positions }
    }

    /// Fills row number `row`, if each field fits as it is.
    #[inline]
    pub fn read(
        &mut self,
        body: &[u8],
        now_millis: i64,
        record: &mut Record,
        row: usize,
        reading: &mut Reading,
    ) -> Result<(), Misfit> {
        let line = self.format.parse(body, now_millis, &mut self.scratch).map_err(Misfit::unparsed)?;
        reading.times.line_read_at = Some(now_millis);
        for field in line.fields() {
            let position = field.column.map_or_else(|| record.position(field.name), |at| self.positions[at]);
            let Some(at) = position else {
                if field.value != Value::Null {
                    ignore(field.name, record, reading)?;
                }
                continue;
            };
            let column = &mut record.columns[at];
            if column.len() == row {
                push(column, field, line, reading).map_err(|misfit| misfit.within(column.field.name()))?;
            } else if field.value != Value::Null
                && !(record.from_header[at] && record.gives_way(at, field.text, reading))
            {
                return Err(Misfit::of_field("appears twice").within(field.name));
            }
        }
        Ok(())
    }

    /// The line as a JSON object whose values suit the columns of `record`.
    #[cold]
    pub fn object(&mut self, body: &[u8], now_millis: i64, record: &Record, times: &Times) -> Option<String> {
        let line = self.format.parse(body, now_millis, &mut self.scratch).ok()?;
        let members = line.fields().map(|field| {
            let column = record.position(field.name).map(|at| record.columns[at].field.data_type());
            (field.name, json_of(field, line, column, times))
        });
        Some(object_of(members))
    }
}

fn ignore(name: &str, record: &mut Record, reading: &mut Reading) -> Result<(), Misfit> {
    if reading.unknown != Unknown::Ignore || record.has_json_sibling(name) {
        return Err(Misfit::unknown().within(name));
    }
    record.remember(name, None, reading);
    reading.counts.ignored += 1;
    Ok(())
}

#[inline]
fn push(column: &mut Column, field: Field<'_>, line: Line<'_>, reading: &mut Reading) -> Result<(), Misfit> {
    let times = &mut reading.times;
    match (field.value, column.field.data_type()) {
        (Value::Null, _) => column.push_absent(&mut reading.nulls),
        (Value::Pairs(from, to), _) => column.push_pairs(line.pairs(from, to), times),
        (Value::Text, _) | (_, DataType::Utf8) => column.push_token(&Token::Text(field.text.into()), times),
        (Value::Whole(number), _) => column.push_whole(number, times),
        (Value::Bare, _) => column.push_token(&Token::Bare(field.text), times),
        (Value::Instant(seconds, nanos), DataType::Timestamp(..)) => {
            // Whole seconds are the usual case, and need no division.
            let (count, places) = match nanos {
                0 => (seconds.into(), 0),
                _ => (i128::from(seconds) * 1_000_000_000 + i128::from(nanos), 9),
            };
            column.push_time(|clock| times.instant(Decimal::new(count, 0), places, clock))
        }
        (Value::InUnknownZone(_), DataType::Timestamp(_, Some(_))) if !times.has_zone => {
            Err(Misfit::unparsed("names a zone that may have several offsets; set timeZone")
                .of_kind(ErrorKind::Timestamp))
        }
        (Value::Wall(wall) | Value::InUnknownZone(wall), DataType::Timestamp(..)) => {
            column.push_time(|clock| times.spelled(wall, None, clock))
        }
        (Value::Instant(..) | Value::Wall(_) | Value::InUnknownZone(_) | Value::Spelled, _) => {
            column.push_text(field.text, times)
        }
    }
}

/// The JSON that gives a column of this type, or none, what [`push`] would give it.
fn json_of(field: Field<'_>, line: Line<'_>, column: Option<&DataType>, times: &Times) -> String {
    let is_time = matches!(column, None | Some(DataType::Timestamp(..)));
    // An inferred column takes no time without an offset, so `timeZone` is applied here.
    let is_zoned = matches!(column, Some(DataType::Timestamp(_, Some(_))));
    let (mut times, nanos) = (times.clone(), Clock { places: 9, kept: 9, is_zoned });
    let of_nanos = |nanos: i64| jiff::Timestamp::from_nanosecond(nanos.into()).ok();
    let instant = match field.value {
        Value::Null => return "null".to_owned(),
        Value::Pairs(from, to) => {
            return object_of(line.pairs(from, to).map(|(name, text)| (name, quoted(text))));
        }
        _ if column == Some(&DataType::Utf8) => None,
        Value::Whole(number) => return number.to_string(),
        Value::Bare => return field.text.to_owned(),
        Value::Instant(seconds, nanos) if is_time => jiff::Timestamp::new(seconds, nanos).ok(),
        Value::InUnknownZone(_) if is_zoned && !times.has_zone => None,
        Value::Wall(wall) | Value::InUnknownZone(wall) if is_zoned => {
            times.spelled(wall, None, nanos).ok().and_then(of_nanos)
        }
        Value::Wall(wall) | Value::InUnknownZone(wall) if is_time => return quoted(&wall.to_string()),
        Value::Spelled if is_zoned => times.timestamp(field.text, nanos).ok().and_then(of_nanos),
        _ => None,
    };
    instant.map_or_else(|| quoted(field.text), |instant| quoted(&instant.to_string()))
}

fn object_of<'a>(members: impl Iterator<Item = (&'a str, String)>) -> String {
    let members: Vec<_> = members.map(|(name, value)| format!("{}:{value}", quoted(name))).collect();
    format!("{{{}}}", members.join(","))
}

fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
