//! From bytes to events.

use std::os::unix::fs::FileExt;

use tailrace_core::Count;
use tailrace_java::Charset;

use super::*;

const TRACE: &str = "2026 failed\njava.io.IOException: no\n\tat a.B.c(B.java:1)\nCaused by: x\n\t... 3 more";

fn rig(keys: &[(&str, &str)]) -> Rig {
    keys.iter().fold(Rig::new("log"), |rig, (key, value)| rig.with(key, value))
}

/// Expects these events from the bytes at once, and from one byte at a time with a crash after each.
fn check(keys: &[(&str, &str)], bytes: impl AsRef<[u8]>, expected: &[&str]) -> Rig {
    let [mut whole, mut trickled] = [rig(keys), rig(keys)];
    whole.append("log", &bytes);
    whole.run_until_idle();
    assert_eq!(whole.lines(), expected);
    for byte in bytes.as_ref() {
        trickled.append("log", [*byte]);
        trickled.drain();
        trickled.crash();
    }
    trickled.settle();
    assert_eq!(trickled.lines(), expected);
    assert_eq!(trickled.header("split"), whole.header("split"));
    whole
}

#[test]
fn lines_are_as_in_flume() {
    let rig = check(
        &[("byteOffsetHeader", "true")],
        b"a\r\n\nb\r\r\n\0c\xff\nlast",
        &["a", "", "b\r", "\0c\u{fffd}", "last"],
    );
    assert_eq!(rig.header("byteoffset"), ["0", "3", "4", "8", "12"]);
    assert_eq!(rig.events[3].body, b"\0c\xff");
}

#[test]
fn a_last_line_waits_for_its_newline_until_the_idle_timeout() {
    let mut rig = rig(&[]);
    rig.append("log", "one\ntw");
    rig.pass(100);
    assert_eq!(rig.lines(), ["one"]);
    rig.append("log", "o\nthree");
    rig.pass(124);
    assert_eq!(rig.lines(), ["one", "two", "three"]);
    rig.append("log", "\r\nfour");
    rig.pass(124);
    rig.append("log", "teen\n");
    rig.drain();
    assert_eq!(rig.lines()[3..], ["four", "teen"]);
}

#[test]
fn a_replay_cuts_a_paused_line_where_it_was_cut_before() {
    let mut rig = rig(&[]);
    rig.append("log", "half");
    rig.drain();
    rig.host.advance(Duration::from_secs(200));
    rig.step();
    assert_eq!(rig.poll().unwrap().batch.get(0).unwrap().body(), b"half");
    rig.crash();
    rig.append("log", "way\n");
    rig.drain();
    assert_eq!(rig.lines(), ["half", "way"]);
}

#[test]
fn a_line_of_10_mib_stays_whole() {
    let mut rig = rig(&[]);
    rig.append("log", [b"a\n", &vec![b'x'; 10 << 20][..], b"\nb\n"].concat());
    rig.drain();
    assert_eq!(rig.events.iter().map(|event| event.body.len()).collect::<Vec<_>>(), [1, 10 << 20, 1]);
    assert_eq!(rig.header("split"), ["", "", ""]);
}

#[test]
fn a_line_above_the_limit_is_split_between_characters_and_flagged() {
    let (exact, long) = ("x".repeat(64), "日".repeat(50));
    let pieces = [&exact, &long[..63], &long[63..126], &long[126..], "end"];
    let rig = check(&[("maxLineBytes", "64")], format!("{exact}\r\n{long}\nend\n"), &pieces);
    assert_eq!(rig.header("split"), ["", "true", "true", "", ""]);
    assert_eq!(rig.tally.get(Count::figure("lines_split")), 2);
}

#[test]
fn holes_are_skipped_and_reserved_room_is_read_once_filled() {
    let mut rig = rig(&[]);
    let file = File::create(rig.path("log")).unwrap();
    file.write_all_at(b"one\n", 0).unwrap();
    file.set_len(8 << 30).unwrap();
    rig.settle();
    file.write_all_at(b"two\n", 4).unwrap();
    rig.settle();
    file.write_all_at(b"three\n", 4 << 30).unwrap();
    rig.settle();
    assert_eq!(rig.lines(), ["one", "two", "three"]);
    assert_eq!(rig.tally.get(Count::figure("skipped_nul_bytes")), (4 << 30) - 8);
}

#[test]
fn charsets_become_utf_8() {
    let encoded = |charset: &str, text: &str| Charset::named(charset).unwrap().encode(text).into_owned();
    // The second line holds a byte 10 that is no line feed in UTF-16.
    let (text, lines) = ("日志\r\n上一\nend\n", ["日志", "上一", "end"]);
    for charset in ["GBK", "UTF-16", "UTF-16LE", "UTF-16BE", "UTF-8"] {
        check(&[("inputCharset", charset)], encoded(charset, text), &lines);
    }
    for (configured, actual) in [("UTF-16", "UTF-16LE"), ("GBK", "UTF-8"), ("UTF-8", "UTF-16BE")] {
        check(&[("inputCharset", configured)], encoded(actual, &format!("\u{feff}{text}")), &lines);
    }
    let rig = check(&[("inputCharset", "GBK")], b"\x81\nok\n", &["\u{fffd}", "ok"]);
    assert_eq!(rig.tally.get(Count::figure("malformed_lines")), 1);

    let long = format!("x{}", "日".repeat(40));
    check(
        &[("inputCharset", "GBK"), ("maxLineBytes", "64")],
        encoded("GBK", &long),
        &[&long[..94], &long[94..]],
    );
}

#[test]
fn a_byte_order_mark_names_the_encoding_and_reaches_no_event() {
    for charset in ["UTF-8", "UTF-16LE", "UTF-16BE"] {
        let text = Charset::named(charset).unwrap().encode("\u{feff}日志\r\n\u{feff}上一\n");
        check(&[], text, &["日志", "上一"]);
    }
    check(&[], "\u{feff}", &[]);
    assert_eq!(check(&[], b"\xef\xbb\xbfa\xff\n", &["a\u{fffd}"]).events[0].body, b"a\xff");
    check(&[("containerFormat", "cri")], "t stdout F \u{feff}a\n", &["a"]);
}

#[test]
fn a_stack_trace_stays_whole_across_crashes() {
    let text = format!("2026 one\n{TRACE}\n2026 two\n{TRACE}\n");
    let records = ["2026 one", TRACE, "2026 two", TRACE];
    check(&[("multiline.startPattern", r"^\d{4} ")], &text, &records);
    check(&[("multiline.continuePattern", r"^(\s|java\.|Caused by)")], text.replace('\n', "\r\n"), &records);
}

#[test]
fn the_last_record_is_sent_after_its_timeout() {
    let mut rig = rig(&[("multiline.startPattern", "^2026"), ("multiline.timeout", "5s")]);
    rig.append("log", "2026 a\n more\n");
    rig.pass(4);
    rig.append("log", " and more\n");
    rig.pass(4);
    assert_eq!(rig.lines(), [""; 0]);
    rig.pass(2);
    assert_eq!(rig.lines(), ["2026 a\n more\n and more"]);
}

#[test]
fn a_record_above_a_limit_is_split_and_flagged() {
    let keys = [("multiline.startPattern", "^A"), ("multiline.maxLines", "2"), ("maxLineBytes", "64")];
    let wide = "x".repeat(63);
    let rig = check(&keys, format!("A\n1\n2\n3\n4\nA\n{wide}\nA\n"), &["A\n1", "2\n3", "4", "A", &wide, "A"]);
    assert_eq!(rig.header("split"), ["true", "true", "", "true", "", ""]);
}

#[test]
fn an_event_of_thousands_of_short_lines_does_not_stall_its_file() {
    let mut records = rig(&[("multiline.startPattern", "^A"), ("multiline.maxLines", "10000")]);
    let record = format!("A{}", "\n1".repeat(9000));
    records.append("log", format!("{record}\nA\n"));
    records.drain();
    assert!(records.lines() == [record]);

    let mut parts = rig(&[("containerFormat", "cri")]);
    parts.append("log", format!("t stdout P a\n{}", "\n".repeat(5000)));
    parts.drain();
    assert_eq!(parts.events.len(), 5001);
}

#[test]
fn records_stay_whole_where_one_read_ends() {
    let mut rig = rig(&[("multiline.startPattern", "^2026")]);
    rig.append("log", format!("{TRACE}\n").repeat(20_000));
    rig.run_until_idle();
    assert!(rig.lines() == vec![TRACE; 20_000]);
}

#[test]
fn cri_parts_are_joined_for_each_output() {
    let text = "t1 stdout F plain\nt2 stdout P one \nt3 stderr P err\nt4 stdout F two\nt5 stderr F or\n\
                t6 stdout F\nnot cri\nt7 stdout P open\n";
    let rig =
        check(&[("containerFormat", "cri")], text, &["plain", "one two", "error", "", "not cri", "open"]);
    assert_eq!(rig.header("stream"), ["stdout", "stdout", "stderr", "stdout", "", "stdout"]);
    assert_eq!(rig.header("time"), ["t1", "t2", "t3", "t6", "", "t7"]);
    assert_eq!(rig.tally.get(Count::figure("malformed_lines")), 1);
}

#[test]
fn docker_parts_are_joined_and_then_records() {
    let line = |log: &str| format!("{}\n", serde_json::json!({"log": log, "stream": "stderr", "time": "t"}));
    let text = ["2026 \"é", "\" failed\r\n", "\tat a\n", "2026 next\n"].map(line).concat();
    for format in ["docker", "auto"] {
        let keys = [("containerFormat", format), ("multiline.startPattern", "^2026")];
        check(&keys, &text, &["2026 \"é\" failed\n\tat a", "2026 next"]);
    }
}

#[test]
fn container_parts_above_the_limit_are_released_in_pieces() {
    let text = "t stdout P 0123456789\n".repeat(3) + "t stdout F end\n";
    let keys = [("containerFormat", "cri"), ("maxLineBytes", "64")];
    let rig = check(&keys, text, &["01234567890123456789", "0123456789end"]);
    assert_eq!(rig.header("split"), ["true", ""]);
}

#[test]
fn any_bytes_are_framed_without_a_stall() {
    let words: [&[u8]; 9] =
        [b"\n", b"\r", b"\0", &[0; 20], b"t stdout P ", b"t stderr F ", b"A", b"\xff\xfe", b"\xd8"];
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut rig = rig(&[("maxLineBytes", "64")]);
        let charset = ["GBK", "UTF-16LE", "UTF-16BE"][rng.usize(..3)];
        for (key, value) in
            [("inputCharset", charset), ("containerFormat", "auto"), ("multiline.startPattern", "^A")]
        {
            if rng.bool() {
                rig = rig.with(key, value);
            }
        }
        let mut bytes: Vec<u8> = (0..300).flat_map(|_| words[rng.usize(..words.len())]).copied().collect();
        bytes.resize(bytes.len().next_multiple_of(2) + 2, b'A');
        rig.append("log", &bytes);
        rig.run_until_idle();
        let record = rig.record.unwrap();
        assert_eq!(
            record.streams.values().map(|stream| stream.mark).sum::<u64>(),
            bytes.len() as u64,
            "seed {seed}"
        );
    }
}
