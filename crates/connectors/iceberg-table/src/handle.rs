//! The one way in which a table is changed: decide from what it holds, then swap if it still does.

use std::sync::Arc;
use std::time::{Duration, Instant};

use iceberg::spec::{FormatVersion, ManifestFile, SortOrder};
use iceberg::{TableIdent, TableRequirement, TableUpdate};
use parking_lot::Mutex;
use tailrace_core::{Error, ErrorKind, Host, RealHost, Result};
use tailrace_iceberg_catalog::{Catalog, CommitError, Loaded, TableError};

use crate::manifests;
use crate::names::{Names, Purpose};

/// How long a commit goes on trying while other writers get in first.
const PATIENCE: Duration = Duration::from_secs(60);
/// How many replies may leave the outcome open before the caller is told.
const MOST_DOUBTS: u32 = 3;

/// A table in its catalog. A sink and its upkeep share one, so they never conflict with each other.
pub(crate) struct Handle {
    catalog: Arc<dyn Catalog>,
    pub ident: TableIdent,
    pub host: Arc<dyn Host>,
    view: Mutex<View>,
}

/// The table at one moment.
#[derive(Clone)]
pub(crate) struct View {
    pub loaded: Loaded,
    /// The clock for a snapshot that is put on top of it.
    pub host: Arc<dyn Host>,
    manifests: Option<Arc<[ManifestFile]>>,
    /// Someone else has committed of late, so it pays to load before trying.
    contended: bool,
}

/// What to do about the table as it stands.
pub(crate) enum Decision<T> {
    /// Nothing.
    Leave(T),
    /// Commit this.
    Commit(Change, T),
}

/// One attempt at a commit.
#[derive(Default)]
pub(crate) struct Change {
    pub requirements: Vec<TableRequirement>,
    pub updates: Vec<TableUpdate>,
    /// The path and the contents of the manifest list, if the change adds a snapshot.
    pub list: Option<(String, Arc<[ManifestFile]>)>,
}

impl View {
    /// The manifests of the current snapshot.
    pub fn manifests(&mut self) -> Result<Arc<[ManifestFile]>> {
        if let Some(manifests) = &self.manifests {
            return Ok(manifests.clone());
        }
        let current = self.loaded.metadata.current_snapshot();
        let list = current.map(|snapshot| manifests::read_list(&self.loaded.files, snapshot)).transpose()?;
        Ok(self.manifests.insert(list.unwrap_or_default().into()).clone())
    }

    fn move_to(&mut self, loaded: Loaded) {
        if loaded.metadata.current_snapshot_id() != self.loaded.metadata.current_snapshot_id() {
            self.manifests = None;
        }
        self.loaded = loaded;
    }

    /// Deletes the manifest list of a refused commit. A proxy that sends a request twice gets a refusal
    /// for one that was applied, so the table has the last word.
    fn discard(&self, list: &str) {
        if self.loaded.metadata.snapshots().all(|snapshot| snapshot.manifest_list() != list) {
            // If this fails, the sweep for orphans finds the file.
            let _ = self.loaded.files.delete(list);
        }
    }

    fn list_path(&self) -> Option<&str> {
        self.loaded.metadata.current_snapshot().map(|snapshot| snapshot.manifest_list())
    }
}

impl Handle {
    pub fn new(catalog: Arc<dyn Catalog>, loaded: Loaded, host: Arc<dyn Host>) -> Result<Self> {
        let ident = loaded.ident.clone();
        check_version(&loaded).map_err(|error| named(&ident, error))?;
        let view = Mutex::new(View { loaded, host: host.clone(), manifests: None, contended: false });
        Ok(Self { catalog, ident, host, view })
    }

    /// For a command that works on a table without a sink.
    pub fn load(catalog: &Arc<dyn Catalog>, ident: &TableIdent) -> Result<Self> {
        let missing = || {
            let why =
                format!("the catalog has no table {ident}; a sink creates its table by its first checkpoint");
            ErrorKind::Configuration.fatal(why)
        };
        Self::new(catalog.clone(), catalog.load(ident)?.ok_or_else(missing)?, Arc::new(RealHost::default()))
    }

    /// The table as it was last seen.
    pub fn view(&self) -> View {
        self.view.lock().clone()
    }

    /// The table as it is.
    pub fn refresh(&self) -> Result<View, TableError> {
        let mut view = self.view.lock();
        self.reload(&mut view).map(|()| view.clone())
    }

    /// Fails if the current manifest list, on which the next commit builds, cannot be read.
    pub fn read_manifests(&self) -> Result<(), TableError> {
        let mut view = self.view.lock();
        if view.manifests().is_ok() {
            return Ok(());
        }
        // The snapshot may have been replaced and expired meanwhile.
        self.reload(&mut view)?;
        let outcome = view.manifests().map(drop);
        outcome.map_err(|cause| view.loaded.files.blame(view.list_path().unwrap_or_default(), cause))
    }

    /// Finds out whether we have the rights to commit and to write in the table's folders.
    pub fn probe(&self) -> Result<(), TableError> {
        let loaded = self.view().loaded;
        self.catalog.probe(&loaded)?;
        let names = Names::of(&loaded.metadata);
        for folder in [&names.data, &names.metadata] {
            // The sweep knows such a name, should the file stay behind.
            loaded.files.probe(&format!("{folder}/{}.avro", names.fresh(Purpose::Snapshot)))?;
        }
        Ok(())
    }

    /// Fails if this version of the table could take no commit of ours.
    pub fn check(&self, loaded: &Loaded) -> Result<()> {
        let table = &loaded.metadata;
        manifests::check_writable(table.default_partition_spec(), table.current_schema())
            .map_err(|why| ErrorKind::Configuration.fatal(why))?;
        // The library checks this with every commit.
        let order = SortOrder::builder()
            .with_fields(table.default_sort_order().fields.clone())
            .build(table.current_schema());
        order.map_err(|cause| {
            ErrorKind::Configuration.fatal(format!("its sort order is not valid: {}", cause.message()))
        })?;
        self.catalog.check(loaded)
    }

    /// Puts the table's name in front of an error.
    pub fn name(&self, error: Error) -> Error {
        named(&self.ident, error)
    }

    /// Asks `decide` what to do, again after every attempt that was not seen to succeed.
    ///
    /// An attempt with an unknown outcome may have been applied, so `decide` must recognise its own
    /// work. It may also be applied later, but the next attempt swaps from the same state, and only
    /// one of the two can win.
    pub fn transact<T>(&self, mut decide: impl FnMut(&mut View) -> Result<Decision<T>>) -> Result<T> {
        let mut view = self.view.lock();
        let (started, mut conflicts, mut doubts) = (Instant::now(), 0, 0);
        let (mut reload, mut refused) = (view.contended, None::<String>);
        loop {
            // The first attempt may go by a view that is out of date. Its errors prove nothing, and it is repeated.
            let fresh = std::mem::replace(&mut reload, true);
            if fresh {
                self.reload(&mut view)?;
                if let Some(list) = refused.take() {
                    view.discard(&list);
                }
            }
            let (change, value) = match decide(&mut view) {
                Ok(Decision::Leave(value)) => return Ok(value),
                Ok(Decision::Commit(change, value)) => (change, value),
                Err(error) if fresh => return Err(error),
                Err(_) => continue,
            };
            let list = change.list.as_ref().map(|(path, _)| path.clone());
            match self.attempt(&mut view, change) {
                Ok(()) => return Ok(value),
                Err(CommitError::Conflict(_)) if started.elapsed() < PATIENCE => {
                    (conflicts, refused) = (conflicts + 1, list);
                }
                Err(CommitError::Unknown(_)) if doubts < MOST_DOUBTS => doubts += 1,
                Err(CommitError::Failed(_)) if !fresh => {}
                Err(error) => {
                    view.contended = true;
                    return Err(error.into());
                }
            }
            let longest_ms = 1 << (2 * doubts + conflicts).min(8);
            std::thread::sleep(Duration::from_millis(self.host.random() % longest_ms));
        }
    }

    fn attempt(&self, view: &mut View, change: Change) -> Result<(), CommitError> {
        let loaded = self.catalog.commit(&view.loaded, change.requirements, change.updates)?;
        view.move_to(loaded);
        if let Some((_, list)) = change.list.filter(|(path, _)| view.list_path() == Some(path)) {
            view.manifests = Some(list);
        }
        Ok(())
    }

    fn reload(&self, view: &mut View) -> Result<(), TableError> {
        let same_table = |loaded: &Loaded| loaded.metadata.uuid() == view.loaded.metadata.uuid();
        let loaded = self.catalog.load(&self.ident)?.filter(same_table);
        let loaded =
            loaded.ok_or_else(|| ErrorKind::Conflict.retry("it was dropped or replaced while in use"))?;
        check_version(&loaded).map_err(TableError::Unusable)?;
        view.contended = loaded.metadata_location != view.loaded.metadata_location;
        view.move_to(loaded);
        Ok(())
    }
}

fn named(ident: &TableIdent, error: Error) -> Error {
    error.within(format!("table {ident}"))
}

fn check_version(loaded: &Loaded) -> Result<()> {
    let advice = match loaded.metadata.format_version() {
        FormatVersion::V2 => return Ok(()),
        // The library writes such a table's metadata without its tags and branches.
        FormatVersion::V1 => {
            "upgrade it, which rewrites no data, with ALTER TABLE ... SET TBLPROPERTIES ('format-version' = '2')"
        }
        FormatVersion::V3 => "write to a table that was created with format-version 2",
    };
    let version = loaded.metadata.format_version() as u8;
    Err(ErrorKind::Configuration
        .fatal(format!("it has format version {version} and Tailrace writes version 2; {advice}")))
}
