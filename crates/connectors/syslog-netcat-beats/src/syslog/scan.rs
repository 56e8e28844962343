//! Small steps through the bytes of a header. A step that fails leaves the input as it was.

use std::ops::RangeInclusive;

/// Runs several steps as one.
pub(super) fn attempt<'a, T>(
    input: &mut &'a [u8],
    steps: impl FnOnce(&mut &'a [u8]) -> Option<T>,
) -> Option<T> {
    let mut rest = *input;
    let value = steps(&mut rest)?;
    *input = rest;
    Some(value)
}

/// Takes exactly `text`.
pub(super) fn literal(input: &mut &[u8], text: &[u8]) -> Option<()> {
    *input = input.strip_prefix(text)?;
    Some(())
}

/// Takes one byte, if it is among `choices`.
pub(super) fn one_of(input: &mut &[u8], choices: &[u8]) -> Option<u8> {
    let (first, rest) = input.split_first().filter(|(first, _)| choices.contains(first))?;
    *input = rest;
    Some(*first)
}

/// Takes all the bytes at the front that are `wanted`, which may be none.
pub(super) fn run<'a>(input: &mut &'a [u8], wanted: impl Fn(&u8) -> bool) -> &'a [u8] {
    let (taken, rest) = input.split_at(input.iter().position(|byte| !wanted(byte)).unwrap_or(input.len()));
    *input = rest;
    taken
}

/// Takes one space or more.
pub(super) fn spaces(input: &mut &[u8]) -> Option<()> {
    (!run(input, |byte| *byte == b' ').is_empty()).then_some(())
}

/// Takes all up to the next white space.
pub(super) fn word<'a>(input: &mut &'a [u8]) -> &'a [u8] {
    run(input, |byte| !byte.is_ascii_whitespace())
}

/// Takes a whole run of digits, if its length is within `width`, which is at most nine.
pub(super) fn number(input: &mut &[u8], width: RangeInclusive<usize>) -> Option<i32> {
    let (mut rest, mut number, mut digits) = (*input, 0, 0);
    while let [digit @ b'0'..=b'9', after @ ..] = rest {
        if digits == *width.end() {
            return None;
        }
        (rest, number, digits) = (after, number * 10 + i32::from(digit - b'0'), digits + 1);
    }
    if digits < *width.start() {
        return None;
    }
    *input = rest;
    Some(number)
}

/// The value of at most nine digits.
pub(super) fn value(digits: &[u8]) -> i32 {
    digits.iter().fold(0, |number, digit| number * 10 + i32::from(digit - b'0'))
}
