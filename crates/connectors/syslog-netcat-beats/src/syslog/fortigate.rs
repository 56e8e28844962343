//! The messages of Fortinet's devices, which have no header but start with `key=value` pairs.
//!
//! ```text
//! date=2026-03-02 time=19:53:43 devname="fw" eventtime=1772477623000000000 tz="+0100" type="traffic"
//! ```

use super::fields::Fields;
use super::host;
use super::scan;
use super::time::{self, Calendar, Written};
use super::zone::Zone;

const FIRST_KEYS: [&[u8]; 3] = [b"date=", b"logver=", b"eventtime="];
const KEYS: [&[u8]; 6] = [b"date", b"time", b"tz", b"timezone", b"eventtime", b"devname"];
/// The device's own pairs come first. Later ones describe its traffic.
const PAIRS_MAX: usize = 24;

/// The time and the host, if the message has this layout.
pub(super) fn read<'a>(header: &'a [u8], calendar: &Calendar) -> Option<Fields<'a>> {
    let mut rest = header.trim_ascii_start();
    if !FIRST_KEYS.iter().any(|key| rest.starts_with(key)) {
        return None;
    }
    let mut values = [None; KEYS.len()];
    for (key, value) in std::iter::from_fn(|| take_pair(&mut rest)).take(PAIRS_MAX) {
        if let Some(index) = KEYS.iter().position(|known| *known == key) {
            values[index].get_or_insert(value);
        }
    }
    let [date, clock, tz, timezone, since_1970, name] = values.map(Option::unwrap_or_default);
    let zone = if tz.is_empty() { timezone } else { tz };
    let since_1970 = time::epoch_millis(since_1970);
    let in_zone = |zone| {
        let mut written = Written::of_parts(date, clock)?;
        written.zone = zone;
        calendar.millis(&written)
    };
    let millis = match Zone::take_word(&mut { zone }) {
        Some(zone) => in_zone(zone).or(since_1970),
        // Older versions state no zone, and then only `eventtime` is sure.
        None if zone.is_empty() => since_1970.or_else(|| in_zone(Zone::Unstated)),
        None => since_1970,
    };
    Some(Fields { host: if host::is_name(name) { name } else { b"" }, millis, ..Fields::default() })
}

/// Takes `key=value` or `key="a value"`, and the spaces or commas after it.
fn take_pair<'a>(input: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    let is_separator = |byte: &u8| b" ,".contains(byte);
    let key = scan::run(input, |byte| *byte != b'=' && !is_separator(byte));
    scan::literal(input, b"=")?;
    let value = match input.strip_prefix(b"\"") {
        Some(quoted) => {
            let mut end = 0;
            while *quoted.get(end)? != b'"' {
                end += if quoted[end] == b'\\' { 2 } else { 1 };
            }
            *input = &quoted[end + 1..];
            &quoted[..end]
        }
        None => scan::run(input, |byte| !is_separator(byte)),
    };
    scan::run(input, is_separator);
    Some((key, value))
}
