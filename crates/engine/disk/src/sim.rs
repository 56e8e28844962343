//! A disk in memory that tells written bytes from synced ones, and fails on request.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::panic::Location;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use crate::{Appender, Disk, Existing, PendingSync, Reader};

/// Far smaller than a real sector, so that short test frames tear too.
const SECTOR: usize = 64;

/// A simulated disk. Clones share it, and the same seed and calls give the same results.
#[derive(Clone)]
pub struct SimDisk(Arc<Mutex<Machine>>);

/// Something that goes wrong at a chosen call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// This call and all later ones fail, until [`SimDisk::kill`] or [`SimDisk::power_cut`].
    Halt,
    /// This call fails with an I/O error. If it is a sync, what it should have covered may be lost.
    Error,
}

#[derive(Clone, Copy)]
enum Node {
    Dir,
    File(usize),
}

/// Names to set or remove, all or none.
type NameChange = Vec<(PathBuf, Option<Node>)>;

#[derive(Default)]
struct Inode {
    written: Vec<u8>,
    synced: Vec<u8>,
}

#[derive(Default)]
struct Machine {
    rng: fastrand::Rng,
    inodes: Vec<Inode>,
    names: BTreeMap<PathBuf, Node>,
    synced_names: BTreeMap<PathBuf, Node>,
    unsynced_names: Vec<NameChange>,
    reserved: BTreeMap<PathBuf, u64>,
    capacity: Option<u64>,
    locks: BTreeSet<PathBuf>,
    /// Counts kills and power cuts. A handle from an earlier life is dead.
    life: u64,
    halted: bool,
    fault: Option<(u64, Fault)>,
    sync_sites: BTreeSet<String>,
    skipped_site: Option<String>,
    trace: Vec<String>,
}

impl SimDisk {
    /// An empty disk.
    pub fn new(seed: u64) -> Self {
        let root = BTreeMap::from([(PathBuf::from("/"), Node::Dir)]);
        let rng = fastrand::Rng::with_seed(seed);
        let machine = Machine { rng, names: root.clone(), synced_names: root, ..Machine::default() };
        Self(Arc::new(Mutex::new(machine)))
    }

    /// Lets `calls` more changes to the disk succeed, then causes `fault`. `None` calls it off.
    pub fn plan_fault(&self, fault: Option<(u64, Fault)>) {
        self.0.lock().fault = fault;
    }

    /// Whether a [`Fault::Halt`] has struck.
    pub fn is_halted(&self) -> bool {
        self.0.lock().halted
    }

    /// Ends the process, like `kill -9`: handles and locks die, and the page cache lives.
    pub fn kill(&self) {
        let mut machine = self.0.lock();
        machine.life += 1;
        machine.halted = false;
        machine.locks.clear();
        machine.trace.push("kill".to_owned());
    }

    /// Cuts the power. Each unsynced sector, length and name change survives or not by itself.
    pub fn power_cut(&self) {
        self.kill();
        let machine = &mut *self.0.lock();
        machine.trace.push("power cut".to_owned());
        let odds = [0.0, 0.5, 0.9][machine.rng.usize(..3)];
        for inode in &mut machine.inodes {
            inode.lose_unsynced(&mut machine.rng, odds);
        }
        let odds = [0.0, 0.5, 0.9][machine.rng.usize(..3)];
        let mut lost = BTreeSet::new();
        for change in std::mem::take(&mut machine.unsynced_names) {
            // Changes to one name keep their order; changes to different names do not.
            if machine.rng.f64() < odds && change.iter().all(|(path, _)| !lost.contains(path)) {
                apply(&mut machine.synced_names, &change);
            } else {
                lost.extend(change.into_iter().map(|(path, _)| path));
            }
        }
        let names = machine.synced_names.clone();
        machine.synced_names.retain(|path, _| path.ancestors().all(|above| names.contains_key(above)));
        machine.names = machine.synced_names.clone();
    }

    /// Sets the size of the disk.
    pub fn set_capacity(&self, bytes: u64) {
        self.0.lock().capacity = Some(bytes);
    }

    /// The contents of every file under `dir`, as a reader sees them now.
    pub fn files(&self, dir: impl AsRef<Path>) -> BTreeMap<PathBuf, Vec<u8>> {
        let machine = self.0.lock();
        let file = |(path, node): (&PathBuf, &Node)| match node {
            Node::File(inode) if path.starts_with(&dir) => {
                Some((path.clone(), machine.inodes[*inode].written.clone()))
            }
            _ => None,
        };
        machine.names.iter().filter_map(file).collect()
    }

    /// Changes a file's stored bytes, as a failing disk would.
    pub fn damage(&self, path: impl AsRef<Path>, change: impl FnOnce(&mut Vec<u8>)) -> io::Result<()> {
        let mut machine = self.0.lock();
        let inode = machine.file(path.as_ref())?;
        let inode = &mut machine.inodes[inode];
        change(&mut inode.written);
        inode.synced.clone_from(&inode.written);
        Ok(())
    }

    /// Every change so far, a line each.
    pub fn trace(&self) -> Vec<String> {
        self.0.lock().trace.clone()
    }

    /// The places in the source code, as `file:line`, that have asked for a sync.
    pub fn sync_sites(&self) -> BTreeSet<String> {
        self.0.lock().sync_sites.clone()
    }

    /// Makes the sync at one of the [`sync_sites`](Self::sync_sites) do nothing, to show that a test needs it.
    pub fn skip_sync_at(&self, site: &str) {
        self.0.lock().skipped_site = Some(site.to_owned());
    }

    fn alive(&self) -> io::Result<MutexGuard<'_, Machine>> {
        Some(self.0.lock()).filter(|machine| !machine.halted).ok_or_else(|| io::Error::other("halted"))
    }

    /// Starts a call that changes the disk.
    fn change(&self, what: std::fmt::Arguments<'_>) -> io::Result<MutexGuard<'_, Machine>> {
        let mut machine = self.alive()?;
        machine.trace.push(what.to_string());
        match machine.fault.take() {
            Some((0, fault)) => {
                machine.halted = fault == Fault::Halt;
                machine.trace.push(format!("{fault:?}"));
                return Err(io::Error::other("simulated I/O error"));
            }
            fault => machine.fault = fault.map(|(calls, fault)| (calls - 1, fault)),
        }
        Ok(machine)
    }

    fn handle(&self, machine: &Machine, inode: usize) -> Box<SimFile> {
        Box::new(SimFile { disk: self.clone(), inode, life: machine.life, buffer: Vec::new() })
    }
}

impl Inode {
    fn lose_unsynced(&mut self, rng: &mut fastrand::Rng, odds: f64) {
        if self.written == self.synced {
            return;
        }
        let (old, new) = (&self.synced, &self.written);
        let len = match rng.f64() < odds {
            true if rng.bool() => new.len(),
            true => rng.usize(old.len().min(new.len())..=old.len().max(new.len())),
            false => old.len(),
        };
        let mut kept = Vec::with_capacity(len);
        for start in (0..len).step_by(SECTOR) {
            let survives = rng.f64() < odds;
            let byte = |at| new.get(at).filter(|_| survives).or(old.get(at)).copied().unwrap_or(0);
            kept.extend((start..len.min(start + SECTOR)).map(byte));
        }
        self.written.clone_from(&kept);
        self.synced = kept;
    }
}

impl Machine {
    fn file(&self, path: &Path) -> io::Result<usize> {
        match self.names.get(path) {
            Some(Node::File(inode)) => Ok(*inode),
            _ => Err(ErrorKind::NotFound.into()),
        }
    }

    fn dir(&self, path: &Path) -> io::Result<()> {
        matches!(self.names.get(path), Some(Node::Dir)).then_some(()).ok_or(ErrorKind::NotFound.into())
    }

    fn add(&mut self, path: &Path, node: Node) -> io::Result<()> {
        self.dir(path.parent().unwrap_or(path))?;
        if self.names.contains_key(path) {
            return Err(ErrorKind::AlreadyExists.into());
        }
        self.rebind(vec![(path.to_owned(), Some(node))]);
        Ok(())
    }

    fn rebind(&mut self, change: NameChange) {
        apply(&mut self.names, &change);
        self.unsynced_names.push(change);
    }

    fn free_bytes(&self) -> u64 {
        let Some(capacity) = self.capacity else { return u64::MAX };
        let files = self.names.values().map(|node| self.size(*node));
        capacity.saturating_sub(files.chain(self.reserved.values().copied()).sum())
    }

    fn size(&self, node: Node) -> u64 {
        match node {
            Node::File(inode) => self.inodes[inode].written.len() as u64,
            Node::Dir => 0,
        }
    }

    fn honours_sync(&mut self, caller: &Location<'_>) -> bool {
        let site = format!("{}:{}", caller.file(), caller.line());
        let honoured = self.skipped_site.as_ref() != Some(&site);
        self.sync_sites.insert(site);
        honoured
    }
}

fn apply(names: &mut BTreeMap<PathBuf, Node>, change: &NameChange) {
    for (path, node) in change {
        match node {
            Some(node) => names.insert(path.clone(), *node),
            None => names.remove(path),
        };
    }
}

impl Disk for SimDisk {
    fn create_dir(&self, dir: &Path) -> io::Result<bool> {
        if self.alive()?.dir(dir).is_ok() {
            return Ok(false);
        }
        self.change(format_args!("mkdir {}", dir.display()))?.add(dir, Node::Dir).map(|()| true)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let machine = self.alive()?;
        machine.dir(dir)?;
        let inside = machine.names.keys().filter(|path| path.parent() == Some(dir));
        Ok(inside.filter_map(|path| Some(path.file_name()?.to_string_lossy().into_owned())).collect())
    }

    fn size(&self, path: &Path) -> io::Result<Option<u64>> {
        let machine = self.alive()?;
        Ok(machine.names.get(path).map(|node| machine.size(*node)))
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn Appender>> {
        let mut machine = self.change(format_args!("create {}", path.display()))?;
        let inode = machine.inodes.len();
        machine.add(path, Node::File(inode))?;
        machine.inodes.push(Inode::default());
        Ok(self.handle(&machine, inode))
    }

    fn reopen(&self, path: &Path, len: u64) -> io::Result<Box<dyn Appender>> {
        let mut machine = self.change(format_args!("truncate {} to {len}", path.display()))?;
        let inode = machine.file(path)?;
        machine.inodes[inode].written.resize(len as usize, 0);
        Ok(self.handle(&machine, inode))
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn Reader>> {
        let machine = self.alive()?;
        Ok(self.handle(&machine, machine.file(path)?))
    }

    fn rename(&self, from: &Path, to: &Path, existing: Existing) -> io::Result<()> {
        let mut machine = self.change(format_args!("rename {} to {}", from.display(), to.display()))?;
        let inode = machine.file(from)?;
        if existing == Existing::Keep && machine.names.contains_key(to) {
            return Err(ErrorKind::AlreadyExists.into());
        }
        machine.rebind(vec![(from.to_owned(), None), (to.to_owned(), Some(Node::File(inode)))]);
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let mut machine = self.change(format_args!("remove {}", path.display()))?;
        machine.reserved.remove(path);
        if machine.file(path).is_ok() {
            machine.rebind(vec![(path.to_owned(), None)]);
        }
        Ok(())
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        let machine = &mut *self.change(format_args!("sync {}", dir.display()))?;
        machine.dir(dir)?;
        if machine.honours_sync(Location::caller()) {
            let inside = |change: &mut NameChange| change.iter().any(|(path, _)| path.parent() == Some(dir));
            for change in machine.unsynced_names.extract_if(.., inside) {
                apply(&mut machine.synced_names, &change);
            }
        }
        Ok(())
    }

    fn free_bytes(&self, _dir: &Path) -> io::Result<u64> {
        Ok(self.alive()?.free_bytes())
    }

    fn reserve(&self, path: &Path, bytes: u64) -> io::Result<()> {
        let mut machine = self.alive()?;
        if !machine.reserved.contains_key(path) && machine.free_bytes() < bytes {
            return Err(ErrorKind::StorageFull.into());
        }
        machine.reserved.insert(path.to_owned(), bytes);
        Ok(())
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Send + Sync>> {
        let mut machine = self.alive()?;
        if !machine.locks.insert(path.to_owned()) {
            return Err(ErrorKind::WouldBlock.into());
        }
        Ok(Box::new(SimLock { disk: self.clone(), path: path.to_owned(), life: machine.life }))
    }
}

struct SimLock {
    disk: SimDisk,
    path: PathBuf,
    life: u64,
}

impl Drop for SimLock {
    fn drop(&mut self) {
        let mut machine = self.disk.0.lock();
        if machine.life == self.life {
            machine.locks.remove(&self.path);
        }
    }
}

struct SimFile {
    disk: SimDisk,
    inode: usize,
    life: u64,
    buffer: Vec<u8>,
}

impl SimFile {
    fn check_life(&self) -> io::Result<()> {
        (self.disk.alive()?.life == self.life).then_some(()).ok_or_else(|| io::Error::other("killed"))
    }
}

impl Appender for SimFile {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.buffer.extend_from_slice(bytes);
        // A real buffer spills at any point, so the process may die with half a record written.
        let spills = self.disk.alive()?.rng.u8(..4) == 0;
        if spills { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.check_life()?;
        let bytes = std::mem::take(&mut self.buffer);
        if bytes.is_empty() {
            return Ok(());
        }
        let hash = bytes.iter().fold(0u32, |hash, byte| hash.wrapping_mul(31).wrapping_add(u32::from(*byte)));
        let mut machine = self.disk.change(format_args!("write #{} {} {hash:x}", self.inode, bytes.len()))?;
        let fits = machine.free_bytes().min(bytes.len() as u64) as usize;
        machine.inodes[self.inode].written.extend_from_slice(&bytes[..fits]);
        if fits < bytes.len() { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    fn begin_sync(&mut self) -> io::Result<PendingSync> {
        self.flush()?;
        let (disk, number, caller) = (self.disk.clone(), self.inode, Location::caller());
        Ok(Box::new(move || {
            let outcome = disk.change(format_args!("sync #{number}")).map(drop);
            let machine = &mut *disk.alive()?;
            let honoured = machine.honours_sync(caller);
            let inode = &mut machine.inodes[number];
            if outcome.is_err() {
                // Linux marks the pages clean after a failed write-back, so another sync does not save them.
                let kept =
                    inode.written.iter().zip(&inode.synced).take_while(|(new, old)| new == old).count();
                inode.written[kept..].fill(0);
            } else if honoured {
                inode.synced.clone_from(&inode.written);
            }
            outcome
        }))
    }
}

impl Reader for SimFile {
    fn read_at(&mut self, offset: u64, len: usize) -> io::Result<Vec<u8>> {
        self.check_life()?;
        let machine = self.disk.alive()?;
        let rest = machine.inodes[self.inode].written.get(offset as usize..).unwrap_or_default();
        Ok(rest[..len.min(rest.len())].to_vec())
    }
}
