//! What the table remembers of its writers, as JSON in its properties.
//!
//! Every change to these comes with a snapshot, so a commit that requires an unmoved main branch is a
//! compare-and-swap on them in every catalog.

use std::cmp::Ordering;

use iceberg::spec::TableMetadata;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tailrace_core::stored::Stored;
use tailrace_core::{Context, ErrorKind, Result};

const VERSION: u32 = 1;
const WRITER: &str = "tailrace.writer.";
const OFFSET: &str = "tailrace.offset.";

/// What a sink remembers of its last commit to one table.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marker {
    /// The table's UUID.
    pub(crate) table: u128,
    /// How many commits the sink has made to the table. Checkpoint numbers would not do, as a
    /// checkpoint need not touch every table.
    pub(crate) turn: u64,
    /// The id of the last one's snapshot, which tells two copies of a channel apart.
    pub(crate) snapshot: i64,
}

/// Only the markers of one table are earlier or later than each other.
impl PartialOrd for Marker {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self.table == other.table).then(|| (self.turn, self.snapshot).cmp(&(other.turn, other.snapshot)))
    }
}

impl Stored for Marker {
    const NAME: &'static str = "Iceberg commit marker";
    const VERSION: u8 = 1;
}

/// The last commit of one sink on one channel.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// The sink's name.
    pub sink: String,
    /// The name of its host.
    pub host: String,
    /// How many commits it has made to the table.
    pub turn: u64,
    /// The number of the checkpoint.
    pub checkpoint: u64,
    /// The id of the snapshot.
    pub snapshot: i64,
    /// When, in milliseconds since 1970.
    pub at: i64,
    /// Whether it offers to do the table's upkeep.
    pub upkeep: bool,
}

/// How far a partition of a shared channel has been delivered.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Offset {
    pub offset: u64,
    /// Drawn by the latest claim.
    pub owner: i64,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    value: T,
}

/// What stands for a sink on a channel in property keys and file names.
pub(crate) fn writer_id(channel_id: u128, sink: &str) -> u64 {
    xxhash_rust::xxh3::xxh3_64(&[&channel_id.to_le_bytes(), sink.as_bytes()].concat())
}

pub(crate) fn writer_key(writer: u64) -> String {
    format!("{WRITER}{writer:016x}")
}

pub(crate) fn offset_key(log: &str, partition: u32) -> String {
    format!("{OFFSET}{log}.{partition}")
}

/// The marker that `writer` should be holding.
pub(crate) fn marker(table: &TableMetadata, writer: u64) -> Result<Marker> {
    let progress = read::<Progress>(table, &writer_key(writer))?;
    let (turn, snapshot) = progress.map_or((0, 0), |progress| (progress.turn, progress.snapshot));
    Ok(Marker { table: table.uuid().as_u128(), turn, snapshot })
}

/// Every writer that has ever committed.
pub(crate) fn writers(table: &TableMetadata) -> Result<Vec<(u64, Progress)>> {
    let mut writers = Vec::new();
    for (key, text) in table.properties() {
        if let Some(writer) = key.strip_prefix(WRITER).and_then(|id| u64::from_str_radix(id, 16).ok()) {
            writers.push((writer, decode(key, text)?));
        }
    }
    writers.sort_by_key(|(writer, _)| *writer);
    Ok(writers)
}

/// Every offset, by log and partition.
pub(crate) fn offsets(table: &TableMetadata) -> impl Iterator<Item = Result<(String, u64)>> {
    table.properties().iter().filter_map(|(key, text)| {
        let name = key.strip_prefix(OFFSET)?;
        Some(decode(key, text).map(|stored: Offset| (name.to_owned(), stored.offset)))
    })
}

pub(crate) fn read<T: DeserializeOwned>(table: &TableMetadata, key: &str) -> Result<Option<T>> {
    table.properties().get(key).map(|text| decode(key, text)).transpose()
}

pub(crate) fn encode(value: impl Serialize) -> Result<String> {
    serde_json::to_string(&Versioned { version: VERSION, value }).context(|| "cannot encode a table property")
}

fn decode<T: DeserializeOwned>(key: &str, text: &str) -> Result<T> {
    #[derive(Deserialize)]
    struct Anything {}
    let unreadable = |cause| {
        ErrorKind::Damage.fatal(format!(
            "its property {key} is unreadable: {cause}; put back the value from an earlier metadata file"
        ))
    };
    match serde_json::from_str::<Versioned<Anything>>(text).map_err(unreadable)?.version {
        VERSION => serde_json::from_str(text).map_err(unreadable),
        version => Err(ErrorKind::LaterRelease.fatal(format!(
            "its property {key} has format version {version} and this build reads version {VERSION}; \
             run the Tailrace release that wrote it, or a later one"
        ))),
    }
}

#[test]
fn released_values_are_read_and_newer_ones_refused() {
    let text =
        r#"{"version":1,"sink":"k","host":"h","turn":2,"checkpoint":3,"snapshot":4,"at":5,"upkeep":true}"#;
    assert_eq!(encode(decode::<Progress>("p", text).unwrap()).unwrap(), text);
    assert_eq!(decode("p", r#"{"version":1,"offset":7,"owner":8}"#), Ok(Offset { offset: 7, owner: 8 }));
    assert!(decode::<Offset>("p", r#"{"version":2}"#).unwrap_err().to_string().contains("format version 2"));
    assert_eq!(Marker::from_bytes(b"\x01\x09\x02\x08"), Ok(Marker { table: 9, turn: 2, snapshot: 4 }));
    assert_eq!(writer_key(writer_id(1, "k")), "tailrace.writer.8a4565bc28df2db6");
}
