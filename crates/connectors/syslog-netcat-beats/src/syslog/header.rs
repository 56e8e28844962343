//! Finding the priority, version, time and host at the start of a message.
//!
//! A header is taken off only if it is a time and a host, and all of it was understood. Any other layout
//! gives what time and host it clearly has, and the message stays whole.

use super::fields::Fields;
use super::host::{self, Evidence};
use super::scan::{self, attempt};
use super::time::{self, Calendar, Style, Written};
use super::zone::{self, Zone};
use super::{cisco, fortigate};

/// The digits in a leading `<13>`, and what follows it.
pub(super) fn priority(message: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut rest = message.strip_prefix(b"<")?;
    let digits = scan::run(&mut rest, u8::is_ascii_digit);
    scan::literal(&mut rest, b">")?;
    (1..=3).contains(&digits.len()).then_some((digits, rest))
}

/// Reads what follows the priority.
pub(super) fn read<'a>(header: &'a [u8], calendar: &Calendar) -> Fields<'a> {
    match time_first(header, calendar) {
        Some(fields) if !fields.host.is_empty() || !fields.time.is_empty() => fields,
        // Cisco may put the name of a zone between the time and its colon.
        Some(fields) => cisco::read(header, calendar).unwrap_or(fields),
        None => {
            cisco::read(header, calendar).or_else(|| fortigate::read(header, calendar)).unwrap_or_default()
        }
    }
}

/// RFC 3164, RFC 5424, and the many layouts that differ from them only in how the time is spelt.
fn time_first<'a>(mut header: &'a [u8], calendar: &Calendar) -> Option<Fields<'a>> {
    let version = attempt(&mut header, take_version).unwrap_or_default();
    let start = header.trim_ascii_start();
    let taken = |rest: &[u8]| &start[..start.len() - rest.len()];
    let mut rest = start;
    let Some(mut written) = Written::take(&mut rest) else {
        // Without the version, a dash or a number is more likely the start of the text.
        if version != b"1" {
            return None;
        }
        let time = scan::word(&mut rest);
        // Meraki devices write seconds since 1970 here.
        let millis = if time == b"-" { None } else { Some(time::epoch_millis(time)?) };
        return Some(with_rfc5424_host(Fields { version, millis, ..Fields::default() }, time, rest));
    };
    let fields = if written.style == Style::Iso && !version.is_empty() {
        let millis = calendar.millis(&written);
        with_rfc5424_host(Fields { version, millis, ..Fields::default() }, taken(rest), rest)
    } else {
        let has_more_words = written.take_year_and_zone(&mut rest, calendar);
        let evidence = match written.style {
            Style::Application => Evidence::Code,
            Style::MonthName if written.year.is_some() => Evidence::Tag,
            _ if has_more_words || matches!(rest, [b' ', b' ', ..]) => Evidence::Tag,
            _ => Evidence::Nothing,
        };
        let fields = Fields { version, millis: calendar.millis(&written), ..Fields::default() };
        let Some(mut words) = after_space(rest).map(<[u8]>::trim_ascii_start) else {
            return Some(fields);
        };
        let name = scan::word(&mut words);
        if matches!(written.zone, Zone::Unstated) && may_be_unknown_zone(name, words) {
            Fields { millis: None, ..fields }
        } else if host::is_host(name, words, evidence) {
            Fields { time: taken(rest), host: name, text: after_space(words)?, ..fields }
        } else {
            fields
        }
    };
    // The `timestamp` header cannot stand in for a time that was not understood.
    Some(if fields.millis.is_some() { fields } else { Fields { time: b"", text: b"", ..fields } })
}

/// Adds the host and the text, which follow `time` in `rest`.
fn with_rfc5424_host<'a>(fields: Fields<'a>, time: &'a [u8], rest: &'a [u8]) -> Fields<'a> {
    let Some(mut rest) = after_space(rest) else { return fields };
    match (scan::word(&mut rest), after_space(rest)) {
        (b"-", Some(text)) => Fields { time, text, ..fields },
        (host, Some(text)) if host::fits_rfc5424(host) => Fields { time, host, text, ..fields },
        _ => fields,
    }
}

/// Whether a word could be a zone that a host and a tag follow, which leaves both time and host in doubt.
fn may_be_unknown_zone(word: &[u8], after: &[u8]) -> bool {
    let mut rest = after.trim_ascii_start();
    // As `date` writes it, the year follows the zone. Then the zone may have any name, such as `Beijing`.
    let has_year =
        matches!((word, rest), ([b'A'..=b'Z', ..], [b'2', b'0', b'0'..=b'9', b'0'..=b'9', b' ', ..]));
    if has_year {
        rest = rest["2026".len()..].trim_ascii_start();
    }
    (has_year || zone::may_be_name(word)) && host::is_host(scan::word(&mut rest), rest, Evidence::Tag)
}

fn take_version<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let digits = scan::run(input, u8::is_ascii_digit);
    scan::literal(input, b" ")?;
    (1..=3).contains(&digits.len()).then_some(digits)
}

fn after_space(bytes: &[u8]) -> Option<&[u8]> {
    bytes.split_first().filter(|(first, _)| first.is_ascii_whitespace()).map(|(_, rest)| rest)
}
