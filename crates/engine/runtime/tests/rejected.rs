//! Dead letters on their way into the store and out of it, through crashes and power cuts.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tailrace_channel::Config;
use tailrace_core::channel::{ChannelContext, Proposal, Resumed};
use tailrace_core::interceptor::{Failure, Interceptor, Reject};
use tailrace_core::plan::{
    ChannelKind, ChannelNode, Input, InterceptorPlan, Selector, SourceNode, SourcePlan,
};
use tailrace_core::source::{Cursor, Poll, Positions, Progress, Put, Source};
use tailrace_core::testing::SimHost;
use tailrace_core::{Batch, BatchBuilder, Counts, ErrorKind, Fate, Result, Tally};
use tailrace_disk::{Fault, SimDisk};
use tailrace_runtime::dead_letters::{DeadLetters, Draft, Removal, Requests, Route, Store};
use tailrace_runtime::{Flows, Mode, OpenChannel, SourceDriver, Step, dead_letters};

const EVENTS: u64 = 40;

/// Gives the numbers below [`EVENTS`], a few at a time.
struct Numbers(Option<u64>);

impl Source for Numbers {
    fn poll(&mut self, _: Duration) -> Result<Poll> {
        let at = |position| Cursor { position, state: Vec::new() };
        let Some(first) = self.0 else {
            self.0 = Some(0);
            return Ok(Poll::Put(Put { cursors: vec![("numbers".into(), at(0))], ..Put::default() }));
        };
        let end = EVENTS.min(first + 7);
        self.0 = Some(end);
        if first == end {
            return Ok(Poll::Finished);
        }
        let progress = Progress { stream: "numbers".into(), positions: Positions::From(first), end: at(end) };
        let batch = Batch::of((first..end).map(|number| number.to_string()));
        Ok(Poll::Put(Put { progress: Some(progress), ..batch.into() }))
    }
}

/// Puts a star after each number, but rejects the multiples of this one.
struct Mask(u64);

impl Interceptor for Mask {
    fn intercept(&mut self, batch: Batch, reject: Reject<'_>) -> Batch {
        batch.rewrite(|event, edit| {
            if str::from_utf8(event.body()).unwrap().parse::<u64>().unwrap().is_multiple_of(self.0) {
                reject(
                    event,
                    Failure { kind: ErrorKind::BadInput, reason: "a multiple", detail: Some("of something") },
                );
                edit.discard();
            } else {
                edit.set_body(&[event.body(), b"*"].concat());
            }
        })
    }
}

struct World {
    rng: fastrand::Rng,
    disk: SimDisk,
    host: Arc<SimHost>,
    channels: BTreeMap<String, ChannelNode>,
}

impl World {
    /// `folder` exists on the real disk too, since the request for a replay is a real file.
    fn new(seed: u64, folder: &Path, names: &[&str]) -> Self {
        Self::with(seed, folder, names, |_, _| {})
    }

    /// `adjust` gets each channel's name and settings.
    fn with(seed: u64, folder: &Path, names: &[&str], adjust: impl Fn(&str, &mut Config)) -> Self {
        let disk = SimDisk::new(seed);
        let node = |name: &&str| {
            let dir = folder.join(name);
            std::fs::create_dir_all(&dir).unwrap();
            let mut config = Config { minimum_free_bytes: 0, ..Config::file(vec![dir.clone()]) };
            adjust(name, &mut config);
            let plan = config.plan(Arc::new(disk.clone()), 100, Duration::ZERO);
            ((*name).to_owned(), ChannelNode { plan, default_dir: dir, fingerprint: 0 })
        };
        let channels = names.iter().map(node).collect();
        Self { rng: fastrand::Rng::with_seed(seed), disk, host: SimHost::new(seed), channels }
    }

    fn source(&self, rejects_multiples_of: u64) -> SourceNode {
        SourceNode {
            kind: "",
            listens_on: None,
            plan: SourcePlan::new(Input::Replayable, |context| {
                assert!(context.resume.keys().all(|stream| stream == "numbers"));
                Ok(Numbers(context.resume.get("numbers").map(|cursor| cursor.position)))
            }),
            interceptors: vec![(
                "mask".into(),
                InterceptorPlan::new(move |_| Ok(Mask(rejects_multiples_of))),
            )],
            channels: self.channels.keys().cloned().collect(),
            selector: Selector::Replicating { optional: Vec::new() },
            fingerprint: 0,
        }
    }

    fn open(&self) -> Result<Vec<Arc<OpenChannel>>> {
        self.channels.iter().map(|(name, node)| OpenChannel::open(name, node, self.host.clone())).collect()
    }

    /// Steps a source until it has finished or waits for room.
    fn read_what_fits(&self, source: &SourceNode, channels: &[Arc<OpenChannel>]) {
        let (host, tally) = (self.host.clone(), Tally::default());
        let mut driver = SourceDriver::new("src", source, channels.to_vec(), true, host, tally).unwrap();
        for _ in 0..100 {
            driver.step(Mode::Run, Duration::ZERO).unwrap();
        }
    }

    /// Runs `life` again after each crash, until it gets to its end.
    fn through_crashes(&mut self, life: impl Fn(&Self, &[Arc<OpenChannel>]) -> Result<()>) {
        for attempt in 1.. {
            self.disk.plan_fault(Some((self.rng.u64(..8 * attempt), Fault::Halt)));
            let outcome = self.open().and_then(|channels| {
                life(self, &channels)?;
                channels.iter().try_for_each(|channel| channel.sync())
            });
            self.disk.plan_fault(None);
            assert!(outcome.is_ok() || self.disk.is_halted(), "{outcome:?}");
            if self.rng.bool() {
                self.disk.kill()
            } else {
                self.disk.power_cut()
            }
            if outcome.is_ok() {
                return;
            }
        }
    }

    fn read(&mut self, source: &SourceNode) {
        self.through_crashes(|world, channels| {
            let (host, tally) = (world.host.clone(), Tally::default());
            let mut driver = SourceDriver::new("src", source, channels.to_vec(), true, host, tally)?;
            loop {
                match driver.step(Mode::Run, Duration::ZERO)? {
                    Step::Busy => {}
                    Step::Done => return Ok(()),
                    Step::Failing(_) => return Err(ErrorKind::Other.retry("the source is failing")),
                }
            }
        });
    }

    fn replay(&mut self, source: Option<&SourceNode>) {
        self.request(|draft, letter| draft.replay(letter, &Route::back_to(&letter.by)));
        self.carry_out(source);
    }

    /// The dead letters of channel `a`, one by one.
    fn letters(&self) -> Vec<DeadLetters> {
        let runs =
            dead_letters::list("a", &self.channels["a"], self.host.clone()).unwrap().map(Result::unwrap);
        runs.flat_map(|run| run.numbers().map(move |number| run.part(number..number + 1))).collect()
    }

    fn request(&self, decide: impl Fn(&mut Draft, &DeadLetters) -> Result<()>) {
        let requests = Requests::of(&self.channels["a"]);
        let _lock = requests.lock().unwrap();
        let (claims, mut draft) = (requests.claims().unwrap(), Draft::new(&requests).unwrap());
        for letter in self.letters().iter().filter(|letter| !claims.has(letter.first)) {
            decide(&mut draft, letter).unwrap();
        }
        draft.submit(&*self.host).unwrap();
    }

    fn carry_out(&mut self, source: Option<&SourceNode>) {
        self.through_crashes(|world, channels| {
            let flows = Flows {
                sources: source.map(|node| ("src", node)).into_iter().collect(),
                channels: channels.iter().map(|channel| (channel.name.as_str(), channel)).collect(),
            };
            while flows.replay_dead_letters()? && !world.disk.is_halted() {}
            if world.disk.is_halted() { Err(ErrorKind::Other.retry("halted")) } else { Ok(()) }
        });
    }

    /// Each number must be once in the dead letters if it is such a multiple, and else once, masked, in each channel.
    fn check(&self, rejected_multiples_of: u64, expected_counts: &[(&str, u64)], seed: u64) {
        let bodies = |batch: &Batch| -> Vec<_> {
            batch.iter().map(|event| String::from_utf8(event.body().to_vec()).unwrap()).collect()
        };
        let sorted = |mut texts: Vec<String>| {
            texts.sort();
            texts
        };
        let (rejected, passed): (Vec<_>, Vec<_>) =
            (0..EVENTS).partition(|n| n.is_multiple_of(rejected_multiples_of));
        for channel in self.open().unwrap() {
            let mut held = Vec::new();
            let Ok(Resumed::Ready(mut lease)) = channel.consumer("reader").resume() else {
                panic!("no lease")
            };
            while let Some(batch) = lease.take(usize::MAX, Duration::ZERO).unwrap() {
                assert!(batch.iter().all(|event| event.headers().count() == 0), "seed {seed}");
                held.extend(bodies(&batch));
            }
            assert_eq!(sorted(held), sorted(passed.iter().map(|n| format!("{n}*")).collect()), "seed {seed}");
            let counts: Counts = channel.accounts().sources.remove("src").unwrap();
            assert_eq!(
                (counts.get(Fate::Read), counts.explained_reads(&channel.name)),
                (EVENTS, EVENTS as i64)
            );
            for (name, count) in expected_counts {
                assert_eq!(counts.by_name().get(*name).copied().unwrap_or(0), *count, "{name}, seed {seed}");
            }
        }
        let letters = dead_letters::list("a", &self.channels["a"], self.host.clone()).unwrap();
        let letters = letters.flat_map(|letters| bodies(&letters.unwrap().batch)).collect();
        assert_eq!(sorted(letters), sorted(rejected.iter().map(u64::to_string).collect()), "seed {seed}");
        self.disk.kill();
    }
}

#[test]
fn each_is_a_dead_letter_once_and_a_replay_takes_it_through_the_interceptor_once() {
    let folder = tempfile::tempdir().unwrap();
    for seed in 0..60 {
        let mut world = World::new(seed, folder.path(), if seed % 2 == 0 { &["a"] } else { &["a", "b"] });
        let (broken, half_mended) = (world.source(3), world.source(9));
        world.read(&broken);
        world.check(3, &[("dead_lettered_in_a", 14)], seed);
        world.replay(None);
        world.check(3, &[("dead_lettered_in_a", 14), ("replayed_from_a", 0)], seed);
        world.replay(Some(&half_mended));
        world.read(&half_mended);
        world.check(9, &[("dead_lettered_in_a", 14 + 5), ("replayed_from_a", 14)], seed);
    }
}

#[test]
fn a_replay_into_a_memory_channel_does_not_wait_for_a_sink_after_each_lot() {
    let folder = tempfile::tempdir().unwrap();
    let world = World::with(1, folder.path(), &["a"], |_, config| config.kind = ChannelKind::Memory);
    let channels = world.open().unwrap();
    world.read_what_fits(&world.source(1), &channels);
    world.request(|draft, letter| draft.replay(letter, &Route::back_to(&letter.by)));

    let mended = world.source(EVENTS);
    let flows = Flows { sources: [("src", &mended)].into(), channels: [("a", &channels[0])].into() };
    assert!(flows.replay_dead_letters().unwrap());
    // Zero is a multiple of every number.
    assert_eq!(channels[0].status().queued, EVENTS - 1);
}

#[test]
fn no_channel_gets_past_a_rejected_event_while_the_one_with_the_dead_letters_is_full() {
    let folder = tempfile::tempdir().unwrap();
    let world = World::with(1, folder.path(), &["a", "b"], |name, config| {
        if name == "a" {
            config.capacity = 7;
        }
    });
    let mut channels = world.open().unwrap();
    channels.reverse();
    let source = SourceNode { channels: vec!["b".into(), "a".into()], ..world.source(3) };
    world.read_what_fits(&source, &channels);

    let [b, a] = [0, 1].map(|index| channels[index].producer("src").stored().streams["numbers"].mark);
    assert!(a < EVENTS);
    assert_eq!(b, a);
}

fn number_in(letter: &DeadLetters) -> u64 {
    str::from_utf8(letter.batch.get(0).unwrap().body()).unwrap().parse().unwrap()
}

fn queued(channel: &OpenChannel) -> Vec<String> {
    let Ok(Resumed::Ready(mut lease)) = channel.consumer("reader").resume() else { panic!("no lease") };
    let mut bodies = Vec::new();
    while let Some(batch) = lease.take(usize::MAX, Duration::ZERO).unwrap() {
        bodies.extend(batch.iter().map(|event| String::from_utf8(event.body().to_vec()).unwrap()));
    }
    bodies
}

#[test]
fn chosen_letters_leave_once_in_any_order_and_the_rest_keep_their_numbers() {
    let folder = tempfile::tempdir().unwrap();
    for seed in 0..40 {
        let mut world = World::new(seed, folder.path(), &["a", "b"]);
        let (broken, mended) = (world.source(1), world.source(EVENTS));
        world.read(&broken);
        // Each request comes back to letters that are older than the last one's.
        for remainder in (1..8).rev() {
            world.request(|draft, letter| match remainder {
                _ if number_in(letter) % 8 != remainder => Ok(()),
                7 | 6 => draft.replay(letter, &Route::back_to(&letter.by)),
                5 | 4 => draft.replay(letter, &Route::Home),
                3 => draft.replay(letter, &Route::Channel { name: "b".into(), id: None }),
                2 => draft.remove(letter, Removal::Export),
                _ => draft.remove(letter, Removal::Discard),
            });
        }
        // This finds only those that no request has.
        world.request(|_, letter| {
            assert!(number_in(letter).is_multiple_of(8));
            Ok(())
        });
        world.carry_out(Some(&mended));

        let left: Vec<_> = world.letters().iter().map(|letter| (letter.first, number_in(letter))).collect();
        assert_eq!(left, [0, 8, 16, 24, 32].map(|number| (number, number)), "seed {seed}");
        let channels = world.open().unwrap();
        let texts = |remainders: &[(u64, &str)]| -> Vec<String> {
            remainders
                .iter()
                .flat_map(|&(first, end)| (first..EVENTS).step_by(8).map(move |n| format!("{n}{end}")))
                .collect()
        };
        assert_eq!(queued(&channels[0]), texts(&[(7, "*"), (6, "*"), (5, ""), (4, "")]), "seed {seed}");
        assert_eq!(queued(&channels[1]), texts(&[(7, "*"), (6, "*"), (3, "")]), "seed {seed}");
        let (a, b) = (channels[0].accounts(), channels[1].accounts());
        let store = &a.dead_letters;
        let removed = (store.total(Fate::Discarded), store.total(Fate::Exported));
        assert_eq!((store.held, removed, a.replayed, b.replayed), (5, (5, 5), 10, 5), "seed {seed}");
    }
}

#[test]
fn a_replay_that_the_first_release_asked_for_is_carried_out() {
    let folder = tempfile::tempdir().unwrap();
    let mut world = World::new(1, folder.path(), &["a"]);
    let (broken, mended) = (world.source(3), world.source(EVENTS + 1));
    world.read(&broken);
    std::fs::write(folder.path().join("a/tailrace.replay-request"), "13\n").unwrap();
    world.carry_out(Some(&mended));
    // The last came after the request, and zero is rejected again.
    assert_eq!(world.letters().iter().map(number_in).collect::<Vec<_>>(), [39, 0]);
    assert_eq!(queued(&world.open().unwrap()[0]).len(), 38);
}

/// A proposal as the first release stored it: one batch, in which each event has a copy of every header.
fn rejecting(events: u64, header_bytes: usize) -> Proposal {
    let (mut letters, header) = (BatchBuilder::default(), "x".repeat(header_bytes));
    for number in 0..events {
        letters.push(number.to_string().as_bytes());
        letters.header("long", &header);
    }
    Proposal { dead_letters: Some(letters.finish().to_parts().unwrap()), ..Proposal::default() }
}

impl World {
    fn store(&self) -> Store {
        let (node, host) = (&self.channels["a"], self.host.clone());
        Store::new(node, ChannelContext { name: "a".into(), default_dir: node.default_dir.clone(), host })
    }
}

#[test]
fn a_lot_of_several_frames_and_above_the_capacity_is_stored_once() {
    let folder = tempfile::tempdir().unwrap();
    // Two of these frames fill a segment.
    let (small, large) = (rejecting(1, 1), rejecting(4, 2 << 20));
    for seed in 0..8 {
        let mut world = World::with(seed, folder.path(), &["a"], |_, config| config.dead_letter_capacity = 2);
        world.store().keep(7, "sink", 1, &small).unwrap();
        world.through_crashes(|world, _| world.store().keep(7, "sink", 2, &large));
        assert_eq!(world.letters().iter().map(number_in).collect::<Vec<_>>(), [0, 0, 1, 2, 3], "seed {seed}");

        let full = world.store().keep(7, "sink", 3, &small).unwrap_err();
        assert_eq!(full.kind(), ErrorKind::DeadLettersFull);
    }
}

#[test]
fn a_lot_of_the_first_release_that_no_frame_could_hold_is_stored() {
    let folder = tempfile::tempdir().unwrap();
    let node =
        Config::file(vec![folder.path().into()]).plan(Arc::new(tailrace_disk::OsDisk), 100, Duration::ZERO);
    let mut world = World::new(1, folder.path(), &["a"]);
    world.channels.get_mut("a").unwrap().plan = node;
    let events = (Batch::MAX_BYTES >> 20) as u64 + 1;
    world.store().keep(7, "sink", 1, &rejecting(events, 1 << 20)).unwrap();
    let runs = dead_letters::list("a", &world.channels["a"], world.host.clone()).unwrap();
    assert!(runs.map(|run| number_in(&run.unwrap())).eq(0..events));
}
