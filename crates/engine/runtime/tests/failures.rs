//! Failures that a real destination or disk does not produce on request.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;
use tailrace_channel::Config;
use tailrace_core::channel::{Deposit, Destination};
use tailrace_core::plan::{
    AgentPlan, ChannelNode, Delivery, Group, GroupPolicy, Input, SinkPlan, SourceNode, SourcePlan,
};
use tailrace_core::sink::{Checkpoint, InDoubt, Outcome, Preparation, Recorder, Transactional};
use tailrace_core::source::{Poll, Source};
use tailrace_core::testing::SimHost;
use tailrace_core::{Batch, ErrorKind, Fate, RealHost, Repeat, Result, Tally};
use tailrace_disk::SimDisk;
use tailrace_runtime::{Agent, Gate, Mode, OpenChannel, Options, SinkDriver};

const HAND_OVER_AFTER: Duration = Duration::from_secs(30);

fn channel(disk: &SimDisk) -> ChannelNode {
    let config = Config { minimum_free_bytes: 0, ..Config::file(vec!["/data".into()]) };
    let plan = config.plan(Arc::new(disk.clone()), 100, Duration::ZERO);
    ChannelNode { plan, default_dir: "/data".into(), fingerprint: 0 }
}

/// A destination that may be unreachable, or may never confirm a commit.
#[derive(Clone, Default)]
struct Remote {
    is_down: Arc<AtomicBool>,
    is_silent: Arc<AtomicBool>,
    /// Whether a commit in doubt turns out to have delivered one event of one partition, and no more.
    commits_in_part: bool,
}

fn fail_if(flag: &AtomicBool) -> Result<()> {
    if flag.load(Ordering::SeqCst) { Err(ErrorKind::Other.retry("no answer")) } else { Ok(()) }
}

impl Transactional for Remote {
    type Staged = ();
    const WHEN_EMPTY: Option<()> = Some(());

    fn write(&mut self, _: &Batch, _: &mut dyn Recorder) -> Result<()> {
        Ok(())
    }

    fn prepare(&mut self, _: &mut Preparation<'_>) -> Result<Option<()>> {
        Ok(None)
    }

    fn commit(&mut self, _: &Checkpoint, (): ()) -> Result<()> {
        fail_if(&self.is_silent)
    }

    fn resolve(&mut self, doubt: InDoubt<'_>, (): ()) -> Result<Outcome> {
        if self.commits_in_part {
            doubt.events.note_committed(0, 1);
        }
        fail_if(&self.is_silent)?;
        Ok(if self.commits_in_part { Outcome::Aborted } else { Outcome::Committed })
    }
}

#[test]
fn the_part_of_an_aborted_checkpoint_that_committed_counts_as_delivered_once() -> Result<()> {
    let (host, tally) = (SimHost::new(1), Tally::default());
    let channel = OpenChannel::open("ch", &channel(&SimDisk::new(1)), host.clone())?;
    let deposit = Deposit { batch: Batch::of(["a", "b"]), ..Deposit::default() };
    channel.producer("src").put(&deposit, Duration::ZERO)?;
    let remote = Remote { commits_in_part: true, ..Remote::default() };
    let is_silent = remote.is_silent.clone();
    let open = move |_| Ok(remote.clone());
    let plan = SinkPlan::transactional(Delivery::ExactlyOnce, Destination::default(), Duration::ZERO, open);
    let mut driver = SinkDriver::new("k", plan, channel.clone(), None, host.clone(), tally.clone());
    let mut step = || {
        host.advance(Duration::from_secs(60));
        driver.step(Mode::Run, Duration::ZERO)
    };
    // The commit fails, and so do the first attempts to resolve it.
    is_silent.store(true, Ordering::SeqCst);
    for _ in 0..5 {
        step()?;
    }
    is_silent.store(false, Ordering::SeqCst);
    while channel.sinks()["k"].open.is_some() {
        step()?;
    }
    assert_eq!([tally.get(Fate::Delivered), channel.sinks()["k"].counts.get(Fate::Delivered)], [1, 1]);
    Ok(())
}

#[test]
fn a_commit_in_doubt_is_handed_over_only_when_overdue_and_another_member_works() -> Result<()> {
    for standby_is_down in [false, true] {
        let host = SimHost::new(1);
        let channel = OpenChannel::open("ch", &channel(&SimDisk::new(1)), host.clone())?;
        channel
            .producer("src")
            .put(&Deposit { batch: Batch::of(["a", "b"]), ..Deposit::default() }, Duration::ZERO)?;
        let sinks = vec!["first".to_owned(), "standby".to_owned()];
        let group = Group {
            sinks,
            policy: GroupPolicy::Failover,
            max_backoff: None,
            hand_over_after: HAND_OVER_AFTER,
        };
        let gate = Gate::new(group.clone(), host.clone());
        let members: [(Remote, Tally); 2] = Default::default();
        let driver = |(name, (remote, tally)): (&String, (Remote, Tally))| {
            let open = move |_| fail_if(&remote.is_down).map(|()| remote.clone());
            let plan =
                SinkPlan::transactional(Delivery::ExactlyOnce, Destination::default(), Duration::ZERO, open);
            SinkDriver::new(name, plan, channel.clone(), Some(gate.clone()), host.clone(), tally)
        };
        let mut drivers: Vec<_> = group.sinks.iter().zip(members.clone()).map(driver).collect();
        let [(first, first_tally), (standby, standby_tally)] = &members;
        let mut run_for = |time: Duration| {
            for _ in 0..time.as_secs() {
                drivers.iter_mut().for_each(|driver| _ = driver.step(Mode::Run, Duration::ZERO).unwrap());
                host.advance(Duration::from_secs(1));
            }
            [
                first_tally.get(Fate::Delivered),
                first_tally.get(Repeat::Possible),
                standby_tally.get(Fate::Delivered),
            ]
        };
        first.is_silent.store(true, Ordering::SeqCst);
        standby.is_down.store(standby_is_down, Ordering::SeqCst);
        assert_eq!(run_for(HAND_OVER_AFTER), [0, 0, 0]);
        assert_eq!(run_for(HAND_OVER_AFTER), if standby_is_down { [0, 0, 0] } else { [0, 2, 2] });
        first.is_silent.store(false, Ordering::SeqCst);
        assert_eq!(run_for(HAND_OVER_AFTER), if standby_is_down { [2, 0, 0] } else { [0, 2, 2] });
        assert!(channel.sinks()["first"].open.is_none());
    }
    Ok(())
}

/// Hands over what the test sends, and returns from the send only once it is polled.
struct Fed(Arc<Mutex<mpsc::Receiver<Batch>>>);

impl Source for Fed {
    fn poll(&mut self, wait: Duration) -> Result<Poll> {
        Ok(self.0.lock().recv_timeout(wait).map_or(Poll::Idle, |batch| Poll::Put(batch.into())))
    }
}

#[test]
fn a_reload_while_the_disk_fails_leaves_the_agent_and_its_events_alone() -> Result<()> {
    let (disk, (feed, fed)) = (SimDisk::new(1), mpsc::sync_channel(0));
    let fed = Arc::new(Mutex::new(fed));
    let plan = SourcePlan::new(Input::Fleeting, move |_| Ok(Fed(fed.clone())));
    let source = SourceNode::new(plan, vec!["ch".into()]);
    let (sources, channels) = ([("src".into(), source)].into(), [("ch".into(), channel(&disk))].into());
    let mut plan = AgentPlan { sources, channels, ..AgentPlan::default() };
    let host = Arc::new(RealHost::default());
    let options = Options::new(host.clone(), Arc::new(|| ()));
    let agent = Agent::start(plan.clone(), options, Arc::default())?;
    // A source that is polled has synced its channel, so the disk fails at the event and not before it.
    feed.send(Batch::default()).unwrap();
    disk.set_capacity(0);
    // The second is taken once the first is in the channel.
    [Batch::of(["a"]), Batch::default()].into_iter().for_each(|batch| feed.send(batch).unwrap());
    plan.sources.values_mut().for_each(|source| source.fingerprint += 1);
    agent.reload(plan)?;
    disk.set_capacity(u64::MAX);
    agent.stop().1?;
    assert_eq!(OpenChannel::open("ch", &channel(&disk), host)?.status().queued, 1);
    Ok(())
}
