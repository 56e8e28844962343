//! Lines of syslog, as they are sent and as a daemon writes them to a file.

use std::ops::Range;

use memchr::memchr;

use crate::columns::{Columns, Type};
use crate::escapes::closing_quote;
use crate::failure::Failure;
use crate::fields::{Found, Span, Value};
use crate::time::{TimePattern, digits};

const FACILITIES: [&str; 24] = [
    "kern", "user", "mail", "daemon", "auth", "syslog", "lpr", "news", "uucp", "cron", "authpriv", "ftp",
    "ntp", "audit", "alert", "clock", "local0", "local1", "local2", "local3", "local4", "local5", "local6",
    "local7",
];
const SEVERITIES: [&str; 8] = ["emerg", "alert", "crit", "err", "warning", "notice", "info", "debug"];
/// A pattern comes before any that reads only its start.
const TIMES: [&str; 4] = ["%FT%T%f%z", "%b %d %T%f", "%b %d %Y %T%f", "%FT%T%f"];

pub(crate) struct Syslog {
    times: Vec<TimePattern>,
    time: usize,
    host: usize,
    facility: usize,
    severity: usize,
    app: usize,
    pid: usize,
    message_id: usize,
    structured_data: usize,
    message: usize,
}

impl Syslog {
    pub fn new(columns: &mut Columns) -> Result<Self, String> {
        Ok(Self {
            times: TIMES.iter().map(|pattern| TimePattern::strftime(pattern)).collect::<Result<_, _>>()?,
            time: columns.add("time", Type::Time)?,
            host: columns.add("host", Type::Text)?,
            facility: columns.add("facility", Type::Text)?,
            severity: columns.add("severity", Type::Text)?,
            app: columns.add("app", Type::Text)?,
            pid: columns.add("pid", Type::Text)?,
            message_id: columns.add("message_id", Type::Text)?,
            structured_data: columns.add("structured_data", Type::Pairs)?,
            message: columns.add("message", Type::Text)?,
        })
    }

    pub fn parse(&self, line: &str, found: &mut Found) -> Result<(), Failure> {
        let mut at = 0;
        if let Some(mut rest) = line.as_bytes().strip_prefix(b"<") {
            let priority = digits(&mut rest, 3).filter(|(value, _)| *value < 192 && rest.starts_with(b">"));
            let (priority, length) =
                priority.ok_or_else(|| Failure::expected(line, 1, "a priority from 0 to 191, and \">\""))?;
            let (facility, severity) = (FACILITIES[priority as usize / 8], SEVERITIES[priority as usize % 8]);
            for (column, name) in [(self.facility, facility), (self.severity, severity)] {
                let span = found.make(|text, _| text.push_str(name));
                found.put(column, span, Value::Text);
            }
            at = length + 2;
        }
        let message = if at > 0 && line[at..].starts_with("1 ") {
            self.header_of_5424(line, at + 2, found)?
        } else {
            self.header_of_3164(line, at, found)?
        };
        found.put(self.message, message..line.len(), Value::Text);
        Ok(())
    }

    /// Takes the time and the space after it.
    fn take_time(&self, line: &str, at: usize, found: &mut Found) -> Result<usize, Failure> {
        let (text, now) = (&line.as_bytes()[at..], found.now_millis);
        let is_whole = |(_, length): &(Value, usize)| text.get(*length) == Some(&b' ');
        let time = self.times.iter().find_map(|pattern| pattern.read(text, now).filter(is_whole));
        let expected = "a time such as Jan 31 23:59:00 or 2026-01-31T23:59:00Z, and a space";
        let (value, length) = time.ok_or_else(|| Failure::expected(line, at, expected))?;
        found.put(self.time, at..at + length, value);
        Ok(at + length + 1)
    }

    /// Returns where the message starts. A local program's line has no host, and some lines have no tag.
    fn header_of_3164(&self, line: &str, at: usize, found: &mut Found) -> Result<usize, Failure> {
        let mut word = word_at(line, self.take_time(line, at, found)?);
        if !line[word.clone()].ends_with(':') || line[word.clone()].ends_with("::") {
            found.put(self.host, word.clone(), Value::Text);
            word = word_at(line, word.end + 1);
        }
        let Some(tag) = line[word.clone()].strip_suffix(':').filter(|tag| !tag.is_empty()) else {
            return Ok(word.start);
        };
        let with_pid = tag.strip_suffix(']').and_then(|tag| tag.rsplit_once('['));
        let app = with_pid.map_or(tag, |(app, _)| app);
        found.put(self.app, word.start..word.start + app.len(), Value::Text);
        if with_pid.is_some() {
            found.put(self.pid, word.start + app.len() + 1..word.end - 2, Value::Text);
        }
        Ok(line.len().min(word.end + 1))
    }

    /// Returns where the message starts.
    fn header_of_5424(&self, line: &str, at: usize, found: &mut Found) -> Result<usize, Failure> {
        let mut at = if line[at..].starts_with("- ") { at + 2 } else { self.take_time(line, at, found)? };
        let names = ["a host", "an application", "a process id", "a message id"];
        for (column, name) in [self.host, self.app, self.pid, self.message_id].into_iter().zip(names) {
            let word = word_at(line, at);
            if word.is_empty() || word.end == line.len() {
                return Err(Failure::expected(line, at, format_args!("{name} or \"-\", and a space")));
            }
            at = word.end + 1;
            let value = if &line[word.clone()] == "-" { Value::Null } else { Value::Text };
            found.put(column, word, value);
        }
        at = if line[at..].starts_with('-') { at + 1 } else { elements(line, at, found)? };
        found.put_pairs(self.structured_data);
        let message = line[at..].strip_prefix(' ').or((at == line.len()).then_some(""));
        let message = message.ok_or_else(|| Failure::expected(line, at, "a space before the message"))?;
        Ok(line.len() - message.trim_start_matches('\u{feff}').len())
    }
}

fn word_at(line: &str, at: usize) -> Range<usize> {
    let at = at.min(line.len());
    at..memchr(b' ', &line.as_bytes()[at..]).map_or(line.len(), |length| at + length)
}

/// Takes structured data as pairs, of which `[origin ip="::1"]` gives `origin.ip`.
fn elements(line: &str, mut at: usize, found: &mut Found) -> Result<usize, Failure> {
    // The RFC allows a name 32 characters. Each pair copies its element's name, so that must have some limit.
    let name_at = |at: usize| {
        let length = line[at..].find([' ', '=', ']', '"']).filter(|length| (1..=255).contains(length));
        length.map(|length| &line[at..at + length]).ok_or_else(|| Failure::expected(line, at, "a name"))
    };
    let expect = |at: usize, text: &str| {
        let missing = || Failure::expected(line, at, format_args!("{text} in the structured data"));
        line[at..].starts_with(text).then_some(at + text.len()).ok_or_else(missing)
    };
    loop {
        at = expect(at, "[")?;
        let id = name_at(at)?;
        if line[at + id.len()..].starts_with(']') {
            found.add_pair(line, (at..at + id.len()).into(), Span::default())?;
        }
        at += id.len();
        while line[at..].starts_with(' ') {
            let name = name_at(at + 1)?;
            let start = expect(at + 1 + name.len(), "=\"")?;
            let unclosed = || Failure::expected(line, line.len(), "a closing quote in the structured data");
            let end = closing_quote(line.as_bytes(), start).ok_or_else(unclosed)?;
            let name = found.make(|text, _| text.extend([id, ".", name]));
            let value = found.make(|text, _| {
                let mut characters = line[start..end].chars().peekable();
                while let Some(c) = characters.next() {
                    text.push(characters.next_if(|next| c == '\\' && "\"\\]".contains(*next)).unwrap_or(c));
                }
            });
            found.add_pair(line, name, value)?;
            at = end + 1;
        }
        at = expect(at, "]")?;
        if !line[at..].starts_with('[') {
            return Ok(at);
        }
    }
}
