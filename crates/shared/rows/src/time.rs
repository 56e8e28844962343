//! Fitting times to their columns.

use std::borrow::Cow;
use std::collections::BTreeSet;

use arrow_schema::TimeUnit;
use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;
use tailrace_core::ErrorKind;
use tailrace_core::settings::Settings;
use tailrace_json::{Decimal, Moment, SheetTime, TimeReader, TimeUse, is_sheet_days};
use tailrace_log_formats::offset_of_logged;

use crate::Misfit;

/// Seconds from 1970 to the start of the year 1 and to the end of 9999.
const YEARS: std::ops::Range<i128> = -62_135_596_800..253_402_300_800;

/// Reads times for columns.
#[derive(Clone)]
pub(crate) struct Times {
    reader: TimeReader,
    /// Whether a key says that numbers are times.
    expects_counts: bool,
    /// Whether a key says that times may lack an offset.
    expects_wall_times: bool,
    /// Whether `timeZone` is set.
    pub has_zone: bool,
    /// While a log's line is read: the present, which tells apart the two passes of an hour that comes twice.
    pub line_read_at: Option<i64>,
    /// The JSON of each time that Avro or protobuf states as one in the present body. `timeFormat` is for the others.
    pub typed: BTreeSet<String>,
    rounds: bool,
    /// See [`Mapping::refuse_end_of_1969`](crate::Mapping::refuse_end_of_1969).
    pub refuses_end_of_1969: bool,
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
        let expects_counts = settings.has("timeUnit");
        let expects_wall_times = settings.has("timeFormat") || settings.has("timeZone");
        let help =
            "Whether a time that is finer than its column is rounded down and counted, or does not fit.";
        let rounds = settings.key("roundTimes", help).protection(true);
        Self {
            reader,
            expects_counts,
            expects_wall_times,
            has_zone: settings.has("timeZone"),
            line_read_at: None,
            typed: BTreeSet::new(),
            rounds,
            refuses_end_of_1969: false,
            rounded: 0,
        }
    }

    /// The value for a timestamp column.
    #[inline]
    pub fn timestamp(&mut self, text: &str, clock: Clock) -> Result<i64, Misfit> {
        let unknown =
            || self.unreadable(text, "is not a time in a known spelling; set timeFormat or timeUnit");
        self.moment(self.read(text).ok_or_else(unknown)?, clock)
    }

    /// The same for an inferred column, which guesses nothing: `404` is no time to it unless a key says so.
    #[inline]
    pub fn certain_timestamp(&mut self, text: &str, takes_counts: bool, clock: Clock) -> Result<i64, Misfit> {
        let is_certain = |moment: &Moment| match moment {
            Moment::Count(..) => takes_counts && self.expects_counts,
            Moment::Spelled(_, offset) => offset.is_some() || self.expects_wall_times,
            Moment::Patterned(_) => true,
        };
        let moment = self.read(text).filter(is_certain);
        self.moment(moment.ok_or_else(|| bad_time("is not a time with an offset"))?, clock)
    }

    #[inline]
    fn read(&self, text: &str) -> Option<Moment> {
        if !self.typed.contains(text) {
            return self.reader.read(text);
        }
        let pieces = Pieces::parse(text).ok()?;
        let wall = pieces.date().to_datetime(pieces.time().unwrap_or_default());
        Some(Moment::Spelled(wall, pieces.to_numeric_offset()))
    }

    #[inline]
    fn moment(&mut self, moment: Moment, clock: Clock) -> Result<i64, Misfit> {
        match moment {
            Moment::Count(count, places) => self.instant(count, places, clock),
            Moment::Patterned(millis) => self.instant(Decimal::new(millis.into(), 0), 3, clock),
            Moment::Spelled(wall, offset) => self.spelled(wall, offset, clock),
        }
    }

    /// The value for a wall-clock time, which is in `timeZone` if it has no offset.
    pub fn spelled(&mut self, wall: DateTime, offset: Option<Offset>, clock: Clock) -> Result<i64, Misfit> {
        if offset.is_none() && !clock.is_zoned {
            // One wall-clock time goes to another, and no zone comes into it.
            return self.spelled(wall, Some(Offset::UTC), Clock { is_zoned: true, ..clock });
        }
        let offset = offset.or_else(|| Some(offset_of_logged(wall, &self.reader.zone, self.line_read_at?)));
        let nanos = match offset {
            // The library's instants end before 9999-12-31, which often stands for "never".
            Some(offset) => {
                let since_1970 = wall.duration_since(DateTime::constant(1970, 1, 1, 0, 0, 0, 0));
                Decimal::new(since_1970.as_nanos() - i128::from(offset.seconds()) * 1_000_000_000, 0)
            }
            None => self.reader.nanos(wall, None).ok_or_else(out_of_range)?,
        };
        self.instant(nanos, 9, clock)
    }

    /// The value for a count since 1970 with `stated` decimal places of a second.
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
        if value < 0 && self.refuses_end_of_1969 && value * 1000 >= -999 * per_second {
            return Err(bad_time("is in the last 999 milliseconds of 1969, which ORC cannot hold"));
        }
        value.try_into().map_err(|_| out_of_range())
    }

    /// Days since 1970.
    pub fn date(&self, text: &str) -> Result<i32, Misfit> {
        let iso = Pieces::parse(text).ok().map(|it| it.date().to_datetime(it.time().unwrap_or_default()));
        let wall = match iso.map(|wall| Moment::Spelled(wall, None)).or_else(|| self.reader.read(text)) {
            Some(Moment::Spelled(wall, _)) => Some(wall),
            Some(Moment::Patterned(millis)) => {
                jiff::Timestamp::from_millisecond(millis).ok().map(|at| self.reader.zone.to_datetime(at))
            }
            _ => None,
        };
        let wall = wall.ok_or_else(|| self.unreadable(text, "is not a date such as 2026-01-31"))?;
        if wall.time() != Time::MIN {
            return Err(bad_time("has a time of day, which a date column cannot hold"));
        }
        Ok(days_since_1970(wall.date()))
    }

    /// Adds to [`Self::typed`], if there is a pattern that could misread the time.
    pub fn note_typed(&mut self, time: impl std::fmt::Display) {
        if self.reader.has_pattern() {
            self.typed.insert(time.to_string());
        }
    }

    /// Says `why`, unless the text shows a more exact cause.
    #[cold]
    fn unreadable(&self, text: &str, why: &'static str) -> Misfit {
        bad_time(if is_sheet_days(text) {
            "seems to be a spreadsheet's count of days; save the column as dates, or for a count from 1970 set timeUnit"
        } else if self.reader.has_pattern() {
            "is not a time as timeFormat describes it; check the order of day and month, and the digits of the year"
        } else if SheetTime::parse(text).is_some_and(|time| time.day.certain().is_none()) {
            "may have the day or the month first; set timeFormat to dd/MM/yyyy or MM/dd/yyyy"
        } else {
            why
        })
    }

    /// Units since midnight.
    pub fn time_of_day(&mut self, text: &str, clock: Clock) -> Result<i64, Misfit> {
        let time = ["%H:%M:%S%.f", "%H:%M"].iter().find_map(|form| Time::strptime(form, text).ok());
        let time = time.ok_or_else(|| bad_time("is not a time of day such as 23:59:00"))?;
        self.since_midnight(time, clock)
    }

    /// The same for a time that is not text.
    pub fn since_midnight(&mut self, time: Time, clock: Clock) -> Result<i64, Misfit> {
        let nanos = Decimal::new(time.duration_since(Time::MIN).as_nanos(), 0);
        Ok(self.fitted(nanos, 9, clock)? as i64)
    }

    /// A time that a server will read, with at most `kept` decimal places of a second. The rest of its spelling
    /// is the server's affair: MySQL takes `838:59:59`, and PostgreSQL `11:59:59.5 PM`.
    pub fn shortened<'a>(&mut self, text: &'a str, kept: usize) -> Result<Cow<'a, str>, Misfit> {
        let is_digit = |c: char| c.is_ascii_digit();
        let follows_seconds = |(start, _): &(&str, &str)| start.trim_end_matches(is_digit).ends_with(':');
        let Some((start, after)) = text.rsplit_once('.').filter(follows_seconds) else {
            return Ok(text.into());
        };
        let (fraction, end) = after.split_at(after.find(|c| !is_digit(c)).unwrap_or(after.len()));
        if fraction.trim_end_matches('0').len() <= kept {
            return Ok(text.into());
        }
        self.count_rounding()?;
        let point = if kept == 0 { "" } else { "." };
        Ok([start, point, &fraction[..kept], end].concat().into())
    }

    fn count_rounding(&mut self) -> Result<(), Misfit> {
        if !self.rounds {
            return Err(bad_time("is a finer time than its column holds, and roundTimes is false"));
        }
        self.rounded += 1;
        Ok(())
    }

    #[inline]
    fn fitted(&mut self, count: Decimal, stated: i32, clock: Clock) -> Result<i128, Misfit> {
        let (value, is_exact) = count.shifted(clock.kept - stated).ok_or_else(out_of_range)?;
        if !is_exact {
            self.count_rounding()?;
        }
        if clock.kept == clock.places {
            return Ok(value);
        }
        Decimal::new(value, 0).exactly(clock.places - clock.kept).ok_or_else(out_of_range)
    }
}

pub(crate) fn days_since_1970(date: Date) -> i32 {
    (date.duration_since(Date::constant(1970, 1, 1)).as_hours() / 24) as i32
}

fn out_of_range() -> Misfit {
    bad_time("is a time outside the years that its column holds")
}

fn bad_time(why: &'static str) -> Misfit {
    Misfit::new(why).of_kind(ErrorKind::Timestamp)
}
