//! Paths as they are stored and compared.

use std::path::{Path, PathBuf};

/// A path from the root, without `.` or doubled slashes. Symbolic links stay, and the path need not exist.
pub fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.to_owned()).components().collect()
}
