//! Iceberg catalogs, and table files on local disk, HDFS and S3.
//!
//! A [`CatalogConfig`] comes from a sink's keys and opens a [`Catalog`]. That gives a [`Loaded`] table,
//! which is the base of the next commit, and the [`Files`] that the table lives in. Every call blocks,
//! within a deadline where a network is involved, and may be made from any thread.
//!
//! ```
//! # use std::collections::HashMap;
//! use iceberg::spec::{NestedField, PrimitiveType, Schema};
//! use iceberg::{TableCreation, TableUpdate};
//! use tailrace_iceberg_catalog::{CatalogConfig, CommitError, table_ident};
//!
//! # let warehouse = tempfile::tempdir()?;
//! let catalog = CatalogConfig::local(warehouse.path()).open()?;
//! let ident = table_ident("logs.web")?;
//! let column = NestedField::optional(1, "body", PrimitiveType::String.into());
//! let schema = Schema::builder().with_fields([column.into()]).build()?;
//! let base = catalog.create(&ident.namespace, TableCreation::builder().name(ident.name).schema(schema).build())?;
//!
//! let update = TableUpdate::SetProperties { updates: HashMap::from([("owner".into(), "web".into())]) };
//! catalog.commit(&base, vec![], vec![update.clone()])?;
//! assert!(matches!(catalog.commit(&base, vec![], vec![update]), Err(CommitError::Conflict(_))));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod config;
mod error;
mod files;
mod folders;
mod hive;
mod metadata;
mod place;
mod pointers;
mod rest;
mod sql;
mod updates;

use std::sync::Arc;

pub use config::CatalogConfig;
pub use error::{CommitError, TableError, from_iceberg};
pub use files::{Files, NewFile, in_memory};
pub use folders::{DELETE_OLD_METADATA, Folders, deletes_old_metadata, may_delete};
pub use iceberg::TableIdent;
use iceberg::spec::TableMetadata;
use iceberg::{NamespaceIdent, TableCreation, TableRequirement, TableUpdate};
use tailrace_core::Result;
pub use tailrace_storage::Entry;
pub use updates::unpartitioned;

use crate::metadata::{DroppedSource, Parsed};

/// The longest namespace or table name that the SQL catalogs' columns and a folder's name can hold.
const NAME_BYTES_MAX: usize = 255;

/// Knows the current metadata of each table, and changes it atomically.
pub trait Catalog: Send + Sync {
    /// The table as it is now, if there is one.
    fn load(&self, ident: &TableIdent) -> Result<Option<Loaded>, TableError>;

    /// Makes a table, and its namespace if need be. If someone else was first, returns their table.
    fn create(&self, namespace: &NamespaceIdent, creation: TableCreation) -> Result<Loaded, TableError>;

    /// The tables of every namespace, sorted.
    fn list(&self) -> Result<Vec<TableIdent>>;

    /// Fails if the catalog would take no commit to this version of the table. It makes no call.
    fn check(&self, _table: &Loaded) -> Result<()> {
        Ok(())
    }

    /// Asks whether we may commit to this table, if the catalog has rights for each table. It changes nothing.
    fn probe(&self, _table: &Loaded) -> Result<(), TableError> {
        Ok(())
    }

    /// Applies `updates` if the table is still the one that `base` is a version of, and meets `requirements`.
    ///
    /// The SQL and Hive catalogs take any change since `base` for a conflict. A REST catalog applies the
    /// updates to whatever it has, so the requirements must state all that they rely on.
    fn commit(
        &self,
        base: &Loaded,
        requirements: Vec<TableRequirement>,
        updates: Vec<TableUpdate>,
    ) -> Result<Loaded, CommitError>;
}

/// One version of a table.
#[derive(Debug, Clone)]
pub struct Loaded {
    /// Its name in the catalog.
    pub ident: TableIdent,
    /// Its schemas, snapshots and properties.
    pub metadata: Arc<TableMetadata>,
    /// The file that holds `metadata`.
    pub metadata_location: String,
    /// Reaches its files.
    pub files: Files,
    dropped: Vec<DroppedSource>,
}

impl Loaded {
    fn new(ident: &TableIdent, parsed: Parsed, metadata_location: String, files: &Files) -> Self {
        let Parsed { metadata, dropped } = parsed;
        Self {
            ident: ident.clone(),
            metadata: Arc::new(metadata),
            metadata_location,
            files: files.clone(),
            dropped,
        }
    }
}

/// Reads `namespace.table`. The parts become folders, so a name from an event cannot lead elsewhere.
/// An error completes "KEY is VALUE, but ".
pub fn table_ident(text: &str) -> Result<TableIdent, String> {
    let (namespace, name) = text.rsplit_once('.').ok_or("it needs a namespace, as in logs.web")?;
    if text.split('.').any(|part| part.is_empty() || part.trim() != part) {
        return Err("it has a part that is empty, or has a space at one end".into());
    }
    // Readers take the last four for parts of a URI.
    if text.contains(|c: char| c.is_control() || "/\\:?#%".contains(c)) {
        return Err("it has a control character or one of / \\ : ? # %".into());
    }
    if namespace.len().max(name.len()) > NAME_BYTES_MAX {
        return Err(format!("its namespace or table name is over {NAME_BYTES_MAX} bytes long"));
    }
    TableIdent::from_strs(text.split('.')).map_err(|cause| cause.message().to_owned())
}

/// Runs `work` where it may wait for a future, which a thread inside an async runtime may not.
fn blocking<R: Send>(work: impl FnOnce() -> R + Send) -> R {
    if tokio::runtime::Handle::try_current().is_err() {
        return work();
    }
    std::thread::scope(|scope| scope.spawn(work).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Waits for network calls, which set their own deadlines.
fn wait<R: Send>(calls: impl Future<Output = R> + Send) -> Result<R> {
    let runtime = tailrace_net::runtime()?;
    Ok(blocking(|| runtime.block_on(calls)))
}
