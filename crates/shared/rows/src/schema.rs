//! Reading a list of columns, such as `seq long, tags list<string>`.

use std::sync::Arc;

use arrow_schema::{DataType, Field, Schema, TimeUnit};
use tailrace_log_formats::{LineFormat, Type};

const DEPTH_MAX: usize = 32;
const TYPES: &str = "boolean, int, long, float, double, decimal(P,S), string, binary, fixed(N), uuid, date, \
    time, timestamp, timestamptz, list<T>, map<K,V> and struct<NAME T, ...>";

/// The columns that `text` lists. The error completes "schema is VALUE, but ".
pub fn parse_schema(text: &str) -> Result<Schema, String> {
    let mut parser = Parser { rest: text.trim() };
    let fields = parser.fields(0)?;
    if parser.rest.is_empty() { Ok(Schema::new(fields)) } else { Err(parser.expected("a comma")) }
}

/// The columns that a format of text knows.
pub(crate) fn columns_of(format: &LineFormat) -> Vec<Field> {
    let kind = |kind| match kind {
        Type::Text => DataType::Utf8,
        Type::Int => DataType::Int32,
        Type::Long => DataType::Int64,
        Type::Double => DataType::Float64,
        Type::Time => timestamptz(),
        Type::TimeOfDay => DataType::Time64(TimeUnit::Microsecond),
        Type::Pairs => map_of(DataType::Utf8, DataType::Utf8),
    };
    format.columns().iter().map(|column| Field::new(&column.name, kind(column.kind), true)).collect()
}

pub(crate) fn timestamptz() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into()))
}

pub(crate) fn list_of(item: DataType) -> DataType {
    DataType::List(Arc::new(Field::new("element", item, true)))
}

pub(crate) fn map_of(key: DataType, value: DataType) -> DataType {
    let pair = vec![Field::new("key", key, false), Field::new("value", value, true)];
    DataType::Map(Arc::new(Field::new_struct("key_value", pair, false)), false)
}

struct Parser<'a> {
    rest: &'a str,
}

impl<'a> Parser<'a> {
    fn fields(&mut self, depth: usize) -> Result<Vec<Field>, String> {
        let mut fields: Vec<Field> = Vec::new();
        loop {
            let name = self.name()?;
            if fields.iter().any(|field| field.name().eq_ignore_ascii_case(name)) {
                return Err(format!("it names {name} twice"));
            }
            self.eat(":");
            let kind = self.kind(depth).map_err(|why| format!("for {name}, {why}"))?;
            let required = self.eat("required") || (self.eat("not") && self.expect("null").map(|()| true)?);
            fields.push(Field::new(name, kind, !required));
            if !self.eat(",") {
                return Ok(fields);
            }
        }
    }

    fn name(&mut self) -> Result<&'a str, String> {
        let quoted = ['`', '"'].iter().find_map(|quote| self.rest.strip_prefix(*quote)?.split_once(*quote));
        let name = match quoted {
            Some((name, rest)) => {
                self.rest = rest.trim_start();
                name
            }
            None => self.word(),
        };
        if name.is_empty() { Err(self.expected("a column's name")) } else { Ok(name) }
    }

    fn kind(&mut self, depth: usize) -> Result<DataType, String> {
        if depth > DEPTH_MAX {
            return Err(format!("types nest more than {DEPTH_MAX} deep"));
        }
        let word = self.word();
        Ok(match word.to_ascii_lowercase().as_str() {
            "boolean" | "bool" => DataType::Boolean,
            "int" | "integer" => DataType::Int32,
            "long" | "bigint" => DataType::Int64,
            "float" => DataType::Float32,
            "double" => DataType::Float64,
            "string" | "text" => DataType::Utf8,
            "binary" => DataType::LargeBinary,
            "uuid" => DataType::FixedSizeBinary(16),
            "date" => DataType::Date32,
            "time" => DataType::Time64(TimeUnit::Microsecond),
            "timestamp" => DataType::Timestamp(TimeUnit::Microsecond, None),
            "timestamptz" => timestamptz(),
            "fixed" => self.inside("(", ")", |p| p.number(1..=65_535).map(DataType::FixedSizeBinary))?,
            "decimal" => self.inside("(", ")", |p| {
                let precision = p.number(1..=38)?;
                let scale = if p.eat(",") { p.number(0..=precision)? } else { 0 };
                Ok(DataType::Decimal128(precision as u8, scale as i8))
            })?,
            "list" | "array" => self.inside("<", ">", |p| p.kind(depth + 1).map(list_of))?,
            "map" => self.inside("<", ">", |p| {
                let key = p.kind(depth + 1)?;
                p.expect(",")?;
                Ok(map_of(key, p.kind(depth + 1)?))
            })?,
            "struct" => self.inside("<", ">", |p| Ok(DataType::Struct(p.fields(depth + 1)?.into())))?,
            _ => return Err(format!("\"{word}\" is not a type; the types are {TYPES}")),
        })
    }

    fn inside(
        &mut self,
        open: &str,
        close: &str,
        read: impl FnOnce(&mut Self) -> Result<DataType, String>,
    ) -> Result<DataType, String> {
        self.expect(open)?;
        let kind = read(self)?;
        self.expect(close).map(|()| kind)
    }

    fn number(&mut self, range: std::ops::RangeInclusive<i32>) -> Result<i32, String> {
        let expected = self.expected(&format!("a number from {} to {}", range.start(), range.end()));
        self.word().parse().ok().filter(|number| range.contains(number)).ok_or(expected)
    }

    fn word(&mut self) -> &'a str {
        let end = self.rest.find(|c: char| c.is_whitespace() || ",:<>()`\"".contains(c));
        let (word, rest) = self.rest.split_at(end.unwrap_or(self.rest.len()));
        self.rest = rest.trim_start();
        word
    }

    fn eat(&mut self, token: &str) -> bool {
        let split = self.rest.split_at_checked(token.len()).filter(|(t, _)| t.eq_ignore_ascii_case(token));
        let Some((_, rest)) = split else { return false };
        self.rest = rest.trim_start();
        true
    }

    fn expect(&mut self, token: &str) -> Result<(), String> {
        if self.eat(token) { Ok(()) } else { Err(self.expected(&format!("\"{token}\""))) }
    }

    fn expected(&self, what: &str) -> String {
        match self.rest.chars().take(20).collect::<String>() {
            place if place.is_empty() => format!("{what} is missing at the end"),
            place => format!("{what} is missing before \"{place}\""),
        }
    }
}
