//! Records that the layouts of Log4j 2, Log4j 1 and Logback themselves write.

use serde_json::{Value, json};
use tailrace_testkit::{JarSet, Java, Result, run};

use super::{agent, rows};

const JARS: JarSet = JarSet::new(
    "logging",
    &[
        "org.apache.logging.log4j:log4j-core:2.25.5",
        "ch.qos.reload4j:reload4j:1.2.26",
        "ch.qos.logback:logback-classic:1.5.38",
    ],
);
const TRACE: &str = "java.lang.IllegalStateException: cannot save\nthe order\n\
    \tat com.example.shop.Orders.place(Orders.java:42)\nCaused by: java.io.IOException: disk full\n\
    \tat a.Disk.write(Disk.java:7)";

/// Checks the three records of `WriteLogs.java`. `own` has, for each, the fields that depend on the pattern.
fn check(library: &str, pattern: &str, own: [Value; 3]) -> Result<()> {
    let java = Java::with(&JARS)?.option("-Duser.timezone=Europe/Berlin").option("-Dstdout.encoding=UTF-8");
    let log = run(java
        .program("crates/tailrace/tests/interop/row_formats/WriteLogs.java")?
        .args([library, pattern]))?;
    let keys = format!("format = log4j\nlogFormat = {pattern}\ntimeZone = Europe/Berlin");
    let agent = agent(&keys, r"agent.sources.src.multiline.startPattern = ^\\d\\d")?;
    agent.write("in/app.log", &log)?;
    agent.run_until_idle()?;

    let mut expected = [
        json!({"time": "2026-01-31T23:59:00.001000Z", "level": "INFO", "message": "placed [1] - naïve 日本"}),
        json!({"time": "2026-01-31T23:59:00.020000Z", "level": "WARN", "message": "first\n  second"}),
        json!({"time": "2026-01-31T23:59:00.300000Z", "level": "ERROR", "message": "failed", "stack_trace": TRACE}),
    ];
    for (row, own) in expected.iter_mut().zip(own) {
        row.as_object_mut().unwrap().extend(own.as_object().unwrap().clone());
    }
    assert_eq!(rows(&agent, "time")?, expected, "{}", String::from_utf8_lossy(&log));
    Ok(())
}

#[test]
fn the_usual_layout_of_log4j_2_comes_back_field_for_field() -> Result<()> {
    let own = ["main", "pool [2] worker 1", "main"]
        .map(|thread| json!({"thread": thread, "logger": "c.e.s.Orders"}));
    check("log4j2", "%d [%t] %-5p %c{1.} - %m%n", own)
}

#[test]
fn a_padded_layout_of_log4j_2_comes_back_field_for_field() -> Result<()> {
    let mut own = ["main", "] worker 1", "main"]
        .map(|thread| json!({"thread": thread, "logger": "com.example.shop.Orders", "file": "Orders.java", "line": 42}));
    (own[0]["mdc"], own[2]["mdc"]) = (json!({"user": "Jo Doe"}), json!({"user": "bo"}));
    check(
        "log4j2",
        "%d{ISO8601_OFFSET_DATE_TIME_HHCMM} %5level %10.10thread %-30logger (%F:%L) %X : %msg %ex%n",
        own,
    )
}

#[test]
fn a_layout_of_log4j_1_comes_back_field_for_field() -> Result<()> {
    let mut own =
        ["main", "pool [2] worker 1", "main"].map(|thread| json!({"thread": thread, "logger": "Orders"}));
    (own[0]["user"], own[2]["user"]) = (json!("Jo Doe"), json!("bo"));
    check("log4j1", "%d{dd MMM yyyy HH:mm:ss,SSS} %-5p [%t] (%X{user}) %c{1}: %m%n", own)
}

#[test]
fn a_coloured_layout_of_logback_comes_back_field_for_field() -> Result<()> {
    let mut own = ["main", "pool [2] worker 1", "main"]
        .map(|thread| json!({"thread": thread, "logger": "c.e.s.Orders"}));
    (own[0]["mdc"], own[2]["mdc"]) = (json!({"user": "Jo Doe"}), json!({"user": "bo"}));
    check(
        "logback",
        "%date{\"yy/MM/dd HH:mm:ss.SSS\", UTC} %highlight(%-5level) [%thread] %cyan(%logger{5}) <%mdc> %msg%n",
        own,
    )
}
