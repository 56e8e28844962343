//! Where a replayed dead letter enters a sink's interceptors again.
//!
//! It goes on from where it was rejected, or `dedup` would take it for a repeat and `window` would count its
//! own result.

use tailrace_core::Event;
use tailrace_core::plan::InterceptorPlan;

use crate::trail;

/// On a dead letter: where in the chain it was rejected.
///
/// It starts with the channel's incarnation, which a client cannot know and so cannot forge. Then comes a colon
/// and the event's [`trail`]. Stored dead letters may also have a slash if the sink rejected them, or
/// `/INDEX/NAME`, which names the interceptor that did.
pub const HEADER: &str = crate::dead_letters::RESUME_HEADER;

/// The header of an event that is rejected after `trail`.
pub fn header(channel_id: u128, trail: &str) -> String {
    format!("{channel_id:032x}:{trail}")
}

/// Which of the interceptors an event has already passed. It is empty for all but replayed dead letters.
pub fn passed(event: Event<'_>, channel_id: u128, interceptors: &[(String, InterceptorPlan)]) -> Vec<bool> {
    let Some(header) = event.header(HEADER) else { return Vec::new() };
    let Some(place) = header.strip_prefix(&format!("{channel_id:032x}")) else { return Vec::new() };
    if let Some(trail) = place.strip_prefix(':') {
        return trail::passed(trail, &trail::labels(interceptors));
    }
    let Some((index, name)) = place.trim_start_matches('/').split_once('/') else {
        return vec![true; interceptors.len()];
    };
    // If that one was renamed or removed, whichever has its place now.
    let named = interceptors.iter().position(|(listed, _)| listed == name);
    vec![true; named.unwrap_or_else(|| index.parse().unwrap_or(0).min(interceptors.len()))]
}
