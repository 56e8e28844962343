//! Hive's types, as the metastore spells them: `map<string,struct<at:timestamp>>`.

use std::sync::Arc;

use arrow_schema::{DataType, Field, TimeUnit};
use tailrace_formats::ColumnarType;
use tailrace_rows::MAX_CHARS;

const DEPTH_MAX: usize = 32;

/// The column of this name and type in files of `file_type`, if rows can fill it.
pub(super) fn field(name: &str, kind: &str, file_type: ColumnarType) -> Option<Field> {
    nested(name, kind, file_type, 0)
}

fn nested(name: &str, kind: &str, file_type: ColumnarType, depth: usize) -> Option<Field> {
    let kind = kind.trim();
    let (word, inside) = match kind.split_once(['<', '(']) {
        Some(_) if depth >= DEPTH_MAX => return None,
        Some((word, rest)) => (word.trim(), parts(rest.strip_suffix(['>', ')'])?)),
        None => (kind, Vec::new()),
    };
    let inner = |name: &str, kind: &str| nested(name, kind, file_type, depth + 1);
    let data_type = match (word.to_ascii_lowercase().as_str(), &inside[..]) {
        ("boolean", []) => DataType::Boolean,
        ("tinyint", []) => DataType::Int8,
        ("smallint", []) => DataType::Int16,
        ("int", []) => DataType::Int32,
        ("bigint", []) => DataType::Int64,
        ("float", []) => DataType::Float32,
        ("double", []) => DataType::Float64,
        ("string", []) => DataType::Utf8,
        ("binary", []) => DataType::Binary,
        ("date", []) => DataType::Date32,
        // Hive and Spark take Parquet's timestamps for instants, and ORC's for wall-clock times.
        ("timestamp", []) => {
            let zone = (file_type == ColumnarType::Parquet).then(|| "+00:00".into());
            DataType::Timestamp(TimeUnit::Microsecond, zone)
        }
        ("char" | "varchar", [chars]) => {
            let limit = [(MAX_CHARS.to_owned(), chars.parse::<u32>().ok()?.to_string())];
            return Some(Field::new(name, DataType::Utf8, true).with_metadata(limit.into()));
        }
        ("decimal", []) => DataType::Decimal128(10, 0),
        ("decimal", [precision, scale]) => {
            let precision = precision.parse().ok().filter(|digits| (1..=38).contains(digits))?;
            let scale = scale.parse::<u8>().ok().filter(|places| *places <= precision)?;
            DataType::Decimal128(precision, scale.cast_signed())
        }
        ("array", [item]) => DataType::List(Arc::new(inner("element", item)?)),
        ("map", [key, value]) => {
            let pair = vec![inner("key", key)?.with_nullable(false), inner("value", value)?];
            DataType::Map(Arc::new(Field::new_struct("key_value", pair, false)), false)
        }
        ("struct", members @ [_, ..]) => {
            let member = |text: &&str| {
                let (name, kind) = text.split_once(':')?;
                inner(name.trim().trim_matches('`'), kind)
            };
            DataType::Struct(members.iter().map(member).collect::<Option<Vec<_>>>()?.into())
        }
        _ => return None,
    };
    Some(Field::new(name, data_type, true))
}

/// What stands between the commas that are not inside brackets.
fn parts(text: &str) -> Vec<&str> {
    let mut depth = 0;
    let is_separator = |c: char| {
        depth += i32::from(matches!(c, '<' | '(')) - i32::from(matches!(c, '>' | ')'));
        c == ',' && depth == 0
    };
    text.split(is_separator).map(str::trim).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_nested_types_and_refuses_those_that_rows_lack() {
        let read = |kind: &str| field("c", kind, ColumnarType::Parquet);
        let stated = "c map<string, struct<at timestamptz, prices list<decimal(9,2)>>>";
        assert_eq!(
            read("map<string,struct<at:timestamp,prices:array<decimal(9,2)>>>").as_ref(),
            Some(tailrace_rows::parse_schema(stated).unwrap().field(0))
        );
        let deep = "array<".repeat(1000) + "int" + &">".repeat(1000);
        for kind in
            ["uniontype<int,string>", "timestamp with local time zone", "decimal(39,0)", "struct<>", &deep]
        {
            assert_eq!(read(kind), None, "{kind}");
        }
    }
}
