//! The options that choose among a channel's dead letters.

use std::ops::Range;
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser as NonEmpty;
use jiff::Timestamp;
use tailrace_core::settings::parse_duration;
use tailrace_runtime::dead_letters::DeadLetters;

/// A dead letter must meet every condition that is given. None may be empty, or a shell variable that is not set
/// would choose everything.
#[derive(clap::Args, Default, PartialEq)]
pub struct Selection {
    /// Only those with these numbers, such as 7 or 100-250
    #[arg(value_name = "NUMBER", value_parser = numbers)]
    numbers: Vec<Range<u64>>,
    /// Only those that this sink or its interceptors rejected
    #[arg(long, value_name = "NAME", value_parser = NonEmpty::new(), conflicts_with = "source")]
    sink: Option<String>,
    /// Only those that this source or its interceptors rejected
    #[arg(long, value_name = "NAME", value_parser = NonEmpty::new())]
    source: Option<String>,
    /// Only those that this interceptor rejected
    #[arg(long, value_name = "NAME", value_parser = NonEmpty::new())]
    interceptor: Option<String>,
    /// Only those whose reason contains this text
    #[arg(long, value_name = "TEXT", value_parser = NonEmpty::new())]
    reason: Option<String>,
    /// Only those rejected at this time or later, such as 2026-03-01T12:00:00Z, or 2h for two hours ago
    #[arg(long, value_name = "TIME", value_parser = unix_millis)]
    since: Option<i64>,
    /// Only those rejected before this time
    #[arg(long, value_name = "TIME", value_parser = unix_millis)]
    before: Option<i64>,
}

impl Selection {
    /// Whether it has no condition.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn has_numbers(&self) -> bool {
        !self.numbers.is_empty()
    }

    /// The parts of a run that are chosen, in order.
    pub fn parts(&self, letters: DeadLetters) -> impl Iterator<Item = DeadLetters> + use<> {
        let all = letters.numbers();
        let ranges = if !self.admits(&letters) {
            Vec::new()
        } else if self.has_numbers() {
            let touching = self.numbers.iter().filter(|range| range.start < all.end && all.start < range.end);
            merged(touching.cloned().collect())
        } else {
            vec![all]
        };
        ranges.into_iter().map(move |range| letters.part(range))
    }

    fn admits(&self, letters: &DeadLetters) -> bool {
        self.sink.as_deref().is_none_or(|name| letters.by.sink() == name)
            && self.source.as_deref().is_none_or(|name| letters.by.source() == name)
            && self.interceptor.as_deref().is_none_or(|name| letters.interceptor() == Some(name))
            && self.reason.as_deref().is_none_or(|text| letters.reason.contains(text))
            && self.since.is_none_or(|since| letters.unix_millis >= since)
            && self.before.is_none_or(|before| letters.unix_millis < before)
    }
}

/// The same numbers in ascending order, each once.
fn merged(mut ranges: Vec<Range<u64>>) -> Vec<Range<u64>> {
    ranges.sort_by_key(|range| range.start);
    let mut merged: Vec<Range<u64>> = Vec::new();
    for range in ranges {
        match merged.last_mut() {
            Some(last) if range.start <= last.end => last.end = last.end.max(range.end),
            _ => merged.push(range),
        }
    }
    merged
}

fn numbers(text: &str) -> Result<Range<u64>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.parse::<u64>(), last.parse::<u64>()) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..last.saturating_add(1)),
        _ => Err("write a number such as 7, or the first and the last such as 100-250"),
    }
}

fn unix_millis(text: &str) -> Result<i64, &'static str> {
    // A bare number could be a year, a Unix time or an age.
    let has_unit = text.ends_with(char::is_alphabetic);
    let age = parse_duration(text, Duration::from_secs(1)).ok().filter(|_| has_unit);
    let time = text.parse().ok().or_else(|| Timestamp::now().checked_sub(age?).ok());
    time.map(Timestamp::as_millisecond)
        .ok_or("write a time with its zone, such as 2026-03-01T12:00:00Z, or an age such as 90s, 15m or 2h")
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use tailrace_core::{Batch, ErrorKind};
    use tailrace_runtime::dead_letters::Rejecter;

    use super::*;

    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        selection: Selection,
    }

    /// Which of the letters 10 to 14 these options choose, or `None` if they are refused.
    fn chosen(options: &str) -> Option<Vec<u64>> {
        let letters = DeadLetters {
            first: 10,
            by: Rejecter::Sink("k".into()),
            reason: "interceptor \"mask\": no JSON".into(),
            kind: ErrorKind::BadInput,
            unix_millis: 60_000,
            batch: Batch::of([""; 5]),
        };
        let line = Line::try_parse_from(["list"].into_iter().chain(options.split(' '))).ok()?;
        Some(line.selection.parts(letters).flat_map(|part| part.numbers()).collect())
    }

    #[test]
    fn every_condition_must_hold() {
        let all = "--sink k --interceptor mask --reason JSON --since 1970-01-01T00:01:00Z --before 2h";
        assert_eq!(chosen(all), Some(vec![10, 11, 12, 13, 14]));
        assert_eq!(chosen("14-99 11 0-11 3"), Some(vec![10, 11, 14]));
        for other in
            ["--sink j", "--source k", "--interceptor ma", "--since 2h", "--before 1970-01-01T00:01:00Z"]
        {
            assert_eq!(chosen(&format!("12 {other}")), Some(Vec::new()), "{other}");
        }
        for wrong in ["--reason ", "9-3", "x", "--since 2026", "--since 2026-03-01"] {
            assert_eq!(chosen(wrong), None, "{wrong}");
        }
    }
}
