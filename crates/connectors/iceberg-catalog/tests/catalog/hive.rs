//! What the Hive client does that needs no real metastore.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::thread::JoinHandle;

use tailrace_core::settings::{Environment, Settings};
use tailrace_iceberg_catalog::{CatalogConfig, CommitError, TableError, table_ident};

use crate::{create, declare, set};

/// The URI of a metastore that answers every call with a plain Hive table. It returns what it was sent.
fn with_a_plain_table() -> (String, JoinHandle<String>) {
    const REPLY: &[u8] = b"\x80\x01\0\x02\0\0\0\0\0\0\0\0\x0c\0\0\x0c\0\x01\x0b\0\x01\0\0\0\x01t\0\0\0";
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let uri = format!("thrift://{}", listener.local_addr().unwrap());
    let serve = move || {
        let (mut client, mut call, mut calls) = (listener.accept().unwrap().0, [0; 4096], String::new());
        while let Ok(len @ 1..) = client.read(&mut call) {
            calls += &String::from_utf8_lossy(&call[..len]);
            client.write_all(REPLY).unwrap();
        }
        calls
    };
    (uri, std::thread::spawn(serve))
}

#[test]
fn a_table_that_is_not_icebergs_is_unusable() {
    let (uri, _) = with_a_plain_table();
    let error = declare(&[("uri", &uri)]).0.open().unwrap().load(&table_ident("db.t").unwrap()).unwrap_err();
    assert!(matches!(error, TableError::Unusable(_)) && error.to_string().contains("not an Iceberg table"));
}

#[test]
fn a_connection_begins_with_the_user_who_writes_the_files() {
    let (uri, server) = with_a_plain_table();
    let catalog = declare(&[("uri", &uri), ("hdfs.proxyUser", "ingest")]).0.open().unwrap();
    for _ in 0..2 {
        catalog.load(&table_ident("db.t").unwrap()).unwrap_err();
    }
    drop(catalog);
    let calls = server.join().unwrap();
    let first = calls.split("get_table_req").next().unwrap();
    assert!(first.contains("set_ugi") && first.contains("ingest"), "{calls:?}");
}

#[test]
fn a_table_whose_other_writers_take_no_lock_is_refused() {
    let (dir, listener) = (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let uri = format!("thrift://{}", listener.local_addr().unwrap());
    let (local, hive) =
        (CatalogConfig::local(dir.path()).open().unwrap(), declare(&[("uri", &uri)]).0.open().unwrap());
    let locking =
        local.commit(&create(&*local, "db.t"), vec![], set("engine.hive.lock-enabled", "TRUE")).unwrap();
    let free = local.commit(&locking, vec![], set("engine.hive.lock-enabled", false)).unwrap();
    assert_eq!([hive.check(&locking), local.check(&free)], [Ok(()), Ok(())]);

    let error = hive.check(&free).unwrap_err();
    assert!(!error.is_retryable() && error.to_string().contains("engine.hive.lock-enabled"), "{error}");
    assert_eq!(hive.commit(&free, vec![], set("a", 1)).unwrap_err(), CommitError::Failed(error));
}

#[test]
fn a_table_that_does_not_say_is_refused_if_hadoops_xml_turns_the_lock_off() {
    let (dir, listener) = (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let property = "<name>iceberg.engine.hive.lock-enabled</name><value>false</value>";
    let xml = format!("<configuration><property>{property}</property></configuration>");
    std::fs::write(dir.path().join("core-site.xml"), xml).unwrap();
    let environment = Environment { class_path: vec![dir.path().into()], ..Environment::default() }.into();
    let uri = format!("thrift://{}", listener.local_addr().unwrap());
    let hive = CatalogConfig::declare(&mut Settings { environment, ..Settings::of([("uri", &*uri)]) })
        .open()
        .unwrap();
    let local = CatalogConfig::local(dir.path()).open().unwrap();
    let silent = create(&*local, "db.t");
    assert!(
        hive.check(&silent).unwrap_err().to_string().contains("Hadoop's iceberg.engine.hive.lock-enabled")
    );
    assert_eq!(
        hive.check(&local.commit(&silent, vec![], set("engine.hive.lock-enabled", true)).unwrap()),
        Ok(())
    );
}
