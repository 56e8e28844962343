//! Avro RPC, Thrift, the hop, and the frames and compression round them.
#![no_main]

#[path = "../../crates/connectors/avro-thrift/src/avro/codec.rs"]
mod avro;
#[path = "../../crates/connectors/avro-thrift/src/deflate.rs"]
mod deflate;
#[path = "../../crates/connectors/avro-thrift/src/frame.rs"]
mod frame;
#[path = "../../crates/connectors/avro-thrift/src/hop/message.rs"]
mod hop;
#[path = "../../crates/connectors/avro-thrift/src/thrift/codec.rs"]
mod thrift;
#[path = "../../crates/connectors/avro-thrift/src/wire.rs"]
mod wire;

use std::io::{Cursor, Read};
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use frame::{Framing, Scan};
use hop::{Message, Run, Terms};
use tailrace_core::Batch;
use tailrace_fuzz::{Input, plain, sample_batch};
use thrift::Protocol;
use tokio::io::AsyncReadExt;

const TERMS: Terms = Terms { frame_limit: 1 << 20 };

tailrace_fuzz::checks! {
    frames: [Framing::Avro.wrap(7, &[b"payload"])],
    handshake: [avro::Greeting::write(Some(Terms::OFFER))],
    avro_call: [to_avro(&sample_batch())],
    thrift_call: [Protocol::Compact, Protocol::Binary].map(|protocol| to_thrift(protocol, &sample_batch())),
    hop_call: [to_hop(9, &sample_batch()).unwrap(), hop::attach(1, 2)],
    reply: [&b"\0\0\0"[..], b"\x82\x41\0\x06append\x05\0\0\0", b"\x80\x01\0\x02\0\0\0\0\0\0\0\0\x08\0\0\0\0\0\0\0"],
    zlib: [&b"\x78\x01\x01\x01\0\xfe\xffa\0\x62\0\x62"[..]],
}

fn to_avro(batch: &Batch) -> Vec<u8> {
    let (mut call, tail) = avro::call_around(batch.len());
    for event in batch.iter() {
        tailrace_formats::avro::put_event(&mut call, event);
    }
    [&call, tail].concat()
}

fn to_thrift(protocol: Protocol, batch: &Batch) -> Vec<u8> {
    let (mut call, tail) = protocol.call_around(batch.len(), 0);
    for event in batch.iter() {
        protocol.write_event(event, &mut call);
    }
    [&call, tail].concat()
}

fn to_hop(position: u64, batch: &Batch) -> Option<Vec<u8>> {
    Some(hop::events(&[Run::new(position, batch, TERMS).unwrap()?]).concat())
}

/// A frame is the same however it arrives, and is within the limit.
fn frames(input: Input) {
    let framing = input.pick(&[Framing::Avro, Framing::Thrift]);
    let read = |pieces: &[&[u8]]| {
        let (mut scan, mut end) = (Scan::new(framing, 1000), 0);
        for piece in pieces {
            end += piece.len();
            if scan.needed(&input.bytes[..end]).ok()? <= end {
                let frame = scan.frame(&input.bytes[..end]).unwrap();
                assert!(frame.bytes <= 1000);
                return Some((frame.serial, frame.bytes, frame.payload.into_owned()));
            }
        }
        None
    };
    assert_eq!(read(&input.pieces(input.bytes)), read(&[input.bytes]));
}

/// The answer to a greeting that is accepted can be read.
fn handshake(input: Input) {
    let Some(greeting) = input.accepted(avro::Greeting::read(&mut wire::Input(input.bytes))) else { return };
    let mut answer = Vec::new();
    greeting.write_answer(greeting.hop, &mut answer);
    let read = avro::Greeting::read_answer(&mut wire::Input(&answer));
    assert_eq!(read.ok(), greeting.is_accepted().then_some(greeting.hop));
}

/// Events that were received can be sent on unchanged.
fn avro_call(input: Input) {
    let Ok(Some(batch)) = avro::read_call(&mut wire::Input(input.bytes)) else { return };
    let again = avro::read_call(&mut wire::Input(&to_avro(&batch))).unwrap().unwrap();
    assert_eq!(plain(&again), plain(&batch));
}

fn thrift_call(input: Input) {
    let Some((_, batch)) = input.accepted(thrift::read_call(input.bytes)) else { return };
    let protocol = input.pick(&[Protocol::Compact, Protocol::Binary]);
    let (call, again) = thrift::read_call(&to_thrift(protocol, &batch)).unwrap();
    assert_eq!(plain(&again), plain(&batch));
    assert!(thrift::read_status(&call.reply(true), 0).unwrap());
}

fn hop_call(input: Input) {
    let Ok(Message::Events(mut runs)) = Message::read(input.bytes) else { return };
    while let Ok(Some(arrival)) = runs.next() {
        let call = to_hop(arrival.position, &arrival.batch).unwrap();
        let Ok(Message::Events(mut again)) = Message::read(&call) else { panic!("the call is unreadable") };
        let again = again.next().unwrap().unwrap();
        assert_eq!((again.position, plain(&again.batch)), (arrival.position, plain(&arrival.batch)));
    }
}

fn reply(input: Input) {
    _ = avro::read_status(&mut wire::Input(input.bytes));
    _ = avro::Greeting::read_answer(&mut wire::Input(input.bytes));
    _ = thrift::read_status(input.bytes, 0);
    _ = Terms::read(input.bytes);
}

/// A stream that flate2's own reader accepts gives the same bytes.
fn zlib(input: Input) {
    const BYTES_MAX: u64 = 1 << 18;
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    let stream = deflate::Deflated::new(Cursor::new(input.bytes.to_vec()), None);
    let mut stream = AsyncReadExt::take(stream, BYTES_MAX);
    let outcome = pin!(stream.read_to_end(&mut ours)).poll(&mut Context::from_waker(Waker::noop()));
    let Poll::Ready(outcome) = outcome else { panic!("it waits although all input is there") };
    let reference = flate2::bufread::ZlibDecoder::new(input.bytes).take(BYTES_MAX).read_to_end(&mut theirs);
    if reference.is_ok_and(|bytes| (bytes as u64) < BYTES_MAX) {
        assert!(outcome.is_ok());
        assert_eq!(ours, theirs);
    }
}
