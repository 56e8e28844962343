//! The yardstick: what the reference flow costs with nothing but its I/O.
//!
//! It reads the input, finds the lines, checksums them, and writes and syncs both a log and an output, the three
//! overlapped. It has no frames, pads its last block and could not recover. Writes bypass the page cache where
//! the file system allows, since filling that cache would be the largest cost by far.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::mpsc::{Receiver, Sender, channel};

use anyhow::{Result, anyhow};

const BLOCK: usize = 4096;
const CHUNK: usize = 1 << 20;
const CHUNKS_IN_FLIGHT: usize = 16;
const CHUNKS_PER_SYNC: usize = 4;

/// A block-aligned buffer, and how much of it is filled.
type Chunk<'a> = (&'a mut [u8], usize);

/// Copies `input` to `folder/log` and from there to `folder/output`.
pub fn main(input: &Path, folder: &Path) -> Result<()> {
    let mut input = File::open(input)?;
    let (log, output) = (create(&folder.join("log"))?, create(&folder.join("output"))?);
    let mut memory = vec![0; CHUNKS_IN_FLIGHT * CHUNK + BLOCK];
    let aligned = memory.as_ptr().align_offset(BLOCK);
    let (to_log, for_log) = channel();
    let (to_output, for_output) = channel();
    let (to_reader, for_reader) = channel();
    let fresh = memory[aligned..].chunks_exact_mut(CHUNK);

    std::thread::scope(|scope| {
        let writers = [
            scope.spawn(move || store(log, for_log, to_output)),
            scope.spawn(move || store(output, for_output, to_reader)),
        ];
        let (mut lines, mut checksum) = (0, crc32fast::Hasher::new());
        for buffer in fresh.chain(for_reader.iter().map(|(buffer, _)| buffer)) {
            let length = input.read(buffer)?;
            lines += memchr::memchr_iter(b'\n', &buffer[..length]).count();
            checksum.update(&buffer[..length]);
            if length == 0 || to_log.send((buffer, length)).is_err() {
                break;
            }
        }
        drop(to_log);
        for writer in writers {
            writer.join().map_err(|_| anyhow!("a writer panicked"))??;
        }
        println!("{lines} lines, checksum {:08x}", checksum.finalize());
        Ok(())
    })
}

fn create(path: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(true).custom_flags(libc::O_DIRECT).open(path).or_else(
        |error| {
            println!("no direct I/O ({error}), so the limit is looser than it should be");
            File::create(path)
        },
    )
}

fn store<'a>(mut file: File, chunks: Receiver<Chunk<'a>>, next: Sender<Chunk<'a>>) -> io::Result<()> {
    for (count, (buffer, length)) in (1..).zip(chunks) {
        file.write_all(&buffer[..length.next_multiple_of(BLOCK)])?;
        if count % CHUNKS_PER_SYNC == 0 {
            file.sync_data()?;
        }
        if next.send((buffer, length)).is_err() {
            break;
        }
    }
    file.sync_data()
}
