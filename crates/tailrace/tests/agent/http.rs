//! The `http` source under bad clients and crashes, and the `http` sink under bad answers.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use flate2::write::GzEncoder;
use tailrace_testkit::{Agent, BASELINE, PATIENCE, Process, Result, amend, free_port, run, workload};

fn start(keys: &str) -> Result<(Agent, Process, u16)> {
    let port = free_port()?;
    let source = format!(
        "agent.sources.src.
        agent.sources.src.type = http
        agent.sources.src.bind = 127.0.0.1
        agent.sources.src.port = {port}
        agent.sources.src.channels = ch
        agent.sources.src.handler = json_lines
        {keys}"
    );
    let agent = Agent::new(amend(BASELINE, &source))?;
    let mut running = agent.start()?;
    running.wait_for_port(port)?;
    Ok((agent, running, port))
}

fn send(port: u16, bytes: impl AsRef<[u8]>) -> Result<TcpStream> {
    let mut stream = TcpStream::connect(("127.0.0.1", port))?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(bytes.as_ref())?;
    Ok(stream)
}

fn status(stream: TcpStream) -> Result<u16> {
    let mut line = String::new();
    BufReader::new(stream).read_line(&mut line)?;
    Ok(line.split(' ').nth(1).unwrap_or("0").parse()?)
}

fn post(port: u16, headers: &str, body: impl AsRef<[u8]>) -> Result<u16> {
    let head =
        format!("POST / HTTP/1.1\r\nHost: x\r\n{headers}Content-Length: {}\r\n\r\n", body.as_ref().len());
    status(send(port, [head.as_bytes(), body.as_ref()].concat())?)
}

#[test]
fn what_got_200_survives_a_kill() -> Result<()> {
    let (agent, running, port) = start("")?;
    // Larger than the channel's transactionCapacity, which Flume would refuse for ever.
    let lines = |client: u64| (client * 150..(client + 1) * 150).map(|seq| workload::json_line(seq) + "\n");
    std::thread::scope(|scope| {
        for client in 0..16 {
            scope.spawn(move || assert_eq!(post(port, "", lines(client).collect::<String>()).unwrap(), 200));
        }
    });
    running.kill()?;
    agent.run_until_idle()?;
    let mut found: Vec<_> = agent.lines("out").into_iter().map(|line| line + "\n").collect();
    let mut sent: Vec<_> = (0..16).flat_map(lines).collect();
    [&mut found, &mut sent].into_iter().for_each(|lines| lines.sort());
    assert!(found == sent, "{} lines of {}", found.len(), sent.len());
    Ok(())
}

#[test]
fn a_body_that_trickles_is_a_stall() -> Result<()> {
    let (_agent, _running, port) = start("agent.sources.src.stallTimeout = 1")?;
    let mut client = send(port, "POST / HTTP/1.1\r\nContent-Length: 600\r\n\r\n")?;
    client.set_read_timeout(Some(std::time::Duration::from_millis(50)))?;
    while client.peek(&mut [0]).is_err() {
        client.write_all(b"\n")?;
    }
    assert_eq!(status(client)?, 408);
    Ok(())
}

#[test]
fn a_token_from_an_empty_or_unset_variable_is_an_error() -> Result<()> {
    let source = "agent.sources.src.\nagent.sources.src.type = http\nagent.sources.src.port = 1
        agent.sources.src.channels = ch\nagent.sources.src.bearerToken = ${env:TOKEN}";
    let agent = Agent::new(amend(BASELINE, source))?;
    let check = |token| run(agent.command(["check", "-f", "flume.conf"]).env("TOKEN", token));
    check("secret")?;
    assert!(format!("{:#}", check("").unwrap_err()).contains("would admit everyone"));
    let unset = run(agent.command(["check", "-f", "flume.conf"]).env_remove("TOKEN"));
    assert!(format!("{:#}", unset.unwrap_err()).contains("has no value here"));
    Ok(())
}

#[test]
fn bad_clients_are_refused_while_others_go_on() -> Result<()> {
    let (agent, running, port) =
        start("agent.sources.src.maxRequestBytes = 4000000\nagent.sources.src.stallTimeout = 2")?;
    let stalled_body = send(port, "POST / HTTP/1.1\r\nContent-Length: 9\r\n\r\n1\n")?;
    let stalled_head = send(port, "POST / HT")?;
    assert_eq!(post(port, "", "\"first\"")?, 200);
    let before = running.usage()?;

    let chunked = "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n";
    for (request, expected) in [
        ("POST / HTTP/1.1\r\nContent-Length: 2147483648\r\n\r\n".to_owned(), 413),
        (format!("{chunked}80000000\r\n{}", "1".repeat(5_000_000)), 413),
        (format!("{chunked}2\r\n1\n\r\nzz\r\n"), 400),
        (format!("POST / HTTP/1.1\r\nX: {}\r\n\r\n", "x".repeat(100_000)), 431),
        ("\x16\x03\x01 not HTTP\r\n\r\n".to_owned(), 400),
    ] {
        assert_eq!(status(send(port, &request)?)?, expected, "{:?}", &request[..request.len().min(60)]);
    }
    let mut member = GzEncoder::new(Vec::new(), flate2::Compression::best());
    member.write_all(&vec![b' '; 1 << 20])?;
    let (member, gzip) = (member.finish()?, "Content-Encoding: gzip\r\n");
    assert_eq!(post(port, gzip, member.repeat(2048))?, 413);
    assert_eq!(post(port, gzip, &member[..100])?, 400);
    assert_eq!(post(port, "Content-Encoding: br\r\n", "1")?, 415);
    assert_eq!(post(port, "", "1\n".repeat(1_000_001))?, 413);
    assert_eq!(post(port, "", "1\n{")?, 400);

    assert_eq!((status(stalled_body)?, status(stalled_head)?), (408, 0));
    assert_eq!(post(port, "", "\"last\"")?, 200);
    let after = running.usage()?;
    assert!(after.resident_mib < before.resident_mib + 100.0, "{before:?} then {after:?}");
    running.terminate()?;
    agent.run_until_idle()?;
    assert_eq!(agent.lines("out"), ["\"first\"", "\"last\""]);
    Ok(())
}

#[test]
fn a_full_channel_answers_503() -> Result<()> {
    let keys = "agent.sinks\nagent.channels.ch.capacity = 100\nagent.channels.ch.keep-alive = 0";
    let (_agent, running, port) = start(keys)?;
    assert_eq!([post(port, "", "1\n".repeat(100))?, post(port, "", "1")?], [200, 503]);
    running.terminate().map(drop)
}

/// Answers with each status in turn, and returns each request's event id and body. After a status of 0, or
/// one above 200, it hangs up.
fn serve(listener: &TcpListener, statuses: &[u16]) -> Result<Vec<(String, String)>> {
    let (mut requests, mut open) = (Vec::new(), None);
    for status in statuses {
        let mut stream = match open.take() {
            Some(stream) => stream,
            None => BufReader::new(listener.accept()?.0),
        };
        let head: Vec<_> =
            stream.by_ref().lines().map_while(|line| line.ok().filter(|line| !line.is_empty())).collect();
        let header =
            |name| head.iter().find_map(|line| line.strip_prefix(name)).unwrap_or_default().to_owned();
        assert_eq!(
            (&*head[0], &*header("Authorization: ")),
            ("POST /hook?key=s3cret HTTP/1.1", "Bearer t0ken")
        );
        let mut body = vec![0; header("Content-Length: ").parse()?];
        stream.read_exact(&mut body)?;
        requests.push((header("Tailrace-Event-Id: "), String::from_utf8(body)?));
        if *status != 0 {
            write!(stream.get_mut(), "HTTP/1.1 {status} X\r\nContent-Length: 2\r\n\r\nhi")?;
        }
        open = (*status == 200).then_some(stream);
    }
    Ok(requests)
}

#[test]
fn the_sink_retries_only_the_failed_event_and_keeps_the_refused_one() -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let sink = format!(
        "agent.sinks.sink.hdfs
        agent.sinks.sink.type = http
        agent.sinks.sink.requestTimeout = 60000
        agent.sinks.sink.bearerToken = t0ken
        agent.sinks.sink.endpoint = http://{}/hook?key=s3cret",
        listener.local_addr()?
    );
    let agent = Agent::new(amend(BASELINE, &sink))?;
    agent.write("in/a.log", workload::lines(0..2) + "\nrefuse me\n" + &workload::lines(2..4))?;
    let server = std::thread::spawn(move || serve(&listener, &[200, 503, 0, 200, 400, 201, 200]));
    let mut running = agent.start()?;
    running.wait_for("seven requests", || server.is_finished())?;
    let (log, requests) = (running.terminate()?, server.join().unwrap()?);

    let [first, second, third, fourth] = [0, 1, 2, 3].map(workload::line);
    let bodies: Vec<_> = requests.iter().map(|(_, body)| body).collect();
    assert_eq!(bodies, [&first, &second, &second, &second, "refuse me", &third, &fourth]);
    assert!(requests[1].0 == requests[3].0 && requests[0].0 != requests[1].0, "{requests:?}");
    assert!(log.contains("answered 503") && !log.contains("s3cret") && !log.contains("t0ken"), "{log}");
    let letters = String::from_utf8(run(&mut agent.command(["dead-letters", "list", "-f", "flume.conf"]))?)?;
    assert!(letters.contains("answered 400 Bad Request"), "{letters}");
    Ok(())
}
