//! An open channel, as its sources and sinks see it.

use std::sync::Arc;
use std::time::Duration;

use tailrace_core::channel::{Channel, ChannelContext};
use tailrace_core::plan::{ChannelNode, Durability};
use tailrace_core::{Host, Result};

use crate::dead_letters::Store;

/// An open channel with its dead letters.
pub struct Port {
    /// The channel's name.
    pub name: String,
    /// The channel.
    pub channel: Box<dyn Channel>,
    pub(crate) node: ChannelNode,
    pub(crate) dead_letters: Store,
}

impl Port {
    /// Opens a channel.
    pub fn open(name: &str, node: &ChannelNode, host: Arc<dyn Host>) -> Result<Arc<Self>> {
        let context = context(name, node, host);
        let channel =
            (node.plan.open)(context.clone()).map_err(|error| error.within(format!("channel \"{name}\"")))?;
        Ok(Arc::new(Self {
            name: name.to_owned(),
            channel,
            node: node.clone(),
            dead_letters: Store::new(node, context),
        }))
    }

    pub(crate) fn keep_alive(&self) -> Duration {
        self.node.plan.keep_alive
    }

    pub(crate) fn is_in_memory(&self) -> bool {
        self.node.plan.durability == Durability::Memory
    }

    /// How many events are not yet delivered.
    pub(crate) fn undelivered(&self) -> u64 {
        let status = self.channel.status();
        status.queued + status.taken
    }
}

pub(crate) fn context(name: &str, node: &ChannelNode, host: Arc<dyn Host>) -> ChannelContext {
    ChannelContext { name: name.to_owned(), default_dir: node.default_dir.clone(), host }
}
