//! The usual spellings of a time.

use arrow_schema::TimeUnit;
use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::temporal::Pieces;
use jiff::fmt::{rfc2822, strtime};
use jiff::tz::Offset;
use tailrace_core::settings::Settings;
use tailrace_java::{DatePattern, TimeZone, time_zone};

use crate::Misfit;
use crate::number::Decimal;

/// Seconds from 1970 to the start of the year 1 and to the end of 9999.
const YEARS: std::ops::Range<i128> = -62_135_596_800..253_402_300_800;

/// Spellings that are not ISO 8601: web servers' access logs, dates with slashes, and an offset set apart.
const SPELLINGS: [&str; 5] = [
    "%d/%b/%Y:%H:%M:%S %z",
    "%Y/%m/%d %H:%M:%S%.f",
    "%Y/%m/%d %H:%M:%S%.f %z",
    "%Y-%m-%d %H:%M:%S%.f %z",
    "%Y-%m-%d %H:%M:%S%.f %:z",
];

const NO_TIME: &str = "is not a time in a known spelling; set timeFormat or timeUnit";

/// Reads times for columns.
#[derive(Clone)]
pub(crate) struct Times {
    /// The decimal places of a second that a number counts in, if they are stated.
    places: Option<i32>,
    pattern: Option<DatePattern>,
    zone: TimeZone,
    round: bool,
}

/// The decimal places of a second that a unit has.
pub(crate) fn places(unit: TimeUnit) -> i32 {
    match unit {
        TimeUnit::Second => 0,
        TimeUnit::Millisecond => 3,
        TimeUnit::Microsecond => 6,
        TimeUnit::Nanosecond => 9,
    }
}

impl Times {
    pub fn declare(settings: &mut Settings) -> Self {
        let units = [
            ("auto", None),
            ("seconds", Some(0)),
            ("milliseconds", Some(3)),
            ("microseconds", Some(6)),
            ("nanoseconds", Some(9)),
        ];
        let help = "The unit of times that count from 1970; `auto` tells it from the size of each.";
        let places = settings.key("timeUnit", help).choice(units);
        let help = "A SimpleDateFormat pattern for times, tried before the usual spellings.";
        let pattern = settings.key("timeFormat", help).parsed("date pattern", DatePattern::simple);
        let unknown = || "it is not a zone such as Asia/Shanghai, GMT+8 or UTC".to_owned();
        let zone = settings.key("timeZone", "The zone of times, and of columns, that state none.");
        let zone = zone.shown_default("UTC").parsed("time zone", |id| time_zone(id).ok_or_else(unknown));
        let help = "Whether a time that is finer than its column is rounded down, and not dead-lettered.";
        let round = settings.key("roundTimes", help).protection(false);
        Self { places, pattern, zone: zone.unwrap_or(TimeZone::UTC), round }
    }

    /// The value for a timestamp column, which holds an instant if `zoned` and a wall-clock time if not.
    #[inline]
    pub fn timestamp(&self, text: &str, unit: TimeUnit, zoned: bool) -> Result<i64, Misfit> {
        if let Some(millis) = self.pattern.as_ref().and_then(|pattern| pattern.parse(text, &self.zone)) {
            return self.instant(Decimal::new(millis.into(), 0), 3, unit, zoned);
        }
        if let Some(number) = Decimal::parse(text) {
            let stated =
                self.places.or_else(|| places_by_size(number)).ok_or_else(|| Misfit::new(NO_TIME))?;
            return self.instant(number, stated, unit, zoned);
        }
        let (wall, offset) = spelled(text).ok_or_else(|| Misfit::new(NO_TIME))?;
        let instant = match offset {
            Some(offset) => offset.to_timestamp(wall),
            None if zoned => self.zone.to_timestamp(wall),
            None => Offset::UTC.to_timestamp(wall),
        };
        let nanos = instant.map_err(|_| out_of_range())?.as_nanosecond();
        self.instant(Decimal::new(nanos, 0), 9, unit, zoned || offset.is_none())
    }

    /// The same for a count since 1970 with `stated` decimal places of a second.
    #[inline]
    pub fn instant(&self, count: Decimal, stated: i32, unit: TimeUnit, zoned: bool) -> Result<i64, Misfit> {
        let per_second = 10_i128.pow(places(unit).unsigned_abs());
        let mut value = self.fitted(count, places(unit) - stated)?;
        if !(YEARS.start * per_second..YEARS.end * per_second).contains(&value) {
            return Err(out_of_range());
        }
        if !zoned {
            let second = jiff::Timestamp::from_second(value.div_euclid(per_second) as i64);
            value +=
                i128::from(self.zone.to_offset(second.map_err(|_| out_of_range())?).seconds()) * per_second;
        }
        value.try_into().map_err(|_| out_of_range())
    }

    /// Days since 1970.
    pub fn date(text: &str) -> Result<i32, Misfit> {
        let pieces = Pieces::parse(text).ok().filter(|pieces| pieces.time().is_none_or(|t| t == Time::MIN));
        let date = pieces.map(|pieces| pieces.date()).or_else(|| Date::strptime("%Y/%m/%d", text).ok());
        let date = date.ok_or_else(|| Misfit::new("is not a date such as 2026-01-31"))?;
        Ok((date.duration_since(Date::constant(1970, 1, 1)).as_hours() / 24) as i32)
    }

    /// Units since midnight.
    pub fn time_of_day(&self, text: &str, unit: TimeUnit) -> Result<i64, Misfit> {
        let time = ["%H:%M:%S%.f", "%H:%M"].iter().find_map(|form| Time::strptime(form, text).ok());
        let time = time.ok_or_else(|| Misfit::new("is not a time of day such as 23:59:00"))?;
        let nanos = Decimal::new(time.duration_since(Time::MIN).as_nanos(), 0);
        Ok(self.fitted(nanos, places(unit) - 9)? as i64)
    }

    #[inline]
    fn fitted(&self, count: Decimal, shift: i32) -> Result<i128, Misfit> {
        match count.shifted(shift) {
            Some((value, exact)) if exact || self.round => Ok(value),
            Some(_) => Err(Misfit::new("is a finer time than its column holds; set roundTimes = true")),
            None => Err(out_of_range()),
        }
    }
}

fn out_of_range() -> Misfit {
    Misfit::new("is a time outside the years that its column holds")
}

/// Each range ends in 2286. The gaps between them hold dates written as digits, such as 20260131235900.
#[inline]
fn places_by_size(number: Decimal) -> Option<i32> {
    match number.shifted(0)?.0.unsigned_abs() {
        ..10_000_000_000 => Some(0),
        100_000_000_000..10_000_000_000_000 => Some(3),
        300_000_000_000_000..10_000_000_000_000_000 => Some(6),
        100_000_000_000_000_000..10_000_000_000_000_000_000 => Some(9),
        _ => None,
    }
}

/// A written time, and its offset if it states one.
pub(crate) fn spelled(text: &str) -> Option<(DateTime, Option<Offset>)> {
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
    rfc2822::parse(text).ok().map(|zoned| (zoned.datetime(), Some(zoned.offset())))
}
