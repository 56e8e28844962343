//! What to tell the person on call when a table is not as the sink left it.

use uuid::Uuid;

use tailrace_core::counted;

use crate::Marker;

/// The value of `acceptTableState` that goes on from `found`. The next commit makes it stale, so a
/// key that is left in the file excuses nothing later.
pub(crate) fn state_name(found: Marker) -> String {
    format!("{}:{}", Uuid::from_u128(found.table), found.turn)
}

/// The channel remembers `expected` and the table shows `found`.
pub(crate) fn explain(expected: Marker, found: Marker) -> String {
    let (ours, theirs) = (expected.turn, found.turn);
    let story = if expected.table != found.table {
        format!(
            "it was dropped and created again, or replaced: this sink wrote to the table with UUID {}, and \
             this one has {}. The rows delivered so far are not in it. Put the old table back or, to go on \
             without them,",
            Uuid::from_u128(expected.table),
            Uuid::from_u128(found.table)
        )
    } else if theirs < ours {
        format!(
            "it holds {} of this sink and the channel remembers {ours}, so the catalog was \
             restored from an old copy or the table's tailrace properties were changed. Delivered rows may \
             be missing. Point the catalog at the newest metadata file or, to go on without them,",
            counted(theirs, "commit")
        )
    } else {
        format!(
            "it holds a commit of this sink that the channel does not know (commit {theirs}; the channel \
             remembers {ours}), so the channel was restored from an old copy or a second agent runs on a \
             copy of it. Going on would write rows twice. Stop the other agent or put the newest channel \
             folders back or, to accept repeated rows,"
        )
    };
    format!("{story} set the sink's acceptTableState = {}", state_name(found))
}
