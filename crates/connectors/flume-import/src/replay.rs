//! Works out which events a Flume channel still holds.
//!
//! They are those in the checkpoint, taken or not, and those put since, less those whose take was
//! committed. Each event is put once and consumed once, so this needs no merge by write order: a take
//! that is met before its put simply cancels it later.

use std::collections::{BTreeSet, HashMap};
use std::io::ErrorKind;
use std::path::Path;

use tailrace_core::{Context, Result, Tally};

use crate::checkpoint::Checkpoint;
use crate::log::{Action, Log, Pointer, Reader};

/// The events that Flume would deliver at its next start. `logs` are in order of their numbers.
pub(crate) fn backlog(
    logs: &[Log],
    checkpoint_dir: Option<&Path>,
    tally: &Tally,
) -> Result<BTreeSet<Pointer>> {
    let checkpoint = checkpoint_dir.map(usable_checkpoint).transpose()?.unwrap_or_default();
    let Checkpoint { write_order, queue, open_puts, open_takes } = checkpoint;
    let in_doubt = open_takes.iter().flat_map(|(_, pointers)| pointers.iter().copied());
    let mut replay = Replay {
        after: write_order,
        held: queue.into_iter().chain(in_doubt).collect(),
        taken_early: BTreeSet::new(),
        open: open_puts.into_iter().chain(open_takes).collect(),
    };
    for log in logs {
        replay.read(log, tally)?;
    }
    Ok(replay.held)
}

fn usable_checkpoint(dir: &Path) -> Result<Checkpoint> {
    match Checkpoint::read(dir) {
        Err(why)
            if matches!(
                why.kind(),
                ErrorKind::InvalidData | ErrorKind::UnexpectedEof | ErrorKind::NotFound
            ) =>
        {
            tracing::warn!(
                "cannot use Flume's checkpoint in {} ({why}), so its logs are read from their start; with \
                 several dataDirs that may repeat events which Flume delivered",
                dir.display()
            );
            Ok(Checkpoint::default())
        }
        read => read.context(|| format!("cannot read Flume's checkpoint in {}", dir.display())),
    }
}

struct Replay {
    /// The checkpoint's write order.
    after: u64,
    held: BTreeSet<Pointer>,
    taken_early: BTreeSet<Pointer>,
    /// What each transaction has put or taken. One stays in one folder, so its logs come in order.
    open: HashMap<u64, Vec<Pointer>>,
}

impl Replay {
    fn read(&mut self, log: &Log, tally: &Tally) -> Result<()> {
        let mut reader = Reader::open(&log.path)?;
        let (noted_by, noted_length) = log.checkpointed;
        let mut offset = if noted_by <= self.after { noted_length } else { 0 };
        let mut good_until = offset;
        while offset < reader.end() {
            // Bytes that no record follows are padding or a torn last entry. Any others are damage.
            let Some(record) = reader.record(offset)? else {
                offset += 1;
                continue;
            };
            if offset > good_until {
                tracing::error!(
                    kind = tailrace_core::ErrorKind::Damage.field(),
                    "{} is damaged from byte {good_until} to {offset}; events recorded there are lost or \
                     will be repeated",
                    log.path.display()
                );
                tally.add_loss("bytes", offset - good_until);
            }
            if record.write_order > self.after {
                self.apply(
                    record.transaction,
                    &record.action,
                    Pointer { log: log.id, offset: offset as u32 },
                );
            }
            (offset, good_until) = (record.end, record.end);
        }
        Ok(())
    }

    fn apply(&mut self, transaction: u64, action: &Action<'_>, at: Pointer) {
        let (add_to, cancel_in) = match action {
            Action::Put(_) => return self.open.entry(transaction).or_default().push(at),
            Action::Take(put) => return self.open.entry(transaction).or_default().push(*put),
            Action::Rollback => return drop(self.open.remove(&transaction)),
            Action::Skip => return,
            Action::CommitPuts => (&mut self.held, &mut self.taken_early),
            Action::CommitTakes => (&mut self.taken_early, &mut self.held),
        };
        let pointers = self.open.remove(&transaction).unwrap_or_default();
        add_to.extend(pointers.into_iter().filter(|pointer| !cancel_in.remove(pointer)));
    }
}
