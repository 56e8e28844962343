//! Reads secret keys from a Java JCEKS store.
//!
//! Each entry is a serialized Java `SealedObject` whose content, once decrypted, is a serialized
//! `SecretKeySpec`. Nothing in either is instantiated: the reader walks the stream and keeps its
//! byte arrays, which in both classes come in a fixed order.

use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockModeDecrypt, KeyIvInit};
use md5::{Digest, Md5};

/// The JDK refuses more, too.
const ITERATIONS_MAX: u64 = 5_000_000;
const NESTING_MAX: u32 = 8;

/// The secret under `alias`, if there is one. The error completes "FILE ".
pub fn secret(store: &[u8], alias: &str, password: &str) -> Result<Option<String>, &'static str> {
    let damaged = "is damaged, or not a JCEKS store";
    let Some(arrays) = find(&mut Reader(store), &alias.to_lowercase()).ok_or(damaged)? else {
        return Ok(None);
    };
    let [parameters, sealed] = arrays[..] else { return Err(damaged) };
    let (salt, iterations) = pbe_parameters(parameters).ok_or(damaged)?;
    let open = || {
        let (key, iv) = derive(salt, iterations, password);
        let mut buffer = sealed.to_vec();
        let cipher = cbc::Decryptor::<des::TdesEde3>::new_from_slices(&key, &iv).ok()?;
        let plain = cipher.decrypt_padded::<Pkcs7>(&mut buffer).ok()?;
        String::from_utf8(byte_arrays(&mut Reader(plain))?.first()?.to_vec()).ok()
    };
    open().map(Some).ok_or(
        "cannot be opened with this password; see HADOOP_CREDSTORE_PASSWORD and the filter's password file",
    )
}

/// The byte arrays of an entry. The outer `None` means damage.
fn find<'a>(reader: &mut Reader<'a>, alias: &str) -> Option<Option<Vec<&'a [u8]>>> {
    if reader.number(4)? != 0xcece_cece || reader.number(4)? != 2 {
        return None;
    }
    let skip_certificate = |reader: &mut Reader| reader.sized(2).and_then(|_| reader.sized(4)).map(drop);
    for _ in 0..reader.number(4)? {
        let (tag, name, _created) = (reader.number(4)?, reader.sized(2)?, reader.take(8)?);
        match tag {
            1 => {
                reader.sized(4)?;
                (0..reader.number(4)?).try_for_each(|_| skip_certificate(reader))?;
            }
            2 => skip_certificate(reader)?,
            3 => {
                let arrays = byte_arrays(reader)?;
                if name == alias.as_bytes() {
                    return Some(Some(arrays));
                }
            }
            _ => return None,
        }
    }
    Some(None)
}

/// DER: a sequence of an 8-byte salt and an iteration count.
fn pbe_parameters(der: &[u8]) -> Option<([u8; 8], u64)> {
    let [0x30, _, 0x04, 8, rest @ ..] = der else { return None };
    let (salt, [0x02, length @ 1..=4, count @ ..]) = rest.split_first_chunk()? else { return None };
    Some((*salt, Reader(count).number(usize::from(*length)).filter(|count| *count <= ITERATIONS_MAX)?))
}

/// The key and IV of Sun's `PBEWithMD5AndTripleDES`: each half of the salt is hashed with the password.
fn derive(mut salt: [u8; 8], iterations: u64, password: &str) -> (Vec<u8>, Vec<u8>) {
    if salt[..4] == salt[4..] {
        salt[..4].reverse();
    }
    let mut key = Vec::new();
    for half in salt.chunks(4) {
        let round =
            |hash: Vec<u8>, _| Md5::new().chain_update(hash).chain_update(password).finalize().to_vec();
        key.extend((0..iterations.max(1)).fold(half.to_vec(), round));
    }
    let iv = key.split_off(24);
    (key, iv)
}

/// Walks one serialized object whose fields are all strings and byte arrays, and returns the arrays.
fn byte_arrays<'a>(reader: &mut Reader<'a>) -> Option<Vec<&'a [u8]>> {
    const NULL: u64 = 0x70;
    const REFERENCE: u64 = 0x71;
    const CLASS: u64 = 0x72;
    const OBJECT: u64 = 0x73;
    const STRING: u64 = 0x74;
    const ARRAY: u64 = 0x75;
    const END: u64 = 0x78;

    /// Reads one item. For a class, returns the number of its fields, with inherited ones.
    fn item<'a>(reader: &mut Reader<'a>, arrays: &mut Vec<&'a [u8]>, depth: u32) -> Option<u64> {
        let depth = depth.checked_sub(1)?;
        match reader.number(1)? {
            NULL => {}
            REFERENCE => _ = reader.take(4)?,
            STRING => _ = reader.sized(2)?,
            ARRAY => {
                item(reader, arrays, depth)?;
                arrays.push(reader.sized(4)?);
            }
            OBJECT => {
                for _ in 0..item(reader, arrays, depth)? {
                    item(reader, arrays, depth)?;
                }
            }
            CLASS => {
                let (_name, _version_and_flags, fields) =
                    (reader.sized(2)?, reader.take(9)?, reader.number(2)?);
                for _ in 0..fields {
                    let (b"L" | b"[", _name) = (reader.take(1)?, reader.sized(2)?) else { return None };
                    item(reader, arrays, depth)?;
                }
                reader.number(1).filter(|tag| *tag == END)?;
                return Some(fields + item(reader, arrays, depth)?);
            }
            _ => return None,
        }
        Some(0)
    }

    let mut arrays = Vec::new();
    reader.number(4).filter(|magic| *magic == 0xaced_0005)?;
    item(reader, &mut arrays, NESTING_MAX)?;
    Some(arrays)
}

/// Big-endian input.
struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    fn number(&mut self, bytes: usize) -> Option<u64> {
        Some(self.take(bytes)?.iter().fold(0, |number, byte| number << 8 | u64::from(*byte)))
    }

    /// Bytes that follow their length.
    fn sized(&mut self, length_bytes: usize) -> Option<&'a [u8]> {
        let length = self.number(length_bytes)?;
        self.take(length.try_into().ok()?)
    }
}
