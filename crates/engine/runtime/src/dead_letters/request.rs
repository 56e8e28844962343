//! The files in which commands ask for dead letters to leave their store.
//!
//! A request names its letters by number, and no two requests name the same letter. It gets its name only once it
//! is whole and synced, and is deleted once the store has let its letters go. It is a series of [`Step`]s, each
//! after its length and its checksum.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tailrace_core::plan::ChannelNode;
use tailrace_core::stored::Stored;
use tailrace_core::{Context, Error, ErrorKind, Fate, Result};
use xxhash_rust::xxh3::xxh3_64;

use super::letter::Rejecter;

/// Within the folder of the store, so that no request outlives the numbers that it names.
const FOLDER: &str = "requests";
const LOCK: &str = "lock";
/// The request of the first release, in the channel's folder: the number below which every letter is to be replayed.
const FIRST_RELEASE_FILE: &str = "tailrace.replay-request";
const STEP_HEADER_BYTES: u64 = 16;

/// Some letters, and what becomes of them.
#[derive(Serialize, Deserialize)]
pub(crate) struct Step {
    /// Ascending.
    pub numbers: Vec<Range<u64>>,
    pub action: Action,
}

impl Stored for Step {
    const NAME: &'static str = "request for dead letters";
    const VERSION: u8 = 1;
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Action {
    /// The events are an encoded [`lot`](super::lot). They are in the request because a script may have mended
    /// them, and could answer differently after a crash.
    Replay {
        route: Route,
        index: Bytes,
        bodies: Bytes,
    },
    Remove {
        removal: Removal,
        is_of_source: bool,
    },
}

/// Where replayed letters go.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Route {
    /// Back into the channel that holds them.
    Home,
    /// Into this other channel.
    Channel {
        /// The channel's name when the request was made.
        name: String,
        /// Its id, unless it had yet to be opened. It outlasts a rename.
        id: Option<u128>,
    },
    /// Through a source's interceptors and its selector.
    Source {
        /// The source's name, which counts only without an identity.
        name: String,
        /// What the source is known by under any name.
        identity: Option<u64>,
        /// The interceptors that they have passed.
        trail: String,
    },
}

impl Route {
    /// Where letters go on from the place that rejected them.
    pub fn back_to(by: &Rejecter) -> Self {
        match by.clone() {
            Rejecter::Sink(_) => Self::Home,
            Rejecter::Source { name, identity, trail } => Self::Source { name, identity, trail },
        }
    }
}

/// Why letters leave the store without going on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Removal {
    /// Nobody wants them.
    Discard,
    /// A file has them.
    Export,
}

impl Removal {
    pub(crate) fn fate(self) -> Fate {
        match self {
            Self::Discard => Fate::Discarded,
            Self::Export => Fate::Exported,
        }
    }
}

/// What a request needs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// A running agent, and its turn after the replays before it.
    Replay,
    /// Only the store, since it has nothing but removals.
    Remove,
}

impl Purpose {
    fn extension(self) -> &'static str {
        match self {
            Self::Replay => "replay",
            Self::Remove => "remove",
        }
    }
}

/// One channel's requests.
#[derive(Debug, Clone)]
pub struct Requests {
    folder: PathBuf,
    pub(crate) first_release_file: PathBuf,
}

/// A request that is not yet carried out. Its file is called `PLACE-ID.PURPOSE`.
pub(crate) struct Request {
    pub path: PathBuf,
    place: u64,
    /// No other request has it, also none that is gone. It is 0 for that of the first release.
    pub id: u64,
}

impl Requests {
    /// It touches nothing yet.
    pub fn of(node: &ChannelNode) -> Self {
        Self {
            folder: node.dead_letters_dir().join(FOLDER),
            first_release_file: node.dir().join(FIRST_RELEASE_FILE),
        }
    }

    /// The folder, which exists once [`lock`](Self::lock) has been called.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Keeps other commands from making requests for as long as the file is open.
    pub fn lock(&self) -> Result<File> {
        let shown = self.folder.display();
        if !self.folder.exists() {
            let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.folder);
            let made =
                made.and_then(|()| give_to_owner(&self.folder)).and_then(|()| sync_parent(&self.folder));
            made.context(|| format!("cannot make {shown}"))?;
        }
        let file = self.create(LOCK)?;
        match file.try_lock() {
            Err(fs::TryLockError::WouldBlock) => Err(ErrorKind::FolderInUse
                .retry(format!("another command is working on {shown}; try again when it has ended"))),
            locked => locked.map(|()| file).context(|| format!("cannot lock {shown}")),
        }
    }

    /// Makes or empties a file in the folder, which only the agent's user can read.
    pub fn create(&self, name: &str) -> Result<File> {
        let path = self.folder.join(name);
        let mut options = File::options();
        let file = options.write(true).create(true).truncate(true).mode(0o600);
        let file = file.custom_flags(libc::O_NOFOLLOW).open(&path);
        let file = file.and_then(|file| give_to_owner(&path).map(|()| file));
        file.context(|| format!("cannot write {}", path.display()))
    }

    /// Turns a whole and synced file of the folder into the last request.
    pub fn submit(&self, draft: &Path, purpose: Purpose, id: u64) -> Result<PathBuf> {
        // The first release's request was made before any other, and may be half done.
        let last = self.pending(purpose)?.last().map_or(0, |request| request.place);
        let place = if id == 0 { 0 } else { last + 1 };
        let path = self.folder.join(format!("{place}-{id:016x}.{}", purpose.extension()));
        let renamed = fs::rename(draft, &path).and_then(|()| sync_parent(&path));
        renamed.context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }

    /// The letters that are in some request. Ask before you list the store: a request that ends in between has
    /// then removed its letters from the list.
    pub fn claims(&self) -> Result<Claims> {
        let mut claims = Claims::default();
        if let Some(end) = self.of_first_release()? {
            claims.0.insert(0, end);
        }
        let below = claims.0.get(&0).copied().unwrap_or(0);
        for request in self.pending(Purpose::Replay)?.iter().chain(&self.pending(Purpose::Remove)?) {
            let mut steps = match request.steps(0) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                steps => steps?,
            };
            while let Some(step) = steps.next()? {
                let numbers = step.numbers.iter().filter(|range| range.end > below);
                claims.0.extend(numbers.map(|range| (range.start, range.end)));
            }
        }
        Ok(claims)
    }

    /// Whether some letters wait to be removed.
    pub fn has_removals(&self) -> Result<bool> {
        Ok(!self.pending(Purpose::Remove)?.is_empty())
    }

    /// Oldest first.
    pub(crate) fn pending(&self, purpose: Purpose) -> Result<Vec<Request>> {
        let unreadable = || format!("cannot read {}", self.folder.display());
        let entries = match fs::read_dir(&self.folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.context(unreadable)?,
        };
        let mut requests = Vec::new();
        for entry in entries {
            requests.extend(Request::named(entry.context(unreadable)?.path(), purpose));
        }
        requests.sort_by_key(|request| request.place);
        Ok(requests)
    }

    /// The number below which the first release was asked to replay, if it has not finished that.
    pub(crate) fn of_first_release(&self) -> Result<Option<u64>> {
        let path = &self.first_release_file;
        match fs::read_to_string(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            text => {
                let text = text.context(|| format!("cannot read {}", path.display()))?;
                Ok(text.strip_suffix('\n').and_then(|end| end.parse().ok()))
            }
        }
    }
}

impl Request {
    fn named(path: PathBuf, purpose: Purpose) -> Option<Self> {
        let stem = path.file_name()?.to_str()?.strip_suffix(purpose.extension())?.strip_suffix('.')?;
        let (place, id) = stem.split_once('-')?;
        Some(Self { place: place.parse().ok()?, id: u64::from_str_radix(id, 16).ok()?, path })
    }

    /// Its steps from a byte offset on.
    pub fn steps(&self, offset: u64) -> Result<Steps<'_>> {
        let open = || {
            let mut file = File::open(&self.path)?;
            file.seek(SeekFrom::Start(offset))?;
            io::Result::Ok((file.metadata()?.len(), file))
        };
        let (len, file) = open().context(|| format!("cannot read {}", self.path.display()))?;
        Ok(Steps { path: &self.path, file: BufReader::new(file), offset, len })
    }
}

pub(crate) struct Steps<'a> {
    path: &'a Path,
    file: BufReader<File>,
    /// Where the next step begins.
    pub offset: u64,
    len: u64,
}

impl Steps<'_> {
    pub fn next(&mut self) -> Result<Option<Step>> {
        if self.offset >= self.len {
            return Ok(None);
        }
        let (mut len, mut checksum) = ([0; 8], [0; 8]);
        let rest = (self.len - self.offset).checked_sub(STEP_HEADER_BYTES).ok_or_else(|| self.damaged())?;
        self.read(&mut len)?;
        self.read(&mut checksum)?;
        let len = u64::from_le_bytes(len);
        if len > rest {
            return Err(self.damaged());
        }
        let mut bytes = vec![0; len as usize];
        self.read(&mut bytes)?;
        if xxh3_64(&bytes) != u64::from_le_bytes(checksum) {
            return Err(self.damaged());
        }
        self.offset += STEP_HEADER_BYTES + len;
        Step::from_bytes(&bytes).map(Some)
    }

    fn read(&mut self, bytes: &mut [u8]) -> Result<()> {
        self.file.read_exact(bytes).context(|| format!("cannot read {}", self.path.display()))
    }

    fn damaged(&self) -> Error {
        ErrorKind::Damage.retry(format!(
            "{} is damaged at byte {}; delete it and give the command again, since the rest of its dead letters \
             are still in the store",
            self.path.display(),
            self.offset
        ))
    }
}

impl Step {
    pub fn write(&self, file: &mut impl Write) -> Result<()> {
        let bytes = self.to_bytes()?;
        let header = [(bytes.len() as u64).to_le_bytes(), xxh3_64(&bytes).to_le_bytes()];
        let written = file.write_all(header.as_flattened()).and_then(|()| file.write_all(&bytes));
        written.context(|| "cannot write a request for dead letters")
    }
}

/// The numbers of the letters that are in some request, as the end of each range by its start.
#[derive(Debug, Default)]
pub struct Claims(BTreeMap<u64, u64>);

impl Claims {
    /// Whether a request has the letter of this number.
    pub fn has(&self, number: u64) -> bool {
        self.0.range(..=number).next_back().is_some_and(|(_, end)| number < *end)
    }
}

/// Deletes a request for good. Were it to come back after a power cut, its progress would be forgotten by then.
pub(crate) fn delete(path: &Path) -> Result<()> {
    let deleted = fs::remove_file(path).and_then(|()| sync_parent(path));
    deleted.context(|| format!("cannot remove {}", path.display()))
}

fn sync_parent(path: &Path) -> io::Result<()> {
    File::open(path.parent().unwrap_or(path))?.sync_all()
}

/// Gives what root has made to the owner of its folder, who is the agent's user.
fn give_to_owner(path: &Path) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path).metadata()?;
    if path.symlink_metadata()?.uid() == 0 && folder.uid() != 0 {
        std::os::unix::fs::lchown(path, Some(folder.uid()), Some(folder.gid()))?;
    }
    Ok(())
}
