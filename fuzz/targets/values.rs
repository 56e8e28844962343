//! Small languages within settings: addresses, URLs, names, commands, logins, key stores and Hadoop's XML.
#![no_main]

#[path = "../../crates/shared/net/src/tls/ec.rs"]
mod ec;
#[path = "../../crates/shared/storage/src/hadoop.rs"]
mod hadoop;
#[path = "../../crates/connectors/kafka/src/client/jaas.rs"]
mod jaas;
#[path = "../../crates/engine/config/src/filters/jceks.rs"]
mod jceks;
#[path = "../../crates/tailrace/src/launcher.rs"]
mod launcher;
#[path = "../../crates/shared/storage/src/location.rs"]
mod location;
#[path = "../../crates/connectors/file-sources/src/exec/words.rs"]
mod words;

/// What `location` says of a bucket in a build without S3.
mod s3 {
    pub const NOT_BUILT: &str = "";
}

use std::time::Duration;

use hadoop::HadoopConfig;
use location::Location;
use tailrace_config::Purpose;
use tailrace_core::settings::{Environment, parse_duration};
use tailrace_fuzz::{Input, file};
use tailrace_http_client::Endpoint;
use tailrace_net::{Address, DatabaseUrl};

tailrace_fuzz::checks! {
    addresses: [
        "[::1]:4141",
        "jdbc:postgresql://u:p%40@a:5432,[::1]/db?ssl&x=a+b",
        "https://user@host:9200/path?q",
        "hdfs://name:8020/logs",
        "s3a://bucket/logs",
        "15m",
    ],
    shell_words: [r#"tail -F ~/a\ b 'c"d' "e'f" g=h"#],
    login: ["// c\nKafkaClient { /* d */ a.PlainLoginModule required username=\"u\\\"\" password='p'; };"],
    key_store: [key_store_seed()],
    elliptic_key: [&b"\x30\x17\x02\x01\0\x30\x09\x06\x07\x2a\x86\x48\xce\x3d\x02\x01\x04\x07\x30\x05\x02\x01\x01\x04\0"[..]],
    hadoop_xml: [concat!(
        r#"<?xml version="1.0" encoding="GBK"?><configuration><property name="h" value="${env.H:-a}"/>"#,
        "<property><name>fs.default.name</name><value>hdfs://${h}</value><final>true</final></property></configuration>"
    )],
    environment_script: ["# c\nA='a b'\nexport JAVA_OPTS=\"-Xmx1g -Dk=${B:-b}$A\" # d\nif x; then\nA=1\nfi\nexport A"],
}

/// What is shown of an address reads back as that address.
fn addresses(input: Input) {
    let text = input.text();
    if let Ok(address) = Address::parse(&text, input.pick(&[None, Some(80)])) {
        assert_eq!(Address::parse(&address.to_string(), None), Ok(address));
    }
    if let Some(endpoint) = Endpoint::parse(&text) {
        let shown = endpoint.to_string();
        assert!(!shown.contains('@'));
        assert!(Endpoint::parse(&shown).is_none_or(|again| again.address == endpoint.address));
    }
    if let Ok(url) = DatabaseUrl::parse(&text) {
        assert!(!url.hosts.is_empty() && url.address(1).contains(&url.database));
    }
    if let Ok(location) = Location::parse(&text, &HadoopConfig::default()) {
        let folder = format!("{}/", location.file_system);
        assert_eq!(
            Location::parse(&folder, &HadoopConfig::default()).unwrap().file_system,
            location.file_system
        );
    }
    _ = parse_duration(&text, Duration::from_secs(1));
}

/// Words that are quoted again are the same words.
fn shell_words(input: Input) {
    let Some(words) = input.accepted(words::of_shell_command(&input.text(), Some("/home"))) else { return };
    let quoted: Vec<_> = words.iter().map(|word| format!("'{}'", word.replace('\'', r"'\''"))).collect();
    assert_eq!(words::of_shell_command(&quoted.join(" "), None), Some(words));
}

fn login(input: Input) {
    input.accepted(jaas::parse(&input.text(), input.pick(&[Some("KafkaClient"), None])));
}

/// A store with a certificate, and the secret `a` as an object with two byte arrays.
fn key_store_seed() -> Vec<u8> {
    let entry = |tag: u8, alias: u8| [&[0, 0, 0, tag, 0, 1, alias][..], &[0; 8]].concat();
    let class = [
        &b"\xac\xed\0\x05\x73\x72\0\x01C"[..],
        &[0; 9],
        b"\0\x02[\0\x01p\x74\0\x02[B[\0\x01c\x71\0\0\0\0\x78\x70",
    ];
    let arrays = b"\x75\x70\0\0\0\x0f\x30\x0d\x04\x08saltsalt\x02\x01\x02\x75\x70\0\0\0\x08a secret";
    let start = b"\xce\xce\xce\xce\0\0\0\x02\0\0\0\x02";
    [&start[..], &entry(2, b'c'), b"\0\x01X\0\0\0\x01x", &entry(3, b'a'), &class.concat(), arrays].concat()
}

fn key_store(input: Input) {
    // A store may ask for millions of rounds of hashing, which are slow on purpose.
    let is_slow = |bytes: &[u8]| matches!(bytes, [4, 8, _, _, _, _, _, _, _, _, 2, 2..=4]);
    if !input.bytes.windows(12).any(is_slow) {
        // The seed's secret is not really sealed, so it is read as far as its password.
        input.accepted(jceks::secret(input.bytes, "a", "none").err().filter(|why| why.contains("password")));
    }
}

/// A key that has been given its public point needs no other.
fn elliptic_key(input: Input) {
    const PUBLIC_KEY: &[u8] = b"\x30\x06\x30\0\x03\x02\0\x04";
    if let Some(key) = input.accepted(ec::with_public_point(input.bytes, PUBLIC_KEY)) {
        assert_eq!(ec::with_public_point(&key, PUBLIC_KEY), None);
    }
}

fn hadoop_xml(input: Input) {
    // An include would read whichever file the input names.
    if String::from_utf8_lossy(&tailrace_java::to_utf8_lines(input.bytes)).contains("href") {
        return;
    }
    let class_path = vec![file("core-site.xml", input.bytes).with_file_name("")];
    if let Some(config) =
        input.accepted(HadoopConfig::load(&Environment { class_path, ..Environment::default() }))
    {
        _ = Location::parse("/logs", &config);
    }
}

/// For `check` the script is only read, and never run.
fn environment_script(input: Input) {
    // Each `A=$A$A` doubles a value, as it does in a shell.
    if input.bytes.iter().filter(|byte| **byte == b'$').count() > 16 {
        return;
    }
    input.accepted(launcher::environment(
        file("flume-env.sh", input.bytes).parent(),
        None,
        &[],
        Purpose::Check,
    ));
}
