//! The sink's side of the commit protocol.
//!
//! Nothing is durable before `commit`. A crash therefore rolls the rows back, `resolve` finds the
//! marker where it was, and the events are taken again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tailrace_core::sink::{
    Checkpoint, Intent, Outcome, Prepared, Recorder, Replay, Sink, SinkContext, State, Urgency,
};
use tailrace_core::stored::Stored;
use tailrace_core::takeover::Claim;
use tailrace_core::{Batch, Error, Result};
use tailrace_rows::Rows;

use crate::Config;
use crate::chunk::Chunk;
use crate::marker::{Held, Markers, Step};
use crate::name::Name;
use crate::sender::{Origins, Sender};
use crate::session::{Dialect, SILENCE_SECONDS};
use crate::table::Table;

/// About how many bytes of events make a chunk. The server is idle for a few round trips between two.
const CHUNK_BYTES: usize = 4 << 20;
/// Each statement is a subtransaction, and over 64 in a transaction slow all of a PostgreSQL server down.
const STATEMENTS_PER_COMMIT: usize = 48;
const PING_EVERY: Duration = Duration::from_secs(SILENCE_SECONDS / 4);
/// The key in the sink's state for its last committed [`Step`].
const LAST_STEP: &str = "marker";

pub struct JdbcSink {
    context: SinkContext,
    exactly_once: bool,
    batch_size: usize,
    dialect: &'static dyn Dialect,
    table: Arc<Table>,
    sender: Sender,
    markers: Markers,
    /// The sink's own marker.
    own: Option<Held>,
    /// The markers of the partitions that it has claimed.
    partitions: BTreeMap<u32, Held>,
    rows: Rows,
    origins: Origins,
    /// The size of the events behind `rows`.
    pending_bytes: usize,
    /// How many statements this checkpoint has.
    statements: usize,
    next_ping: Duration,
}

impl JdbcSink {
    pub fn open(config: &Config, context: SinkContext) -> Result<Self> {
        let server = config.server.as_ref().ok_or(Error::fatal("the sink has no url"))?;
        let (mut session, dialect) = (server.connect()?, server.dialect());
        let place = format!("{server}: table {}", dialect.spell(&config.table));
        let missing = || Error::retry(format!("{place} does not exist; create it, or correct the key table"));
        let mut table = session.describe(&config.table)?.ok_or_else(missing)?;
        session.commit()?;
        let unfit = |why: String| Error::retry(why).within(&place);
        if let Some(key) = &config.upsert {
            table.upsert_on(key).map_err(unfit)?;
        }
        let rows = Rows::new(&config.mapping, table.schema().into()).map_err(unfit)?;
        let schema = config.marker_table.schema.clone().or(table.name.schema.clone());
        let markers = Markers::new(Name { schema, ..config.marker_table.clone() }, dialect);
        if config.exactly_once {
            markers.provide(&mut *session)?;
        }
        let table = Arc::new(table);
        Ok(Self {
            next_ping: context.host.now() + PING_EVERY,
            context,
            exactly_once: config.exactly_once,
            batch_size: config.batch_size,
            dialect,
            sender: Sender::new(session, table.clone(), !config.exactly_once),
            table,
            markers,
            own: None,
            partitions: BTreeMap::new(),
            rows,
            origins: Origins::default(),
            pending_bytes: 0,
            statements: 0,
        })
    }

    fn flush(&mut self, recorder: &mut dyn Recorder) -> Result<()> {
        let origins = std::mem::take(&mut self.origins);
        self.pending_bytes = 0;
        if self.rows.is_empty() {
            return Ok(());
        }
        let chunk = Chunk::encode(&self.rows.finish()?, &self.table, self.dialect);
        self.statements += chunk.statements();
        self.sender.send(chunk, origins, recorder)
    }

    fn own_name(&self) -> String {
        format!("{} channel {:032x} sink {}", self.table.name, self.context.channel_id, self.context.name)
    }

    /// Where each claimed partition ends after `checkpoint`.
    fn ends(&self, checkpoint: &Checkpoint) -> Result<BTreeMap<u32, u64>> {
        let mut ends = BTreeMap::new();
        for span in checkpoint.spans.iter().filter(|_| !self.partitions.is_empty()) {
            let stored = self.partitions.get(&span.partition).map(|held| held.position);
            if ends.insert(span.partition, span.end).or(stored) != Some(span.start) {
                let partition = span.partition;
                return Err(Error::retry(format!(
                    "partition {partition} does not go on from its stored offset"
                )));
            }
        }
        Ok(ends)
    }
}

impl Sink for JdbcSink {
    fn write(&mut self, batch: &Batch, recorder: &mut dyn Recorder) -> Result<()> {
        let (now, mut is_listed) = (self.context.host.unix_millis(), false);
        let event_bytes = batch.size() / batch.len().max(1);
        for (index, event) in batch.iter().enumerate() {
            self.pending_bytes += event_bytes;
            if let Err(misfit) = self.rows.push(event, now) {
                recorder.reject(event, &misfit.to_string());
                continue;
            }
            if !std::mem::replace(&mut is_listed, true) {
                self.origins.batches.push(batch.clone());
            }
            self.origins.rows.push((self.origins.batches.len() - 1, index));
            if self.rows.len() >= self.batch_size || self.pending_bytes >= CHUNK_BYTES {
                self.flush(recorder)?;
                is_listed = false;
            }
        }
        self.rows.report(&self.context.tally);
        Ok(())
    }

    fn poll(&mut self, idle: bool, recorder: &mut dyn Recorder) -> Result<Urgency> {
        if !self.exactly_once && (idle || !self.sender.is_busy()) {
            self.flush(recorder)?;
        }
        if !self.sender.is_busy() {
            self.sender.wait(recorder)?;
            if self.context.host.now() >= self.next_ping {
                self.next_ping = self.context.host.now() + PING_EVERY;
                self.sender.session()?.ping()?;
            }
        }
        let is_full = self.exactly_once && self.statements >= STATEMENTS_PER_COMMIT;
        Ok(if is_full { Urgency::Now } else { Urgency::Normal })
    }

    fn prepare(
        &mut self,
        checkpoint: &Checkpoint,
        _last: bool,
        recorder: &mut dyn Recorder,
    ) -> Result<Prepared> {
        self.flush(recorder)?;
        self.sender.wait(recorder)?;
        let is_empty = std::mem::take(&mut self.statements) == 0 && checkpoint.spans.is_empty();
        if is_empty || !self.exactly_once {
            return Ok(Prepared::default());
        }
        let from = self.own.as_ref().ok_or_else(unheld)?.position;
        let value = Step { from, to: checkpoint.number.max(from + 1) }.to_bytes()?;
        Ok(Prepared { changes: [(LAST_STEP.to_owned(), Some(value.clone()))].into(), value })
    }

    fn commit(&mut self, intent: &Intent) -> Result<()> {
        if intent.prepared.value.is_empty() {
            return Ok(());
        }
        let step = Step::from_bytes(&intent.prepared.value)?;
        if self.own.as_ref().is_some_and(|own| own.position == step.to) {
            return Ok(());
        }
        let ends = self.ends(&intent.checkpoint)?;
        // Until the commit is known to have succeeded, this instance holds no marker.
        let (mut own, session) = (self.own.take().ok_or_else(unheld)?, self.sender.session()?);
        self.markers.advance(session, &mut own, step.to)?;
        for (partition, held) in &mut self.partitions {
            if let Some(&end) = ends.get(partition).filter(|&&end| end != held.position) {
                self.markers.advance(session, held, end)?;
            }
        }
        session.commit()?;
        self.own = Some(own);
        Ok(())
    }

    fn resolve(&mut self, intent: &Intent, _events: &mut dyn Replay) -> Result<Outcome> {
        if intent.prepared.value.is_empty() {
            return Ok(Outcome::Committed);
        }
        let (Step { from, to }, name) = (Step::from_bytes(&intent.prepared.value)?, self.own_name());
        let held = self.markers.retake(self.sender.session()?, &name, [from, to])?;
        Ok(if held.position == to { Outcome::Committed } else { Outcome::Aborted })
    }

    fn recover(&mut self, state: &State, _recorder: &mut dyn Recorder) -> Result<()> {
        if self.exactly_once {
            let (name, session) = (self.own_name(), self.sender.session()?);
            self.own = Some(match state.get(LAST_STEP) {
                Some(last) => self.markers.retake(session, &name, [Step::from_bytes(last)?.to; 2])?,
                None => self.markers.take(session, &name, 0)?,
            });
        }
        Ok(())
    }

    fn claim(&mut self, claim: &Claim) -> Result<u64> {
        if !self.exactly_once {
            return Ok(claim.offset);
        }
        let name = format!("{} log {} partition {}", self.table.name, claim.log, claim.partition);
        let held = self.markers.take(self.sender.session()?, &name, claim.offset)?;
        let offset = held.position;
        self.partitions.insert(claim.partition, held);
        Ok(offset)
    }

    fn disown(&mut self, partition: u32) {
        self.partitions.remove(&partition);
    }
}

fn unheld() -> Error {
    Error::retry("the sink does not hold its marker")
}
