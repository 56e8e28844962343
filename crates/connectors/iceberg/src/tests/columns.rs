//! New tables and new columns.

use serde_json::json;
use tailrace_core::testing::configure;

use super::*;

#[test]
fn the_default_columns_are_time_headers_and_body() {
    let mut rig = Rig::new("format = event\nheaderColumns.host = hostname");
    rig.write(&Batch::of(["hello"]).with_header("hostname", "web1"));
    rig.commit();
    let table = rig.table(TABLE);
    assert_eq!(columns(&table), ["timestamp timestamptz", "headers map", "body string", "host string"]);
    let row = &rows(&table)[0];
    assert_eq!(
        [&row["body"], &row["host"], &row["headers"]],
        [&json!("hello"), &json!("web1"), &json!({"hostname": "web1"})]
    );
}

#[test]
fn inference_waits_for_json_and_makes_times_of_what_is_partitioned_by_time() {
    let mut rig = Rig::new("partitionBy = hour(ts), region");
    rig.deliver(["not JSON"]);
    assert!(rig.reasons()[0].contains("cannot be inferred"));
    assert!(load(rig.warehouse.path(), TABLE).is_none());
    rig.deliver([r#"{"seq":0,"ts":1767225600000,"ts_hour":3}"#]);
    assert_eq!(columns(&rig.table(TABLE)), ["seq long", "ts timestamptz", "_rest string", "region string"]);
    assert_eq!(rows(&rig.table(TABLE))[0]["_rest"], r#"{"ts_hour":3}"#);
}

#[test]
fn new_fields_add_columns_up_to_the_limit() {
    let mut rig = Rig::new("schema = seq long\nunknownFields = add\nmaxColumns = 3");
    rig.deliver([r#"{"seq":0}"#, r#"{"seq":1,"a":"x"}"#]);
    rig.deliver([r#"{"seq":2,"b":{"c":1.5}}"#, r#"{"seq":3,"d":1}"#, r#"{"seq":4,"a":"y"}"#]);
    let table = rig.table(TABLE);
    assert_eq!(columns(&table), ["seq long", "a string", "b struct<double>"]);
    assert_eq!(rig.seqs(TABLE), [0, 1, 2, 4]);
    assert_eq!(rows(&table)[2]["b"], json!({"c": 1.5}));
    let [reason] = rig.reasons()[..] else { panic!("{:?}", rig.reasons()) };
    assert!(reason.contains("field \"d\"") && reason.contains("maxColumns"), "{reason}");
}

#[test]
fn a_field_whose_name_cannot_be_a_column_is_a_dead_letter() {
    let mut rig =
        Rig::new("schema = seq long, a struct<b int>\npartitionBy = bucket(2, seq)\nunknownFields = add");
    rig.deliver([r#"{"seq":0,"a.b":1}"#, r#"{"seq":1,"seq_bucket":1}"#, r#"{"seq":2,"c":1}"#]);
    assert_eq!((rig.seqs(TABLE), rig.reasons().len()), (vec![2], 2));
}

#[test]
fn a_table_that_no_event_fits_stops_the_sink_only_if_it_is_the_configured_one() {
    let mut rig = Rig::new("schema = body string");
    rig.set("table = db.u\nschema = seq long");
    rig.restart(None).unwrap();
    // The keys are not an edit, which would add the column.
    rig.recorder.state.clear();
    rig.edit("db.u", |table| table["properties"] = json!({}));
    rig.set("format = event\nschema = body string");
    let error = rig.restart(None).unwrap_err();
    assert!(
        !error.is_retryable() && error.to_string().contains("db.u: the table has no column \"body\""),
        "{error}"
    );

    rig.set("table = db.%{name}\nmaxTables = 2");
    for name in ["u", "v", "w"] {
        rig.write(&Batch::of([name]).with_header("name", name));
    }
    rig.commit();
    assert_eq!(rows(&rig.table("db.v")), [json!({"body": "v"})]);
    assert!(rig.reasons()[0].contains("no column \"body\"") && rig.reasons()[1].contains("maxTables"));
}

#[test]
fn json_is_not_turned_into_nulls_in_a_table_that_was_made_for_other_events() {
    let cases = [
        ("format = event", "format = json", "only the columns of format = event"),
        ("format = event", "format = json\nschema = seq long, timestamp timestamptz", "format = event"),
        ("schema = other long", "schema = seq long", "no column of schema"),
    ];
    for (before, after, expected) in cases {
        let mut rig = Rig::new(before);
        rig.restart(None).unwrap();
        rig.set(after);
        let error = rig.restart(None).unwrap_err();
        assert!(!error.is_retryable() && error.to_string().contains(expected), "{error}");
        rig.set("unknownFields = add");
        rig.deliver([r#"{"seq":7}"#]);
        assert_eq!(rig.seqs(TABLE), [7]);
    }
}

#[test]
fn bad_keys_are_refused_with_the_reason() {
    let cases = [
        ("table", "logs", "table is \"logs\""),
        ("table", "db.%q", "%q is not an escape"),
        ("schema", "a varchar", "is not a type"),
        ("schema", "a long", "no column \"body\""),
        ("partitionBy", "hour(ts)", "no column \"ts\""),
        ("partitionBy", "hour(body)", "hour of body is not possible"),
        ("tableProperties.format-version", "3", "version 2 only"),
    ];
    for (key, value, expected) in cases {
        let keys =
            [("warehouse", "/nowhere"), ("table", "db.t"), ("schema", "body string, id uuid"), (key, value)];
        let error = configure(&crate::COMPONENT, &keys).err().unwrap().to_string();
        assert!(error.contains(expected), "{error}");
    }
}
