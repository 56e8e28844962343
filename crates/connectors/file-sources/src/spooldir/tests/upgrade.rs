//! Positions that an earlier run stored, when it cut or decoded a file in another way.

use tailrace_core::source::Cursor;
use tailrace_core::stored::Stored;

use super::*;

/// Has the channel hold a cursor of file `a`, and its events below `mark`.
fn store(rig: &mut Rig, cursor: Cursor, mark: u64) {
    let streams =
        [StreamUpdate::Cursor(cursor), StreamUpdate::Mark(mark)].map(|update| ("s".to_owned(), update));
    rig.stored.apply(&SourceUpdate { streams: streams.into(), ..SourceUpdate::default() });
}

#[derive(serde::Serialize, serde::Deserialize)]
struct Version1(u64, Vec<u8>, Stamp, u64, u32, bool);

impl Stored for Version1 {
    const NAME: &'static str = "spooldir cursor";
    const VERSION: u8 = 1;
}

/// What is read of a file after version 1 sent `content`, and the channel took events up to `mark`.
fn rest_of(file: &[u8], keys: &[(&'static str, &'static str)], content: &str, mark: usize) -> Vec<String> {
    let mut rig = Rig::new(keys);
    rig.drop_in("a", file);
    let (stamp, position) = (Stamp::at(&rig.path("a")).unwrap().unwrap(), content.len() as u64);
    let place = Version1(1, b"a".into(), stamp, position, crc32fast::hash(content.as_bytes()), false);
    store(&mut rig, Cursor { position, state: place.to_bytes().unwrap() }, mark as u64);
    let rest = rig.run();
    assert_eq!((rig.names().concat(), rig.record().streams.len()), ("a.COMPLETED".to_owned(), 0));
    rest
}

#[test]
fn earlier_versions_of_a_cursor_are_read() {
    let stamp = Stamp { modified_nanos: 3, size: 300, inode: 9, born_nanos: Some(2) };
    let place = Place {
        serial: 7,
        position: 5,
        checksum: 6,
        is_complete: true,
        bom: place::Bom::Ignored,
        ..Place::start_of("a".as_ref(), stamp)
    };
    assert_eq!(Place::from_bytes(b"\x01\x07\x01a\x06\xac\x02\x09\x01\x04\x05\x06\x01").unwrap(), place);
    let second = b"\x02\x07\x01a\x06\xac\x02\x09\x01\x04\x05\x06\x01\x01\x08\x00\x01";
    assert_eq!(Place::from_bytes(second).unwrap(), Place { head_checksum: Some(8), ..place });
}

#[test]
fn a_file_that_version_1_began_continues_whatever_its_bytes() {
    assert_eq!(rest_of(b"\xef\xbb\xbf1\r\n\xff2\r\n3\r\n", &[], "\u{feff}1\r\n", 6), ["\u{fffd}2", "3"]);
    assert_eq!(rest_of(b"\xef\xbb\xbf1\n2\n3\n", &[], "", 7), ["3"]);
    assert_eq!(rest_of(b"\xef\xbb\xbf1\n2\n", &[("inputCharset", "ISO-8859-1")], "ï»¿1\n", 8), ["2"]);
    let utf16 = b"\xff\xfe1\0\n\x002\0\n\0";
    assert_eq!(rest_of(utf16, &[("inputCharset", "UTF-16")], "1\n", 2), ["2"]);
    assert_eq!(rest_of(utf16, &[("inputCharset", "UTF-16LE")], "\u{feff}1\n", 5), ["2"]);
    // It was set aside at its first byte.
    assert_eq!(rest_of(utf16, &[], "", 0), ["1", "2"]);
}

#[test]
fn the_rest_of_a_line_that_version_1_split_is_not_lost() {
    let (part, long) = ("x".repeat(2048), "y".repeat(5000));
    let file = format!("{part}rest\r\n{part}\r\n{long}\r\n");
    assert!(rest_of(file.as_bytes(), &[], &part, 2048) == ["rest", &part, &long]);
    assert!(rest_of(file.as_bytes(), &[], "", 2048) == ["rest", &part, &long]);
    // The second line was split between its text and its CR.
    assert!(rest_of(file.as_bytes(), &[], "", 4102) == [long.as_str()]);
    assert!(rest_of(file.as_bytes(), &[], &file[..4102], 4102) == [long.as_str()]);
}

#[test]
fn a_first_put_that_was_stored_in_part_is_not_repeated_when_the_file_has_grown() {
    for (now, rest) in [("1\n2\n3\n", &["2", "3"][..]), ("4\n5\n6\n", &["4", "5", "6"])] {
        let mut rig = Rig::new(&[]);
        rig.drop_in("a", "1\n2\n");
        rig.step();
        let (_, announced) = rig.puts.pop().unwrap().cursors.remove(0);
        store(&mut rig, announced, 2);
        rig.crash(0);
        fs::write(rig.path("a"), now).unwrap();
        assert_eq!(rig.run(), rest);
    }
}
