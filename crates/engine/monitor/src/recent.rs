//! The latest warnings and errors. Like the log, they belong to the process.

use std::collections::VecDeque;

use parking_lot::Mutex;

use crate::snapshot::Logged;

const MOST: usize = 50;
const MESSAGE_BYTES: usize = 2000;

static RECENT: Mutex<VecDeque<Logged>> = Mutex::new(VecDeque::new());

impl Logged {
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        (&self.level, &self.component, &self.message) == (&other.level, &other.component, &other.message)
    }
}

/// Keeps a warning or error for snapshots. Its secrets must be masked already.
pub fn note_logged(mut logged: Logged) {
    logged.message.truncate(logged.message.floor_char_boundary(MESSAGE_BYTES));
    let mut recent = RECENT.lock();
    let earlier = recent.iter().position(|earlier| earlier.is_like(&logged));
    logged.count += earlier.and_then(|index| recent.remove(index)).map_or(0, |earlier| earlier.count);
    recent.push_front(logged);
    recent.truncate(MOST);
}

pub(crate) fn recent() -> Vec<Logged> {
    RECENT.lock().iter().cloned().collect()
}
