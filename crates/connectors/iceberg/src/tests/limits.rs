//! Events that would cost out of all proportion to their size.

use super::*;
use crate::write::Allowance;

fn sparse(seq: u64, elements: usize) -> String {
    format!(r#"{{"seq":{seq},"l":[{}{{}}]}}"#, "{},".repeat(elements - 1))
}

fn wide() -> String {
    let members: Vec<_> = (0..150).map(|n| format!(r#""c{n}":"x""#)).collect();
    format!(r#"{{"seq":0,"l":[{{{}}}]}}"#, members.join(","))
}

#[test]
fn one_sparse_list_is_a_dead_letter_and_its_neighbours_are_rows() {
    let mut rig = Rig::new("");
    rig.deliver([wide(), sparse(1, 100_000), sparse(2, 1)]);
    assert_eq!(rig.seqs(TABLE), [0, 2]);
    assert!(
        matches!(rig.reasons()[..], [reason] if reason.contains("4,000,000 nulls")),
        "{:?}",
        rig.reasons()
    );
}

#[test]
fn a_job_of_many_sparse_events_is_encoded_in_pieces() {
    let mut rig = Rig::new("");
    rig.budget.rows = Allowance::new(1 << 20);
    rig.deliver([wide()].into_iter().chain((1..16).map(|seq| sparse(seq, 1000))));
    let table = rig.table(TABLE);
    let footer = reader(&table, &data_files(&table)[0]).metadata().clone();
    assert_eq!(Vec::from_iter(footer.row_groups().iter().map(|group| group.num_rows())), [8, 7, 1]);
    assert_eq!(rig.reasons(), [""; 0]);
}

#[test]
fn a_huge_value_names_no_partition() {
    let events = ["a".to_owned(), "x".repeat(4097), "é".repeat(4096)];
    let events = || events.iter().zip(0..).map(|(key, seq)| format!(r#"{{"seq":{seq},"key":"{key}"}}"#));
    let mut stated = Rig::new("schema = seq long, key string\npartitionBy = key");
    stated.deliver(events());
    assert_eq!(stated.seqs(TABLE), [0, 2]);
    assert_eq!(stated.reasons(), ["field \"key\" is longer than its column"]);

    let mut inferred = Rig::new("partitionBy = key");
    inferred.deliver(events());
    let row = rows(&inferred.table(TABLE)).remove(1);
    assert_eq!((&row["key"], row["key__string"].as_str().map(str::len)), (&Value::Null, Some(4097)));
}
