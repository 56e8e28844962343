//! Damage and odd moments, on logs made here. The interop tests read what real Flume wrote.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tailrace_core::flume_takes::FindWritten;
use tailrace_core::plan::{Input, SourcePlan};
use tailrace_core::source::{Cursor, Poll, Source, SourceContext};
use tailrace_core::stored::Stored;
use tailrace_core::testing::{SimHost, source_context};
use tailrace_core::{Batch, ErrorKind, Result};

use crate::folders::Folders;
use crate::source::{Backlog, Written};

fn delimited(bytes: &[u8]) -> Vec<u8> {
    [&[u8::try_from(bytes.len()).unwrap()], bytes].concat()
}

fn field(number: u8, bytes: &[u8]) -> Vec<u8> {
    [vec![number << 3 | 2], delimited(bytes)].concat()
}

fn fixed32(number: u8, value: u32) -> Vec<u8> {
    [&[number << 3 | 5][..], &value.to_le_bytes()].concat()
}

fn fixed64(number: u8, value: u64) -> Vec<u8> {
    [&[number << 3 | 1][..], &value.to_le_bytes()].concat()
}

/// A Flume channel with one folder.
#[derive(Default)]
struct Flume {
    logs: BTreeMap<u32, Vec<u8>>,
    write_order: u64,
    sinks: Vec<FindWritten>,
    /// The write order of the checkpoint, and its queue.
    checkpoint: Option<(u64, Vec<(u32, u32)>)>,
}

impl Flume {
    fn record(&mut self, log: u32, kind: u32, transaction: u64, body: &[u8]) -> u32 {
        self.write_order += 1;
        let header = [fixed32(1, kind), fixed64(2, transaction), fixed64(3, self.write_order)].concat();
        let payload = [delimited(&header), delimited(body), vec![0]].concat();
        let log = self.logs.entry(log).or_default();
        let offset = log.len() as u32;
        log.extend([&[0x7f][..], &(payload.len() as u32).to_be_bytes(), &payload].concat());
        offset
    }

    fn put(&mut self, log: u32, transaction: u64, body: &str) -> u32 {
        let sum = fixed64(2, crc32fast::hash(body.as_bytes()).into());
        self.record(log, 1, transaction, &[field(1, &field(2, body.as_bytes())), sum].concat())
    }

    fn put_alone(&mut self, log: u32, body: &str) -> u32 {
        let transaction = 1000 + self.write_order;
        let offset = self.put(log, transaction, body);
        self.record(log, 4, transaction, &fixed32(1, 1));
        offset
    }

    fn take(&mut self, log: u32, transaction: u64, (from, offset): (u32, u32)) {
        self.record(log, 2, transaction, &[fixed32(1, from), fixed32(2, offset)].concat());
    }

    fn write_logs(&self, dir: &Path) {
        for (id, log) in &self.logs {
            fs::write(dir.join(format!("log-{id}")), [log, &[0x80; 100][..]].concat()).unwrap();
            fs::write(dir.join(format!("log-{id}.meta")), delimited(&fixed32(1, 3))).unwrap();
        }
    }

    /// Imports at most `puts` puts. Returns the bodies and the counts, and moves the cursors.
    fn import(
        &self,
        cursors: &mut BTreeMap<String, Cursor>,
        puts: usize,
    ) -> Result<(String, BTreeMap<String, u64>)> {
        let dir = tempfile::tempdir().unwrap();
        self.write_logs(dir.path());
        if let Some((write_order, queue)) = &self.checkpoint {
            let mut slots = vec![0; 1029];
            slots[..2].copy_from_slice(&[3, *write_order]);
            slots.extend(queue.iter().map(|&(log, offset)| u64::from(log) << 32 | u64::from(offset)));
            let ring = slots.into_iter().flat_map(u64::to_be_bytes).collect();
            let meta = delimited(
                &[fixed64(2, *write_order), fixed32(3, queue.len() as u32), fixed32(4, 0)].concat(),
            );
            for (name, bytes) in [
                ("checkpoint", ring),
                ("checkpoint.meta", meta),
                ("inflightputs", vec![]),
                ("inflighttakes", vec![]),
            ] {
                fs::write(dir.path().join(name), bytes).unwrap();
            }
        }
        let context = SourceContext { resume: cursors.clone(), ..source_context(SimHost::new(0)) };
        let mut source = Backlog::open(
            &Folders { data: vec![dir.path().into()], checkpoint: Some(dir.path().into()) },
            &self.sinks,
            context.clone(),
        )?;
        let mut bodies = String::new();
        for _ in 0..puts {
            let Poll::Put(put) = source.poll(Duration::ZERO)? else { break };
            bodies.extend(put.batch.iter().map(|event| String::from_utf8_lossy(event.body())));
            cursors.extend(put.cursors.into_iter().chain(put.progress.map(|it| (it.stream, it.end))));
        }
        Ok((bodies, context.tally.counts().by_name()))
    }

    fn import_all(&self) -> (String, BTreeMap<String, u64>) {
        self.import(&mut BTreeMap::new(), usize::MAX).unwrap()
    }
}

struct DataDir(tempfile::TempDir);

impl tailrace_conformance::source::Subject for DataDir {
    fn plan(&mut self) -> tailrace_conformance::Result<SourcePlan> {
        self.0 = tempfile::tempdir()?;
        let folders = Folders { data: vec![self.0.path().into()], checkpoint: None };
        Ok(SourcePlan::new(Input::Replayable, move |context| Backlog::open(&folders, &[], context)))
    }

    /// Another run of Flume, which opens two new logs and writes three events to each in turn.
    fn feed(&self, numbers: Range<u64>) -> tailrace_conformance::Result {
        let mut flume = Flume { write_order: 2 * numbers.start, ..Flume::default() };
        for number in numbers.clone() {
            let log = 1 + numbers.start + number / 3 % 2;
            flume.put_alone(log as u32, &number.to_string());
        }
        flume.write_logs(self.0.path());
        Ok(())
    }
}

#[test]
fn the_import_conforms() -> tailrace_conformance::Result {
    tailrace_conformance::source::check(&mut DataDir(tempfile::tempdir()?))
}

#[test]
fn only_committed_puts_and_takes_count() {
    let mut flume = Flume::default();
    let [a, b, c] = ["a", "b", "c"].map(|body| (2, flume.put_alone(2, body)));
    flume.take(1, 1, a);
    flume.record(1, 4, 1, &fixed32(1, 2));
    flume.take(2, 2, b);
    flume.record(2, 3, 2, &[]);
    flume.take(2, 3, c);
    flume.put(2, 4, "d");
    flume.record(3, 4, 4, &fixed32(1, 1));
    flume.put(3, 5, "never committed");
    assert_eq!(flume.import_all(), ("bcd".to_owned(), BTreeMap::new()));
}

#[test]
fn an_import_continues_in_order_after_any_put() {
    let mut flume = Flume::default();
    for (log, body) in [(1, "a"), (1, "b"), (2, "c"), (1, "d"), (2, "e")] {
        flume.put_alone(log, body);
    }
    for puts in 0..6 {
        let mut cursors = BTreeMap::new();
        let parts = [puts, usize::MAX, usize::MAX].map(|puts| flume.import(&mut cursors, puts).unwrap().0);
        assert_eq!(parts.concat(), "abcde");
    }
}

/// Has delivered `a`, and was stopped while one sink held `b` and `d`, and another `c`.
fn interrupted() -> Flume {
    let mut flume = Flume::default();
    let puts = [(1, "a"), (1, "b"), (2, "c"), (1, "d"), (2, "e"), (1, "f")];
    let [a, b, c, d, ..] = puts.map(|(log, body)| (log, flume.put_alone(log, body)));
    for (transaction, batch) in [(1, &[a, b][..]), (2, &[a]), (3, &[b]), (4, &[b, d]), (5, &[c])] {
        batch.iter().for_each(|put| flume.take(2, transaction, *put));
        match transaction {
            2 => _ = flume.record(2, 4, transaction, &fixed32(1, 2)),
            5 => {}
            _ => _ = flume.record(2, 3, transaction, &[]),
        }
    }
    flume
}

#[test]
fn what_a_sink_has_written_is_left_out_whatever_it_says_after_a_crash() {
    let finding = |found: &'static [(usize, usize)]| -> Vec<FindWritten> {
        vec![Arc::new(move |takes, _| {
            let text = |batch: &Batch| batch.iter().map(|event| char::from(event.body()[0])).collect();
            assert_eq!(takes.committed.iter().map(text).collect::<Vec<String>>(), ["a"]);
            assert_eq!(takes.interrupted.iter().map(text).collect::<Vec<String>>(), ["c", "bd"]);
            Ok(found.to_vec())
        })]
    };
    for puts in 1..6 {
        let (mut flume, mut cursors) = (interrupted(), BTreeMap::new());
        flume.sinks = finding(&[(1, 0), (1, 1)]);
        let before = flume.import(&mut cursors, puts).unwrap().0;
        flume.sinks = finding(&[(0, 0)]);
        assert_eq!(before + &flume.import(&mut cursors, usize::MAX).unwrap().0, "cef");
    }
}

#[test]
fn a_take_that_was_committed_and_then_rolled_back_is_not_repeated() {
    let mut flume = Flume::default();
    let [a, b] = ["a", "b"].map(|body| (1, flume.put_alone(1, body)));
    flume.take(1, 1, a);
    flume.record(1, 4, 1, &fixed32(1, 2));
    flume.record(1, 3, 1, &[]);
    flume.checkpoint = Some((flume.write_order, vec![a, b]));
    assert_eq!(flume.import_all().0, "b");
}

#[test]
fn everything_is_delivered_when_the_output_cannot_be_read() {
    let flume =
        Flume { sinks: vec![Arc::new(|_, _| Err(ErrorKind::Other.retry("no answer")))], ..interrupted() };
    assert_eq!(flume.import_all().0, "bcdef");
}

#[test]
fn version_1_of_the_cursor_is_read() {
    assert_eq!(Written::from_bytes(b"\x01\x02\x07\xac\x02"), Ok(Written([7, 300].into())));
}

#[test]
fn a_new_log_with_an_old_number_is_imported() {
    let mut cursors = BTreeMap::new();
    for (write_order, body) in [(900, "old"), (5, "new")] {
        let mut flume = Flume { write_order, ..Flume::default() };
        flume.put_alone(1, body);
        assert_eq!(flume.import(&mut cursors, usize::MAX).unwrap().0, body);
    }
}

#[test]
fn a_torn_end_is_no_loss_and_damage_is_counted() {
    let mut flume = Flume::default();
    let offsets = ["a", "b", "c", "d", "e"].map(|body| flume.put_alone(1, body) as usize);
    let log = flume.logs.get_mut(&1).unwrap();
    log.truncate(offsets[4] + 20);
    assert_eq!(flume.import_all(), ("abcd".to_owned(), BTreeMap::new()));
    let log = flume.logs.get_mut(&1).unwrap();
    log[offsets[1] + 34] = b'B';
    log[offsets[2]] = 0x55;
    let counts = [("lost_bytes".to_owned(), 45), ("lost_events".to_owned(), 1)].into();
    assert_eq!(flume.import_all(), ("ad".to_owned(), counts));
}

#[test]
fn version_1_of_the_name_file_is_read() {
    let dir = tempfile::tempdir().unwrap();
    let folders = Folders { data: vec![dir.path().into()], checkpoint: None };
    fs::write(dir.path().join("tailrace-import"), "1 first\n").unwrap();
    folders.remember_source_name("second").unwrap();
    assert_eq!(folders.source_name().unwrap().unwrap(), "first");
}
