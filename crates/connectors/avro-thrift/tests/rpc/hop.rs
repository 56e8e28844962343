//! The exactly-once hop.

use std::time::Duration;

use tailrace_avro_thrift::{AVRO_SINK, AVRO_SOURCE};
use tailrace_core::sink::{Checkpoint, Intent, Outcome, Replay, Sink, State, Urgency, apply_changes};
use tailrace_core::testing::MemoryRecorder;
use tailrace_core::{Batch, BatchBuilder, Repeat, Result};

use crate::collector::Collector;

/// What a sender's channel holds. Cloning it clones the data directory.
#[derive(Clone, Default)]
struct Disk {
    state: State,
    open: Option<(Intent, Events)>,
}

#[derive(Clone)]
pub struct Events(pub Vec<(u64, Batch)>);

impl Replay for Events {
    fn next(&mut self) -> Result<Option<(u64, Batch)>> {
        Ok((!self.0.is_empty()).then(|| self.0.remove(0)))
    }
}

impl Disk {
    fn start(&mut self, collector: &Collector) -> Box<dyn Sink> {
        let mut sink = collector.sink(&AVRO_SINK, &[]).unwrap();
        if let Some((intent, mut events)) = self.open.take() {
            assert_eq!(sink.resolve(&intent, &mut events).unwrap(), Outcome::Committed);
            apply_changes(&mut self.state, intent.prepared.changes);
        }
        sink.recover(&self.state, &mut MemoryRecorder::default()).unwrap();
        sink
    }

    /// Returns how many events were rejected. A replay will cut the events differently.
    fn intend(&mut self, sink: &mut dyn Sink, batch: &Batch) -> Result<usize> {
        let mut recorder = MemoryRecorder::default();
        sink.write(batch, &mut recorder)?;
        let prepared = sink.prepare(&Checkpoint::default(), false, &mut recorder)?;
        let events = (0..batch.len()).step_by(2).map(|at| (at as u64, batch.slice(at..at + 2))).collect();
        self.open = Some((Intent { prepared, ..Intent::default() }, Events(events)));
        Ok(recorder.rejected.len())
    }

    fn commit(&mut self, sink: &mut dyn Sink) -> Result<()> {
        sink.commit(&self.open.as_ref().unwrap().0)?;
        apply_changes(&mut self.state, self.open.take().unwrap().0.prepared.changes);
        Ok(())
    }

    fn send(&mut self, sink: &mut dyn Sink, bodies: &[&str]) -> Result<()> {
        self.intend(sink, &Batch::of(bodies))?;
        self.commit(sink)
    }
}

fn pair() -> (Collector, Disk, Box<dyn Sink>) {
    let (collector, mut disk) =
        (Collector::start(&AVRO_SOURCE, &[("maxFrameBytes", "65536")]), Disk::default());
    let sink = disk.start(&collector);
    (collector, disk, sink)
}

#[test]
fn nothing_is_sent_before_the_intent_and_ids_survive() {
    let (collector, mut disk, mut sink) = pair();
    disk.intend(&mut *sink, &Batch::of(["a", "b"]).numbered("edge/file", 40).with_header("zone", "eu"))
        .unwrap();
    assert!(collector.bodies().is_empty());
    disk.commit(&mut *sink).unwrap();
    let stored = collector.stored.lock();
    let event = stored.batches[0].get(1).unwrap();
    assert_eq!((event.id().as_str(), event.header("zone").as_deref()), ("edge/file:41", Some("eu")));
}

#[test]
fn a_lost_reply_repeats_nothing_even_across_a_restart_of_the_receiver() {
    let (mut collector, mut disk, mut sink) = pair();
    disk.send(&mut *sink, &["a"]).unwrap();
    collector.stored.lock().loses_replies = true;
    disk.send(&mut *sink, &["b", "c", "d"]).unwrap_err();
    collector.stored.lock().loses_replies = false;
    collector.restart();
    let mut sink = disk.start(&collector);
    disk.send(&mut *sink, &["e"]).unwrap();
    assert_eq!(collector.bodies(), ["a", "b", "c", "d", "e"]);
    assert_eq!(collector.tally.get(Repeat::Ignored), 3);
    assert_eq!(collector.stored.lock().cursors.len(), 1, "the first run's stream is retired");
}

#[test]
fn a_commit_that_was_overtaken_by_its_own_resolve_adds_nothing() {
    let (collector, mut disk, mut old) = pair();
    disk.send(&mut *old, &["a"]).unwrap();
    disk.intend(&mut *old, &Batch::of(["b"])).unwrap();
    let mut stale = disk.clone();
    let mut new = disk.start(&collector);
    disk.send(&mut *new, &["c"]).unwrap();
    stale.commit(&mut *old).unwrap_err();
    assert_eq!(collector.bodies(), ["a", "b", "c"]);
}

#[test]
fn a_wiped_cloned_or_restored_sender_loses_nothing() {
    let (collector, mut disk, mut sink) = pair();
    disk.send(&mut *sink, &["a"]).unwrap();
    let backup = disk.clone();
    disk.send(&mut *sink, &["b"]).unwrap();
    for (mut copy, body) in [(backup, "restored"), (disk.clone(), "cloned"), (Disk::default(), "wiped")] {
        let mut sink = copy.start(&collector);
        copy.send(&mut *sink, &[body]).unwrap();
    }
    // The original's doubts are still settled, although copies claimed to succeed it.
    collector.stored.lock().loses_replies = true;
    disk.send(&mut *sink, &["c"]).unwrap_err();
    collector.stored.lock().loses_replies = false;
    disk.start(&collector);
    assert_eq!(collector.bodies(), ["a", "b", "restored", "cloned", "wiped", "c"]);
}

#[test]
fn a_replay_may_have_gaps() {
    let (collector, mut disk, mut sink) = pair();
    disk.intend(&mut *sink, &Batch::of(["a", "b", "c", "d", "e"])).unwrap();
    disk.open.as_mut().unwrap().1.0.remove(1);
    disk.start(&collector);
    assert_eq!(collector.bodies(), ["a", "b", "e"]);
}

#[test]
fn an_event_above_the_receivers_limit_is_a_dead_letter_also_in_a_replay() {
    let (collector, mut disk, mut sink) = pair();
    let (large, huge) = ("l".repeat(60_000), "h".repeat(70_000));
    assert_eq!(disk.intend(&mut *sink, &Batch::of([&large, &large, &huge, "z"])).unwrap(), 1);
    let mut crashed = disk.clone();
    disk.commit(&mut *sink).unwrap();
    crashed.start(&collector);
    assert_eq!(collector.bodies(), [&large, &large, "z"]);
}

#[test]
fn an_open_intent_is_settled_after_the_receiver_lowered_its_limit() {
    let (mut collector, mut disk) = (Collector::start(&AVRO_SOURCE, &[]), Disk::default());
    let (mut sink, bodies) = (disk.start(&collector), ["a", "b", "c", "d"].map(|text| text.repeat(40_000)));
    disk.intend(&mut *sink, &Batch::of(&bodies)).unwrap();
    collector.restart_with(&AVRO_SOURCE, &[("maxFrameBytes", "65536")]);
    disk.start(&collector);
    assert!(collector.bodies() == bodies);
}

#[test]
fn an_event_with_thousands_of_headers_is_a_dead_letter() {
    let (collector, mut disk, mut sink) = pair();
    let mut batch = BatchBuilder::default();
    batch.push(b"crowded");
    (0..2049).for_each(|number| batch.header(&number.to_string(), ""));
    batch.push(b"plain");
    assert_eq!(disk.intend(&mut *sink, &batch.finish()).unwrap(), 1);
    disk.commit(&mut *sink).unwrap();
    assert_eq!(collector.bodies(), ["plain"]);
}

#[test]
fn a_checkpoint_of_more_calls_than_may_be_in_flight_arrives_in_order() {
    let (collector, mut disk, mut sink) = pair();
    let bodies: Vec<_> = (0..8000).map(|number| format!("{number:1000}")).collect();
    disk.intend(&mut *sink, &Batch::of(&bodies)).unwrap();
    let mut crashed = disk.clone();
    disk.commit(&mut *sink).unwrap();
    crashed.start(&collector);
    assert!(collector.bodies() == bodies);
}

#[test]
fn a_sender_that_returns_after_a_year_with_a_commit_in_doubt_repeats_nothing() {
    let (mut collector, mut disk, mut sink) = pair();
    disk.intend(&mut *sink, &Batch::of(["a"])).unwrap();
    let mut crashed = disk.clone();
    disk.commit(&mut *sink).unwrap();
    collector.restart();
    collector.host.advance(Duration::from_secs(365 * 86_400));
    let mut other = Disk::default();
    let mut sink = other.start(&collector);
    other.send(&mut *sink, &["b"]).unwrap();
    crashed.start(&collector);
    assert_eq!(collector.bodies(), ["a", "b"]);
}

#[test]
fn a_checkpoint_is_due_once_it_holds_8_mib() {
    let (_collector, _, mut sink) = pair();
    let (batch, mut recorder) = (Batch::of(vec![[b'x'; 1 << 15]; 32]), MemoryRecorder::default());
    for mebibytes in 1..=8 {
        sink.write(&batch, &mut recorder).unwrap();
        assert_eq!(sink.poll(false, &mut recorder).unwrap() == Urgency::Now, mebibytes == 8);
    }
}

#[test]
fn a_dead_peer_fails_the_open() {
    let (mut collector, ..) = pair();
    collector.stop();
    let error = collector.sink(&AVRO_SINK, &[]).err().unwrap();
    assert!(
        error.is_retryable() && error.to_string().contains(&format!("127.0.0.1:{}", collector.port)),
        "{error}"
    );
}
