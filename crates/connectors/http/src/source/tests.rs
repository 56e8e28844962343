use std::collections::BTreeMap;

use serde_json::{Value, json};
use tailrace_core::testing::shown;
use tailrace_core::{Batch, Tally};
use tailrace_java::Charset;

use super::handler::flume_json;
use super::*;

fn parse(text: &str) -> Result<Batch, u16> {
    flume_json(text, &mut |_| Ok(())).map_err(|refusal| refusal.0.as_u16())
}

fn handle(keys: &[(&str, &str)], uri: &str, content_type: &str, body: &[u8]) -> Result<Vec<String>, u16> {
    let (handler, _) = Handler::configure(&mut Settings::of(keys.iter().copied()));
    let (head, ()) =
        hyper::Request::post(uri).header("content-type", content_type).body(()).unwrap().into_parts();
    let batch = handler.events(&head, body.to_vec(), &Tally::default(), &mut |_| Ok(()));
    batch.map(|batch| shown(&batch)).map_err(|refusal| refusal.0.as_u16())
}

#[test]
fn reads_as_loosely_as_gson() {
    let text =
        "[{headers:{a:1.50,'b'=>\"\\ud83d\\ude00\",c:null}, /* x */ body:'two\nlines'}; {x:[{}]}] # end";
    assert_eq!(shown(&parse(text).unwrap()), ["a=1.50 b=😀 | two\\nlines", "| "]);
    let deep = format!("[{{x:{}", "[".repeat(100_000));
    for bad in ["{}", "[{body:{}}]", "[{}] x", "[{},]", "[{body:'a}]", "[{body:'\\u日本'}]", "[/*", &deep] {
        assert_eq!(parse(bad).unwrap_err(), 400);
    }
    assert_eq!(parse(" ").unwrap_err(), 500);
    assert_eq!(parse(&format!("[{{headers:{{{}z:1}}}}]", "a:1,".repeat(256))).unwrap_err(), 413);
}

#[test]
fn agrees_with_serde_json_on_damaged_requests() {
    let sample =
        json!([{"headers": {"a": "é\n", "b": ""}, "body": "\"x\\\u{1} 😀", "x": [1, {}]}, {"body": "y"}]);
    let pieces = [
        "[", "]", "{", "}", "\"", "'", "\\", ",", ":", "/*", "#", "日", "\\u", "\\ud83d", "\\ude00", "null",
        "",
    ];
    let (mut rng, mut compared) = (fastrand::Rng::with_seed(6), 0);
    for _ in 0..30_000 {
        let mut text = sample.to_string();
        for _ in 0..rng.usize(1..4) {
            let start = text.floor_char_boundary(rng.usize(..text.len()));
            let end = text.floor_char_boundary(start + rng.usize(..3));
            text.replace_range(start..end, rng.choice(pieces).unwrap());
        }
        let ours = parse(&text);
        let Ok(events) = serde_json::from_str::<Vec<BTreeMap<String, Value>>>(&text) else { continue };
        let expect = |event: &BTreeMap<String, Value>| {
            let headers = serde_json::from_value(event.get("headers").cloned().unwrap_or(json!({}))).ok()?;
            Some((headers, event.get("body").map_or(Some(""), Value::as_str)?.as_bytes().to_vec()))
        };
        let Some(expected) = events.iter().map(expect).collect::<Option<Vec<_>>>() else { continue };
        let read = |event: tailrace_core::Event<'_>| -> (BTreeMap<String, String>, _) {
            (
                event.headers().map(|(name, value)| (name.into(), value.into())).collect(),
                event.body().to_vec(),
            )
        };
        assert_eq!(ours.unwrap().iter().map(read).collect::<Vec<_>>(), expected, "{text}");
        compared += 1;
    }
    assert!(compared > 1000, "{compared}");
}

#[test]
fn json_bodies_are_utf8_without_a_byte_order_mark() {
    let body = Charset::named("UTF-16").unwrap().encode(r#"[{"body":"a"}]"#);
    assert_eq!(handle(&[], "/", "text/plain; Charset=\"utf-16\"", &body).unwrap(), ["| a"]);
    for charset in ["UTF-8", "UTF-16LE", "UTF-16BE"].map(|name| Charset::named(name).unwrap()) {
        let body = charset.encode("\u{feff}[{body:'é'}, {body:'\\ufeffb'}]");
        assert_eq!(handle(&[], "/", "application/json", &body).unwrap(), ["| é", "| b"]);
        let body = charset.encode("\u{feff}\"é\"\r\n\u{feff}2\r\n");
        assert_eq!(handle(&[("handler", "json_lines")], "/", "x/y", &body).unwrap(), ["| \"é\"", "| 2"]);
    }
    assert_eq!(handle(&[], "/", "application/json;charset=GBK", b"[]"), Err(500));
}

#[test]
fn blobs_and_lines_take_headers_from_the_query() {
    let blob = [("handler", "blob"), ("handler.mandatoryParameters", "a")];
    assert_eq!(handle(&blob, "/?a=1+%E6%97%A5&a=2&b", "x/y", b"\xff\n").unwrap(), ["a=1 日 b= | \\xff\\n"]);
    assert_eq!(handle(&blob, "/?b=1", "x/y", b""), Err(500));
    let typed = [("handler", "org.apache.flume.sink.solr.morphline.BlobHandler")];
    assert_eq!(handle(&typed, "/", "x/y", b"").unwrap(), ["Content-Type=x/y | "]);
    let lines = [("handler", "json_lines")];
    assert_eq!(
        handle(&lines, "/?a=1", "x/y", b"\xef\xbb\xbf{}\r\n\n[1]").unwrap(),
        ["a=1 | {}", "a=1 | [1]"]
    );
    assert_eq!(handle(&lines, "/", "x/y", b"{}\n{\n"), Err(400));
}

#[test]
fn jetty_keys_that_may_protect_are_not_ignored() {
    let configure =
        |key| tailrace_core::testing::configure(&COMPONENT, &[("port", "1"), (key, "true")]).is_ok();
    assert!(configure("HttpConfiguration.sendServerVersion"));
    assert!(
        !configure("SslContextFactory.needClientAuth") && !configure("SslContextFactory.validatePeerCerts")
    );
}
