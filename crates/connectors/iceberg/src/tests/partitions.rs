//! Partition specs that a table can come to have, though no new table could.

use serde_json::json;
use tailrace_iceberg_table::{Finish, TableOptions, maintain, status};

use super::*;

const COLUMNS: &str = "schema = seq long, ts timestamptz, region string, id uuid, price decimal(9,2)";

/// A sink whose table has been given these partition fields, each a name, a transform and the id of a column.
fn partitioned(fields: &[(&str, &str, i32)]) -> Rig {
    let mut rig = Rig::new(COLUMNS);
    rig.restart(None).unwrap();
    let field = |(&(name, transform, source), id): (&(&str, &str, i32), i32)| json!({"name": name, "transform": transform, "source-id": source, "field-id": id});
    let fields: Vec<_> = fields.iter().zip(1000..).map(field).collect();
    rig.edit(TABLE, |table| {
        table["last-partition-id"] = json!(999 + fields.len());
        table["partition-specs"][0]["fields"] = json!(fields);
    });
    rig
}

fn event(seq: u64) -> String {
    let id =
        ["f79c3e09-677c-4bbd-a479-3f349cb785e7", "079c3e09-677c-4bbd-a479-3f349cb785e7"][seq as usize % 2];
    json!({"seq": seq, "ts": "2026-01-01T10:00:00Z", "region": "eu", "id": id, "price": "-12.30"}).to_string()
}

#[test]
fn each_is_written_recovered_merged_and_kept_as_it_is() {
    for (fields, partitions) in [
        (&[("ts_day", "day", 2), ("ts_hour", "hour", 2)][..], 1),
        (&[("region", "void", 3), ("id", "void", 4)], 1),
        (&[("at.región", "identity", 3), ("id", "identity", 4)], 2),
        (&[("price", "identity", 5), ("price_trunc", "truncate[100]", 5)], 1),
    ] {
        let mut rig = partitioned(fields);
        let spec = rig.table(TABLE).metadata.default_partition_spec().clone();
        rig.deliver((0..2).map(event));
        rig.write(&Batch::of((2..4).map(event)));
        let intent = rig.prepare();
        assert_eq!(rig.restart(Some(&intent)), Ok(Some(Outcome::Committed)), "{fields:?}");

        let catalog = CatalogConfig::local(rig.warehouse.path()).open().unwrap();
        let (ident, options) = (table_ident(TABLE).unwrap(), TableOptions::default());
        maintain(&catalog, &ident, &options, Finish::All).unwrap();
        let status = status(&catalog, &ident, &options).unwrap();
        assert_eq!(
            [status.rows, status.data_files, status.partitions],
            [4, partitions, partitions],
            "{fields:?}"
        );
        let table = rig.table(TABLE).metadata;
        assert_eq!((table.default_partition_spec(), table.partition_specs_iter().len()), (&spec, 1));
    }
}

#[test]
fn a_void_field_whose_column_was_dropped_is_written_and_stays_as_it_is() {
    let mut rig = partitioned(&[("gone", "void", 98), ("region", "identity", 3), ("also_gone", "void", 99)]);
    rig.deliver((0..2).map(event));
    rig.set(&format!("{COLUMNS}, more int"));
    rig.deliver((2..4).map(event));
    let catalog = CatalogConfig::local(rig.warehouse.path()).open().unwrap();
    maintain(&catalog, &table_ident(TABLE).unwrap(), &TableOptions::default(), Finish::All).unwrap();
    let table = rig.table(TABLE);
    assert_eq!((seqs(&table), data_files(&table).len(), columns(&table).len()), (vec![0, 1, 2, 3], 1, 6));

    rig.set("partitionBy = region, day(ts)");
    rig.deliver([event(4)]);
    let stored: Value = table.files.read_metadata(&rig.table(TABLE).metadata_location).unwrap();
    let first =
        stored["partition-specs"].as_array().unwrap().iter().find(|spec| spec["spec-id"] == 0).unwrap();
    assert_eq!([0, 1, 2].map(|index| &first["fields"][index]["source-id"]), [98, 3, 99]);
    assert_eq!(stored["default-spec-id"], 1);
}

#[test]
fn one_that_has_no_values_is_refused_before_an_intent() {
    for transform in ["unknown", "bucket[0]"] {
        let error = partitioned(&[("odd", transform, 3)]).restart(None).unwrap_err();
        assert!(!error.is_retryable() && error.to_string().contains("field \"odd\""), "{error}");
    }
}
