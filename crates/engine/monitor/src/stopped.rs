//! An agent that does not run, as its folders show it.

use std::sync::Arc;

use tailrace_core::Result;
use tailrace_core::plan::AgentPlan;
use tailrace_disk::{Disk, OsDisk};
use tailrace_runtime::instruments::Readings;

use crate::ledger::ledger;
use crate::snapshot::{Snapshot, State};
use crate::{dead_letters, verdict};

/// The snapshot of an agent that does not run, from its folders. It locks and changes nothing.
pub fn stopped(plan: &AgentPlan) -> Result<Snapshot> {
    let (disk, mut readings): (Arc<dyn Disk>, _) = (Arc::new(OsDisk), Readings::default());
    for (name, node) in &plan.channels {
        let accounts = tailrace_channel::read_accounts(&disk, node.dirs(), node.plan.kind);
        let accounts = accounts.map_err(|error| error.within(format!("channel \"{name}\"")))?;
        readings.channels.insert(name.clone(), accounts);
    }
    let mut snapshot = ledger(plan, &readings, State::Stopped);
    snapshot.dead_letters = dead_letters::summarise(plan)?;
    snapshot.verdict = verdict::judge(plan, &snapshot);
    Ok(snapshot)
}
