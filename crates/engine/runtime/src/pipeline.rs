//! A source's interceptors and selector.

use std::collections::BTreeMap;
use std::sync::Arc;

use tailrace_core::interceptor::{Failure, InterceptorContext};
use tailrace_core::plan::{Selector, SourceNode};
use tailrace_core::{Batch, BatchBuilder, Counts, ErrorKind, Event, Fate, Flaw, Host, Origin, Result, Tally};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::crashes::{CRASHED, Held, Place, Watch};
use crate::guarded::{Guarded, Rejection, TooMany};
use crate::trail;

const TOO_LARGE: Failure<'_> = Failure {
    kind: ErrorKind::TooLarge,
    reason: "the event is above a channel's limit of 256 MiB, alone or with the events that it cannot be parted from",
    detail: None,
};

/// What lies between a source and its channels.
pub struct Pipeline {
    interceptors: Vec<Link>,
    /// The [`trail`] of the events as they come in.
    trail: String,
    channels: Vec<String>,
    /// Those of them that keep the source's position, by index.
    keepers: Vec<usize>,
    choice: Choice,
    /// For each route, what each channel is to the events that take it.
    routes: Vec<Vec<Role>>,
    tally: Tally,
}

struct Link {
    name: String,
    /// The [`trail`] of an event that it rejects.
    trail: String,
    interceptor: Guarded,
}

/// What the interceptors made of a batch. Nothing is counted or stored yet, so it may be discarded.
#[derive(Default)]
pub(crate) struct Intercepted {
    pub kept: Batch,
    /// Each with its [`trail`].
    pub rejected: Vec<(Rejection, String)>,
    /// The events that were added and dropped.
    pub counts: Counts,
    /// Whether some were rejected only because those before them had used up the room in a batch.
    pub has_overflowed: bool,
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

impl Intercepted {
    /// At least the room that a copy of its events takes.
    fn size(&self) -> usize {
        let rejected = self.rejected.iter().flat_map(|(rejection, _)| rejection.event.iter());
        self.kept.iter().chain(rejected).map(copied_size).sum()
    }
}

impl Pipeline {
    /// Opens the interceptors. What they drop is counted in `tally`.
    pub fn open(node: &SourceNode, host: Arc<dyn Host>, tally: Tally) -> Result<Self> {
        let mut interceptors = Vec::new();
        for ((name, plan), trail) in node.interceptors.iter().zip(trail::of_each(&node.interceptors)) {
            let context = InterceptorContext { name: name.clone(), host: host.clone(), tally: tally.clone() };
            let opened = Guarded::open(plan, context)
                .map_err(|error| error.within(format!("interceptor \"{name}\"")))?;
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
        let keepers = (0..channels.len()).filter(|&at| node.keeps_position_in(&channels[at])).collect();
        Ok(Self { interceptors, trail: String::new(), channels, keepers, choice, routes, tally })
    }

    /// Opens only the interceptors that dead letters with this [`trail`] have yet to pass.
    pub(crate) fn resume(node: &SourceNode, trail: &str, host: Arc<dyn Host>, tally: Tally) -> Result<Self> {
        let mut pipeline = Self::open(node, host, tally)?;
        let mut passed = trail::passed(trail, &trail::labels(&node.interceptors)).into_iter();
        pipeline.interceptors.retain(|_| passed.next() != Some(true));
        trail.clone_into(&mut pipeline.trail);
        Ok(pipeline)
    }

    /// Runs the interceptors, and counts what they add and drop in `counts` too, as terms of the source's sum.
    pub fn intercept(&mut self, batch: Batch, counts: &mut Counts, reject: RejectWithTrail<'_>) -> Batch {
        let intercepted = self
            .intercept_together(&batch)
            .unwrap_or_else(|TooMany| self.intercept_each(&batch, &Watch::default()));
        for (rejection, trail) in &intercepted.rejected {
            rejection.tell(|event, failure| reject(event, failure, trail));
        }
        self.count(&intercepted.counts, counts);
        intercepted.kept
    }

    /// Why interceptors have failed on events that they then passed on or dropped: the last failure of each since
    /// the last call. The words may quote the event.
    pub fn take_failures(&mut self) -> Vec<String> {
        self.interceptors.iter_mut().filter_map(|link| link.interceptor.take_failure()).collect()
    }

    /// Adds what the interceptors have added and dropped to the tally, and to `counts`.
    pub(crate) fn count(&self, changes: &Counts, counts: &mut Counts) {
        for (fate, events) in changes.iter() {
            self.tally.add(fate.clone(), *events);
        }
        counts.add_all(changes);
    }

    /// Runs each interceptor once, on the whole batch. What is kept fits a channel.
    pub(crate) fn intercept_together(&mut self, batch: &Batch) -> Result<Intercepted, TooMany> {
        let mut all = Intercepted { kept: batch.clone(), ..Intercepted::default() };
        if batch.may_have_flaws() {
            for event in batch.iter() {
                if let Some(Flaw { kind, reason, place }) = event.flaw() {
                    let failure = Failure { kind: *kind, reason, detail: Some(place) };
                    all.rejected.push((Rejection::new(event, failure), self.trail.clone()));
                }
            }
            all.kept = batch.filter(|event| event.flaw().is_none());
        }
        for Link { name, trail, interceptor } in &mut self.interceptors {
            if all.kept.is_empty() {
                break;
            }
            let (kept, rejected) = interceptor.intercept(&all.kept)?;
            let unrejected = all.kept.len().saturating_sub(rejected.len());
            if kept.len() != unrejected {
                let fate = if kept.len() < unrejected { Fate::DroppedBy } else { Fate::AddedBy };
                all.counts.add(fate(name.clone()), unrejected.abs_diff(kept.len()) as u64);
            }
            all.rejected.extend(rejected.into_iter().map(|rejection| (rejection, trail.clone())));
            all.kept = kept;
        }
        if all.kept.size() > Batch::MAX_BYTES { Err(TooMany) } else { Ok(all) }
    }

    /// Runs the interceptors on one event at a time, so that whatever goes wrong is known to be that event's doing.
    pub(crate) fn intercept_each(&mut self, batch: &Batch, watch: &Watch) -> Intercepted {
        let mut all = Intercepted::default();
        let mut kept = BatchBuilder::default();
        // The headers that an origin derives are copied like any other, unless an interceptor has removed them.
        kept.origin(Origin { id_prefix: batch.origin().id_prefix.clone(), ..Origin::default() });
        let mut room = Batch::MAX_BYTES;
        for event in batch.iter() {
            let alone = event.alone();
            let suspect = watch.suspect(&alone);
            let outcome = if watch.blames(suspect) {
                Err(CRASHED)
            } else if all.has_overflowed {
                Err(TOO_LARGE)
            } else {
                let outcome = watch
                    .during(Place::Write, Held { events: 1, suspect }, || self.intercept_together(&alone));
                outcome.map_err(|TooMany| TOO_LARGE)
            };
            let failure = match outcome {
                Ok(one) if one.size() <= room => {
                    room -= one.size();
                    for event in one.kept.iter() {
                        kept.push_event(event);
                    }
                    all.rejected.extend(one.rejected);
                    all.counts.add_all(&one.counts);
                    continue;
                }
                Ok(_) => {
                    all.has_overflowed = true;
                    TOO_LARGE
                }
                Err(failure) => failure,
            };
            all.rejected.push((Rejection::new(event, failure), self.trail.clone()));
        }
        Intercepted { kept: kept.finish(), ..all }
    }

    /// The channels that get an event, each with whether it is required.
    pub fn channels_for(&self, event: Event<'_>) -> Vec<(&str, bool)> {
        let roles = self.routes.get(self.route(event)).into_iter().flatten();
        let used = self.channels.iter().zip(roles).filter(|(_, role)| **role != Role::Unused);
        used.map(|(name, role)| (name.as_str(), *role == Role::Required)).collect()
    }

    /// See [`SourceNode::keeps_position_in`].
    pub(crate) fn keeps_position(&self, channel: usize) -> bool {
        self.keepers.contains(&channel)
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

/// At least the room that an event takes in another batch, where it shares no header.
fn copied_size(event: Event<'_>) -> usize {
    const OVERHEAD_BYTES: usize = 32;
    let headers = event.headers().map(|(name, value)| name.len() + value.len() + OVERHEAD_BYTES);
    event.body().len() + headers.sum::<usize>() + OVERHEAD_BYTES
}
