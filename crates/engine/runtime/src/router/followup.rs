//! What follows a put that every channel has: its client is acknowledged, and its source hears when it is safe.

use std::sync::Arc;

use parking_lot::Mutex;
use tailrace_core::channel::{StreamUpdate, Ticket};
use tailrace_core::source::{Ack, Put, StreamName};

use super::Router;

/// Beyond this many puts that wait to be safe, later ones are reported together.
const MOST_UNSAFE: usize = 4096;

/// What to do once a put is safe in every channel.
pub(super) struct Followup {
    /// One for each target.
    tickets: Vec<Ticket>,
    receipt: Option<u64>,
    retired: Vec<StreamName>,
}

impl Router {
    pub(super) fn follow_up(&mut self, put: Put) {
        if let Some(ack) = put.ack {
            self.acknowledge_when_accepted(ack);
        }
        if put.receipt.is_none() && put.retired.is_empty() {
            return;
        }
        let tickets = self.targets.iter().map(|target| target.ticket).collect();
        if self.not_yet_safe.len() >= MOST_UNSAFE
            && let Some(last) = self.not_yet_safe.back_mut()
        {
            last.tickets = tickets;
            last.receipt = put.receipt.or(last.receipt);
            last.retired.extend(put.retired);
        } else {
            self.not_yet_safe.push_back(Followup { tickets, receipt: put.receipt, retired: put.retired });
        }
    }

    /// The last receipt that has become safe. Streams that ended before it are retired.
    pub fn collect_safe(&mut self) -> Option<u64> {
        let is_safe = |followup: &mut Followup| {
            let mut pairs = self.targets.iter().zip(&followup.tickets);
            pairs.all(|(target, ticket)| !target.keeps_position || target.producer.is_safe(*ticket))
        };
        let mut receipt = None;
        let mut retired = Vec::new();
        while let Some(followup) = self.not_yet_safe.pop_front_if(is_safe) {
            receipt = followup.receipt.or(receipt);
            retired.extend(followup.retired.into_iter().map(|name| (name, StreamUpdate::Retire)));
        }
        self.queue_updates(|_| retired.clone());
        receipt
    }

    /// Whether the source waits to hear that something is safe.
    pub fn expects_safety(&self) -> bool {
        !self.not_yet_safe.is_empty()
    }

    /// Has the last of the channels that must have the put send its acknowledgement.
    fn acknowledge_when_accepted(&self, ack: Ack) {
        let countdown = Arc::new(Mutex::new((self.keepers().count(), Some(ack))));
        for target in self.keepers() {
            let countdown = countdown.clone();
            let count_down = move || {
                let (left, ack) = &mut *countdown.lock();
                *left -= 1;
                if *left == 0
                    && let Some(ack) = ack.take()
                {
                    ack.send(Ok(()));
                }
            };
            target.producer.when_accepted(target.ticket, Box::new(count_down));
        }
    }
}
