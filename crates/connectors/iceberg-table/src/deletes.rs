//! Which data files a delete file may apply to, as far as its manifest tells.

use std::collections::HashMap;

use iceberg::spec::{DataContentType, Datum, ManifestEntry, PrimitiveLiteral};

use crate::names::file_name;
use crate::partitions::{Partition, Partitions};

/// The column of a position delete file that names data files.
pub(crate) const FILE_PATH_FIELD: i32 = i32::MAX - 101;
/// Its column of row numbers.
pub(crate) const POSITION_FIELD: i32 = i32::MAX - 102;

/// What a delete file may apply to.
pub(crate) enum Delete {
    /// The data file of this name.
    File(String),
    /// Files of one partition, or of all, with sequence numbers below `before` and paths within `paths`.
    Scope { partition: Option<Partition>, before: i64, paths: Option<(String, String)> },
}

impl Delete {
    pub fn of(entry: &ManifestEntry, partitions: &Partitions) -> Self {
        let (file, sequence) = (entry.data_file(), entry.sequence_number.unwrap_or_default());
        let partition = partitions.holding(file).filter(|_| partitions.is_partitioned);
        if file.content_type() == DataContentType::EqualityDeletes {
            return Self::Scope { partition, before: sequence, paths: None };
        }
        let path = |bounds: &HashMap<i32, Datum>| match bounds.get(&FILE_PATH_FIELD)?.literal() {
            PrimitiveLiteral::String(path) => Some(path.clone()),
            _ => None,
        };
        let paths = path(file.lower_bounds()).zip(path(file.upper_bounds()));
        let only = paths.clone().filter(|(lower, upper)| lower == upper).map(|(lower, _)| lower);
        match file.referenced_data_file().or(only) {
            Some(path) => Self::File(file_name(&path).to_owned()),
            None => Self::Scope { partition, before: sequence + 1, paths },
        }
    }

    /// Whether it may apply to this data file. A `partition` that is not known may be any.
    pub fn may_touch(&self, file: &ManifestEntry, partition: Option<&Partition>) -> bool {
        match self {
            Self::File(name) => name == file_name(file.file_path()),
            Self::Scope { partition: scope, before, paths } => {
                scope.as_ref().zip(partition).is_none_or(|(scope, partition)| scope == partition)
                    && file.sequence_number.unwrap_or_default() < *before
                    && covers(paths.as_ref(), file.file_path())
            }
        }
    }
}

/// Whether a path lies within the bounds, if there are any.
pub(crate) fn covers(bounds: Option<&(String, String)>, path: &str) -> bool {
    bounds.is_none_or(|(lower, upper)| (lower.as_str()..=upper.as_str()).contains(&path))
}
