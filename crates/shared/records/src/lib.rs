//! The records of CSV and JSON files, as JSON events.
//!
//! A source gives a [`Deserializer`] the text after its position, and the [`Progress`] that it has stored with that
//! position. It gets back a [`Step`], or word that more text is needed. Nothing else is kept between calls.
//!
//! A replay must find the same events, however much the file has grown. So a record's event depends only on the
//! progress and on the text up to the point that settles it. The one exception is the survey of a CSV file, which
//! goes by all the rows that are there. It is therefore a step of its own, without records, and the source stores
//! what it has found before any event goes by that.

mod csv;
mod deserializer;
mod json;
mod progress;
mod sample;
mod step;
#[cfg(test)]
mod tests;

pub use deserializer::{Choices, Deserializer, START_BYTES};
pub use progress::Progress;
pub use sample::{CsvSample, looks_like_json, sample_csv};
pub use step::{Awaited, Fault, Outcome, Record, Step, Stop};
