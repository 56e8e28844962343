//! Events that fit none of Flume's calls.

use tailrace_avro_thrift::{THRIFT_SINK, THRIFT_SOURCE};
use tailrace_core::sink::{Checkpoint, Intent, Outcome};
use tailrace_core::testing::MemoryRecorder;
use tailrace_core::{Batch, BatchBuilder};

use crate::collector::Collector;
use crate::hop::Events;

const LIMIT: (&str, &str) = ("maxFrameBytes", "65536");

/// Writes one checkpoint, and returns its intent and how many events it rejected.
fn intend(collector: &Collector, keys: &[(&str, &str)], batch: &Batch) -> (Intent, usize) {
    let (mut sink, mut recorder) = (collector.sink(&THRIFT_SINK, keys).unwrap(), MemoryRecorder::default());
    sink.write(batch, &mut recorder).unwrap();
    let prepared = sink.prepare(&Checkpoint::default(), false, &mut recorder).unwrap();
    (Intent { prepared, ..Intent::default() }, recorder.rejected.len())
}

fn resolve(collector: &Collector, keys: &[(&str, &str)], intent: &Intent, batch: &Batch) -> Outcome {
    collector.stored.lock().capacity = None;
    let mut sink = collector.sink(&THRIFT_SINK, keys).unwrap();
    sink.resolve(intent, &mut Events(vec![(0, batch.clone())])).unwrap()
}

#[test]
fn one_is_a_dead_letter_and_its_neighbours_go_in_calls_that_fit() {
    for protocol in ["compact", "binary"] {
        let collector = Collector::start(&THRIFT_SOURCE, &[LIMIT]);
        let (fitting, mut events) = ("x".repeat(65_400), BatchBuilder::default());
        for body in [&"a".repeat(1000), &fitting, &"y".repeat(65_536), "many headers"] {
            events.push(body.as_bytes());
        }
        for name in 0..513 {
            events.header(&name.to_string(), "");
        }
        events.push(b"b");
        assert_eq!(intend(&collector, &[LIMIT, ("protocol", protocol)], &events.finish()).1, 2);
        assert!(collector.bodies() == ["a".repeat(1000), fitting, "b".to_owned()]);
    }
}

#[test]
fn the_rest_of_a_failed_checkpoint_leaves_out_the_same_ones_whatever_the_limit_is_by_then() {
    let (collector, large) = (Collector::start(&THRIFT_SOURCE, &[]), "x".repeat(70_000));
    collector.stored.lock().capacity = Some(2);
    let batch = Batch::of(["a", &large, "b", &large, "c", &large, "d"]);
    let (intent, rejected) = intend(&collector, &[LIMIT, ("batch-size", "1")], &batch);
    assert_eq!((rejected, resolve(&collector, &[], &intent, &batch)), (3, Outcome::Committed));
    assert!(collector.bodies() == ["a", "b", "c", "d"]);
}

#[test]
fn a_checkpoint_that_is_stuck_on_one_is_taken_again_once_the_limit_is_set() {
    let collector = Collector::start(&THRIFT_SOURCE, &[LIMIT]);
    let batch = Batch::of(["a", &"x".repeat(70_000), "b"]);
    let (intent, rejected) = intend(&collector, &[("batch-size", "1")], &batch);
    assert_eq!((rejected, resolve(&collector, &[LIMIT], &intent, &batch)), (0, Outcome::Aborted));
    assert_eq!(intend(&collector, &[LIMIT], &batch).1, 1);
    assert_eq!(collector.bodies(), ["a", "a", "b"]);
}
