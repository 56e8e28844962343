//! Dates and times as spreadsheets spell them, such as `31.12.2026` and `12/31/2026 1:05 PM`.

use jiff::civil::{Date, Time};
use jiff::fmt::strtime;
use jiff::tz::Offset;
use tailrace_java::MONTHS;

/// Beyond these years, three numbers are more likely a version, such as `6.1.7601`.
const YEARS: std::ops::RangeInclusive<i16> = 1800..=2299;
/// What stands for "no end" in many tables.
const LAST_YEAR: i16 = 9999;
const CLOCKS: [&str; 4] = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p"];

/// A date whose year has four digits, and perhaps a time of day.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SheetTime {
    /// The date.
    pub day: Day,
    /// The time of day, if it states one.
    pub time: Option<Time>,
    /// The offset, if it states one.
    pub offset: Option<Offset>,
}

/// What a date's spelling says.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Day {
    /// The order of day and month is not in question: `2026/12/31`, `31.12.2026`, `31 Dec 2026`, `04/04/2026`.
    Plain(Date),
    /// It is a date only with the day first: `31/12/2026`.
    DayFirst(Date),
    /// It is a date only with the month first: `12/31/2026`.
    MonthFirst(Date),
    /// It may be either of two dates: `03/04/2026`.
    Either {
        /// The date if the day comes first.
        day_first: Date,
        /// The date if the month does.
        month_first: Date,
    },
}

impl Day {
    /// The date, unless it may be either of two.
    pub fn certain(self) -> Option<Date> {
        match self {
            Self::Plain(date) | Self::DayFirst(date) | Self::MonthFirst(date) => Some(date),
            Self::Either { .. } => None,
        }
    }
}

impl SheetTime {
    /// Reads the whole of `text`.
    pub fn parse(text: &str) -> Option<Self> {
        let (first, rest) = part(text)?;
        let (mark, rest) = gap(rest)?;
        let (second, rest) = part(rest)?;
        let (next_mark, rest) = gap(rest)?;
        let (third, rest) = part(rest)?;
        let day = match (month_named(first), month_named(second), mark) {
            (Some(month), ..) => Day::Plain(date(third, month, second)?),
            (_, Some(month), _) => Day::Plain(date(third, month, first)?),
            _ if mark != next_mark => return None,
            (.., "/") if first.len() == 4 => Day::Plain(date(first, small(second)?, third)?),
            // Nobody writes the month first with dots.
            (.., "." | ". ") => Day::Plain(date(third, small(second)?, first)?),
            (.., "/" | "-") => {
                match (date(third, small(second)?, first), date(third, small(first)?, second)) {
                    (Some(one), Some(other)) if one == other => Day::Plain(one),
                    (Some(day_first), Some(month_first)) => Day::Either { day_first, month_first },
                    (Some(date), None) => Day::DayFirst(date),
                    (None, date) => Day::MonthFirst(date?),
                }
            }
            _ => return None,
        };
        if rest.is_empty() {
            return Some(Self { day, time: None, offset: None });
        }
        let (time, offset) = clock(rest.strip_prefix([' ', ',', 'T'])?.trim_start())?;
        Some(Self { day, time: Some(time), offset })
    }
}

/// The run of digits or of letters that `text` starts with, and the rest.
fn part(text: &str) -> Option<(&str, &str)> {
    let is_number = text.as_bytes().first()?.is_ascii_digit();
    let belongs = |byte: &u8| if is_number { byte.is_ascii_digit() } else { byte.is_ascii_alphabetic() };
    let length = text.bytes().take_while(belongs).count();
    (length > 0).then(|| text.split_at(length))
}

/// What separates two parts, and the rest.
fn gap(text: &str) -> Option<(&str, &str)> {
    let length = text.bytes().take_while(|byte| b"/.-, ".contains(byte)).count();
    (1..=2).contains(&length).then(|| text.split_at(length))
}

fn month_named(word: &str) -> Option<i8> {
    let is_named = |name: &&str| name.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
    MONTHS.iter().position(is_named).filter(|_| word.len() >= 3).map(|index| index as i8 + 1)
}

fn small(digits: &str) -> Option<i8> {
    digits.parse().ok().filter(|_| digits.len() <= 2)
}

fn date(year: &str, month: i8, day: &str) -> Option<Date> {
    let year = year.parse().ok().filter(|year| YEARS.contains(year) || *year == LAST_YEAR)?;
    Date::new(year, month, small(day)?).ok()
}

fn clock(text: &str) -> Option<(Time, Option<Offset>)> {
    let (time, offset) = match (text.strip_suffix('Z').or(text.strip_suffix("UTC")), text.find(['+', '-'])) {
        (Some(time), _) => (time, Some(Offset::UTC)),
        (None, Some(sign)) => {
            let offset = ["%:z", "%z"].iter().find_map(|form| strtime::parse(form, &text[sign..]).ok())?;
            (&text[..sign], offset.offset())
        }
        (None, None) => (text, None),
    };
    // Newer locales put a narrow no-break space before AM and PM.
    let time = time.trim_end().replace('\u{202f}', " ");
    Some((CLOCKS.iter().find_map(|form| Time::strptime(form, &time).ok())?, offset))
}

#[cfg(test)]
mod tests {
    use jiff::civil::{date, time};

    use super::*;

    #[test]
    fn a_date_says_what_it_shows_of_its_order() {
        let last = date(2026, 12, 31);
        let either = Day::Either { day_first: date(2026, 4, 3), month_first: date(2026, 3, 4) };
        for (day, spellings) in [
            (Some(Day::Plain(last)), &["31.12.2026", "2026/12/31", "31-DEC-2026", "December 31, 2026"][..]),
            (Some(Day::Plain(date(2026, 4, 4))), &["4/4/2026", "4. 4. 2026"]),
            (Some(Day::DayFirst(last)), &["31/12/2026", "31-12-2026"]),
            (Some(Day::MonthFirst(last)), &["12/31/2026"]),
            (Some(either), &["03/04/2026", "3/4/2026 1:05"]),
            (None, &["6.1.7601", "12/31/26", "31/31/2026", "12.31.2026", "1/2-2026", "31.12.2026 INFO", ""]),
        ] {
            for text in spellings {
                assert_eq!(SheetTime::parse(text).map(|it| it.day), day, "{text}");
            }
        }
    }

    #[test]
    fn a_time_of_day_keeps_its_half_its_fraction_and_its_offset() {
        for (text, expected, hours) in [
            ("1:05 PM", time(13, 5, 0, 0), None),
            ("12:05:09\u{202f}am", time(0, 5, 9, 0), None),
            ("13:05:09.25Z", time(13, 5, 9, 250_000_000), Some(0)),
            ("1:05:00 PM -08:00", time(13, 5, 0, 0), Some(-8)),
            ("9:05+0100", time(9, 5, 0, 0), Some(1)),
        ] {
            let read = SheetTime::parse(&format!("12/31/2026 {text}")).unwrap();
            assert_eq!((read.time, read.offset), (Some(expected), hours.map(jiff::tz::offset)), "{text}");
        }
    }
}
