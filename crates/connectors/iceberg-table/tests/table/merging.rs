//! Merging keeps every row, and gives way to anyone who changes its inputs.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, Int32Array, Int64Array, RecordBatch, StringArray};
use iceberg::TableUpdate;
use iceberg::spec::{
    DataContentType, DataFileBuilder, DataFileFormat, Datum, ListType, Literal, MapType, NestedField,
    Operation, PrimitiveType, Schema, Struct, StructType, Type, UnboundPartitionSpec,
};
use parquet::basic::LogicalType;
use parquet::file::metadata::ParquetMetaDataReader;
use tailrace_core::sink::Checkpoint;
use tailrace_iceberg_catalog::Catalog;
use tailrace_iceberg_table::{Finish, maintain};

use crate::engine::commit_file;
use crate::fixture::*;

/// Commits the entry of a delete file whose contents nothing here reads.
fn delete_in(fixture: &Fixture, content: DataContentType, partition: Struct, only: Option<String>) {
    let table = fixture.load().metadata;
    let file = DataFileBuilder::default()
        .content(content)
        .file_path(format!("{}/metadata/deletes-{}.avro", table.location(), table.next_sequence_number()))
        .file_format(DataFileFormat::Avro)
        .partition(partition)
        .record_count(1)
        .file_size_in_bytes(1)
        .referenced_data_file(only)
        .build();
    commit_file(fixture, file.unwrap());
}

/// The number of rows in each data file, fewest first.
fn sizes(fixture: &Fixture) -> Vec<u64> {
    let data = fixture.files().into_iter().filter(|file| file.content_type() == DataContentType::Data);
    let mut sizes: Vec<_> = data.map(|file| file.record_count()).collect();
    sizes.sort_unstable();
    sizes
}

#[test]
fn three_writers_and_their_upkeep_end_with_one_file() {
    let fixture = Fixture::new();
    let keys = [("upkeep", "true"), ("upkeep.quietAfter", "200ms"), ("upkeep.gracePeriod", "1s")];
    let mut writers = [1, 2, 3].map(|channel| fixture.writer(channel, &keys));
    std::thread::scope(|scope| {
        for (table, start) in writers.iter_mut().zip([0, 10, 20]) {
            scope.spawn(move || append_each(table, start..start + 10));
        }
    });
    let started = Instant::now();
    while fixture.files().len() > 1 {
        assert!(started.elapsed() < Duration::from_secs(120), "no final merge");
        std::thread::sleep(Duration::from_millis(100));
    }
    assert_eq!(fixture.head().summary().operation, Operation::Replace);
    fixture.holds(0..30);
}

#[test]
fn a_merge_whose_reply_is_lost_is_applied_once() {
    let fixture = Fixture::new();
    append_each(&mut fixture.writer(1, &[]), 0..3);
    fixture.next_commit(Mishap::ReplyLost);
    assert_eq!(fixture.maintain(&[])["merged_files"], 3);
    fixture.holds(0..3);
    assert_eq!((sizes(&fixture), fixture.unused().len()), (vec![3], 0));
}

#[test]
fn a_merge_survives_an_append_and_gives_way_to_a_rival_merge() {
    let fixture = Fixture::new();
    let mut table = fixture.writer(1, &[]);
    append_each(&mut table, 0..3);
    fixture.next_commit(Mishap::Overtaken(Box::new(move || append_each(&mut table, 3..4))));
    assert_eq!(fixture.maintain(&[]).get("abandoned_merges"), None);
    assert_eq!(sizes(&fixture), [1, 3]);

    let rival = fixture.clone();
    fixture.next_commit(Mishap::Overtaken(Box::new(move || drop(rival.maintain(&[])))));
    assert_eq!(fixture.maintain(&[])["abandoned_merges"], 1);
    fixture.holds(0..4);
}

#[test]
fn a_delete_during_a_merge_spares_the_file_that_it_names() {
    let fixture = Fixture::new();
    append_each(&mut fixture.writer(1, &[]), 0..4);
    let (rival, named) = (fixture.clone(), fixture.files()[0].file_path().to_owned());
    let only = Some(named.clone());
    let delete = move || delete_in(&rival, DataContentType::PositionDeletes, part(0), only);
    fixture.next_commit(Mishap::Overtaken(Box::new(delete)));
    assert_eq!(fixture.maintain(&[])["abandoned_merges"], 1);
    assert_eq!(sizes(&fixture), [1, 3]);
    assert!(fixture.files().iter().any(|file| file.file_path() == named));
}

#[test]
fn a_delete_of_unknown_reach_spares_the_older_files_of_its_partition() {
    for content in [DataContentType::PositionDeletes, DataContentType::EqualityDeletes] {
        let fixture = Fixture::new();
        let mut table = fixture.writer(1, &[]);
        append_each(&mut table, 0..2);
        append_in(&mut table, part(1), 2..4);
        append_in(&mut table, part(1), 4..6);
        delete_in(&fixture, content, part(0), None);
        append_each(&mut table, 6..9);
        fixture.maintain(&[]);
        assert_eq!(sizes(&fixture), [1, 1, 3, 4]);
    }
}

#[test]
fn large_row_groups_are_copied_and_bounds_cover_them_all() {
    let fixture = Fixture::new();
    let mut table = fixture.writer(1, &[]);
    let text = Arc::new(NestedField::optional(0, "text", PrimitiveType::String.into()));
    table.grow(&Default::default(), |_| Ok(vec![text.clone()])).unwrap();
    // Only the small files' texts are too long for an exact bound.
    for (numbers, text) in
        [(0..1, "a".repeat(99)), (1..100_001, "m".into()), (100_001..100_002, "z".repeat(99))]
    {
        let (layout, seq) = (table.layout().unwrap(), Int64Array::from_iter_values(numbers));
        let count = seq.len();
        let columns: [ArrayRef; 3] = [
            Arc::new(seq),
            Arc::new(Int32Array::from(vec![0; count])),
            Arc::new(StringArray::from(vec![text; count])),
        ];
        let file =
            write(&layout, part(0), &RecordBatch::try_new(layout.arrow.clone(), columns.into()).unwrap());
        table.commit(&table.stage(&Checkpoint::default(), &layout, vec![file]).unwrap()).unwrap();
    }
    fixture.maintain(&[]);
    fixture.holds(0..100_002);
    let [file] = &fixture.files()[..] else { panic!("not merged") };
    assert_eq!(
        file.split_offsets().unwrap().len(),
        3,
        "one copied row group, between those of its neighbours"
    );
    assert_eq!(
        [&file.lower_bounds()[&1], &file.upper_bounds()[&1]],
        [&Datum::long(0), &Datum::long(100_001)]
    );
    assert!(file.lower_bounds()[&3] <= Datum::string("a".repeat(99)));
    assert!(file.upper_bounds()[&3] >= Datum::string("z".repeat(99)));
}

#[test]
fn files_of_older_schemas_and_specs_are_merged_within_their_partitions() {
    let fixture = Fixture::new();
    let mut table = fixture.writer(1, &[]);
    let column = |name: &str, kind: Type| Arc::new(NestedField::optional(0, name, kind));
    let time = || column("time", PrimitiveType::Timestamptz.into());
    let key = Arc::new(NestedField::map_key_element(0, PrimitiveType::String.into()));
    let nested = [
        column("list", Type::List(ListType::new(column("element", PrimitiveType::Binary.into())))),
        column("map", Type::Map(MapType::new(key, column("value", PrimitiveType::Timestamptz.into())))),
        column("struct", Type::Struct(StructType::new(vec![time()]))),
        column("id", PrimitiveType::Uuid.into()),
    ];
    let layout = table.layout().unwrap();
    let columns: [ArrayRef; 2] = [Arc::new(Int64Array::from(vec![0])), Arc::new(Int32Array::from(vec![7]))];
    let file = write(&layout, part(7), &RecordBatch::try_new(layout.arrow.clone(), columns.into()).unwrap());
    table.commit(&table.stage(&Checkpoint::default(), &layout, vec![file]).unwrap()).unwrap();
    table.grow(&Default::default(), |_| Ok(nested.to_vec())).unwrap();
    append_in(&mut table, part(7), 1..2);

    let mut fields = fixture.load().metadata.current_schema().as_struct().fields().to_vec();
    fields[0] = NestedField::optional(1, "renamed", PrimitiveType::Long.into()).into();
    fields[1] = NestedField::optional(2, "part", PrimitiveType::Long.into()).into();
    let schema = Schema::builder().with_fields(fields).build().unwrap();
    fixture.update([TableUpdate::AddSchema { schema }, TableUpdate::SetCurrentSchema { schema_id: -1 }]);
    table.refresh().unwrap();
    append_in(&mut table, Struct::from_iter([Some(Literal::long(7))]), 2..3);
    let spec = UnboundPartitionSpec::builder().build();
    fixture.update([TableUpdate::AddSpec { spec }, TableUpdate::SetDefaultSpec { spec_id: -1 }]);
    table.refresh().unwrap();
    append_in(&mut table, Struct::empty(), 3..4);
    append_in(&mut table, Struct::empty(), 4..5);

    fixture.maintain(&[]);
    fixture.holds(0..5);
    assert_eq!(sizes(&fixture), [2, 3]);
    let older = fixture.files().into_iter().find(|file| file.record_count() == 3).unwrap();
    let parts = fixture.batches(&older)[0].column(1).as_primitive::<Int64Type>().clone();
    assert_eq!(Vec::from_iter(&parts), [Some(7), None, None]);
    let footer = ParquetMetaDataReader::new().parse_and_finish(&fixture.read(older.file_path())).unwrap();
    let id = footer.row_group(0).columns().last().unwrap();
    assert_eq!((id.column_descr().logical_type_ref(), id.statistics()), (Some(&LogicalType::Uuid), None));
}

#[test]
fn a_partition_is_not_quiet_just_because_the_catalog_hides_its_snapshots() {
    let fixture = Fixture::new();
    let mut table = fixture.writer(1, &[]);
    append_each(&mut table, 0..3);
    append_in(&mut table, part(1), 3..4);
    let hidden = fixture.load().metadata.history()[..3].iter().map(|entry| entry.snapshot_id).collect();
    fixture.update([TableUpdate::RemoveSnapshots { snapshot_ids: hidden }]);
    let catalog: Arc<dyn Catalog> = fixture.catalog.clone();
    for (quiet, files) in [("1h", 4), ("0", 2)] {
        maintain(&catalog, &ident(), &options(&[("upkeep.quietAfter", quiet)]), Finish::Quiet).unwrap();
        assert_eq!(fixture.files().len(), files);
    }
}

#[test]
fn a_damaged_file_is_named_and_holds_up_only_its_partition() {
    let fixture = Fixture::new();
    let mut table = fixture.writer(1, &[]);
    append_each(&mut table, 0..3);
    let damaged = fixture.files()[0].clone();
    std::fs::write(local(damaged.file_path()), vec![0; damaged.file_size_in_bytes() as usize]).unwrap();
    append_in(&mut table, part(1), 3..4);
    append_in(&mut table, part(1), 4..5);
    assert!(fixture.try_maintain(&[]).unwrap_err().to_string().contains(damaged.file_path()));
    assert_eq!((sizes(&fixture), fixture.unused().len()), (vec![1, 1, 1, 2], 0));
}

#[test]
fn manifests_are_merged_when_files_are_not() {
    let fixture = Fixture::new();
    let mut table = fixture.writer(1, &[]);
    (0..41).for_each(|number| drop(append_in(&mut table, part(number as i32), number..number + 1)));
    assert_eq!(fixture.maintain(&[])["merged_manifests"], 31);
    assert_eq!(fixture.manifests(&fixture.head()).len(), 11);
    fixture.holds(0..41);
}
