//! Lists of columns, each format as typed rows, and the columns that are inferred from it.
#![no_main]

use arrow_schema::Schema;
use tailrace_core::settings::Settings;
use tailrace_core::{Batch, Event};
use tailrace_fuzz::Input;
use tailrace_rows::{Growth, Mapping, Rows, parse_schema, write_json};

const BODIES: &str = r#"{"a":1,"b":"2026-01-31T23:59:00Z","c":{"x":[1.5,null],"y":true},"d":"AP8="}
{"A":"1.50e1","b":1769903940,"c":{"x":"\ud83d\ude00"},"e":[{"k":{}}]}"#;

tailrace_fuzz::checks! {
    declared: [
        "a int not null, b timestamptz, c struct<x list<double>, y boolean>, d binary, _rest string",
        "a decimal(5,2), b timestamp, c map<string,string>, d fixed(2), `e` list<struct<k map<int,uuid>>>",
        "a float, b date, c string, d time, e long",
    ]
    .map(|schema| format!("{schema}\n{BODIES}")),
    inferred: [BODIES],
    lines: [
        "access_log\n\n::1 - bo [31/Jan/2026:23:59:00 +0100] \"GET /a?b\\x22 HTTP/1.1\" 200 - \"-\" \"curl\"",
        "access_log\nescape=json '$msec $upstream_addr ' '\"$request_uri\" $request_time'\n1.5 a, b : c \"/\\u00e9\" 0.1",
        "access_log\n%v:%p %{%F %T}t %D\ns:80 2026-01-31 23:59:00 7",
        "log4j\n%d{ISO8601} [%5.5t] %highlight{%-5p} %X%notEmpty{ %L} %m %ex%n\n2026-01-31T23:59:00,000 [ main] INFO  {a=1} 7 hi",
        "regex\n%{INT:n:int} (?<at:time>\\S+) %{WORD:word}\n7 2026-01-31T23:59:00Z hi",
        "logfmt\n\na=1 b=\"x\\n\" c\na=x a=2.5",
        "syslog\n\n<165>1 2026-01-31T23:59:00Z h app - ID7 [o ip=\"a\\]\"] hi\nJan  1 00:00:01 box su[1]: hi",
    ],
    avro: [concat!(
        r#"{"type":"record","name":"R","fields":[{"name":"a","type":["null","R"]},{"name":"b","type":"#,
        r#"{"type":"map","values":{"type":"bytes","logicalType":"decimal","precision":4,"scale":1}}}]}"#,
        "\n\0\x02\x02k\x02\x05\0"
    )],
    protobuf: [concat!(
        r#"syntax = "proto3"; import "google/protobuf/timestamp.proto"; "#,
        "message M { repeated M a = 1; map<int32, string> b = 2; google.protobuf.Timestamp c = 3; }",
        "\n\x1a\x02\x08\x01\x12\x02\x08\x07"
    )],
}

fn mapping(input: &Input) -> Mapping {
    let key = input.pick(&[
        ("unknownFields", "auto"),
        ("unknownFields", "reject"),
        ("unknownFields", "add"),
        ("maxColumns", "3"),
        ("roundTimes", "false"),
        ("timeZone", "America/New_York"),
    ]);
    Mapping::declare_growing(&mut Settings::of([("format", "json"), key]))
}

/// Each event's row as JSON, or `None` for a misfit.
fn convert(rows: &mut Rows, events: &[Event<'_>]) -> Vec<Option<String>> {
    let places: Vec<_> =
        events.iter().map(|event| rows.push(*event, 0).ok().map(|()| rows.len() - 1)).collect();
    let table = rows.finish().unwrap();
    let show = |row| {
        let mut text = Vec::new();
        write_json(&table, row, &mut text);
        serde_json::from_slice::<serde::de::IgnoredAny>(&text).unwrap();
        String::from_utf8(text).unwrap()
    };
    places.into_iter().map(|row| row.map(show)).collect()
}

/// Every row is valid, and is the same whichever events and misfits surround it.
fn check_rows(mut rows: Rows, events: &[Event<'_>]) {
    let alone: Vec<_> = events.iter().flat_map(|event| convert(&mut rows, &[*event])).collect();
    assert_eq!(convert(&mut rows, events), alone);
}

/// The first line is the schema, and each other one is an event.
fn declared(input: Input) {
    let mut lines = input.bytes.split(|byte| *byte == b'\n');
    let Some(schema) =
        input.accepted(parse_schema(&String::from_utf8_lossy(lines.next().unwrap_or_default())))
    else {
        return;
    };
    let Some(rows) = input.accepted(Rows::new(&mapping(&input), schema.into())) else { return };
    check_rows(rows, &Vec::from_iter(Batch::of(lines.take(8)).iter()));
}

/// A table is inferred from the first event and grows for the others.
fn inferred(input: Input) {
    let batch = Batch::of(input.bytes.split(|byte| *byte == b'\n').take(8));
    let (events, mapping) = (Vec::from_iter(batch.iter()), mapping(&input));
    let growth = Growth { is_inferred: true, ..Growth::default() };
    let Some(fields) = input.accepted(mapping.infer(&growth, &events[..1]).unwrap()) else { return };
    let grown = mapping.grow(&Schema::new(fields), &growth, &events).unwrap();
    check_rows(Rows::growing(&mapping, Schema::new(grown.fields).into(), &growth).unwrap(), &events);
}

/// A table gets its columns from a format and these events, unless the keys are wrong.
fn check_format(input: &Input, keys: &[(&str, &str)], batch: &Batch) {
    let mut settings = Settings::of(keys.iter().copied());
    let mapping = Mapping::declare_growing(&mut settings);
    if input.accepted(settings.problems.pop().map_or(Ok(()), |problem| Err(problem.message))).is_none() {
        return;
    }
    let (events, growth) = (Vec::from_iter(batch.iter()), Growth { is_inferred: true, ..Growth::default() });
    let grown = mapping.grow(&mapping.columns().unwrap_or_else(Schema::empty), &growth, &events).unwrap();
    check_rows(Rows::growing(&mapping, Schema::new(grown.fields).into(), &growth).unwrap(), &events);
}

/// The first line is the format, the second its `logFormat` or `pattern`, and each other one an event. In an event
/// a form feed stands for a line end.
fn lines(input: Input) {
    let mut lines = input.bytes.split(|byte| *byte == b'\n');
    let [format, text] = [(); 2].map(|()| String::from_utf8_lossy(lines.next().unwrap_or_default()));
    let keys = [("format", &*format), (if format == "regex" { "pattern" } else { "logFormat" }, &*text)];
    let joined =
        |line: &[u8]| Vec::from_iter(line.iter().map(|byte| if *byte == 12 { b'\n' } else { *byte }));
    check_format(&input, &keys[..if text.is_empty() { 1 } else { 2 }], &Batch::of(lines.take(8).map(joined)));
}

/// The first line is the schema, and the rest the body.
fn check_message(input: &Input, format: &str, file_name: &str) {
    let mut parts = input.bytes.splitn(2, |byte| *byte == b'\n');
    let path = tailrace_fuzz::file(file_name, parts.next().unwrap_or_default());
    check_format(input, &[("format", format), ("schemaFile", path.to_str().unwrap())], &Batch::of(parts));
}

fn avro(input: Input) {
    check_message(&input, "avro", "schema.avsc");
}

fn protobuf(input: Input) {
    check_message(&input, "protobuf", "schema.proto");
}
