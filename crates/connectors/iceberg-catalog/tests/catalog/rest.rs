//! What the REST client makes of answers that a real server cannot be made to give.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::thread::JoinHandle;

use tailrace_iceberg_catalog::{Catalog, CatalogConfig, CommitError, TableError};

use crate::{create, declare, set};

const CONFIG: (u16, &str) = (200, r#"{"defaults":{"prefix":"a%2Fb"}}"#);

/// A catalog whose server gives these answers and then ends, returning each request's first line.
/// The status 0 closes the connection without a word.
fn scripted(answers: Vec<(u16, &'static str)>) -> (Arc<dyn Catalog>, JoinHandle<Vec<String>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let uri = format!("http://{}/api/", listener.local_addr().unwrap());
    let answer = move |(status, body): (u16, &str)| {
        let mut socket = BufReader::new(listener.accept().unwrap().0);
        let head: Vec<_> =
            (&mut socket).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        socket.read_exact(&mut vec![0; length.unwrap_or(0)]).unwrap();
        if status != 0 {
            let reply = format!(
                "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
                body.len()
            );
            socket.get_mut().write_all(reply.as_bytes()).unwrap();
        }
        assert!(head.contains(&"polaris-realm: east".to_owned()), "{head:?}");
        head[0].clone()
    };
    let server = std::thread::spawn(move || [CONFIG].into_iter().chain(answers).map(answer).collect());
    let keys = [("uri", &*uri), ("warehouse", "my lake"), ("headers.Polaris-Realm", "east")];
    (declare(&keys).0.open().unwrap(), server)
}

#[test]
fn only_a_refusal_proves_that_a_commit_was_not_applied() {
    let dir = tempfile::tempdir().unwrap();
    let table = create(&*CatalogConfig::local(dir.path()).open().unwrap(), "a.b.c+d");
    let statuses = [409, 404, 400, 401, 429, 307, 0, 200, 408, 500, 502, 503, 504];
    let (catalog, server) = scripted(statuses.map(|status| (status, "{}")).into());
    let outcome = || match catalog.commit(&table, vec![], set("a", 1)).unwrap_err() {
        CommitError::Conflict(_) => 'C',
        CommitError::Failed(_) => 'F',
        CommitError::Unknown(_) => 'U',
    };
    assert_eq!(statuses.iter().map(|_| outcome()).collect::<String>(), "CCFFFFUUUUUUU");
    let requests = server.join().unwrap();
    assert_eq!(requests[0], "GET /api/v1/config?warehouse=my+lake HTTP/1.1");
    assert_eq!(requests[1], "POST /api/v1/a%2Fb/namespaces/a%1Fb/tables/c%2Bd HTTP/1.1");
    assert_eq!(outcome(), 'F', "nothing was sent to a server that is down");
}

/// The sink has no S3 keys and the endpoint is no URL, so nothing is sent either way.
#[test]
fn a_tables_files_are_looked_for_at_the_s3_endpoint_that_the_server_names() {
    let dir = tempfile::tempdir().unwrap();
    let table = create(&*CatalogConfig::local(dir.path()).open().unwrap(), "db.t");
    let metadata = String::from_utf8(table.files.read(&table.metadata_location).unwrap().into()).unwrap();
    for (config, cause) in
        [("null", "there are no keys"), (r#"{"s3.endpoint":"no URL"}"#, "S3 endpoint must")]
    {
        let reply = format!(r#"{{"metadata-location":"s3://b/m","metadata":{metadata},"config":{config}}}"#);
        let (catalog, _) = scripted(vec![(200, reply.leak())]);
        let files = catalog.load(&table.ident).unwrap().unwrap().files;
        let error = files.size("s3://b/data").unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_proxy_cannot_make_a_table_look_dropped() {
    let (catalog, _) =
        scripted(vec![(404, "<html>"), (404, r#"{"error":{"message":"none"}}"#), (404, "<html>")]);
    let ident = tailrace_iceberg_catalog::table_ident("db.t").unwrap();
    assert!(catalog.load(&ident).is_err());
    assert!(catalog.load(&ident).unwrap().is_none());
    assert!(catalog.list().is_err());
}

#[test]
fn a_listing_follows_its_pages() {
    let (catalog, server) = scripted(vec![
        (200, r#"{"namespaces":[["db"]]}"#),
        (200, r#"{"identifiers":[{"namespace":["db"],"name":"b"}],"next-page-token":"2"}"#),
        (200, r#"{"identifiers":[{"namespace":["db"],"name":"a"}],"next-page-token":null}"#),
        (200, r#"{"namespaces":[["db"]]}"#),
    ]);
    assert_eq!(catalog.list().unwrap().iter().map(ToString::to_string).collect::<Vec<_>>(), ["db.a", "db.b"]);
    assert!(server.join().unwrap()[3].contains("tables?pageToken=2"));
}

#[test]
fn a_refusal_is_one_tables_fault_only_while_the_server_takes_our_login() {
    const DENIED: (u16, &str) = (403, r#"{"error":{"message":"no"}}"#);
    const OF_VERSION_9: (u16, &str) = (200, r#"{"metadata-location":"m","metadata":{"format-version":9}}"#);
    let dir = tempfile::tempdir().unwrap();
    let table = create(&*CatalogConfig::local(dir.path()).open().unwrap(), "db.t");
    for (answers, is_unusable) in [
        (vec![DENIED, CONFIG], true),
        (vec![OF_VERSION_9], true),
        (vec![DENIED, DENIED], false),
        (vec![(403, "<html>")], false),
        (vec![(200, "<html>")], false),
        (vec![(503, DENIED.1)], false),
    ] {
        let error = scripted(answers).0.load(&table.ident).unwrap_err();
        assert_eq!(matches!(error, TableError::Unusable(_)), is_unusable, "{error}");
    }
    assert!(matches!(scripted(vec![DENIED, CONFIG]).0.probe(&table), Err(TableError::Unusable(_))));
    assert_eq!(scripted(vec![(400, DENIED.1)]).0.probe(&table), Ok(()));
}
