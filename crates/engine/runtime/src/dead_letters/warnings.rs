//! Telling the log of new dead letters, with a count for each reason and without flooding it.

use std::collections::BTreeMap;
use std::time::Duration;

use tailrace_core::counted_as;

use super::letter::{DeadLetters, Rejecter};

/// How often one reason is logged.
const PERIOD: Duration = Duration::from_secs(60);
/// Reasons may quote a header, so there can be as many as events. Further ones are counted together.
const REASONS_MAX: usize = 10;

/// The reasons of the last period.
#[derive(Default)]
pub(super) struct Warnings(BTreeMap<(Rejecter, String), Unreported>);

#[derive(Default)]
struct Unreported {
    events: u64,
    /// When the reason may be logged again.
    due: Duration,
}

impl Warnings {
    pub fn note(&mut self, letters: DeadLetters) {
        let mut key = (letters.by, letters.reason);
        if self.0.len() >= REASONS_MAX && !self.0.contains_key(&key) {
            key.1 = "other reasons".to_owned();
        }
        self.0.entry(key).or_default().events += letters.batch.len() as u64;
    }

    /// The lines that are due. Each dead letter is counted in exactly one.
    pub fn take_due(&mut self, now: Duration) -> Vec<String> {
        self.0.retain(|_, unreported| unreported.events > 0 || now < unreported.due);
        let mut lines = Vec::new();
        for ((by, reason), unreported) in self.0.iter_mut().filter(|(_, it)| now >= it.due) {
            let events =
                counted_as(unreported.events, "event became a dead letter", "events became dead letters");
            lines.push(format!("{events} of {by} ({reason})"));
            *unreported = Unreported { events: 0, due: now.saturating_add(PERIOD) };
        }
        lines
    }
}

#[test]
fn each_reason_has_its_own_count_and_none_is_left_out() {
    let letters = |reason: &str, count| DeadLetters {
        first: 0,
        by: Rejecter::Sink("k".into()),
        reason: reason.into(),
        kind: tailrace_core::ErrorKind::BadInput,
        unix_millis: 0,
        batch: tailrace_core::Batch::of(vec![""; count]),
    };
    let line = |count, reason| format!("{count} events became dead letters of sink k ({reason})");
    let mut warnings = Warnings::default();
    for (reason, count) in [("a", 2), ("b", 500), ("a", 1)] {
        warnings.note(letters(reason, count));
    }
    assert_eq!(warnings.take_due(Duration::ZERO), [line(3, "a"), line(500, "b")]);

    warnings.note(letters("a", 7));
    warnings.note(letters("c", 4));
    assert_eq!(warnings.take_due(PERIOD / 2), [line(4, "c")]);
    assert_eq!(warnings.take_due(PERIOD), [line(7, "a")]);

    for reason in 0..100 {
        warnings.note(letters(&reason.to_string(), 2));
    }
    let lines = warnings.take_due(Duration::MAX);
    assert_eq!((lines.len(), lines.last()), (9, Some(&line(184, "other reasons"))));
}
