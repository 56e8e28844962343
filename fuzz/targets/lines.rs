//! Charsets, and the lines of files, commands and sockets, with container and multiline records.
#![no_main]

#[path = "../../crates/connectors/file-sources/src/spooldir/config.rs"]
mod config;
#[path = "../../crates/connectors/file-sources/src/spooldir/cutting.rs"]
mod cutting;
#[path = "../../crates/connectors/file-sources/src/exec/lines.rs"]
mod exec;
#[path = "../../crates/connectors/file-sources/src/taildir/framing/mod.rs"]
mod framing;
#[path = "../../crates/connectors/syslog-netcat-beats/src/netcat/lines.rs"]
mod netcat;

/// What `cutting` needs of spooldir's reader.
mod content {
    pub const LENGTH_BYTES: usize = 4;
}

use std::sync::LazyLock;
use std::time::Duration;

use framing::decoded::Decoded;
use framing::{ContainerFormat, Dialect, Encoding, Framing, HOLE, Multiline, Place, Seam};
use tailrace_core::Tally;
use tailrace_fuzz::{Input, Plain, plain};
use tailrace_java::{Charset, OnMalformed, Regex, ToUtf8, to_utf8};

const LINES: [&[u8]; 3] = [
    "\u{feff}one\r\n\n\u{feff}twö 😀 and a long tail\rthree".as_bytes(),
    b"\xff\xfea\0\r\0\n\0\x3d\xd8\0\xde\n\0",
    b"\xc4\xe3\xba\xc3\n\x81\x30\x81\x30\n",
];
const CONTAINER_LINES: &[u8] = br#"T1 stdout P one
T2 stderr F two
T3 stdout F  three
{"log":"four","stream":"stdout","time":"T4"}
{"log":" five\r\n","stream":"stdout","time":"T5"}
 six
"#;

tailrace_fuzz::checks! {
    taildir: LINES.into_iter().chain([CONTAINER_LINES]),
    offsets: LINES,
    spooldir: LINES,
    command: LINES,
    socket: LINES,
    charsets: LINES,
}

fn charset(input: &Input, more: &[&str]) -> Charset {
    let names = ["UTF-8", "UTF-16", "UTF-16LE", "UTF-16BE", "GB18030", "Shift_JIS", "ISO-8859-1", "US-ASCII"];
    Charset::named(input.pick(&[&names, more].concat())).unwrap()
}

/// A file that is read while it grows gives the events, at the same offsets, of one that is read at once.
fn taildir(input: Input) {
    static INDENT: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^\s").unwrap());
    // Holes are passed over before framing.
    if input.bytes.windows(HOLE.len()).any(|window| window == HOLE) {
        return;
    }
    let multiline = input.pick(&[Some(false), Some(true), None]).map(|finds_start| Multiline {
        pattern: INDENT.clone(),
        finds_start,
        timeout: Duration::ZERO,
        max_lines: 4,
    });
    let framing = Framing {
        max_bytes: input.pick(&[1 << 20, 64, 65]),
        charset: input.pick(&[None, Some(charset(&input, &[]))]),
        dialect: input.pick(&[Dialect::Taildir, Dialect::Exec]),
        container: input.pick(&[Some(ContainerFormat::Auto), None]),
        multiline,
        structured: None,
    };
    let whole = follow(&framing, input.bytes, &[]);
    assert_eq!(follow(&framing, input.bytes, &input.pieces(input.bytes)), whole);
}

/// Reads a file after each piece of it is written, and once more when it has ended.
fn follow(framing: &Framing, file: &[u8], pieces: &[&[u8]]) -> Vec<(u64, Plain)> {
    let encoding = Encoding::of(framing.charset, file);
    let (mut position, mut seam, mut written, mut events) = (encoding.bom_bytes, Seam::Whole, 0, Vec::new());
    for piece in pieces.iter().map(Some).chain([None]) {
        written = piece.map_or(file.len(), |piece| written + piece.len());
        while let Some(buffer) = file.get(position..written) {
            let framed = framing.frame(buffer, 0, encoding, piece.is_none());
            let Some((used, next_seam)) = framed.end() else { break };
            let place = Place { carried: 0, base: position as u64, seam };
            let batch =
                framed.into_events(buffer.to_vec(), place, framing.dialect, &Tally::default()).finish();
            events.extend(batch.iter().map(|event| event.offset()).zip(plain(&batch)));
            (position, seam) = (position + used, next_seam);
        }
    }
    assert_eq!(position, file.len());
    events
}

/// Places in decoded text lead back to places in the file, in the same order and up to its end.
fn offsets(input: Input) {
    let encoding = Encoding::of(Some(charset(&input, &[])), input.bytes);
    let raw = &input.bytes[..input.bytes.len() - input.bytes.len() % encoding.unit()];
    let Decoded { text, mut offsets } = Decoded::of(raw, encoding);
    let starts = str::from_utf8(&text).unwrap().char_indices().map(|(index, _)| index);
    let places: Vec<_> = starts.chain([text.len()]).map(|index| offsets.of(&text, index)).collect();
    assert!(places.is_sorted() && places.last() == Some(&raw.len()));
}

/// A line that is found in the start of a file is the one that is found in all of it.
fn spooldir(input: Input) {
    let max_units = input.pick(&[2048, 1, 2, 5]);
    let deserializer = config::Deserializer::Line {
        max_units,
        input: Charset::UTF_8,
        on_malformed: None,
        output: Charset::UTF_8,
    };
    let cut = |data, is_end| cutting::Cut::first(data, deserializer, is_end).map(|cut| (cut.body, cut.next));
    // Spooldir decodes a file before it cuts it.
    let text = input.text();
    let mut rest = &*text;
    while let Some(whole) = cut(rest.as_bytes(), true) {
        assert!(whole.1 > 0);
        for end in (1..rest.len().min(20)).filter(|end| rest.is_char_boundary(*end)) {
            assert!(cut(&rest.as_bytes()[..end], false).is_none_or(|early| early == whole));
        }
        rest = &rest[whole.1..];
    }
}

/// The lines do not depend on how the output is split.
fn command(input: Input) {
    let max_bytes = input.pick(&[1 << 20, 1, 5]);
    let read = |pieces: &[&[u8]]| {
        let mut lines = exec::Lines::new(max_bytes, Tally::default());
        for piece in pieces {
            lines.feed(piece);
        }
        lines.finish();
        plain(&lines.take())
    };
    assert_eq!(read(&input.pieces(input.bytes)), read(&[input.bytes]));
}

/// Neither the lines nor the refusal of a long one depend on how the stream is split.
fn socket(input: Input) {
    let (charset, length_max) = (charset(&input, &["UTF-32"]), input.pick(&[1 << 20, 1, 2, 8]));
    let read = |pieces: &[&[u8]]| {
        let (mut lines, mut events) = (netcat::Lines::new(charset, length_max), Vec::new());
        for (piece, is_last) in pieces.iter().map(|piece| (*piece, false)).chain([(&[][..], true)]) {
            let (batch, is_too_long) = lines.split(piece, is_last);
            events.extend(plain(&batch));
            if is_too_long {
                return (events, true);
            }
        }
        (events, false)
    };
    assert_eq!(read(&input.pieces(input.bytes)), read(&[input.bytes]));
}

/// Decoding does not depend on how the bytes are split, and Unicode's own charsets lose nothing.
fn charsets(input: Input) {
    let charset = charset(&input, &["UTF-32", "UTF-32LE", "ISO-2022-JP", "Big5"]);
    let policy = input.pick(&[OnMalformed::Replace, OnMalformed::Fail, OnMalformed::Ignore]);
    let (pieces, whole) = (input.pieces(input.bytes), charset.decode(input.bytes, policy));
    let (mut decoder, mut text) = (charset.decoder(policy), String::new());
    let outcome = pieces.iter().try_for_each(|piece| decoder.decode(piece, false, &mut text));
    let outcome = outcome.and_then(|()| decoder.decode(b"", true, &mut text));
    assert_eq!(outcome.map(|()| text.into()), whole);

    let (mut converter, mut converted) = (ToUtf8::new(charset), Vec::new());
    for piece in pieces {
        converter.push(piece, false, &mut converted);
    }
    converter.push(b"", true, &mut converted);
    assert_eq!(converted, *to_utf8(input.bytes, charset));

    let text = format!("a{}", input.text());
    let encoded = charset.encode(&text);
    if charset.name().starts_with("UTF") {
        assert_eq!(charset.decode(&encoded, OnMalformed::Fail).unwrap(), text);
    }
}
