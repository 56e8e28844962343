//! A destination across a network, like a database or Kafka, and two sinks for it.
//!
//! Any call may fail, be applied with its reply lost, or time out and be applied at any later moment.
//! Unlike a folder it cannot roll forward, so it exercises aborts, fencing and dead letters.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tailrace_core::channel::Destination;
use tailrace_core::plan::{Delivery, SinkPlan};
use tailrace_core::sink::{
    AtLeastOnce, Checkpoint, InDoubt, Outcome, Preparation, Recorder, SinkContext, Transactional,
};
use tailrace_core::{Batch, ErrorKind, Result};

#[derive(Default)]
pub struct Remote {
    pub rows: Vec<String>,
    /// The rows of open transactions.
    staged: BTreeMap<u64, Vec<String>>,
    /// By channel and sink. A marker is stored in the same transaction as its rows.
    markers: BTreeMap<String, Marker>,
    /// Calls that timed out and are still on their way.
    late: Vec<(String, Call)>,
    /// Whether it rejects the events of one kind.
    pub rejects: bool,
    pub is_calm: bool,
    pub notes: Vec<String>,
}

#[derive(Debug, Clone, Copy, Default)]
struct Marker {
    committed: u64,
    /// No checkpoint up to this one can commit any more.
    fenced: u64,
}

enum Call {
    Connect,
    Insert(Vec<String>),
    Stage(u64, Vec<String>),
    Commit(u64, Checkpoint),
    Fence(u64),
    Look,
}

impl Call {
    fn name(&self) -> &'static str {
        match self {
            Self::Connect => "connect",
            Self::Insert(_) => "insert",
            Self::Stage(..) => "stage",
            Self::Commit(..) => "commit",
            Self::Fence(_) => "fence",
            Self::Look => "look",
        }
    }
}

impl Remote {
    /// Applies one of the calls that are on their way, in no particular order.
    pub fn land_late_call(&mut self, pick: usize) {
        if !self.late.is_empty() {
            let (sink, call) = self.late.remove(pick % self.late.len());
            self.notes.push(format!("{} applied late", call.name()));
            self.apply(&sink, call);
        }
    }

    pub fn land_all_late_calls(&mut self) {
        while !self.late.is_empty() {
            self.land_late_call(0);
        }
    }

    /// Returns the sink's last committed checkpoint.
    fn apply(&mut self, sink: &str, call: Call) -> u64 {
        let marker = self.markers.entry(sink.to_owned()).or_default();
        match call {
            Call::Connect | Call::Look => {}
            Call::Insert(rows) => self.rows.extend(rows),
            Call::Stage(transaction, rows) => self.staged.entry(transaction).or_default().extend(rows),
            Call::Commit(transaction, checkpoint) => {
                let rows = self.staged.remove(&transaction).unwrap_or_default();
                if marker.committed == checkpoint.previous && marker.fenced < checkpoint.number {
                    marker.committed = checkpoint.number;
                    self.rows.extend(rows);
                }
            }
            Call::Fence(number) => marker.fenced = marker.fenced.max(number),
        }
        marker.committed
    }
}

/// A sink that commits transactions, or with [`Delivery::AtLeastOnce`] one that inserts as it goes.
pub fn sink(remote: Arc<Mutex<Remote>>, delivery: Delivery, interval: Duration, fences: bool) -> SinkPlan {
    let destination = Destination { kind: "remote".into(), address: String::new() };
    let open = move |context: SinkContext| {
        let transaction = context.host.random();
        let marker = format!("{} {}", context.channel_id, context.name);
        let sink = RemoteSink { remote: remote.clone(), context, marker, fences, transaction };
        sink.call(Call::Connect).map(|_| sink)
    };
    let plan = match delivery {
        Delivery::AtLeastOnce => SinkPlan::at_least_once(destination, interval, open),
        _ => SinkPlan::transactional(delivery, destination, interval, open),
    };
    SinkPlan { write_limit: 7, ..plan }
}

struct RemoteSink {
    remote: Arc<Mutex<Remote>>,
    context: SinkContext,
    /// The name of its marker.
    marker: String,
    fences: bool,
    transaction: u64,
}

impl RemoteSink {
    fn call(&self, call: Call) -> Result<u64> {
        let (mut remote, sink, name) = (self.remote.lock(), &self.marker, call.name());
        let one_in = if matches!(call, Call::Commit(..)) { 10 } else { 40 };
        let fault = match self.context.host.random() % one_in {
            roll if roll > 2 || remote.is_calm => return Ok(remote.apply(sink, call)),
            0 => "failed",
            1 => {
                remote.apply(sink, call);
                "applied, reply lost"
            }
            _ => {
                remote.late.push((sink.clone(), call));
                "timed out"
            }
        };
        remote.notes.push(format!("{name} {fault}"));
        Err(ErrorKind::Other.retry(format!("{name} {fault}")))
    }

    /// Makes a row of each event that it does not reject.
    fn rows(&self, batch: &Batch, recorder: &mut dyn Recorder) -> Vec<String> {
        let (mut rows, rejects) = (Vec::new(), self.remote.lock().rejects);
        for event in batch.iter() {
            match event.header("kind").as_deref() {
                Some("nine") if rejects => recorder.reject(event, &"nine".into()),
                _ => rows.push(String::from_utf8_lossy(event.body()).into_owned()),
            }
        }
        rows
    }
}

impl AtLeastOnce for RemoteSink {
    fn write(&mut self, batch: &Batch, recorder: &mut dyn Recorder) -> Result<()> {
        self.call(Call::Insert(self.rows(batch, recorder))).map(drop)
    }
}

impl Transactional for RemoteSink {
    type Staged = ();
    /// The marker is the checkpoint's number, so every intent must move it.
    const WHEN_EMPTY: Option<()> = Some(());

    fn write(&mut self, batch: &Batch, recorder: &mut dyn Recorder) -> Result<()> {
        self.call(Call::Stage(self.transaction, self.rows(batch, recorder))).map(drop)
    }

    fn prepare(&mut self, _: &mut Preparation<'_>) -> Result<Option<()>> {
        Ok(None)
    }

    fn commit(&mut self, checkpoint: &Checkpoint, (): ()) -> Result<()> {
        match self.call(Call::Commit(self.transaction, checkpoint.clone()))? {
            marker if marker == checkpoint.number => Ok(()),
            marker => Err(ErrorKind::Other.fatal(format!(
                "the destination is at checkpoint {marker} and the channel at {}",
                checkpoint.previous
            ))),
        }
    }

    fn resolve(&mut self, InDoubt { checkpoint, .. }: InDoubt<'_>, (): ()) -> Result<Outcome> {
        if self.fences {
            self.call(Call::Fence(checkpoint.number))?;
        }
        let outcome =
            if self.call(Call::Look)? == checkpoint.number { Outcome::Committed } else { Outcome::Aborted };
        self.remote.lock().notes.push(format!("{outcome:?}"));
        Ok(outcome)
    }
}
