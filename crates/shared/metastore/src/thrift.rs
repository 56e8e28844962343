//! Thrift's binary protocol, as a tree of values.
//!
//! A tree and not generated types, because a table is changed by sending all of it back: fields that
//! only a newer metastore knows must survive the trip.

use std::collections::BTreeMap;
use std::io::{self, Read};

const VERSION: u32 = 0x8001_0000;
const CALL: u32 = 1;
const EXCEPTION: u32 = 3;
const DEPTH_MAX: usize = 32;

const STOP: u8 = 0;
const BOOL: u8 = 2;
const BYTE: u8 = 3;
const DOUBLE: u8 = 4;
const I16: u8 = 6;
const I32: u8 = 8;
const I64: u8 = 10;
const STRING: u8 = 11;
const STRUCT: u8 = 12;
const MAP: u8 = 13;
const SET: u8 = 14;
const LIST: u8 = 15;

/// A value of any of Thrift's types.
#[derive(Debug, Clone, PartialEq)]
pub enum Value {
    /// Any type of a fixed width, with its bits.
    Fixed(u8, i64),
    Bytes(Vec<u8>),
    Struct(Struct),
    /// With the types of keys and values.
    Map([u8; 2], Vec<(Value, Value)>),
    /// With its own type, a list or a set, and that of its items.
    Items([u8; 2], Vec<Value>),
}

/// Fields by number.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Struct(pub BTreeMap<i16, Value>);

impl Struct {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn with(mut self, field: i16, value: impl Into<Value>) -> Self {
        self.0.insert(field, value.into());
        self
    }

    pub fn text(&self, field: i16) -> Option<&str> {
        self.0.get(&field)?.text()
    }

    pub fn number(&self, field: i16) -> Option<i64> {
        if let Some(Value::Fixed(_, number)) = self.0.get(&field) { Some(*number) } else { None }
    }

    pub fn child(&self, field: i16) -> Option<&Struct> {
        self.0.get(&field)?.as_struct()
    }

    pub fn items(&self, field: i16) -> &[Value] {
        if let Some(Value::Items(_, items)) = self.0.get(&field) { items } else { &[] }
    }

    pub fn texts(&self, field: i16) -> BTreeMap<String, String> {
        let Some(Value::Map(_, pairs)) = self.0.get(&field) else { return BTreeMap::new() };
        pairs
            .iter()
            .filter_map(|(key, value)| Some((key.text()?.to_owned(), value.text()?.to_owned())))
            .collect()
    }
}

impl Value {
    /// A list of strings.
    pub fn texts(texts: &[String]) -> Self {
        Self::Items([LIST, STRING], texts.iter().map(|text| text.as_str().into()).collect())
    }

    /// A list of integers or of an enum's values.
    pub fn numbers(numbers: impl IntoIterator<Item = i32>) -> Self {
        Self::Items([LIST, I32], numbers.into_iter().map(Self::from).collect())
    }

    pub fn text(&self) -> Option<&str> {
        if let Self::Bytes(bytes) = self { str::from_utf8(bytes).ok() } else { None }
    }

    pub fn as_struct(&self) -> Option<&Struct> {
        if let Self::Struct(fields) = self { Some(fields) } else { None }
    }

    fn kind(&self) -> u8 {
        match self {
            Self::Fixed(kind, _) | Self::Items([kind, _], _) => *kind,
            Self::Bytes(_) => STRING,
            Self::Struct(_) => STRUCT,
            Self::Map(..) => MAP,
        }
    }

    fn write(&self, out: &mut Vec<u8>) {
        let count = |len: usize| (len as u32).to_be_bytes();
        match self {
            Self::Fixed(kind, bits) => out.extend(&bits.to_be_bytes()[8 - width(*kind).unwrap_or(8)..]),
            Self::Bytes(bytes) => out.extend(count(bytes.len()).iter().chain(bytes)),
            Self::Struct(fields) => {
                for (field, value) in &fields.0 {
                    out.extend([value.kind()].into_iter().chain(field.to_be_bytes()));
                    value.write(out);
                }
                out.push(STOP);
            }
            Self::Map(kinds, pairs) => {
                out.extend(kinds.iter().chain(&count(pairs.len())));
                pairs.iter().flat_map(|(key, value)| [key, value]).for_each(|value| value.write(out));
            }
            Self::Items([_, kind], items) => {
                out.extend([*kind].into_iter().chain(count(items.len())));
                items.iter().for_each(|item| item.write(out));
            }
        }
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Bytes(text.into())
    }
}

impl From<i32> for Value {
    fn from(number: i32) -> Self {
        Self::Fixed(I32, number.into())
    }
}

impl From<i64> for Value {
    fn from(number: i64) -> Self {
        Self::Fixed(I64, number)
    }
}

impl From<Struct> for Value {
    fn from(fields: Struct) -> Self {
        Self::Struct(fields)
    }
}

impl From<Vec<Struct>> for Value {
    fn from(items: Vec<Struct>) -> Self {
        Self::Items([LIST, STRUCT], items.into_iter().map(Self::Struct).collect())
    }
}

impl From<BTreeMap<String, String>> for Value {
    fn from(texts: BTreeMap<String, String>) -> Self {
        let pairs =
            texts.into_iter().map(|(key, value)| (Self::Bytes(key.into()), Self::Bytes(value.into())));
        Self::Map([STRING, STRING], pairs.collect())
    }
}

/// The message that calls `method`. One call is under way at a time, so all have the number 0.
pub(crate) fn call(method: &str, arguments: Struct) -> Vec<u8> {
    let mut out = (VERSION | CALL).to_be_bytes().to_vec();
    [method.into(), 0.into(), Value::Struct(arguments)].iter().for_each(|value| value.write(&mut out));
    out
}

/// Reads a reply: its result is field 0, and any other field is an exception that the method declares.
pub(crate) fn reply(input: &mut impl Read) -> io::Result<Struct> {
    let header = number(input, 4)? as u32;
    if header & 0xffff_0000 != VERSION {
        return Err(io::Error::other("it does not speak plain Thrift"));
    }
    read(input, STRING, 0)?;
    read(input, I32, 0)?;
    let fields = read_struct(input, 0)?;
    if header & 0xff == EXCEPTION {
        return Err(io::Error::other(fields.text(1).unwrap_or("it failed").to_owned()));
    }
    Ok(fields)
}

fn width(kind: u8) -> Option<usize> {
    match kind {
        BOOL | BYTE => Some(1),
        I16 => Some(2),
        I32 => Some(4),
        I64 | DOUBLE => Some(8),
        _ => None,
    }
}

fn number(input: &mut impl Read, width: usize) -> io::Result<i64> {
    let mut bytes = [0; 8];
    input.read_exact(&mut bytes[..width])?;
    Ok(i64::from_be_bytes(bytes) >> (64 - 8 * width))
}

fn read_struct(input: &mut impl Read, depth: usize) -> io::Result<Struct> {
    let mut fields = Struct::new();
    loop {
        match number(input, 1)? as u8 {
            STOP => return Ok(fields),
            kind => fields.0.insert(number(input, 2)? as i16, read(input, kind, depth)?),
        };
    }
}

/// Nothing is allocated on the word of a length, so the caller's limit on `input` bounds memory.
fn read(input: &mut impl Read, kind: u8, depth: usize) -> io::Result<Value> {
    match (kind, width(kind)) {
        _ if depth > DEPTH_MAX => Err(io::Error::other("its reply is nested too deeply")),
        (_, Some(width)) => Ok(Value::Fixed(kind, number(input, width)?)),
        (STRING, _) => {
            let (len, mut bytes) = (number(input, 4)? as u32, Vec::new());
            let is_whole = input.by_ref().take(len.into()).read_to_end(&mut bytes)? == len as usize;
            is_whole.then_some(Value::Bytes(bytes)).ok_or(io::ErrorKind::UnexpectedEof.into())
        }
        (STRUCT, _) => read_struct(input, depth + 1).map(Value::Struct),
        (MAP, _) => {
            let kinds = [number(input, 1)? as u8, number(input, 1)? as u8];
            let pairs = (0..number(input, 4)?)
                .map(|_| Ok((read(input, kinds[0], depth + 1)?, read(input, kinds[1], depth + 1)?)));
            Ok(Value::Map(kinds, pairs.collect::<io::Result<_>>()?))
        }
        (LIST | SET, _) => {
            let item = number(input, 1)? as u8;
            let items = (0..number(input, 4)?).map(|_| read(input, item, depth + 1));
            Ok(Value::Items([kind, item], items.collect::<io::Result<_>>()?))
        }
        _ => Err(io::Error::other(format!("its reply has the unknown type {kind}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message() -> (Struct, Vec<u8>) {
        let fields = Struct::new()
            .with(1, -2)
            .with(2, vec![Struct::new().with(1, "é").with(9, i64::MIN)])
            .with(3, BTreeMap::from([("k".to_owned(), "v".to_owned())]))
            .with(4, Value::Items([SET, BOOL], vec![Value::Fixed(BOOL, 1)]));
        (fields.clone(), call("f", fields))
    }

    #[test]
    fn writes_the_binary_protocol_and_reads_it_back() {
        let (fields, bytes) = message();
        assert!(
            bytes.starts_with(b"\x80\x01\x00\x01\0\0\0\x01f\0\0\0\0\x08\0\x01\xff\xff\xff\xfe\x0f\0\x02\x0c")
        );
        assert_eq!(reply(&mut &*bytes).unwrap(), fields);
    }

    #[test]
    fn refuses_a_reply_that_is_cut_short_foreign_or_endless() {
        let bytes = message().1;
        (0..bytes.len()).for_each(|len| assert!(reply(&mut &bytes[..len]).is_err(), "{len}"));
        assert!(reply(&mut &b"HTTP/1.1 400 Bad Request"[..]).unwrap_err().to_string().contains("Thrift"));
        let nested = [&bytes[..13], &b"\x0c\0\x01".repeat(100)].concat();
        assert!(reply(&mut &*nested).unwrap_err().to_string().contains("deeply"));
    }
}
