//! A partition that passes from one sink or destination to another.

use tailrace_core::Batch;
use tailrace_core::plan::{Registry, SinkPlan};
use tailrace_core::sink::{Checkpoint, Intent, Outcome, Replay, Sink, SinkContext, Span};
use tailrace_core::takeover::Claim;
use tailrace_core::testing::{MemoryRecorder, NoReplay, SimHost, configure, sink_context};
use tailrace_testkit::kafka::Kafka;
use tailrace_testkit::postgres::Postgres;
use tailrace_testkit::{Agent, PATIENCE, Result, amend, poll};

use super::{CHANNEL, SINK, on_topic};

#[test]
fn a_destination_that_returns_gets_only_what_no_other_has() -> Result<()> {
    let changes = format!("agent.sources\n{CHANNEL}.parseAsFlumeEvent = false");
    let (kafka, agent) = on_topic(CHANNEL, "returning", 1, &changes)?;
    let to_files = agent.read("flume.conf")?;
    let to_topic = |topic| -> Result<String> {
        kafka.create(topic, 1)?;
        Ok(amend(&to_files, &format!("{}\n{SINK}.exactlyOnce = true", kafka.component(SINK, topic))))
    };
    let (to_a, to_b) = (to_topic("returning-a")?, to_topic("returning-b")?);
    let deliver = |agent: &Agent, config: &str, line: &str| {
        kafka.produce("returning", line)?;
        agent.configure(config)?;
        agent.run_until_idle()
    };
    deliver(&agent, &to_a, "1\n")?;
    deliver(&agent, &to_b, "2\n")?;
    // The cluster is known by its id.
    let servers = format!("{SINK}.kafka.bootstrap.servers = {0},{0}", kafka.servers);
    deliver(&agent, &amend(&to_a, &servers), "3\n")?;
    deliver(&agent, &to_files, "4\n")?;
    // This agent knows only what the group tells it.
    let other = Agent::new(&to_b)?;
    deliver(&other, &to_b, "5\n")?;
    assert_eq!(kafka.records("returning-a")?, ["0 null 1", "0 null 3"]);
    assert_eq!(kafka.records("returning-b")?, ["0 null 2", "0 null 5"]);
    assert_eq!(agent.lines("out"), ["4"]);

    // An offset that no delivery led to skips nothing.
    kafka.produce("returning", "6\n")?;
    kafka.ask(&["commit", "returning", "6", "-"])?;
    assert!(deliver(&other, &to_b, "7\n")?.contains("is at offset 5, but the group is at 6"));
    assert_eq!(kafka.records("returning-b")?[2..], ["0 null 6", "0 null 7"]);
    Ok(())
}

#[test]
fn a_database_that_returns_under_another_address_gets_only_what_no_other_has() -> Result<()> {
    let changes = format!("agent.sources\n{CHANNEL}.parseAsFlumeEvent = false");
    let ((kafka, agent), postgres) = (on_topic(CHANNEL, "moving", 1, &changes)?, Postgres::shared()?);
    for database in ["moving_a", "moving_b"] {
        postgres.create_database(database)?;
        postgres.psql(database, "CREATE TABLE numbers (n int)")?;
    }
    let to_files = agent.read("flume.conf")?;
    let deliver = |agent: &Agent, database: &str, number: u32| {
        kafka.produce("moving", &format!("{{\"n\":{number}}}\n"))?;
        let (url, user, password) = (postgres.url(database), Postgres::USER, Postgres::PASSWORD);
        let sink = format!(
            "{SINK}.hdfs.\n{SINK}.type = jdbc\n{SINK}.url = {url}\n{SINK}.user = {user}\n{SINK}.password = {password}
             {SINK}.table = numbers\n{SINK}.format = json"
        );
        agent.configure(amend(&to_files, &sink))?;
        agent.run_until_idle()
    };
    deliver(&agent, "moving_a", 1)?;
    deliver(&agent, "moving_b", 2)?;
    postgres.psql("postgres", "ALTER DATABASE moving_a RENAME TO moving_c")?;
    // This agent knows only what the group tells it.
    deliver(&Agent::new(&to_files)?, "moving_c", 3)?;
    deliver(&agent, "moving_b", 4)?;
    let numbers = |database| postgres.psql(database, "SELECT n FROM numbers ORDER BY n");
    assert_eq!([numbers("moving_c")?, numbers("moving_b")?], ["1\n3", "2\n4"]);
    Ok(())
}

fn exact_sink(kafka: &Kafka, topic: &str) -> Result<SinkPlan> {
    let mut registry = Registry::default();
    tailrace_kafka::register(&mut registry);
    let keys =
        [("kafka.bootstrap.servers", &*kafka.servers), ("kafka.topic", topic), ("exactlyOnce", "true")];
    let plan = configure(&registry.sinks[0], &keys)?;
    // A new broker has yet to choose its coordinators, and these tests have no runtime to try again for them.
    let claim = Claim { log: format!("{topic}-first"), partition: 0, offset: 0, left_at: None };
    let try_claim = || (plan.open)(sink_context(SimHost::new(0)))?.claim(&claim);
    poll("the coordinators", PATIENCE, || Ok(try_claim().ok()))?;
    Ok(plan)
}

#[test]
fn a_former_owner_tells_its_own_commit_from_the_new_owners() -> Result<()> {
    let kafka = Kafka::shared()?;
    kafka.create("rivals", 1)?;
    let plan = exact_sink(kafka, "rivals")?;
    let open = |channel_id| (plan.open)(SinkContext { channel_id, ..sink_context(SimHost::new(0)) });
    // That agent claims the partition, and gets as far as the intent for its next event.
    let intend = |agent| -> Result<(Box<dyn Sink>, Intent)> {
        let (mut sink, mut recorder) = (open(agent)?, MemoryRecorder::default());
        let start = sink.claim(&Claim { log: "rivals".into(), partition: 0, offset: 0, left_at: None })?;
        sink.write(
            &Batch::of([format!("{start} by {agent}").as_str()]).in_partition(Some(0)),
            &mut recorder,
        )?;
        let spans = vec![Span { partition: 0, start, end: start + 1 }];
        let checkpoint = Checkpoint { number: start + 1, previous: 0, spans };
        let prepared = sink.prepare(&checkpoint, false, &mut recorder)?;
        Ok((sink, Intent { checkpoint, prepared }))
    };
    let commit = |agent| -> Result<Intent> {
        let (mut sink, intent) = intend(agent)?;
        sink.commit(&intent)?;
        Ok(intent)
    };

    let (_stalled, lost) = intend(1)?;
    let won = commit(2)?;
    commit(3)?;
    assert_eq!(open(1)?.resolve(&lost, &mut NoReplay)?, Outcome::Aborted);
    assert_eq!(open(2)?.resolve(&won, &mut NoReplay)?, Outcome::Committed);
    assert_eq!(kafka.records("rivals")?, ["0 null 0 by 2", "0 null 1 by 3"]);

    // The first release wrote markers without receipts.
    kafka.ask(&["commit", "rivals", "2", "-", "tailrace.rivals.0"])?;
    assert_eq!(open(2)?.resolve(&won, &mut NoReplay)?, Outcome::Committed);
    Ok(())
}

#[test]
fn the_events_of_a_checkpoint_that_committed_in_part_are_counted() -> Result<()> {
    let kafka = Kafka::shared()?;
    kafka.create("halves", 1)?;
    let plan = exact_sink(kafka, "halves")?;
    let context = sink_context(SimHost::new(0));
    let claim = |partition| Claim { log: "halves".into(), partition, offset: 0, left_at: None };
    let (mut sink, mut recorder) = ((plan.open)(context.clone())?, MemoryRecorder::default());
    for partition in [0, 1] {
        sink.claim(&claim(partition))?;
    }
    sink.write(&Batch::of(["a", "b"]).in_partition(Some(0)), &mut recorder)?;
    sink.write(&Batch::of(["c"]).in_partition(Some(1)), &mut recorder)?;
    let spans = vec![Span { partition: 0, start: 0, end: 2 }, Span { partition: 1, start: 0, end: 1 }];
    let checkpoint = Checkpoint { number: 1, previous: 0, spans };
    let intent = Intent { prepared: sink.prepare(&checkpoint, false, &mut recorder)?, checkpoint };

    // Another agent takes the second partition.
    (plan.open)(SinkContext { channel_id: 2, ..sink_context(SimHost::new(0)) })?.claim(&claim(1))?;
    sink.commit(&intent).unwrap_err();
    let mut committed = Committed::default();
    assert_eq!((plan.open)(context)?.resolve(&intent, &mut committed)?, Outcome::Aborted);
    assert_eq!(kafka.records("halves")?, ["0 null a", "0 null b"]);
    assert_eq!(committed.0, [(0, 2)]);
    Ok(())
}

/// Each partition that a sink has found committed, with its number of events.
#[derive(Default)]
struct Committed(Vec<(u32, u64)>);

impl Replay for Committed {
    fn next(&mut self) -> tailrace_core::Result<Option<(u64, Batch)>> {
        Ok(None)
    }

    fn note_committed(&mut self, partition: u32, events: u64) {
        self.0.push((partition, events));
    }
}
