//! Noticing that two configurations have the same default folder.

use tailrace_channel::{channel_in, read_stored};
use tailrace_core::plan::AgentPlan;
use tailrace_core::{ErrorKind, Result, absolute};

use super::roster::Rosters;
use crate::{Options, dead_letters};

/// Refuses default state of another configuration that would change what this one delivers, and warns of the rest.
/// A folder that the user named is meant to be used, whoever used it before.
pub fn check(plan: &AgentPlan, rosters: &Rosters, options: &Options) -> Result<()> {
    let Some(file) = &plan.file else { return Ok(()) };
    let disk = &options.disk;
    for roster in rosters.foreign.iter().filter(|roster| roster.place.starts_with(&file.defaults_dir)) {
        let folder = roster.place.parent().unwrap_or(&roster.place);
        let has_same_input = roster.reads_what(plan, |source| source.plan.reads.iter().cloned().collect());
        let (mut holds_events, mut is_first_start) = (false, true);
        let mut is_channels = false;
        for (name, node) in &plan.channels {
            is_first_start &= channel_in(&**disk, node.dir())?.is_none();
            if node.dirs().iter().any(|dir| disk.is_same(&absolute(dir), folder)) {
                is_channels = true;
                holds_events = read_stored(disk, node.dirs(), node.plan.kind)?
                    .is_some_and(|stored| stored.accounts.queued > 0)
                    || dead_letters::list(name, node, options.host.clone())?.next().is_some();
            }
        }
        let shared = format!(
            "agent \"{}\" of {} has used the default folder {} too",
            roster.agent,
            roster.file.display(),
            folder.display()
        );
        let remedy = "give this configuration's channels and sources folders and position files of their own";
        let harm = if holds_events {
            "its events there would go to this agent's sinks"
        } else if has_same_input && (is_channels || is_first_start) {
            "this agent would skip the input that it has read"
        } else {
            tracing::warn!(kind = ErrorKind::Configuration.field(), "{shared}; {remedy}");
            continue;
        };
        return Err(ErrorKind::Configuration.fatal(format!(
            "{shared}, and {harm}; {remedy}, or delete {} if this configuration takes that one's place",
            roster.place.display()
        )));
    }
    Ok(())
}
