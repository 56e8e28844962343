//! Writing a time.

use std::fmt::Write;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use super::{DatePattern, Field, MONTHS, Number, Token, WEEKDAYS};

impl DatePattern {
    /// The text for milliseconds since 1970, unless they lie beyond the year 9999.
    pub fn format(&self, millis: i64, zone: &TimeZone) -> Option<String> {
        let instant = Timestamp::from_millisecond(millis).ok()?;
        let info = zone.to_offset_info(instant);
        let (time, offset) = (info.offset().to_datetime(instant), info.offset().seconds() / 60);
        let mut out = String::new();
        for token in &self.tokens {
            let (field, count) = match *token {
                Token::Literal(c) => {
                    out.push(c);
                    continue;
                }
                Token::Field(field, count) => (field, count),
            };
            let name = |full: &'static str| if count < 4 { &full[..3] } else { full };
            match field {
                Field::Number(Number::Year) if count == 2 => write!(out, "{:02}", time.year() % 100).ok()?,
                Field::Number(Number::Fraction) => {
                    write!(out, "{:0<count$.count$}", format!("{:03}", time.millisecond())).ok()?;
                }
                Field::Number(number) => write!(out, "{:0count$}", value(number, time)).ok()?,
                Field::Era => out.push_str(if time.year() > 0 { "AD" } else { "BC" }),
                Field::MonthName => out.push_str(name(MONTHS[time.month() as usize - 1])),
                Field::WeekdayName => {
                    out.push_str(name(WEEKDAYS[time.weekday().to_monday_zero_offset() as usize]))
                }
                Field::HalfOfDay => out.push_str(if time.hour() < 12 { "AM" } else { "PM" }),
                Field::ZoneName => out.push_str(info.abbreviation()),
                Field::ZoneId => out.push_str(zone.iana_name().unwrap_or(info.abbreviation())),
                Field::Offset { zero_as_z: true, .. } if offset == 0 => out.push('Z'),
                Field::Offset { colon, minutes, .. } => {
                    write!(out, "{}{:02}", if offset < 0 { '-' } else { '+' }, offset.abs() / 60).ok()?;
                    if minutes {
                        write!(out, "{}{:02}", if colon { ":" } else { "" }, offset.abs() % 60).ok()?;
                    }
                }
            }
        }
        Some(out)
    }
}

fn value(number: Number, time: DateTime) -> i16 {
    let hour = i16::from(time.hour());
    match number {
        Number::Year => time.year(),
        Number::Month => time.month().into(),
        Number::Day => time.day().into(),
        Number::DayOfYear => time.day_of_year(),
        Number::Weekday => time.weekday().to_monday_one_offset().into(),
        Number::Hour0To23 => hour,
        Number::Hour1To24 => (hour + 23) % 24 + 1,
        Number::Hour0To11 => hour % 12,
        Number::Hour1To12 => (hour + 11) % 12 + 1,
        Number::Minute => time.minute().into(),
        Number::Second => time.second().into(),
        Number::Millis | Number::Fraction => time.millisecond(),
    }
}
