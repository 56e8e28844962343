//! A Beat's JSON as an event.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;
use tailrace_core::BatchBuilder;
use tailrace_java::without_bom;

/// What becomes an event's body.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Body {
    Json,
    Message,
}

/// The members that matter at any level. They stay raw, since processors may give them any type.
#[derive(Default, Deserialize)]
struct Members<'a> {
    #[serde(borrow, rename = "@timestamp")]
    timestamp: Option<&'a RawValue>,
    message: Option<&'a RawValue>,
    host: Option<&'a RawValue>,
    name: Option<&'a RawValue>,
    log: Option<&'a RawValue>,
    file: Option<&'a RawValue>,
    path: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// Adds an event. Text that is no JSON object is kept as it is, without headers.
pub(super) fn add(json: &[u8], body: Body, to: &mut BatchBuilder) {
    let json = without_bom(json);
    let top = members(json);
    let message = text(top.message.filter(|_| body == Body::Message));
    to.push(message.as_ref().map_or(json, |message| without_bom(message.as_bytes())));
    if let Some(time) = text(top.timestamp).and_then(|time| time.parse::<jiff::Timestamp>().ok()) {
        to.header("timestamp", itoa::Buffer::new().format(time.as_millisecond()));
    }
    if let Some(host) = text(inside(top.host).name).or_else(|| text(top.host)) {
        to.header("host", &host);
    }
    if let Some(file) = text(inside(inside(top.log).file).path) {
        to.header("file", &file);
    }
}

fn members(json: &[u8]) -> Members<'_> {
    // Serde would also fill a struct from an array.
    let is_object = json.trim_ascii_start().starts_with(b"{");
    is_object.then(|| serde_json::from_slice(json).ok()).flatten().unwrap_or_default()
}

fn inside(value: Option<&RawValue>) -> Members<'_> {
    value.map(|value| members(value.get().as_bytes())).unwrap_or_default()
}

fn text(value: Option<&RawValue>) -> Option<Cow<'_, str>> {
    serde_json::from_str(value?.get()).ok().map(|Text(text)| text)
}
