//! From the channels' accounts to the ledger.
//!
//! Each side of an equation comes from a record of its own: a channel numbers its events and knows
//! which are released, and its sinks and sources count what they did with them. Nothing is derived
//! so as to make the sides agree.

use std::collections::BTreeMap;

use tailrace_core::channel::{Accounts, SinkAccount};
use tailrace_core::plan::{AgentPlan, ChannelKind, ChannelNode, Durability, Input};
use tailrace_core::{Count, Counts, Fate, Host, RealHost, Repeat};
use tailrace_runtime::instruments::Readings;

use crate::snapshot::{Channel, Condition, Diagnosis, Sink, Snapshot, Source, State};
use crate::words::counted;

/// One channel's sinks by name.
type Sinks = BTreeMap<String, Sink>;

/// A snapshot with the components and the counts, and without what needs two readings.
pub(crate) fn ledger(plan: &AgentPlan, readings: &Readings, state: State) -> Snapshot {
    let mut snapshot = Snapshot {
        agent: plan.name.clone(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        state,
        unix_millis: RealHost::default().unix_millis(),
        detailed: true,
        sources: sources(plan, readings),
        flows: plan.flows.clone(),
        ..Snapshot::default()
    };
    let unopened = Accounts::default();
    for name in plan.channels.keys() {
        let accounts = readings.channels.get(name).unwrap_or(&unopened);
        let sinks = sinks(plan, name, accounts, readings);
        let mut channel = channel(plan, name, accounts, &sinks);
        channel.source_dead_letters = source_dead_letters(name, accounts, readings);
        snapshot.channels.insert(name.clone(), channel);
        snapshot.sinks.extend(sinks.into_iter().map(|(sink, entry)| {
            let has_moved = entry.removed && plan.sinks.contains_key(&sink);
            (if has_moved { format!("{sink}@{name}") } else { sink }, entry)
        }));
    }
    snapshot.diagnoses = imbalances(&snapshot);
    snapshot.balanced = snapshot.diagnoses.is_empty();
    snapshot
}

/// The sources and channels whose equation does not hold.
fn imbalances(snapshot: &Snapshot) -> Vec<Diagnosis> {
    let sources = snapshot.sources.iter().map(|(name, source)| (format!("source {name}"), source.imbalance));
    let channels =
        snapshot.channels.iter().map(|(name, channel)| (format!("channel {name}"), channel.imbalance));
    let unbalanced = sources.chain(channels).filter(|(_, imbalance)| *imbalance != 0);
    let advice = "Look in the log for damage to the channel, and compare the destination with the input. \
                  Without damage this is a bug in Tailrace.";
    let diagnosis = |(component, imbalance): (String, i64)| {
        let events = counted(imbalance.unsigned_abs(), "event");
        let finding = if imbalance > 0 {
            format!("The ledger cannot account for {events} that went in.")
        } else {
            format!("The ledger accounts for {events} more than went in.")
        };
        Diagnosis { condition: Condition::Imbalance, component, finding, advice: advice.to_owned() }
    };
    unbalanced.map(diagnosis).collect()
}

/// The least age of a channel's oldest queued event.
pub(crate) fn oldest_seconds(accounts: &Accounts) -> Option<f64> {
    let file = accounts.gauges.oldest_file.as_ref();
    let of_file = file.and_then(|path| path.metadata().ok()?.modified().ok()?.elapsed().ok());
    accounts.gauges.oldest.max(of_file).map(|age| age.as_secs_f64())
}

/// How full a channel is, from 0 to 1.
pub(crate) fn fill(node: &ChannelNode, accounts: &Accounts) -> f64 {
    (accounts.waiting as f64 / node.plan.capacity.max(1) as f64).max(accounts.gauges.byte_fill).min(1.0)
}

fn channel(plan: &AgentPlan, name: &str, accounts: &Accounts, sinks: &Sinks) -> Channel {
    let node = &plan.channels[name];
    let kind = match (&node.plan.broker, node.plan.kind) {
        (Some(broker), _) => broker.writer.destination.kind.as_str(),
        (None, ChannelKind::Memory) => "memory",
        (None, ChannelKind::File) => "file",
    };
    let mut channel = Channel {
        kind: kind.to_owned(),
        in_memory_only: node.plan.durability == Durability::Volatile,
        accepted: accounts.numbered.saturating_sub(accounts.replayed),
        replayed: accounts.replayed,
        queued: accounts.queued,
        dead_letters: accounts.dead_letters.held,
        discarded: accounts.dead_letters.total(Fate::Discarded),
        exported: accounts.dead_letters.total(Fate::Exported),
        possible_repeats: sinks.values().map(|sink| sink.possible_repeats).sum(),
        waiting: accounts.waiting,
        capacity: node.plan.capacity,
        fill: fill(node, accounts),
        full: fill(node, accounts) >= 1.0,
        oldest_seconds: oldest_seconds(accounts),
        lag_events: accounts.lag_events,
        lost_in_broker: accounts.counts.clone().extract(|count| matches!(count, Count::Loss(_))).by_name(),
        possibly_lost: accounts
            .counts
            .clone()
            .extract(|count| matches!(count, Count::PossibleLoss(_)))
            .by_name(),
        counts: accounts.counts.by_name(),
        ..Channel::default()
    };
    for (sink, entry) in sinks.iter().filter(|(sink, _)| !plan.takes_from_topic(name, sink)) {
        channel.delivered += entry.delivered;
        channel.merged += entry.merged;
        channel.dead_lettered += entry.dead_lettered;
        channel.dropped.extend(entry.dropped.iter().map(|(rule, count)| (format!("{sink}.{rule}"), *count)));
    }
    // A source's counts die with events that were only in memory, or with a damaged frame.
    let attributed: u64 = accounts.sources.values().map(|counts| counts.get(Fate::Accepted)).sum();
    let unattributed = channel.accepted.saturating_sub(attributed);
    channel.counts.extend((unattributed > 0).then(|| ("unattributed".to_owned(), unattributed)));
    channel.lost = accounts.gone - accounts.forgotten;
    if accounts.forgotten > 0 {
        // A commit that the next run finished did deliver its events.
        let finished: u64 = accounts.sinks.values().map(|sink| sink.counts.get(Fate::WrittenOff)).sum();
        channel.forgotten = accounts.forgotten.saturating_sub(finished);
        channel.lost = channel.lost.saturating_sub(finished.saturating_sub(accounts.forgotten));
    }
    let is_read_again = plan.sources_of(name).any(|(_, source)| source.plan.input == Input::Replayable);
    if node.plan.kind == ChannelKind::Memory && is_read_again {
        channel.possible_repeats += unattributed.saturating_sub(channel.forgotten + channel.lost);
    }
    let Channel { delivered, queued, merged, dead_lettered, lost, forgotten, .. } = channel;
    let dropped: u64 = channel.dropped.values().sum();
    let explained = delivered + queued + dropped + merged + dead_lettered + lost + forgotten;
    channel.imbalance = (channel.accepted + channel.replayed) as i64 - explained as i64;
    channel
}

/// How many of a channel's dead letters come from the interceptors of sources.
fn source_dead_letters(channel: &str, accounts: &Accounts, readings: &Readings) -> u64 {
    let rejected =
        accounts.sources.values().map(|counts| counts.get(Fate::DeadLetteredIn(channel.to_owned())));
    // A replay may go through any source, and is counted in each channel that this source has by then.
    let mut replayed = BTreeMap::new();
    for (source, counts) in readings.channels.values().flat_map(|accounts| &accounts.sources) {
        let most: &mut u64 = replayed.entry(source).or_default();
        *most = counts.get(Fate::ReplayedFrom(channel.to_owned())).max(*most);
    }
    let held = rejected.sum::<u64>().saturating_sub(replayed.values().sum());
    let store = &accounts.dead_letters;
    held.saturating_sub(store.of_sources.values().sum()).min(store.held)
}

/// The sinks that a channel has or has had.
fn sinks(plan: &AgentPlan, channel: &str, accounts: &Accounts, readings: &Readings) -> Sinks {
    let entry = |account: &_| Sink { channel: channel.to_owned(), ..sink(account, accounts.forgotten > 0) };
    let known = accounts.sinks.iter().filter(|(_, account)| **account != SinkAccount::default());
    let mut sinks: Sinks = known.map(|(name, account)| (name.clone(), entry(account))).collect();
    for (name, node) in plan.sinks_of(channel) {
        let mut account = accounts.sinks.get(name).cloned().unwrap_or_default();
        // A loss may not be saved yet, as when the channel cannot be written.
        if let Some(reading) = readings.sinks.get(name) {
            raise(&mut account.counts, &reading.counts, Count::is_bad_news);
        }
        let group = plan.groups.keys().find(|group| plan.groups[*group].sinks.contains(name)).cloned();
        let kind = node.plan.destination.kind.clone();
        sinks.insert(name.clone(), Sink { kind, group, removed: false, ..entry(&account) });
    }
    sinks
}

fn sink(account: &SinkAccount, has_forgotten: bool) -> Sink {
    let mut sink = Sink { removed: true, in_doubt: account.in_doubt, ..Sink::default() };
    for (count, &amount) in account.counts.iter() {
        match count {
            Count::Fate(Fate::Delivered) => sink.delivered = amount,
            Count::Fate(Fate::DeadLettered) => sink.dead_lettered = amount,
            Count::Fate(Fate::Dropped(rule)) => add(&mut sink.dropped, rule, amount),
            Count::Fate(Fate::DroppedBy(interceptor)) => add(&mut sink.dropped, interceptor, amount),
            Count::Fate(Fate::MergedBy(_)) => sink.merged += amount,
            Count::Fate(Fate::WrittenOff) => {}
            Count::Repeat(Repeat::Possible) => sink.possible_repeats = amount,
            Count::Loss(_) => add(&mut sink.lost, count, amount),
            Count::PossibleLoss(_) => {
                add(&mut sink.possibly_lost, count, amount);
                add(&mut sink.counts, count, amount);
            }
            _ => add(&mut sink.counts, count, amount),
        }
    }
    if !has_forgotten {
        // Damage took them before the commit could be sent again, so they may not have arrived.
        sink.delivered = sink.delivered.saturating_sub(account.counts.get(Fate::WrittenOff));
    }
    sink
}

fn sources(plan: &AgentPlan, readings: &Readings) -> BTreeMap<String, Source> {
    let mut records = BTreeMap::<_, Vec<_>>::new();
    records.extend(plan.sources.keys().map(|name| (name, Vec::new())));
    for (channel, accounts) in readings.channels.iter().filter(|(name, _)| plan.channels.contains_key(*name))
    {
        for (name, counts) in accounts.sources.iter().filter(|(_, counts)| !counts.is_empty()) {
            records.entry(name).or_default().push((channel.as_str(), counts));
        }
    }
    let entry = |(name, records): (&String, Vec<_>)| {
        let mut source = source(&records, readings.sources.get(name).map(|reading| &reading.counts));
        source.removed = !plan.sources.contains_key(name);
        if let Some(node) = plan.sources.get(name) {
            source.kind = node.kind.to_owned();
            source.interceptors = node.interceptors.iter().map(|(name, _)| name.clone()).collect();
            for channel in &node.channels {
                source.channels.entry(channel.clone()).or_default();
            }
        }
        (name.clone(), source)
    };
    records.into_iter().map(entry).collect()
}

/// Each of a source's channels holds its counts, and the one that has seen most speaks for it.
/// `running` has this run's counts, of which some may not be saved yet.
fn source(records: &[(&str, &Counts)], running: Option<&Counts>) -> Source {
    let mut source = Source::default();
    let mut beside = Counts::default();
    if let Some(running) = running {
        raise(&mut beside, running, |count| !count.is_source_term());
    }
    for (channel, counts) in records {
        source.channels.insert((*channel).to_owned(), counts.get(Fate::Accepted));
        raise(&mut beside, counts, |_| true);
        if source.imbalance == 0 {
            source.imbalance = counts.get(Fate::Read) as i64 - counts.explained_reads(channel);
        }
    }
    for (count, &amount) in beside.iter() {
        match count {
            Count::Repeat(Repeat::Ignored) => source.ignored_repeats = amount,
            Count::Loss(_) => add(&mut source.lost, count, amount),
            Count::PossibleLoss(_) => {
                add(&mut source.possibly_lost, count, amount);
                add(&mut source.counts, count, amount);
            }
            Count::Fate(Fate::SkippedOptional(channel)) => {
                add(&mut source.skipped, channel, amount);
                add(&mut source.counts, count, amount);
            }
            Count::Fate(_) => {}
            _ => add(&mut source.counts, count, amount),
        }
    }
    let Some((channel, counts)) = records.iter().max_by_key(|(_, counts)| counts.get(Fate::Read)) else {
        return source;
    };
    for (count, &amount) in counts.iter() {
        match count {
            Count::Fate(Fate::AddedBy(interceptor)) => add(&mut source.added, interceptor, amount),
            Count::Fate(Fate::DroppedBy(interceptor)) => add(&mut source.dropped, interceptor, amount),
            Count::Fate(Fate::Dropped(rule)) => add(&mut source.dropped, rule, amount),
            Count::Fate(Fate::DeadLetteredIn(_)) => source.dead_lettered += amount,
            Count::Fate(Fate::ReplayedFrom(_)) => source.replayed += amount,
            _ => {}
        }
    }
    let added = source.added.values().sum::<u64>() + source.replayed;
    let removed = source.dropped.values().sum::<u64>() + source.dead_lettered;
    source.accepted = counts.get(Fate::Read);
    source.passed = added.saturating_add_signed(counts.explained_reads(channel)).saturating_sub(removed);
    source
}

fn add(amounts: &mut BTreeMap<String, u64>, name: impl ToString, amount: u64) {
    *amounts.entry(name.to_string()).or_default() += amount;
}

/// Makes each wanted count at least as high as it is in `others`.
fn raise(counts: &mut Counts, others: &Counts, is_wanted: impl Fn(&Count) -> bool) {
    for (count, other) in others.iter().filter(|(count, _)| is_wanted(count)) {
        let amount = counts.entry(count.clone()).or_default();
        *amount = *other.max(amount);
    }
}
