//! The sample's bytes, which may come slowly, as from a terminal or from `tail -f`.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Instant;

const CHUNK_BYTES: usize = 64 << 10;
const CHUNKS_AHEAD: usize = 4;

pub struct Input {
    supply: Supply,
    /// A read that would have to wait beyond this fails with [`io::ErrorKind::WouldBlock`].
    pub deadline: Option<Instant>,
}

enum Supply {
    /// It never makes a reader wait, so what is shown of it does not depend on timing.
    File(File),
    /// A pipe or a terminal, which a thread reads.
    Live { chunks: Receiver<io::Result<Vec<u8>>>, chunk: Cursor<Vec<u8>> },
}

impl Input {
    /// Opens a path, or else standard input.
    pub fn open(path: Option<&Path>) -> io::Result<Self> {
        let mut file = match path {
            Some(path) => File::open(path)?,
            None => File::from(io::stdin().as_fd().try_clone_to_owned()?),
        };
        let kind = file.metadata()?.file_type();
        if kind.is_dir() {
            return Err(io::Error::other("it is a folder; name a file in it"));
        }
        if kind.is_file() {
            return Ok(Self { supply: Supply::File(file), deadline: None });
        }
        let (sender, chunks) = mpsc::sync_channel(CHUNKS_AHEAD);
        std::thread::Builder::new().spawn(move || {
            let mut buffer = vec![0; CHUNK_BYTES];
            loop {
                let chunk = match file.read(&mut buffer) {
                    Ok(0) => break,
                    read => read.map(|length| buffer[..length].to_vec()),
                };
                if sender.send(chunk).is_err() {
                    break;
                }
            }
        })?;
        Ok(Self { supply: Supply::Live { chunks, chunk: Cursor::default() }, deadline: None })
    }
}

impl Read for Input {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let (chunks, chunk) = match &mut self.supply {
            Supply::File(file) => return file.read(out),
            Supply::Live { chunks, chunk } => (chunks, chunk),
        };
        if chunk.position() == chunk.get_ref().len() as u64 {
            let next = match self.deadline {
                Some(deadline) => chunks.recv_timeout(deadline.saturating_duration_since(Instant::now())),
                None => chunks.recv().map_err(Into::into),
            };
            *chunk = match next {
                Ok(bytes) => Cursor::new(bytes?),
                Err(RecvTimeoutError::Timeout) => return Err(io::ErrorKind::WouldBlock.into()),
                Err(RecvTimeoutError::Disconnected) => return Ok(0),
            };
        }
        chunk.read(out)
    }
}

/// What a [`SampleReader`](tailrace_core::trial::SampleReader) gives when its input pauses: no events.
pub fn pause() -> Option<(tailrace_core::Batch, Vec<u64>)> {
    Some(Default::default())
}
