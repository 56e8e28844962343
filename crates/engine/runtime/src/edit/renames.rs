//! Giving what the channels hold for each source the names that the plan uses.

use std::collections::{BTreeMap, BTreeSet};

use tailrace_core::channel::{Rewrite, SourceRecord};
use tailrace_core::plan::AgentPlan;
use tailrace_core::{Count, Counts, Fate, Host, Result};

use super::profile::{Inputs, Profile, are_of_different_types, inputs, refuse_if_in_memory};
use crate::OpenChannel;
use crate::dead_letters::empty_outboxes;

/// What one channel holds for one source.
struct Stored<'a> {
    channel: &'a OpenChannel,
    name: String,
    profile: Profile,
}

/// Signs that a record belongs to the source with this name and these inputs, the surest first.
const SIGNS: [fn(&Stored<'_>, &str, &Inputs) -> bool; 3] = [
    |stored, name, inputs| {
        let known = &stored.profile.inputs;
        stored.name == name && (known.is_empty() || !known.is_disjoint(inputs))
    },
    |stored, _, inputs| !stored.profile.inputs.is_disjoint(inputs),
    |stored, name, inputs| stored.name == name && !are_of_different_types(&stored.profile.inputs, inputs),
];

/// Renames sources in `channels`, and channels in the sources' counts. `names` has the plan's name for each channel
/// id. Returns each source's [identity](Profile::identity).
pub fn follow<'a>(
    plan: &'a AgentPlan,
    channels: &[&OpenChannel],
    names: &BTreeMap<u128, String>,
    running: &BTreeSet<String>,
    host: &dyn Host,
) -> Result<BTreeMap<&'a String, u64>> {
    let all = read(channels, host)?;
    let identities = identify(plan, &all, host);
    for channel in channels {
        let mut rewrite = Rewrite::default();
        for stored in all.iter().filter(|stored| stored.channel.id() == channel.id()) {
            let name = new_name(stored, &identities);
            let is_running = running.contains(&stored.name)
                && plan.sources_of(&channel.name).any(|(source, _)| *source == stored.name);
            let mut known = stored.profile.channel_names.iter();
            let names_channel_anew = known.any(|(id, old)| names.get(id).is_some_and(|new| new != old));
            if is_running || (name == stored.name && !names_channel_anew) {
                continue;
            }
            if name != stored.name {
                refuse_if_in_memory(channel, &stored.name)?;
                tracing::info!(
                    "in channel \"{}\", source \"{}\" goes on as \"{name}\"",
                    channel.name,
                    stored.name
                );
            }
            // The dead letters know a source's outbox by the source's name, so a full one would be stored twice.
            empty_outboxes(&***channel, &channel.dead_letters)?;
            let record = channel.sources().remove(&stored.name).unwrap_or_default();
            // Another source may have taken this name already.
            rewrite.sources.entry(stored.name.clone()).or_insert(None);
            rewrite.sources.insert(name, Some(with_channel_names(record, stored.profile.clone(), names)?));
        }
        if !rewrite.sources.is_empty() {
            channel.rewrite(rewrite)?;
        }
    }
    Ok(identities)
}

/// A record without a profile is given the identity that its name has elsewhere, or a new one.
fn read<'a>(channels: &[&'a OpenChannel], host: &dyn Host) -> Result<Vec<Stored<'a>>> {
    let (mut all, mut bare) = (Vec::new(), Vec::new());
    for channel in channels {
        for (name, record) in channel.sources() {
            match Profile::read(&record)? {
                Some(profile) => all.push(Stored { channel, name, profile }),
                None => bare.push(Stored { channel, name, profile: Profile::default() }),
            }
        }
    }
    for mut stored in bare {
        let namesake = all.iter().find(|other| other.name == stored.name);
        stored.profile.identity = namesake.map_or_else(|| host.random(), |other| other.profile.identity);
        stored.profile.inputs = namesake.map(|other| other.profile.inputs.clone()).unwrap_or_default();
        all.push(stored);
    }
    Ok(all)
}

fn identify<'a>(plan: &'a AgentPlan, all: &[Stored<'_>], host: &dyn Host) -> BTreeMap<&'a String, u64> {
    let (mut identities, mut taken) = (BTreeMap::new(), BTreeSet::new());
    for is_sign in SIGNS {
        for (name, source) in &plan.sources {
            if identities.contains_key(name) {
                continue;
            }
            let inputs = inputs(source);
            let mut free = all.iter().filter(|stored| !taken.contains(&stored.profile.identity));
            if let Some(found) = free.find(|stored| is_sign(stored, name, &inputs)) {
                identities.insert(name, found.profile.identity);
                taken.insert(found.profile.identity);
            }
        }
    }
    for name in plan.sources.keys() {
        identities.entry(name).or_insert_with(|| host.random());
    }
    identities
}

/// A source that is gone keeps its name, unless another source needs that.
fn new_name(stored: &Stored<'_>, identities: &BTreeMap<&String, u64>) -> String {
    let identity = stored.profile.identity;
    match identities.iter().find(|(_, found)| **found == identity) {
        Some((name, _)) => (*name).clone(),
        None if identities.contains_key(&stored.name) => format!("{}~{:08x}", stored.name, identity as u32),
        None => stored.name.clone(),
    }
}

fn with_channel_names(
    mut record: SourceRecord,
    mut profile: Profile,
    names: &BTreeMap<u128, String>,
) -> Result<SourceRecord> {
    let mut renamed = BTreeMap::new();
    for (id, name) in &mut profile.channel_names {
        if let Some(new) = names.get(id) {
            renamed.insert(std::mem::replace(name, new.clone()), new);
        }
    }
    let counts: Counts = std::mem::take(&mut record.counts);
    for (count, amount) in counts.iter() {
        let mut count = count.clone();
        if let Count::Fate(
            Fate::SkippedOptional(name) | Fate::DeadLetteredIn(name) | Fate::ReplayedFrom(name),
        ) = &mut count
            && let Some(new) = renamed.get(name)
        {
            name.clone_from(new);
        }
        record.counts.add(count, *amount);
    }
    profile.write(&mut record)?;
    Ok(record)
}
