//! Lumberjack's frames and windows, and a Beat's JSON.
#![no_main]

use beats::{compressed_window, event, stream};

fn refusal(why: impl Into<String>) -> std::io::Error {
    std::io::Error::other(why.into())
}

const JSON: &str = r#"{"@timestamp":"2026-01-31T23:59:00.1Z","message":"a\n","host":{"name":"h"},"log":{"file":{"path":"/f"}}}"#;
const WINDOW_OF_TWO: &[u8] = b"2W\0\0\0\x02";

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

fn two_events() -> Vec<u8> {
    let pairs = [&b"1D\0\0\0\x02\0\0\0\x01"[..], &sized(b"message"), &sized(b"b")].concat();
    [b"2J\0\0\0\x01".to_vec(), sized(JSON.as_bytes()), pairs].concat()
}

fn compressed(frames: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::none());
    std::io::Write::write_all(&mut encoder, frames).unwrap();
    [&b"2C"[..], &sized(&encoder.finish().unwrap())].concat()
}

tailrace_fuzz::checks! {
    stream: [[WINDOW_OF_TWO, &two_events(), WINDOW_OF_TWO, &compressed(&two_events())].concat()],
    compressed_window: [two_events()],
    event: [JSON],
}

#[path = "../../crates/connectors/syslog-netcat-beats/src/beats"]
mod beats {
    mod event;
    mod frame;
    mod window;

    use event::Body;
    use tailrace_core::BatchBuilder;
    use tailrace_fuzz::{Input, Plain, plain};
    use tailrace_java::without_bom;

    use crate::{WINDOW_OF_TWO, compressed};

    /// Each window's last sequence number and events, and whether the client was refused after them.
    fn collect(pieces: &[&[u8]], bytes_max: usize) -> (Vec<(u32, Vec<Plain>)>, bool) {
        let mut collector = window::Collector::new(Body::Message, bytes_max);
        let (mut held, mut windows) = (Vec::new(), Vec::new());
        for piece in pieces {
            held.extend_from_slice(piece);
            let mut rest = &held[..];
            loop {
                match collector.take(&mut rest, &mut |_| Ok(())) {
                    Ok(Some(window)) => {
                        assert!(window.batch.size() <= bytes_max);
                        windows.push((window.last_sequence, plain(&window.batch)));
                    }
                    Ok(None) => break,
                    Err(_) => return (windows, true),
                }
            }
            held = rest.to_vec();
        }
        (windows, false)
    }

    /// The outcome does not depend on how the stream is split.
    pub fn stream(input: Input) {
        let bytes_max = input.pick(&[1 << 20, 1024]);
        assert_eq!(collect(&input.pieces(input.bytes), bytes_max), collect(&[input.bytes], bytes_max));
    }

    /// What is accepted inside a compressed frame means the same outside one.
    pub fn compressed_window(input: Input) {
        let (windows, _) = collect(&[WINDOW_OF_TWO, &compressed(input.bytes)], 1 << 20);
        if !windows.is_empty() {
            assert_eq!(collect(&[WINDOW_OF_TWO, input.bytes], 1 << 20), (windows, false));
        }
    }

    /// The body is the whole text, or else the `message` that serde_json finds.
    pub fn event(input: Input) {
        let (json, mut builder) = (without_bom(input.bytes), BatchBuilder::default());
        event::add(input.bytes, Body::Message, &mut builder);
        let (body, _) = plain(&builder.finish()).remove(0);
        if body != json
            && let Ok(tree) = serde_json::from_slice::<serde_json::Value>(json)
        {
            assert_eq!(body, without_bom(tree["message"].as_str().unwrap().as_bytes()));
        }
    }
}
