//! Fitting times to their columns.

use arrow_schema::TimeUnit;
use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;
use tailrace_core::settings::Settings;
use tailrace_json::{Decimal, Moment, TimeReader, TimeUse};

use crate::Misfit;

/// Seconds from 1970 to the start of the year 1 and to the end of 9999.
const YEARS: std::ops::Range<i128> = -62_135_596_800..253_402_300_800;

/// Reads times for columns.
#[derive(Clone)]
pub(crate) struct Times {
    reader: TimeReader,
    /// Whether a key says how times are written.
    pub are_described: bool,
    rounds: bool,
    /// How many were finer than their column.
    pub rounded: u64,
}

/// How a column holds a time.
#[derive(Clone, Copy, Default)]
pub(crate) struct Clock {
    /// The decimal places of a second that it counts in.
    pub places: i32,
    /// How many of those the destination keeps.
    pub kept: i32,
    /// Whether it holds an instant, and not a wall-clock time.
    pub is_zoned: bool,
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
        let reader = TimeReader::declare(settings, TimeUse::Columns);
        let are_described = ["timeUnit", "timeFormat", "timeZone"].iter().any(|key| settings.has(key));
        let help =
            "Whether a time that is finer than its column is rounded down and counted, or does not fit.";
        Self { reader, are_described, rounds: settings.key("roundTimes", help).protection(true), rounded: 0 }
    }

    /// The value for a timestamp column.
    #[inline]
    pub fn timestamp(&mut self, text: &str, clock: Clock) -> Result<i64, Misfit> {
        match self.reader.read(text) {
            Some(Moment::Count(count, places)) => self.instant(count, places, clock),
            Some(Moment::Spelled(wall, offset)) => self.spelled(wall, offset, clock),
            None => Err(Misfit::new("is not a time in a known spelling; set timeFormat or timeUnit")),
        }
    }

    /// The same for a date and a time of day.
    pub fn spelled(&mut self, wall: DateTime, offset: Option<Offset>, clock: Clock) -> Result<i64, Misfit> {
        if offset.is_none() && !clock.is_zoned {
            // One wall-clock time goes to another, and no zone comes into it.
            return self.spelled(wall, Some(Offset::UTC), Clock { is_zoned: true, ..clock });
        }
        self.instant(self.reader.nanos(wall, offset).ok_or_else(out_of_range)?, 9, clock)
    }

    /// The same for a count since 1970 with `stated` decimal places of a second.
    #[inline]
    pub fn instant(&mut self, count: Decimal, stated: i32, clock: Clock) -> Result<i64, Misfit> {
        let per_second = i128::from(10_i64.pow(clock.places.unsigned_abs()));
        let mut value = self.fitted(count, stated, clock)?;
        if !(YEARS.start * per_second..YEARS.end * per_second).contains(&value) {
            return Err(out_of_range());
        }
        if !clock.is_zoned {
            let second = jiff::Timestamp::from_second(value.div_euclid(per_second) as i64);
            let offset = self.reader.zone.to_offset(second.map_err(|_| out_of_range())?);
            value += i128::from(offset.seconds()) * per_second;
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
    pub fn time_of_day(&mut self, text: &str, clock: Clock) -> Result<i64, Misfit> {
        let time = ["%H:%M:%S%.f", "%H:%M"].iter().find_map(|form| Time::strptime(form, text).ok());
        let time = time.ok_or_else(|| Misfit::new("is not a time of day such as 23:59:00"))?;
        let nanos = Decimal::new(time.duration_since(Time::MIN).as_nanos(), 0);
        Ok(self.fitted(nanos, 9, clock)? as i64)
    }

    #[inline]
    fn fitted(&mut self, count: Decimal, stated: i32, clock: Clock) -> Result<i128, Misfit> {
        let (value, is_exact) = count.shifted(clock.kept - stated).ok_or_else(out_of_range)?;
        if !is_exact {
            if !self.rounds {
                return Err(Misfit::new("is a finer time than its column holds, and roundTimes is false"));
            }
            self.rounded += 1;
        }
        if clock.kept == clock.places {
            return Ok(value);
        }
        Decimal::new(value, 0).exactly(clock.places - clock.kept).ok_or_else(out_of_range)
    }
}

fn out_of_range() -> Misfit {
    Misfit::new("is a time outside the years that its column holds")
}
