//! What the channel keeps for a sink in the journal.
//!
//! It rides in the sink's own state under reserved keys, so it changes with the sink's commit or not
//! at all. Sinks never see those keys.

use serde::{Deserialize, Serialize};
use tailrace_core::Result;
use tailrace_core::channel::SinkRecord;
use tailrace_core::sink::{Changes, Span};
use tailrace_core::stored::Stored;

use crate::reader::{Offsets, Partition};

const RESERVED: char = '\0';
/// What the last intent took.
const TAKEN: &str = "\0taken";
/// Its [`SpanEvents`].
const EVENTS: &str = "\0events";

/// Parts of the partitions of one topic, in the order in which they were taken.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Taken {
    pub topic: String,
    pub id: u128,
    pub spans: Vec<Span>,
    /// Stored apart, as [`SpanEvents`].
    #[serde(skip)]
    pub events: Vec<u64>,
}

/// How many events each span held. Offsets cannot tell, since transaction markers have them too.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
struct SpanEvents(Vec<u64>);

impl Stored for SpanEvents {
    const NAME: &'static str = "Kafka channel event counts";
    const VERSION: u8 = 1;
}

impl Stored for Taken {
    const NAME: &'static str = "Kafka channel take";
    const VERSION: u8 = 1;
}

/// The offset after what a sink has committed of a partition.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Delivered(u64);

impl Stored for Delivered {
    const NAME: &'static str = "Kafka channel offset";
    const VERSION: u8 = 1;
}

impl Taken {
    pub fn partition(&self, span: &Span) -> Partition {
        Partition { topic: self.topic.clone(), id: self.id, number: span.partition as i32 }
    }

    pub fn ends(&self) -> Offsets {
        self.spans.iter().map(|span| (self.partition(span), span.end)).collect()
    }

    /// What an intent for these events changes.
    pub fn changes(&self, group: &str) -> Result<Changes> {
        let mut changes = Changes::from([(TAKEN.to_owned(), Some(self.to_bytes()?))]);
        changes.insert(EVENTS.to_owned(), Some(SpanEvents(self.events.clone()).to_bytes()?));
        for (partition, end) in self.ends() {
            changes.insert(
                format!("{RESERVED}{group}/{}", partition.stream()),
                Some(Delivered(end).to_bytes()?),
            );
        }
        Ok(changes)
    }

    /// What a sink's open intent took.
    pub fn intended(record: &SinkRecord) -> Result<Option<Self>> {
        let stored = |key: &str| record.open.as_ref()?.1.prepared.changes.get(key)?.as_deref();
        let Some(taken) = stored(TAKEN).map(Self::from_bytes).transpose()? else { return Ok(None) };
        let events = stored(EVENTS).map(SpanEvents::from_bytes).transpose()?;
        Ok(Some(Self { events: events.map_or_else(Vec::new, |events| events.0), ..taken }))
    }
}

/// How far this agent's sinks have committed, as members of `group`.
pub fn delivered<'a>(records: impl Iterator<Item = &'a SinkRecord>, group: &str) -> Result<Offsets> {
    let (mut offsets, prefix) = (Offsets::new(), format!("{RESERVED}{group}/"));
    for (key, value) in records.flat_map(|record| &record.state) {
        if let Some(partition) = key.strip_prefix(&prefix).and_then(Partition::of_stream) {
            let offset = offsets.entry(partition).or_default();
            *offset = Delivered::from_bytes(value)?.0.max(*offset);
        }
    }
    Ok(offsets)
}

/// Makes a record what its sink expects: without the reserved keys, and with its intent's spans.
pub fn reveal(record: &mut SinkRecord) {
    let taken = Taken::intended(record).ok().flatten();
    record.state.retain(|key, _| !key.starts_with(RESERVED));
    if let (Some((checkpoint, proposal)), Some(taken)) = (&mut record.open, taken) {
        checkpoint.spans = taken.spans;
        proposal.prepared.changes.retain(|key, _| !key.starts_with(RESERVED));
    }
}

#[test]
fn version_1_is_read() {
    let spans = vec![Span { partition: 2, start: 3, end: 4 }];
    let taken = Taken { topic: "t".into(), id: 9, spans, events: Vec::new() };
    assert_eq!(SpanEvents::from_bytes(b"\x01\x02\x07\x01"), Ok(SpanEvents(vec![7, 1])));
    assert_eq!(Taken::from_bytes(b"\x01\x01t\x09\x01\x02\x03\x04"), Ok(taken));
    assert_eq!(Delivered::from_bytes(b"\x01\xac\x02"), Ok(Delivered(300)));
}
