//! Bad input is refused at once, and other clients go on.

use std::io::{Read, Write};
use std::net::TcpStream;

use flate2::Compression;
use flate2::write::ZlibEncoder;
use tailrace_avro_thrift::{AVRO_SOURCE, THRIFT_SOURCE};
use tailrace_core::Count;
use tailrace_core::plan::{Component, SourcePlan};
use tailrace_testkit::{PATIENCE, wait_for};

use crate::collector::Collector;
use crate::plain::append;

/// The stall timeout is out of reach unless `keys` set it, so the refusal must come from the input.
fn check(source: &Component<SourcePlan>, keys: &[(&str, &str)], inputs: &[&[u8]]) {
    let collector =
        Collector::start(source, &[&[("stallTimeout", "1h"), ("maxFrameBytes", "1000000")], keys].concat());
    let kind = if source.name == "thrift" { "thrift" } else { "default" };
    for (input, count) in inputs.iter().zip(1..) {
        let mut bad = TcpStream::connect(("127.0.0.1", collector.port)).unwrap();
        bad.set_read_timeout(Some(PATIENCE)).unwrap();
        let ended = bad.write_all(input).and_then(|()| bad.read_to_end(&mut Vec::new()));
        assert!(ended.map_or_else(|cause| tailrace_net::is_hang_up(&cause), |_| true), "input {count}");
        wait_for("the count", || collector.tally.get(Count::figure("failed_connections")) == count).unwrap();
        append(&collector, &[&[("client.type", kind)], keys].concat(), b"good").unwrap();
    }
    assert_eq!(collector.bodies(), vec!["good"; inputs.len()]);
}

fn numbers(numbers: &[u32]) -> Vec<u8> {
    numbers.iter().flat_map(|number| number.to_be_bytes()).collect()
}

#[test]
fn oversized_and_malformed_avro_frames() {
    let frames = [
        &[1, 1, 0x7fff_ffff][..],
        &[1, 1, 0x8000_0000],
        &[1, 0x7fff_ffff],
        &[1, 1, 1_000_000],
        &[1, 1, 4, 0],
    ];
    let frames = frames.map(numbers);
    check(&AVRO_SOURCE, &[], &frames.each_ref().map(Vec::as_slice));
    check(&AVRO_SOURCE, &[], &[b"GET / HTTP/1.1\r\n\r\n"]);
}

#[test]
fn oversized_and_malformed_thrift_frames() {
    let call = |arguments: &[u8]| {
        let message = [b"\x82\x21\x01\x0bappendBatch", arguments].concat();
        [numbers(&[message.len() as u32]), message].concat()
    };
    let (long_list, deep) = (call(b"\x19\xfc\xff\xff\xff\xff\x07"), call(&[0x2c; 100_000]));
    check(
        &THRIFT_SOURCE,
        &[],
        &[&numbers(&[0x7fff_ffff]), &numbers(&[0x8000_0000]), &numbers(&[0]), &long_list, &deep],
    );
}

#[test]
fn compression_bombs() {
    let bomb = |repeated: &[u8]| {
        let mut zlib = ZlibEncoder::new(Vec::new(), Compression::fast());
        zlib.write_all(&numbers(&[1, 1000])).unwrap();
        (0..100).for_each(|_| zlib.write_all(repeated).unwrap());
        zlib.finish().unwrap()
    };
    let buffer = [numbers(&[100_000]), vec![0; 100_000]].concat();
    check(
        &AVRO_SOURCE,
        &[("compression-type", "deflate")],
        &[&bomb(&buffer), &bomb(&[0; 100_000]), b"not zlib"],
    );
}

#[test]
fn a_stalled_client() {
    check(&AVRO_SOURCE, &[("stallTimeout", "500ms")], &[&numbers(&[1, 1, 100, 0])]);
}
