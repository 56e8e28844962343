//! The runtime's side of the commit protocol, with a recorder that survives every crash.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tailrace_core::plan::SinkPlan;
use tailrace_core::settings::{Settings, Severity};
use tailrace_core::sink::{Checkpoint, Intent, Sink, SinkContext, Urgency, apply_changes};
use tailrace_core::testing::{MemoryRecorder, NoReplay, SimHost, sink_context};
use tailrace_core::{Batch, BatchBuilder, Result};
use tailrace_disk::SimDisk;

/// Plain text under `/out`, with every roll off.
const BASE: [(&str, &str); 5] = [
    ("hdfs.path", "/out"),
    ("hdfs.fileType", "DataStream"),
    ("hdfs.rollCount", "0"),
    ("hdfs.rollSize", "0"),
    ("hdfs.rollInterval", "0"),
];

pub struct Driver {
    pub plan: SinkPlan,
    pub host: Arc<SimHost>,
    pub context: SinkContext,
    pub recorder: MemoryRecorder,
    /// How many events are covered by an intent.
    pub committed: usize,
    written: usize,
    intent: Option<Intent>,
    sink: Option<Box<dyn Sink>>,
}

pub fn plan(disk: &SimDisk, keys: &[(&str, &str)]) -> SinkPlan {
    let mut settings = Settings::of(BASE.iter().chain(keys).copied());
    let plan = tailrace_file_sinks::hdfs_on_disk(&mut settings, Arc::new(disk.clone()));
    assert!(
        settings.problems.iter().all(|problem| problem.severity != Severity::Error),
        "{:?}",
        settings.problems
    );
    plan
}

/// A driver of an `hdfs` sink on a new simulated disk.
pub fn simulated(keys: &[(&str, &str)]) -> (Driver, SimDisk) {
    let disk = SimDisk::new(0);
    (Driver::new(plan(&disk, keys), 1), disk)
}

impl Driver {
    pub fn new(plan: SinkPlan, channel_id: u64) -> Self {
        let host = SimHost::new(channel_id);
        let context = SinkContext { channel_id: channel_id.into(), ..sink_context(host.clone()) };
        let recorder = MemoryRecorder::default();
        Self { plan, host, context, recorder, committed: 0, written: 0, intent: None, sink: None }
    }

    /// The number of the next event to write.
    pub fn position(&self) -> usize {
        self.committed + self.written
    }

    pub fn crash(&mut self) {
        (self.sink, self.written) = (None, 0);
    }

    /// Opens, resolves and recovers, unless the sink is running.
    pub fn start(&mut self) -> Result<()> {
        self.with_sink(|_, _| Ok(()))
    }

    pub fn write(&mut self, batch: &Batch) -> Result<()> {
        self.with_sink(|driver, sink| {
            driver.written += batch.len();
            sink.write(batch, &mut driver.recorder)
        })
    }

    /// Lets time pass with an empty channel.
    pub fn idle(&mut self, millis: u64) -> Result<Urgency> {
        self.host.advance(Duration::from_millis(millis));
        self.with_sink(|driver, sink| sink.poll(true, &mut driver.recorder))
    }

    /// Goes as far as the intent.
    pub fn prepare(&mut self, last: bool) -> Result<()> {
        self.with_sink(|driver, sink| {
            let prepared = sink.prepare(&Checkpoint::default(), last, &mut driver.recorder)?;
            driver.intent = Some(Intent { prepared, ..Intent::default() });
            driver.committed += std::mem::take(&mut driver.written);
            Ok(())
        })
    }

    pub fn checkpoint(&mut self, last: bool) -> Result<()> {
        self.prepare(last)?;
        self.with_sink(|driver, sink| driver.settle(|intent| sink.commit(intent)))?;
        if last {
            self.crash();
        }
        Ok(())
    }

    fn settle(&mut self, how: impl FnOnce(&Intent) -> Result<()>) -> Result<()> {
        if let Some(intent) = &self.intent {
            how(intent)?;
            apply_changes(&mut self.recorder.state, self.intent.take().unwrap().prepared.changes);
        }
        Ok(())
    }

    fn with_sink<T>(&mut self, work: impl FnOnce(&mut Self, &mut dyn Sink) -> Result<T>) -> Result<T> {
        let mut sink = match self.sink.take() {
            Some(sink) => sink,
            None => {
                let mut sink = (self.plan.open)(self.context.clone())?;
                self.settle(|intent| sink.resolve(intent, &mut NoReplay).map(drop))?;
                sink.recover(&self.recorder.state.clone(), &mut self.recorder)?;
                sink
            }
        };
        let outcome = work(self, &mut *sink);
        match outcome {
            Ok(_) => self.sink = Some(sink),
            Err(_) => self.crash(),
        }
        outcome
    }
}

/// Events that each have one header.
pub fn with_header(name: &str, events: &[(&str, &str)]) -> Batch {
    let mut builder = BatchBuilder::default();
    for (value, body) in events {
        builder.push(body.as_bytes());
        builder.header(name, value);
    }
    builder.finish()
}

/// Every file's text, by path. The clock's start is written as `T`, so `T001` is its first counter.
pub fn files(disk: &SimDisk) -> BTreeMap<String, String> {
    let start = (SimHost::START_MILLIS / 1000).to_string();
    let show = |(path, bytes): (std::path::PathBuf, Vec<u8>)| {
        (path.to_str().unwrap().replacen(&start, "T", 1), String::from_utf8_lossy(&bytes).into_owned())
    };
    disk.files("/").into_iter().map(show).collect()
}

#[track_caller]
pub fn assert_files(disk: &SimDisk, expected: &[(&str, &str)]) {
    let files = files(disk);
    assert_eq!(files.iter().map(|(path, text)| (&**path, &**text)).collect::<Vec<_>>(), expected);
}
