//! One line that a script cannot survive, among good ones.

use tailrace_testkit::{Agent, BASELINE, Result, amend};

fn scripted(component: &str, script: &str, poison: &str) -> Result<Agent> {
    let prefix = format!("agent.{component}.interceptors");
    let keys = format!("{prefix} = s\n{prefix}.s.type = script\n{prefix}.s.source = {script}");
    let agent = Agent::new(amend(BASELINE, &keys))?;
    agent.write("in/app.log", format!("1\n{poison}\n2\n"))?;
    Ok(agent)
}

#[test]
fn a_line_beyond_a_limit_of_a_script_is_a_dead_letter_at_once() -> Result<()> {
    for component in ["sources.src", "sinks.sink"] {
        let agent = scripted(component, r#".body = "x" * to_int!(.body)"#, "300000000")?;
        agent.run_until_idle()?;
        assert_eq!(agent.lines("out"), ["x", "xx"]);
        assert!(agent.output("dead-letters show")?.contains("300000000"));
        assert!(agent.output("dead-letters list")?.contains("would take more than 128 MiB"));
    }
    Ok(())
}

#[test]
fn a_line_that_has_crashed_the_agent_twice_is_a_dead_letter_at_the_next_start() -> Result<()> {
    // An operand that may fail has no guard, so nothing keeps the allocation from failing.
    let script = r#".body = ("x" * to_int(.body)) ?? "" "#;
    for component in ["sources.src", "sinks.sink"] {
        let agent = scripted(component, script, "1000000000000000000")?;
        for _ in 0..2 {
            let mut doomed = agent.start_with(&["--until-idle"])?;
            assert_eq!(doomed.wait()?.code(), None, "{}", doomed.log());
        }
        let log = agent.run_until_idle()?;
        assert!(log.contains("crashed the agent twice"), "{log}");
        assert_eq!(agent.lines("out"), ["x", "xx"]);
        assert!(agent.output("dead-letters show")?.contains("1000000000000000000"));
    }
    Ok(())
}
