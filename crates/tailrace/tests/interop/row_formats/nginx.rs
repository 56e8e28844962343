//! Access logs that nginx itself writes.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tailrace_testkit::{Process, Result, Scratch, free_port};

use super::{agent, rows};

/// As it stands in `nginx.conf`, and in `logFormat`.
const OWN_FORMAT: &str = "log_format own escape=json '$time_iso8601 $remote_addr:$server_port \"$remote_user\" ' \
    '$request_method \"$request_uri\" $status $body_bytes_sent ' 'rt=$request_time us=$upstream_status \"$http_user_agent\"';";

const REQUESTS: [&[u8]; 3] = [
    // The user is `Jo Doe`.
    b"GET /a/caf%C3%A9?q=\"1\"&b HTTP/1.1\r\nHost: h\r\nConnection: close\r\nAuthorization: Basic Sm8gRG9lOng=\r\n\
      Referer: http://h/\xc3\xa9\r\nUser-Agent: say \"hi\" \\ \xe6\x97\xa5 \xff\r\n\r\n",
    b"POST /missing HTTP/1.0\r\n\r\n",
    b"\x16\x03\x01\x00\xa5 junk\r\n\r\n",
];

/// Has nginx answer [`REQUESTS`] and log them to `combined.log` and `own.log`. Returns its port.
fn serve(folder: &Scratch) -> Result<u16> {
    let port = free_port()?;
    let temporary =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|it| format!("{it}_temp_path tmp;"));
    let config = format!(
        "daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
        http {{
            {} {OWN_FORMAT}
            access_log combined.log combined; access_log own.log own;
            server {{ listen 127.0.0.1:{port}; location /a {{ return 200 hello; }} location / {{ return 204; }} }}
        }}",
        temporary.join(" ")
    );
    let mut command = Command::new("nginx");
    command.env("TZ", "Asia/Kolkata").args(["-e", "stderr", "-p"]).arg(folder.root());
    let mut nginx =
        Process::spawn(command.arg("-c").arg(folder.write("nginx.conf", config)?), folder.root(), "nginx")?;
    nginx.wait_for_port(port)?;
    for request in REQUESTS {
        let mut stream = TcpStream::connect(("127.0.0.1", port))?;
        stream.write_all(request)?;
        stream.read_to_end(&mut Vec::new())?;
    }
    nginx.wait_for("the last line", || {
        folder.read("own.log").is_ok_and(|log| log.lines().count() == REQUESTS.len())
    })?;
    nginx.terminate()?;
    Ok(port)
}

#[test]
fn two_layouts_of_nginx_come_back_field_for_field() -> Result<()> {
    let (folder, start) = (Scratch::new()?, Timestamp::now() - SignedDuration::from_secs(2));
    let (port, end) = (serve(&folder)?, Timestamp::now());
    let read = |log: &str, keys: &str| -> Result<Vec<Value>> {
        let agent = agent(&format!("format = access_log\npartitionBy = day(time)\n{keys}"), "")?;
        agent.write("in/access.log", std::fs::read(folder.path(log))?)?;
        agent.run_until_idle()?;
        let mut rows = rows(&agent, "status")?;
        for row in rows.iter_mut().filter_map(Value::as_object_mut) {
            let time: Timestamp = row.remove("time").unwrap().as_str().unwrap().parse()?;
            assert!((start..=end).contains(&time), "{time}");
            assert_eq!(row.remove("request_time").is_some_and(|seconds| seconds.is_f64()), log == "own.log");
        }
        // The length of nginx's error page depends on its version.
        assert!(rows[2].as_object_mut().unwrap().remove("bytes").unwrap().as_u64() > Some(100));
        Ok(rows)
    };

    let (client, user_agent) = ("127.0.0.1", "say \"hi\" \\ 日 \\xFF");
    let expected = [
        json!({"client": client, "remote_user": "Jo Doe", "method": "GET", "path": "/a/caf%C3%A9", "query": "q=\"1\"&b",
            "protocol": "HTTP/1.1", "status": 200, "bytes": 5, "referer": "http://h/é", "user_agent": user_agent}),
        json!({"client": client, "method": "POST", "path": "/missing", "protocol": "HTTP/1.0", "status": 204, "bytes": 0}),
        json!({"client": client, "malformed_request": "\x16\x03\x01\\x00\\xA5 junk", "status": 400}),
    ];
    assert_eq!(read("combined.log", "")?, expected);
    let expected = [
        json!({"client": client, "server_port": port, "remote_user": "Jo Doe", "method": "GET", "path": "/a/caf%C3%A9",
            "query": "q=\"1\"&b", "status": 200, "bytes": 5, "user_agent": user_agent}),
        json!({"client": client, "server_port": port, "method": "POST", "path": "/missing", "status": 204, "bytes": 0}),
        json!({"client": client, "server_port": port, "status": 400}),
    ];
    assert_eq!(read("own.log", &format!("logFormat = {OWN_FORMAT}"))?, expected);
    Ok(())
}
