//! The exclusive lock that every Iceberg writer takes on a table before it compares and alters.
//!
//! A lock outlives its process, and a metastore may run nothing that would ever expire it. So each of
//! ours names its owner, and whoever waits behind one that is abandoned removes it. Other programs'
//! locks are never touched.

use std::collections::BTreeSet;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tailrace_core::{ErrorKind, Host, RealHost, Result, printable};
use tailrace_metastore::{Client, Struct, Value};

const OWNER: &str = "Tailrace";
const EXCLUSIVE: i32 = 3;
const TABLE_LEVEL: i32 = 2;
const ACQUIRED: i64 = 1;
const WAITING: i64 = 2;

/// How long a commit waits for its turn.
const PATIENCE: Duration = Duration::from_secs(60);
/// Time for the metastore to finish a change that the owner of an abandoned lock had already sent.
const GRACE: Duration = Duration::from_secs(5);
/// Hive's own default for giving a lock up, which is all there is to go by for another machine's.
const SILENCE_MS: i64 = 300_000;

/// The locks that this process is waiting for or using.
static IN_USE: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// Names the set of processes among which ours can tell by a number whether one is alive.
static MACHINE: LazyLock<String> = LazyLock::new(|| {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok();
    match boot.zip(std::fs::read_link("/proc/self/ns/pid").ok()) {
        Some((boot, namespace)) => format!("{}{}/{}", boot.trim(), namespace.display(), user_id()),
        None => uuid::Uuid::new_v4().simple().to_string(),
    }
});

/// Dropping it without [`release`](Self::release) abandons it, which holds others off for a while.
pub(super) struct Lock<'a> {
    client: &'a Client,
    id: i64,
    owner: String,
}

impl<'a> Lock<'a> {
    pub fn acquire(client: &'a Client, database: &str, table: &str) -> Result<Self> {
        let owner = format!("{OWNER} {} {} {}", *MACHINE, std::process::id(), uuid::Uuid::new_v4().simple());
        IN_USE.lock().insert(owner.clone());
        let mut lock = Self { client, id: 0, owner };
        let component =
            Struct::new().with(1, EXCLUSIVE).with(2, TABLE_LEVEL).with(3, database).with(4, table);
        let request =
            Struct::new().with(1, vec![component]).with(3, "tailrace").with(4, RealHost::default().name());
        let reply = client.call("lock", Struct::new().with(1, request.with(5, &*lock.owner)))?;
        lock.id = reply.child(0).and_then(|response| response.number(1)).unwrap_or_default();
        match lock.wait(reply, database, table) {
            Ok(()) => Ok(lock),
            Err(cause) => {
                lock.release();
                Err(cause)
            }
        }
    }

    /// Fails if the lock is no longer ours.
    pub fn confirm(&self) -> Result<()> {
        self.client.call("heartbeat", by_id(self.id)).map(drop)
    }

    pub fn release(self) {
        if let Err(cause) = self.client.call("unlock", by_id(self.id)) {
            tracing::warn!("a lock stays until the next commit removes it: {cause}");
        }
    }

    fn wait(&self, mut reply: Struct, database: &str, table: &str) -> Result<()> {
        let (start, mut suspects) = (Instant::now(), Vec::new());
        loop {
            match reply.child(0).and_then(|response| response.number(2)) {
                Some(ACQUIRED) => return Ok(()),
                Some(WAITING) => {}
                _ => {
                    return Err(ErrorKind::Server
                        .retry(format!("the Hive Metastore refused to lock {database}.{table}")));
                }
            }
            std::thread::sleep(
                (start.elapsed() / 4).clamp(Duration::from_millis(20), Duration::from_millis(500)),
            );
            if start.elapsed() > Duration::from_millis(500) {
                let holder = self.remove_abandoned(database, table, &mut suspects)?;
                if start.elapsed() > PATIENCE {
                    return Err(ErrorKind::Conflict.retry(format!(
                        "{database}.{table} has been locked for {} s by {holder}; SHOW LOCKS in Hive says more",
                        PATIENCE.as_secs()
                    )));
                }
            }
            reply = self.client.call("check_lock", by_id(self.id))?;
        }
    }

    /// Removes the locks ahead of ours that have been abandoned for long enough, and describes the first.
    fn remove_abandoned(
        &self,
        database: &str,
        table: &str,
        suspects: &mut Vec<(i64, Instant)>,
    ) -> Result<String> {
        let request = Struct::new().with(1, database).with(2, table);
        let reply = self.client.call("show_locks", Struct::new().with(1, request))?;
        let locks =
            reply.child(0).map_or(&[][..], |response| response.items(1)).iter().filter_map(Value::as_struct);
        // Waiting renews our lock, so the newest heartbeat is the server's time.
        let now_ms = locks.clone().filter_map(|lock| lock.number(8)).max().unwrap_or_default();
        let ahead = locks.filter_map(|lock| Some((lock.number(1).filter(|id| *id < self.id)?, lock)));
        for (id, lock) in ahead.clone() {
            let silence_ms = lock.number(8).map_or(0, |heartbeat| now_ms - heartbeat);
            if !is_abandoned(lock.text(13).unwrap_or_default(), silence_ms) {
                continue;
            }
            match suspects.iter().find(|(suspect, _)| *suspect == id) {
                None => suspects.push((id, Instant::now())),
                Some((_, since)) if since.elapsed() < GRACE => {}
                Some(_) => {
                    tracing::warn!("removing lock {id} on {database}.{table}, which an agent left behind");
                    // Its first exception says that someone else has removed it.
                    self.client.call_unless(1, "unlock", by_id(id))?;
                }
            }
        }
        let describe = |(id, lock): (i64, &Struct)| {
            let [user, host] = [10, 11].map(|field| lock.text(field).unwrap_or("?"));
            printable(format!("lock {id} of {user} on {host}"))
        };
        Ok(ahead.min_by_key(|(id, _)| *id).map_or("another writer".to_owned(), describe))
    }
}

impl Drop for Lock<'_> {
    fn drop(&mut self) {
        IN_USE.lock().remove(&self.owner);
    }
}

fn by_id(id: i64) -> Struct {
    Struct::new().with(1, Struct::new().with(1, id))
}

/// Another user's processes may be hidden, so the user is part of [`MACHINE`].
fn user_id() -> u32 {
    std::fs::metadata("/proc/self").map_or(0, |metadata| std::os::unix::fs::MetadataExt::uid(&metadata))
}

fn is_abandoned(owner: &str, silence_ms: i64) -> bool {
    let [OWNER, machine, process, _] = owner.split(' ').collect::<Vec<_>>()[..] else { return false };
    match process.parse::<u32>() {
        Ok(id) if machine == *MACHINE && id == std::process::id() => !IN_USE.lock().contains(owner),
        Ok(id) if machine == *MACHINE && matches!(std::fs::exists(format!("/proc/{id}")), Ok(false)) => true,
        _ => silence_ms > SILENCE_MS,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gives_up_only_on_our_own_dead_or_silent_locks() {
        let owner = |machine: &str, process: u32| format!("{OWNER} {machine} {process} x");
        let (ours, parent) = (owner(&MACHINE, std::process::id()), std::os::unix::process::parent_id());
        assert!(is_abandoned(&owner(&MACHINE, u32::MAX), 0));
        assert!(!is_abandoned(&owner(&MACHINE, parent.max(1)), SILENCE_MS));
        assert!(!is_abandoned(&owner("elsewhere", u32::MAX), SILENCE_MS));
        assert!(is_abandoned(&owner("elsewhere", 1), SILENCE_MS + 1));
        assert!(!is_abandoned("Iceberg-1234", i64::MAX));
        assert!(is_abandoned(&ours, 0));
        IN_USE.lock().insert(ours.clone());
        assert!(!is_abandoned(&ours, i64::MAX));
    }
}
