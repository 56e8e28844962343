//! A layout that the user describes with the `format.*` keys.

use std::sync::Arc;

use tailrace_core::settings::Settings;
use tailrace_java::{Captures, DatePattern, Regex, Replacement, TimeZone};

use super::fields::Fields;

/// It is tried before the layouts that are built in.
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
                // What is cut short at this length is no date.
                const TIME_BYTES_MAX: usize = 1024;
                search
                    .replace_all(time, with, &mut Captures::default(), &mut rewritten, TIME_BYTES_MAX)
                    .ok()?
            }
            None => false,
        };
        self.date.as_ref()?.parse(str::from_utf8(if is_rewritten { &rewritten } else { time }).ok()?, zone)
    }
}
