//! Which interceptors a replayed dead letter may go past.
//!
//! A dead letter is the event as the interceptor that rejected it got it. Its *trail* lists the interceptors
//! that it passed and then that one, each as `NAME=TYPE`. People edit the list of interceptors between the
//! rejection and the replay, so the replay goes by this record and not by position: a mask that is skipped
//! leaks the event, while one that runs twice seldom does harm.

use tailrace_core::plan::InterceptorPlan;

/// What each interceptor is called in a trail.
pub fn labels(interceptors: &[(String, InterceptorPlan)]) -> Vec<String> {
    interceptors.iter().map(|(name, plan)| format!("{name}={}", plan.kind)).collect()
}

/// For each interceptor, the trail of an event that it rejects.
pub fn of_each(interceptors: &[(String, InterceptorPlan)]) -> Vec<String> {
    let labels = labels(interceptors);
    (0..labels.len()).map(|last| labels[..=last].join(" ")).collect()
}

/// For each of today's interceptors, whether an event with this trail has already passed it.
pub fn passed(trail: &str, labels: &[String]) -> Vec<bool> {
    let mut earlier: Vec<_> = trail.split(' ').collect();
    let rejecter = earlier.pop().unwrap_or_default();
    if !labels.iter().any(|label| label == rejecter) {
        // It may have taken over the name of an earlier one of its type, as when `i2` becomes `i1`.
        earlier.retain(|label| kind(label) != kind(rejecter));
    }
    let mut passed = Vec::new();
    for label in labels {
        // A list may name an interceptor twice, so each passing counts once.
        let found = earlier.iter().position(|earlier| earlier == label);
        if let Some(index) = found {
            earlier.remove(index);
        }
        passed.push(found.is_some());
    }
    passed
}

fn kind(label: &str) -> &str {
    label.rsplit('=').next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_replay_runs_every_interceptor_that_the_event_may_not_have_passed() {
        for (trail, today, to_run) in [
            ("t=timestamp m=script", "t=timestamp m=script h=host", "m=script h=host"),
            ("p=script m=script", "p=script m=script", "m=script"),
            // One is added in front, or moved there.
            ("t=timestamp m=script", "f=search_replace t=timestamp m=script", "f=search_replace m=script"),
            ("d=dedup m=script", "m=script d=dedup", "m=script"),
            // The one that failed is renamed, or takes another's name.
            ("t=timestamp m=script", "t=timestamp mask=script", "mask=script"),
            ("i1=timestamp i2=script", "i1=script i2=timestamp", "i1=script i2=timestamp"),
            ("i1=script i2=script", "i1=script", "i1=script"),
            ("m=script m=script", "m=script m=script", "m=script"),
        ] {
            let labels: Vec<_> = today.split(' ').map(str::to_owned).collect();
            let passed = super::passed(trail, &labels);
            let left: Vec<_> =
                today.split(' ').zip(passed).filter(|(_, passed)| !passed).map(|run| run.0).collect();
            assert_eq!(left.join(" "), to_run, "{trail} into {today}");
        }
    }
}
