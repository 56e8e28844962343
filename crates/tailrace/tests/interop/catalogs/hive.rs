//! The Hive Metastore.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;

use tailrace_iceberg::catalog::{Catalog, CommitError, table_ident};
use tailrace_testkit::catalogs::{Hive, HiveVersion};
use tailrace_testkit::iceberg::{Reader, Table};
use tailrace_testkit::{Result, amend, prefixed};

use super::{LINES, TABLE, agent, deliver, keys, load, open, race, send, set};

/// Passes one connection on to the metastore, and hangs up on the client just after an alter.
fn losing_relay(hive: &Hive) -> Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let uri = format!("thrift://{}", listener.local_addr()?);
    let mut server = TcpStream::connect(&hive.uri()["thrift://".len()..])?;
    thread::spawn(move || -> Result<()> {
        let (mut client, mut call) = (listener.accept()?.0, vec![0; 1 << 20]);
        let (mut replies, mut back) = (server.try_clone()?, client.try_clone()?);
        thread::spawn(move || std::io::copy(&mut replies, &mut back));
        while let len @ 1.. = client.read(&mut call)? {
            if String::from_utf8_lossy(&call[..len]).contains("alter_table") {
                client.shutdown(Shutdown::Both)?;
            }
            server.write_all(&call[..len])?;
        }
        Ok(())
    });
    Ok(uri)
}

/// A commit whose reply is lost keeps its lock, and the next writer must clear that and find the change.
fn lose_a_reply(hive: &Hive, catalog: &dyn Catalog) -> Result<()> {
    let (base, unlucky) = (load(catalog)?, open(&keys(&[("uri", &losing_relay(hive)?)]))?);
    assert!(matches!(set(&*unlucky, &base, "unanswered"), Err(CommitError::Unknown(_))));
    assert!(matches!(set(catalog, &base, "stale"), Err(CommitError::Conflict(_))));
    assert!(set(catalog, &load(catalog)?, "next")?.metadata.properties().contains_key("unanswered"));
    Ok(())
}

/// By default a metastore refuses to change the type of a column, and a struct's members are part of its type.
fn grow_a_struct(hive: &Hive) -> Result<()> {
    let agent = agent(&keys(&[("uri", &hive.uri()), ("unknownFields", "add"), ("table", "db.nested")]))?;
    agent.write("in/access.log", "{\"seq\":0,\"more\":{\"late\":1}}\n")?;
    let log = agent.run_until_idle()?;
    assert!(log.contains("the columns more.late") && log.contains("delivered 1"), "{log}");
    Ok(())
}

/// The metastore must accept each change of type that Iceberg does.
fn edit_the_keys(hive: &Hive) -> Result<()> {
    let keys =
        keys(&[("uri", &hive.uri()), ("table", "db.edited"), ("schema", "seq int, x float, p decimal(4,2)")]);
    let agent = agent(&keys)?;
    send(&agent, 0..1)?;
    agent.run_until_idle()?;
    let edit = "schema = seq long, x double, p decimal(20,2), ts timestamptz\npartitionBy = day(ts)";
    agent.configure(amend(&agent.read("flume.conf")?, &prefixed("agent.sinks.sink", edit)))?;
    send(&agent, 1..2)?;
    let log = agent.run_until_idle()?;
    let table = open(&keys)?.load(&table_ident("db.edited").unwrap())?.expect("the table exists").metadata;
    assert_eq!((table.current_schema_id(), table.default_partition_spec_id()), (1, 1), "{log}");
    assert_eq!(table.properties()["engine.hive.lock-enabled"], "true");
    Ok(())
}

/// Returns the metastore and the table's last metadata file.
fn exercise(version: HiveVersion) -> Result<(Hive, String)> {
    let hive = Hive::start(version)?;
    // Nothing listens on the first address.
    let uris = format!("thrift://127.0.0.1:{},{}", tailrace_testkit::free_port()?, hive.uri());
    let keys = keys(&[("uri", &uris), ("unknownFields", "add")]);
    let catalog = open(&keys)?;
    deliver(&agent(&keys)?, &*catalog)?;
    grow_a_struct(&hive)?;
    edit_the_keys(&hive)?;
    race(&keys)?;
    lose_a_reply(&hive, &*catalog)?;
    Ok((hive, load(&*catalog)?.metadata_location))
}

#[test]
fn version_3_takes_each_row_once() -> Result<()> {
    let (hive, _) = exercise(HiveVersion::V3)?;
    let table = Table::hive(&hive.uri(), TABLE);
    table.audit(Reader::Python, LINES)?.exactly_once()?;

    table.python("load().transaction().set_properties(theirs='set').commit_transaction()")?;
    let catalog = open(&keys(&[("uri", &hive.uri())]))?;
    assert!(set(&*catalog, &load(&*catalog)?, "ours")?.metadata.properties().contains_key("theirs"));
    Ok(())
}

#[test]
fn version_4_takes_each_row_once() -> Result<()> {
    let (_hive, location) = exercise(HiveVersion::V4)?;
    Table::at(&location).audit(Reader::Java, LINES)?.exactly_once()
}
