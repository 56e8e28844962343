use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use tailrace_core::testing::{MemoryRecorder, SimHost, configure, sink_context};

use super::*;

#[test]
fn a_server_that_hangs_up_on_a_large_body_is_asked_first() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    let server = std::thread::spawn(move || {
        for mut socket in listener.incoming().flatten().take(2) {
            let lines = BufReader::new(&socket).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            if head.iter().any(|line| line == "Expect: 100-continue") {
                socket.write_all(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n").unwrap();
            }
        }
    });
    let plan = configure(&COMPONENT, &[("endpoint", &endpoint)]).unwrap();
    let (mut sink, mut recorder) =
        ((plan.open)(sink_context(SimHost::new(1))).unwrap(), MemoryRecorder::default());
    sink.write(&Batch::of(["x".repeat(1 << 20)]), &mut recorder).unwrap();
    assert!(matches!(&recorder.rejected[..], [(_, why)] if why.contains("413")));
    server.join().unwrap();
}
