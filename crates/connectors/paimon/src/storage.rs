//! The library's local storage, with its way of publishing a snapshot replaced by [`History::publish`].

use std::io::ErrorKind::AlreadyExists;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use opendal_core::raw::{
    Layer, OpCopier, OpCopy, OpCreateDir, OpList, OpPresign, OpRead, OpRename, OpStat, OpWrite, RpCreateDir,
    RpPresign, RpRename, RpStat, Service, ServiceInfo, Servicer, oio,
};
use opendal_core::{Capability, Error, ErrorKind, OperationContext, Operator, Result};
use opendal_service_fs::FsConfig;
use paimon::io::{FileIO, FileIOBuilder};
use parking_lot::Mutex;

use crate::durable;
use crate::history::History;

/// One sink's access to its table. Clones share their state.
#[derive(Debug, Clone)]
pub struct Storage {
    root: PathBuf,
    history: History,
    state: Arc<Mutex<State>>,
}

#[derive(Debug, Default)]
struct State {
    written: Vec<PathBuf>,
    /// The checkpoint that may be published.
    committing: Option<u64>,
    /// Why publishing failed, which the library does not pass on.
    failure: Option<std::io::Error>,
}

impl Storage {
    pub fn new(root: &Path, history: History) -> Self {
        Self { root: root.to_owned(), history, state: Arc::default() }
    }

    pub fn file_io(&self) -> paimon::Result<FileIO> {
        let mut config = FsConfig::default();
        config.root = Some("/".into());
        FileIOBuilder::new("file")
            .with_fs_operator(Operator::from_config(config)?.layer(self.clone()))
            .build()
    }

    /// The files begun since the last call. The library syncs each as it closes it, but not its folder.
    pub fn take_written(&self) -> Vec<PathBuf> {
        std::mem::take(&mut self.state.lock().written)
    }

    pub fn begin_commit(&self, number: u64) {
        self.state.lock().committing = Some(number);
    }

    /// Returns the error that ended publishing, if one did.
    pub fn end_commit(&self) -> Option<std::io::Error> {
        std::mem::take(&mut *self.state.lock()).failure
    }

    fn is_among_snapshots(&self, file: &Path) -> bool {
        file.parent() == Some(&self.root.join("snapshot"))
    }

    fn publish(&self, target: &Path) -> Result<RpRename> {
        let mut state = self.state.lock();
        let number = state.committing.ok_or_else(refusal)?;
        let outcome = durable::sync_folders(&self.root, &std::mem::take(&mut state.written))
            .and_then(|()| self.history.publish(number, target));
        outcome.map(|()| RpRename::default()).map_err(|error| {
            if error.kind() != AlreadyExists {
                (state.committing, state.failure) = (None, Some(error));
            }
            refusal()
        })
    }
}

fn refusal() -> Error {
    Error::new(ErrorKind::ConditionNotMatch, "the snapshot was not published")
}

fn absolute(path: &str) -> PathBuf {
    Path::new("/").join(path)
}

impl Layer for Storage {
    fn apply_service(&self, inner: Servicer) -> Servicer {
        Arc::new(Guarded { storage: self.clone(), inner })
    }
}

#[derive(Debug)]
struct Guarded {
    storage: Storage,
    inner: Servicer,
}

impl Service for Guarded {
    type Reader = oio::Reader;
    type Writer = oio::Writer;
    type Lister = oio::Lister;
    type Deleter = oio::Deleter;
    type Copier = oio::Copier;

    /// Nothing is written among the snapshots. A draft goes elsewhere, and the rest is refused: after a failed
    /// rename the library would write the snapshot in place, and after a commit the hint.
    fn write(&self, context: &OperationContext, path: &str, args: OpWrite) -> Result<Self::Writer> {
        let file = absolute(path);
        if !self.storage.is_among_snapshots(&file) {
            self.storage.state.lock().written.push(file);
            return self.inner.write(context, path, args);
        }
        let _draft_ending = file.extension().ok_or_else(refusal)?;
        let draft = self.storage.history.draft();
        self.inner.write(context, draft.to_string_lossy().trim_start_matches('/'), args)
    }

    async fn rename(
        &self,
        context: &OperationContext,
        from: &str,
        to: &str,
        args: OpRename,
    ) -> Result<RpRename> {
        match absolute(to) {
            target if self.storage.is_among_snapshots(&target) => self.storage.publish(&target),
            _ => self.inner.rename(context, from, to, args).await,
        }
    }

    fn info(&self) -> ServiceInfo {
        self.inner.info()
    }

    fn capability(&self) -> Capability {
        self.inner.capability()
    }

    async fn create_dir(
        &self,
        context: &OperationContext,
        path: &str,
        args: OpCreateDir,
    ) -> Result<RpCreateDir> {
        self.inner.create_dir(context, path, args).await
    }

    async fn stat(&self, context: &OperationContext, path: &str, args: OpStat) -> Result<RpStat> {
        self.inner.stat(context, path, args).await
    }

    fn read(&self, context: &OperationContext, path: &str, args: OpRead) -> Result<Self::Reader> {
        self.inner.read(context, path, args)
    }

    fn delete(&self, context: &OperationContext) -> Result<Self::Deleter> {
        self.inner.delete(context)
    }

    fn list(&self, context: &OperationContext, path: &str, args: OpList) -> Result<Self::Lister> {
        self.inner.list(context, path, args)
    }

    fn copy(
        &self,
        context: &OperationContext,
        from: &str,
        to: &str,
        args: OpCopy,
        how: OpCopier,
    ) -> Result<Self::Copier> {
        self.inner.copy(context, from, to, args, how)
    }

    async fn presign(&self, context: &OperationContext, path: &str, args: OpPresign) -> Result<RpPresign> {
        self.inner.presign(context, path, args).await
    }
}
