//! Telling a host's name from the first word of the text.
//!
//! Only RFC 5424 marks a missing host. Elsewhere the word after the time may as well be a program's tag, a
//! level or the start of a sentence. A wrong host misfiles the event and cuts a word from it, while a missing
//! one does neither, so a doubtful word is no host.

use std::net::IpAddr;

use super::scan;

/// What logging libraries write after their time.
const LEVELS: [&[u8]; 10] =
    [b"TRACE", b"DEBUG", b"INFO", b"NOTICE", b"WARN", b"WARNING", b"ERROR", b"SEVERE", b"CRITICAL", b"FATAL"];
/// What syslog daemons say themselves, with neither host nor tag.
const DAEMON_PHRASES: [&[u8]; 4] =
    [b"last message repeated ", b"Message forwarded from ", b"syslogd ", b"klogd "];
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
const SEVERITIES: [&[u8]; 9] =
    [b"emerg", b"alert", b"crit", b"err", b"warn", b"warning", b"notice", b"info", b"debug"];
/// The length of a container's default name, which is hexadecimal and so may have no letter.
const CONTAINER_ID_BYTES: usize = 12;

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

/// Whether the first word of `text` is the host.
pub(super) fn starts_with_host(text: &[u8], needed: Evidence) -> bool {
    let mut rest = text;
    let name = scan::word(&mut rest);
    if rest.is_empty() || LEVELS.contains(&name) || is_selector(name) {
        return false;
    }
    let next = scan::word(&mut rest.trim_ascii_start());
    if DAEMON_PHRASES.iter().any(|phrase| text.starts_with(phrase)) && !next.contains(&b'[') {
        return false;
    }
    match needed {
        Evidence::Nothing if is_name(name) => true,
        Evidence::Nothing | Evidence::Tag => (is_name(name) || is_unusual_name(name)) && is_tag(next),
        Evidence::Code => (is_name(name) || is_unusual_name(name)) && is_code(next),
    }
}

/// Whether a word is an address or could be a host's name. A year, a date or another number is neither.
pub(super) fn is_name(word: &[u8]) -> bool {
    let is_spelt_so = word.first().is_some_and(|first| first.is_ascii_alphanumeric() || *first == b'_')
        && word.iter().all(is_in_names)
        && (word.iter().any(u8::is_ascii_alphabetic)
            || word.len() == CONTAINER_ID_BYTES && word.iter().all(u8::is_ascii_digit));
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
        [b'%', b'%' | b'A'..=b'Z', ..] => true,
        [b'A'..=b'Z', ..] => word.windows(3).any(|three| matches!(three, [b'/', b'0'..=b'7', b'/'])),
        _ => false,
    }
}

fn is_tag(word: &[u8]) -> bool {
    is_code(word) || word.iter().any(|byte| b":[".contains(byte))
}

/// A name in another script, or the `origin/relay` that syslog-ng writes with `chain_hostnames`.
fn is_unusual_name(word: &[u8]) -> bool {
    word.first().is_some_and(|first| first.is_ascii_alphabetic() || !first.is_ascii())
        && word.iter().all(|byte| is_in_names(byte) || *byte == b'/' || !byte.is_ascii())
        && !is_code(word)
}

fn is_in_names(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_.@-".contains(byte)
}

fn is_address(word: &[u8]) -> bool {
    str::from_utf8(word).is_ok_and(|word| word.parse::<IpAddr>().is_ok())
}

/// Whether a word is a facility and a severity, such as BusyBox's `daemon.info`.
fn is_selector(word: &[u8]) -> bool {
    let Some(dot) = word.iter().position(|byte| *byte == b'.') else { return false };
    let (facility, severity) = (&word[..dot], &word[dot + 1..]);
    SEVERITIES.contains(&severity)
        && (FACILITIES.contains(&facility) || matches!(facility.strip_prefix(b"local"), Some([b'0'..=b'7'])))
}
