//! Date patterns of `SimpleDateFormat` and of Joda-Time, with English names and the Gregorian calendar.
//!
//! The two share most letters and differ in temper. `SimpleDateFormat` rolls the 32nd of a month into
//! the next and ignores what follows the date; Joda refuses both.

mod format;
mod parse;
#[cfg(test)]
mod tests;

use jiff::Timestamp;
use jiff::tz::Offset;

/// The English names of the months.
pub const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
/// The English names of the days, from Monday on.
pub const WEEKDAYS: [&str; 7] =
    ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];

/// A date pattern such as `yyyy-MM-dd HH:mm:ss`.
#[derive(Debug, Clone)]
pub struct DatePattern {
    tokens: Vec<Token>,
    dialect: Dialect,
    /// The first of the hundred years that two digits can mean.
    century_start: i64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Dialect {
    Simple,
    Joda,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Token {
    Literal(char),
    /// A field, and how often its letter is repeated.
    Field(Field, usize),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Field {
    Number(Number),
    Era,
    MonthName,
    WeekdayName,
    HalfOfDay,
    ZoneName,
    ZoneId,
    /// `zero_as_z` writes `Z` for UTC.
    Offset {
        colon: bool,
        minutes: bool,
        zero_as_z: bool,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Number {
    Year,
    Month,
    Day,
    DayOfYear,
    Weekday,
    Hour0To23,
    Hour1To24,
    Hour0To11,
    Hour1To12,
    Minute,
    Second,
    Millis,
    Fraction,
}

impl DatePattern {
    /// A pattern of `java.text.SimpleDateFormat`. The error completes "KEY is VALUE, but ".
    pub fn simple(pattern: &str) -> Result<Self, String> {
        Self::new(pattern, Dialect::Simple)
    }

    /// A pattern of Joda's `DateTimeFormat`. The error completes "KEY is VALUE, but ".
    pub fn joda(pattern: &str) -> Result<Self, String> {
        Self::new(pattern, Dialect::Joda)
    }

    fn new(pattern: &str, dialect: Dialect) -> Result<Self, String> {
        let (mut tokens, mut quoted) = (Vec::new(), false);
        let mut chars = pattern.chars().peekable();
        while let Some(c) = chars.next() {
            if c == '\'' && chars.next_if_eq(&c).is_none() {
                quoted = !quoted;
            } else if quoted || !c.is_ascii_alphabetic() {
                tokens.push(Token::Literal(c));
            } else {
                let count = 1 + std::iter::from_fn(|| chars.next_if_eq(&c)).count();
                tokens.push(Token::Field(field(c, count, dialect)?, count));
            }
        }
        if quoted && dialect == Dialect::Simple {
            return Err("a ' in it is not closed".to_owned());
        }
        let century_start = i64::from(Offset::UTC.to_datetime(Timestamp::now()).year()) - 80;
        Ok(Self { tokens, dialect, century_start })
    }
}

fn field(letter: char, count: usize, dialect: Dialect) -> Result<Field, String> {
    use Dialect::{Joda, Simple};
    Ok(Field::Number(match (letter, dialect) {
        ('y', _) | ('Y', Joda) => Number::Year,
        ('M', _) | ('L', Simple) if count < 3 => Number::Month,
        ('d', _) => Number::Day,
        ('D', _) => Number::DayOfYear,
        ('u', Simple) | ('e', Joda) => Number::Weekday,
        ('H', _) => Number::Hour0To23,
        ('k', _) => Number::Hour1To24,
        ('K', _) => Number::Hour0To11,
        ('h', _) => Number::Hour1To12,
        ('m', _) => Number::Minute,
        ('s', _) => Number::Second,
        ('S', Simple) => Number::Millis,
        ('S', Joda) => Number::Fraction,
        ('M', _) | ('L', Simple) => return Ok(Field::MonthName),
        ('G', _) => return Ok(Field::Era),
        ('E', _) => return Ok(Field::WeekdayName),
        ('a', _) => return Ok(Field::HalfOfDay),
        ('z', _) => return Ok(Field::ZoneName),
        ('Z', Joda) if count > 2 => return Ok(Field::ZoneId),
        ('Z', _) => {
            let colon = dialect == Joda && count == 2;
            return Ok(Field::Offset { colon, minutes: true, zero_as_z: false });
        }
        ('X', Simple) if count < 4 => {
            return Ok(Field::Offset { colon: count == 3, minutes: count > 1, zero_as_z: true });
        }
        ('w', _) | ('Y' | 'W' | 'F', Simple) | ('x' | 'C', Joda) => {
            return Err(format!(
                "{letter} counts by weeks or centuries, which is not supported; the year is y"
            ));
        }
        _ => return Err(format!("{letter} is not a date field; put text in single quotes, as in 'T'")),
    }))
}
