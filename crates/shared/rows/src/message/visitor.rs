//! What a decoder tells of a body, value by value.

use jiff::SignedDuration;
use jiff::civil::{Date, DateTime, Time};
use tailrace_core::ErrorKind;
use uuid::Uuid;

use crate::Misfit;

/// How deeply the values of a body may nest.
pub(super) const DEPTH_MAX: usize = 100;
/// Nulls and defaults take no bytes, so a body's length does not bound its values. As JSON they may have this many
/// bytes for each of the body's and [`FREE_BYTES`] more, but never over [`BYTES_MAX`].
const BYTES_PER_BYTE: usize = 256;
const FREE_BYTES: usize = 1 << 20;
const BYTES_MAX: usize = 256 << 20;

pub(super) type Visited = Result<(), Misfit>;

/// A value with no others inside it.
#[derive(Clone, Copy)]
pub(super) enum Scalar<'a> {
    Null,
    Boolean(bool),
    Whole(i128),
    /// A `float` is given as the double that it equals, and so stays the same if its column is widened.
    Float(f64),
    Text(&'a str),
    Bytes(&'a [u8]),
    Uuid(Uuid),
    /// A whole number in big-endian two's complement, divided by ten to the power of `scale`.
    Decimal {
        bytes: &'a [u8],
        scale: i64,
    },
    Date(Date),
    Time(Time),
    /// A time in UTC.
    Instant(DateTime),
    /// A time in no zone.
    Wall(DateTime),
}

/// Takes the values of one body. The decoder holds on to the place that each goes to.
pub(super) trait Visitor {
    /// The place of a value, or of the items of a list.
    type Value;
    /// The place of a record's members.
    type Record;
    /// The place of a map's entries.
    type Map;

    fn scalar(&mut self, to: &mut Self::Value, value: Scalar<'_>) -> Visited;

    fn record(
        &mut self,
        to: &mut Self::Value,
        members: impl FnOnce(&mut Self, &mut Self::Record) -> Visited,
    ) -> Visited;

    fn member<'p>(&mut self, record: &'p mut Self::Record, name: &str)
    -> Result<&'p mut Self::Value, Misfit>;

    fn list(
        &mut self,
        to: &mut Self::Value,
        items: impl FnOnce(&mut Self, &mut Self::Value) -> Visited,
    ) -> Visited;

    /// To be called before each item of a list.
    fn next_item(&mut self);

    fn map(
        &mut self,
        to: &mut Self::Value,
        entries: impl FnOnce(&mut Self, &mut Self::Map) -> Visited,
    ) -> Visited;

    fn entry<'p>(&mut self, map: &'p mut Self::Map, key: &str) -> Result<&'p mut Self::Value, Misfit>;

    /// No less than the length of the values so far as JSON.
    fn json_bytes(&self) -> usize;

    /// To be asked before each value, which lies inside `depth` others in a body of `body_bytes`.
    #[inline]
    fn admit(&self, depth: usize, body_bytes: usize) -> Visited {
        if depth > DEPTH_MAX {
            return Err(Misfit::too_large("nests more than 100 deep"));
        }
        let bytes_max = body_bytes.saturating_mul(BYTES_PER_BYTE).saturating_add(FREE_BYTES).min(BYTES_MAX);
        if self.json_bytes() > bytes_max {
            return Err(Misfit::too_large("unfolds to over 256 times its size, or to over 256 MiB"));
        }
        Ok(())
    }
}

/// The time so many nanoseconds after the start of 1970.
pub(super) fn after_1970(nanos: i128) -> Result<DateTime, Misfit> {
    let time = SignedDuration::try_from_nanos_i128(nanos)
        .and_then(|duration| DateTime::constant(1970, 1, 1, 0, 0, 0, 0).checked_add(duration).ok());
    let out_of_range =
        || Misfit::unparsed("is a time outside the years 1 to 9999").of_kind(ErrorKind::Timestamp);
    time.filter(|time| time.year() > 0).ok_or_else(out_of_range)
}
