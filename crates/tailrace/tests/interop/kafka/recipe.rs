//! The recipe for Kafka with Avro, with a real broker and a stand-in for the schema registry.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};

use serde_json::{Value, json};
use tailrace_formats::avro::{put_bytes, put_long};
use tailrace_testkit::kafka::Kafka;
use tailrace_testkit::recipes::Recipe;
use tailrace_testkit::{Agent, Result};

const SCHEMA_ID: u8 = 7;

/// Serves one schema, and returns the port.
fn registry(schema: String) -> Result<u16> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let port = listener.local_addr()?.port();
    let answer = move |mut client: TcpStream| -> io::Result<()> {
        let head: Vec<_> =
            BufReader::new(&client).lines().map_while(Result::ok).take_while(|it| !it.is_empty()).collect();
        let is_known =
            head.first().is_some_and(|line| line.starts_with(&format!("GET /schemas/ids/{SCHEMA_ID}")));
        let (status, body) =
            if is_known { (200, json!({ "schema": schema })) } else { (404, json!({ "error_code": 40403 })) };
        write!(client, "HTTP/1.1 {status} -\r\nconnection: close\r\n\r\n{body}")
    };
    std::thread::spawn(move || listener.incoming().try_for_each(|client| answer(client?)));
    Ok(port)
}

#[test]
fn the_recipe_for_avro_gives_typed_rows() -> Result<()> {
    let (Recipe { example, config }, kafka) = (Recipe::named("Kafka with Avro")?, Kafka::shared()?);
    let config = config.replace("kafka.example.com:9092", &kafka.servers);
    let config = config.replace("registry.example.com:8081", &format!("127.0.0.1:{}", registry(example)?));
    assert!(!config.contains("example.com"), "{config}");
    let agent = Agent::new(config)?;
    kafka.create("payments", 1)?;
    for (id, customer) in [(1, "Åse"), (2, "Bo")] {
        let mut value = vec![0, 0, 0, 0, SCHEMA_ID];
        put_long(&mut value, id);
        put_long(&mut value, 1_769_903_940_000 + id);
        put_bytes(&mut value, customer.as_bytes());
        let hex: String = value.iter().map(|byte| format!("{byte:02x}")).collect();
        kafka.ask(&["produce-hex", "payments", &hex])?;
    }
    let report = agent.output("check")?;
    assert!(report.contains("exactly-once") && report.contains("0 warnings"), "{report}");
    agent.run_until_idle()?;
    let rows = agent.output("iceberg head --format json")?;
    let expected = [
        json!({ "id": 2, "paid_at": "2026-01-31 23:59:00.002+00:00", "customer": "Bo" }),
        json!({ "id": 1, "paid_at": "2026-01-31 23:59:00.001+00:00", "customer": "Åse" }),
    ];
    assert_eq!(rows.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?, expected);
    Ok(())
}
