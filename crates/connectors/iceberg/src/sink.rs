//! The sink's side of the commit protocol.
//!
//! `prepare` makes the data files durable and lists them in a manifest for each table. `commit` appends each
//! manifest by a compare-and-swap on the progress that its table stores. Tables cannot commit together, so
//! `resolve` rolls a checkpoint forward table by table, unless it can still be kept out of all and one cannot take it.

use std::sync::Arc;

use tailrace_core::sink::{
    Changes, Checkpoint, Intent, Outcome, Prepared, Recorder, Replay, Sink, SinkContext, State, Urgency,
    apply_changes,
};
use tailrace_core::stored::Stored;
use tailrace_core::takeover::Claim;
use tailrace_core::{Batch, Error, Result, Tally};
use tailrace_iceberg_catalog::Catalog;
use tailrace_iceberg_table::Table;

use crate::intake::Intake;
use crate::intent::{Append, Appends, mark_key};
use crate::keys::Config;
use crate::tables::{Fate, Tables};
use crate::write::Budget;

/// Appends events to one Iceberg table or several.
pub(crate) struct IcebergSink {
    config: Arc<Config>,
    /// The table, if all events go to one.
    fixed: Option<String>,
    intake: Intake,
    tables: Tables,
    /// The marks of tables that missed a checkpoint, which settling it has moved all the same.
    unmoved: Changes,
    tally: Tally,
}

impl IcebergSink {
    pub fn new(config: Arc<Config>, catalog: Arc<dyn Catalog>, context: SinkContext) -> Result<Self> {
        Self::within(Budget::default(), config, catalog, context)
    }

    pub fn within(
        budget: Budget,
        config: Arc<Config>,
        catalog: Arc<dyn Catalog>,
        context: SinkContext,
    ) -> Result<Self> {
        Ok(Self {
            fixed: config.target.table.fixed().map(ToString::to_string),
            intake: Intake::new(config.clone(), context.clone(), budget)?,
            tally: context.tally.clone(),
            tables: Tables::new(config.clone(), catalog, context),
            unmoved: Changes::new(),
            config,
        })
    }

    /// A sink for a catalog that is no longer configured, where it must not create its table.
    pub fn only_settling(self) -> Self {
        Self { fixed: None, ..self }
    }

    fn can_resolve(&self, appends: &[Append]) -> Result<bool> {
        appends.iter().try_fold(true, |so_far, append| Ok(so_far && self.tables.can_resolve(append)?))
    }

    /// Keeps a checkpoint out of every table and returns true, unless one of them has it already.
    fn withdraw(&mut self, appends: &[Append]) -> Result<bool> {
        appends.iter().try_fold(true, |so_far, append| {
            Ok(so_far && self.tables.settle(append, Table::withdraw)? != Fate::Committed)
        })
    }

    /// A checkpoint is in some of its tables and cannot reach the others. Its events cannot be taken again,
    /// which would double the first.
    fn write_off(&mut self, checkpoint: u64, missed: &[(&Append, Fate)]) -> Result<Outcome> {
        let names = missed.iter().map(|(append, _)| append.table.as_str()).collect::<Vec<_>>().join(", ");
        let rows: u64 = missed.iter().map(|(append, _)| append.rows).sum();
        let value = format!("incomplete:{checkpoint}");
        let target = &self.config.target;
        let aborted = missed.iter().filter(|(_, fate)| *fate == Fate::Aborted).map(|(append, _)| append);
        if !target.accepts(&value) && aborted.clone().next().is_some() {
            return Err(target.keeping_accepted(Error::fatal(format!(
                "the last checkpoint is in some of its tables, but its files for {names} were deleted before \
                 their commit. Put them back or, to go on without their {rows} rows, set the sink's \
                 acceptTableState = {value}"
            ))));
        }
        tracing::error!("lost {rows} rows of the last checkpoint for {names}, as acceptTableState allows");
        self.tally.add_loss("rows", rows);
        for Append { table, staged, .. } in aborted {
            self.unmoved.insert(mark_key(table), Some(staged.base().to_bytes()?));
        }
        Ok(Outcome::Committed)
    }
}

impl Sink for IcebergSink {
    fn write(&mut self, batch: &Batch, recorder: &mut dyn Recorder) -> Result<()> {
        self.intake.write(batch, &mut self.tables, recorder)
    }

    fn poll(&mut self, _idle: bool, recorder: &mut dyn Recorder) -> Result<Urgency> {
        Ok(if self.intake.tend(&mut self.tables, recorder)? { Urgency::Now } else { Urgency::Normal })
    }

    fn prepare(
        &mut self,
        checkpoint: &Checkpoint,
        _last: bool,
        recorder: &mut dyn Recorder,
    ) -> Result<Prepared> {
        let mut appends = Appends::default();
        for (name, draft) in self.intake.drain(&mut self.tables, recorder)? {
            let staged = draft.stage(&self.tables.get(&name)?.table, checkpoint, &self.tally)?;
            appends.0.extend(staged.map(|(rows, staged)| Append { table: name, rows, staged }));
        }
        // Offsets move even if an interceptor dropped every event.
        if let Some(name) =
            self.tables.claimant().filter(|_| appends.0.is_empty() && !checkpoint.spans.is_empty())
        {
            let table = &self.tables.get(&name)?.table;
            let staged = table.stage(checkpoint, &table.layout()?, Vec::new())?;
            appends.0.push(Append { table: name, rows: 0, staged });
        }
        appends.to_prepared()
    }

    fn commit(&mut self, intent: &Intent) -> Result<()> {
        Appends::of(&intent.prepared)?.0.iter().try_for_each(|append| self.tables.commit(append))?;
        self.tables.pass(&intent.checkpoint.spans);
        Ok(())
    }

    fn resolve(&mut self, intent: &Intent, _events: &mut dyn Replay) -> Result<Outcome> {
        let (Appends(appends), mut missed) = (Appends::of(&intent.prepared)?, Vec::new());
        if appends.len() > 1 && !self.can_resolve(&appends)? && self.withdraw(&appends)? {
            tracing::warn!(
                "checkpoint {} cannot reach all its tables and is in none",
                intent.checkpoint.number
            );
            return Ok(Outcome::Aborted);
        }
        for append in &appends {
            match self.tables.settle(append, Table::resolve)? {
                Fate::Committed => {}
                fate => missed.push((append, fate)),
            }
        }
        match missed.len() {
            0 => Ok(Outcome::Committed),
            all if all == appends.len() => Ok(Outcome::Aborted),
            _ => self.write_off(intent.checkpoint.number, &missed),
        }
    }

    fn recover(&mut self, state: &State, recorder: &mut dyn Recorder) -> Result<()> {
        let mut state = state.clone();
        if !self.unmoved.is_empty() {
            recorder.record(self.unmoved.clone())?;
            apply_changes(&mut state, std::mem::take(&mut self.unmoved));
        }
        self.tables.remember(&state)?;
        self.fixed.as_ref().map_or(Ok(()), |name| self.intake.try_table(name, &mut self.tables, recorder))
    }

    fn claim(&mut self, claim: &Claim) -> Result<u64> {
        self.fixed.as_ref().map_or(Ok(claim.offset), |name| self.tables.claim(name, claim))
    }

    fn disown(&mut self, partition: u32) {
        self.tables.disown(partition);
    }
}
