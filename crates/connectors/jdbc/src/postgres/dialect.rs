//! PostgreSQL's spelling, and the text format of COPY.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_schema::DataType;
use tailrace_rows::write_text;

use crate::dialect::{Dialect, hex};
use crate::name::Part;

pub struct Postgres;

impl Dialect for Postgres {
    fn quote(&self, name: &str) -> String {
        tailrace_postgres_client::quote(name)
    }

    fn literal(&self, text: &str) -> String {
        format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
    }

    fn stored(&self, part: &Part) -> String {
        if part.is_quoted { part.text.clone() } else { part.text.to_ascii_lowercase() }
    }

    fn encode(&self, columns: &[&ArrayRef], row: usize, out: &mut Vec<u8>) {
        for (at, array) in columns.iter().enumerate() {
            if at > 0 {
                out.push(b'\t');
            }
            match array.data_type() {
                _ if array.is_null(row) => out.extend_from_slice(b"\\N"),
                DataType::Utf8 => escape(array.as_string::<i32>().value(row).as_bytes(), out),
                DataType::Binary | DataType::List(_) => escape(&value(array, row), out),
                _ => write_text(array, row, out),
            }
        }
        out.push(b'\n');
    }

    fn create_markers(&self, table: &str) -> String {
        format!(
            "CREATE TABLE IF NOT EXISTS {table} (name text PRIMARY KEY, epoch bigint NOT NULL, reached bigint NOT NULL)"
        )
    }

    fn keep_existing(&self) -> &'static str {
        "ON CONFLICT DO NOTHING"
    }
}

/// A value as its type's input function reads it.
fn value(array: &ArrayRef, row: usize) -> Vec<u8> {
    let mut out = Vec::new();
    match array.data_type() {
        DataType::Binary => {
            out.extend_from_slice(b"\\x");
            hex(array.as_binary::<i32>().value(row), &mut out);
        }
        DataType::List(_) => {
            let items = array.as_list::<i32>().value(row);
            let items: Vec<_> = (0..items.len()).map(|at| element(&items, at)).collect();
            out = [&b"{"[..], &items.join(&b','), b"}"].concat();
        }
        _ => write_text(array, row, &mut out),
    }
    out
}

fn element(items: &ArrayRef, at: usize) -> Vec<u8> {
    if items.is_null(at) {
        return b"NULL".to_vec();
    }
    let escaped = |byte| matches!(byte, b'"' | b'\\').then_some(b'\\').into_iter().chain([byte]);
    std::iter::once(b'"').chain(value(items, at).into_iter().flat_map(escaped)).chain([b'"']).collect()
}

fn escape(text: &[u8], out: &mut Vec<u8>) {
    // Without an early exit the compiler checks many bytes at a time.
    if !text.iter().fold(false, |found, &byte| found | (byte <= b'\r') | (byte == b'\\')) {
        return out.extend_from_slice(text);
    }
    for &byte in text {
        match byte {
            b'\\' => out.extend_from_slice(b"\\\\"),
            b'\t' => out.extend_from_slice(b"\\t"),
            b'\n' => out.extend_from_slice(b"\\n"),
            b'\r' => out.extend_from_slice(b"\\r"),
            _ => out.push(byte),
        }
    }
}
