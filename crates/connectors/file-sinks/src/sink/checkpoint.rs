//! The file sink's side of the commit protocol: when a checkpoint is due, what it records, and what its commit does.

use std::collections::BTreeSet;
use std::time::Duration;

use tailrace_core::sink::{
    Changes, Checkpoint, InDoubt, Outcome, Preparation, Recorder, State, Transactional, Urgency,
};
use tailrace_core::stored::Stored;
use tailrace_core::{Batch, Count, ErrorKind, Result};
use tailrace_storage::{Renamed, concurrently, split};

use super::{FileSink, Pending, ROLLED_MAX};
use crate::converter::Job;
use crate::draft::{Content, Draft, Reservation};
use crate::publish::rename_all;
use crate::records::{Addition, COUNTER_KEY, Counter, FILE_KEY, Renames};
use crate::recovery;

/// Additions are committed as soon as the channel runs empty, but no sooner than this after a checkpoint.
const ADDITION_PAUSE: Duration = Duration::from_millis(100);

impl Transactional for FileSink {
    type Staged = Renames;

    fn write(&mut self, batch: &Batch, recorder: &mut dyn Recorder) -> Result<()> {
        let now = self.host.now();
        self.roll_expired(now);
        self.for_runs(batch, recorder, |sink, key, events, recorder| {
            sink.write_run(key, events, now, recorder)
        })?;
        self.pending.is_unflushed = true;
        self.limit_memory(batch.size(), recorder)
    }

    fn poll(&mut self, idle: bool, recorder: &mut dyn Recorder) -> Result<Urgency> {
        let now = self.host.now();
        self.roll_expired(now);
        self.partitions.tend(now, recorder)?;
        let is_converted = self.converter.tend()?;
        let should_reserve = idle && self.pending.wants_reservation && self.rolled.is_empty();
        let should_append = idle && self.pending.wants_append && now >= self.next_append;
        let should_publish = is_converted || self.pending.publish_at.is_some_and(|due| now >= due);
        if should_reserve || should_append || should_publish || self.rolled.len() >= ROLLED_MAX {
            return Ok(Urgency::Now);
        }
        if idle && self.pending.is_unflushed && now >= self.next_flush {
            self.flush(now, recorder)?;
        }
        Ok(Urgency::Normal)
    }

    fn prepare(&mut self, preparation: &mut Preparation<'_>) -> Result<Option<Renames>> {
        let Preparation { is_last, recorder, changes, .. } = preparation;
        self.last_checkpoint = self.host.now();
        if *is_last {
            self.rolled.extend(std::mem::take(&mut self.open).into_values());
        }
        let trailer = self.trailer();
        self.for_files(|file| file.is_dirty, true, *recorder, |file, storage| file.sync(storage, trailer))?;
        self.rolled.extend(self.open.extract_if(.., |_, file| file.is_closed()).map(|(_, file)| file));

        let storage = &*self.storage;
        let files = self.open.values().chain(&self.rolled);
        let additions: Vec<_> = files.clone().filter_map(Draft::pending_addition).cloned().collect();
        if let Some(local) = storage.as_local() {
            // Until the intent, events whose file was moved or cut can still go to a new one.
            for Addition { target, at, .. } in &additions {
                local.check_len(&target.path(), *at)?;
            }
        }
        let new = files.clone().filter(|file| !file.is_recorded || file.pending_addition().is_some());
        let dirs: BTreeSet<_> = new.map(|file| split(&file.working_path).0).collect();
        // Or a power cut could take a file's name, and resolving would take it for published.
        concurrently(storage, dirs, |dir| storage.sync_dir(dir))?;

        let paths = files.map(|file| &*file.working_path).chain(self.converter.spools());
        changes.extend(self.folders.retire(paths, self.host.now(), *is_last));
        let counter = self.naming.ahead_of(self.host.unix_millis()).map(|number| Counter(number).to_bytes());
        changes.insert(COUNTER_KEY.to_owned(), counter.transpose()?);
        let mut renames = self.describe_files(additions, changes)?;
        self.describe_converted(*is_last, &mut renames, changes)?;
        self.pending = Pending::default();
        Ok(Some(renames))
    }

    fn commit(&mut self, _: &Checkpoint, renames: Renames) -> Result<()> {
        let outcomes = rename_all(&*self.storage, &renames, BTreeSet::new())?;
        for ((from, _), (renamed, name)) in renames.publish.iter().zip(outcomes.published) {
            self.naming.avoid(name.number);
            // Unlike `resolve`, this is the first attempt, so a missing file is not our own doing.
            if renamed == Renamed::SourceMissing && !self.storage.exists(&name.path())? {
                tracing::error!(
                    kind = ErrorKind::Loss.field(),
                    "{from} was moved or removed just before it could be published"
                );
                self.tally.add_loss("files", 1);
            }
        }
        let reserving =
            self.open.values_mut().filter(|file| matches!(file.reservation, Reservation::Wanted { .. }));
        for (file, renamed) in reserving.zip(outcomes.reserved) {
            match (renamed, &mut file.reservation) {
                // Unlike a finished file it cannot try another name now: recovery must know which is ours.
                (Renamed::TargetExists, Reservation::Wanted { collisions }) => {
                    file.name.skip(*collisions);
                    *collisions += 1;
                    self.naming.avoid(file.name.number);
                    self.pending.wants_reservation = true;
                }
                _ => file.note_reserved(),
            }
        }
        if self.storage.as_local().is_some() {
            for file in self.open.values_mut().filter(|file| file.reservation == Reservation::Held) {
                if file.addition.is_none() || file.pending_addition().is_some() {
                    file.continue_in(self.working.addition(&file.name, file.len()));
                }
            }
        }
        self.closing.clear();
        // On a slow disk the sink must not spend most of its time in checkpoints.
        let now = self.host.now();
        self.next_append = now + ADDITION_PAUSE.max(now.saturating_sub(self.last_checkpoint) * 4);
        Ok(())
    }

    fn resolve(&mut self, _: InDoubt<'_>, renames: Renames) -> Result<Outcome> {
        // No fence is needed: a working path can be renamed only once, whichever attempt gets there.
        rename_all(&*self.storage, &renames, BTreeSet::new()).map(|_| Outcome::Committed)
    }

    fn recover(&mut self, state: &State, recorder: &mut dyn Recorder) -> Result<()> {
        if let Some(counter) = state.get(COUNTER_KEY) {
            self.naming.avoid(Counter::from_bytes(counter)?.0);
        }
        self.folders.inherited =
            recovery::recover(&*self.storage, state, &mut self.partitions, recorder, &self.tally)?;
        Ok(())
    }
}

impl FileSink {
    /// What the checkpoint must say about the files, all of which are synced.
    fn describe_files(&mut self, additions: Vec<Addition>, changes: &mut Changes) -> Result<Renames> {
        let mut renames = Renames { additions, ..Renames::default() };
        let trailer = self.trailer();
        for mut file in self.rolled.drain(..) {
            if let Content::Rows(conversion) = &file.content {
                changes.insert(
                    format!("{FILE_KEY}{}", file.working_path),
                    Some(file.record(trailer).to_bytes()?),
                );
                let (len, row_bytes, conversion) = (file.len(), file.body_bytes, conversion.clone());
                self.converter.add(Job {
                    spool: file.working_path,
                    len,
                    row_bytes,
                    name: file.name,
                    conversion,
                });
                continue;
            }
            self.tally.add(Count::FILES, 1);
            self.closing.extend(file.held_open.take());
            if file.is_recorded {
                changes.insert(format!("{FILE_KEY}{}", file.working_path), None);
            }
            if file.reservation != Reservation::Held {
                renames.publish.push((file.working_path, file.name));
            }
        }
        for file in self.open.values_mut() {
            if let Reservation::Wanted { .. } = file.reservation {
                renames.reserve.push((file.working_path.clone(), file.name.path()));
            } else if !file.is_dirty {
                continue;
            }
            changes
                .insert(format!("{FILE_KEY}{}", file.working_path), Some(file.record(trailer).to_bytes()?));
            file.is_dirty = false;
            file.is_recorded = true;
        }
        Ok(renames)
    }

    /// Has the checkpoint publish the Parquet and ORC files that are ready. The last checkpoint waits for them all.
    fn describe_converted(
        &mut self,
        is_last: bool,
        renames: &mut Renames,
        changes: &mut Changes,
    ) -> Result<()> {
        if is_last {
            self.converter.finish()?;
        }
        for converted in self.converter.take() {
            renames.remove.push(converted.job.spool.clone());
            if let Some(file) = recovery::hand_over(converted, changes, &mut self.partitions, &self.tally)? {
                renames.publish.push(file);
                self.tally.add(Count::FILES, 1);
            }
        }
        // A moment before the files appear, since nothing can be taken off the record after the last commit.
        if is_last {
            changes.extend(self.partitions.finish());
        }
        Ok(())
    }
}
