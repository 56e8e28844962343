//! Finding the agent of a configuration, or else its state.
//!
//! An agent counts as stopped only if no socket leads to it and no process holds its folders. Its channels' sockets
//! are tried first, since they prove that it uses the folders that the configuration names here.

use std::os::unix::fs::MetadataExt;

use anyhow::{Result, anyhow, bail, ensure};
use tailrace_config::{Loaded, Purpose, Request};
use tailrace_core::plan::AgentPlan;
use tailrace_monitor::snapshot::{Fact, FactKind, Level, State};
use tailrace_monitor::{Client, Snapshot, from_folders, has_state, is_in_use};

use crate::options::{self, ConfigArgs};
use crate::{logging, registry};

/// A configuration, which may have errors.
pub struct Search {
    request: Request,
    loaded: Loaded,
}

enum Found {
    /// The agent has these folders, or is about to open them.
    Here(Client, Box<Snapshot>),
    /// The agent runs these files, which do not lead to its folders any more, or not from here.
    Elsewhere(Client, Box<Snapshot>),
    /// An agent runs and gives no answer, for this reason.
    Silent(anyhow::Error),
    /// These folders are a stopped agent's, and another agent runs the same files with folders of its own.
    Sibling,
    Nothing,
}

impl Search {
    pub fn new(config: &ConfigArgs, jvm_options: &[String]) -> Result<Self> {
        let request = config.request(jvm_options, Purpose::Run)?;
        let loaded = tailrace_config::load(&request, &registry::registry());
        logging::hide(loaded.secrets.clone());
        Ok(Self { request, loaded })
    }

    /// The plan. If there is none, the configuration's errors are shown.
    pub fn plan(&self) -> Result<&AgentPlan> {
        self.loaded.plan_to_inspect().ok_or_else(|| options::show_errors(&self.loaded))
    }

    /// The running agent.
    pub fn client(&self) -> Result<Client> {
        match self.find()? {
            Found::Here(client, _) | Found::Elsewhere(client, _) => Ok(client),
            Found::Silent(why) => Err(why.context("the agent is running, but cannot be asked")),
            Found::Sibling | Found::Nothing => bail!(
                "agent \"{}\" is not running here; if it should be, run this as its user and from its working folder",
                self.plan()?.name
            ),
        }
    }

    /// What the agent says, or else what its folders do.
    pub fn snapshot(&self) -> Result<Snapshot> {
        let note = |kind, text: &str, advice| Some(Fact::new(kind, "", 0, text, advice));
        let (mut snapshot, fact) = match self.find()? {
            // It may not have opened its channels yet.
            Found::Here(_, snapshot) if snapshot.state == State::Starting => {
                (self.stored(State::Starting)?, None)
            }
            Found::Here(_, snapshot) => (*snapshot, None),
            Found::Elsewhere(_, snapshot) if snapshot.state == State::Starting => {
                bail!(
                    "the agent is still starting, and its configuration cannot be used here; run `tailrace check`"
                )
            }
            Found::Elsewhere(_, snapshot) => {
                let text = match self.loaded.plan_to_inspect() {
                    Some(_) => "The agent uses other folders than its configuration names here.",
                    None => "The agent runs what it last loaded, and its configuration has errors here.",
                };
                let advice = "Either the file was edited, or this command lacks the agent's options, variables or \
                              working folder. Run `tailrace check` as the agent is run.";
                (*snapshot, note(FactKind::Configuration, text, advice))
            }
            Found::Silent(why) if self.loaded.plan_to_inspect().is_none() => {
                return Err(why.context("the agent is running, but cannot be asked"));
            }
            Found::Silent(why) => {
                let text = format!("The agent is running, but cannot be asked: {why:#}.");
                let advice = "See whether its process is suspended or stuck. If it runs in a container or as another \
                              user, run this there.";
                (self.stored(State::Unreachable)?, note(FactKind::Unreachable, &text, advice))
            }
            Found::Sibling => {
                let text = "Another agent of this name is running this configuration, with other folders.";
                let advice =
                    "To ask that one, run this as its user, with its variables and from its working folder.";
                (self.stored(State::Stopped)?, note(FactKind::Configuration, text, advice))
            }
            Found::Nothing => (self.stored(State::Stopped)?, None),
        };
        if let Some(fact) = fact {
            snapshot.verdict.add(fact);
        }
        Ok(snapshot)
    }

    /// The snapshot from the folders.
    fn stored(&self, state: State) -> Result<Snapshot> {
        let plan = self.plan()?;
        let mut snapshot = from_folders(plan, state);
        if self.loaded.plan().is_some() {
            return Ok(snapshot);
        }
        // The plan lacks the components that name a Java class, so the ledger has taken them for removed.
        let sources =
            snapshot.sources.iter_mut().map(|(name, it)| ("sources", name, &mut it.removed, &mut it.kind));
        let sinks =
            snapshot.sinks.iter_mut().map(|(name, it)| ("sinks", name, &mut it.removed, &mut it.kind));
        for (list, name, removed, kind) in sources.chain(sinks) {
            let keys = self.loaded.values_under(&plan.name, &format!("{list}.{name}."));
            if let Some((_, class)) = keys.into_iter().find(|(key, _)| *removed && key == "type") {
                (*removed, *kind) = (false, class);
            }
        }
        let text = "Without --class-map, flows through a Java class are not listed, nor is the unread input of a \
                    source that is one.";
        snapshot
            .verdict
            .add(Fact { level: Level::Ok, ..Fact::new(FactKind::Configuration, "", 0, text, "") });
        Ok(snapshot)
    }

    fn find(&self) -> Result<Found> {
        let plan = self.loaded.plan_to_inspect();
        // Before and after, so that an agent which starts or ends meanwhile is not taken for a silent one.
        let was_in_use = plan.is_some_and(is_in_use);
        if let Some(found) = plan.and_then(by_folders) {
            return Ok(found);
        }
        match self.by_files(plan)? {
            Found::Nothing | Found::Sibling if was_in_use && plan.is_some_and(is_in_use) => {
                Ok(Found::Silent(anyhow!("a process holds its folders, and no control socket leads to it")))
            }
            found => Ok(found),
        }
    }

    fn by_files(&self, plan: Option<&AgentPlan>) -> Result<Found> {
        let name = self.request.agent.as_deref().or(plan.map(|plan| plan.name.as_str()));
        let clients = Client::of_files(&self.request.files, name);
        let mut answers: Vec<_> = clients.into_iter().filter_map(ask).collect();
        let Some(plan) = plan else {
            ensure!(
                answers.len() < 2,
                "several agents run this configuration; choose one with -n, or mend the file"
            );
            return Ok(match answers.pop() {
                Some(Found::Here(client, snapshot)) => Found::Elsewhere(client, snapshot),
                other => other.unwrap_or(Found::Nothing),
            });
        };
        if answers.is_empty() {
            return Ok(Found::Nothing);
        }
        // It may have opened its channels since the first look.
        if let Some(found) = by_folders(plan) {
            return Ok(found);
        }
        let is_changing =
            |found: &Found| matches!(found, Found::Here(_, snapshot) if snapshot.state != State::Running);
        if let Some(changing) = answers.iter().position(is_changing) {
            return Ok(answers.swap_remove(changing));
        }
        let is_sibling = |found: &Found| match found {
            Found::Here(_, snapshot) => !self.is_edited_since(snapshot.started_unix_millis.unwrap_or(0)),
            _ => !is_in_use(plan),
        };
        // Among several agents, none has a better claim to be the one that is meant.
        if answers.len() > 1 || (has_state(plan) && answers.iter().all(is_sibling)) {
            return Ok(Found::Sibling);
        }
        Ok(match answers.remove(0) {
            Found::Here(client, snapshot) => Found::Elsewhere(client, snapshot),
            silent => silent,
        })
    }

    fn is_edited_since(&self, unix_millis: i64) -> bool {
        // Unlike the time of modification, this one also moves when an old file is put back.
        let changed = |found: std::fs::Metadata| found.ctime() * 1000 + found.ctime_nsec() / 1_000_000;
        self.request
            .files
            .iter()
            .any(|file| file.metadata().map(changed).map_or(true, |time| time > unix_millis))
    }
}

/// The agent that has one of the plan's channels open.
fn by_folders(plan: &AgentPlan) -> Option<Found> {
    match Client::find(plan) {
        Ok(client) => ask(client?),
        Err(why) => Some(Found::Silent(why.into())),
    }
}

/// `None` if the agent has ended meanwhile, which leaves all that is needed in its folders.
fn ask(client: Client) -> Option<Found> {
    match client.snapshot() {
        Ok(snapshot) => Some(Found::Here(client, Box::new(snapshot))),
        Err(_) if client.is_gone() => None,
        Err(why) => Some(Found::Silent(why.into())),
    }
}
