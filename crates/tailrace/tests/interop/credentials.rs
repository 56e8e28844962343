//! The `hadoop` config filter against stores that Hadoop's own tool wrote.

use tailrace_testkit::{Agent, Audit, BASELINE, Java, Result, amend, flume, run, workload};

#[test]
fn reads_what_hadoop_credential_stored() -> Result<()> {
    let changes = "agent.configfilters = h\nagent.configfilters.h.type = hadoop\n\
        agent.configfilters.h.credential.provider.path = jceks://file${env:WORK}/a.jceks\n\
        agent.configfilters.h.credstore.java-keystore-provider.password-file = password.txt\n\
        agent.sinks.sink.hdfs.path = ${env:WORK}/out/${h['First']}-${h['second']}";
    let agent = Agent::new(amend(BASELINE, changes))?.arg("-c").arg("conf");
    let store = format!("jceks://file{}", agent.path("a.jceks").display());
    for (alias, value) in [("First", "hunter2"), ("second", "swordfish")] {
        let mut shell = Java::with(&flume::JARS)?.main("org.apache.hadoop.security.alias.CredentialShell");
        shell.env("HADOOP_CREDSTORE_PASSWORD", "changeit").current_dir(agent.root());
        run(shell.args(["create", alias, "-value", value, "-provider", &store]))?;
    }
    agent.write("in/access.log", workload::lines(0..10))?;

    agent.write("conf/password.txt", "wrong\n")?;
    let mut refused = agent.start()?;
    assert_eq!(refused.wait()?.code(), Some(1));
    assert!(refused.log().contains("cannot be opened with this password"), "{}", refused.log());

    agent.write("conf/password.txt", "changeit\n")?;
    agent.run_until_idle()?;
    Audit::of_folder(10, agent.path("out/hunter2-swordfish"))?.exactly_once()
}
