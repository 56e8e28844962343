//! A channel's segments, frames and recovery.
#![no_main]

#[path = "../../crates/engine/channel/src/frame.rs"]
mod frame;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use frame::{Address, HEADER_BYTES, Kind, Payload};
use tailrace_channel::{Config, LocalChannel};
use tailrace_core::channel::{
    Channel, Deposit, Destination, Lease, Proposal, Resumed, SourceUpdate, StreamUpdate,
};
use tailrace_core::sink::Outcome;
use tailrace_core::source::Cursor;
use tailrace_core::testing::SimHost;
use tailrace_core::{Batch, Counts, Fate, Result};
use tailrace_disk::SimDisk;
use tailrace_fuzz::{Input, is_subsequence};

const NOW: Duration = Duration::ZERO;
const PREAMBLE_BYTES: usize = 32;
const ONE_SEGMENT: u64 = 1 << 20;

tailrace_fuzz::checks! {
    damaged: [&b"\0\0\0\0"[..], b"\x01\x01\x40\x01", b"\x02\0\x90\0\x03\x01\0\x20"],
    any_frames: [segments(&filled(ONE_SEGMENT).0).remove(0).1.split_off(PREAMBLE_BYTES)],
}

fn open(disk: &SimDisk, segment_bytes: u64) -> Result<LocalChannel> {
    let defaults = Config::file(vec!["/data".into()]);
    let config = Config { minimum_free_bytes: 0, segment_bytes, summary_factor: 0, ..defaults };
    LocalChannel::open(Arc::new(disk.clone()), SimHost::new(1), config)
}

fn segments(disk: &SimDisk) -> Vec<(PathBuf, Vec<u8>)> {
    disk.files("/").into_iter().filter(|(path, _)| path.extension() == Some("log".as_ref())).collect()
}

/// The sink's lease, once any commit in doubt has ended so.
fn lease(channel: &LocalChannel, outcome: Outcome) -> Result<Box<dyn Lease>> {
    match channel.consumer("sink").resume()? {
        Resumed::Ready(lease) => Ok(lease),
        Resumed::InDoubt(intent) => intent.settle(outcome),
    }
}

/// A stopped channel with one event delivered, one in doubt and the rest waiting, and all their bodies.
fn filled(segment_bytes: u64) -> (SimDisk, Vec<Vec<u8>>) {
    let disk = SimDisk::new(1);
    let channel = open(&disk, segment_bytes).unwrap();
    let bodies: Vec<_> = (0..8).map(|number| format!("event {number}").into_bytes()).collect();
    for (position, pair) in (1..).zip(bodies.chunks(2)) {
        let streams = vec![("file".into(), StreamUpdate::Cursor(Cursor { position, state: vec![1] }))];
        let update = SourceUpdate { streams, counts: Counts::of(Fate::Accepted, 2) };
        channel.producer("source").put(&Deposit { batch: Batch::of(pair), update }, NOW).unwrap().unwrap();
        channel.sync().unwrap();
    }
    for _ in 0..2 {
        let mut lease = lease(&channel, Outcome::Committed).unwrap();
        lease.take(1, NOW).unwrap().unwrap();
        lease.intend(&Destination::default(), Proposal::default()).unwrap();
    }
    channel.close().unwrap();
    (disk, bodies)
}

/// Opens the channel, delivers what it holds and stops it.
fn drain(disk: &SimDisk, segment_bytes: u64) -> Result<Vec<Vec<u8>>> {
    let channel = open(disk, segment_bytes)?;
    let (mut lease, mut bodies) = (lease(&channel, Outcome::Aborted)?, Vec::new());
    while let Some(batch) = lease.take(100, NOW)? {
        bodies.extend(batch.iter().map(|event| event.body().to_vec()));
    }
    lease.release(Counts::default())?;
    channel.accounts();
    channel.close().map(|()| bodies)
}

/// Every four bytes do one harm to a segment. The channel may refuse to open. If it opens, it gives only events
/// that were put, once and in order, and the next start finds nothing more.
fn damaged(input: Input) {
    let segment_bytes = input.pick(&[400, ONE_SEGMENT]);
    let (disk, put) = filled(segment_bytes);
    let segments = segments(&disk);
    for &[kind, high, low, amount] in input.bytes.as_chunks().0.iter().take(12) {
        let (path, _) = &segments[usize::from(kind / 8) % segments.len()];
        let harm = |bytes: &mut Vec<u8>| {
            let start = usize::from(u16::from_be_bytes([high, low])) % (bytes.len() + 1);
            let end = bytes.len().min(start + usize::from(amount));
            match kind % 8 {
                1 if start < bytes.len() => bytes[start] ^= amount,
                2 => bytes.truncate(start),
                3 => bytes[start..end].fill(0),
                4 => bytes.extend_from_within(start..end),
                5 => drop(bytes.drain(start..end)),
                6 => bytes.clone_from(&segments[usize::from(amount) % segments.len()].1),
                _ => {}
            }
        };
        disk.damage(path, harm).unwrap();
    }
    let is_unharmed = self::segments(&disk) == segments;
    let outcome = drain(&disk, segment_bytes);
    if is_unharmed {
        assert_eq!(outcome.as_ref().unwrap()[..], put[1..]);
    }
    if let Ok(taken) = outcome {
        assert!(is_subsequence(&taken, &put));
        assert!(drain(&disk, segment_bytes).unwrap().is_empty());
    }
}

/// The input is a segment's frames. Their checksums are made right, so that any content reaches recovery.
fn any_frames(input: Input) {
    let disk = SimDisk::new(1);
    let channel = open(&disk, ONE_SEGMENT).unwrap();
    let id = channel.id();
    channel.close().unwrap();
    drop(channel);
    let (path, mut segment) = segments(&disk).remove(0);
    let number = path.file_stem().unwrap().to_str().unwrap().trim_start_matches("segment-").parse().unwrap();
    segment.truncate(PREAMBLE_BYTES);
    let mut rest = input.bytes;
    while let Some(mut header) = rest.split_off(..HEADER_BYTES) {
        let [_, _, _, _, kind, _, later_versions, _] = header.get_u64().to_be_bytes();
        let mut part = || rest.split_off(..rest.len().min(header.get_u32_le() as usize)).unwrap();
        let (meta, body) = (Bytes::copy_from_slice(part()), Bytes::copy_from_slice(part()));
        let kind = [Kind::Record, Kind::Summary, Kind::Events][usize::from(kind % 3)];
        let version = 1 + u32::from(later_versions % 2);
        let payload = Payload { version, ..Payload::new(kind, header.get_u32_le(), meta, body) };
        let address = Address { channel: id, segment: number, offset: segment.len() as u64 };
        let header = payload.header(header.get_u64_le(), header.get_u64_le()).encode(address);
        segment.extend([&header[..], &payload.meta, &payload.body].concat());
    }
    disk.damage(path, |bytes| *bytes = segment).unwrap();
    input.accepted(drain(&disk, ONE_SEGMENT));
}
