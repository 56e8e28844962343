//! Counting the events that an interceptor cannot handle.

use std::time::Duration;

use crate::interceptor::InterceptorContext;
use crate::{Count, Event};

impl InterceptorContext {
    /// Starts a count called `KIND_in_NAME`. `what` tells the log what is wrong and what becomes of the event.
    pub fn trouble(&self, kind: &str, what: &str) -> Trouble {
        Trouble {
            context: self.clone(),
            count: Count::figure(format!("{kind}_in_{}", self.name)),
            what: what.to_owned(),
            events: 0,
            example: None,
            next_log: Duration::ZERO,
        }
    }
}

/// Counts events that an interceptor cannot handle, and logs one of them a minute.
pub struct Trouble {
    context: InterceptorContext,
    count: Count,
    what: String,
    events: u64,
    example: Option<String>,
    next_log: Duration,
}

impl Trouble {
    /// Notes one event.
    pub fn note(&mut self, event: Event<'_>) {
        self.note_why(event, "");
    }

    /// Notes one event, with a detail that holds none of its text.
    pub fn note_why(&mut self, event: Event<'_>, detail: impl std::fmt::Display) {
        self.events += 1;
        self.example.get_or_insert_with(|| format!("{}{detail}", crate::printable(event.id())));
    }

    /// Counts what was noted. Call it after each batch.
    pub fn flush(&mut self) {
        let Some(example) = self.example.take() else { return };
        let InterceptorContext { name, host, tally } = &self.context;
        tally.add(self.count.clone(), std::mem::take(&mut self.events));
        if host.now() >= self.next_log {
            self.next_log = host.now() + Duration::from_secs(60);
            let total = tally.get(self.count.clone());
            tracing::warn!("interceptor \"{name}\": {} ({total} so far, such as event {example})", self.what);
        }
    }
}
