//! Hints from inotify. They make the source quick; the polling behind them makes it right.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use inotify::{EventMask, Inotify, WatchDescriptor, WatchMask};
use rustix::event::{PollFd, PollFlags, Timespec};

use crate::shown;

/// The pause after a wake-up, so that a writer of single lines does not cause a put for each.
const GATHER: Duration = Duration::from_millis(5);

/// Something that may have happened.
pub enum Hint {
    Written(PathBuf),
    /// A file or folder came, went or was renamed.
    Rearranged,
}

pub struct Watcher {
    inotify: Option<Inotify>,
    folders: HashMap<WatchDescriptor, PathBuf>,
    has_warned: bool,
}

impl Watcher {
    /// A watcher that gives no hints.
    pub fn disabled() -> Self {
        Self { inotify: None, folders: HashMap::new(), has_warned: false }
    }

    pub fn new() -> Self {
        let inotify = Inotify::init().inspect_err(|cause| {
            tracing::warn!(
                "cannot use inotify: {cause}; files are polled, which is slower; raise fs.inotify.max_user_instances"
            );
        });
        Self { inotify: inotify.ok(), ..Self::disabled() }
    }

    pub fn watch(&mut self, folder: &Path) {
        let Some(inotify) = &self.inotify else { return };
        let mask = WatchMask::MODIFY
            | WatchMask::CREATE
            | WatchMask::DELETE
            | WatchMask::MOVE
            | WatchMask::MOVE_SELF;
        match inotify.watches().add(folder, mask | WatchMask::ONLYDIR) {
            Ok(watch) => drop(self.folders.insert(watch, folder.to_owned())),
            Err(cause) if cause.kind() == io::ErrorKind::StorageFull && !self.has_warned => {
                self.has_warned = true;
                let folder = shown(folder);
                tracing::warn!(
                    "cannot watch {folder}; it is polled, which is slower; raise fs.inotify.max_user_watches"
                );
            }
            // Listing the folder meets the same error, and reports it.
            Err(_) => {}
        }
    }

    pub fn keep_only(&mut self, is_wanted: impl Fn(&Path) -> bool) {
        let Some(inotify) = &self.inotify else { return };
        for (watch, _) in self.folders.extract_if(|_, folder| !is_wanted(folder)) {
            // This fails if the folder is gone, which has ended the watch already.
            inotify.watches().remove(watch).ok();
        }
    }

    /// Sleeps until there are hints, or for `longest`.
    pub fn wait(&self, longest: Duration) {
        let (Some(inotify), Ok(timeout)) =
            (&self.inotify, Timespec::try_from(longest.saturating_sub(GATHER)))
        else {
            return std::thread::sleep(longest);
        };
        // However the wait ends, the caller looks at everything that is due.
        rustix::event::poll(&mut [PollFd::new(inotify, PollFlags::IN)], Some(&timeout)).ok();
        std::thread::sleep(GATHER.min(longest));
    }

    /// The hints since the last call, up to a limit that keeps a flood of them from stalling reads.
    pub fn hints(&mut self) -> Vec<Hint> {
        let (mut hints, mut buffer) = (Vec::new(), [0; 16 << 10]);
        let Some(inotify) = &mut self.inotify else { return hints };
        for _ in 0..64 {
            let Ok(events) = inotify.read_events(&mut buffer) else { break };
            for event in events {
                hints.push(match (self.folders.get(&event.wd), event.name) {
                    (Some(folder), Some(name)) if event.mask == EventMask::MODIFY => {
                        Hint::Written(folder.join(name))
                    }
                    _ => Hint::Rearranged,
                });
            }
        }
        hints
    }
}
