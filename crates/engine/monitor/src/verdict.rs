//! Whether all is well, and if not, what is worst.

use std::collections::BTreeMap;

use tailrace_core::channel::Accounts;
use tailrace_core::plan::{AgentPlan, Input};
use tailrace_runtime::instruments::Readings;

use crate::dead_letters::held;
use crate::ledger::ledger;
use crate::snapshot::{Condition, Counts, Diagnosis, Fact, FactKind, Level, Snapshot, State, Verdict};
use crate::words::{bytes, counted, number};

/// What the channels' accounts alone say. Queued events are no fault, so a busy agent's verdict is clean.
pub fn ledger_verdict(plan: &AgentPlan, channels: BTreeMap<String, Accounts>) -> Verdict {
    judge(plan, &ledger(plan, &Readings { channels, ..Readings::default() }, State::Running))
}

pub(crate) fn judge(plan: &AgentPlan, snapshot: &Snapshot) -> Verdict {
    let mut facts: Vec<_> = snapshot.diagnoses.iter().map(diagnosed).collect();
    for (name, source) in &snapshot.sources {
        let component = format!("source {name}");
        facts.extend(losses(&component, &source.lost, &source.possibly_lost));
        for (channel, &count) in &source.skipped {
            let text = format!("{} skipped the full optional channel {channel}.", counted(count, "event"));
            let advice = "Raise that channel's capacity, speed up its sinks, or make it required.";
            facts.push(fact(FactKind::SkippedOptional, &component, count, text, advice));
        }
    }
    for (name, channel) in &snapshot.channels {
        let component = format!("channel {name}");
        facts.extend(losses(&component, &channel.lost_in_broker, &Counts::new()));
        let text = format!("Damage to its disk destroyed {}.", counted(channel.lost, "event"));
        facts.push(fact(FactKind::Loss, &component, channel.lost, text, LOOK));
        let inputs: Vec<_> = plan.sources_of(name).map(|(_, source)| source.plan.input).collect();
        let kind = match inputs.iter().filter(|input| **input == Input::Replayable).count() {
            0 => FactKind::Loss,
            replayable if replayable < inputs.len() => FactKind::PossibleLoss,
            _ => FactKind::PossibleRepeats,
        };
        let text =
            format!("It had {} only in memory when the agent ended.", counted(channel.forgotten, "event"));
        facts.push(fact(kind, &component, channel.forgotten, text, "Remove persist = false."));
        let letters = held(snapshot, name);
        let text = format!("It holds {}.", counted(letters, "dead letter"));
        facts.push(fact(
            FactKind::DeadLetters,
            &component,
            letters,
            text,
            "Run `tailrace dead-letters list`.",
        ));
        let text = format!("{} may have been delivered twice.", counted(channel.possible_repeats, "event"));
        let advice = "Look for repeats at the destination.";
        facts.push(fact(FactKind::PossibleRepeats, &component, channel.possible_repeats, text, advice));
    }
    for (name, sink) in &snapshot.sinks {
        facts.extend(losses(&format!("sink {name}"), &sink.lost, &sink.possibly_lost));
    }
    facts.retain(|fact| {
        fact.count > 0 || matches!(fact.kind, FactKind::Imbalance | FactKind::Failing | FactKind::Slow)
    });
    facts.sort_by_key(|fact| (fact.level, fact.kind));
    let (level, headline) = match facts.first() {
        Some(worst) => (worst.level, format!("{}: {}", worst.component, worst.text)),
        None => (Level::Ok, "All is well: every event is accounted for.".to_owned()),
    };
    Verdict { level, headline, facts }
}

const LOOK: &str = "The agent's log says what is gone. Send it again if a copy exists.";

fn losses(component: &str, known: &Counts, possible: &Counts) -> Vec<Fact> {
    let mut facts = Vec::new();
    for (name, &count) in known {
        let amount = match name.trim_start_matches("lost_") {
            "bytes" => bytes(count),
            "files" => counted(count, "file"),
            _ => counted(count, "event"),
        };
        facts.push(fact(FactKind::Loss, component, count, format!("It lost {amount} ({name})."), LOOK));
    }
    for (name, &count) in possible {
        let text = format!("It may have lost data ({name}: {}).", number(count));
        facts.push(fact(FactKind::PossibleLoss, component, count, text, LOOK));
    }
    facts
}

fn diagnosed(diagnosis: &Diagnosis) -> Fact {
    let kind = match diagnosis.condition {
        Condition::Imbalance => FactKind::Imbalance,
        Condition::Stopped
        | Condition::FailingDisk
        | Condition::FailingSink
        | Condition::FailingSource
        | Condition::SilentDestination
        | Condition::WaitingToStart
        | Condition::RefusedClients => FactKind::Failing,
        Condition::SlowDisk
        | Condition::SmallFiles
        | Condition::CheckpointInterval
        | Condition::SlowDestination => FactKind::Slow,
    };
    fact(kind, &diagnosis.component, 0, diagnosis.finding.clone(), &diagnosis.advice)
}

fn fact(kind: FactKind, component: &str, count: u64, text: String, advice: &str) -> Fact {
    let level = match kind {
        FactKind::Loss => Level::Loss,
        FactKind::PossibleLoss => Level::PossibleLoss,
        FactKind::Imbalance | FactKind::DeadLetters | FactKind::SkippedOptional | FactKind::Failing => {
            Level::Problem
        }
        FactKind::PossibleRepeats | FactKind::Slow => Level::Attention,
    };
    Fact { kind, level, component: component.to_owned(), count, text, advice: advice.to_owned() }
}
