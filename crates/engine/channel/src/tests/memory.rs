//! What a memory channel does differently.

use tailrace_core::channel::Limits;
use tailrace_core::plan::Durability;

use super::*;

fn memory(change: impl FnOnce(&mut Config)) -> Story {
    Story::new(|config| {
        *config = Config { minimum_free_bytes: 0, ..Config::memory(config.dirs.clone()) };
        change(config);
    })
}

/// How many events of one byte fit.
fn room(channel: &LocalChannel) -> usize {
    channel.producer("src").room(&Batch::of(["x"; 9]))
}

#[test]
fn byte_capacity_charges_each_body_in_hundreds() {
    let channel = memory(|config| config.byte_capacity = Some(300)).open();
    put(&channel, "a");
    assert_eq!(channel.producer("src").room(&Batch::of([&"x".repeat(101), "b"])), 1);
    let lease = take(&channel, "k", 1);
    assert_eq!(room(&channel), 3);
    drop(lease);
    assert_eq!(room(&channel), 2);
}

#[test]
fn a_commit_gives_its_bytes_back_to_byte_capacity() {
    let channel = memory(|config| config.byte_capacity = Some(300)).open();
    for (outcome, expected) in [(Outcome::Committed, 3), (Outcome::Aborted, 1)] {
        put(&channel, "a b");
        intend(take(&channel, "k", 2)).unwrap().settle(outcome).unwrap();
        assert_eq!(room(&channel), expected);
    }
}

#[test]
fn limits_change_while_the_channel_is_open_and_keep_its_events() {
    for durability in [Durability::SyncEvery(Duration::from_secs(1)), Durability::Volatile] {
        let channel = memory(|config| (config.capacity, config.durability) = (3, durability)).open();
        put(&channel, "a b c");
        for (capacity, byte_capacity, expected) in [
            (5, None, 2),
            (1, None, 0),
            (9, Some(400), 1),
            (9, Some(100), 0),
            (9, None, 6),
            (9, Some(700), 4),
        ] {
            channel.set_limits(&Limits { capacity, byte_capacity, ..Limits::default() }).unwrap();
            assert_eq!(room(&channel), expected, "{durability:?} {capacity} {byte_capacity:?}");
            assert_eq!(peek(&channel, 9), "a b c");
        }
    }
}

#[test]
fn a_backlog_counts_against_both_capacities_after_a_restart() {
    let mut story = memory(|config| config.byte_capacity = Some(600));
    let channel = story.open();
    put(&channel, "a b c");
    intend(take(&channel, "k", 1)).unwrap();
    story.disk.kill();

    let channel = story.open();
    assert_eq!(room(&channel), 4);
    in_doubt(&channel, "k").settle(Outcome::Aborted).unwrap();
    assert_eq!(room(&channel), 3);
    channel.close().unwrap();
    story.disk.kill();
    story.config.capacity = 4;
    assert_eq!(room(&story.open()), 1);
}

#[test]
fn an_acknowledged_event_survives_a_kill_at_once_and_a_power_cut_after_a_second() {
    let story = memory(|_| {});
    story.store(["first"]);
    let (channel, before) = (story.open(), story.syncs());
    assert!(is_acknowledged(&channel, "second"));
    assert_eq!(story.syncs(), before);
    story.disk.kill();

    let channel = story.open();
    assert!(is_acknowledged(&channel, "third"));
    story.host.advance(Duration::from_secs(1));
    channel.maintain(NOW).unwrap();
    story.disk.power_cut();
    assert_eq!(peek(&story.open(), 9), "first second third");
}

#[test]
fn a_full_disk_takes_back_nothing_that_was_acknowledged() {
    let story = memory(|_| {});
    story.store(["first"]);
    let channel = story.open();
    assert!(is_acknowledged(&channel, "second"));
    // Another program takes any space that comes free.
    story.disk.set_capacity(0);
    assert!(!is_acknowledged(&channel, "third"));
    assert!(channel.sync().is_err());
    story.disk.kill();
    story.disk.set_capacity(u64::MAX);
    assert_eq!(peek(&story.open(), 9), "first second");
}

#[test]
fn a_source_keeps_its_input_until_the_events_are_delivered() {
    let channel = memory(|_| {}).open();
    let ticket = put(&channel, "a b").unwrap();
    channel.sync().unwrap();
    for is_safe in [false, true] {
        take(&channel, "k", 1).release(Counts::default()).unwrap();
        assert_eq!(channel.producer("src").is_safe(ticket), is_safe);
    }
}

#[test]
fn a_backlog_that_fills_the_disk_can_still_be_delivered() {
    let mut story = Story::new(|_| {});
    story.config = Config { capacity: 1000, ..Config::memory(story.config.dirs) };
    story.disk.set_capacity(20 << 20);
    let (channel, event) = (story.open(), "x".repeat(1 << 20));
    while put(&channel, &event).is_some() {
        channel.maintain(NOW).unwrap();
    }
    assert!((8..12).contains(&channel.status().queued), "{:?}", channel.status());
    intend(take(&channel, "k", 99)).unwrap().settle(Outcome::Committed).unwrap();
    story.host.advance(Duration::from_secs(1));
    (0..5).for_each(|_| channel.maintain(NOW).unwrap());
    assert!(put(&channel, &event).is_some());
}

#[test]
fn its_disk_stays_bounded_while_events_pass() {
    let (story, event) = (memory(|config| config.segment_bytes = 50_000), "x".repeat(1000));
    let channel = story.open();
    for _ in 0..20 {
        while put(&channel, &event).is_some() {}
        channel.sync().unwrap();
        channel.maintain(NOW).unwrap();
        // The capacity of 100 events with their frames, and a segment at each end.
        assert!((100_000..220_000).contains(&story.bytes()), "{}", story.bytes());
        take(&channel, "k", 100).release(Counts::default()).unwrap();
    }
}

#[test]
fn without_persist_it_keeps_only_the_cursor_of_what_was_delivered() {
    let story = memory(|config| config.durability = Durability::Volatile);
    let channel = story.open();
    let tickets = ["first second", "third"].map(|words| put(&channel, words).unwrap());
    take(&channel, "k", 2).release(Counts::default()).unwrap();
    channel.sync().unwrap();
    assert_eq!(tickets.map(|ticket| channel.producer("src").is_safe(ticket)), [true, false]);
    assert_eq!(position(&channel), Some(3));
    story.disk.power_cut();
    let channel = story.open();
    assert_eq!((position(&channel), peek(&channel, 9).as_str()), (Some(2), ""));
    assert_eq!((channel.status().forgotten, channel.status().lost), (1, 0));
}
