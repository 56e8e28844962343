//! Turning a message into an event.
//!
//! Flume has two syslog parsers that disagree on header names, the time zone and what counts as
//! invalid. Paths and selectors depend on each of those, so both dialects are kept.

use std::sync::Arc;

use tailrace_core::settings::Settings;
use tailrace_core::{BatchBuilder, Tally};
use tailrace_java::{Captures, Charset, OnMalformed, TimeZone};

use super::fields::{self, CustomFormat, Fields};
use super::framing::Part;
use super::time::Calendar;

const STATUS: &str = "flume.syslog.status";

#[derive(Clone)]
pub(super) enum Dialect {
    /// That of `syslogtcp` and `syslogudp`.
    Single(Option<Arc<CustomFormat>>),
    /// That of `multiport_syslogtcp`.
    Multiport(Charset),
}

/// `keepFields`: what stays in the body.
#[derive(Debug, Clone, Copy)]
pub(super) enum Keep {
    All,
    /// Priority, version, timestamp and hostname.
    Fields([bool; 4]),
}

impl Keep {
    pub(super) fn configure(settings: &mut Settings) -> Self {
        const NAMES: [&str; 4] = ["priority", "version", "timestamp", "hostname"];
        let help = "What stays in the body: `none`, `all`, or any of `priority version timestamp hostname`.";
        let text = settings.key("keepFields", help).text("none").to_ascii_lowercase();
        let mut words = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
        match text.as_str() {
            "all" | "true" => return Self::All,
            "none" | "false" => {}
            _ if words.all(|word| NAMES.contains(&word)) => {}
            _ => {
                let message =
                    format!("keepFields has a word that is ignored; the fields are {}", NAMES.join(", "));
                settings.warn("keepFields", message);
            }
        }
        Self::Fields(NAMES.map(|name| text.contains(name)))
    }
}

/// How one port's messages are read.
#[derive(Clone)]
pub(super) struct Syntax {
    pub(super) dialect: Dialect,
    pub(super) keep: Keep,
    /// The zone of times that name none.
    pub(super) zone: TimeZone,
}

/// Parses the messages of one batch.
pub(super) struct Parser<'a> {
    syntax: &'a Syntax,
    calendar: Calendar,
    captures: Captures,
    body: Vec<u8>,
}

/// How many events got each status.
#[derive(Default)]
pub(super) struct Flaws {
    invalid: u64,
    incomplete: u64,
}

impl Flaws {
    pub(super) fn report(&mut self, tally: &Tally) {
        tally.add("invalid", std::mem::take(&mut self.invalid));
        tally.add("incomplete", std::mem::take(&mut self.incomplete));
    }
}

impl<'a> Parser<'a> {
    pub(super) fn new(syntax: &'a Syntax, now_millis: i64) -> Self {
        let calendar = Calendar::new(syntax.zone.clone(), now_millis);
        Self { syntax, calendar, captures: Captures::default(), body: Vec::new() }
    }

    /// Adds exactly one event.
    pub(super) fn add(&mut self, message: &[u8], part: Part, to: &mut BatchBuilder, flaws: &mut Flaws) {
        let parsed = match &self.syntax.dialect {
            _ if part == Part::Rest => None,
            Dialect::Single(custom) => self.add_single(message, custom.as_deref(), to),
            Dialect::Multiport(charset) => self.add_multiport(message, *charset, part, to),
        };
        if parsed.is_none() {
            to.push(message);
            if matches!(self.syntax.dialect, Dialect::Single(_)) {
                put_facility(0, to);
            }
            to.header(STATUS, "Invalid");
            flaws.invalid += 1;
        } else if part == Part::Head {
            to.header(STATUS, "Incomplete");
            flaws.incomplete += 1;
        }
    }

    fn add_single(
        &mut self,
        message: &[u8],
        custom: Option<&CustomFormat>,
        to: &mut BatchBuilder,
    ) -> Option<()> {
        let (number, priority, _) = fields::priority(message)?;
        let custom =
            custom.and_then(|custom| custom.fields(message, self.calendar.zone(), &mut self.captures));
        let fields = custom.or_else(|| match Fields::standard(message, &self.calendar)? {
            fields if fields.host == b"-" => Some(Fields { host: b"", ..fields }),
            fields => fields::is_host_name(fields.host).then_some(fields),
        });
        let fields = fields.unwrap_or(Fields { priority, ..Fields::default() });
        to.push(self.body(message, &fields));
        put_facility(number, to);
        put_fields(&fields, ["priority", "version"], to);
        Some(())
    }

    fn add_multiport(
        &mut self,
        message: &[u8],
        charset: Charset,
        part: Part,
        to: &mut BatchBuilder,
    ) -> Option<()> {
        // A cut may fall inside a character.
        let policy = if part == Part::Whole { OnMalformed::Fail } else { OnMalformed::Replace };
        let decoded = charset.decode(message, policy).ok()?;
        // The body stays in the sender's charset, so where possible its bytes are not touched.
        let is_direct = charset.is_ascii_compatible();
        let text = if is_direct { message } else { decoded.as_bytes() };
        let (number, ..) = fields::priority(text)?;
        let mut fields = Fields::standard(text, &self.calendar)?;
        fields.millis.get_or_insert(self.calendar.now_millis());
        match self.body(text, &fields) {
            body if is_direct => to.push(body),
            body => to.push(&charset.encode(&String::from_utf8_lossy(body))),
        }
        let host = is_direct.then(|| charset.decode(fields.host, OnMalformed::Replace).ok()).flatten();
        let host = host.as_ref().map_or(fields.host, |host| host.as_bytes());
        put_facility(number, to);
        put_fields(&Fields { host, ..fields }, ["Priority", "Version"], to);
        Some(())
    }

    /// As in Flume, a message that would leave an empty body is kept whole.
    fn body<'b>(&'b mut self, message: &'b [u8], fields: &Fields<'b>) -> &'b [u8] {
        let is_single = matches!(self.syntax.dialect, Dialect::Single(_));
        let [priority, version, time, host] = match self.syntax.keep {
            Keep::All => return message,
            // Flume's two parsers differ here, and only this one adds fields to an empty text.
            Keep::Fields(kept) if kept.contains(&true) && !fields.time.is_empty() && is_single => kept,
            _ if fields.text.is_empty() => return message,
            Keep::Fields([false, false, false, false]) => return fields.text,
            Keep::Fields(kept) => kept,
        };
        self.body.clear();
        if priority {
            self.body.extend(b"<".iter().chain(fields.priority).chain(b">"));
        }
        let version = version && !fields.version.is_empty();
        for (is_kept, field) in [(version, fields.version), (time, fields.time), (host, fields.host)] {
            if is_kept {
                self.body.extend(if field.is_empty() { b"-" } else { field });
                self.body.push(b' ');
            }
        }
        self.body.extend_from_slice(fields.text);
        &self.body
    }
}

fn put_facility(priority: i32, to: &mut BatchBuilder) {
    to.header("Facility", itoa::Buffer::new().format(priority / 8));
    to.header("Severity", itoa::Buffer::new().format(priority % 8));
}

fn put_fields(fields: &Fields<'_>, [priority, version]: [&str; 2], to: &mut BatchBuilder) {
    for (name, value) in [(priority, fields.priority), (version, fields.version), ("host", fields.host)] {
        if !value.is_empty() {
            to.header(name, &String::from_utf8_lossy(value));
        }
    }
    if let Some(millis) = fields.millis {
        to.header("timestamp", itoa::Buffer::new().format(millis));
    }
}

#[cfg(test)]
mod tests {
    use tailrace_core::testing::SimHost;

    use super::*;
    use crate::testing::{mutate, show};

    const OLD: &str = "<34>Dec 31 23:59:59 web su: failed";
    const NEW: &str = "<165>1 2026-01-01T02:00:00.5+02:00 web app 7 - [a b=\"c\"] hello";

    /// A syntax one hour east of UTC.
    fn syntax(charset: Option<&str>, keys: &[(&str, &str)]) -> Syntax {
        let mut settings = Settings::of(keys.iter().copied());
        let dialect = match charset {
            Some(name) => Dialect::Multiport(Charset::named(name).unwrap()),
            None => Dialect::Single(CustomFormat::configure(&mut settings)),
        };
        Syntax { dialect, keep: Keep::configure(&mut settings), zone: TimeZone::fixed(jiff::tz::offset(1)) }
    }

    fn parse(syntax: &Syntax, message: impl AsRef<[u8]>) -> String {
        let mut builder = BatchBuilder::default();
        Parser::new(syntax, SimHost::START_MILLIS).add(
            message.as_ref(),
            Part::Whole,
            &mut builder,
            &mut Flaws::default(),
        );
        let [event] = show(&builder.finish()).try_into().unwrap();
        event
    }

    #[test]
    fn reads_both_standards_and_keeps_what_it_cannot_read() {
        for (message, expected) in [
            (OLD, "Facility=4 Severity=2 host=web priority=34 timestamp=1767221999000|su: failed"),
            (
                NEW,
                "Facility=20 Severity=5 host=web priority=165 timestamp=1767225600500 version=1|app 7 - [a b=\"c\"] hello",
            ),
            (
                "<8>Jan  2 01:00:00 h x\r",
                "Facility=1 Severity=0 host=h priority=8 timestamp=1767312000000|x\\r",
            ),
            ("<8>Feb 30 01:00:00 h x", "Facility=1 Severity=0 host=h priority=8|x"),
            ("<8>1 - - x", "Facility=1 Severity=0 priority=8 version=1|x"),
            ("<8>Jan  2 01:00:00 su: x", "Facility=1 Severity=0 priority=8|<8>Jan  2 01:00:00 su: x"),
            ("<1000>x", "Facility=0 Severity=0 flume.syslog.status=Invalid|<1000>x"),
        ] {
            assert_eq!(parse(&syntax(None, &[]), message), expected);
        }
    }

    #[test]
    fn the_multiport_dialect_differs() {
        let headers = "Facility=1 Priority=8 Severity=0 Version=1 host=- timestamp=1767225600000";
        assert_eq!(parse(&syntax(Some("latin1"), &[]), b"<8>1 - - \xe9"), format!("{headers}|\\xe9"));
        let wide = Charset::named("UTF-16BE").unwrap().encode("<8>1 - - x");
        assert_eq!(parse(&syntax(Some("UTF-16BE"), &[]), wide), format!("{headers}|\\u{{0}}x"));
        assert_eq!(
            parse(&syntax(Some("UTF-8"), &[]), b"<8>1 - - \xe9"),
            "flume.syslog.status=Invalid|<8>1 - - \\xe9"
        );
    }

    #[test]
    fn fields_can_stay_in_the_body() {
        for (keep, body) in [
            ("all", OLD),
            ("Hostname, priority", "<34>web su: failed"),
            ("version timestamp", "Dec 31 23:59:59 su: failed"),
        ] {
            assert!(
                parse(&syntax(None, &[("keepFields", keep)]), OLD).ends_with(&format!("|{body}")),
                "{keep}"
            );
        }
    }

    fn custom() -> Syntax {
        let regex = ("format.regex", r"<(\d+)>()(\S+) \[(\w+)\] (.*?)");
        syntax(
            None,
            &[regex, ("format.search", "_"), ("format.replace", " "), ("format.dateFormat", "dd/MM/yyyy HH")],
        )
    }

    #[test]
    fn a_custom_format_comes_first() {
        let expected = "Facility=1 Severity=0 host=h priority=8 timestamp=1767225600000|the text";
        assert_eq!(parse(&custom(), "<8>01/01/2026_01 [h] the text"), expected);
        assert!(parse(&custom(), OLD).ends_with("|su: failed"));
    }

    #[test]
    fn fuzzed_messages_become_one_event_that_ends_as_they_do() {
        let syntaxes = [syntax(None, &[]), syntax(Some("GBK"), &[]), custom()];
        let mut rng = fastrand::Rng::with_seed(4);
        for syntax in syntaxes.iter().cycle().take(30_000) {
            let message = mutate(&mut rng, &[OLD, NEW, "<8>1 - - x", "<8>01/01/2026_01 [h] the text"]);
            let mut builder = BatchBuilder::default();
            Parser::new(syntax, rng.i64(..) >> rng.u8(..64)).add(
                &message,
                Part::Whole,
                &mut builder,
                &mut Flaws::default(),
            );
            let batch = builder.finish();
            let body = batch.get(0).unwrap().body();
            assert!(batch.len() == 1 && message.ends_with(body) && body.is_empty() == message.is_empty());
        }
    }
}
