//! The format of an access log: a usual one, perhaps with a server's name before it and further fields after it.

use std::collections::BTreeMap;

use tailrace_java::{Captures, Regex};
use tailrace_log_formats::LineFormat;

use super::draft::{Draft, OwnTime, Part};
use super::probe::Line;

const COMMON: &str = r#"$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent"#;
const REFERER_AND_AGENT: &str = r#" "$http_referer" "$http_user_agent""#;
const FORWARDED_FOR: &str = r#" "$http_x_forwarded_for""#;
const QUOTED: &str = r#""(?:[^"\\]|\\.)*""#;
/// What the examples in nginx's own guides call these variables.
const SHORT_NAMES: [(&str, &str); 4] = [
    ("rt", "request_time"),
    ("uct", "upstream_connect_time"),
    ("uht", "upstream_header_time"),
    ("urt", "upstream_response_time"),
];

/// What one line shows of its format.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Shape {
    server: &'static str,
    is_combined: bool,
    /// The further fields, as a format spells them.
    rest: String,
}

/// The keys for the format that most of the lines have, if any is of an access log.
pub fn draft(lines: &[Line]) -> Option<(Draft, LineFormat)> {
    let whole =
        format!(r"^(\S+ )??\S+ - .+? \[\d+/\w+/\d+:[^\]]+\] {QUOTED} \d+ \S+( {QUOTED} {QUOTED})?(.*)");
    let field = format!(r"^ +(?:([A-Za-z_][\w.-]*)=)?({QUOTED}|\[[^\]]*\]|\S*)");
    let (whole, field) = (Regex::new(&whole).ok()?, Regex::new(&field).ok()?);
    let mut counts = BTreeMap::<Shape, usize>::new();
    for shape in lines.iter().filter_map(|line| shape(line.text.trim_end(), &whole, &field)) {
        *counts.entry(shape).or_default() += 1;
    }
    let count_of = |is_wanted: &dyn Fn(&Shape) -> bool| -> usize {
        counts.iter().filter(|(shape, _)| is_wanted(shape)).map(|(_, count)| count).sum()
    };
    let is_nearly_all = |count: usize| count * 100 >= count_of(&|_| true) * 99;
    let (shape, count) = counts.iter().max_by_key(|(_, count)| **count)?;
    let is_usual = |it: &Shape| it.server.is_empty() && (it.rest.is_empty() || it.rest == FORWARDED_FOR);

    let mut draft = Draft::new("an access log");
    draft.own_time = Some(OwnTime::WithOffset);
    if is_usual(shape) && (is_nearly_all(count_of(&is_usual)) || shape.rest.is_empty()) {
        draft.what += if shape.is_combined { " in the combined format" } else { " in the common format" };
        return Some((draft, LineFormat::usual_access_log().ok()?));
    }
    // Fields that differ from line to line stay together.
    let rest = if is_nearly_all(*count) { &shape.rest } else { " $extra" };
    let middle = if shape.is_combined { REFERER_AND_AGENT } else { "" };
    let format = [shape.server, COMMON, middle, rest].concat();
    draft.what += " with further fields";
    let comment =
        "Put your server's own log_format or LogFormat here, and every field gets its name and type.";
    draft.set(Part::Sink, "logFormat", &format, comment);
    if rest.contains("$extra") {
        let note = "Only the server knows the names of some fields, so they are called extra. To name them, add --set \
            logFormat='...' with its log_format or LogFormat.";
        draft.notes.push(note.to_owned());
    }
    Some((draft, LineFormat::access_log(&format).ok()?))
}

fn shape(line: &str, whole: &Regex, field: &Regex) -> Option<Shape> {
    let mut groups = Captures::default();
    whole.captures(line, &mut groups).ok().filter(|is_found| *is_found)?;
    let server = match groups.get(1).map(|at| line[at].trim_end().rsplit_once(':')) {
        None => "",
        Some(Some((_, port))) if port.parse::<u16>().is_ok() => "$host:$server_port ",
        Some(_) => "$host ",
    };
    let is_combined = groups.get(2).is_some();
    let (mut text, mut rest, mut unnamed) = (&line[groups.get(3)?], String::new(), 0);
    while field.captures(text, &mut groups) == Ok(true) {
        let (name, value) = (groups.get(1).map(|at| &text[at]), &text[groups.get(2)?]);
        let (open, close) = match value.as_bytes() {
            [b'"', .., b'"'] => ("\"", "\""),
            [b'[', .., b']'] => ("[", "]"),
            _ => ("", ""),
        };
        let is_addresses =
            || value.bytes().all(|byte| byte.is_ascii_hexdigit() || b"\".:, -".contains(&byte));
        let is_number = || value.trim_matches('"').parse::<f64>().is_ok();
        let variable = match name {
            Some(name) => variable_for(name),
            None if is_combined && rest.is_empty() && open == "\"" && is_addresses() && !is_number() => {
                "http_x_forwarded_for".to_owned()
            }
            None => {
                unnamed += 1;
                format!("extra_{unnamed}")
            }
        };
        let label = name.map(|name| format!("{name}=")).unwrap_or_default();
        let gap = &text[..text.len() - text.trim_start_matches(' ').len()];
        rest += &format!("{gap}{label}{open}${variable}{close}");
        text = &text[groups.get(0)?.end..];
    }
    Some(Shape { server, is_combined, rest })
}

fn variable_for(name: &str) -> String {
    let known = SHORT_NAMES.iter().find(|(short, _)| *short == name);
    known.map_or_else(|| name.replace(['.', '-'], "_").to_lowercase(), |(_, variable)| (*variable).to_owned())
}
