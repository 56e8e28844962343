//! ORC's run-length encodings, in their first version.
//!
//! Each is a series of runs and of literal values, behind a control byte. Encoded pieces can follow each other.

/// The shortest run, the longest, and the most literals behind one control byte.
const RUN_MIN: usize = 3;
const RUN_MAX: usize = 130;
const LITERALS_MAX: usize = 128;

/// Whether integers are zigzag-encoded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sign {
    Signed,
    Unsigned,
}

/// Encodes bytes, of which a run is equal.
pub(super) fn put_bytes(values: &[u8], out: &mut Vec<u8>) {
    let run_len = |rest: &[u8]| rest.iter().take(RUN_MAX).take_while(|byte| **byte == rest[0]).count();
    put(values, out, run_len, |run, out| out.push(run[0]), |byte, out| out.push(byte));
}

/// Encodes integers, of which a run has equal steps that fit a byte.
pub(super) fn put_integers(values: &[i64], sign: Sign, out: &mut Vec<u8>) {
    let step = |pair: &[i64]| i8::try_from(pair.get(1)?.checked_sub(pair[0])?).ok();
    let run_len = |rest: &[i64]| match step(rest) {
        Some(first) => {
            1 + rest.windows(2).take(RUN_MAX - 1).take_while(|pair| step(pair) == Some(first)).count()
        }
        None => 1,
    };
    let put_value = |value: i64, out: &mut Vec<u8>| match sign {
        Sign::Signed => put_signed(value.into(), out),
        Sign::Unsigned => put_varint(value.cast_unsigned().into(), out),
    };
    let put_run = |run: &[i64], out: &mut Vec<u8>| {
        out.push((run[1] - run[0]) as u8);
        put_value(run[0], out);
    };
    put(values, out, run_len, put_run, put_value);
}

/// A zigzag varint.
pub(super) fn put_signed(value: i128, out: &mut Vec<u8>) {
    put_varint(((value << 1) ^ (value >> 127)).cast_unsigned(), out);
}

fn put_varint(mut value: u128, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

fn put<T: Copy>(
    mut values: &[T],
    out: &mut Vec<u8>,
    run_len: impl Fn(&[T]) -> usize,
    put_run: impl Fn(&[T], &mut Vec<u8>),
    put_literal: impl Fn(T, &mut Vec<u8>),
) {
    while !values.is_empty() {
        let mut len = run_len(values);
        if len >= RUN_MIN {
            out.push((len - RUN_MIN) as u8);
            put_run(&values[..len], out);
        } else {
            let most = values.len().min(LITERALS_MAX);
            len = (1..most).find(|at| run_len(&values[*at..]) >= RUN_MIN).unwrap_or(most);
            out.push((len as u8).wrapping_neg());
            for value in &values[..len] {
                put_literal(*value, out);
            }
        }
        values = &values[len..];
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writes_the_examples_of_the_specification() {
        let mut out = Vec::new();
        put_bytes(&[0; 100], &mut out);
        put_bytes(&[0x44, 0x45], &mut out);
        assert_eq!(std::mem::take(&mut out), [0x61, 0x00, 0xfe, 0x44, 0x45]);
        put_integers(&[7; 100], Sign::Unsigned, &mut out);
        put_integers(&(1..=100).rev().collect::<Vec<_>>(), Sign::Unsigned, &mut out);
        put_integers(&[2, 3, 6, 7, 11], Sign::Unsigned, &mut out);
        assert_eq!(out, [0x61, 0x00, 0x07, 0x61, 0xff, 0x64, 0xfb, 0x02, 0x03, 0x06, 0x07, 0x0b]);
    }
}
