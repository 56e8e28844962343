//! Publishing a snapshot, and finding out later whether that happened.
//!
//! Before its intent, a checkpoint gets a *ticket*: a file in the sink's own folder of the table. To commit,
//! the snapshot's text replaces the ticket, which is then renamed to `snapshot-N` unless that exists. So the
//! ticket disappears in the very step that commits, and that stays true after the snapshot has expired.
//!
//! Paimon's own writers look for `snapshot-N` and then rename over it. They do so from a temporary file that
//! is there before they look, so once no such file is left, nothing can replace our snapshot any more.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::Deserialize;
use tailrace_disk::{Disk, OsDisk, create_dir_all};

use crate::durable;

/// How long a rival's temporary snapshot may stay before it counts as left by a crash.
const RIVAL_PATIENCE: Duration = Duration::from_secs(2);

/// One sink's view of a table's snapshots.
#[derive(Debug, Clone)]
pub struct History {
    snapshots: PathBuf,
    /// The sink's own folder in the table.
    pub tickets: PathBuf,
    /// The name under which the sink commits.
    pub user: String,
}

/// Where a checkpoint stands.
#[derive(Debug, PartialEq, Eq)]
pub enum Standing {
    Committed,
    Pending,
    /// Its snapshots have expired and the sink's folder is gone.
    Unknown,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Signature {
    commit_user: String,
    commit_identifier: i64,
}

impl History {
    pub fn new(root: &Path, user: String) -> Self {
        Self { snapshots: root.join("snapshot"), tickets: root.join("tailrace").join(&user), user }
    }

    /// The newest snapshot's id, or 0.
    pub fn latest(&self) -> io::Result<u64> {
        Ok(self.ids()?.into_iter().max().unwrap_or(0))
    }

    pub fn issue_ticket(&self, number: u64) -> io::Result<()> {
        if !fs::exists(&self.tickets)? {
            create_dir_all(&OsDisk, &self.tickets)?;
        }
        durable::write(&self.ticket(number), b"")?;
        OsDisk.sync_dir(&self.tickets)
    }

    /// Call this only while no intent is open.
    pub fn remove_tickets(&self) -> io::Result<()> {
        durable::list(&self.tickets)?.iter().try_for_each(|name| OsDisk.remove(&self.tickets.join(name)))
    }

    /// Where a checkpoint stands that was prepared when `base` was the newest snapshot.
    pub fn standing(&self, number: u64, base: u64) -> io::Result<Standing> {
        let later: Vec<_> = self.ids()?.into_iter().filter(|id| *id > base).collect();
        let mut unseen = later.iter().max().map_or(0, |latest| latest - base);
        for id in later {
            let Some(text) = durable::read(&self.snapshot(id))? else { continue };
            let Signature { commit_user, commit_identifier } = serde_json::from_slice(&text)?;
            if commit_user == self.user && commit_identifier == number as i64 {
                // The process that published it may have died before its sync.
                return OsDisk.sync_dir(&self.snapshots).map(|()| Standing::Committed);
            }
            unseen -= 1;
        }
        if unseen == 0 || fs::exists(self.ticket(number))? {
            return Ok(Standing::Pending);
        }
        // Some snapshots have expired unseen, and only a commit takes a ticket out of its folder.
        Ok(if fs::exists(&self.tickets)? { Standing::Committed } else { Standing::Unknown })
    }

    /// Makes sure that a pending checkpoint has its ticket.
    pub fn renew_ticket(&self, number: u64) -> io::Result<()> {
        if fs::exists(self.ticket(number))? { Ok(()) } else { self.issue_ticket(number) }
    }

    /// Where the next snapshot's text is written. The library's own choice, `snapshot-N.tmp-ID`, fails Java
    /// readers that take all after `snapshot-` for a number, and a crash would leave it there.
    pub fn draft(&self) -> PathBuf {
        self.tickets.join("draft")
    }

    /// Turns the synced [`Self::draft`] into the snapshot `target`. If another writer takes that place, this
    /// fails and the ticket remains.
    pub fn publish(&self, number: u64, target: &Path) -> io::Result<()> {
        let (ticket, text) = (self.ticket(number), fs::read(self.draft())?);
        if !fs::exists(&ticket)? {
            return Err(io::Error::other("the checkpoint's ticket is gone"));
        }
        fs::rename(self.draft(), &ticket)?;
        if !fs::exists(&self.snapshots)? {
            create_dir_all(&OsDisk, &self.snapshots)?;
        }
        let id = self.latest()? + 1;
        // An id that has been taken and has expired since would be free, and nobody would read it.
        if target != self.snapshot(id) {
            return Err(ErrorKind::AlreadyExists.into());
        }
        self.outwait_rivals(id, |_| Ok(()))?;
        durable::rename_new(&ticket, target)?;
        self.outwait_rivals(id, |draft| OsDisk.remove(draft))?;
        if durable::read(target)?.is_some_and(|found| found != text) {
            self.issue_ticket(number)?;
            return Err(ErrorKind::AlreadyExists.into());
        }
        OsDisk.sync_dir(&self.snapshots)?;
        OsDisk.sync_dir(&self.tickets)?;
        // Readers list the folder if this hint is old or missing.
        let hint = self.tickets.join("LATEST");
        _ = fs::write(&hint, id.to_string()).and_then(|()| fs::rename(&hint, self.snapshots.join("LATEST")));
        Ok(())
    }

    /// Waits until no writer is about to publish `id`, and hands the files that stay to `abandoned`.
    fn outwait_rivals(&self, id: u64, abandoned: impl Fn(&Path) -> io::Result<()>) -> io::Result<()> {
        let (prefix, started) = (format!("snapshot-{id}."), Instant::now());
        let names = durable::list(&self.snapshots)?;
        let is_draft =
            |name: &&String| name.trim_start_matches('.').starts_with(&prefix) && name.contains(".tmp");
        for draft in names.iter().filter(is_draft).map(|name| self.snapshots.join(name)) {
            while fs::exists(&draft)? {
                if started.elapsed() >= RIVAL_PATIENCE {
                    abandoned(&draft)?;
                    break;
                }
                std::thread::sleep(Duration::from_millis(2));
            }
        }
        Ok(())
    }

    fn ids(&self) -> io::Result<Vec<u64>> {
        let names = durable::list(&self.snapshots)?;
        Ok(names.iter().filter_map(|name| name.strip_prefix("snapshot-")?.parse().ok()).collect())
    }

    fn snapshot(&self, id: u64) -> PathBuf {
        self.snapshots.join(format!("snapshot-{id}"))
    }

    fn ticket(&self, number: u64) -> PathBuf {
        self.tickets.join(format!("pending-{number}"))
    }
}

#[cfg(test)]
mod tests {
    use tailrace_testkit::{Result, Scratch, wait_for};

    use super::*;

    #[test]
    fn a_snapshot_that_a_slow_rival_overwrites_is_not_a_commit() -> Result<()> {
        let table = Scratch::new()?;
        let history = History::new(table.root(), "us".into());
        table.write(history.draft(), r#"{"commitUser":"us","commitIdentifier":7}"#)?;
        let theirs =
            table.write("snapshot/.snapshot-1.x.tmp", r#"{"commitUser":"them","commitIdentifier":7}"#)?;
        let target = history.snapshot(1);
        history.issue_ticket(7)?;
        std::thread::scope(|scope| {
            let publishing = scope.spawn(|| history.publish(7, &target));
            wait_for("our snapshot", || target.exists())?;
            fs::rename(theirs, &target)?;
            assert_eq!(publishing.join().unwrap().unwrap_err().kind(), ErrorKind::AlreadyExists);
            assert!(history.ticket(7).exists());
            assert_eq!(history.standing(7, 0)?, Standing::Pending);
            Ok(())
        })
    }

    #[test]
    fn the_place_of_an_expired_snapshot_is_not_free() -> Result<()> {
        let table = Scratch::new()?;
        let history = History::new(table.root(), "us".into());
        table.write("snapshot/snapshot-3", "{}")?;
        history.issue_ticket(7)?;
        table.write(history.draft(), "{}")?;
        assert_eq!(history.publish(7, &history.snapshot(2)).unwrap_err().kind(), ErrorKind::AlreadyExists);
        assert!(!history.snapshot(2).exists());
        Ok(())
    }
}
