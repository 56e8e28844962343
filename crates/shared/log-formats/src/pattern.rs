//! A regex with named groups and grok patterns.
//!
//! Only the library of patterns comes from the `grok` crate. Its own matcher takes a search that gives up for one
//! that found nothing, and would be a second dialect of regex beside Java's.

use std::fmt::Write;
use std::ops::Range;
use std::sync::OnceLock;

use tailrace_core::printable;
use tailrace_java::{Captures, Regex};

use crate::columns::{Columns, Type, plain_name};
use crate::failure::Failure;
use crate::fields::{Found, Value, is_json_number};
use crate::loosen::loosened;
use crate::time::TimePattern;

const DEPTH_MAX: usize = 32;
const EXPANDED_BYTES_MAX: usize = 1 << 20;
/// The patterns whose fields are times without being told so.
const TIMES: [&str; 4] = ["TIMESTAMP_ISO8601", "HTTPDATE", "DATESTAMP_RFC2822", SYSLOG_TIME];
const SYSLOG_TIME: &str = "SYSLOGTIMESTAMP";

pub(crate) struct Pattern {
    regex: Regex,
    /// Matches wherever `regex` does, and does not backtrack.
    loose: Option<Regex>,
    fields: Vec<Group>,
    starts: Vec<Start>,
}

/// A named field. Several groups may have one name, and the first that takes part counts.
struct Group {
    column: usize,
    name: String,
    kind: Type,
    numbers: Vec<usize>,
    /// For a time in a spelling that a row does not know.
    spelling: Option<TimePattern>,
}

/// The regex as far as the end of one field, which tells how far a line that fails has come.
struct Start {
    length: usize,
    /// The part of the user's pattern that it has more than the one before.
    written: String,
    regex: OnceLock<Option<Regex>>,
}

/// Writes out a pattern as plain Java. Java has no `_` in the name of a group, so the groups are called `g0`, `g1`.
struct Expansion<'a> {
    own: &'a [(String, String)],
    columns: &'a mut Columns,
    text: String,
    fields: Vec<Group>,
    groups: usize,
    starts: Vec<Start>,
}

impl Pattern {
    pub fn compile(pattern: &str, own: &[(String, String)], columns: &mut Columns) -> Result<Self, String> {
        // Without `(?s)` a final `.*` would drop all but the first line of a record.
        let text = "(?s)".to_owned();
        let mut expansion =
            Expansion { own, columns, text, fields: Vec::new(), groups: 0, starts: Vec::new() };
        expansion.add(pattern, 0)?;
        let Expansion { text, mut fields, starts, .. } = expansion;
        let regex = Regex::new(&text)?;
        for field in &mut fields {
            field.numbers =
                field.numbers.iter().filter_map(|n| regex.group_named(&format!("g{n}"))).collect();
        }
        let loose = loosened(&text).and_then(|text| Regex::new(&text).ok());
        Ok(Self { regex, loose, fields, starts })
    }

    pub fn parse(&self, line: &str, captures: &mut Captures, found: &mut Found) -> Result<(), Failure> {
        if self.loose.as_ref().is_some_and(|loose| matches!(loose.find(line), Ok(None))) {
            return Err(self.failure(line));
        }
        let is_found = self.regex.captures(line, captures);
        if !is_found.map_err(|cause| Failure::new(format!("cannot be matched: {cause}")))? {
            return Err(self.failure(line));
        }
        for field in &self.fields {
            match field.numbers.iter().find_map(|number| captures.get(*number)) {
                Some(range) => field.put(line, range, found)?,
                None => found.put_null(field.column),
            }
        }
        Ok(())
    }

    #[cold]
    fn failure(&self, line: &str) -> Failure {
        let end_of = |start: &Start| {
            let regex = start.regex.get_or_init(|| {
                let text = &self.regex.as_str()[..start.length];
                Regex::new(loosened(text).as_deref().unwrap_or(text)).ok()
            });
            Some(regex.as_ref()?.find(line).ok()??.end)
        };
        let fitting = self.starts.partition_point(|start| end_of(start).is_some());
        let Some(failing) = self.starts.get(fitting) else {
            return Failure::expected(line, 0, "the pattern");
        };
        let at = self.starts[..fitting].last().and_then(end_of).unwrap_or_default();
        Failure::expected(line, at, format_args!("the pattern's part \"{}\"", printable(&failing.written)))
    }
}

impl Group {
    fn put(&self, line: &str, range: Range<usize>, found: &mut Found) -> Result<(), Failure> {
        let text = &line[range.clone()];
        let wrong = |what| Failure::expected(line, range.start, format_args!("{what} for {}", self.name));
        let value = match (self.kind, &self.spelling) {
            (Type::Text, _) => Value::Text,
            _ if matches!(text, "" | "-") => Value::Null,
            (Type::Long, _) => Value::Whole(text.parse().map_err(|_| wrong("a whole number"))?),
            (Type::Double, _) if is_json_number(text) => Value::Bare,
            (Type::Double, _) => {
                let number = text.parse::<f64>().ok().filter(|number| number.is_finite());
                let span = found.format(number.ok_or_else(|| wrong("a number"))?);
                found.put(self.column, span, Value::Bare);
                return Ok(());
            }
            (_, Some(spelling)) => {
                spelling.read(text.as_bytes(), found.now_millis).ok_or_else(|| wrong("a time"))?.0
            }
            (_, None) => Value::Spelled,
        };
        found.put(self.column, range, value);
        Ok(())
    }
}

impl Expansion<'_> {
    fn add(&mut self, pattern: &str, depth: usize) -> Result<(), String> {
        if depth > DEPTH_MAX || self.text.len() > EXPANDED_BYTES_MAX {
            return Err("its grok patterns refer to themselves, or grow to over 1 MiB".to_owned());
        }
        let (mut rest, mut groups, mut classes) = (pattern, 0_usize, 0_usize);
        let (mut written, mut has_branches, mut has_field_ended) = (0, false, false);
        while let Some(first) = rest.chars().next() {
            if has_field_ended && depth == 0 && groups == 0 && !"?*+{".contains(first) {
                let end = pattern.len() - rest.len();
                self.note_start(&pattern[written..end]);
                (written, has_field_ended) = (end, false);
            }
            let reference = rest.strip_prefix("%{").and_then(|rest| rest.split_once('}'));
            let reference =
                reference.filter(|(inside, _)| inside.starts_with(|c: char| c.is_ascii_alphabetic()));
            let named = rest.strip_prefix("(?<").or(rest.strip_prefix("(?P<"));
            let named =
                named.filter(|rest| !rest.starts_with(['=', '!'])).and_then(|rest| rest.split_once('>'));
            if let Some((inside, after)) = reference.filter(|_| classes == 0) {
                self.add_reference(inside, depth)?;
                (rest, has_field_ended) = (after, true);
            } else if let Some((name, after)) = named.filter(|_| classes == 0) {
                self.open(name, "")?;
                (rest, groups) = (after, groups + 1);
            } else if let Some((name, after)) =
                rest.strip_prefix(r"\k<").and_then(|rest| rest.split_once('>'))
            {
                let field = self.fields.iter().find(|field| field.name == plain_name(name));
                let number = field.and_then(|field| field.numbers.last());
                _ = write!(
                    self.text,
                    r"\k<g{}>",
                    number.ok_or_else(|| format!("no group is called {name}"))?
                );
                rest = after;
            } else {
                let length = match first {
                    '\\' if rest.starts_with(r"\Q") => rest.find(r"\E").map_or(rest.len(), |end| end + 2),
                    '\\' => rest.ceil_char_boundary(2),
                    _ => first.len_utf8(),
                };
                match (first, classes) {
                    ('[', _) => classes += 1,
                    (']', 1..) => classes -= 1,
                    ('(', 0) => groups += 1,
                    (')', 0) => (groups, has_field_ended) = (groups.saturating_sub(1), true),
                    ('|', 0) => has_branches |= groups == 0,
                    _ => {}
                }
                self.text.push_str(&rest[..length]);
                rest = &rest[length..];
            }
        }
        if depth == 0 {
            self.note_start(&pattern[written..]);
            if has_branches {
                self.starts.clear();
            }
        }
        Ok(())
    }

    fn note_start(&mut self, written: &str) {
        self.starts.push(Start {
            length: self.text.len(),
            written: written.to_owned(),
            regex: OnceLock::new(),
        });
    }

    /// Adds `NAME`, `NAME:field` or `NAME:field:type`.
    fn add_reference(&mut self, reference: &str, depth: usize) -> Result<(), String> {
        let (name, field) = reference.split_once(':').unwrap_or((reference, ""));
        let own = self.own.iter().find(|(known, _)| known == name).map(|(_, pattern)| pattern.as_str());
        let library =
            || grok::patterns().iter().find(|(known, _)| *known == name).map(|(_, pattern)| *pattern);
        let unknown = || format!("there is no grok pattern {name}; define it with grokPatterns.{name}");
        // The library is written for Ruby, which has POSIX's names for classes.
        let pattern = own.or_else(library).ok_or_else(unknown)?.replace("[:alnum:]", r"\p{L}\p{N}");
        if field.is_empty() {
            self.text.push_str("(?:");
        } else {
            self.open(field, if own.is_some() { "" } else { name })?;
        }
        self.add(&pattern, depth + 1)?;
        self.text.push(')');
        Ok(())
    }

    /// Opens the group of `field` or `field:type`, which the grok pattern `source` fills.
    fn open(&mut self, field: &str, source: &str) -> Result<(), String> {
        let (name, kind) = field.split_once(':').unwrap_or((field, ""));
        let kind = match kind {
            "" if TIMES.contains(&source) => Type::Time,
            "" | "string" => Type::Text,
            "int" | "long" => Type::Long,
            "float" | "double" => Type::Double,
            "time" => Type::Time,
            _ => return Err(format!("the type of {name} must be int, float, time or string")),
        };
        let name = plain_name(name);
        match self.fields.iter_mut().find(|known| known.name == name && known.kind == kind) {
            Some(known) => known.numbers.push(self.groups),
            None => {
                let spelling =
                    (source == SYSLOG_TIME).then(|| TimePattern::strftime("%b %d %T%f")).transpose()?;
                let column = self.columns.add(&name, kind)?;
                self.fields.push(Group { column, name, kind, numbers: vec![self.groups], spelling });
            }
        }
        _ = write!(self.text, "(?<g{}>", self.groups);
        self.groups += 1;
        Ok(())
    }
}
