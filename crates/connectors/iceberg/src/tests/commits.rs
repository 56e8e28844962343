//! What the conformance suite cannot know of: several tables, and tables that change under the sink.

use std::fs;

use tailrace_core::Count;
use tailrace_core::sink::{Prepared, Span};
use tailrace_core::stored::Stored;
use tailrace_core::takeover::Claim;
use tailrace_core::testing::configure;

use super::*;
use crate::intent::Appends;

fn two_tables() -> (Rig, Intent) {
    let mut rig = Rig::new("table = db.%{name}");
    rig.write(&numbered(0..2).with_header("name", "a"));
    rig.write(&numbered(2..5).with_header("name", "b"));
    let intent = rig.prepare();
    (rig, intent)
}

fn commit_to_one(rig: &mut Rig, intent: &Intent, index: usize) {
    let one = Appends(vec![Appends::from_bytes(&intent.prepared.value).unwrap().0.remove(index)]);
    let prepared = Prepared { value: one.to_bytes().unwrap(), ..Prepared::default() };
    rig.parts().0.commit(&Intent { prepared, ..intent.clone() }).unwrap();
}

fn accept(rig: &mut Rig, error: &tailrace_core::Error) {
    assert!(!error.is_retryable());
    let message = error.to_string();
    rig.set(&message[message.find("acceptTableState").unwrap()..]);
}

#[test]
fn an_idle_sink_commits_nothing() {
    let mut rig = Rig::new("schema = seq long");
    rig.deliver([r#"{"seq":0}"#]);
    let before = rig.table(TABLE).metadata_location;
    assert_eq!(rig.prepare().prepared, Prepared::default());
    rig.deliver(["only a dead letter"]);
    rig.restart(None).unwrap();
    assert_eq!(rig.table(TABLE).metadata_location, before);
}

#[test]
fn a_checkpoint_that_reached_one_table_rolls_forward_to_the_other() {
    let (mut rig, intent) = two_tables();
    commit_to_one(&mut rig, &intent, 0);
    assert_eq!([rig.seqs("db.a"), rig.seqs("db.b")], [vec![0, 1], vec![]]);
    assert_eq!(rig.restart(Some(&intent)), Ok(Some(Outcome::Committed)));
    assert_eq!([rig.seqs("db.a"), rig.seqs("db.b")], [vec![0, 1], vec![2, 3, 4]]);
}

#[test]
fn a_checkpoint_that_one_table_cannot_take_is_kept_out_of_the_other() {
    let (mut rig, intent) = two_tables();
    fs::remove_dir_all(rig.warehouse.path().join("db/b/data")).unwrap();
    assert_eq!(rig.restart(Some(&intent)), Ok(Some(Outcome::Aborted)));
    assert!(rig.seqs("db.a").is_empty());
    rig.write(&numbered(0..2).with_header("name", "a"));
    rig.write(&numbered(2..5).with_header("name", "b"));
    rig.commit();
    assert_eq!([rig.seqs("db.a"), rig.seqs("db.b")], [vec![0, 1], vec![2, 3, 4]]);
}

#[test]
fn a_table_that_was_withdrawn_from_still_gets_a_checkpoint_that_is_in_another() {
    let mut rig = Rig::new("table = db.%{name}");
    ["a", "b", "c"].iter().for_each(|name| _ = rig.write(&numbered(0..1).with_header("name", name)));
    let intent = rig.prepare();
    commit_to_one(&mut rig, &intent, 1);
    fs::remove_dir_all(rig.warehouse.path().join("db/c/data")).unwrap();
    rig.set("acceptTableState = incomplete:1");
    assert_eq!(rig.restart(Some(&intent)), Ok(Some(Outcome::Committed)));
    assert_eq!(["db.a", "db.b", "db.c"].map(|name| rig.seqs(name).len()), [1, 1, 0]);
}

#[test]
fn a_checkpoint_that_can_reach_only_one_table_is_never_lost_in_silence() {
    let (mut rig, intent) = two_tables();
    commit_to_one(&mut rig, &intent, 0);
    fs::remove_dir_all(rig.warehouse.path().join("db/b/data")).unwrap();
    rig.set("acceptTableState = incomplete:0");
    let error = rig.restart(Some(&intent)).unwrap_err();
    assert!(error.to_string().contains("their 3 rows"), "{error}");
    accept(&mut rig, &error);
    assert_eq!(rig.restart(Some(&intent)), Ok(Some(Outcome::Committed)));
    assert_eq!((rig.seqs("db.a"), rig.context.tally.get(Count::loss("rows"))), (vec![0, 1], 3));
    rig.restart(None).unwrap();
    rig.write(&numbered(5..6).with_header("name", "b"));
    rig.commit();
    assert_eq!(rig.seqs("db.b"), [5]);
}

#[test]
fn a_dropped_table_is_made_again_only_on_request() {
    for has_open_intent in [false, true] {
        let mut rig = Rig::new("schema = seq long");
        rig.deliver([r#"{"seq":0}"#]);
        let open = has_open_intent.then(|| (rig.write(&numbered(1..2)), rig.prepare()).1);
        rig.set("");
        fs::remove_dir_all(rig.warehouse.path()).unwrap();
        let error = rig.restart(open.as_ref()).unwrap_err();
        assert!(error.to_string().contains("dropped") && load(rig.warehouse.path(), TABLE).is_none());
        accept(&mut rig, &error);
        assert_eq!(rig.restart(open.as_ref()), Ok(has_open_intent.then_some(Outcome::Aborted)));
        rig.restart(None).unwrap();
        rig.deliver([r#"{"seq":1}"#]);
        assert_eq!(rig.seqs(TABLE), [1]);

        rig.set("");
        fs::remove_dir_all(rig.warehouse.path()).unwrap();
        assert!(rig.restart(None).is_err(), "the key excuses one loss only");
    }
}

#[test]
fn a_mishap_that_struck_two_tables_can_be_accepted() {
    for is_dropped in [true, false] {
        let (mut rig, intent) = two_tables();
        // Either both are gone while the intent is open, or the channel has forgotten its commits to both.
        rig.parts().0.commit(&intent).unwrap();
        rig.set("");
        if is_dropped {
            fs::remove_dir_all(rig.warehouse.path()).unwrap();
        }
        let start = |rig: &mut Rig| {
            rig.restart(Some(&intent).filter(|_| is_dropped))?;
            let (sink, recorder) = rig.parts();
            sink.write(&numbered(5..6).with_header("name", "a"), recorder)?;
            sink.write(&numbered(6..7).with_header("name", "b"), recorder)?;
            sink.prepare(&intent.checkpoint, false, recorder)
        };
        for _ in 0..2 {
            let error = start(&mut rig).unwrap_err();
            accept(&mut rig, &error);
        }
        assert_eq!(Appends::from_bytes(&start(&mut rig).unwrap().value).unwrap().0.len(), 2);
    }
}

#[test]
fn a_partition_claimed_before_its_table_is_inferred_is_fenced_once_it_is() {
    let claim = Claim { log: "topic".into(), partition: 0, offset: 0, left_at: None };
    let checkpoint =
        |start, end| Checkpoint { spans: vec![Span { partition: 0, start, end }], ..Checkpoint::default() };
    let (mut first, mut second) = (Rig::new(""), Rig::new(""));
    second.keys.clone_from(&first.keys);
    second.context.channel_id = 2;
    assert_eq!([&mut first, &mut second].map(|rig| rig.parts().0.claim(&claim)), [Ok(0), Ok(0)]);

    let (sink, recorder) = first.parts();
    for (batch, checkpoint) in
        [(Batch::of(["not JSON"]), checkpoint(0, 1)), (numbered(1..3), checkpoint(1, 3))]
    {
        sink.write(&batch, recorder).unwrap();
        let prepared = sink.prepare(&checkpoint, false, recorder).unwrap();
        sink.commit(&Intent { checkpoint, prepared }).unwrap();
    }
    second.write(&numbered(0..3));
    let (sink, recorder) = second.parts();
    assert!(sink.prepare(&checkpoint(0, 3), false, recorder).unwrap_err().is_retryable());
    second.restart(None).unwrap();
    // Once the table exists it is known by its UUID, and before any claim.
    let [created, found] =
        [&mut first, &mut second].map(|rig| rig.parts().0.offsets_at().unwrap().to_owned());
    assert!(created == found && found.len() == 36 && !found.contains(TABLE), "{created} {found}");
    assert_eq!((second.parts().0.claim(&claim), first.seqs(TABLE)), (Ok(3), vec![1, 2]));
}

#[test]
fn an_intent_is_settled_in_a_warehouse_that_is_no_longer_configured() {
    let (rig, intent) = two_tables();
    let plan =
        |warehouse| configure(&crate::COMPONENT, &[("warehouse", warehouse), ("table", "db.new")]).unwrap();
    let address = plan(rig.warehouse.path().to_str().unwrap()).destination.address;
    let mut sink = plan("/nowhere").open_at.unwrap()((rig.context.clone(), address)).unwrap();
    assert_eq!(sink.resolve(&intent, &mut NoReplay), Ok(Outcome::Committed));
    sink.recover(&rig.recorder.state, &mut MemoryRecorder::default()).unwrap();
    assert_eq!([rig.seqs("db.a"), rig.seqs("db.b")], [vec![0, 1], vec![2, 3, 4]]);
    assert!(load(rig.warehouse.path(), "db.new").is_none());
}

/// Gives a table that has one snapshot this many.
fn lengthen_history(rig: &mut Rig, name: &str, count: u64) {
    rig.edit(name, |table| {
        let snapshots = table["snapshots"].as_array_mut().unwrap();
        for id in 1..count {
            let mut copy = snapshots[0].clone();
            copy["snapshot-id"] = id.into();
            snapshots.push(copy);
        }
    });
}

#[test]
fn checkpoints_are_put_off_while_all_their_tables_have_a_long_history() {
    let host = tailrace_core::testing::SimHost::new(1);
    let mut rig = Rig::new("table = db.%{name}\nschema = seq long\ntableProperties.gc.enabled = false");
    rig.context.host = host.clone();
    let write = |rig: &mut Rig, name: &str| rig.write(&numbered(0..1).with_header("name", name));
    write(&mut rig, "long");
    rig.commit();
    lengthen_history(&mut rig, "db.long", 3199);
    write(&mut rig, "long");
    rig.commit();
    assert_eq!(write(&mut rig, "short"), Urgency::Normal);
    rig.commit();
    assert_eq!([write(&mut rig, "long"), write(&mut rig, "short")], [Urgency::Later, Urgency::Normal]);
    rig.commit();
    assert_eq!(write(&mut rig, "long"), Urgency::Later);
    host.advance(std::time::Duration::from_secs(11));
    assert_eq!(write(&mut rig, "long"), Urgency::Normal);
}
