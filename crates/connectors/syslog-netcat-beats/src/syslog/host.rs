//! Telling a host's name from the first word of the text.
//!
//! Only RFC 5424 has a sign for a missing host. Elsewhere the word after the time may as well be a program's tag, a
//! level or the start of a sentence. A wrong host misfiles the event and cuts a word from it, while a missing
//! one does neither, so a doubtful word is no host.

use std::net::IpAddr;

use super::scan;

const FACILITIES: [&[u8]; 12] = [
    b"kern",
    b"user",
    b"mail",
    b"daemon",
    b"auth",
    b"authpriv",
    b"syslog",
    b"lpr",
    b"news",
    b"uucp",
    b"cron",
    b"ftp",
];

/// What must follow a name for it to count as the host.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Evidence {
    /// The layout is that of RFC 3164, which has the host there.
    Nothing,
    /// A program's tag, or a network device's message code.
    Tag,
    /// A network device's message code.
    Code,
}

/// Whether `name` is the host, given the words that follow it.
pub(super) fn is_host(name: &[u8], after: &[u8], needed: Evidence) -> bool {
    let next = || scan::word(&mut after.trim_ascii_start());
    if after.is_empty() || is_selector(name) {
        return false;
    }
    match name {
        // What syslog daemons say themselves, with neither host nor tag.
        b"last" if after.starts_with(b" message repeated ") => return false,
        b"Message" if after.starts_with(b" forwarded from ") => return false,
        b"syslogd" | b"klogd" => return next().contains(&b'['),
        // What logging libraries write after their time.
        b"TRACE" | b"DEBUG" | b"INFO" | b"NOTICE" | b"WARN" | b"WARNING" | b"ERROR" | b"SEVERE"
        | b"CRITICAL" | b"FATAL" => return false,
        b"trace" | b"debug" | b"info" | b"warn" | b"warning" | b"error" | b"fatal" if !is_tag(next()) => {
            return false;
        }
        _ => {}
    }
    match needed {
        Evidence::Nothing if is_name(name) => true,
        Evidence::Nothing | Evidence::Tag if is_numbered_name(name) => {
            is_tag(next()) && !next()[0].is_ascii_digit()
        }
        Evidence::Nothing | Evidence::Tag => (is_name(name) || is_unusual_name(name)) && is_tag(next()),
        Evidence::Code => (is_name(name) || is_unusual_name(name)) && is_code(next()),
    }
}

/// Whether a word is an address or could be a host's name. A year, a date or another number is neither.
pub(super) fn is_name(word: &[u8]) -> bool {
    let is_spelt_so = word.first().is_some_and(|first| first.is_ascii_alphanumeric() || *first == b'_')
        && word.iter().all(is_in_names)
        && word.iter().any(u8::is_ascii_alphabetic);
    is_spelt_so || is_address(word)
}

/// Whether a word can fill the host's place in RFC 5424. That allows any, but some senders put a tag there.
pub(super) fn fits_rfc5424(word: &[u8]) -> bool {
    let is_text = word.ends_with(b":") || word.iter().any(|byte| b"[=\"".contains(byte));
    !word.is_empty() && (!is_text || is_address(word))
}

/// Whether a word is a message code of Cisco (`%LINK-3-UPDOWN:`) or Huawei (`%%01SHELL/5/LOGIN`, `WLAN/4/UP:`).
pub(super) fn is_code(word: &[u8]) -> bool {
    match word {
        // NX-OS puts `%$ VDC-1 %$` before the code.
        [b'%', b'%' | b'$' | b'A'..=b'Z', ..] => true,
        [b'A'..=b'Z', ..] => word.windows(3).any(|three| matches!(three, [b'/', b'0'..=b'7', b'/'])),
        _ => false,
    }
}

/// Whether a word is a program's tag, such as `sshd[7]:`, or a message code.
pub(super) fn is_tag(word: &[u8]) -> bool {
    is_code(word) || word.iter().any(|byte| b":[".contains(byte))
}

/// A name without letters, such as a shop's number or `10-0-0-1`, that is no year and starts with none.
fn is_numbered_name(word: &[u8]) -> bool {
    word.first().is_some_and(u8::is_ascii_digit)
        && word.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'-' | b'.' | b'_'))
        && !matches!(scan::number(&mut { word }, 4..=4), Some(1900..=2199))
        && !is_address(word)
}

/// A name in another script, or the `origin/relay` that syslog-ng writes with `chain_hostnames`.
fn is_unusual_name(word: &[u8]) -> bool {
    word.first().is_some_and(|first| first.is_ascii_alphabetic() || !first.is_ascii())
        && word.iter().all(|byte| is_in_names(byte) || *byte == b'/' || !byte.is_ascii())
        && !is_code(word)
}

fn is_in_names(byte: &u8) -> bool {
    matches!(byte, b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'_' | b'.' | b'@' | b'-')
}

fn is_address(word: &[u8]) -> bool {
    str::from_utf8(word).is_ok_and(|word| word.parse::<IpAddr>().is_ok())
}

/// Whether a word is a facility and a severity, such as BusyBox's `daemon.info`.
fn is_selector(word: &[u8]) -> bool {
    let Some(dot) = word.iter().position(|byte| *byte == b'.') else { return false };
    let (facility, severity) = (&word[..dot], &word[dot + 1..]);
    matches!(
        severity,
        b"emerg" | b"alert" | b"crit" | b"err" | b"warn" | b"warning" | b"notice" | b"info" | b"debug"
    ) && (FACILITIES.contains(&facility) || matches!(facility.strip_prefix(b"local"), Some([b'0'..=b'7'])))
}
