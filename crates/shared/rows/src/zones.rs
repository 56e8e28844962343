//! One field that an interceptor and a table's column would read as two different times.
//!
//! For a time without an offset, an interceptor takes the host's zone by default and a sink of rows takes UTC.

use arrow_schema::DataType;
use jiff::{SignedDuration, Timestamp};
use tailrace_core::settings::{Settings, Severity};
use tailrace_java::{TimeZone, default_zone, time_zone};

use crate::schema::parse_schema;

/// Reports each time field that an interceptor reads in another zone than this sink of JSON, because of a default.
pub(crate) fn report_differing(settings: &mut Settings) {
    let ours = settings.text_of("timeZone").map(str::to_owned);
    let Some(our_zone) = ours.as_deref().map_or(Some(TimeZone::UTC), time_zone) else { return };
    for (interceptor, time) in settings.upstream.time_fields.clone() {
        let (field, theirs) = (&time.path.value, time.zone.as_deref());
        let their_zone = theirs.map_or_else(|| Some(default_zone(&settings.environment)), time_zone);
        let is_by_default = theirs.is_none() || ours.is_none();
        if is_by_default
            && their_zone.is_some_and(|zone| differ(&zone, &our_zone))
            && fills_instant(settings, field)
        {
            let message = format!(
                "if the field \"{field}\" has no offset, this sink reads it in {} and interceptor \"{interceptor}\" in \
                 {}, so a column and the header get different times",
                ours.as_deref().unwrap_or("the time zone UTC"),
                theirs.unwrap_or("the host's time zone"),
            );
            let severity = if time.has_format { Severity::Warning } else { Severity::Notice };
            let problem = settings.report(severity, "type", message);
            problem
                .related(time.path.value_place, "the interceptor reads it too")
                .help("give both the same timeZone");
        }
    }
}

/// Whether the field may go into a `timestamptz` column. A `schema` is searched for the last name of its path.
fn fills_instant(settings: &Settings, path: &str) -> bool {
    if settings.has(&format!("headerColumns.{path}")) {
        return false;
    }
    let Some(Ok(schema)) = settings.text_of("schema").map(parse_schema) else { return true };
    let names = [path, path.rsplit('.').next().unwrap_or(path)];
    schema.flattened_fields().iter().any(|column| {
        matches!(column.data_type(), DataType::Timestamp(_, Some(_)))
            && names.iter().any(|name| name.eq_ignore_ascii_case(column.name()))
    })
}

/// Whether their clocks differ in any season of the coming year.
fn differ(one: &TimeZone, other: &TimeZone) -> bool {
    let mut seasons = (0..4).map(|season| Timestamp::now() + SignedDuration::from_hours(season * 91 * 24));
    seasons.any(|instant| one.to_offset(instant) != other.to_offset(instant))
}
