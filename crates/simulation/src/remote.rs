//! A transactional destination, like a database or Kafka, and a sink for it. Unlike a folder it
//! cannot roll forward, so it exercises aborts, fencing and dead letters.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tailrace_core::channel::Destination;
use tailrace_core::plan::{Delivery, SinkPlan};
use tailrace_core::sink::{Checkpoint, Intent, Journal, Outcome, Replay, Sink, SinkContext};
use tailrace_core::{Batch, Error, Result};

#[derive(Default)]
pub struct Remote {
    pub rows: Vec<String>,
    /// The number of the last checkpoint, stored in the same transaction as its rows.
    marker: u64,
    /// A commit that timed out and is still on its way.
    late: Option<(Checkpoint, Vec<String>)>,
    pub is_calm: bool,
    pub notes: Vec<String>,
}

impl Remote {
    pub fn land_late_commit(&mut self) {
        if let Some((checkpoint, rows)) = self.late.take().filter(|(late, _)| late.previous == self.marker) {
            self.marker = checkpoint.number;
            self.rows.extend(rows);
        }
    }
}

pub fn sink(remote: Arc<Mutex<Remote>>, interval: Duration) -> SinkPlan {
    let destination = Destination { kind: "remote".into(), address: String::new() };
    let open = move |context| Ok(RemoteSink { remote: remote.clone(), context, rows: Vec::new() });
    SinkPlan { write_limit: 7, ..SinkPlan::new(Delivery::ExactlyOnce, destination, interval, open) }
}

struct RemoteSink {
    remote: Arc<Mutex<Remote>>,
    context: SinkContext,
    rows: Vec<String>,
}

impl RemoteSink {
    fn fails(&self, one_in: u64) -> bool {
        !self.remote.lock().is_calm && self.context.host.random().is_multiple_of(one_in)
    }
}

impl Sink for RemoteSink {
    fn write(&mut self, batch: &Batch, journal: &mut dyn Journal) -> Result<()> {
        if self.fails(15) {
            return Err(Error::retry("the write was refused"));
        }
        for event in batch.iter() {
            match event.header("kind").as_deref() {
                Some("nine") => journal.reject(event, "nine"),
                _ => self.rows.push(String::from_utf8_lossy(event.body()).into_owned()),
            }
        }
        Ok(())
    }

    fn commit(&mut self, intent: &Intent) -> Result<()> {
        let (is_refused, is_late, loses_reply) = (self.fails(10), self.fails(10), self.fails(10));
        let mut remote = self.remote.lock();
        if remote.marker != intent.checkpoint.previous {
            let (marker, previous) = (remote.marker, intent.checkpoint.previous);
            return Err(Error::fatal(format!(
                "the destination is at checkpoint {marker} and the channel at {previous}"
            )));
        }
        if is_refused {
            remote.notes.push("commit refused".into());
            return Err(Error::retry("the commit was refused"));
        }
        remote.late = Some((intent.checkpoint.clone(), std::mem::take(&mut self.rows)));
        if !is_late {
            remote.land_late_commit();
        }
        if is_late || loses_reply { Err(Error::retry("the commit timed out")) } else { Ok(()) }
    }

    fn resolve(&mut self, intent: &Intent, _: &mut dyn Replay) -> Result<Outcome> {
        let mut remote = self.remote.lock();
        remote.late = None;
        let outcome =
            if remote.marker == intent.checkpoint.number { Outcome::Committed } else { Outcome::Aborted };
        remote.notes.push(format!("{outcome:?}"));
        Ok(outcome)
    }
}
