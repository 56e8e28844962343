//! Tests that drive the source by hand on real files, with a fake clock and a channel's record as the store.

mod discovery;
mod following;
mod framing;
mod generations;
mod holding;
mod mixed;
mod neighbours;
mod positions;
mod racing;
mod rotation;
mod story;
mod structured;
mod unfinished;
mod upgrade;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tailrace_core::channel::{SourceRecord, SourceUpdate, StreamUpdate};
use tailrace_core::source::{Poll, Put, Source, SourceContext};
use tailrace_core::testing::{SimHost, configure, source_context};
use tailrace_core::{Count, Tally};

use super::state::Start;
use super::{Begin, TAILDIR};
use crate::compressed::tests::{READABLE, pack};

/// A folder of logs, a source that reads it, and a channel that survives the source.
struct Rig {
    dir: tempfile::TempDir,
    keys: BTreeMap<String, String>,
    /// A literal path to follow, in place of the keys.
    follow: Option<(PathBuf, Begin)>,
    host: Arc<SimHost>,
    tally: Tally,
    source: Option<Box<dyn Source>>,
    record: Option<SourceRecord>,
    events: Vec<Stored>,
    /// Whether puts are reported safe as soon as they are stored.
    is_syncing: bool,
    /// The last receipt and the retirements that wait for a sync.
    unsynced: (Option<u64>, Vec<String>),
}

#[derive(Debug)]
struct Stored {
    body: Vec<u8>,
    headers: BTreeMap<String, String>,
}

impl Rig {
    /// `pattern` is relative to the folder of logs.
    fn new(pattern: &str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        fs::create_dir(dir.path().join("logs")).unwrap();
        let root = dir.path().display().to_string();
        let (keys, follow, tally, source, record, events, unsynced) = Default::default();
        Self {
            dir,
            keys,
            follow,
            host: SimHost::new(1),
            tally,
            source,
            record,
            events,
            is_syncing: true,
            unsynced,
        }
        .with("filegroups", "g")
        .with("filegroups.g", &format!("{root}/logs/{pattern}"))
        .with("positionFile", &format!("{root}/positions.json"))
    }

    fn with(mut self, key: &str, value: &str) -> Self {
        self.keys.insert(key.into(), value.into());
        self
    }

    fn open(&mut self, until_idle: bool) {
        self.crash();
        let pairs: Vec<_> = self.keys.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect();
        let streams = self.record.iter().flat_map(|record| &record.streams);
        let context = SourceContext {
            resume: streams.map(|(name, stream)| (name.clone(), stream.cursor.clone())).collect(),
            has_history: self.record.is_some(),
            until_idle,
            tally: self.tally.clone(),
            ..source_context(self.host.clone())
        };
        let plan = match self.follow.clone() {
            Some((path, begin)) => super::follow(&[path], begin, 64),
            None => configure(&TAILDIR, &pairs).unwrap(),
        };
        self.source = Some((plan.open)(context).unwrap());
        if self.record.is_none() {
            self.let_file_time_pass();
        }
    }

    /// Waits until files get later times than all that has happened so far. Their clock moves in steps.
    fn let_file_time_pass(&self) {
        let now = SystemTime::now();
        while tempfile::tempfile_in(&self.dir).unwrap().metadata().unwrap().modified().unwrap() <= now {
            std::thread::yield_now();
        }
    }

    /// Does what the watcher's thread does while the channel is full.
    fn watch(&self) {
        self.source.as_ref().unwrap().backlog();
    }

    fn losses(&self) -> (u64, u64) {
        (self.tally.get(Count::loss("files")), self.tally.get(Count::loss("bytes")))
    }

    fn crash(&mut self) {
        (self.source, self.unsynced) = Default::default();
    }

    fn stop(&mut self) {
        self.source.take().unwrap().close();
    }

    /// Starts the source if need be, and polls it once.
    fn poll(&mut self) -> Option<Put> {
        if self.source.is_none() {
            self.open(false);
        }
        match self.source.as_mut().unwrap().poll(Duration::ZERO).unwrap() {
            Poll::Put(put) => Some(put),
            Poll::Idle | Poll::Finished => None,
        }
    }

    fn step(&mut self) -> bool {
        self.poll().map(|put| self.store(put, None)).is_some()
    }

    /// Stores a put as the runtime does. With `cut`, only that many events are stored and the cursor is not.
    fn store(&mut self, put: Put, cut: Option<usize>) {
        let record = self.record.get_or_insert_default();
        let mut apply = |name: &String, update| {
            record.apply(&SourceUpdate { streams: vec![(name.clone(), update)], ..Default::default() });
            record.streams.get(name).map_or(0, |stream| stream.mark)
        };
        for (name, cursor) in put.cursors {
            apply(&name, StreamUpdate::Cursor(cursor));
        }
        if let Some(progress) = put.progress {
            let mark = apply(&progress.stream, StreamUpdate::Mark(0));
            for event in
                put.batch.iter().take(cut.unwrap_or(usize::MAX)).filter(|event| event.offset() >= mark)
            {
                let headers = event.headers().map(|(name, value)| (name.into(), value.into())).collect();
                self.events.push(Stored { body: crate::tests::body_or_flaw(event), headers });
            }
            if let Some(next) = cut.and_then(|cut| put.batch.get(cut)) {
                apply(&progress.stream, StreamUpdate::Mark(next.offset()));
                return;
            }
            assert!(record.streams.contains_key(&progress.stream), "events came before their announcement");
            let streams = vec![(progress.stream, StreamUpdate::Cursor(progress.end))];
            record.apply(&SourceUpdate { streams, ..Default::default() });
        }
        self.unsynced.0 = put.receipt;
        self.unsynced.1.extend(put.retired);
        if self.is_syncing {
            self.sync();
        }
    }

    fn sync(&mut self) {
        let (receipt, retired) = std::mem::take(&mut self.unsynced);
        let streams = retired.into_iter().map(|name| (name, StreamUpdate::Retire)).collect();
        self.record.get_or_insert_default().apply(&SourceUpdate { streams, ..Default::default() });
        if let (Some(source), Some(receipt)) = (&mut self.source, receipt) {
            source.on_safe(receipt);
        }
    }

    /// Stores all that the source has without time passing.
    fn drain(&mut self) {
        assert!((0..100_000).any(|_| !self.step()), "the source never runs dry");
    }

    fn pass(&mut self, seconds: u64) {
        self.drain();
        for _ in 0..4 {
            self.host.advance(Duration::from_secs(seconds) / 4);
            self.drain();
        }
    }

    /// Lets every timeout of the source pass.
    fn settle(&mut self) {
        for seconds in [10, 200, 10] {
            self.pass(seconds);
        }
    }

    fn run_until_idle(&mut self) {
        self.open(true);
        self.drain();
        assert!(matches!(self.source.as_mut().unwrap().poll(Duration::ZERO), Ok(Poll::Finished)));
        self.stop();
    }

    fn lines(&self) -> Vec<String> {
        self.events.iter().map(|event| String::from_utf8_lossy(&event.body).into_owned()).collect()
    }

    fn header(&self, name: &str) -> Vec<&str> {
        self.events.iter().map(|event| event.headers.get(name).map_or("", String::as_str)).collect()
    }

    fn streams(&self) -> usize {
        self.record.as_ref().unwrap().streams.keys().filter(|name| *name != Start::STREAM).count()
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join("logs").join(name)
    }

    fn writer(&self, name: &str) -> File {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        File::options().create(true).append(true).open(self.path(name)).unwrap()
    }

    fn append(&self, name: &str, text: impl AsRef<[u8]>) {
        self.writer(name).write_all(text.as_ref()).unwrap();
    }

    fn rename(&self, from: &str, to: &str) {
        fs::create_dir_all(self.path(to).parent().unwrap()).unwrap();
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    fn copy(&self, from: &str, to: &str) {
        fs::create_dir_all(self.path(to).parent().unwrap()).unwrap();
        fs::copy(self.path(from), self.path(to)).unwrap();
    }

    fn remove(&self, name: &str) {
        fs::remove_file(self.path(name)).unwrap();
    }

    fn truncate(&self, name: &str) {
        self.writer(name).set_len(0).unwrap();
    }

    fn link(&self, target: &str, name: &str) {
        std::os::unix::fs::symlink(self.path(target), self.path("link.new")).unwrap();
        self.rename("link.new", name);
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    /// Compresses in the format that the new name ends with.
    fn compress(&self, from: &str, to: &str) {
        self.append(to, pack(to.rsplit('.').next().unwrap(), &self.read(from)));
        self.remove(from);
    }

    fn set_modified(&self, name: &str, time: SystemTime) {
        self.writer(name).set_modified(time).unwrap();
    }
}
