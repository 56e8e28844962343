//! The same configurations through real Flume and through Tailrace must put the same events in the same places.
//!
//! Flume runs all the flows of `flows.txt` in one JVM. Tailrace runs each as an agent of its own, so that one
//! refusal hides no other difference. Set `TAILRACE_KEEP=1` to look at the files afterwards.

mod flow;

use std::slice;

use flow::Flow;
use tailrace_testkit::{Agent, JarSet, Java, Process, Result, flume, is_hidden, run, workspace_root};

const HERE: &str = "crates/tailrace/tests/interop/differential";

/// Flume keeps its UUID interceptor with the Solr sink.
const UUID_JARS: JarSet =
    JarSet::new("flume-uuid", &["org.apache.flume.flume-ng-sinks:flume-ng-morphline-solr-sink:1.11.0"]);

const CORE_SITE: &str =
    "<configuration><property><name>fs.file.impl</name><value>Shims$Disk</value></property></configuration>";

#[test]
fn tailrace_and_flume_put_the_same_events_in_the_same_places() -> Result<()> {
    let flows = Flow::all();
    assert!(flows.len() >= 25);
    let theirs = through_flume(&flows)?;

    let mut faults = Vec::new();
    let mut ours = Vec::new();
    for flow in &flows {
        match through_tailrace(flow) {
            Ok(agent) => ours.push((flow, agent)),
            Err(error) => faults.push(format!("[{}] {error:#}", flow.name)),
        }
    }

    let mut listing = Java::with(&flume::JARS)?.program(format!("{HERE}/Listing.java"))?;
    run(listing.arg(theirs.root()).args(ours.iter().map(|(_, agent)| agent.root())))?;
    let differences = std::fs::read_to_string(workspace_root().join("docs/differences.md"))?;
    for (flow, agent) in &ours {
        let (expected, found) = (listed(&theirs, flow)?, listed(agent, flow)?);
        if let Some(words) = flow.deliberate_difference() {
            if expected == found || expected.len() != found.len() || !differences.contains(words) {
                faults.push(format!(
                    "[{}] should have the same events but for this listed difference: {words}",
                    flow.name
                ));
            }
        } else if expected != found {
            let [expected, found] = [expected, found].map(|lines| lines.join("\n"));
            faults.push(format!("[{}]\n--- Flume{expected}\n--- Tailrace{found}", flow.name));
        }
    }
    assert!(
        faults.is_empty(),
        "{} of {} flows differ:\n\n{}",
        faults.len(),
        flows.len(),
        faults.join("\n\n")
    );
    Ok(())
}

fn through_flume(flows: &[Flow]) -> Result<Agent> {
    let agent = Agent::new(flow::config(flows).replace("type = load_balancing", "type = Shims$Balancing"))?;
    flows.iter().try_for_each(|flow| flow.lay_out(&agent))?;
    agent.write("conf/core-site.xml", CORE_SITE)?;
    let uuid = UUID_JARS.folder()?.join("flume-ng-morphline-solr-sink-1.11.0.jar");
    let java = Java::with(&flume::JARS)?.classpath(uuid).compile(format!("{HERE}/Shims.java"))?;
    let java = java.classpath(agent.path("conf"));
    let mut flume = flume::start_on(java, &agent)?;
    deliver(&agent, &mut flume, flows)?;
    flume.kill()?;
    for flow in flows {
        assert_eq!(closed_files(&agent, flow), flow.files(), "Flume's files for [{}]", flow.name);
    }
    Ok(agent)
}

fn through_tailrace(flow: &Flow) -> Result<Agent> {
    let agent = Agent::new(flow::config(slice::from_ref(flow)))?;
    flow.lay_out(&agent)?;
    if flow.later().is_some() {
        let mut running = agent.start()?;
        deliver(&agent, &mut running, slice::from_ref(flow))?;
        running.terminate()?;
    } else {
        agent.run_until_idle()?;
    }
    Ok(agent)
}

/// Waits until timers have closed every file, sending a flow's later input once its first file is closed.
fn deliver(agent: &Agent, process: &mut Process, flows: &[Flow]) -> Result<()> {
    for flow in flows {
        if let Some(later) = flow.later() {
            process
                .wait_for(&format!("the first file of [{}]", flow.name), || closed_files(agent, flow) > 0)?;
            agent.append(format!("in/{}.log", flow.name), later)?;
        }
    }
    for flow in flows {
        process.wait_for(&format!("the files of [{}]", flow.name), || {
            closed_files(agent, flow) >= flow.files()
        })?;
    }
    Ok(())
}

/// How many files the flow has written, or 0 while any is still in use.
fn closed_files(agent: &Agent, flow: &Flow) -> usize {
    let files = agent.files(format!("out/{}", flow.name));
    if files.iter().any(|file| file.extension().is_some_and(|extension| extension == "tmp")) {
        return 0;
    }
    files.iter().filter(|file| !is_hidden(file) && file.metadata().is_ok_and(|file| file.len() > 0)).count()
}

/// The lines of a flow's listing. For a pooled flow, only its events, sorted.
fn listed(agent: &Agent, flow: &Flow) -> Result<Vec<String>> {
    let listing = std::fs::read(agent.path("listing").join(flow.name))?;
    let mut lines: Vec<String> =
        listing.split(|&byte| byte == b'\n').map(|line| line.escape_ascii().to_string()).collect();
    if flow.is_pooled() {
        lines.retain(|line| line.starts_with('{'));
        lines.sort();
    }
    Ok(lines)
}
