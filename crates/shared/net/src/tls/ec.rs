//! Elliptic-curve keys as Java stores them.
//!
//! A stored key may leave out its public point. Java's always do, and ring refuses those. The
//! certificate has the point, and ring checks that it belongs to the key.

use der::{AnyRef, Decode, Encode, Tag, TagNumber, Tagged};

const PUBLIC_POINT: Tag = Tag::ContextSpecific { constructed: true, number: TagNumber(1) };
/// The start of the algorithm of every elliptic-curve key: the identifier 1.2.840.10045.2.1.
const EC_ALGORITHM: [u8; 9] = [0x06, 7, 0x2a, 0x86, 0x48, 0xce, 0x3d, 2, 1];

/// The PKCS8 `key` with the point from a certificate's `public_key_info`, if it is one that lacks it.
pub(super) fn with_public_point(key: &[u8], public_key_info: &[u8]) -> Option<Vec<u8>> {
    let members = |sequence| Vec::<AnyRef>::from_der(sequence).ok();
    let [version, algorithm, private, ..] = members(key)?[..] else { return None };
    let [_, point] = members(public_key_info)?[..] else { return None };
    let point = point.to_der().ok()?;
    let mut fields = members(private.value())?;
    if !algorithm.value().starts_with(&EC_ALGORITHM) || fields.iter().any(|field| field.tag() == PUBLIC_POINT)
    {
        return None;
    }
    fields.push(AnyRef::new(PUBLIC_POINT, &point).ok()?);
    let private = fields.to_der().ok()?;
    [version, algorithm, AnyRef::new(Tag::OctetString, &private).ok()?].to_der().ok()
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
