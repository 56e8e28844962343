//! Real Apache Flume, run on the same configuration and folder as an [`Agent`].

use anyhow::{Context, Result};

use crate::{Agent, JarSet, Java, Process};

/// Flume 1.11 with its file channel, HDFS and HTTP sinks, taildir source, client SDK and Log4j appender.
pub const JARS: JarSet = JarSet::new(
    "flume",
    &[
        "org.apache.flume:flume-ng-node:1.11.0",
        "org.apache.flume:flume-ng-sdk:1.11.0",
        "org.apache.flume.flume-ng-sources:flume-taildir-source:1.11.0",
        "org.apache.flume.flume-ng-sinks:flume-http-sink:1.11.0",
        "org.apache.flume.flume-ng-clients:flume-ng-log4jappender:1.11.0",
        "org.apache.hadoop:hadoop-client-api:3.5.0",
        "org.apache.hadoop:hadoop-client-runtime:3.5.0",
        "org.slf4j:slf4j-simple:1.7.36",
        "org.slf4j:slf4j-api:1.7.36",
    ],
);

/// Starts Flume in place of Tailrace, for the first agent named in the configuration.
///
/// Returns at once. Flume stays up after a configuration error, so wait for its output or its port.
/// SIGTERM can hang it while its `hdfs` sink is busy, so terminate it only when it is idle.
pub fn start(agent: &Agent) -> Result<Process> {
    start_on(Java::with(&JARS)?, agent)
}

/// [`start`] on a JVM of the caller's making: other jars, more options, or [`Java::full_speed`].
pub fn start_on(java: Java, agent: &Agent) -> Result<Process> {
    let config = agent.read(agent.config_path())?;
    let mut keys = config.lines().filter_map(|line| line.split_once('=')).map(|(key, _)| key.trim());
    let name = keys
        .find_map(|key| key.strip_suffix(".channels").filter(|name| !name.contains(['.', '#'])))
        .context("the configuration has no `NAME.channels` line")?;
    let java = java.option(format!("-Duser.home={}", agent.path("home").display()));
    let mut command = java.main("org.apache.flume.node.Application");
    agent.prepare(command.args(["--no-reload-conf", "-n", name, "-f"]).arg(agent.config_path()));
    Process::spawn(&mut command, &agent.path("logs"), "flume")
}
