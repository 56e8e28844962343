//! The unread input of a source that does not run.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tailrace_core::channel::SourceRecord;
use tailrace_core::plan::SourceNode;
use tailrace_core::source::{Cursor, SourceContext, StreamName};
use tailrace_core::{Host, Tally};

use crate::dead_letters::is_runtime_stream;
use crate::router::shows_history;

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
    for (channel, record) in records {
        // As in the router, an optional channel that is behind does not make the source read again.
        let keeps_position = node.keeps_position_in(channel);
        has_history |= keeps_position && shows_history(record);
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
