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
    /// Neither.
    ExactlyOnce,
}
