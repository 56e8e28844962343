//! Sampling live events. All the work happens on the watcher's thread.

use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use tailrace_core::plan::AgentPlan;
use tailrace_core::{Batch, ErrorKind, Event, Host, RealHost, Result, printable};
use tailrace_runtime::instruments::{Instruments, Stage};

use crate::snapshot::Sampled;

const BODY_BYTES: usize = 64 << 10;
const MOST_PER_SECOND: u32 = 10_000;
const SECOND: Duration = Duration::from_secs(1);

/// An open tap.
pub(crate) struct Tap {
    component: String,
    batches: Receiver<Batch>,
    host: RealHost,
    per_second: usize,
    /// When the current second ends, and how many events it may still have.
    allowance: (Instant, usize),
}

impl Tap {
    /// `component` is a name, or one like `sink.NAME`.
    pub fn open(
        plan: &AgentPlan,
        instruments: &Instruments,
        component: &str,
        per_second: u32,
    ) -> Result<Self> {
        let sources = plan.sources.keys().map(|name| (Stage::Source, "source", name));
        let channels = plan.channels.keys().map(|name| (Stage::Channel, "channel", name));
        let sinks = plan.sinks.keys().map(|name| (Stage::Sink, "sink", name));
        let all: Vec<_> = sources.chain(channels).chain(sinks).collect();
        let full_name = |(_, kind, name): &(Stage, &str, &String)| format!("{kind}.{name}");
        let found: Vec<_> =
            all.iter().copied().filter(|part| part.2 == component || full_name(part) == component).collect();
        let names = |parts: &[_]| parts.iter().map(full_name).collect::<Vec<_>>().join(", ");
        let shown = printable(component);
        let [(stage, kind, name)] = found[..] else {
            return Err(ErrorKind::Other.fatal(if found.is_empty() {
                format!("there is no component \"{shown}\"; the agent has: {}", names(&all))
            } else {
                format!("several components are called \"{shown}\"; choose one of: {}", names(&found))
            }));
        };
        let batches = instruments
            .tap(stage, name)
            .ok_or_else(|| ErrorKind::Other.retry(format!("{kind} {name} has not started yet")))?;
        let component = format!("{kind} {name}");
        let per_second = per_second.clamp(1, MOST_PER_SECOND) as usize;
        Ok(Self { component, batches, host: RealHost::default(), per_second, allowance: (Instant::now(), 0) })
    }

    /// The next events, if some come within `wait`. `None` once the component has closed.
    pub fn next(&mut self, wait: Duration) -> Option<Vec<Sampled>> {
        let (renewal, left) = &mut self.allowance;
        if *left == 0 {
            std::thread::sleep(wait.min(renewal.saturating_duration_since(Instant::now())));
            if Instant::now() < *renewal {
                return Some(Vec::new());
            }
            (*renewal, *left) = (Instant::now() + SECOND, self.per_second);
        }
        let batch = match self.batches.recv_timeout(wait) {
            Err(std::sync::mpsc::RecvTimeoutError::Disconnected) => return None,
            received => received.unwrap_or_default(),
        };
        let now = self.host.unix_millis();
        let events: Vec<_> =
            batch.iter().take(*left).map(|event| sampled(&self.component, now, event)).collect();
        *left -= events.len();
        Some(events)
    }
}

pub(crate) fn sampled(component: &str, unix_millis: i64, event: Event<'_>) -> Sampled {
    let (body, id) = (event.body(), event.id());
    Sampled {
        component: component.to_owned(),
        unix_millis,
        id: if id.starts_with(':') { String::new() } else { id },
        headers: event.headers().map(|(name, value)| (name.to_owned(), value.into_owned())).collect(),
        body: String::from_utf8_lossy(&body[..body.len().min(BODY_BYTES)]).into_owned(),
        body_bytes: body.len() as u64,
        reason: None,
    }
}
