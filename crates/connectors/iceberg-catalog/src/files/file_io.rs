//! [`Files`] as the Iceberg library's storage. Its futures do their work when first polled.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use iceberg::Result;
use iceberg::io::{
    FileIO, FileIOBuilder, FileMetadata, FileRead, FileWrite, InputFile, OutputFile, Storage, StorageConfig,
    StorageFactory,
};
use serde::{Deserialize, Serialize};
use tailrace_core::ErrorKind;

use super::{Files, NewFile};
use crate::error::to_iceberg;

impl Files {
    /// These files for the Iceberg library. Its futures block, so any executor will do.
    pub fn file_io(&self) -> FileIO {
        FileIOBuilder::new(Arc::new(TailraceFiles { files: self.clone() })).build()
    }
}

/// The library requires serialization, which nothing here uses. It leaves the keys out.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct TailraceFiles {
    #[serde(skip)]
    files: Files,
}

#[typetag::serde]
impl StorageFactory for TailraceFiles {
    fn build(&self, _: &StorageConfig) -> Result<Arc<dyn Storage>> {
        Ok(Arc::new(self.clone()))
    }
}

#[async_trait]
#[typetag::serde]
impl Storage for TailraceFiles {
    async fn exists(&self, path: &str) -> Result<bool> {
        Ok(self.files.size(path).map_err(to_iceberg)?.is_some())
    }

    async fn metadata(&self, path: &str) -> Result<FileMetadata> {
        let missing = || to_iceberg(ErrorKind::NotFound.retry(format!("there is no file {path}")));
        Ok(FileMetadata { size: self.files.size(path).map_err(to_iceberg)?.ok_or_else(missing)? })
    }

    async fn read(&self, path: &str) -> Result<Bytes> {
        self.files.read(path).map_err(to_iceberg)
    }

    async fn reader(&self, path: &str) -> Result<Box<dyn FileRead>> {
        Ok(Box::new(Reader { files: self.files.clone(), uri: path.to_owned() }))
    }

    async fn write(&self, path: &str, bytes: Bytes) -> Result<()> {
        self.files.write(path, &bytes).map_err(to_iceberg)
    }

    async fn writer(&self, path: &str) -> Result<Box<dyn FileWrite>> {
        Ok(Box::new(Writer(Some(self.files.create(path).map_err(to_iceberg)?))))
    }

    async fn delete(&self, path: &str) -> Result<()> {
        self.files.delete(path).map_err(to_iceberg)
    }

    async fn delete_prefix(&self, path: &str) -> Result<()> {
        let listed = self.files.list(path).map_err(to_iceberg)?;
        self.files
            .concurrently(path, listed, |file| self.files.delete(&file.uri))
            .map(drop)
            .map_err(to_iceberg)
    }

    async fn delete_stream(&self, mut paths: BoxStream<'static, String>) -> Result<()> {
        while let Some(path) = paths.next().await {
            self.files.delete(&path).map_err(to_iceberg)?;
        }
        Ok(())
    }

    fn new_input(&self, path: &str) -> Result<InputFile> {
        Ok(InputFile::new(Arc::new(self.clone()), path.to_owned()))
    }

    fn new_output(&self, path: &str) -> Result<OutputFile> {
        Ok(OutputFile::new(Arc::new(self.clone()), path.to_owned()))
    }
}

struct Reader {
    files: Files,
    uri: String,
}

#[async_trait]
impl FileRead for Reader {
    async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        self.files.read_range(&self.uri, range).map_err(to_iceberg)
    }
}

/// Empty once it has been closed or has failed.
struct Writer(Option<NewFile>);

impl Writer {
    fn take(&mut self) -> Result<NewFile> {
        self.0.take().ok_or_else(|| to_iceberg(ErrorKind::Bug.retry("the file is already closed")))
    }
}

#[async_trait]
impl FileWrite for Writer {
    async fn write(&mut self, bytes: Bytes) -> Result<()> {
        let mut file = self.take()?;
        file.append(&bytes).map_err(to_iceberg)?;
        self.0 = Some(file);
        Ok(())
    }

    async fn close(&mut self) -> Result<FileMetadata> {
        Ok(FileMetadata { size: self.take()?.finish().map_err(to_iceberg)? })
    }
}
