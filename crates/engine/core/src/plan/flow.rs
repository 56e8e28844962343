//! A path through an agent, and what it promises.

use std::fmt;

use serde::{Deserialize, Serialize};

/// One path from a source through a channel to a sink.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Flow {
    /// The source, unless the channel only has a backlog to deliver.
    pub source: Option<String>,
    /// The channel.
    pub channel: String,
    /// The sink, if the channel has one.
    pub sink: Option<String>,
    /// What holds after a crash.
    pub guarantee: Guarantee,
    /// Why, naming the weakest part.
    pub reason: String,
    /// The better promise, and why, that holds if the other end of each of its hops is Tailrace.
    #[serde(skip)]
    pub between_tailraces: Option<(Guarantee, String)>,
}

impl fmt::Display for Flow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let source = self.source.as_deref().unwrap_or("(no source)");
        let sink = self.sink.as_deref().unwrap_or("(no sink)");
        write!(f, "{source} -> {} -> {sink}: {}", self.channel, self.guarantee)
    }
}

/// What holds after a crash, from the weakest promise up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Guarantee {
    /// Events can be lost.
    MayLose,
    /// Events can be repeated.
    AtLeastOnce,
    /// At least once, and exactly once if the other end of a hop is Tailrace. Only `status` says this, of a hop
    /// that has had no connection.
    Unknown,
    /// Events are neither lost nor repeated.
    ExactlyOnce,
}
