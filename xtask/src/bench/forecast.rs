//! The two forecasts of `tailrace plan` that are times, against a clock.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use serde_json::Value;
use tailrace_testkit::{Agent, BASELINE, amend, free_port};

use crate::scenario::Run;

const TOLERANCE: f64 = 0.1;
/// Events a second, into the channel and out of it.
const RATE: f64 = 200.0;
const DRAIN_RATE: f64 = 500.0;
const OUTAGE: Duration = Duration::from_secs(30);

pub fn run(run: &mut Run) -> Result<()> {
    freshness(run)?;
    catch_up(run)
}

/// Each line finds the sink idle, and so waits for a whole interval.
fn freshness(run: &mut Run) -> Result<()> {
    let agent = run.agent("freshness", &amend(BASELINE, "agent.sinks.sink.checkpointInterval = 3s"))?;
    let forecast = ask(&agent, "plan --rate 1 --size 400", "/agents/0/sinks/0/freshness_seconds")?;
    let mut feed = run.input.feed(&agent.path("in/access.log"))?;
    let (mut process, mut slowest) = (agent.start()?, 0.0);
    process.wait_for_log("started")?;
    for _ in 0..run.input.lines {
        let start = Instant::now();
        feed.append(1)?;
        let delivered = || ask(&agent, "status", "/sinks/sink/delivered").unwrap_or(0.0) as u64;
        process.wait_for("the line's commit", || delivered() == feed.sent)?;
        slowest = start.elapsed().as_secs_f64().max(slowest);
    }
    compare(run, "freshness", forecast, slowest);
    process.terminate().map(drop)
}

fn catch_up(run: &mut Run) -> Result<()> {
    let port = free_port()?;
    let flow = format!(
        "agent.sources.src.\nagent.sources.src.type = stress\nagent.sources.src.channels = ch
        agent.sources.src.size = 1\nagent.sources.src.maxEventsPerSecond = {RATE}
        agent.sinks.sink.\nagent.sinks.sink.type = http\nagent.sinks.sink.channel = ch
        agent.sinks.sink.endpoint = http://127.0.0.1:{port}/\nagent.sinks.sink.rollback.2XX = false"
    );
    let agent = run.agent("catch-up", &amend(BASELINE, &flow))?;
    let (process, start) = (agent.start()?, Instant::now());
    sleep(OUTAGE);
    let client = TcpListener::bind(("127.0.0.1", port))?.accept()?.0;
    // The outage lasts until the sink's next attempt.
    let back = Instant::now();
    let heads = BufReader::new(&client).split(b'\n').map_while(Result::ok).filter(|line| line == b"\r");
    for (served, _) in (1_u32..).zip(heads) {
        let due = back + Duration::from_secs_f64(f64::from(served) / DRAIN_RATE);
        sleep(due.saturating_duration_since(Instant::now()));
        (&client).write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")?;
        let (took, is_overdue) = (back.elapsed(), back.elapsed() > 4 * OUTAGE);
        // Less than a fifth of a second's events are left.
        if f64::from(served) >= RATE * (start.elapsed().as_secs_f64() - 0.2) || is_overdue {
            process.kill()?;
            let outage = (back - start).as_millis();
            let plan = format!("plan --rate {RATE} --size 1 --outage {outage}ms --drain-rate {DRAIN_RATE}");
            let forecast = ask(&agent, &plan, "/agents/0/channels/0/catch_up_seconds")?;
            compare(run, "catch-up", forecast, took.as_secs_f64());
            return Ok(());
        }
    }
    bail!("the sink closed its connection:\n{}", process.log())
}

/// A number in the JSON that a command prints.
fn ask(agent: &Agent, command: &str, pointer: &str) -> Result<f64> {
    let number = agent.report(command)?.pointer(pointer).and_then(Value::as_f64);
    number.with_context(|| format!("{command:?} printed no {pointer}"))
}

fn compare(run: &mut Run, what: &str, forecast: f64, measured: f64) {
    let figure = format!("{measured:.2} s against a forecast of {forecast:.2} s");
    run.judge(what, figure, "within 10%", (forecast / measured - 1.0).abs() <= TOLERANCE);
}
