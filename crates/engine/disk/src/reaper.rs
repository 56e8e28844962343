//! Freeing the blocks of removed files without holding up the disk.
//!
//! Blocks are freed at a file's last close. For a large one that takes tens of milliseconds, and where the
//! file system discards them the device does little else meanwhile. A checkpoint can release a gigabyte, which
//! freed at once would stop every read and sync for half a second.

use std::fs::File;
use std::sync::LazyLock;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread;
use std::time::{Duration, Instant};

/// Beyond so many waiting files, a caller closes its own.
const WAITING_MAX: usize = 32;
/// The space may be needed, however slow the disk.
const LONGEST_REST: Duration = Duration::from_millis(100);

static QUEUE: LazyLock<SyncSender<File>> = LazyLock::new(|| {
    let (queue, files) = sync_channel(WAITING_MAX);
    // If no thread can be started, every caller closes its own.
    _ = thread::Builder::new().name("reaper".into()).spawn(move || {
        for file in files {
            let start = Instant::now();
            drop(file);
            thread::sleep(LONGEST_REST.min(start.elapsed() * 2));
        }
    });
    queue
});

/// Closes the last handle of a removed file soon, one file at a time and with rests between.
pub(crate) fn close_later(file: File) {
    _ = QUEUE.try_send(file);
}
