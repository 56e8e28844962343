//! An LZO1X compressor.
//!
//! It is greedy and uses only matches of four bytes or more, like the LZO1X-1 that Hadoop and `lzop`
//! use. It is written here because the `lzokay` crate searches for the best match, which makes
//! it over ten times slower.
//!
//! | Instruction | Bits | Length | Distance |
//! |---|---|---|---|
//! | near match | `LLLDDDSS DDDDDDDD` | to 8 | to 2 KiB |
//! | match | `001LLLLL`, then 14 `D` and `SS` | any | to 16 KiB |
//! | far match | `0001DLLL`, then 14 `D` and `SS` | any | under 48 KiB |
//! | literals | `0000LLLL` | from 4 | |
//!
//! `SS` counts up to three literals that follow a match.

const MATCH_MIN: usize = 4;
const DISTANCE_MAX: usize = 0xbfff;
const HASH_BITS: u32 = 14;
const END: [u8; 3] = [0x11, 0, 0];

pub(crate) fn compress(raw: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(raw.len() / 2);
    let mut last_seen = vec![0; 1 << HASH_BITS];
    let (mut at, mut written) = (0, 0);
    while let Some(word) = raw.get(at..).and_then(<[u8]>::first_chunk::<MATCH_MIN>) {
        let hash = u32::from_le_bytes(*word).wrapping_mul(0x9e37_79b1) >> (32 - HASH_BITS);
        let earlier = std::mem::replace(&mut last_seen[hash as usize], at);
        if !(1..=DISTANCE_MAX).contains(&(at - earlier)) || !raw[earlier..].starts_with(word) {
            // Hurries through data that does not compress.
            at += 1 + (at - written) / 32;
            continue;
        }
        let length = raw[earlier..].iter().zip(&raw[at..]).take_while(|(old, new)| old == new).count();
        put_literals(&mut out, &raw[written..at]);
        put_match(&mut out, at - earlier, length);
        at += length;
        written = at;
    }
    put_literals(&mut out, &raw[written..]);
    out.extend(END);
    out
}

fn put_literals(out: &mut Vec<u8>, literals: &[u8]) {
    match (out.as_mut_slice(), literals.len()) {
        (_, 0) => {}
        ([], count @ ..=3) => out.push(17 + count as u8),
        ([.., low, _], count @ ..=3) => *low |= count as u8,
        (_, count) => put_length(out, 0, 15, count - 3),
    }
    out.extend_from_slice(literals);
}

fn put_match(out: &mut Vec<u8>, distance: usize, length: usize) {
    if length <= 8 && distance <= 0x800 {
        let distance = distance - 1;
        return out.extend([((length - 1) << 5 | (distance & 7) << 2) as u8, (distance >> 3) as u8]);
    }
    let (instruction, mask, distance) = match distance {
        ..=0x4000 => (0x20, 31, distance - 1),
        0x4001..0x8000 => (0x10, 7, distance - 0x4000),
        _ => (0x18, 7, distance - 0x8000),
    };
    put_length(out, instruction, mask, length - 2);
    out.extend(((distance << 2) as u16).to_le_bytes());
}

/// A length that does not fit `mask` leaves it zero and follows, each zero byte standing for 255.
fn put_length(out: &mut Vec<u8>, instruction: u8, mask: usize, length: usize) {
    if length <= mask {
        return out.push(instruction | length as u8);
    }
    let beyond = length - mask - 1;
    out.push(instruction);
    out.extend(std::iter::repeat_n(0, beyond / 255));
    out.push((beyond % 255 + 1) as u8);
}

#[cfg(test)]
mod tests {
    #[test]
    fn another_decoder_reads_every_length_and_distance() {
        let mut rng = fastrand::Rng::with_seed(5);
        let edges = [1, 3, 0x800, 0x801, 0x4000, 0x4001, 0x7fff, 0x8000, 0xbfff, 0xc000];
        let mut samples: Vec<Vec<u8>> =
            (0..600).map(|length| (0..length).map(|_| rng.u8(..)).collect()).collect();
        samples.extend((0..600).map(|length| vec![7; length]));
        for (distance, length) in
            edges.into_iter().flat_map(|edge| [4, 8, 9, 10, 33, 34, 265].map(|n| (edge, n)))
        {
            let mut raw: Vec<u8> = (0..20).map(|_| rng.u8(1..)).collect();
            raw.resize(distance, 0);
            (0..length).for_each(|index| raw.push(raw[index]));
            raw.extend((0..rng.u8(..6)).map(|index| 200 + index));
            samples.push(raw);
        }
        samples.push((0..200_000).map(|_| rng.u8(..6)).collect());
        for raw in samples {
            let mut back = vec![0; raw.len()];
            let length = lzokay::decompress::decompress(&super::compress(&raw), &mut back);
            assert!(length == Ok(raw.len()) && back == raw, "{} bytes", raw.len());
        }
    }
}
