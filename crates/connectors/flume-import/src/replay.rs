//! Works out which events a Flume channel still holds.
//!
//! They are those in the checkpoint, taken or not, and those put since, less those whose take was
//! committed. Each event is put once and consumed once, so this needs no merge by write order: a take
//! that is met before its put simply cancels it later.

use std::collections::{BTreeSet, HashMap};
use std::io::ErrorKind::{InvalidData, NotFound, UnexpectedEof};
use std::path::Path;

use tailrace_core::{Context, ErrorKind, Result, Tally};

use crate::checkpoint::Checkpoint;
use crate::log::{Action, Log, Pointer, Reader, Record};

/// The events that Flume would deliver at its next start. `logs` are in order of their numbers.
pub(crate) fn backlog(
    logs: &[Log],
    checkpoint_dir: Option<&Path>,
    tally: &Tally,
) -> Result<BTreeSet<Pointer>> {
    let checkpoint = checkpoint_dir.map(usable_checkpoint).transpose()?.unwrap_or_default();
    let Checkpoint { write_order, held, open } = checkpoint;
    let mut replay = Replay { after: write_order, held, taken_early: BTreeSet::new(), open };
    for log in logs {
        replay.read(log, tally)?;
    }
    Ok(replay.held)
}

fn usable_checkpoint(dir: &Path) -> Result<Checkpoint> {
    match Checkpoint::read(dir) {
        Err(why) if matches!(why.kind(), InvalidData | UnexpectedEof | NotFound) => {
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
        let (noted_by, noted_length) = log.checkpointed;
        let mut good_until = if noted_by <= self.after { noted_length } else { 0 };
        Reader::open(&log.path)?.scan(good_until, |offset, record| {
            // Bytes that no record follows are padding or a torn last entry. Any others are damage.
            if offset > good_until {
                tracing::error!(
                    kind = ErrorKind::Damage.field(),
                    "{} is damaged from byte {good_until} to {offset}; events recorded there are lost or \
                     will be repeated",
                    log.path.display()
                );
                tally.add_loss("bytes", offset - good_until);
            }
            if record.write_order > self.after {
                self.apply(&record, Pointer { log: log.id, offset: offset as u32 });
            }
            good_until = record.end;
        })
    }

    fn apply(&mut self, record: &Record<'_>, at: Pointer) {
        let transaction = record.transaction;
        let (add_to, cancel_in) = match record.action {
            Action::Put { .. } => return self.open.entry(transaction).or_default().push(at),
            Action::Take(put) => return self.open.entry(transaction).or_default().push(put),
            Action::Rollback => return drop(self.open.remove(&transaction)),
            Action::Skip => return,
            Action::CommitPuts => (&mut self.held, &mut self.taken_early),
            Action::CommitTakes => (&mut self.taken_early, &mut self.held),
        };
        let pointers = self.open.remove(&transaction).unwrap_or_default();
        add_to.extend(pointers.into_iter().filter(|pointer| !cancel_in.remove(pointer)));
    }
}
