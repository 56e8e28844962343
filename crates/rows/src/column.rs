//! One column while it is filled. Unlike Arrow's builders it can take back a half-written row.

use std::collections::HashSet;
use std::mem::{replace, take};

use arrow_buffer::{BooleanBuffer, Buffer, MutableBuffer, NullBufferBuilder};
use arrow_data::ArrayData;
use arrow_schema::{ArrowError, DataType, FieldRef};

use crate::cursor::{Cursor, Token};
use crate::number::Decimal;
use crate::record::{Reading, Record};
use crate::time::Times;
use crate::{JSON_TEXT, MAX_CHARS, Misfit, scalar};

pub(crate) struct Column {
    pub field: FieldRef,
    len: usize,
    nulls: NullBufferBuilder,
    /// Where each value of varying length ends, after a leading 0.
    ends: Vec<i32>,
    values: Values,
}

enum Values {
    Fixed {
        bytes: MutableBuffer,
        width: usize,
    },
    Text {
        bytes: Vec<u8>,
        max_chars: usize,
        is_json: bool,
    },
    Binary(Vec<u8>),
    Struct(Record),
    List(Box<Column>),
    /// Keys and values.
    Map(Box<[Column; 2]>),
}

impl Column {
    pub fn new(field: &FieldRef) -> Result<Self, String> {
        let unusable =
            || format!("column \"{}\" has the unsupported type {}", field.name(), field.data_type());
        let values = match field.data_type() {
            DataType::Utf8 => Values::Text {
                bytes: Vec::new(),
                max_chars: field.metadata().get(MAX_CHARS).and_then(|n| n.parse().ok()).unwrap_or(usize::MAX),
                is_json: field.metadata().contains_key(JSON_TEXT),
            },
            DataType::Binary | DataType::LargeBinary => Values::Binary(Vec::new()),
            DataType::Struct(fields) => Values::Struct(Record::new(fields)?),
            DataType::List(item) => Values::List(Box::new(Self::new(item)?)),
            DataType::Map(entries, _) => match entries.data_type() {
                DataType::Struct(pair) if pair.len() == 2 => {
                    Values::Map(Box::new([Self::new(&pair[0])?, Self::new(&pair[1])?]))
                }
                _ => return Err(unusable()),
            },
            kind => Values::Fixed {
                bytes: MutableBuffer::new(0),
                width: scalar::width(kind).ok_or_else(unusable)?,
            },
        };
        Ok(Self { field: field.clone(), len: 0, nulls: NullBufferBuilder::new(0), ends: vec![0], values })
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
            return self.push_absent();
        }
        match &self.values {
            Values::Text { is_json, .. } if *is_json || first != Some(b'"') => {
                self.push_text(cursor.raw()?, &reading.times)
            }
            Values::Struct(_) | Values::List(_) | Values::Map(_) => self.read_nested(cursor, reading),
            Values::Binary(_) if first != Some(b'"') => Err(Misfit::new("is not a string of base64")),
            _ => self.push_text(Token::as_str(&cursor.token()?), &reading.times),
        }
    }

    fn read_nested(&mut self, cursor: &mut Cursor<'_>, reading: &mut Reading) -> Result<(), Misfit> {
        let row = self.len();
        match &mut self.values {
            Values::Struct(record) if cursor.eat(b"{") => {
                record.read(cursor, row, reading)?;
                record.complete(row)?;
            }
            Values::List(item) if cursor.eat(b"[") => {
                cursor.items(b']', |cursor| item.read(cursor, reading))?
            }
            Values::List(_) => return Err(Misfit::new("is not an array")),
            Values::Map(pair) if cursor.eat(b"{") => {
                let mut seen = HashSet::new();
                cursor.items(b'}', |cursor| {
                    let key = cursor.name()?;
                    pair[0].push_text(&key, &reading.times).map_err(|misfit| misfit.within("key"))?;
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
    pub fn push_text(&mut self, text: &str, times: &Times) -> Result<(), Misfit> {
        match &mut self.values {
            Values::Text { bytes, max_chars, .. } => {
                if text.len() > *max_chars && text.chars().count() > *max_chars {
                    return Err(Misfit::new("is longer than its column"));
                }
                bytes.extend_from_slice(text.as_bytes());
            }
            Values::Fixed { bytes, .. } => scalar::push(self.field.data_type(), text, times, bytes)?,
            Values::Binary(bytes) => bytes.extend(scalar::binary(text)?),
            _ => return Err(Misfit::new("is text, and its column is nested")),
        }
        self.end_value(true)
    }

    /// Appends an event's body.
    pub fn push_body(&mut self, body: &[u8], times: &Times) -> Result<(), Misfit> {
        if let Values::Binary(bytes) = &mut self.values {
            bytes.extend_from_slice(body);
            return self.end_value(true);
        }
        let misfit = |_| Misfit::new("is not UTF-8; a binary column would hold it");
        self.push_text(simdutf8::basic::from_utf8(body).map_err(misfit)?, times)
    }

    /// Appends a time in milliseconds since 1970, which a column of another type gets as that number.
    pub fn push_millis(&mut self, millis: i64, times: &Times) -> Result<(), Misfit> {
        let (DataType::Timestamp(unit, zone), Values::Fixed { bytes, .. }) =
            (self.field.data_type(), &mut self.values)
        else {
            return self.push_text(itoa::Buffer::new().format(millis), times);
        };
        bytes.push(times.instant(Decimal::new(millis.into(), 0), 3, *unit, zone.is_some())?);
        self.end_value(true)
    }

    /// Appends names and values, to a map or as a JSON object.
    pub fn push_pairs<'a>(
        &mut self,
        pairs: impl Iterator<Item = (&'a str, impl AsRef<str>)>,
        times: &Times,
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
    pub fn push_absent(&mut self) -> Result<(), Misfit> {
        if !self.field.is_nullable() {
            return Err(Misfit::new("is missing or null, and its column is required"));
        }
        self.push_null()
    }

    fn push_null(&mut self) -> Result<(), Misfit> {
        match &mut self.values {
            Values::Fixed { bytes, width } => bytes.extend_zeros(*width),
            Values::Struct(record) => record.columns.iter_mut().try_for_each(Self::push_null)?,
            _ => {}
        }
        self.end_value(false)
    }

    #[inline(always)]
    fn end_value(&mut self, is_valid: bool) -> Result<(), Misfit> {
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
            Values::Fixed { bytes, width } => bytes.truncate(len * *width),
            Values::Text { bytes, .. } | Values::Binary(bytes) => bytes.truncate(end),
            Values::Struct(record) => record.columns.iter_mut().for_each(|column| column.truncate(len)),
            Values::List(item) => item.truncate(end),
            Values::Map(pair) => pair.iter_mut().for_each(|column| column.truncate(end)),
        }
    }

    /// Hands over the values, and starts again with room for as many.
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

pub(crate) fn finish_all(columns: &mut [Column]) -> Result<Vec<ArrayData>, ArrowError> {
    columns.iter_mut().map(Column::finish).collect()
}

fn renew<T>(values: &mut Vec<T>) -> Vec<T> {
    replace(values, Vec::with_capacity(values.len() + values.len() / 16))
}
