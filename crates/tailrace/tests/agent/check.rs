//! `tailrace check`: what real files contain, and what each flow promises.

use serde_json::Value;
use tailrace_testkit::{Agent, Result, amend};

/// The reference flow, with its open files hidden from Hive.
const BASELINE: &str = concat!(
    include_str!("../../../testing/testkit/src/baseline.conf"),
    "agent.sinks.sink.hdfs.inUsePrefix = _\n"
);

/// The report of `check --format json`, whose verdict must agree with the exit status.
pub fn report(agent: &Agent, more: &[&str]) -> Result<Value> {
    let output =
        agent.command(["check", "-f", "flume.conf", "--format", "json"].iter().chain(more)).output()?;
    let report: Value = serde_json::from_slice(&output.stdout)?;
    assert_eq!(output.status.code(), Some(i32::from(report["ok"] == false)), "{report:#}");
    Ok(report)
}

/// Each problem as `severity:line: message (help)`.
pub fn problems(report: &Value) -> Vec<String> {
    let line = |problem: &Value| {
        let text = |name: &str| problem[name].as_str().unwrap_or_default().to_owned();
        format!("{}:{}: {} ({})", text("severity"), problem["line"], text("message"), text("help"))
    };
    report["problems"].as_array().into_iter().flatten().map(line).collect()
}

fn quiet_agent(config: impl AsRef<[u8]>) -> Result<Agent> {
    let agent = Agent::new(config)?;
    agent.write("in/access.log", "")?;
    Ok(agent)
}

/// Adds `lines` to the reference flow, and expects a problem of this severity on the last of them.
#[track_caller]
fn finds(lines: &str, severity: &str, text: &str) {
    let keys = lines.lines().filter_map(|line| Some(format!("{} =\n", line.split_once(" =")?.0)));
    let replaced = |line: &&str| keys.clone().any(|key| line.starts_with(key.trim_end()));
    let config: String = BASELINE
        .lines()
        .filter(|line| !replaced(line))
        .chain(lines.lines())
        .flat_map(|l| [l, "\n"])
        .collect();
    let report = report(&quiet_agent(&config).unwrap(), &[]).unwrap();
    let (found, start) = (problems(&report), format!("{severity}:{}:", config.lines().count()));
    assert!(
        found.iter().any(|p| p.starts_with(&start) && p.contains(text)),
        "no {start} {text} for {lines}: {found:#?}"
    );
    assert_eq!(report["ok"], severity != "error", "{lines}: {found:#?}");
}

#[test]
fn the_reference_flow_is_clean_and_nothing_is_written() -> Result<()> {
    let agent = quiet_agent(BASELINE)?;
    let report = report(&agent, &[])?;
    assert_eq!(problems(&report), [""; 0]);
    assert_eq!(report["flows"][0]["guarantee"], "exactly-once");
    assert_eq!(agent.files(""), [agent.config_path(), agent.path("in/access.log")]);
    assert!(!agent.path("state").exists() && !agent.path("out").exists());
    Ok(())
}

#[test]
fn harmless_quirks_change_nothing() -> Result<()> {
    let clean = report(&quiet_agent(BASELINE)?, &[])?;
    let utf16 = format!("\u{feff}{BASELINE}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let variants: [Vec<u8>; 9] = [
        format!("# 采集订单日志\n{}", BASELINE.trim_end()).into(),
        [b"# \xb2\xc9\xbc\xaf\n", BASELINE.as_bytes()].concat(),
        BASELINE.replace("= taildir", "= TAILDIR").replace("type = file", "type = FILE").into(),
        BASELINE.replace('\n', "  \r\n").into(),
        BASELINE.replace("\nagent", "\n\t agent").into(),
        BASELINE.replace(" = ", " = \\\n    ").into(),
        BASELINE.replace(" = ", ":").into(),
        format!("\u{feff}{}", BASELINE.split_once('\n').unwrap().1).into(),
        utf16,
    ];
    for variant in variants {
        assert_eq!(report(&quiet_agent(&variant)?, &[])?, clean, "{}", String::from_utf8_lossy(&variant));
    }
    Ok(())
}

#[test]
fn syntax_mistakes() {
    finds("agent.channels.ch.type = file # on disk", "error", "move the comment");
    finds("agent.sinks = sink # the archive", "warning", "move the comment");
    finds("agent.channels.ch.capacity = 500 # events", "warning", "move the comment");
    finds("// set the port", "warning", "start it with #");
    finds("/home/me/project", "warning", "not a setting");
    finds("agent.sinks = sink\nagent.sinks = sink", "notice", "same value");
    finds("agent.sinks = old\nagent.sinks = sink", "warning", "is set again");
    finds(r"agent.sources.src.filegroups.f1 = /in/.*\.log", "warning", "lone backslash");
    finds("agent.sinks.sink.hdfs.filePrefix = a\\ ", "warning", "not continued");
    finds("agent.sinks.sink.hdfs.filePrefix =", "warning", "counts as not set");
    finds("agent.sinks.sink.hdfs.filePrefix = <your prefix>", "warning", "to be filled in");
    finds("agent.sinks.sink.hdfs.filePrefix = $CLUSTER", "warning", "cluster manager");
    finds("agent.sinks.sink.hdfs.filePrefix = “a”", "warning", "curly quotes");
    finds("agent.sinks.sink.hdfs.filePrefix = ${header.sku}", "warning", "stays as written");
    finds("agent.sinks.sink.hdfs.filePrefix = ${env:NOT_SET_HERE}", "warning", "NOT_SET_HERE is not set");
    finds("agent.channels.ch.checkpointDir = state", "notice", "relative");
    finds("agent.channels.ch.checkpointDir = /x,/y", "warning", "takes one path");
    finds(r"agent.channels.ch.checkpointDir = E:\\in", "warning", "Windows path");
    finds("agent.channels.ch.capacity = ${agent.channels.ch.capacity}0", "error", "circle");
}

#[test]
fn misspelt_and_misplaced_keys() {
    finds("agent.channels.ch.capasity = 500", "warning", "did you mean \"capacity\"");
    finds("agent.channels.ch.keepAlive = 5", "warning", "did you mean \"keep-alive\"");
    finds("agent.channels.ch.datadirs = /data", "warning", "did you mean \"dataDirs\"");
    finds("agent.sinks.sink.rollInterval = 60", "warning", "did you mean \"hdfs.rollInterval\"");
    finds("agent.sinks.sink.hdfs.serializer = text", "warning", "did you mean \"serializer\"");
    finds("agent.sinks.sink.hdfs.noSuchThing = 500", "warning", "ignored");
    finds("agent.sources.src.command = ls", "warning", "the exec source");
    finds("agent.sources.src.selector.header = a", "warning", "selector.type = multiplexing");
    finds("agent.sink.sink.hdfs.round = true", "warning", "did you mean \"agent.sinks.sink.hdfs.round\"");
    finds("agent.sinks.snik.hdfs.round = true", "warning", "did you mean \"sink\"");
    finds("b.sources.src.batchSize = 10", "warning", "did you mean \"agent.sources.src.batchSize\"");
    let filter = "agent.sources.src.interceptors = i\nagent.sources.src.interceptors.i.type = regex_filter\n";
    finds(
        &format!("{filter}agent.sources.src.interceptors.i.type.excludeEvents = true"),
        "warning",
        "\"excludeEvents\"",
    );
    finds(&format!("{filter}agent.sources.src.interceptors.j.type = host"), "warning", "not listed");
}

#[test]
fn a_key_that_asks_for_protection_is_never_ignored() {
    finds("agent.sources.src.ssl = true", "error", "protection");
    finds("agent.sinks.sink.kerberosPrincipal = a@B", "error", "hdfs.kerberosPrincipal");
    finds("agent.sinks.sink.hdfs.kerbrosPrincipal = a@B", "error", "hdfs.kerberosPrincipal");
    finds("agent.channels.hc.encryption.activeKey = k", "error", "protection");
    finds("agnet.channels.ch.encryption.activeKey = k", "error", "protection");
    finds("agent.sources.src.ssl = false", "warning", "ignored");
    if cfg!(feature = "kafka") {
        let kafka = "agent.sinks.sink.type = kafka\nagent.sinks.sink.kafka.bootstrap.servers = 127.0.0.1:1";
        finds(&format!("{kafka}\nagent.sinks.sink.custom.topic.name = t"), "warning", "so it is ignored ()");
    }
}

#[test]
fn wiring_mistakes() {
    finds("agent.sinks.spare.type = logger", "warning", "configured but not listed");
    finds("agent.sinks = sink other", "error", "listed but not configured");
    finds("agent.sinks = Sink", "error", "did you mean \"sink\"");
    finds("agent.sinks = sink,other", "error", "not commas");
    finds("agent.sources.src.channels = ch c9", "error", "\"c9\"");
    finds("agent.sinks.sink.channel = ch ch2", "error", "exactly one");
    finds("agent.sinks.sink.hdfs.batchSize = 500", "warning", "transactionCapacity");
    finds("agent.sources.src.selector.optional = c9", "error", "the source's channels");
    let group = "agent.sinkgroups = g\nagent.sinks.b.type = null\nagent.sinks.b.channel = ch\n";
    let failover = "agent.sinkgroups.g.sinks = sink b\nagent.sinkgroups.g.processor.type = failover\n";
    finds(&format!("{group}{failover}agent.sinks = g sink b"), "warning", "is a sink group");
    finds(
        &format!("{group}agent.sinks = sink b\nagent.sinkgroups.g.sinks = sink b"),
        "error",
        "processor.type",
    );
    let second = "agent.channels = ch d\nagent.sources.src.channels = ch d\nagent.channels.d.type = file\n";
    finds(
        &format!("{second}agent.channels.d.dataDirs = ${{env:WORK}}/state/data"),
        "error",
        "share the folder",
    );
}

#[test]
fn types_that_cannot_run() {
    finds("agent.sinks.sink.type = hfds", "error", "did you mean \"hdfs\"");
    finds("agent.sinks.sink.type = org.apache.flume.sink.hive.HiveSink", "error", "with the hdfs sink");
    finds("agent.sinks.sink.type = asynchbase", "error", "does not have Flume's asynchbase sink");
    let custom =
        "agent.sources.src.interceptors = i\nagent.sources.src.interceptors.i.type = com.acme.Ts$Builder";
    finds(custom, "error", "com.acme.Ts$Builder.type = TYPE\n");
    if cfg!(feature = "kafka") {
        finds("agent.sinks.sink.type = org.apache.flume.sink.Kafka.KafkaSink", "error", "case-sensitive");
    }
}

#[test]
fn sinks_that_compete_get_a_warning_unless_they_write_to_one_place_or_form_a_group() -> Result<()> {
    let twin = BASELINE.lines().filter(|line| line.starts_with("agent.sinks.sink."));
    let twin: String = twin.map(|line| line.replace(".sink.", ".twin.") + "\n").collect();
    let elsewhere = "agent.sinks.twin.hdfs.path = file:///elsewhere";
    let group = "agent.sinkgroups = g\nagent.sinkgroups.g.sinks = sink twin
        agent.sinkgroups.g.processor.type = load_balance";
    let own_channel = "agent.channels = ch own\nagent.channels.own.type = memory
        agent.sources.src.channels = ch own\nagent.sinks.twin.channel = own";
    for (changes, warns) in [
        (elsewhere, true),
        ("agent.sinks.twin.hdfs.\nagent.sinks.twin.type = logger", true),
        ("agent.sinks.twin.hdfs.filePrefix = twin", false),
        (&format!("{elsewhere}\n{group}"), false),
        (&format!("{elsewhere}\n{own_channel}"), false),
    ] {
        let config = amend(&amend(&format!("{BASELINE}{twin}"), "agent.sinks = sink twin"), changes);
        let found = problems(&report(&quiet_agent(config)?, &[])?);
        let is_found = found.iter().any(|problem| problem.contains("each event reaches only one of them"));
        assert_eq!(is_found, warns, "{changes}: {found:#?}");
    }
    Ok(())
}

#[test]
fn wiring_that_surprises() {
    finds("agent.sources.src.filegroups.f1 = ${env:WORK}/in/access", "warning", "matches no file");
    finds("agent.sinks.sink.hdfs.inUsePrefix = open-", "warning", "Hive and Spark see its open files");
    finds("agent.sources.src.selector.type = multiplexing", "warning", "no default");
    finds(
        "agent.sources.src.type = exec\nagent.sources.src.command = tail -n 0 -F /a.log /b.log",
        "warning",
        "taildir",
    );
    let fleeting =
        "agent.sources.src.type = exec\nagent.sources.src.command = date\nagent.channels.ch.type = memory";
    finds(
        &format!("{fleeting}\nagent.channels.ch.persist = false\nagent.sources.src.channels = ch"),
        "warning",
        "cannot replay",
    );
    let report =
        report(&quiet_agent(amend(BASELINE, "agent.sinks.sink.hdfs.rollCount")).unwrap(), &[]).unwrap();
    assert!(
        matches!(&problems(&report)[..], [only] if only.contains("rollCount is left at 10")),
        "{report:#}"
    );
}

#[test]
fn each_flow_states_its_guarantee() -> Result<()> {
    let avro =
        "agent.sources.src.type = avro\nagent.sources.src.bind = 127.0.0.1\nagent.sources.src.port = 4141\n";
    for (changes, guarantee, reason) in [
        ("agent.channels.ch.type = memory", "exactly-once", "position"),
        (
            "agent.channels.ch.type = memory\nagent.channels.ch.persist = false",
            "at-least-once",
            "persist = false",
        ),
        ("agent.channels.ch.fsyncPerTransaction = false", "exactly-once", "position"),
        ("agent.sinks.sink.type = logger", "at-least-once", "the sink"),
        ("agent.sources.src.type = exec\nagent.sources.src.command = date", "may-lose", "cannot read again"),
        ("agent.sources.src.selector.optional = ch", "may-lose", "optional"),
        (avro, "at-least-once", "retry"),
        (
            &format!("{avro}agent.channels.ch.type = memory"),
            "may-lose",
            "a power cut can take those of the last second",
        ),
        (
            &format!("{avro}agent.channels.ch.type = memory\nagent.channels.ch.persist = false"),
            "may-lose",
            "a crash empties",
        ),
        (&format!("{avro}agent.channels.ch.fsyncPerTransaction = false"), "may-lose", "power cut"),
        (
            "agent.sinkgroups = g\nagent.sinkgroups.g.sinks = sink\nagent.sinkgroups.g.processor.type = failover",
            "at-least-once",
            "group",
        ),
    ] {
        let report = report(&quiet_agent(amend(BASELINE, changes))?, &[])?;
        assert_eq!(report["flows"][0]["guarantee"], guarantee, "{changes}: {report:#}");
        assert!(report["flows"][0]["reason"].to_string().contains(reason), "{changes}: {report:#}");
    }
    Ok(())
}

#[test]
fn flows_that_no_error_touches_are_still_judged() -> Result<()> {
    let second = "agent.sinks = sink log\nagent.sinks.log.type = logger\nagent.sinks.log.channel = ch\n";
    let group = "agent.sinkgroups = g\nagent.sinkgroups.g.sinks = log\n";
    for (fault, sinks) in [
        ("agent.sinks.sink.hdfs.rollCount = lots", &["log"][..]),
        ("agent.sinks.log.type = com.acme.Sink", &["sink"]),
        (&format!("{group}agent.sinkgroups.g.processor.type = nothing"), &["sink"]),
        ("agent.sinks.log.type = x\nagent.sinks.sink.type = x", &[]),
        ("agent.sources.src.type = com.acme.Source", &[]),
        ("agent.sources.src.interceptors = absent", &[]),
        ("agent.channels.ch.encryption.activeKey = k", &[]),
    ] {
        let report = report(&quiet_agent(amend(&amend(BASELINE, second), fault))?, &[])?;
        let judged: Vec<_> =
            report["flows"].as_array().unwrap().iter().map(|flow| flow["sink"].as_str().unwrap()).collect();
        assert!(report["ok"] == false && judged == sinks, "{fault}: {report:#}");
    }
    Ok(())
}

#[test]
fn a_dated_path_warns_of_a_source_without_a_time() -> Result<()> {
    let dated = "agent.sinks.sink.hdfs.path = /logs/%{app}/%Y%m%d";
    finds(dated, "warning", "source \"src\" does not set");
    let stamp = "agent.sources.src.interceptors = i\nagent.sources.src.interceptors.i.type =";
    for remedy in [
        "agent.sinks.sink.hdfs.useLocalTimeStamp = true",
        &format!("{stamp} timestamp"),
        &format!("{stamp} json_header\nagent.sources.src.interceptors.i.timeField = ts"),
    ] {
        let report = report(&quiet_agent(amend(BASELINE, &format!("{dated}\n{remedy}")))?, &[])?;
        assert_eq!(problems(&report), [""; 0], "{remedy}");
    }
    Ok(())
}

#[test]
fn what_flume_runs_whole_is_not_refused() -> Result<()> {
    let limits = ["rollInterval", "rollSize", "rollCount", "idleTimeout", "callTimeout"];
    for lines in [
        &*limits.map(|key| format!("agent.sinks.sink.hdfs.{key} = -1\n")).concat(),
        "agent.channels = ch spare\nagent.sinks.old.type = logger\nagent.sinks.old.channel = spare",
        "old.sinks.k.type = hdfs\nold.sinks.k.hdfs.kerberosPrincipal = a@B",
        "agent.sinks.sink.serializer = avro_body\nagent.sinks.sink.serializer.schemaURL = hdfs://127.0.0.1:1/a.avsc",
    ] {
        let report = report(&quiet_agent(amend(BASELINE, lines))?, &[])?;
        assert_eq!(report["ok"], true, "{lines}: {report:#}");
    }
    Ok(())
}

#[test]
fn every_problem_is_shown_in_one_pass_with_its_line() -> Result<()> {
    let changes = "agent.sinks.sink.hdfs.rollCount = lots\nagent.sinks.sink.hdfs.rollSize = 1\u{1b}[2JM\nagent.sources.src.type = tail";
    let output = quiet_agent(amend(BASELINE, changes))?.command(["check", "-f", "flume.conf"]).output()?;
    let text = String::from_utf8(output.stdout)?;
    assert_eq!(output.status.code(), Some(1));
    for expected in [
        "| agent.sinks.sink.hdfs.rollCount = lots\n",
        "  ^^^^\n",
        "--> flume.conf:",
        "3 errors",
        "cannot start",
    ] {
        assert!(text.contains(expected), "no {expected:?} in {text}");
    }
    assert!(!text.contains('\u{1b}'));
    Ok(())
}

#[test]
fn every_agent_of_a_file_is_checked_unless_one_is_named() -> Result<()> {
    let agent = quiet_agent(format!(
        "{BASELINE}{}",
        BASELINE.replace("agent.", "hub.").replace("= hdfs", "= nothing")
    ))?;
    assert_eq!(report(&agent, &[])?["ok"], false);
    assert_eq!(problems(&report(&agent, &["-n", "agent"])?), [""; 0]);
    assert!(problems(&report(&agent, &["-n", "edge"])?)[0].contains("agent, hub"));
    Ok(())
}

#[test]
fn secrets_are_masked_in_messages_and_shown_lines() -> Result<()> {
    let lines = "agent.sinks.sink.password = hunter2\nagent.sinks.sink.password = \\\n hunter2\\!\\d\n\
        agent.sinks.sink.hdfs.path = nosuch://AKIA:hunter2/x@bucket/logs\n\
        agent.sinks.sink.login = user=\"a\" password=\"hunter2\";\nexport DB_PASSWORD=hunter2\n\
        agent.sinks.sink.jaas = Login required \\\n password=\"hunter2\\d\";\n\
        agent.sinks.sink.to = s3n://AKIA:12/hunter2@bucket\nagent.sinks.sink.run = curl -u me:hunter2\n\
        agent.sinks.sink.hdfs.rollSize = ${env:DB_SECRET}\n";
    let agent = quiet_agent(format!("{BASELINE}{lines}"))?.env("DB_SECRET", "hunter2");
    for arguments in [&["check"][..], &["check", "--format", "json"], &["agent"]] {
        let output = agent.command(arguments.iter().chain(&["-f", "flume.conf"])).output()?;
        let text = String::from_utf8([output.stdout, output.stderr].concat())?;
        assert!(text.contains("agent.sinks.sink.password = ****") && !text.contains("hunter2"), "{text}");
    }
    Ok(())
}

#[test]
fn the_documented_examples_are_exactly_once() -> Result<()> {
    for name in ["README.md", "docs/configuration.md"] {
        let page = std::fs::read_to_string(tailrace_testkit::workspace_root().join(name))?;
        let example = page.split("```").find_map(|block| block.strip_prefix("properties")).unwrap();
        let report = report(&Agent::new(example)?, &[])?;
        assert_eq!(report["flows"][0]["guarantee"], "exactly-once", "{report:#}");
        assert!(problems(&report).iter().all(|problem| problem.contains("on this host")), "{report:#}");
    }
    Ok(())
}

#[test]
fn the_reference_page_is_current() -> Result<()> {
    let printed = tailrace_testkit::run(&mut Agent::new("")?.command(["reference"]))?;
    let mut page = std::fs::read_to_string(tailrace_testkit::workspace_root().join("docs/reference.md"))?;
    if !cfg!(feature = "paimon") {
        let sections = page.split("\n## ").filter(|section| !section.starts_with("paimon sink"));
        page = sections.collect::<Vec<_>>().join("\n## ").replace(", [paimon](#paimon-sink)", "");
    }
    assert!(
        printed == page.as_bytes(),
        "docs/reference.md is stale; run `cargo run -q --all-features -- reference > docs/reference.md`"
    );
    Ok(())
}

#[test]
fn log4j_behind_a_source_that_joins_no_lines_gets_a_warning() -> Result<()> {
    let sink = "agent.sinks.sink.hdfs.fileType = Parquet\nagent.sinks.sink.format = log4j
        agent.sinks.sink.logFormat = %d %p %m%n";
    for (source, is_warned) in [("", true), ("agent.sources.src.multiline.startPattern = ^2", false)] {
        let agent = quiet_agent(amend(BASELINE, &format!("{sink}\n{source}")))?;
        let problems = problems(&report(&agent, &[])?).join("\n");
        assert_eq!(problems.contains("each line of a stack trace"), is_warned, "{problems}");
    }
    Ok(())
}
