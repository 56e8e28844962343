//! Channels that release 0.1 has used.
//!
//! That release counted some events twice, such as the empty ones that an `http` sink dropped. The
//! difference is stored when a later one first opens the channel, so that it is told from a new one.

use std::time::Duration;

use tailrace_core::channel::{Accounts, Deposit, SourceUpdate, WRITTEN_OFF};
use tailrace_core::plan::{ChannelNode, writer_name};
use tailrace_core::{Counts, Result};

use crate::passage::READ;
use crate::{Port, is_fate};

/// The source name under which the difference is stored. No configured name has a dot.
pub const SOURCE: &str = "tailrace.upgrade";
const EVENTS: &str = "events";
const COUNTED: &str = "counted";

/// How many more events went into a channel than release 0.1 counted on their way out.
pub fn difference(name: &str, node: &ChannelNode, accounts: &Accounts) -> i64 {
    let unstored = unstored(name, node, accounts);
    let counts = accounts.sources.get(SOURCE).or(unstored.as_ref());
    let get = |name| counts.and_then(|counts| counts.get(name)).map_or(0, |count| *count as i64);
    get(EVENTS) - get(COUNTED)
}

/// Stores the difference. Call it before any source or sink uses the channel.
pub(crate) fn store(port: &Port) -> Result<()> {
    let Some(counts) = unstored(&port.name, &port.node, &port.channel.accounts()) else { return Ok(()) };
    let deposit =
        Deposit { update: SourceUpdate { counts, ..SourceUpdate::default() }, ..Deposit::default() };
    port.channel.put(SOURCE, &deposit, Duration::ZERO).map(drop)
}

/// Both sides of the sum, if no later release has written here. Those store `read` with every put.
fn unstored(name: &str, node: &ChannelNode, accounts: &Accounts) -> Option<Counts> {
    let is_later = accounts.sources.iter().any(|(name, counts)| name == SOURCE || counts.contains_key(READ));
    if is_later || accounts.numbered == 0 {
        return None;
    }
    // A shared channel's other sinks take from its topic.
    let sinks =
        accounts.sinks.iter().filter(|(sink, _)| node.plan.writer.is_none() || **sink == writer_name(name));
    let sum = |is_wanted: fn(&str) -> bool| -> u64 {
        let counts = sinks.clone().flat_map(|(_, sink)| &sink.counts);
        counts.filter(|(name, _)| is_wanted(name)).map(|(_, count)| count).sum()
    };
    let counted =
        (accounts.queued + accounts.gone + sum(is_fate)).saturating_sub(sum(|name| name == WRITTEN_OFF));
    Some([(EVENTS.to_owned(), accounts.numbered), (COUNTED.to_owned(), counted)].into())
}
