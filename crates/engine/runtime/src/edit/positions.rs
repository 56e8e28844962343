//! Taking a source's positions along to the channels that it feeds from now on.
//!
//! Those channels are synced before the ones that it has left are told so. A crash in between leaves the same
//! positions in both.

use std::collections::BTreeMap;

use tailrace_core::channel::{Rewrite, SourceRecord, Stream};
use tailrace_core::plan::SourceNode;
use tailrace_core::source::StreamName;
use tailrace_core::{ErrorKind, Result};

use super::profile::{Profile, Role, division, inputs, refuse_if_in_memory};
use crate::OpenChannel;
use crate::dead_letters::is_runtime_stream;

type Streams = BTreeMap<StreamName, Stream>;

/// One channel, and what it holds for the source.
struct Holder<'a> {
    channel: &'a OpenChannel,
    record: SourceRecord,
    profile: Profile,
    /// What the channel is to the source in the plan.
    next_role: Role,
}

/// `records` has every channel with what it holds for the source, which is not running. `may_repeat` is the
/// user's leave to go on where that cannot be done exactly.
pub fn follow(
    name: &str,
    node: &SourceNode,
    identity: u64,
    may_repeat: bool,
    records: Vec<(&OpenChannel, Option<SourceRecord>)>,
) -> Result<()> {
    let ids: BTreeMap<_, _> = records.iter().map(|(channel, _)| (&channel.name, channel.id())).collect();
    let division = division(node, &ids);
    let mut holders = Vec::new();
    for (channel, record) in records {
        holders.push(Holder::new(channel, record, node)?);
    }
    let is_uneven = is_uneven(name, &holders, division)?;
    if is_uneven && !may_repeat {
        return Err(ErrorKind::Configuration.fatal(format!(
            "source \"{name}\" ended before all its channels had their share of what it read last, so it cannot \
             divide its events in another way yet; run the earlier configuration until the source has caught up, \
             or start with `--abandon {name}` to read that input again"
        )));
    }
    let positions = if is_uneven {
        tracing::warn!(
            "source \"{name}\" reads again what only some channels have, so events may be doubled"
        );
        Some(lowest(holders.iter().filter(|holder| holder.profile.role == Role::KeepsPosition)))
    } else {
        positions(&holders)
    };
    if holders.iter().any(|holder| holder.profile.role == Role::Former && holder.next_role != Role::Former) {
        // After a reload the events below these positions may not be synced yet, and nothing would read them again.
        for holder in holders.iter().filter(|holder| holder.profile.role != Role::Former) {
            holder.channel.sync()?;
        }
    }

    for holder in holders.iter().filter(|holder| holder.next_role != Role::Former) {
        let mut record = holder.record.clone();
        if is_uneven {
            record.streams.retain(|name, _| is_runtime_stream(name));
        }
        let is_joining = (is_uneven || holder.profile.role == Role::Former) && positions.is_some();
        if is_joining && let Some(positions) = &positions {
            catch_up(&mut record, positions);
        }
        let mut channel_names = holder.profile.channel_names.clone();
        channel_names.extend(node.channels.iter().map(|channel| (ids[channel], channel.clone())));
        Profile { identity, inputs: inputs(node), role: holder.next_role, channel_names, division }
            .write(&mut record)?;
        holder.store(name, record)?;
        // A first profile waits for the sync of the first events, so that an agent starts on a full disk too.
        if is_joining || holder.profile.division.is_some_and(|before| Some(before) != division) {
            holder.channel.sync()?;
        }
    }
    for holder in holders.iter().filter(|holder| holder.is_left()) {
        refuse_if_in_memory(holder.channel, name)?;
        let mut record = holder.record.clone();
        Profile { identity, role: Role::Former, ..holder.profile.clone() }.write(&mut record)?;
        holder.store(name, record)?;
        holder.channel.sync()?;
    }
    Ok(())
}

impl<'a> Holder<'a> {
    fn new(channel: &'a OpenChannel, record: Option<SourceRecord>, node: &SourceNode) -> Result<Self> {
        let profile = match &record {
            Some(record) => Profile::read(record)?.unwrap_or_default(),
            None => Profile { role: Role::Former, ..Profile::default() },
        };
        let next_role = if !node.channels.contains(&channel.name) {
            Role::Former
        } else if node.keeps_position_in(&channel.name) {
            Role::KeepsPosition
        } else {
            Role::Optional
        };
        Ok(Self { channel, record: record.unwrap_or_default(), profile, next_role })
    }

    fn is_left(&self) -> bool {
        self.profile.role != Role::Former && self.next_role == Role::Former
    }

    fn streams(&self) -> impl Iterator<Item = (&StreamName, &Stream)> {
        self.record.streams.iter().filter(|(name, _)| !is_runtime_stream(name))
    }

    fn store(&self, source: &str, record: SourceRecord) -> Result<()> {
        if record == self.record {
            return Ok(());
        }
        self.channel
            .rewrite(Rewrite { sources: [(source.to_owned(), Some(record))].into(), ..Rewrite::default() })
    }
}

/// Where the source stands, by the channels that know best. `None` if it has fed none.
fn positions(holders: &[Holder<'_>]) -> Option<Streams> {
    // A channel that joins as another is left takes that one's place, and goes on exactly where it ends. One
    // without a profile may have been left long ago.
    let rank = |holder: &Holder<'_>| {
        let is_replaced = holder.is_left() && !holder.profile.channel_names.is_empty();
        (holder.profile.role, !is_replaced, holder.is_left())
    };
    let fed = || holders.iter().filter(|holder| holder.profile.role != Role::Former);
    let best = fed().map(rank).min()?;
    Some(lowest(fed().filter(|holder| rank(holder) == best)))
}

fn lowest<'a>(holders: impl Iterator<Item = &'a Holder<'a>>) -> Streams {
    let mut lowest = Streams::new();
    for (name, stream) in holders.flat_map(Holder::streams) {
        let lowest = lowest.entry(name.clone()).or_insert_with(|| stream.clone());
        lowest.mark = lowest.mark.min(stream.mark);
        if stream.cursor.position < lowest.cursor.position {
            lowest.cursor.clone_from(&stream.cursor);
        }
    }
    lowest
}

/// Gives a record these streams in place of its own. What the channel already holds of one stays held.
fn catch_up(record: &mut SourceRecord, positions: &Streams) {
    record.streams.retain(|name, _| is_runtime_stream(name) || positions.contains_key(name));
    for (name, stream) in positions {
        let own = record.streams.entry(name.clone()).or_insert_with(|| stream.clone());
        own.mark = own.mark.max(stream.mark);
        if own.cursor.position <= stream.cursor.position {
            own.cursor.clone_from(&stream.cursor);
        }
    }
}

/// After a crash, one channel may have its share of some input and another not. That input is read again, and
/// dividing it in another way would lose some events and repeat others. Returns whether that is so.
fn is_uneven(source: &str, holders: &[Holder<'_>], division: Option<u64>) -> Result<bool> {
    let keepers = || holders.iter().filter(|holder| holder.profile.role == Role::KeepsPosition);
    if keepers().all(|holder| holder.profile.division.is_none_or(|old| Some(old) == division)) {
        return Ok(false);
    }
    let mut marks = BTreeMap::new();
    for holder in keepers() {
        refuse_if_in_memory(holder.channel, source)?;
        for (name, stream) in holder.streams() {
            if *marks.entry(name).or_insert(stream.mark) != stream.mark {
                return Ok(true);
            }
        }
    }
    Ok(false)
}
