//! Reading and writing manifests and manifest lists.

mod entry;
#[cfg(test)]
mod tests;
mod writer;

use std::sync::Arc;

use iceberg::spec::{
    DataFile, FormatVersion, Manifest, ManifestEntry, ManifestFile, ManifestList, ManifestListWriter,
    ManifestStatus, PartitionField, PartitionSpec, PrimitiveType, Schema, Snapshot, Transform,
};
use tailrace_core::{Context, Result};
use tailrace_iceberg_catalog::{Files, in_memory};
pub(crate) use writer::write;

/// The manifests of a snapshot.
pub(crate) fn read_list(files: &Files, snapshot: &Snapshot) -> Result<Vec<ManifestFile>> {
    let path = snapshot.manifest_list();
    let bytes = files.read(path)?;
    let list = ManifestList::parse_with_version(&bytes, FormatVersion::V2)
        // The table may have been upgraded since the snapshot was made.
        .or_else(|cause| ManifestList::parse_with_version(&bytes, FormatVersion::V1).map_err(|_| cause))
        .context(|| format!("cannot read the manifest list {path}"))?;
    Ok(list.consume_entries().into_iter().collect())
}

/// Writes the manifest list of `snapshot`.
pub(crate) fn write_list(files: &Files, snapshot: &Snapshot, manifests: &[ManifestFile]) -> Result<()> {
    let path = snapshot.manifest_list();
    let (bytes, _) = in_memory(path, async |memory| {
        let output = memory.new_output(path)?.writer().await?;
        let (id, parent) = (snapshot.snapshot_id(), snapshot.parent_snapshot_id());
        let mut writer = ManifestListWriter::v2(output, id, parent, snapshot.sequence_number());
        writer.add_manifests(manifests.iter().cloned())?;
        writer.close().await
    })?;
    files.write(path, &bytes)
}

/// The live files of a manifest, with the numbers that they inherit from it filled in.
pub(crate) fn live_entries(files: &Files, manifest: &ManifestFile) -> Result<Vec<ManifestEntry>> {
    if !has_live_files(manifest) {
        return Ok(Vec::new());
    }
    let path = &manifest.manifest_path;
    let parsed =
        Manifest::parse_avro(&files.read(path)?).context(|| format!("cannot read the manifest {path}"))?;
    let entries = parsed.into_parts().0.into_iter().filter(|entry| entry.is_alive());
    let inherit = |mut entry: ManifestEntry| {
        entry.snapshot_id.get_or_insert(manifest.added_snapshot_id);
        entry.sequence_number.get_or_insert(manifest.sequence_number);
        entry.file_sequence_number.get_or_insert(manifest.sequence_number);
        entry
    };
    Ok(entries.map(Arc::unwrap_or_clone).map(inherit).collect())
}

pub(crate) fn has_live_files(manifest: &ManifestFile) -> bool {
    manifest.has_added_files() || manifest.has_existing_files()
}

/// Says why a manifest cannot hold such partitions, if it cannot. Its format is Avro, and the library that
/// writes it neither escapes names nor encodes UUIDs.
pub fn check_writable(spec: &PartitionSpec, schema: &Schema) -> Result<(), String> {
    for PartitionField { name, source_id, transform, .. } in spec.fields() {
        let is_word = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if !is_word || name.starts_with(|c: char| c.is_ascii_digit()) {
            return Err(format!("the partition field \"{name}\" must be renamed to letters, digits and _"));
        }
        let source = schema.field_by_id(*source_id).and_then(|field| field.field_type.as_primitive_type());
        if *transform == Transform::Identity && source == Some(&PrimitiveType::Uuid) {
            return Err(format!("the partition field \"{name}\" is a whole UUID; use bucket(N, COLUMN)"));
        }
    }
    Ok(())
}

/// The entry of a file that `snapshot_id` adds. Without a sequence number it gets the snapshot's.
pub(crate) fn added(data_file: DataFile, snapshot_id: i64, sequence_number: Option<i64>) -> ManifestEntry {
    let (status, snapshot_id) = (ManifestStatus::Added, Some(snapshot_id));
    ManifestEntry { status, snapshot_id, sequence_number, file_sequence_number: None, data_file }
}
