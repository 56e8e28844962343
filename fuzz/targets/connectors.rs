//! The small parsers of connectors whose libraries are too large to build here: table names, `partitionBy`, catalog
//! URIs, S3's endpoints, ZooKeeper's replies, and the members of Elasticsearch's documents.
#![no_main]

// The borrowed files import these crates, and get the stand-ins below.
extern crate self as iceberg;
extern crate self as tailrace_iceberg_catalog;
extern crate self as tailrace_net;
extern crate self as tailrace_postgres_client;
extern crate tailrace_net as net;
extern crate url as reqwest;

#[path = "../../crates/connectors/elasticsearch/src/document.rs"]
mod document;
#[path = "../../crates/shared/storage/src/hadoop.rs"]
mod hadoop;
#[path = "../../crates/connectors/elasticsearch/src/header_fields.rs"]
mod header_fields;
#[path = "../../crates/connectors/iceberg/src/name.rs"]
mod iceberg_name;
#[path = "../../crates/connectors/iceberg-catalog/src/place.rs"]
mod place;
#[path = "../../crates/connectors/jdbc/src/name.rs"]
mod sql_name;
#[path = "../../crates/connectors/iceberg/src/partition_by/term.rs"]
mod term;
#[path = "../../crates/connectors/kafka/src/reader/zookeeper.rs"]
mod zookeeper;

use std::cell::RefCell;
use std::fmt;
use std::io::{self, Cursor, Read};
use std::time::Duration;

use net::{Address, DatabaseUrl};
use place::Place;
use s3::s3_endpoint;
use serde_json::{Map, Value};
use spec::Transform;
use tailrace_core::Batch;
use tailrace_core::settings::Settings;
use tailrace_fuzz::Input;
use term::Term;

tailrace_fuzz::checks! {
    partition_by: ["Hours(ts),bucket(8, client) , truncate(path, 4), `a b`, void(\"c\")"],
    iceberg_table: ["logs.app_%{app}_%Y%m\nWeb-1", "logs.web\n"],
    sql_table: [r#"app.`a.b``c"`"#, r#""a""b""#],
    catalog_uri: [
        "jdbc:sqlite:file:/a b/catalog.db?mode=rw\nname",
        "sqlite:////a/catalog.db\n",
        "postgresql+psycopg2://u:p@a,b:1/db?sslmode=require\nn#",
        "jdbc:postgresql://%2Fvar%2Frun/a%40b\n",
        "https://host:8181/a%20b/\ns3://w",
        "thrift://a, thrift://[::1]:1\n",
    ],
    s3_endpoint: ["HTTP://[::1]:9000/\n\nlogs", "b.vpce-1.s3.eu-west-1.vpce.amazonaws.com\ncn-north-1\na.b"],
    zookeeper_replies: [zookeeper_seed()],
    document_members: [r#"{ "zone" : null , "\u0068ost":[1],"in":{"host":"\""} }"#],
}

mod spec {
    use std::fmt;

    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    pub enum Transform {
        Identity,
        Year,
        Month,
        Day,
        Hour,
        Void,
        Bucket(u32),
        Truncate(u32),
    }

    impl fmt::Display for Transform {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            write!(f, "{self:?}")
        }
    }
}

/// Terms that are written out again are the same terms, and their fields have names that Avro allows.
fn partition_by(input: Input) {
    let Some(terms) = input.accepted(Term::parse_list(&input.text())) else { return };
    for term in terms {
        let name = term.field_name(&term.column);
        assert!(name.starts_with(|c: char| !c.is_ascii_digit()));
        assert!(name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_'));
        let column = &term.column;
        let shown = match term.transform {
            Transform::Bucket(count) => format!("bucket({count}, `{column}`)"),
            Transform::Truncate(width) => format!("truncate({width}, `{column}`)"),
            plain => format!("{plain}(`{column}`)"),
        };
        assert_eq!(Term::parse_list(&shown), Ok(vec![term]));
    }
}

type TableIdent = String;

fn table_ident(text: &str) -> Result<TableIdent, String> {
    Ok(text.to_owned())
}

/// The first line is the `table` key, and the second is a header. Any table that it gives is known as one of its own.
fn iceberg_table(input: Input) {
    let [pattern, value] = input.lines();
    // `%[FQDN]` and its like would ask a name server.
    if pattern.contains('[') {
        return;
    }
    let mut settings = Settings::of([("table", pattern.as_str())]);
    let (mut table, mut name) = (iceberg_name::TableName::declare(&mut settings), String::new());
    let batch = Batch::of([""]).with_header("app", &value);
    let outcome = table.expand(batch.get(0).unwrap(), 1_767_225_600_000, &mut name);
    // The real `table_ident` refuses a name with a percent sign.
    if input.accepted(outcome).is_some() && !name.contains('%') {
        assert!(table.matches(&name), "{name}");
    }
}

fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// A name reads back as it is shown.
fn sql_table(input: Input) {
    if let Some(name) = input.accepted(sql_name::Name::parse(&input.text())) {
        assert_eq!(sql_name::Name::parse(&name.to_string()), Ok(name));
    }
}

/// A PostgreSQL database, as its address.
#[derive(Clone)]
struct Database(String);

impl Database {
    fn parse(url: &str) -> Result<Self, String> {
        Ok(Self(DatabaseUrl::parse(url)?.address(5432)))
    }
}

impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The first line is a URI and the second a name. The address that a channel stores leads to the same catalog.
fn catalog_uri(input: Input) {
    let [uri, name] = input.lines();
    let Some(place) = input.accepted(Place::parse(&uri)) else { return };
    let address = place.address(&name);
    assert!(!address.contains(|c: char| c == '#' || c.is_control()));
    let (again, name) = Place::from_address(&address).unwrap();
    assert_eq!(again.address(&name), address);
}

#[path = "../../crates/shared/storage/src/s3"]
mod s3 {
    mod profile;

    use std::collections::BTreeMap;

    use tailrace_core::settings::Environment;
    use tailrace_fuzz::Input;

    #[derive(Default)]
    struct S3Options {
        stated: BTreeMap<&'static str, String>,
        hints: (BTreeMap<&'static str, String>,),
        hadoop: crate::hadoop::HadoopConfig,
        environment: Environment,
    }

    struct Names {
        key: &'static str,
        hadoop: &'static [&'static str],
        variables: &'static [&'static str],
    }

    macro_rules! names {
        ($($name:ident)+) => {
            $(const $name: Names = Names { key: stringify!($name), hadoop: &[], variables: &[] };)+
        };
    }
    names!(ACCESS_KEY ENCRYPTION ENCRYPTION_KEY ENDPOINT PATH_STYLE REGION SECRET_KEY SESSION_TOKEN USE_ROLE);

    /// The lines are an endpoint, a region and a bucket. The server's URL holds no login, query or space.
    pub fn s3_endpoint(input: Input) {
        let [endpoint, region, bucket] = input.lines();
        let bucket = if bucket.contains('.') { "a.b" } else { "logs" };
        let stated = [(ENDPOINT.key, endpoint), (REGION.key, region)];
        let stated = stated.into_iter().filter(|(_, value)| !value.is_empty()).collect();
        let options = S3Options { stated, ..S3Options::default() };
        if let Some(profile) = input.accepted(profile::Profile::new(&options, bucket)) {
            let is_plain = |c: char| c.is_ascii_graphic() && !"@?#".contains(c);
            assert!(profile.endpoint.chars().chain(profile.region.chars()).all(is_plain));
        }
    }
}

mod client {
    pub const ANSWER: std::time::Duration = std::time::Duration::ZERO;
}

struct Partition {
    topic: &'static str,
    number: i32,
}

thread_local! {
    /// What the next [`BlockingStream`] will read.
    static REPLIES: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// Opens no socket.
struct BlockingStream(Cursor<Vec<u8>>);

impl BlockingStream {
    fn connect(_: &Address, _: Duration, _: Duration) -> io::Result<Self> {
        Ok(Self(Cursor::new(REPLIES.take())))
    }

    fn send(&mut self, _: &[u8]) -> io::Result<()> {
        Ok(())
    }
}

impl Read for BlockingStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

/// The answers to a login, and to requests for an offset, the brokers' ids and one broker.
fn zookeeper_seed() -> Vec<u8> {
    let sized = |bytes: &[u8]| [&(bytes.len() as u32).to_be_bytes(), bytes].concat();
    let reply = |body: &[u8]| sized(&[&[0; 16], body].concat());
    let ids = [&1_u32.to_be_bytes()[..], &sized(b"0")].concat();
    let broker = br#"{"endpoints":["IN://a:9092"],"listener_security_protocol_map":{"IN":"PLAINTEXT"}}"#;
    [sized(b""), reply(&sized(b"42")), reply(&ids), reply(&sized(broker))].concat()
}

fn zookeeper_replies(input: Input) {
    REPLIES.set(input.bytes.to_vec());
    if let Some(mut session) = input.accepted(zookeeper::ZooKeeper::connect("host/root")) {
        input.accepted(session.offset("group", &Partition { topic: "logs", number: 0 }).unwrap_or_default());
        input.accepted(session.brokers("PLAINTEXT"));
    }
}

/// A header replaces its field of a document, and every other field stays.
fn document_members(input: Input) {
    let Some(mut expected) = input.accepted(serde_json::from_slice::<Map<String, Value>>(input.bytes)) else {
        return;
    };
    let batch = Batch::of([input.bytes]).with_header("hostname", "web1");
    let (event, mut text) = (batch.get(0).unwrap(), Vec::new());
    if input.accepted(document::Format::Json.write(event, 0, &mut text)).is_none() {
        return;
    }
    expected.insert("host".into(), "web1".into());

    let fields =
        header_fields::HeaderFields::declare(&mut Settings::of([("headerColumns.host", "hostname")]));
    fields.fill(event, 0, &mut text).unwrap();
    assert_eq!(serde_json::from_slice::<Map<String, Value>>(&text).unwrap(), expected);
}
