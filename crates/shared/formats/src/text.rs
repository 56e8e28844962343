//! The `text` and `header_and_text` serializers.

use std::io::{self, Write};

use tailrace_core::Batch;

use crate::Encoder;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Text {
    /// Whether each body follows its headers, shown as Java shows a map.
    pub(crate) headers: bool,
    pub(crate) newline: bool,
}

impl Encoder for Text {
    fn write(&mut self, batch: &Batch, out: &mut dyn Write) -> io::Result<()> {
        if self.newline
            && !self.headers
            && let Some(lines) = batch.as_lines()
        {
            return out.write_all(lines);
        }
        let (mut text, mut headers) = (Vec::with_capacity(batch.size()), Vec::new());
        for event in batch.iter() {
            if self.headers {
                headers.extend(event.headers());
                let buckets = hash_map_buckets(headers.len());
                headers.sort_by_key(|(name, _)| hash_map_hash(name) % buckets);
                text.push(b'{');
                for (index, (name, value)) in headers.drain(..).enumerate() {
                    let separator = if index == 0 { "" } else { ", " };
                    [separator, name, "=", &value].iter().for_each(|part| text.extend(part.as_bytes()));
                }
                text.extend(b"} ");
            }
            text.extend_from_slice(event.body());
            text.extend(self.newline.then_some(b'\n'));
        }
        out.write_all(&text)
    }
}

/// The table size of a default `java.util.HashMap` with this many entries. People split these lines
/// by position, so the headers keep Java's order.
fn hash_map_buckets(entries: usize) -> usize {
    (entries * 4).div_ceil(3).next_power_of_two().max(16)
}

fn hash_map_hash(name: &str) -> usize {
    let hash = name.encode_utf16().fold(0_u32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    (hash ^ (hash >> 16)) as usize
}
