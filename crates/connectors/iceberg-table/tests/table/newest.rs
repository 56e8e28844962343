//! The newest rows are found in few files, under the current columns, and without deleted ones.

use std::sync::Arc;

use arrow_array::{ArrayRef, Int32Array, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use arrow_schema::Field;
use iceberg::TableUpdate;
use iceberg::spec::{DataContentType, DataFileBuilder, DataFileFormat, NestedField, PrimitiveType, Schema};
use parquet::arrow::{ArrowWriter, PARQUET_FIELD_ID_META_KEY};
use tailrace_core::Result;
use tailrace_core::sink::Checkpoint;
use tailrace_iceberg_catalog::Catalog;
use tailrace_iceberg_table::{Cell, Order, Table, newest};

use crate::engine::commit_file;
use crate::fixture::*;

fn rows(fixture: &Fixture, count: usize, order: Order) -> Result<Vec<String>> {
    let found = newest(&(fixture.catalog.clone() as Arc<dyn Catalog>), &ident(), count, order)?;
    let names = || found.columns.iter().map(|column| column.name.as_str());
    Ok(found.rows.iter().map(|row| Cell::object(names().zip(row))).collect())
}

fn numbers(fixture: &Fixture, count: usize, order: Order) -> Vec<i64> {
    let number = |row: &String| serde_json::from_str::<serde_json::Value>(row).unwrap()["seq"].as_i64();
    rows(fixture, count, order).unwrap().iter().filter_map(number).collect()
}

fn set_columns(fixture: &Fixture, columns: &[(i32, &str, PrimitiveType)]) {
    let columns =
        columns.iter().map(|(id, name, kind)| NestedField::optional(*id, *name, kind.clone().into()).into());
    let schema = Schema::builder().with_fields(columns).build().unwrap();
    fixture.update([TableUpdate::AddSchema { schema }, TableUpdate::SetCurrentSchema { schema_id: -1 }]);
}

/// Commits rows whose time in microseconds is their number.
fn append_timed(table: &mut Table, partition: i32, numbers: Vec<i64>) {
    let layout = table.layout().unwrap();
    let columns: Vec<ArrayRef> = vec![
        Arc::new(Int64Array::from(numbers.clone())),
        Arc::new(Int32Array::from(vec![partition; numbers.len()])),
        Arc::new(TimestampMicrosecondArray::from(numbers)),
    ];
    let file = write(&layout, part(partition), &RecordBatch::try_new(layout.arrow.clone(), columns).unwrap());
    let staged = table.stage(&Checkpoint::default(), &layout, vec![file]).unwrap();
    table.commit(&staged).unwrap();
}

/// Commits a file of partition 7 as another engine would write it, with or without field ids.
fn commit_foreign(fixture: &Fixture, content: DataContentType, columns: Vec<(&str, Option<i32>, ArrayRef)>) {
    let field = |(name, id, values): &(&str, Option<i32>, ArrayRef)| {
        let id = id.map(|id| (PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string()));
        Field::new(*name, values.data_type().clone(), true).with_metadata(id.into_iter().collect())
    };
    let schema = Arc::new(arrow_schema::Schema::new(columns.iter().map(field).collect::<Vec<_>>()));
    let batch = RecordBatch::try_new(schema.clone(), columns.into_iter().map(|it| it.2).collect()).unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), schema, None).unwrap();
    writer.write(&batch).unwrap();
    let (bytes, table) = (writer.into_inner().unwrap(), fixture.load().metadata);
    let path = format!("{}/theirs-{}.parquet", table.location(), table.next_sequence_number());
    std::fs::write(local(&path), &bytes).unwrap();
    let file = DataFileBuilder::default()
        .content(content)
        .file_path(path)
        .file_format(DataFileFormat::Parquet)
        .partition(part(7))
        .record_count(batch.num_rows() as u64)
        .file_size_in_bytes(bytes.len() as u64)
        .build();
    commit_file(fixture, file.unwrap());
}

#[test]
fn the_latest_times_are_found_before_and_after_a_merge() {
    use PrimitiveType::{Int, Long, Timestamp};
    let (fixture, mut random) = (Fixture::new(), fastrand::Rng::with_seed(1));
    assert_eq!(numbers(&fixture, 5, Order::Time), [0; 0]);
    append_in(&mut fixture.writer(1, &[]), part(9), 1000..1002);
    let timeless = fixture.files().remove(0);
    set_columns(&fixture, &[(1, "seq", Long), (2, "part", Int), (3, "ts", Timestamp)]);
    let (mut table, mut times) = (fixture.writer(2, &[]), Vec::from_iter(0..60));
    random.shuffle(&mut times);
    for chunk in times.chunks(6) {
        append_timed(&mut table, random.i32(0..3), chunk.to_vec());
    }
    for _ in 0..2 {
        assert_eq!(numbers(&fixture, 61, Order::Time), Vec::from_iter((0..60).rev().chain([1001])));
        assert_eq!(numbers(&fixture, 7, Order::Time), Vec::from_iter((53..60).rev()));
        assert_eq!(numbers(&fixture, 2, Order::Written), [times[59], times[58]]);
        fixture.maintain(&[]);
    }

    // No file is opened that cannot hold a newer row.
    append_timed(&mut table, 0, vec![70, 71]);
    for file in fixture.files().iter().filter(|file| file.record_count() > 2).chain([&timeless]) {
        std::fs::remove_file(local(file.file_path())).unwrap();
    }
    assert_eq!(numbers(&fixture, 2, Order::Time), [71, 70]);
    assert!(rows(&fixture, 3, Order::Time).is_err());
}

#[test]
fn old_files_and_imported_ones_get_the_current_columns() {
    use PrimitiveType::{Long, String};
    let fixture = Fixture::new();
    append(&mut fixture.writer(1, &[]), 0..1);
    commit_foreign(&fixture, DataContentType::Data, vec![("seq", None, Arc::new(Int32Array::from(vec![5])))]);
    set_columns(&fixture, &[(3, "seq", String), (1, "number", Long), (2, "part", Long)]);
    assert!(rows(&fixture, 2, Order::Time).unwrap_err().to_string().contains("columns have no ids"));
    fixture.set("schema.name-mapping.default", r#"[{"field-id": 1, "names": ["seq", "number"]}]"#);
    let expected = [r#"{"seq":null,"number":5,"part":7}"#, r#"{"seq":null,"number":0,"part":null}"#];
    assert_eq!(rows(&fixture, 2, Order::Time).unwrap(), expected);
}

#[test]
fn deletes_by_position_are_applied_and_those_by_value_are_refused() {
    let fixture = Fixture::new();
    let mut table = fixture.writer(1, &[]);
    append_in(&mut table, part(7), 0..5);
    let path = fixture.files()[0].file_path().to_owned();
    let paths = Arc::new(StringArray::from(vec![&*path, &*path, "another"]));
    let positions = Arc::new(Int64Array::from(vec![2, 4, 3]));
    let columns =
        vec![("file_path", Some(i32::MAX - 101), paths as _), ("pos", Some(i32::MAX - 102), positions as _)];
    commit_foreign(&fixture, DataContentType::PositionDeletes, columns);
    assert_eq!(numbers(&fixture, 3, Order::Time), [3, 1, 0]);

    let values = vec![("seq", Some(1), Arc::new(Int64Array::from(vec![3])) as _)];
    commit_foreign(&fixture, DataContentType::EqualityDeletes, values);
    append_in(&mut table, part(7), 5..7);
    assert_eq!(numbers(&fixture, 2, Order::Time), [6, 5]);
    assert!(rows(&fixture, 3, Order::Time).unwrap_err().to_string().contains("deletes rows by value"));
}
