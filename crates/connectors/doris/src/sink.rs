//! The sink's side of the commit protocol.

use serde::{Deserialize, Serialize};
use tailrace_core::sink::{
    Checkpoint, InDoubt, Outcome, Preparation, Recorder, SinkContext, Transactional, Urgency,
};
use tailrace_core::stored::Stored;
use tailrace_core::{Batch, Count, ErrorKind, Repeat, Result};
use tailrace_rows::Rows;

use crate::Config;
use crate::api::{Api, Ending};
use crate::load::{Commits, Lines, Loader, Origin};
use crate::schema::{refusing_null, schema};

/// A load that waits for its commit.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Precommitted {
    transaction: i64,
}

impl Stored for Precommitted {
    const NAME: &'static str = "doris transaction";
    const VERSION: u8 = 1;
}

pub struct DorisSink {
    config: Config,
    context: SinkContext,
    api: Api,
    /// Absent in a sink that only settles.
    rows: Option<Rows>,
    /// The positions of the columns that take no null.
    not_null: Vec<usize>,
    lines: Lines,
    commits: Commits,
}

impl DorisSink {
    pub fn open(config: &Config, context: SinkContext) -> Result<Self> {
        let mut sink = Self::only_settling(config, context)?;
        let columns = sink.api.columns()?;
        let schema = schema(&columns);
        let not_null = refusing_null(&columns, &schema, &config.options);
        let rows = Rows::new(&config.mapping, schema.into()).map_err(|why| {
            ErrorKind::Configuration.retry(format!("table {}.{}: {why}", config.database, config.table))
        })?;
        Ok(Self { rows: Some(rows), not_null, ..sink })
    }

    /// A sink for a database that is no longer configured, which need not have the configured table.
    pub fn only_settling(config: &Config, context: SinkContext) -> Result<Self> {
        let api = Api::new(config, &*context.host)?;
        let (lines, commits) = (Lines::default(), Commits::OneOrTwoPhases);
        Ok(Self { config: config.clone(), context, api, rows: None, not_null: Vec::new(), lines, commits })
    }

    /// A checkpoint that failed before its intent has the same label at the next attempt, which is how
    /// the load that it left is found. Without `exactlyOnce` there is no intent, so the number does not move.
    fn label(&self, checkpoint: &Checkpoint) -> String {
        let SinkContext { name, channel_id, host, .. } = &self.context;
        let sink = crc32fast::hash(name.as_bytes());
        let number = if self.config.exactly_once { checkpoint.number } else { host.random() };
        format!("{}-{channel_id:032x}-{sink:08x}-{number}", self.config.label_prefix)
    }

    /// Settles a transaction that Doris has forgotten, as `forgottenCommit` says, and counts the risk.
    fn assume_outcome(&self, checkpoint: &Checkpoint, transaction: i64) -> Result<Outcome> {
        let Some(outcome) = self.config.if_forgotten else {
            return Err(ErrorKind::Mismatch.fatal(format!(
                "Doris has forgotten transaction {transaction} (label {}), so nobody can tell whether it was \
                 committed. Look for the newest rows in the table; then start once with forgottenCommit = skip \
                 if they are there, or forgottenCommit = resend if not",
                self.label(checkpoint)
            )));
        };
        tracing::warn!(
            "Doris has forgotten transaction {transaction}; forgottenCommit takes it as {outcome:?}"
        );
        let count = match outcome {
            Outcome::Aborted => Count::Repeat(Repeat::Possible),
            Outcome::Committed => Count::PossibleLoss("possible_losses".into()),
        };
        self.context.tally.add(count, checkpoint.spans.iter().map(|span| span.end - span.start).sum());
        Ok(outcome)
    }
}

impl Transactional for DorisSink {
    type Staged = Precommitted;

    fn write(&mut self, batch: &Batch, recorder: &mut dyn Recorder) -> Result<()> {
        let batch = &*self.config.mapping.without_blanks(batch, &self.context.tally);
        let rows =
            self.rows.as_mut().ok_or_else(|| ErrorKind::Bug.fatal("the sink was opened only to settle"))?;
        let (now, mut events) = (self.context.host.unix_millis(), Vec::new());
        for (at, event) in batch.iter().enumerate() {
            match rows.push(event, now) {
                Ok(()) => {
                    let missing = (!self.config.null_as_missing).then(|| rows.missing().to_vec());
                    events.push(Origin { event: batch.slice(at..at + 1), missing });
                }
                Err(misfit) => recorder.reject(event, &misfit.reason()?),
            }
            if rows.is_full() {
                self.lines.add(&rows.finish()?, std::mem::take(&mut events), &self.not_null, recorder);
            }
        }
        rows.report(&self.context.tally);
        self.lines.add(&rows.finish()?, events, &self.not_null, recorder);
        Ok(())
    }

    fn poll(&mut self, _idle: bool, _recorder: &mut dyn Recorder) -> Result<Urgency> {
        Ok(if self.lines.is_full(self.config.batch_bytes) { Urgency::Now } else { Urgency::Normal })
    }

    fn prepare(&mut self, preparation: &mut Preparation<'_>) -> Result<Option<Precommitted>> {
        let label = self.label(preparation.checkpoint);
        let Self { api, context, commits, config, lines, .. } = self;
        let loader = Loader { api, context, label, exactly_once: config.exactly_once, commits };
        let transaction = loader.deliver(std::mem::take(lines), preparation.recorder)?;
        Ok(transaction.map(|transaction| Precommitted { transaction }))
    }

    fn commit(&mut self, _: &Checkpoint, Precommitted { transaction }: Precommitted) -> Result<()> {
        if self.api.end(transaction, "commit")? != Ending::Committed {
            return Err(self.api.fault(format!("gave transaction {transaction} up before its commit")));
        }
        Ok(())
    }

    /// Doris decides a transaction once, so an old attempt to commit it can only have the same outcome.
    fn resolve(&mut self, doubt: InDoubt<'_>, Precommitted { transaction }: Precommitted) -> Result<Outcome> {
        match self.api.end(transaction, "commit")? {
            Ending::Committed => Ok(Outcome::Committed),
            Ending::Aborted => Ok(Outcome::Aborted),
            Ending::Forgotten => self.assume_outcome(doubt.checkpoint, transaction),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_transaction_stays_readable() {
        assert_eq!(Precommitted::from_bytes(&[1, 0xd8, 4]), Ok(Precommitted { transaction: 300 }));
        assert!(Precommitted::from_bytes(&[2, 0]).unwrap_err().to_string().contains("format version 2"));
    }
}
