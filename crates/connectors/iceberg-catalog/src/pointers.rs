//! Catalogs that keep only the name of each table's metadata file. We write the next file, and the
//! commit is one compare-and-swap of that name.

use std::collections::HashMap;

use iceberg::spec::{MetadataLog, TableMetadataBuildResult, TableMetadataBuilder};
use iceberg::{MetadataLocation, NamespaceIdent, TableCreation, TableIdent, TableRequirement, TableUpdate};
use parking_lot::Mutex;
use tailrace_core::{Context, Error, ErrorKind, Result};

use crate::metadata::{Parsed, restore};
use crate::{
    Catalog, CommitError, Files, Folders, Loaded, TableError, deletes_old_metadata, from_iceberg, in_memory,
};

/// How many tables' metadata is kept parsed.
const CACHED_MAX: usize = 64;
/// Other writers may delete the metadata file that a pointer named a moment ago.
const LOAD_ATTEMPTS: usize = 5;

/// Where the names are kept. An error of the kind [`ErrorKind::BadInput`] says that a name cannot be a new table's.
pub(crate) trait Pointers: Send + Sync {
    fn get(&self, ident: &TableIdent) -> Result<Option<String>, TableError>;

    fn list(&self) -> Result<Vec<TableIdent>>;

    /// Makes the table's namespace if need be, and returns the folder for a new table of this name.
    fn prepare(&self, ident: &TableIdent) -> Result<String>;

    /// The properties that a new table gets, unless its creator states them.
    fn new_table_properties(&self) -> &[(&str, &str)] {
        &[]
    }

    /// Fails if a swap of this table's pointer would not be safe.
    fn check(&self, _table: &Loaded) -> Result<()> {
        Ok(())
    }

    /// Adds a table. It is a conflict if the name is taken.
    fn insert(&self, table: &Loaded) -> Result<(), CommitError>;

    /// Moves a table's pointer from `base` to `next`. It is a conflict if it points elsewhere.
    fn swap(&self, base: &Loaded, next: &Loaded) -> Result<(), CommitError>;
}

pub(crate) struct PointerCatalog {
    pointers: Box<dyn Pointers>,
    files: Files,
    /// A metadata file never changes, so it is read only when its table's pointer has moved.
    cached: Mutex<HashMap<TableIdent, Loaded>>,
}

impl PointerCatalog {
    pub fn new(pointers: Box<dyn Pointers>, files: Files) -> Self {
        Self { pointers, files, cached: Mutex::default() }
    }

    fn remember(&self, table: Loaded) -> Loaded {
        let mut cached = self.cached.lock();
        if cached.len() >= CACHED_MAX && !cached.contains_key(&table.ident) {
            cached.clear();
        }
        cached.insert(table.ident.clone(), table.clone());
        table
    }

    fn read(&self, ident: &TableIdent, location: &str) -> Result<Loaded> {
        if let Some(table) = self.cached.lock().get(ident).filter(|table| table.metadata_location == location)
        {
            return Ok(table.clone());
        }
        let metadata = self.files.read_metadata(location).context(|| format!("cannot load {ident}"))?;
        Ok(self.remember(Loaded::new(ident, metadata, location.to_owned(), &self.files)))
    }

    /// Writes the metadata file and has `point` name it. The file stays unless that definitely failed.
    fn publish(
        &self,
        ident: &TableIdent,
        metadata: Parsed,
        location: &MetadataLocation,
        point: impl FnOnce(&Loaded) -> Result<(), CommitError>,
    ) -> Result<Loaded, CommitError> {
        let next = Loaded::new(ident, metadata, location.to_string(), &self.files);
        let path = &next.metadata_location;
        let encoded = in_memory(path, async |memory| next.metadata.write_to(memory, location).await);
        let encoded = encoded
            .and_then(|(bytes, ())| restore(bytes, &next.dropped).context(|| format!("cannot write {path}")));
        let written = encoded.and_then(|bytes| self.files.write(path, &bytes));
        match written.map_err(CommitError::Failed).and_then(|()| point(&next)) {
            Ok(()) => Ok(self.remember(next)),
            Err(error @ CommitError::Unknown(_)) => Err(error),
            Err(error) => {
                self.discard(path);
                Err(error)
            }
        }
    }

    fn discard(&self, metadata_location: &str) {
        if let Err(cause) = self.files.delete(metadata_location) {
            tracing::warn!("an unused metadata file stays behind: {cause}");
        }
    }

    fn discard_expired(&self, table: &Loaded, expired: &[MetadataLog]) {
        if !deletes_old_metadata(&table.metadata) {
            return;
        }
        let folders = Folders::of(&table.metadata);
        for entry in expired {
            // The log of a clone begins with the files of its source, the current one among them.
            if folders.is_metadata(&entry.metadata_file) {
                self.discard(&entry.metadata_file);
            }
        }
    }
}

impl Catalog for PointerCatalog {
    fn load(&self, ident: &TableIdent) -> Result<Option<Loaded>, TableError> {
        let (mut pointer, mut attempts) = (self.pointers.get(ident)?, 1);
        while let Some(location) = pointer {
            let cause = match self.read(ident, &location) {
                Ok(table) => return Ok(Some(table)),
                Err(cause) => cause,
            };
            pointer = self.pointers.get(ident)?;
            attempts += 1;
            if pointer.as_ref() == Some(&location) {
                return Err(self.files.blame(&location, cause));
            }
            if attempts > LOAD_ATTEMPTS {
                return Err(cause.into());
            }
        }
        Ok(None)
    }

    fn create(&self, namespace: &NamespaceIdent, mut creation: TableCreation) -> Result<Loaded, TableError> {
        let ident = TableIdent::new(namespace.clone(), creation.name.clone());
        let failed = |cause: Error| match cause.kind() {
            ErrorKind::BadInput => TableError::Unusable(ErrorKind::Configuration.retry(cause)),
            _ => TableError::Other(cause),
        };
        creation.location.get_or_insert(self.pointers.prepare(&ident).map_err(failed)?);
        for &(key, value) in self.pointers.new_table_properties() {
            creation.properties.entry(key.to_owned()).or_insert_with(|| value.to_owned());
        }
        let invalid = |cause| {
            TableError::Unusable(
                ErrorKind::Configuration.fatal(format!("cannot create {ident}: {}", from_iceberg(cause))),
            )
        };
        let built = TableMetadataBuilder::from_table_creation(creation).and_then(TableMetadataBuilder::build);
        let metadata = built.map_err(invalid)?.metadata;
        let location = MetadataLocation::try_new_with_metadata(&metadata).map_err(invalid)?;
        let metadata = Parsed { metadata, dropped: Vec::new() };
        match self.publish(&ident, metadata, &location, |table| self.pointers.insert(table)) {
            Err(CommitError::Conflict(_)) => self.load(&ident)?.ok_or_else(|| {
                TableError::Unusable(ErrorKind::Configuration.retry(format!(
                    "cannot create {ident}: something that is not an Iceberg table has that name"
                )))
            }),
            outcome => outcome.map_err(|error| failed(error.into())),
        }
    }

    fn list(&self) -> Result<Vec<TableIdent>> {
        let mut tables = self.pointers.list()?;
        tables.sort();
        Ok(tables)
    }

    fn check(&self, table: &Loaded) -> Result<()> {
        // The next metadata file could not be named, or not be compressed as the table asks.
        MetadataLocation::try_new_with_metadata(&table.metadata)
            .map_err(|cause| ErrorKind::Configuration.fatal(from_iceberg(cause)))?;
        self.pointers.check(table)
    }

    fn commit(
        &self,
        base: &Loaded,
        requirements: Vec<TableRequirement>,
        updates: Vec<TableUpdate>,
    ) -> Result<Loaded, CommitError> {
        let doing = format!("cannot commit to {}", base.ident);
        self.pointers.check(base).map_err(CommitError::Failed)?;
        let checked = requirements.iter().try_for_each(|requirement| requirement.check(Some(&base.metadata)));
        checked.map_err(|cause| CommitError::Conflict(from_iceberg(cause).within(&doing)))?;
        let (built, location) =
            apply(base, updates).map_err(|cause| CommitError::Failed(from_iceberg(cause).within(&doing)))?;
        let metadata = Parsed { metadata: built.metadata, dropped: base.dropped.clone() };
        let next = self.publish(&base.ident, metadata, &location, |next| self.pointers.swap(base, next))?;
        self.discard_expired(&next, &built.expired_metadata_logs);
        Ok(next)
    }
}

fn apply(
    base: &Loaded,
    updates: Vec<TableUpdate>,
) -> iceberg::Result<(TableMetadataBuildResult, MetadataLocation)> {
    let built = crate::updates::apply(&base.metadata, &base.metadata_location, updates)?;
    let location = match base.metadata_location.parse::<MetadataLocation>() {
        Ok(previous) => previous.with_next_version().try_with_new_metadata(&built.metadata)?,
        // A table that was registered from elsewhere may have a name such as v3.metadata.json.
        Err(_) => MetadataLocation::try_new_with_metadata(&built.metadata)?,
    };
    Ok((built, location))
}
