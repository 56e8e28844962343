//! A table's state, for the person on call.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use iceberg::TableIdent;
use iceberg::spec::ManifestContentType;
use serde::Serialize;
use tailrace_core::Result;
use tailrace_iceberg_catalog::Catalog;

use crate::handle::Handle;
use crate::upkeep::Inventory;
use crate::{Progress, TableOptions, manifests, progress};

/// What a table holds now.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Status {
    /// Its name.
    pub table: String,
    /// Its current metadata file.
    pub metadata_location: String,
    /// When it last changed, in milliseconds since 1970.
    pub updated_at: i64,
    /// The rows in its data files, including those that delete files hide.
    pub rows: u64,
    /// The number of data files.
    pub data_files: u64,
    /// Their total size.
    pub data_bytes: u64,
    /// The number of partitions that have any.
    pub partitions: u64,
    /// The size from which a file is finished.
    pub target_bytes: u64,
    /// The data files below that size, whoever wrote them.
    pub small_files: u64,
    /// How many of those upkeep would merge if their partitions were quiet.
    pub mergeable_files: u64,
    /// The number of delete files.
    pub delete_files: u64,
    /// The number of manifests in the current snapshot.
    pub manifests: u64,
    /// The number of snapshots.
    pub snapshots: u64,
    /// The last commit of each sink, newest first.
    pub writers: Vec<Progress>,
    /// The next offset of each partition of a Kafka channel.
    pub offsets: BTreeMap<String, u64>,
}

/// Reads a table's state. It changes nothing.
pub fn status(catalog: &Arc<dyn Catalog>, ident: &TableIdent, options: &TableOptions) -> Result<Status> {
    let handle = Handle::load(catalog, ident)?;
    read(&handle, options).map_err(|error| handle.name(error))
}

fn read(handle: &Handle, options: &TableOptions) -> Result<Status> {
    let mut view = handle.view();
    let (list, table) = (view.manifests()?, view.loaded.metadata.clone());
    let mut status = Status {
        table: handle.ident.to_string(),
        metadata_location: view.loaded.metadata_location.clone(),
        updated_at: table.last_updated_ms(),
        target_bytes: options.target_bytes(&table),
        manifests: list.len() as u64,
        snapshots: table.snapshots().len() as u64,
        writers: progress::writers(&table)?.into_iter().map(|(_, progress)| progress).collect(),
        offsets: progress::offsets(&table).collect::<Result<_>>()?,
        ..Status::default()
    };
    status.writers.sort_by_key(|writer| -writer.at);
    let mut partitions = HashSet::new();
    for manifest in list.iter() {
        for entry in manifests::live_entries(&view.loaded.files, manifest)? {
            if manifest.content == ManifestContentType::Deletes {
                status.delete_files += 1;
                continue;
            }
            status.rows += entry.record_count();
            status.data_files += 1;
            status.data_bytes += entry.file_size_in_bytes();
            status.small_files += u64::from(entry.file_size_in_bytes() < status.target_bytes);
            partitions.insert((manifest.partition_spec_id, entry.data_file.partition().clone()));
        }
    }
    status.partitions = partitions.len() as u64;
    let mut inventory = Inventory::default();
    inventory.update(&mut view, status.target_bytes)?;
    status.mergeable_files = inventory.mergeable().iter().map(|files| files.len() as u64).sum();
    Ok(status)
}
