//! Tables whose columns follow the events.

use iceberg::TableUpdate;
use serde_json::json;

use super::*;
use crate::blueprint::ORIGIN;
use tailrace_core::Count;

/// Makes the table look as if its creator had not set these properties.
fn remove_properties(rig: &mut Rig, keys: &[&str]) {
    rig.set("");
    let catalog = CatalogConfig::local(rig.warehouse.path()).open().unwrap();
    let update = TableUpdate::RemoveProperties { removals: keys.iter().map(ToString::to_string).collect() };
    catalog.commit(&rig.table(TABLE), Vec::new(), vec![update]).unwrap();
}

#[test]
fn late_fields_and_other_types_get_columns_in_the_checkpoint_that_brings_them() {
    let mut rig = Rig::new("");
    rig.deliver([r#"{"seq":0,"price":1,"user":null,"at":{"city":"Oslo"}}"#]);
    rig.deliver([r#"{"seq":1,"price":2}"#, r#"{"seq":2,"price":2.5,"user":"u","at":{"zip":7},"seq":2}"#]);
    let table = rig.table(TABLE);
    let expected = json!({
        "seq": 2, "price": null, "at": {"city": null, "zip": 7}, "price__double": 2.5, "user": "u",
        "_rest": r#"{"seq":2}"#,
    });
    assert_eq!((rig.seqs(TABLE), &rows(&table)[2]), (vec![0, 1, 2], &expected));
    let tally = &rig.context.tally;
    let counts = ["columns_added", "values_in_sibling:price__double", "fields_in_rest"]
        .map(|name| tally.counts().by_name().get(name).copied().unwrap_or(0));
    assert_eq!(counts, [4, 1, 1]);
}

#[test]
fn a_kill_between_a_change_of_columns_and_the_commit_repeats_nothing() {
    let events = [r#"{"seq":1}"#, r#"{"seq":2,"late":0.5}"#];
    for has_intent in [false, true] {
        let mut rig = Rig::new("");
        rig.deliver([r#"{"seq":0}"#]);
        rig.write(&Batch::of(events));
        let intent = rig.prepare();
        assert_eq!((columns(&rig.table(TABLE)).len(), rig.seqs(TABLE)), (2, vec![0]));
        if has_intent {
            assert_eq!(rig.restart(Some(&intent)), Ok(Some(Outcome::Committed)));
        } else {
            rig.restart(None).unwrap();
            rig.deliver(events);
        }
        assert_eq!(columns(&rig.table(TABLE)), ["seq long", "late double"]);
        assert_eq!(rig.seqs(TABLE), [0, 1, 2]);
    }
}

#[test]
fn an_agent_that_is_second_to_add_a_column_takes_a_sibling() {
    let mut first = Rig::new("");
    first.deliver([r#"{"seq":0}"#]);
    let mut second = Rig::new(&format!("warehouse = {}", first.warehouse.path().display()));
    second.context.name = "second".into();
    // A megabyte makes the second start its files, so it meets its late field with the old columns in hand.
    second.write(&Batch::of([format!(r#"{{"seq":1}}{}"#, " ".repeat(1 << 20))]));
    first.write(&Batch::of([r#"{"seq":2,"v":1}"#]));
    let intent = first.prepare();
    second.deliver([r#"{"seq":3,"v":"one"}"#]);
    first.parts().0.commit(&intent).unwrap();

    let table = first.table(TABLE);
    assert_eq!(columns(&table), ["seq long", "v long", "v__string string"]);
    let rows = rows(&table);
    assert_eq!((rows.len(), &rows[2]["v"], &rows[3]["v__string"]), (4, &json!(1), &json!("one")));
}

#[test]
fn a_schema_can_be_the_start_of_an_inferred_table_whose_columns_then_widen() {
    let mut rig = Rig::new(
        "schema = seq long, n int, p int\npartitionBy = p\ntableProperties.tailrace.columns = inferred",
    );
    rig.deliver([r#"{"seq":0,"n":1,"p":1}"#, r#"{"seq":1,"n":4294967296,"p":4294967296}"#]);
    assert_eq!(columns(&rig.table(TABLE)), ["seq long", "n long", "p int", "p__long long"]);
    assert_eq!((rig.seqs(TABLE), rig.context.tally.get(Count::figure("widened:n"))), (vec![0, 1], 1));
}

#[test]
fn only_a_table_that_the_sink_inferred_grows() {
    const RETRIES: &str = "commit.retry.num-retries";
    let inferred = "table = db.t";
    let cases: [(&str, &[&str], &str, bool); 6] = [
        (inferred, &[ORIGIN], inferred, true),
        (inferred, &[RETRIES], inferred, true),
        (inferred, &[ORIGIN, RETRIES], inferred, false),
        (inferred, &[], "schema = seq long", false),
        ("schema = seq long", &[], inferred, false),
        ("schema = seq int", &[ORIGIN], inferred, false),
    ];
    for (before, removed, after, grows) in cases {
        let mut rig = Rig::new(before);
        rig.deliver([r#"{"seq":0}"#]);
        remove_properties(&mut rig, removed);
        rig.keys.retain(|(key, _)| key != "schema");
        rig.set(after);
        rig.deliver([r#"{"seq":1,"late":1}"#]);
        let table = rig.table(TABLE);
        assert_eq!(
            (columns(&table).len() == 2, seqs(&table)),
            (grows, vec![0, 1]),
            "{before} {removed:?} {after}"
        );
        assert!(!grows || table.metadata.properties()[ORIGIN] == "inferred");
    }
}

#[test]
fn an_object_without_a_value_is_a_row() {
    let mut rig = Rig::new("");
    rig.deliver([r#"{"user":null}"#]);
    assert_eq!(rows(&rig.table(TABLE)), [json!({"_rest": null})]);
}

#[test]
fn a_partition_column_gets_the_type_of_its_first_usable_value() {
    for (keys, odd) in [
        ("partitionBy = bucket(4, id)", "2.5"),
        ("partitionBy = id", "[1]"),
        ("partitionBy = id\nmaxColumns = 1", "null"),
    ] {
        let mut rig = Rig::new(keys);
        rig.deliver([format!(r#"{{"seq":0,"id":{odd}}}"#), r#"{"seq":1,"id":7}"#.to_owned()]);
        let table = rig.table(TABLE);
        assert!(columns(&table).contains(&"id long".to_owned()), "{keys}");
        assert_eq!(seqs(&table), [0, 1], "{keys}");
        assert_eq!(rows(&table)[1]["id"], 7, "{keys}");
    }
}
