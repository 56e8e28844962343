//! Giving a stream its turn, and making the puts that carry events and cursors to the channels.

use std::time::Duration;

use tailrace_core::source::{Cursor, Positions, Progress, Put};
use tailrace_core::stored::Stored;
use tailrace_core::{Origin, Result};

use super::Taildir;
use crate::taildir::joins::Join;
use crate::taildir::reading::{self, Events, Turn, TurnContext};
use crate::taildir::reconcile::RETRY;
use crate::taildir::state::{Start, StreamId, stream_name};
use crate::taildir::stream::TurnEnd;
use crate::writers::Writers;

impl Taildir {
    pub(super) fn turn(&mut self, id: StreamId, now: Duration) -> Result<Option<Put>> {
        let join = self.table.join_of(id);
        let earlier =
            if self.config.framing.structured.is_some() { self.table.progress_before(id) } else { None };
        let Some(stream) = self.table.streams.get_mut(&id) else { return Ok(None) };
        let finishing = self.context.until_idle || self.rescue.is_some();
        let (config, tally) = (&*self.config, &self.context.tally);
        let context = TurnContext { config, tally, now, finishing, join, earlier: earlier.as_ref() };
        let unread = stream.unread_bytes();
        let turn = reading::turn(stream, context);
        self.table.backlog_bytes = (self.table.backlog_bytes + stream.unread_bytes()).saturating_sub(unread);
        // Events carry their cursor with them.
        if stream.take_edited() && !matches!(turn, Turn::Events(_)) {
            self.table.unsaved.insert(id);
        }
        self.keep_or_close(id, now);
        self.alarms.remove(&id);
        match turn {
            Turn::Events(events) => return self.events(id, *events).map(Some),
            Turn::Moved => self.table.enqueue(id),
            Turn::Waiting(due) => {
                self.alarms.extend(due.map(|due| (id, due)));
                // The next generation has bytes, so this one has ended.
                if matches!(join, Join::Begun { .. }) {
                    self.table.end_join(id, Vec::new());
                }
            }
            Turn::AtHole(due) => drop(self.alarms.insert(id, due)),
            Turn::Behind => self.table.enqueue(*self.table.joins.earlier.get(&id).unwrap_or(&id)),
            Turn::Carry(rest) => self.table.end_join(id, rest),
            Turn::Replaced => self.suspect(id, now),
            Turn::Failed => {
                self.alarms.insert(id, now + RETRY);
                // A file that cannot be read must not hold up the next generation.
                self.table.end_join(id, Vec::new());
            }
        }
        Ok(None)
    }

    /// Decides after a turn whether the stream keeps its descriptor, and its decoder.
    fn keep_or_close(&mut self, id: StreamId, now: Duration) {
        if self.table.unpacking == Some(id) {
            self.table.unpacking = None;
        }
        let Some(stream) = self.table.streams.get_mut(&id) else { return };
        let Some(content) = &stream.content else { return self.table.close(id) };
        let is_drained = stream.unread_bytes() == 0;
        // Nothing can add to a deleted file without a writer. One may have done so just before it left, so the
        // file is measured after the kernel has been asked.
        let is_deleted = stream.is_missing() && content.is_deleted();
        if is_drained && is_deleted && content.writers() == Writers::No && stream.is_open_and_unwritten() {
            return self.suspect(id, now);
        }
        if content.is_compressed() {
            if is_drained && !stream.is_missing() {
                return self.table.close(id);
            } else if !is_drained && stream.last_turn() == TurnEnd::Advanced {
                self.table.unpacking = Some(id);
            } else if let Some(content) = &mut stream.content {
                content.drop_decoder();
            }
        }
        self.table.note_open(id);
    }

    /// The put for what a turn has read.
    fn events(&mut self, id: StreamId, Events { mut batch, before }: Events) -> Result<Put> {
        let Some(stream) = self.table.streams.get(&id) else { return Ok(Put::default()) };
        let name = stream_name(id);
        let group = stream.group.and_then(|group| self.config.groups.get(group));
        for (header, value) in group.iter().flat_map(|group| &group.headers) {
            batch.common_header(header, value);
        }
        if let Some(header) = &self.config.file_header {
            batch.common_header(header, &stream.state.label.to_string_lossy());
        }
        batch.origin(Origin {
            id_prefix: format!("{}:{name}", self.context.host.name()),
            offset_header: self.config.offset_header.clone(),
            id_header: self.config.id_header.clone(),
        });
        self.receipt += 1;
        let mut put = Put { batch: batch.finish(), receipt: Some(self.receipt), ..Put::default() };
        if let Some((position, state)) = before {
            put.cursors.push((name.clone(), state.cursor(position)?));
        }
        let end = stream.state.cursor(stream.position)?;
        put.progress = Some(Progress { stream: name, positions: Positions::Offsets, end });
        self.in_flight.push((id, stream.position..stream.state.length));
        self.positions.note(self.receipt, id, Some(stream));
        if stream.unread_bytes() > 0 {
            self.table.enqueue(id);
        } else if let Some(&later) = self.table.joins.later.get(&id) {
            // It asks this stream for its end if it has bytes.
            self.table.enqueue(later);
        }
        Ok(put)
    }

    /// The put that announces, updates and retires streams.
    pub(super) fn changes(&mut self) -> Result<Put> {
        let is_first = self.receipt == 0;
        self.receipt += 1;
        let mut put = Put { receipt: Some(self.receipt), ..Put::default() };
        // Each retirement may have moved the horizon.
        if is_first || !self.table.retired.is_empty() {
            let start = Cursor { position: 0, state: self.table.start.to_bytes()? };
            put.cursors.push((Start::STREAM.into(), start));
        }
        if is_first {
            for (id, stream) in &self.table.streams {
                self.positions.note(self.receipt, *id, Some(stream));
            }
        }
        let unsaved = std::mem::take(&mut self.table.unsaved);
        for (id, stream) in self.table.among(&unsaved) {
            put.cursors.push((stream_name(id), stream.state.cursor(stream.position)?));
            self.in_flight.push((id, stream.position..stream.state.length));
            self.positions.note(self.receipt, id, Some(stream));
        }
        for id in self.table.retired.drain(..) {
            put.retired.push(stream_name(id));
            self.positions.note(self.receipt, id, None);
            self.table.retiring.insert(id, Some(self.receipt));
        }
        Ok(put)
    }

    pub(super) fn note_last_put_stored(&mut self) {
        for (id, stored) in self.in_flight.drain(..) {
            if let Some(stream) = self.table.streams.get_mut(&id) {
                stream.stored = stored;
            }
        }
    }
}
