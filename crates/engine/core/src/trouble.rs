//! Counting the events that an interceptor cannot handle.

use std::collections::BTreeMap;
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
            reasons: BTreeMap::new(),
        }
    }
}

/// Further reasons are counted together.
const REASONS_MAX: usize = 20;

/// Counts events that an interceptor cannot handle, and logs one a minute for each reason.
pub struct Trouble {
    context: InterceptorContext,
    count: Count,
    what: String,
    /// By the detail that was noted.
    reasons: BTreeMap<String, Noted>,
}

#[derive(Default)]
struct Noted {
    /// Since the interceptor was opened.
    total: u64,
    /// Since the last flush, with the id of the first.
    new: Option<(u64, String)>,
    next_log: Duration,
}

impl Trouble {
    /// Notes one event.
    pub fn note(&mut self, event: Event<'_>) {
        self.note_why(event, "");
    }

    /// Notes one event, with a detail that holds none of its text.
    pub fn note_why(&mut self, event: Event<'_>, detail: impl std::fmt::Display) {
        let mut detail = detail.to_string();
        if self.reasons.len() >= REASONS_MAX && !self.reasons.contains_key(&detail) {
            detail = ": other reasons".to_owned();
        }
        let noted = self.reasons.entry(detail).or_default();
        noted.new.get_or_insert_with(|| (0, crate::printable(event.id()))).0 += 1;
    }

    /// Counts what was noted. Call it after each batch.
    pub fn flush(&mut self) {
        let InterceptorContext { name, host, tally } = &self.context;
        for (detail, noted) in &mut self.reasons {
            let Some((events, id)) = noted.new.take() else { continue };
            tally.add(self.count.clone(), events);
            noted.total += events;
            if host.now() >= noted.next_log {
                noted.next_log = host.now() + Duration::from_secs(60);
                let (what, total) = (&self.what, noted.total);
                tracing::warn!("interceptor \"{name}\": {what} ({total} so far, such as event {id}{detail})");
            }
        }
    }
}
