//! Three agents that write one table from one Kafka channel, through a catalog that drops replies.

use anyhow::Result;
use tailrace_testkit::catalogs::Rest;
use tailrace_testkit::iceberg::{TABLE, Table};
use tailrace_testkit::kafka::{JARS, Kafka};
use tailrace_testkit::{Java, Process, Signal, amend};

use crate::scenario::Run;

const TOPIC: &str = "events";
/// The input is sent in this many parts.
const PARTS: u64 = 5;

pub fn run(run: &mut Run) -> Result<()> {
    let (kafka, rest) = (Kafka::start(Java::with(&JARS)?)?, Rest::start()?);
    kafka.create(TOPIC, 6)?;
    rest.drop_replies(super::DROP_EVERY)?;
    let channel = kafka.component("agent.channels.ch", TOPIC);
    let changes = format!("agent.sources\n{channel}agent.channels.ch.parseAsFlumeEvent = false");
    // Long enough that both faults, which come straight after new input, find rows uncommitted.
    let config = amend(&super::rest_config(&rest, "checkpointInterval = 3s"), &changes);
    let agents =
        [run.agent("survivor", &config)?, run.agent("killed", &config)?, run.agent("frozen", &config)?];

    let (lines, part_file) = (run.input.lines, run.folder.path("part"));
    let upto = |parts: u64| lines * parts / PARTS;
    let (input, folder) = (&run.input, &run.folder);
    let mut feed = input.feed(&part_file)?;
    let mut send = |part: u64| {
        // The feed appends, so Kafka gets what is new in the file.
        let start = part_file.metadata()?.len() as usize;
        feed.append(upto(part) - upto(part - 1))?;
        kafka.produce(TOPIC, &folder.read("part")?[start..])
    };
    let settle = |agent: &mut Process, members: u64, parts: u64| {
        let is_settled = || {
            kafka.ask(&["members", TOPIC]).is_ok_and(|count| count == members)
                && (parts == 0 || kafka.committed(TOPIC).is_ok_and(|sum| sum == upto(parts)))
        };
        agent.wait_for(&format!("{members} agents to deliver {parts} of {PARTS} parts"), is_settled)
    };
    let [mut survivor, killed, mut frozen] = [agents[0].start()?, agents[1].start()?, agents[2].start()?];
    settle(&mut survivor, 3, 0)?;
    send(1)?;
    settle(&mut survivor, 3, 1)?;

    send(2)?;
    killed.kill()?;
    let open_at_kill = upto(2) - kafka.committed(TOPIC)?;
    settle(&mut survivor, 2, 2)?;

    send(3)?;
    frozen.signal(Signal::STOP)?;
    let open_at_freeze = upto(3) - kafka.committed(TOPIC)?;
    settle(&mut survivor, 1, 3)?;
    send(4)?;
    frozen.signal(Signal::CONT)?;
    send(5)?;
    settle(&mut frozen, 2, 5)?;
    survivor.terminate()?;
    frozen.terminate()?;

    run.at_least("uncommitted at the kill", open_at_kill as f64, 1.0, "events");
    run.at_least("uncommitted at the freeze", open_at_freeze as f64, 1.0, "events");
    run.at_least("replies dropped after the commit applied", rest.dropped()? as f64, 1.0, "replies");
    super::audit(run, &Table::rest(&rest.uri(), Rest::CREDENTIAL, TABLE))
}
