//! The header of Cisco's IOS, IOS XR, NX-OS, ASA and wireless controllers.
//!
//! It is a row of fields that each end in a colon. Which of them are there depends on the device's settings:
//!
//! ```text
//! counter: origin: sequence number or task: time zone: %FACILITY-3-CODE: text
//! ```

use super::fields::Fields;
use super::host;
use super::scan::{self, attempt};
use super::time::{Calendar, Written};
use super::zone::Zone;

const FIELDS_BEFORE_TIME_MAX: usize = 4;
/// Longer than any host's name.
const FIELD_BYTES_MAX: usize = 300;

/// The time and the host, if the header has this layout and a time.
pub(super) fn read<'a>(header: &'a [u8], calendar: &Calendar) -> Option<Fields<'a>> {
    let mut rest = header.trim_ascii_start();
    // NX-OS and ASA leave the counter empty.
    let has_counter = rest.iter().find(|byte| !byte.is_ascii_digit()) == Some(&b':');
    let (mut origin, mut count) = (None, 0);
    let mut written = loop {
        if let Some(written) = Written::take(&mut rest) {
            break written;
        } else if count == FIELDS_BEFORE_TIME_MAX {
            return None;
        }
        let field = take_field(&mut rest)?;
        if origin.is_none() && !field.iter().all(u8::is_ascii_digit) && !is_uptime(field) {
            origin = Some(field);
        }
        count += 1;
    };
    written.take_year_and_zone(&mut rest, calendar);
    // A device's zone has whatever name its owner gave it.
    let name = attempt(&mut rest, |rest| {
        scan::spaces(rest)?;
        let name = scan::run(rest, |byte| *byte != b':' && !byte.is_ascii_whitespace());
        scan::spaces(rest);
        Some(name)
    });
    scan::literal(&mut rest, b":")?;
    if !has_counter
        && !host::is_code(scan::word(&mut rest.trim_ascii_start()))
        && !origin.is_some_and(is_node)
    {
        return None;
    }
    if let Some(name) = name.filter(|name| !name.is_empty() && written.zone == Zone::Unstated) {
        // With nothing before the time, the word may also be the device's name or address.
        let is_zone = count > 0 || (name.iter().all(u8::is_ascii_alphabetic) && name[0].is_ascii_uppercase());
        if is_zone {
            written.zone = Zone::Named(name);
        }
    }
    let host = origin.and_then(host_in).unwrap_or_default();
    Some(Fields { host, millis: calendar.millis(&written), ..Fields::default() })
}

fn take_field<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let start = &input[..input.len().min(FIELD_BYTES_MAX)];
    // Most fields end in a colon and a space, so an IPv6 address is one field.
    let end = memchr::memchr_iter(b':', start)
        .find(|at| *at == 0 || input.get(at + 1) == Some(&b' ') || is_node(&input[..*at]))?;
    let field = &input[..end];
    *input = input[end + 1..].trim_ascii_start();
    Some(field)
}

/// Whether a field is the time since the device started, such as `1d02h`, `2w3d` or `1y14w`.
fn is_uptime(field: &[u8]) -> bool {
    let units: Vec<u8> = field.iter().copied().filter(|byte| !byte.is_ascii_digit()).collect();
    field.first().is_some_and(u8::is_ascii_digit) && matches!(&units[..], b"dh" | b"wd" | b"yw")
}

/// Whether a field ends in the name of an IOS XR node, such as `RP/0/RSP0/CPU0`.
fn is_node(field: &[u8]) -> bool {
    field.rsplit(|byte| *byte == b'/').next().is_some_and(|last| last.starts_with(b"CPU"))
        && field.contains(&b'/')
}

fn host_in(origin: &[u8]) -> Option<&[u8]> {
    let name = if is_node(origin) { scan::word(&mut { origin }) } else { origin };
    // A device whose origin is its address writes this one until it has an address.
    (host::is_name(name) && name != b"0.0.0.0").then_some(name)
}
