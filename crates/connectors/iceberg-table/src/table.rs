//! A sink's side of one table: exactly-once appends, and claims on a shared channel's partitions.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use iceberg::spec::{DataFile, NestedFieldRef, TableMetadata};
use tailrace_core::sink::marker::{Verdict, compare, next_offsets};
use tailrace_core::sink::{Checkpoint, Outcome, SinkContext};
use tailrace_core::takeover::Claim;
use tailrace_core::{ErrorKind, Result};
use tailrace_iceberg_catalog::{Catalog, Loaded, TableError};

use crate::handle::{Decision, Handle};
use crate::names::Purpose;
use crate::progress::{self, Offset, Progress};
use crate::snapshot::{Draft, new_id};
use crate::staged::{Advance, StagedManifest};
use crate::upkeep::Background;
use crate::{
    Alteration, Layout, Marker, Spacing, Staged, TableOptions, columns, manifests, mismatch, spacing,
};

/// One table, as one instance of a sink writes to it. Dropping it stops its upkeep.
pub struct Table {
    handle: Arc<Handle>,
    context: SinkContext,
    options: TableOptions,
    writer: u64,
    /// Known from [`resume`](Self::resume) on.
    marker: Option<Marker>,
    /// The property of each claimed partition: its key, and the value that this instance last gave it.
    claims: BTreeMap<u32, (String, Offset)>,
    upkeep: Option<Background>,
}

/// Where a staged commit stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Standing {
    Committed,
    /// The table is as the commit requires.
    Open,
    /// Another sink has claimed one of its partitions, with a snapshot that fenced it.
    Overtaken,
    /// The table shows this marker, which is neither the one before the commit nor the one after.
    Astray(Marker),
}

impl Table {
    /// Takes up a table. It refuses a format version other than 2.
    pub fn open(
        catalog: Arc<dyn Catalog>,
        loaded: Loaded,
        context: &SinkContext,
        options: &TableOptions,
    ) -> Result<Self> {
        Ok(Self {
            handle: Arc::new(Handle::new(catalog, loaded, context.host.clone())?),
            context: context.clone(),
            options: options.clone(),
            writer: progress::writer_id(context.channel_id, &context.name),
            marker: None,
            claims: BTreeMap::new(),
            upkeep: None,
        })
    }

    /// Checks that the table is as the sink left it, and starts its upkeep. `marker` is that of the
    /// sink's last commit to a table of this name.
    pub fn resume(&mut self, marker: Option<Marker>) -> Result<()> {
        let found = self.found_marker()?;
        // A sink that has never committed to the table must find no commit of its own there.
        self.named(|| self.compare(marker.unwrap_or(Marker { turn: 0, snapshot: 0, ..found }), found))?;
        self.marker = Some(found);
        if self.options.upkeep.enabled && self.upkeep.is_none() {
            let (handle, tally) = (self.handle.clone(), self.context.tally.clone());
            self.upkeep = Some(Background::start(handle, self.options.clone(), self.writer, tally)?);
        }
        Ok(())
    }

    /// The marker that the table had for this sink when it was last seen.
    pub fn found_marker(&self) -> Result<Marker> {
        self.named(|| progress::marker(&self.loaded().metadata, self.writer))
    }

    /// The table as it was last seen.
    pub fn loaded(&self) -> Loaded {
        self.handle.view().loaded
    }

    /// The table as it is.
    pub fn refresh(&self) -> Result<Loaded, TableError> {
        self.handle.refresh().map(|view| view.loaded).map_err(|error| self.name(error))
    }

    /// Fails if what a commit reads of the table cannot be read.
    pub fn check(&self) -> Result<(), TableError> {
        self.found_marker().map_err(TableError::Unusable)?;
        self.handle.read_manifests().map_err(|error| self.name(error))
    }

    /// Fails if we lack the rights to write to the table. That costs some calls, and changes nothing.
    pub fn probe(&self) -> Result<(), TableError> {
        self.handle.probe().map_err(|error| self.name(error))
    }

    /// How far apart commits should be at least, so that the table's metadata stays small.
    pub fn spacing(&self) -> Spacing {
        spacing::spacing(&self.loaded().metadata, &self.options.upkeep)
    }

    /// What the table's owner should know of metadata that piles up.
    pub fn warnings(&self) -> Vec<String> {
        spacing::warnings(&self.loaded().metadata, &self.options.upkeep)
    }

    /// Adds and widens columns, at any depth, until the table has those that `wanted` gives for it. That is asked
    /// again whenever someone else has changed the table first. A change also sets the `properties`.
    pub fn grow(
        &self,
        properties: &HashMap<String, String>,
        mut wanted: impl FnMut(&TableMetadata) -> Result<Vec<NestedFieldRef>>,
    ) -> Result<Loaded> {
        self.alter(|table| columns::grow(table, &wanted(table)?, properties))?;
        Ok(self.loaded())
    }

    /// Commits what `decide` gives for the table, and asks again whenever someone else has changed the table first.
    pub fn alter(&self, mut decide: impl FnMut(&TableMetadata) -> Result<Alteration>) -> Result<()> {
        self.named(|| self.handle.transact(|view| decide(&view.loaded.metadata)?.on(&view.loaded.metadata)))
    }

    /// How to write the files of the next commit. It serves for that commit only. A table that could not take the
    /// commit is refused here, before an intent binds any events to it.
    pub fn layout(&self) -> Result<Layout> {
        self.named(|| {
            let loaded = self.loaded();
            self.handle.check(&loaded)?;
            Layout::new(&loaded, &self.options, self.next_purpose()?)
        })
    }

    /// Fences the partition's former owner and returns the offset from which to go on.
    pub fn claim(&mut self, claim: &Claim) -> Result<u64> {
        let (key, owner) = (progress::offset_key(&claim.log, claim.partition), new_id());
        let offset = self.named(|| {
            self.handle.transact(|view| {
                let offset = match progress::read::<Offset>(&view.loaded.metadata, &key)? {
                    Some(stored) if stored.owner == owner => return Ok(Decision::Leave(stored.offset)),
                    stored => claim.start(stored.map(|stored| stored.offset)),
                };
                let properties = [(key.clone(), progress::encode(Offset { offset, owner })?)].into();
                Ok(Decision::Commit(Draft::fence(properties).on(view)?, offset))
            })
        })?;
        self.claims.insert(claim.partition, (key, Offset { offset, owner }));
        Ok(offset)
    }

    /// Forgets a claim.
    pub fn disown(&mut self, partition: u32) {
        self.claims.remove(&partition);
    }

    /// Whether commits move offsets, so that a checkpoint must be staged even if it made no file.
    pub fn has_claims(&self) -> bool {
        !self.claims.is_empty()
    }

    /// Writes a manifest of `files`, which are durable, and returns what the intent must hold.
    pub fn stage(&self, checkpoint: &Checkpoint, layout: &Layout, files: Vec<DataFile>) -> Result<Staged> {
        self.named(|| {
            let purpose = self.next_purpose()?;
            let is_stale = |file: &DataFile| layout.names.purpose(file.file_path()) != Some(purpose);
            if layout.purpose != purpose || files.iter().any(is_stale) {
                return Err(
                    ErrorKind::Bug.retry("a data file was named for another commit, and could be swept away")
                );
            }
            let snapshot = new_id();
            let manifest =
                if files.is_empty() { None } else { Some(StagedManifest::write(layout, snapshot, files)?) };
            let advances = self.advances(checkpoint)?;
            Ok(Staged { base: self.base()?, snapshot, checkpoint: checkpoint.number, manifest, advances })
        })
    }

    /// Publishes what was staged, unless that has been done.
    pub fn commit(&mut self, staged: &Staged) -> Result<()> {
        if let Some(upkeep) = &self.upkeep {
            upkeep.let_it_catch_up();
        }
        self.named(|| match self.publish(staged)? {
            Standing::Committed => Ok(()),
            Standing::Astray(found) if found.turn >= staged.base.turn => {
                Err(ErrorKind::Mismatch.fatal(mismatch::explain(staged.base, found)))
            }
            Standing::Overtaken => {
                Err(ErrorKind::Conflict.retry("another agent has taken over a partition of the channel"))
            }
            _ => Err(ErrorKind::Conflict.retry("it has changed since the checkpoint was prepared")),
        })?;
        self.marker = Some(staged.marker());
        for (key, held) in self.claims.values_mut() {
            held.offset = staged.advances.get(key).map_or(held.offset, |advance| advance.end);
        }
        if let Some(upkeep) = &self.upkeep {
            upkeep.note_append();
        }
        Ok(())
    }

    /// Settles a commit that may or may not have happened, by completing it if that is still possible.
    /// The new attempt is also the fence: it and the old one swap from the same state.
    pub fn resolve(&mut self, staged: &Staged) -> Result<Outcome> {
        let standing = self.named(|| {
            let loaded = self.handle.refresh()?.loaded;
            if self.standing(&loaded.metadata, staged)? != Standing::Open || is_whole(&loaded, staged)? {
                return self.publish(staged);
            }
            self.fence(staged)
        })?;
        if standing == Standing::Open {
            let (table, number) = (&self.handle.ident, staged.checkpoint);
            tracing::warn!("table {table}: files of checkpoint {number} were deleted before its commit");
        }
        self.conclude(staged, standing)
    }

    /// Whether `staged` is committed or still can be.
    pub fn can_resolve(&self, staged: &Staged) -> Result<bool> {
        self.named(|| {
            let loaded = self.handle.refresh()?.loaded;
            match self.standing(&loaded.metadata, staged)? {
                Standing::Open => is_whole(&loaded, staged),
                settled => Ok(settled == Standing::Committed),
            }
        })
    }

    /// Settles a commit that may or may not have happened, without completing it. [`Self::resolve`] still can.
    pub fn withdraw(&mut self, staged: &Staged) -> Result<Outcome> {
        let standing = self.named(|| self.fence(staged))?;
        self.conclude(staged, standing)
    }

    fn conclude(&mut self, staged: &Staged, standing: Standing) -> Result<Outcome> {
        match standing {
            Standing::Committed => {
                self.marker = self.marker.map(|_| staged.marker());
                return Ok(Outcome::Committed);
            }
            Standing::Overtaken | Standing::Open => {}
            Standing::Astray(found) => self.named(|| self.compare(staged.base, found))?,
        }
        Ok(Outcome::Aborted)
    }

    fn publish(&self, staged: &Staged) -> Result<Standing> {
        self.handle.transact(|view| match self.standing(&view.loaded.metadata, staged)? {
            Standing::Open => {
                let draft = self.draft(&view.loaded.metadata, staged)?;
                Ok(Decision::Commit(draft.on(view)?, Standing::Committed))
            }
            settled => Ok(Decision::Leave(settled)),
        })
    }

    /// Makes sure that no earlier attempt at `staged` can land after this returns.
    fn fence(&self, staged: &Staged) -> Result<Standing> {
        self.handle.transact(|view| match self.standing(&view.loaded.metadata, staged)? {
            Standing::Open => Ok(Decision::Commit(Draft::fence(HashMap::new()).on(view)?, Standing::Open)),
            settled => Ok(Decision::Leave(settled)),
        })
    }

    fn standing(&self, table: &TableMetadata, staged: &Staged) -> Result<Standing> {
        match progress::marker(table, self.writer)? {
            found if found == staged.marker() => return Ok(Standing::Committed),
            found if found != staged.base => return Ok(Standing::Astray(found)),
            _ => {}
        }
        for (key, advance) in &staged.advances {
            if progress::read(table, key)? != Some(Offset { offset: advance.start, owner: advance.owner }) {
                return Ok(Standing::Overtaken);
            }
        }
        Ok(Standing::Open)
    }

    fn draft(&self, table: &TableMetadata, staged: &Staged) -> Result<Draft> {
        let progress = Progress {
            sink: self.context.name.clone(),
            host: self.context.host.name().to_owned(),
            turn: staged.marker().turn,
            checkpoint: staged.checkpoint,
            snapshot: staged.snapshot,
            at: self.context.host.unix_millis().max(table.last_updated_ms()),
            upkeep: self.options.upkeep.enabled,
        };
        let mut draft = Draft { id: staged.snapshot, ..Draft::default() };
        draft.properties.insert(progress::writer_key(self.writer), progress::encode(progress)?);
        for (key, &Advance { owner, end, .. }) in &staged.advances {
            draft.properties.insert(key.clone(), progress::encode(Offset { offset: end, owner })?);
        }
        if let Some(manifest) = &staged.manifest {
            draft.new_manifests.push(manifest.entry(staged.snapshot, table));
            draft.added = manifest.amount;
        }
        Ok(draft)
    }

    /// How the checkpoint moves the offset of each claimed partition.
    fn advances(&self, checkpoint: &Checkpoint) -> Result<BTreeMap<String, Advance>> {
        let ends = next_offsets(checkpoint, &self.claims, |(_, held)| held.offset)?;
        let advances = self.claims.iter().filter_map(|(partition, (key, held))| {
            Some((key.clone(), Advance { owner: held.owner, start: held.offset, end: *ends.get(partition)? }))
        });
        Ok(advances.collect())
    }

    /// Fails if the table is not as the sink left it, unless the user has accepted what was found.
    fn compare(&self, remembered: Marker, found: Marker) -> Result<()> {
        compare(remembered, Some(found), || {
            if self.options.accepted_state == Some(mismatch::state_name(found)) {
                Verdict::Excuse(format!("table {}: going on as acceptTableState asks", self.handle.ident))
            } else {
                Verdict::Stop(mismatch::explain(remembered, found))
            }
        })
    }

    fn base(&self) -> Result<Marker> {
        self.marker.ok_or_else(|| ErrorKind::Bug.fatal("it was written to before its progress was checked"))
    }

    fn next_purpose(&self) -> Result<Purpose> {
        Ok(Purpose::Append { writer: self.writer, turn: self.base()?.turn })
    }

    fn name(&self, error: TableError) -> TableError {
        error.within(format!("table {}", self.handle.ident))
    }

    fn named<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        work().map_err(|error| self.handle.name(error))
    }
}

/// Whether all the staged files are there. Another engine takes them for orphans after some days.
fn is_whole(loaded: &Loaded, staged: &Staged) -> Result<bool> {
    let Some(manifest) = &staged.manifest else { return Ok(true) };
    let manifest = manifest.entry(staged.snapshot, &loaded.metadata);
    if loaded.files.size(&manifest.manifest_path)? != Some(manifest.manifest_length as u64) {
        return Ok(false);
    }
    for entry in manifests::live_entries(&loaded.files, &manifest)? {
        if loaded.files.size(entry.file_path())? != Some(entry.file_size_in_bytes()) {
            return Ok(false);
        }
    }
    Ok(true)
}
