//! Reading a table's columns and keys from PostgreSQL's catalog.

use arrow_schema::{DataType, Field};
use tailrace_core::{ErrorKind, Result};

use super::Postgres;
use crate::dialect::Dialect;
use crate::name::Name;
use crate::session::Session;
use crate::table::{Column, Table, json, text, time, timestamp};

/// The columns that can be written, with a domain's or an array's underlying type.
const COLUMNS: &str = "
    SELECT a.attname, coalesce(item.typname, base.typname), item.oid IS NOT NULL,
           CASE WHEN own.typtype = 'd' THEN own.typtypmod ELSE a.atttypmod END,
           a.attnotnull, a.atthasdef OR a.attidentity <> '' OR own.typdefault IS NOT NULL
    FROM pg_attribute a
    JOIN pg_type own ON own.oid = a.atttypid
    JOIN pg_type base ON base.oid = CASE WHEN own.typtype = 'd' THEN own.typbasetype ELSE own.oid END
    LEFT JOIN pg_type item ON item.oid = base.typelem AND base.typcategory = 'A'
    WHERE a.attnum > 0 AND NOT a.attisdropped AND a.attgenerated = '' AND a.attidentity <> 'a' AND a.attrelid =";

/// The unique keys that ON CONFLICT can use.
const KEYS: &str = "
    SELECT i.indexrelid, a.attname FROM pg_index i
    JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = ANY (i.indkey[0:i.indnkeyatts - 1])
    WHERE i.indisunique AND i.indimmediate AND i.indisvalid AND i.indpred IS NULL AND i.indexprs IS NULL AND i.indrelid =";

pub fn table(session: &mut dyn Session, name: &Name) -> Result<Option<Table>> {
    let doing = format!("cannot describe {name}");
    let sql = format!(
        "SELECT c.oid, c.relnamespace::regnamespace || '.' || quote_ident(c.relname), c.relkind, c.relpersistence \
         FROM pg_class c WHERE c.oid = to_regclass({})",
        Postgres.literal(&Postgres.spell(name))
    );
    let found = session.query(&doing, &sql)?;
    let Some([oid, full_name, kind, persistence]) = found.first().map(Vec::as_slice) else { return Ok(None) };
    if !matches!(kind.as_str(), "r" | "p") {
        return Err(ErrorKind::Configuration
            .retry(format!("{full_name} is not a plain or partitioned table; name one that is")));
    }
    if persistence == "u" {
        tracing::warn!("{full_name} is unlogged, so a crash of the server will empty it");
    }
    let columns = session.query(&doing, &format!("{COLUMNS} {oid} ORDER BY a.attnum"))?;
    let keys = session.query(&doing, &format!("{KEYS} {oid} ORDER BY NOT i.indisprimary, 1, a.attnum"))?;
    let name = Name::parse(full_name).map_err(|why| ErrorKind::Configuration.retry(why))?;
    Ok(Some(Table::new(name, &Postgres, columns.iter().filter_map(|row| column(row)).collect(), &keys)))
}

fn column(row: &[String]) -> Option<Column> {
    let [name, kind, is_array, modifier, is_required, has_default] = row else { return None };
    // A column without a modifier has -1.
    let mut field = field(name, kind, modifier.parse().ok());
    if is_array == "t" {
        field = Field::new_list(name, field.with_name("element"), true);
    }
    Some(Column::new(field, is_required != "t", has_default == "t"))
}

/// Any type that is not named here goes as text, which the server checks.
fn field(name: &str, kind: &str, stored: Option<u32>) -> Field {
    // The modifier of a number or a string is stored with 4 added, and that of a time as it is.
    let modifier = stored.and_then(|stored| stored.checked_sub(4));
    let kind = match (kind, modifier.map(|both| (both >> 16, both & 0xffff))) {
        ("bool", _) => DataType::Boolean,
        ("int2", _) => DataType::Int16,
        ("int4", _) => DataType::Int32,
        ("int8", _) => DataType::Int64,
        ("float4", _) => DataType::Float32,
        ("float8", _) => DataType::Float64,
        ("numeric", Some((digits @ ..=38, scale))) if scale <= digits => {
            DataType::Decimal128(digits as u8, scale as i8)
        }
        ("date", _) => DataType::Date32,
        ("timestamp" | "timestamptz", _) => {
            return timestamp(name, kind == "timestamptz", stored.unwrap_or(6));
        }
        ("time" | "timetz", _) => return time(name, stored.unwrap_or(6)),
        ("bytea", _) => DataType::Binary,
        ("json" | "jsonb", _) => return json(name),
        ("varchar" | "bpchar", _) => return text(name, modifier),
        _ => DataType::Utf8,
    };
    Field::new(name, kind, true)
}
