//! Lists of columns, JSON as typed rows, and the columns that are inferred from it.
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
