//! A table's files, by URI, on whichever file system that names.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

use bytes::Bytes;
use futures::FutureExt;
use iceberg::io::FileIO;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tailrace_core::{Error, ErrorKind, Result, printable};
use tailrace_storage::{Access, Entry, Location, Objects, Upload, join, on_threads};

use crate::{TableError, from_iceberg};

/// Reaches `file:`, `hdfs:`, `viewfs:` and `s3:` URIs, and takes a bare absolute path for a local one.
/// As everywhere in Iceberg, nothing in a URI is percent-decoded. Clones share their clients. The default has no
/// keys, which is enough for the local disk.
#[derive(Clone, Default)]
pub struct Files(Arc<Clients>);

#[derive(Default)]
struct Clients {
    access: Access,
    open: Mutex<HashMap<String, Arc<dyn Objects>>>,
}

/// A file being written. It holds one descriptor, or on S3 up to one part in memory. One that is
/// dropped unfinished may leave a partial file under its name.
pub struct NewFile {
    upload: Box<dyn Upload>,
    is_local: bool,
    len: u64,
}

impl Files {
    pub(crate) fn new(access: Access) -> Self {
        Self(Arc::new(Clients { access, open: Mutex::default() }))
    }

    /// Begins a file, with any missing folders. The name must be new.
    pub fn create(&self, uri: &str) -> Result<NewFile> {
        let upload = self.call(uri, |store, path| store.begin(path))?;
        Ok(NewFile { upload, is_local: self.locate(uri)?.is_local(), len: 0 })
    }

    /// Writes a whole new file, durably.
    pub fn write(&self, uri: &str, bytes: &[u8]) -> Result<()> {
        self.call(uri, |store, path| {
            let mut upload = store.begin(path)?;
            upload.write(bytes)?;
            upload.finish()
        })
    }

    /// A whole file.
    pub fn read(&self, uri: &str) -> Result<Bytes> {
        self.call(uri, |store, path| store.read(path, None))
    }

    /// A table's metadata file, or the part of it that `T` names. It is JSON, which may be compressed.
    pub fn read_metadata<T: DeserializeOwned>(&self, uri: &str) -> Result<T> {
        crate::metadata::decode(&self.read(uri)?)
            .map_err(|cause| ErrorKind::Damage.retry(printable(format!("{uri}: {:.600}", cause.to_string()))))
    }

    /// Part of a file, all of which must exist.
    pub fn read_range(&self, uri: &str, range: Range<u64>) -> Result<Bytes> {
        self.call(uri, |store, path| store.read(path, Some(range)))
    }

    /// The length of a file, if there is one.
    pub fn size(&self, uri: &str) -> Result<Option<u64>> {
        self.call(uri, |store, path| store.len(path))
    }

    /// Shows `visit` every file below a folder, in no order. A folder that does not exist has none. Each path is a
    /// whole URI, which starts with the folder's as the caller spelled that.
    pub fn visit(&self, dir_uri: &str, mut visit: impl FnMut(Entry) + Send) -> Result<()> {
        let mut whole = |entry: Entry| visit(Entry { path: join(dir_uri, &entry.path), ..entry });
        self.call(dir_uri, |store, path| store.walk(path, &mut whole))
    }

    /// Those files all at once, for a folder that is known to be small.
    pub fn list(&self, dir_uri: &str) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        self.visit(dir_uri, |entry| entries.push(entry)).map(|()| entries)
    }

    /// Removes a file, if it exists.
    pub fn delete(&self, uri: &str) -> Result<()> {
        self.call(uri, |store, path| store.delete(path))
    }

    /// Calls `work` on every item, as many at once as suits the file system of `uri`, and returns the results in
    /// order. No item is begun after one has failed.
    pub fn concurrently<T: Send, R: Send>(
        &self,
        uri: &str,
        items: impl IntoIterator<Item = T>,
        work: impl Fn(T) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        let threads = self.call(uri, |store, _| Ok(store.parallelism())).unwrap_or(1);
        on_threads(threads, items, work)
    }

    /// Says whether the `cause` of a failure to read a file in a table's metadata folder lies with that table.
    pub fn blame(&self, uri: &str, cause: Error) -> TableError {
        let Ok(location) = self.locate(uri) else { return TableError::Unusable(cause) };
        // If even the folder that held the table is missing, a disk is not mounted.
        let is_mounted =
            !location.is_local() || Path::new(&location.path).ancestors().nth(3).is_some_and(Path::is_dir);
        let is_gone = || is_mounted && self.size(uri) == Ok(None);
        if cause.kind() == ErrorKind::Damage || self.denies_only_the_path(&location, &cause) || is_gone() {
            TableError::Unusable(cause)
        } else {
            TableError::Other(cause)
        }
    }

    /// Finds out whether we may write in a table's folder, by making and removing an empty file of this new name.
    pub fn probe(&self, uri: &str) -> Result<(), TableError> {
        let location = self.locate(uri).map_err(TableError::Unusable)?;
        // S3 denies a folder in the words in which it denies a login that has run out.
        if location.bucket().is_some() {
            return Ok(());
        }
        match self.write(uri, &[]).and_then(|()| self.delete(uri)) {
            Err(cause) if self.denies_only_the_path(&location, &cause) => Err(TableError::Unusable(cause)),
            outcome => Ok(outcome?),
        }
    }

    /// HDFS refuses a login as it refuses a path, but then does not even show its root.
    fn denies_only_the_path(&self, location: &Location, cause: &Error) -> bool {
        cause.kind() == ErrorKind::PermissionDenied
            && (location.is_local() || self.size(&format!("{}/", location.file_system)).is_ok())
    }

    fn locate(&self, uri: &str) -> Result<Location> {
        if uri.starts_with('/') {
            return Ok(Location { file_system: Location::LOCAL.to_owned(), path: uri.to_owned() });
        }
        match Location::parse(uri, self.0.access.hadoop()) {
            Ok(location) if location.path.starts_with('/') => Ok(location),
            Ok(_) => Err(ErrorKind::Configuration
                .fatal(format!("the table names {}, which is not a whole path", printable(uri)))),
            Err(why) => {
                Err(ErrorKind::Configuration.fatal(format!("cannot reach a file of the table: {why}")))
            }
        }
    }

    fn call<T: Send>(
        &self,
        uri: &str,
        call: impl FnOnce(&dyn Objects, &str) -> Result<T> + Send,
    ) -> Result<T> {
        let location = self.locate(uri)?;
        waiting(location.is_local(), || {
            let Clients { access, open } = &*self.0;
            let kept = open.lock().get(&location.file_system).cloned();
            let store = kept.map_or_else(|| access.objects(&location.file_system), Ok)?;
            open.lock().entry(location.file_system.clone()).or_insert_with(|| store.clone());
            let outcome = call(&*store, &location.path);
            // An HDFS client that has failed may go on failing.
            if outcome.is_err() && location.bucket().is_none() {
                open.lock().remove(&location.file_system);
            }
            outcome
        })
    }
}

impl fmt::Debug for Files {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Files")
    }
}

impl NewFile {
    /// Makes the file and its name durable, and returns its length.
    pub fn finish(self) -> Result<u64> {
        waiting(self.is_local, || self.upload.finish()).map(|()| self.len)
    }
}

/// After an error the file must be dropped.
impl io::Write for NewFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        waiting(self.is_local, || self.upload.write(bytes)).map_err(io::Error::other)?;
        self.len += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The bytes that the Iceberg library would write to `uri`, and what `write` returns. The library is given only
/// memory, so that every real file goes through [`Files`].
pub fn in_memory<T>(uri: &str, write: impl AsyncFnOnce(&FileIO) -> iceberg::Result<T>) -> Result<(Bytes, T)> {
    let memory = FileIO::new_with_memory();
    let capture = async {
        let value = write(&memory).await?;
        Ok((memory.new_input(uri)?.read().await?, value))
    };
    // Memory never makes a future wait, and an executor would refuse to run inside another.
    let outcome =
        capture.now_or_never().ok_or_else(|| ErrorKind::Bug.retry("an Iceberg file was not ready"))?;
    outcome.map_err(from_iceberg)
}

/// Only remote file systems wait for futures.
fn waiting<R: Send>(is_local: bool, work: impl FnOnce() -> R + Send) -> R {
    if is_local { work() } else { crate::blocking(work) }
}
