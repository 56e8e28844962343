//! Kills and lost replies on the way from an edge to its collectors.
//!
//! A relay between the tiers aims each kill at a moment when a burst is crossing the hop. The kill counts if
//! the output then lacks some of the input.

use std::sync::atomic::Ordering::SeqCst;

use anyhow::Result;
use fastrand::Rng;
use tailrace_testkit::{Audit, Process, Signal, amend, free_port};

use super::relay::Relay;
use crate::input::Feed;
use crate::scenario::Run;
use crate::{probe, tiers};

const KILLS: u64 = 20;
const CUTS: u64 = 10;

pub fn hop(run: &mut Run) -> Result<()> {
    let (mut rng, port) = (run.rng(), free_port()?);
    let (relay, relay_port) = Relay::start(port)?;
    let edge = run.agent("edge", &tiers::edge(&[relay_port; 2]))?;
    let collector = run.agent("collector", &tiers::collector(port))?;
    let (mut feed, out) = (run.input.feed(&edge.path("in/access.log"))?, collector.path("out"));
    let (mut receiving, mut sending) = (tiers::start(&collector, port)?, edge.start()?);
    let (mut fed, mut kills, mut cuts) = (0, [0, 0], 0);
    while kills[0] + kills[1] < KILLS {
        let share = feed.left() / (KILLS - kills[0] - kills[1] + 4);
        fed += feed.append(share / 8)?;
        sending.wait_for("the backlog to be delivered", || probe::bytes_in(&out) >= fed)?;
        if cuts < CUTS {
            relay.cuts_next.store(true, SeqCst);
            fed += feed.append(share / 8)?;
            sending.wait_for("a reply to lose", || !relay.cuts_next.load(SeqCst))?;
            cuts += 1;
            println!("cut a connection in place of its acknowledgement");
        }
        fed += burst(&mut sending, &mut feed, share * 3 / 4, &relay, &mut rng)?;
        let is_edge = kills[0] <= kills[1];
        let (name, victim) = if is_edge { ("edge", &mut sending) } else { ("collector", &mut receiving) };
        victim.signal(Signal::KILL)?;
        let undelivered = fed.saturating_sub(probe::bytes_in(&out));
        println!("killed the {name}: {undelivered} bytes undelivered");
        kills[usize::from(!is_edge)] += u64::from(undelivered > 0);
        victim.wait()?;
        if is_edge {
            sending = edge.start()?;
        } else {
            receiving = tiers::start(&collector, port)?;
        }
    }
    sending.terminate()?;
    feed.append(feed.left())?;
    edge.run_until_idle()?;
    receiving.terminate()?;
    collector.run_until_idle()?;
    // The loop ends only once these are reached, or else with an error, so there is nothing to judge.
    println!("{} kills of the edge, {} of the collector, and {cuts} lost replies", kills[0], kills[1]);
    run.exactly_once(&out)
}

pub fn collector_down(run: &mut Run) -> Result<()> {
    let (mut rng, ports) = (run.rng(), [free_port()?, free_port()?]);
    let (relay, relay_port) = Relay::start(ports[0])?;
    let group =
        "agent.sinkgroups = g\nagent.sinkgroups.g.sinks = k0 k1\nagent.sinkgroups.g.processor.type = failover
        agent.sinkgroups.g.processor.priority.k0 = 2\nagent.sinkgroups.g.processor.priority.k1 = 1";
    let edge = run.agent("edge", &amend(&tiers::edge(&[relay_port, ports[1]]), group))?;
    let killed = run.agent("killed", &tiers::collector(ports[0]))?;
    let survivor = run.agent("survivor", &tiers::collector(ports[1]))?;
    let (dying, surviving) = (tiers::start(&killed, ports[0])?, tiers::start(&survivor, ports[1])?);
    let (mut feed, mut sending) = (run.input.feed(&edge.path("in/access.log"))?, edge.start()?);
    burst(&mut sending, &mut feed, run.input.lines / 2, &relay, &mut rng)?;
    dying.kill()?;
    sending.terminate()?;
    feed.append(feed.left())?;
    edge.run_until_idle()?;
    surviving.terminate()?;
    survivor.run_until_idle()?;

    let audit = || {
        let mut audit = Audit::of_folder(run.input.lines, survivor.path("out"))?;
        audit.add_folder(&killed.path("out")).map(|()| audit)
    };
    println!("without the dead collector's unfinished work: {}", audit()?);
    // Its disk is read on another port, so that the edge can add nothing to it.
    killed.configure(tiers::collector(free_port()?))?;
    killed.run_until_idle()?;
    run.judge_no_loss("audit with what its disk holds", &audit()?);
    Ok(())
}

/// Appends lines, and returns their length once a random part of them has crossed the relay.
fn burst(edge: &mut Process, feed: &mut Feed, lines: u64, relay: &Relay, rng: &mut Rng) -> Result<u64> {
    // Stopped, the edge cannot keep pace with the writer, and so meets the whole burst at once.
    edge.signal(Signal::STOP)?;
    let bytes = feed.append(lines)?;
    let aim = relay.carried.load(SeqCst) + rng.u64(1..=bytes);
    edge.signal(Signal::CONT)?;
    edge.wait_for("the burst to cross the hop", || relay.carried.load(SeqCst) >= aim)?;
    Ok(bytes)
}
