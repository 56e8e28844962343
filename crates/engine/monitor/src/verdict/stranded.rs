//! What is left in the channels that an edit has taken out of the configuration.

use std::path::PathBuf;
use std::sync::Arc;

use tailrace_channel::channel_in;
use tailrace_core::plan::{AgentPlan, ChannelKind};
use tailrace_disk::{Disk, OsDisk};
use tailrace_runtime::{Departure, Leaving, departures};

use crate::snapshot::{Fact, FactKind};
use crate::words::counted;

/// Facts about such channels, each with the folder that it speaks of.
#[derive(Clone, Default)]
pub(crate) struct Stranded(Vec<(Fact, Option<PathBuf>)>);

impl Stranded {
    /// Reads their folders.
    pub fn find(plan: &AgentPlan) -> Self {
        match departures(plan, &[], &OsDisk) {
            Ok(all) => {
                Self(all.iter().filter_map(|it| Some((fact(it)?, it.left.first().cloned()))).collect())
            }
            Err(error) => {
                let text = format!("The agent cannot start with this configuration: {error}.");
                Self(vec![(Fact::new(FactKind::Configuration, "", 0, text, ""), None)])
            }
        }
    }

    /// The facts, but for those whose channel has been deleted since.
    pub fn facts(&self) -> impl Iterator<Item = Fact> {
        let is_gone = |folder: &PathBuf| matches!(channel_in(&OsDisk, folder), Ok(None));
        let standing = self.0.iter().filter(move |(_, folder)| !folder.as_ref().is_some_and(is_gone));
        standing.map(|(fact, _)| fact.clone())
    }
}

fn fact(Departure { name, kind, left: dirs, .. }: &Departure) -> Option<Fact> {
    let advice = match kind {
        Leaving::Moves => return None,
        Leaving::Removes => "Put it back until it is empty, or start the agent with `--leave`.".to_owned(),
        Leaving::HasRemoved => {
            // The folders may also hold Flume's files, or the user's.
            let dirs: Vec<_> = dirs.iter().map(|dir| dir.display().to_string()).collect();
            format!(
                "Put it back until it is empty. To give them up, delete only {} in {}.",
                tailrace_channel::own_files(),
                dirs.join(" and ")
            )
        }
    };
    let (disk, component): (Arc<dyn Disk>, _) = (Arc::new(OsDisk), format!("channel {name}"));
    // Every type of channel has the same log.
    let held = match tailrace_channel::read_stored(&disk, dirs, ChannelKind::File) {
        Ok(stored) => stored.map_or(0, |it| it.accounts.queued + it.accounts.dead_letters.held),
        Err(error) => {
            let text = format!("It is not in the configuration, and its state cannot be read: {error}.");
            return Some(Fact::new(FactKind::MissingState, &component, 0, text, ""));
        }
    };
    let text = format!("It is not in the configuration, and still holds {}.", counted(held, "event"));
    (held > 0).then(|| Fact::new(FactKind::Undelivered, &component, held, text, &advice))
}
