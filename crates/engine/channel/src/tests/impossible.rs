//! Frames whose checksums are right and whose numbers are not.

use tailrace_core::sink::{Checkpoint, Span};

use super::*;
use crate::frame::{Address, Payload};
use crate::summary::{Record, Summary, put_payload};

/// A channel with one event, and then this frame.
fn ending_in(payload: Payload, first_event: u64) -> Story {
    let story = Story::new(|_| {});
    story.store(["a"]);
    let channel = story.open().id();
    let append = |bytes: &mut Vec<u8>| {
        let address = Address { channel, segment: 1, offset: bytes.len() as u64 };
        let header = payload.header(first_event, 0).encode(address);
        bytes.extend([&header[..], &payload.meta, &payload.body].concat());
    };
    story.disk.damage(&story.segments()[0], append).unwrap();
    story
}

fn intent(start: u64, end: u64) -> Payload {
    let checkpoint = Checkpoint { number: 1, previous: 0, spans: vec![Span { partition: 0, start, end }] };
    let (destination, proposal) = Default::default();
    Record::Intent { sink: "k".into(), destination, checkpoint, proposal }.payload().unwrap()
}

#[test]
fn recovery_refuses_them_and_names_the_segment() {
    assert!(ending_in(intent(0, 1), 1).try_open().is_ok());
    let mut all_done = Summary::default();
    all_done.done.insert(0..u64::MAX);
    for (payload, first_event) in [
        (intent(0, 1 << 40), 1),
        (intent(1, 0), 1),
        (Record::Closed.payload().unwrap(), u64::MAX),
        (all_done.payload().unwrap(), 1),
    ] {
        let refusal = ending_in(payload, first_event).refusal();
        assert!(
            refusal.contains("segment-0000000001.log") && refusal.contains("no channel writes"),
            "{refusal}"
        );
    }
}

#[test]
fn a_take_fails_at_a_frame_that_counts_more_events_than_it_holds() {
    let payload = put_payload("src", &SourceUpdate::default(), &Batch::of(["b"])).unwrap();
    let channel = ending_in(Payload { count: 2, ..payload }, 1).open();
    let refusal = take(&channel, "k", 1).take(9, NOW).unwrap_err();
    assert!(refusal.to_string().contains("no channel writes"), "{refusal}");
}

#[test]
fn a_gap_is_written_off_in_one_step_however_small_the_take() {
    let mut story = ending_in(Record::Closed.payload().unwrap(), 1 << 40);
    story.config.capacity = 1 << 41;
    let channel = story.open();
    put(&channel, "b").unwrap();
    let mut lease = take(&channel, "k", 1);
    assert_eq!(read(&mut *lease, 1), "b");
    assert_eq!(channel.status().lost, (1 << 40) - 1);
}
