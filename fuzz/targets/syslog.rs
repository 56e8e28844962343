//! Syslog's framing and its headers.
#![no_main]

use syslog::{any_stream, message, well_framed_stream};

fn refusal(why: impl Into<String>) -> std::io::Error {
    std::io::Error::other(why.into())
}

tailrace_fuzz::checks! {
    any_stream: ["<13>one\n9 <13>two\r\n<13>three\nfour\0<13>five\0\nsix"],
    well_framed_stream: ["one\n12 <13>two\n\nthree"],
    message: [
        "<34>Oct 11 22:14:15 web1 su[12]: failed",
        "<165>1 2026-01-31T23:59:00.003+08:00 web1.example.org app 7 ID47 [a b=\"c\"] \u{feff}text",
        "<13>Sat Jan 31 23:59:00 CST 2026 10.0.0.1 tag: text",
        "<13>2026/01/31 23:59:00,120 GMT+8 web1 INFO text",
        "<189>52: router1: *Mar  1 2026 18:46:11.123 UTC: %SYS-5-CONFIG_I: text",
        "<189>date=2026-01-31 time=23:59:00 devname=\"fw1\" tz=\"+0800\" eventtime=1769903940",
        "<134>1 1769903940.123456789 switch1 events text",
        "<13>1 20260131235900 web1 text",
    ],
}

#[path = "../../crates/connectors/syslog-netcat-beats/src/syslog"]
mod syslog {
    mod cisco;
    mod custom;
    mod fields;
    mod fortigate;
    mod framing;
    mod header;
    mod host;
    mod parser;
    mod scan;
    mod time;
    mod zone;

    use std::sync::{Arc, LazyLock};

    use custom::CustomFormat;
    use framing::{Framer, Part, Trailers};
    use parser::{Dialect, Keep, Parser, Syntax};
    use tailrace_core::BatchBuilder;
    use tailrace_core::settings::Settings;
    use tailrace_core::testing::SimHost;
    use tailrace_fuzz::{Input, is_subsequence};
    use tailrace_java::{Charset, time_zone};

    static CUSTOM: LazyLock<Option<Arc<CustomFormat>>> = LazyLock::new(|| {
        let regex = ("format.regex", r"<(\d+)>(\d)? (\d{14}) (\S+) (.*)");
        CustomFormat::configure(&mut Settings::of([regex, ("format.dateFormat", "yyyyMMddHHmmss")]))
    });

    /// `None` if the connection is refused.
    fn split(mut framer: Framer, pieces: &[&[u8]]) -> Option<Vec<(Vec<u8>, Part)>> {
        let (mut held, mut messages) = (Vec::new(), Vec::new());
        for (piece, is_last) in pieces.iter().map(|piece| (*piece, false)).chain([(&[][..], true)]) {
            held.extend_from_slice(piece);
            let used = framer.split(&held, is_last, |text, part| messages.push((text.to_vec(), part)));
            held.drain(..used.ok()?);
        }
        assert_eq!(held, b"");
        Some(messages)
    }

    /// No text is lost or made up, and no piece is over the limit.
    pub fn any_stream(input: Input) {
        let size_max = input.pick(&[1000, 1, 2, 7, 20]);
        let framer = Framer::new(size_max, input.pick(&[Trailers::LineFeedOrNul, Trailers::LineFeed]));
        let Some(messages) = input.accepted(split(framer, &input.pieces(input.bytes))) else { return };
        assert!(messages.iter().all(|(text, _)| text.len() <= size_max));
        let text: Vec<u8> = messages.into_iter().flat_map(|(text, _)| text).collect();
        assert!(is_subsequence(&text, input.bytes));
        let unframed =
            |bytes: &[u8]| bytes.iter().filter(|byte| !b"\0\r\n 0123456789".contains(byte)).count();
        assert_eq!(unframed(&text), unframed(input.bytes));
    }

    /// Counted and closed messages come back as they were sent, however the stream is split.
    pub fn well_framed_stream(input: Input) {
        let (counted_every, mut stream, mut sent) = (input.pick(&[2, 1, 1000]), Vec::new(), Vec::new());
        for (number, text) in (1..).zip(input.bytes.split(|byte| b"\n\r\0".contains(byte))) {
            let message = [b"<13>", text].concat();
            if number % counted_every == 0 {
                stream.extend([format!("{} ", message.len()).as_bytes(), &message].concat());
            } else {
                stream.extend([&message[..], b"\n"].concat());
            }
            sent.push((message, Part::Whole));
        }
        let framer = Framer::new(1 << 20, Trailers::LineFeedOrNul);
        assert_eq!(split(framer, &input.pieces(&stream)), Some(sent));
    }

    /// A message is one event with a time, whose body is the end of that message.
    pub fn message(input: Input) {
        let charset = input.pick(&["UTF-8", "GBK", "UTF-16", "UTF-32", "ISO-8859-1"]);
        let multiport = Dialect::Multiport(Charset::named(charset).unwrap());
        let dialect = input.pick(&[Dialect::Single(None), Dialect::Single(CUSTOM.clone()), multiport]);
        let keep = input.pick(&[Keep::Fields([false; 4]), Keep::All, Keep::Fields([true; 4])]);
        let zone = time_zone(input.pick(&["UTC", "America/New_York", "Asia/Shanghai"])).unwrap();
        let is_verbatim =
            matches!((&dialect, keep), (Dialect::Single(_), Keep::All | Keep::Fields([false, ..])));
        let syntax = Syntax { dialect, keep, zones: time::Zones { default: zone.clone(), local: zone } };
        let (part, mut builder) =
            (input.pick(&[Part::Whole, Part::Head, Part::Rest]), BatchBuilder::default());
        let is_added = Parser::new(&syntax, SimHost::START_MILLIS).add(input.bytes, part, &mut builder);
        let batch = builder.finish();
        assert_eq!(batch.len(), usize::from(is_added));
        let Some(event) = batch.get(0) else { return };
        event.header("timestamp").unwrap().parse::<i64>().unwrap();
        if is_verbatim && !input.text().contains('\u{feff}') {
            assert!(!event.body().is_empty() && input.bytes.ends_with(event.body()));
        }
    }
}
