//! Components that do nothing: stopped for good, waiting to start, or waiting for a silent destination.

use std::time::Duration;

use tailrace_runtime::instruments::{Call, Halt, Reading, Readings, Stage};

use crate::snapshot::{Condition, Diagnosis, Stopped};
use crate::words::time;

/// A call to a sink is reported once it has lasted this long.
const SILENT: Duration = Duration::from_secs(10);

/// Adds the components that are not at work. For one that has stopped, nothing else is worth saying.
pub(super) fn add_halts(found: &mut Vec<Diagnosis>, readings: &Readings) {
    for ((stage, name), halt) in &readings.halts {
        let component = format!("{stage} {name}");
        match halt {
            Halt::Stopped(error) => {
                found.retain(|other| other.component != component);
                let effect = match stage {
                    Stage::Source => "It reads nothing.",
                    Stage::Channel => "Its sources stop with it.",
                    Stage::Sink => {
                        "Its channel keeps the events, and holds back its sources once it is full."
                    }
                };
                found.push(Diagnosis {
                    condition: Condition::Stopped,
                    component,
                    finding: format!("It has stopped and needs a person: {}. {effect}", error.kind()),
                    advice:
                        "Do what its error says, then reload with SIGHUP. That starts it again, even if the \
                             file is unchanged."
                            .to_owned(),
                });
            }
            Halt::Waiting if found.iter().any(|other| other.component == component) => {}
            Halt::Waiting => found.push(Diagnosis {
                condition: Condition::WaitingToStart,
                component,
                finding: "It has not started, because an earlier user of its channel is stuck in a call."
                    .to_owned(),
                advice: "It starts by itself once that call is answered or times out.".to_owned(),
            }),
        }
    }
}

/// The errors of the components that have stopped.
pub(crate) fn stopped(readings: &Readings, mask: fn(&str) -> String) -> Vec<Stopped> {
    let mut rows = Vec::new();
    for ((stage, name), halt) in &readings.halts {
        if let Halt::Stopped(error) = halt {
            let (component, kind) = (format!("{stage} {name}"), error.kind());
            rows.push(Stopped { component, kind, fault: kind.fault(), message: mask(&error.to_string()) });
        }
    }
    rows
}

/// The condition, finding and advice for a sink whose call has lasted long.
///
/// From outside, a silent destination and a long commit look alike. So this says only what was measured, and calls a
/// destination slow and not silent while it has taken about as long before and then answered.
pub(super) fn long_call(reading: &Reading) -> Option<(Condition, String, &'static str)> {
    let (call, lasted) = reading.call.filter(|(_, lasted)| *lasted >= SILENT)?;
    let purpose = match call {
        Call::Open => "while it connects and starts",
        Call::Write => "while it sends events",
        Call::Prepare => "while it finishes what it has sent",
        Call::Commit => "while it commits",
        Call::Resolve => "while it asks how its last commit ended",
    };
    let waited = format!("It has waited {} for its destination {purpose}.", time(lasted.as_secs_f64()));
    if lasted <= reading.longest_call.mul_f64(1.5) {
        let before = time(reading.longest_call.as_secs_f64());
        let advice = "Speed up the destination, or send it less at a time.";
        return Some((
            Condition::SlowDestination,
            format!("{waited} A call has taken {before} before."),
            advice,
        ));
    }
    let advice = "Check that the destination answers, and is not only accepting connections. If it is merely slow, \
                  this passes by itself. The events stay in the channel either way.";
    Some((Condition::SilentDestination, waited, advice))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_call_is_silence_unless_the_destination_has_answered_as_late_before() {
        let condition = |lasted, longest| {
            let call = Some((Call::Commit, Duration::from_secs(lasted)));
            let reading = Reading { call, longest_call: Duration::from_secs(longest), ..Reading::default() };
            long_call(&reading).map(|(condition, ..)| condition)
        };
        assert_eq!(condition(9, 0), None);
        assert_eq!(condition(10, 1), Some(Condition::SilentDestination));
        assert_eq!(condition(25, 20), Some(Condition::SlowDestination));
        assert_eq!(condition(31, 20), Some(Condition::SilentDestination));
    }
}
