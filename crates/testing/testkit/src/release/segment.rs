//! As much of a segment's format, version 1, as a fixture needs. `docs/channel.md` describes it.

use std::fs;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, ensure};

const CHANNEL_ID: Range<usize> = 12..28;
const PREAMBLE_BYTES: usize = 32;
const HEADER_BYTES: usize = 44;
/// A frame's kind, and the first byte of its description.
const INTENT: [u8; 2] = [3, 2];
const SETTLEMENT: [u8; 2] = [3, 3];

/// The segment's number, if the file is one.
pub fn number(path: &Path) -> Option<u64> {
    path.file_name()?.to_str()?.strip_prefix("segment-")?.strip_suffix(".log")?.parse().ok()
}

/// Whether the last intent in a segment of a channel with one sink has no settlement.
pub fn has_open_intent(path: &Path) -> bool {
    let bytes = fs::read(path).unwrap_or_default();
    let kinds =
        frames(&bytes).into_iter().map(|frame| [bytes[frame.start + 4], bytes[frame.start + HEADER_BYTES]]);
    kinds.rev().find(|kind| [INTENT, SETTLEMENT].contains(kind)) == Some(INTENT)
}

/// Replaces bytes with as many others in each frame, and renews the frame's two checksums.
pub fn replace(path: &Path, former: &[u8], present: &[u8]) -> Result<()> {
    ensure!(former.len() == present.len(), "{present:?} cannot take the place of {former:?}");
    let (mut bytes, number) = (fs::read(path)?, number(path).context("not a segment")?);
    let channel = bytes[CHANNEL_ID].to_vec();
    for frame in frames(&bytes) {
        let offset = frame.start as u64;
        let (header, payload) = bytes[frame].split_at_mut(HEADER_BYTES);
        for at in 0..payload.len() {
            if payload[at..].starts_with(former) {
                payload[at..at + former.len()].copy_from_slice(present);
            }
        }
        header[36..40].copy_from_slice(&crc32fast::hash(payload).to_le_bytes());
        let covered = [&channel[..], &number.to_le_bytes(), &offset.to_le_bytes(), &header[..40]].concat();
        header[40..].copy_from_slice(&crc32fast::hash(&covered).to_le_bytes());
    }
    Ok(fs::write(path, bytes)?)
}

/// A number as descriptions hold it: seven bits to a byte, the lowest first.
pub fn varint(mut number: u128) -> Vec<u8> {
    let mut bytes = Vec::new();
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
    bytes
}

/// Where the whole frames are.
fn frames(bytes: &[u8]) -> Vec<Range<usize>> {
    let length = |at: usize| Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?) as usize);
    let (mut frames, mut start) = (Vec::new(), PREAMBLE_BYTES);
    while let (Some(description @ 1..), Some(bodies)) = (length(start + 8), length(start + 12)) {
        let end = start + HEADER_BYTES + description + bodies;
        if end > bytes.len() {
            break;
        }
        frames.push(start..end);
        start = end;
    }
    frames
}
