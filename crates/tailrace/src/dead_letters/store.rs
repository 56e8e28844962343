//! One channel's dead letters, as a command sees them.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use serde_json::{Value, json};
use tailrace_config::Secrets;
use tailrace_core::plan::ChannelNode;
use tailrace_core::{Event, Host, RealHost};
use tailrace_runtime::dead_letters::{DeadLetters, Requests, list};

use super::selection::Selection;
use crate::event_view::event_object;

pub struct Store<'a> {
    pub channel: &'a str,
    pub node: &'a ChannelNode,
    pub requests: Requests,
    pub host: Arc<dyn Host>,
    /// Masked in reasons. Events are shown as they are, since this may be the only way to save them.
    secrets: &'a Secrets,
    selection: &'a Selection,
}

impl<'a> Store<'a> {
    /// `None` if the channel has never had a dead letter.
    pub fn find(
        channel: &'a str,
        node: &'a ChannelNode,
        secrets: &'a Secrets,
        selection: &'a Selection,
    ) -> Option<Self> {
        let (requests, host) = (Requests::of(node), Arc::new(RealHost::default()));
        // A folder that this user may not look into is reported when it is read.
        let is_absent = matches!(node.dead_letters_dir().try_exists(), Ok(false));
        (!is_absent).then_some(Self { channel, node, requests, host, secrets, selection })
    }

    /// The selected letters, oldest first.
    pub fn selected(&self) -> Result<impl Iterator<Item = Result<DeadLetters>>> {
        Ok(list(self.channel, self.node, self.host.clone())?.flat_map(|found| {
            let (parts, error) = match found {
                Ok(letters) => {
                    let reason = self.secrets.mask(&letters.reason);
                    (Some(self.selection.parts(DeadLetters { reason, ..letters })), None)
                }
                Err(error) => (None, Some(error.into())),
            };
            parts.into_iter().flatten().map(Ok).chain(error.map(Err))
        }))
    }

    /// Gives `take` the selected letters that no earlier command has asked for, and returns how many others there are.
    pub fn take_unclaimed(&self, mut take: impl FnMut(DeadLetters) -> Result<()>) -> Result<u64> {
        let claims = self.requests.claims()?;
        let mut claimed = 0;
        for letters in self.selected()? {
            let letters = letters?;
            let Range { mut start, end } = letters.numbers();
            while start < end {
                let is_claimed = claims.has(start);
                let stop = (start..end).find(|number| claims.has(*number) != is_claimed).unwrap_or(end);
                if is_claimed {
                    claimed += stop - start;
                } else {
                    take(letters.part(start..stop))?;
                }
                start = stop;
            }
        }
        Ok(claimed)
    }
}

/// All that is known of one of `letters`.
pub fn letter_object(letters: &DeadLetters, number: u64, event: Event<'_>) -> Value {
    let mut object = event_object(event);
    let facts = [
        ("number", json!(number)),
        ("id", json!(event.id())),
        ("sink", json!(letters.by.sink())),
        ("source", json!(letters.by.source())),
        ("reason", json!(letters.reason)),
        ("kind", json!(letters.kind.name())),
        ("time", json!(time(letters.unix_millis))),
    ];
    for (name, value) in facts {
        object[name] = value;
    }
    object
}

pub fn time(unix_millis: i64) -> String {
    jiff::Timestamp::from_millisecond(unix_millis)
        .map_or_else(|_| unix_millis.to_string(), |time| format!("{time:.0}"))
}
