//! The source that feeds a backlog into the channel that replaced Flume's.
//!
//! Each log is a stream and a put's byte offset is its position. Flume opens new logs at every start,
//! so a log that we have seen never grows. Its stream is never retired: the cursor stays at [`DONE`],
//! which is what keeps later starts from importing it again, whatever Flume has done in between.
//!
//! Which events Flume's output already holds is decided once, before a log is announced, and kept in its
//! cursor: the output may look different at the next start.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tailrace_core::flume_takes::FindWritten;
use tailrace_core::source::{Cursor, Poll, Positions, Progress, Put, Source, SourceContext, StreamName};
use tailrace_core::stored::Stored;
use tailrace_core::{BatchBuilder, ErrorKind, Origin, Result, counted};

use crate::folders::Folders;
use crate::log::{Log, Reader};

/// Beyond every offset that Flume can write.
pub(crate) const DONE: u64 = 1 << 32;
const PUT_BYTES: usize = 512 << 10;

pub(crate) struct Backlog {
    context: SourceContext,
    announcements: Vec<(StreamName, Cursor)>,
    /// By the write order of their next event, because logs in several folders are written in turn.
    unread: BTreeMap<(u64, u32), Unread>,
    /// Whether the log has yet to say that the import has ended.
    is_importing: bool,
}

struct Unread {
    log: Log,
    offsets: VecDeque<u32>,
    written: Written,
}

/// The offsets of a log's events that are left out, because Flume's output holds them.
#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Written(pub BTreeSet<u32>);

impl Stored for Written {
    const NAME: &'static str = "Flume import cursor";
    const VERSION: u8 = 1;
}

impl Written {
    fn of(cursor: &Cursor) -> Result<Self> {
        if cursor.state.is_empty() { Ok(Self::default()) } else { Self::from_bytes(&cursor.state) }
    }

    fn cursor(&self, position: u64) -> Result<Cursor> {
        let ahead = Self(self.0.iter().copied().filter(|&offset| u64::from(offset) >= position).collect());
        Ok(Cursor { position, state: if ahead.0.is_empty() { Vec::new() } else { ahead.to_bytes()? } })
    }
}

impl Backlog {
    pub fn open(folders: &Folders, sinks: &[FindWritten], context: SourceContext) -> Result<Self> {
        let logs = folders.logs()?;
        let position = |log: &Log| context.resume.get(&log.identity).map_or(0, |cursor| cursor.position);
        let (mut announcements, mut unread) = (Vec::new(), BTreeMap::new());
        if logs.iter().all(|log| position(log) >= DONE) {
            tracing::info!("Flume's backlog was imported earlier; its log-* files can be deleted");
            return Ok(Self { context, announcements, unread, is_importing: false });
        }
        folders.remember_source_name(&context.name)?;
        let mut held = crate::replay::backlog(&logs, folders.checkpoint.as_deref(), &context.tally)?;
        let is_begun = |log: &&Log| context.resume.contains_key(&log.identity);
        let begun: BTreeSet<_> = logs.iter().filter(is_begun).map(|log| log.id).collect();
        let decided: Vec<_> = held.extract_if(.., |put| begun.contains(&put.log)).collect();
        let found = crate::interrupted::already_written(&logs, &held, sinks, &context)?;
        let mut offsets: BTreeMap<u32, VecDeque<u32>> = BTreeMap::new();
        for pointer in held.into_iter().chain(decided) {
            offsets.entry(pointer.log).or_default().push_back(pointer.offset);
        }
        // Had Flume started meanwhile, what we read could be a mix of two states.
        folders.ensure_flume_is_stopped()?;
        for log in logs {
            let (from, mut offsets) = (position(&log), offsets.remove(&log.id).unwrap_or_default());
            let written = match context.resume.get(&log.identity) {
                Some(cursor) => Written::of(cursor)?,
                None => Written(found.iter().filter(|put| put.log == log.id).map(|put| put.offset).collect()),
            };
            offsets.retain(|offset| u64::from(*offset) >= from && !written.0.contains(offset));
            let position = if offsets.is_empty() { DONE } else { from };
            announcements.push((log.identity.clone(), written.cursor(position)?));
            if let Some(&first) = offsets.front() {
                let order = Reader::open(&log.path)?.record(first.into())?.map_or(0, |put| put.write_order);
                unread.insert((order, log.id), Unread { log, offsets, written });
            }
        }
        for (id, offsets) in offsets {
            tracing::error!(
                kind = ErrorKind::Loss.field(),
                "Flume's checkpoint lists {} in log-{id}, which is in none of the dataDirs; put it \
                 back and restart to import them",
                counted(offsets.len(), "event")
            );
            context.tally.add_loss("events", offsets.len() as u64);
        }
        let events: usize = unread.values().map(|log| log.offsets.len()).sum();
        tracing::info!("importing {} from Flume's file channel", counted(events, "event"));
        Ok(Self { context, announcements, unread, is_importing: true })
    }

    /// Reads from one log until the put is full or another log has an older event.
    fn read(&mut self, Unread { log, mut offsets, written }: Unread) -> Result<Put> {
        let others = self.unread.first_key_value().map_or(u64::MAX, |((order, _), _)| *order);
        let (mut reader, mut builder) = (Reader::open(&log.path)?, BatchBuilder::default());
        let id_prefix = format!("{}:{}", self.context.host.name(), log.identity);
        builder.origin(Origin { id_prefix, ..Origin::default() });
        let mut next = None;
        while let Some(&offset) = offsets.front() {
            let record = reader.record(offset.into())?;
            if let Some(record) = &record
                && !builder.is_empty()
                && (record.write_order > others || builder.size() >= PUT_BYTES)
            {
                next = Some((record.write_order, offset));
                break;
            }
            if !record.is_some_and(|record| record.action.push_to(&mut builder, offset)) {
                tracing::error!(
                    kind = ErrorKind::Damage.field(),
                    "the event at byte {offset} of {} is damaged, and lost",
                    log.path.display()
                );
                self.context.tally.add_loss("events", 1);
            }
            offsets.pop_front();
        }
        let end = written.cursor(next.map_or(DONE, |(_, offset)| offset.into()))?;
        let progress = Progress { stream: log.identity.clone(), positions: Positions::Offsets, end };
        if let Some((order, _)) = next {
            self.unread.insert((order, log.id), Unread { log, offsets, written });
        }
        Ok(Put { progress: Some(progress), ..builder.finish().into() })
    }
}

impl Source for Backlog {
    fn poll(&mut self, _wait: Duration) -> Result<Poll> {
        if !self.announcements.is_empty() {
            return Ok(Poll::Put(Put { cursors: std::mem::take(&mut self.announcements), ..Put::default() }));
        }
        match self.unread.pop_first() {
            Some((_, unread)) => self.read(unread).map(Poll::Put),
            None => {
                // Not at the last read, whose events may wait a long time for room in the channel.
                if std::mem::take(&mut self.is_importing) {
                    tracing::info!("Flume's backlog has been read");
                }
                Ok(Poll::Finished)
            }
        }
    }
}
