//! A source's interceptors and selector.

use std::collections::BTreeMap;
use std::sync::Arc;

use tailrace_core::interceptor::{Failure, Interceptor, InterceptorContext};
use tailrace_core::plan::{Selector, SourceNode};
use tailrace_core::{Batch, Counts, Event, Fate, Host, Result, Tally};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::trail;

/// What lies between a source and its channels.
pub struct Pipeline {
    interceptors: Vec<Link>,
    channels: Vec<String>,
    choice: Choice,
    /// For each route, what each channel is to the events that take it.
    routes: Vec<Vec<Role>>,
    tally: Tally,
}

struct Link {
    name: String,
    /// The [`trail`] of an event that it rejects.
    trail: String,
    interceptor: Box<dyn Interceptor>,
}

/// Takes a rejected event, the reason, and the interceptors that it has passed.
type RejectWithTrail<'a> = &'a mut dyn FnMut(Event<'_>, Failure<'_>, &str);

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
#[derive(Default)]
pub(crate) struct Share {
    pub all: Batch,
    /// What must go there even if the channel is full, when that is not all.
    pub required: Option<Batch>,
}

impl Pipeline {
    /// Opens the interceptors. What they drop is counted in `tally`.
    pub fn open(node: &SourceNode, host: Arc<dyn Host>, tally: Tally) -> Result<Self> {
        let mut interceptors = Vec::new();
        for ((name, plan), trail) in node.interceptors.iter().zip(trail::of_each(&node.interceptors)) {
            let context = InterceptorContext { name: name.clone(), host: host.clone(), tally: tally.clone() };
            let opened =
                (plan.open)(context).map_err(|error| error.within(format!("interceptor \"{name}\"")))?;
            interceptors.push(Link { name: name.clone(), trail, interceptor: opened });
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

    /// Opens only the interceptors that dead letters with this [`trail`] have yet to pass.
    pub(crate) fn resume(node: &SourceNode, trail: &str, host: Arc<dyn Host>, tally: Tally) -> Result<Self> {
        let mut pipeline = Self::open(node, host, tally)?;
        let mut passed = trail::passed(trail, &trail::labels(&node.interceptors)).into_iter();
        pipeline.interceptors.retain(|_| passed.next() != Some(true));
        Ok(pipeline)
    }

    /// Runs the interceptors, and counts what they add and drop in `counts` too, as terms of the source's sum.
    pub fn intercept(&mut self, mut batch: Batch, counts: &mut Counts, reject: RejectWithTrail<'_>) -> Batch {
        for Link { name, trail, interceptor } in &mut self.interceptors {
            if batch.is_empty() {
                break;
            }
            let mut unrejected = batch.len();
            batch = interceptor.intercept(batch, &mut |event, failure| {
                unrejected = unrejected.saturating_sub(1);
                let reason = format!("interceptor \"{name}\": {}", failure.reason);
                reject(event, Failure { reason: &reason, ..failure }, trail);
            });
            if batch.len() != unrejected {
                let fate = if batch.len() < unrejected { Fate::DroppedBy } else { Fate::AddedBy };
                let events = unrejected.abs_diff(batch.len()) as u64;
                self.tally.add(fate(name.clone()), events);
                counts.add(fate(name.clone()), events);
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
        self.tally.add(Fate::UNROUTED, unrouted as u64);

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
