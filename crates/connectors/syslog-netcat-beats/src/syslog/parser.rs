//! Turning a message into an event.
//!
//! Flume has two syslog parsers that disagree on header names, the time zone and charsets. Paths and
//! selectors depend on each of those, so both dialects are kept.

use std::borrow::Cow;
use std::sync::Arc;

use tailrace_core::settings::Settings;
use tailrace_core::{BatchBuilder, Tally};
use tailrace_java::{Captures, Charset, OnMalformed, without_bom};

use super::custom::CustomFormat;
use super::fields::Fields;
use super::framing::{Part, Trailers};
use super::time::{Calendar, Zones};
use super::{header, scan};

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
    pub(super) zones: Zones,
}

impl Syntax {
    pub(super) fn trailers(&self) -> Trailers {
        match self.dialect {
            Dialect::Multiport(charset) if !charset.is_ascii_compatible() => Trailers::LineFeed,
            _ => Trailers::LineFeedOrNul,
        }
    }
}

/// Parses the messages of one batch.
pub(super) struct Parser<'a> {
    syntax: &'a Syntax,
    calendar: Calendar<'a>,
    captures: Captures,
    body: Vec<u8>,
    /// How many events got each status.
    invalid: u64,
    incomplete: u64,
}

impl<'a> Parser<'a> {
    pub(super) fn new(syntax: &'a Syntax, now_millis: i64) -> Self {
        let calendar = Calendar::new(&syntax.zones, now_millis);
        Self { syntax, calendar, captures: Captures::default(), body: Vec::new(), invalid: 0, incomplete: 0 }
    }

    /// Counts the events that got a status.
    pub(super) fn finish(self, tally: &Tally) {
        // Most batches have none, and need not wait for the tally's lock.
        if self.invalid + self.incomplete > 0 {
            tally.add_figure("invalid", self.invalid);
            tally.add_figure("incomplete", self.incomplete);
        }
    }

    /// Adds one event, or returns false if the message is empty but for a byte order mark.
    pub(super) fn add(&mut self, message: &[u8], part: Part, to: &mut BatchBuilder) -> bool {
        let message = if part == Part::Rest { Cow::Borrowed(message) } else { without_boms(message) };
        if message.is_empty() {
            return false;
        }
        let is_valid = match &self.syntax.dialect {
            Dialect::Single(custom) => self.add_single(&message, custom.as_deref(), part, to),
            Dialect::Multiport(charset) => self.add_multiport(&message, *charset, part, to),
        };
        if !is_valid {
            to.header(STATUS, "Invalid");
            self.invalid += 1;
        } else if part == Part::Head {
            to.header(STATUS, "Incomplete");
            self.incomplete += 1;
        }
        true
    }

    /// Returns whether the message is valid.
    fn add_single(
        &mut self,
        message: &[u8],
        custom: Option<&CustomFormat>,
        part: Part,
        to: &mut BatchBuilder,
    ) -> bool {
        let names = ["priority", "version"];
        let Some((priority, rest)) = header::priority(message).filter(|_| part != Part::Rest) else {
            to.push(message);
            put_facility(0, to);
            self.put_fields(&Fields::default(), names, to);
            return false;
        };
        let zone = &self.syntax.zones.default;
        let custom = custom.and_then(|custom| custom.fields(message, zone, &mut self.captures));
        let fields = custom.unwrap_or_else(|| Fields { priority, ..header::read(rest, &self.calendar) });
        to.push(self.body(message, &fields));
        put_facility(scan::value(priority), to);
        self.put_fields(&fields, names, to);
        true
    }

    /// Returns whether the message is valid.
    fn add_multiport(&mut self, message: &[u8], charset: Charset, part: Part, to: &mut BatchBuilder) -> bool {
        let names = ["Priority", "Version"];
        let (charset, bom_bytes) = if part == Part::Rest { (charset, 0) } else { charset.or_bom(message) };
        let message = &message[bom_bytes..];
        // The body stays in the sender's charset, so where possible its bytes are not touched.
        let is_direct = charset.is_ascii_compatible();
        let decoded;
        let text = if is_direct {
            message
        } else {
            decoded = charset.decode(message, OnMalformed::Replace).unwrap_or_default();
            decoded.as_bytes()
        };
        let Some((priority, rest)) = header::priority(text).filter(|_| part != Part::Rest) else {
            to.push(message);
            self.put_fields(&Fields::default(), names, to);
            return false;
        };
        let fields = Fields { priority, ..header::read(rest, &self.calendar) };
        // A cut may fall inside a character.
        let is_valid = part == Part::Head || charset.decode(message, OnMalformed::Fail).is_ok();
        match self.body(text, &fields) {
            _ if !is_valid => to.push(message),
            body if is_direct => to.push(body),
            body => to.push(&charset.encode(&String::from_utf8_lossy(body))),
        }
        let host = is_direct.then(|| charset.decode(fields.host, OnMalformed::Replace).ok()).flatten();
        let host = host.as_ref().map_or(fields.host, |host| host.as_bytes());
        put_facility(scan::value(priority), to);
        self.put_fields(&Fields { host, ..fields }, names, to);
        is_valid
    }

    fn put_fields(&self, fields: &Fields<'_>, [priority, version]: [&str; 2], to: &mut BatchBuilder) {
        for (name, value) in [(priority, fields.priority), (version, fields.version), ("host", fields.host)] {
            if !value.is_empty() {
                to.header(name, &String::from_utf8_lossy(value));
            }
        }
        // A sink with a dated path cannot take an event without a time.
        let millis = fields.millis.unwrap_or(self.calendar.now_millis);
        to.header("timestamp", itoa::Buffer::new().format(millis));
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

/// A message without the UTF-8 byte order marks that begin a word. RFC 5424 puts one after the structured
/// data, and relays carry it into other layouts, where it follows the priority, the host or the tag.
fn without_boms(message: &[u8]) -> Cow<'_, [u8]> {
    let words = || message.split_inclusive(|byte| b" >:]".contains(byte));
    // A byte order mark starts with this byte, which is rare in any language.
    if memchr::memchr(0xef, message).is_none() || words().all(|word| without_bom(word).len() == word.len()) {
        return Cow::Borrowed(message);
    }
    Cow::Owned(words().flat_map(without_bom).copied().collect())
}
