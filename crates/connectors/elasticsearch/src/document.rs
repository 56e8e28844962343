//! From an event to a document.

use std::borrow::Cow;
use std::io::Write;

use jiff::Timestamp;
use tailrace_core::settings::Settings;
use tailrace_core::{ErrorKind, Event, Reason};
use tailrace_json::{is_too_deep, lex, skip};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// `@timestamp`, `headers` and `body`.
    Event,
    /// The body is the document.
    Json,
    /// What Flume's `ElasticSearchLogStashEventSerializer` wrote.
    Logstash,
    /// What Flume's `ElasticSearchDynamicSerializer` wrote: `body`, and a field for each header.
    Flat,
}

/// The headers that [`Format::Logstash`] repeats at the top, and their fields.
const LOGSTASH_FIELDS: [(&str, &str); 4] =
    [("source", "@source"), ("type", "@type"), ("host", "@source_host"), ("src_path", "@source_path")];

impl Format {
    pub fn declare(settings: &mut Settings) -> Self {
        let help = "The shape of each document. Without `index` or this key, serializer decides.";
        let choices = [
            ("event", Self::Event),
            ("json", Self::Json),
            ("logstash", Self::Logstash),
            ("flat", Self::Flat),
        ];
        let format = settings.key("format", help).choice(choices);
        let help = "Flume's LogStash or Dynamic serializer, which mean the formats `logstash` and `flat`.";
        let flumes =
            settings.key("serializer", help).parsed("class", |class| match class.rsplit('.').next() {
                Some("ElasticSearchLogStashEventSerializer") => Ok(Self::Logstash),
                Some("ElasticSearchDynamicSerializer") => Ok(Self::Flat),
                _ => Err("Tailrace cannot run that class; set format instead".into()),
            });
        match (settings.has("format"), flumes) {
            (false, Some(flumes)) => flumes,
            (false, None) if !settings.has("index") => Self::Logstash,
            _ => format,
        }
    }

    pub fn has_time(self) -> bool {
        matches!(self, Self::Event | Self::Logstash)
    }

    /// Whether the event is a blank line between JSON objects, which is no document and no fault.
    pub fn is_blank(self, event: Event<'_>) -> bool {
        self == Self::Json && lex::start(event.body()) == event.body().len()
    }

    /// Appends the document, on one line. The error is the reason for a dead letter.
    pub fn write(self, event: Event<'_>, millis: i64, out: &mut Vec<u8>) -> Result<(), Reason> {
        let body = str::from_utf8(event.body()).map_err(|_| "the body is not UTF-8")?;
        let [body_field, headers_field] = match self {
            Self::Json => return json(body, out),
            Self::Flat => {
                let headers = event.headers().filter(|(name, _)| *name != "body");
                object([("body", body.into())].into_iter().chain(headers), out);
                return Ok(());
            }
            Self::Event => ["body", "headers"],
            Self::Logstash => ["@message", "@fields"],
        };
        let repeated = if self == Self::Logstash { &LOGSTASH_FIELDS[..] } else { &[] };
        let repeated = repeated.iter().filter_map(|(header, field)| Some((*field, event.header(header)?)));
        let first = [("@timestamp", spelled(millis)?.into()), (body_field, body.into())];
        object(first.into_iter().chain(repeated), out);
        // The object is opened again for its last member.
        out.pop();
        drop(write!(out, ",\"{headers_field}\":"));
        object(event.headers(), out);
        out.push(b'}');
        Ok(())
    }
}

const NOT_A_TIME: &str =
    "the timestamp header is neither milliseconds since 1970 nor an ISO 8601 time with an offset";

/// The `timestamp` header, or failing that the present.
pub fn time(event: Event<'_>, now_millis: i64) -> Result<i64, String> {
    let Some(text) = event.header("timestamp") else { return Ok(now_millis) };
    text.parse().or_else(|_| text.parse().map(Timestamp::as_millisecond)).map_err(|_| NOT_A_TIME.into())
}

/// A time as the servers recognize it in a field that has no mapping yet.
pub fn spelled(millis: i64) -> Result<String, String> {
    Ok(format!("{:.3}", Timestamp::from_millisecond(millis).map_err(|_| NOT_A_TIME)?))
}

fn json(body: &str, out: &mut Vec<u8>) -> Result<(), Reason> {
    let (body, start) = (body.as_bytes(), lex::start(body.as_bytes()));
    let end = skip(body, start).filter(|&end| body[start] == b'{' && lex::blanks(body, end) == body.len());
    if end.is_none() && is_too_deep(body) {
        return Err(ErrorKind::TooLarge.reason("the body nests more than 200 deep"));
    }
    let text = &body[start..end.ok_or("the body is not a JSON object")?];
    // In valid JSON a line break is white space, and here it would end the document.
    out.extend(text.iter().map(|&byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { byte }));
    Ok(())
}

fn object<'a>(fields: impl Iterator<Item = (&'a str, Cow<'a, str>)>, out: &mut Vec<u8>) {
    out.push(b'{');
    for (at, (name, value)) in fields.enumerate() {
        if at > 0 {
            out.push(b',');
        }
        string(name, out);
        out.push(b':');
        string(&value, out);
    }
    out.push(b'}');
}

pub fn string(text: &str, out: &mut Vec<u8>) {
    // Writing to a vector cannot fail.
    drop(serde_json::to_writer(out, text));
}

#[cfg(test)]
mod tests {
    use tailrace_core::BatchBuilder;

    use super::*;

    fn document(format: Format, body: &[u8]) -> Result<String, Reason> {
        let (mut batch, mut out) = (BatchBuilder::default(), Vec::new());
        batch.common_header("host", "h");
        batch.push(body);
        format.write(batch.finish().get(0).unwrap(), 1500, &mut out).map(|()| String::from_utf8(out).unwrap())
    }

    #[test]
    fn each_format_has_its_shape() {
        let time = r#""@timestamp":"1970-01-01T00:00:01.500Z""#;
        for (format, expected) in [
            (Format::Event, format!(r#"{{{time},"body":"{{\n}}","headers":{{"host":"h"}}}}"#)),
            (
                Format::Logstash,
                format!(r#"{{{time},"@message":"{{\n}}","@source_host":"h","@fields":{{"host":"h"}}}}"#),
            ),
            (Format::Flat, r#"{"body":"{\n}","host":"h"}"#.into()),
            (Format::Json, "{ }".into()),
        ] {
            assert_eq!(document(format, b"{\n}"), Ok(expected));
        }
    }

    #[test]
    fn a_body_cannot_add_an_action() {
        for body in [&b"{}\n{\"delete\":{}}"[..], b"{\"a\":\"\n\"}", b"[]", b"", b"{\"a\":\"\xff\"}"] {
            assert!(document(Format::Json, body).is_err(), "{body:?}");
        }
        assert_eq!(document(Format::Json, "\u{feff}{}\r".as_bytes()).unwrap(), "{}");
        let deep = format!(r#"{{"a":{}{}}}"#, "[".repeat(200), "]".repeat(200));
        assert_eq!(document(Format::Json, deep.as_bytes()).unwrap_err().kind, ErrorKind::TooLarge);
    }
}
