//! When the client keeps a connection, and when it sends a request again.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::thread::JoinHandle;

use tailrace_core::RealHost;
use tailrace_core::settings::Settings;
use tailrace_http_client::{Client, Cluster, HeaderMap, Method, Request};

const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi";
const BAD: &str = "HTTP/1.1 400 Bad\r\nContent-Length: 0\r\n\r\n";
const CUT_SHORT: &str = "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhi";
const SILENCE: &str = "";

/// A client whose server gives each list of answers over one connection, which it then closes. The server returns
/// the bodies that came over each connection.
fn scripted(connections: &'static [&[&str]]) -> (Client, JoinHandle<Vec<String>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut settings = Settings::of([("url", listener.local_addr().unwrap().to_string())]);
    let serve = move |answers: &&[&str]| {
        let mut socket = BufReader::new(listener.accept().unwrap().0);
        let mut bodies = String::new();
        for answer in *answers {
            (&mut socket).lines().map(Result::unwrap).find(String::is_empty).unwrap();
            (&mut socket).take(1).read_to_string(&mut bodies).unwrap();
            socket.get_mut().write_all(answer.as_bytes()).unwrap();
        }
        bodies
    };
    let server = std::thread::spawn(move || connections.iter().map(serve).collect());
    (Cluster::declare(&mut settings, &[], 80).open(&RealHost::default()).unwrap(), server)
}

fn post(letter: char) -> Request {
    let body = letter.to_string().into();
    Request { method: Method::POST, target: "/".into(), headers: HeaderMap::new(), body }
}

#[test]
fn a_connection_outlasts_a_refusal() {
    let (mut client, server) = scripted(&[&[BAD, OK]]);
    assert_eq!(client.send(&post('a')).unwrap().status(), 400);
    assert_eq!(client.send(&post('b')).unwrap().body(), "hi");
    assert_eq!(server.join().unwrap(), ["ab"]);
}

#[test]
fn only_a_request_on_a_kept_connection_is_sent_again() {
    let (mut client, server) = scripted(&[&[OK, SILENCE], &[SILENCE], &[OK]]);
    client.send(&post('a')).unwrap();
    assert!(client.send(&post('b')).unwrap_err().is_retryable());
    client.send(&post('c')).unwrap();
    assert_eq!(server.join().unwrap(), ["ab", "b", "c"]);
}

#[test]
fn a_status_stands_without_its_body_unless_the_body_is_wanted() {
    let (mut client, server) = scripted(&[&[CUT_SHORT], &[CUT_SHORT]]);
    assert_eq!(client.send_for_status(&post('a')).unwrap(), 200);
    client.send(&post('b')).unwrap_err();
    assert_eq!(server.join().unwrap(), ["a", "b"]);
}
