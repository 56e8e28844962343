//! nginx's `log_format`.

use crate::columns::Type;
use crate::template::{Builder, Shape, Spec, Style};
use crate::time::TimePattern;

/// Adds the pieces of a format, and returns how it writes values.
pub(super) fn add(format: &str, builder: &mut Builder) -> Result<Style, String> {
    let (style, format) = directive(format)?;
    let format = format.replace("$uri$is_args$args", "$request_uri");
    let mut rest = format.as_str();
    while let Some((before, after)) = rest.split_once('$') {
        builder.literal(before);
        let name;
        (name, rest) = match after.strip_prefix('{') {
            Some(inside) => inside.split_once('}').ok_or("a ${ is not closed")?,
            None => after.split_at(after.find(|c: char| !is_name(c)).unwrap_or(after.len())),
        };
        if name.is_empty() {
            return Err("a $ has no variable's name after it".to_owned());
        }
        let mut spec = variable(&name.to_ascii_lowercase())?;
        spec.written = format!("${name}");
        builder.field(spec);
    }
    builder.literal(rest);
    Ok(style)
}

fn is_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// The format in `log_format main escape=json '...' '...';`, of which all but the format may be left out.
fn directive(text: &str) -> Result<(Style, String), String> {
    let mut rest = text.strip_prefix("log_format ").unwrap_or(text).trim_start();
    let after_name = rest.trim_start_matches(|c| is_name(c) || c == '-');
    if after_name.starts_with(char::is_whitespace) {
        let next = after_name.trim_start();
        if text.starts_with("log_format ") || next.starts_with("escape=") || pieces(next).is_some() {
            rest = next;
        }
    }
    let mut style = Style::Escaped;
    if let Some((escape, after)) =
        rest.strip_prefix("escape=").and_then(|s| s.split_once(char::is_whitespace))
    {
        style = match escape {
            "default" => Style::Escaped,
            "json" => Style::Json,
            "none" => Style::Unescaped,
            _ => return Err("escape= must be default, json or none".to_owned()),
        };
        rest = after.trim_start();
    }
    Ok((style, pieces(rest).unwrap_or_else(|| rest.to_owned())))
}

/// What quoted pieces stand for, if the text is nothing else.
fn pieces(text: &str) -> Option<String> {
    let (mut format, mut rest) = (String::new(), text.strip_suffix(';').unwrap_or(text).trim_end());
    // In `"$request" "$http_referer"` the quotes are the log's own.
    let first = rest.strip_prefix("\"$").and_then(|rest| rest.split_once('"'));
    if first.is_some_and(|(name, _)| name.chars().all(is_name)) {
        return None;
    }
    while !rest.is_empty() {
        let mut characters = rest.chars();
        let quote = characters.next().filter(|c| matches!(c, '\'' | '"'))?;
        loop {
            match characters.next()? {
                c if c == quote => break,
                '\\' => match characters.next()? {
                    't' => format.push('\t'),
                    c @ ('"' | '\'' | '\\') => format.push(c),
                    c => format.extend(['\\', c]),
                },
                c => format.push(c),
            }
        }
        rest = characters.as_str().trim_start();
    }
    Some(format)
}

fn variable(name: &str) -> Result<Spec, String> {
    let word = |name| Spec::text(name, Shape::Word);
    Ok(match name {
        "remote_addr" => word("client"),
        "remote_port" => Spec::number("client_port", Type::Int),
        "remote_user" => Spec::text(name, Shape::User),
        "time_local" => Spec::time("time", TimePattern::strftime("%d/%b/%Y:%T %z")?),
        "time_iso8601" => Spec::time("time", TimePattern::strftime("%FT%T%z")?),
        "msec" => Spec::time("time", TimePattern::count(0)),
        "request" => Spec::request(),
        "request_uri" => Spec::uri(),
        "request_method" => word("method"),
        "server_protocol" => word("protocol"),
        "uri" | "document_uri" => Spec::text("path", Shape::Text),
        "args" | "query_string" => Spec::text("query", Shape::Text),
        "status" | "server_port" | "pid" => Spec::number(name, Type::Int),
        "body_bytes_sent" => Spec::number("bytes", Type::Long),
        "bytes_sent" | "request_length" | "connection" | "connection_requests" => {
            Spec::number(name, Type::Long)
        }
        "request_time" | "connection_time" | "gzip_ratio" => Spec::number(name, Type::Double),
        "http_referer" | "http_referrer" => Spec::text("referer", Shape::Text),
        "http_user_agent" => Spec::text("user_agent", Shape::Text),
        "http_x_forwarded_for" => Spec::text("forwarded_for", Shape::List),
        "host" | "hostname" | "scheme" | "server_addr" | "server_name" | "request_id" | "pipe" => word(name),
        "upstream_addr" | "upstream_status" | "upstream_response_length" => Spec::text(name, Shape::List),
        _ if name.starts_with("upstream_bytes_")
            || (name.starts_with("upstream_") && name.ends_with("_time")) =>
        {
            Spec::text(name, Shape::List)
        }
        _ if name.starts_with("ssl_") && !name.contains("client") => word(name),
        _ => Spec::text(name, Shape::Text),
    })
}
