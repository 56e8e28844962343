//! Reading a field as a time, for interceptors and for the columns of a table alike.

use jiff::civil::{Date, DateTime};
use jiff::fmt::temporal::Pieces;
use jiff::fmt::{rfc2822, strtime};
use jiff::tz::Offset;
use tailrace_core::settings::Settings;
use tailrace_java::{DatePattern, TimeZone, default_zone, time_zone};

use crate::{Day, Decimal, SheetTime};

/// The last millisecond of the year 9999. A later time is a number in a finer unit than stated.
const MILLIS_MAX: i128 = 253_402_300_799_999;

/// The days from 1954 to 2119 as a spreadsheet counts them. As seconds they would all be in the first day of 1970.
const SHEET_DAYS: std::ops::Range<i128> = 20_000..80_000;

/// Spellings that are not ISO 8601: web servers' access logs, dates with slashes, and an offset set apart.
const SPELLINGS: [&str; 5] = [
    "%d/%b/%Y:%H:%M:%S %z",
    "%Y/%m/%d %H:%M:%S%.f",
    "%Y/%m/%d %H:%M:%S%.f %z",
    "%Y-%m-%d %H:%M:%S%.f %z",
    "%Y-%m-%d %H:%M:%S%.f %:z",
];

/// What the keys of a [`TimeReader`] describe, which decides their defaults.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TimeUse {
    /// One field. Numbers are milliseconds, the zone is the host's, and `timeFormat` is the only form.
    OneField,
    /// All the times of a row. Their size tells numbers apart, the zone is UTC, and `timeFormat` is tried first.
    Columns,
}

/// Reads times as `timeUnit`, `timeFormat` and `timeZone` say.
#[derive(Clone)]
pub struct TimeReader {
    usage: TimeUse,
    /// The decimal places of a second that a number counts in, unless its size tells.
    places: Option<i32>,
    format: Option<Format>,
    /// The zone of times that state none.
    pub zone: TimeZone,
}

#[derive(Clone)]
enum Format {
    Iso8601,
    Pattern { pattern: DatePattern, starts_with_year: bool, date: Option<DateFields> },
}

/// Where day, month and year are among the first three numbers of a text, for a pattern that starts with those.
#[derive(Clone, Copy)]
struct DateFields {
    day: usize,
    month: usize,
    year: usize,
    has_century: bool,
}

impl DateFields {
    fn of(pattern: &str) -> Option<Self> {
        let fields: Vec<_> = pattern.split(['/', '-', '.', ' ', '\'', ',']).take(3).collect();
        let among = |names: &[&str]| fields.iter().position(|field| names.contains(field));
        let (day, month, year) = (among(&["d", "dd"])?, among(&["M", "MM"])?, among(&["y", "yy", "yyyy"])?);
        Some(Self { day, month, year, has_century: fields[year] == "yyyy" })
    }

    /// Whether the calendar has the text's date. `SimpleDateFormat` would take month 31 for one in a later year,
    /// and `26` for a year of antiquity.
    fn are_in_calendar(self, text: &str) -> bool {
        let mut runs = text.split(|sign: char| !sign.is_ascii_digit()).filter(|run| !run.is_empty());
        let numbers: [&str; 3] = std::array::from_fn(|_| runs.next().unwrap_or_default());
        let (Ok(year), Ok(month), Ok(day)) =
            (numbers[self.year].parse(), numbers[self.month].parse(), numbers[self.day].parse())
        else {
            return false;
        };
        Date::new(year, month, day).is_ok() && (!self.has_century || numbers[self.year].len() == 4)
    }
}

/// A time as a field gives it.
#[derive(Debug, Clone, Copy)]
pub enum Moment {
    /// A count since 1970, and the decimal places of a second that it counts in.
    Count(Decimal, i32),
    /// Milliseconds since 1970, as the pattern in `timeFormat` reads them.
    Patterned(i64),
    /// A date and a time of day, and their offset if they state one.
    Spelled(DateTime, Option<Offset>),
}

impl TimeReader {
    /// Declares and reads the keys.
    pub fn declare(settings: &mut Settings, usage: TimeUse) -> Self {
        let (auto, millis) = (("auto", None), ("milliseconds", Some(3)));
        let (seconds, micros, nanos) =
            (("seconds", Some(0)), ("microseconds", Some(6)), ("nanoseconds", Some(9)));
        let (units, format_help, zone_name, zone_by_default) = match usage {
            TimeUse::OneField => (
                [millis, seconds, micros, nanos, auto],
                "The form of the time: `iso8601`, or a SimpleDateFormat pattern.",
                "the host's",
                default_zone(&settings.environment),
            ),
            TimeUse::Columns => (
                [auto, seconds, millis, micros, nanos],
                "The form to try first for a time: `iso8601`, or a SimpleDateFormat pattern.",
                "UTC",
                TimeZone::UTC,
            ),
        };
        let help = "The unit of times that count from 1970; `auto` tells it from the size of each.";
        let places = settings.key("timeUnit", help).choice(units);
        let format = settings.key("timeFormat", format_help).parsed("date pattern", |text| match text {
            _ if text.eq_ignore_ascii_case("iso8601") => Ok(Format::Iso8601),
            _ => DatePattern::simple(text).map(|pattern| Format::Pattern {
                pattern,
                starts_with_year: text.starts_with('y'),
                date: DateFields::of(text),
            }),
        });
        if usage == TimeUse::OneField && settings.has("timeUnit") && settings.has("timeFormat") {
            settings.error("timeUnit", "timeUnit and timeFormat exclude each other; remove one");
        }
        let unknown = || "it is not a zone such as Asia/Shanghai, GMT+8 or UTC".to_owned();
        let zone = settings.key("timeZone", "The zone of times that state none.").shown_default(zone_name);
        let zone = zone.parsed("time zone", |id| time_zone(id).ok_or_else(unknown));
        Self { usage, places, format, zone: zone.unwrap_or(zone_by_default) }
    }

    /// The time that a field's text stands for, if any.
    #[inline]
    pub fn read(&self, text: &str) -> Option<Moment> {
        let read_spelled = || spelled(text).map(|(wall, offset)| Moment::Spelled(wall, offset));
        if let Some(format) = &self.format {
            let found = match format {
                Format::Iso8601 => read_spelled(),
                Format::Pattern { pattern, starts_with_year, date } => {
                    match pattern.parse_start(text, &self.zone) {
                        Some(_)
                            if self.usage == TimeUse::Columns
                                && date.is_some_and(|it| !it.are_in_calendar(text)) =>
                        {
                            // A date with day and month swapped shows that its neighbours are misread, so it is refused.
                            return read_spelled().filter(|_| *starts_with_year || has_year_first(text));
                        }
                        // A row's one pattern may be meant for another field. It would drop this one's time of day,
                        // fraction or offset, or take its year for a day, as `dd-MM-yyyy` does in `2026-12-31`.
                        Some((millis, unread))
                            if self.usage == TimeUse::Columns
                                && (!unread.is_empty() || (!starts_with_year && has_year_first(text))) =>
                        {
                            read_spelled()
                                .or_else(|| self.on_day_of(millis, text))
                                .or(Some(Moment::Patterned(millis)))
                        }
                        found => found.map(|(millis, _)| Moment::Patterned(millis)),
                    }
                }
            };
            if found.is_some() || self.usage == TimeUse::OneField {
                return found;
            }
        }
        match Decimal::parse(text) {
            Some(number) => Some(Moment::Count(number, self.places.or_else(|| self.places_by_size(number))?)),
            None => read_spelled(),
        }
    }

    /// Whether `timeFormat` holds a pattern.
    pub fn has_pattern(&self) -> bool {
        matches!(self.format, Some(Format::Pattern { .. }))
    }

    /// A time whose date may be either of two, on the one that the pattern has read as `millis`.
    fn on_day_of(&self, millis: i64, text: &str) -> Option<Moment> {
        let SheetTime { day: Day::Either { day_first, month_first }, time, offset } = SheetTime::parse(text)?
        else {
            return None;
        };
        let date = self.zone.to_datetime(jiff::Timestamp::from_millisecond(millis).ok()?).date();
        let is_one = date == day_first || date == month_first;
        is_one.then(|| Moment::Spelled(date.to_datetime(time.unwrap_or_default()), offset))
    }

    /// Each range ends in 2286. The gaps between them hold dates written as digits, such as 20260131235900.
    #[inline]
    fn places_by_size(&self, number: Decimal) -> Option<i32> {
        let whole = number.shifted(0)?.0;
        match whole.unsigned_abs() {
            _ if SHEET_DAYS.contains(&whole) && self.usage == TimeUse::Columns => None,
            ..10_000_000_000 => Some(0),
            100_000_000_000..10_000_000_000_000 => Some(3),
            300_000_000_000_000..10_000_000_000_000_000 => Some(6),
            100_000_000_000_000_000..10_000_000_000_000_000_000 => Some(9),
            _ => None,
        }
    }

    /// Nanoseconds since 1970 for a spelled time. Without an offset it is in [`Self::zone`].
    pub fn nanos(&self, wall: DateTime, offset: Option<Offset>) -> Option<Decimal> {
        let instant = match offset {
            Some(offset) => offset.to_timestamp(wall),
            None => self.zone.to_timestamp(wall),
        };
        Some(Decimal::new(instant.ok()?.as_nanosecond(), 0))
    }

    /// The time that a field holds in milliseconds since 1970, rounded down.
    pub fn millis(&self, text: &str) -> Option<i64> {
        let millis = match self.read(text)? {
            Moment::Spelled(wall, offset) => self.nanos(wall, offset)?.shifted(-6)?.0,
            Moment::Count(count, places) => count.shifted(3 - places)?.0,
            Moment::Patterned(millis) => millis.into(),
        };
        // A negative number often stands for "none", so a time before 1970 needs `timeFormat`.
        let is_plausible = millis <= MILLIS_MAX && (millis >= 0 || self.format.is_some());
        if is_plausible { millis.try_into().ok() } else { None }
    }
}

/// Whether a text may be a spreadsheet's count of days.
pub fn is_sheet_days(text: &str) -> bool {
    Decimal::parse(text)
        .and_then(|number| number.shifted(0))
        .is_some_and(|(whole, _)| SHEET_DAYS.contains(&whole))
}

fn has_year_first(text: &str) -> bool {
    text.bytes().take_while(u8::is_ascii_digit).count() == 4
}

/// A time in one of the usual spellings, and its offset if it states one.
pub fn spelled(text: &str) -> Option<(DateTime, Option<Offset>)> {
    let (bare, named) = text.strip_suffix(" UTC").map_or((text, None), |bare| (bare, Some(Offset::UTC)));
    // A zone's name alone is no offset, and taking it for none would shift the time.
    let is_plain = |p: &Pieces<'_>| p.offset().is_some() || p.time_zone_annotation().is_none();
    if let Some(pieces) = Pieces::parse(bare).ok().filter(is_plain) {
        let wall = pieces.date().to_datetime(pieces.time().unwrap_or_default());
        return Some((wall, pieces.to_numeric_offset().or(named)));
    }
    if let Some(parts) = SPELLINGS.iter().find_map(|form| strtime::parse(form, bare).ok()) {
        return Some((parts.to_datetime().ok()?, parts.offset().or(named)));
    }
    if let Ok(zoned) = rfc2822::parse(text) {
        return Some((zoned.datetime(), Some(zoned.offset())));
    }
    let SheetTime { day, time, offset } = SheetTime::parse(text)?;
    Some((day.certain()?.to_datetime(time.unwrap_or_default()), offset))
}
