//! Snapshots for the open port.
//!
//! An error or a reason may quote a header, a path made from one, or a server's reply. So none of
//! its text is shown there, but only the fixed phrase of its [kind](tailrace_core::ErrorKind).

use crate::Snapshot;
use crate::snapshot::{DeadLetters, Logged};

/// Replaces every text that could come from an event, and joins the rows that then read alike.
pub(crate) fn withhold_details(snapshot: &mut Snapshot) {
    snapshot.detailed = false;
    for logged in std::mem::take(&mut snapshot.errors) {
        let logged = Logged { message: logged.kind.to_string(), ..logged };
        match snapshot.errors.iter_mut().find(|row| row.is_like(&logged)) {
            Some(row) => row.count += logged.count,
            None => snapshot.errors.push(logged),
        }
    }
    for stopped in &mut snapshot.stopped {
        stopped.message = stopped.kind.to_string();
    }
    for letters in std::mem::take(&mut snapshot.dead_letters) {
        let letters = DeadLetters { reason: letters.kind.to_string(), ..letters };
        crate::dead_letters::join(&mut snapshot.dead_letters, letters);
    }
}
