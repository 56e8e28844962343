mod growth;
mod limits;
mod lines;
mod messages;
mod passes;

use arrow_schema::{DataType, Field, Schema};
use serde_json::Value;
use tailrace_core::settings::Settings;
use tailrace_core::{Batch, BatchBuilder, Count, Tally};

use super::*;

fn mapping(keys: &[(&str, &str)]) -> Mapping {
    let mut settings = Settings::of([("format", "json")].iter().chain(keys).copied());
    let mapping = Mapping::declare_growing(&mut settings);
    assert!(settings.problems.is_empty());
    mapping
}

/// Each event as its row in JSON, or as why it has none.
fn convert(mapping: &Mapping, schema: Schema, events: &Batch) -> Vec<String> {
    convert_with(Rows::new(mapping, schema.into()).unwrap(), events)
}

fn convert_with(mut rows: Rows, events: &Batch) -> Vec<String> {
    let results: Vec<_> =
        events.iter().map(|event| rows.push(event, 86_400_000).map(|()| rows.len() - 1)).collect();
    let batch = rows.finish().unwrap();
    let show = |row| {
        let mut text = Vec::new();
        write_json(&batch, row, &mut text);
        String::from_utf8(text).unwrap()
    };
    results.into_iter().map(|result| result.map_or_else(|misfit| misfit.to_string(), show)).collect()
}

/// What a column of this type makes of a JSON value, or `None` for a misfit that names it.
fn stored(keys: &[(&str, &str)], kind: &str, value: &str) -> Option<String> {
    let schema = parse_schema(&format!("v {kind}")).unwrap();
    let row = convert(&mapping(keys), schema, &Batch::of([format!("{{\"v\": {value} }}")])).remove(0);
    let value = row.strip_prefix("{\"v\":").map(|rest| rest[..rest.len() - 1].to_owned());
    assert!(value.is_some() || row.starts_with("field \"v"), "{row}");
    value
}

#[test]
fn a_date_that_contradicts_the_pattern_does_not_roll_over() {
    let keys = [("timeFormat", "dd/MM/yyyy")];
    for value in ["12/31/2026", "31/02/2026", "1/2/26"] {
        for kind in ["date", "timestamp"] {
            assert_eq!(stored(&keys, kind, &format!("\"{value}\"")), None, "{value}");
        }
    }
    assert_eq!(stored(&keys, "date", "\"2026/01/02\"").unwrap(), "\"2026-01-02\"");
    assert_eq!(stored(&[("timeFormat", "M/d/yy")], "date", "\"2/29/24\"").unwrap(), "\"2024-02-29\"");
    let why = convert(&mapping(&[]), parse_schema("v date").unwrap(), &Batch::of([r#"{"v":46053}"#]));
    assert!(why[0].contains("a spreadsheet's count of days"), "{why:?}");
}

#[test]
fn a_stated_null_is_not_missing() {
    let mut rows =
        Rows::new(&mapping(&[]), parse_schema("a int, b int, _rest string").unwrap().into()).unwrap();
    for (body, missing) in [
        (r#"{"a":null}"#, &[1, 2][..]),
        ("{}", &[0, 1, 2]),
        (r#"{"a":1,"B":null,"x":null}"#, &[2]),
        // These take the second pass.
        (r#"{"b":null,"x":1}"#, &[0]),
        (r#"{"a":null,"a":null}"#, &[1, 2]),
        (r#"{"a":null,"a":1}"#, &[1, 2]),
    ] {
        rows.push(Batch::of([body]).get(0).unwrap(), 0).unwrap();
        assert_eq!(rows.missing(), missing, "{body}");
    }
    assert_eq!(rows.finish().unwrap().column(0).null_count(), 4);
}

#[test]
fn a_value_is_stored_whole_or_not_at_all() {
    for (kind, value, expected) in [
        ("int", "2147483647", Some("2147483647")),
        ("int", "2147483648", None),
        ("int", "\"200\"", Some("200")),
        ("int", "1.50e1", Some("15")),
        ("int", "1.5", None),
        ("int", "\"-\"", None),
        ("int", "\"\"", None),
        ("int", "true", None),
        ("int not null", "null", None),
        ("long", "9007199254740993", Some("9007199254740993")),
        ("float", "1e39", None),
        ("float", "1e-60", None),
        ("double", "0.0e5", Some("0.0")),
        ("double", "\"NaN\"", Some("\"NaN\"")),
        ("decimal(5,2)", "-123.4", Some("-123.40")),
        ("decimal(5,2)", "1234", None),
        ("decimal(5,2)", "0.001", None),
        (
            "decimal(38,0)",
            "99999999999999999999999999999999999999",
            Some("99999999999999999999999999999999999999"),
        ),
        ("boolean", "\"TRUE\"", Some("true")),
        ("boolean", "2", None),
        ("string", r#""a\n\ud83d\ude00""#, Some("\"a\\n😀\"")),
        ("string", r#""\ud83d""#, None),
        ("string", "{\"a\": 1.10}", Some(r#""{\"a\": 1.10}""#)),
        ("binary", "\"AP8=\"", Some("\"AP8=\"")),
        ("binary", "1234", None),
        ("fixed(3)", "\"AP8=\"", None),
        ("uuid", "\"E87A1613E443DF789558867F5BA91FAF\"", Some("\"e87a1613-e443-df78-9558-867f5ba91faf\"")),
        ("date", "\"1969-12-31\"", Some("\"1969-12-31\"")),
        ("date", "\"2026-01-31T10:00:00\"", None),
        ("date", "\"31.12.2026\"", Some("\"2026-12-31\"")),
        ("date", "\"03/04/2026\"", None),
        ("timestamp", "\"03/04/2026\"", None),
        ("timestamp", "46053", None),
        ("time", "\"23:59:01.5\"", Some("\"23:59:01.5\"")),
        ("list<int>", "[1, null]", Some("[1,null]")),
        ("list<int>", "1", None),
        ("map<int,list<string>>", r#"{"7":["a"]}"#, Some(r#"{"7":["a"]}"#)),
        ("map<string,int>", r#"{"a":1,"a":2}"#, None),
        ("struct<a int not null, b: date>", r#"{"A":1}"#, Some(r#"{"a":1,"b":null}"#)),
        ("struct<a int not null>", "null", Some("null")),
        ("struct<a int not null>", "{}", None),
    ] {
        assert_eq!(stored(&[], kind, value).as_deref(), expected, "{value} as {kind}");
    }
}

#[test]
fn reads_the_usual_spellings_of_a_time() {
    for spelling in [
        "1769903940",
        "1769903940.000",
        "1769903940000",
        "\"1769903940000000\"",
        "1769903940000000000",
        "\"2026-01-31T23:59:00Z\"",
        "\"2026-02-01T07:59:00+08:00\"",
        "\"2026-01-31 23:59:00,000\"",
        "\"2026-01-31 23:59:00 UTC\"",
        "\"2026-02-01 07:59:00.0 +0800\"",
        "\"2026/01/31 23:59:00\"",
        "\"31.01.2026 23:59\"",
        "\"1/31/2026 11:59 PM\"",
        "\"31/Jan/2026:16:59:00 -0700\"",
        "\"Sat, 31 Jan 2026 23:59:00 GMT\"",
    ] {
        assert_eq!(
            stored(&[], "timestamptz", spelling).unwrap(),
            "\"2026-01-31 23:59:00+00:00\"",
            "{spelling}"
        );
    }
    let fine = "\"2026-01-31T23:59:00.123456789Z\"";
    for misfit in ["20260131235900", "\"yesterday\"", "1e300", "\"2026-01-31T23:59[Asia/Tokyo]\""] {
        assert_eq!(stored(&[], "timestamptz", misfit), None, "{misfit}");
    }
    for (key, kind, value, expected) in [
        (("timeFormat", "iso8601"), "timestamptz", fine, "2026-01-31 23:59:00.123456+00:00"),
        (("timeUnit", "milliseconds"), "timestamptz", "-1", "1969-12-31 23:59:59.999+00:00"),
        (("timeFormat", "yyyyMMddHHmmss"), "timestamp", "20260131235900", "2026-01-31 23:59:00"),
        (("timeFormat", "yyyy-MM-dd"), "timestamptz", fine, "2026-01-31 23:59:00.123456+00:00"),
        (("timeFormat", "dd-MM-yyyy"), "timestamp", "\"2026-01-31\"", "2026-01-31 00:00:00"),
        (("timeFormat", "dd/MM/yyyy"), "timestamp", "\"03/04/2026 1:05 PM\"", "2026-04-03 13:05:00"),
        (("timeFormat", "dd.MM.yyyy"), "timestamp", "\"31.01.2026 INFO\"", "2026-01-31 00:00:00"),
        (("timeZone", "GMT+8"), "timestamptz", "\"2026-01-01 08:00\"", "2026-01-01 00:00:00+00:00"),
        (("timeZone", "GMT+8"), "timestamp", "\"2026-01-01 08:00\"", "2026-01-01 08:00:00"),
        (("timeZone", "GMT+8"), "timestamp", "\"2026-01-01T00:00Z\"", "2026-01-01 08:00:00"),
    ] {
        assert_eq!(stored(&[key], kind, value).unwrap(), format!("\"{expected}\""), "{key:?}");
    }
}

#[test]
fn a_misfit_leaves_its_neighbours_alone() {
    let schema =
        parse_schema("a long, s struct<l list<string>, m map<string,double>>, t string, b boolean").unwrap();
    let sample = br#"{"a":10,"x":[{}],"s":{"l":["p","q\n"],"m":{"k":1.5}},"t":"some text","b":true}"#;
    let mut rng = fastrand::Rng::with_seed(8);
    let mut damage = |_| {
        let mut text = sample.to_vec();
        for _ in 0..rng.usize(..3) {
            let (at, byte) = (rng.usize(..text.len()), *rng.choice(b"{}[]\",:\\ \xff0-.enat").unwrap());
            text.splice(at..at + rng.usize(..2), rng.bool().then_some(byte));
        }
        text
    };
    let bodies: Vec<_> = (0..3000).map(&mut damage).collect();
    let together = convert(&mapping(&[]), schema.clone(), &Batch::of(&bodies));
    for (body, row) in bodies.iter().zip(&together) {
        assert_eq!(*row, convert(&mapping(&[]), schema.clone(), &Batch::of([body]))[0]);
        if row.starts_with('{') {
            let [sent, row] =
                [&body[..], row.as_bytes()].map(|t| serde_json::from_slice::<Value>(t).unwrap());
            assert!(!sent["t"].is_string() || sent["t"] == row["t"], "{sent} gave {row}");
        }
    }
    assert!((1000..2500).contains(&together.iter().filter(|row| row.starts_with('{')).count()));
}

#[test]
fn a_field_without_a_column_is_counted_or_refused() {
    let schema = parse_schema("a int").unwrap();
    let events = Batch::of(["\u{feff}{\"a\":1,\"b\":2}\r", r#"{"a":1,"b":null}"#, r#"{"b":2,"a":1,"A":2}"#]);
    let (mut rows, tally) = (Rows::new(&mapping(&[]), schema.clone().into()).unwrap(), Tally::default());
    assert_eq!(events.iter().filter(|event| rows.push(*event, 0).is_ok()).count(), 2);
    rows.report(&tally);
    assert_eq!(tally.get(Count::figure("ignored_fields")), 1);
    let strict = convert(&mapping(&[("unknownFields", "reject")]), schema, &events);
    assert_eq!(
        strict[..2],
        ["field \"b\" has no column; add one, or set unknownFields = ignore", "{\"a\":1}"]
    );
}

#[test]
fn a_time_that_goes_as_text_is_rounded_down_and_counted() {
    for (digits, time, expected) in [
        ("0", "23:59:59.9", "23:59:59"),
        ("2", "23:59:59.999+02", "23:59:59.99+02"),
        ("1", "838:59:58.500", "838:59:58.500"),
        ("0", "2026.01.31 24:00:00", "2026.01.31 24:00:00"),
    ] {
        let metadata = [(TIME_DIGITS.to_owned(), digits.to_owned())].into();
        let schema = Schema::new(vec![Field::new("t", DataType::Utf8, true).with_metadata(metadata)]);
        let events = Batch::of([format!(r#"{{"t":"{time}"}}"#)]);
        assert_eq!(convert(&mapping(&[]), schema.clone(), &events), [format!(r#"{{"t":"{expected}"}}"#)]);
        let (mut rows, tally) = (Rows::new(&mapping(&[]), schema.into()).unwrap(), Tally::default());
        rows.push(events.get(0).unwrap(), 0).unwrap();
        rows.report(&tally);
        assert_eq!(tally.get(Count::figure("rounded_times")), u64::from(time != expected));
    }
}

#[test]
fn an_event_gives_its_time_headers_and_body() {
    let mapping = mapping(&[("format", "event"), ("headerColumns.host", "h"), ("timeUnit", "seconds")]);
    let mut events = BatchBuilder::default();
    events.push(b"one");
    events.header("timestamp", "1500");
    events.header("h", "web");
    events.push(b"two");
    events.push(b"\xff");
    assert_eq!(
        convert(&mapping, mapping.event_schema(), &events.finish()),
        [
            r#"{"timestamp":"1970-01-01 00:00:01.5+00:00","headers":{"timestamp":"1500","h":"web"},"body":"one","host":"web"}"#,
            r#"{"timestamp":"1970-01-02 00:00:00+00:00","headers":{},"body":"two","host":null}"#,
            r#"field "body" is not UTF-8; a binary column would hold it"#,
        ]
    );
}

#[test]
fn metadata_bounds_a_string_or_keeps_it_json() {
    let with = |name, key: &str| {
        Field::new(name, DataType::Utf8, true).with_metadata([(key.into(), "2".into())].into())
    };
    let schema = Schema::new(vec![with("short", MAX_CHARS), with("json", JSON_TEXT)]);
    let events = Batch::of([r#"{"short":"日本","json":"x"}"#, r#"{"short":"abc"}"#]);
    assert_eq!(
        convert(&mapping(&[]), schema, &events),
        [r#"{"short":"日本","json":"x"}"#, r#"field "short" is longer than its column"#]
    );
}

#[test]
fn a_time_that_is_finer_than_its_column_is_rounded_down_and_counted() {
    let kind = DataType::Timestamp(arrow_schema::TimeUnit::Microsecond, None);
    let seconds = Field::new("s", kind, true).with_metadata([(TIME_DIGITS.into(), "0".into())].into());
    let mut fields = parse_schema("t timestamptz, c time, n int").unwrap().fields.to_vec();
    fields.push(seconds.into());
    let events = Batch::of([
        r#"{"t":"1969-12-31T23:59:59.9999999Z","c":"10:00:00.0000019","s":"2026-12-31 23:59:59.9"}"#,
        r#"{"t":"2026-01-01T00:00:00.0000001Z","n":"a misfit counts nothing"}"#,
        r#"{"t":"2026-01-01T00:00:00.000001000Z"}"#,
    ]);
    let schema = Schema::new(fields);
    assert_eq!(
        convert(&mapping(&[]), schema.clone(), &events)[0],
        r#"{"t":"1969-12-31 23:59:59.999999+00:00","c":"10:00:00.000001","n":null,"s":"2026-12-31 23:59:59"}"#
    );
    let (mut rows, tally) = (Rows::new(&mapping(&[]), schema.clone().into()).unwrap(), Tally::default());
    assert_eq!(events.iter().filter(|event| rows.push(*event, 0).is_ok()).count(), 2);
    rows.report(&tally);
    assert_eq!(tally.get(Count::figure("rounded_times")), 3);
    assert!(convert(&mapping(&[("roundTimes", "false")]), schema, &events)[0].contains("is a finer time"));
}

#[test]
fn a_bad_schema_says_where() {
    for (text, why) in [
        ("a int b int", "a comma is missing before \"b int\""),
        ("a int, A long", "it names A twice"),
        ("a decimal(40,2)", "for a, a number from 1 to 38 is missing before \"40,2)\""),
        ("a list<int", "for a, \">\" is missing at the end"),
        ("a lung", "for a, \"lung\" is not a type"),
    ] {
        let error = parse_schema(text).unwrap_err();
        assert!(error.starts_with(why), "{error}");
    }
}
