//! One checksummed frame: a fixed header, a description, and event bodies.

use bytes::{Buf, BufMut, Bytes};

/// Opens every frame, so that a scan can find the next one after damage.
pub(crate) const MAGIC: [u8; 4] = *b"\xf7TRF";
pub(crate) const HEADER_BYTES: usize = 44;
/// The format version that this build writes. `migration` reads the earlier ones.
pub(crate) const FORMAT_VERSION: u32 = 2;
/// The only codec so far: the payload is stored as it is.
const PLAIN: u8 = 0;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// The channel's whole state at the start of a segment.
    Summary = 1,
    /// Events with their source's position.
    Events = 2,
    /// Any other change of state.
    Record = 3,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Header {
    pub kind: Kind,
    /// The format of the payload. Each frame states it, so that a segment with a damaged preamble can be read.
    pub version: u32,
    pub meta_len: u32,
    pub body_len: u32,
    /// How many events the frame holds.
    pub count: u32,
    /// How many events the channel had before this frame.
    pub first_event: u64,
    /// How much of this segment was known to be synced when the frame was made.
    pub synced: u64,
    pub payload_crc: u32,
}

/// Where a frame belongs. It goes into the header's checksum, so bytes that only look like a frame,
/// inside an event or left over from another file, are never taken for one.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Address {
    pub channel: u128,
    pub segment: u64,
    pub offset: u64,
}

/// A payload with its checksum, which is computed before any lock is taken.
#[derive(Debug, Clone)]
pub(crate) struct Payload {
    pub kind: Kind,
    pub version: u32,
    pub count: u32,
    pub meta: Bytes,
    pub body: Bytes,
    pub crc: u32,
}

impl Payload {
    pub fn new(kind: Kind, count: u32, meta: Bytes, body: Bytes) -> Self {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(&meta);
        hasher.update(&body);
        Self { kind, version: FORMAT_VERSION, count, meta, body, crc: hasher.finalize() }
    }

    pub fn header(&self, first_event: u64, synced: u64) -> Header {
        let (meta_len, body_len) = (self.meta.len() as u32, self.body.len() as u32);
        let Self { kind, version, count, crc: payload_crc, .. } = *self;
        Header { kind, version, meta_len, body_len, count, first_event, synced, payload_crc }
    }
}

impl Header {
    pub fn frame_len(&self) -> u64 {
        HEADER_BYTES as u64 + u64::from(self.meta_len) + u64::from(self.body_len)
    }

    pub fn end_event(&self) -> u64 {
        self.first_event.saturating_add(self.count.into())
    }

    pub fn encode(&self, address: Address) -> [u8; HEADER_BYTES] {
        let mut bytes = [0; HEADER_BYTES];
        let (fields, crc) = bytes.split_at_mut(HEADER_BYTES - 4);
        let mut out = &mut *fields;
        out.put_slice(&MAGIC);
        out.put_slice(&[self.kind as u8, PLAIN, (self.version - 1) as u8, 0]);
        out.put_u32_le(self.meta_len);
        out.put_u32_le(self.body_len);
        out.put_u32_le(self.count);
        out.put_u64_le(self.first_event);
        out.put_u64_le(self.synced);
        out.put_u32_le(self.payload_crc);
        crc.copy_from_slice(&checksum(fields, address).to_le_bytes());
        bytes
    }

    /// `None` if the bytes are not a header made for this address. If the checksum is right and only a later
    /// release can read the frame, the error says what is unknown.
    pub fn decode(bytes: &[u8], address: Address) -> Result<Option<Self>, String> {
        let Some(bytes) = bytes.get(..HEADER_BYTES) else { return Ok(None) };
        let (fields, crc) = bytes.split_at(HEADER_BYTES - 4);
        let Some(mut rest) = fields.strip_prefix(&MAGIC) else { return Ok(None) };
        if crc != checksum(fields, address).to_le_bytes() {
            return Ok(None);
        }
        let [kind, codec, later_versions, flags] = rest.get_u32().to_be_bytes();
        let version = u32::from(later_versions) + 1;
        if version > FORMAT_VERSION {
            return Err(format!("format version {version}"));
        }
        if codec != PLAIN {
            return Err(format!("codec {codec}"));
        }
        if flags != 0 {
            return Err(format!("flags {flags:#04x}"));
        }
        let kind = match kind {
            1 => Kind::Summary,
            2 => Kind::Events,
            3 => Kind::Record,
            _ => return Err(format!("kind {kind}")),
        };
        Ok(Some(Self {
            kind,
            version,
            meta_len: rest.get_u32_le(),
            body_len: rest.get_u32_le(),
            count: rest.get_u32_le(),
            first_event: rest.get_u64_le(),
            synced: rest.get_u64_le(),
            payload_crc: rest.get_u32_le(),
        }))
    }
}

fn checksum(fields: &[u8], address: Address) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&address.channel.to_le_bytes());
    hasher.update(&address.segment.to_le_bytes());
    hasher.update(&address.offset.to_le_bytes());
    hasher.update(fields);
    hasher.finalize()
}
