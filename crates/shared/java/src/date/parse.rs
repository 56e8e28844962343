//! Reading a time, without allocating.

use std::ops::RangeInclusive;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};

use super::{DatePattern, Dialect, Field, MONTHS, Number, Token, WEEKDAYS};
use crate::time_zone;

/// Zone names that both libraries know. `SimpleDateFormat` takes the hours, and Joda the zone's rules.
const ZONE_NAMES: [(&str, i32, &str); 11] = [
    ("UTC", 0, "UTC"),
    ("UT", 0, "UTC"),
    ("GMT", 0, "UTC"),
    ("EST", -5, "America/New_York"),
    ("EDT", -4, "America/New_York"),
    ("CST", -6, "America/Chicago"),
    ("CDT", -5, "America/Chicago"),
    ("MST", -7, "America/Denver"),
    ("MDT", -6, "America/Denver"),
    ("PST", -8, "America/Los_Angeles"),
    ("PDT", -7, "America/Los_Angeles"),
];

#[derive(Default)]
struct Reader<'a> {
    rest: &'a str,
    strict: bool,
    year: Option<i64>,
    month: Option<i64>,
    day: Option<i64>,
    day_of_year: Option<i64>,
    hour_of_day: Option<i64>,
    hour_of_half: i64,
    afternoon: bool,
    minute: i64,
    second: i64,
    millis: i64,
    /// The seconds east of UTC that the text states. They win over a zone, whose hours may occur twice.
    offset: Option<i32>,
    zone: Option<TimeZone>,
    /// The seconds that the name of `zone` stands for, which tell those hours apart.
    named_offset: Option<i32>,
    zone_name: Option<&'a str>,
}

impl DatePattern {
    /// The milliseconds since 1970 that `text` stands for. `zone` counts unless the text has its own.
    pub fn parse(&self, text: &str, zone: &TimeZone) -> Option<i64> {
        self.parse_start(text, zone).map(|(millis, _)| millis)
    }

    /// The same, with the end of the text that `SimpleDateFormat` leaves unread.
    pub fn parse_start<'a>(&self, text: &'a str, zone: &TimeZone) -> Option<(i64, &'a str)> {
        let mut reader = Reader { rest: text, strict: self.dialect == Dialect::Joda, ..Reader::default() };
        for (index, token) in self.tokens.iter().enumerate() {
            match *token {
                Token::Literal(c) => {
                    let same = |found: char| found == c || (reader.strict && found.eq_ignore_ascii_case(&c));
                    reader.rest = reader.rest.strip_prefix(same)?;
                }
                Token::Field(field, count) => {
                    let abuts = matches!(self.tokens.get(index + 1), Some(Token::Field(Field::Number(_), _)));
                    reader.field(field, count, abuts, self.century_start)?;
                }
            }
        }
        if reader.strict && !reader.rest.is_empty() {
            return None;
        }
        let wall = reader.wall_millis()?;
        Some((wall - i64::from(reader.offset_at(wall, zone)?) * 1000, reader.rest))
    }
}

impl<'a> Reader<'a> {
    fn field(&mut self, field: Field, count: usize, abuts: bool, century_start: i64) -> Option<()> {
        let width = self.rest.len();
        if !self.strict {
            self.rest = self.rest.trim_start_matches([' ', '\t']);
        }
        let blanks = width - self.rest.len();
        match field {
            Field::Number(number) => {
                let most = match number {
                    _ if !self.strict && abuts => count.saturating_sub(blanks),
                    _ if !self.strict => 9,
                    Number::Year if !abuts => 9,
                    Number::Year | Number::Fraction | Number::Weekday => count,
                    Number::DayOfYear => count.max(3),
                    _ => count.max(2),
                };
                let (mut value, digits) = self.digits(1..=most.min(9))?;
                if number == Number::Year && digits == 2 && (count == 2 || (count == 1 && !self.strict)) {
                    value = century_start + (value - century_start).rem_euclid(100);
                }
                self.set(number, value, digits)?;
            }
            Field::Era => _ = self.word(&["AD"])?,
            Field::MonthName => self.month = Some(self.word(&MONTHS)? as i64 + 1),
            Field::WeekdayName => _ = self.word(&WEEKDAYS)?,
            Field::HalfOfDay => self.afternoon = self.word(&["AM", "PM"])? == 1,
            Field::ZoneId => {
                self.zone = time_zone(self.take(|c| c.is_ascii_alphanumeric() || b"/_+-".contains(&c)));
                self.zone.as_ref()?;
            }
            Field::Offset { zero_as_z, .. } if (zero_as_z || self.strict) && self.eat("Z") => {
                self.offset = Some(0);
            }
            Field::Offset { zero_as_z: true, colon, minutes } => self.offset(Some(colon), Some(minutes))?,
            Field::Offset { .. } if self.strict => self.offset(None, None)?,
            _ if !self.strict && self.rest.starts_with(['+', '-']) => self.offset(Some(false), Some(true))?,
            _ => {
                let name = self.take(|c| c.is_ascii_alphabetic());
                if name == "GMT" && !self.strict && self.rest.starts_with(['+', '-']) {
                    self.offset(Some(true), Some(true))?;
                } else if self.strict {
                    let (_, hours, id) = ZONE_NAMES.iter().find(|(known, ..)| *known == name)?;
                    (self.zone, self.named_offset) = (time_zone(id), Some(hours * 3600));
                } else {
                    self.zone_name = Some(name);
                }
            }
        }
        Some(())
    }

    fn set(&mut self, number: Number, value: i64, digits: usize) -> Option<()> {
        let within = |range: RangeInclusive<i64>| (!self.strict || range.contains(&value)).then_some(value);
        match number {
            Number::Year => self.year = Some(value),
            Number::Month => self.month = Some(within(1..=12)?),
            Number::Day => self.day = Some(within(1..=31)?),
            Number::DayOfYear => self.day_of_year = Some(within(1..=366)?),
            Number::Weekday => _ = within(1..=7)?,
            Number::Hour0To23 => self.hour_of_day = Some(within(0..=23)?),
            Number::Hour1To24 => self.hour_of_day = Some(if within(1..=24)? == 24 { 0 } else { value }),
            Number::Hour0To11 => self.hour_of_half = within(0..=11)?,
            Number::Hour1To12 => self.hour_of_half = if within(1..=12)? == 12 { 0 } else { value },
            Number::Minute => self.minute = within(0..=59)?,
            Number::Second => self.second = within(0..=59)?,
            Number::Millis => self.millis = value,
            Number::Fraction => self.millis = value * 1000 / 10_i64.pow(digits as u32),
        }
        Some(())
    }

    fn take(&mut self, wanted: impl Fn(u8) -> bool) -> &'a str {
        let (taken, rest) = self.rest.split_at(self.rest.bytes().take_while(|byte| wanted(*byte)).count());
        self.rest = rest;
        taken
    }

    fn eat(&mut self, word: &str) -> bool {
        let found =
            self.rest.split_at_checked(word.len()).filter(|(start, _)| start.eq_ignore_ascii_case(word));
        found.map(|(_, rest)| self.rest = rest).is_some()
    }

    /// Finds one of `words`, whole or by its first three letters.
    fn word(&mut self, words: &[&str]) -> Option<usize> {
        words.iter().position(|word| self.eat(word) || self.eat(word.get(..3).unwrap_or(word)))
    }

    fn digits(&mut self, length: RangeInclusive<usize>) -> Option<(i64, usize)> {
        let digits = self.rest.bytes().take(*length.end()).take_while(u8::is_ascii_digit);
        let (value, count) =
            digits.fold((0, 0), |(value, count), digit| (value * 10 + i64::from(digit - b'0'), count + 1));
        self.rest = &self.rest[count..];
        length.contains(&count).then_some((value, count))
    }

    /// Reads `+08:00`. `None` leaves it to the text whether it has that part.
    fn offset(&mut self, colon: Option<bool>, minutes: Option<bool>) -> Option<()> {
        let sign = if self.eat("-") { -1 } else { self.eat("+").then_some(1)? };
        let (hours, _) = self.digits(if colon == Some(true) { 1..=2 } else { 2..=2 })?;
        let has_colon = colon != Some(false) && self.eat(":");
        let has_minutes = minutes.unwrap_or(has_colon || self.rest.starts_with(|c: char| c.is_ascii_digit()));
        let minutes = if has_minutes { self.digits(2..=2)?.0 } else { 0 };
        if hours > 23 || minutes > 59 || (colon == Some(true) && !has_colon) {
            return None;
        }
        self.offset = Some(sign * (hours * 3600 + minutes * 60) as i32);
        Some(())
    }

    /// The time that was read, as if it were in UTC.
    fn wall_millis(&self) -> Option<i64> {
        // Joda puts a date without a year in 2000, so that February 29 exists.
        let in_2000 = self.strict && self.month.or(self.day).or(self.day_of_year).is_some();
        let months =
            self.year.unwrap_or(if in_2000 { 2000 } else { 1970 }) * 12 + self.month.unwrap_or(1) - 1;
        let first =
            Date::new(months.div_euclid(12).try_into().ok()?, months.rem_euclid(12) as i8 + 1, 1).ok()?;
        let (day, last) = match (self.day, self.day_of_year) {
            (None, Some(day)) if self.month.is_none() => (day, first.days_in_year()),
            (day, _) => (day.unwrap_or(1), first.days_in_month().into()),
        };
        if self.strict && day > last.into() {
            return None;
        }
        let hour = self.hour_of_day.unwrap_or(self.hour_of_half + if self.afternoon { 12 } else { 0 });
        let start = Offset::UTC.to_timestamp(first.at(0, 0, 0, 0)).ok()?.as_millisecond();
        let minutes = ((day - 1) * 24 + hour) * 60 + self.minute;
        Some(start + (minutes * 60 + self.second) * 1000 + self.millis)
    }

    /// The seconds by which that time is ahead of UTC.
    fn offset_at(&self, wall_millis: i64, default: &TimeZone) -> Option<i32> {
        let zone = self.zone.as_ref().unwrap_or(default);
        let instant = Timestamp::from_millisecond(wall_millis).ok()?;
        if self.offset.is_some() {
            return self.offset;
        }
        if let Some(name) = self.zone_name {
            // `SimpleDateFormat` prefers the names of its own zone, so in Shanghai CST is not Chicago.
            let nearby = [0, -1, 1].into_iter().find_map(|half_years| {
                let instant = Timestamp::from_millisecond(wall_millis + half_years * 15_768_000_000).ok()?;
                let info = zone.to_offset_info(instant);
                info.abbreviation().eq_ignore_ascii_case(name).then(|| info.offset().seconds())
            });
            let known = ZONE_NAMES.iter().find(|(known, ..)| known.eq_ignore_ascii_case(name));
            return nearby.or(known.map(|(_, hours, _)| hours * 3600));
        }
        let offset = match zone.to_ambiguous_timestamp(Offset::UTC.to_datetime(instant)).offset() {
            AmbiguousOffset::Unambiguous { offset } => offset,
            _ if self.named_offset.is_some() => return self.named_offset,
            AmbiguousOffset::Gap { before, .. } => (!self.strict).then_some(before)?,
            AmbiguousOffset::Fold { before, .. } if self.strict => before,
            AmbiguousOffset::Fold { after, .. } => after,
        };
        Some(offset.seconds())
    }
}
