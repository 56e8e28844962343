//! Events whose rows would be out of all proportion.

use tailrace_core::ErrorKind;

use super::*;

fn list(element: &str, count: usize) -> String {
    format!(r#"{{"l":[{}]}}"#, vec![element; count].join(","))
}

fn wide_list() -> Schema {
    let members: Vec<_> = (0..200).map(|n| format!("c{n} long")).collect();
    parse_schema(&format!("n int, l list<struct<{}>>, _rest string", members.join(","))).unwrap()
}

/// Why `body` is refused for its size. Its neighbours must become rows that hold nothing of it.
fn refusal(schema: Schema, body: &str) -> String {
    let mut rows = Rows::new(&mapping(&[]), schema.into()).unwrap();
    let events = Batch::of([r#"{"n":1}"#, body, r#"{"n":3}"#]);
    let misfits: Vec<_> = events.iter().filter_map(|event| rows.push(event, 0).err()).collect();
    assert!(rows.bytes() < 4096);
    let (batch, mut text) = (rows.finish().unwrap(), Vec::new());
    for row in 0..batch.num_rows() {
        write_sparse_json(&batch, row, |_| false, &mut text);
    }
    assert_eq!(text, br#"{"n":1}{"n":3}"#);
    assert_eq!(misfits[0].reason().unwrap().kind, ErrorKind::TooLarge);
    misfits[0].to_string()
}

#[test]
fn a_row_has_a_limit_on_its_nulls_in_both_passes() {
    for element in ["{}", r#"{"x":1}"#, "null"] {
        assert!(refusal(wide_list(), &list(element, 30_000)).contains("4,000,000 nulls"), "{element}");
    }
    let wide_nulls = parse_schema("n int, l list<fixed(65535)>").unwrap();
    assert!(refusal(wide_nulls, &list("null", 1000)).contains("4,000,000 nulls"));
}

#[test]
fn columns_that_come_late_in_a_long_list_stop_at_the_limit() {
    let members: Vec<_> = (0..150).map(|n| format!(r#""c{n}":1"#)).collect();
    let body = format!(r#"{{"l":[{}{{{}}}]}}"#, "{},".repeat(200_000), members.join(","));
    let (growth, events) = (Growth { is_inferred: true, ..Growth::default() }, Batch::of([body]));
    let fields = mapping(&[]).infer(&growth, &Vec::from_iter(events.iter())).unwrap().unwrap();
    let DataType::List(item) = fields[0].data_type() else { panic!("{fields:?}") };
    assert!(matches!(item.data_type(), DataType::Struct(members) if members.len() == 21), "{item:?}");
}

#[test]
fn depth_and_the_members_of_an_object_have_limits() {
    let deep = format!(r#"{{"x":{}{}}}"#, "[".repeat(1_000_000), "]".repeat(1_000_000));
    assert_eq!(refusal(wide_list(), &deep), "the body nests more than 200 deep");
    let repeats = format!(r#"{{{}"n":2}}"#, r#""n":1,"#.repeat(100_000));
    assert_eq!(refusal(wide_list(), &repeats), "the body has over 100,000 members");
}

#[test]
fn a_huge_number_is_never_spelled_out() {
    for kind in ["long", "double", "decimal(38,2)", "timestamptz"] {
        for number in ["1e999999999", "1e-999999999", "1e32767", &"9".repeat(100_000)] {
            assert_eq!(stored(&[], kind, number), None, "{kind}");
        }
    }
}

#[test]
fn structs_that_find_no_member_do_not_pile_up() {
    let mut room = crate::growth::Room::new(&Default::default(), &Growth::default(), 2);
    let empty = DataType::Struct(Default::default());
    for n in 0..16 {
        assert!(room.admits(&format!("s{n}"), &empty));
        room.take(&format!("s{n}"), &empty);
    }
    assert!(!room.admits("another", &empty) && room.admits("another", &DataType::Int64));
}

#[test]
fn small_events_fill_the_rows_by_their_nulls_or_their_common_headers() {
    let by_event = mapping(&[("format", "event")]);
    for (mapping, schema, events) in [
        (mapping(&[]), wide_list(), Batch::of(vec![list("{}", 100); 100])),
        (
            by_event.clone(),
            by_event.event_schema(),
            Batch::of(["x"; 100]).with_header("h", &"x".repeat(160_000)),
        ),
    ] {
        let mut rows = Rows::new(&mapping, schema.into()).unwrap();
        for event in events.iter() {
            if !rows.is_full() {
                rows.push(event, 0).unwrap();
            }
        }
        assert_eq!(rows.finish().unwrap().num_rows(), 53);
        assert!(!rows.is_full());
    }
}
