//! CSV and JSON files.

use tailrace_java::Charset;

use super::*;
use crate::tests::{HEADER, events, records};

const CSV: [(&str, &str); 1] = [("deserializer", "CSV")];
const JSON: [(&str, &str); 1] = [("deserializer", "JSON")];

/// The events of a file whose source crashes at random, and the most bytes in one put.
fn with_crashes(bytes: &[u8], keys: &[(&'static str, &'static str)], seed: u64) -> (Vec<String>, usize) {
    let (mut rig, mut rng) = (Rig::new(keys), fastrand::Rng::with_seed(seed));
    rig.drop_in("a", bytes);
    for _ in 0..4 {
        for _ in 0..rng.usize(1..=2) {
            rig.step();
        }
        rig.crash(rng.usize(1..=2));
    }
    let events = rig.run();
    assert_eq!(rig.names(), ["a.COMPLETED"]);
    (events, rig.puts.iter().map(|put| put.batch.size()).max().unwrap())
}

#[test]
fn a_csv_file_keeps_its_header_through_restarts_in_any_encoding() {
    let text = format!("\u{feff}{HEADER}{}", records(0..40_000));
    let utf16 = Charset::named("UTF-16LE").unwrap().encode(&text);
    for (seed, bytes) in [text.as_bytes(), &gzip(utf16)].into_iter().enumerate() {
        assert!(with_crashes(bytes, &CSV, seed as u64).0 == events(0..40_000), "seed {seed}");
    }
}

#[test]
fn a_json_array_is_read_a_piece_at_a_time_through_restarts() {
    let expected: Vec<_> = (0..3000).map(|n| format!(r#"{{"n":{n},"s":"{}"}}"#, "],".repeat(500))).collect();
    for (seed, gap) in [",", ",\r\n  "].into_iter().enumerate() {
        let (events, most) = with_crashes(format!("[{}]", expected.join(gap)).as_bytes(), &JSON, seed as u64);
        assert!(events == expected && most < 1 << 20, "seed {seed}: {most}");
    }
}

#[test]
fn an_array_that_is_not_closed_is_set_aside_and_continues() {
    for (start, rest) in [("[{},", "{\"a\":1}]"), ("[{},{\"a\"", ":1}]")] {
        let mut rig = Rig::new(&JSON);
        rig.drop_in("a", start);
        assert_eq!((rig.run(), rig.names()), (vec!["{}".to_owned()], vec!["a".to_owned()]));
        rig.append("a", rest);
        assert_eq!(rig.run(), ["{}", "{\"a\":1}"]);
        assert_eq!(rig.names(), ["a.COMPLETED"]);
    }
}

#[test]
fn an_ambiguous_date_sets_its_file_aside_until_the_key_is_set() {
    let mut rig = Rig::new(&CSV);
    rig.drop_in("a", "n,day\n1,04/04/2026\n2,03/04/2026\nbad\n");
    assert_eq!((rig.run().len(), rig.tally.get(Count::figure("files_set_aside"))), (1, 1));
    rig.keys.push(("deserializer.dateOrder", "day_first"));
    rig.crash(usize::MAX / 2);
    assert_eq!(rig.run()[1..], [r#"{"n":2,"day":"2026-04-03"}"#, "a, line 4"]);
}

#[test]
fn what_was_found_holds_when_the_file_has_grown() {
    let mut rig = Rig::new(&CSV);
    rig.drop_in("a", "zip,n\n123,1\n");
    // The announcement and the survey.
    assert!(rig.step() && rig.step());
    rig.crash(2);
    rig.append("a", "007,2");
    assert_eq!(rig.run(), [r#"{"zip":123,"n":1}"#, r#"{"zip":"007","n":2}"#]);
}

#[test]
fn a_file_that_was_begun_as_lines_goes_on_under_its_header() {
    let mut rig = Rig::new(&[]);
    rig.drop_in("a", format!("a,b\n{}", format!("1,{}\n", "x".repeat(997)).repeat(700)));
    assert!(rig.step() && rig.step());
    rig.crash(2);
    rig.keys.extend(CSV);
    let events = rig.run();
    assert!(
        events.len() == 701 && events[1].starts_with("1,x") && events[700].starts_with(r#"{"a":1,"b":"x"#)
    );
}

#[test]
fn a_file_without_records_is_finished_without_an_event() {
    for (keys, text) in [(CSV, ""), (CSV, "a,b"), (CSV, HEADER), (CSV, "\n"), (JSON, "[ ]\n"), (JSON, "")] {
        let mut rig = Rig::new(&keys);
        rig.drop_in("a", text);
        assert_eq!((rig.run().len(), rig.names()), (0, vec!["a.COMPLETED".to_owned()]), "{text:?}");
    }
}
