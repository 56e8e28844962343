//! The sink's side of the commit protocol.
//!
//! Nothing is durable before `commit`. A crash therefore rolls the rows back, `resolve` finds the
//! marker where it was, and the events are taken again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tailrace_core::sink::{
    Checkpoint, InDoubt, Outcome, Preparation, Recorder, SinkContext, State, Transactional, Urgency, marker,
};
use tailrace_core::takeover::Claim;
use tailrace_core::{Batch, Error, ErrorKind, Result};
use tailrace_rows::{Mapping, Rows};

use crate::Config;
use crate::chunk::{Chunk, Missing};
use crate::marker::{Held, Markers, Step};
use crate::name::Name;
use crate::sender::{Origins, Sender};
use crate::server::Server;
use crate::session::{SILENCE_SECONDS, Session};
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
    table: Arc<Table>,
    sender: Sender,
    markers: Markers,
    /// The name of the sink's own marker.
    own_name: String,
    /// That marker, while this instance holds it.
    own: Option<Held>,
    /// Names the table by an id that is stored with its markers, and so is the same under any address.
    offsets_at: Option<String>,
    /// The markers of the partitions that it has claimed.
    partitions: BTreeMap<u32, Held>,
    mapping: Mapping,
    rows: Rows,
    missing: Missing,
    origins: Origins,
    /// The size of the events behind `rows`.
    pending_bytes: usize,
    /// How many statements this checkpoint has.
    statements: usize,
    next_ping: Duration,
}

impl JdbcSink {
    pub fn open(config: &Config, context: SinkContext) -> Result<Self> {
        let (mut session, table) = connect(config)?;
        let (server, dialect) = (server_of(config)?, table.dialect);
        let rows =
            Rows::new(&config.mapping, table.schema().into()).map_err(|why| unfit(server, config, why))?;
        let schema = config.marker_table.schema.clone().or(table.name.schema.clone());
        let markers = Markers::new(Name { schema, ..config.marker_table.clone() }, dialect);
        let mut offsets_at = None;
        if config.exactly_once {
            markers.provide(&mut *session)?;
            // The id is the position of a marker that never moves, in a signed column.
            let id =
                markers.take(&mut *session, &format!("{} id", table.name), context.host.random() >> 1)?;
            offsets_at = Some(format!("jdbc {} {}", table.name, id.position));
        }
        let table = Arc::new(table);
        Ok(Self {
            own_name: format!("{} channel {:032x} sink {}", table.name, context.channel_id, context.name),
            offsets_at,
            next_ping: context.host.now() + PING_EVERY,
            context,
            exactly_once: config.exactly_once,
            batch_size: config.batch_size,
            sender: Sender::new(session, table.clone(), !config.exactly_once),
            table,
            markers,
            own: None,
            partitions: BTreeMap::new(),
            mapping: config.mapping.clone(),
            rows,
            missing: Missing::default(),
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
        let chunk = Chunk::encode(&self.rows.finish()?, &std::mem::take(&mut self.missing), &self.table);
        self.statements += chunk.statements();
        self.sender.send(chunk, origins, recorder)
    }
}

impl Transactional for JdbcSink {
    type Staged = Step;

    fn write(&mut self, batch: &Batch, recorder: &mut dyn Recorder) -> Result<()> {
        let batch = &*self.mapping.without_blanks(batch, &self.context.tally);
        if !self.exactly_once {
            // Rows are committed as they are sent, so each retry would repeat those before a schema that is missing.
            self.mapping.fetch_schemas(batch.iter())?;
        }
        let (now, mut is_listed) = (self.context.host.unix_millis(), false);
        let event_bytes = batch.size() / batch.len().max(1);
        for (index, event) in batch.iter().enumerate() {
            self.pending_bytes += event_bytes;
            if let Err(misfit) = self.rows.push(event, now) {
                recorder.reject(event, &misfit.reason()?);
                continue;
            }
            self.missing.push(self.rows.missing(), &self.table);
            if !std::mem::replace(&mut is_listed, true) {
                self.origins.batches.push(batch.clone());
            }
            self.origins.rows.push((self.origins.batches.len() - 1, index));
            if self.rows.len() >= self.batch_size || self.pending_bytes >= CHUNK_BYTES || self.rows.is_full()
            {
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

    fn prepare(&mut self, preparation: &mut Preparation<'_>) -> Result<Option<Step>> {
        self.flush(preparation.recorder)?;
        self.sender.wait(preparation.recorder)?;
        let Checkpoint { number, spans, .. } = preparation.checkpoint;
        // Spans without statements are committed too, since they may move offsets.
        let is_empty = std::mem::take(&mut self.statements) == 0 && spans.is_empty();
        if is_empty || !self.exactly_once {
            return Ok(None);
        }
        let from = self.own.as_ref().ok_or_else(unheld)?.position;
        let step = self.markers.step(from, (from + 1).max(*number));
        marker::remember(&mut preparation.changes, LAST_STEP, &step)?;
        Ok(Some(step))
    }

    fn commit(&mut self, checkpoint: &Checkpoint, step: Step) -> Result<()> {
        if self.own.as_ref().is_some_and(|own| own.position == step.to) {
            return Ok(());
        }
        let offsets = marker::next_offsets(checkpoint, &self.partitions, |held| held.position)?;
        // Until the commit is known to have succeeded, this instance holds no marker.
        let mut own = self.own.take().ok_or_else(unheld)?;
        let session = self.sender.session()?;
        self.markers.advance(session, &mut own, step.to)?;
        for (partition, held) in &mut self.partitions {
            if let Some(&offset) = offsets.get(partition).filter(|&&offset| offset != held.position) {
                self.markers.advance(session, held, offset)?;
            }
        }
        session.commit()?;
        self.own = Some(own);
        Ok(())
    }

    fn resolve(&mut self, _: InDoubt<'_>, step: Step) -> Result<Outcome> {
        let markers = self.markers.of(&step)?;
        let held = markers.retake(self.sender.session()?, &self.own_name, step.from, &[step.to])?;
        Ok(if held.position == step.to { Outcome::Committed } else { Outcome::Aborted })
    }

    fn recover(&mut self, state: &State, _recorder: &mut dyn Recorder) -> Result<()> {
        if self.exactly_once {
            let session = self.sender.session()?;
            let elsewhere: Vec<Step> = marker::recall_elsewhere(state, LAST_STEP)?;
            let elsewhere: Vec<_> = elsewhere.iter().map(|step| step.to).collect();
            let last = marker::recall(state, LAST_STEP)?.filter(|step| self.markers.made(step));
            self.own = Some(match last {
                Some(Step { to, .. }) => self.markers.retake(session, &self.own_name, to, &elsewhere)?,
                None => self.markers.take(session, &self.own_name, 0)?,
            });
        }
        Ok(())
    }

    fn offsets_at(&self) -> Option<&str> {
        self.offsets_at.as_deref()
    }

    fn claim(&mut self, claim: &Claim) -> Result<u64> {
        if !self.exactly_once {
            return Ok(claim.offset);
        }
        let name = format!("{} log {} partition {}", self.table.name, claim.log, claim.partition);
        let session = self.sender.session()?;
        let mut held = self.markers.take(session, &name, claim.offset)?;
        let offset = claim.start(Some(held.position));
        if offset != held.position {
            self.markers.advance(session, &mut held, offset)?;
            session.commit()?;
        }
        self.partitions.insert(claim.partition, held);
        Ok(offset)
    }

    fn disown(&mut self, partition: u32) {
        self.partitions.remove(&partition);
    }
}

/// A session, and the table as the keys have the sink fill it. It changes nothing.
pub fn connect(config: &Config) -> Result<(Box<dyn Session>, Table)> {
    let server = server_of(config)?;
    let mut session = server.connect()?;
    let missing = || {
        let place = place(server, config);
        ErrorKind::Configuration.retry(format!("{place} does not exist; create it, or correct the key table"))
    };
    let mut table = session.describe(&config.table)?.ok_or_else(missing)?;
    session.commit()?;
    if let Some(key) = &config.upsert {
        table.upsert_on(key).map_err(|why| unfit(server, config, why))?;
    }
    if config.null_as_missing {
        table.omit_nulls();
    }
    Ok((session, table))
}

fn server_of(config: &Config) -> Result<&Server> {
    config.server.as_ref().ok_or(ErrorKind::Configuration.fatal("the sink has no url"))
}

fn place(server: &Server, config: &Config) -> String {
    format!("{server}: table {}", server.dialect().spell(&config.table))
}

fn unfit(server: &Server, config: &Config, why: String) -> Error {
    ErrorKind::Configuration.retry(why).within(place(server, config))
}

fn unheld() -> Error {
    ErrorKind::Bug.retry("the sink does not hold its marker")
}
