use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;
use tailrace_core::ErrorKind;
use tailrace_formats::avro::{put_bytes, put_long};

use super::*;

/// The mapping for a schema in a file, or what is wrong with the keys.
pub(super) fn of_file(name: &str, schema: &str, keys: &[(&str, &str)]) -> Result<Mapping, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    std::fs::write(&path, schema).unwrap();
    let format = if name.ends_with(".avsc") { "avro" } else { "protobuf" };
    let own = [("format", format), ("schemaFile", path.to_str().unwrap())];
    let mut settings = Settings::of(own.iter().chain(keys).copied());
    let mapping = Mapping::declare_growing(&mut settings);
    settings.problems.pop().map_or(Ok(mapping), |problem| Err(problem.message))
}

/// The columns that are inferred from the events, and each event's row or misfit.
fn inferred(mapping: &Mapping, events: &Batch) -> (Schema, Vec<String>) {
    let growth = Growth { is_inferred: true, ..Growth::default() };
    let known = mapping.columns().unwrap_or_else(Schema::empty);
    let schema = Schema::new(mapping.grow(&known, &growth, &Vec::from_iter(events.iter())).unwrap().fields);
    let rows = convert_with(Rows::growing(mapping, schema.clone().into(), &growth).unwrap(), events);
    (schema, rows)
}

pub(super) fn record(fields: &[(&str, Value)]) -> String {
    let fields: Vec<_> = fields.iter().map(|(name, kind)| json!({"name": name, "type": kind})).collect();
    json!({"type": "record", "name": "R", "fields": fields}).to_string()
}

fn longs(numbers: &[i64]) -> Vec<u8> {
    let mut bytes = Vec::new();
    numbers.iter().for_each(|number| put_long(&mut bytes, *number));
    bytes
}

fn with_length(bytes: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    put_bytes(&mut out, bytes);
    out
}

#[test]
fn each_type_of_avro_has_its_column_and_keeps_its_value() {
    let logical = |kind, name| json!({"type": kind, "logicalType": name});
    let decimal =
        |precision| json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": 2});
    for (kind, bytes, column, value) in [
        (json!("int"), longs(&[-7]), "int", "-7"),
        (json!(["null", "long"]), longs(&[0]), "long", "null"),
        (json!("float"), 0.1_f32.to_le_bytes().to_vec(), "float", "0.1"),
        (json!("double"), f64::NAN.to_le_bytes().to_vec(), "double", r#""NaN""#),
        (json!("double"), f64::MAX.to_le_bytes().to_vec(), "double", "1.7976931348623157e308"),
        (json!("bytes"), with_length(b"\0\xff"), "binary", r#""AP8=""#),
        (json!({"type": "enum", "name": "E", "symbols": ["A", "B"]}), longs(&[1]), "string", r#""B""#),
        (json!(["string", "long"]), longs(&[1, 5]), "string", r#""5""#),
        (json!(["null", "R"]), longs(&[1, 0]), "string", r#""{\"v\":null}""#),
        (json!({"type": "array", "items": "int"}), longs(&[-1, 1, 5, 1, 6, 0]), "list<int>", "[5,6]"),
        (
            json!({"type": "map", "values": "int"}),
            b"\x02\x02k\x02\0".to_vec(),
            "map<string,int>",
            r#"{"k":1}"#,
        ),
        (decimal(5), with_length(&[0xff, 0]), "decimal(5,2)", "-2.56"),
        (decimal(5), with_length(&[5]), "decimal(5,2)", "0.05"),
        (
            decimal(50),
            with_length(&[&[1][..], &[0; 16]].concat()),
            "string",
            r#""3402823669209384634633746074317682114.56""#,
        ),
        (logical("int", "date"), longs(&[-1]), "date", r#""1969-12-31""#),
        (logical("int", "time-millis"), longs(&[1500]), "time", r#""00:00:01.5""#),
        (
            logical("long", "timestamp-micros"),
            longs(&[-1]),
            "timestamptz",
            r#""1969-12-31 23:59:59.999999+00:00""#,
        ),
        (logical("long", "local-timestamp-millis"), longs(&[1000]), "timestamp", r#""1970-01-01 00:00:01""#),
        (logical("string", "date"), with_length(b"x"), "string", r#""x""#),
    ] {
        let mapping = of_file("a.avsc", &record(&[("v", kind)]), &[("timeZone", "GMT+8")]).unwrap();
        let expected = (parse_schema(&format!("v {column}")).unwrap(), vec![format!(r#"{{"v":{value}}}"#)]);
        assert_eq!(inferred(&mapping, &Batch::of([bytes])), expected);
    }
}

#[test]
fn damaged_and_hostile_avro_is_refused_with_its_place() {
    for (kind, bytes, why) in [
        (
            json!("string"),
            longs(&[1 << 40]),
            r#"field "v" does not fit its Avro schema after byte 6: the data ends"#,
        ),
        (
            json!("int"),
            longs(&[1, 2]),
            "the body does not fit its Avro schema after byte 1: more bytes follow",
        ),
        (json!("int"), vec![0, 0, 0, 0, 1, 2], "set schemaRegistry.url"),
        (json!({"type": "array", "items": "null"}), longs(&[i64::MAX]), "unfolds to over 256 times"),
        (json!("R"), vec![], "nests more than 100 deep"),
        (json!({"type": "long", "logicalType": "timestamp-micros"}), longs(&[i64::MAX]), "outside the years"),
    ] {
        let mapping = of_file("a.avsc", &record(&[("v", kind)]), &[]).unwrap();
        let misfit = mapping.try_body(&bytes).unwrap_err().reason().unwrap().text;
        assert!(misfit.contains(why), "{misfit}");
    }
}

#[test]
fn a_schema_that_unfolds_without_end_gets_a_bounded_number_of_columns() {
    let mut kind = json!("int");
    for level in 0..30 {
        let again = if level == 0 { "int".to_owned() } else { format!("T{}", level - 1) };
        let mut fields = vec![json!({"name": "first", "type": kind})];
        fields.extend((0..8).map(|n| json!({"name": format!("f{n}"), "type": again})));
        kind = json!({"type": "record", "name": format!("T{level}"), "fields": fields});
    }
    let columns = of_file("a.avsc", &kind.to_string(), &[]).unwrap().columns().unwrap();
    assert!(columns.flattened_fields().len() < 11_000);
}

#[test]
fn a_newer_schema_in_flumes_header_adds_its_columns() {
    let old = record(&[("n", json!("int"))]);
    let new =
        record(&[("n", json!("long")), ("day", json!(["null", {"type": "int", "logicalType": "date"}]))]);
    let mut batch = BatchBuilder::default();
    for (schema, numbers) in [(&old, &[1][..]), (&new, &[1 << 40, 0])] {
        batch.push(&longs(numbers));
        batch.header("flume.avro.schema.literal", schema);
    }
    batch.push(b"");
    let (schema, rows) = inferred(&mapping(&[("format", "avro")]), &batch.finish());
    assert_eq!(schema, parse_schema("n long, day date").unwrap());
    assert_eq!(rows[..2], [r#"{"n":1,"day":null}"#, r#"{"n":1099511627776,"day":null}"#]);
    assert!(rows[2].contains("deserializer.schemaType = LITERAL"), "{}", rows[2]);
}

const PROTO: &str = r#"syntax = "proto3"; package shop;
import "google/protobuf/timestamp.proto"; import "validate/validate.proto";
message Order {
  uint64 id = 1 [(validate.rules).uint64 = {gt: 0}]; // }
  optional int32 n = 2;
  google.protobuf.Timestamp at = 3;
  repeated State states = 4;
  Order parent = 5;
  enum State { NEW = 0; }
  message Line { sint32 n = 1; }
}
message Other { string text = 1; }"#;

#[test]
fn a_proto_file_gives_the_columns_and_the_values() {
    let mapping = of_file("a.proto", PROTO, &[("messageType", "Order")]).unwrap();
    let bodies: [&[u8]; 4] = [
        b"\x10\0\x1a\x04\x08\x01\x10\0\x22\x02\0\x07\x48\x01",
        b"\0\0\0\0\x09\0\x08\x05",
        b"\x08",
        b"\x2a\0",
    ];
    let (schema, rows) = inferred(&mapping, &Batch::of(bodies));
    let columns =
        "id decimal(20,0), n int, at timestamptz, states list<string>, parent string, _unknown_fields string";
    assert_eq!(schema, parse_schema(columns).unwrap());
    assert_eq!(
        rows[0],
        r#"{"id":0,"n":0,"at":"1970-01-01 00:00:01+00:00","states":["NEW","7"],"parent":null,"_unknown_fields":"SAE="}"#
    );
    assert!(rows[1].starts_with(r#"{"id":5,"n":null,"at":null,"states":[],"#), "{}", rows[1]);
    assert!(rows[2].starts_with("the body does not fit its protobuf schema after byte 1"), "{}", rows[2]);
    assert!(rows[3].contains(r#""parent":"{\"id\":0,"#), "{}", rows[3]);

    let mut deep = Vec::new();
    for _ in 0..200 {
        let mut outer = vec![0x2a];
        tailrace_core::varint::put(&mut outer, deep.len() as u64);
        deep.splice(..0, outer);
    }
    assert!(mapping.try_body(&deep).unwrap_err().to_string().contains("nests more than 100 deep"));
    assert_eq!(mapping.try_body(&vec![8; 5 << 20]).unwrap_err().reason().unwrap().kind, ErrorKind::TooLarge);
}

#[test]
fn a_stated_default_stands_in_for_a_missing_field_outside_a_oneof() {
    let text = "message A { optional int32 a = 1 [default = 5]; oneof o { int32 b = 2 [default = 6]; int32 c = 3; } }";
    let rows = inferred(&of_file("a.proto", text, &[]).unwrap(), &Batch::of([b"\x18\x07"])).1;
    assert_eq!(rows, [r#"{"a":5,"b":null,"c":7}"#]);
}

#[test]
fn any_number_of_avro_reaches_its_column_bit_for_bit() {
    use arrow_array::cast::AsArray;
    use arrow_array::types::{Decimal128Type, Float32Type, Float64Type, Int64Type};

    let decimal = json!({"type": "bytes", "logicalType": "decimal", "precision": 38, "scale": 10});
    let fields = [("f", json!("float")), ("d", json!("double")), ("n", json!("long")), ("m", decimal)];
    let mapping = of_file("a.avsc", &record(&fields), &[]).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let mut values = vec![
        (-0.0, -0.0, i64::MIN, 0),
        (f32::INFINITY, f64::NEG_INFINITY, i64::MAX, 1 - 10_i128.pow(38)),
        (f32::from_bits(1), f64::from_bits(1), 0, 10_i128.pow(38) - 1),
    ];
    while values.len() < 2000 {
        let (float, double) = (f32::from_bits(random.u32(..)), f64::from_bits(random.u64(..)));
        if !float.is_nan() && !double.is_nan() {
            values.push((float, double, random.i64(..), random.i128(..) >> random.u32(2..128)));
        }
    }
    for is_inferred in [true, false] {
        let growth = Growth { is_inferred, ..Growth::default() };
        let mut rows = Rows::growing(&mapping, mapping.columns().unwrap().into(), &growth).unwrap();
        for (f, d, n, m) in &values {
            let body =
                [&f.to_le_bytes()[..], &d.to_le_bytes(), &longs(&[*n]), &with_length(&m.to_be_bytes())]
                    .concat();
            let outcome = rows.offer(Batch::of([body]).get(0).unwrap(), 0);
            outcome.unwrap_or_else(|why| panic!("{f:?} {d:?} {n} {m}: {why}"));
        }
        let batch = rows.finish().unwrap();
        for (row, (f, d, n, m)) in values.iter().enumerate() {
            assert_eq!(batch.column(0).as_primitive::<Float32Type>().value(row).to_bits(), f.to_bits());
            assert_eq!(batch.column(1).as_primitive::<Float64Type>().value(row).to_bits(), d.to_bits());
            assert_eq!(batch.column(2).as_primitive::<Int64Type>().value(row), *n);
            assert_eq!(batch.column(3).as_primitive::<Decimal128Type>().value(row), *m);
        }
    }
}

#[test]
fn a_wrong_proto_file_is_an_error_of_the_configuration() {
    let deep = "message A { // }\n".repeat(100_000);
    for (text, why) in [
        (PROTO, "messageType must name one of its messages, which are: shop.Order, shop.Other"),
        ("syntax = \"proto3\";\nmessage {", "line 2 of a.proto is wrong"),
        (
            "import \"none/b.proto\"; message A { optional B b = 1; }",
            "these imports were not found: none/b.proto",
        ),
        ("import \"a.proto\";", "form a circle"),
        (&deep, "nests more than 64 deep"),
    ] {
        let message = of_file("a.proto", text, &[]).err().unwrap();
        assert!(message.contains(why), "{message}");
    }
}

/// A registry on loopback that gives these answers, and the requests that it has had.
fn registry(answers: Vec<(&'static str, u16, Value)>) -> (String, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, requests) =
        (format!("http://{}", listener.local_addr().unwrap()), Arc::<Mutex<Vec<_>>>::default());
    let seen = requests.clone();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
            let found = answers.iter().find(|(path, ..)| head.starts_with(&format!("GET {path} ")));
            let (status, body) =
                found.map_or((404, String::new()), |(_, status, body)| (*status, body.to_string()));
            seen.lock().push(head);
            let length = body.len();
            _ = write!(
                stream,
                "HTTP/1.1 {status} X\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n{body}"
            );
        }
    });
    (url, requests)
}

#[test]
fn a_registry_is_asked_once_for_a_schema_and_its_references() {
    let reference = json!([{"name": "shop.proto", "subject": "a/b", "version": 2}]);
    let text = "syntax = \"proto3\"; import \"shop.proto\"; message A {} message B { message C { shop.Other o = 1; } }";
    let (url, requests) = registry(vec![
        ("/schemas/ids/7", 200, json!({"schemaType": "PROTOBUF", "schema": text, "references": reference})),
        ("/subjects/a%2Fb/versions/2?deleted=true", 200, json!({"schema": PROTO})),
    ]);
    let login = [("schemaRegistry.user", "u"), ("schemaRegistry.password", "p")];
    let mapping = mapping(&[[("format", "protobuf"), ("schemaRegistry.url", &url)], login].concat());
    let body = b"\0\0\0\0\x07\x04\x02\0\x0a\x03\x0a\x01x";
    assert_eq!(inferred(&mapping, &Batch::of([body; 2])).1, [r#"{"o":{"text":"x"}}"#; 2]);
    let requests = requests.lock();
    assert_eq!(requests.len(), 2);
    assert!(requests.iter().all(|head| head.contains("Basic dTpw")), "{requests:?}");
}

#[test]
fn only_the_registrys_own_word_makes_a_dead_letter() {
    let (url, _) = registry(vec![
        ("/schemas/ids/1", 404, json!({"error_code": 40403})),
        ("/schemas/ids/2", 200, json!({"schemaType": "JSON", "schema": "{}"})),
        ("/schemas/ids/3", 401, json!({"error_code": 401})),
        ("/schemas/ids/4", 503, json!({})),
        ("/schemas/ids/5", 200, json!("a login page")),
    ]);
    let reason = |id| {
        let mapping = mapping(&[("format", "avro"), ("schemaRegistry.url", &url)]);
        let mut rows = Rows::new(&mapping, parse_schema("n int").unwrap().into()).unwrap();
        let batch = Batch::of([[0, 0, 0, 0, id, 2]]);
        let reason = rows.push(batch.get(0).unwrap(), 0).unwrap_err().reason();
        assert_eq!(mapping.fetch_schemas(batch.iter()).is_ok(), reason.is_ok());
        reason
    };
    assert_eq!(reason(1).unwrap().text, "the body names the schema 1, which is not in the registry");
    assert!(reason(2).unwrap().text.contains("is of the type JSON"));
    let configuration = ErrorKind::Configuration;
    for (id, kind) in
        [(3, ErrorKind::PermissionDenied), (4, ErrorKind::Server), (5, configuration), (6, configuration)]
    {
        let error = reason(id).unwrap_err();
        assert!(error.is_retryable() && error.kind() == kind, "{error}");
    }
}
