use std::sync::Arc;
use std::time::Duration;

use tailrace_core::plan::{Component, InterceptorPlan, StatefulPlan};
use tailrace_core::stateful::{Effect, Outlet, Stateful, StatefulContext};
use tailrace_core::testing::{SimHost, configure};
use tailrace_core::{Batch, Event, Result};

use crate::{DEDUP, WINDOW};

/// An interceptor with the part of the runtime that it needs.
struct Bench {
    plan: StatefulPlan,
    host: Arc<SimHost>,
    dir: tempfile::TempDir,
    committed: Option<Vec<u8>>,
    step: Option<Box<dyn Stateful>>,
    seen: Seen,
}

#[derive(Debug, Clone, Default, PartialEq)]
struct Seen {
    bodies: Vec<String>,
    ids: Vec<String>,
    reasons: Vec<String>,
    counts: std::collections::BTreeMap<Effect, u64>,
}

impl Outlet for Seen {
    fn pass(&mut self, batch: Batch) -> Result<()> {
        self.bodies.extend(batch.iter().map(|event| String::from_utf8_lossy(event.body()).into_owned()));
        self.ids.extend(batch.iter().map(Event::id));
        Ok(())
    }

    fn reject(&mut self, _: Event<'_>, reason: &str) {
        self.reasons.push(reason.to_owned());
    }

    fn count(&mut self, effect: Effect, events: u64) {
        *self.counts.entry(effect).or_default() += events;
    }
}

fn plan(component: &Component<InterceptorPlan>, keys: &str) -> Result<StatefulPlan> {
    let pairs: Vec<_> = keys.split(", ").filter_map(|pair| pair.split_once('=')).collect();
    Ok(configure(component, &pairs)?.stateful.unwrap())
}

impl Bench {
    fn new(component: &Component<InterceptorPlan>, keys: &str) -> Self {
        let (plan, dir) = (plan(component, keys).unwrap(), tempfile::tempdir().unwrap());
        Self { plan, host: SimHost::new(1), dir, committed: None, step: None, seen: Seen::default() }
    }

    fn open(&self) -> Result<Box<dyn Stateful>> {
        let (dir, committed, host) = (self.dir.path().to_owned(), self.committed.clone(), self.host.clone());
        (self.plan.open)(StatefulContext { name: "i".into(), dir, committed, owner: "c:k".into(), host })
    }

    /// Does some work in one checkpoint, and returns the bodies that came out.
    fn checkpoint(&mut self, work: impl FnOnce(&mut dyn Stateful, &mut Seen) -> Result<()>) -> Vec<String> {
        let (mut step, before) =
            (self.step.take().unwrap_or_else(|| self.open().unwrap()), self.seen.bodies.len());
        work(&mut *step, &mut self.seen).unwrap();
        if let Some(value) = step.prepare(1).unwrap() {
            self.committed = Some(value);
            step.commit().unwrap();
        }
        self.step = Some(step);
        self.seen.bodies[before..].to_vec()
    }

    fn send(&mut self, batch: &Batch) -> Vec<String> {
        self.checkpoint(|step, seen| step.intercept(batch, seen))
    }

    fn drain(&mut self) -> Vec<String> {
        self.checkpoint(|step, seen| step.drain(seen))
    }

    /// Goes as far as a checkpoint that does not commit.
    fn abort(&mut self, batch: &Batch) {
        let mut step = self.step.take().unwrap_or_else(|| self.open().unwrap());
        step.intercept(batch, &mut Seen::default()).unwrap();
        step.prepare(1).unwrap();
    }
}

fn times(times: impl IntoIterator<Item = u64>) -> Batch {
    Batch::of(times.into_iter().map(|time| format!(r#"{{"t":{time}}}"#)))
}

fn counted(start: u64, count: u64) -> String {
    format!(r#"{{"window_start":{start},"window_end":{},"count":{count}}}"#, start + 1000)
}

#[test]
fn dedup_goes_by_id_and_not_by_body() {
    let mut bench = Bench::new(&DEDUP, "");
    assert_eq!(bench.send(&Batch::of(["a", "a"]).numbered("web", 0)), ["a", "a"]);
    bench.abort(&Batch::of(["b"]).numbered("web", 2));
    assert_eq!(bench.send(&Batch::of(["a", "b"]).numbered("web", 1)), ["b"]);
    assert_eq!(bench.send(&Batch::of(["c"]).numbered("other", 1)), ["c"]);
    assert_eq!(bench.seen.counts[&Effect::Dropped], 1);
}

#[test]
fn dedup_passes_events_without_a_key() {
    let mut bench = Bench::new(&DEDUP, "field=a.id");
    let long = |end: u8| format!(r#"{{"a":{{"id":"{}{end}"}}}}"#, "x".repeat(100));
    let kept = [r#"{"a":{"id":"é"}}"#, "{}", "{}", "junk", r#"{"a":{"id":""}}"#, &long(1), &long(2)];
    assert_eq!(bench.send(&Batch::of(kept)), kept);
    assert_eq!(bench.send(&Batch::of([r#"{"a":{"id":null}}"#; 2])).len(), 2);
    assert!(bench.send(&Batch::of([r#"{"a":{"id":"\u00e9"},"retry":1}"#, &long(2)])).is_empty());
    assert_eq!((bench.seen.counts[&Effect::Noted("keyless")], bench.seen.counts[&Effect::Dropped]), (6, 2));
}

#[test]
fn dedup_forgets_a_key_after_the_limit_from_its_first_event() {
    let mut bench = Bench::new(&DEDUP, "header=h, within=10");
    let passed = [0, 9, 1, 9].map(|seconds| {
        bench.host.advance(Duration::from_secs(seconds));
        bench.send(&Batch::of(["a"]).with_header("h", "1")).len()
    });
    assert_eq!(passed, [1, 0, 1, 0]);
}

#[test]
fn dedup_removes_expired_keys_from_its_store() {
    let mut bench = Bench::new(&DEDUP, "within=1, memoryBytes=65536");
    let batch = |round: u64| Batch::of([""; 400]).numbered("web", round * 400);
    for round in 0..10 {
        bench.host.advance(Duration::from_secs(1));
        bench.send(&batch(round));
    }
    // With a longer limit, whatever is still stored counts again.
    (bench.step, bench.plan) = (None, plan(&DEDUP, "within=1h").unwrap());
    assert_eq!([0, 5, 9].map(|round| bench.send(&batch(round)).len()), [400, 400, 0]);
}

#[test]
fn a_window_has_exact_totals_by_key() {
    let mut bench = Bench::new(&WINDOW, "size=1m, keyHeaders=host, keyFields=a.k, valueFields=v");
    let bodies = [
        r#"{"a":{"k":"x\"y"},"v":0.1}"#,
        r#"{"a":{"k":"x\"y"},"v":"0.2"}"#,
        r#"{"a":{"k":7}}"#,
        r#"{"v":-3}"#,
    ];
    let at = |time| Batch::of(bodies).with_header("host", "h").with_header("timestamp", time);
    assert!(bench.send(&at("119999")).is_empty());
    let start = r#"{"window_start":60000,"window_end":120000,"host":"h","a_k":"#;
    let ends = [
        r#""x\"y","count":2,"v_count":2,"v_sum":0.3,"v_min":0.1,"v_max":0.2}"#,
        r#"7,"count":1,"v_count":0,"v_sum":null,"v_min":null,"v_max":null}"#,
        r#"null,"count":1,"v_count":1,"v_sum":-3,"v_min":-3,"v_max":-3}"#,
    ];
    assert_eq!(bench.send(&at("120000")), ends.map(|end| format!("{start}{end}")));
    assert!(bench.seen.ids.iter().all(|id| id.starts_with("c:k:i:60000:")));
}

#[test]
fn late_and_unreadable_events_are_counted_and_diverted() {
    let mut bench = Bench::new(&WINDOW, "size=1, allowedLateness=500ms, timeField=t, onInvalid=drop");
    assert_eq!(bench.send(&times([100, 1499, 200, 1500, 300])), [counted(0, 2)]);
    bench.send(&Batch::of(["junk", "{}"]));
    assert_eq!(bench.seen.reasons, ["it is late: its window is closed"]);
    let expected = [
        (Effect::Merged, 4),
        (Effect::Noted("late"), 1),
        (Effect::Noted("unreadable"), 2),
        (Effect::Dropped, 2),
    ];
    assert_eq!(bench.seen.counts, expected.into());
}

#[test]
fn one_wrong_clock_closes_nothing_but_a_real_gap_does() {
    let mut bench = Bench::new(&WINDOW, "size=1, timeField=t, maxLeap=1h");
    assert!(bench.send(&times([100, 4_000_000_000_000, 200])).is_empty());
    assert!(bench.send(&times([9_000_000; 9])).is_empty());
    assert_eq!(bench.send(&times([9_000_000])), [counted(0, 2)]);
    assert!(bench.seen.reasons.is_empty());
}

#[test]
fn a_wrong_clock_in_the_very_first_event_makes_nothing_late() {
    let mut bench = Bench::new(&WINDOW, "size=1, timeField=t");
    assert!(bench.send(&times([4_000_000_000_000])).is_empty());
    bench.step = None;
    assert_eq!(bench.send(&times([100, 200, 1000])), [counted(0, 2)]);
    assert!(bench.seen.reasons.is_empty());
}

#[test]
fn windows_close_at_idle_only_if_asked() {
    let mut bench = Bench::new(&WINDOW, "size=1, timeField=t");
    bench.send(&times([100]));
    assert!(bench.drain().is_empty());
    (bench.step, bench.plan) = (None, plan(&WINDOW, "size=2, timeField=t").unwrap());
    assert!(bench.open().err().unwrap().to_string().contains("its open windows have size 1000ms"));
    bench.plan = plan(&WINDOW, "size=1, timeField=t, closeAtIdle=true").unwrap();
    assert_eq!(bench.drain(), [counted(0, 1)]);
    bench.step = None;
    assert!(bench.drain().is_empty() && bench.send(&times([200])).is_empty());
    assert_eq!(bench.seen.counts[&Effect::Noted("late")], 1);
}

#[test]
fn results_depend_on_neither_batches_nor_aborts_nor_memory() {
    let mut rng = fastrand::Rng::with_seed(3);
    let event =
        |n: u64| format!(r#"{{"t":{},"k":{},"v":{}.25}}"#, n + rng.u64(..900), rng.u16(..3000), rng.i8(..));
    let events = Batch::of((0..6000).map(event));
    let keys = "size=2, allowedLateness=300ms, timeField=t, keyFields=k, valueFields=v, closeAtIdle=true";
    let (mut calm, mut rough) =
        (Bench::new(&WINDOW, keys), Bench::new(&WINDOW, &format!("{keys}, memoryBytes=65536")));
    calm.send(&events);
    let mut start = 0;
    while start < events.len() {
        let end = start + rng.usize(1..300);
        if rng.u8(..4) == 0 {
            rough.abort(&events.slice(start..start + 500));
        }
        rough.host.advance(Duration::from_secs(1000));
        rough.send(&events.slice(start..end));
        start = end;
    }
    assert_eq!(calm.drain(), rough.drain());
    assert!(
        rough.dir.path().join("tables").is_dir()
            && calm.seen.counts[&Effect::Noted("late")] > 0
            && calm.seen.ids.len() > 4000
    );
    assert!(calm.seen == rough.seen);
}

#[test]
fn bad_settings_are_refused() {
    let error = |component, keys| plan(component, keys).err().unwrap().to_string();
    assert_eq!(error(&WINDOW, ""), "size is required");
    assert_eq!(error(&WINDOW, "size=0"), "size is \"0\", but it must be at least 1ms");
    assert_eq!(error(&WINDOW, "size=1, keyFields=count"), "results would have two fields called \"count\"");
    assert_eq!(error(&DEDUP, "header=a, field=b"), "header and field exclude each other; remove one");
}

/// What this format's first release stored, as the committed value and the log.
fn fixture(component: &Component<InterceptorPlan>, keys: &str, [value, log]: [&str; 2]) -> Bench {
    let bytes = |hex: &str| -> Vec<u8> {
        (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
    };
    let bench = Bench { committed: Some(bytes(value)), ..Bench::new(component, keys) };
    std::fs::write(bench.dir.path().join("changes-0"), bytes(log)).unwrap();
    bench
}

#[test]
fn stored_state_still_opens_and_a_newer_version_is_refused() {
    let stored = [
        "01010024fc8199c1f2e8eca21180a0d5edee66",
        "14000000080000000e2d47b782062f7e22fd8ad0000000000000000000a8da769b010000",
    ];
    let mut dedup = fixture(&DEDUP, "", stored);
    assert_eq!(dedup.send(&Batch::of(["a", "b"]).numbered("web", 0)), ["b"]);
    let stored = [
        "0101002bf6d0dbdafef898e96b000001c801002073697a6520313030306d732c206b657973205b5d2c2076616c756573205b745d",
        "090000001a00000080000000000000003a01010101018080d287e2bc2d8080d287e2bc2d8080d287e2bc2d",
    ];
    let mut window = fixture(&WINDOW, "size=1, timeField=t, valueFields=t", stored);
    assert!(
        window.send(&times([200, 1000]))[0].ends_with(r#""t_count":2,"t_sum":300,"t_min":100,"t_max":200}"#)
    );

    for mut bench in [dedup, window] {
        bench.committed.as_mut().unwrap()[0] += 1;
        assert!(bench.open().err().unwrap().to_string().contains("has format version 2"));
    }
}
