//! The folders of one channel: their locks, their membership and their free space.
//!
//! Each folder holds an id file that names the channel and every other folder. The log cannot tell by
//! itself that its newest segment is on a disk that is not mounted; these files can.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tailrace_core::plan::INTERCEPTORS_DIR;
use tailrace_core::stored::Stored;
use tailrace_core::{Context, ErrorKind, Host, Result};
use tailrace_disk::{Disk, create_dir_all, replace_file};

use crate::config::{Config, DEAD_LETTERS_DIR};
use crate::segment::{self, Scanner};

/// The runtime's list of a configuration's channels, of which each data folder holds a copy.
pub const ROSTER_FILE: &str = "tailrace.roster";
pub(crate) const LOCK: &str = "tailrace.lock";
pub(crate) const DRAFT: &str = "tailrace.draft";
pub(crate) const RESERVE: &str = "tailrace.reserve";
/// In `checkpointDir`. It is no member: it only notices that all the data folders are gone.
const WITNESS: &str = "tailrace.channel";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct IdFile {
    channel: u128,
    /// The file name of each member's id file, and the folder it was last seen in.
    members: BTreeMap<String, String>,
}

impl Stored for IdFile {
    const NAME: &'static str = "channel id file";
    const VERSION: u8 = 1;
}

/// A channel's folders as they were found.
pub(crate) struct Folders {
    pub disk: Arc<dyn Disk>,
    pub dirs: Vec<PathBuf>,
    pub channel: u128,
    locks: Vec<Box<dyn Send + Sync>>,
}

impl Folders {
    /// Makes, locks and checks the folders, and enrols those that are new.
    pub fn lock(disk: Arc<dyn Disk>, config: &Config, host: &dyn Host) -> Result<Self> {
        let witness_dir = config.checkpoint_dir.as_ref().filter(|dir| !config.dirs.contains(dir));
        let locks =
            config.dirs.iter().chain(witness_dir).map(|dir| lock(&*disk, dir)).collect::<Result<_>>()?;
        for dir in &config.dirs {
            if let Err(error) = disk.make_private(dir, &is_channels) {
                tracing::warn!("other users may be able to read the events in {}: {error}", dir.display());
            }
        }
        let mut found = id_files(&*disk, &config.dirs)?;
        let witness = witness_dir.map(|dir| dir.join(WITNESS));
        let witnessed = witness.as_ref().map(|path| read_id_file(&*disk, path)).transpose()?.flatten();
        check_members(&found, witness.as_deref().zip(witnessed.as_ref()))?;

        let channel = found.values().next().map(|id| id.channel);
        let channel = channel.unwrap_or_else(|| u128::from(host.random()) << 64 | u128::from(host.random()));
        let folders = Self { disk, dirs: config.dirs.clone(), channel, locks };
        if found.is_empty()
            && let Some(path) = folders.segments()?.values().next()
        {
            return Err(ErrorKind::Damage.fatal(format!(
                "{} has no tailrace-*.id file beside it; restore that file, or empty the folder to start anew",
                path.display()
            )));
        }
        // A folder gets its id file before any other names it, so a crash in between refuses nothing.
        let unlisted = IdFile { channel, members: BTreeMap::new() };
        for dir in &config.dirs {
            if !found.keys().any(|path| path.parent() == Some(dir)) {
                let path = dir.join(format!("tailrace-{:016x}.id", host.random()));
                folders.write_id_file(&path, &unlisted)?;
                found.insert(path, unlisted.clone());
            }
        }
        // This also settles every name that a killed predecessor made or removed without a sync.
        for dir in &folders.dirs {
            folders.sync_dir(dir)?;
        }
        let member = |path: &PathBuf| (file_name(path), path.parent().unwrap_or(path).display().to_string());
        let listed = IdFile { channel, members: found.keys().map(member).collect() };
        let mut stale: Vec<_> = found.keys().filter(|path| found[*path] != listed).collect();
        if witnessed.as_ref() != Some(&listed) {
            stale.extend(&witness);
        }
        for path in stale {
            folders.write_id_file(path, &listed)?;
            folders.sync_dir(path.parent().unwrap_or(path))?;
        }
        Ok(folders)
    }

    /// Looks at the folders without locking or changing them. `None` if they hold no channel.
    pub fn look(disk: Arc<dyn Disk>, dirs: &[PathBuf]) -> Result<Option<Self>> {
        for dir in dirs {
            if disk.size(dir).context(|| format!("cannot read {}", dir.display()))?.is_none() {
                return Ok(None);
            }
        }
        let channel = id_files(&*disk, dirs)?.values().next().map(|id| id.channel);
        Ok(channel.map(|channel| Self { disk, dirs: dirs.to_vec(), channel, locks: Vec::new() }))
    }

    /// Fails if a folder of the channel is not among these, or has been emptied.
    pub fn check_whole(&self) -> Result<()> {
        check_members(&id_files(&*self.disk, &self.dirs)?, None)
    }

    /// Whether this process may write to the folders.
    pub fn is_locked(&self) -> bool {
        !self.locks.is_empty()
    }

    /// The path of every segment, by number.
    pub fn segments(&self) -> Result<BTreeMap<u64, PathBuf>> {
        let mut segments = BTreeMap::new();
        for dir in &self.dirs {
            for name in list(&*self.disk, dir)? {
                if let Some(number) = segment::number(&name)
                    && let Some(twin) = segments.insert(number, dir.join(&name))
                {
                    let (twin, dir) = (twin.display(), dir.display());
                    return Err(ErrorKind::Configuration
                        .fatal(format!("{twin} is also in {dir}; remove the one that is a copy")));
                }
            }
        }
        Ok(segments)
    }

    /// Opens a segment to read its frames.
    pub fn open(&self, number: u64, path: &Path) -> Result<Scanner> {
        Scanner::open(&*self.disk, path, self.channel, number)
    }

    /// A segment's length.
    pub fn len(&self, path: &Path) -> Result<u64> {
        let len = self.disk.size(path).context(|| format!("cannot read {}", path.display()))?;
        len.ok_or_else(|| ErrorKind::NotFound.retry(format!("{} has vanished; restore it", path.display())))
    }

    /// Makes the names in a folder durable.
    #[track_caller]
    pub fn sync_dir(&self, dir: &Path) -> Result<()> {
        self.disk.sync_dir(dir).context(|| format!("cannot sync {}", dir.display()))
    }

    /// The folders with at least `minimum` bytes free. One that cannot be asked has none.
    pub fn with_space(&self, minimum: u64) -> Vec<PathBuf> {
        let has_space = |dir: &&PathBuf| self.disk.free_bytes(dir).is_ok_and(|free| free >= minimum);
        self.dirs.iter().filter(has_space).cloned().collect()
    }

    /// Sets space aside for sinks to commit on a full disk. Not every file system can, and the
    /// channel works without it.
    pub fn hold_reserve(&self, bytes: u64) {
        for dir in &self.dirs {
            if bytes > 0
                && let Err(error) = self.disk.reserve(&dir.join(RESERVE), bytes)
            {
                tracing::debug!("cannot reserve space in {}: {error}", dir.display());
            }
        }
    }

    pub fn spend_reserve(&self) {
        for dir in &self.dirs {
            _ = self.disk.remove(&dir.join(RESERVE));
        }
    }

    fn write_id_file(&self, path: &Path, id: &IdFile) -> Result<()> {
        let mut bytes = id.to_bytes()?;
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        replace_file(&*self.disk, path, DRAFT, |file| file.append(&bytes))
            .context(|| format!("cannot write {}", path.display()))
    }
}

/// The id of the channel whose files are in a folder, if there are any.
pub fn channel_in(disk: &dyn Disk, dir: &Path) -> Result<Option<u128>> {
    if disk.size(dir).context(|| format!("cannot read {}", dir.display()))?.is_none() {
        return Ok(None);
    }
    Ok(id_files(disk, &[dir.to_owned()])?.values().next().map(|id| id.channel))
}

/// Has a `checkpointDir` that a channel has given up forget that channel, so that another may use it.
pub fn release_checkpoint_dir(disk: &dyn Disk, dir: &Path, channel: u128) {
    let witness = dir.join(WITNESS);
    if read_id_file(disk, &witness).is_ok_and(|id| id.is_some_and(|id| id.channel == channel)) {
        // If it stays, another channel is refused with a message that says what to do.
        _ = disk.remove(&witness);
    }
}

/// Whether a name in a data folder is the channel's. The folder may also hold Flume's files, or the user's.
fn is_channels(name: &str) -> bool {
    is_of_log(name)
        || [LOCK, RESERVE, WITNESS, DRAFT, ROSTER_FILE, DEAD_LETTERS_DIR, INTERCEPTORS_DIR].contains(&name)
}

/// The files and folders that hold a channel's events, state and space, in words for a user.
pub fn own_files() -> String {
    format!("`segment-*.log`, `tailrace-*.id`, `{RESERVE}`, `{DEAD_LETTERS_DIR}` and `{INTERCEPTORS_DIR}`")
}

/// Whether a name is that of a segment, of damaged bytes that were cut from one, or of an id file.
pub(crate) fn is_of_log(name: &str) -> bool {
    let is_segment = name.starts_with("segment-") && (name.ends_with(".log") || name.ends_with(".damaged"));
    is_segment || is_id_file(name)
}

fn is_id_file(name: &str) -> bool {
    name.starts_with("tailrace-") && name.ends_with(".id")
}

pub(crate) fn lock(disk: &dyn Disk, dir: &Path) -> Result<Box<dyn Send + Sync>> {
    let shown = dir.display();
    create_dir_all(disk, dir).context(|| format!("cannot create {shown}"))?;
    match disk.lock(&dir.join(LOCK)) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Err(ErrorKind::FolderInUse.fatal(format!(
            "{shown} is in use by another agent or channel; stop that one, or give this channel folders of its own"
        ))),
        outcome => outcome.context(|| format!("cannot lock {shown}")),
    }
}

fn check_members(found: &BTreeMap<PathBuf, IdFile>, witness: Option<(&Path, &IdFile)>) -> Result<()> {
    let mut all = found.iter().map(|(path, id)| (path.as_path(), id));
    if let Some((first, id)) = all.clone().next()
        && let Some((other, _)) = all.clone().find(|(_, other)| other.channel != id.channel)
    {
        let (first, other) = (first.display(), other.display());
        return Err(ErrorKind::Configuration
            .fatal(format!("{first} and {other} belong to different channels; correct dataDirs")));
    }
    let is_absent = |name: &String| !found.keys().any(|path| file_name(path) == *name);
    let absent = |(path, id): (&Path, &IdFile)| {
        let (name, dir) = id.members.iter().find(|(name, _)| is_absent(name))?;
        Some(format!(
            "data folder {dir} is missing, empty or not in dataDirs ({} lists its {name})",
            path.display()
        ))
    };
    if let Some(problem) = all.find_map(absent) {
        return Err(ErrorKind::NotFound.fatal(format!(
            "{problem}; mount it, or move all its files into one of the other data folders"
        )));
    }
    match witness.and_then(absent) {
        Some(problem) if found.is_empty() => Err(ErrorKind::NotFound.fatal(format!(
            "{problem}; mount it, or empty checkpointDir to give up its events and start anew"
        ))),
        _ => Ok(()),
    }
}

fn id_files(disk: &dyn Disk, dirs: &[PathBuf]) -> Result<BTreeMap<PathBuf, IdFile>> {
    let mut id_files = BTreeMap::new();
    for dir in dirs {
        for name in list(disk, dir)?.iter().filter(|name| is_id_file(name)) {
            id_files.extend(read_id_file(disk, &dir.join(name))?.map(|id| (dir.join(name), id)));
        }
    }
    Ok(id_files)
}

fn read_id_file(disk: &dyn Disk, path: &Path) -> Result<Option<IdFile>> {
    let shown = path.display();
    let bytes = match disk.open(path).and_then(|mut file| file.read_at(0, 64 << 10)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        outcome => outcome.context(|| format!("cannot read {shown}"))?,
    };
    match bytes.split_last_chunk() {
        Some((fields, crc)) if *crc == crc32fast::hash(fields).to_le_bytes() => {
            IdFile::from_bytes(fields).map(Some).map_err(|error| error.within(shown))
        }
        _ => Err(ErrorKind::Damage.fatal(format!(
            "{shown} is damaged; replace its contents with those of a tailrace-*.id file in another data \
             folder, or of {WITNESS} in checkpointDir"
        ))),
    }
}

fn list(disk: &dyn Disk, dir: &Path) -> Result<Vec<String>> {
    disk.list(dir).context(|| format!("cannot list {}", dir.display()))
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
