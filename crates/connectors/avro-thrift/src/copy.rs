//! The copy of its events that an intent carries when the sink has interceptors.
//!
//! After a failure the sink must send the very same events again, in the same places. The channel holds them
//! as they were before the interceptors, and a second run of those could drop, add, reject or stamp other
//! events than the first, all the more after an edit. So the interceptors never run twice for one intent.

use std::collections::VecDeque;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tailrace_core::sink::{Checkpoint, Replay};
use tailrace_core::{Batch, Result};

/// What a sink was given for one checkpoint.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Copied {
    /// The index and the bodies of each write.
    batches: VecDeque<(Vec<u8>, Bytes)>,
    /// Whether the checkpoint took any events. A window's last results come from none.
    has_taken: bool,
    /// How many events have been read again.
    #[serde(skip)]
    read: u64,
}

impl Copied {
    pub fn new(written: &[Batch], checkpoint: &Checkpoint) -> Result<Self> {
        let batches = written.iter().map(Batch::to_parts).collect::<Result<_>>()?;
        Ok(Self { batches, has_taken: !checkpoint.spans.is_empty(), read: 0 })
    }

    /// Whether the intent has given up the events that the copy was made from, as when they were handed over to
    /// another sink of a group. Sending the copy would then double them. A channel whose broker has lost them all
    /// replays an empty batch, and then the copy is all that is left.
    pub fn is_obsolete(&self, originals: &mut dyn Replay) -> Result<bool> {
        Ok(self.has_taken && originals.next()?.is_none())
    }
}

impl Replay for Copied {
    fn next(&mut self) -> Result<Option<(u64, Batch)>> {
        let Some((index, bodies)) = self.batches.pop_front() else { return Ok(None) };
        let batch = Batch::decode(&index, bodies)?;
        let first = self.read;
        self.read += batch.len() as u64;
        Ok(Some((first, batch)))
    }
}
