//! The column that the table is partitioned by, and the zone of its times.

use anyhow::Result;
use jiff::civil::Time;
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
const DAY_MILLIS: i64 = 86_400_000;

/// A column whose values in the sample are times.
struct Times {
    column: String,
    span_millis: i64,
    /// Whether some state a time of day and no offset.
    needs_zone: bool,
}

/// Adds `partitionBy` to a draft, with the keys that it needs.
pub fn choose(probe: &Probe<'_>, start: &Start, draft: &mut Draft) -> Result<()> {
    let is_container = draft.get("containerFormat").is_some();
    let of = |column: &str, needs_zone| Times { column: column.to_owned(), span_millis: 0, needs_zone };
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
        None => among_columns(probe, &probe.run(draft, start)?, draft),
    };
    // The columns of a layout are fixed, and there a header's is text.
    let has_open_columns = matches!(draft.get("format"), Some("json" | "logfmt"));
    let times = match times {
        None if is_container && has_open_columns => {
            let comment = "The column `container_time` says when the container wrote the line.";
            draft.set(Part::Sink, "headerColumns.container_time", "time", comment);
            of("container_time", false)
        }
        None => {
            draft.notes.push(
                "No column holds a date in a known spelling, so the table has no partitions.".to_owned(),
            );
            return Ok(());
        }
        Some(times) => times,
    };

    // A partition for each day of several decades would make files of a few rows.
    let period = match times.span_millis / DAY_MILLIS {
        ..100 => "day",
        100..3000 => "month",
        _ => "year",
    };
    let comment = "A query for a span of time reads only the files of that span.";
    draft.set(Part::Sink, "partitionBy", &format!("{period}({})", times.column), comment);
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

/// The likeliest column of times among those of the rows.
fn among_columns(probe: &Probe<'_>, tried: &Tried, draft: &mut Draft) -> Option<Times> {
    let stated =
        ["timeFormat", "timeUnit"].into_iter().filter_map(|key| Some((key, probe.frame.stated(key)?)));
    let reader = TimeReader::declare(&mut Settings::of(stated), TimeUse::Columns);
    let mut found = Vec::new();
    for (at, cell) in tried.rows().next()?.iter().enumerate() {
        let values = tried.rows().filter_map(|row| match serde_json::from_str(&row.get(at)?.json).ok()? {
            Value::Null => None,
            Value::String(text) => Some(text),
            other => Some(other.to_string()),
        });
        let values: Vec<_> = values.collect();
        let is_ambiguous = |text: &&String| {
            reader.read(text).is_none()
                && SheetTime::parse(text).is_some_and(|it| matches!(it.day, Day::Either { .. }))
        };
        if let Some(date) = values.iter().find(is_ambiguous) {
            draft.notes.push(format!(
                "The column {} stays text, since {} may have the day or the month first. To make it a time, say which, \
                 as in --set timeFormat=dd/MM/yyyy.",
                printable(&cell.column),
                printable(date)
            ));
        }
        // `partitionBy` could not name such a column.
        let can_be_named = !cell.column.contains(['.', ',', '(', ')', '`', '"', '#']);
        if can_be_named && values.len() * 2 > tried.rows().count() {
            found.extend(times(&cell.column, &values, &reader));
        }
    }
    found.into_iter().min_by_key(|times| rank(&times.column).unwrap_or(NAMES.len()))
}

fn rank(column: &str) -> Option<usize> {
    let plain = column.replace(|c: char| !c.is_alphanumeric(), "").to_lowercase();
    NAMES.iter().position(|name| *name == plain)
}

/// `None` unless all the values are times. A count is one only in a column that is named like a time.
fn times(column: &str, values: &[String], reader: &TimeReader) -> Option<Times> {
    let (mut first, mut last, mut needs_zone) = (i64::MAX, i64::MIN, false);
    for text in values {
        let millis = match reader.read(text)? {
            Moment::Count(..) => {
                rank(column)?;
                reader.millis(text).filter(|millis| PLAUSIBLE_MILLIS.contains(millis))?
            }
            Moment::Spelled(wall, offset) => {
                needs_zone |= offset.is_none() && wall.time() != Time::MIN;
                wall.duration_since(jiff::civil::date(1970, 1, 1).into()).as_millis() as i64
            }
            Moment::Patterned(millis) => millis,
        };
        (first, last) = (first.min(millis), last.max(millis));
    }
    Some(Times { column: column.to_owned(), span_millis: last.checked_sub(first)?, needs_zone })
}
