//! Starting to read partitions, and finding out what Kafka has lost or deleted since they were last read.

use std::collections::BTreeMap;
use std::ops::Range;

use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};
use tailrace_core::{ErrorKind, Result};

use super::Reader;
use super::member::{self, Decision};
use super::partition::{Notes, Offsets, Partition, list};
use super::position::{Landmark, Position, Positions};
use super::probe::{Finding, Probe};
use super::subscription::Reset;
use super::survey::Bounds;
use crate::client::ANSWER;

/// Partitions that are about to be read.
#[derive(Default)]
pub struct Offer {
    /// Where to read from.
    pub positions: Positions,
    /// The notes of the group's offsets.
    pub notes: Notes,
    /// Whether the group must have the positions before anything is read.
    pub must_commit: bool,
    /// The partitions that have no position, because no leader has vouched for one.
    unanswered: Vec<Partition>,
    bounds: BTreeMap<Partition, Bounds>,
    /// The offsets that were read, and whose records Kafka has lost since.
    pub lost: BTreeMap<Partition, Range<u64>>,
    recreated: Vec<Partition>,
}

/// What came of having an offered partition start at another offset.
pub enum Moved {
    There,
    /// Kafka has lost records below that offset, so it starts here, after one more truncation.
    ToCut(Position),
    /// Its leader does not answer, so it waits.
    Nowhere,
}

impl Offer {
    /// Where a partition ended when it was offered.
    pub fn end_of(&self, partition: &Partition) -> u64 {
        self.bounds.get(partition).map_or(0, |bounds| bounds.end.offset)
    }
}

impl Reader {
    /// Works out where to read these partitions from. `known` are this agent's positions, and `furthest` has the
    /// offsets beyond those up to which some of its channels hold a partition.
    pub fn offer(&self, partitions: &[Partition], known: &Positions, furthest: &Offsets) -> Result<Offer> {
        let mut committed = self.group_offsets(partitions)?;
        let mut offer = Offer { bounds: self.surveyor.bounds(partitions)?, ..Offer::default() };
        let mut probe = Probe::new(&self.subscription, &self.surveyor);
        for partition in partitions {
            let choice = self.choose(partition, committed.remove(partition), known)?;
            self.refuse_if_noted_short(partition, choice.note.as_deref())?;
            let Some(&bounds) = offer.bounds.get(partition) else {
                offer.unanswered.push(partition.clone());
                continue;
            };
            let mut position = choice.position.unwrap_or(Position::at(bounds.first));
            let own = known.get(partition).filter(|own| own.truncations == position.truncations);
            let held =
                own.map_or(0, |own| furthest.get(partition).map_or(own.offset, |held| own.offset.max(*held)));
            let reached = held.max(position.offset);
            let is_of_later_epoch =
                own.and_then(|own| own.epoch).is_some_and(|own| position.epoch > Some(own));
            let finding = match position.epoch {
                // Another member has read records of a later epoch at offsets that this agent has read too.
                _ if is_of_later_epoch && held > position.offset => Finding::CutAt(position.offset),
                _ if reached <= bounds.first => Finding::Unknown,
                Some(epoch) => probe.check(partition, reached, epoch, bounds.end)?,
                None => Finding::Whole,
            };
            match finding {
                Finding::Whole => {}
                Finding::Unknown => position.epoch = None,
                Finding::NoAnswer => {
                    offer.unanswered.push(partition.clone());
                    continue;
                }
                Finding::CutAt(cut) => {
                    offer.lost.insert(partition.clone(), cut..reached);
                    position.truncations += 1;
                    position.offset = position.offset.min(cut);
                    position.old_ids_below = position.old_ids_below.min(cut);
                }
            }
            if position.old_ids_below == u64::MAX {
                position.old_ids_below = bounds.end.offset;
            }
            // Until the group has an offset, a start on another disk would take a later end for `latest`.
            offer.must_commit |= choice.note.is_none() && self.subscription.reset == Reset::Latest;
            offer.notes.extend(choice.note.map(|note| (partition.clone(), note)));
            if choice.is_recreated {
                offer.recreated.push(partition.clone());
            }
            offer.positions.insert(partition.clone(), position);
        }
        Ok(offer)
    }

    /// Gives the group the notes of some offered partitions, before any is read.
    pub fn announce(&self, offer: &Offer, partitions: &[Partition]) -> Result<()> {
        let mut positions = offer.positions.clone();
        // The group's offset is the evidence of a loss, until the start has reported that.
        positions.retain(|one, _| {
            partitions.contains(one) && !offer.lost.contains_key(one) && !offer.recreated.contains(one)
        });
        self.send_with(&positions, &offer.notes, CommitMode::Sync)
            .map_err(|cause| self.error("commit offsets", cause))
    }

    /// Has an offered partition start at another offset. No record that was read below that had a later epoch than the
    /// `landmark`.
    pub fn move_offer(
        &self,
        offer: &mut Offer,
        partition: &Partition,
        offset: u64,
        landmark: Option<Landmark>,
    ) -> Result<Moved> {
        let (Some(position), Some(bounds)) =
            (offer.positions.get_mut(partition), offer.bounds.get_mut(partition))
        else {
            return Ok(Moved::Nowhere);
        };
        let offered = *position;
        *position = offered.moved_to(offset);
        // The leader has vouched for the records up to the offered position.
        if offset <= offered.offset.max(bounds.first) {
            return Ok(Moved::There);
        }
        // A former owner may have read on since the offer, so the end as it was then proves nothing.
        if offset > bounds.end.offset {
            bounds.end = self.ask_end(partition)?;
        }
        let Some(epoch) = landmark.map(|landmark| landmark.epoch).or(offered.epoch) else {
            return Ok(Moved::There);
        };
        let mut probe = Probe::new(&self.subscription, &self.surveyor);
        let at = |offset| match landmark {
            Some(landmark) if landmark.offset <= offset => Position { offset, epoch: Some(epoch), ..offered },
            _ => offered.moved_to(offset),
        };
        match probe.check(partition, offset, epoch, bounds.end)? {
            Finding::Whole => *position = at(offset),
            Finding::Unknown => {}
            Finding::NoAnswer => {
                offer.positions.remove(partition);
                offer.unanswered.push(partition.clone());
                return Ok(Moved::Nowhere);
            }
            // A partition that has yet to fill up is refused as short.
            Finding::CutAt(_) if landmark.is_none() && offset > bounds.end.offset => {}
            Finding::CutAt(cut) if landmark.is_none() => self.report_election(partition, cut..offset),
            Finding::CutAt(cut) => {
                // Another destination may have gone on past the cut, among the new records.
                let is_past = offered.epoch.is_some() && cut <= offered.offset;
                *position = if is_past { offered } else { at(cut) };
                position.truncations += 1;
                position.old_ids_below = position.old_ids_below.min(cut);
                offer.lost.insert(partition.clone(), cut..offset);
                return Ok(Moved::ToCut(*position));
            }
        }
        Ok(Moved::There)
    }

    fn report_election(&self, partition: &Partition, Range { start, end }: Range<u64>) {
        tracing::warn!(
            kind = ErrorKind::Loss.field(),
            "{partition} got a new leader at offset {start}, and nothing shows whether its destination's offset {end} \
             was stored before that; if so, Kafka has lost records and the new ones at those offsets are skipped"
        );
        self.tally.add_possible_loss("refilled_partitions", 1);
    }

    /// Reads gained partitions, or owned ones again, and returns where it really starts: later, if retention has
    /// deleted those records. A partition without a position waits, and is offered again once its leader answers.
    pub fn start(&mut self, mut offer: Offer) -> Result<Positions> {
        let ends = offer.bounds.iter().map(|(partition, bounds)| (partition.clone(), bounds.end)).collect();
        self.refuse_short(&offer.positions, &ends)?;
        self.report_losses(&mut offer);
        let Offer { positions, notes, must_commit, unanswered, bounds, .. } = offer;
        self.fetch_from(&positions, &unanswered).map_err(|cause| self.error("start reading", cause))?;
        self.ready
            .retain(|run| !positions.contains_key(&run.partition) && !unanswered.contains(&run.partition));
        for partition in unanswered {
            self.forget(&partition);
            self.note_answer(&partition, None);
            self.waiting.insert(partition);
        }
        for (partition, position) in &positions {
            self.waiting.remove(partition);
            self.note_answer(partition, bounds.get(partition).map(|bounds| bounds.end.offset));
            if self
                .owned
                .insert(partition.clone(), *position)
                .is_some_and(|fetched| fetched.offset > position.offset)
            {
                self.rewound.insert(partition.clone());
            }
        }
        self.notes.extend(notes);
        if must_commit {
            self.commit_and_wait(&positions)?;
        }
        for (partition, position) in &positions {
            tracing::info!("reading {partition} from offset {}", position.offset);
        }
        self.has_share = true;
        Ok(positions)
    }

    fn fetch_from(&self, positions: &Positions, unanswered: &[Partition]) -> KafkaResult<()> {
        let mut partitions = TopicPartitionList::new();
        for (partition, position) in positions {
            // With the epoch, librdkafka itself notices a truncation that comes later.
            partition.add_to(&mut partitions, position.offset, position.epoch);
        }
        let gain = self.member.context().decision.lock().take_if(|decision| decision.is_gain);
        if gain.is_some() {
            // The group's decision must be obeyed whole. These are paused before anything is fetched.
            for partition in unanswered {
                partition.add_to(&mut partitions, 0, None);
            }
            member::obey(&self.member, &Decision { is_gain: true, partitions })?;
        } else if !positions.is_empty() {
            for element in self.member.seek_partitions(partitions, ANSWER)?.elements() {
                element.error()?;
            }
        }
        self.member.pause(&list(unanswered, Offset::Invalid))?;
        self.member.resume(&list(positions.keys(), Offset::Invalid))
    }

    /// Counts what is gone, and moves each position past what retention has deleted.
    fn report_losses(&self, Offer { positions, bounds, lost, recreated, .. }: &mut Offer) {
        for partition in recreated.iter() {
            tracing::warn!(
                "{partition} belongs to a topic that was deleted and created again; the new one is read from \
                 its start, and anything unread in the old one is lost"
            );
            self.tally.add_possible_loss("recreated_partitions", 1);
        }
        for (partition, Range { start, end }) in lost.iter() {
            tracing::error!(
                kind = ErrorKind::Loss.field(),
                "Kafka has lost offsets {start} to {} of {partition}, as it can in an unclean election. Those had \
                 been read, but any records after them had not. The records that take their place are read too",
                end - 1
            );
            self.tally.add_possible_loss("truncated_partitions", 1);
            self.tally.add_figure("truncated_offsets", end - start);
        }
        for (partition, position) in positions.iter_mut() {
            let first = bounds.get(partition).map_or(0, |bounds| bounds.first);
            if position.offset < first {
                tracing::error!(
                    kind = ErrorKind::Loss.field(),
                    "offsets {} to {} of {partition} were deleted before they were read",
                    position.offset,
                    first - 1
                );
                self.tally.add_loss("to_retention", first - position.offset);
                *position = position.moved_to(first);
            }
        }
    }
}
