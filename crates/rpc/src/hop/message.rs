//! What Tailrace agents say to each other after the Avro handshake, in Avro's frames.
//!
//! ```text
//! attach   1, stream (16 bytes), the stream that it succeeds (16 bytes, or zeros)
//! events   2, then runs of: position, index length, bodies length (varints), index, bodies
//! reply    empty once attached or stored, else the reason as text
//! ```

use std::io;

use bytes::Bytes;
use tailrace_core::{Batch, printable};

use crate::wire::{Input, invalid, put_varint};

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
        put_varint(&mut answer, frame_limit as u64);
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

impl Runs<'_> {
    /// The next events, with the position of the first.
    pub fn next(&mut self) -> io::Result<Option<(u64, Batch)>> {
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
        if batch.most_headers() > MOST_HEADERS {
            return Err(invalid(format!("an event has more than {MOST_HEADERS} headers")));
        }
        Ok(Some((position, batch)))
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
        [position, index.len() as u64, bodies.len() as u64]
            .into_iter()
            .for_each(|number| put_varint(&mut head, number));
        head.extend_from_slice(&index);
        let is_within_limits = index.len() <= LONGEST_INDEX_BYTES && batch.most_headers() <= MOST_HEADERS;
        Ok(Some(Self { head, bodies }).filter(|run| is_within_limits && run.bytes() <= terms.room()))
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
