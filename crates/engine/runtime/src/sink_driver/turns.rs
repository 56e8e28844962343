//! A sink's part in its group: taking events only in its turn, and handing over a commit in doubt.

use std::time::Duration;

use tailrace_core::plan::GroupPolicy;
use tailrace_core::{Batch, Counts, Repeat, Result, counted};

use super::SinkDriver;
use super::commit::Session;
use crate::group::Standing;

impl SinkDriver {
    /// Adds events to the lease, if it is this sink's turn.
    pub(super) fn take(&self, session: &mut Session, wait: Duration) -> Result<Option<Batch>> {
        let limit = if self.watch.is_careful() { 1 } else { self.plan.write_limit };
        let Some(gate) = &self.gate else { return session.lease.take(limit, wait) };
        // Dividing the partitions balances the load, and a member cannot take another's turn.
        if self.consumer.partitions().is_some() && gate.group.policy != GroupPolicy::Failover {
            return session.lease.take(limit, wait);
        }
        if !gate.admits(&self.name, wait) {
            // A standby gives its partitions up, but only between checkpoints.
            if session.taken_since.is_none() {
                self.leave_partitions();
            }
            return Ok(None);
        }
        let batch = session.lease.take(limit.min(gate.portion(self.channel.status().queued)), wait)?;
        if batch.is_some() {
            gate.pass(&self.name);
        }
        Ok(batch)
    }

    /// Lets the rest of the group have the events that this member may or may not have delivered.
    pub(super) fn hand_over_if_overdue(&mut self, failing_for: Duration) -> Result<()> {
        let Some(gate) = &self.gate else { return Ok(()) };
        if failing_for < gate.group.hand_over_after || self.is_committed || !gate.has_working_member() {
            return Ok(());
        }
        let events = self.consumer.hand_over()?;
        if events > 0 {
            tracing::warn!(
                "handing {} to the rest of the group; they may be delivered twice",
                counted(events, "event")
            );
            self.counter.raise_saved(&Counts::of(Repeat::Possible, events));
        }
        Ok(())
    }

    /// Tells the rest of the group how this member is doing.
    pub(super) fn stand(&self, standing: Standing) {
        if let Some(gate) = &self.gate {
            gate.set(&self.name, standing);
        }
    }
}
