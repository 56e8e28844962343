//! Times that are written to a pattern, read in one scan to the nanosecond.

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};

use crate::columns::Type;
use crate::fields::Value;

const MONTHS: [&[u8; 3]; 12] =
    [b"jan", b"feb", b"mar", b"apr", b"may", b"jun", b"jul", b"aug", b"sep", b"oct", b"nov", b"dec"];
/// The names of zones that mean one offset, in hours. Any other, such as `CST` or `IST`, leaves it to `timeZone`.
const ZONES: [(&str, i32); 13] = [
    ("WET", 0),
    ("WEST", 1),
    ("CET", 1),
    ("CEST", 2),
    ("EET", 2),
    ("EEST", 3),
    ("JST", 9),
    ("KST", 9),
    ("EST", -5),
    ("EDT", -4),
    ("MST", -7),
    ("MDT", -6),
    ("PDT", -7),
];
/// What `strftime` writes for these in the C locale, in which Apache runs. A later one may stand in an earlier.
const SHORTHANDS: [(&str, &str); 8] = [
    ("%c", "%a %b %e %T %Y"),
    ("%x", "%D"),
    ("%X", "%T"),
    ("%D", "%m/%d/%y"),
    ("%F", "%Y-%m-%d"),
    ("%r", "%I:%M:%S %p"),
    ("%R", "%H:%M"),
    ("%T", "%H:%M:%S"),
];
/// How far ahead of our clock a time without a year may be, and still be of this year.
const AHEAD: SignedDuration = SignedDuration::from_hours(7 * 24);
/// How old a line may seem to be, with its writer's clock a little ahead, and count as just written.
const FRESH_MILLIS: std::ops::Range<i64> = -5 * 60_000..30 * 60_000;

/// The offset of a time that a program has logged. When clocks go back an hour comes twice, and a time in it is of
/// the first pass, unless the second has just reached it.
#[inline]
pub fn offset_of_logged(wall: DateTime, zone: &TimeZone, now_millis: i64) -> Offset {
    match zone.to_ambiguous_timestamp(wall).offset() {
        AmbiguousOffset::Unambiguous { offset } | AmbiguousOffset::Gap { before: offset, .. } => offset,
        AmbiguousOffset::Fold { before, after } => {
            let age = after.to_timestamp(wall).map(|then| now_millis.saturating_sub(then.as_millisecond()));
            if age.is_ok_and(|age| FRESH_MILLIS.contains(&age)) { after } else { before }
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    Byte(u8),
    SpaceOrT,
    Year,
    ShortYear,
    Month,
    MonthName,
    Day,
    Hour,
    Minute,
    Second,
    /// At most this many digits of a second.
    Fraction(usize),
    /// A point and digits, if they are there.
    AnyFraction,
    HalfDay,
    Weekday,
    Zone,
    /// A count since 1970 with this many decimal places of a second, which may be followed by more.
    Count(u32),
}

/// A way to write a time.
#[derive(Clone)]
pub(crate) struct TimePattern {
    parts: Vec<Part>,
    /// The zone that the format names, for times that do not.
    pub zone: Option<TimeZone>,
}

/// What a text has said of a time.
#[derive(Default)]
struct Said {
    year: Option<i16>,
    month: i8,
    day: i8,
    hour: i8,
    minute: i8,
    second: i8,
    nanos: i32,
    is_afternoon: Option<bool>,
    /// Its zone, with the offset if that is certain.
    zone: Option<Option<i32>>,
    count: Option<i64>,
}

impl TimePattern {
    /// Seconds since 1970, or a unit with so many decimal places.
    pub fn count(places: u32) -> Self {
        Self { parts: vec![Part::Count(places), Part::AnyFraction], zone: None }
    }

    /// A pattern of Java's `SimpleDateFormat` or `DateTimeFormatter`.
    pub fn java(pattern: &str) -> Result<Self, String> {
        let (mut parts, mut rest, mut is_quoted) = (Vec::new(), pattern.as_bytes(), false);
        while let [first, ..] = *rest {
            let mut length = 1;
            if rest.starts_with(b"''") {
                parts.push(Part::Byte(first));
                length = 2;
            } else if first == b'\'' {
                is_quoted = !is_quoted;
            } else if is_quoted || !first.is_ascii_alphabetic() {
                parts.push(Part::Byte(first));
            } else {
                length = rest.iter().take_while(|byte| **byte == first).count();
                parts.push(match (first, length) {
                    (b'y' | b'Y' | b'u', 2) => Part::ShortYear,
                    (b'y' | b'Y' | b'u', _) => Part::Year,
                    (b'M' | b'L', 1 | 2) => Part::Month,
                    (b'M' | b'L', _) => Part::MonthName,
                    (b'd', _) => Part::Day,
                    (b'H' | b'h' | b'k' | b'K', _) => Part::Hour,
                    (b'm', _) => Part::Minute,
                    (b's', _) => Part::Second,
                    (b'S' | b'n', _) => Part::Fraction(length.clamp(3, 9)),
                    (b'a', _) => Part::HalfDay,
                    (b'E', _) => Part::Weekday,
                    (b'X' | b'x' | b'Z' | b'z' | b'O', _) => Part::Zone,
                    _ => return Err(format!("the letter {} in a date cannot be read", char::from(first))),
                });
            }
            rest = &rest[length..];
        }
        Ok(Self { parts, zone: None })
    }

    /// What Log4j 1, Log4j 2 or Logback writes for `%d{ISO8601}`.
    pub fn iso8601_of_any_library() -> Result<Self, String> {
        let (date, time) = (Self::java("yyyy-MM-dd")?.parts, Self::java("HH:mm:ss,SSS")?.parts);
        Ok(Self { parts: [date, vec![Part::SpaceOrT], time].concat(), zone: None })
    }

    /// A pattern of C's `strftime`, in which `%f` is a fraction with its point that may be left out.
    pub fn strftime(pattern: &str) -> Result<Self, String> {
        let pattern =
            SHORTHANDS.iter().fold(pattern.to_owned(), |pattern, (short, long)| pattern.replace(short, long));
        let (mut parts, mut bytes) = (Vec::new(), pattern.bytes());
        while let Some(byte) = bytes.next() {
            if byte != b'%' {
                parts.push(Part::Byte(byte));
                continue;
            }
            parts.push(match bytes.next().unwrap_or(b'%') {
                b'Y' => Part::Year,
                b'y' => Part::ShortYear,
                b'm' => Part::Month,
                b'b' | b'B' | b'h' => Part::MonthName,
                b'd' | b'e' => Part::Day,
                b'H' | b'I' | b'k' | b'l' => Part::Hour,
                b'M' => Part::Minute,
                b'S' => Part::Second,
                b'f' => Part::AnyFraction,
                b'p' | b'P' => Part::HalfDay,
                b'a' | b'A' => Part::Weekday,
                b'z' | b'Z' => Part::Zone,
                b's' => Part::Count(0),
                b'%' => Part::Byte(b'%'),
                other => return Err(format!("%{} in a time cannot be read", other.escape_ascii())),
            });
        }
        Ok(Self { parts, zone: None })
    }

    /// This pattern, a text and the `next` pattern as one, if that only adds to the time, as an hour does to a date.
    pub fn joined(&self, between: &str, next: &Self) -> Option<Self> {
        let is_count = |part: &Part| matches!(part, Part::Count(_));
        let is_repeated = |part: &Part| !matches!(part, Part::Byte(_)) && self.parts.contains(part);
        let is_fraction = matches!(next.parts[..], [Part::Fraction(_)]);
        if next.parts.iter().any(|part| is_count(part) || is_repeated(part))
            || (self.parts.iter().any(is_count) && !is_fraction)
        {
            return None;
        }
        let own =
            self.parts.strip_suffix(&[Part::AnyFraction]).filter(|_| is_fraction).unwrap_or(&self.parts);
        let parts = [own, &between.bytes().map(Part::Byte).collect::<Vec<_>>()[..], &next.parts[..]].concat();
        Some(Self { parts, zone: self.zone.clone().or(next.zone.clone()) })
    }

    /// The type of its column, which is text if it gives neither a date nor a time of day.
    pub fn kind(&self) -> Type {
        let has = |part| self.parts.contains(&part);
        let has_date = has(Part::Day) && (has(Part::Month) || has(Part::MonthName));
        if has_date || matches!(self.parts.first(), Some(Part::Count(_))) {
            Type::Time
        } else if has(Part::Hour) && has(Part::Minute) && !has(Part::Day) {
            Type::TimeOfDay
        } else {
            Type::Text
        }
    }

    /// The time at the start of `text`, and its length. A time of day alone is one of 1 January 1970.
    pub fn read(&self, text: &[u8], now_millis: i64) -> Option<(Value, usize)> {
        let (mut said, mut rest) = (Said::default(), text);
        let rest = &mut rest;
        for part in &self.parts {
            match *part {
                Part::Byte(byte) => *rest = rest.strip_prefix(&[byte])?,
                Part::SpaceOrT => _ = rest.split_off_first().filter(|byte| matches!(byte, b' ' | b'T'))?,
                Part::Year => said.year = Some(digits(rest, 4).filter(|(_, count)| *count == 4)?.0 as i16),
                Part::ShortYear => said.year = Some(2000 + i16::from(two_digits(rest)?)),
                Part::Month => said.month = two_digits(rest).filter(|month| *month > 0)?,
                Part::MonthName => {
                    let name = letters(rest).first_chunk::<3>()?.map(|byte| byte | 0x20);
                    said.month = MONTHS.iter().position(|month| **month == name)? as i8 + 1;
                }
                Part::Day => {
                    // Syslog pads a day with a space.
                    *rest = rest.strip_prefix(b" ").unwrap_or(rest);
                    said.day = two_digits(rest).filter(|day| *day > 0)?;
                }
                Part::Hour => said.hour = two_digits(rest).filter(|hour| *hour <= 24)? % 24,
                Part::Minute => said.minute = two_digits(rest)?,
                Part::Second => said.second = two_digits(rest).filter(|second| *second <= 60)?.min(59),
                Part::Fraction(most) => said.nanos = nanos(rest, most)?,
                Part::AnyFraction => {
                    if let [b'.', b'0'..=b'9', ..] = rest {
                        *rest = &rest[1..];
                        said.nanos = nanos(rest, 9)?;
                    }
                }
                Part::HalfDay => {
                    let word = letters(rest);
                    let is = |name: &[u8]| word.eq_ignore_ascii_case(name);
                    said.is_afternoon = Some((is(b"pm") || is(b"am")).then(|| is(b"pm"))?);
                }
                Part::Weekday => _ = letters(rest).first()?,
                Part::Zone => said.zone = Some(zone(rest)?),
                Part::Count(places) => {
                    let (count, unit) = (digits(rest, 18)?.0, 10_i64.pow(places));
                    said.count = Some(count / unit);
                    said.nanos = (count % unit * (1_000_000_000 / unit)) as i32;
                }
            }
        }
        Some((self.value(&said, now_millis)?, text.len() - rest.len()))
    }

    fn value(&self, said: &Said, now_millis: i64) -> Option<Value> {
        if let Some(seconds) = said.count {
            return Some(Value::Instant(seconds, said.nanos));
        }
        let hour = said.is_afternoon.map_or(said.hour, |is_so| said.hour % 12 + if is_so { 12 } else { 0 });
        let time = Time::new(hour, said.minute, said.second, said.nanos).ok()?;
        let date = match said.year {
            _ if said.day == 0 => return Some(Value::Wall(Date::constant(1970, 1, 1).to_datetime(time))),
            Some(year) => Date::new(year, said.month, said.day).ok()?,
            None => {
                let now = Timestamp::from_millisecond(now_millis).ok()?;
                let latest = Offset::UTC.to_datetime(now.checked_add(AHEAD).ok()?).date();
                // 29 February can be eight years back.
                let years = (latest.year() - 8..=latest.year()).rev();
                years
                    .filter_map(|year| Date::new(year, said.month, said.day).ok())
                    .find(|date| *date <= latest)?
            }
        };
        let wall = DateTime::from_parts(date, time);
        let offset = match (said.zone, &self.zone) {
            (Some(Some(seconds)), _) => Offset::from_seconds(seconds).ok()?,
            (_, Some(zone)) => offset_of_logged(wall, zone, now_millis),
            (Some(None), None) => return Some(Value::InUnknownZone(wall)),
            (None, None) => return Some(Value::Wall(wall)),
        };
        let instant = offset.to_timestamp(wall).ok()?;
        Some(Value::Instant(instant.as_second(), instant.subsec_nanosecond()))
    }
}

/// Takes one to `most` digits, and returns their value and how many they are.
#[inline]
pub(crate) fn digits(rest: &mut &[u8], most: usize) -> Option<(i64, usize)> {
    let (mut value, mut count) = (0, 0);
    while let Some(digit) = rest.get(count).filter(|byte| count < most && byte.is_ascii_digit()) {
        value = value * 10 + i64::from(digit - b'0');
        count += 1;
    }
    *rest = &rest[count..];
    (count > 0).then_some((value, count))
}

#[inline]
fn two_digits(rest: &mut &[u8]) -> Option<i8> {
    digits(rest, 2).map(|(value, _)| value as i8)
}

fn nanos(rest: &mut &[u8], most: usize) -> Option<i32> {
    digits(rest, most).map(|(value, count)| value as i32 * 10_i32.pow(9 - count as u32))
}

#[inline]
fn letters<'a>(rest: &mut &'a [u8]) -> &'a [u8] {
    let (word, after) = rest.split_at(rest.iter().take_while(|byte| byte.is_ascii_alphabetic()).count());
    *rest = after;
    word
}

/// Takes a zone, and returns its offset in seconds if that is certain.
#[inline]
fn zone(rest: &mut &[u8]) -> Option<Option<i32>> {
    let name = letters(rest);
    if !matches!(name, b"" | b"Z" | b"UTC" | b"GMT") {
        return Some(ZONES.iter().find(|(known, _)| known.as_bytes() == name).map(|(_, hours)| hours * 3600));
    }
    let sign = match rest {
        [b'+', b'0'..=b'9', ..] if name != b"Z" => 1,
        [b'-', b'0'..=b'9', ..] if name != b"Z" => -1,
        _ => return (!name.is_empty()).then_some(Some(0)),
    };
    *rest = &rest[1..];
    let hours = i32::from(two_digits(rest)?);
    if let [b':', b'0'..=b'9', ..] = rest {
        *rest = &rest[1..];
    }
    Some(Some(sign * (hours * 3600 + i32::from(two_digits(rest).unwrap_or_default()) * 60)))
}
