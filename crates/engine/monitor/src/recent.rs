//! The latest warnings and errors. Like the log, they belong to the process.

use std::collections::VecDeque;

use parking_lot::Mutex;
use tailrace_core::ErrorKind;
use tailrace_core::plan::AgentPlan;
use tailrace_runtime::instruments::Reading;

use crate::ledger::fill;
use crate::snapshot::Logged;
use crate::window::{Series, Window};

const MOST: usize = 50;
const MESSAGE_BYTES: usize = 2000;
/// A channel has room again below this fill. Above it, a slow sink's takes would end the wait at every turn.
const ROOMY: f64 = 0.5;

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

/// Marks the rows whose failure ended between the last two samples.
pub(crate) fn note_recoveries(plan: &AgentPlan, window: Window<'_>, unix_millis: i64) {
    let (step, mut recent) = (window.last(2), RECENT.lock());
    for row in recent.iter_mut().filter(|row| row.recovered_unix_millis.is_none()) {
        let age_seconds = (unix_millis - row.unix_millis) as f64 / 1000.0;
        let has_room = |name: &String| {
            let found = plan.channels.get(name).zip(step.channel(name));
            found.is_some_and(|(node, series)| {
                fill(node, series.last) < ROOMY && !series.last.gauges.is_failing
            })
        };
        let has_ended = match (row.component.split_once(' '), row.kind) {
            // What these report stays so, however well the component works afterwards.
            (_, ErrorKind::Loss | ErrorKind::Damage | ErrorKind::DeadLettered) => false,
            (Some(("source", name)), ErrorKind::ChannelFull) => {
                plan.sources.get(name).is_some_and(|source| source.channels.iter().all(has_room))
            }
            (Some(("channel", name)), _) => step
                .channel(name)
                .is_some_and(|series| series.first.gauges.is_failing && !series.last.gauges.is_failing),
            (Some(("source", name)), _) => {
                step.source(name).is_some_and(|it| has_recovered(&it, row, age_seconds))
            }
            (Some(("sink", name)), _) => {
                step.sink(name).is_some_and(|it| has_recovered(&it, row, age_seconds))
            }
            _ => false,
        };
        if has_ended {
            row.recovered_unix_millis = Some(unix_millis);
        }
    }
}

/// Whether a failure ended in this step, and the row is an error from the time of that failure.
fn has_recovered(step: &Series<'_, Reading>, row: &Logged, age_seconds: f64) -> bool {
    // A failure may begin and end between two samples.
    let had_failed = step.first.failing.is_some() || step.last.failures > step.first.failures;
    let lasted = step.first.failing.unwrap_or_default().as_secs_f64() + step.seconds;
    // The log's clock and the samples' are read at slightly different moments.
    let is_of_failure = row.level == "error" && age_seconds <= lasted + 1.0;
    had_failed && step.last.failing.is_none() && is_of_failure
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn an_error_is_over_once_the_failure_that_it_belongs_to_has_ended() {
        let error = Logged { level: "error".to_owned(), ..Logged::default() };
        let is_over = |first: &Reading, last: &Reading, age_seconds| {
            has_recovered(&Series { all: Vec::new(), first, last, seconds: 1.0 }, &error, age_seconds)
        };
        let (fresh, mended) = (Reading::default(), Reading { failures: 5, ..Reading::default() });
        let failing = Reading { failing: Some(Duration::from_secs(60)), ..mended.clone() };
        assert!(is_over(&failing, &mended, 61.0) && is_over(&fresh, &mended, 0.5));
        assert!(!is_over(&failing, &failing, 30.0));
        assert!(!is_over(&failing, &mended, 600.0), "it was logged before that failure");
        assert!(!is_over(&mended, &mended, 0.5), "it reports no failure");
    }
}
