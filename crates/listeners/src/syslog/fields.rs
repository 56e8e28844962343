//! Finding the priority, version, time and host at the start of a message.

use std::sync::Arc;

use tailrace_core::settings::Settings;
use tailrace_java::{Captures, DatePattern, Regex, Replacement, TimeZone};

use super::time::{Calendar, Written, number};

/// The parts of a message, as they were written. One that is absent is empty.
#[derive(Default)]
pub(super) struct Fields<'a> {
    pub(super) priority: &'a [u8],
    pub(super) version: &'a [u8],
    pub(super) time: &'a [u8],
    pub(super) host: &'a [u8],
    /// All that follows the host, so also the tag and structured data.
    pub(super) text: &'a [u8],
    pub(super) millis: Option<i64>,
}

/// The number in a leading `<13>`, its digits, and what follows it.
pub(super) fn priority(message: &[u8]) -> Option<(i32, &[u8], &[u8])> {
    let mut rest = message.strip_prefix(b"<")?;
    let digits = &rest[..rest.iter().take(4).position(|byte| *byte == b'>').filter(|width| *width > 0)?];
    Some((number(&mut rest, digits.len(), b">")?, digits, rest))
}

impl<'a> Fields<'a> {
    /// Reads the header of RFC 3164 or RFC 5424. Any word passes for the host.
    pub(super) fn standard(message: &'a [u8], calendar: &Calendar) -> Option<Self> {
        let (_, priority, rest) = priority(message)?;
        let has_version = matches!(rest, [b'0'..=b'9', next, ..] if !next.is_ascii_digit());
        let (version, rest) = rest.split_at(usize::from(has_version));
        let start = after_space(rest).unwrap_or(rest);
        let (millis, rest) = match start.strip_prefix(b"-") {
            Some(rest) => (None, rest),
            None => {
                let mut rest = start;
                (calendar.millis(&Written::take(&mut rest)?), rest)
            }
        };
        let (time, rest) = (&start[..start.len() - rest.len()], after_space(rest)?);
        let (host, rest) = rest.split_at(rest.iter().position(u8::is_ascii_whitespace)?);
        Some(Self { priority, version, time, host, text: after_space(rest)?, millis })
    }
}

/// Whether a word looks like a host, and not like the tag of a sender that names none.
pub(super) fn is_host_name(word: &[u8]) -> bool {
    let is_letter = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    word.first().is_some_and(is_letter) && word.iter().all(|byte| is_letter(byte) || b".@-".contains(byte))
}

fn after_space(bytes: &[u8]) -> Option<&[u8]> {
    bytes.split_first().filter(|(first, _)| first.is_ascii_whitespace()).map(|(_, rest)| rest)
}

/// A layout from the `format.*` keys, which is tried before the standard ones.
pub(super) struct CustomFormat {
    regex: Regex,
    rewrite: Option<(Regex, Replacement)>,
    date: Option<DatePattern>,
}

impl CustomFormat {
    pub(super) fn configure(settings: &mut Settings) -> Option<Arc<Self>> {
        let help =
            "Tried first, on the whole message. Groups 1 to 5 are priority, version, time, host and text.";
        let whole =
            |pattern: &str| Regex::new(pattern).and_then(|_| Regex::new(&format!(r"\A(?:{pattern})\z")));
        let regex = settings.key("format.regex", help).parsed("regex", whole);
        let search =
            settings.key("format.search", "What to replace in the time.").parsed("regex", Regex::new);
        let replacement = |text: &str| search.as_ref().map(|search| search.replacement(text)).transpose();
        let replace = settings.key("format.replace", "What to put in its place.").parsed("text", replacement);
        let help = "How to read the time, as for Java's `SimpleDateFormat`.";
        let date = settings.key("format.dateFormat", help).parsed("date pattern", DatePattern::simple);
        for key in ["format.search", "format.replace", "format.dateFormat"] {
            if settings.has(key) && !settings.has("format.regex") {
                settings.warn(key, format!("{key} has no effect without format.regex"));
            }
        }
        let rewrite = search.map(|search| (search, replace.flatten().unwrap_or_default()));
        Some(Arc::new(Self { regex: regex?, rewrite, date }))
    }

    pub(super) fn fields<'a>(
        &self,
        message: &'a [u8],
        zone: &TimeZone,
        captures: &mut Captures,
    ) -> Option<Fields<'a>> {
        self.regex.captures(message, captures).ok().filter(|is_match| *is_match)?;
        let group = |number| captures.get(number).and_then(|range| message.get(range)).unwrap_or_default();
        let [priority, version, time, host, text] = [1, 2, 3, 4, 5].map(group);
        Some(Fields { priority, version, time, host, text, millis: self.millis(time, zone) })
    }

    fn millis(&self, time: &[u8], zone: &TimeZone) -> Option<i64> {
        let mut rewritten = Vec::new();
        let is_rewritten = match &self.rewrite {
            Some((search, with)) => {
                search.replace_all(time, with, &mut Captures::default(), &mut rewritten).ok()?
            }
            None => false,
        };
        self.date.as_ref()?.parse(str::from_utf8(if is_rewritten { &rewritten } else { time }).ok()?, zone)
    }
}
