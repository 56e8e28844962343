//! What Tailrace agents say to each other after the Avro handshake, in Avro's frames.
//!
//! ```text
//! attach   1, stream (16 bytes), the stream that it succeeds (16 bytes, or zeros)
//! events   2, then runs of: position, index length, bodies length (varints), index, bodies
//! reply    empty once attached or stored, else the reason as text
//! ```

use std::io;

use bytes::Bytes;
use tailrace_core::{Batch, printable, varint};

use crate::wire::{Input, invalid};

const VERSION: u8 = 1;
const ATTACH: u8 = 1;
const EVENTS: u8 = 2;
/// Decoding an index takes many times its size, so it has a limit of its own.
const LONGEST_INDEX_BYTES: usize = 4 << 20;
/// Listing an event's headers takes time in the square of their number.
const MOST_HEADERS: usize = 2048;
/// More than a frame's and a run's headers take.
const OVERHEAD_BYTES: usize = 64;

/// What the two sides settle in the handshake.
#[derive(Debug, Clone, Copy)]
pub struct Terms {
    /// The receiver's `maxFrameBytes`.
    pub frame_limit: usize,
}

impl Terms {
    /// The versions that a sender speaks.
    pub const OFFER: &[u8] = &[VERSION];

    /// The receiver's answer, if it speaks one of them. If not, both sides speak plain Flume.
    pub fn agree(offer: &[u8], frame_limit: usize) -> Option<Vec<u8>> {
        let mut answer = vec![VERSION];
        varint::put(&mut answer, frame_limit as u64);
        offer.contains(&VERSION).then_some(answer)
    }

    pub fn read(answer: &[u8]) -> io::Result<Self> {
        let mut input = Input(answer);
        match (input.byte()?, input.varint()?) {
            (VERSION, limit @ 1024..=0xffff_ffff) => Ok(Self { frame_limit: limit as usize }),
            _ => Err(invalid("the peer answered with terms that were not offered")),
        }
    }

    /// The most that the runs of one call may take.
    pub fn room(self) -> usize {
        self.frame_limit.saturating_sub(OVERHEAD_BYTES)
    }
}

/// A call from the sender.
pub enum Message<'a> {
    Attach { stream: u128, succeeds: u128 },
    Events(Runs<'a>),
}

impl<'a> Message<'a> {
    pub fn read(payload: &'a [u8]) -> io::Result<Self> {
        let mut input = Input(payload);
        match input.byte()? {
            ATTACH => {
                let [stream, succeeds] = [input.array()?, input.array()?].map(u128::from_be_bytes);
                Ok(Self::Attach { stream, succeeds })
            }
            EVENTS => Ok(Self::Events(Runs(input))),
            _ => Err(invalid("the call is not one that Tailrace agents make")),
        }
    }
}

pub fn attach(stream: u128, succeeds: u128) -> Vec<u8> {
    [&[ATTACH][..], &stream.to_be_bytes(), &succeeds.to_be_bytes()].concat()
}

/// The runs of a call, decoded one at a time.
pub struct Runs<'a>(Input<'a>);

/// Consecutive events, as they arrived.
pub struct Arrival {
    /// The position of the first.
    pub position: u64,
    pub batch: Batch,
    /// The memory that they hold, with the common headers that [`Batch::size`] leaves out.
    pub weight: usize,
}

impl Runs<'_> {
    pub fn next(&mut self) -> io::Result<Option<Arrival>> {
        let input = &mut self.0;
        if input.0.is_empty() {
            return Ok(None);
        }
        let (position, index, bodies) = (input.varint()?, input.varint()?, input.varint()?);
        let (index, bodies) = (input.take(input.fitting(index)?)?, input.take(input.fitting(bodies)?)?);
        if index.len() > LONGEST_INDEX_BYTES || position > u64::MAX / 2 {
            return Err(invalid("a run of events is beyond the limits of a hop"));
        }
        let batch = Batch::decode(index, Bytes::copy_from_slice(bodies))
            .map_err(|cause| invalid(cause.to_string()))?;
        let headers = batch.most_headers();
        if headers > MOST_HEADERS {
            return Err(invalid(format!("an event has more than {MOST_HEADERS} headers")));
        }
        // Bytes outside the events would be held in queues and channels without being counted.
        if bodies.len() > batch.size() {
            return Err(invalid("a run holds bytes that belong to no event"));
        }
        let weight = batch.size() + index.len() + headers * size_of::<(String, String)>();
        Ok(Some(Arrival { position, batch, weight }))
    }
}

/// Consecutive events, ready to be sent.
pub struct Run {
    head: Vec<u8>,
    bodies: Bytes,
}

impl Run {
    /// `None` if the events do not fit into one call.
    pub fn new(position: u64, batch: &Batch, terms: Terms) -> tailrace_core::Result<Option<Self>> {
        let (mut head, mut index) = (Vec::new(), Vec::new());
        let bodies = batch.encode(&mut index)?;
        for number in [position, index.len() as u64, bodies.len() as u64] {
            varint::put(&mut head, number);
        }
        head.extend_from_slice(&index);
        // A line feed may follow a lone body in a replay and not the first time, or the reverse. It
        // must not decide whether the event is a dead letter.
        let lone = batch.get(0).filter(|_| batch.len() == 1);
        let fits = index.len() + lone.map_or(bodies.len(), |event| event.body().len()) <= terms.room();
        let is_within_limits = index.len() <= LONGEST_INDEX_BYTES && batch.most_headers() <= MOST_HEADERS;
        Ok((fits && is_within_limits).then_some(Self { head, bodies }))
    }

    pub fn bytes(&self) -> usize {
        self.head.len() + self.bodies.len()
    }
}

/// The parts of a call that carries `runs`.
pub fn events(runs: &[Run]) -> Vec<&[u8]> {
    [&[EVENTS][..]].into_iter().chain(runs.iter().flat_map(|run| [&run.head[..], &run.bodies])).collect()
}

pub fn read_reply(reply: &[u8]) -> io::Result<()> {
    if reply.is_empty() { Ok(()) } else { Err(invalid(format!("the peer reports: {}", printable(reply)))) }
}

#[cfg(test)]
mod tests {
    use tailrace_core::BatchBuilder;

    use super::*;

    const TERMS: Terms = Terms { frame_limit: 65_536 };

    fn arrive(run: &Run) -> io::Result<Option<Arrival>> {
        Runs(Input(&[&run.head[..], &run.bodies].concat())).next()
    }

    #[test]
    fn a_run_holds_no_memory_that_is_not_counted() {
        let batch = Batch::of(["a"]).with_header("common", &"x".repeat(50_000));
        let run = Run::new(0, &batch, TERMS).unwrap().unwrap();
        assert!(arrive(&run).unwrap().unwrap().weight > 50_000);

        let mut index = Vec::new();
        Batch::of(["a"]).encode(&mut index).unwrap();
        let padded =
            Run { head: [&[0, index.len() as u8, 100][..], &index].concat(), bodies: vec![0; 100].into() };
        assert!(arrive(&padded).err().unwrap().to_string().contains("belong to no event"));
    }

    #[test]
    fn a_line_feed_does_not_decide_whether_an_event_fits() {
        let bytes = |length: usize, after: u8| {
            let mut builder = BatchBuilder::over(vec![after; length + 1]);
            builder.push_range(0..length, 0);
            let run = Run::new(u64::MAX / 2, &builder.finish(), TERMS).unwrap();
            run.map(|run| crate::frame::Framing::Avro.wrap(0, &events(&[run])).len())
        };
        for length in TERMS.room() - 50..=TERMS.room() {
            assert_eq!(bytes(length, b'\n').is_some(), bytes(length, b'x').is_some(), "{length}");
            assert!(bytes(length, b'\n').is_none_or(|bytes| bytes <= TERMS.frame_limit));
        }
        assert!(bytes(TERMS.room() - 50, b'x').is_some() && bytes(TERMS.room(), b'x').is_none());
    }
}
