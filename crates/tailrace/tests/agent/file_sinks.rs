//! The `hdfs` and `file_roll` sinks on the local disk.

use std::net::TcpListener;
use std::process::Command;

use tailrace_testkit::{Agent, Audit, BASELINE, Process, Result, amend, is_hidden, workload};

#[test]
fn file_roll_holds_every_line_once_after_kills() -> Result<()> {
    let sink = "agent.sinks.sink.hdfs
        agent.sinks.sink.type = file_roll
        agent.sinks.sink.sink.directory = ${env:WORK}/out";
    let agent = Agent::new(amend(BASELINE, sink))?;
    for round in 0..4 {
        let mut running = agent.start()?;
        for last in [round * 200 + 100, round * 200 + 200] {
            agent.append("in/access.log", workload::lines(last - 100..last))?;
            running.wait_for("the lines", || agent.lines("out").contains(&workload::line(last - 1)))?;
        }
        running.kill()?;
    }
    agent.run_until_idle()?;
    assert!(!agent.files("out").iter().any(|file| is_hidden(file)));
    Audit::of_folder(800, agent.path("out"))?.exactly_once()
}

#[test]
fn more_files_can_be_open_than_the_process_has_descriptors() -> Result<()> {
    let by_number = r"agent.sources.src.interceptors = bucket
        agent.sources.src.interceptors.bucket.type = regex_extractor
        agent.sources.src.interceptors.bucket.regex = (\\d+)
        agent.sources.src.interceptors.bucket.serializers = n
        agent.sources.src.interceptors.bucket.serializers.n.name = n
        agent.sinks.sink.hdfs.filePrefix = %{n}
        agent.sinks.sink.hdfs.rollInterval = 0";
    let agent = Agent::new(amend(BASELINE, by_number))?;
    let lines: String = (0..600).map(|number| format!("{number}\n")).collect();
    let tailrace = agent.command(["agent", "-f", "flume.conf"]);
    let mut command = Command::new("sh");
    command.args(["-c", r#"ulimit -n 256 && exec "$@""#, "sh"]).arg(tailrace.get_program());
    agent.prepare(command.args(tailrace.get_args()));
    let mut running = Process::spawn(&mut command, &agent.path("logs"), "agent")?;
    for round in 1..=2 {
        agent.append("in/access.log", &lines)?;
        running.wait_for("a line in every file", || agent.lines("out").len() == 600 * round)?;
    }
    running.terminate()?;
    assert_eq!((agent.files("out").len(), agent.lines("out").len()), (600, 1200));
    Ok(())
}

#[test]
fn a_name_node_that_never_answers_is_given_up_on() -> Result<()> {
    let silent = TcpListener::bind("127.0.0.1:0")?;
    let sink = format!(
        "agent.sinks.sink.hdfs.path = hdfs://{}/out\nagent.sinks.sink.hdfs.callTimeout = 200",
        silent.local_addr()?
    );
    let agent = Agent::new(amend(BASELINE, &sink))?;
    agent.write("in/access.log", workload::lines(0..10))?;
    let mut running = agent.start()?;
    running.wait_for_log("no answer in 200 ms")?;
    running.kill()?;
    agent.configure(BASELINE)?;
    agent.run_until_idle()?;
    Audit::of_folder(10, agent.path("out"))?.exactly_once()
}
