//! Cases of the ledger that no built-in component produces on request.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use tailrace_channel::Config;
use tailrace_core::channel::{Accounts, Channel, Deposit, Destination, Proposal, Resumed, SinkAccount};
use tailrace_core::interceptor::{Interceptor, Reject};
use tailrace_core::plan::{
    AgentPlan, ChannelNode, Durability, Input, InterceptorPlan, SourceNode, SourcePlan,
};
use tailrace_core::sink::Outcome;
use tailrace_core::source::{Poll, Source};
use tailrace_core::{Batch, Count, Counts, Fate, RealHost, Repeat, Result};
use tailrace_disk::SimDisk;
use tailrace_monitor::snapshot::{FactKind, Level, Verdict};
use tailrace_monitor::{Monitor, Snapshot, ledger_verdict};
use tailrace_runtime::{Agent, OpenChannel, Options};

struct Once(Option<Batch>);

impl Source for Once {
    fn poll(&mut self, _: Duration) -> Result<Poll> {
        Ok(self.0.take().map_or(Poll::Finished, |batch| Poll::Put(batch.into())))
    }
}

struct Words;

impl Interceptor for Words {
    fn intercept(&mut self, batch: Batch, _: Reject<'_>) -> Batch {
        Batch::of(batch.iter().flat_map(|event| event.body().split(|byte| *byte == b' ')))
    }
}

fn channel(config: Config) -> ChannelNode {
    let config = Config { minimum_free_bytes: 0, ..config };
    let plan = config.plan(Arc::new(SimDisk::new(1)), 100, Duration::ZERO);
    ChannelNode { plan, default_dir: "/simulated".into(), fingerprint: 0 }
}

/// Opens the channel as a process of its own would.
fn in_a_run(node: &ChannelNode, act: impl FnOnce(&dyn Channel) -> Result<()>) -> Result<()> {
    let channel = OpenChannel::open("ch", node, Arc::new(RealHost::default()))?;
    act(&**channel)?;
    channel.close()
}

/// The ledger once the source `src` has split these lines into words.
fn ledger_after(node: ChannelNode, lines: &'static [&str]) -> Result<Snapshot> {
    let plan = SourcePlan::new(Input::Fleeting, move |_| Ok(Once(Some(Batch::of(lines)))));
    let interceptors = vec![("words".into(), InterceptorPlan::new(|_| Ok(Words)))];
    let source = SourceNode { interceptors, ..SourceNode::new(plan, vec!["ch".into()]) };
    let (sources, channels) = ([("src".into(), source)].into(), [("ch".into(), node)].into());
    let plan = AgentPlan { sources, channels, ..AgentPlan::default() };
    let monitor = Monitor::start(plan.clone(), str::to_owned)?;
    let (end, ended) = mpsc::channel();
    let (host, on_end) = (Arc::new(RealHost::default()), Arc::new(move || _ = end.send(())));
    let agent = Agent::start(
        plan,
        Options { until_idle: true, ..Options::new(host, on_end) },
        monitor.instruments(),
    )?;
    ended.recv_timeout(Duration::from_secs(60)).expect("the agent never became idle");
    agent.stop().1?;
    Ok(monitor.snapshot())
}

#[test]
fn split_events_add_up() -> Result<()> {
    let node = channel(Config::file(Vec::new()));
    let ledger = ledger_after(node, &["a b c", "d"])?;
    let source = &ledger.sources["src"];
    assert_eq!((source.accepted, source.passed, ledger.channels["ch"].queued), (2, 4, 4));
    assert_eq!(source.added, [("words".to_owned(), 2)].into());
    assert!(ledger.balanced);
    Ok(())
}

#[test]
fn a_commit_that_outlives_a_memory_channel_is_delivered_and_not_forgotten() -> Result<()> {
    let node = channel(Config { durability: Durability::Volatile, ..Config::memory(Vec::new()) });
    in_a_run(&node, |first| {
        let deposit = Deposit { batch: Batch::of(["a", "b", "c"]), ..Deposit::default() };
        first.producer("src").put(&deposit, Duration::ZERO)?;
        let Resumed::Ready(mut lease) = first.consumer("sink").resume()? else { panic!("an intent is open") };
        lease.take(2, Duration::ZERO)?;
        let proposal = Proposal { counts: Counts::of(Fate::Delivered, 2), ..Proposal::default() };
        lease.intend(&Destination::default(), proposal).map(drop)
    })?;
    in_a_run(&node, |second| {
        let Resumed::InDoubt(open) = second.consumer("sink").resume()? else { panic!("no intent is open") };
        open.settle(Outcome::Committed).map(drop)
    })?;
    let ledger = ledger_after(node, &[])?;
    let channel = &ledger.channels["ch"];
    assert_eq!((channel.accepted, channel.delivered, channel.forgotten, channel.imbalance), (3, 2, 1, 0));
    Ok(())
}

#[test]
fn the_ledgers_verdict_puts_the_worst_fact_first_and_is_clean_for_a_backlog() {
    let channels = [("ch".into(), channel(Config::file(Vec::new())))].into();
    let plan = AgentPlan { channels, ..AgentPlan::default() };
    let verdict = |accounts: &Accounts| ledger_verdict(&plan, [("ch".into(), accounts.clone())].into());
    let mut counts = Counts::of(Fate::Read, 5);
    counts.add(Fate::Accepted, 5);
    let sources = [("src".into(), counts)].into();
    let mut accounts = Accounts { numbered: 5, queued: 5, sources, ..Accounts::default() };
    assert_eq!((verdict(&accounts).level, verdict(&accounts).facts), (Level::Ok, Vec::new()));

    // Each is worse than all before it.
    let mut counts = Counts::default();
    for (count, queued, kind) in [
        (Repeat::Possible.into(), 5, FactKind::PossibleRepeats),
        (Fate::DeadLettered.into(), 4, FactKind::DeadLetters),
        (Fate::Delivered.into(), 4, FactKind::Imbalance),
        (Count::PossibleLoss("unconfirmed".into()), 4, FactKind::PossibleLoss),
        (Count::loss("files"), 4, FactKind::Loss),
    ] {
        counts.add(count, 1);
        accounts.sinks.insert("sink".into(), SinkAccount { counts: counts.clone(), in_doubt: 0 });
        accounts.dead_letters.held = counts.get(Fate::DeadLettered);
        accounts.queued = queued;
        let Verdict { facts, headline, .. } = verdict(&accounts);
        assert_eq!((facts[0].kind, facts.len()), (kind, counts.len()), "{facts:?}");
        assert!(!headline.contains("1 events") && !headline.contains("1 files"), "{headline}");
    }
}
