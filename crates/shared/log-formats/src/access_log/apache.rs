//! Apache's `LogFormat`.

use crate::columns::Type;
use crate::template::{Builder, Shape, Spec};
use crate::time::TimePattern;

/// The format in `LogFormat "..." name`, of which all but the format may be left out. A properties file drops the
/// backslash of `\"`, so the quotes inside may be escaped or not.
pub(super) fn unquoted(text: &str) -> String {
    let bare = text.strip_prefix("LogFormat ").unwrap_or(text).trim_start();
    let is_nickname = |name: &str| name.trim_start().chars().all(|c| c.is_alphanumeric() || "_-".contains(c));
    let quoted = bare.strip_prefix('"').and_then(|rest| rest.rsplit_once('"')).filter(|(inside, after)| {
        // In `"%h" "%r"` the quotes are the log's own.
        let is_of_first_field =
            inside.split_once('"').is_some_and(|(first, _)| first.matches('%').count() == 1);
        is_nickname(after)
            && (bare != text || !is_of_first_field || inside.split('"').next().is_some_and(is_open))
    });
    quoted.map_or(bare, |(inside, _)| inside).replace("\\\"", "\"").replace("\\t", "\t")
}

/// Whether a quote after this text would open a field, and not close one.
fn is_open(before: &str) -> bool {
    before.ends_with([' ', '\t', '\\', '=', ':'])
}

pub(super) fn add(format: &str, builder: &mut Builder) -> Result<(), String> {
    let format = format.replace("%U%q", "%{uri}U");
    let mut rest = format.as_str();
    while let Some((before, after)) = rest.split_once('%') {
        builder.literal(before);
        let is_modifier = |c: char| c.is_ascii_digit() || "!,<>".contains(c);
        rest = after.trim_start_matches(is_modifier);
        let mut argument = "";
        if let Some(inside) = rest.strip_prefix('{') {
            (argument, rest) = inside.split_once('}').ok_or("a %{ is not closed")?;
            rest = rest.trim_start_matches(is_modifier);
        }
        let length = if rest.starts_with('^') { 3 } else { 1 };
        let letter;
        (letter, rest) = rest.split_at_checked(length).ok_or("a % has no directive's letter after it")?;
        if letter == "%" {
            builder.literal("%");
            continue;
        }
        let mut spec = directive(letter, argument)?;
        spec.written = format!("%{}", &after[..after.len() - rest.len()]);
        let [open, close] = if (letter, argument) == ("t", "") { ["[", "]"] } else { ["", ""] };
        builder.literal(open);
        builder.field(spec);
        builder.literal(close);
    }
    builder.literal(rest);
    Ok(())
}

fn directive(letter: &str, argument: &str) -> Result<Spec, String> {
    let (word, text) = (|name| Spec::text(name, Shape::Word), |name: &str| Spec::text(name, Shape::Text));
    let lower = argument.to_ascii_lowercase();
    Ok(match (letter, lower.as_str()) {
        ("a" | "h", "") => word("client"),
        ("a" | "h", _) => word("peer"),
        ("A", _) => word("server_addr"),
        ("b" | "B", _) => Spec::number("bytes", Type::Long),
        ("D", _) | ("T", "us") => Spec::number("request_micros", Type::Long),
        ("T", "ms") => Spec::number("request_millis", Type::Long),
        ("T", _) => Spec::number("request_time", Type::Double),
        ("f", _) => text("filename"),
        ("H", _) => word("protocol"),
        ("I", _) => Spec::number("request_length", Type::Long),
        ("O", _) => Spec::number("bytes_sent", Type::Long),
        ("S", _) => Spec::number("bytes_transferred", Type::Long),
        ("^FB", _) => Spec::number("first_byte_micros", Type::Long),
        ("k", _) => Spec::number("keepalive_requests", Type::Long),
        ("l", _) => word("ident"),
        ("L", _) => word("log_id"),
        ("m", _) => word("method"),
        ("p", "remote") => Spec::number("client_port", Type::Int),
        ("p", _) => Spec::number("server_port", Type::Int),
        ("P", "" | "pid") => Spec::number("pid", Type::Int),
        ("P", _) => word("thread_id"),
        ("q", _) => text("query"),
        ("r", _) => Spec::request(),
        ("R", _) => word("handler"),
        ("s", _) => Spec::number("status", Type::Int),
        ("t", _) => time(argument.trim_start_matches("begin:").trim_start_matches("end:"))?,
        ("u", _) => Spec::text("remote_user", Shape::User),
        ("U", "uri") => Spec::uri(),
        ("U", _) => text("path"),
        ("v", _) => word("server_name"),
        ("V", _) => word("host"),
        ("X", _) => word("connection_status"),
        ("i", "referer") => text("referer"),
        ("i", "user-agent") => text("user_agent"),
        ("i", "x-forwarded-for") => Spec::text("forwarded_for", Shape::List),
        ("i" | "^ti", name) => text(&format!("http_{name}")),
        ("o" | "^to", name) => text(&format!("sent_http_{name}")),
        ("C", name) => text(&format!("cookie_{name}")),
        ("e" | "n" | "x" | "c", name) => text(name),
        _ => return Err(format!("%{letter} is not a directive of Apache's LogFormat")),
    })
}

fn time(format: &str) -> Result<Spec, String> {
    let pattern = match format {
        "" => TimePattern::strftime("%d/%b/%Y:%T%f %z")?,
        "sec" => TimePattern::count(0),
        "msec" => TimePattern::count(3),
        "usec" => TimePattern::count(6),
        "msec_frac" | "usec_frac" => return Ok(Spec::time(format, TimePattern::java("SSSSSS")?)),
        _ => TimePattern::strftime(format)?,
    };
    Ok(Spec::time("time", pattern))
}
