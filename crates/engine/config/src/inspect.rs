//! A plan for the commands that only look at an agent's state.
//!
//! They need the channels' folders and little else. So they do without the class map that the agent runs with, and
//! leave out the components that name a Java class.

use tailrace_core::plan::AgentPlan;
use tailrace_core::settings::{Problem, Severity};

use crate::Loaded;
use crate::entries::Entries;
use crate::lists::names;

impl Loaded {
    /// The first agent's plan, unless it has an error other than a Java class, or a class hides a channel's folders.
    pub fn plan_to_inspect(&self) -> Option<&AgentPlan> {
        let plan = self.agents.first()?;
        let entries = self.entries.get(&plan.name)?;
        let mut errors = self.problems.iter().filter(|problem| problem.severity == Severity::Error);
        if !errors.all(|error| is_about_a_class(error, entries)) {
            return None;
        }
        // A channel that names no folder lies beside the state of its source, which a class does not tell.
        let listed = entries.get("sources").map(|entry| names(&entry.value)).unwrap_or_default();
        let lacks_source = listed.iter().any(|name| !plan.sources.contains_key(name));
        let mut unplaced = plan.channels.values().filter(|node| node.plan.data_dirs.is_empty());
        let may_be_misplaced = lacks_source && unplaced.any(|node| !node.dir().exists());
        (!may_be_misplaced).then_some(plan)
    }
}

fn is_about_a_class(error: &Problem, entries: &Entries) -> bool {
    let mut outside_channels = entries.iter().filter(|(key, _)| !key.starts_with("channels."));
    outside_channels.any(|(_, entry)| {
        let is_here =
            entry.value_place.file == error.place.file && entry.value_place.line == error.place.line;
        is_here && is_class_name(&entry.value)
    })
}

fn is_class_name(text: &str) -> bool {
    let is_name = text.chars().all(|c| c.is_alphanumeric() || "._$".contains(c));
    is_name && text.rsplit_once('.').is_some_and(|(_, class)| class.starts_with(char::is_uppercase))
}
