//! Messages as a broker stores them, which is also how a pull returns them.

use std::borrow::Cow;
use std::io::Read;

use bytes::Buf;

const MAGIC: i32 = -626_843_481;
/// The same layout, with two bytes for the topic's length.
const MAGIC_LONG_TOPIC: i32 = -626_843_477;

const COMPRESSED: u32 = 1;
const BORN_ON_IPV6: u32 = 1 << 4;
const STORED_ON_IPV6: u32 = 1 << 5;
const INNER_BATCH: u32 = 1 << 7;

/// The most that a compressed body may grow to.
const MAX_BODY_BYTES: u64 = 64 << 20;

pub struct Message<'a> {
    pub offset: u64,
    pub born_ms: i64,
    pub stored_ms: i64,
    pub properties: Cow<'a, str>,
    /// As stored, so perhaps compressed.
    pub raw_body: &'a [u8],
    checksum: u32,
    flags: u32,
}

impl<'a> Message<'a> {
    /// Takes one message off the front of a pull's body. `None` if that is not what is there.
    pub fn take(input: &mut &'a [u8]) -> Option<Self> {
        let size = input.try_get_u32().ok()? as usize;
        let mut rest = input.split_off(..size.checked_sub(4)?)?;
        let magic = rest.try_get_i32().ok().filter(|magic| [MAGIC, MAGIC_LONG_TOPIC].contains(magic))?;
        let checksum = rest.try_get_u32().ok()?;
        let _queue_and_user_flag = rest.split_off(..8)?;
        let offset = rest.try_get_i64().ok().and_then(|offset| u64::try_from(offset).ok())?;
        let _log_position = rest.split_off(..8)?;
        let flags = rest.try_get_u32().ok()?;
        let mut time_and_host = |ipv6: u32| {
            let time = rest.try_get_i64().ok()?;
            rest.split_off(..if flags & ipv6 == 0 { 8 } else { 20 }).map(|_| time)
        };
        let (born_ms, stored_ms) = (time_and_host(BORN_ON_IPV6)?, time_and_host(STORED_ON_IPV6)?);
        let _retries_and_transaction = rest.split_off(..12)?;
        let mut sized = |length_bytes: usize| {
            let length = rest.try_get_uint(length_bytes).ok()? as usize;
            rest.split_off(..length)
        };
        let raw_body = sized(4)?;
        let _topic = sized(if magic == MAGIC { 1 } else { 2 })?;
        let properties = String::from_utf8_lossy(sized(2)?);
        Some(Self { offset, born_ms, stored_ms, properties, raw_body, checksum, flags })
    }

    /// Whether it holds several messages, as only those of a topic with `queue.type=BatchCQ` do.
    pub fn is_batch(&self) -> bool {
        self.flags & INNER_BATCH != 0
    }

    /// The body that the producer gave, or why that cannot be had.
    pub fn body(&self) -> Result<Cow<'a, [u8]>, &'static str> {
        // Messages that a broker writes itself may have no checksum.
        if self.checksum != 0 && crc32fast::hash(self.raw_body) & 0x7fff_ffff != self.checksum {
            return Err("wrong checksum");
        }
        if self.flags & COMPRESSED == 0 {
            return Ok(self.raw_body.into());
        }
        const DAMAGED: &str = "damaged compression";
        let decoder: Box<dyn Read> = match self.flags >> 8 & 7 {
            0 | 3 => Box::new(flate2::bufread::ZlibDecoder::new(self.raw_body)),
            1 => Box::new(lz4_flex::frame::FrameDecoder::new(self.raw_body)),
            2 => Box::new(zstd::Decoder::with_buffer(self.raw_body).map_err(|_| DAMAGED)?),
            _ => return Err("unknown compression"),
        };
        let mut body = Vec::new();
        match decoder.take(MAX_BODY_BYTES + 1).read_to_end(&mut body) {
            Ok(size) if size as u64 > MAX_BODY_BYTES => Err("over 64 MiB when decompressed"),
            Ok(_) => Ok(body.into()),
            Err(_) => Err(DAMAGED),
        }
    }
}

#[cfg(test)]
mod tests {
    use bytes::BufMut;

    use super::*;

    fn stored(flags: u32, checksum: u32, body: &[u8]) -> Vec<u8> {
        let mut out = Vec::new();
        out.put_i32(MAGIC);
        out.put_u32(checksum);
        [0, 41, 0].into_iter().for_each(|number| out.put_u64(number));
        out.put_u32(flags);
        out.put_i64(5);
        out.put_bytes(0, if flags & BORN_ON_IPV6 == 0 { 8 } else { 20 });
        out.put_i64(6);
        out.put_bytes(0, 20);
        out.put_u32(body.len() as u32);
        out.put_slice(body);
        out.put_slice(b"\x01t\0\x03a\x01b");
        [&(out.len() as u32 + 4).to_be_bytes(), out.as_slice()].concat()
    }

    fn body(bytes: &[u8]) -> Result<Vec<u8>, &'static str> {
        Message::take(&mut &*bytes).unwrap().body().map(Cow::into_owned)
    }

    #[test]
    fn reads_a_message_from_an_ipv6_producer_and_refuses_every_cut() {
        let bytes = stored(BORN_ON_IPV6, 0, b"hello");
        let message = Message::take(&mut bytes.as_slice()).unwrap();
        assert_eq!((message.offset, message.born_ms, message.stored_ms), (41, 5, 6));
        assert_eq!((message.raw_body, &*message.properties), (&b"hello"[..], "a\u{1}b"));
        assert!((0..bytes.len()).all(|end| Message::take(&mut &bytes[..end]).is_none()));
    }

    #[test]
    fn damage_is_named() {
        assert_eq!(body(&stored(0, 1, b"hello")), Err("wrong checksum"));
        assert_eq!(body(&stored(COMPRESSED, 0, b"hello")), Err("damaged compression"));
        assert_eq!(body(&stored(COMPRESSED | 5 << 8, 0, b"hello")), Err("unknown compression"));
    }
}
