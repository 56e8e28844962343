//! One field that `json_header` and a table's column would read as two different times.
//!
//! For a time without an offset, the interceptor takes the host's zone by default and a sink of rows takes UTC.

use jiff::{SignedDuration, Timestamp};
use tailrace_core::plan::{AgentPlan, SinkNode};
use tailrace_core::settings::{Entry, Problem, Settings, Severity};
use tailrace_java::{TimeZone, default_zone, time_zone};

use crate::flows::{Route, route};
use crate::planner::Entries;

/// The time field of a `json_header`, which may hold times without an offset.
pub struct TimeField {
    /// Where the interceptor is: `sources.NAME` or `sinks.NAME`.
    owner: String,
    interceptor: String,
    field: Entry,
    /// Without a format the field is most likely a number, which no zone changes.
    has_format: bool,
    zone: Option<String>,
}

/// The time fields among an agent's keys.
pub fn time_fields(entries: &Entries) -> Vec<TimeField> {
    let time_field = |(key, field): (&String, &Entry)| {
        let prefix = key.strip_suffix(".timeField")?;
        let (owner, interceptor) = prefix.split_once(".interceptors.")?;
        let value = |key: &str| entries.get(&format!("{prefix}.{key}")).map(|entry| entry.value.as_str());
        let has_offsets = value("timeUnit").is_some() || value("timeFormat").is_some_and(reads_offset);
        (value("type")?.eq_ignore_ascii_case("json_header") && !has_offsets).then(|| TimeField {
            owner: owner.to_owned(),
            interceptor: interceptor.to_owned(),
            field: field.clone(),
            has_format: value("timeFormat").is_some(),
            zone: value("timeZone").map(str::to_owned),
        })
    };
    entries.iter().filter_map(time_field).collect()
}

/// Whether a SimpleDateFormat pattern has a zone outside its quoted text.
fn reads_offset(pattern: &str) -> bool {
    pattern.split('\'').step_by(2).any(|letters| letters.contains(['X', 'Z', 'z']))
}

/// Reports each of the `fields` that reaches this sink and is read there in another zone, because of a default.
pub fn of_sink(name: &str, sink: &SinkNode, plan: &AgentPlan, fields: &[TimeField], settings: &mut Settings) {
    let value = |key: &str| settings.entries.get(key).map(|entry| entry.value.as_str());
    let writes_rows = settings.declarations.iter().any(|key| key.name == "roundTimes");
    if !writes_rows || !value("format").is_some_and(|format| format.eq_ignore_ascii_case("json")) {
        return;
    }
    let mut problems = Vec::new();
    for time in fields.iter().filter(|time| reaches(time, name, sink, plan)) {
        let (field, theirs, ours) = (&time.field.value, time.zone.as_deref(), value("timeZone"));
        let is_read_here = value(&format!("headerColumns.{field}")).is_none()
            && value("schema").is_none_or(|schema| has_instant_column(schema, field));
        let their_zone = theirs.map_or_else(|| Some(default_zone(&settings.environment)), time_zone);
        let zones = their_zone.zip(ours.map_or(Some(TimeZone::UTC), time_zone));
        let is_by_default = theirs.is_none() || ours.is_none();
        if !(is_read_here && is_by_default && zones.is_some_and(|(one, other)| differ(&one, &other))) {
            continue;
        }
        let message = format!(
            "{}: if the field \"{field}\" has no offset, this sink reads it in {} and interceptor \"{}\" in {}, so \
             a column and the header get different times",
            settings.label,
            ours.unwrap_or("the time zone UTC"),
            time.interceptor,
            theirs.unwrap_or("the host's time zone"),
        );
        let severity = if time.has_format { Severity::Warning } else { Severity::Notice };
        let mut problem = Problem::new(severity, settings.place.clone(), message);
        problem.related(time.field.value_place.clone(), "the interceptor reads it too");
        problem.help("give both the same timeZone");
        problems.push(problem);
    }
    settings.problems.append(&mut problems);
}

/// Whether the interceptor runs on events that go to this sink.
fn reaches(time: &TimeField, name: &str, sink: &SinkNode, plan: &AgentPlan) -> bool {
    let interceptors = match time.owner.strip_prefix("sources.").and_then(|name| plan.sources.get(name)) {
        Some(source) if !source.channels.contains(&sink.channel) => return false,
        Some(source) if route(&source.selector, &sink.channel) == Route::Never => return false,
        Some(source) => &source.interceptors,
        None if time.owner.strip_prefix("sinks.") == Some(name) => &sink.plan.interceptors,
        None => return false,
    };
    interceptors.iter().any(|(listed, _)| *listed == time.interceptor)
}

/// Whether a `schema` has a `timestamptz` column for the last name of a field's path.
fn has_instant_column(schema: &str, path: &str) -> bool {
    let words: Vec<_> = schema
        .split(|c: char| c.is_whitespace() || ",:<>`\"".contains(c))
        .filter(|word| !word.is_empty())
        .collect();
    let names = [path, path.rsplit('.').next().unwrap_or(path)];
    words.windows(2).any(|pair| {
        names.iter().any(|name| name.eq_ignore_ascii_case(pair[0]))
            && pair[1].eq_ignore_ascii_case("timestamptz")
    })
}

/// Whether their clocks differ in any season of the coming year.
fn differ(one: &TimeZone, other: &TimeZone) -> bool {
    let mut seasons = (0..4).map(|season| Timestamp::now() + SignedDuration::from_hours(season * 91 * 24));
    seasons.any(|instant| one.to_offset(instant) != other.to_offset(instant))
}
