//! Elliptic-curve keys as Java stores them.
//!
//! A stored key may leave out its public point. Java's always do, and ring refuses those. The
//! certificate has the point, and ring checks that it belongs to the key.

const OCTET_STRING: u8 = 0x04;
const SEQUENCE: u8 = 0x30;
const PUBLIC_POINT: u8 = 0xa1;
/// The start of the algorithm of every elliptic-curve key: the identifier 1.2.840.10045.2.1.
const EC_ALGORITHM: [u8; 9] = [0x06, 7, 0x2a, 0x86, 0x48, 0xce, 0x3d, 2, 1];

/// The PKCS8 `key` with the point from a certificate's `public_key_info`, if it is one that lacks it.
pub(super) fn with_public_point(key: &[u8], public_key_info: &[u8]) -> Option<Vec<u8>> {
    let [version, algorithm, private, ..] = members(key)?[..] else { return None };
    let [_, point] = members(public_key_info)?[..] else { return None };
    let fields = members(private.content).filter(|_| algorithm.content.starts_with(&EC_ALGORITHM))?;
    if fields.iter().any(|field| field.whole.starts_with(&[PUBLIC_POINT])) {
        return None;
    }
    let point = encode(PUBLIC_POINT, &[point.whole]);
    let fields: Vec<_> = fields.iter().map(|field| field.whole).chain([&point[..]]).collect();
    let private = encode(OCTET_STRING, &[&encode(SEQUENCE, &fields)]);
    Some(encode(SEQUENCE, &[version.whole, algorithm.whole, &private]))
}

/// A DER value, with and without its tag and length.
#[derive(Clone, Copy)]
struct Value<'a> {
    whole: &'a [u8],
    content: &'a [u8],
}

fn take<'a>(input: &mut &'a [u8]) -> Option<Value<'a>> {
    let (head, length) = match **input {
        [_, length @ ..=0x7f, ..] => (2, length.into()),
        [_, 0x81, length, ..] => (3, length.into()),
        [_, 0x82, high, low, ..] => (4, usize::from(u16::from_be_bytes([high, low]))),
        _ => return None,
    };
    input.split_off(..head + length).map(|whole| Value { whole, content: &whole[head..] })
}

fn members(mut sequence: &[u8]) -> Option<Vec<Value<'_>>> {
    let mut rest = take(&mut sequence)?.content;
    let members = std::iter::from_fn(|| take(&mut rest)).collect();
    rest.is_empty().then_some(members)
}

fn encode(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let content = parts.concat();
    let head = match (content.len() as u16).to_be_bytes() {
        [0, length @ ..=0x7f] => vec![tag, length],
        [0, length] => vec![tag, 0x81, length],
        [high, low] => vec![tag, 0x82, high, low],
    };
    [head, content].concat()
}

#[cfg(test)]
mod tests {
    use rustls::crypto::ring::sign::any_supported_type;
    use rustls::pki_types::PrivatePkcs8KeyDer;

    use super::*;

    fn bytes(hex: &str) -> Vec<u8> {
        (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
    }

    #[test]
    fn a_key_without_its_point_becomes_usable() {
        // On P-256, the key 1 has the curve's generator as its point.
        let algorithm = "301306072a8648ce3d020106082a8648ce3d030107";
        let key = |number: u8| bytes(&format!("3041020100{algorithm}042730250201010420{number:064x}"));
        let x = "6b17d1f2e12c4247f8bce6e563a440f277037d812deb33a0f4a13945d898c296";
        let y = "4fe342e2fe1a7f9b8ee7eb4a7c0f9e162bce33576b315ececbb6406837bf51f5";
        let info = bytes(&format!("3059{algorithm}03420004{x}{y}"));
        let is_usable = |key: &[u8]| any_supported_type(&PrivatePkcs8KeyDer::from(key).into()).is_ok();
        let whole = with_public_point(&key(1), &info).unwrap();
        assert!(is_usable(&whole) && !is_usable(&key(1)));
        assert!(!is_usable(&with_public_point(&key(2), &info).unwrap()), "the point is another key's");
        assert_eq!(with_public_point(&whole, &info), None);
        assert!((0..key(1).len()).all(|end| with_public_point(&key(1)[..end], &info).is_none()));
    }
}
