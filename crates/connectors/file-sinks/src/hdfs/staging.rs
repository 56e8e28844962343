//! The `hdfs` sink on S3: files are written in a local folder, and uploaded when they are published.
//!
//! S3 cannot append, and takes no part under 5 MiB, so it cannot hold an open file's tail at each
//! checkpoint. A local file can, and the sink then rolls, syncs and recovers exactly as it does on disk.
//!
//! Publishing uploads the file and then removes it. An object's name is this sink's alone, so an upload
//! that is repeated after a crash, or that lands late, only writes the same bytes to the same name.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tailrace_core::settings::Settings;
use tailrace_core::sink::SinkContext;
use tailrace_core::{Result, Tally};
use tailrace_disk::{Disk, OsDisk};
use tailrace_storage::{Access, Local, Location, Objects, Output, Renamed, Storage, join, split};
use xxhash_rust::xxh3::xxh3_64;

const STAGING_DIR: &str = "hdfs.stagingDir";
/// Stands between a bucket and the staging folder in a destination's address.
const THROUGH: &str = " staged in ";
const COPY_BYTES: u64 = 1 << 20;

/// The most bytes that [`name_digits`] and the staging folder's own prefix add to a name.
pub(super) const ADDED_BYTES: usize = 29;

/// Declares `hdfs.stagingDir`, and returns the address of the sink's destination. For S3 that names
/// the folder too, so that files which an earlier configuration left there are still found.
pub(super) fn address(settings: &mut Settings, location: &Location) -> String {
    let help = "For S3, the local folder that holds files until they roll. Keep it as safe as the channel.";
    let stated: Option<PathBuf> =
        settings.key(STAGING_DIR, help).shown_default("`s3` in the channel's first folder").optional();
    if location.bucket().is_none() {
        return location.file_system.clone();
    }
    let beside =
        || settings.channel_dir.clone().unwrap_or_else(|| settings.environment.home().join(".flume"));
    let dir = stated.unwrap_or_else(|| beside().join("s3"));
    format!("{}{THROUGH}{}", location.file_system, dir.display())
}

/// The bucket's address and the staging folder, if an [`address`] is on S3.
pub(super) fn parts(address: &str) -> Option<(&str, &Path)> {
    address.split_once(THROUGH).map(|(bucket, dir)| (bucket, Path::new(dir)))
}

/// What follows the counter in this instance's object names, and in no other's.
pub(super) fn name_digits(context: &SinkContext) -> String {
    let identity =
        format!("{} {} {} {}", context.channel_id, context.host.name(), context.name, context.host.random());
    format!("{:012}", xxh3_64(identity.as_bytes()) % 10_u64.pow(12))
}

/// A bucket whose working files are local. They share one folder, whatever their paths in the bucket.
pub(super) struct Staging {
    dir: String,
    local: Local,
    staged: Arc<dyn Objects>,
    bucket: Arc<dyn Objects>,
    address: String,
    has_answered: AtomicBool,
    tally: Tally,
}

impl Staging {
    pub fn open(access: &Access, address: &str, dir: &Path, tally: Tally) -> Result<Self> {
        let (bucket, staged) = (access.objects(address)?, access.objects(Location::LOCAL)?);
        let (dir, address) = (dir.to_string_lossy().into_owned(), address.to_owned());
        // What is staged already stays there for as long as the bucket is unusable.
        if let Err(error) = OsDisk.make_private(dir.as_ref(), &is_staged)
            && error.kind() != ErrorKind::NotFound
        {
            tracing::warn!("other users may be able to read the events in {dir}: {error}");
        }
        let has_answered = AtomicBool::new(false);
        Ok(Self { dir, local: Local::private(), staged, bucket, address, has_answered, tally })
    }

    /// The local file for a working path.
    fn file(&self, path: &str) -> String {
        let (dir, name) = split(path);
        join(&self.dir, &format!("{}{name}", prefix(dir)))
    }

    /// Uploads `file`, and writes the id of an upload in parts to `note`, since a bucket's unfinished
    /// uploads cannot be listed and cost money.
    fn upload(&self, file: &str, len: u64, to: &str, note: &str) -> Result<()> {
        if self.staged.len(note)?.is_some() {
            if self.bucket.len(to)? == Some(len) {
                return Ok(());
            }
            let id = String::from_utf8_lossy(&self.staged.read(note, None)?).into_owned();
            if let Some(Err(cause)) = (!id.is_empty()).then(|| self.bucket.abandon(to, &id)) {
                tracing::debug!("an interrupted upload is gone or stays behind: {cause}");
            }
            self.staged.delete(note)?;
        }
        let (mut upload, mut is_noted) = (self.bucket.begin(to)?, false);
        for start in (0..len).step_by(COPY_BYTES as usize) {
            upload.write(&self.staged.read(file, Some(start..len.min(start + COPY_BYTES)))?)?;
            if !is_noted && let Some(id) = upload.id() {
                self.staged.begin(note)?.write(id.as_bytes())?;
                is_noted = true;
            }
        }
        upload.finish()
    }

    /// A missing file has been published, unless the staging folder was lost.
    fn account_for(&self, file: &str, to: &str) -> Result<()> {
        if self.bucket.len(to)?.is_none() {
            tracing::error!(
                kind = tailrace_core::ErrorKind::Loss.field(),
                "{}{to} is not in the bucket, and {file} is gone; its events are lost unless another job has \
                 moved the object. Keep {STAGING_DIR} on a disk that outlives the agent",
                self.address
            );
            self.tally.add_loss("files", 1);
        }
        Ok(())
    }
}

impl Storage for Staging {
    /// The first call also tries the bucket, so that events stay in the channel while it is unusable.
    fn create_dir(&self, dir: &str) -> Result<()> {
        if !self.has_answered.load(Ordering::Relaxed) {
            self.bucket.walk(&join(dir, "_tailrace"), &mut |_| {})?;
            self.local.create_dir(&self.dir)?;
            self.has_answered.store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    fn create(&self, path: &str) -> Result<Box<dyn Output>> {
        self.local.create(&self.file(path))
    }

    fn list(&self, dir: &str) -> Result<Vec<String>> {
        let (names, prefix) = (self.local.list(&self.dir)?, prefix(dir));
        Ok(names.iter().filter_map(|name| name.strip_prefix(&prefix)).map(str::to_owned).collect())
    }

    fn exists(&self, path: &str) -> Result<bool> {
        self.local.exists(&self.file(path))
    }

    fn read_at(&self, path: &str, offset: u64, len: usize) -> Result<Vec<u8>> {
        self.local.read_at(&self.file(path), offset, len)
    }

    fn read_end(&self, path: &str, len: usize) -> Result<Vec<u8>> {
        self.local.read_end(&self.file(path), len)
    }

    fn cut(&self, path: &str, len: u64, trailer: &[u8]) -> Result<Option<u64>> {
        self.local.cut(&self.file(path), len, trailer)
    }

    fn rename(&self, from: &str, to: &str) -> Result<Renamed> {
        let (file, note) =
            (self.file(from), join(&self.dir, &format!("{:016x}.upload", xxh3_64(from.as_bytes()))));
        match self.staged.len(&file)? {
            Some(len) => self.upload(&file, len, to, &note)?,
            None => self.account_for(&file, to)?,
        }
        self.local.remove(&file)?;
        self.local.remove(&note).map(|()| Renamed::Done)
    }

    fn remove(&self, path: &str) -> Result<()> {
        self.local.remove(&self.file(path))
    }

    fn sync_dir(&self, _dir: &str) -> Result<()> {
        self.local.sync_dir(&self.dir)
    }

    fn concurrency(&self) -> usize {
        self.bucket.parallelism()
    }
}

/// What the local names of one folder's files start with. Files that a crash left are found by it.
fn prefix(dir: &str) -> String {
    format!("{:016x}-", xxh3_64(dir.as_bytes()))
}

/// Whether a name in the staging folder is that of a working file or of an upload's note.
fn is_staged(name: &str) -> bool {
    name.split_at_checked(16).is_some_and(|(hash, rest)| {
        hash.bytes().all(|byte| byte.is_ascii_hexdigit()) && (rest.starts_with('-') || rest == ".upload")
    })
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    /// The local disk stands in for the bucket.
    fn on_disk(dir: &Path, tally: Tally) -> Staging {
        Staging::open(&Access::default(), Location::LOCAL, dir, tally).unwrap()
    }

    #[test]
    fn finds_what_an_earlier_release_staged() {
        assert_eq!(parts("s3a://logs staged in /var/s3"), Some(("s3a://logs", Path::new("/var/s3"))));
        assert_eq!(prefix(""), "2d06800538d394c2-");
    }

    #[test]
    fn staged_files_are_private_and_published_ones_are_not() {
        let dir = tempfile::tempdir().unwrap();
        let path = |name: &str| dir.path().join(name);
        let mode = |name: &str| path(name).metadata().unwrap().permissions().mode() & 0o777;
        let left = format!("staging/{}left.tmp", prefix("/"));
        std::fs::create_dir(path("staging")).unwrap();
        std::fs::write(path("usual"), "").unwrap();
        std::fs::write(path(&left), "one\n").unwrap();
        std::fs::set_permissions(path(&left), PermissionsExt::from_mode(0o644)).unwrap();

        let staging = on_disk(&path("staging"), Tally::default());
        staging.create("/new.tmp").unwrap().close().unwrap();
        assert_eq!([mode(&left), mode(&staging.file("/new.tmp"))], [0o600, 0o600]);
        staging.rename("/new.tmp", &path("bucket/new").to_string_lossy()).unwrap();
        assert_eq!(mode("bucket/new"), mode("usual"));
    }

    #[test]
    fn counts_a_file_that_is_neither_staged_nor_published() {
        let (dir, tally) = (tempfile::tempdir().unwrap(), Tally::default());
        let staging = on_disk(&dir.path().join("staging"), tally.clone());
        let object = dir.path().join("bucket/a.1").to_string_lossy().into_owned();
        let mut file = staging.create("/a.1.tmp").unwrap();
        file.write(b"one\n").and_then(|()| file.close()).unwrap();
        assert_eq!(staging.list("/").unwrap(), ["a.1.tmp"]);
        for _ in 0..2 {
            staging.rename("/a.1.tmp", &object).unwrap();
            assert_eq!(
                (std::fs::read(&object).unwrap(), tally.get(tailrace_core::Count::loss("files"))),
                (b"one\n".to_vec(), 0)
            );
        }
        staging.rename("/a.2.tmp", &format!("{object}0")).unwrap();
        assert_eq!(tally.get(tailrace_core::Count::loss("files")), 1);
    }
}
