//! CSV and JSON files.

use tailrace_java::Charset;

use super::*;
use crate::tests::{HEADER, event, events, record, records};

fn csv() -> Rig {
    Rig::new("a.csv").with("deserializer", "CSV")
}

/// Writes a file in pieces of up to `most` bytes. The source crashes at random, also with a put half stored.
fn grow(mut rig: Rig, mut bytes: &[u8], most: usize, seed: u64) -> Vec<String> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut writer = rig.writer("a.csv");
    while let Some(piece) =
        bytes.split_off(..rng.usize(1..=most).min(bytes.len())).filter(|it| !it.is_empty())
    {
        writer.write_all(piece).unwrap();
        rig.host.advance(Duration::from_millis(250));
        while let Some(put) = rig.poll() {
            let is_crash = rng.u8(..8) == 0;
            let cut = is_crash.then(|| rng.usize(..=put.batch.len()));
            rig.store(put, cut);
            if is_crash {
                rig.crash();
                break;
            }
        }
    }
    rig.settle();
    rig.lines()
}

#[test]
fn a_csv_file_that_is_cut_at_any_byte_gives_each_record_once() {
    let text = format!("\u{feff}{HEADER}{}stray\r\n{}", records(0..2), records(2..5));
    let expected = [events(0..2), vec!["a.csv, line 7".to_owned()], events(2..5)].concat();
    for (seed, most) in [1, 1, 1, 9, 9, 9, 90, 90, 90].into_iter().enumerate() {
        let charset = Charset::named(["UTF-8", "UTF-16LE", "UTF-16BE"][seed % 3]).unwrap();
        assert_eq!(grow(csv(), &charset.encode(&text), most, seed as u64), expected, "seed {seed}");
    }
}

#[test]
fn a_json_array_that_is_cut_at_any_byte_gives_each_element_once() {
    let text = format!("\u{feff}[{}]\r\n\r\n{}\r\n", events(0..3).join(", "), event(3));
    for (seed, charset) in ["UTF-8", "UTF-16LE"].into_iter().enumerate() {
        let bytes = Charset::named(charset).unwrap().encode(&text);
        assert_eq!(
            grow(csv().with("deserializer", "JSON"), &bytes, 1, seed as u64),
            events(0..4),
            "{charset}"
        );
    }
    let mut rig = csv().with("deserializer", "JSON").with("inputCharset", "UTF-8");
    rig.append("a.csv", b"[\"\xe9\xe9\",2,");
    rig.drain();
    rig.append("a.csv", "3]");
    rig.settle();
    assert_eq!(rig.lines(), ["\"\u{fffd}\u{fffd}\"", "2", "3"]);
}

#[test]
fn a_record_that_stops_in_a_quoted_line_end_waits_for_its_writer() {
    let mut rig = csv();
    let mut writer = rig.writer("a.csv");
    write!(writer, "{HEADER}{}1;\"é;\r\n", record(0)).unwrap();
    rig.settle();
    assert_eq!(rig.lines(), events(0..1));
    write!(writer, "😀\";1,5\r\n2;\"never closed\r\n").unwrap();
    drop(writer);
    rig.settle();
    assert_eq!(rig.lines(), [event(0), event(1), "a.csv, line 7".to_owned()]);
}

#[test]
fn each_generation_has_its_own_header_or_else_that_of_the_one_before() {
    for is_stopped in [false, true] {
        let mut rig = csv();
        rig.append("a.csv", format!("{HEADER}{}", records(0..2)));
        rig.settle();
        if is_stopped {
            rig.stop();
        }
        rig.append("a.csv", record(2));
        rig.rename("a.csv", "a.csv.1");
        rig.compress("a.csv.1", "a.csv.1.gz");
        rig.append("a.csv", "price,n,note\n1.5,3,x\n");
        rig.settle();

        // The writer does not notice `copytruncate`, which cuts a record in two.
        let mut writer = rig.writer("a.csv");
        writeln!(writer, "2.5,4,\"y").unwrap();
        rig.drain();
        if is_stopped {
            rig.stop();
        }
        rig.copy("a.csv", "a.csv.2");
        rig.truncate("a.csv");
        write!(writer, "z\"\n3.5,5,w\n").unwrap();
        rig.settle();
        let later = [(1.5, 3, "x"), (2.5, 4, "y\\nz"), (3.5, 5, "w")];
        let later = later.map(|(price, n, note)| format!(r#"{{"price":{price},"n":{n},"note":"{note}"}}"#));
        assert_eq!(rig.lines(), [events(0..3), later.to_vec()].concat(), "stopped: {is_stopped}");
        assert_eq!(rig.losses(), (0, 0));
    }
}

#[test]
fn a_header_alone_waits_for_its_records_and_is_no_unread_input() {
    let mut rig = csv();
    rig.append("a.csv", "Report, final\n");
    rig.run_until_idle();
    rig.append("a.csv", "a,b,c\n");
    rig.open(false);
    rig.settle();
    assert_eq!(rig.source.as_ref().unwrap().backlog().unwrap().bytes(), Some(0));
    rig.append("a.csv", "1,2,3\n");
    rig.settle();
    assert_eq!(rig.lines(), [r#"{"a":1,"b":2,"c":3}"#]);
}

#[test]
fn skipping_to_the_end_still_finds_the_header() {
    for (skipped, place) in [(2, "a.csv, line 7"), (30_000, "a.csv, offset")] {
        let mut rig = csv().with("skipToEnd", "true");
        rig.append("a.csv", format!("{HEADER}{}7;x", records(0..skipped)));
        rig.drain();
        rig.append("a.csv", format!("y;7,5\r\n{}", record(8)));
        rig.settle();
        let lines = rig.lines();
        assert!(lines[0].starts_with(place) && lines[1..] == [event(8)], "{lines:?}");
    }
}

#[test]
fn an_ambiguous_date_holds_its_file_up_until_a_later_one_settles_it() {
    let mut rig = csv();
    rig.append("a.csv", "n,day\n1,03/04/2026\n");
    rig.settle();
    assert_eq!((rig.lines().len(), rig.source.as_ref().unwrap().set_aside()), (0, 1));
    rig.append("a.csv", "2,03/14/2026\n");
    rig.settle();
    assert_eq!(rig.lines(), [r#"{"n":1,"day":"2026-03-04"}"#, r#"{"n":2,"day":"2026-03-14"}"#]);
}
