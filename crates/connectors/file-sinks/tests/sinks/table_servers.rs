//! Parquet and ORC files whose columns come from a metastore or a schema registry. Both are mocks on loopback.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::sync::Arc;

use parking_lot::Mutex;
use tailrace_core::{Batch, Result};
use tailrace_disk::SimDisk;

use crate::driver::{Driver, plan, simulated, with_header};
use crate::tables::finished;

/// What a server answers to every request.
type Reply = Arc<Mutex<Vec<u8>>>;

/// Returns the server's address. Both clients send each request in one piece.
fn serve(reply: Vec<u8>) -> (String, Reply) {
    let (listener, reply) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(Mutex::new(reply)));
    let (address, shared) = (listener.local_addr().unwrap().to_string(), reply.clone());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let reply = shared.clone();
            std::thread::spawn(move || {
                while let Ok(1..) = stream.read(&mut [0; 4096]) {
                    _ = stream.write_all(&reply.lock());
                }
            });
        }
    });
    (address, reply)
}

/// A metastore's reply, in Thrift, with an ORC table that has these columns and one partition column `p`.
fn table(columns: &[(&str, &str)], partition_type: &str) -> Vec<u8> {
    const STRING: u8 = 11;
    const STRUCT: u8 = 12;
    const LIST: u8 = 15;
    let count = |len: usize| (len as u32).to_be_bytes();
    let text = |field, text: &str| [&[STRING, 0, field][..], &count(text.len()), text.as_bytes()].concat();
    let child = |field, members: &[Vec<u8>]| [&[STRUCT, 0, field][..], &members.concat(), &[0]].concat();
    let list = |field, columns: &[(&str, &str)]| {
        let items = columns.iter().flat_map(|(name, kind)| [text(1, name), text(2, kind), vec![0]].concat());
        [LIST, 0, field, STRUCT].into_iter().chain(count(columns.len())).chain(items).collect::<Vec<_>>()
    };
    let storage = child(7, &[list(1, columns), text(3, "OrcInputFormat")]);
    let result = child(0, &[child(1, &[storage, list(8, &[("p", partition_type)])])]);
    // The version, an empty name and the call's number come first.
    [&[0x80, 1, 0, 2][..], &[0; 8], &result, &[0]].concat()
}

fn hive_sink(partition_type: &str) -> (Driver, SimDisk, Reply) {
    let (address, reply) = serve(table(&[("a", "int")], partition_type));
    let (sink, disk) = simulated(&[
        ("hdfs.fileType", "ORC"),
        ("hdfs.path", "/out/p=%{p}"),
        ("format", "json"),
        ("hive.table", "t"),
        ("hive.metastore", &format!("thrift://{address}")),
    ]);
    (sink, disk, reply)
}

#[test]
fn an_altered_table_is_noticed_without_events_and_rolls_the_files() -> Result<()> {
    let (mut sink, disk, reply) = hive_sink("string");
    let event = with_header("p", &[("x", r#"{"a":1,"b":2}"#)]);
    sink.write(&event)?;
    sink.checkpoint(false)?;
    *reply.lock() = table(&[("b", "string"), ("a", "bigint")], "string");
    sink.idle(60_000)?;
    // The sink must know by now, since it does not wait for the metastore when events come.
    *reply.lock() = b"not Thrift".to_vec();
    sink.write(&event)?;
    sink.checkpoint(true)?;
    assert_eq!(finished(&disk), [[r#"{"a":1}"#], [r#"{"b":"2","a":1}"#]]);
    Ok(())
}

#[test]
fn a_partition_value_of_another_type_is_a_dead_letter() -> Result<()> {
    for (kind, good, bad) in [
        ("tinyint", "07", "300"),
        ("bigint", "-5", "x"),
        ("date", "2026-02-28", "2026-02-30"),
        ("boolean", "TRUE", "x"),
        ("double", "1.5", "1,5"),
        ("decimal(5,2)", "1.5", "NaN"),
    ] {
        let (mut sink, disk, _) = hive_sink(kind);
        sink.write(&with_header("p", &[(good, r#"{"a":1}"#), (bad, r#"{"a":2}"#), ("", r#"{"a":3}"#)]))?;
        sink.checkpoint(true)?;
        assert_eq!(finished(&disk), [[r#"{"a":1}"#], [r#"{"a":3}"#]], "{kind}");
        let [(_, reason)] = &sink.recorder.rejected[..] else { panic!("{kind}") };
        assert!(reason.contains(&format!("column p does not hold a value of the type {kind}")), "{reason}");
    }
    Ok(())
}

#[test]
fn events_wait_for_a_registry_that_is_down() -> Result<()> {
    let http = |status: u16, body: &str| {
        format!("HTTP/1.1 {status} X\r\nContent-Length: {}\r\n\r\n{body}", body.len()).into_bytes()
    };
    let (address, reply) = serve(Vec::new());
    let url = format!("http://{address}");
    let keys = [("hdfs.fileType", "Parquet"), ("format", "avro"), ("schemaRegistry.url", &url)];
    let (mut sink, disk) = simulated(&keys);
    // The first schema gives the first columns, and the second adds one.
    for (id, name) in [(1, "a"), (2, "b")] {
        let event = Batch::of([[0, 0, 0, 0, id, 14]]);
        *reply.lock() = http(503, "{}");
        sink.write(&event)?;
        sink.checkpoint(false).unwrap_err();
        let schema = format!(r#"{{"type":"record","name":"R","fields":[{{"name":"{name}","type":"int"}}]}}"#);
        *reply.lock() = http(200, &format!(r#"{{"schema":{schema:?}}}"#));
        // A new plan does not remember the outage.
        sink.plan = plan(&disk, &keys);
        sink.write(&event)?;
        sink.checkpoint(true)?;
    }
    assert_eq!(finished(&disk), [[r#"{"a":7}"#], [r#"{"a":null,"b":7}"#]]);
    assert!(sink.recorder.rejected.is_empty());
    Ok(())
}
