//! Sinks behind interceptors that never do the same twice, under the real driver and channel.

use std::sync::Arc;
use std::time::Duration;

use tailrace_avro_thrift::{AVRO_SINK, AVRO_SOURCE, THRIFT_SINK, THRIFT_SOURCE};
use tailrace_channel::Config;
use tailrace_core::channel::{Deposit, Proposal, Resumed};
use tailrace_core::interceptor::{Failure, Interceptor, Reject};
use tailrace_core::plan::{ChannelNode, Component, Durability, InterceptorPlan, SinkPlan};
use tailrace_core::sink::Prepared;
use tailrace_core::testing::{SimHost, configure};
use tailrace_core::{Batch, BatchBuilder, Count, ErrorKind, Fate, Host, Result, Tally};
use tailrace_disk::{Fault, SimDisk};
use tailrace_runtime::{Mode, OpenChannel, SinkDriver, Step, dead_letters};

use crate::collector::Collector;

const EVENTS: u64 = 40;

/// Drops some events and rejects others, at random.
struct Chance(Arc<dyn Host>);

impl Interceptor for Chance {
    fn intercept(&mut self, batch: Batch, reject: Reject<'_>) -> Batch {
        batch.filter(|event| {
            let roll = self.0.random() % 6;
            if roll == 0 {
                reject(event, Failure { kind: ErrorKind::BadInput, reason: "bad luck", detail: None });
            }
            roll > 1
        })
    }
}

/// Turns the event `N` into `N STAMP a` and `N STAMP b`, with a random stamp.
struct Split(Arc<dyn Host>);

impl Interceptor for Split {
    fn intercept(&mut self, batch: Batch, _: Reject<'_>) -> Batch {
        let mut halves = BatchBuilder::default();
        for event in batch.iter() {
            let stamped = format!("{} {}", str::from_utf8(event.body()).unwrap(), self.0.random());
            halves.push(format!("{stamped} a").as_bytes());
            halves.push(format!("{stamped} b").as_bytes());
        }
        halves.finish()
    }
}

/// An agent whose channel holds the numbers below [`EVENTS`].
struct Edge {
    disk: SimDisk,
    host: Arc<SimHost>,
    node: ChannelNode,
    sink: SinkPlan,
}

impl Edge {
    fn new(seed: u64, sink: &Component<SinkPlan>, collector: &Collector) -> Result<Self> {
        let port = collector.port.to_string();
        let mut sink = configure(sink, &[("hostname", "127.0.0.1"), ("port", &port), ("batch-size", "3")])?;
        // A checkpoint then has several runs or calls, of which a receiver can store some.
        sink.write_limit = 8;
        sink.interceptors = vec![
            ("chance".into(), InterceptorPlan::new(|context| Ok(Chance(context.host)))),
            ("split".into(), InterceptorPlan::new(|context| Ok(Split(context.host)))),
        ];
        let disk = SimDisk::new(seed);
        let config = Config { minimum_free_bytes: 0, taken_bytes: 250, ..Config::file(vec!["/data".into()]) };
        let plan = config.plan(Arc::new(disk.clone()), 100, Duration::ZERO);
        let node = ChannelNode { plan, default_dir: "/data".into(), fingerprint: 0 };
        let edge = Self { disk, host: SimHost::new(seed), node, sink };

        let batch = Batch::of((0..EVENTS).map(|number| number.to_string()));
        let channel = edge.open()?;
        channel.producer("src").put(&Deposit { batch, ..Deposit::default() }, Duration::ZERO)?;
        channel.close()?;
        Ok(edge)
    }

    fn open(&self) -> Result<Arc<OpenChannel>> {
        OpenChannel::open("ch", &self.node, self.host.clone())
    }

    /// Runs until the channel is empty and returns true, or until the first failure.
    fn drains(&self) -> bool {
        let Ok(channel) = self.open() else { return false };
        let mut driver = SinkDriver::new(
            "k",
            self.sink.clone(),
            channel.clone(),
            None,
            self.host.clone(),
            Tally::default(),
        );
        loop {
            match driver.step(Mode::Drain, Duration::ZERO).unwrap() {
                Step::Busy => {}
                Step::Done => return channel.close().is_ok(),
                Step::Failing(_) => {
                    // A clean stop, unless it is the disk that has failed.
                    _ = channel.close();
                    return false;
                }
            }
        }
    }

    /// Each number must have arrived as the two halves of one split, be one dead letter, or count as dropped.
    fn check(&self, collector: &Collector, case: &str) -> Result<()> {
        let mut numbers = Vec::new();
        for halves in collector.bodies().chunks(2) {
            let stamped = halves[0].trim_end_matches(" a");
            assert_eq!(halves, [format!("{stamped} a"), format!("{stamped} b")], "{case}");
            numbers.extend(stamped.split(' ').next().map(str::to_owned));
        }
        let delivered = numbers.len() as u64;
        for letters in dead_letters::list("ch", &self.node, self.host.clone())? {
            numbers
                .extend(letters?.batch.iter().map(|event| str::from_utf8(event.body()).unwrap().to_owned()));
        }
        let found = numbers.len() as u64;
        numbers.sort();
        assert!(numbers.windows(2).all(|pair| pair[0] != pair[1]), "{case}: {numbers:?}");

        let counts = self.open()?.consumer("k").stored().counts;
        assert_eq!(found + counts.get(Fate::DroppedBy("chance".into())), EVENTS, "{case}");
        assert_eq!(counts.get(Fate::DeadLettered), found - delivered, "{case}");
        assert_eq!(counts.get(Fate::Delivered) + counts.get(Count::Results(Fate::Delivered)), 2 * delivered);
        Ok(())
    }
}

#[test]
fn a_hop_is_exact_after_a_crash_at_any_change_to_the_disk() -> Result<()> {
    for changes in 0.. {
        let collector = Collector::start(&AVRO_SOURCE, &[]);
        let edge = Edge::new(changes, &AVRO_SINK, &collector)?;
        edge.disk.plan_fault(Some((changes, Fault::Halt)));
        if edge.drains() && !edge.disk.is_halted() {
            assert!(changes > 10);
            break;
        }
        edge.disk.plan_fault(None);
        if changes % 2 == 0 {
            edge.disk.kill();
        } else {
            edge.disk.power_cut();
        }
        assert!(edge.drains());
        edge.check(&collector, &format!("a crash after {changes} changes"))?;
    }
    Ok(())
}

#[test]
fn a_receiver_that_stored_part_of_a_checkpoint_gets_exactly_the_rest() -> Result<()> {
    for (source, sink) in [(&AVRO_SOURCE, &AVRO_SINK), (&THRIFT_SOURCE, &THRIFT_SINK)] {
        for capacity in 0..6 {
            let mut collector = Collector::start(source, &[]);
            let edge = Edge::new(capacity as u64, sink, &collector)?;
            collector.stored.lock().capacity = Some(capacity);
            assert!(!edge.drains());
            collector.stop();
            collector.stored.lock().capacity = None;
            collector.restart();
            assert!(edge.drains());
            edge.check(&collector, &format!("{} with room for {capacity} batches", sink.name))?;
        }
    }
    Ok(())
}

/// An edge whose first commit is in doubt, and has not arrived.
fn in_doubt() -> Result<(Collector, Edge)> {
    let mut collector = Collector::start(&AVRO_SOURCE, &[]);
    let edge = Edge::new(1, &AVRO_SINK, &collector)?;
    collector.stored.lock().capacity = Some(0);
    assert!(!edge.drains());
    collector.stop();
    collector.stored.lock().capacity = None;
    collector.restart();
    Ok((collector, edge))
}

#[test]
fn an_intent_keeps_its_events_when_the_interceptors_are_edited() -> Result<()> {
    let (collector, mut edge) = in_doubt()?;
    let (checkpoint, proposal) = edge.open()?.consumer("k").stored().open.unwrap();
    let written = proposal.counts.get(Fate::Delivered) + proposal.counts.get(Count::Results(Fate::Delivered));
    edge.sink.interceptors.clear();
    assert!(edge.drains());

    let bodies = collector.bodies();
    let (halves, whole) = bodies.split_at(written as usize);
    assert!(written > 0 && halves.iter().all(|body| body.ends_with(['a', 'b'])), "{bodies:?}");
    assert_eq!(whole, Vec::from_iter((checkpoint.spans[0].end..EVENTS).map(|number| number.to_string())));
    Ok(())
}

#[test]
fn events_that_were_handed_over_are_not_sent_from_the_copy_too() -> Result<()> {
    let (collector, edge) = in_doubt()?;
    let channel = edge.open()?;
    assert!(channel.consumer("k").hand_over()? > 0);
    channel.close()?;
    drop(channel);
    assert!(edge.drains());
    edge.check(&collector, "handed over")
}

#[test]
fn a_receiver_that_does_not_agree_to_a_hop_gets_the_copy() -> Result<()> {
    let (_, mut edge) = in_doubt()?;
    // Like Flume, it takes only plain calls.
    let collector = Collector::start(&THRIFT_SOURCE, &[]);
    edge.sink.open = Edge::new(1, &THRIFT_SINK, &collector)?.sink.open;
    assert!(edge.drains());
    edge.check(&collector, "plain calls")
}

#[test]
fn a_failed_call_stores_no_copy_if_events_must_stay_off_the_disk() -> Result<()> {
    let collector = Collector::start(&THRIFT_SOURCE, &[]);
    let mut edge = Edge::new(1, &THRIFT_SINK, &collector)?;
    edge.node.plan.durability = Durability::Volatile;
    collector.stored.lock().capacity = Some(1);
    assert!(!edge.drains());
    assert!(!collector.bodies().is_empty() && edge.open()?.consumer("k").stored().open.is_none());

    collector.stored.lock().batches.clear();
    collector.stored.lock().capacity = None;
    assert!(edge.drains());
    edge.check(&collector, "taken again")
}

#[test]
fn an_intent_without_a_copy_sends_nothing_past_the_interceptors() -> Result<()> {
    let collector = Collector::start(&THRIFT_SOURCE, &[]);
    let edge = Edge::new(1, &THRIFT_SINK, &collector)?;
    let channel = edge.open()?;
    let Resumed::Ready(mut lease) = channel.consumer("k").resume()? else { panic!("no intent is open") };
    lease.take(8, Duration::ZERO)?;
    // The events from index 3 on are unsent.
    let prepared = Prepared { value: vec![1, 1, 3], ..Prepared::default() };
    lease.intend(&edge.sink.destination, Proposal { prepared, ..Proposal::default() })?;
    channel.close()?;
    drop(channel);
    assert!(edge.drains());
    edge.check(&collector, "no copy")
}
