//! One column while it is filled. Unlike Arrow's builders it can take back a half-written row.
//!
//! Columns nest: a struct, like the row itself, is a [`Record`] of further columns.

mod record;

use std::collections::HashSet;
use std::mem::{replace, take};
use std::sync::Arc;

use arrow_buffer::{BooleanBuffer, Buffer, MutableBuffer, NullBufferBuilder};
use arrow_data::ArrayData;
use arrow_schema::{ArrowError, DataType, Field, FieldRef};
pub(crate) use record::Record;
use tailrace_json::Decimal;

use crate::cursor::{Cursor, Token};
use crate::growth::{Growth, Site};
use crate::kind::{Kind, SiblingName};
use crate::limits::{Nulls, PARTITION_CHARS_MAX};
use crate::reading::Reading;
use crate::time::{Clock, Times, places};
use crate::{JSON_TEXT, MAX_CHARS, Misfit, TIME_DIGITS, scalar};

pub(crate) struct Column {
    pub field: FieldRef,
    pub site: Site,
    /// The kind of its values so far, while it is not yet in the table and so can change its type.
    pub seen: Option<Kind>,
    takes: Takes,
    len: usize,
    nulls: NullBufferBuilder,
    /// Where each value of varying length ends, after a leading 0.
    ends: Vec<i32>,
    pub values: Values,
}

/// The JSON values that a column takes. Nobody chose the type of an inferred one, so it converts nothing:
/// `"007"` is no number to it, and `7` no string.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Takes {
    /// Whatever spells a value of its type.
    Any,
    Booleans,
    /// Numbers, which an integer or a decimal never rounds.
    Numbers,
    ExactFloats,
    ExactDoubles,
    Strings,
    /// Times that state their offset, or that are written as a key says.
    Instants,
    /// The same without numbers. A sibling is offered every value that the field's own column refuses.
    SpelledInstants,
}

pub(crate) enum Values {
    Fixed {
        bytes: MutableBuffer,
        width: usize,
        clock: Clock,
    },
    Text {
        bytes: Vec<u8>,
        max_chars: usize,
        is_json: bool,
        /// If it holds times: the decimal places of a second that the destination keeps.
        time_digits: Option<u8>,
    },
    Binary(Vec<u8>),
    Struct(Box<Record>),
    List(Box<Column>),
    /// Keys and values.
    Map(Box<[Column; 2]>),
}

impl Column {
    pub fn new(field: &FieldRef, site: Site, growth: &Growth) -> Result<Self, String> {
        let unusable =
            || format!("column \"{}\" has the unsupported type {}", field.name(), field.data_type());
        let is_json = field.metadata().contains_key(JSON_TEXT)
            || (site.is_inferred && SiblingName::parse(field.name()).is_some_and(|name| name.is_json));
        let values = match field.data_type() {
            DataType::Utf8 => Values::Text {
                bytes: Vec::new(),
                max_chars: max_chars(field, &site, growth),
                is_json,
                time_digits: time_digits(field),
            },
            DataType::Binary | DataType::LargeBinary => Values::Binary(Vec::new()),
            DataType::Struct(fields) => Values::Struct(Box::new(Record::new(fields, site.clone(), growth)?)),
            DataType::List(item) => Values::List(Box::new(Self::new(item, site.of(item), growth)?)),
            DataType::Map(entries, _) => match entries.data_type() {
                DataType::Struct(pair) if pair.len() == 2 => {
                    // No map is inferred, so someone chose its types.
                    let stated =
                        |field| Self::new(field, Site { is_inferred: false, ..site.of(field) }, growth);
                    Values::Map(Box::new([stated(&pair[0])?, stated(&pair[1])?]))
                }
                _ => return Err(unusable()),
            },
            kind => Values::Fixed {
                bytes: MutableBuffer::new(0),
                width: scalar::width(kind).ok_or_else(unusable)?,
                clock: clock_of(field),
            },
        };
        let takes = match field.data_type() {
            _ if !site.is_inferred || is_json => Takes::Any,
            DataType::Boolean => Takes::Booleans,
            DataType::Int32 | DataType::Int64 | DataType::Decimal128(..) => Takes::Numbers,
            DataType::Float32 => Takes::ExactFloats,
            DataType::Float64 => Takes::ExactDoubles,
            DataType::Utf8 => Takes::Strings,
            DataType::Timestamp(_, Some(_)) if !site.is_among(&growth.times) => {
                let is_sibling = SiblingName::parse(site.path.trim_end_matches(".element")).is_some();
                if is_sibling { Takes::SpelledInstants } else { Takes::Instants }
            }
            _ => Takes::Any,
        };
        let (field, nulls) = (field.clone(), NullBufferBuilder::new(0));
        Ok(Self { field, site, seen: None, takes, len: 0, nulls, ends: vec![0], values })
    }

    /// An empty column in this one's place, of another type.
    pub fn empty_as(&self, kind: DataType, growth: &Growth) -> Result<Self, Misfit> {
        let field = Arc::new(Field::clone(&self.field).with_data_type(kind));
        Self::new(&field, self.site.clone(), growth).map_err(|_| Misfit::new("needs an unsupported type"))
    }

    /// Gives it another type, and nulls in place of its values.
    pub fn change_type(&mut self, kind: DataType, growth: &Growth, nulls: &mut Nulls) -> Result<(), Misfit> {
        let len = self.len;
        *self = self.empty_as(kind, growth)?;
        self.pad(len, nulls)
    }

    /// Appends nulls until it has `len` values.
    pub fn pad(&mut self, len: usize, nulls: &mut Nulls) -> Result<(), Misfit> {
        (self.len..len).try_for_each(|_| self.push_null(nulls))
    }

    /// Its field with what has changed inside it, unless it is a struct that has found no member.
    pub fn current_field(&self) -> Option<Field> {
        let kind = match &self.values {
            Values::Struct(record) => {
                let members = record.fields();
                if members.is_empty() && self.site.is_inferred {
                    return None;
                }
                DataType::Struct(members)
            }
            Values::List(item) => DataType::List(Arc::new(item.current_field()?)),
            _ => self.field.data_type().clone(),
        };
        Some(Field::clone(&self.field).with_data_type(kind))
    }

    /// The members of a struct, or of the structs in a list.
    pub fn record(&self) -> Option<&Record> {
        match &self.values {
            Values::Struct(record) => Some(record),
            Values::List(item) => item.record(),
            _ => None,
        }
    }

    /// Whether its last value is the text of this JSON string or number.
    pub fn ends_with(&self, value: &str) -> bool {
        let (Values::Text { bytes, .. }, [.., start, _]) = (&self.values, &self.ends[..]) else {
            return false;
        };
        bytes[*start as usize..] == *value.trim_matches('"').as_bytes()
    }

    /// The bytes of one value. A nested one has none.
    pub fn bytes_of(&self, at: usize) -> &[u8] {
        match &self.values {
            Values::Fixed { bytes, width, .. } => &bytes[at * width..(at + 1) * width],
            Values::Text { bytes, .. } | Values::Binary(bytes) => {
                &bytes[self.ends[at] as usize..self.ends[at + 1] as usize]
            }
            Values::Struct(_) | Values::List(_) | Values::Map(_) => &[],
        }
    }

    /// How many of its values are not null.
    pub fn not_null(&self) -> usize {
        self.len - self.nulls.finish_cloned().map_or(0, |nulls| nulls.null_count())
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn bytes(&self) -> usize {
        size_of_val(self.ends.as_slice())
            + match &self.values {
                Values::Fixed { bytes, .. } => bytes.len(),
                Values::Text { bytes, .. } | Values::Binary(bytes) => bytes.len(),
                Values::Struct(record) => record.columns.iter().map(Self::bytes).sum(),
                Values::List(item) => item.bytes(),
                Values::Map(pair) => pair.iter().map(Self::bytes).sum(),
            }
    }

    /// Appends the JSON value at the cursor.
    #[inline]
    pub fn read(&mut self, cursor: &mut Cursor<'_>, reading: &mut Reading) -> Result<(), Misfit> {
        let first = cursor.peek();
        if first == Some(b'n') && cursor.eat(b"null") {
            return self.push_absent(&mut reading.nulls);
        }
        match &self.values {
            _ if self.takes != Takes::Any && !(reading.has_schema && self.takes_more_by_schema(*cursor)) => {
                self.push_exact(&cursor.token()?, &mut reading.times)
            }
            Values::Text { is_json, .. } if *is_json || first != Some(b'"') => {
                self.push_text(cursor.raw()?, &mut reading.times)
            }
            Values::Struct(_) | Values::List(_) | Values::Map(_) => self.read_nested(cursor, reading),
            Values::Binary(_) if first != Some(b'"') => Err(Misfit::new("is not a string of base64")),
            _ => self.push_text(Token::as_str(&cursor.token()?), &mut reading.times),
        }
    }

    /// See [`Reading::has_schema`].
    fn takes_more_by_schema(&self, mut cursor: Cursor<'_>) -> bool {
        match self.takes {
            Takes::Strings => true,
            Takes::ExactFloats | Takes::ExactDoubles => {
                cursor.eat(b"\"NaN\"") || cursor.eat(b"\"Infinity\"") || cursor.eat(b"\"-Infinity\"")
            }
            _ => false,
        }
    }

    /// Appends a value that is not written as JSON, as [`Self::read`] would if it were.
    #[inline]
    pub fn push_token(&mut self, token: &Token<'_>, times: &mut Times) -> Result<(), Misfit> {
        match (&self.values, token) {
            _ if self.takes != Takes::Any => self.push_exact(token, times),
            (Values::Text { is_json: true, .. }, Token::Text(text)) => {
                self.push_text(&serde_json::Value::from(&**text).to_string(), times)
            }
            _ => self.push_text(token.as_str(), times),
        }
    }

    /// Appends a whole number.
    #[inline]
    pub fn push_whole(&mut self, number: i64, times: &mut Times) -> Result<(), Misfit> {
        match (self.field.data_type(), &mut self.values, i32::try_from(number)) {
            (DataType::Int64, Values::Fixed { bytes, .. }, _) => bytes.push(number),
            (DataType::Int32, Values::Fixed { bytes, .. }, Ok(small)) => bytes.push(small),
            _ => return self.push_token(&Token::Bare(itoa::Buffer::new().format(number)), times),
        }
        self.end_value(true)
    }

    /// Appends to a timestamp column the value that `fit` gives for its clock.
    #[inline]
    pub fn push_time(&mut self, fit: impl FnOnce(Clock) -> Result<i64, Misfit>) -> Result<(), Misfit> {
        let (DataType::Timestamp(..), Values::Fixed { bytes, clock, .. }) =
            (self.field.data_type(), &mut self.values)
        else {
            return Err(Misfit::new("is a time, and its column is not"));
        };
        bytes.push(fit(*clock)?);
        self.end_value(true)
    }

    /// Appends a value to an inferred column, if that holds it as it is.
    #[inline]
    fn push_exact(&mut self, token: &Token<'_>, times: &mut Times) -> Result<(), Misfit> {
        let other_type = || Misfit::new("is not a value that its column holds exactly");
        match (self.takes, token, &mut self.values) {
            (Takes::Strings, Token::Text(_), _)
            | (Takes::Numbers, Token::Bare(_), _)
            | (Takes::Booleans, Token::Bare("true" | "false"), _) => {
                return self.push_text(token.as_str(), times);
            }
            (takes @ (Takes::Instants | Takes::SpelledInstants), _, Values::Fixed { bytes, clock, .. }) => {
                bytes.push(times.certain_timestamp(token.as_str(), takes == Takes::Instants, *clock)?);
            }
            (Takes::ExactDoubles, Token::Bare(number), Values::Fixed { bytes, .. }) => {
                bytes.push(scalar::exact_double(number).ok_or_else(other_type)?);
            }
            (Takes::ExactFloats, Token::Bare(number), Values::Fixed { bytes, .. }) => {
                bytes.push(scalar::exact_float(number).ok_or_else(other_type)?);
            }
            _ => return Err(other_type()),
        }
        self.end_value(true)
    }

    fn read_nested(&mut self, cursor: &mut Cursor<'_>, reading: &mut Reading) -> Result<(), Misfit> {
        let row = self.len();
        match &mut self.values {
            Values::Struct(record) if cursor.eat(b"{") => {
                record.read(cursor, row, reading)?;
                record.complete(row, &mut reading.nulls)?;
            }
            Values::List(item) if cursor.eat(b"[") => {
                cursor.items(b']', |cursor| item.read(cursor, reading))?
            }
            Values::List(_) => return Err(Misfit::new("is not an array")),
            Values::Map(pair) if cursor.eat(b"{") => {
                let mut seen = HashSet::new();
                cursor.items(b'}', |cursor| {
                    let key = cursor.name()?;
                    pair[0].push_text(&key, &mut reading.times).map_err(|misfit| misfit.within("key"))?;
                    if !seen.insert(key) {
                        return Err(Misfit::new("has the same key twice"));
                    }
                    pair[1].read(cursor, reading).map_err(|misfit| misfit.within("value"))
                })?;
            }
            _ => return Err(Misfit::new("is not an object")),
        }
        self.end_value(true)
    }

    /// Appends the value that `text` spells.
    #[inline]
    pub fn push_text(&mut self, text: &str, times: &mut Times) -> Result<(), Misfit> {
        match &mut self.values {
            Values::Text { bytes, time_digits: Some(kept), .. } => {
                bytes.extend_from_slice(times.shortened(text, (*kept).into())?.as_bytes());
            }
            Values::Text { bytes, max_chars, .. } => {
                if text.len() > *max_chars && text.chars().count() > *max_chars {
                    return Err(Misfit::new("is longer than its column"));
                }
                bytes.extend_from_slice(text.as_bytes());
            }
            Values::Fixed { bytes, clock, .. } => {
                scalar::push(self.field.data_type(), *clock, text, times, bytes)?
            }
            Values::Binary(bytes) => bytes.extend(scalar::binary(text)?),
            _ => return Err(Misfit::new("is text, and its column is nested")),
        }
        self.end_value(true)
    }

    /// Appends an event's body.
    pub fn push_body(&mut self, body: &[u8], times: &mut Times) -> Result<(), Misfit> {
        if let Values::Binary(bytes) = &mut self.values {
            bytes.extend_from_slice(body);
            return self.end_value(true);
        }
        let misfit = |_| Misfit::new("is not UTF-8; a binary column would hold it");
        self.push_text(simdutf8::basic::from_utf8(body).map_err(misfit)?, times)
    }

    /// Appends a time in milliseconds since 1970, which a column of another type gets as that number.
    pub fn push_millis(&mut self, millis: i64, times: &mut Times) -> Result<(), Misfit> {
        if !matches!(self.field.data_type(), DataType::Timestamp(..)) {
            return self.push_text(itoa::Buffer::new().format(millis), times);
        }
        self.push_time(|clock| times.instant(Decimal::new(millis.into(), 0), 3, clock))
    }

    /// Appends the present. No event stated it, so fitting it to the column does not count as rounding.
    pub fn push_present(&mut self, millis: i64, times: &mut Times) -> Result<(), Misfit> {
        let step = match (self.field.data_type(), &self.values) {
            (DataType::Timestamp(..), Values::Fixed { clock, .. }) => {
                10_i64.pow((3 - clock.kept).max(0) as u32)
            }
            _ => 1,
        };
        self.push_millis(millis - millis.rem_euclid(step), times)
    }

    /// Appends names and values, to a map or as a JSON object.
    pub fn push_pairs<'a>(
        &mut self,
        pairs: impl Iterator<Item = (&'a str, impl AsRef<str>)>,
        times: &mut Times,
    ) -> Result<(), Misfit> {
        let Values::Map(pair) = &mut self.values else {
            let object = pairs.map(|(name, value)| (name.to_owned(), value.as_ref().into())).collect();
            return self.push_text(&serde_json::Value::Object(object).to_string(), times);
        };
        for (name, value) in pairs {
            pair[0].push_text(name, times)?;
            pair[1].push_text(value.as_ref(), times)?;
        }
        self.end_value(true)
    }

    /// Appends a null, if the column allows one.
    pub fn push_absent(&mut self, nulls: &mut Nulls) -> Result<(), Misfit> {
        if !self.field.is_nullable() {
            return Err(Misfit::new("is missing or null, and its column is required"));
        }
        self.push_null(nulls)
    }

    fn push_null(&mut self, nulls: &mut Nulls) -> Result<(), Misfit> {
        match &mut self.values {
            Values::Fixed { bytes, width, .. } => {
                nulls.add(*width)?;
                bytes.extend_zeros(*width);
            }
            Values::Struct(record) => {
                nulls.add(0)?;
                for member in &mut record.columns {
                    member.push_null(nulls)?;
                }
            }
            _ => nulls.add(size_of::<i32>())?,
        }
        self.end_value(false)
    }

    #[inline(always)]
    pub fn end_value(&mut self, is_valid: bool) -> Result<(), Misfit> {
        let end = match &self.values {
            Values::Text { bytes, .. } | Values::Binary(bytes) => Some(bytes.len()),
            Values::List(item) => Some(item.len()),
            Values::Map(pair) => Some(pair[0].len()),
            Values::Fixed { .. } | Values::Struct(_) => None,
        };
        if let Some(end) = end {
            self.ends.push(end.try_into().map_err(|_| Misfit::new("brings its column to over 2 GiB"))?);
        }
        self.nulls.append(is_valid);
        self.len += 1;
        Ok(())
    }

    /// Keeps the first `len` values and nothing of a half-written one.
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
        self.nulls.truncate(len);
        self.ends.truncate(len + 1);
        let end = self.ends.last().map_or(0, |end| *end as usize);
        match &mut self.values {
            Values::Fixed { bytes, width, .. } => bytes.truncate(len * *width),
            Values::Text { bytes, .. } | Values::Binary(bytes) => bytes.truncate(end),
            Values::Struct(record) => record.columns.iter_mut().for_each(|column| column.truncate(len)),
            Values::List(item) => item.truncate(end),
            Values::Map(pair) => pair.iter_mut().for_each(|column| column.truncate(end)),
        }
    }

    /// Returns the values, and starts again with room for as many.
    pub fn finish(&mut self) -> Result<ArrayData, ArrowError> {
        let kind = self.field.data_type();
        let data = ArrayData::builder(kind.clone()).len(take(&mut self.len)).nulls(self.nulls.finish());
        let ends = renew(&mut self.ends);
        self.ends.push(0);
        let ends = match kind {
            DataType::LargeBinary => ends.into_iter().map(i64::from).collect(),
            _ => Buffer::from_vec(ends),
        };
        match &mut self.values {
            Values::Fixed { bytes, .. } => {
                let bytes = replace(bytes, MutableBuffer::new(bytes.len()));
                data.add_buffer(match kind {
                    DataType::Boolean => {
                        bytes.iter().map(|b| *b != 0).collect::<BooleanBuffer>().into_inner()
                    }
                    _ => bytes.into(),
                })
            }
            Values::Text { bytes, .. } | Values::Binary(bytes) => {
                data.add_buffer(ends).add_buffer(Buffer::from_vec(renew(bytes)))
            }
            Values::Struct(record) => data.child_data(finish_all(&mut record.columns)?),
            Values::List(item) => data.add_buffer(ends).add_child_data(item.finish()?),
            Values::Map(pair) => {
                let entries = DataType::Struct(pair.iter().map(|column| column.field.clone()).collect());
                let entries = ArrayData::builder(entries).len(pair[0].len());
                data.add_buffer(ends).add_child_data(entries.child_data(finish_all(&mut pair[..])?).build()?)
            }
        }
        .build()
    }
}

fn clock_of(field: &Field) -> Clock {
    let (unit, is_zoned) = match field.data_type() {
        DataType::Timestamp(unit, zone) => (*unit, zone.is_some()),
        DataType::Time32(unit) | DataType::Time64(unit) => (*unit, false),
        _ => return Clock::default(),
    };
    let places = places(unit);
    Clock { places, kept: time_digits(field).map_or(places, |digits| places.min(digits.into())), is_zoned }
}

fn max_chars(field: &Field, site: &Site, growth: &Growth) -> usize {
    let unstated = if site.is_among(&growth.partition_values) { PARTITION_CHARS_MAX } else { usize::MAX };
    field.metadata().get(MAX_CHARS).and_then(|chars| chars.parse().ok()).unwrap_or(unstated)
}

fn time_digits(field: &Field) -> Option<u8> {
    field.metadata().get(TIME_DIGITS)?.parse().ok()
}

pub(crate) fn finish_all(columns: &mut [Column]) -> Result<Vec<ArrayData>, ArrowError> {
    columns.iter_mut().map(Column::finish).collect()
}

fn renew<T>(values: &mut Vec<T>) -> Vec<T> {
    replace(values, Vec::with_capacity(values.len() + values.len() / 16))
}
