//! The two passes of Avro and protobuf, on random bodies.

use fastrand::Rng;
use prost_reflect::prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage};
use serde_json::json;
use tailrace_core::varint;
use tailrace_formats::avro::{self, Logical, Node, put_bytes, put_long};

use super::messages::{of_file, record};
use super::*;
use crate::message::MessageReader;
use crate::place::Mode;

const TEXTS: [&str; 6] = ["", "7", "a\"b\\\n", "é", "NaN", "2026-01-31T23:59:00Z"];
const FLOATS: [f64; 6] = [0.1, 1.5, -3.0, 1e300, f64::NAN, f64::NEG_INFINITY];

fn avro_schema() -> String {
    let logical = |kind, name| json!({"type": kind, "logicalType": name});
    let list = |items| json!({"type": "array", "items": items});
    let inner = json!({"type": "record", "name": "I", "fields": [
        {"name": "n", "type": ["null", "int"]}, {"name": "texts", "type": list(json!("string"))}]});
    record(&[
        ("b", json!("boolean")),
        ("n", json!("long")),
        ("f", json!("float")),
        ("d", json!(["null", "double"])),
        ("s", json!("string")),
        ("raw", json!("bytes")),
        ("e", json!({"type": "enum", "name": "E", "symbols": ["A", "B"]})),
        ("m", json!({"type": "bytes", "logicalType": "decimal", "precision": 20, "scale": 2})),
        ("id", json!({"type": "fixed", "name": "U", "size": 16, "logicalType": "uuid"})),
        ("day", logical("int", "date")),
        ("clock", logical("int", "time-millis")),
        ("at", logical("long", "timestamp-nanos")),
        ("wall", logical("long", "local-timestamp-millis")),
        ("one", json!(["null", inner])),
        ("many", list(json!("I"))),
        ("named", json!({"type": "map", "values": "I"})),
    ])
}

fn put_avro(schema: &avro::Schema, at: usize, random: &mut Rng, out: &mut Vec<u8>) {
    match (schema.node(at), schema.logical(at)) {
        (Node::Null, _) => {}
        (Node::Boolean, _) => out.push(random.u8(..2)),
        (Node::Int, Some(Logical::Time(_))) => put_long(out, random.i64(0..86_400_000)),
        (Node::Int, _) => put_long(out, random.i64(-99_999..99_999)),
        (Node::Long, _) => put_long(out, random.i64(..) >> random.u32(20..64)),
        (Node::Float, _) => out.extend((random.choice(FLOATS).unwrap() as f32).to_le_bytes()),
        (Node::Double, _) => out.extend(random.choice(FLOATS).unwrap().to_le_bytes()),
        (Node::String, _) => put_bytes(out, random.choice(TEXTS).unwrap().as_bytes()),
        (Node::Bytes, _) => put_bytes(out, &random.u64(..).to_be_bytes()[..random.usize(..=8)]),
        (Node::Fixed(length), _) => out.extend((0..*length).map(|_| random.u8(..))),
        (Node::Enum(symbols), _) => put_long(out, random.i64(0..symbols.len() as i64)),
        (Node::Union(branches), _) => {
            let branch = random.usize(..branches.len());
            put_long(out, branch as i64);
            put_avro(schema, branches[branch], random, out);
        }
        (node @ (Node::Array(item) | Node::Map(item)), _) => {
            for key in 0..random.u8(..4) {
                put_long(out, 1);
                if matches!(node, Node::Map(_)) {
                    put_bytes(out, &[b'c' - key]);
                }
                put_avro(schema, *item, random, out);
            }
            put_long(out, 0);
        }
        (Node::Record(fields), _) => {
            for (_, field) in fields {
                put_avro(schema, *field, random, out);
            }
        }
    }
}

const PROTO: &str = r#"package shop; import "google/protobuf/timestamp.proto"; import "google/protobuf/duration.proto";
import "google/protobuf/wrappers.proto";
message Order {
  optional bool b = 1; optional sint64 n = 2; optional uint64 big = 3; optional State e = 4 [default = OLD];
  repeated sint32 numbers = 5; optional float f = 6; repeated sfixed64 wide = 7; optional string s = 8;
  optional bytes raw = 9; optional Line one = 10; repeated Line many = 11; map<int32, Line> lines = 12;
  map<string, uint32> named = 13; oneof either { Line line = 14; int32 code = 15; }
  optional google.protobuf.Timestamp at = 16; optional google.protobuf.Duration took = 17;
  optional google.protobuf.Int64Value wrapped = 18; optional group Old = 19 { optional int32 n = 1; repeated string texts = 2; }
  enum State { NEW = 0; OLD = 1; }
  message Line { optional int32 n = 1; repeated string texts = 2; }
}"#;

fn number(field: u64, value: u64) -> Vec<u8> {
    let mut out = Vec::new();
    varint::put(&mut out, field << 3);
    varint::put(&mut out, value);
    out
}

fn delimited(field: u64, value: &[u8]) -> Vec<u8> {
    let mut out = number(field, value.len() as u64);
    out[0] |= 2;
    [&out, value].concat()
}

/// An `Order` whose fields come in any order and any number of times.
fn protobuf_body(random: &mut Rng) -> Vec<u8> {
    let mut body = Vec::new();
    for _ in 0..random.usize(..25) {
        let (field, whole) = (random.u64(1..=19), random.u64(..) >> random.u32(..64));
        let text = random.choice(TEXTS).unwrap().as_bytes();
        let line = [delimited(2, text), number(1, whole)][..random.usize(..=2)].concat();
        body.extend(match field {
            5 if random.bool() => delimited(5, &[1, 0x80, 1]),
            4 => number(4, whole % 3),
            6 => [&[6 << 3 | 5][..], &(random.choice(FLOATS).unwrap() as f32).to_le_bytes()].concat(),
            7 => delimited(7, &random.u128(..).to_le_bytes()),
            8 | 9 => delimited(field, text),
            10 | 11 | 14 => delimited(field, &line),
            12 => delimited(12, &[delimited(2, &line), number(1, whole % 3)][..random.usize(..=2)].concat()),
            13 => delimited(13, &[delimited(1, text), number(2, whole)][..random.usize(..=2)].concat()),
            16 | 17 => {
                delimited(field, &[number(1, whole % (1 << 32)), number(2, whole % 999_999_999)].concat())
            }
            18 => delimited(18, &number(1, whole)),
            19 => [&[0x9b, 1][..], &line, &[0x9c, 1]].concat(),
            _ => number(field, whole),
        });
    }
    body
}

/// The bodies, each with one byte changed.
fn damaged(bodies: &[Vec<u8>], random: &mut Rng) -> Vec<Vec<u8>> {
    let mut bodies = bodies.to_vec();
    for body in bodies.iter_mut().filter(|body| !body.is_empty()) {
        let at = random.usize(..body.len());
        body[at] = if random.bool() { random.u8(..) } else { body[at] ^ 1 };
    }
    bodies
}

/// Checks that a body gives the same with and without the direct pass. Returns the number of rows, and whether any
/// value went through JSON although that pass was there.
fn compare(mapping: &Mapping, columns: &Schema, is_inferred: bool, bodies: &[Vec<u8>]) -> (usize, bool) {
    let growth = Growth { is_inferred, ..Growth::default() };
    let [mut direct, mut careful] =
        [(); 2].map(|()| Rows::growing(mapping, columns.clone().into(), &growth).unwrap());
    for event in Batch::of(bodies).iter() {
        let outcome = direct.push(event, 0);
        assert_eq!(outcome, careful.read_or_place(Mode::Settle, event, 0), "{:?}", event.body());
        assert!(outcome.is_err() || direct.missing() == careful.missing());
    }
    let outcome = (direct.len(), direct.has_written_json());
    assert_eq!(direct.finish().unwrap(), careful.finish().unwrap());
    let [direct, careful] = [direct, careful].map(|mut rows| {
        let tally = Tally::default();
        rows.report(&tally);
        tally.counts()
    });
    assert_eq!(direct, careful);
    outcome
}

#[test]
fn both_passes_give_the_same_rows_and_the_direct_one_takes_the_usual_body() {
    let mut random = Rng::with_seed(1);
    let schema = avro::Schema::parse(&avro_schema()).unwrap();
    let mut datums = vec![Vec::new(); 200];
    for datum in &mut datums {
        put_avro(&schema, schema.root(), &mut random, datum);
    }
    let messages: Vec<_> = (0..200).map(|_| protobuf_body(&mut random)).collect();
    for (name, text, bodies) in [("a.avsc", avro_schema(), datums), ("a.proto", PROTO.to_owned(), messages)] {
        let mut keys = vec![("timeZone", "Europe/Berlin")];
        keys.extend((name == "a.proto").then_some(("messageType", "Order")));
        let mapping = of_file(name, &text, &keys).unwrap();
        let own = mapping.columns().unwrap();
        let mixed = [damaged(&bodies, &mut random), bodies.clone()].concat();
        for is_inferred in [true, false] {
            assert_eq!(compare(&mapping, &own, is_inferred, &bodies), (bodies.len(), false), "{name}");
            assert!(compare(&mapping, &own, is_inferred, &mixed).1);
        }
        // Each column in turn gets other types, or is missing.
        let others = "a string, b int, c long not null, d double, e float, f decimal(12,1), g timestamp, h timestamptz, \
                      i date, j boolean, k binary, l list<long>, m struct<n: string>";
        let others = parse_schema(others).unwrap();
        for at in 0..own.fields().len() {
            for other in others.fields().iter().map(Some).chain([None]) {
                let mut fields = own.fields().to_vec();
                match other {
                    Some(other) => fields[at] = Field::clone(other).with_name(fields[at].name()).into(),
                    None => drop(fields.remove(at)),
                }
                fields.extend(random.bool().then(|| Field::new("_rest", DataType::Utf8, true).into()));
                let start = random.usize(..bodies.len() - 8);
                compare(&mapping, &Schema::new(fields), random.bool(), &bodies[start..start + 8]);
            }
        }
    }
}

#[test]
fn a_key_that_comes_twice_in_an_avro_map_is_refused_by_both_passes() {
    let mapping = of_file("a.avsc", &record(&[("v", json!({"type": "map", "values": "int"}))]), &[]).unwrap();
    let body = b"\x06\x02a\x02\x02b\x02\x02a\x04\0".to_vec();
    assert_eq!(compare(&mapping, &mapping.columns().unwrap(), false, &[body]), (0, true));
}

#[test]
fn a_time_format_is_for_strings_and_changes_no_typed_time() {
    let avro =
        record(&[("at", json!({"type": "long", "logicalType": "timestamp-millis"})), ("s", json!("string"))]);
    let proto = r#"syntax = "proto3"; import "google/protobuf/timestamp.proto";
        message A { google.protobuf.Timestamp at = 1; string s = 2; }"#;
    for (pattern, text, millis, at) in [
        ("yyyy-MM-dd'T'HH:mm:ss'Z'", "2026-01-31T09:00:00Z", 1000, "1970-01-01 00:00:01"),
        ("yyyy-MM-dd'T'HH:mm:ss.SSSX", "2026-01-31T01:00:00.000Z", 1500, "1970-01-01 00:00:01.5"),
        ("dd/MM/yyyy HH", "31/01/2026 09", 253_402_300_799_000, "9999-12-31 23:59:59"),
    ] {
        let mut datum = Vec::new();
        put_long(&mut datum, millis as i64);
        put_bytes(&mut datum, text.as_bytes());
        let time = [number(1, millis / 1000), number(2, millis % 1000 * 1_000_000)].concat();
        let message = [delimited(1, &time), delimited(2, text.as_bytes())].concat();
        for (name, schema, body) in [("a.avsc", &avro[..], datum), ("a.proto", proto, message)] {
            let mapping = of_file(name, schema, &[("timeFormat", pattern), ("timeZone", "GMT+8")]).unwrap();
            let bodies = [body];
            let both = parse_schema("at timestamptz, s timestamptz").unwrap();
            assert_eq!(compare(&mapping, &both, false, &bodies), (1, false), "{name} {pattern}");
            let row = format!(r#"{{"at":"{at}+00:00","s":"2026-01-31 01:00:00+00:00"}}"#);
            assert_eq!(convert(&mapping, both, &Batch::of(&bodies)), [row]);
            let with_rest = parse_schema("at timestamptz, _rest string").unwrap();
            let row = convert(&mapping, with_rest, &Batch::of(&bodies)).remove(0);
            assert!(row.starts_with(&format!(r#"{{"at":"{at}+00:00","_rest":"{{"#)), "{row}");
        }
    }
}

#[test]
fn small_messages_fill_the_rows_by_their_defaults() {
    let text = format!(
        r#"message A {{ repeated B v = 1; message B {{ optional string s = 1 [default = "{}"]; }} }}"#,
        "x".repeat(4000)
    );
    let mapping = of_file("a.proto", &text, &[]).unwrap();
    let mut rows = Rows::new(&mapping, mapping.columns().unwrap().into()).unwrap();
    // Each body of 80 bytes makes a row of 160,000.
    for event in Batch::of(vec![delimited(1, &[]).repeat(40); 100]).iter() {
        if !rows.is_full() {
            rows.push(event, 0).unwrap();
        }
    }
    assert_eq!(rows.finish().unwrap().num_rows(), 64);
    assert!(!rows.is_full());
}

/// The library's decoder settles what repeated fields mean, and writes each once. That must change no value.
#[test]
fn protobuf_is_read_as_the_library_reads_it() {
    let mapping = of_file("a.proto", PROTO, &[("messageType", "Order")]).unwrap();
    let crate::format::Parser::Message(schemas) = &mapping.parser else { panic!() };
    let mut reader = MessageReader::new(schemas);
    let mut object = |body: &[u8]| {
        reader
            .object(Batch::of([body]).get(0).unwrap(), &mut mapping.times.clone())
            .map(|json| String::from_utf8(json.to_vec()).unwrap())
    };
    let mut pool = DescriptorPool::global();
    pool.add_file_descriptor_proto(protox_parse::parse("a.proto", PROTO).unwrap()).unwrap();
    let order = pool.get_message_by_name("shop.Order").unwrap();
    let mut random = Rng::with_seed(2);
    for _ in 0..500 {
        let body = protobuf_body(&mut random);
        let settled = DynamicMessage::decode(order.clone(), &body[..]).unwrap().encode_to_vec();
        assert_eq!(object(&body).unwrap(), object(&settled).unwrap(), "{body:?}");
        let cut = &body[..random.usize(..=body.len())];
        assert_eq!(object(cut).is_ok(), DynamicMessage::decode(order.clone(), cut).is_ok(), "{cut:?}");
    }
}

#[test]
fn the_signs_widths_and_special_messages_of_protobuf_keep_their_values() {
    let minus_two = u64::MAX - 1;
    for (kind, body, value) in [
        ("int32", number(1, minus_two), "-2"),
        ("int64", number(1, minus_two), "-2"),
        ("uint64", number(1, minus_two), "18446744073709551614"),
        ("sint32", number(1, u32::MAX.into()), "-2147483648"),
        ("sint64", number(1, 3), "-2"),
        ("fixed32", b"\x0d\xfe\xff\xff\xff".to_vec(), "4294967294"),
        ("sfixed32", b"\x0d\xfe\xff\xff\xff".to_vec(), "-2"),
        ("double", [&[9][..], &0.1_f64.to_le_bytes()].concat(), "0.1"),
        ("map<bool, string>", delimited(1, &number(1, 1)), r#"{"true":""}"#),
        ("google.protobuf.Duration", delimited(1, &number(1, minus_two)), "-2.000000000"),
        ("google.protobuf.Value", delimited(1, &delimited(6, &delimited(1, &number(4, 1)))), r#""[true]""#),
    ] {
        let imports = r#"import "google/protobuf/duration.proto"; import "google/protobuf/struct.proto";"#;
        let text = format!(r#"syntax = "proto3"; {imports} message A {{ {kind} v = 1; }}"#);
        let mapping = of_file("a.proto", &text, &[]).unwrap();
        let rows = convert(&mapping, mapping.columns().unwrap(), &Batch::of([body]));
        assert_eq!(rows, [format!(r#"{{"v":{value}}}"#)], "{kind}");
    }
}
