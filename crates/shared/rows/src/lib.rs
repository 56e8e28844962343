//! From events to typed rows, for every sink that writes a table. See `docs/rows.md`.
//!
//! A [`Mapping`] holds the keys, and [`Rows`] fills Arrow columns from events in one pass over each body.
//! A body that does not fit as it is gets a second, slower pass (`place`), which also finds the columns that a
//! table lacks (`infer`). The lines of a log (`line`), Avro and protobuf (`message`) go straight to the columns
//! too, and are written as JSON only if they do not fit as they are.
//!
//! ```
//! use tailrace_core::{Batch, settings::Settings};
//! use tailrace_rows::{Mapping, Rows, parse_schema};
//!
//! let mapping = Mapping::declare(&mut Settings::of([("format", "json")]));
//! let mut rows = Rows::new(&mapping, parse_schema("seq long, path string")?.into())?;
//! let batch = Batch::of([r#"{"seq":1,"path":"/"}"#, r#"{"seq":"two"}"#]);
//! let misfits: Vec<_> = batch.iter().filter_map(|event| rows.push(event, 0).err()).collect();
//! assert_eq!(misfits[0].to_string(), r#"field "seq" is not a whole number that its column can hold"#);
//! assert_eq!(rows.finish()?.num_rows(), 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod blank;
mod column;
mod cursor;
mod format;
mod growth;
mod infer;
mod kind;
mod limits;
mod line;
mod mapping;
mod message;
mod misfit;
mod place;
mod preview;
mod reading;
mod rest;
mod rows;
mod scalar;
mod schema;
#[cfg(test)]
mod tests;
mod text;
mod time;
mod zones;

pub use format::Format;
pub use growth::{Grown, Growth};
pub use mapping::Mapping;
pub use misfit::Misfit;
pub use preview::{TablePreviewer, Vet, unreadable};
pub use reading::Unknown;
pub use rows::{Rows, count_column};
pub use schema::parse_schema;
pub use text::{write_json, write_sparse_json, write_text};

/// Field metadata: the most characters that a string column holds.
pub const MAX_CHARS: &str = "tailrace.maxChars";

/// Field metadata, with any value: the string column holds JSON, so a JSON string keeps its quotes.
pub const JSON_TEXT: &str = "tailrace.json";

/// Field metadata: the decimal places of a second that the destination keeps, if fewer than its type has.
/// A string column with it holds times, which the destination reads.
pub const TIME_DIGITS: &str = "tailrace.timeDigits";

/// Field metadata: the column's comment.
pub const DOC: &str = "doc";

/// The comment of a column that the sink inferred, in a table whose other columns it did not.
pub const INFERRED_DOC: &str = "Inferred by Tailrace";

/// The string column that keeps, as JSON, what has no other place in a row.
const REST: &str = "_rest";
