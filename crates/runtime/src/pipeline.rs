//! A source's interceptors and selector.

use std::collections::BTreeMap;
use std::sync::Arc;

use tailrace_core::plan::{Selector, SourceNode};
use tailrace_core::source::{Interceptor, InterceptorContext};
use tailrace_core::{Batch, Counts, Event, Host, Result, Tally};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::passage::{self, ADDED_BY, DROPPED_BY, READ, UNROUTED};

/// What lies between a source and its channels.
pub struct Pipeline {
    /// Each with its name.
    interceptors: Vec<(String, Box<dyn Interceptor>)>,
    channels: Vec<String>,
    choice: Choice,
    /// For each route, what each channel is to the events that take it.
    routes: Vec<Vec<Role>>,
    tally: Tally,
}

/// How an event's route is found.
enum Choice {
    Only,
    /// By a header's value. Route 0 is for all other values.
    Header(String, BTreeMap<String, usize>),
    Id,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    Unused,
    Optional,
    Required,
}

/// The events of one batch that go to one channel.
pub(crate) struct Share {
    pub all: Batch,
    /// What must go there even if the channel is full, when that is not all.
    pub required: Option<Batch>,
}

impl Pipeline {
    /// Opens the interceptors. What they drop is counted in `tally`.
    pub fn open(node: &SourceNode, host: Arc<dyn Host>, tally: Tally) -> Result<Self> {
        let mut interceptors = Vec::new();
        for (name, plan) in &node.interceptors {
            let context = InterceptorContext { name: name.clone(), host: host.clone(), tally: tally.clone() };
            let opened =
                (plan.open)(context).map_err(|error| error.within(format!("interceptor \"{name}\"")))?;
            interceptors.push((name.clone(), opened));
        }
        let channels = node.channels.clone();
        let route = |required: &[String], optional: &[String]| -> Vec<Role> {
            let role = |name| match (required.contains(name), optional.contains(name)) {
                (true, _) => Role::Required,
                (false, true) => Role::Optional,
                (false, false) => Role::Unused,
            };
            channels.iter().map(role).collect()
        };
        let (choice, routes) = match &node.selector {
            Selector::Replicating { optional } => {
                let required: Vec<_> =
                    channels.iter().filter(|name| !optional.contains(name)).cloned().collect();
                (Choice::Only, vec![route(&required, optional)])
            }
            Selector::Multiplexing { header, mapping, optional, default } => {
                let (mut values, mut routes) = (BTreeMap::new(), vec![route(default, &[])]);
                for value in mapping.keys().chain(optional.keys()) {
                    let optional = optional.get(value).map_or(&[][..], Vec::as_slice);
                    values.insert(value.clone(), routes.len());
                    routes.push(route(mapping.get(value).unwrap_or(default), optional));
                }
                (Choice::Header(header.clone(), values), routes)
            }
            Selector::LoadBalancing => (Choice::Id, channels.chunks(1).map(|one| route(one, &[])).collect()),
        };
        Ok(Self { interceptors, channels, choice, routes, tally })
    }

    /// Runs the interceptors.
    pub fn intercept(&mut self, batch: Batch) -> Batch {
        self.intercept_counting(batch, &mut Counts::new())
    }

    /// Runs the interceptors, and adds the terms of the [`passage`] to `counts` too.
    pub(crate) fn intercept_counting(&mut self, mut batch: Batch, counts: &mut Counts) -> Batch {
        passage::add(counts, READ, batch.len());
        for (name, interceptor) in &mut self.interceptors {
            let before = batch.len();
            if before > 0 {
                batch = interceptor.intercept(batch);
            }
            if batch.len() != before {
                let count = format!("{}{name}", if batch.len() < before { DROPPED_BY } else { ADDED_BY });
                self.tally.add(&count, before.abs_diff(batch.len()) as u64);
                passage::add(counts, &count, before.abs_diff(batch.len()));
            }
        }
        batch
    }

    /// The channels that get an event, each with whether it is required.
    pub fn channels_for(&self, event: Event<'_>) -> Vec<(&str, bool)> {
        let roles = self.routes.get(self.route(event)).into_iter().flatten();
        let used = self.channels.iter().zip(roles).filter(|(_, role)| **role != Role::Unused);
        used.map(|(name, role)| (name.as_str(), *role == Role::Required)).collect()
    }

    /// Whether the source must resume low enough for this channel. With no required channel at all,
    /// the optional ones keep its position.
    pub(crate) fn keeps_position(&self, channel: usize) -> bool {
        let requires =
            |channel| (0..self.routes.len()).any(|route| self.role(route, channel) == Role::Required);
        requires(channel) || !(0..self.channels.len()).any(requires)
    }

    /// Each channel's share of a batch, and how many events are in none.
    pub(crate) fn select(&self, batch: &Batch) -> (Vec<Share>, usize) {
        let is_uniform = match &self.choice {
            Choice::Only => true,
            Choice::Header(header, _) => batch.shares_header(header),
            Choice::Id => false,
        };
        let looked_at = if is_uniform { 1 } else { batch.len() };
        let routes: Vec<_> = batch.iter().take(looked_at).map(|event| self.route(event)).collect();
        let leads_nowhere =
            |route: &&usize| (0..self.channels.len()).all(|at| self.role(**route, at) == Role::Unused);
        let unrouted = routes.iter().filter(leads_nowhere).count() * if is_uniform { batch.len() } else { 1 };
        self.tally.add(UNROUTED, unrouted as u64);

        let share = |channel| {
            let roles = || routes.iter().map(move |route| self.role(*route, channel));
            let at_least = |least: Role| match roles().filter(|role| *role >= least).count() {
                0 => Batch::default(),
                count if count == routes.len() => batch.clone(),
                _ => {
                    let mut roles = roles();
                    batch.filter(|_| roles.next() >= Some(least))
                }
            };
            let required = roles().any(|role| role == Role::Optional).then(|| at_least(Role::Required));
            Share { all: at_least(Role::Optional), required }
        };
        ((0..self.channels.len()).map(share).collect(), unrouted)
    }

    fn route(&self, event: Event<'_>) -> usize {
        match &self.choice {
            Choice::Only => 0,
            Choice::Header(header, values) => {
                event.header(header).and_then(|value| values.get(&*value).copied()).unwrap_or(0)
            }
            // A counter would choose differently when a crash makes the source read the event again.
            Choice::Id => {
                xxh3_64_with_seed(&event.offset().to_le_bytes(), event.body().len() as u64) as usize
                    % self.routes.len().max(1)
            }
        }
    }

    fn role(&self, route: usize, channel: usize) -> Role {
        self.routes.get(route).and_then(|roles| roles.get(channel)).copied().unwrap_or(Role::Unused)
    }
}
