//! The column that the table is partitioned by, and the zone of its times.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::Timestamp;
use jiff::civil::{Date, Time};
use jiff::tz::TimeZone;
use serde_json::Value;
use tailrace_core::printable;
use tailrace_core::settings::Settings;
use tailrace_json::{Day, Moment, SheetTime, TimeReader, TimeUse};

use super::draft::{Draft, OwnTime, Part};
use super::probe::{Probe, Start, Tried};

/// The usual names of an event's own time, the likeliest first, in lower case and without signs.
const NAMES: [&str; 9] =
    ["timestamp", "time", "ts", "eventtime", "datetime", "date", "createdat", "created", "t"];
/// A number is taken for a time only in the years 2001 to 2099.
const PLAUSIBLE_MILLIS: std::ops::Range<i64> = 1_000_000_000_000..4_100_000_000_000;
/// In a nested object these say when that object was made, such as a customer, and not when the event happened.
const NOT_WHEN_NESTED: [&str; 2] = ["createdat", "created"];
/// `partitionBy` could not name a column with one of these.
const NOT_IN_A_NAME: [char; 7] = ['.', ',', '(', ')', '`', '"', '#'];

/// A column whose values in the sample are times.
struct Times {
    column: String,
    /// Whether some state a time of day and no offset.
    needs_zone: bool,
}

/// Adds `partitionBy` to a draft, with the keys that it needs.
pub fn choose(probe: &Probe<'_>, start: &Start, draft: &mut Draft) -> Result<()> {
    let is_container = draft.get("containerFormat").is_some();
    let of = |column: &str, needs_zone| Times { column: column.to_owned(), needs_zone };
    let is_stated = probe.frame.stated("logFormat").is_some();
    let times = match draft.own_time.filter(|_| !is_stated) {
        Some(own) => Some(of("time", own == OwnTime::WithoutOffset)),
        None if draft.get("format") == Some("event") && is_container => {
            draft.set(Part::Sink, "schema", "time timestamptz, stream string, body string", "");
            draft.set(
                Part::Sink,
                "headerColumns.time",
                "time",
                "The column `time` says when the container wrote the line.",
            );
            Some(of("time", false))
        }
        None if draft.get("format") == Some("event") => {
            draft.notes.push(
                "The lines have no time that is known, so the column timestamp says when each was loaded."
                    .to_owned(),
            );
            Some(of("timestamp", false))
        }
        None => among_columns(probe, &probe.run_unpartitioned(draft, start)?, draft),
    };
    // The columns of a layout are fixed, and there a header's is text.
    let has_open_columns = matches!(draft.get("format"), Some("json" | "logfmt"));
    let times = match times {
        None if is_container && has_open_columns => {
            let comment = "The column `container_time` says when the container wrote the line.";
            draft.set(Part::Sink, "headerColumns.container_time", "time", comment);
            of("container_time", false)
        }
        None if probe.frame.stated("partitionBy").is_some() => return Ok(()),
        None => {
            draft.notes.push(
                "No column holds a date in a known spelling, so the table has no partitions.".to_owned(),
            );
            return Ok(());
        }
        Some(times) => times,
    };

    let partition = |draft: &mut Draft, period: &str| {
        let comment = "A query for a span of time reads only the files of that span.";
        draft.set(Part::Sink, "partitionBy", &format!("{period}({})", times.column), comment);
    };
    partition(draft, "day");
    // A partition for each day of several years would make thousands of files of a few rows.
    match span_days(&probe.run(draft, start)?, &times.column, start) {
        ..100 => {}
        100..3000 => partition(draft, "month"),
        _ => partition(draft, "year"),
    }
    if times.needs_zone && probe.frame.stated("timeZone").is_none() {
        let zone = tailrace_java::default_zone(&probe.environment);
        let zone = zone.iana_name().unwrap_or("UTC");
        draft.set(
            Part::Sink,
            "timeZone",
            zone,
            "The times state no zone. Change this one if they were written in another.",
        );
        draft.notes.push(format!(
            "The times state no zone, and are read as {zone}. If that is wrong, change timeZone."
        ));
    }
    Ok(())
}

/// How many days the file's times span, as far as its start shows. `column` has the type of a time.
fn span_days(tried: &Tried, column: &str, start: &Start) -> i64 {
    let values =
        fields(tried).into_iter().find(|field| field.path.join(".") == column).unwrap_or_default().values;
    let days: Vec<Date> = values.iter().filter_map(|time| time.get(..10)?.parse().ok()).collect();
    let (Some(first), Some(last)) = (days.iter().min(), days.iter().max()) else { return 0 };
    let since_first = |day: Date| day.duration_since(*first).as_hours() / 24;
    let span = since_first(*last);
    // Only times in order go on rising after the sample, and a log that fills the sample in two days suits days.
    let falls = days.windows(2).filter(|pair| pair[0] > pair[1]).count();
    let is_slow_log = span > 2 && falls * 20 < days.len();
    let (true, Ok(file)) = (is_slow_log, start.path.metadata()) else { return span };

    let lines = tried.0.last().map_or(1, |fate| fate.line as usize);
    let sampled: usize = start.text.split_inclusive(|byte| *byte == b'\n').take(lines).map(<[u8]>::len).sum();
    let whole = file.len().max(start.text.len() as u64);
    let at_that_rate = (span as f64 * whole as f64 / sampled.max(1) as f64) as i64;
    let written = file.modified().ok().and_then(|time| Timestamp::try_from(time).ok());
    let until_written = written.map_or(i64::MAX, |time| since_first(TimeZone::UTC.to_datetime(time).date()));
    span.max(at_that_rate.min(until_written))
}

/// A column, or a field of a struct.
#[derive(Default)]
struct Field {
    path: Vec<String>,
    /// Those that are not null, as text.
    values: Vec<String>,
}

/// The fields that the rows have, in the order of their columns.
fn fields(tried: &Tried) -> Vec<Field> {
    let mut found = BTreeMap::<(usize, Vec<String>), Vec<String>>::new();
    for (at, cell) in tried.rows().flat_map(|row| row.iter().enumerate()) {
        let mut open =
            vec![(vec![cell.column.clone()], serde_json::from_str(&cell.json).unwrap_or_default())];
        while let Some((path, value)) = open.pop() {
            match value {
                Value::Object(members) if !cell.kind.contains("map<") => {
                    open.extend(members.into_iter().map(|(name, it)| ([&path[..], &[name]].concat(), it)));
                }
                Value::String(text) => found.entry((at, path)).or_default().push(text),
                Value::Null => {}
                other => found.entry((at, path)).or_default().push(other.to_string()),
            }
        }
    }
    found.into_iter().map(|((_, path), values)| Field { path, values }).collect()
}

/// The likeliest column of times among those of the rows.
fn among_columns(probe: &Probe<'_>, tried: &Tried, draft: &mut Draft) -> Option<Times> {
    let stated =
        ["timeFormat", "timeUnit"].into_iter().filter_map(|key| Some((key, probe.frame.stated(key)?)));
    let reader = TimeReader::declare(&mut Settings::of(stated), TimeUse::Columns);
    let (mut found, rows) = (Vec::new(), tried.rows().count());
    for field in fields(tried) {
        let is_ambiguous = |text: &&String| {
            reader.read(text).is_none()
                && SheetTime::parse(text).is_some_and(|it| matches!(it.day, Day::Either { .. }))
        };
        if let Some(date) = field.values.iter().find(is_ambiguous) {
            draft.notes.push(format!(
                "The column {} stays text, since {} may have the day or the month first. To make it a time, say which, \
                 as in --set timeFormat=dd/MM/yyyy.",
                printable(field.path.join(".")),
                printable(date)
            ));
        }
        let can_be_named = !field.path.iter().any(|name| name.contains(NOT_IN_A_NAME));
        if can_be_named
            && field.values.len() * 2 > rows
            && let Some(times) = times(&field, &reader)
        {
            let rank = rank(&field.path);
            found.push(((rank.is_none(), field.path.len(), rank), times));
        }
    }
    found.into_iter().min_by_key(|(order, _)| *order).map(|(_, times)| times)
}

/// The place of a field's name among the usual ones.
fn rank(path: &[String]) -> Option<usize> {
    let plain = path.last()?.replace(|c: char| !c.is_alphanumeric(), "").to_lowercase();
    if path.len() > 1 && NOT_WHEN_NESTED.contains(&plain.as_str()) {
        return None;
    }
    NAMES.iter().position(|name| *name == plain)
}

/// `None` unless all the values are times. A count is one only in a field that is named like a time.
fn times(field: &Field, reader: &TimeReader) -> Option<Times> {
    let mut needs_zone = false;
    for text in &field.values {
        match reader.read(text)? {
            Moment::Count(..) => {
                rank(&field.path)?;
                reader.millis(text).filter(|millis| PLAUSIBLE_MILLIS.contains(millis))?;
            }
            Moment::Spelled(wall, offset) => needs_zone |= offset.is_none() && wall.time() != Time::MIN,
            Moment::Patterned(_) => {}
        }
    }
    Some(Times { column: field.path.join("."), needs_zone })
}
