//! Files that others wrote: Avro containers, archives, and Flume's file channel and position file. Also taildir's
//! cursor, the names of rotated logs, and lots of dead letters.
#![no_main]

#[path = "../../crates/connectors/flume-import/src/checkpoint.rs"]
mod checkpoint;
#[path = "../../crates/connectors/file-sources/src/compressed.rs"]
mod compressed;
#[path = "../../crates/connectors/flume-import/src/log.rs"]
mod log;
#[path = "../../crates/engine/runtime/src/dead_letters/lot.rs"]
mod lot;
#[path = "../../crates/connectors/flume-import/src/proto.rs"]
mod proto;
#[path = "../../crates/connectors/flume-import/src/replay.rs"]
mod replay;
#[path = "../../crates/connectors/file-sources/src/taildir"]
mod taildir {
    pub mod content;
    pub mod framing;
    pub mod positions;
    pub mod rotation;
    pub mod state;

    /// What `positions` needs of a stream.
    mod stream {
        pub struct Stream {
            pub state: super::state::State,
            pub position: u64,
            pub is_matched: bool,
        }
    }
}

mod writers {
    pub use tailrace_file_sources::Writers;
}

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use md5::{Digest, Md5};
use taildir::state::State;
use taildir::{positions, rotation};
use tailrace_core::settings::Settings;
use tailrace_core::stored::Stored;
use tailrace_core::testing::SimHost;
use tailrace_core::{Batch, BatchBuilder, Host, Tally};
use tailrace_formats::FileType;
use tailrace_formats::avro::{Decoder, Reader, Schema};
use tailrace_fuzz::{EVENTS, Input, file, plain, sample_batch};

// `content` reads a file's times with these, which no check here does.
fn nanos(_: i64, _: i64) -> i64 {
    unreachable!()
}

fn born_nanos(_: &std::fs::Metadata) -> Option<i64> {
    unreachable!()
}

fn shown(path: &Path) -> String {
    path.display().to_string()
}

const CODECS: [&str; 6] = ["null", "deflate", "snappy", "bzip2", "xz", "zstandard"];
const SCHEMA: &str = concat!(
    r#"{"type":"record","name":"a.R","fields":[{"name":"next","type":["null","R"]},"#,
    r#"{"name":"e","type":{"type":"array","items":{"type":"enum","name":"E","symbols":["X"]}}},"#,
    r#"{"name":"f","type":{"type":"map","values":{"type":"fixed","name":"F","size":1}}},{"name":"i","type":"int"}]}"#
);
const CURSOR_V1: &[u8] = b"\x01\x01\x07\x04/a.1\x02/a\x02/l\x06\x01\x02\x01\x06\x04\x0a\x0c\x01\x04\
    \x00\x04\x09\x00\x02\x08\x01\x02\x03\x00\x00\x00\x01\x04\x02";

tailrace_fuzz::checks! {
    avro_container: CODECS.map(|codec| container(codec, &sample_batch())),
    avro_round_trip: [EVENTS],
    avro_datum: [format!("{SCHEMA}\n\0\x02\0\0\x02\x02kv\0\x04")],
    archive: [zip(), gzip()],
    flume_log: [flume_records()],
    flume_checkpoint: [[1 << 56, 0, 7, 1, 1 << 32].map(u64::to_be_bytes).concat()],
    flume_positions: [r#"[{"inode":1,"pos":2,"file":"/a{"},{"file":"/\u00e9","inode":3,"pos":4}]"#],
    taildir_cursor: [CURSOR_V1.to_vec(), State::from_bytes(CURSOR_V1).unwrap().to_bytes().unwrap()],
    rotated_names: ["app.log-20260101.gz\napp.log", "app.2026-01-01T00:00Z.1.log\napp.log", ".Jan-0a1b2c3d-4e5f\n.a"],
    dead_letter_lot: [lot_seed()],
}

fn container(codec: &str, batch: &Batch) -> Vec<u8> {
    let keys = [
        ("hdfs.fileType", "DataStream"),
        ("serializer", "avro_event"),
        ("serializer.compressionCodec", codec),
    ];
    let host: Arc<dyn Host> = SimHost::new(1);
    let (mut encoder, mut bytes) =
        (FileType::declare(&mut Settings::of(keys)).format().unwrap().encoder(&host), Vec::new());
    encoder.write(batch, &mut bytes).and_then(|()| encoder.checkpoint(&mut bytes)).unwrap();
    bytes
}

/// A block's data lie end to end and fill it.
fn avro_container(input: Input) {
    let Some(mut reader) = input.accepted(Reader::new(input.bytes)) else { return };
    while let Ok(Some(block)) = reader.next_block() {
        // Data may take no bytes, so a tiny block may hold millions.
        if (1..=100).contains(&block.count)
            && let Ok(data) = block.data_of(reader.schema()).collect::<Result<Vec<_>, _>>()
        {
            assert_eq!(data.concat(), block.data);
        }
    }
}

fn avro_round_trip(input: Input) {
    let (batch, mut again) = (input.batch(), BatchBuilder::default());
    let bytes = container(input.pick(&CODECS[..3]), &batch);
    let mut reader = Reader::new(&bytes[..]).unwrap();
    while let Some(block) = reader.next_block().unwrap() {
        for datum in block.data_of(reader.schema()).map(Result::unwrap) {
            again.push(Decoder::new(datum).event_body().unwrap());
            Decoder::new(datum).event_headers(&mut again).unwrap();
        }
    }
    assert_eq!(plain(&again.finish()), plain(&batch));
}

/// The first line is a schema. A datum ends where it does whatever follows it.
fn avro_datum(input: Input) {
    let Some(end) = input.bytes.iter().position(|byte| *byte == b'\n') else { return };
    let Some(schema) = input.accepted(Schema::parse(&String::from_utf8_lossy(&input.bytes[..end]))) else {
        return;
    };
    if let Some(datum) = input.accepted(schema.datum(&mut Decoder::new(&input.bytes[end + 1..]))) {
        assert_eq!(schema.datum(&mut Decoder::new(datum)).unwrap(), datum);
    }
}

fn gzip() -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(EVENTS.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

/// An archive that lists one stored file twice.
fn zip() -> Vec<u8> {
    let sum = crc32fast::hash(b"one").to_le_bytes();
    let shared = [&b"\x14\0\0\0\0\0\0\0\0\0"[..], &sum, b"\x03\0\0\0\x03\0\0\0\x01\0\0\0"].concat();
    let member = [&b"PK\x03\x04"[..], &shared, b"aone"].concat();
    let list = [&b"PK\x01\x02\x14\0"[..], &shared, &[0; 14], b"a"].concat().repeat(2);
    let places = [list.len() as u32, member.len() as u32].map(u32::to_le_bytes).concat();
    [&member[..], &list, b"PK\x05\x06\0\0\0\0\x02\0\x02\0", &places, b"\0\0"].concat()
}

fn archive(input: Input) {
    let Some(format) = compressed::Format::of(input.bytes) else { return };
    if let Some(content) = input.accepted(format.open(File::open(file("archive", input.bytes)).unwrap())) {
        input.accepted(content.take(1 << 20).read_to_end(&mut Vec::new()));
    }
}

/// A protobuf message with its length, from fields with a fixed width.
fn message(fields: &[(u8, &[u8])]) -> Vec<u8> {
    let mut bytes = vec![0];
    for (number, value) in fields {
        bytes.push(number << 3 | if value.len() == 4 { 5 } else { 1 });
        bytes.extend_from_slice(value);
    }
    bytes[0] = bytes.len() as u8 - 1;
    bytes
}

/// A put with a header, its commit, a take and its rollback.
fn flume_records() -> Vec<u8> {
    let one = 1_u32.to_le_bytes();
    let put = b"\x0d\x0a\x0b\x0a\x06\x0a\x01k\x12\x01v\x12\x01b".to_vec();
    let bodies =
        [(1, put), (4, message(&[(1, &one)])), (2, message(&[(1, &one), (2, &[0; 4])])), (3, vec![0])];
    let mut log = Vec::new();
    for (order, (kind, body)) in (1_u64..).zip(bodies) {
        let header = message(&[(1, &u32::to_le_bytes(kind)), (2, &[7; 8]), (3, &order.to_le_bytes())]);
        let payload = [header, body, vec![0]].concat();
        log.extend([&[0x7f][..], &(payload.len() as u32).to_be_bytes(), &payload].concat());
    }
    log
}

fn flume_log(input: Input) {
    let path = file("log-1", input.bytes);
    file("log-1.meta", &message(&[(1, &3_u32.to_le_bytes())]));
    let Some(logs) = input.accepted(log::Log::list(&[path.parent().unwrap().to_owned()])) else { return };
    let (mut reader, mut builder) = (log::Reader::open(&path).unwrap(), BatchBuilder::default());
    for pointer in replay::backlog(&logs, None, &Tally::default()).unwrap() {
        if let Some(record) = reader.record(pointer.offset.into()).unwrap() {
            assert!(record.end <= input.bytes.len() as u64);
            record.action.push_to(&mut builder, pointer.offset);
        }
    }
    input.accepted(builder.finish().iter());
}

/// The input is the ring of pointers. It is also the queue's size and head, and then the open transactions.
fn flume_checkpoint(input: Input) {
    let Some((place, transactions)) = input.bytes.split_first_chunk::<16>() else { return };
    let mut ring = [3, 0].map(u64::to_be_bytes).concat();
    ring.resize(8 * 1029, 0);
    let path = file("checkpoint", &[&ring, input.bytes].concat());
    file("checkpoint.meta", &message(&[(2, &[0; 8]), (3, &place[..4]), (4, &place[4..8])]));
    file("inflightputs", b"");
    file("inflighttakes", &[&Md5::digest(transactions)[..], transactions].concat());
    if let Some(read) = input.accepted(checkpoint::Checkpoint::read(path.parent().unwrap())) {
        assert!(read.held.len() <= 2 * input.bytes.len() / 8);
    }
}

/// Flume may be killed while it writes the file, and the entries before the cut still count.
fn flume_positions(input: Input) {
    let import = |bytes: &[u8]| positions::import(&file("position.json", bytes)).unwrap();
    let entries = import(input.bytes);
    if input.accepted(entries.first()).is_some() {
        let whole = serde_json::to_vec(&entries).unwrap();
        assert_eq!(serde_json::to_vec(&import(&whole[..whole.len() - 1])).unwrap(), whole);
    }
}

/// A cursor of any version is the same once it is stored in today's.
fn taildir_cursor(input: Input) {
    if let Some(state) = input.accepted(State::from_bytes(input.bytes)) {
        assert_eq!(State::from_bytes(&state.to_bytes().unwrap()).unwrap(), state);
    }
}

/// The lines are two files' names. A rotation has a longer name than its log, so no two are each other's.
fn rotated_names(input: Input) {
    let mut names = input.bytes.split(|byte| *byte == b'\n').filter(|name| !name.contains(&b'/'));
    let mut path = || Some(Path::new("/logs").join(OsStr::from_bytes(names.next()?)));
    let (Some(path), Some(home)) = (path(), path()) else { return };
    for original in rotation::originals(&path) {
        assert!(original.as_os_str().len() < path.as_os_str().len());
    }
    assert_eq!(
        rotation::are_named_alike(&path, &home, &home),
        rotation::are_named_alike(&home, &path, &home)
    );
    assert!(rotation::words(&path).all(|word| !word.contains(&b'.')));
    _ = (rotation::is_rotated_to(&path, &home), rotation::is_named_as_copy(&path, &home));
}

/// The length of the index, the index and the bodies.
fn lot_seed() -> Vec<u8> {
    let (index, bodies) = lot::encode(&[sample_batch(), Batch::of(["a"])]).unwrap();
    [&[index.len() as u8][..], &index, &bodies].concat()
}

/// A lot of either version has the same events once it is stored in today's.
fn dead_letter_lot(input: Input) {
    let Some((length, rest)) = input.bytes.split_first() else { return };
    let Some((index, bodies)) = rest.split_at_checked(usize::from(*length)) else { return };
    if let Some(batches) = input.accepted(lot::decode(index, bodies.to_vec().into())) {
        let (index, bodies) = lot::encode(&batches).unwrap();
        assert!(lot::decode(&index, bodies).unwrap().iter().map(plain).eq(batches.iter().map(plain)));
    }
}
