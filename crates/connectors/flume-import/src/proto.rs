//! Just enough protobuf for Flume's file channel, whose numbers are all `sfixed32` or `sfixed64`.

use tailrace_core::varint;

/// An encoded message. Every lookup gives `None` for a field that is absent or behind damage.
#[derive(Clone, Copy)]
pub(crate) struct Message<'a>(pub &'a [u8]);

impl<'a> Message<'a> {
    /// Takes a message with a length prefix off the front of `input`.
    pub fn delimited(input: &mut &'a [u8]) -> Option<Self> {
        let length = usize::try_from(varint::take(input)?).ok()?;
        input.split_off(..length).map(Self)
    }

    /// The bytes of each occurrence of a field.
    pub fn repeated(self, number: u64) -> impl Iterator<Item = &'a [u8]> {
        let mut rest = self.0;
        let fields = std::iter::from_fn(move || {
            let tag = varint::take(&mut rest)?;
            let value = match tag & 7 {
                1 => rest.split_off(..8)?,
                2 => Self::delimited(&mut rest)?.0,
                5 => rest.split_off(..4)?,
                _ => return None,
            };
            Some((tag >> 3, value))
        });
        fields.filter(move |(found, _)| *found == number).map(|(_, value)| value)
    }

    pub fn bytes(self, number: u64) -> Option<&'a [u8]> {
        self.repeated(number).next()
    }

    pub fn fixed32(self, number: u64) -> Option<u32> {
        self.bytes(number)?.try_into().ok().map(u32::from_le_bytes)
    }

    pub fn fixed64(self, number: u64) -> Option<u64> {
        self.bytes(number)?.try_into().ok().map(u64::from_le_bytes)
    }
}
