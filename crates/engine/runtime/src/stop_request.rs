//! The wish that an agent should end.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

/// Lets any thread begin an agent's stop, also while another is starting or reloading it. Sources then take no
/// new input, and every wait counts against [`LIMIT`](Self::LIMIT). Clones share the request.
#[derive(Debug, Clone, Default)]
pub struct StopRequest(Arc<OnceLock<Instant>>);

impl StopRequest {
    /// This long after the request, [`Agent::stop`](crate::Agent::stop) waits for no component any more.
    pub const LIMIT: Duration = Duration::from_secs(27);

    /// Makes the request. Only the first counts.
    pub fn make(&self) {
        self.0.get_or_init(Instant::now);
    }

    /// Whether it has been made.
    pub fn is_made(&self) -> bool {
        self.0.get().is_some()
    }

    pub(crate) fn is_older_than(&self, age: Duration) -> bool {
        self.0.get().is_some_and(|made| made.elapsed() >= age)
    }
}
