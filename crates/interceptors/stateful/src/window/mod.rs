//! Tumbling windows in event time.
//!
//! The store holds the totals of each window and key, in that order. When the [`Clock`] passes a
//! window's end its results go out, and later batches remove its entries a few at a time.

mod clock;
mod fixed;
mod shape;

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tailrace_core::plan::{Component, InterceptorPlan, StatefulPlan};
use tailrace_core::settings::{Settings, parse_duration};
use tailrace_core::stateful::{Effect, Outlet, Stateful, StatefulContext};
use tailrace_core::stored::Stored;
use tailrace_core::{Batch, BatchBuilder, ErrorKind, Event, Origin, Result};
use tailrace_disk::{Disk, OsDisk};

use self::clock::{Clock, Spans};
use self::shape::{Reading, Shape, Totals};
use crate::store::{Options, Position, Slice, Store};

/// The `window` interceptor.
pub const WINDOW: Component<InterceptorPlan> = Component {
    name: "window",
    classes: &[],
    summary: "On a sink: replaces events by their count, sum, minimum and maximum per key and span of event time.",
    configure: |settings| window_on_disk(settings, Arc::new(OsDisk)),
};

/// About the most results in one batch.
const PAGE: usize = 1000;

/// The plan of a `window` interceptor that keeps its log of changes on `disk`.
pub fn window_on_disk(settings: &mut Settings, disk: Arc<dyn Disk>) -> InterceptorPlan {
    let rules = Rules::declare(settings);
    let (shape, options) = (Shape::declare(settings), Options::declare(settings, disk));
    let open = move |context| Window::open(rules, shape.clone(), &options, context);
    StatefulPlan { makes_results: true, ..StatefulPlan::new(open) }.into()
}

#[derive(Clone, Copy)]
struct Rules {
    spans: Spans,
    on_late: Diversion,
    on_invalid: Diversion,
    closes_at_idle: bool,
}

/// What becomes of an event that no window takes.
#[derive(Clone, Copy)]
enum Diversion {
    DeadLetter,
    Drop,
}

impl Rules {
    fn declare(settings: &mut Settings) -> Self {
        let millis = |time: Duration| i64::try_from(time.as_millis()).unwrap_or(i64::MAX);
        let positive = |text: &str| match millis(parse_duration(text, Duration::from_secs(1))?) {
            0 => Err("it must be at least 1ms".to_owned()),
            size => Ok(size),
        };
        let help = "The length of a window, such as `1m`. Windows start at multiples of it from 1970 in UTC.";
        let size = settings.key("size", help).needed().parsed("seconds", positive).unwrap_or(1);
        let help = "How far event time must be past a window's end before the window closes.";
        let lateness = millis(settings.key("allowedLateness", help).seconds(0));
        let help = "A time further than this ahead of the newest closes windows only once ten events in a row agree.";
        let max_leap = millis(settings.key("maxLeap", help).seconds(86_400));
        let diversions = [("deadLetter", Diversion::DeadLetter), ("drop", Diversion::Drop)];
        let on_late =
            settings.key("onLate", "What becomes of an event whose window is closed.").choice(diversions);
        let help = "What becomes of an event whose time, key or values cannot be read.";
        let on_invalid = settings.key("onInvalid", help).choice(diversions);
        let help = "Close every window when the input runs out, as at the end of `--until-idle`.";
        let closes_at_idle = settings.key("closeAtIdle", help).flag(false);
        Self { spans: Spans { size, lateness, max_leap }, on_late, on_invalid, closes_at_idle }
    }
}

#[derive(Serialize, Deserialize)]
struct Saved {
    position: Position,
    clock: Clock,
    /// The size, keys and values that the open windows were made with.
    description: String,
}

impl Stored for Saved {
    const NAME: &'static str = "window state";
    const VERSION: u8 = 1;
}

struct Window {
    rules: Rules,
    shape: Shape,
    description: String,
    store: Store,
    clock: Clock,
    /// The clock as of the last checkpoint.
    saved_clock: Clock,
    /// Starts the ids of results.
    id_prefix: String,
    /// Up to this key the entries of closed windows are removed.
    swept: Option<Slice>,
    /// Whether that is all of them.
    is_swept: bool,
}

impl Stateful for Window {
    fn intercept(&mut self, batch: &Batch, outlet: &mut dyn Outlet) -> Result<()> {
        let (was_open_from, mut reading, mut merged) = (self.clock.closed_before, Reading::default(), 0);
        for event in batch.iter() {
            let Some((count, diversion, why)) = self.merge(event, &mut reading)? else {
                merged += 1;
                continue;
            };
            outlet.count(Effect::Noted(count), 1);
            match diversion {
                Diversion::DeadLetter => outlet.reject(event, &why),
                Diversion::Drop => outlet.count(Effect::Dropped, 1),
            }
        }
        outlet.count(Effect::Merged, merged);
        self.pass_results(was_open_from, outlet)?;
        self.sweep(2 * batch.len())
    }

    fn drain(&mut self, outlet: &mut dyn Outlet) -> Result<()> {
        let was_open_from = self.clock.closed_before;
        if self.rules.closes_at_idle {
            self.clock.close_all(self.rules.spans);
        } else if self.clock.has_open_windows() {
            tracing::info!(
                "the last windows stay open for later events; closeAtIdle = true would close them"
            );
        }
        self.pass_results(was_open_from, outlet)
    }

    fn needs_checkpoint(&self) -> bool {
        self.store.is_full() && self.store.has_changes()
    }

    fn prepare(&mut self, checkpoint: u64) -> Result<Option<Vec<u8>>> {
        if !self.store.has_changes() && self.clock == self.saved_clock {
            return Ok(None);
        }
        self.saved_clock = self.clock;
        let position = self.store.prepare(checkpoint)?;
        Saved { position, clock: self.clock, description: self.description.clone() }.to_bytes().map(Some)
    }

    fn commit(&mut self) -> Result<()> {
        self.store.commit()
    }
}

impl Window {
    fn open(rules: Rules, shape: Shape, options: &Options, context: StatefulContext) -> Result<Self> {
        let description = format!("size {}ms, {}", rules.spans.size, shape.description());
        let saved = context.committed.as_deref().map(Saved::from_bytes).transpose()?;
        if let Some(saved) =
            saved.as_ref().filter(|s| s.clock.has_open_windows() && s.description != description)
        {
            return Err(ErrorKind::Configuration.fatal(format!(
                "its open windows have {}, and the configuration now has {description}; put the old settings \
                 back and close the windows with closeAtIdle = true and --until-idle, or give the interceptor a \
                 new name to go on without them",
                saved.description
            )));
        }
        let clock = saved.as_ref().map_or(Clock::START, |saved| saved.clock);
        let store = Store::open(options, context.dir, saved.map(|saved| saved.position))?;
        let id_prefix = format!("{}:{}", context.owner, context.name);
        Ok(Self {
            rules,
            shape,
            description,
            store,
            clock,
            saved_clock: clock,
            id_prefix,
            swept: None,
            is_swept: false,
        })
    }

    /// Adds an event to its window. If it cannot, returns the name of a count, what to do and why.
    fn merge(
        &mut self,
        event: Event<'_>,
        reading: &mut Reading,
    ) -> Result<Option<(&'static str, Diversion, String)>> {
        let Rules { spans, on_late, on_invalid, .. } = self.rules;
        if let Err(why) = self.shape.read(event, reading) {
            return Ok(Some(("unreadable", on_invalid, why)));
        }
        let start = spans.start_of(reading.time);
        if start < self.clock.closed_before {
            return Ok(Some(("late", on_late, "it is late: its window is closed".to_owned())));
        }
        let key = entry_key(start, &reading.key);
        let stored = self.store.get(&key)?;
        let totals = stored.as_deref().map(Totals::from_bytes).transpose()?.unwrap_or_default();
        let Some(totals) = totals.with(reading) else {
            return Ok(Some(("unreadable", on_invalid, "it would take a sum beyond 10^26".to_owned())));
        };
        self.store.set(&key, Some(&totals.to_bytes()?));
        self.clock.observe(reading.time, spans);
        Ok(None)
    }

    /// Passes on the results of the closed windows that start at `from` or later.
    fn pass_results(&mut self, from: i64, outlet: &mut dyn Outlet) -> Result<()> {
        let end = self.clock.closed_before;
        self.is_swept &= from == end;
        let mut after = Some(Slice::from(&sortable(from)[..])).filter(|_| from < end);
        while let Some(key) = after {
            let page = self.store.page(&key, PAGE)?;
            let closed = &page.entries[..page.entries.partition_point(|(key, _)| start_of(key) < end)];
            for window in closed.chunk_by(|(a, _), (b, _)| start_of(a) == start_of(b)) {
                outlet.pass(self.results(window)?)?;
            }
            after = page.next.filter(|next| start_of(next) < end);
        }
        Ok(())
    }

    fn results(&self, window: &[(Slice, Slice)]) -> Result<Batch> {
        let start = window.first().map_or(0, |(key, _)| start_of(key));
        let mut results = BatchBuilder::default();
        results.origin(Origin { id_prefix: format!("{}:{start}", self.id_prefix), ..Origin::default() });
        results.common_header("timestamp", &start.to_string());
        for (key, totals) in window {
            let span = (start, start.saturating_add(self.rules.spans.size));
            let key = String::from_utf8_lossy(key.get(KEY_START..).unwrap_or_default());
            self.shape.write(span, &key, &Totals::from_bytes(totals)?, &mut results);
        }
        Ok(results.finish())
    }

    /// Removes about `limit` entries of closed windows. Removing all at once could fill memory.
    fn sweep(&mut self, limit: usize) -> Result<()> {
        if self.is_swept {
            return Ok(());
        }
        let end = self.clock.closed_before;
        let page = self.store.page(self.swept.as_deref().unwrap_or_default(), limit.max(1))?;
        for (key, _) in page.entries.iter().take_while(|(key, _)| start_of(key) < end) {
            self.store.set(key, None);
        }
        let next = page.next.filter(|next| start_of(next) < end);
        self.is_swept = next.is_none();
        self.swept = next.or_else(|| Some(sortable(end)[..].into()));
        Ok(())
    }
}

/// Where the group's key starts in an entry's key.
const KEY_START: usize = 9;

/// The byte after the time puts even an empty group key after the bare time, from which pages start.
fn entry_key(start: i64, key: &str) -> Vec<u8> {
    [&sortable(start)[..], b":", key.as_bytes()].concat()
}

fn sortable(time: i64) -> [u8; 8] {
    (time ^ i64::MIN).to_be_bytes()
}

fn start_of(entry_key: &[u8]) -> i64 {
    entry_key.first_chunk().map_or(0, |bytes| i64::from_be_bytes(*bytes)) ^ i64::MIN
}
