//! Flume's own calls, and the keys.

use std::sync::Arc;

use tailrace_avro_thrift::{AVRO_SINK, AVRO_SOURCE, Client, THRIFT_SINK, THRIFT_SOURCE};
use tailrace_core::settings::Settings;
use tailrace_core::sink::{Checkpoint, Intent};
use tailrace_core::testing::{MemoryRecorder, configure};
use tailrace_core::{Batch, Count, Result};

use crate::collector::Collector;

/// Sends one event with Flume's `appendBatch`.
pub fn append(collector: &Collector, keys: &[(&str, &str)], body: &[u8]) -> Result<()> {
    let address = format!("127.0.0.1:{}", collector.port);
    let mut settings = Settings::of([&[("hosts", "h"), ("hosts.h", &address)], keys].concat());
    Client::configure(&mut settings).send(&Batch::of([body]))
}

#[test]
fn small_writes_are_gathered_into_calls_of_the_batch_size() {
    for protocol in ["compact", "binary"] {
        let collector = Collector::start(&THRIFT_SOURCE, &[]);
        let mut sink = collector.sink(&THRIFT_SINK, &[("protocol", protocol), ("batch-size", "3")]).unwrap();
        let mut recorder = MemoryRecorder::default();
        (0..4).for_each(|_| sink.write(&Batch::of(["a", "b"]), &mut recorder).unwrap());
        sink.prepare(&Checkpoint::default(), false, &mut recorder).unwrap();
        assert_eq!(collector.stored.lock().batches.iter().map(Batch::len).collect::<Vec<_>>(), [3, 3, 2]);
    }
}

#[test]
fn a_sink_follows_the_keys_of_flumes_client() {
    for (source, kind, hosts) in [
        (&AVRO_SOURCE, "DEFAULT", "a b"),
        (&AVRO_SOURCE, "default_failover", "a"),
        (&THRIFT_SOURCE, "thrift", "a"),
    ] {
        let (unused, collector) = (Collector::start(source, &[]), Collector::start(source, &[]));
        let address = format!("127.0.0.1:{}", collector.port);
        let keys = [
            ("client.type", kind),
            ("hosts", hosts),
            ("hosts.a", &address),
            ("reset-connection-interval", "-1"),
        ];
        let (mut sink, mut recorder) = (unused.sink(&AVRO_SINK, &keys).unwrap(), MemoryRecorder::default());
        let body = "x".repeat(300_000);
        sink.write(&Batch::of([&body]), &mut recorder).unwrap();
        let prepared = sink.prepare(&Checkpoint::default(), false, &mut recorder).unwrap();
        sink.commit(&Intent { prepared, ..Intent::default() }).unwrap();
        assert!(collector.bodies() == [body], "{kind}");
    }
    for (key, message) in
        [(("hosts", "h1 h2"), "a sink sends to one"), (("hosts", "h2"), "hosts.h2 is required")]
    {
        let keys = [("hostname", "127.0.0.1"), ("port", "1"), ("client.type", "default_loadbalance"), key];
        let error = configure(&AVRO_SINK, &keys).err().unwrap();
        assert!(error.to_string().contains(message), "{error}");
    }
}

#[test]
fn a_full_channel_fails_the_call() {
    for (source, kind) in [(&AVRO_SOURCE, "default"), (&THRIFT_SOURCE, "thrift")] {
        let collector = Collector::start(source, &[]);
        collector.stored.lock().capacity = Some(0);
        let error = append(&collector, &[("client.type", kind)], b"a").unwrap_err();
        assert!(error.to_string().contains("its channel is full"), "{error}");
    }
}

#[test]
fn rules_decide_who_may_connect() {
    for (rules, is_admitted) in [("allow:name:localhost,deny:ip:*", true), ("deny:ip:127.*", false)] {
        let collector = Collector::start(&AVRO_SOURCE, &[("ipFilter", "true"), ("ipFilterRules", rules)]);
        assert_eq!(append(&collector, &[], b"a").is_ok(), is_admitted, "{rules}");
        assert_eq!(collector.tally.get(Count::figure("refused_connections")), u64::from(!is_admitted));
    }
}

#[test]
fn an_old_connection_is_reset() {
    let collector = Collector::start(&AVRO_SOURCE, &[("maxConnections", "1")]);
    let port = collector.port.to_string();
    let plan = configure(
        &AVRO_SINK,
        &[("hostname", "127.0.0.1"), ("port", &port), ("reset-connection-interval", "60")],
    );
    let mut sink =
        (plan.unwrap().open)(tailrace_core::testing::sink_context(Arc::clone(&collector.host) as _)).unwrap();
    collector.host.advance(std::time::Duration::from_secs(60));
    // The second connection shows in being one too many.
    sink.write(&Batch::of(["a"]), &mut MemoryRecorder::default()).unwrap_err();
    assert_eq!(collector.tally.get(Count::figure("refused_connections")), 1);
}

#[test]
fn a_protection_that_cannot_be_given_is_an_error() {
    let cases: [(_, &[_], _); 7] = [
        (&THRIFT_SOURCE, &[("kerberos", "true")], "kerberos = true is not supported"),
        (&AVRO_SOURCE, &[("ssl", "yes")], "true or false"),
        (&AVRO_SOURCE, &[("ssl", "true")], "no keystore"),
        (&AVRO_SOURCE, &[("needClientAuth", "true")], "needs ssl = true"),
        (&AVRO_SOURCE, &[("ipFilter", "true")], "ipFilterRules is required"),
        (&AVRO_SOURCE, &[("ssl", "true"), ("include-protocols", "TLSv1 TLSv1.1")], "no TLS version"),
        (
            &AVRO_SOURCE,
            &[("ssl", "true"), ("include-cipher-suites", "TLS_RSA_WITH_AES_128_CBC_SHA")],
            "no supported suite",
        ),
    ];
    for (source, keys, message) in cases {
        let error =
            configure(source, &[&[("bind", "127.0.0.1"), ("port", "1")], keys].concat()).err().unwrap();
        assert!(error.to_string().contains(message), "{error}");
    }
}
