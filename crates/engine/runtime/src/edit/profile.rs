//! What a channel notes about a source, so that the source is known again after an edit.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use tailrace_core::channel::{SourceRecord, Stream};
use tailrace_core::plan::{Selector, SourceNode};
use tailrace_core::source::Cursor;
use tailrace_core::stored::Stored;
use tailrace_core::{ErrorKind, Result};
use xxhash_rust::xxh3::xxh3_64;

use crate::OpenChannel;
use crate::dead_letters::runtime_stream;

/// What a source reads. See [`SourcePlan::reads`](tailrace_core::plan::SourcePlan::reads).
pub type Inputs = BTreeSet<String>;

pub fn inputs(source: &SourceNode) -> Inputs {
    let port = source.listens_on.iter().filter(|address| address.port != 0);
    let port = port.map(|address| format!("port {}", address.port));
    source.plan.reads.iter().cloned().chain(port).collect()
}

/// Whether sources with these inputs cannot read each other's cursors.
pub fn are_of_different_types(one: &Inputs, other: &Inputs) -> bool {
    let format = |inputs: &Inputs| Some(inputs.first()?.split(' ').next()?.to_owned());
    format(one).zip(format(other)).is_some_and(|(one, other)| one != other)
}

/// It is the state of a stream that the source never sees. The records of format version 1 have none.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    /// The same in all of the source's channels, whatever the source is called.
    pub identity: u64,
    pub inputs: Inputs,
    pub role: Role,
    /// The names under which the source's counts speak of channels, by id.
    pub channel_names: BTreeMap<u128, String>,
    /// A hash of how the source divides its events among its channels, unless each gets them all.
    pub division: Option<u64>,
}

impl Stored for Profile {
    const NAME: &'static str = "profile of a source";
    const VERSION: u8 = 1;
}

/// What a channel is to a source. The first knows best where the source stands.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Role {
    /// The source resumes low enough for it.
    #[default]
    KeepsPosition,
    /// Events may skip it.
    Optional,
    /// The source has gone on without it, so its positions are out of date.
    Former,
}

impl Profile {
    pub fn read(record: &SourceRecord) -> Result<Option<Self>> {
        let stream = record.streams.get(&runtime_stream("profile"));
        stream.map(|stream| Self::from_bytes(&stream.cursor.state)).transpose()
    }

    pub fn write(&self, record: &mut SourceRecord) -> Result<()> {
        let cursor = Cursor { position: 0, state: self.to_bytes()? };
        record.streams.insert(runtime_stream("profile"), Stream { cursor, mark: 0 });
        Ok(())
    }
}

/// Refuses to change a source's record while changes to it wait for the delivery of events in memory.
pub fn refuse_if_in_memory(channel: &OpenChannel, source: &str) -> Result<()> {
    if channel.sources().get(source).is_none_or(|logged| *logged == channel.producer(source).stored()) {
        return Ok(());
    }
    Err(ErrorKind::Configuration.retry(format!(
        "channel \"{}\" holds events of source \"{source}\" only in memory; reload again once they are delivered",
        channel.name
    )))
}

/// See [`Profile::division`]. It goes by the channels' `ids`, which a rename does not change.
pub fn division(source: &SourceNode, ids: &BTreeMap<&String, u128>) -> Option<u64> {
    let list = |names: &[String]| names.iter().map(|name| format!("{:x},", ids[name])).collect::<String>();
    let text = match &source.selector {
        Selector::Replicating { .. } => return None,
        Selector::LoadBalancing => list(&source.channels),
        Selector::Multiplexing { header, mapping, default, .. } => {
            let routes: String =
                mapping.iter().map(|(value, names)| format!("{value}={};", list(names))).collect();
            format!("{header} {routes} {}", list(default))
        }
    };
    Some(xxh3_64(text.as_bytes()))
}
