//! Tailrace against Kafka's own performance tools, on one broker and with the same settings.

use anyhow::{Context, Result, ensure};
use tailrace_testkit::kafka::{JARS, Kafka};
use tailrace_testkit::{BASELINE, Java, amend, run as output};

use super::timing::time_tailrace;
use crate::scenario::Run;

const PRODUCER: [&str; 4] = ["acks=all", "enable.idempotence=true", "linger.ms=5", "batch.size=262144"];
/// The producer holds this many lines of the input in memory, and picks one for each record.
const PAYLOAD_LINES: u64 = 10_000;

pub fn compare(run: &mut Run) -> Result<()> {
    let java = Java::with(&JARS)?.full_speed();
    let (kafka, lines) = (Kafka::start(java.clone())?, run.input.lines);
    // Given only a size, the producer would spend its time on making random bytes.
    let payloads = run.folder.path("payloads.log");
    run.input.feed(&payloads)?.append(lines.min(PAYLOAD_LINES))?;
    let payloads = payloads.to_string_lossy();
    let tool = |class: &str, topic: &str, options: &[&str]| {
        let mut command = java.main(&format!("org.apache.kafka.tools.{class}"));
        command.args(["--bootstrap-server", &kafka.servers, "--topic", topic]);
        command.arg("--num-records").arg(lines.to_string());
        Ok::<_, anyhow::Error>(String::from_utf8(output(command.args(options))?)?)
    };
    let mut shares = [Vec::new(), Vec::new()];
    // The first round warms the broker up, and does not count.
    for round in 0..=run.options.rounds {
        let [theirs, ours] = ["theirs", "ours"].map(|whose| format!("{whose}-{round}"));
        [&theirs, &ours].iter().try_for_each(|topic| kafka.create(topic, 4))?;
        let time = |changes: String| {
            let agent = run.agent_with_input("agent", &amend(BASELINE, &changes))?;
            run.flush().and(run.input.warm())?;
            Ok::<_, anyhow::Error>(lines as f64 / time_tailrace(&agent)?.wall.as_secs_f64())
        };

        run.flush()?;
        let options = ["--payload-file", &*payloads, "--throughput", "-1", "--command-property"];
        let producer =
            figure(&tool("ProducerPerformance", &theirs, &[&options[..], &PRODUCER].concat())?, 1)?;
        let settings =
            PRODUCER.map(|setting| format!("agent.sinks.sink.kafka.producer.{setting}\n")).concat();
        let sink = time(kafka.component("agent.sinks.sink", &ours) + &settings)?;

        // Its rate over the whole run, which like ours includes joining the group.
        let consumer = figure(&tool("ConsumerPerformance", &ours, &["--group", &theirs])?, 5)?;
        let source = time(
            kafka.component("agent.sources.src", &ours)
                + "agent.sinks.sink.hdfs.\nagent.sinks.sink.type = null",
        )?;
        ensure!(kafka.committed(&ours)? == lines, "the source has not read {lines} records");
        println!(
            "events a second: producer {producer:.0}, sink {sink:.0}; consumer {consumer:.0}, source {source:.0}"
        );
        [&theirs, &ours].iter().try_for_each(|topic| kafka.ask(&["delete", topic]).map(drop))?;
        if round > 0 {
            shares[0].push(100.0 * sink / producer);
            shares[1].push(100.0 * source / consumer);
        }
    }
    for (what, mut shares) in
        ["taildir, file channel, Kafka sink", "Kafka source, file channel"].into_iter().zip(shares)
    {
        shares.sort_by(f64::total_cmp);
        run.at_least(what, shares[shares.len() / 2], 80.0, "% of Kafka's tool");
    }
    Ok(())
}

/// The number that starts this comma-separated field of a tool's last line.
fn figure(report: &str, field: usize) -> Result<f64> {
    let word = report.lines().last().and_then(|line| line.split(',').nth(field)?.split_whitespace().next());
    word.and_then(|word| word.parse().ok()).with_context(|| format!("no rate in: {report}"))
}
