//! The warehouse flow without its custom Java: validate, stamp, route, and file by the event's own date.

use tailrace_testkit::{Agent, BASELINE, Result, Signal, amend};

#[test]
fn json_is_checked_stamped_routed_and_dated() -> Result<()> {
    let agent = Agent::new(amend(
        BASELINE,
        r#"agent.sources.src.interceptors = valid fields kind mask
        agent.sources.src.interceptors.valid.type = json_filter
        agent.sources.src.interceptors.fields.type = json_header
        agent.sources.src.interceptors.fields.timeField = ts
        agent.sources.src.interceptors.fields.timeUnit = seconds
        agent.sources.src.interceptors.fields.headers.table = meta.table
        agent.sources.src.interceptors.kind.type = content_header
        agent.sources.src.interceptors.kind.header = kind
        agent.sources.src.interceptors.kind.rules = paid
        agent.sources.src.interceptors.kind.rules.paid.contains = "card"
        agent.sources.src.interceptors.kind.default = free
        agent.sources.src.interceptors.mask.type = script
        agent.sources.src.interceptors.mask.file = mask.vrl
        agent.sinks.sink.hdfs.path = file://${env:WORK}/out/%{table}/%{kind}/%Y%m%d"#,
    ))?
    .env("TZ", "Asia/Shanghai");
    agent.write(
        "mask.vrl",
        "\u{feff}# Saved on Windows\r\n.body = replace(.body, r'\"\\d{4}\"', \"0\")\r\n",
    )?;
    let paid = r#"{"ts":1709827200,"meta":{"table":"orders"},"card":"1234"}"#;
    let free = r#"{"ts":"1709827199","meta":{"table":"users"}}"#;
    agent.write("in/app.log", format!("{paid}\n{{\"ts\":17098\n{free}\n"))?;
    let log = agent.run_until_idle()?;
    assert_eq!(agent.lines("out/orders/paid/20240308"), [paid.replace("\"1234\"", "0")]);
    assert_eq!(agent.lines("out/users/free/20240307"), [free]);
    assert_eq!(agent.lines("out").len(), 2);
    assert!(log.contains("interceptor \"valid\": a body is not the JSON asked for"), "{log}");
    Ok(())
}

#[test]
fn a_reload_picks_up_an_edited_script() -> Result<()> {
    let prefix = "agent.sources.src.interceptors";
    let agent = Agent::new(amend(
        BASELINE,
        &format!("{prefix} = i\n{prefix}.i.type = script\n{prefix}.i.file = a.vrl"),
    ))?;
    agent.write("a.vrl", ".body = upcase(.body)")?;
    agent.write("in/app.log", "One\n")?;
    let mut running = agent.start()?;
    running.wait_for("the first line", || agent.lines("out").len() == 1)?;
    agent.write("a.vrl", ".body = downcase(.body)")?;
    running.signal(Signal::HUP)?;
    running.wait_for_log("configuration reloaded")?;
    agent.append("in/app.log", "Two\n")?;
    running.wait_for("the second line", || agent.lines("out").len() == 2)?;
    assert_eq!(agent.lines("out"), ["ONE", "two"]);
    Ok(())
}
