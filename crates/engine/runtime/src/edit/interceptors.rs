//! Taking what a sink's interceptors remember, such as open windows, along to the sink's new name.

use std::collections::BTreeSet;

use tailrace_channel::{copy_tree, remove_tree};
use tailrace_core::channel::Rewrite;
use tailrace_core::plan::{AgentPlan, SinkNode};
use tailrace_core::{Context, ErrorKind, Result};
use tailrace_disk::Disk;

use crate::OpenChannel;
use crate::sink_driver::INTERCEPTOR_KEYS;

/// Hands the state of each interceptor whose sink is gone to the one of the same name that has none yet.
pub fn follow_renames(
    channel: &OpenChannel,
    plan: &AgentPlan,
    running: &BTreeSet<String>,
    disk: &dyn Disk,
) -> Result<()> {
    let records = channel.sinks();
    let is_gone = |sink: &String| plan.sinks.get(sink).is_none_or(|node| node.channel != channel.name);
    for (old, record) in records.iter().filter(|(sink, record)| is_gone(sink) && record.open.is_none()) {
        for (key, value) in &record.state {
            let Some(interceptor) = key.strip_prefix(INTERCEPTOR_KEYS) else { continue };
            let is_heir = |(sink, node): &(&String, &SinkNode)| {
                let (mut listed, stored) = (node.plan.interceptors.iter(), channel.consumer(sink).stored());
                listed.any(|(name, plan)| name == interceptor && plan.stateful.is_some())
                    && !running.contains(*sink)
                    && stored.open.is_none()
                    && !stored.state.contains_key(key)
            };
            let Some((new, node)) = plan.sinks_of(&channel.name).find(is_heir) else {
                tracing::warn!(
                    kind = ErrorKind::Configuration.field(),
                    "sink \"{old}\" is gone; what its interceptor \"{interceptor}\" remembered, such as open \
                     windows, is kept until a sink of channel \"{}\" has that interceptor",
                    channel.name
                );
                continue;
            };
            let from = channel.node.interceptors_dir(old).join(interceptor);
            let to = node.plan.interceptors_dir.join(interceptor);
            let place = || format!("cannot move {} to {}", from.display(), to.display());
            // The files are copied first, and the one frame below decides which of the two folders counts.
            remove_tree(disk, &to).and_then(|()| copy_tree(disk, &from, &to)).context(place)?;
            let states = [(old, None), (new, Some(value.clone()))];
            let states = states.map(|(sink, value)| (sink.clone(), [(key.clone(), value)].into()));
            channel.rewrite(Rewrite { states: states.into(), ..Rewrite::default() })?;
            channel.sync()?;
            remove_tree(disk, &from).context(place)?;
        }
    }
    Ok(())
}
