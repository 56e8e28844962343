//! From a request to its events.

use std::borrow::Cow;

use hyper::header::CONTENT_TYPE;
use hyper::http::request::Parts;
use tailrace_core::settings::Settings;
use tailrace_core::{Batch, BatchBuilder, Tally};
use tailrace_java::{Charset, to_text, to_utf8, without_bom};

use super::lenient::Reader;
use super::{REQUEST_BYTES_MAX, Refusal};

const EVENTS_MAX: usize = 1_000_000;
/// The most headers of one event. Setting one costs a look at each before it.
const HEADERS_MAX: usize = 256;

/// Told the size of a batch as it grows, and may refuse it.
pub type Growth<'a> = &'a mut dyn FnMut(usize) -> Result<(), Refusal>;

pub struct Handler {
    kind: Kind,
    mandatory: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Json,
    JsonLines,
    Blob,
    /// The morphline sink's handler, which also keeps the content type.
    TypedBlob,
}

impl Handler {
    /// The handler, and the limit on bodies if it brings its own.
    pub fn configure(settings: &mut Settings) -> (Self, Option<usize>) {
        let kind = settings.key("handler", "How a request becomes events.").choice([
            ("json", Kind::Json),
            ("json_lines", Kind::JsonLines),
            ("blob", Kind::Blob),
            ("org.apache.flume.source.http.JSONHandler", Kind::Json),
            ("org.apache.flume.source.http.BLOBHandler", Kind::Blob),
            ("org.apache.flume.sink.solr.morphline.BlobHandler", Kind::TypedBlob),
        ]);
        let help = "Query parameters that every request must have, separated by commas. Not for `json`.";
        let names: String = settings.key("handler.mandatoryParameters", help).optional().unwrap_or_default();
        let mandatory =
            names.split(',').map(str::trim).filter(|name| !name.is_empty()).map(str::to_owned).collect();
        let help = "The morphline `BlobHandler`'s default for `maxRequestBytes`.";
        let longest = settings.key("handler.maxBlobLength", help).within(1..=i32::MAX as usize, 100_000_000);
        for (key, applies) in [
            ("handler.mandatoryParameters", kind != Kind::Json),
            ("handler.maxBlobLength", kind == Kind::TypedBlob),
        ] {
            if settings.has(key) && !applies {
                settings.warn(key, format!("{key} has no effect with this handler"));
            }
        }
        (Self { kind, mandatory }, (kind == Kind::TypedBlob).then_some(longest.min(REQUEST_BYTES_MAX)))
    }

    pub fn events(
        &self,
        head: &Parts,
        mut body: Vec<u8>,
        tally: &Tally,
        grown: Growth<'_>,
    ) -> Result<Batch, Refusal> {
        let content_type =
            head.headers.get(CONTENT_TYPE).map(|value| String::from_utf8_lossy(value.as_bytes()));
        if self.kind == Kind::Json {
            let charset = charset(content_type.as_deref().unwrap_or_default())?;
            let text = to_text(&body, charset).unwrap_or_else(|_| {
                tally.add_figure("requests_with_malformed_text", 1);
                String::from_utf8_lossy(&to_utf8(&body, charset)).into_owned().into()
            });
            return flume_json(&text, grown);
        }
        let mut parameters: Vec<_> =
            form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).collect();
        check_headers(parameters.len())?;
        if let Some(name) =
            self.mandatory.iter().find(|name| parameters.iter().all(|(given, _)| given != *name))
        {
            return Err(Refusal::unhandled(format!("the query parameter {name} is required")));
        }
        if self.kind == Kind::TypedBlob {
            parameters.extend(content_type.map(|value| ("Content-Type".into(), value)));
        }
        if self.kind == Kind::JsonLines
            && let Cow::Owned(converted) = to_utf8(&body, Charset::UTF_8)
        {
            body = converted;
        }
        let length = body.len();
        let mut builder = BatchBuilder::over(body);
        // In reverse, so that the first of a repeated name counts.
        for (name, value) in parameters.iter().rev() {
            builder.common_header(name, value);
        }
        if self.kind == Kind::JsonLines {
            json_lines(&mut builder, grown)?;
        } else {
            builder.push_range(0..length, 0);
        }
        Ok(builder.finish())
    }
}

fn charset(content_type: &str) -> Result<Charset, Refusal> {
    let mut parameters = content_type.split(';').filter_map(|parameter| parameter.split_once('='));
    let stated = parameters.find(|(name, _)| name.trim().eq_ignore_ascii_case("charset"));
    let charset =
        stated.map_or(Some(Charset::UTF_8), |(_, name)| Charset::named(name.trim().trim_matches('"')));
    (charset.filter(|charset| ["UTF-8", "UTF-16", "UTF-32"].contains(&charset.name())))
        .ok_or_else(|| Refusal::unhandled("the charset must be UTF-8, UTF-16 or UTF-32"))
}

/// Reads `[{"headers": {"name": "value"}, "body": "text"}]`.
pub fn flume_json(text: &str, grown: Growth<'_>) -> Result<Batch, Refusal> {
    let (mut reader, mut builder) = (Reader::new(text), BatchBuilder::default());
    if reader.is_at_end() {
        return Err(Refusal::unhandled("the request has no body"));
    }
    let mut headers = Vec::new();
    reader.array(|reader| {
        let mut body = None;
        headers.clear();
        reader.object(|reader, name| match &*name {
            "body" => reader.scalar().map(|text| body = text),
            "headers" if !reader.null() => reader.object(|reader, name| {
                headers.extend(reader.scalar()?.map(|value| (name, value)));
                check_headers(headers.len())
            }),
            "headers" => Ok(()),
            _ => reader.skip(),
        })?;
        builder.push(without_bom(body.unwrap_or_default().as_bytes()));
        for (name, value) in &headers {
            builder.header(name, value);
        }
        check_batch(&builder)?;
        grown(builder.size())
    })?;
    reader.finish().map(|()| builder.finish())
}

/// Makes an event of each line that is not blank, if every one is JSON.
fn json_lines(builder: &mut BatchBuilder, grown: Growth<'_>) -> Result<(), Refusal> {
    let mut start = 0;
    for number in 1_u64.. {
        let Some(rest) = builder.data().get(start..).map(without_bom) else { break };
        start = builder.data().len() - rest.len();
        let length = memchr::memchr(b'\n', rest).unwrap_or(rest.len());
        let line = rest[..length].strip_suffix(b"\r").unwrap_or(&rest[..length]);
        if !line.trim_ascii().is_empty() {
            serde_json::from_slice::<&serde_json::value::RawValue>(line).map_err(|cause| {
                Refusal::bad(format!("line {number} is not JSON, from column {}", cause.column()))
            })?;
            builder.push_range(start..start + line.len(), builder.len() as u64);
            check_batch(builder)?;
            grown(builder.size().saturating_sub(builder.data().len()))?;
        }
        start += length + 1;
    }
    Ok(())
}

fn check_headers(count: usize) -> Result<(), Refusal> {
    if count > HEADERS_MAX {
        return Err(Refusal::too_large(format!("an event has more than {HEADERS_MAX} headers")));
    }
    Ok(())
}

fn check_batch(builder: &BatchBuilder) -> Result<(), Refusal> {
    if builder.len() > EVENTS_MAX || builder.size() > Batch::MAX_BYTES {
        return Err(Refusal::too_large(format!(
            "a request may hold {EVENTS_MAX} events and 256 MiB; send fewer"
        )));
    }
    Ok(())
}
