//! Flume's `%` escapes in paths and names.
//!
//! Calendar work costs far more than an event may, so each run of text and time escapes is rendered
//! once for the span of time in which it cannot change: a day for `%Y%m%d`, an hour with `%H`.

use std::fmt::Write;
use std::ops::Range;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::{AmbiguousOffset, TimeZone};
use tailrace_core::{ErrorKind, Event, Reason, printable};

use crate::local_host;

/// Each time escape, its `strftime` form, and for how many seconds it stays the same.
const TIME_ESCAPES: [(char, &str, i64); 22] = [
    ('Y', "%Y", DAY),
    ('y', "%y", DAY),
    ('m', "%m", DAY),
    ('n', "%-m", DAY),
    ('b', "%b", DAY),
    ('B', "%B", DAY),
    ('d', "%d", DAY),
    ('e', "%-d", DAY),
    ('j', "%j", DAY),
    ('a', "%a", DAY),
    ('A', "%A", DAY),
    ('D', "%m/%d/%y", DAY),
    ('z', "%z", DAY),
    ('H', "%H", 3600),
    ('k', "%-H", 3600),
    ('I', "%I", 3600),
    ('l', "%-I", 3600),
    ('p', "%p", 3600),
    ('M', "%M", 60),
    ('S', "%S", 1),
    ('s', "%s", 1),
    ('c', "%a %b %-d %H:%M:%S %Y", 1),
];
const DAY: i64 = 86_400;

/// A text with escapes, parsed. Each user keeps its own clone, since it caches.
#[derive(Debug, Clone)]
pub struct Escapes {
    parts: Vec<Part>,
    prefix: String,
    unknown: Vec<char>,
    zone: TimeZone,
    rounding: Option<Rounding>,
    /// How long the finest time escape stays the same, if there is one.
    step_seconds: Option<i64>,
    /// The milliseconds for which every [`Part::Time`] is up to date.
    cached: Range<i64>,
}

#[derive(Debug, Clone)]
enum Part {
    Text(String),
    Time { format: String, rendered: String },
    Millis,
    Header(String),
    Host(fn() -> &'static str),
}

/// Rounds time down to a multiple of `value` within the next larger unit, as `hdfs.round` does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Rounding {
    /// The field that is rounded. Smaller ones become zero.
    pub unit: RoundUnit,
    /// From 1 to 60, or to 24 for hours.
    pub value: u8,
}

/// The field that [`Rounding`] floors.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RoundUnit {
    /// Seconds within the minute.
    Second = 1,
    /// Minutes within the hour.
    Minute = 60,
    /// Hours within the day.
    Hour = 3600,
}

/// Why an event's escapes have no value. The text suits a dead letter.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum EscapeError {
    /// The event has no `timestamp` header.
    #[error("the event has no timestamp header; add a timestamp interceptor or set useLocalTimeStamp")]
    NoTimestamp,
    /// The header is not a time. This holds its start, printable.
    #[error("the timestamp header \"{0}\" is not a time in milliseconds since 1970")]
    BadTimestamp(String),
    /// The caller refused a header's value, for this reason.
    #[error("{0}")]
    Refused(String),
}

impl From<EscapeError> for Reason {
    fn from(error: EscapeError) -> Self {
        match error {
            EscapeError::Refused(why) => why.into(),
            EscapeError::NoTimestamp | EscapeError::BadTimestamp(_) => ErrorKind::Timestamp.reason(error),
        }
    }
}

impl Escapes {
    /// Reads a text. The error completes "KEY is VALUE, but ". Times are in UTC until [`Self::at`].
    pub fn parse(text: &str) -> Result<Self, String> {
        let (parts, prefix, unknown) = Default::default();
        let zone = TimeZone::UTC;
        let mut escapes =
            Self { parts, prefix, unknown, zone, rounding: None, step_seconds: None, cached: 0..0 };
        let mut rest = text;
        while let Some((before, after)) = rest.split_once('%') {
            escapes.push_text(before);
            rest = escapes.push_escape(after)?;
        }
        escapes.push_text(rest);
        Ok(escapes)
    }

    /// Sets the zone and the rounding of time escapes.
    #[must_use]
    pub fn at(self, zone: TimeZone, rounding: Option<Rounding>) -> Self {
        Self { zone, rounding, cached: 0..0, ..self }
    }

    /// Leaves out the `%[…]` escapes, so that expanding asks no DNS.
    #[must_use]
    pub fn without_host(mut self) -> Self {
        self.parts.retain(|part| !matches!(part, Part::Host(_)));
        self
    }

    /// The text before the first escape, with which every expansion starts.
    pub fn literal_prefix(&self) -> &str {
        &self.prefix
    }

    /// The names in `%{name}` escapes. See also [`Self::needs_time`].
    pub fn headers(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().filter_map(|part| if let Part::Header(name) = part { Some(&**name) } else { None })
    }

    /// Whether it reads the `timestamp` header, or the time given in its place.
    pub fn needs_time(&self) -> bool {
        self.parts.iter().any(|part| matches!(part, Part::Time { .. } | Part::Millis))
    }

    /// Letters after a `%` that mean nothing. They expand to nothing, which deserves a warning.
    pub fn unknown_escapes(&self) -> &[char] {
        &self.unknown
    }

    /// Appends the expansion for an event to `out`. `local_millis`, if given, stands in for the `timestamp`
    /// header. `put_header` gets each header's name and value (empty if absent), and either appends the
    /// value in a form that is safe or says why not.
    pub fn expand(
        &mut self,
        event: Event<'_>,
        local_millis: Option<i64>,
        out: &mut String,
        mut put_header: impl FnMut(&str, &str, &mut String) -> Result<(), String>,
    ) -> Result<(), EscapeError> {
        let millis = match local_millis {
            Some(millis) => millis,
            None if self.needs_time() => {
                let text = event.header("timestamp").ok_or(EscapeError::NoTimestamp)?;
                text.parse().map_err(|_| {
                    EscapeError::BadTimestamp(printable(&text[..text.floor_char_boundary(40)]))
                })?
            }
            None => 0,
        };
        if let Some(step) = self.step_seconds
            && !self.cached.contains(&millis)
        {
            self.render(millis, step).map_err(|_| EscapeError::BadTimestamp(millis.to_string()))?;
        }
        for part in &self.parts {
            match part {
                Part::Text(text) | Part::Time { rendered: text, .. } => out.push_str(text),
                Part::Millis => _ = write!(out, "{millis}"),
                Part::Host(name) => out.push_str(name()),
                Part::Header(name) => {
                    put_header(name, &event.header(name).unwrap_or_default(), out)
                        .map_err(EscapeError::Refused)?;
                }
            }
        }
        Ok(())
    }

    fn render(&mut self, millis: i64, step: i64) -> Result<(), jiff::Error> {
        self.cached = 0..0;
        let second = millis.div_euclid(1000);
        let offset_at = |second| Timestamp::from_second(second).map(|time| self.zone.to_offset(time));
        let offset = offset_at(second)?;
        let local = second + i64::from(offset.seconds());
        let (mut shown, mut step) = (Timestamp::from_second(second)?, step);
        if let Some(Rounding { unit, value }) = self.rounding {
            let larger = if unit == RoundUnit::Hour { DAY } else { unit as i64 * 60 };
            let excess = local.rem_euclid(larger) % (unit as i64 * i64::from(value.max(1)));
            // It is the wall clock that is rounded.
            let wall = offset.to_datetime(Timestamp::from_second(second - excess)?);
            shown = self.period_start(wall, shown)?;
            step = step.max(unit as i64);
        }
        let start = second - local.rem_euclid(step);
        let steady = offset_at(start)? == offset && offset_at(start + step - 1)? == offset;
        let span = if steady { start..start + step } else { second..second + 1 };
        let offset = self.zone.to_offset(shown);
        let mut time = jiff::fmt::strtime::BrokenDownTime::from(offset.to_datetime(shown));
        time.set_offset(Some(offset));
        time.set_timestamp(Some(shown));
        for part in &mut self.parts {
            if let Part::Time { format, rendered } = part {
                rendered.clear();
                time.format(&*format, rendered)?;
            }
        }
        self.cached = span.start * 1000..span.end * 1000;
        Ok(())
    }

    /// When the period began that holds `instant` and starts at `wall` by the clock. Java's answer can lie
    /// after `instant`, which files the first of two equal hours under the second.
    fn period_start(&self, wall: DateTime, instant: Timestamp) -> Result<Timestamp, jiff::Error> {
        match self.zone.to_ambiguous_timestamp(wall).offset() {
            AmbiguousOffset::Unambiguous { offset } => offset.to_timestamp(wall),
            AmbiguousOffset::Fold { before, after } => {
                let second_time = after.to_timestamp(wall)?;
                if second_time <= instant { Ok(second_time) } else { before.to_timestamp(wall) }
            }
            // The clocks skipped that time, so the period began when they jumped.
            AmbiguousOffset::Gap { after, .. } => {
                let jump = self.zone.following(after.to_timestamp(wall)?).next();
                Ok(jump.map_or(instant, |jump| jump.timestamp()))
            }
        }
    }

    fn push_text(&mut self, text: &str) {
        match self.parts.last_mut() {
            Some(Part::Text(last)) => last.push_str(text),
            Some(Part::Time { format, .. }) => format.push_str(&text.replace('%', "%%")),
            _ => self.parts.push(Part::Text(text.to_owned())),
        }
        if self.parts.len() == 1 {
            self.prefix.push_str(text);
        }
    }

    /// Adds the escape that `text` starts with, after its `%`, and returns what follows it.
    fn push_escape<'a>(&mut self, text: &'a str) -> Result<&'a str, String> {
        let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let enclosed = |open, close, extra: &str| {
            let (name, rest) = text.strip_prefix(open)?.split_once(close)?;
            (!name.is_empty() && name.chars().all(|c| is_word(c) || extra.contains(c)))
                .then_some((name, rest))
        };
        if let Some((name, rest)) = enclosed('{', '}', ".-") {
            self.parts.push(Part::Header(name.to_owned()));
            return Ok(rest);
        }
        if let Some((name, rest)) = enclosed('[', ']', "") {
            self.parts.push(Part::Host(match name.to_ascii_lowercase().as_str() {
                "localhost" => || &local_host().name,
                "ip" => || local_host().address.as_ref().unwrap_or(&local_host().name),
                "fqdn" => || &local_host().canonical_name,
                _ => return Err(format!("%[{name}] is not one of %[localhost], %[IP] and %[FQDN]")),
            }));
            return Ok(rest);
        }
        let Some(letter) = text.chars().next().filter(|c| is_word(*c)) else {
            self.push_text("%");
            return Ok(text.strip_prefix('%').unwrap_or(text));
        };
        match TIME_ESCAPES.iter().find(|(known, ..)| *known == letter) {
            Some(&(_, form, step)) => {
                self.step_seconds = Some(self.step_seconds.unwrap_or(DAY).min(step));
                match self.parts.last_mut() {
                    Some(Part::Time { format, .. }) => format.push_str(form),
                    _ => self.parts.push(Part::Time { format: form.to_owned(), rendered: String::new() }),
                }
            }
            None if letter == 't' => self.parts.push(Part::Millis),
            None => self.unknown.push(letter),
        }
        Ok(&text[1..])
    }
}

#[cfg(test)]
mod tests {
    use tailrace_core::Batch;

    use super::*;
    use crate::time_zone;

    fn expand(escapes: &mut Escapes, timestamp: &str) -> Result<String, EscapeError> {
        let batch = Batch::of(["x"]).with_header("timestamp", timestamp).with_header("a.b", "v");
        let mut out = String::new();
        let put =
            |_: &str, value: &str, out: &mut String| write!(out, "<{value}>").map_err(|_| String::new());
        escapes.expand(batch.get(0).unwrap(), None, &mut out, put).map(|()| out)
    }

    #[test]
    fn expands_each_kind() {
        let escapes = Escapes::parse("/1%%/%Y%m%d %k%% %c %z %s %t %{a.b}%{no}%q%{ }%").unwrap();
        let mut escapes = escapes.at(time_zone("GMT+8").unwrap(), None);
        assert_eq!(
            expand(&mut escapes, "1709773501007").unwrap(),
            "/1%/20240307 9% Thu Mar 7 09:05:01 2024 +0800 1709773501 1709773501007 <v><>%{ }%"
        );
        assert_eq!((escapes.literal_prefix(), escapes.unknown_escapes()), ("/1%/", &['q'][..]));
        assert_eq!(escapes.headers().collect::<Vec<_>>(), ["a.b", "no"]);
        for bad in ["soon", "9223372036854775807", "-9223372036854775808"] {
            assert_eq!(expand(&mut escapes, bad), Err(EscapeError::BadTimestamp(bad.into())));
        }
    }

    #[test]
    fn rounding_keeps_the_two_runs_of_a_repeated_hour_apart() {
        let rounded = |unit, value, millis: i64| {
            let zone = time_zone("Europe/Berlin").unwrap();
            let mut escapes = Escapes::parse("%H%M%z %s").unwrap().at(zone, Some(Rounding { unit, value }));
            expand(&mut escapes, &millis.to_string()).unwrap()
        };
        // 02:40 on 25 October 2026, in summer time and then in winter time.
        let (summer, winter) = (1_792_888_800_000, 1_792_892_400_000);
        assert_eq!(rounded(RoundUnit::Minute, 30, summer), "0230+0200 1792888200");
        assert_eq!(rounded(RoundUnit::Minute, 30, winter), "0230+0100 1792891800");
        assert_eq!(rounded(RoundUnit::Hour, 1, summer), "0200+0200 1792886400");
        assert_eq!(rounded(RoundUnit::Hour, 24, winter), "0000+0200 1792879200");
    }

    #[test]
    fn rounding_stays_on_the_events_side_of_a_clock_change() {
        use RoundUnit::{Hour, Minute, Second};
        for (zone, time, unit, value, expected) in [
            ("Europe/Berlin", "2026-10-25T02:40+02:00", Minute, 30, "02:30+0200"),
            ("Europe/Berlin", "2026-10-25T02:40+01:00", Minute, 30, "02:30+0100"),
            ("Europe/Berlin", "2026-10-25T02:40+02:00", Second, 1, "02:40+0200"),
            ("Europe/Berlin", "2026-10-25T02:40+02:00", Hour, 2, "02:00+0200"),
            ("Europe/Berlin", "2026-10-25T03:10+01:00", Hour, 2, "02:00+0100"),
            ("Europe/Berlin", "2026-10-25T14:00+01:00", Hour, 24, "00:00+0200"),
            ("Europe/Berlin", "2026-03-29T03:10+02:00", Hour, 2, "03:00+0200"),
            ("America/Havana", "2026-11-01T00:20-04:00", Hour, 24, "00:00-0400"),
            ("Australia/Lord_Howe", "2026-10-04T02:35+11:00", Minute, 20, "02:30+1100"),
            ("Pacific/Chatham", "2026-09-27T03:50+13:45", Hour, 1, "03:45+1345"),
        ] {
            let escapes = Escapes::parse("%H:%M%z").unwrap();
            let mut escapes = escapes.at(time_zone(zone).unwrap(), Some(Rounding { unit, value }));
            let millis = time.parse::<Timestamp>().unwrap().as_millisecond();
            assert_eq!(expand(&mut escapes, &millis.to_string()).unwrap(), expected, "{zone} {time}");
        }
    }

    #[test]
    fn the_cache_changes_nothing_across_a_clock_change() {
        let units = [RoundUnit::Second, RoundUnit::Minute, RoundUnit::Hour];
        for rounding in units.map(|unit| Some(Rounding { unit, value: 7 })).into_iter().chain([None]) {
            for text in ["%d%z", "%d %H", "%H%M", "%s"] {
                let fresh =
                    Escapes::parse(text).unwrap().at(time_zone("Australia/Lord_Howe").unwrap(), rounding);
                let mut used = fresh.clone();
                for step in 0..600 {
                    let time = (1_712_400_000_000_i64 + step * 171_003).to_string();
                    assert_eq!(expand(&mut used, &time), expand(&mut fresh.clone(), &time), "{text} {time}");
                }
            }
        }
    }
}
