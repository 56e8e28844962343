//! Hints from inotify. They make the source quick; the polling behind them makes it right.
//!
//! The source is not polled while its channel is full, and a scan or a large archive can keep it busy. So a
//! thread reads the notifications as they come, and has the [`Holder`] open the files that they name. The source
//! reads them too before each step, which is all that happens where nobody ever waits, as in a simulation.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use inotify::{Event, EventMask, Inotify, WatchDescriptor, WatchMask};
use parking_lot::{Condvar, Mutex};
use rustix::event::{EventfdFlags, PollFd, PollFlags};

use super::config::Config;
use super::hold::{Holder, Interest, Known, Opened, Seen};
use crate::shown;

/// The pause after a wake-up, so that a writer of single lines does not cause a put for each.
const GATHER: Duration = Duration::from_millis(5);
/// The most folders that are watched because they appeared since the last scan.
const NEW_FOLDERS_MAX: usize = 1024;

/// The default one gives no hints.
#[derive(Default)]
pub struct Watcher {
    /// `None` without inotify.
    shared: Option<Arc<Shared>>,
    thread: Thread,
}

#[derive(Default)]
enum Thread {
    #[default]
    NotStarted,
    /// With the descriptor that stops it when it is written to.
    Running(JoinHandle<()>, OwnedFd),
    Failed,
}

struct Shared {
    notices: Mutex<Notices>,
    arrived: Condvar,
}

/// What has happened since the source last asked.
struct Notices {
    config: Arc<Config>,
    inotify: Inotify,
    folders: HashMap<WatchDescriptor, (PathBuf, Interest)>,
    new_folders: usize,
    has_warned: bool,
    written: HashSet<PathBuf>,
    /// Whether a file or folder came, went or was renamed.
    is_rearranged: bool,
    /// Whether that may concern a folder which only a search lists.
    needs_search: bool,
    holder: Holder,
}

impl Watcher {
    pub fn new(config: Arc<Config>) -> Self {
        let inotify = match Inotify::init() {
            Ok(inotify) => inotify,
            Err(cause) => {
                tracing::warn!(
                    "cannot use inotify: {cause}; files are polled, which is slower; raise fs.inotify.max_user_instances"
                );
                return Self::default();
            }
        };
        let notices = Notices {
            holder: Holder::new(config.clone()),
            config,
            inotify,
            folders: HashMap::new(),
            new_folders: 0,
            has_warned: false,
            written: HashSet::new(),
            is_rearranged: false,
            needs_search: false,
        };
        let shared = Shared { notices: Mutex::new(notices), arrived: Condvar::new() };
        Self { shared: Some(Arc::new(shared)), thread: Thread::NotStarted }
    }

    pub fn watch(&self, folder: &Path, interest: Interest) {
        if let Some(shared) = &self.shared {
            shared.notices.lock().watch(folder, interest);
        }
    }

    pub fn keep_only(&self, is_wanted: impl Fn(&Path, Interest) -> bool) {
        self.with_notices(|notices| {
            let unwanted = notices.folders.extract_if(|_, (folder, interest)| !is_wanted(folder, *interest));
            for (watch, _) in unwanted {
                // This fails if the folder is gone, which has ended the watch already.
                notices.inotify.watches().remove(watch).ok();
            }
        });
    }

    /// Sleeps until there are hints, or for `longest`.
    pub fn wait(&mut self, longest: Duration) {
        if longest.is_zero() {
            return;
        }
        let Some(shared) = &self.shared else { return std::thread::sleep(longest) };
        let mut notices = shared.notices.lock();
        if !notices.has_hints() {
            shared.arrived.wait_for(&mut notices, longest);
        }
    }

    /// From now on, files are held also while the source does something else.
    pub fn start_thread(&mut self) {
        let (Thread::NotStarted, Some(shared)) = (&self.thread, &self.shared) else { return };
        self.thread = spawn(shared.clone()).unwrap_or_else(|cause| {
            tracing::warn!("cannot start a thread: {cause}; files are not watched while the channel is full");
            Thread::Failed
        });
    }

    /// Calls `on_write` for each file that was written, and returns whether a scan is needed. If the file is held
    /// for that reason alone, `on_write` is given it, and may name the descriptor that is kept in its place.
    pub fn take_hints(&self, mut on_write: impl FnMut(&Path, Option<&Opened>) -> Option<Arc<File>>) -> bool {
        self.with_notices(|notices| {
            for path in std::mem::take(&mut notices.written) {
                notices.holder.offer(&path, |held| on_write(&path, held));
            }
            std::mem::take(&mut notices.is_rearranged)
        })
    }

    /// Hands a scan all that was seen since the last one, and says whether it must search the subfolders.
    pub fn begin_scan(&self) -> (Seen, bool) {
        self.with_notices(|notices| {
            notices.new_folders = 0;
            (notices.holder.take(), std::mem::take(&mut notices.needs_search))
        })
    }

    pub fn end_scan(&self, known: impl FnOnce() -> Known) {
        if self.shared.is_some() {
            let known = known();
            self.with_notices(|notices| notices.holder.learn(known));
        }
    }

    /// The size of the held files that came and went since the last scan.
    pub fn bytes_of_removed_files(&self) -> u64 {
        self.with_notices(|notices| notices.holder.removed_bytes)
    }

    /// Runs `with` once every notification so far has been read.
    fn with_notices<T: Default>(&self, with: impl FnOnce(&mut Notices) -> T) -> T {
        let Some(shared) = &self.shared else { return T::default() };
        let mut notices = shared.notices.lock();
        notices.read();
        with(&mut notices)
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        if let Thread::Running(handle, stop) = std::mem::replace(&mut self.thread, Thread::Failed)
            && rustix::io::write(&stop, &1_u64.to_ne_bytes()).is_ok()
        {
            handle.join().ok();
        }
    }
}

fn spawn(shared: Arc<Shared>) -> io::Result<Thread> {
    let inotify = shared.notices.lock().inotify.as_fd().try_clone_to_owned()?;
    let stop = rustix::event::eventfd(0, EventfdFlags::CLOEXEC)?;
    let (stopped, span) = (stop.try_clone()?, tracing::Span::current());
    let run = move || {
        let _span = span.entered();
        loop {
            let mut ready = [PollFd::new(&inotify, PollFlags::IN), PollFd::new(&stopped, PollFlags::IN)];
            // If a signal ends the wait, there is just nothing to read.
            rustix::event::poll(&mut ready, None).ok();
            if !ready[1].revents().is_empty() {
                return;
            }
            let mut notices = shared.notices.lock();
            notices.read();
            if notices.has_hints() {
                shared.arrived.notify_one();
            }
            drop(notices);
            std::thread::sleep(GATHER);
        }
    };
    Ok(Thread::Running(std::thread::Builder::new().name("taildir-watch".into()).spawn(run)?, stop))
}

impl Notices {
    fn has_hints(&self) -> bool {
        self.is_rearranged || !self.written.is_empty()
    }

    fn watch(&mut self, folder: &Path, interest: Interest) {
        let mut mask = WatchMask::CREATE | WatchMask::DELETE | WatchMask::MOVE | WatchMask::MOVE_SELF;
        mask.set(WatchMask::MODIFY, interest == Interest::Logs);
        match self.inotify.watches().add(folder, mask | WatchMask::ONLYDIR) {
            Ok(watch) => drop(self.folders.insert(watch, (folder.to_owned(), interest))),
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

    /// Reads the notifications, up to a limit that keeps a flood of them from stalling the source.
    fn read(&mut self) {
        let mut buffer = [0; 16 << 10];
        for _ in 0..64 {
            let Ok(events) = self.inotify.read_events(&mut buffer) else { break };
            for event in events {
                self.note(&event);
            }
        }
        // Only now do the names that the notifications ended with lead to their files.
        self.is_rearranged |= self.holder.open_files();
    }

    fn note(&mut self, event: &Event<&std::ffi::OsStr>) {
        let (Some((folder, interest)), Some(name)) = (self.folders.get(&event.wd), event.name) else {
            // A folder itself has moved or gone, or the kernel has dropped notifications.
            self.is_rearranged = true;
            self.needs_search |= event.mask.contains(EventMask::Q_OVERFLOW);
            return;
        };
        let (path, interest, mask) = (folder.join(name), *interest, event.mask);
        if mask.contains(EventMask::MODIFY) {
            self.holder.written(&path);
            self.written.insert(path);
            return;
        }
        let is_folder = mask.contains(EventMask::ISDIR);
        let has_arrived = mask.intersects(EventMask::CREATE | EventMask::MOVED_TO);
        let matters = if is_folder {
            if has_arrived {
                self.enter(&path);
            }
            true
        } else if mask.contains(EventMask::CREATE) {
            self.holder.created(&path, interest)
        } else if mask.contains(EventMask::MOVED_FROM) {
            self.holder.moved_from(&path, event.cookie)
        } else if mask.contains(EventMask::MOVED_TO) {
            self.holder.moved_to(&path, event.cookie, interest)
        } else {
            self.holder.deleted(&path)
        };
        if matters && has_arrived && interest == Interest::Logs {
            self.follow_link(&path);
        }
        self.is_rearranged |= matters || interest == Interest::Logs;
        self.needs_search |= is_folder || (matters && interest == Interest::Rotations);
    }

    /// Watches the folder that a new link leads to, where its log is rotated.
    fn follow_link(&mut self, path: &Path) {
        if let Some(target) = self.holder.follow_link(path)
            && let Some(folder) = target.parent()
        {
            self.watch(folder, Interest::Logs);
            self.holder.found(&target, Interest::Logs);
        }
    }

    /// Watches a new folder, which may be gone again before the next scan.
    fn enter(&mut self, folder: &Path) {
        if self.new_folders == NEW_FOLDERS_MAX {
            return;
        }
        self.new_folders += 1;
        let has_logs = self.config.groups.iter().any(|group| group.pattern.may_lead_through(folder));
        let interest = if has_logs { Interest::Logs } else { Interest::Rotations };
        self.watch(folder, interest);
        // What was put there before the watch began gives no notification.
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                self.enter(&entry.path());
            } else {
                self.holder.found(&entry.path(), interest);
            }
        }
    }
}
