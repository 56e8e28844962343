//! Which of a table's writers does its upkeep. Each works this out from the commits that the table
//! shows, so it costs no commit of its own. Two that disagree for a while only waste work.

use crate::Progress;

/// How long after its last commit a writer still counts as active.
const ACTIVE_MS: i64 = 15_000;

/// Whether it falls to `me`. `overdue_ms` is how long ago the table's last upkeep would have been due
/// had nothing changed since, so it is negative while anyone is at work.
pub(super) fn is_mine(me: u64, writers: &[(u64, Progress)], now: i64, overdue_ms: i64) -> bool {
    let willing = || writers.iter().filter(|(_, last)| last.upkeep);
    let active = willing().filter(|(_, last)| now - last.at < ACTIVE_MS).map(|(id, _)| *id).min();
    let latest = || willing().max_by_key(|(id, last)| (last.at, *id)).map(|(id, _)| *id);
    // The last writer may be gone for good. The others step in, each at a time of its own.
    active.or_else(latest).is_none_or(|id| id == me)
        || overdue_ms > ACTIVE_MS + (me % ACTIVE_MS as u64) as i64
}

#[test]
fn one_writer_has_the_duty_and_another_takes_it_over() {
    let on_duty = |commits: [(i64, bool); 3], now: i64, overdue_ms: i64| {
        let progress = |(at, upkeep)| Progress {
            sink: String::new(),
            host: String::new(),
            turn: 1,
            checkpoint: 1,
            snapshot: 1,
            at,
            upkeep,
        };
        let writers: Vec<_> = (1..).zip(commits.map(progress)).collect();
        (1..=3).filter(|me| is_mine(*me, &writers, now, overdue_ms)).collect::<Vec<_>>()
    };
    assert_eq!(on_duty([(0, true), (2, true), (1, true)], 3, -1), [1]);
    assert_eq!(on_duty([(0, false), (2, true), (1, true)], 3, -1), [2]);
    assert_eq!(on_duty([(0, true), (20_000, true), (20_001, true)], 20_002, -1), [2]);
    assert_eq!(on_duty([(0, true), (1, true), (2, true)], 50_000, -1), [3]);
    assert_eq!(on_duty([(0, true), (1, true), (2, true)], 99_000, ACTIVE_MS + 2), [1, 3]);
}
