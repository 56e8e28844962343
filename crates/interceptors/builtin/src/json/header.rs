//! Copying JSON fields into headers.

use tailrace_core::interceptor::InterceptorContext;
use tailrace_core::plan::{Component, InterceptorPlan};
use tailrace_core::settings::{Settings, TimeField};
use tailrace_core::{Batch, Edit, Event, Trouble};

use crate::{plan, preserve_existing};
use tailrace_json::lex::unquoted;
use tailrace_json::{Scanner, TimeReader, TimeUse};

pub const COMPONENT: Component<InterceptorPlan> = Component {
    name: "json_header",
    classes: &[],
    summary: "Copies fields of a JSON body into headers, and turns a time field into `timestamp`.",
    configure,
};

/// The most headers that `allFields` makes of one event. Setting one costs a look at each before it.
const FIELDS_MAX: usize = 1000;

#[derive(Clone)]
struct Extraction {
    scanner: Scanner,
    time: Option<(String, usize, TimeReader)>,
    headers: Vec<(String, usize)>,
    preserve: bool,
    drop_invalid: bool,
}

struct Troubles {
    invalid: Trouble,
    missing: Trouble,
    bad_time: Trouble,
    too_many: Trouble,
}

fn configure(settings: &mut Settings) -> InterceptorPlan {
    let mut scanner = Scanner::default();
    let help = "The field that holds the event's time, such as `ts` or `common.ts`.";
    let time_field: Option<String> = settings.key("timeField", help).optional();
    let time_header =
        settings.key("timeHeader", "The header that gets it, in milliseconds.").text("timestamp");
    let reader = TimeReader::declare(settings, TimeUse::OneField);
    let time = time_field.map(|path| (time_header, scanner.want(&path), reader));
    let headers = settings.family("headers.<header>", "The field to copy into this header.");
    let headers: Vec<_> = headers.into_iter().map(|(header, path)| (header, scanner.want(&path))).collect();
    if settings.key("allFields", "Copy each top-level field into a header of its name.").flag(false) {
        scanner.want_members();
    } else if time.is_none() && headers.is_empty() {
        settings.error("timeField", "no field is named").help("set timeField, headers.NAME or allFields");
    }
    for key in ["timeHeader", "timeUnit", "timeFormat", "timeZone"] {
        if time.is_none() && settings.has(key) {
            settings.error(key, format!("{key} needs timeField"));
        }
    }
    let preserve = preserve_existing(settings, false);
    let help = "What becomes of an event that is not JSON, or whose time is missing or unreadable.";
    let drop_invalid = settings.key("onInvalid", help).choice([("pass", false), ("drop", true)]);
    let plan = plan(Some(Extraction { scanner, time, headers, preserve, drop_invalid }), open);
    InterceptorPlan { sets_unnamed_headers: true, time_field: field_without_offset(settings), ..plan }
}

/// The time field, unless the keys show that it is a count since 1970 or has an offset.
fn field_without_offset(settings: &Settings) -> Option<TimeField> {
    let format = settings.text_of("timeFormat");
    // Between single quotes a SimpleDateFormat pattern has literal text.
    let mut letters = format.unwrap_or_default().split('\'').step_by(2);
    if settings.has("timeUnit") || letters.any(|letters| letters.contains(['X', 'Z', 'z'])) {
        return None;
    }
    let zone = settings.text_of("timeZone").map(str::to_owned);
    Some(TimeField { path: settings.entries.get("timeField")?.clone(), has_format: format.is_some(), zone })
}

fn open(mut extraction: Extraction, context: InterceptorContext) -> impl FnMut(Batch) -> Batch {
    let fate = if extraction.drop_invalid { "dropped" } else { "passed on" };
    let bad_time = format!("timeField is absent or does not fit timeUnit or timeFormat; the event is {fate}");
    let mut troubles = Troubles {
        invalid: context.trouble("invalid_json", &format!("a body is not JSON; the event is {fate}")),
        missing: context.trouble("missing_field", "a field is absent or null, so its header is not set"),
        bad_time: context.trouble("bad_time", &bad_time),
        too_many: context
            .trouble("too_many_fields", &format!("fields after the first {FIELDS_MAX} are not copied")),
    };
    move |batch| {
        let batch = batch.grow(|event, edit| {
            if !extraction.apply(event, edit, &mut troubles) && extraction.drop_invalid {
                edit.discard();
            }
        });
        let Troubles { invalid, missing, bad_time, too_many } = &mut troubles;
        [invalid, missing, bad_time, too_many].into_iter().for_each(Trouble::flush);
        batch
    }
}

impl Extraction {
    /// Sets the headers, and returns whether the event is valid.
    fn apply(&mut self, event: Event<'_>, edit: &mut Edit, troubles: &mut Troubles) -> bool {
        let body = event.body();
        if !self.scanner.scan(body) {
            troubles.invalid.note(event);
            return false;
        }
        let is_open = |header: &str| !self.preserve || event.header(header).is_none();
        for (index, [name, value]) in self.scanner.members(body).enumerate() {
            let name = unquoted(name);
            if index == FIELDS_MAX {
                troubles.too_many.note(event);
                break;
            } else if is_open(&name) {
                edit.set_header(&name, &unquoted(value));
            }
        }
        for (header, slot) in self.headers.iter().filter(|(header, _)| is_open(header)) {
            match self.scanner.field(body, *slot) {
                Some(value) => edit.set_header(header, &unquoted(value)),
                None => troubles.missing.note(event),
            }
        }
        let Some((header, slot, reader)) = self.time.as_ref().filter(|(header, ..)| is_open(header)) else {
            return true;
        };
        let millis = self.scanner.field(body, *slot).and_then(|value| reader.millis(&unquoted(value)));
        match millis {
            Some(millis) => edit.set_header(header, itoa::Buffer::new().format(millis)),
            None => troubles.bad_time.note(event),
        }
        millis.is_some()
    }
}
