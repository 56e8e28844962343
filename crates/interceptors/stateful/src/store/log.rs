//! One generation's changes, in the file `changes-GENERATION`.
//!
//! A change is the key's length and the value's, each four bytes with the lowest first, then the key
//! and the value. A removal has [`REMOVED`] for a length and no value. The file has no header: the
//! checkpoint that names it holds its version, its valid length and its checksum.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tailrace_core::{Context, Result};
use tailrace_disk::{Appender, Disk};
use xxhash_rust::xxh3::Xxh3;

const PREFIX: &str = "changes-";
const REMOVED: u32 = u32::MAX;
const BUFFER_BYTES: usize = 1 << 20;

pub struct Log {
    disk: Arc<dyn Disk>,
    dir: PathBuf,
    pub generation: u64,
    /// Opened at the first write, which cuts off what no checkpoint committed.
    file: Option<Box<dyn Appender>>,
    buffer: Vec<u8>,
    pub len: u64,
    checksum: Box<Xxh3>,
}

impl Log {
    pub fn new(disk: Arc<dyn Disk>, dir: &Path, generation: u64) -> Self {
        let (dir, checksum) = (dir.to_owned(), Box::default());
        Self { disk, dir, generation, file: None, buffer: Vec::new(), len: 0, checksum }
    }

    pub fn checksum(&self) -> u64 {
        self.checksum.digest()
    }

    /// Goes on after the first `len` bytes and returns them, unless they are missing or damaged.
    pub fn resume(&mut self, len: u64, checksum: u64) -> Result<Option<Vec<u8>>> {
        if len == 0 {
            return Ok(Some(Vec::new()));
        }
        let bytes = match self.disk.open(&self.path()).and_then(|mut file| file.read_at(0, len as usize)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            bytes => bytes.context(|| format!("cannot read {}", self.path().display()))?,
        };
        self.checksum.update(&bytes);
        self.len = len;
        Ok(Some(bytes).filter(|_| self.checksum() == checksum))
    }

    pub fn append(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        self.buffer.extend((key.len() as u32).to_le_bytes());
        self.buffer.extend(value.map_or(REMOVED, |value| value.len() as u32).to_le_bytes());
        self.buffer.extend_from_slice(key);
        self.buffer.extend_from_slice(value.unwrap_or_default());
        if self.buffer.len() < BUFFER_BYTES { Ok(()) } else { self.write().context(|| self.cannot_write()) }
    }

    /// Makes everything durable, and returns its length and checksum.
    pub fn sync(&mut self) -> Result<(u64, u64)> {
        self.write().context(|| self.cannot_write())?;
        if let Some(file) = &mut self.file {
            file.sync().context(|| self.cannot_write())?;
        }
        Ok((self.len, self.checksum()))
    }

    /// Removes the files of other generations.
    pub fn remove_all_but(&self, generation: u64) -> Result<()> {
        let is_other =
            |name: &&String| name.strip_prefix(PREFIX).is_some_and(|n| n != generation.to_string());
        let remove = |names: Vec<String>| {
            names.iter().filter(is_other).try_for_each(|name| self.disk.remove(&self.dir.join(name)))
        };
        self.disk.list(&self.dir).and_then(remove).context(|| format!("cannot tidy {}", self.dir.display()))
    }

    fn write(&mut self) -> io::Result<()> {
        if self.buffer.is_empty() {
            return Ok(());
        }
        let file = self.file.take().map_or_else(|| self.open(), Ok)?;
        self.file.insert(file).append(&self.buffer)?;
        self.checksum.update(&self.buffer);
        self.len += self.buffer.len() as u64;
        self.buffer.clear();
        Ok(())
    }

    fn open(&self) -> io::Result<Box<dyn Appender>> {
        let path = self.path();
        let file = match self.disk.size(&path)? {
            Some(_) => self.disk.reopen(&path, self.len)?,
            None if self.len == 0 => self.disk.create(&path)?,
            None => return Err(io::ErrorKind::NotFound.into()),
        };
        self.disk.sync_dir(&self.dir)?;
        Ok(file)
    }

    fn path(&self) -> PathBuf {
        self.dir.join(format!("{PREFIX}{}", self.generation))
    }

    fn cannot_write(&self) -> String {
        format!("cannot write {}", self.path().display())
    }
}

/// The changes in what [`Log::resume`] returned.
pub fn changes(mut bytes: &[u8]) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
    std::iter::from_fn(move || {
        let mut length = || Some(u32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?));
        let (key_len, value_len) = (length()?, length()?);
        let key = bytes.split_off(..key_len as usize)?;
        let value = if value_len == REMOVED { None } else { Some(bytes.split_off(..value_len as usize)?) };
        Some((key, value))
    })
}
