//! The commit protocol: write, prepare, intent, commit, release.
//!
//! Any failure drops the sink and rolls back what it took. The next attempt opens a new one and
//! settles the open intent, exactly as the first attempt after a crash does.

mod chain;
mod fates;

use std::sync::Arc;
use std::time::Duration;

use chain::Chain;
use fates::Fates;
use tailrace_core::channel::{Channel, Destination, Proposal};
use tailrace_core::plan::{Delivery, GroupPolicy, SinkPlan, writer_name};
use tailrace_core::sink::{Changes, Intent, Outcome, Prepared, Recorder, Replay, Sink, SinkContext, Urgency};
use tailrace_core::takeover::{Move, Partitioned};
use tailrace_core::{Batch, Counts, Event, Host, Repeat, Result, Tally};

use crate::backoff::Backoff;
use crate::dead_letters::Rejected;
use crate::group::Standing;
use crate::{Gate, Mode, Port, Step};

/// What the keys of interceptors start with in a sink's state.
pub(crate) const INTERCEPTOR_KEYS: &str = "tailrace.interceptor.";
/// A hop keeps a checkpoint's events in memory until it sends them.
const HOP_BYTES: usize = 8 << 20;
/// Dead letters travel in the intent, which should stay small.
const REJECTED_BYTES: usize = 1 << 20;

/// Takes events from a channel through one sink.
pub struct SinkDriver {
    name: String,
    plan: SinkPlan,
    port: Arc<Port>,
    gate: Option<Arc<Gate>>,
    host: Arc<dyn Host>,
    tally: Tally,
    backoff: Backoff,
    life: Life,
    staged: Staged,
    /// The tally as of the last committed checkpoint.
    saved: Counts,
    /// The tally as of the last look for losses. Those are saved apart, since an intent may be aborted.
    searched: Counts,
    /// Whether the open intent is known to be committed, and waits only for its dead letters to be stored.
    is_committed: bool,
}

enum Life {
    /// Not yet opened, or dropped after a failure.
    Unopened,
    Open(Box<dyn Sink>, Chain),
    /// It has made its last checkpoint.
    Closed,
}

/// What has been written since the last checkpoint.
#[derive(Default)]
struct Staged {
    since: Option<Duration>,
    events: u64,
    bytes: usize,
    rejected: Rejected,
}

impl SinkDriver {
    /// A driver that opens its sink at the first step.
    pub fn new(
        name: &str,
        plan: SinkPlan,
        port: Arc<Port>,
        gate: Option<Arc<Gate>>,
        host: Arc<dyn Host>,
        tally: Tally,
    ) -> Self {
        let backoff = gate.as_ref().map_or_else(Backoff::default, |gate| gate.backoff());
        let (name, life, staged, saved) =
            (name.to_owned(), Life::Unopened, Staged::default(), tally.counts());
        let (searched, is_committed) = (saved.clone(), false);
        Self { name, plan, port, gate, host, tally, backoff, life, staged, saved, searched, is_committed }
    }

    /// Does the next thing, waiting at most about `wait` for events. An error needs a person.
    pub fn step(&mut self, mode: Mode, wait: Duration) -> Result<Step> {
        let step = self.try_step(mode, wait)?;
        if let (Mode::Stop, Step::Done, Some(shared)) = (mode, step, self.partitioned()) {
            shared.leave(&self.name);
        }
        Ok(step)
    }

    fn try_step(&mut self, mode: Mode, wait: Duration) -> Result<Step> {
        let now = self.host.now();
        if matches!(self.life, Life::Unopened) && self.backoff.since().is_some() {
            self.hand_over_if_overdue(now)?;
            match self.backoff.remaining(now) {
                _ if mode == Mode::Stop => return Ok(Step::Done),
                Some(pause) => return Ok(Step::Failing(pause)),
                None => {}
            }
        }
        self.advance(mode, wait).or_else(|error| {
            self.stand(Standing::Failing);
            self.backoff.fail(error, self.host.now()).map(Step::Failing)
        })
    }

    /// One step without retries. After an error the sink is dropped and holds no events.
    pub(crate) fn advance(&mut self, mode: Mode, wait: Duration) -> Result<Step> {
        let outcome = match std::mem::replace(&mut self.life, Life::Unopened) {
            Life::Closed if mode == Mode::Stop || self.channel().status().queued == 0 => Ok(Life::Closed),
            Life::Closed | Life::Unopened => self.open(mode),
            Life::Open(sink, chain) => self.work(sink, chain, mode, wait),
        };
        self.life = outcome.inspect_err(|_| {
            self.channel().rollback(&self.name);
            self.staged = Staged::default();
            // The sink will drop these events again, and they must be counted once.
            self.saved.append(&mut self.tally.counts().extract(fates::is_dropped_by_sink));
        })?;
        Ok(if matches!(self.life, Life::Closed) { Step::Done } else { Step::Busy })
    }

    fn open(&mut self, mode: Mode) -> Result<Life> {
        self.partitioned().inspect(|shared| shared.join(&self.name));
        let (name, host, tally) = (self.name.clone(), self.host.clone(), self.tally.clone());
        let context = SinkContext { name, channel_id: self.channel().id(), host, tally };
        let mut sink = (self.plan.open)(context.clone())?;
        let record = |driver: &Self| driver.channel().sinks().remove(&driver.name).unwrap_or_default();
        // The sync of the last intent or record may have failed, and nothing may act on it before.
        self.channel().sync()?;
        if let Some((checkpoint, proposal)) = record(self).open {
            let intent = Intent { checkpoint, prepared: proposal.prepared.clone() };
            let mut events = Replayer { channel: self.channel(), sink: &self.name, next: 0 };
            let outcome = sink.resolve(&intent, &mut events)?;
            tracing::info!("checkpoint {} was open and is now {outcome:?}", intent.checkpoint.number);
            self.settle(intent.checkpoint.number, &proposal, outcome)?;
        }
        let state = record(self).state;
        let recovered = sink.recover(&chain::own_state(&self.plan, state.clone()), &mut self.recorder());
        self.save_losses().and(recovered)?;
        // A sink that is opened only to finish may run on another's plan, and must not touch that one's folders.
        let chain =
            if mode == Mode::Stop { Chain::default() } else { Chain::open(&self.plan, &context, &state)? };
        Ok(Life::Open(sink, chain))
    }

    fn work(
        &mut self,
        mut sink: Box<dyn Sink>,
        mut chain: Chain,
        mode: Mode,
        wait: Duration,
    ) -> Result<Life> {
        if mode != Mode::Stop {
            self.follow_partitions(&mut *sink, &mut chain)?;
        }
        let mut batch = if mode == Mode::Stop { None } else { self.take(Duration::ZERO)? };
        let is_last = mode == Mode::Stop
            || (mode == Mode::Drain && batch.is_none() && self.channel().status().queued == 0);
        if is_last {
            if mode == Mode::Drain {
                chain.drain(&mut *sink, &mut self.recorder())?;
            }
            self.checkpoint(&mut *sink, &mut chain, true)?;
            self.stand(Standing::Ready);
            return Ok(Life::Closed);
        }
        let mut urgency = Urgency::Normal;
        if batch.is_none() {
            // Under load the next batch is moments away, and a flush for each would cost throughput.
            const LINGER: Duration = Duration::from_millis(2);
            batch = self.take(wait.min(LINGER))?;
        }
        if batch.is_none() {
            urgency = sink.poll(true, &mut chain.recorder(&mut self.recorder()))?;
            if urgency == Urgency::Normal {
                batch = self.take(self.until_checkpoint().map_or(wait, |rest| rest.min(wait)))?;
            }
        }
        if let Some(batch) = batch {
            self.staged.since.get_or_insert_with(|| self.host.now());
            self.staged.events += batch.len() as u64;
            self.staged.bytes += batch.size();
            let batch = batch.in_partition(self.partitioned().map(|shared| shared.taken_from(&self.name)));
            chain.write(batch, &mut *sink, &mut self.recorder())?;
            urgency = sink.poll(false, &mut chain.recorder(&mut self.recorder()))?;
        }
        let is_large = self.staged.rejected.size() >= REJECTED_BYTES
            || (self.plan.delivery == Delivery::Hop && self.staged.bytes >= HOP_BYTES)
            || chain.needs_checkpoint()
            || self.channel().needs_checkpoint(&self.name);
        if urgency == Urgency::Now || is_large || self.until_checkpoint() == Some(Duration::ZERO) {
            self.checkpoint(&mut *sink, &mut chain, false)?;
        }
        Ok(Life::Open(sink, chain))
    }

    /// Makes the next move of a channel whose partitions come and go.
    fn follow_partitions(&mut self, sink: &mut dyn Sink, chain: &mut Chain) -> Result<()> {
        let Some(mut next) = self.partitioned().map_or(Ok(None), |shared| shared.next_move(&self.name))?
        else {
            return Ok(());
        };
        if self.staged.events > 0 {
            self.checkpoint(sink, chain, false)?;
        }
        match &mut next {
            Move::Yield(partitions) => partitions.iter().for_each(|partition| sink.disown(*partition)),
            Move::Claim(claims) => claims
                .iter_mut()
                .try_for_each(|claim| sink.claim(claim).map(|offset| claim.offset = offset))?,
        }
        self.partitioned().map_or(Ok(()), |shared| shared.moved(&self.name, next))
    }

    fn partitioned(&self) -> Option<&dyn Partitioned> {
        self.channel().partitioned().filter(|_| self.name != writer_name(&self.port.name))
    }

    fn take(&self, wait: Duration) -> Result<Option<Batch>> {
        let (channel, limit) = (self.channel(), self.plan.write_limit);
        // Dividing the partitions balances the load, and a member cannot take another's turn.
        let shared = self.partitioned();
        let takes_turns = |gate: &&Arc<Gate>| shared.is_none() || gate.group.policy == GroupPolicy::Failover;
        let Some(gate) = self.gate.as_ref().filter(takes_turns) else {
            return channel.take(&self.name, limit, wait);
        };
        if !gate.admits(&self.name, wait) {
            shared.filter(|_| self.staged.events == 0).inspect(|shared| shared.leave(&self.name));
            return Ok(None);
        }
        let batch = channel.take(&self.name, limit.min(gate.portion(channel.status().queued)), wait)?;
        Ok(batch.inspect(|_| gate.pass(&self.name)))
    }

    fn until_checkpoint(&self) -> Option<Duration> {
        Some((self.staged.since? + self.plan.checkpoint_interval).saturating_sub(self.host.now()))
    }

    fn checkpoint(&mut self, sink: &mut dyn Sink, chain: &mut Chain, last: bool) -> Result<()> {
        self.stand(Standing::Busy);
        let checkpoint = self.channel().next_checkpoint(&self.name);
        let mut prepared = sink.prepare(&checkpoint, last, &mut chain.recorder(&mut self.recorder()))?;
        chain.prepare(checkpoint.number, &mut prepared.changes)?;
        let Staged { events, rejected, .. } = std::mem::take(&mut self.staged);

        let mut saved = self.saved.clone();
        let mut counts = self.tally.since(&mut saved);
        counts.retain(|name, _| !name.is_bad_news());
        let (intercepted, written) = chain.take_counts();
        Fates { taken: events, intercepted, written, rejected: rejected.len() }.add_to(&mut counts);

        let proposal = Proposal { prepared, counts, dead_letters: rejected.encode()? };
        let has_nothing_to_commit =
            proposal.prepared == Prepared::default() && proposal.dead_letters.is_none();
        if has_nothing_to_commit && (events == 0 || self.plan.delivery == Delivery::AtLeastOnce) {
            if !proposal.counts.is_empty() {
                self.channel().release(&self.name, proposal.counts.clone())?;
            }
            self.saved = saved;
            self.count(&proposal);
        } else {
            // From here on the counts belong to the intent, however it ends.
            self.saved = saved;
            let intent = self.channel().intend(&self.name, &self.plan.destination, proposal.clone())?;
            sink.commit(&intent)?;
            self.settle(intent.checkpoint.number, &proposal, Outcome::Committed)?;
        }
        if chain.has_prepared() {
            self.channel().sync()?;
            chain.commit()?;
        }
        self.save_losses()?;
        self.backoff.succeed(self.host.now());
        Ok(())
    }

    /// Call it only while the sink holds no events, because it would release them.
    fn save_losses(&mut self) -> Result<()> {
        let mut searched = self.searched.clone();
        let mut losses = self.tally.since(&mut searched);
        losses.retain(|name, _| name.is_bad_news());
        if !losses.is_empty() {
            self.channel().release(&self.name, losses)?;
        }
        self.searched = searched;
        Ok(())
    }

    fn settle(&mut self, number: u64, proposal: &Proposal, outcome: Outcome) -> Result<()> {
        self.is_committed = outcome == Outcome::Committed;
        if self.is_committed {
            self.port.dead_letters.keep(self.channel().id(), &self.name, number, proposal)?;
            self.count(proposal);
        }
        self.is_committed = false;
        self.channel().settle(&self.name, outcome)
    }

    fn count(&mut self, proposal: &Proposal) {
        let mut counts = proposal.counts.clone();
        counts.retain(|name, _| fates::is_raised_at_commit(name));
        self.count_as_saved(&counts);
    }

    /// Raises counts that the channel already has.
    fn count_as_saved(&mut self, counts: &Counts) {
        for (count, amount) in counts.iter() {
            self.tally.add(count.clone(), *amount);
        }
        self.saved.add_all(counts);
    }

    /// Lets the rest of the group have the events that this member may or may not have delivered.
    fn hand_over_if_overdue(&mut self, now: Duration) -> Result<()> {
        let (Some(gate), Some(since)) = (&self.gate, self.backoff.since()) else { return Ok(()) };
        if now >= since + gate.group.hand_over_after && !self.is_committed && gate.has_working_member() {
            let events = self.channel().hand_over(&self.name)?;
            if events > 0 {
                tracing::warn!(
                    "handing {events} events to the rest of the group; they may be delivered twice"
                );
                self.count_as_saved(&Counts::of(Repeat::Possible, events));
            }
        }
        Ok(())
    }

    fn stand(&self, standing: Standing) {
        self.gate.iter().for_each(|gate| gate.set(&self.name, standing));
    }

    fn channel(&self) -> &dyn Channel {
        &*self.port.channel
    }

    fn recorder(&mut self) -> SinkRecorder<'_> {
        let (channel, destination) = (&*self.port.channel, &self.plan.destination);
        SinkRecorder {
            channel,
            sink: &self.name,
            destination,
            host: &*self.host,
            rejected: &mut self.staged.rejected,
        }
    }
}

struct SinkRecorder<'a> {
    channel: &'a dyn Channel,
    sink: &'a str,
    destination: &'a Destination,
    host: &'a dyn Host,
    rejected: &'a mut Rejected,
}

impl Recorder for SinkRecorder<'_> {
    fn record(&mut self, changes: Changes) -> Result<()> {
        self.channel.record(self.sink, self.destination, changes)
    }

    fn reject(&mut self, event: Event<'_>, reason: &str) {
        self.rejected.push_from_sink(event, self.sink, reason, self.host.unix_millis());
    }
}

struct Replayer<'a> {
    channel: &'a dyn Channel,
    sink: &'a str,
    next: u64,
}

impl Replay for Replayer<'_> {
    fn next(&mut self) -> Result<Option<(u64, Batch)>> {
        let found = self.channel.replay(self.sink, self.next)?;
        Ok(found.inspect(|(index, batch)| self.next = index + batch.len() as u64))
    }
}
