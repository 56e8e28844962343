//! Which interceptors a replayed dead letter may go past.
//!
//! A dead letter is the event as the interceptor that rejected it got it. Its *trail* lists the interceptors
//! that it had passed. People reorder and renumber interceptors between the rejection and the replay, so
//! neither a place nor a name proves that the event has passed one, and a mask that is skipped leaks the event.
//! An interceptor is therefore known by its settings.

use tailrace_core::plan::InterceptorPlan;

/// What each interceptor is called in a trail.
pub fn labels(interceptors: &[(String, InterceptorPlan)]) -> Vec<String> {
    let label = |(name, plan): &(String, InterceptorPlan)| match plan.stateful {
        // Its state goes by its name and outlives an edit, so `dedup` would take the event for a repeat.
        Some(_) => name.clone(),
        None => format!("{:016x}", plan.fingerprint),
    };
    interceptors.iter().map(label).collect()
}

/// For each interceptor, the trail of an event that it rejects.
pub fn of_each(interceptors: &[(String, InterceptorPlan)]) -> Vec<String> {
    let labels = labels(interceptors);
    (0..labels.len()).map(|rejecter| labels[..rejecter].join(" ")).collect()
}

/// The trail of an event that has passed them all.
pub fn of_all(interceptors: &[(String, InterceptorPlan)]) -> String {
    labels(interceptors).join(" ")
}

/// For each of today's interceptors, whether an event with this trail has already passed it.
pub fn passed(trail: &str, labels: &[String]) -> Vec<bool> {
    let mut earlier: Vec<_> = trail.split_whitespace().collect();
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

#[cfg(test)]
mod tests {
    #[test]
    fn a_replay_runs_every_interceptor_that_the_event_has_not_passed() {
        for (trail, today, to_run) in [
            ("", "mask host", "mask host"),
            ("time", "time mask host", "mask host"),
            ("time", "filter time mask", "filter mask"),
            ("time host", "mask host", "mask"),
            ("mask", "mask mask", "mask"),
        ] {
            let labels: Vec<_> = today.split(' ').map(str::to_owned).collect();
            let passed = super::passed(trail, &labels);
            let left: Vec<_> =
                today.split(' ').zip(passed).filter(|(_, passed)| !passed).map(|run| run.0).collect();
            assert_eq!(left.join(" "), to_run, "{trail} into {today}");
        }
    }
}
