//! Conditions that take a slow disk. No real one is slow on request, so these agents run in this
//! process, where a disk can be handed to them.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tailrace_channel::Config;
use tailrace_core::channel::Destination;
use tailrace_core::plan::{AgentPlan, ChannelNode, Input, SinkNode, SinkPlan, SourceNode, SourcePlan};
use tailrace_core::sink::{AtLeastOnce, Recorder};
use tailrace_core::source::{Poll, Source};
use tailrace_core::{Batch, Context, RealHost};
use tailrace_disk::{Appender, Disk, Existing, Reader, SimDisk};
use tailrace_monitor::Monitor;
use tailrace_monitor::snapshot::{Condition, Diagnosis};
use tailrace_runtime::{Agent, Options};
use tailrace_testkit::{PATIENCE, Result, poll};

const SLOW: Duration = Duration::from_millis(400);

pub fn channel() -> Result<()> {
    let found = first_diagnosis(SLOW, Duration::ZERO)?;
    assert_eq!((found.condition, found.component.as_str()), (Condition::SlowDisk, "channel ch"), "{found:?}");
    Ok(())
}

pub fn commits() -> Result<()> {
    let found = first_diagnosis(Duration::ZERO, SLOW)?;
    assert_eq!(
        (found.condition, found.component.as_str()),
        (Condition::CheckpointInterval, "sink sink"),
        "{found:?}"
    );
    assert!(
        found.finding.contains("checkpointInterval is 50 ms") && found.advice.contains("Raise"),
        "{found:?}"
    );
    Ok(())
}

/// Runs a flow whose channel and whose sink take this long to sync.
fn first_diagnosis(channel_sync: Duration, sink_sync: Duration) -> Result<Diagnosis> {
    let source = SourceNode::new(SourcePlan::new(Input::Replayable, |_| Ok(Trickle)), vec!["ch".into()]);
    let config = Config { minimum_free_bytes: 0, ..Config::file(vec!["/simulated".into()]) };
    let channel = config.plan(Arc::new(Slow(SimDisk::new(1), channel_sync)), 100, Duration::ZERO);
    let output = move |_| {
        let file = Slow(SimDisk::new(2), sink_sync).create(Path::new("/output"));
        file.map(Output).context(|| "cannot create the output")
    };
    let sink = SinkPlan::at_least_once(Destination::default(), Duration::from_millis(50), output);
    let plan = AgentPlan {
        sources: [("src".into(), source)].into(),
        channels: [(
            "ch".into(),
            ChannelNode { plan: channel, default_dir: "/simulated".into(), fingerprint: 0 },
        )]
        .into(),
        sinks: [("sink".into(), SinkNode { plan: sink, channel: "ch".into(), fingerprint: 0 })].into(),
        ..AgentPlan::default()
    };
    let monitor = Monitor::start(plan.clone(), str::to_owned)?;
    let host = Arc::new(RealHost::default());
    let options = Options::new(host, Arc::new(|| ()));
    let agent = Agent::start(plan.clone(), options, monitor.instruments())?;
    monitor.run(plan);
    let found = poll("a diagnosis", PATIENCE, || Ok(monitor.snapshot().diagnoses.into_iter().next()));
    agent.stop().1?;
    found
}

struct Trickle;

impl Source for Trickle {
    fn poll(&mut self, _: Duration) -> tailrace_core::Result<Poll> {
        std::thread::sleep(Duration::from_millis(20));
        Ok(Poll::Put(Batch::of(["an event"]).into()))
    }
}

/// A sink that syncs its one file at each checkpoint.
struct Output(Box<dyn Appender>);

impl AtLeastOnce for Output {
    fn write(&mut self, batch: &Batch, _: &mut dyn Recorder) -> tailrace_core::Result<()> {
        batch.iter().try_for_each(|event| self.0.append(event.body())).context(|| "cannot write")
    }

    fn flush(&mut self, _: &mut dyn Recorder) -> tailrace_core::Result<()> {
        self.0.sync().context(|| "cannot sync")
    }
}

/// A disk or a file whose every sync takes this long.
struct Slow<T>(T, Duration);

impl Appender for Slow<Box<dyn Appender>> {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.append(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }

    fn begin_sync(&mut self) -> io::Result<tailrace_disk::PendingSync> {
        std::thread::sleep(self.1);
        self.0.begin_sync()
    }
}

impl Disk for Slow<SimDisk> {
    fn create(&self, path: &Path) -> io::Result<Box<dyn Appender>> {
        Ok(Box::new(Slow(self.0.create(path)?, self.1)))
    }

    fn reopen(&self, path: &Path, len: u64) -> io::Result<Box<dyn Appender>> {
        Ok(Box::new(Slow(self.0.reopen(path, len)?, self.1)))
    }

    fn create_dir(&self, dir: &Path) -> io::Result<bool> {
        self.0.create_dir(dir)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        self.0.list(dir)
    }

    fn size(&self, path: &Path) -> io::Result<Option<u64>> {
        self.0.size(path)
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn Reader>> {
        self.0.open(path)
    }

    fn rename(&self, from: &Path, to: &Path, existing: Existing) -> io::Result<()> {
        self.0.rename(from, to, existing)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.0.remove(path)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        self.0.sync_dir(dir)
    }

    fn free_bytes(&self, dir: &Path) -> io::Result<u64> {
        self.0.free_bytes(dir)
    }

    fn reserve(&self, path: &Path, bytes: u64) -> io::Result<()> {
        self.0.reserve(path, bytes)
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Send + Sync>> {
        self.0.lock(path)
    }
}
