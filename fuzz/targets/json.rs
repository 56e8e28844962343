//! The JSON scanner, the `http` source's handlers and Elasticsearch's documents, against serde_json.
#![no_main]

#[path = "../../crates/connectors/elasticsearch/src/document.rs"]
mod document;
#[path = "../../crates/connectors/http/src/source/handler.rs"]
mod handler;
#[path = "../../crates/connectors/http/src/source/lenient.rs"]
mod lenient;

use serde_json::{Value, json};
use tailrace_core::settings::Settings;
use tailrace_core::{Batch, Tally};
use tailrace_fuzz::{EVENTS, Input, plain};
use tailrace_java::without_bom;
use tailrace_json::{Scanner, lex};

const REQUEST_BYTES_MAX: usize = 1 << 20;

/// Stands in for the `http` source's answer to a request that it does not store.
#[derive(Debug)]
pub struct Refusal;

impl Refusal {
    fn bad(_: impl Into<String>) -> Self {
        Self
    }

    fn too_large(_: impl Into<String>) -> Self {
        Self
    }

    fn unhandled(_: impl Into<String>) -> Self {
        Self
    }
}

tailrace_fuzz::checks! {
    scanner: [concat!("a.b.1\n", r#"{"x":"\ud83d\ude00\n","a":{"b":[-1.5e3,"\u00e9",null,true]}}"#)],
    flume_request: [
        r#"[{"headers":{"a":"\ud83d\ude00","b":null},"body":"one\n","x":[1,{}]}]"#,
        "/* c */ [{headers => {a = b; 'c': 1}, body: 'two'}] # d",
    ],
    any_request: ["/?a=1&b=%C3%A9+x\napplication/json; charset=\"UTF-16\"\n{\"a\":1}\r\n\n[2]"],
    documents: [EVENTS],
}

/// The scanner accepts what serde_json does, and finds the same field.
fn scanner(input: Input) {
    let [path, text] = input.lines();
    let (text, mut scanner) = (text.as_bytes(), Scanner::default());
    let slot = scanner.want(&path[..path.floor_char_boundary(60)]);
    scanner.want_members();
    let is_json = scanner.scan(text);
    // Only the scanner limits the depth of a value that is passed over.
    if text.iter().filter(|byte| b"[{".contains(byte)).count() < 100 {
        assert_eq!(is_json, serde_json::from_slice::<serde::de::IgnoredAny>(without_bom(text)).is_ok());
    }
    let Some(tree) = input.accepted(serde_json::from_slice::<Value>(text)) else { return };
    assert!(is_json);
    for [name, value] in scanner.members(text) {
        assert!(tree.get(&*lex::unquoted(name)).is_some());
        if let Value::String(expected) = serde_json::from_slice(value).unwrap() {
            assert_eq!(lex::unquoted(value), expected);
        }
    }
    // A tree holds each name once, and its text is what a path without repeats must find.
    let text = tree.to_string();
    assert!(scanner.scan(text.as_bytes()));
    if path.len() <= 60 && !path.contains('.') && tree.is_object() {
        let expected = tree.get(&path).filter(|value| !value.is_null()).map(Value::to_string);
        assert_eq!(scanner.field(text.as_bytes(), slot), expected.as_ref().map(String::as_bytes));
    }
}

/// Strict JSON means what it means to serde_json, and events that were accepted can be sent again.
fn flume_request(input: Input) {
    let text = input.text();
    let Some(batch) = input.accepted(handler::flume_json(&text, &mut |_| Ok(()))) else { return };
    let events = plain(&batch);
    if let Ok(Value::Array(sent)) = serde_json::from_str(&text) {
        assert_eq!(sent.len(), events.len());
        for (sent, (body, headers)) in sent.iter().zip(&events) {
            assert!(sent["body"].as_str().is_none_or(|text| without_bom(text.as_bytes()) == body));
            for (name, value) in sent["headers"].as_object().into_iter().flatten() {
                assert!(value.as_str().is_none_or(|text| headers[name] == text));
            }
        }
    }
    let strict = events
        .iter()
        .map(|(body, headers)| json!({"body": str::from_utf8(body).unwrap(), "headers": headers}));
    let again = handler::flume_json(&strict.collect::<Value>().to_string(), &mut |_| Ok(())).unwrap();
    assert_eq!(plain(&again), events);
}

/// The first two lines are the request's URI and its content type.
fn any_request(input: Input) {
    let mut lines = input.bytes.splitn(3, |byte| *byte == b'\n');
    let [uri, content_type, body] = std::array::from_fn(|_| lines.next().unwrap_or_default());
    let Some(request) =
        input.accepted(hyper::Request::post(uri).header("content-type", content_type).body(()))
    else {
        return;
    };
    let kind =
        input.pick(&["json_lines", "json", "blob", "org.apache.flume.sink.solr.morphline.BlobHandler"]);
    let (handler, _) = handler::Handler::configure(&mut Settings::of([("handler", kind)]));
    let outcome = handler.events(&request.into_parts().0, body.to_vec(), &Tally::default(), &mut |_| Ok(()));
    let Some(batch) = input.accepted(outcome) else { return };
    let bodies: Vec<_> = plain(&batch).into_iter().map(|(body, _)| body).collect();
    match kind {
        "json" => {}
        "json_lines" => {
            assert!(bodies.iter().all(|line| serde_json::from_slice::<serde::de::IgnoredAny>(line).is_ok()))
        }
        _ => assert_eq!(bodies, [body]),
    }
}

/// Whatever an event holds, its document is one line with one JSON object.
fn documents(input: Input) {
    use document::Format::{Event, Flat, Json, Logstash};
    let format = input.pick(&[Json, Event, Logstash, Flat]);
    for event in input.batch().iter().chain(Batch::of([input.bytes]).iter()) {
        let mut text = Vec::new();
        if document::time(event, 0).is_ok_and(|millis| format.write(event, millis, &mut text).is_ok()) {
            assert!(text.starts_with(b"{") && !text.contains(&b'\n'));
            serde_json::from_slice::<serde::de::IgnoredAny>(&text).unwrap();
        }
    }
}
