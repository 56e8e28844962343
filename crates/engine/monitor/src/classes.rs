//! Snapshots for the open port.
//!
//! An error or a reason may quote a header, a path made from one, or a server's reply. So none of
//! its text is shown there: only which of a few fixed phrases it contains.

use crate::Snapshot;
use crate::snapshot::{DeadLetters, Logged};

/// What to look for, in lower case, and what to say.
const CLASSES: [(&str, &str); 17] = [
    ("dead-letter store", "the dead-letter store is full"),
    ("became dead letters", "events became dead letters"),
    ("has no room", "a channel is full"),
    ("is damaged", "a channel is damaged"),
    ("are lost", "events are lost"),
    ("not reloaded", "the new configuration was refused"),
    ("connection refused", "connection refused"),
    ("connection reset", "connection reset"),
    ("timed out", "timed out"),
    ("permission denied", "permission denied"),
    ("no space left", "no space left on the disk"),
    ("minimumrequiredspace", "too little free space"),
    ("no such file", "no such file or folder"),
    ("address already in use", "the port is in use"),
    ("certificate", "a problem with a certificate"),
    ("timestamp", "a problem with a timestamp"),
    ("json", "a problem with JSON"),
];

fn class(text: &str) -> String {
    let text = text.to_lowercase();
    let found = CLASSES.iter().find(|(phrase, _)| text.contains(phrase));
    found.map_or("see `tailrace status`", |(_, class)| class).to_owned()
}

/// Replaces every text that could come from an event, and joins the rows that then read alike.
pub(crate) fn withhold_details(snapshot: &mut Snapshot) {
    snapshot.detailed = false;
    for logged in std::mem::take(&mut snapshot.errors) {
        let logged = Logged { message: class(&logged.message), ..logged };
        match snapshot.errors.iter_mut().find(|row| row.is_like(&logged)) {
            Some(row) => row.count += logged.count,
            None => snapshot.errors.push(logged),
        }
    }
    for letters in std::mem::take(&mut snapshot.dead_letters) {
        crate::dead_letters::join(
            &mut snapshot.dead_letters,
            DeadLetters { reason: class(&letters.reason), ..letters },
        );
    }
}
