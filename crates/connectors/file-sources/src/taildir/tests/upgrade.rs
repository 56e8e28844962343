//! Going on from version 1 of the cursors, whose release looked for fewer kinds of rotation.

use tailrace_core::stored::Stored as _;

use super::story::*;
use super::*;
use crate::taildir::content::{Opening, Sample, Stat};
use crate::taildir::framing::Seam;
use crate::taildir::state::{Generation, Role, State};

/// Gives the channel the cursor that the release stored for a file that it had read as bytes, up to `position`.
fn read_by_the_release(rig: &mut Rig, name: &str, position: usize) {
    let (path, bytes) = (Arc::<std::path::Path>::from(rig.path(name)), rig.read(name));
    let stat = Stat::of(&path).unwrap();
    let known = crate::taildir::content::without_trailing_nuls(&bytes);
    let state = State {
        role: Role::Followed,
        home: path.clone(),
        label: path.clone(),
        path,
        since: 0,
        stat,
        overwritten: false,
        length: known.len() as u64,
        head: Opening { start: 0, bytes: known.to_vec() }.head(),
        tail: Sample::of(0, &bytes[..position]),
        lookahead: Sample::default(),
        cut: None,
        seam: Seam::Whole,
        generation: Generation::default(),
        carried: Vec::new(),
        progress: None,
    };
    // Later versions add six fields at the end, which take a byte each while they are empty.
    let mut state = state.to_bytes().unwrap();
    state.truncate(state.len() - 6);
    state[0] = 1;
    let cursor = tailrace_core::source::Cursor { position: position as u64, state };
    let streams = vec![(format!("{:016x}", stat.id.inode), StreamUpdate::Cursor(cursor))];
    rig.record.get_or_insert_default().apply(&SourceUpdate { streams, ..Default::default() });
    fs::write(rig.path("../positions.json"), "[]").unwrap();
    rig.let_file_time_pass();
}

#[test]
fn what_the_release_delivered_and_lost_sight_of_is_not_read_again() {
    for rotations in [0, 2] {
        let mut rig = Rig::new(LOG);
        rig.append("old/app.log.1", "delivered\n");
        rig.append("old/app-1.log", "delivered\ntoo\n");
        rig.append("app.log", "read\n");
        rig.append("app.log.1.xz", pack("xz", b"delivered and then packed\n"));
        read_by_the_release(&mut rig, "app.log", 5);
        for number in 0..rotations {
            rig.append("app.log", format!("{number}\n"));
            rig.rename("app.log", &format!("old/app-{}.log", number + 2));
        }
        rig.append("app.log", "new\n");
        rig.settle();
        rig.crash();
        rig.compress("old/app.log.1", "old/app.log.1.bz2");
        rig.rename("app.log", "old/app.log.2");
        rig.append("app.log", "last\n");
        rig.settle();
        assert_eq!(rig.lines(), ["0", "1", "new", "last"][2 - rotations..]);
    }
}

#[test]
fn a_compressed_file_that_the_release_took_for_text_is_left_alone() {
    let mut rig = Rig::new(".*");
    rig.append("app.log.1.zst", pack("zst", b"delivered\n"));
    read_by_the_release(&mut rig, "app.log.1.zst", 12);
    rig.settle();
    rig.crash();
    rig.rename("app.log.1.zst", "app.log.2.zst");
    rig.settle();
    assert_eq!((rig.events.len(), rig.tally.counts().by_name()), (0, BTreeMap::new()));
}

#[test]
fn utf_16_that_the_release_took_for_bytes_goes_on_at_its_next_line() {
    let mut rig = Rig::new(LOG);
    rig.append("app.log", b"\xff\xfea\0\n\0");
    read_by_the_release(&mut rig, "app.log", 5);
    rig.settle();
    rig.append("app.log", b"b\0\n\0");
    rig.settle();
    assert_eq!(rig.lines(), ["b"]);
}
