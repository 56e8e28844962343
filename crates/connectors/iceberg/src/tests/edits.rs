//! An edit of `schema` or `partitionBy` alters the table once, and nothing else does.

use iceberg::TableUpdate;
use serde_json::json;
use tailrace_core::trial::{Previewer, Row};
use tailrace_iceberg_table::{Finish, TableOptions, maintain};

use super::*;
use crate::preview::IcebergPreviewer;

impl Rig {
    /// Another agent with these keys and a new channel, in the same warehouse.
    fn neighbour(&self, channel_id: u128) -> Self {
        let mut rig = Self::new("");
        (rig.keys, rig.context.channel_id) = (self.keys.clone(), channel_id);
        rig
    }

    /// Starts the sink with edited keys.
    #[track_caller]
    fn start_with(&mut self, keys: &str) {
        self.set(keys);
        self.restart(None).unwrap();
    }

    /// Starts the sink with edited keys, which must leave the table's columns and partitions as they are.
    #[track_caller]
    fn leaves(&self, other: &mut Self, keys: &str) {
        let before = (self.table(TABLE).metadata.current_schema().clone(), self.partitions());
        other.start_with(keys);
        assert_eq!((self.table(TABLE).metadata.current_schema().clone(), self.partitions()), before);
    }

    fn partitions(&self) -> Vec<String> {
        let spec = self.table(TABLE).metadata.default_partition_spec().clone();
        spec.fields().iter().map(|field| format!("{} {}", field.field_id, field.name)).collect()
    }

    fn update(&self, updates: Vec<TableUpdate>) {
        let catalog = CatalogConfig::local(self.warehouse.path()).open().unwrap();
        catalog.commit(&self.table(TABLE), Vec::new(), updates).unwrap();
    }

    /// Leaves the table as one that no sink of this release has made or altered.
    fn remove_record(&self) {
        let removals = ["tailrace.stated.schema", "tailrace.stated.partition-by"].map(str::to_owned).into();
        self.update(vec![TableUpdate::RemoveProperties { removals }]);
    }
}

#[test]
fn columns_are_added_widened_and_made_optional_but_never_dropped() {
    let mut rig = Rig::new(
        "schema = seq int not null, x float, price decimal(4,2), old string not null, at struct<a int not null>, \
         l list<struct<p int>>, m map<string, int>",
    );
    rig.deliver([r#"{"seq":0,"x":1.5,"price":1.25,"old":"kept","at":{"a":1},"l":[{"p":1}],"m":{"k":1}}"#]);
    rig.set(
        "schema = new struct<n int not null>, SEQ long, x double, price decimal(12,2), at struct<b string, a int>, \
         l list<struct<p long, q date>>, m map<string, long>",
    );
    let big = 1_u64 << 40;
    let event = json!({"seq": big, "x": 0.1, "price": 123456.75, "at": {"b": "b", "a": null}, "old": null,
        "l": [{"p": big, "q": "2026-01-31"}], "m": {"k": big}, "new": {"n": 1}});
    rig.deliver([event.to_string()]);
    assert_eq!(rig.reasons(), [""; 0]);
    let catalog = CatalogConfig::local(rig.warehouse.path()).open().unwrap();
    maintain(&catalog, &table_ident(TABLE).unwrap(), &TableOptions::default(), Finish::All).unwrap();
    let table = rig.table(TABLE);
    let first = json!({"seq": 0, "x": 1.5, "price": 1.25, "at": {"a": 1, "b": null}, "old": "kept",
        "l": [{"p": 1, "q": null}], "m": {"k": 1}, "new": null});
    assert_eq!((rows(&table), table.metadata.schemas_iter().len()), (vec![first, event], 2));
}

#[test]
fn what_iceberg_does_not_allow_is_refused_whole_until_it_is_undone() {
    const COLUMNS: &str = "seq long, ts timestamptz, price decimal(4,2), m map<int, int>, at struct<a int>";
    let edited = |from: &str, to: &str| format!("schema = extra int, {}", COLUMNS.replace(from, to));
    let mut rig = Rig::new(&format!("schema = {COLUMNS}\npartitionBy = day(ts)"));
    rig.deliver([r#"{"seq":0}"#]);
    let before = rig.table(TABLE).metadata_location;
    for (keys, why) in [
        (edited("seq long", "seq int"), "seq is long and not int"),
        (edited("seq long", "seq string"), "seq is long and not string"),
        (edited("4,2", "9,3"), "the same scale"),
        (edited("map<int", "map<long"), "m is map<int, int> and not map<long, int>"),
        (edited("struct<a int>", "string"), "at is struct<a int> and not string"),
        (edited("seq long", "seq long not null"), "seq may hold nulls"),
        (edited("a int", "a int, b int not null"), "the new column at.b is not null"),
        (
            edited("seq long", "seq long, ts_day int") + "\npartitionBy = hour(ts)",
            "name of a partition field",
        ),
    ] {
        rig.set(&keys);
        let error = rig.restart(None).unwrap_err();
        assert!(!error.is_retryable() && error.to_string().contains(why), "{error}");
    }
    rig.start_with(&format!("schema = {COLUMNS}\npartitionBy = day(ts)"));
    assert_eq!(rig.table(TABLE).metadata_location, before);

    let mut inferred = Rig::new("");
    inferred.deliver([r#"{"seq":0}"#]);
    inferred.set("partitionBy = day(ts)");
    assert!(inferred.restart(None).unwrap_err().to_string().contains("has no column \"ts\""));
}

#[test]
fn partition_fields_keep_their_ids_and_files_keep_their_spec() {
    let mut rig = Rig::new("schema = seq long, ts timestamptz\npartitionBy = day(ts), bucket(1, seq)");
    let event = |seq: u64| format!(r#"{{"seq":{seq},"ts":"2026-01-31T22:00:00Z"}}"#);
    rig.deliver([event(0)]);
    rig.write(&Batch::of([event(1)]));
    let intent = rig.prepare();
    let mut other = rig.neighbour(2);
    other.start_with(
        "schema = seq long, ts timestamptz, host string\npartitionBy = hour(ts), bucket(2, seq), host",
    );
    assert_eq!(rig.partitions(), ["1002 ts_hour", "1003 seq_bucket_2", "1004 host"]);
    assert_eq!(rig.restart(Some(&intent)), Ok(Some(Outcome::Committed)));

    for (edit, partitions) in [
        ("bucket(1, seq), hour(ts)", &["1001 seq_bucket", "1002 ts_hour"][..]),
        ("()", &[]),
        ("days(ts),bucket(1,seq)", &["1000 ts_day", "1001 seq_bucket"]),
    ] {
        rig.start_with(&format!("partitionBy = {edit}"));
        assert_eq!(rig.partitions(), partitions);
        for _ in 0..2 {
            rig.deliver([event(rig.number)]);
        }
    }
    let catalog = CatalogConfig::local(rig.warehouse.path()).open().unwrap();
    maintain(&catalog, &table_ident(TABLE).unwrap(), &TableOptions::default(), Finish::All).unwrap();
    let table = rig.table(TABLE);
    assert_eq!((seqs(&table), data_files(&table).len()), (Vec::from_iter(0..8), 3));
    assert_eq!(
        (table.metadata.default_partition_spec_id(), table.metadata.partition_specs_iter().len()),
        (0, 4)
    );
    assert!(rig.recorder.state.keys().filter(|key| key.starts_with("statement:")).count() <= 2);
}

#[test]
fn a_rolling_edit_is_applied_once_and_undoes_nobody_elses_change() {
    const OLD: &str = "schema = seq int not null, ts timestamptz, a string\npartitionBy = day(ts)";
    const NEW: &str = "schema = seq long, ts timestamptz, a string, b string\npartitionBy = hour(ts)";
    let mut first = Rig::new(OLD);
    let mut second = first.neighbour(2);
    first.restart(None).unwrap();
    second.restart(None).unwrap();
    first.start_with(NEW);
    assert_eq!((first.partitions(), columns(&first.table(TABLE)).len()), (vec!["1001 ts_hour".into()], 4));
    first.leaves(&mut second, "");
    first.leaves(&mut first.neighbour(3), OLD);

    // Spark drops both string columns, and goes back to the first partitions.
    let kept = first.table(TABLE).metadata.current_schema().as_struct().fields()[..2].to_vec();
    let schema = iceberg::spec::Schema::builder().with_fields(kept).build().unwrap();
    let partitions = TableUpdate::SetDefaultSpec { spec_id: 0 };
    first.update(vec![
        TableUpdate::AddSchema { schema },
        TableUpdate::SetCurrentSchema { schema_id: -1 },
        partitions,
    ]);
    first.leaves(&mut second, NEW);
    first.leaves(&mut second, "");
    first.leaves(&mut first.neighbour(4), "");
    second.start_with("schema = seq long, ts timestamptz, a string, b string, c int");
    assert_eq!(columns(&first.table(TABLE)), ["seq long", "ts timestamptz", "c int"]);
    first.leaves(&mut first.neighbour(5), "");
    first.leaves(&mut second, OLD);
}

#[test]
fn keys_that_have_always_differed_from_the_table_alter_nothing_until_they_are_edited() {
    const DIFFERENT: &str = "schema = seq long, n string, secret string\npartitionBy = n";
    let mut rig = Rig::new("schema = seq long, n int");
    rig.deliver([r#"{"seq":0}"#]);
    // The first release stored only markers.
    rig.recorder.state.retain(|key, _| key.starts_with("table:"));
    rig.start_with(DIFFERENT);
    rig.remove_record();
    let mut stranger = rig.neighbour(2);
    rig.leaves(&mut stranger, "");
    stranger.deliver([r#"{"seq":1,"n":5,"secret":"s"}"#]);
    assert_eq!((&rows(&rig.table(TABLE))[1], rig.partitions()), (&json!({"seq": 1, "n": 5}), vec![]));

    stranger.start_with("schema = seq long, n string, secret string, more int");
    assert_eq!(
        (columns(&rig.table(TABLE)).join(", "), rig.partitions()),
        ("seq long, n int, more int".into(), vec![])
    );
    rig.leaves(&mut rig.neighbour(3), "");

    // The way to have all of a key applied.
    rig.keys.retain(|(key, _)| key != "partitionBy");
    rig.start_with("");
    rig.start_with("partitionBy = n");
    assert_eq!(rig.partitions(), ["1000 n"]);
}

#[test]
fn with_many_tables_each_is_altered_when_it_gets_events_and_a_refusal_holds_up_no_other() {
    let mut rig = Rig::new("table = db.%{name}\nschema = seq long");
    for seq in 0..2 {
        for name in ["bad", "good"] {
            rig.write(&numbered(seq..seq + 1).with_header("name", name));
        }
        rig.commit();
        if seq == 0 {
            rig.edit("db.bad", |table| {
                let theirs = json!({"id": 2, "name": "n", "type": "string", "required": false});
                table["schemas"][0]["fields"].as_array_mut().unwrap().push(theirs);
                table["last-column-id"] = json!(2);
            });
            rig.set("schema = seq long, n int");
        }
    }
    assert_eq!(columns(&rig.table("db.good")), ["seq long", "n int"]);
    assert_eq!((rig.seqs("db.good"), rig.seqs("db.bad")), (vec![0, 1], vec![0]));
    assert!(matches!(rig.reasons()[..], [reason] if reason.contains("n is string and not int")));
}

#[test]
fn a_table_that_has_had_no_event_since_the_upgrade_gets_a_later_edit() {
    let mut rig = Rig::new("table = db.%{name}\nschema = seq long");
    rig.write(&numbered(0..1).with_header("name", "t"));
    rig.commit();
    rig.recorder.state.retain(|key, _| key.starts_with("table:"));
    rig.remove_record();
    rig.start_with("");
    rig.start_with("schema = seq long, n int");
    rig.write(&numbered(1..2).with_header("name", "t"));
    rig.commit();
    assert_eq!(columns(&rig.table(TABLE)), ["seq long", "n int"]);
}

#[test]
fn an_edit_may_rely_on_a_new_column_of_a_header() {
    for (first, edit, app) in [
        ("", "", "app string"),
        ("format = event", "", "app string"),
        ("schema = seq long", "", "app string"),
        ("schema = seq long", "schema = seq long, app int", "app int"),
    ] {
        let mut rig = Rig::new(first);
        rig.deliver([r#"{"seq":0}"#]);
        rig.start_with(&format!("headerColumns.app = app\npartitionBy = app\n{edit}"));
        assert_eq!(columns(&rig.table(TABLE)).last().unwrap(), app);
        assert_eq!(rig.partitions(), ["1000 app"]);
    }
}

#[test]
fn keys_that_were_meant_for_another_table_leave_its_partitions_alone() {
    let mut rig = Rig::new("format = event");
    rig.deliver(["a line"]);
    rig.set("format = json\npartitionBy = day(timestamp)");
    assert!(rig.restart(None).unwrap_err().to_string().contains("only the columns of format = event"));
    assert_eq!(rig.partitions(), [""; 0]);
}

#[test]
fn a_preview_foresees_an_edit_and_its_refusal_and_alters_nothing() {
    let mut rig = Rig::new("schema = seq int");
    rig.deliver([r#"{"seq":0}"#]);
    let batch = Batch::of([r#"{"seq":1099511627776,"n":1}"#]);
    let mut preview = |keys: &str| {
        rig.set(keys);
        let config = Arc::new(Config::declare(&mut Settings::of(rig.keys.clone())));
        IcebergPreviewer::new(config).preview(&Vec::from_iter(batch.iter()), 0).remove(0).row
    };
    assert!(matches!(preview(""), Row::Rejected(_)));
    assert!(matches!(preview("schema = seq long, n int"), Row::Cells(cells) if cells.len() == 2));
    assert!(matches!(preview("schema = seq string"), Row::Blocked(why) if why.contains("cannot be applied")));
    assert_eq!(columns(&rig.table(TABLE)), ["seq int"]);
}

#[test]
fn a_stored_statement_still_reads() {
    use tailrace_core::stored::Stored;
    let statement = crate::statement::Statement { schema: "a int".into(), partition_by: "a".into() };
    assert_eq!(Stored::from_bytes(b"\x01\x05a int\x01a"), Ok(statement));
}
