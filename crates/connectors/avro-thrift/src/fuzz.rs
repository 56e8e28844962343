//! Seeded fuzzing of every parser: good messages must survive, and damaged ones must not panic.

use fastrand::Rng;
use tailrace_core::{Batch, BatchBuilder};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::avro::codec::{self as avro, Greeting};
use crate::deflate::Deflated;
use crate::frame::{Framing, Scan};
use crate::hop::message::{self, Message, Run, Terms};
use crate::thrift::codec::{self as thrift, Protocol};
use crate::wire::Input;

type Plain = Vec<(Vec<(String, String)>, Vec<u8>)>;

fn plain(batch: &Batch) -> Plain {
    let headers = |event: tailrace_core::Event| {
        event.headers().map(|(name, value)| (name.into(), value.into())).collect()
    };
    batch.iter().map(|event| (headers(event), event.body().to_vec())).collect()
}

fn noise(rng: &mut Rng, most: usize) -> Vec<u8> {
    (0..rng.usize(..most)).map(|_| rng.u8(..)).collect()
}

fn events(rng: &mut Rng) -> Batch {
    let mut batch = BatchBuilder::default();
    for _ in 0..rng.usize(1..20) {
        batch.push(&noise(rng, 150));
        (0..rng.usize(..3)).for_each(|index| batch.header(&format!("h{index}"), &rng.char(..).to_string()));
    }
    batch.finish()
}

/// Runs `parse` on many damaged copies of `good`.
fn damage(rng: &mut Rng, good: &[u8], mut parse: impl FnMut(&[u8])) {
    for _ in 0..100 {
        let mut bytes = good.to_vec();
        for _ in 0..rng.usize(1..4) {
            // Most of the structure is at the front.
            let reach = if rng.bool() { 40 } else { usize::MAX };
            let at = rng.usize(..=bytes.len().min(reach));
            let patch = match rng.u8(..5) {
                0 => vec![0xff; rng.usize(1..11)],
                1 => vec![0x7f, 0xff, 0xff, 0xff],
                2 => vec![[0x1c, 0x19, 0x0c, 0x0f][rng.usize(..4)]; rng.usize(..200)],
                _ => noise(rng, 3),
            };
            let end = if rng.u8(..10) == 0 {
                bytes.len()
            } else {
                bytes.len().min(at + rng.usize(..=patch.len() + 1))
            };
            bytes.splice(at..end, patch);
        }
        parse(&bytes);
    }
}

/// Runs `case` for each seed. `TAILRACE_FUZZ_SEEDS` makes a longer run.
fn seeds(case: impl Fn(&mut Rng) + std::panic::RefUnwindSafe) {
    for seed in 0..std::env::var("TAILRACE_FUZZ_SEEDS").map_or(100, |count| count.parse().unwrap()) {
        assert!(std::panic::catch_unwind(|| case(&mut Rng::with_seed(seed))).is_ok(), "seed {seed}");
    }
}

#[test]
fn frames() {
    seeds(|rng| {
        let framing = if rng.bool() { Framing::Avro } else { Framing::Thrift };
        let read = |bytes: &[u8]| {
            let mut scan = Scan::new(framing, 1000);
            let end = (0..=bytes.len())
                .find(|&end| scan.needed(&bytes[..end]).is_ok_and(|needed| needed == end))?;
            Some(scan.frame(&bytes[..end]).unwrap().payload.into_owned())
        };
        let payload = noise(rng, 100);
        let frame = framing.wrap(7, &[&payload]);
        assert_eq!(read(&frame), Some(payload));
        damage(rng, &frame, |bytes| drop(read(bytes)));
    });
}

#[test]
fn avro_handshakes() {
    seeds(|rng| {
        let (hop, mut answer) = (noise(rng, 8), Vec::new());
        let greeting = Greeting::write(Some(&hop));
        let read = Greeting::read(&mut Input(&greeting)).unwrap();
        read.write_answer(read.hop, &mut answer);
        assert_eq!(Greeting::read_answer(&mut Input(&answer)).unwrap(), Some(&hop[..]));
        damage(rng, &greeting, |bytes| drop(Greeting::read(&mut Input(bytes))));
        damage(rng, &answer, |bytes| drop(Greeting::read_answer(&mut Input(bytes))));
    });
}

#[test]
fn avro_calls() {
    seeds(|rng| {
        let (batch, is_stored, mut reply) = (events(rng), rng.bool(), Vec::new());
        let (mut call, tail) = avro::call_around(batch.len());
        batch.iter().for_each(|event| tailrace_formats::avro::put_event(&mut call, event));
        call.extend(tail);
        assert_eq!(plain(&avro::read_call(&mut Input(&call)).unwrap().unwrap()), plain(&batch));
        avro::write_status(is_stored, &mut reply);
        assert_eq!(avro::read_status(&mut Input(&reply)).unwrap(), is_stored);
        damage(rng, &call, |bytes| {
            drop(avro::read_call(&mut Input(bytes)).map(|batch| batch.as_ref().map(plain)))
        });
        damage(rng, &reply, |bytes| drop(avro::read_status(&mut Input(bytes))));
    });
}

#[test]
fn thrift_calls() {
    seeds(|rng| {
        let protocol = if rng.bool() { Protocol::Compact } else { Protocol::Binary };
        let (batch, serial, is_stored) = (events(rng), rng.u32(..), rng.bool());
        let (mut call, tail) = protocol.call_around(batch.len(), serial);
        batch.iter().for_each(|event| protocol.write_event(event, &mut call));
        call.extend(tail);
        let (read, received) = thrift::read_call(&call).unwrap();
        assert_eq!(plain(&received), plain(&batch));
        let reply = read.reply(is_stored);
        assert_eq!(thrift::read_status(&reply, serial).unwrap(), is_stored);
        damage(rng, &call, |bytes| drop(thrift::read_call(bytes).map(|(_, batch)| plain(&batch))));
        damage(rng, &reply, |bytes| drop(thrift::read_status(bytes, serial)));
    });
}

#[test]
fn hop_calls() {
    seeds(|rng| {
        let read = |bytes: &[u8]| {
            let Ok(Message::Events(mut runs)) = Message::read(bytes) else { return Vec::new() };
            std::iter::from_fn(|| runs.next().ok()?)
                .map(|arrival| (arrival.position, plain(&arrival.batch)))
                .collect()
        };
        let (batch, answer) = (events(rng), Terms::agree(Terms::OFFER, 1 << 20).unwrap());
        let run = Run::new(9, &batch, Terms::read(&answer).unwrap()).unwrap().unwrap();
        let call = message::events(&[run]).concat();
        assert_eq!(read(&call), [(9, plain(&batch))]);
        damage(rng, &call, |bytes| drop(read(bytes)));
        damage(rng, &message::attach(1, 2), |bytes| drop(read(bytes)));
        damage(rng, &answer, |bytes| drop(Terms::read(bytes)));
    });
}

#[test]
fn zlib_streams() {
    let pipe = |bytes: &[u8], level: Option<Option<u32>>, inflates: bool| {
        let (near, far) = tokio::io::duplex(1 << 20);
        let layer = |end, level: Option<Option<u32>>| -> tailrace_net::Stream {
            match level {
                Some(level) => Box::new(Deflated::new(end, level)),
                None => Box::new(end),
            }
        };
        let (mut near, mut far, mut out) =
            (layer(near, level), layer(far, inflates.then_some(None)), Vec::new());
        tailrace_net::runtime().unwrap().block_on(async {
            near.write_all(bytes).await?;
            near.shutdown().await?;
            far.read_to_end(&mut out).await.map(|_| out)
        })
    };
    seeds(|rng| {
        let (level, most) =
            (rng.bool().then(|| rng.u32(..10)), if rng.u8(..20) == 0 { 200_000 } else { 200 });
        let text = noise(rng, most).repeat(rng.usize(1..4));
        assert_eq!(pipe(&text, Some(level), true).unwrap(), text);
        damage(rng, &pipe(&text[..text.len().min(500)], Some(level), false).unwrap(), |bytes| {
            drop(pipe(bytes, None, true))
        });
    });
}
