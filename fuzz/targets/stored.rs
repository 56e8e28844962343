//! The batch codec, and stored values whose readers are more than derived.
#![no_main]

#[path = "../../crates/interceptors/stateful/src/store/log.rs"]
mod changes;
#[path = "../../crates/connectors/file-sources/src/spooldir/place.rs"]
mod place;

use std::fmt::Debug;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tailrace_core::channel::{SinkRecord, SourceRecord};
use tailrace_core::stored::Stored;
use tailrace_core::{Batch, Count, Counts, Fate};
use tailrace_fuzz::{EVENTS, Input, plain, sample_batch};

// `place` reads a file's times with these, which no check here does.
fn nanos(_: i64, _: i64) -> i64 {
    unreachable!()
}

fn born_nanos(_: &std::fs::Metadata) -> Option<i64> {
    unreachable!()
}

tailrace_fuzz::checks! {
    batch_from_bytes: [encoded(&sample_batch())],
    batch_from_events: [EVENTS],
    records: [postcard::to_stdvec(&SourceRecord { counts: Counts::of(Fate::Read, 3), ..Default::default() }).unwrap()],
    count_name: ["read", "results_dropped_by_x", "lost_bytes", "=invalid", "?files", "possible_repeats"],
    spooldir_cursor: [place::Place::default().to_bytes().unwrap(), b"\x01\x01\x01a\x02\x03\x04\x00\x05\x06\x00".to_vec()],
    state_changes: [&b"\x01\0\0\0\x01\0\0\0kv\x01\0\0\0\xff\xff\xff\xffk"[..]],
}

/// The length of the index, the index and the bodies.
fn encoded(batch: &Batch) -> Vec<u8> {
    let (index, bodies) = batch.to_parts().unwrap();
    [&[index.len() as u8][..], &index, &bodies].concat()
}

/// Any slice of a batch reads back with its headers and ids.
fn check_round_trip(input: &Input, batch: &Batch) {
    let batch = batch.slice(input.pick(&[0, 1, 2])..input.pick(&[usize::MAX, 1, 3]));
    let (index, bodies) = batch.to_parts().unwrap();
    let again = Batch::decode(&index, bodies).unwrap();
    assert_eq!(plain(&again), plain(&batch));
    assert!(again.iter().map(|event| event.id()).eq(batch.iter().map(|event| event.id())));
    if let Some(lines) = again.as_lines() {
        assert_eq!(lines, Vec::from_iter(batch.iter().flat_map(|event| [event.body(), b"\n"].concat())));
    }
}

fn batch_from_bytes(input: Input) {
    let Some((length, rest)) = input.bytes.split_first() else { return };
    let Some((index, bodies)) = rest.split_at_checked(usize::from(*length)) else { return };
    if let Some(batch) = input.accepted(Batch::decode(index, Bytes::copy_from_slice(bodies))) {
        check_round_trip(&input, &batch);
    }
}

fn batch_from_events(input: Input) {
    check_round_trip(&input, &input.batch());
}

/// A value that can be read is the same once it is written again.
fn check_stable<T: Serialize + DeserializeOwned + PartialEq + Debug>(bytes: &[u8]) {
    if let Ok(value) = postcard::from_bytes::<T>(bytes) {
        assert_eq!(postcard::from_bytes(&postcard::to_stdvec(&value).unwrap()), Ok(value));
    }
}

fn records(input: Input) {
    check_stable::<SourceRecord>(input.bytes);
    check_stable::<SinkRecord>(input.bytes);
}

fn count_name(input: Input) {
    check_stable::<Count>(&postcard::to_stdvec(&input.text()).unwrap());
}

/// A cursor of any version is the same once it is stored in today's.
fn spooldir_cursor(input: Input) {
    if let Some(place) = input.accepted(place::Place::from_bytes(input.bytes)) {
        assert_eq!(place::Place::from_bytes(&place.to_bytes().unwrap()).unwrap(), place);
    }
}

fn state_changes(input: Input) {
    let lengths =
        changes::changes(input.bytes).map(|(key, value)| 8 + key.len() + value.map_or(0, <[u8]>::len));
    assert!(lengths.sum::<usize>() <= input.bytes.len());
}
