//! Reading a table's columns and keys from `information_schema`.

use arrow_schema::{DataType, Field};
use tailrace_core::{ErrorKind, Result};

use super::MySql;
use crate::dialect::Dialect;
use crate::name::{Name, Part};
use crate::session::Session;
use crate::table::{Column, Table, json, text, time, timestamp};

/// MariaDB shows a default of null as the word, and MySQL as a null.
const COLUMNS: &str = "
    SELECT column_name, data_type, column_type, character_maximum_length, numeric_precision, numeric_scale,
           is_nullable = 'YES', coalesce(column_default, 'NULL') <> 'NULL' OR extra LIKE '%auto_increment%'
    FROM information_schema.columns WHERE coalesce(generation_expression, '') = '' AND";

pub fn table(session: &mut dyn Session, name: &Name) -> Result<Option<Table>> {
    let doing = format!("cannot describe {name}");
    let schema = name.schema.as_ref().map_or("DATABASE()".into(), |schema| MySql.literal(&schema.text));
    let is = format!("table_schema = {schema} AND table_name = {}", MySql.literal(&name.table.text));
    let sql = format!(
        "SELECT table_schema, table_name, transactions FROM information_schema.tables t \
         LEFT JOIN information_schema.engines e ON e.engine = t.engine WHERE {is}"
    );
    let found = session.query(&doing, &sql)?;
    let Some([schema, table, transactions]) = found.first().map(Vec::as_slice) else { return Ok(None) };
    if transactions != "YES" {
        let advice = "a failed write could not be undone; use a table with ENGINE=InnoDB";
        return Err(
            ErrorKind::Configuration.retry(format!("{name} is not a table with transactions, so {advice}"))
        );
    }
    let columns = session.query(&doing, &format!("{COLUMNS} {is} ORDER BY ordinal_position"))?;
    let sql = format!(
        "SELECT index_name, column_name FROM information_schema.statistics WHERE non_unique = 0 AND {is} \
         ORDER BY index_name <> 'PRIMARY', index_name, seq_in_index"
    );
    let keys = session.query(&doing, &sql)?;
    let part = |text: &String| Part { text: text.clone(), is_quoted: false };
    let name = Name { schema: Some(part(schema)), table: part(table) };
    Ok(Some(Table::new(name, &MySql, columns.iter().filter_map(|row| column(row)).collect(), &keys)))
}

/// Any type that is not named here goes as text, which the server checks.
fn column(row: &[String]) -> Option<Column> {
    let [name, kind, full_kind, chars, digits, scale, is_nullable, has_default] = row else { return None };
    let of = |kind| Field::new(name, kind, true);
    let time_digits = full_kind.split(['(', ')']).nth(1).and_then(|digits| digits.parse().ok()).unwrap_or(0);
    let field = match (kind.as_str(), digits.parse(), scale.parse()) {
        _ if matches!(full_kind.as_str(), "tinyint(1)" | "bit(1)") => of(DataType::Boolean),
        ("bigint", ..) if full_kind.contains("unsigned") => of(DataType::UInt64),
        ("bit", ..) => of(DataType::UInt64),
        ("tinyint" | "smallint" | "mediumint" | "int" | "bigint", ..) => of(DataType::Int64),
        ("float" | "double", ..) => of(DataType::Float64),
        ("decimal", Ok(digits @ ..=38), Ok(scale)) => of(DataType::Decimal128(digits, scale)),
        ("date", ..) => of(DataType::Date32),
        ("datetime" | "timestamp", ..) => timestamp(name, kind == "timestamp", time_digits),
        ("time", ..) => time(name, time_digits),
        (kind, ..) if kind.ends_with("binary") || kind.ends_with("blob") => of(DataType::Binary),
        ("json", ..) => json(name),
        // Even a strict server cuts trailing spaces that do not fit.
        ("char" | "varchar", ..) => text(name, chars.parse().ok()),
        _ => text(name, None),
    };
    Some(Column::new(field, is_nullable == "1", has_default == "1"))
}
