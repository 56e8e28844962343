//! A local file system, real or simulated.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tailrace_core::{Context, Result};
use tailrace_disk::{Appender, Disk, Existing, OsDisk, create_dir_all};

use crate::{Output, Renamed, Storage, Synced, split};

/// How many files keep a descriptor between calls. Any others are opened for each call, so that
/// thousands can be in use under a limit of 1,024 descriptors.
const DESCRIPTORS_MAX: usize = 128;
/// Syncs that wait together share one commit of the file system.
pub(crate) const OS_CONCURRENCY: usize = 16;

type Create = fn(&dyn Disk, &Path) -> io::Result<Box<dyn Appender>>;

/// The files of a [`Disk`].
pub struct Local {
    pub(crate) disk: Arc<dyn Disk>,
    /// Decides who may read a new file.
    create: Create,
    concurrency: usize,
    /// Cloned by each file that keeps its descriptor, so the reference count counts them.
    descriptors: Arc<()>,
}

impl Local {
    /// This machine's file systems.
    pub fn os() -> Self {
        Self { concurrency: OS_CONCURRENCY, ..Self::on(Arc::new(OsDisk)) }
    }

    /// The same, for files that only this user may read.
    pub fn private() -> Self {
        Self { create: |disk, path| disk.create(path), ..Self::os() }
    }

    /// Any disk, used from the caller's thread only.
    pub fn on(disk: Arc<dyn Disk>) -> Self {
        let create: Create = |disk, path| disk.create_shared(path);
        Self { disk, create, concurrency: 1, descriptors: Arc::default() }
    }

    /// Fails unless the file is there and has the `len` bytes that were written to it.
    pub fn check_len(&self, path: &str, len: u64) -> Result<()> {
        check_len(&*self.disk, path.as_ref(), len).context(|| cannot("write", path.as_ref()))
    }

    pub(crate) fn size(&self, path: &str) -> Result<Option<u64>> {
        self.disk.size(path.as_ref()).context(|| format!("cannot look at {path}"))
    }
}

impl Storage for Local {
    fn create_dir(&self, dir: &str) -> Result<()> {
        create_dir_all(&*self.disk, dir.as_ref()).context(|| format!("cannot make the folder {dir}"))
    }

    fn create(&self, path: &str) -> Result<Box<dyn Output>> {
        let appender = match (self.create)(&*self.disk, path.as_ref()) {
            // A downstream job has taken the whole folder away.
            Err(error) if error.kind() == ErrorKind::NotFound => {
                self.create_dir(split(path).0)?;
                (self.create)(&*self.disk, path.as_ref())
            }
            outcome => outcome,
        };
        let appender = appender.context(|| format!("cannot create {path}"))?;
        let permit =
            (Arc::strong_count(&self.descriptors) <= DESCRIPTORS_MAX).then(|| self.descriptors.clone());
        let appender = permit.is_some().then_some(appender);
        let (disk, path) = (self.disk.clone(), path.into());
        Ok(Box::new(LocalFile { disk, path, len: 0, is_buffering: false, appender, permit }))
    }

    fn list(&self, dir: &str) -> Result<Vec<String>> {
        unless_gone(self.disk.list(dir.as_ref())).context(|| format!("cannot list {dir}"))
    }

    fn exists(&self, path: &str) -> Result<bool> {
        Ok(self.size(path)?.is_some())
    }

    fn is_dir(&self, path: &str) -> Result<Option<bool>> {
        self.size(path)?.map(|_| self.exists(&format!("{path}/."))).transpose()
    }

    fn read_at(&self, path: &str, offset: u64, len: usize) -> Result<Vec<u8>> {
        let read = self.disk.open(path.as_ref()).and_then(|mut file| file.read_at(offset, len));
        read.context(|| format!("cannot read {path}"))
    }

    fn read_end(&self, path: &str, len: usize) -> Result<Vec<u8>> {
        let size = self.size(path)?.unwrap_or(0);
        let start = size.saturating_sub(len as u64);
        self.read_at(path, start, (size - start) as usize)
    }

    fn cut(&self, path: &str, len: u64, trailer: &[u8]) -> Result<Option<u64>> {
        let found = self.size(path)?;
        if found >= Some(len) {
            let doing = || format!("cannot cut {path} to {len} bytes");
            let mut appender = self.disk.reopen(path.as_ref(), len).context(doing)?;
            appender.append(trailer).context(doing)?;
            appender.sync().context(doing)?;
        }
        Ok(found)
    }

    fn rename(&self, from: &str, to: &str) -> Result<Renamed> {
        match self.disk.rename(from.as_ref(), to.as_ref(), Existing::Keep) {
            Ok(()) => Ok(Renamed::Done),
            Err(_) if !self.exists(from)? => Ok(Renamed::SourceMissing),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(Renamed::TargetExists),
            Err(error) => Err(error).context(|| format!("cannot rename {from} to {to}")),
        }
    }

    fn remove(&self, path: &str) -> Result<()> {
        self.disk.remove(path.as_ref()).context(|| format!("cannot remove {path}"))
    }

    fn sync_dir(&self, dir: &str) -> Result<()> {
        unless_gone(self.disk.sync_dir(dir.as_ref())).context(|| format!("cannot sync the folder {dir}"))
    }

    fn concurrency(&self) -> usize {
        self.concurrency
    }

    fn as_local(&self) -> Option<&Local> {
        Some(self)
    }
}

pub(crate) fn unless_gone<T: Default>(outcome: io::Result<T>) -> io::Result<T> {
    outcome.or_else(|error| match error.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory => Ok(T::default()),
        _ => Err(error),
    })
}

struct LocalFile {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    len: u64,
    /// Whether the appender may hold bytes that the file does not have yet.
    is_buffering: bool,
    appender: Option<Box<dyn Appender>>,
    permit: Option<Arc<()>>,
}

impl LocalFile {
    fn take_appender(&mut self) -> io::Result<Box<dyn Appender>> {
        // A write after someone has truncated the file would hide the gap behind zeros.
        if !self.is_buffering {
            check_len(&*self.disk, &self.path, self.len)?;
        }
        self.appender.take().map_or_else(|| self.disk.reopen(&self.path, self.len), Ok)
    }

    fn put_back(&mut self, mut appender: Box<dyn Appender>) -> io::Result<()> {
        if self.permit.is_none() {
            return appender.flush();
        }
        self.appender = Some(appender);
        Ok(())
    }
}

/// A descriptor goes on working after its file is deleted, and the events would vanish with it.
fn check_len(disk: &dyn Disk, path: &Path, written: u64) -> io::Result<()> {
    match disk.size(path)? {
        Some(len) if len == written => Ok(()),
        Some(len) => Err(io::Error::other(format!(
            "it has {len} bytes where {written} were written; something else changed it"
        ))),
        None => Err(io::Error::other("something else moved or removed it while it was in use")),
    }
}

fn cannot(verb: &str, path: &Path) -> String {
    format!("cannot {verb} {}", path.display())
}

impl Output for LocalFile {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let outcome = self.take_appender().and_then(|mut appender| {
            appender.append(bytes)?;
            self.len += bytes.len() as u64;
            self.is_buffering = self.permit.is_some();
            self.put_back(appender)
        });
        outcome.context(|| cannot("write", &self.path))
    }

    fn flush(&mut self) -> Result<()> {
        self.is_buffering = false;
        let outcome = self.appender.as_mut().map_or(Ok(()), |appender| appender.flush());
        outcome.context(|| cannot("write", &self.path))
    }

    fn sync(&mut self) -> Result<Synced> {
        let mut appender = self.take_appender().context(|| cannot("sync", &self.path))?;
        self.is_buffering = false;
        let outcome = appender
            .sync()
            .and_then(|()| self.put_back(appender))
            .and_then(|()| check_len(&*self.disk, &self.path, self.len));
        outcome.map(|()| Synced::Done).context(|| cannot("sync", &self.path))
    }

    fn moved(&mut self, path: &str) {
        self.path = path.into();
    }

    fn close(mut self: Box<Self>) -> Result<()> {
        self.sync().map(drop)
    }
}
