//! Appending to a real file without filling the page cache.
//!
//! Long runs of bytes go out by direct I/O, from a buffer whose alignment mirrors the file's. The odd
//! ends of a run, and small writes, go through the page cache. So a file needs no padding, and where
//! a file system refuses direct I/O nothing changes but speed.

use std::fs::File;
use std::io;
use std::num::NonZeroU64;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use memmap2::MmapMut;
use parking_lot::Mutex;
use rustix::fs::{Advice, OFlags};

use crate::{Appender, PendingSync};

const BLOCK: usize = 4096;
/// What a file may buffer by itself. A longer run borrows a large buffer.
const SMALL_BYTES: usize = 64 << 10;
/// One huge page. Physically contiguous memory reaches the device as one piece instead of 512, which
/// virtual disks in particular write much faster.
const LARGE_BYTES: usize = 2 << 20;
/// Large buffers in the whole process, so that memory does not grow with the number of open files.
const LARGE_BUFFERS: usize = 6;

static POOL: Mutex<Pool> = Mutex::new(Pool { spare: Vec::new(), made: 0 });

struct Pool {
    spare: Vec<MmapMut>,
    made: usize,
}

/// A borrowed buffer. `map[data]` is the data, at an address congruent to its file offset.
struct Large {
    /// Taken only by `drop`.
    map: Option<MmapMut>,
    /// Where the huge page starts in the map.
    base: usize,
    data: Range<usize>,
}

impl Large {
    fn borrow() -> Option<Self> {
        let mut pool = POOL.lock();
        let map = match pool.spare.pop() {
            Some(map) => map,
            None if pool.made < LARGE_BUFFERS => {
                // Twice the size, so that it holds an aligned page. The rest is never touched.
                let map = MmapMut::map_anon(2 * LARGE_BYTES).ok()?;
                // Without huge pages it is only slower.
                _ = map.advise(memmap2::Advice::HugePage);
                pool.made += 1;
                map
            }
            None => return None,
        };
        let base = map.as_ptr().addr().next_multiple_of(LARGE_BYTES) - map.as_ptr().addr();
        Some(Self { map: Some(map), base, data: base..base })
    }

    /// Empties the buffer for data that belongs at `offset`.
    fn restart(&mut self, offset: u64) {
        let start = self.base + (offset % BLOCK as u64) as usize;
        self.data = start..start;
    }

    /// Adds what fits, and returns the rest.
    fn fill<'a>(&mut self, bytes: &'a [u8]) -> &'a [u8] {
        let (now, later) = bytes.split_at(self.room().min(bytes.len()));
        self.map.as_deref_mut().unwrap_or_default()[self.data.end..][..now.len()].copy_from_slice(now);
        self.data.end += now.len();
        later
    }

    fn bytes(&self) -> &[u8] {
        &self.map.as_deref().unwrap_or_default()[self.data.clone()]
    }

    fn room(&self) -> usize {
        self.base + LARGE_BYTES - self.data.end
    }
}

impl Drop for Large {
    fn drop(&mut self) {
        POOL.lock().spare.extend(self.map.take());
    }
}

pub(crate) struct OsAppender {
    out: Output,
    small: Vec<u8>,
    large: Option<Large>,
}

impl OsAppender {
    pub fn new(file: File, len: u64) -> Self {
        let out = Output { file: Arc::new(file), len, mode: Mode::Cached, cached_bytes: 0 };
        Self { out, small: Vec::new(), large: None }
    }
}

impl Appender for OsAppender {
    fn append(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        if self.large.is_none() {
            if self.small.len() + bytes.len() <= SMALL_BYTES {
                self.small.extend_from_slice(bytes);
                return Ok(());
            }
            self.large = if self.out.mode == Mode::DirectRefused { None } else { Large::borrow() };
            let small = std::mem::take(&mut self.small);
            match &mut self.large {
                Some(large) => {
                    large.restart(self.out.len);
                    large.fill(&small);
                }
                None => self.out.write_cached(&small)?,
            }
        }
        let Some(large) = &mut self.large else {
            return self.out.write_cached(bytes);
        };
        while !bytes.is_empty() {
            bytes = large.fill(bytes);
            if large.room() == 0 {
                self.out.write_aligned(large.bytes())?;
                large.restart(self.out.len);
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        match self.large.take() {
            Some(large) => self.out.write_aligned(large.bytes()),
            None => self.out.write_cached(&std::mem::take(&mut self.small)),
        }
    }

    fn begin_sync(&mut self) -> io::Result<PendingSync> {
        self.flush()?;
        let (file, len) = (self.out.file.clone(), self.out.len);
        let frees_cache = self.out.cached_bytes >= LARGE_BYTES;
        if frees_cache {
            self.out.cached_bytes = 0;
        }
        Ok(Box::new(move || {
            file.sync_data()?;
            if frees_cache {
                forget_pages(&file, 0, NonZeroU64::new(len));
            }
            Ok(())
        }))
    }
}

struct Output {
    file: Arc<File>,
    len: u64,
    mode: Mode,
    cached_bytes: usize,
}

/// How the descriptor is set.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Cached,
    Direct,
    /// Cached for good, because the file system has refused direct I/O.
    DirectRefused,
}

impl Output {
    /// Writes bytes whose address is congruent to the file's length.
    fn write_aligned(&mut self, bytes: &[u8]) -> io::Result<()> {
        let head = (self.len.next_multiple_of(BLOCK as u64) - self.len) as usize;
        let (head, rest) = bytes.split_at(head.min(bytes.len()));
        let (blocks, tail) = rest.split_at(rest.len() / BLOCK * BLOCK);
        if blocks.len() < SMALL_BYTES {
            return self.write_cached(bytes);
        }
        self.write_cached(head)?;
        match self.switch_to(Mode::Direct).and_then(|()| self.file.write_all_at(blocks, self.len)) {
            Ok(()) => self.len += blocks.len() as u64,
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
                self.switch_to(Mode::Cached)?;
                self.mode = Mode::DirectRefused;
                self.write_cached(blocks)?;
            }
            Err(error) => return Err(error),
        }
        self.write_cached(tail)
    }

    fn write_cached(&mut self, bytes: &[u8]) -> io::Result<()> {
        if !bytes.is_empty() {
            self.switch_to(Mode::Cached)?;
            self.file.write_all_at(bytes, self.len)?;
            self.len += bytes.len() as u64;
            self.cached_bytes += bytes.len();
        }
        Ok(())
    }

    fn switch_to(&mut self, mode: Mode) -> io::Result<()> {
        if self.mode != mode && self.mode != Mode::DirectRefused {
            let flags = if mode == Mode::Direct { OFlags::DIRECT } else { OFlags::empty() };
            rustix::fs::fcntl_setfl(&self.file, flags)?;
            self.mode = mode;
        }
        Ok(())
    }
}

/// Drops clean cached pages. Filling the page cache with bytes that nobody reads again costs more
/// than the I/O itself. It is advice, so a failure does not matter.
pub(crate) fn forget_pages(file: &File, offset: u64, len: Option<NonZeroU64>) {
    _ = rustix::fs::fadvise(file, offset, len, Advice::DontNeed);
}

#[cfg(test)]
mod tests {
    use crate::{Disk, OsDisk};

    #[test]
    fn any_mix_of_small_and_large_appends_reads_back() {
        let dir = tempfile::tempdir().unwrap();
        let mut rng = fastrand::Rng::with_seed(1);
        let mut pattern = vec![0; 3 << 20];
        rng.fill(&mut pattern);
        // More files than large buffers, so that some must do without.
        let mut files: Vec<_> = (0..12)
            .map(|n| dir.path().join(n.to_string()))
            .map(|path| (OsDisk.create(&path).unwrap(), path, Vec::new()))
            .collect();
        for _ in 0..300 {
            let (file, _, expected) = &mut files[rng.usize(..12)];
            let longest = [100, 5000, 200_000, 1_500_000][rng.usize(..4)];
            let bytes = &pattern[rng.usize(..1000)..][..rng.usize(..longest)];
            file.append(bytes).unwrap();
            expected.extend_from_slice(bytes);
            if rng.u8(..8) == 0 {
                file.flush().unwrap();
            }
        }
        for (mut file, path, expected) in files {
            file.sync().unwrap();
            let read = OsDisk.open(&path).unwrap().read_at(0, expected.len() + 1).unwrap();
            assert!(read == expected, "{} differs", path.display());
        }
    }
}
