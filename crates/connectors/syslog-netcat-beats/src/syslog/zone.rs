//! The ways in which senders state their time zone.

use super::scan::{self, attempt};

/// Abbreviations with one meaning, by their minutes east of UTC.
const NAMES: [(i32, &[&str]); 27] = [
    (-600, &["HST"]),
    (-540, &["AKST", "HDT"]),
    (-480, &["PST", "AKDT"]),
    (-420, &["MST", "PDT"]),
    (-360, &["MDT"]),
    (-300, &["EST", "CDT", "COT", "PET"]),
    (-240, &["EDT", "CLT", "VET"]),
    (-180, &["ADT", "BRT", "ART", "CLST", "UYT"]),
    (-150, &["NDT"]),
    (-120, &["BRST"]),
    (0, &["UT", "WET"]),
    (60, &["CET", "MET", "MEZ", "BST", "WEST", "WAT"]),
    (120, &["CEST", "CEDT", "MEST", "MESZ", "EET", "SAST", "CAT"]),
    (180, &["EEST", "MSK", "EAT", "IDT", "TRT"]),
    (210, &["IRST"]),
    (240, &["MSD"]),
    (300, &["PKT"]),
    (345, &["NPT"]),
    (420, &["ICT", "WIB"]),
    (480, &["HKT", "SGT", "MYT", "PHT", "AWST", "WITA", "BJT"]),
    (540, &["JST", "KST", "WIT"]),
    (570, &["ACST"]),
    (600, &["AEST"]),
    (630, &["ACDT"]),
    (660, &["AEDT"]),
    (720, &["NZST"]),
    (780, &["NZDT"]),
];

/// Abbreviations with several meanings. `CST` is both Chicago and Shanghai.
const UNCLEAR_NAMES: [&str; 10] = ["CST", "IST", "AST", "GST", "SST", "NST", "AMT", "DST", "ET", "PT"];

/// Words that look like an abbreviation, or are one, and that people also give their hosts as a name.
const HOST_NAMES: [&str; 18] = [
    "HOST", "TEST", "EAST", "WEST", "MGMT", "ROOT", "VAULT", "PRINT", "NET", "NAT", "EXT", "INT", "IOT",
    "UAT", "SIT", "GIT", "CAT", "ART",
];

/// What a message says about its zone.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Zone<'a> {
    #[default]
    Unstated,
    /// In seconds east of UTC.
    Offset(i32),
    Named(&'a [u8]),
}

impl<'a> Zone<'a> {
    /// Takes `Z`, `+02:00`, `+0200` or `+02`, as they follow a time with no space between.
    pub(super) fn take_attached(input: &mut &[u8]) -> Option<Self> {
        match scan::one_of(input, b"Zz") {
            Some(_) => Some(Self::Offset(0)),
            None => {
                let zone = offset(input)?;
                // Huawei's offset includes summer time, and may say so.
                scan::literal(input, b"DST");
                Some(zone)
            }
        }
    }

    /// Takes a zone that stands as a word: `+0200`, `UTC+2`, or a known abbreviation such as `CEST`.
    pub(super) fn take_word(input: &mut &'a [u8]) -> Option<Self> {
        attempt(input, |input| {
            let before = input.len();
            let name = scan::run(input, u8::is_ascii_alphabetic);
            if name.is_empty() {
                // A bare `-1` is more likely the start of the text.
                return offset(input).filter(|_| before - input.len() >= "+0200".len());
            }
            if name.eq_ignore_ascii_case(b"UTC") || name.eq_ignore_ascii_case(b"GMT") {
                return Some(offset(input).unwrap_or(Self::Offset(0)));
            }
            let is_known = name.iter().all(u8::is_ascii_uppercase)
                && (usual_offset(name).is_some() || is_among(name, &UNCLEAR_NAMES));
            is_known.then_some(Self::Named(name))
        })
    }
}

/// The seconds east of UTC that an abbreviation stands for, if it has one meaning.
pub(super) fn usual_offset(name: &[u8]) -> Option<i32> {
    NAMES.iter().find(|(_, names)| is_among(name, names)).map(|(minutes, _)| minutes * 60)
}

/// Whether a word is shaped like an abbreviation, such as `AZOT` or `+08`.
pub(super) fn may_be_name(word: &[u8]) -> bool {
    match word {
        [b'+' | b'-', b'0'..=b'1', b'0'..=b'9'] => true,
        [letters @ .., b'T'] => {
            (2..=4).contains(&letters.len())
                && letters.iter().all(u8::is_ascii_uppercase)
                && !is_also_host_name(word)
        }
        _ => false,
    }
}

/// Whether a word such as `WEST` is as likely a host as a zone.
pub(super) fn is_also_host_name(word: &[u8]) -> bool {
    is_among(word, &HOST_NAMES)
}

fn is_among(name: &[u8], names: &[&str]) -> bool {
    names.iter().any(|known| known.as_bytes() == name)
}

fn offset(input: &mut &[u8]) -> Option<Zone<'static>> {
    attempt(input, |input| {
        let sign = if scan::one_of(input, b"+-")? == b'-' { -1 } else { 1 };
        let (hours, minutes) = match scan::number(input, 4..=4) {
            Some(both) => (both / 100, both % 100),
            None => {
                let hours = scan::number(input, 1..=2)?;
                let minutes = attempt(input, |input| {
                    scan::literal(input, b":")?;
                    scan::number(input, 2..=2)
                });
                (hours, minutes.unwrap_or(0))
            }
        };
        (hours < 24 && minutes < 60).then_some(Zone::Offset(sign * (hours * 3600 + minutes * 60)))
    })
}
