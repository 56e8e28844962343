//! Finishing what an earlier instance left.
//!
//! Recovery can itself be cut short at any point, so it goes in steps that can each be repeated:
//!
//! 1. Cut each open file to its committed length. If it is a spool, make its Parquet or ORC file.
//! 2. Record those files as sealed, in place of any spool. From here on, one that is missing has been published,
//!    not lost.
//! 3. Remove our working files that hold nothing committed, publish the sealed ones, sync the folders.
//! 4. Take the published files off the record.
//!
//! With no open file on record it writes nothing to the channel, however often it runs.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;

use tailrace_core::plan::Unfinished;
use tailrace_core::sink::{Changes, Recorder, State, former, values_under};
use tailrace_core::stored::Stored;
use tailrace_core::{Count, ErrorKind, Result, Tally, counted_as};
use tailrace_storage::{Storage, concurrently, join};

use crate::converter::{Converted, Job, convert_all};
use crate::partitions::Partitions;
use crate::publish::rename_all;
use crate::records::{Affixes, FILE_KEY, FOLDER_KEY, FileRecord, HiveTable, Name, PARTITION_KEY, Renames};

/// What step 1 made of one file.
struct Finished {
    /// The name that it has yet to be given.
    name: Option<Name>,
    /// Whether this attempt is the one that ends it.
    is_ended: bool,
    loss: Option<Loss>,
    /// What is left to do, if it is a spool.
    job: Option<Job>,
}

struct Loss {
    path: String,
    committed: u64,
    found: Option<u64>,
}

/// What [`recover`] would have to do. With `is_staged` set, publishing a file uploads it.
pub(crate) fn unfinished(state: &State, is_staged: bool) -> Unfinished {
    let has = |prefix| state.keys().any(|key| key.starts_with(prefix));
    let files = values_under::<FileRecord>(state, FILE_KEY).unwrap_or_default();
    // No other program can read a spool, so its events have not reached the destination yet.
    let has_spool = files.iter().any(|(_, record)| matches!(record, FileRecord::Spool { .. }));
    if has_spool || (is_staged && has(FILE_KEY)) {
        Unfinished::Uploads
    } else if has(FILE_KEY) || has(FOLDER_KEY) || has(PARTITION_KEY) {
        Unfinished::OpenFiles
    } else {
        Unfinished::Nothing
    }
}

/// Publishes or removes every file that `state` names, and returns the folders that it has cleared.
pub(crate) fn recover(
    storage: &dyn Storage,
    state: &State,
    partitions: &mut Partitions,
    recorder: &mut dyn Recorder,
    tally: &Tally,
) -> Result<BTreeSet<String>> {
    let files = values_under::<FileRecord>(state, FILE_KEY)?;
    let folders = values_under::<Affixes>(state, FOLDER_KEY)?;
    for (folder, table) in values_under::<HiveTable>(state, PARTITION_KEY)? {
        partitions.add(folder.to_owned(), table);
    }

    let finished = concurrently(storage, &files, |(path, record)| finish(storage, path, record))?;
    let ended = finished.iter().filter(|file| file.is_ended).count();
    let (mut sealed, mut renames, mut losses) = (Changes::new(), Renames::default(), Vec::new());
    let mut jobs = Vec::new();
    for ((path, _), Finished { name, loss, job, .. }) in files.iter().zip(finished) {
        let record = name.clone().map(|name| FileRecord::Sealed { name }.to_bytes()).transpose()?;
        sealed.insert(format!("{FILE_KEY}{path}"), record);
        renames.publish.extend(name.map(|name| ((*path).to_owned(), name)));
        losses.extend(loss);
        jobs.extend(job);
    }
    for converted in convert_all(storage, jobs, &AtomicBool::new(false))? {
        if let Some((path, name)) = hand_over(converted, &mut sealed, partitions, tally)? {
            sealed.insert(
                format!("{FILE_KEY}{path}"),
                Some(FileRecord::Sealed { name: name.clone() }.to_bytes()?),
            );
            renames.publish.push((path, name));
        }
    }
    // Before the record that forgets them, so that a crash may repeat the report but cannot hide it.
    losses.iter().for_each(|loss| loss.report(tally));
    recorder.record(sealed.clone())?;
    tally.add(Count::FILES, ended as u64);

    // Another address may have led to these very folders, and the files that were left open there hold committed events.
    let on_record = sealed.iter().filter(|(_, record)| record.is_some()).map(|(key, _)| key.as_str());
    let keys = on_record.chain(former::keys(state));
    let kept: BTreeSet<_> = keys.filter_map(|key| key.strip_prefix(FILE_KEY)).collect();
    let is_kept = |path: &String| kept.contains(path.as_str());
    let strays = concurrently(storage, &folders, |(dir, affixes)| {
        let ours = storage.list(dir)?.into_iter().filter(|name| affixes.matches(name));
        Ok(ours.map(|name| join(dir, &name)).filter(|path| !is_kept(path)).collect::<Vec<_>>())
    })?;
    let strays = strays.concat();
    concurrently(storage, &strays, |path| storage.remove(path))?;
    rename_all(storage, &renames, folders.iter().map(|(dir, _)| *dir).collect())?;

    recorder.record(renames.publish.iter().map(|(path, _)| (format!("{FILE_KEY}{path}"), None)).collect())?;
    let spools = strays.iter().filter(|path| sealed.contains_key(&format!("{FILE_KEY}{path}"))).count();
    if files.len() + strays.len() > 0 {
        tracing::info!(
            "finished {} left open, and removed {} whose events are still in the channel",
            counted_as(files.len(), "file that was", "files that were"),
            strays.len() - spools
        );
    }
    Ok(folders.into_iter().map(|(dir, _)| dir.to_owned()).collect())
}

/// Adds to `changes` all that puts a file in the place of its spool, but for the file's own record. Returns the
/// file's working path and its name, if the spool had any rows that could be read.
pub(crate) fn hand_over(
    Converted { job, file_bytes, damaged_bytes }: Converted,
    changes: &mut Changes,
    partitions: &mut Partitions,
    tally: &Tally,
) -> Result<Option<(String, Name)>> {
    if damaged_bytes > 0 {
        tracing::error!(
            kind = ErrorKind::Loss.field(),
            "{damaged_bytes} bytes of {} are damaged, and their rows are lost; check the disk that held it",
            job.spool
        );
        tally.add_loss("bytes", damaged_bytes);
    }
    changes.insert(format!("{FILE_KEY}{}", job.spool), None);
    if let Some((folder, table)) = job.conversion.partition {
        changes.insert(format!("{PARTITION_KEY}{folder}"), Some(table.to_bytes()?));
        partitions.add(folder, table);
    }
    Ok(file_bytes.map(|_| (job.conversion.output, job.name)))
}

fn finish(storage: &dyn Storage, working_path: &str, record: &FileRecord) -> Result<Finished> {
    match record {
        FileRecord::Sealed { name } => {
            Ok(Finished { name: Some(name.clone()), is_ended: false, loss: None, job: None })
        }
        FileRecord::Spool { name, len, conversion } => {
            let (spool, found) = (working_path.to_owned(), storage.cut(working_path, *len, &[])?);
            let job = found.map(|found| Job {
                spool: spool.clone(),
                len: found.min(*len),
                row_bytes: 0,
                name: name.clone(),
                conversion: conversion.clone(),
            });
            let loss = (found < Some(*len)).then_some(Loss { path: spool, committed: *len, found });
            Ok(Finished { name: None, is_ended: found.is_some(), loss, job })
        }
        FileRecord::Open { name, reserves, len, trailer } => {
            let has_name = *reserves && !storage.exists(working_path)?;
            let path = if has_name { name.path() } else { working_path.to_owned() };
            let found = storage.cut(&path, *len, trailer)?;
            Ok(Finished {
                name: (found.is_some() && !has_name).then(|| name.clone()),
                is_ended: found.is_some(),
                loss: (found < Some(*len)).then_some(Loss { path, committed: *len, found }),
                job: None,
            })
        }
    }
}

impl Loss {
    fn report(&self, tally: &Tally) {
        let Self { path, committed, found } = self;
        let now = found.map_or("it is gone".to_owned(), |found| format!("it has only {found}"));
        tracing::error!(
            kind = ErrorKind::Loss.field(),
            "{path} held {committed} committed bytes and {now}; they are lost unless something moved \
             the file while it was in use. Keep other jobs away from open files"
        );
        tally.add_loss("files", 1);
        tally.add_loss("bytes", committed - found.unwrap_or(0));
    }
}
