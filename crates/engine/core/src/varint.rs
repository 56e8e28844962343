//! Numbers at seven bits to the byte, lowest first, as Avro, Thrift and our own formats write them.

/// Appends a number.
#[inline]
pub fn put(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

/// Appends a number with its sign in the lowest bit.
#[inline]
pub fn put_zigzag(out: &mut Vec<u8>, number: i64) {
    put(out, ((number << 1) ^ (number >> 63)) as u64);
}

/// Reads a number, or `None` if it has not ended after ten bytes.
#[inline]
pub fn read<E>(mut next_byte: impl FnMut() -> Result<u8, E>) -> Result<Option<u64>, E> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = next_byte()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(Some(number));
        }
    }
    Ok(None)
}

/// Reads a number from the front of a slice.
#[inline]
pub fn take(rest: &mut &[u8]) -> Option<u64> {
    read(|| rest.split_off_first().copied().ok_or(())).ok()?
}

/// The number that [`put_zigzag`] was given, from the one that was read.
#[inline]
pub fn unzigzag(number: u64) -> i64 {
    (number >> 1) as i64 ^ -((number & 1) as i64)
}

#[test]
fn numbers_have_avros_spelling_and_read_back() {
    let mut bytes = Vec::new();
    let numbers = [0, -1, 64, i64::MIN, i64::MAX];
    numbers.iter().for_each(|number| put_zigzag(&mut bytes, *number));
    assert_eq!(bytes[..4], [0, 1, 0x80, 1]);
    let mut rest = &bytes[..];
    assert_eq!(std::iter::from_fn(|| take(&mut rest)).map(unzigzag).collect::<Vec<_>>(), numbers);
    assert_eq!(take(&mut &[0x80; 11][..]), None);
}
