//! What `hdfs.fileType = Parquet` or `ORC` adds to the sink, in builds with and without the feature.

use tailrace_core::Result;
use tailrace_core::plan::NewPreviewer;
use tailrace_core::settings::Settings;
use tailrace_core::sink::{Sink, SinkContext};
use tailrace_formats::FileType;
use tailrace_storage::Location;

use super::buckets::Buckets;
use crate::sink::{FileSink, Options};
#[cfg(feature = "columnar")]
use crate::table::{TableKeys, TableSink};

/// The keys for rows, if the sink's files hold them.
pub(super) struct RowKeys(#[cfg(feature = "columnar")] Option<TableKeys>);

#[cfg(feature = "columnar")]
impl RowKeys {
    /// Reads the keys, and tells `buckets` and `options` of any table.
    pub fn declare(
        settings: &mut Settings,
        location: &Location,
        buckets: Option<&mut Buckets>,
        options: &mut Options,
    ) -> Self {
        let FileType::Rows(layout) = options.file_type else {
            TableKeys::declare_unused(settings);
            return Self(None);
        };
        let path = buckets.as_deref().map_or(("/", ""), |buckets| (&*buckets.root, &*buckets.folders));
        let keys = TableKeys::declare(settings, layout, path, options.metastore.user.clone());
        options.file_type = FileType::Rows(keys.layout);
        if let (Some(target), Some(buckets)) = (keys.hive(), buckets) {
            buckets.is_for_hive = true;
            options.metastore = target.metastore.clone();
            options.table = Some((location.file_system.clone(), target.table.clone()));
        }
        Self(Some(keys))
    }

    pub fn previewer(&self) -> Option<NewPreviewer> {
        let keys = self.0.clone()?;
        Some(std::sync::Arc::new(move |_| Box::new(keys.previewer())))
    }

    /// The sink that takes events for these files.
    pub fn sink(&self, files: FileSink, context: &SinkContext) -> Result<Box<dyn Sink>> {
        Ok(match &self.0 {
            Some(keys) => Box::new(TableSink::new(files, keys, context)?),
            None => Box::new(files),
        })
    }
}

#[cfg(not(feature = "columnar"))]
impl RowKeys {
    pub fn declare(
        settings: &mut Settings,
        _: &Location,
        _: Option<&mut Buckets>,
        options: &mut Options,
    ) -> Self {
        if let FileType::Rows(_) = options.file_type {
            settings.error("hdfs.fileType", format!("hdfs.fileType cannot be used: {}", crate::NO_COLUMNAR));
        }
        Self()
    }

    pub fn previewer(&self) -> Option<NewPreviewer> {
        None
    }

    pub fn sink(&self, files: FileSink, _: &SinkContext) -> Result<Box<dyn Sink>> {
        Ok(Box::new(files))
    }
}
