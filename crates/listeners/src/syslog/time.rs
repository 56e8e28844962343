//! The times of RFC 3164 and RFC 5424.

use jiff::civil::DateTime;
use jiff::tz::{Offset, TimeZone};
use jiff::{Timestamp, ToSpan};

const MONTHS: [&[u8]; 12] =
    [b"Jan", b"Feb", b"Mar", b"Apr", b"May", b"Jun", b"Jul", b"Aug", b"Sep", b"Oct", b"Nov", b"Dec"];

/// A time as it was written. It need not exist.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Written {
    year: Option<i16>,
    month: i8,
    day: i8,
    clock: [i8; 3],
    millis: i32,
    offset_seconds: Option<i32>,
}

impl Written {
    /// Takes `Oct  1 22:14:15` or `2003-10-01T22:14:15.003+02:00` from the front of `input`.
    pub(super) fn take(input: &mut &[u8]) -> Option<Self> {
        if input.first()?.is_ascii_digit() { Self::rfc5424(input) } else { Self::rfc3164(input) }
    }

    fn rfc3164(input: &mut &[u8]) -> Option<Self> {
        let name =
            input.split_off(..3).filter(|name| matches!(name, [b'A'..=b'Z', b'a'..=b'z', b'a'..=b'z']))?;
        let month = MONTHS.iter().position(|month| *month == name).map_or(0, |index| index as i8 + 1);
        *input = input.strip_prefix(b"  ").or_else(|| input.strip_prefix(b" "))?;
        let width = if input.get(1)?.is_ascii_digit() { 2 } else { 1 };
        let day = number(input, width, b" ")? as i8;
        Some(Self { month, day, clock: clock(input)?, ..Self::default() })
    }

    fn rfc5424(input: &mut &[u8]) -> Option<Self> {
        let year = Some(number(input, 4, b"-")? as i16);
        let (month, day) = (number(input, 2, b"-")? as i8, number(input, 2, b"T")? as i8);
        let mut time = Self { year, month, day, clock: clock(input)?, ..Self::default() };
        if let Some(fraction) = input.strip_prefix(b".") {
            let digits = fraction.iter().take_while(|byte| byte.is_ascii_digit()).count();
            let kept = digits.clamp(1, 3);
            time.millis = number(&mut { fraction }, kept, b"")? * 10_i32.pow(3 - kept as u32);
            *input = &fraction[digits..];
        }
        if let Some((&sign @ (b'Z' | b'+' | b'-'), rest)) = input.split_first() {
            *input = rest;
            let minutes =
                if sign == b'Z' { 0 } else { number(input, 2, b":")? * 60 + number(input, 2, b"")? };
            time.offset_seconds = Some(if sign == b'-' { -60 * minutes } else { 60 * minutes });
        }
        Some(time)
    }

    fn in_year(&self, year: i16) -> Option<DateTime> {
        let [hour, minute, second] = self.clock;
        let second = if second == 60 { 59 } else { second };
        DateTime::new(year, self.month, self.day, hour, minute, second, self.millis * 1_000_000).ok()
    }
}

/// Fills in what a written time leaves out.
pub(super) struct Calendar {
    zone: TimeZone,
    now_millis: i64,
    /// A time without a year is the last one before this.
    horizon: DateTime,
}

impl Calendar {
    pub(super) fn new(zone: TimeZone, now_millis: i64) -> Self {
        let now = zone.to_datetime(Timestamp::from_millisecond(now_millis).unwrap_or_default());
        Self { zone, now_millis, horizon: now.saturating_add(1.month()) }
    }

    pub(super) fn zone(&self) -> &TimeZone {
        &self.zone
    }

    pub(super) fn now_millis(&self) -> i64 {
        self.now_millis
    }

    /// Milliseconds since 1970, if there is such a time.
    pub(super) fn millis(&self, written: &Written) -> Option<i64> {
        let last = self.horizon.year();
        let time = match written.year {
            Some(year) => written.in_year(year)?,
            None => [last, last - 1]
                .iter()
                .filter_map(|year| written.in_year(*year))
                .find(|time| *time <= self.horizon)?,
        };
        let instant = match written.offset_seconds {
            Some(seconds) => Offset::from_seconds(seconds).ok()?.to_timestamp(time),
            // Java takes the later reading of an hour that occurs twice.
            None => self.zone.to_ambiguous_timestamp(time).later(),
        };
        instant.ok().map(Timestamp::as_millisecond)
    }
}

fn clock(input: &mut &[u8]) -> Option<[i8; 3]> {
    Some([number(input, 2, b":")?, number(input, 2, b":")?, number(input, 2, b"")?].map(|field| field as i8))
}

/// Takes exactly `width` digits and the text `then`.
pub(super) fn number(input: &mut &[u8], width: usize, then: &[u8]) -> Option<i32> {
    let digits = input.split_off(..width).filter(|digits| digits.iter().all(u8::is_ascii_digit))?;
    *input = input.strip_prefix(then)?;
    Some(digits.iter().fold(0, |number, digit| number * 10 + i32::from(digit - b'0')))
}
