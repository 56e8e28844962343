//! Reading the time in a header, and finding the instant that it stands for.

use jiff::civil::DateTime;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use jiff::{Timestamp, ToSpan};
use tailrace_java::MONTHS;

use super::host;
use super::scan::{self, attempt};
use super::zone::{self, Zone};

const WEEKDAYS: [&[u8]; 7] = [b"Mon", b"Tue", b"Wed", b"Thu", b"Fri", b"Sat", b"Sun"];

/// A time as it was written. It need not exist.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Written<'a> {
    pub(super) year: Option<i16>,
    month: i8,
    day: i8,
    clock: [i8; 3],
    millis: i32,
    pub(super) zone: Zone<'a>,
    pub(super) style: Style,
}

/// How a time is spelt, which tells what may follow it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Style {
    /// `Oct  1 22:14:15`, as in RFC 3164.
    #[default]
    MonthName,
    /// `2003-10-01T22:14:15.003`, as in RFC 5424.
    Iso,
    /// `2003-10-01 22:14:15,003`, as in the layouts of logging libraries.
    Application,
}

impl<'a> Written<'a> {
    /// Takes a date and a time of day, with the offset that is attached to it.
    pub(super) fn take(input: &mut &[u8]) -> Option<Self> {
        attempt(input, |input| {
            // Cisco devices put one of these before the time while their clock is not synchronised.
            scan::one_of(input, b"*.");
            let mut time = match input {
                [_, _, _, _, b'-' | b'/', ..] => Self::date_in_numbers(input)?,
                _ => Self::date_with_name(input)?,
            };
            time.take_clock(input)?;
            time.zone = Zone::take_attached(input).unwrap_or_default();
            is_at_boundary(input).then_some(time)
        })
    }

    /// A date such as `2003-10-01` and a time of day that were written apart.
    pub(super) fn of_parts(mut date: &[u8], mut clock: &[u8]) -> Option<Self> {
        let mut time = Self::numbers(&mut date)?;
        time.take_clock(&mut clock)?;
        (date.is_empty() && clock.is_empty()).then_some(time)
    }

    /// Takes the year and the zone that some senders write as words after the time, in either order.
    /// Returns whether there was any.
    pub(super) fn take_year_and_zone(&mut self, input: &mut &'a [u8], calendar: &Calendar) -> bool {
        // Most messages go on with a host in lower case, which only `utc` and `gmt` could be taken for.
        if matches!(input, [b' ', first @ b'a'..=b'z', ..] if !matches!(first, b'u' | b'g')) {
            return false;
        }
        let before = input.len();
        for _ in 0..3 {
            let extended = attempt(input, |input| {
                scan::spaces(input)?;
                self.with_word(input, calendar).filter(|_| is_at_boundary(input))
            });
            let Some(extended) = extended else { break };
            *self = extended;
        }
        input.len() < before
    }

    fn with_word(self, input: &mut &'a [u8], calendar: &Calendar) -> Option<Self> {
        if let Some(year) = scan::number(input, 4..=4) {
            // The bound keeps "4096 bytes sent" from being a year.
            let is_year =
                self.year.is_none() && (1970..=calendar.horizon.year() + 10).contains(&(year as i16));
            return is_year.then_some(Self { year: Some(year as i16), ..self });
        }
        let zone = Zone::take_word(input)?;
        if let Zone::Named(name) = zone
            && zone::is_also_host_name(name)
            && input.starts_with(b" ")
            && host::is_tag(scan::word(&mut input.trim_ascii_start()))
        {
            return None;
        }
        match self.zone {
            // A relay's standard header: the word is the host, even if that is called WEST.
            Zone::Offset(_) if self.style == Style::Iso && zone != Zone::Named(b"DST") => None,
            Zone::Offset(_) => Some(self),
            Zone::Named(_) if matches!(zone, Zone::Named(_)) => None,
            Zone::Named(_) | Zone::Unstated => Some(Self { zone, ..self }),
        }
    }

    /// Takes `2003-10-01T` or `2003-10-1 `.
    fn date_in_numbers(input: &mut &[u8]) -> Option<Self> {
        let date = Self::numbers(input)?;
        let style = if scan::one_of(input, b"Tt ")? == b' ' { Style::Application } else { Style::Iso };
        Some(Self { style, ..date })
    }

    fn numbers(input: &mut &[u8]) -> Option<Self> {
        let year = scan::number(input, 4..=4)? as i16;
        let separator = scan::one_of(input, b"-/")?;
        let month = scan::number(input, 1..=2)? as i8;
        scan::literal(input, &[separator])?;
        let day = scan::number(input, 1..=2)? as i8;
        Some(Self { year: Some(year), month, day, ..Self::default() })
    }

    /// Takes `Oct  1 `, which may have a weekday before it and a year before or after it.
    fn date_with_name(input: &mut &[u8]) -> Option<Self> {
        let take_year = |input: &mut &[u8]| {
            let year = scan::number(input, 4..=4)?;
            scan::spaces(input)?;
            Some(year as i16)
        };
        let year = attempt(input, take_year);
        let name = scan::run(input, u8::is_ascii_alphabetic);
        let month = match month_number(name) {
            Some(month) => month,
            None if WEEKDAYS.contains(&name) => {
                scan::spaces(input)?;
                month_number(scan::run(input, u8::is_ascii_alphabetic))?
            }
            None => return None,
        };
        scan::spaces(input)?;
        let day = scan::number(input, 1..=2)? as i8;
        scan::spaces(input)?;
        Some(Self { year: year.or_else(|| attempt(input, take_year)), month, day, ..Self::default() })
    }

    fn take_clock(&mut self, input: &mut &[u8]) -> Option<()> {
        let hour = scan::number(input, 1..=2)?;
        scan::literal(input, b":")?;
        let minute = scan::number(input, 2..=2)?;
        scan::literal(input, b":")?;
        self.clock = [hour, minute, scan::number(input, 2..=2)?].map(|field| field as i8);
        // H3C may put a colon before the milliseconds.
        if let [b':', b'0'..=b'9', b'0'..=b'9', b'0'..=b'9', b' ', ..] = **input {
            self.millis = scan::value(&input[1..4]);
            *input = &input[4..];
        }
        // Cisco's call managers write `04:03:01 PM.688`.
        self.take_half_of_day(input);
        if let [separator @ (b'.' | b','), b'0'..=b'9', ..] = **input {
            *input = &input[1..];
            let digits = scan::run(input, u8::is_ascii_digit);
            let kept = digits.len().min(3);
            self.millis = scan::value(&digits[..kept]) * 10_i32.pow(3 - kept as u32);
            if separator == b',' {
                self.style = Style::Application;
            }
            // Huawei numbers the messages of one millisecond: `11:58:03.150.1`.
            attempt(input, |input| {
                scan::literal(input, b".")?;
                scan::number(input, 1..=9)
            });
            self.take_half_of_day(input);
        }
        Some(())
    }

    fn take_half_of_day(&mut self, input: &mut &[u8]) {
        if let [b' ', half @ (b'A' | b'P'), b'M', rest @ ..] = *input
            && (1..=12).contains(&self.clock[0])
            && self.style != Style::Iso
            && matches!(rest, [] | [b' ' | b'.' | b':', ..])
        {
            self.clock[0] = self.clock[0] % 12 + if *half == b'P' { 12 } else { 0 };
            *input = rest;
        }
    }

    fn in_year(&self, year: i16) -> Option<DateTime> {
        let [hour, minute, second] = self.clock;
        let second = if second == 60 { 59 } else { second };
        DateTime::new(year, self.month, self.day, hour, minute, second, self.millis * 1_000_000).ok()
    }
}

/// The number of a month whose name is written in full or with three letters, in either case.
fn month_number(name: &[u8]) -> Option<i8> {
    let initial = name.first()?.to_ascii_uppercase();
    let index = MONTHS.iter().position(|month| {
        let month = month.as_bytes();
        month[0] == initial && name.eq_ignore_ascii_case(if name.len() == 3 { &month[..3] } else { month })
    })?;
    Some(index as i8 + 1)
}

/// Whether a time may end before `rest`.
fn is_at_boundary(rest: &[u8]) -> bool {
    match rest {
        [] => true,
        [b':', b'0'..=b'9', ..] => false,
        [next, ..] => *next == b':' || next.is_ascii_whitespace(),
    }
}

/// The zones in which a port's times are read.
#[derive(Clone)]
pub(super) struct Zones {
    /// For times that state none.
    pub(super) default: TimeZone,
    /// The agent's own, which decides what an abbreviation such as `CST` means.
    pub(super) local: TimeZone,
}

/// Fills in what a written time leaves out.
pub(super) struct Calendar<'a> {
    zones: &'a Zones,
    pub(super) now_millis: i64,
    /// A time without a year is the last one before this.
    horizon: DateTime,
}

impl<'a> Calendar<'a> {
    pub(super) fn new(zones: &'a Zones, now_millis: i64) -> Self {
        let now = zones.default.to_datetime(Timestamp::from_millisecond(now_millis).unwrap_or_default());
        Self { zones, now_millis, horizon: now.saturating_add(1.month()) }
    }

    /// Milliseconds since 1970, if there is such a time and its zone is known.
    pub(super) fn millis(&self, written: &Written<'_>) -> Option<i64> {
        let last = self.horizon.year();
        let time = match written.year {
            Some(year) => written.in_year(year)?,
            None => [last, last - 1]
                .iter()
                .filter_map(|year| written.in_year(*year))
                .find(|time| *time <= self.horizon)?,
        };
        let seconds_east = match written.zone {
            Zone::Offset(seconds) => seconds,
            Zone::Named(name) => self.local_offset(name, time).or_else(|| zone::usual_offset(name))?,
            Zone::Unstated => return self.in_default_zone(time),
        };
        millis_at(time, Offset::from_seconds(seconds_east).ok()?)
    }

    fn in_default_zone(&self, time: DateTime) -> Option<i64> {
        match self.zones.default.to_ambiguous_timestamp(time).offset() {
            AmbiguousOffset::Unambiguous { offset } | AmbiguousOffset::Gap { before: offset, .. } => {
                millis_at(time, offset)
            }
            // The clocks show this time twice, and a message arrives soon after it was written.
            AmbiguousOffset::Fold { before, after } => {
                let readings = [millis_at(time, before)?, millis_at(time, after)?];
                readings.into_iter().min_by_key(|millis| millis.abs_diff(self.now_millis))
            }
        }
    }

    /// The offset that the agent's zone calls `name` at about that time.
    fn local_offset(&self, name: &[u8], time: DateTime) -> Option<i32> {
        const DAY: i64 = 86_400_000;
        let roughly = millis_at(time, Offset::UTC)?;
        // A day either way covers both sides of a clock change.
        [roughly - DAY, roughly + DAY].into_iter().find_map(|millis| {
            let info = self.zones.local.to_offset_info(Timestamp::from_millisecond(millis).ok()?);
            (info.abbreviation().as_bytes() == name).then(|| info.offset().seconds())
        })
    }
}

fn millis_at(time: DateTime, offset: Offset) -> Option<i64> {
    offset.to_timestamp(time).ok().map(Timestamp::as_millisecond)
}

/// Reads a time since 1970 in seconds, milliseconds, microseconds or nanoseconds, or in seconds with a fraction.
pub(super) fn epoch_millis(mut text: &[u8]) -> Option<i64> {
    let whole = scan::run(&mut text, u8::is_ascii_digit);
    let fraction = match (whole.len(), text) {
        (10 | 13 | 16 | 19, []) => &whole[10..],
        (10, [b'.', fraction @ ..]) if fraction.iter().all(u8::is_ascii_digit) => fraction,
        _ => return None,
    };
    let digits = whole[..10].iter().chain(fraction).chain(b"000").take(13);
    Some(digits.fold(0, |millis, digit| millis * 10 + i64::from(digit - b'0')))
}
