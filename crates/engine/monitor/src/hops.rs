//! What a flow with a hop really promises. That depends on the other end, which only a connection tells.

use std::collections::BTreeMap;

use tailrace_core::plan::{AgentPlan, Delivery, Flow, Guarantee, Input};
use tailrace_core::{Count, Counts};
use tailrace_runtime::instruments::Readings;

/// Who has been at the other end of a hop, from the weakest promise up.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Peers {
    /// Flume or another program, at least once.
    Other,
    #[default]
    Unknown,
    Tailrace,
}

impl Peers {
    /// `connections` gives the amount of a count.
    pub fn of(connections: impl Fn(&Count) -> u64) -> Self {
        match (connections(&Count::EXACT_HOPS), connections(&Count::PLAIN_HOPS)) {
            (0, 0) => Self::Unknown,
            (_, 0) => Self::Tailrace,
            _ => Self::Other,
        }
    }
}

/// The peers by source and by sink.
#[derive(Clone, Default)]
pub(crate) struct Hops {
    pub sources: BTreeMap<String, Peers>,
    pub sinks: BTreeMap<String, Peers>,
    /// The sinks' counts of connections at the last look.
    seen: BTreeMap<(String, Count), u64>,
}

impl Hops {
    /// Follows a running agent. A source has many senders, so all of this run count. A sink has one receiver, which
    /// may have been replaced, so only its latest connections do.
    pub fn observe(&mut self, readings: &Readings) {
        for (name, reading) in &readings.sources {
            self.sources.insert(name.clone(), Peers::of(|count| reading.counts.get(count.clone())));
        }
        for (name, reading) in &readings.sinks {
            let mut new = Counts::default();
            for count in [Count::EXACT_HOPS, Count::PLAIN_HOPS] {
                let total = reading.counts.get(count.clone());
                let seen = self.seen.entry((name.clone(), count.clone())).or_default();
                new.add(count, total.saturating_sub(*seen));
                *seen = total.max(*seen);
            }
            if !new.is_empty() {
                self.sinks.insert(name.clone(), Peers::of(|count| new.get(count.clone())));
            }
        }
    }

    /// Replaces what `check` must assume of each hop.
    pub fn correct(&self, plan: &AgentPlan, flows: &mut [Flow]) {
        for flow in flows {
            let Some(better) = flow.between_tailraces.take() else { continue };
            let receives =
                |name: &&String| plan.sources.get(*name).is_some_and(|node| node.plan.input == Input::Hop);
            let sends = |name: &&String| {
                plan.sinks.get(*name).is_some_and(|node| node.plan.delivery == Delivery::Hop)
            };
            let ends = [
                flow.source.as_ref().filter(receives).map(|name| (self.sources.get(name), "source", name)),
                flow.sink.as_ref().filter(sends).map(|name| (self.sinks.get(name), "sink", name)),
            ];
            let ends = ends
                .into_iter()
                .flatten()
                .map(|(peers, stage, name)| (peers.copied().unwrap_or_default(), stage, name));
            let Some((weakest, stage, name)) = ends.min() else { continue };
            (flow.guarantee, flow.reason) = match weakest {
                Peers::Tailrace => (better.0, format!("the other end of the hop is Tailrace; {}", better.1)),
                Peers::Other => (
                    Guarantee::AtLeastOnce,
                    format!(
                        "{stage} {name} has been connected with Flume or another program, so a retry repeats events"
                    ),
                ),
                Peers::Unknown => (
                    Guarantee::Unknown,
                    format!(
                        "{stage} {name} has had no connection yet; the hop is exactly once with Tailrace, and at least once with Flume"
                    ),
                ),
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use tailrace_runtime::instruments::Reading;

    use super::*;

    #[test]
    fn a_sink_follows_its_receiver_and_a_source_remembers_every_sender() {
        let (mut hops, mut counts) = (Hops::default(), Counts::default());
        let mut connect = |count, times| {
            counts.add(count, times);
            let parts = BTreeMap::from([(
                "hop".to_owned(),
                Reading { counts: counts.clone(), ..Reading::default() },
            )]);
            hops.observe(&Readings { sources: parts.clone(), sinks: parts, ..Readings::default() });
            (hops.sources["hop"], hops.sinks.get("hop").copied().unwrap_or_default())
        };
        assert_eq!(connect(Count::PLAIN_HOPS, 0), (Peers::Unknown, Peers::Unknown));
        assert_eq!(connect(Count::PLAIN_HOPS, 1), (Peers::Other, Peers::Other));
        assert_eq!(connect(Count::EXACT_HOPS, 1), (Peers::Other, Peers::Tailrace));
        assert_eq!(connect(Count::EXACT_HOPS, 0), (Peers::Other, Peers::Tailrace));
    }
}
