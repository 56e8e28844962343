//! The sink: `prepare` writes data files, and `commit` adds them to the table in one snapshot.

use std::fs;
use std::time::Duration;

use paimon::{Table, TableCommit};
use tailrace_core::channel::Destination;
use tailrace_core::plan::{Component, Delivery, Output, SinkPlan};
use tailrace_core::settings::Settings;
use tailrace_core::sink::{
    Checkpoint, InDoubt, Outcome, Preparation, Recorder, SinkContext, State, Transactional, Urgency,
};
use tailrace_core::{Batch, Context, Count, ErrorKind, Result};
use tokio::runtime::Runtime;

use crate::history::{History, Standing};
use crate::keys::Config;
use crate::staged::Staged;
use crate::storage::Storage;
use crate::writer::Writer;
use crate::{durable, table};

/// This many bytes of rows bring a checkpoint forward.
const CHECKPOINT_BYTES: usize = 64 << 20;

/// The `paimon` sink.
pub const COMPONENT: Component<SinkPlan> = Component {
    name: "paimon",
    classes: &[],
    summary: "Writes rows to a Paimon table, with or without a primary key, exactly once.",
    configure,
};

fn configure(settings: &mut Settings) -> SinkPlan {
    let config = Config::configure(settings);
    let interval = settings.checkpoint_interval(Duration::from_secs(30));
    let destination = Destination { kind: "paimon".into(), address: config.root.display().to_string() };
    let elsewhere = Config { creation: None, primary_key: None, merge_engine: None, ..config.clone() };
    let previewed = config.clone();
    let open = move |context| PaimonSink::open(config.clone(), context);
    SinkPlan {
        previewer: Some(std::sync::Arc::new(move |_| Box::new(table::previewer(&previewed)))),
        output: Some(Output { roll_interval: Some(interval), compressed: true, ..Output::default() }),
        open_at: Some(std::sync::Arc::new(move |(context, address)| {
            Ok(Box::new(PaimonSink::open(Config { root: address.into(), ..elsewhere.clone() }, context)?))
        })),
        needs_no_keys: |_| true,
        ..SinkPlan::transactional(Delivery::ExactlyOnce, destination, interval, open)
    }
}

struct PaimonSink {
    config: Config,
    context: SinkContext,
    history: History,
    storage: Storage,
    writer: Option<Writer>,
    runtime: Runtime,
}

impl PaimonSink {
    fn open(config: Config, context: SinkContext) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.context(|| "cannot start the Paimon writer")?;
        let name = tailrace_core::as_file_name(&context.name);
        let history = History::new(&config.root, format!("tailrace-{:032x}-{name}", context.channel_id));
        let storage = Storage::new(&config.root, history.clone());
        let sink = Self { config, context, history, storage, writer: None, runtime };
        let differences = table::differences(&sink.config, sink.table()?.schema());
        if !differences.is_empty() {
            tracing::warn!(
                "the Paimon table {} differs from the keys: {}. The sink follows the table, since schema and partitionBy \
                 only describe a new one. Alter its columns with Flink or Spark, or name a new table",
                sink.config.root.display(),
                tailrace_core::printable(differences.join("; "))
            );
        }
        Ok(sink)
    }

    fn table(&self) -> Result<Table> {
        table::load(&self.config, &self.storage, &self.history.user)
    }

    fn cannot(&self, what: &str) -> String {
        format!("cannot {what} the Paimon table {}", self.config.root.display())
    }

    /// Why files that are not committed never can be.
    fn obstacle(&self, staged: &Staged, table: &Table) -> Result<Option<String>> {
        if table.schema().core_options().bucket() != staged.buckets {
            return Ok(Some("its number of buckets has changed".into()));
        }
        for file in staged.files(&self.config.root) {
            if !fs::exists(&file).context(|| self.cannot("read"))? {
                return Ok(Some(format!("{} was removed before its commit", file.display())));
            }
        }
        Ok(None)
    }

    /// Commits unless that has happened, and returns the obstacle if there is one.
    fn publish(&self, number: u64, staged: &Staged) -> Result<Option<String>> {
        match self.history.standing(number, staged.base).context(|| self.cannot("read the snapshots of"))? {
            Standing::Committed => return Ok(None),
            Standing::Pending => {}
            Standing::Unknown => {
                return Err(ErrorKind::Mismatch.fatal(format!(
                    "cannot tell whether checkpoint {number} was committed: its snapshots have expired and {} was \
                     removed; look for its rows, then run `tailrace channel resolve`",
                    self.history.tickets.display()
                )));
            }
        }
        let table = self.table()?;
        if let Some(obstacle) = self.obstacle(staged, &table)? {
            return Ok(Some(obstacle));
        }
        self.history.renew_ticket(number).context(|| self.cannot("write to"))?;
        let commit = TableCommit::new(table, self.history.user.clone());
        let messages = staged.messages()?;
        self.storage.begin_commit(number);
        let outcome = self.runtime.block_on(commit.commit_with_identifier(messages, number as i64));
        self.storage.end_commit().map_or(Ok(()), Err).context(|| self.cannot("commit to"))?;
        outcome.map(|()| None).context(|| self.cannot("commit to"))
    }
}

impl Transactional for PaimonSink {
    type Staged = Staged;

    fn write(&mut self, batch: &Batch, recorder: &mut dyn Recorder) -> Result<()> {
        let batch = &self.config.mapping.without_blanks(batch, &self.context.tally);
        let writer = match &mut self.writer {
            Some(writer) => writer,
            None => self.writer.insert(Writer::new(&self.table()?, &self.config.mapping, &self.context)?),
        };
        let outcome = self.runtime.block_on(writer.write(batch, recorder));
        outcome.context(|| self.cannot("write to"))
    }

    fn poll(&mut self, _idle: bool, _recorder: &mut dyn Recorder) -> Result<Urgency> {
        let is_full = self.writer.as_ref().is_some_and(|writer| writer.bytes >= CHECKPOINT_BYTES);
        Ok(if is_full { Urgency::Now } else { Urgency::Normal })
    }

    fn prepare(&mut self, preparation: &mut Preparation<'_>) -> Result<Option<Staged>> {
        let Some(writer) = self.writer.take() else { return Ok(None) };
        let (root, buckets) = (&self.config.root, writer.buckets);
        let messages = self.runtime.block_on(writer.finish()).context(|| self.cannot("write to"))?;
        let files = self.storage.take_written();
        if messages.is_empty() {
            return Ok(None);
        }
        let base = durable::sync_folders(root, &files)
            .and_then(|()| self.history.issue_ticket(preparation.checkpoint.number))
            .and_then(|()| self.history.latest())
            .context(|| self.cannot("write to"))?;
        let data_files = messages.iter().map(|message| message.new_files.len() as u64).sum();
        self.context.tally.add(Count::FILES, data_files);
        Staged::new(root, base, buckets, &files, &messages).map(Some)
    }

    fn commit(&mut self, checkpoint: &Checkpoint, staged: Staged) -> Result<()> {
        let Some(why) = self.publish(checkpoint.number, &staged)? else { return Ok(()) };
        Err(ErrorKind::Conflict.retry(why).within(self.cannot("commit to")))
    }

    fn resolve(&mut self, doubt: InDoubt<'_>, staged: Staged) -> Result<Outcome> {
        let Some(why) = self.publish(doubt.checkpoint.number, &staged)? else {
            return Ok(Outcome::Committed);
        };
        tracing::warn!("{}: {why}; the checkpoint's events are written again", self.cannot("commit to"));
        Ok(Outcome::Aborted)
    }

    fn recover(&mut self, _state: &State, _recorder: &mut dyn Recorder) -> Result<()> {
        self.history.remove_tickets().context(|| self.cannot("tidy"))
    }
}

/// Files that no `prepare` has returned can never be committed.
impl Drop for PaimonSink {
    fn drop(&mut self) {
        self.storage.take_written().iter().for_each(|file| _ = fs::remove_file(file));
    }
}
