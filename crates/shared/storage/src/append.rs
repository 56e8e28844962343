//! Adding one local file to the end of another, in a way that is safe to repeat.

use std::io;

use tailrace_core::{Context, Result};
use tailrace_disk::Disk;

use crate::Local;

/// How much is read at a time.
const PIECE_BYTES: usize = 1 << 20;

/// How a [`Local::append`] ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Appended {
    /// The target has the bytes durably, and the source is gone.
    Done,
    /// The target is missing or ends before the offset, and nothing changed.
    TargetShort,
}

impl Local {
    /// Moves the bytes of `from` into `to`, where they start at offset `at`.
    ///
    /// What an interrupted attempt has copied stays in place, so a reader that follows `to` sees no byte
    /// twice. A missing `from` means that an earlier attempt succeeded.
    pub fn append(&self, from: &str, to: &str, at: u64) -> Result<Appended> {
        let Some(len) = self.size(from)? else { return Ok(Appended::Done) };
        if self.size(to)? < Some(at) {
            return Ok(Appended::TargetShort);
        }
        copy(&*self.disk, from, len, to, at).context(|| format!("cannot add {from} to {to}"))?;
        self.disk.remove(from.as_ref()).context(|| format!("cannot remove {from}"))?;
        Ok(Appended::Done)
    }
}

fn copy(disk: &dyn Disk, from: &str, len: u64, to: &str, at: u64) -> io::Result<()> {
    let copied = already_copied(disk, from, to, at)?;
    let mut source = disk.open(from.as_ref())?;
    let mut target = disk.reopen(to.as_ref(), at + copied)?;
    for offset in (copied..len).step_by(PIECE_BYTES) {
        target.append(&source.read_at(offset, PIECE_BYTES)?)?;
    }
    target.sync()
}

/// How many of the first bytes of `from` are in `to` at offset `at`. The length of `to` does not tell,
/// because a power cut or a failed sync can leave zeros at its end.
fn already_copied(disk: &dyn Disk, from: &str, to: &str, at: u64) -> io::Result<u64> {
    // Opening a file to read drops its cached pages, which the file's own readers want.
    if disk.size(to.as_ref())? == Some(at) {
        return Ok(0);
    }
    let (mut source, mut target) = (disk.open(from.as_ref())?, disk.open(to.as_ref())?);
    let mut copied = 0;
    loop {
        let wanted = source.read_at(copied, PIECE_BYTES)?;
        let found = target.read_at(at + copied, PIECE_BYTES)?;
        let equal = wanted.iter().zip(&found).take_while(|(wanted, found)| wanted == found).count();
        copied += equal as u64;
        if equal < PIECE_BYTES {
            return Ok(copied);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tailrace_disk::SimDisk;

    use super::*;
    use crate::Storage;

    #[test]
    fn an_interrupted_copy_is_continued_and_only_wrong_bytes_are_cut() -> Result<()> {
        let added: Vec<u8> = (0..2 * PIECE_BYTES + 9).map(|index| 1 + (index % 251) as u8).collect();
        for (copied, zeros) in [(0, 0), (5, 0), (5, 70), (PIECE_BYTES + 1, 3), (added.len(), 0)] {
            let disk = SimDisk::new(0);
            let local = Local::on(Arc::new(disk.clone()));
            let left = [b"old", &added[..copied], &vec![0; zeros]].concat();
            for (path, bytes) in [("/from", &added), ("/to", &left)] {
                let mut file = local.create(path)?;
                file.write(bytes)?;
                file.close()?;
            }
            for _ in 0..2 {
                assert_eq!(local.append("/from", "/to", 3)?, Appended::Done);
                assert!(disk.files("/").into_values().eq([[b"old", &added[..]].concat()]));
            }
            let cuts: Vec<_> = disk.trace().into_iter().filter(|line| line.starts_with("truncate")).collect();
            assert_eq!(cuts, [format!("truncate /to to {}", 3 + copied)]);
        }
        Ok(())
    }
}
