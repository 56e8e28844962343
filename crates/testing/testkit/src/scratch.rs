//! Folders to work in.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::TempDir;

/// A folder with shorthands for the files in it. All names are relative to its root.
#[derive(Debug)]
pub struct Scratch {
    root: PathBuf,
    _removed_on_drop: Option<TempDir>,
}

impl Scratch {
    /// A new empty folder, removed on drop unless `TAILRACE_KEEP` is set.
    pub fn new() -> Result<Self> {
        Self::inside(&std::env::temp_dir())
    }

    /// [`Self::new`], in a folder of the caller's choice.
    pub(crate) fn inside(parent: &Path) -> Result<Self> {
        let keep = keeps_folders();
        let dir = tempfile::Builder::new().prefix("tailrace-").disable_cleanup(keep).tempdir_in(parent)?;
        if keep {
            eprintln!("keeping {}", dir.path().display());
        }
        Ok(Self { root: dir.path().canonicalize()?, _removed_on_drop: Some(dir) })
    }

    /// Empties or creates `root`, and leaves it in place on drop.
    pub fn kept(root: &Path) -> Result<Self> {
        if root.exists() {
            fs::remove_dir_all(root).with_context(|| format!("cannot empty {}", root.display()))?;
        }
        fs::create_dir_all(root)?;
        Ok(Self { root: root.canonicalize()?, _removed_on_drop: None })
    }

    /// The folder itself, as an absolute path.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The absolute path of `name`.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.root.join(name)
    }

    /// Creates the folder `name` and its parents.
    pub fn mkdir(&self, name: impl AsRef<Path>) -> Result<PathBuf> {
        let path = self.path(name);
        fs::create_dir_all(&path)?;
        Ok(path)
    }

    /// Creates or overwrites `name`, making its folder if need be.
    pub fn write(&self, name: impl AsRef<Path>, bytes: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.with_parent(name.as_ref())?;
        fs::write(&path, bytes).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }

    /// Appends to `name`, creating it and its folder if need be.
    pub fn append(&self, name: impl AsRef<Path>, bytes: impl AsRef<[u8]>) -> Result<()> {
        let path = self.with_parent(name.as_ref())?;
        Ok(File::options().create(true).append(true).open(path)?.write_all(bytes.as_ref())?)
    }

    /// The text of `name`, with invalid UTF-8 replaced.
    pub fn read(&self, name: impl AsRef<Path>) -> Result<String> {
        let path = self.path(name);
        let bytes = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Every file below the folder `name`; see [`files_under`].
    pub fn files(&self, name: impl AsRef<Path>) -> Vec<PathBuf> {
        files_under(&self.path(name))
    }

    /// The lines of every file below the folder `name`, in-use files included, in order of file name.
    ///
    /// Meant for polling a running agent's output: a file that is renamed meanwhile is skipped.
    pub fn lines(&self, name: impl AsRef<Path>) -> Vec<String> {
        let visible = self.files(name).into_iter().filter(|file| !is_hidden(file));
        let texts = visible.filter_map(|file| self.read(file).ok());
        texts.flat_map(|text| text.split_terminator('\n').map(str::to_owned).collect::<Vec<_>>()).collect()
    }

    fn with_parent(&self, name: &Path) -> Result<PathBuf> {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap_or(&self.root))?;
        Ok(path)
    }
}

/// Whether the user wants to look at the folders afterwards.
pub(crate) fn keeps_folders() -> bool {
    std::env::var_os("TAILRACE_KEEP").is_some()
}

/// Every file below `folder`, sorted. A folder that does not exist (yet) has none.
pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        match entry.file_type() {
            Ok(kind) if kind.is_dir() => files.extend(files_under(&entry.path())),
            _ => files.push(entry.path()),
        }
    }
    files.sort();
    files
}

/// Whether Hive and Spark would skip this file, as they do names that start with `.` or `_`.
pub fn is_hidden(file: &Path) -> bool {
    file.file_name().is_some_and(|name| matches!(name.as_encoded_bytes().first(), Some(b'.' | b'_')))
}
