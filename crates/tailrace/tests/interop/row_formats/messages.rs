//! Avro and protobuf from Python's writers, with a stand-in for a schema registry.

use std::fs;

use serde_json::{Value, json};
use tailrace_testkit::python::Python;
use tailrace_testkit::{Agent, Process, Result, Scratch, free_port, prefixed, run, workspace_root};

use super::{agent, rows};

const WRITERS: Python = Python::new("message-writers", &["fastavro==1.13.1", "grpcio-tools==1.85.1"]);
const FOLDER: &str = "crates/tailrace/tests/interop/row_formats";

/// A folder with the events of `write_messages.py`.
fn written() -> Result<Scratch> {
    let folder = Scratch::new()?;
    run(WRITERS.program(format!("{FOLDER}/write_messages.py"))?.arg("write").current_dir(folder.root()))?;
    Ok(folder)
}

fn registry(folder: &Scratch, port: u16) -> Result<Process> {
    let mut command = WRITERS.program(format!("{FOLDER}/write_messages.py"))?;
    let mut registry = Process::spawn(command.args(["serve", &port.to_string()]), folder.root(), "registry")?;
    registry.wait_for_port(port)?;
    Ok(registry)
}

fn registry_keys(format: &str, port: u16) -> String {
    format!(
        "format = {format}\n{}",
        prefixed("schemaRegistry", &format!("url = 127.0.0.1:{port}\nuser = u\npassword = p"))
    )
}

/// An agent whose `spooldir` reads the folder `in` with this deserializer.
fn spooling(sink_keys: &str, deserializer: &str) -> Result<Agent> {
    let source =
        format!("positionFile\nfilegroups\ntype = spooldir\nspoolDir = ${{env:WORK}}/in\n{deserializer}");
    let agent = agent(sink_keys, &prefixed("agent.sources.src", &source))?;
    agent.mkdir("in")?;
    Ok(agent)
}

fn spool(agent: &Agent, written: &Scratch, folder: &str) -> Result<()> {
    for (at, file) in written.files(folder).iter().enumerate() {
        agent.write(format!("in/{folder}-{at}"), fs::read(file)?)?;
    }
    Ok(())
}

fn first_order() -> Value {
    json!({"seq": 1, "at": "2026-01-31T23:59:00.123456Z", "price": "-12.30", "id": "00000000-0000-0000-0000-000000000001",
        "items": [{"sku": "é"}], "counts": {"k": 1}, "blob": "00ff"})
}

#[test]
fn avro_waits_for_its_registry_and_a_newer_schema_grows_the_table() -> Result<()> {
    let (written, port) = (written()?, free_port()?);
    let agent = spooling(&registry_keys("avro", port), "deserializer = BLOB")?;
    let wait_in_vain = || {
        let mut running = agent.start()?;
        running.wait_for_log("cannot ask the schema registry")?;
        running.kill()
    };
    // First there is no table yet, and then there is one.
    for folders in [&["avro-1"][..], &["avro-2", "avro-99"]] {
        for folder in folders {
            spool(&agent, &written, folder)?;
        }
        wait_in_vain()?;
        let _registry = registry(&written, port)?;
        agent.run_until_idle()?;
    }
    let (mut old, mut new) = (first_order(), first_order());
    old["items"][0]["weight"] = Value::Null;
    (new["seq"], new["day"]) = (json!(2), json!("2026-01-31"));
    new["items"][0]["weight"] = json!(0.5);
    assert_eq!(rows(&agent, "seq")?, [old, new]);
    let letters = agent.output("dead-letters list")?;
    assert_eq!(letters.matches("the body").count(), 1, "{letters}");
    assert!(letters.contains("names the schema 99, which is not in the registry"), "{letters}");
    Ok(())
}

#[test]
fn an_avro_file_from_spooldir_brings_its_own_schema() -> Result<()> {
    let agent = spooling("format = avro", "deserializer = AVRO\ndeserializer.schemaType = LITERAL")?;
    spool(&agent, &written()?, "container")?;
    agent.run_until_idle()?;
    assert_eq!(rows(&agent, "seq")?, [first_order()]);
    Ok(())
}

#[test]
fn protobuf_gives_the_same_rows_by_a_proto_file_a_descriptor_set_and_a_registry() -> Result<()> {
    let (written, port) = (written()?, free_port()?);
    let _registry = registry(&written, port)?;
    let of_file = |path: std::path::PathBuf| {
        format!("format = protobuf\nmessageType = shop.Order\nschemaFile = {}", path.display())
    };
    let expected = [
        json!({"seq": 1, "big": "18446744073709551615", "state": "PAID", "at": "2026-01-31T23:59:00.123456Z",
            "took": "-1.500000000", "note": "", "items": [{"sku": "é", "change": -2}], "rates": {"-7": 0.1},
            "blob": "00ff", "extra": r#"{"a":[null,true,"x"]}"#, "account": u32::MAX}),
        json!({"seq": 2, "big": "0", "state": "NEW", "items": [], "rates": {}, "blob": ""}),
    ];
    for (keys, folder) in [
        (of_file(workspace_root().join(FOLDER).join("order.proto")), "bare"),
        (of_file(written.path("order.desc")), "bare"),
        (registry_keys("protobuf", port), "framed"),
    ] {
        let agent = spooling(&keys, "deserializer = BLOB")?;
        spool(&agent, &written, folder)?;
        agent.run_until_idle()?;
        assert_eq!(rows(&agent, "seq")?, expected, "{keys}");
    }
    Ok(())
}
