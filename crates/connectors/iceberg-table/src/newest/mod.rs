//! Reading a table's newest rows.
//!
//! Every row has a [`Rank`]. A manifest, a file and a row group each tell the highest rank that they can hold, so
//! each is read only if that would displace a row that has been found. Memory holds those rows, the list of delete
//! files, one manifest and one row group.

mod cell;
mod file;
mod rank;

use std::cmp::Reverse;
use std::sync::Arc;

use iceberg::TableIdent;
use iceberg::spec::{ManifestContentType, NestedFieldRef, PrimitiveType};
use tailrace_core::{Result, printable};
use tailrace_iceberg_catalog::Catalog;

pub use self::cell::Cell;
use self::file::Reader;
use self::rank::{Best, Rank, time_column};
use crate::handle::Handle;
use crate::manifests;

/// What makes one row newer than another.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Order {
    /// A later value in the table's time column. Without such a column, and between equal times, it is `Written`.
    Time,
    /// A file that was committed later, and then a later place in the file.
    Written,
}

/// The newest rows of a table.
#[derive(Debug, Clone)]
pub struct Newest {
    /// The table's current columns.
    pub columns: Vec<Column>,
    /// The column by which the rows were chosen, unless it was the order of writing.
    pub time_column: Option<String>,
    /// Newest first, each with a cell for each column.
    pub rows: Vec<Vec<Cell>>,
}

/// A column of those rows.
#[derive(Debug, Clone)]
pub struct Column {
    /// Its name.
    pub name: String,
    /// Whether its values can be of any length, as text and lists can, and numbers and times cannot.
    pub is_unbounded: bool,
}

/// Reads up to `count` rows of the current snapshot. It changes nothing.
pub fn newest(catalog: &Arc<dyn Catalog>, ident: &TableIdent, count: usize, order: Order) -> Result<Newest> {
    let handle = Handle::load(catalog, ident)?;
    read(&handle, count, order).map_err(|error| handle.name(error))
}

fn read(handle: &Handle, count: usize, order: Order) -> Result<Newest> {
    let mut view = handle.view();
    let (list, loaded) = (view.manifests()?, &view.loaded);
    let (table, schema) = (&loaded.metadata, loaded.metadata.current_schema());
    let time = if order == Order::Time { time_column(table) } else { None };
    let (mut data, deletes): (Vec<_>, Vec<_>) =
        list.iter().partition(|manifest| manifest.content == ManifestContentType::Data);
    let (reader, mut best) = (Reader::new(loaded, time, &deletes)?, Best::new(count));
    data.sort_by_cached_key(|manifest| Reverse(Rank::of_manifest(table, manifest, time)));
    for manifest in data {
        if !best.admits(Rank::of_manifest(table, manifest, time)) {
            break;
        }
        let mut entries = manifests::live_entries(&loaded.files, manifest)?;
        // Of the files of one commit, the one that is listed last comes first.
        entries.reverse();
        entries.sort_by_cached_key(|entry| Reverse(reader.rank(entry)));
        for entry in &entries {
            if !best.admits(reader.rank(entry)) {
                break;
            }
            let outcome = reader.offer(entry, manifest.partition_spec_id, &mut best);
            outcome.map_err(|error| error.within(format!("cannot read {}", printable(entry.file_path()))))?;
        }
    }
    Ok(Newest {
        columns: schema.as_struct().fields().iter().map(column).collect(),
        time_column: time.and_then(|id| schema.name_by_field_id(id)).map(str::to_owned),
        rows: best.into_rows(),
    })
}

fn column(field: &NestedFieldRef) -> Column {
    use PrimitiveType::{Binary, Fixed, String};
    let kind = field.field_type.as_primitive_type();
    Column { name: field.name.clone(), is_unbounded: matches!(kind, None | Some(String | Binary | Fixed(_))) }
}
