//! Counting the records that are not yet read.

use std::time::{Duration, Instant};

use rdkafka::Offset;
use rdkafka::consumer::Consumer;
use tailrace_core::Result;

use super::{Partition, Reader, SURVEY};
use crate::client::ANSWER;

/// How often the lag is worked out, and how long it may hold up reading once in a survey.
const LAG_EVERY: Duration = Duration::from_millis(100);
const LAG_PATIENCE: Duration = Duration::from_millis(250);

impl Reader {
    /// About how many records are unread, once the group has given this member its share.
    pub fn lag(&self) -> Result<Option<u64>> {
        if !self.has_share || !self.ready.is_empty() || !self.rewound.is_empty() || self.rebalance().is_some()
        {
            return Ok(None);
        }
        let ends = self.surveyor.offsets(self.owned.keys(), Offset::End, ANSWER)?;
        Ok(Some(self.unread(self.owned.keys().zip(&ends))?))
    }

    /// Like [`Self::lag`], but it misses the records of the last few seconds. It asks the cluster only
    /// while nothing is read, as behind a full channel.
    pub fn known_lag(&self) -> Option<u64> {
        if self.known_lag.get().1.elapsed() >= SURVEY {
            let ends = self.surveyor.offsets(self.owned.keys(), Offset::End, LAG_PATIENCE).ok();
            self.note_lag(ends.as_ref().map(|ends| self.owned.keys().zip(ends).collect()));
        }
        self.known_lag.get().0
    }

    /// Only monitoring wants this, so it waits little, and leaves a failure for the fetch to report.
    pub(super) fn measure_lag(&mut self, is_survey_due: bool) {
        if is_survey_due || !self.ends.keys().eq(self.owned.keys()) {
            let ends = self.surveyor.offsets(self.owned.keys(), Offset::End, LAG_PATIENCE);
            let mut ends = ends.unwrap_or_default().into_iter();
            self.ends = self.owned.keys().map(|partition| (partition.clone(), ends.next())).collect();
        } else if self.known_lag.get().1.elapsed() < LAG_EVERY {
            return;
        }
        self.note_lag(self.ends.iter().map(|(partition, end)| Some((partition, end.as_ref()?))).collect());
    }

    fn note_lag(&self, ends: Option<Vec<(&Partition, &u64)>>) {
        let fetched: usize = self.ready.iter().map(|(_, batch)| batch.len()).sum();
        let unread = ends.filter(|_| self.has_share).and_then(|ends| self.unread(ends.into_iter()).ok());
        self.known_lag.set((unread.map(|unread| unread + fetched as u64), Instant::now()));
    }

    fn unread<'a>(&self, ends: impl Iterator<Item = (&'a Partition, &'a u64)>) -> Result<u64> {
        // Unlike the offset of the last event, this moves past transaction markers and aborted records.
        let positions = self.member.position().map_err(|cause| self.error("tell the position", cause))?;
        let unread = |(partition, end): (&Partition, &u64)| {
            let position = positions.find_partition(&partition.topic, partition.number);
            let position = position.and_then(|found| u64::try_from(found.offset().to_raw()?).ok());
            Some(end.saturating_sub(position.unwrap_or(0).max(*self.owned.get(partition)?)))
        };
        Ok(ends.filter_map(unread).sum())
    }
}
