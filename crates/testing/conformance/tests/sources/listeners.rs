//! The real listeners on loopback, each with a small client.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::ops::Range;

use tailrace_conformance::Result;
use tailrace_conformance::source::{Subject, check};
use tailrace_core::Batch;
use tailrace_core::plan::{Input, SourcePlan};
use tailrace_core::settings::Settings;

use crate::real_source;

type Client = fn(u16, Range<u64>) -> Result;

struct Listener {
    plan: SourcePlan,
    port: u16,
    client: Client,
}

impl Listener {
    fn new(name: &str, keys: &[(&str, &str)], client: Client) -> Result<Self> {
        let port = tailrace_testkit::free_port()?;
        let plan =
            real_source(name, &[&[("bind", "127.0.0.1"), ("port", &port.to_string())], keys].concat())?;
        Ok(Self { plan, port, client })
    }
}

impl Subject for Listener {
    fn plan(&mut self) -> Result<SourcePlan> {
        Ok(self.plan.clone())
    }

    fn feed(&self, numbers: Range<u64>) -> Result {
        (self.client)(self.port, numbers)
    }
}

fn send(port: u16, bytes: impl AsRef<[u8]>) -> Result<BufReader<TcpStream>> {
    let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    socket.write_all(bytes.as_ref())?;
    Ok(BufReader::new(socket))
}

fn send_lines(port: u16, numbers: Range<u64>) -> Result<BufReader<TcpStream>> {
    send(port, numbers.map(|number| format!("{number}\n")).collect::<String>())
}

fn expect_line(replies: &mut impl BufRead, expected: &str) -> Result {
    let mut line = String::new();
    replies.read_line(&mut line)?;
    if line.trim_end() == expected { Ok(()) } else { Err(line.into()) }
}

fn call(kind: &str, port: u16, numbers: Range<u64>) -> Result {
    let address = format!("127.0.0.1:{port}");
    let mut settings = Settings::of([("client.type", kind), ("hosts", "h"), ("hosts.h", &address)]);
    let batch = Batch::of(numbers.map(|number| number.to_string()));
    Ok(tailrace_avro_thrift::Client::configure(&mut settings).send(&batch)?)
}

#[test]
fn avro_conforms() -> Result {
    check(&mut Listener::new("avro", &[], |port, numbers| call("default", port, numbers))?)
}

#[test]
fn thrift_conforms() -> Result {
    check(&mut Listener::new("thrift", &[], |port, numbers| call("thrift", port, numbers))?)
}

#[test]
fn http_conforms() -> Result {
    check(&mut Listener::new("http", &[], |port, numbers| {
        let events: Vec<_> =
            numbers.map(|number| format!(r#"{{"headers":{{}},"body":"{number}"}}"#)).collect();
        let body = format!("[{}]", events.join(","));
        let request =
            format!("POST / HTTP/1.1\r\nHost: test\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        expect_line(&mut send(port, request)?, "HTTP/1.1 200 OK")
    })?)
}

#[test]
fn beats_conforms() -> Result {
    check(&mut Listener::new("beats", &[("body", "message")], |port, numbers| {
        let count = (numbers.clone().count() as u32).to_be_bytes();
        let mut window = [&b"2W"[..], &count].concat();
        for (number, sequence) in numbers.zip(1u32..) {
            let json = format!(r#"{{"message":"{number}"}}"#);
            let length = (json.len() as u32).to_be_bytes();
            window.extend([&b"2J"[..], &sequence.to_be_bytes(), &length, json.as_bytes()].concat());
        }
        let mut replies = send(port, window)?;
        // A reply with a lower number is a heartbeat.
        let mut reply = [0; 6];
        while reply[2..] != count {
            replies.read_exact(&mut reply)?;
        }
        Ok(())
    })?)
}

#[test]
fn netcat_conforms_for_a_client_that_reads_the_answers() -> Result {
    let mut netcat = Listener::new("netcat", &[], |port, mut numbers| {
        let mut replies = send_lines(port, numbers.clone())?;
        numbers.try_for_each(|_| expect_line(&mut replies, "OK"))
    })?;
    // Its plan promises less, because most of its clients never read an answer.
    netcat.plan.input = Input::Acknowledged;
    check(&mut netcat)
}

#[test]
fn netcat_conforms_without_answers() -> Result {
    let keys = [("ack-every-event", "false")];
    check(&mut Listener::new("netcat", &keys, |port, numbers| send_lines(port, numbers).map(drop))?)
}
