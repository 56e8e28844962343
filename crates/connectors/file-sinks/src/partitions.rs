//! Registering folders as partitions in the Hive Metastore.
//!
//! The checkpoint that publishes a file also puts its folder on record, and the record goes once the metastore
//! has the partition. So a crash in between is made good, and a metastore that is down holds up no event.

use std::collections::BTreeMap;
use std::time::Duration;

use tailrace_core::sink::{Changes, Recorder};
use tailrace_core::{ErrorKind, Result, Tally, counted, printable};
use tailrace_metastore::{Client, Column, Registered, Table, folders, parse_uris};

use crate::records::{HiveTable, PARTITION_KEY};
use crate::task::{Runner, Task};

/// The pause after a failure doubles between these two.
const PAUSE_MIN: Duration = Duration::from_secs(1);
const PAUSE_MAX: Duration = Duration::from_secs(60);

/// How a sink calls a metastore.
#[derive(Debug, Clone, Default)]
pub(crate) struct Metastore {
    /// Those that the keys name. They also stand for any on record, which may have moved since.
    pub uris: Option<String>,
    pub timeout: Duration,
    pub user: Option<String>,
}

impl Metastore {
    pub const TIMEOUT_MILLIS: u64 = 30_000;

    /// A client, and the table if there is one.
    pub fn load(&self, table: &HiveTable) -> Result<(Client, Option<Table>)> {
        let servers = parse_uris(self.uris.as_ref().unwrap_or(&table.uris));
        let servers =
            servers.map_err(|why| ErrorKind::Damage.fatal(format!("of the stored metastore, {why}")))?;
        let client = Client::new(servers, self.timeout, self.user.clone());
        let found = Table::load(&client, &table.database, &table.name)?;
        Ok((client, found))
    }
}

/// The table of each folder, by the folder's URI.
type Folders = BTreeMap<String, HiveTable>;

pub(crate) struct Partitions {
    metastore: Metastore,
    runner: Runner,
    tally: Tally,
    pending: Folders,
    attempt: Option<Task<Attempt>>,
    pause: Duration,
    next_attempt: Duration,
}

#[derive(Default)]
struct Attempt {
    /// The folders that can leave the record.
    settled: Vec<String>,
    has_failed: bool,
}

impl Partitions {
    pub fn new(metastore: Metastore, runner: Runner, tally: Tally) -> Self {
        let (pause, next_attempt) = (PAUSE_MIN, Duration::ZERO);
        Self { metastore, runner, tally, pending: Folders::new(), attempt: None, pause, next_attempt }
    }

    /// Takes a folder that is on record, or will be before the next call.
    pub fn add(&mut self, folder: String, table: HiveTable) {
        self.pending.insert(folder, table);
    }

    /// Keeps the work going. It never waits for the metastore.
    pub fn tend(&mut self, now: Duration, recorder: &mut dyn Recorder) -> Result<()> {
        if self.attempt.is_none() && !self.pending.is_empty() && now >= self.next_attempt {
            let (metastore, pending, tally) =
                (self.metastore.clone(), self.pending.clone(), self.tally.clone());
            self.attempt =
                Some(self.runner.start("metastore", move || attempt(&metastore, &pending, &tally))?);
        }
        if let Some(task) = self.attempt.take_if(|task| task.is_done()) {
            let Attempt { settled, has_failed } = task.wait()?;
            if has_failed {
                (self.next_attempt, self.pause) = (now + self.pause, (self.pause * 2).min(PAUSE_MAX));
            } else {
                self.pause = PAUSE_MIN;
            }
            recorder.record(self.forget(settled))?;
        }
        Ok(())
    }

    /// Makes a last attempt, and returns the changes for the last checkpoint. What fails stays on record.
    pub fn finish(&mut self) -> Changes {
        self.attempt = None;
        let Attempt { settled, .. } = attempt(&self.metastore, &self.pending, &self.tally);
        self.forget(settled)
    }

    fn forget(&mut self, folders: Vec<String>) -> Changes {
        let mut changes = Changes::new();
        for folder in folders {
            self.pending.remove(&folder);
            changes.insert(format!("{PARTITION_KEY}{folder}"), None);
        }
        changes
    }
}

fn attempt(metastore: &Metastore, pending: &Folders, tally: &Tally) -> Attempt {
    let mut by_table = BTreeMap::<&HiveTable, Vec<&str>>::new();
    for (folder, table) in pending {
        by_table.entry(table).or_default().push(folder);
    }
    let mut attempt = Attempt::default();
    for (table, folders) in by_table {
        if let Err(error) = register(metastore, table, &folders, tally, &mut attempt.settled) {
            attempt.has_failed = true;
            tracing::error!(
                kind = error.kind().field(),
                "cannot register {} as partitions of {table}: {error}; the files are safe, and the sink tries again",
                counted(pending.len() - attempt.settled.len(), "folder")
            );
        }
    }
    attempt
}

/// Adds to `settled` the folders that need no further attempt.
fn register(
    metastore: &Metastore,
    name: &HiveTable,
    folders: &[&str],
    tally: &Tally,
    settled: &mut Vec<String>,
) -> Result<()> {
    let (client, table) = metastore.load(name)?;
    let mut outcome = Ok(());
    for folder in folders {
        let shown = printable(folder);
        match table.as_ref().and_then(|table| Some((table, values(folder, &table.partition_keys)?))) {
            None => {
                tracing::warn!("{shown} is not registered: {name} is gone, or has other partition columns")
            }
            Some((_, values)) if values.is_empty() => {}
            Some((table, values)) => match table.register(&client, &values, folder) {
                Ok(Registered::Added) => tally.add_figure("partitions_added", 1),
                Ok(Registered::Existed(Some(other))) if path_of(&other) != path_of(folder) => {
                    tracing::error!(
                        kind = ErrorKind::Configuration.field(),
                        "queries of {name} do not see the files in {shown}, because that partition is in {}; move the \
                     files there, or change the partition's location",
                        printable(other)
                    )
                }
                Ok(Registered::Existed(_)) => {}
                // A partition that the metastore refuses must not keep the others out.
                Err(error) if error.kind() == ErrorKind::Server => {
                    outcome = Err(error);
                    continue;
                }
                Err(error) => return Err(error),
            },
        }
        settled.push((*folder).to_owned());
    }
    outcome
}

/// The value of each of `keys`, if the last folders of `path` state just those.
pub(crate) fn values(path: &str, keys: &[Column]) -> Option<Vec<String>> {
    let last = path.rsplit('/').filter(|folder| !folder.is_empty()).take(keys.len());
    let stated: Vec<_> = last.filter_map(folders::parse).collect();
    let value = |key: &Column| stated.iter().find(|(column, _)| column.eq_ignore_ascii_case(&key.name));
    keys.iter().map(|key| Some(value(key)?.1.clone())).collect()
}

/// A folder's URI without its scheme and host, which have many spellings.
pub(crate) fn path_of(uri: &str) -> &str {
    let rest = uri.split_once(":/").map_or(uri, |(_, rest)| rest);
    let path = rest.strip_prefix('/').filter(|_| rest.len() < uri.len());
    path.map_or(rest, |host_and_path| host_and_path.split_once('/').unwrap_or_default().1).trim_matches('/')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_come_from_the_last_folders_in_the_tables_order() {
        let keys = ["dt", "app"].map(|name| Column { name: name.into(), kind: "string".into() });
        assert_eq!(values("hdfs://nn/a=1/t/APP=x%2Fy/dt=5/", &keys).unwrap(), ["5", "x/y"]);
        assert_eq!(values("hdfs://nn/t/app=x/dt=5/07", &keys), None);
    }

    #[test]
    fn a_folder_is_the_same_under_any_spelling_of_its_host() {
        for uri in ["file:/a/b", "file:///a/b/", "hdfs://nn:8020/a/b", "/a/b"] {
            assert_eq!(path_of(uri), "a/b", "{uri}");
        }
    }
}
