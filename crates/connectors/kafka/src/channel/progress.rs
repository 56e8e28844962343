//! How far a sink has got in the topic, as the journal keeps it.
//!
//! It rides in the sink's own state under reserved keys, so it changes with the sink's commit or not
//! at all. Sinks never see those keys.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tailrace_core::Result;
use tailrace_core::channel::SinkRecord;
use tailrace_core::sink::{Changes, Span};
use tailrace_core::stored::Stored;

use crate::reader::{Notes, Partition, Position, Positions, Run, raise};

const RESERVED: char = '\0';
/// What the last intent took.
const TAKEN: &str = "\0taken";
/// Its [`SpanEvents`].
const EVENTS: &str = "\0events";
/// The sink's [`FirstStart`].
const FIRST_START: &str = "\0first start";
/// Follows the key of a partition's position in that of its [`Noted`].
const NOTE: &str = ":note";

/// Parts of the partitions of one topic, in the order in which they were taken.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Taken {
    pub topic: String,
    pub id: u128,
    pub spans: Vec<Span>,
    /// Stored apart, as [`SpanEvents`].
    #[serde(skip)]
    pub events: Vec<u64>,
    /// Where each partition's last span ends. Stored apart, under a key for each that stays once it has committed.
    #[serde(skip)]
    pub ends: Positions,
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

/// A copy of the note that went to the group with a position, for when the group has lost it.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Noted {
    pub position: Position,
    pub note: String,
}

impl Stored for Noted {
    const NAME: &'static str = "Kafka channel note";
    const VERSION: u8 = 1;
}

/// When a sink first set out to read for a group that starts at `latest`.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
struct FirstStart {
    group: String,
    unix_millis: i64,
}

impl Stored for FirstStart {
    const NAME: &'static str = "Kafka channel first start";
    const VERSION: u8 = 1;
}

/// What this agent's sinks have stored of each partition, each time the latest.
#[derive(Default)]
pub struct Known {
    pub positions: Positions,
    pub notes: BTreeMap<Partition, Noted>,
}

impl Taken {
    /// Adds a take. One that goes on in the last span's partition lengthens that span.
    pub fn add(&mut self, Run { partition, events, end }: &Run, span: Span) {
        (self.topic, self.id) = (partition.topic.clone(), partition.id);
        self.ends.insert(partition.clone(), *end);
        let events = events.len() as u64;
        if let (Some(last), Some(count)) = (self.spans.last_mut(), self.events.last_mut())
            && last.partition == span.partition
        {
            last.end = span.end;
            *count += events;
        } else {
            self.spans.push(span);
            self.events.push(events);
        }
    }

    pub fn partition(&self, span: &Span) -> Partition {
        Partition { topic: self.topic.clone(), id: self.id, number: span.partition as i32 }
    }

    /// What an intent for these events changes.
    pub fn changes(&self, group: &str, notes: &Notes) -> Result<Changes> {
        let mut changes = Changes::from([(TAKEN.to_owned(), Some(self.to_bytes()?))]);
        changes.insert(EVENTS.to_owned(), Some(SpanEvents(self.events.clone()).to_bytes()?));
        for (partition, end) in &self.ends {
            let key = format!("{RESERVED}{group}/{}", partition.key());
            if let Some(note) = notes.get(partition).filter(|note| !note.is_empty()) {
                let noted = Noted { position: *end, note: note.clone() };
                changes.insert(format!("{key}{NOTE}"), Some(noted.to_bytes()?));
            }
            changes.insert(key, Some(end.to_bytes()?));
        }
        Ok(changes)
    }

    /// What a sink's open intent took, which is nothing if it has none.
    pub fn intended(record: &SinkRecord) -> Result<Self> {
        let stored = |key: &str| record.open.as_ref()?.1.prepared.changes.get(key)?.as_deref();
        let taken = stored(TAKEN).map(Self::from_bytes).transpose()?.unwrap_or_default();
        let events = stored(EVENTS).map(SpanEvents::from_bytes).transpose()?;
        let mut ends = Positions::new();
        for (key, value) in record.open.iter().flat_map(|(_, proposal)| &proposal.prepared.changes) {
            if let (Some(partition), Some(value)) = (partition_in(key), value) {
                ends.insert(partition, Position::from_bytes(value)?);
            }
        }
        Ok(Self { events: events.map_or_else(Vec::new, |events| events.0), ends, ..taken })
    }
}

/// The partition whose position has this key.
fn partition_in(key: &str) -> Option<Partition> {
    Partition::named_by(key.strip_prefix(RESERVED)?.rsplit('/').next()?)
}

/// Those of an intent's changes that store how far it got in these partitions.
pub fn part_of(changes: &Changes, partitions: &[u32]) -> Changes {
    let mut changes = changes.clone();
    changes.retain(|key, _| {
        let partition = partition_in(key.strip_suffix(NOTE).unwrap_or(key));
        partition.is_some_and(|partition| partitions.contains(&(partition.number as u32)))
    });
    changes
}

/// What this agent's sinks have committed as members of `group`, and no less than `positions`.
pub fn delivered(sinks: &BTreeMap<String, SinkRecord>, group: &str, positions: Positions) -> Result<Known> {
    let (prefix, mut known) = (format!("{RESERVED}{group}/"), Known { positions, ..Known::default() });
    for (key, value) in sinks.values().flat_map(|record| &record.state) {
        let Some(name) = key.strip_prefix(&prefix) else { continue };
        if let Some(partition) = Partition::named_by(name) {
            raise(&mut known.positions, partition, Position::from_bytes(value)?);
        } else if let Some(partition) = name.strip_suffix(NOTE).and_then(Partition::named_by) {
            let noted = Noted::from_bytes(value)?;
            let is_later = |other: &Noted| other.position.later(noted.position) != other.position;
            if known.notes.get(&partition).is_none_or(is_later) {
                known.notes.insert(partition, noted);
            }
        }
    }
    Ok(known)
}

/// When the first of this agent's sinks set out to read for `group`, if one has stored that.
pub fn first_start(sinks: &BTreeMap<String, SinkRecord>, group: &str) -> Result<Option<i64>> {
    let stored = sinks.values().filter_map(|record| record.state.get(FIRST_START));
    let starts: Vec<_> = stored.map(|bytes| FirstStart::from_bytes(bytes)).collect::<Result<_>>()?;
    Ok(starts.iter().filter(|start| start.group == group).map(|start| start.unix_millis).min())
}

/// The changes that store such a time.
pub fn start_at(group: &str, unix_millis: i64) -> Result<Changes> {
    let start = FirstStart { group: group.to_owned(), unix_millis };
    Ok(Changes::from([(FIRST_START.to_owned(), Some(start.to_bytes()?))]))
}

/// A record as its sink expects it: without the reserved keys, and with its intent's spans.
pub fn for_sink(mut record: SinkRecord) -> SinkRecord {
    // An intent that cannot be read is reported when its sink resumes.
    let taken = Taken::intended(&record).unwrap_or_default();
    hide(&mut record.state);
    if let Some((checkpoint, proposal)) = &mut record.open {
        hide(&mut proposal.prepared.changes);
        // The writer's intent has the journal's own spans, and no others.
        checkpoint.spans.extend(taken.spans);
    }
    record
}

/// Removes the reserved keys.
pub fn hide<T>(keys: &mut BTreeMap<String, T>) {
    keys.retain(|key, _| !key.starts_with(RESERVED));
}

#[test]
fn version_1_is_read() {
    let spans = vec![Span { partition: 2, start: 3, end: 4 }];
    let taken = Taken { topic: "t".into(), id: 9, spans, ..Taken::default() };
    assert_eq!(SpanEvents::from_bytes(b"\x01\x02\x07\x01"), Ok(SpanEvents(vec![7, 1])));
    let noted = Noted { position: Position::at(3), note: "a".into() };
    assert_eq!(Noted::from_bytes(b"\x01\x00\x03\x00\x00\x01a"), Ok(noted));
    assert_eq!(
        FirstStart::from_bytes(b"\x01\x01g\x04"),
        Ok(FirstStart { group: "g".into(), unix_millis: 2 })
    );
    assert_eq!(Taken::from_bytes(b"\x01\x01t\x09\x01\x02\x03\x04"), Ok(taken));
}
