//! Byte order marks, charsets and secrets in the files that the agent reads.

use tailrace_java::Charset;
use tailrace_testkit::{Agent, BASELINE, Result, amend, free_port, run, run_with_input};

/// The text as Windows saves it, in each encoding that has a byte order mark.
fn marked(text: &str) -> [Vec<u8>; 3] {
    let text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    ["UTF-8", "UTF-16LE", "UTF-16BE"].map(|name| Charset::named(name).unwrap().encode(&text).into_owned())
}

/// An agent whose source sets the header `v`.
fn with_value(value: &str, changes: &str) -> Result<Agent> {
    let header = "agent.sources.src.interceptors.i";
    let keys = format!(
        "agent.sources.src.interceptors = i\n{header}.type = static\n{header}.key = v\n{header}.value = {value}"
    );
    Agent::new(amend(&amend(BASELINE, &keys), changes))
}

fn trial(agent: &Agent, input: &[u8]) -> Result<String> {
    let mut command = agent.command(["test", "-f", "flume.conf", "-c", "conf"]);
    agent.mkdir("conf")?;
    Ok(String::from_utf8(run_with_input(&mut command, input)?)?)
}

#[test]
fn avro_client_sends_utf8_without_marks() -> Result<()> {
    let port = free_port()?;
    let source = "agent.sources.src";
    let keys = format!(
        "{source}.\n{source}.type = avro\n{source}.channels = ch\n{source}.bind = 127.0.0.1\n{source}.port = {port}"
    );
    let agent = Agent::new(amend(BASELINE, &keys))?;
    let mut running = agent.start()?;
    running.wait_for_port(port)?;
    // The second mark is where two files were joined. A file of nothing but a mark holds no line.
    for input in marked("für\n\u{feff}上海\n").into_iter().chain(marked("")) {
        run_with_input(
            &mut agent.command(["avro-client", "-H", "127.0.0.1", "-p", &port.to_string()]),
            &input,
        )?;
    }
    running.wait_for("the lines", || agent.lines("out").len() >= 6)?;
    running.terminate()?;
    assert_eq!(agent.lines("out"), ["für", "上海"].repeat(3));
    Ok(())
}

#[test]
fn a_trial_reads_marked_input_and_a_marked_flume_env() -> Result<()> {
    let agent = with_value("${env:CITY}-${env:TAILRACE_ENV_TEXT:-unset}", "")?;
    for (input, script) in marked("für\n").into_iter().zip(marked("export CITY=Köln\n")) {
        agent.write("conf/flume-env.sh", script)?;
        let said = trial(&agent, &input)?;
        assert!(said.starts_with("line 1: für\n  header v = Köln-unset\n"), "{said}");
    }
    Ok(())
}

#[test]
fn flume_env_hands_on_bytes_that_are_not_utf8_as_they_are() -> Result<()> {
    let agent = Agent::new(BASELINE)?;
    agent.write("conf/flume-env.sh", b"# \xc8\xd5\r\nprintf %s 'p\xe4ss' > seen\r\n")?;
    trial(&agent, b"")?;
    assert_eq!(std::fs::read(agent.path("seen"))?, b"p\xe4ss");
    Ok(())
}

#[test]
fn a_commands_secret_is_decoded_exactly_or_refused() -> Result<()> {
    let filter =
        "agent.configfilters = x\nagent.configfilters.x.type = external\nagent.configfilters.x.command = cat";
    // The secret is masked wherever it is shown, so a regex that must match the event tells what it is.
    let matches = |charset: &str, secret: &[u8], event: &str| {
        let regex = "agent.sources.src.interceptors.i.\nagent.sources.src.interceptors.i.type = regex_filter
            agent.sources.src.interceptors.i.regex = ^${x[secret]}$";
        let agent = with_value("", &format!("{filter}\nagent.configfilters.x.charset = {charset}\n{regex}"))?;
        agent.write("secret", secret)?;
        Result::<_>::Ok(!trial(&agent, event.as_bytes())?.contains("dropped"))
    };
    assert!(matches("ISO-8859-1", b"p\x80\xe4ss\n", "p\u{80}äss")?, "it is not windows-1252");
    assert!(!matches("ISO-8859-1", b"p\x80\xe4ss\n", "p€äss")?);
    for secret in marked("päss\n") {
        assert!(matches("UTF-8", &secret, "päss")?);
    }
    let error = format!("{:#}", matches("UTF-8", b"p\xe4ss\n", "").unwrap_err());
    assert!(error.contains("not in the filter's charset"), "{error}");
    Ok(())
}

#[test]
fn a_password_file_that_is_not_text_is_named() -> Result<()> {
    let filter = "agent.configfilters = h\nagent.configfilters.h.type = hadoop
        agent.configfilters.h.credential.provider.path = jceks://file/no/such.jceks
        agent.configfilters.h.credstore.java-keystore-provider.password-file = password";
    let agent = Agent::new(amend(BASELINE, filter))?;
    agent.write("password", b"p\xe4ss")?;
    let said = String::from_utf8(run(&mut agent.command(["check", "-f", "flume.conf"]))?)?;
    assert!(said.contains("in password, the bytes at offset 1 are not valid UTF-8"), "{said}");
    Ok(())
}
