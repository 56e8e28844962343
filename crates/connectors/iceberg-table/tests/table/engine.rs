//! What another engine does to a table.

use futures::executor::block_on;
use iceberg::TableUpdate;
use iceberg::spec::{
    DataContentType, DataFile, MAIN_BRANCH, ManifestListWriter, ManifestWriterBuilder, Operation, Snapshot,
    SnapshotReference, SnapshotRetention, Summary,
};

use crate::fixture::Fixture;

/// Commits a data file or a delete file.
pub fn commit_file(fixture: &Fixture, file: DataFile) {
    let (loaded, parent) = (fixture.load(), fixture.head());
    let (table, io) = (&loaded.metadata, iceberg::io::FileIO::new_with_fs());
    let id = table.next_sequence_number();
    let path = |kind: &str| format!("{}/metadata/{kind}-{id}.avro", table.location());
    let (output, spec) =
        (io.new_output(path("manifest")).unwrap(), (**table.default_partition_spec()).clone());
    let manifest = ManifestWriterBuilder::new(output, Some(id), table.current_schema().clone(), spec);
    let is_data = file.content_type() == DataContentType::Data;
    let mut manifest = if is_data { manifest.build_v2_data() } else { manifest.build_v2_deletes() };
    manifest.add_file(file, -1).unwrap();
    let added = block_on(manifest.write_manifest_file()).unwrap();
    let output = block_on(io.new_output(path("list")).unwrap().writer()).unwrap();
    let mut list = ManifestListWriter::v2(output, id, Some(parent.snapshot_id()), id);
    list.add_manifests(fixture.manifests(&parent).into_iter().chain([added])).unwrap();
    block_on(list.close()).unwrap();
    let snapshot = Snapshot::builder()
        .with_snapshot_id(id)
        .with_parent_snapshot_id(Some(parent.snapshot_id()))
        .with_sequence_number(id)
        .with_timestamp_ms(table.last_updated_ms())
        .with_manifest_list(path("list"))
        .with_summary(Summary { operation: Operation::Overwrite, additional_properties: Default::default() })
        .build();
    let reference = SnapshotReference::new(id, SnapshotRetention::branch(None, None, None));
    let moved = TableUpdate::SetSnapshotRef { ref_name: MAIN_BRANCH.into(), reference };
    fixture.update([TableUpdate::AddSnapshot { snapshot }, moved]);
}
