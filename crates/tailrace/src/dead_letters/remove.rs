//! `discard` and `export`. A running agent removes the letters from its store, and otherwise the command does.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use tailrace_channel::tools::Stopped;
use tailrace_core::ErrorKind;
use tailrace_core::channel::ChannelContext;
use tailrace_runtime::dead_letters::{self, Draft, Removal};

use super::export::{Export, lock};
use super::store::Store;
use super::view::Report;
use crate::records::Output;

/// How long a command waits for a running agent.
const PATIENCE: Duration = Duration::from_secs(30);

pub fn discard(store: &Store<'_>, output: &mut Output) -> Result<()> {
    let _lock = lock_and_catch_up(store)?;
    let mut taken = Taken::from(store, Removal::Discard, None)?;
    if let Some(draft) = taken.draft.take() {
        draft.submit(&*store.host)?;
    }
    taken.finish("discarded", None, output)
}

/// A command that names no letters may be a slip, so it destroys nothing.
pub fn discard_with_copy(store: &Store<'_>, output: &mut Output) -> Result<()> {
    let time = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ");
    let path = store.node.dead_letters_dir().join(format!("discarded-{time}.jsonl"));
    let fate =
        format!("discarded; since you selected none and gave no --all, a copy is in {}", path.display());
    move_to_file(std::slice::from_ref(store), &path, Removal::Discard, &fate, output)
}

pub fn export(stores: &[Store<'_>], path: &Path, output: &mut Output) -> Result<()> {
    move_to_file(stores, path, Removal::Export, &format!("moved to {}", path.display()), output)
}

pub fn copy(stores: &[Store<'_>], path: &Path, output: &mut Output) -> Result<()> {
    let mut file = Export::create(path)?;
    let mut counts = Vec::new();
    for store in stores {
        let mut count = 0;
        for letters in store.selected()? {
            let letters = letters?;
            file.write(store.channel, &letters)?;
            count += letters.batch.len() as u64;
        }
        counts.push(count);
    }
    if counts.iter().any(|count| *count > 0) {
        file.commit(Vec::new())?;
    }
    for (store, count) in stores.iter().zip(counts) {
        let mut report = Report::default();
        report.add("count", count, format_args!("copied to {}", path.display()));
        report.set("file", path.to_string_lossy());
        report.print(store.channel, output)?;
    }
    Ok(())
}

fn move_to_file(
    stores: &[Store<'_>],
    path: &Path,
    removal: Removal,
    fate: &str,
    output: &mut Output,
) -> Result<()> {
    let _locks = stores.iter().map(lock_and_catch_up).collect::<Result<Vec<_>>>()?;
    let mut file = Export::create(path)?;
    let mut all = Vec::new();
    for store in stores {
        all.push(Taken::from(store, removal, Some(&mut file))?);
    }
    let drafts: Vec<_> =
        all.iter_mut().filter_map(|taken| Some((taken.store, taken.draft.take()?))).collect();
    if !drafts.is_empty() {
        file.commit(drafts)?;
    }
    all.into_iter().try_for_each(|taken| taken.finish(fate, Some(path), output))
}

/// The letters that a command takes from one store.
struct Taken<'a> {
    store: &'a Store<'a>,
    /// The request to remove them, unless there are none.
    draft: Option<Draft>,
    count: u64,
    claimed: u64,
}

impl<'a> Taken<'a> {
    fn from(store: &'a Store<'a>, removal: Removal, mut file: Option<&mut Export>) -> Result<Self> {
        let (mut draft, mut count) = (Draft::new(&store.requests)?, 0);
        let claimed = store.take_unclaimed(|letters| {
            if let Some(file) = &mut file {
                file.write(store.channel, &letters)?;
            }
            count += letters.batch.len() as u64;
            Ok(draft.remove(&letters, removal)?)
        })?;
        Ok(Self { store, draft: (count > 0).then_some(draft), count, claimed })
    }

    /// Follows the request: sees that it is carried out, and reports.
    fn finish(self, fate: &str, file: Option<&Path>, output: &mut Output) -> Result<()> {
        let is_done = self.count == 0 || see_to_removals(self.store)?;
        let mut report = Report::default();
        let later = if is_done { "" } else { "; the store holds them until the agent removes them" };
        report.add("count", self.count, format_args!("{fate}{later}"));
        report.add_claimed(self.claimed);
        report.set("removed", is_done);
        if let Some(file) = file {
            report.set("file", file.to_string_lossy());
        }
        report.print(self.store.channel, output)
    }
}

/// Takes the lock, and finishes what an interrupted command has begun.
fn lock_and_catch_up(store: &Store<'_>) -> Result<File> {
    let lock = lock(store)?;
    see_to_removals(store)?;
    Ok(lock)
}

/// Has every request for a removal carried out. Returns false if that is left to the agent.
fn see_to_removals(store: &Store<'_>) -> Result<bool> {
    let deadline = Instant::now() + PATIENCE;
    while store.requests.has_removals()? {
        // A running agent may not have opened its store yet, so it is the channel's lock that tells.
        let found = Stopped::find(store.node.dirs(), store.node.plan.kind);
        let is_running = found.is_err_and(|error| error.kind() == ErrorKind::FolderInUse);
        if !is_running {
            // The agent's user could not write to files that root makes.
            if rustix::process::geteuid().is_root() && store.node.dead_letters_dir().metadata()?.uid() != 0 {
                return Ok(false);
            }
            match remove_requested(store) {
                // An agent has just started.
                Err(error) if error.kind() == ErrorKind::FolderInUse => {}
                outcome => return Ok(outcome.map(|()| true)?),
            }
        }
        if Instant::now() >= deadline {
            return Ok(false);
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    Ok(true)
}

fn remove_requested(store: &Store<'_>) -> tailrace_core::Result<()> {
    let (name, default_dir) = (store.channel.to_owned(), store.node.default_dir.clone());
    let opened =
        dead_letters::Store::new(store.node, ChannelContext { name, default_dir, host: store.host.clone() });
    opened.remove_requested()?;
    opened.close()
}
