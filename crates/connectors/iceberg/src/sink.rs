//! The sink's side of the commit protocol.
//!
//! `prepare` makes the data files durable, and lists each table's files in a manifest. `commit` then appends
//! each manifest to its table, by a compare-and-swap on the marker that the table stores.
//!
//! Tables cannot commit together, so a crash can leave a checkpoint in some of its tables and not in others.
//! `resolve` has three ways out:
//!
//! 1. Usually it completes the checkpoint, one table after another.
//! 2. If a table can no longer take its part and no table has the checkpoint yet, it withdraws the checkpoint from
//!    all of them. The events are then taken again.
//! 3. If a table can no longer take its part and another already has its own, taking the events again would repeat
//!    rows. The sink stops until the user restores the missing part or accepts its loss.

use std::sync::Arc;

use tailrace_core::sink::{
    Changes, Checkpoint, InDoubt, Outcome, Preparation, Recorder, SinkContext, State, Transactional, Urgency,
    apply_changes, marker,
};
use tailrace_core::takeover::Claim;
use tailrace_core::{Batch, ErrorKind, Result, Tally, counted};
use tailrace_iceberg_catalog::Catalog;
use tailrace_iceberg_table::Table;

use crate::config::Config;
use crate::intake::Intake;
use crate::intent::{Append, Appends, marker_key};
use crate::tables::{Settled, Tables};
use crate::write::Budget;

/// Appends events to one Iceberg table or several.
pub(crate) struct IcebergSink {
    config: Arc<Config>,
    /// The table, if all events go to one.
    fixed: Option<String>,
    /// That table with its catalog, which names it until it exists.
    offsets_at: Option<String>,
    intake: Intake,
    tables: Tables,
    /// The earlier markers of tables that missed a checkpoint. The channel moves every marker of a committed
    /// checkpoint, so `recover` puts these back.
    unmoved: Changes,
    tally: Tally,
}

impl IcebergSink {
    pub fn new(
        budget: Budget,
        config: Arc<Config>,
        catalog: Arc<dyn Catalog>,
        context: SinkContext,
    ) -> Result<Self> {
        let fixed = config.target.table.fixed().map(ToString::to_string);
        let address = config.target.catalog.address();
        Ok(Self {
            offsets_at: fixed.as_ref().map(|table| format!("iceberg {address} {table}")),
            fixed,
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
        for append in appends {
            if !self.tables.can_resolve(append)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Keeps a checkpoint out of every table and returns true, unless one of them has it already.
    fn withdraw(&mut self, appends: &[Append]) -> Result<bool> {
        for append in appends {
            if self.tables.settle(append, Table::withdraw)? == Settled::Committed {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Gives up the parts of a checkpoint that cannot reach their tables, if the user has accepted the loss. The
    /// other parts are committed, so taking the events again would repeat their rows.
    fn write_off(&mut self, checkpoint: u64, missed: &[(&Append, Settled)]) -> Result<Outcome> {
        let names = missed.iter().map(|(append, _)| append.table.as_str()).collect::<Vec<_>>().join(", ");
        let rows: u64 = missed.iter().map(|(append, _)| append.rows).sum();
        let value = format!("incomplete:{checkpoint}");
        let target = &self.config.target;
        let aborted =
            missed.iter().filter(|(_, settled)| *settled == Settled::Aborted).map(|(append, _)| append);
        if !target.accepts(&value) && aborted.clone().next().is_some() {
            return Err(target.keeping_accepted(ErrorKind::Mismatch.fatal(format!(
                "the last checkpoint is in some of its tables, but its files for {names} were deleted before \
                 their commit. Put them back or, to go on without their {}, set the sink's \
                 acceptTableState = {value}",
                counted(rows, "row")
            ))));
        }
        tracing::error!(
            kind = ErrorKind::Loss.field(),
            "lost {} of the last checkpoint for {names}, as acceptTableState allows",
            counted(rows, "row")
        );
        self.tally.add_loss("rows", rows);
        for Append { table, staged, .. } in aborted {
            marker::remember(&mut self.unmoved, &marker_key(table), &staged.base)?;
        }
        Ok(Outcome::Committed)
    }
}

impl Transactional for IcebergSink {
    type Staged = Appends;
    /// The offsets of claims that wait for their table move with every intent.
    const WHEN_EMPTY: Option<Appends> = Some(Appends(Vec::new()));

    fn write(&mut self, batch: &Batch, recorder: &mut dyn Recorder) -> Result<()> {
        self.intake.write(batch, &mut self.tables, recorder)
    }

    fn poll(&mut self, _idle: bool, recorder: &mut dyn Recorder) -> Result<Urgency> {
        if self.intake.tend(&mut self.tables, recorder)? {
            return Ok(Urgency::Now);
        }
        // A checkpoint without rows may still move offsets in the sink's one table.
        let names = self.intake.tables().chain(self.fixed.as_deref());
        Ok(if self.tables.is_too_soon(names) { Urgency::Later } else { Urgency::Normal })
    }

    fn prepare(&mut self, preparation: &mut Preparation<'_>) -> Result<Option<Appends>> {
        let checkpoint = preparation.checkpoint;
        let mut appends = Vec::new();
        for (name, draft) in self.intake.drain(&mut self.tables, preparation.recorder)? {
            appends.extend(draft.stage(&self.tables.get(&name)?.table, checkpoint)?);
        }
        // Offsets move even if an interceptor dropped every event.
        let took_without_rows = appends.is_empty() && !checkpoint.spans.is_empty();
        if took_without_rows && let Some(name) = self.tables.claimant() {
            let table = &self.tables.get(&name)?.table;
            let staged = table.stage(checkpoint, &table.layout()?, Vec::new())?;
            appends.push(Append { table: name, rows: 0, staged });
        }
        for Append { table, staged, .. } in &appends {
            marker::remember(&mut preparation.changes, &marker_key(table), &staged.marker())?;
        }
        Ok(if appends.is_empty() { None } else { Some(Appends(appends)) })
    }

    fn commit(&mut self, checkpoint: &Checkpoint, Appends(appends): Appends) -> Result<()> {
        for append in &appends {
            self.tables.commit(append)?;
        }
        self.tables.pass(&checkpoint.spans);
        Ok(())
    }

    fn resolve(&mut self, doubt: InDoubt<'_>, Appends(appends): Appends) -> Result<Outcome> {
        let number = doubt.checkpoint.number;
        if appends.len() > 1 && !self.can_resolve(&appends)? && self.withdraw(&appends)? {
            tracing::warn!("checkpoint {number} cannot reach all its tables and is in none");
            return Ok(Outcome::Aborted);
        }
        let mut missed = Vec::new();
        for append in &appends {
            match self.tables.settle(append, Table::resolve)? {
                Settled::Committed => {}
                settled => missed.push((append, settled)),
            }
        }
        match missed.len() {
            0 => Ok(Outcome::Committed),
            all if all == appends.len() => Ok(Outcome::Aborted),
            _ => self.write_off(number, &missed),
        }
    }

    fn recover(&mut self, state: &State, recorder: &mut dyn Recorder) -> Result<()> {
        let mut state = state.clone();
        if !self.unmoved.is_empty() {
            recorder.record(self.unmoved.clone())?;
            apply_changes(&mut state, std::mem::take(&mut self.unmoved));
        }
        self.tables.remember(&state, recorder)?;
        self.fixed.as_ref().map_or(Ok(()), |name| self.intake.try_table(name, &mut self.tables, recorder))
    }

    fn offsets_at(&self) -> Option<&str> {
        self.offsets_at.as_deref().map(|address| self.tables.last_id().unwrap_or(address))
    }

    fn claim(&mut self, claim: &Claim) -> Result<u64> {
        self.fixed.as_ref().map_or(Ok(claim.offset), |name| self.tables.claim(name, claim))
    }

    fn disown(&mut self, partition: u32) {
        self.tables.disown(partition);
    }
}
