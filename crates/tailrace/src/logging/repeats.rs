//! Summarising a warning or error that comes again and again.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tailrace_core::counted;
use tracing::Level;

use super::line::Line;

/// The target of the summaries, which are not themselves counted.
pub const TARGET: &str = "repeats";
/// How often the same line is written in a period.
const SHOWN: u64 = 3;
const PERIOD: Duration = Duration::from_secs(60);
/// Beyond this many different lines in a period, further ones are all written.
const MOST_LINES: usize = 1000;

/// When each line first came in its period, and how often since.
type Seen = BTreeMap<Line, (Instant, u64)>;

/// `None` while every line is written.
static SEEN: Mutex<Option<Seen>> = Mutex::new(None);

/// `None` unless each line is written only once.
static SAID: Mutex<Option<BTreeSet<Line>>> = Mutex::new(None);

/// Writes no line twice from now on, whatever its level. It is for a command that reads the same input several times.
pub fn say_each_once() {
    *SAID.lock() = Some(BTreeSet::new());
}

/// Whether [`say_each_once`] holds a line back.
pub fn was_said(line: impl FnOnce() -> Line) -> bool {
    let mut said = SAID.lock();
    let Some(said) = said.as_mut() else { return false };
    if said.len() < MOST_LINES { !said.insert(line()) } else { said.contains(&line()) }
}

/// Reports what is still held back when it is dropped.
pub struct Summarising(());

/// Holds back repeated lines from now on. The caller must call [`report_repeats`] now and then.
pub fn summarise_repeats() -> Summarising {
    *SEEN.lock() = Some(BTreeMap::new());
    Summarising(())
}

impl Drop for Summarising {
    fn drop(&mut self) {
        let all = SEEN.lock().take();
        report(all.unwrap_or_default());
    }
}

/// Reports the lines whose period has ended.
pub fn report_repeats() {
    let has_ended = |_: &Line, (since, _): &mut (Instant, u64)| since.elapsed() >= PERIOD;
    let ended = SEEN.lock().iter_mut().flat_map(|seen| seen.extract_if(.., has_ended)).collect();
    report(ended);
}

/// Counts a line, and returns whether to write it.
pub fn admit(line: Line) -> bool {
    let mut seen = SEEN.lock();
    let Some(seen) = seen.as_mut().filter(|seen| seen.len() < MOST_LINES || seen.contains_key(&line)) else {
        return true;
    };
    let (_, count) = seen.entry(line).or_insert_with(|| (Instant::now(), 0));
    *count += 1;
    *count <= SHOWN
}

/// Sums up those of the lines that were held back.
fn report(mut seen: Seen) {
    seen.retain(|_, (_, count)| *count > SHOWN);
    for (Line { level, component, kind, message }, (since, count)) in seen {
        let place = if component.is_empty() { component } else { format!("{component}: ") };
        let text = format!(
            "{place}{message} ({} in {} s)",
            counted(count - SHOWN, "more time"),
            since.elapsed().as_secs()
        );
        match level {
            Level::ERROR => tracing::error!(target: TARGET, kind = kind.field(), "{text}"),
            _ => tracing::warn!(target: TARGET, kind = kind.field(), "{text}"),
        }
    }
}
