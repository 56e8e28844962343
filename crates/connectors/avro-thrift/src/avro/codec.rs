//! Avro's handshake and the two calls of Flume's `AvroSourceProtocol`.

use std::io;

use tailrace_core::{Batch, printable};
use tailrace_formats::avro::{put_bytes, put_long};

use crate::wire::{Collector, Input, invalid};

const PROTOCOL: &str = r#"{"protocol":"AvroSourceProtocol","namespace":"org.apache.flume.source.avro","types":[{"type":"enum","name":"Status","symbols":["OK","FAILED","UNKNOWN"]},{"type":"record","name":"AvroFlumeEvent","fields":[{"name":"headers","type":{"type":"map","values":"string"}},{"name":"body","type":"bytes"}]}],"messages":{"append":{"request":[{"name":"event","type":"AvroFlumeEvent"}],"response":"Status"},"appendBatch":{"request":[{"name":"events","type":{"type":"array","items":"AvroFlumeEvent"}}],"response":"Status"}}}"#;
/// The MD5 of [`PROTOCOL`].
const HASH: [u8; 16] = 0x30da54059df72d9584b867d5202e2069_u128.to_be_bytes();
/// The MD5 of Flume's text, which differs only by a comment.
const FLUME_HASH: [u8; 16] = 0x86aadae2c45474c0fe93ffd0f2350a65_u128.to_be_bytes();
/// The entry in a handshake's metadata by which Tailrace agents know each other. Java ignores it.
const HOP_KEY: &[u8] = b"tailrace.hop";

const MATCH_BOTH: i64 = 0;
const MATCH_CLIENT: i64 = 1;
const MATCH_NONE: i64 = 2;

/// A client's handshake.
pub struct Greeting<'a> {
    verdict: i64,
    /// What a Tailrace sender offers.
    pub hop: Option<&'a [u8]>,
}

impl<'a> Greeting<'a> {
    /// A handshake followed by a call without a name, which a server answers with its handshake alone.
    pub fn write(hop: Option<&[u8]>) -> Vec<u8> {
        let mut out = HASH.to_vec();
        put_long(&mut out, 1);
        put_bytes(&mut out, PROTOCOL.as_bytes());
        out.extend(FLUME_HASH);
        put_metadata(&mut out, hop);
        out.extend([0, 0]);
        out
    }

    pub fn read(input: &mut Input<'a>) -> io::Result<Self> {
        let is_known = |hash| hash == HASH || hash == FLUME_HASH;
        let knows_client = is_known(input.array()?);
        let protocol = optional(input, bytes)?.map(String::from_utf8_lossy);
        let knows_server = is_known(input.array()?);
        let hop = optional(input, metadata)?.flatten();
        if let Some(text) = &protocol {
            let [event, headers, body] =
                ["AvroFlumeEvent", "\"headers\"", "\"body\""].map(|word| text.find(word));
            if event.is_none() || headers.is_none() || body < headers {
                return Err(invalid("the client's Avro protocol is not Flume's AvroSourceProtocol"));
            }
        }
        let verdict = match (knows_client || protocol.is_some(), knows_server) {
            (false, _) => MATCH_NONE,
            (true, false) => MATCH_CLIENT,
            (true, true) => MATCH_BOTH,
        };
        Ok(Self { verdict, hop })
    }

    /// Whether the call after it runs. If not, the client repeats both with its protocol's text.
    pub fn is_accepted(&self) -> bool {
        self.verdict != MATCH_NONE
    }

    pub fn write_answer(&self, hop: Option<&[u8]>, out: &mut Vec<u8>) {
        put_long(out, self.verdict);
        if self.verdict == MATCH_BOTH {
            out.extend([0, 0]);
        } else {
            put_long(out, 1);
            put_bytes(out, PROTOCOL.as_bytes());
            put_long(out, 1);
            out.extend(HASH);
        }
        put_metadata(out, hop);
    }

    /// Reads the server's answer, and returns what a Tailrace receiver adds to it.
    pub fn read_answer(input: &mut Input<'a>) -> io::Result<Option<&'a [u8]>> {
        let verdict = input.zigzag()?;
        let is_flume = |text| String::from_utf8_lossy(text).contains("AvroFlumeEvent");
        if !matches!(verdict, MATCH_BOTH | MATCH_CLIENT) || !optional(input, bytes)?.is_none_or(is_flume) {
            return Err(invalid("the peer is not a Flume avro source"));
        }
        optional(input, |input| input.take(HASH.len()))?;
        Ok(optional(input, metadata)?.flatten())
    }
}

/// Reads a call. One without a name only carries a handshake.
pub fn read_call(input: &mut Input<'_>) -> io::Result<Option<Batch>> {
    fn event<'a>(input: &mut Input<'a>, events: &mut Collector<'a>) -> io::Result<()> {
        items(input, |input| events.header(bytes(input)?, bytes(input)?))?;
        events.body(bytes(input)?)
    }
    metadata(input)?;
    let mut events = Collector::new(input);
    match bytes(input)? {
        b"" => return Ok(None),
        b"append" => event(input, &mut events)?,
        b"appendBatch" => items(input, |input| event(input, &mut events))?,
        _ => return Err(invalid("the call is neither append nor appendBatch")),
    }
    Ok(Some(events.finish()))
}

/// What goes before and after the `count` events of an `appendBatch`.
pub fn call_around(count: usize) -> (Vec<u8>, &'static [u8]) {
    let mut head = vec![0];
    put_bytes(&mut head, b"appendBatch");
    put_long(&mut head, count as i64);
    (head, &[0])
}

pub fn write_status(is_stored: bool, out: &mut Vec<u8>) {
    out.extend([0, 0]);
    put_long(out, (!is_stored).into());
}

/// Reads a reply, and returns whether the events were stored.
pub fn read_status(input: &mut Input<'_>) -> io::Result<bool> {
    metadata(input)?;
    let (is_error, status) = (input.byte()? != 0, input.zigzag()?);
    if is_error {
        return Err(invalid(format!("the peer reports: {}", printable(bytes(input)?))));
    }
    Ok(status == 0)
}

fn bytes<'a>(input: &mut Input<'a>) -> io::Result<&'a [u8]> {
    let length = input.zigzag()?;
    input.take(input.fitting(length)?)
}

/// Reads a union of null and one other type.
fn optional<'a, T>(
    input: &mut Input<'a>,
    read: impl FnOnce(&mut Input<'a>) -> io::Result<T>,
) -> io::Result<Option<T>> {
    match input.zigzag()? {
        0 => Ok(None),
        1 => read(input).map(Some),
        _ => Err(invalid("the handshake is not Avro's")),
    }
}

/// Reads the blocks of an array or a map.
fn items<'a>(
    input: &mut Input<'a>,
    mut item: impl FnMut(&mut Input<'a>) -> io::Result<()>,
) -> io::Result<()> {
    loop {
        let count = input.zigzag()?;
        match count {
            0 => return Ok(()),
            // A negative count is followed by the block's size.
            ..0 => drop(input.zigzag()?),
            _ => {}
        }
        (0..input.fitting(count.unsigned_abs())?).try_for_each(|_| item(input))?;
    }
}

fn metadata<'a>(input: &mut Input<'a>) -> io::Result<Option<&'a [u8]>> {
    let mut hop = None;
    items(input, |input| {
        if let (HOP_KEY, value) = (bytes(input)?, bytes(input)?) {
            hop = Some(value);
        }
        Ok(())
    })?;
    Ok(hop)
}

fn put_metadata(out: &mut Vec<u8>, hop: Option<&[u8]>) {
    if let Some(value) = hop {
        // The union's second branch, and a block of one entry.
        out.extend([2, 2]);
        put_bytes(out, HOP_KEY);
        put_bytes(out, value);
    }
    out.push(0);
}
