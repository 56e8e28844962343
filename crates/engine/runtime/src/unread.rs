//! The unread input of a source that does not run.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tailrace_core::channel::SourceRecord;
use tailrace_core::plan::{Selector, SourceNode};
use tailrace_core::source::{Cursor, SourceContext, StreamName};
use tailrace_core::{Host, Tally};

use crate::dead_letters::is_runtime_stream;

/// What a source would be opened with under `--until-idle`. `records` are what its channels hold for it, by channel.
pub fn context_at_next_start(
    name: &str,
    node: &SourceNode,
    records: &BTreeMap<&String, &SourceRecord>,
    host: Arc<dyn Host>,
) -> SourceContext {
    let mut resume = BTreeMap::<StreamName, Cursor>::new();
    let mut marks = BTreeMap::<StreamName, BTreeSet<u64>>::new();
    let mut has_history = false;
    let has_required = node.channels.iter().any(|channel| is_required(&node.selector, channel));
    for (channel, record) in records {
        // As in the router, an optional channel that is behind does not make the source read again.
        let keeps_position = !has_required || is_required(&node.selector, channel);
        has_history |= keeps_position && **record != SourceRecord::default();
        for (name, stream) in record.streams.iter().filter(|(name, _)| !is_runtime_stream(name)) {
            marks.entry(name.clone()).or_default().insert(stream.mark);
            if keeps_position
                && resume.get(name).is_none_or(|lowest| stream.cursor.position < lowest.position)
            {
                resume.insert(name.clone(), stream.cursor.clone());
            }
        }
    }
    let (name, tally) = (name.to_owned(), Tally::default());
    SourceContext { name, resume, marks, has_history, until_idle: true, host, tally }
}

fn is_required(selector: &Selector, channel: &String) -> bool {
    match selector {
        Selector::Replicating { optional } => !optional.contains(channel),
        Selector::Multiplexing { mapping, default, .. } => {
            mapping.values().chain([default]).any(|channels| channels.contains(channel))
        }
        Selector::LoadBalancing => true,
    }
}
