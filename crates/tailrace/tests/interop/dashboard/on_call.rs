//! What the dashboard says while something is wrong.

use tailrace_testkit::browser::Browser;
use tailrace_testkit::{Agent, BASELINE, Result, amend, free_port, prefixed, workload};

use super::{LEGEND, TOKEN, choose, click, count, is_shown, look, serving, start};

/// A JavaScript expression for the agent's snapshot, as the page gets it without a token.
const SNAPSHOT: &str = "(await (await fetch('api/snapshot')).json())";

/// Waits until a JavaScript condition holds of `snapshot`.
fn wait_for_snapshot(browser: &mut Browser, condition: &str) -> Result<()> {
    let expression = format!("(async () => {{ const snapshot = {SNAPSHOT}; return {condition}; }})()");
    tailrace_testkit::wait_for(condition, || {
        std::thread::sleep(std::time::Duration::from_millis(100));
        browser.eval(&expression).is_ok_and(|holds| holds == true)
    })
}

#[test]
fn an_outage_with_batched_input_is_forecast_until_the_channel_is_full_and_then_shown_to_end() -> Result<()> {
    let changes =
        "agent.channels.ch.capacity = 1000\nagent.sinks.sink.hdfs.path = file://${env:WORK}/json/out";
    let port = free_port()?;
    let agent = Agent::new(amend(BASELINE, changes))?.monitored(port);
    agent.mkdir("in")?;
    agent.write("json", "A file is where the sink's folder should be.")?;
    let _process = start(&agent)?;
    let mut browser = Browser::start()?;
    browser.open(&format!("http://127.0.0.1:{port}/"))?;
    browser.wait_for_text("#verdict.good", "All is well")?;

    agent.write("in/1.log", workload::lines(0..1))?;
    browser.wait_for_text("#verdict.bad", "holds 1 event,")?;
    let errors = browser.text("#errors")?;
    assert!(errors.contains("no such file or folder") && !errors.contains("JSON"), "{errors}");
    assert!(!is_shown(&mut browser, "#unlock")? && is_shown(&mut browser, "#tokenless")?);

    // The pause after this batch is longer than the 15 samples that a diagnosis looks back.
    agent.write("in/2.log", workload::lines(1..300))?;
    browser.wait_for_text("#headline", "holds 300 events and will be full in")?;
    wait_for_snapshot(&mut browser, "snapshot.history.channel_queued.ch.at(-18) === 300")?;
    assert!(browser.text("#headline")?.contains("holds 300 events and will be full in"));
    assert!(browser.text("#nodes [data-id='channel ch']")?.contains("full in"));
    look(&mut browser, "outage")?;

    agent.write("in/3.log", workload::lines(300..950))?;
    browser.wait_for_text("#headline", "holds 950 events and will be full in")?;
    agent.write("in/4.log", workload::lines(950..1500))?;
    browser.wait_for_text("#verdict", "Channel ch is full with")?;
    assert!(!browser.text("#errors")?.contains("recovered"));

    std::fs::remove_file(agent.path("json"))?;
    browser.wait_for_text("#ledger", "1,500 delivered")?;
    browser.wait_for_text("#verdict.good", "All is well")?;
    browser.wait_until("!document.querySelector('#errors .badge.bad')")?;
    assert!(browser.text("#errors")?.contains("recovered"));
    assert_eq!(browser.complaints(), [""; 0]);
    Ok(())
}

#[test]
fn a_sink_that_rejects_everything_delivers_nothing_and_skipped_events_are_shown() -> Result<()> {
    // No event has the time that the path needs, and nothing takes from the optional channel.
    let changes = "agent.sinks.sink.hdfs.path = file://${env:WORK}/out/%Y
        agent.sources.src.\nagent.sources.src.type = stress\nagent.sources.src.maxEventsPerSecond = 100
        agent.sources.src.channels = ch spare\nagent.sources.src.selector.optional = spare
        agent.channels = ch spare\nagent.channels.spare.type = memory\nagent.channels.spare.keep-alive = 0";
    let (agent, url) = serving(&amend(BASELINE, changes))?;
    let _process = start(&agent)?;
    let mut browser = Browser::start()?;
    browser.open(&format!("{url}#token={TOKEN}"))?;
    wait_for_snapshot(&mut browser, "snapshot.sinks.sink.dead_lettered > 300")?;
    browser.wait_for_text("#totals", "sinks reject")?;
    browser.wait_for_text("#nodes .bad[data-id='sink sink']", "rejects")?;
    browser.wait_for_text(LEGEND, "rejected")?;
    browser.wait_for_text("#facts", "Dead letters")?;
    assert!(is_shown(&mut browser, "#verdict.bad")?);
    assert_eq!(browser.text("#totals > :nth-child(2) .figure")?, "0/s");
    assert_eq!(browser.text("#nodes [data-id='sink sink'] .rate")?, "0/s");
    let most = browser.eval(&format!("(async () => Math.max(...{SNAPSHOT}.history.sink_rate.sink))()"))?;
    assert_eq!(most, 0);

    for place in ["#facts", "#totals", "#nodes [data-id='channel spare']", "#ledger"] {
        browser.wait_for_text(place, "skipped")?;
    }

    click(&mut browser, "#reveal")?;
    browser.wait_for_text("#extent", "100 of ")?;
    assert_eq!(count(&mut browser, "#letters li")?, 100);
    look(&mut browser, "rejecting")?;

    choose(&mut browser, "sink sink")?;
    assert!(browser.text(LEGEND)?.contains("delivered 0/s"));
    assert_eq!(browser.complaints(), [""; 0]);
    Ok(())
}

#[test]
fn a_stopped_source_is_shown_with_its_error() -> Result<()> {
    let keys = format!(
        "channels = ch\ntype = http\nbind = 127.0.0.1\nport = {}\nssl = true\nkeystore = absent.pem\nkeyFile = absent.key",
        free_port()?
    );
    let changes = format!("agent.sources = src web\n{}", prefixed("agent.sources.web", &keys));
    let (agent, url) = serving(&amend(BASELINE, &changes))?;
    let _process = start(&agent)?;
    let mut browser = Browser::start()?;
    browser.open(&format!("{url}#token={TOKEN}"))?;
    browser.wait_for_text("#nodes .bad[data-id='source web']", "stopped")?;
    browser.wait_for_text("#facts .message", "absent.pem")?;
    look(&mut browser, "stopped")
}

#[cfg(feature = "kafka")]
#[test]
fn a_kafka_channel_shows_the_backlog_in_its_topic_and_counts_each_delivery_once() -> Result<()> {
    let kafka = tailrace_testkit::kafka::Kafka::shared()?;
    kafka.create("dashboard", 2)?;
    let (agent, url) = serving(&amend(BASELINE, &kafka.component("agent.channels.ch", "dashboard")))?;
    agent.write("out", "A file is where the sink's folder should be.")?;
    agent.write("in/a.log", workload::lines(0..700))?;
    let _process = start(&agent)?;
    let mut browser = Browser::start()?;
    browser.open(&url)?;
    browser.wait_for_text("#ledger", "700 written to the topic")?;
    browser.wait_for_text("#verdict.bad", "700 events behind its topic")?;
    browser.wait_for_text("#nodes [data-id='channel ch']", "700 behind the topic")?;
    browser.wait_for_text("#totals > :nth-child(3)", "700 in Kafka")?;
    browser.wait_for_text("#plots", "in Kafka 700")?;
    assert_eq!(browser.text("#totals > :nth-child(2) .quiet")?, "0 in all");
    look(&mut browser, "kafka")?;

    std::fs::remove_file(agent.path("out"))?;
    browser.wait_for_text("#totals > :nth-child(2)", "700 in all")?;
    browser.wait_for_text("#verdict.good", "All is well")?;
    browser.wait_for_text("#totals > :nth-child(3)", "no wait")?;

    // Other agents may write to the topic, so what the sink delivers is not this source's.
    choose(&mut browser, "source src")?;
    assert!(!browser.text(LEGEND)?.contains("delivered"));
    assert_eq!(browser.complaints(), [""; 0]);
    Ok(())
}
