//! From a file's bytes to its lines.

use tailrace_core::Count;
use tailrace_java::Charset;

use super::*;
use crate::compressed::tests::{READABLE, pack};

#[test]
fn crlf_gives_the_same_events_as_lf() {
    let limit = [("deserializer.maxLineLength", "3")];
    for end in ["\n", "\r\n"] {
        assert_eq!(events_of("a\n\nb\rc\nlast".replace('\n', end), &[]), ["a", "", "b\rc", "last"]);
        assert_eq!(
            events_of("abc\nabcdefg\n日本語だ\nab😀c".replace('\n', end), &limit),
            ["abc", "abc", "def", "g", "日本語", "だ", "ab", "😀c"]
        );
    }
}

#[test]
fn a_long_line_stays_whole() {
    let line = "x".repeat(3 << 20);
    assert!(events_of(format!("a\n{line}\nb\n"), &[]) == ["a", &line, "b"]);
}

#[test]
fn an_empty_file_is_finished_without_an_event() {
    for deserializer in ["LINE", "BLOB", "AVRO"] {
        let mut rig = Rig::new(&[("deserializer", deserializer)]);
        rig.drop_in("a", "");
        assert_eq!((rig.run().len(), rig.names()), (0, vec!["a.COMPLETED".to_owned()]), "{deserializer}");
    }
    for bytes in [&b"\xef\xbb\xbf"[..], b"\xff\xfe", &gzip("")] {
        assert!(events_of(bytes, &[]).is_empty());
    }
}

#[test]
fn characters_survive_the_edges_of_reads() {
    let line = "é日😀".repeat(111);
    assert_eq!(events_of(format!("{line}\n").repeat(3000), &[]), vec![line; 3000]);
}

#[test]
fn encodings_and_gzip_are_decoded() {
    assert_eq!(events_of([gzip("a\nb"), gzip("c\n")].concat(), &[]), ["a", "bc"]);
    assert_eq!(events_of(gzip(b"\xc8\xd5\n"), &[("inputCharset", "GBK")]), ["日"]);
    assert_eq!(events_of("a\nb", &[("deserializer.outputCharset", "UTF-16LE")]), ["a\0", "b\0"]);
}

#[test]
fn compressed_bytes_never_become_events() {
    let mut rig = Rig::new(&[]);
    rig.drop_in("lz4", b"\x04\x22\x4d\x18\x64\x40\xa7\nmore\n");
    for suffix in READABLE {
        let packed = pack(suffix, format!("{suffix}\r\n").as_bytes());
        rig.drop_in(suffix, &packed);
        rig.drop_in(&format!("cut-{suffix}"), &packed[..12]);
    }
    let mut read = rig.run();
    read.sort();
    assert_eq!(read, ["bz2", "gz", "xz", "zip", "zst"]);
    assert_eq!(
        (rig.tally.get(Count::figure("files_completed")), rig.tally.get(Count::figure("files_set_aside"))),
        (5, 6)
    );
}

#[test]
fn a_byte_order_mark_names_the_charset_and_reaches_no_event() {
    for actual in ["UTF-8", "UTF-16LE", "UTF-16BE"] {
        // Two files were joined, and an empty one after them.
        let bytes = Charset::named(actual).unwrap().encode("\u{feff}für 上\r\n\u{feff}b\r\n\u{feff}");
        for keys in [&[][..], &[("inputCharset", "UTF-16")], &[("inputCharset", "GBK")]] {
            assert_eq!(events_of(&bytes, keys), ["für 上", "b"], "{actual} {keys:?}");
        }
        assert_eq!(events_of(gzip(bytes), &[]), ["für 上", "b"], "{actual}");
    }
}

#[test]
fn bad_bytes_are_kept_and_counted_unless_a_policy_is_set() {
    let mut rig = Rig::new(&[("deserializer.maxLineLength", "4")]);
    rig.drop_in("a", b"caf\xe9\n\x80\x80\x80\x80\x80\nend\xe6");
    rig.run();
    assert_eq!(rig.bodies(), [&b"caf\xe9"[..], b"\x80\x80\x80\x80", b"\x80", b"end\xe6"]);
    assert_eq!(
        (rig.tally.get(Count::figure("malformed_characters")), rig.names()),
        (7, vec!["a.COMPLETED".to_owned()])
    );
    assert_eq!(events_of(b"a\xff\nb\n", &[("inputCharset", "GBK")]), ["a\u{fffd}", "b"]);
    assert_eq!(events_of(b"a\xffb\xe6", &[("decodeErrorPolicy", "ignore")]), ["ab"]);

    let mut rig = Rig::new(&[("decodeErrorPolicy", "replace")]);
    rig.drop_in("a", b"a\xffb\n");
    rig.run();
    assert_eq!(rig.bodies(), ["a\u{fffd}b".as_bytes()]);
}
