//! The record of which channels a configuration has, and where.
//!
//! An edit may change any folder, so there is a copy wherever the next version of the configuration may look: in
//! each channel's folders, beside each source's own state, and in the user's home.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tailrace_channel::{ROSTER_FILE, channel_in, gather, release_checkpoint_dir};
use tailrace_core::channel::Channel;
use tailrace_core::plan::{AgentPlan, ConfigFile, SourceNode};
use tailrace_core::stored::Stored;
use tailrace_core::{Context, Error, ErrorKind, Result, absolute};
use tailrace_disk::{Disk, create_dir_all, replace_file};
use xxhash_rust::xxh3::xxh3_64;

use super::profile::{Inputs, Profile, Role, inputs};

/// Far above the roster of an agent with thousands of channels.
const BYTES_MAX: usize = 16 << 20;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Roster {
    /// Where this copy was written. One that is found elsewhere came with a copied folder, and the channels that it
    /// lists are those of the original.
    pub place: PathBuf,
    /// Grows with each change.
    generation: u64,
    pub agent: String,
    /// These three are those of the [`ConfigFile`].
    pub file: PathBuf,
    digest: u64,
    variables: BTreeMap<String, u64>,
    pub channels: Vec<Entry>,
}

impl Stored for Roster {
    const NAME: &'static str = "roster of channels";
    const VERSION: u8 = 1;
}

/// One channel in a roster.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub id: u128,
    pub name: String,
    /// Every name that it has had, so that taking an edit back also takes back which channel is which.
    pub names: BTreeSet<String>,
    pub dirs: Vec<PathBuf>,
    /// Other folders that may still hold some of its files.
    pub former: Vec<PathBuf>,
    pub checkpoint_dirs: Vec<PathBuf>,
    /// Whether its log is only the journal of a topic.
    pub has_broker: bool,
    /// Its sources by name. Once it is retired, those whose positions it holds.
    pub sources: BTreeMap<String, Inputs>,
    /// Whether none of those has another channel.
    pub is_only_channel: bool,
    /// Its sinks by name, each with [the hash of its keys](ConfigFile::sinks).
    pub sinks: BTreeMap<String, u64>,
    /// Whether it was removed, and nothing is left to do about that.
    pub is_retired: bool,
}

impl Entry {
    /// One of a plan's channels.
    pub fn of(plan: &AgentPlan, name: &str, id: u128) -> Self {
        let node = &plan.channels[name];
        let hashes = plan.file.iter().flat_map(|file| &file.sinks);
        let own = hashes.filter(|(sink, _)| plan.sinks.get(*sink).is_some_and(|node| node.channel == name));
        Self {
            id,
            name: name.to_owned(),
            names: [name.to_owned()].into(),
            dirs: node.dirs().iter().map(|dir| absolute(dir)).collect(),
            former: Vec::new(),
            checkpoint_dirs: node.plan.checkpoint_dir.iter().map(|dir| absolute(dir)).collect(),
            has_broker: node.plan.broker.is_some(),
            sources: plan.sources_of(name).map(|(name, source)| (name.clone(), inputs(source))).collect(),
            is_only_channel: plan.sources_of(name).all(|(_, source)| source.channels.len() == 1),
            sinks: own.map(|(sink, hash)| (sink.clone(), *hash)).collect(),
            is_retired: false,
        }
    }

    /// Every folder that may hold its files.
    pub fn folders(&self) -> impl Iterator<Item = &PathBuf> {
        self.dirs.iter().chain(&self.former)
    }

    /// Makes the names and folders of an `earlier` entry for the same channel its former ones.
    pub fn succeed(&mut self, earlier: &Self, disk: &dyn Disk) {
        self.names.extend(earlier.names.iter().cloned());
        for dir in earlier.folders() {
            // While a move is unfinished its folders may hold the same files, so even one that stays is gathered.
            let stays = earlier.former.is_empty() && self.dirs.iter().any(|known| disk.is_same(known, dir));
            if !stays && !self.former.iter().any(|known| disk.is_same(known, dir)) {
                self.former.push(dir.clone());
            }
        }
    }

    /// Whether it is to leave a folder, or to begin using one.
    pub fn changes_folders(&self, disk: &dyn Disk) -> Result<bool> {
        for dir in &self.dirs {
            if channel_in(disk, dir)?.is_none() {
                return Ok(true);
            }
        }
        Ok(!self.former.is_empty())
    }

    /// Brings all its files to where they belong.
    pub fn gather(&self, disk: &dyn Disk) -> Result<()> {
        gather(disk, self.id, &self.former, &self.dirs)
    }

    /// Whether it is retired, and holds the positions of none of the plan's sources.
    pub fn is_done_with(&self, plan: &AgentPlan) -> bool {
        self.is_retired && !plan.sources.iter().any(|(name, source)| self.has_source(name, &inputs(source)))
    }

    /// The refusal to go on without it, when its files cannot be read.
    pub fn unreadable(&self, cause: &Error) -> Error {
        let name = &self.name;
        let message = format!(
            "the earlier files of channel \"{name}\" cannot be used ({cause}); mend that, or start with \
             `--leave {name}` to give up the events and positions in them"
        );
        if cause.is_retryable() { cause.kind().retry(message) } else { cause.kind().fatal(message) }
    }

    /// Whether the source with this name and these inputs is one of its own.
    pub fn has_source(&self, name: &str, inputs: &Inputs) -> bool {
        self.sources.iter().any(|(known, its)| known == name || !its.is_disjoint(inputs))
    }

    /// Notes that it is removed, and which sources would have to come back for their positions.
    pub fn retire(&mut self, channel: &dyn Channel) -> Result<()> {
        self.is_retired = true;
        self.sources.clear();
        for (name, record) in channel.sources() {
            if let Some(profile) = Profile::read(&record)?.filter(|profile| profile.role != Role::Former) {
                self.sources.insert(name, profile.inputs);
            }
        }
        Ok(())
    }
}

/// The copies that lie where a plan looks for them.
#[derive(Default)]
pub struct Rosters {
    /// Those of this configuration, by path.
    own: BTreeMap<PathBuf, Roster>,
    /// Those of other configurations, in this one's folders.
    pub foreign: Vec<Roster>,
    /// The channels that the own copies listed when they were found.
    earlier: Vec<Entry>,
    /// The places that a warning has named.
    unwritable: BTreeSet<PathBuf>,
}

impl Rosters {
    pub fn find(plan: &AgentPlan, disk: &dyn Disk) -> Result<Self> {
        let mut found = Self::default();
        let Some(file) = &plan.file else { return Ok(found) };
        let channel_dirs: Vec<_> = plan.channels.values().flat_map(|node| node.dirs()).collect();
        let in_channels: Vec<_> = channel_dirs.iter().map(|dir| absolute(dir).join(ROSTER_FILE)).collect();
        let home = home_dir(plan, file);
        let in_home =
            disk.list(&home).unwrap_or_default().into_iter().filter(|name| name.ends_with(".roster"));
        let in_home = in_home.map(|name| home.join(name));
        let in_use: Vec<_> = in_channels.iter().cloned().chain(beside_sources(plan)).collect();
        let mut of_other_files = Vec::new();
        for path in in_use.iter().cloned().chain(beside_other_sources(plan, disk)).chain(in_home) {
            let Some(roster) = read(disk, &path)? else { continue };
            if !roster.is_of(plan, file, disk) {
                if in_use.contains(&path) {
                    found.foreign.push(roster);
                }
            } else if in_channels.contains(&path) || roster.agrees_in_variables(plan, file) {
                if in_use.contains(&path) || disk.is_same(&roster.file, &file.path) {
                    found.own.insert(path, roster);
                } else {
                    of_other_files.push((path, roster));
                }
            }
        }
        found.adopt_moved(of_other_files, plan, disk);
        found.earlier = found.own.values().flat_map(|roster| roster.channels.clone()).collect();
        Ok(found)
    }

    /// Takes those of the rosters whose file has become this one. A copy of a file may as well describe a second
    /// agent, which has channels of its own or reads other input.
    fn adopt_moved(&mut self, rosters: Vec<(PathBuf, Roster)>, plan: &AgentPlan, disk: &dyn Disk) {
        let dirs = plan.channels.values().flat_map(|node| node.dirs());
        // A folder that cannot be read is reported when its channel is looked for.
        let mut known: BTreeSet<_> = dirs.filter_map(|dir| channel_in(disk, dir).ok()?).collect();
        known.extend(self.own.values().flat_map(|roster| &roster.channels).map(|entry| entry.id));
        for (path, roster) in rosters {
            let has_moved = if known.is_empty() {
                roster.has_lost_file(disk) || roster.reads_what(plan, inputs)
            } else {
                roster.channels.iter().any(|entry| known.contains(&entry.id))
            };
            if has_moved {
                self.own.insert(path, roster);
            }
        }
    }

    /// The channels that this configuration has had, and that still exist. One that cannot be read is given up if
    /// the plan is done with it, or if it is named in `leave`.
    pub fn channels(&self, plan: &AgentPlan, leave: &[String], disk: &dyn Disk) -> Result<Vec<Entry>> {
        let planned: Vec<_> =
            plan.channels.values().flat_map(|node| node.dirs()).map(|dir| absolute(dir)).collect();
        let mut existing = Vec::new();
        for entry in self.listed(disk) {
            let name = &entry.name;
            match self.is_still_own(&entry, disk) {
                Ok(true) => existing.push(entry),
                Ok(false) => {}
                Err(error) if entry.folders().any(|dir| planned.contains(dir)) => return Err(error),
                Err(error) if entry.is_done_with(plan) || leave.contains(name) => {
                    tracing::warn!(
                        kind = error.kind().field(),
                        "{error}; going on without channel \"{name}\""
                    );
                }
                Err(error) => return Err(entry.unreadable(&error)),
            }
        }
        Ok(existing)
    }

    /// What the own copies together say about each channel.
    fn listed(&self, disk: &dyn Disk) -> Vec<Entry> {
        let mut newest_first: Vec<_> = self.own.values().collect();
        newest_first.sort_by_key(|roster| std::cmp::Reverse(roster.generation));
        let mut listed = Vec::<(u64, Entry)>::new();
        for roster in newest_first {
            for entry in &roster.channels {
                let Some((generation, newer)) = listed.iter_mut().find(|(_, newer)| newer.id == entry.id)
                else {
                    listed.push((roster.generation, entry.clone()));
                    continue;
                };
                // A crash may have come between two copies, so an older one may know folders that the newest does
                // not. But files in a folder that a finished move has emptied were restored from a backup.
                if *generation == roster.generation || !newer.former.is_empty() || !entry.former.is_empty() {
                    newer.succeed(entry, disk);
                }
            }
        }
        listed.into_iter().map(|(_, entry)| entry).collect()
    }

    /// Whether the channel's files exist, and no other configuration has taken them over.
    fn is_still_own(&self, entry: &Entry, disk: &dyn Disk) -> Result<bool> {
        for dir in entry.folders() {
            if channel_in(disk, dir)? == Some(entry.id) {
                let Some(theirs) = read(disk, &dir.join(ROSTER_FILE))? else { return Ok(true) };
                return Ok(self
                    .own
                    .values()
                    .any(|own| (&own.agent, &own.file) == (&theirs.agent, &theirs.file)));
            }
        }
        Ok(false)
    }

    /// Whether a copy listed this channel when it was found.
    pub fn had(&self, channel: u128) -> bool {
        self.earlier.iter().any(|entry| entry.id == channel)
    }

    /// Writes the copies that differ. Outside the channels' folders a place may never have been writable, so it is
    /// an error only if that leaves a copy out of date.
    pub fn save(&mut self, plan: &AgentPlan, channels: Vec<Entry>, disk: &dyn Disk) -> Result<()> {
        let Some(file) = &plan.file else { return Ok(()) };
        let newest = self.own.values().max_by_key(|roster| roster.generation).cloned().unwrap_or_default();
        let mut roster = Roster {
            agent: plan.name.clone(),
            file: file.path.clone(),
            digest: file.digest,
            variables: file.variables.clone(),
            channels,
            ..newest.clone()
        };
        roster.generation += u64::from(roster != newest);

        let name = xxh3_64(format!("{} {:?}", file.path.display(), file.variables).as_bytes());
        let in_home = home_dir(plan, file).join(format!("{name:016x}.roster"));
        // A source's state may lie in a folder that is not mounted yet, and that must not be made here.
        let has_parent = |path: &PathBuf| {
            path.ancestors().nth(2).is_some_and(|parent| matches!(disk.size(parent), Ok(Some(_))))
        };
        let mut places = vec![in_home];
        places.extend(beside_sources(plan).filter(has_parent));
        for path in &places {
            if let Err(error) = self.write(&roster, path, disk) {
                if self.own.contains_key(path) {
                    return Err(error);
                }
                if self.unwritable.insert(path.clone()) {
                    tracing::warn!(
                        kind = error.kind().field(),
                        "{error}; if you change all the channels' folders at once, move their files yourself"
                    );
                }
            }
        }
        for entry in &roster.channels {
            for path in entry.dirs.iter().map(|dir| dir.join(ROSTER_FILE)) {
                self.write(&roster, &path, disk)?;
                places.push(path);
            }
        }
        if roster.channels.iter().all(|entry| entry.former.is_empty()) {
            self.tidy(&roster, &places, disk);
        }
        Ok(())
    }

    fn write(&mut self, roster: &Roster, path: &Path, disk: &dyn Disk) -> Result<()> {
        let roster = Roster { place: path.to_owned(), ..roster.clone() };
        if self.own.get(path) != Some(&roster) && read(disk, path)?.as_ref() != Some(&roster) {
            let mut bytes = roster.to_bytes()?;
            bytes.extend(xxh3_64(&bytes).to_le_bytes());
            let dir = path.parent().unwrap_or(path);
            // Agents that share a home may write at the same time.
            let draft = format!("{}.draft", path.file_name().unwrap_or_default().display());
            create_dir_all(disk, dir)
                .and_then(|()| replace_file(disk, path, &draft, |file| file.append(&bytes)))
                .and_then(|()| disk.sync_dir(dir))
                .context(|| format!("cannot write {}", path.display()))?;
        }
        self.own.insert(path.to_owned(), roster);
        Ok(())
    }

    /// Removes what earlier rosters left in places that are no longer in use. Whatever stays is only out of date.
    fn tidy(&mut self, roster: &Roster, places: &[PathBuf], disk: &dyn Disk) {
        let is_in_use = |path: &Path| places.iter().any(|place| disk.is_same(place, path));
        for (path, _) in self.own.extract_if(.., |path, _| !is_in_use(path)) {
            _ = disk.remove(&path);
        }
        for old in std::mem::take(&mut self.earlier) {
            let Some(entry) = roster.channels.iter().find(|entry| entry.id == old.id) else { continue };
            for path in old.folders().map(|dir| dir.join(ROSTER_FILE)).filter(|path| !is_in_use(path)) {
                _ = disk.remove(&path);
            }
            for dir in &old.checkpoint_dirs {
                if !entry.checkpoint_dirs.iter().any(|kept| disk.is_same(kept, dir)) {
                    release_checkpoint_dir(disk, dir, entry.id);
                }
            }
        }
    }
}

impl Roster {
    /// Whether it was written for this configuration: as it is, before an edit, or before it was moved or copied.
    fn is_of(&self, plan: &AgentPlan, file: &ConfigFile, disk: &dyn Disk) -> bool {
        let is_same_file = disk.is_same(&self.file, &file.path);
        if (is_same_file && self.agent == plan.name) || self.digest == file.digest {
            return true;
        }
        self.has_lost_file(disk) && self.reads_what(plan, inputs)
    }

    fn has_lost_file(&self, disk: &dyn Disk) -> bool {
        matches!(disk.size(&self.file), Ok(None))
    }

    /// Whether one of its sources has an input that `of_source` finds in one of the plan's.
    pub fn reads_what(&self, plan: &AgentPlan, of_source: fn(&SourceNode) -> Inputs) -> bool {
        let planned: Inputs = plan.sources.values().flat_map(of_source).collect();
        self.channels
            .iter()
            .flat_map(|entry| entry.sources.values())
            .any(|inputs| !inputs.is_disjoint(&planned))
    }

    /// If not, it belongs to another agent that runs from the same file.
    fn agrees_in_variables(&self, plan: &AgentPlan, file: &ConfigFile) -> bool {
        let differs = |(name, value)| file.variables.get::<String>(name).is_some_and(|today| today != value);
        if self.variables.iter().any(differs) {
            return false;
        }
        // A variable or a file that only one of the two has may be an edit, or what makes a second agent.
        let mut sinks = self.channels.iter().flat_map(|entry| entry.sinks.values());
        self.variables.keys().eq(file.variables.keys())
            || self.reads_what(plan, inputs)
            || sinks.any(|keys| file.sinks.values().any(|today| today == keys))
    }
}

fn home_dir(plan: &AgentPlan, file: &ConfigFile) -> PathBuf {
    file.defaults_dir.join("rosters").join(plan.name.replace('%', "%25").replace('/', "%2F"))
}

fn beside_sources(plan: &AgentPlan) -> impl Iterator<Item = PathBuf> {
    plan.sources
        .values()
        .filter_map(|source| Some(absolute(source.plan.state_dir.as_ref()?).join(ROSTER_FILE)))
}

/// A source's folder may carry the source's name, and then lies beside the one that it had before a rename.
fn beside_other_sources(plan: &AgentPlan, disk: &dyn Disk) -> BTreeSet<PathBuf> {
    const PREFIX: &str = "tailrace-";
    let mut places = BTreeSet::new();
    for dir in plan.sources.values().filter_map(|source| source.plan.state_dir.as_deref().map(absolute)) {
        if dir.file_name().is_some_and(|name| name.to_string_lossy().starts_with(PREFIX))
            && let Some(parent) = dir.parent()
        {
            let names = disk.list(parent).unwrap_or_default().into_iter();
            let siblings = names.filter(|name| name.starts_with(PREFIX)).map(|name| parent.join(name));
            places.extend(siblings.filter(|other| *other != dir).map(|other| other.join(ROSTER_FILE)));
        }
    }
    places
}

/// The copy at a path, if it was written there. One that cannot be used leaves the work to the others.
fn read(disk: &dyn Disk, path: &Path) -> Result<Option<Roster>> {
    let shown = path.display();
    let size = disk.size(path).unwrap_or_default().map(|size| BYTES_MAX.min(size as usize));
    let Some(size) = size else { return Ok(None) };
    let bytes = match disk.open(path).and_then(|mut file| file.read_at(0, size)) {
        // It is another user's.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Ok(None),
        outcome => outcome.context(|| format!("cannot read {shown}"))?,
    };
    match bytes.split_last_chunk() {
        Some((fields, hash)) if *hash == xxh3_64(fields).to_le_bytes() => {
            let roster = Roster::from_bytes(fields).map_err(|error| error.within(shown))?;
            Ok(disk.is_same(&roster.place, path).then_some(roster))
        }
        _ => {
            tracing::warn!(kind = ErrorKind::Damage.field(), "{shown} is damaged, and is ignored");
            Ok(None)
        }
    }
}
