//! Hadoop's SequenceFile, version 6, with each event's time as the key and its body as the value.
//!
//! Without a codec the file is a run of records with a sync marker now and then, where a split may
//! begin. With one it is a run of blocks, each a sync marker, a count and four compressed columns.

use std::io::{self, Write};
use std::sync::Arc;

use tailrace_core::{Batch, Event, Host};

use crate::codec::Codec;
use crate::compressed::PIECE_BYTES;
use crate::{Admission, Encoder, not_admitted};

/// Hadoop's own distance between sync markers.
const SYNC_INTERVAL_BYTES: usize = 100 << 10;
const KEY_BYTES: u32 = 8;
const BAD_TIME: &str = "its timestamp header, the key in a SequenceFile, is not a whole number";

/// The Hadoop class of the values.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ValueClass {
    Bytes,
    Text,
}

impl ValueClass {
    /// Appends a value and returns its length.
    fn put(self, out: &mut Vec<u8>, body: &[u8]) -> usize {
        let start = out.len();
        match self {
            Self::Bytes => out.extend((body.len() as u32).to_be_bytes()),
            Self::Text => put_vint(out, body.len()),
        }
        out.extend_from_slice(body);
        out.len() - start
    }
}

pub(crate) fn admits_all(batch: &Batch) -> bool {
    let telling = if batch.shares_header("timestamp") { 1 } else { batch.len() };
    batch.iter().take(telling).all(|event| key(event, 0).is_some())
}

pub(crate) fn admit(event: Event<'_>) -> Admission {
    key(event, 0).map_or_else(|| Admission::Refused(BAD_TIME.to_owned()), |_| Admission::Kind(0))
}

fn key(event: Event<'_>, now: i64) -> Option<i64> {
    event.header("timestamp").map_or(Some(now), |text| text.parse().ok())
}

pub(crate) struct Writer {
    values: ValueClass,
    codec: Option<Codec>,
    host: Arc<dyn Host>,
    sync: [u8; 16],
    /// Bytes that are ready for the file, at first its header.
    ready: Vec<u8>,
    bytes_since_sync: usize,
    block: Block,
}

#[derive(Default)]
struct Block {
    key_lengths: Vec<u8>,
    keys: Vec<u8>,
    value_lengths: Vec<u8>,
    values: Vec<u8>,
}

impl Writer {
    pub(crate) fn new(values: ValueClass, codec: Option<Codec>, host: &Arc<dyn Host>) -> Self {
        let sync = crate::sync_marker(&**host);
        let mut ready = b"SEQ\x06".to_vec();
        let value_class = match values {
            ValueClass::Bytes => "org.apache.hadoop.io.BytesWritable",
            ValueClass::Text => "org.apache.hadoop.io.Text",
        };
        for class in ["org.apache.hadoop.io.LongWritable", value_class] {
            ValueClass::Text.put(&mut ready, class.as_bytes());
        }
        // Compressed, and in blocks.
        ready.extend([u8::from(codec.is_some()); 2]);
        if let Some(codec) = codec {
            ValueClass::Text.put(&mut ready, codec.class().as_bytes());
        }
        // No metadata.
        ready.extend(0_u32.to_be_bytes());
        ready.extend(sync);
        Self { values, codec, host: host.clone(), sync, ready, bytes_since_sync: 0, block: Block::default() }
    }

    fn put_sync(&mut self) {
        self.ready.extend((-1_i32).to_be_bytes());
        self.ready.extend(self.sync);
        self.bytes_since_sync = 0;
    }

    fn put_record(&mut self, key: i64, body: &[u8]) {
        if self.bytes_since_sync >= SYNC_INTERVAL_BYTES {
            self.put_sync();
        }
        let start = self.ready.len();
        self.ready.extend([0; 4]);
        self.ready.extend(KEY_BYTES.to_be_bytes());
        self.ready.extend(key.to_be_bytes());
        let length = KEY_BYTES + self.values.put(&mut self.ready, body) as u32;
        self.ready[start..start + 4].copy_from_slice(&length.to_be_bytes());
        self.bytes_since_sync += self.ready.len() - start;
    }

    fn add_to_block(&mut self, key: i64, body: &[u8]) -> io::Result<()> {
        let block = &mut self.block;
        put_vint(&mut block.key_lengths, KEY_BYTES as usize);
        block.keys.extend(key.to_be_bytes());
        put_vint(&mut block.value_lengths, self.values.put(&mut block.values, body));
        if block.keys.len() + block.values.len() >= PIECE_BYTES { self.put_block() } else { Ok(()) }
    }

    fn put_block(&mut self) -> io::Result<()> {
        let block = std::mem::take(&mut self.block);
        let Some(codec) = self.codec.filter(|_| !block.keys.is_empty()) else { return Ok(()) };
        self.put_sync();
        put_vint(&mut self.ready, block.keys.len() / KEY_BYTES as usize);
        for column in [block.key_lengths, block.keys, block.value_lengths, block.values] {
            let mut packed = Vec::new();
            codec.compress(&column, &mut packed)?;
            put_vint(&mut self.ready, packed.len());
            self.ready.extend(packed);
        }
        Ok(())
    }
}

impl Encoder for Writer {
    fn write(&mut self, batch: &Batch, out: &mut dyn Write) -> io::Result<()> {
        let now = self.host.unix_millis();
        for event in batch.iter() {
            let key = key(event, now).ok_or_else(|| not_admitted(BAD_TIME))?;
            match self.codec {
                Some(_) => self.add_to_block(key, event.body())?,
                None => self.put_record(key, event.body()),
            }
        }
        out.write_all(&std::mem::take(&mut self.ready))
    }

    fn checkpoint(&mut self, out: &mut dyn Write) -> io::Result<()> {
        self.put_block()?;
        out.write_all(&std::mem::take(&mut self.ready))
    }
}

/// Hadoop's variable-length integer: one byte up to 127, or else a byte that gives the length.
fn put_vint(out: &mut Vec<u8>, value: usize) {
    let bytes = (value as u64).to_be_bytes();
    let used = (8 - (value as u64).leading_zeros() as usize / 8).max(1);
    if value > 127 {
        out.push((-112 - used as i8) as u8);
    }
    out.extend(&bytes[8 - used..]);
}
