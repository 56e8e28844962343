//! The tables that a sink has open, and what it last committed to each.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use iceberg::{TableCreation, TableIdent};
use tailrace_core::sink::{Outcome, Recorder, SinkContext, Span, State, marker, values_under};
use tailrace_core::stored::Stored;
use tailrace_core::takeover::Claim;
use tailrace_core::{Error, ErrorKind, Event, Result};
use tailrace_iceberg_catalog::{Catalog, Loaded, TableError, table_ident};
use tailrace_iceberg_table::{Marker, Staged, Table, TableOptions};

use crate::builders::Builders;
use crate::config::Config;
use crate::edits::Edits;
use crate::intent::{self, Append};
use crate::pace::Pace;

/// How often the warnings about one table are logged.
const WARN_EVERY: Duration = Duration::from_secs(3600);

/// Why events cannot go to a table now.
pub(crate) enum Obstacle {
    /// They can never go there, for this reason.
    Events(String),
    /// No event can. That is a failure only if the configuration names this one table.
    Table(Error),
    Failure(Error),
}

impl Obstacle {
    /// A table that cannot have the columns or partitions is at fault itself, unlike one whose catalog fails.
    pub fn of_altering(error: Error) -> Self {
        if error.kind() == ErrorKind::Configuration { Self::Table(error) } else { Self::Failure(error) }
    }
}

impl From<Error> for Obstacle {
    fn from(error: Error) -> Self {
        Self::Failure(error)
    }
}

impl From<TableError> for Obstacle {
    fn from(error: TableError) -> Self {
        match error {
            TableError::Unusable(cause) => Self::Table(cause),
            TableError::Other(cause) => Self::Failure(cause),
        }
    }
}

/// How an append whose commit was in doubt has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Settled {
    Committed,
    /// It can never be committed.
    Aborted,
    /// It can never be committed because its table is gone or has changed, which the user has accepted.
    GivenUp,
}

/// Opens tables as they are needed, and closes the least used beyond `maxOpenTables`.
pub(crate) struct Tables {
    config: Arc<Config>,
    catalog: Arc<dyn Catalog>,
    context: SinkContext,
    /// Each table that the sink has written to, with its last commit if it has made one.
    markers: HashMap<String, Option<Marker>>,
    /// The sink's markers in other catalogs and under other names, which may lead to the same tables.
    elsewhere: Vec<Marker>,
    open: HashMap<String, Open>,
    uses: u64,
    /// The UUID of the table that was opened last.
    last_id: Option<String>,
    /// Partitions that were given to the sink before its table existed, with the offsets reached since.
    promised: BTreeMap<u32, Claim>,
    /// Tables whose loss the user has accepted.
    given_up: HashSet<String>,
    edits: Edits,
    /// Tables to which the sink has been found to have the rights.
    probed: HashSet<String>,
    /// When the warnings about a table were last logged, on the host's timer.
    warned_at: HashMap<String, Duration>,
    pace: Pace,
}

/// A table whose progress has been checked, and whose upkeep runs.
pub(crate) struct Open {
    pub table: Table,
    /// Kept between checkpoints, as they remember which fields they have warned of.
    pub builders: Option<Arc<Builders>>,
    last_use: u64,
}

impl Tables {
    pub fn new(config: Arc<Config>, catalog: Arc<dyn Catalog>, context: SinkContext) -> Self {
        let (markers, elsewhere, open, promised, given_up, edits, probed, warned_at) = Default::default();
        Self {
            config,
            catalog,
            context,
            markers,
            elsewhere,
            open,
            uses: 0,
            last_id: None,
            promised,
            given_up,
            edits,
            probed,
            warned_at,
            pace: Pace::default(),
        }
    }

    /// Takes up the markers and statements in a sink's state.
    pub fn remember(&mut self, state: &State, recorder: &mut dyn Recorder) -> Result<()> {
        for (name, marker) in values_under(state, intent::MARKER_PREFIX)? {
            self.markers.insert(name.to_owned(), Some(marker));
        }
        self.elsewhere = marker::recall_elsewhere(state, intent::MARKER_PREFIX)?;
        self.elsewhere.extend(self.markers.values().flatten());
        let written = self.markers.iter().filter(|(_, marker)| marker.is_some()).map(|(name, _)| name);
        self.edits.remember(state, written, &self.config.blueprint.statement, recorder)
    }

    /// Opens a table for these events, and creates or alters it if need be.
    pub fn provide<'a>(
        &mut self,
        name: &str,
        sample: impl Iterator<Item = Event<'a>>,
        recorder: &mut dyn Recorder,
    ) -> Result<&mut Open, Obstacle> {
        self.open_or_create(name, sample, recorder)?;
        if let Some(Open { table, .. }) = self.open.get(name) {
            let outcome = self.edits.apply(name, table, &self.config, recorder);
            outcome.map_err(Obstacle::of_altering)?;
        }
        Ok(self.get(name)?)
    }

    fn open_or_create<'a>(
        &mut self,
        name: &str,
        sample: impl Iterator<Item = Event<'a>>,
        recorder: &mut dyn Recorder,
    ) -> Result<(), Obstacle> {
        if let Some(open) = self.open.get(name) {
            // Someone may have changed its columns or partitions while the sink was idle.
            open.table.refresh()?;
            return Ok(open.table.check()?);
        }
        let ident =
            table_ident(name).map_err(|why| Obstacle::Events(format!("the table's name is bad: {why}")))?;
        let Config { tables_max, .. } = *self.config;
        if !self.markers.contains_key(name) && self.markers.len() >= tables_max {
            let why = format!("the sink already writes to maxTables ({tables_max}) tables");
            return Err(Obstacle::Events(why));
        }
        let found = self.catalog.load(&ident)?;
        if let Some(marker) = self.marker(name)
            && (found.is_none() || self.given_up.contains(name))
        {
            // The table that the sink wrote to is gone. Once the user accepts that, the name starts afresh.
            self.give_up(name, marker)?;
            self.given_up.remove(name);
            recorder.record([(intent::marker_key(name), None)].into())?;
            self.markers.remove(name);
        }
        let loaded = match found {
            Some(loaded) => loaded,
            None => self.create(&ident, sample)?,
        };
        let table = self.handle(&loaded, None).map_err(Obstacle::Table)?;
        table.check()?;
        // Among several tables, one that refused its commit would hold up the whole checkpoint.
        if self.config.target.table.fixed().is_none() && !self.probed.contains(name) {
            table.probe()?;
            self.probed.insert(name.to_owned());
        }
        self.adopt(name, &loaded)?;
        Ok(())
    }

    /// A table that exists, opened again if it was closed.
    pub fn get(&mut self, name: &str) -> Result<&mut Open> {
        let vanished = || ErrorKind::Conflict.retry(format!("table {name} has disappeared"));
        if !self.open.contains_key(name) {
            let loaded = self.load(name)?.ok_or_else(vanished)?;
            return self.adopt(name, &loaded);
        }
        self.uses += 1;
        let open = self.open.get_mut(name).ok_or_else(vanished)?;
        open.last_use = self.uses;
        Ok(open)
    }

    /// What the table that was opened last is known by, under any name and any address of its catalog.
    pub fn last_id(&self) -> Option<&str> {
        self.last_id.as_deref()
    }

    /// The name of the table whose commits move offsets, if there is one.
    pub fn claimant(&self) -> Option<String> {
        self.open.iter().find(|(_, open)| open.table.has_claims()).map(|(name, _)| name.clone())
    }

    pub fn commit(&mut self, append: &Append) -> Result<()> {
        let table = &mut self.get(&append.table)?.table;
        table.commit(&append.staged)?;
        let spacing = table.spacing();
        self.pace.note(&append.table, self.context.host.now(), spacing);
        self.markers.insert(append.table.clone(), Some(append.staged.marker()));
        self.warn(&append.table);
        Ok(())
    }

    /// Whether a checkpoint into these tables should wait, so that their metadata stays small.
    pub fn is_too_soon<'a>(&self, names: impl Iterator<Item = &'a str> + Clone) -> bool {
        self.pace.is_too_soon(self.context.host.now(), names)
    }

    fn warn(&mut self, name: &str) {
        let now = self.context.host.now();
        if self.warned_at.get(name).is_some_and(|then| now < *then + WARN_EVERY) {
            return;
        }
        for warning in self.open.get(name).into_iter().flat_map(|open| open.table.warnings()) {
            tracing::warn!("table {name}: {warning}");
            self.warned_at.insert(name.to_owned(), now);
        }
    }

    /// Whether an append is committed or still can be.
    pub fn can_resolve(&self, Append { table: name, staged, .. }: &Append) -> Result<bool> {
        self.load(name)?.map_or(Ok(false), |loaded| self.handle(&loaded, None)?.can_resolve(staged))
    }

    /// Settles an append by [`Table::resolve`] or [`Table::withdraw`].
    pub fn settle(
        &mut self,
        Append { table: name, staged, .. }: &Append,
        how: fn(&mut Table, &Staged) -> Result<Outcome>,
    ) -> Result<Settled> {
        let Some(loaded) = self.load(name)? else {
            return self.give_up(name, staged.marker()).map(|()| Settled::GivenUp);
        };
        self.excusing(&loaded, |mut table, is_excused| match how(&mut table, staged)? {
            Outcome::Committed => Ok(Settled::Committed),
            Outcome::Aborted if is_excused => Ok(Settled::GivenUp),
            Outcome::Aborted => Ok(Settled::Aborted),
        })
    }

    /// Claims a partition in the sink's one table. If that has yet to be inferred, the claim waits for it.
    pub fn claim(&mut self, name: &str, claim: &Claim) -> Result<u64> {
        if !self.open.contains_key(name) {
            let Some(loaded) = self.load(name)? else {
                self.promised.insert(claim.partition, claim.clone());
                return Ok(claim.offset);
            };
            self.adopt(name, &loaded)?;
        }
        self.get(name)?.table.claim(claim)
    }

    /// Notes a checkpoint that, for want of a table, only dead-lettered its events.
    pub fn pass(&mut self, spans: &[Span]) {
        for span in spans {
            self.promised.entry(span.partition).and_modify(|claim| claim.offset = span.end);
        }
    }

    pub fn disown(&mut self, partition: u32) {
        self.promised.remove(&partition);
        for open in self.open.values_mut() {
            open.table.disown(partition);
        }
    }

    fn marker(&self, name: &str) -> Option<Marker> {
        self.markers.get(name).copied().flatten()
    }

    fn load(&self, name: &str) -> Result<Option<Loaded>> {
        Ok(self.catalog.load(&table_ident(name).map_err(|why| ErrorKind::Configuration.fatal(why))?)?)
    }

    fn handle(&self, loaded: &Loaded, accepted_state: Option<&str>) -> Result<Table> {
        let accepted_state = accepted_state.map(str::to_owned);
        let options = TableOptions { accepted_state, ..self.config.target.options.clone() };
        Table::open(self.catalog.clone(), loaded.clone(), &self.context, &options)
    }

    /// Runs `work` on the table. If the table is not as the sink left it, `work` runs again with each value of
    /// `acceptTableState` until one excuses that. Its second argument says whether it runs with such a value.
    fn excusing<T>(&self, loaded: &Loaded, work: impl Fn(Table, bool) -> Result<T>) -> Result<T> {
        let target = &self.config.target;
        let mut result = work(self.handle(loaded, None)?, false);
        for state in target.accepted() {
            if result.as_ref().is_err_and(|error| !error.is_retryable()) {
                result = work(self.handle(loaded, Some(state))?, true);
            }
        }
        result.map_err(|error| target.keeping_accepted(error))
    }

    fn create<'a>(
        &self,
        ident: &TableIdent,
        sample: impl Iterator<Item = Event<'a>>,
    ) -> Result<Loaded, Obstacle> {
        let creation = creation(&self.config, ident, &sample.collect::<Vec<_>>())?;
        let loaded = self.catalog.create(ident.namespace(), creation)?;
        tracing::info!("created table {ident} at {}", loaded.metadata.location());
        Ok(loaded)
    }

    fn adopt(&mut self, name: &str, loaded: &Loaded) -> Result<&mut Open> {
        let mut table = self.excusing(loaded, |mut table, _| {
            table.resume(marker::expected(
                self.marker(name),
                &self.elsewhere,
                Some(table.found_marker()?),
            ))?;
            Ok(table)
        })?;
        for claim in std::mem::take(&mut self.promised).into_values() {
            if table.claim(&claim)? != claim.offset {
                let why = format!("another agent has written partition {} to {name}", claim.partition);
                return Err(ErrorKind::Conflict.retry(why));
            }
        }
        self.markers.entry(name.to_owned()).or_default();
        self.last_id = Some(loaded.metadata.uuid().to_string());
        if self.open.len() >= self.config.open_tables_max {
            let oldest = self.open.values().map(|open| open.last_use).min();
            self.open.retain(|_, open| Some(open.last_use) != oldest);
        }
        self.uses += 1;
        Ok(self.open.entry(name.to_owned()).or_insert(Open { table, builders: None, last_use: self.uses }))
    }

    /// Fails for a table that is gone, unless the user has accepted that. The value to accept it with comes
    /// from the last commit, so a key that is left in the file excuses nothing later.
    fn give_up(&mut self, name: &str, marker: Marker) -> Result<()> {
        let digits: String =
            marker.to_bytes()?.iter().rev().take(6).map(|byte| format!("{byte:02x}")).collect();
        let value = format!("dropped:{digits}");
        if self.given_up.contains(name) {
            return Ok(());
        }
        if !self.config.target.accepts(&value) {
            return Err(self.config.target.keeping_accepted(ErrorKind::Mismatch.fatal(format!(
                "table {name}: this sink has written to it, but the catalog no longer has it, so it was dropped \
                 or renamed, or this is another catalog. Put it back or, to go on in a new table without the \
                 rows delivered so far, set the sink's acceptTableState = {value}"
            ))));
        }
        tracing::warn!("table {name} is gone; going on as acceptTableState asks");
        self.given_up.insert(name.to_owned());
        Ok(())
    }
}

/// The request to create a table for its first events.
pub(crate) fn creation(
    config: &Config,
    ident: &TableIdent,
    sample: &[Event<'_>],
) -> Result<TableCreation, Obstacle> {
    let Config { blueprint, mapping, .. } = config;
    let impossible = |why| {
        Obstacle::Table(
            ErrorKind::Configuration
                .fatal(format!("table {ident} cannot be created from its first events: {why}; set schema")),
        )
    };
    // A schema that cannot be fetched just now must not pass for an event without fields.
    let mut first = None;
    for misfit in sample.iter().filter_map(|event| mapping.try_event(*event).err()) {
        first.get_or_insert(misfit.reason()?.text);
    }
    let Some(columns) = blueprint.columns(mapping, sample).map_err(impossible)? else {
        let why = first.map(|why| format!("; in the first, {why}")).unwrap_or_default();
        let why = format!("no event has fields, so the table's columns cannot be inferred{why}");
        return Err(Obstacle::Events(why));
    };
    blueprint.creation(ident, &columns).map_err(impossible)
}
