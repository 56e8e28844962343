//! Choosing a partition's position from the group's, this agent's own, and `auto.offset.reset`.
//!
//! `latest` is for a group's first start, and means the partitions' ends as they were before this agent joined. Any
//! other partition without an offset is read from its beginning, since all of it is news.

use std::collections::BTreeMap;

use rdkafka::Offset;
use rdkafka::consumer::Consumer;
use tailrace_core::{ErrorKind, Result};

use super::Reader;
use super::partition::{Partition, list};
use super::position::{Committed, Position, Positions};
use super::subscription::{Reset, Subscription};
use super::survey::Layout;
use super::zookeeper::ZooKeeper;
use crate::client::{ANSWER, epoch_in};

pub struct Choice {
    /// `None` for the partition's beginning.
    pub position: Option<Position>,
    /// The note of the group's offset, if it has one for this incarnation of the topic.
    pub note: Option<String>,
    /// Whether the offsets that were found are of a topic that has been deleted.
    pub is_recreated: bool,
}

impl Reader {
    /// Where the partitions start that the group has never read. Agents that start together each look before they
    /// join, and so before any of them can have committed an offset for a partition that another gets.
    pub(super) fn find_first_start(&self, layout: &Layout) -> Result<Positions> {
        let Subscription { group, reset, zookeeper, migrates, latest_as_of, .. } = &*self.subscription;
        let zookeeper = zookeeper.as_ref().filter(|_| *migrates);
        let (mut starts, mut partitions) = (Positions::new(), Vec::new());
        if *reset != Reset::Latest && zookeeper.is_none() {
            return Ok(starts);
        }
        for (name, topic) in layout {
            let partition = |number: &i32| Partition { topic: name.clone(), id: topic.id, number: *number };
            partitions.extend(topic.leaders.keys().map(partition));
        }
        let committed = self.group_offsets(&partitions)?;
        partitions.retain(|partition| !committed.contains_key(partition));

        if let Some(address) = zookeeper.filter(|_| !partitions.is_empty()) {
            let mut session = ZooKeeper::connect(address)
                .map_err(|error| error.within("to start without old offsets, remove zookeeperConnect"))?;
            for partition in &partitions {
                if let Some(offset) = session.offset(group, partition)? {
                    starts.insert(partition.clone(), Position::at(offset));
                }
            }
        }
        if *reset == Reset::Latest {
            partitions.retain(|new| committed.keys().all(|read| read.topic != new.topic));
            for (partition, bounds) in self.surveyor.bounds(&partitions)? {
                let mut start = bounds.end;
                if let Some(time) = latest_as_of.filter(|_| bounds.first < start.offset)
                    && let Some(first_new) = self.surveyor.first_since(&partition, time)?
                {
                    start = start.moved_to(first_new.min(start.offset));
                }
                starts.entry(partition).or_insert(start);
            }
        }
        Ok(starts)
    }

    /// The offsets that the group has for these partitions.
    pub(super) fn group_offsets(&self, partitions: &[Partition]) -> Result<BTreeMap<Partition, Committed>> {
        let mut offsets = BTreeMap::new();
        if partitions.is_empty() {
            return Ok(offsets);
        }
        let failed =
            |cause| self.error(&format!("read the offsets of group {}", self.subscription.group), cause);
        // A new consumer has yet to find the group's coordinator.
        let answers =
            self.member.committed_offsets(list(partitions, Offset::Invalid), 2 * ANSWER).map_err(failed)?;
        for partition in partitions {
            let Some(found) = answers.find_partition(&partition.topic, partition.number) else { continue };
            found.error().map_err(failed)?;
            if let Offset::Offset(offset) = found.offset() {
                let epoch = epoch_in(&answers, &partition.topic, partition.number);
                offsets.insert(partition.clone(), Committed::parse(offset as u64, epoch, found.metadata()));
            }
        }
        Ok(offsets)
    }

    /// The later of the group's position and the one `known` here.
    pub(super) fn choose(
        &self,
        partition: &Partition,
        committed: Option<Committed>,
        known: &Positions,
    ) -> Result<Choice> {
        let is_stale =
            committed.as_ref().and_then(|found| found.topic_id).is_some_and(|id| !partition.may_be_of(id));
        let committed = committed.filter(|_| !is_stale);
        let mut same_topic = known.keys().filter(|other| other.topic == partition.topic);
        // An offset from before topics had ids. An upgrade keeps the group's offsets; a new topic has none.
        let unnamed = known.get(&Partition { id: 0, ..partition.clone() }).filter(|_| partition.id != 0);
        let has_other_life = is_stale
            || same_topic.clone().any(|other| !partition.may_be_of(other.id))
            || (unnamed.is_some() && committed.is_none());
        let own = known.get(partition).or(unnamed.filter(|_| !has_other_life)).copied();

        let Subscription { group, reset, first_start, .. } = &*self.subscription;
        let position = match (own, &committed) {
            // Another program's offset goes on from this agent's history.
            (Some(own), Some(Committed { position, topic_id: None, .. })) => {
                Some(own.later(Position { offset: position.offset, epoch: position.epoch, ..own }))
            }
            (Some(own), Some(committed)) => Some(own.later(committed.position)),
            (Some(own), None) => Some(own),
            (None, Some(committed)) => Some(committed.position),
            (None, None) => first_start.get().and_then(|starts| starts.get(partition)).copied(),
        };
        if position.is_none() && *reset == Reset::Refuse && !is_stale && same_topic.next().is_none() {
            let why = format!("group {group} has no offset for {partition}, and auto.offset.reset is none");
            return Err(ErrorKind::Server.retry(why));
        }
        let is_recreated = is_stale || (has_other_life && own.is_none());
        Ok(Choice { position, note: committed.map(|committed| committed.note), is_recreated })
    }
}
