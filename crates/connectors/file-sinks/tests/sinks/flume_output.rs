//! Finding an interrupted batch in the files that Flume left.

use std::sync::Arc;

use tailrace_core::flume_takes::LastTakes;
use tailrace_core::testing::{SimHost, configure};
use tailrace_core::{Batch, BatchBuilder, Host};
use tailrace_file_sinks::{FILE_ROLL, HDFS};

/// One event for each letter, with the header `case`.
fn batch(letters: &&str) -> Batch {
    let mut builder = BatchBuilder::default();
    for letter in letters.chars() {
        builder.push(letter.to_string().as_bytes());
        builder.header("case", if letter.is_uppercase() { "upper" } else { "lower" });
    }
    builder.finish()
}

/// The letters found in files that hold one line for each letter. Flume stopped at time 500.
fn found(is_hdfs: bool, files: &[(&str, &str)], committed: &[&str], interrupted: &[&str]) -> String {
    let dir = tempfile::tempdir().unwrap();
    for (name, letters) in files {
        let lines: String = letters.chars().flat_map(|letter| [letter, '\n']).collect();
        std::fs::write(dir.path().join(name), lines).unwrap();
    }
    let (path, url) = (dir.path().to_str().unwrap(), format!("file://{}", dir.path().display()));
    let hdfs = [("hdfs.path", &*url), ("hdfs.fileType", "DataStream"), ("hdfs.filePrefix", "%{case}")];
    let plan =
        if is_hdfs { configure(&HDFS, &hdfs) } else { configure(&FILE_ROLL, &[("sink.directory", path)]) };
    let takes = LastTakes {
        committed: committed.iter().map(batch).collect(),
        interrupted: interrupted.iter().map(batch).collect(),
        unix_millis: 500,
    };
    let host: Arc<dyn Host> = SimHost::new(0);
    let found = plan.unwrap().find_written.unwrap()(&takes, &host).unwrap();
    found.into_iter().map(|(batch, at)| &interrupted[batch][at..=at]).collect()
}

#[test]
fn the_written_part_is_found_across_rolls_and_behind_our_own_files() {
    let files = [
        ("lower.99", "xab"),
        ("lower.100", "c"),
        ("lower.101", "d"),
        ("lower.102.tmp", ""),
        ("lower.501", "z"),
    ];
    assert_eq!(found(true, &files, &["ab"], &["q", "cde"]), "cd");
    let files = [("400-9", "abc"), ("400-10", "d"), ("400-11", ""), ("300-12", "y"), ("501-1", "z")];
    assert_eq!(found(false, &files, &["ab"], &["cde"]), "cd");
}

#[test]
fn each_path_is_judged_alone() {
    let files = [("lower.1", "abc"), ("upper.1", "AB")];
    assert_eq!(found(true, &files, &["aA"], &["bBcCd"]), "bcB");
    assert_eq!(found(true, &files, &["a"], &["bBcCd"]), "bc");
}

#[test]
fn nothing_is_found_in_doubt() {
    for (file, committed, interrupted) in [
        ("aaa", &["aa"][..], &["aa"][..]),
        ("abab", &["ab", "ab"], &["ab"]),
        ("ab", &["a"], &["b", "bc"]),
        ("xb", &["a"], &["b"]),
        ("b", &[], &["b"]),
        ("ac", &["a"], &["bc"]),
    ] {
        assert_eq!(found(true, &[("lower.1", file)], committed, interrupted), "", "{file}");
    }
    assert_eq!(found(true, &[("lower.1.tmp", "ab")], &["a"], &["b"]), "");
    assert_eq!(found(true, &[("lower.1", "ab"), ("lower.2.tmp", "a")], &["a"], &["b"]), "");
}

#[test]
fn repeated_lines_never_make_it_find_more_than_was_written() {
    let (mut rng, mut finds) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..300 {
        let mut letters = |most| (0..rng.usize(1..=most)).map(|_| rng.char('a'..='c')).collect::<String>();
        let (first, second, interrupted) = (letters(2), letters(2), letters(5));
        let written = &interrupted[..rng.usize(..=interrupted.len())];
        let found = found(
            false,
            &[("1-1", &[&*first, &second, written].concat())],
            &[&first, &second],
            &[&interrupted],
        );
        assert!(written.starts_with(&found), "{first} {second} {written} of {interrupted}: {found}");
        finds += usize::from(!found.is_empty());
    }
    assert!(finds > 20, "{finds}");
}

#[test]
fn other_formats_are_not_looked_at() {
    let compressed =
        [("hdfs.fileType", "CompressedStream"), ("hdfs.codeC", "gzip"), ("hdfs.path", "file:///o")];
    for keys in [&compressed[..], &compressed[2..]] {
        assert!(configure(&HDFS, keys).unwrap().find_written.is_none());
    }
}
