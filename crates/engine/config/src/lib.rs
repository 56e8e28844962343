//! Reads a Flume configuration into the plan of an agent.
//!
//! [`load`] is the whole path: files are decoded and merged ([`Document`]), `${...}` is expanded, the
//! class map and config filters are applied, and each component of the registry reads its own keys.
//! It never stops at a fault, so the [`Loaded`] that it returns holds every problem, each with its line.

mod catalog;
mod class_map;
mod document;
mod entries;
mod filters;
mod fingerprint;
mod flows;
mod folders;
mod identity;
mod inspect;
mod lacking;
mod lint;
mod lists;
mod placement;
mod planner;
mod properties;
mod reader;
mod reference;
mod render;
mod routing;
mod secrets;
mod strays;
mod substitute;
mod suggest;
mod text;
mod wiring;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use class_map::ClassMap;
pub use document::{Document, read_bounded};
use entries::Entries;
use reader::Reader;
pub use reference::reference;
pub use secrets::Secrets;
use tailrace_core::plan::{AgentPlan, Flow, Registry};
use tailrace_core::settings::{Environment, Place, Problem, Severity};

/// What to load.
#[derive(Debug, Clone)]
pub struct Request {
    /// The files. Later ones override earlier ones key by key.
    pub files: Vec<PathBuf>,
    /// Files that name built-in stand-ins for Java classes.
    pub class_maps: Vec<PathBuf>,
    /// The agent. Without a name, [`Purpose::Run`] takes the only one and [`Purpose::Check`] takes all.
    pub agent: Option<String>,
    /// The `-D` properties and the environment.
    pub environment: Arc<Environment>,
    /// What the plan is for.
    pub purpose: Purpose,
}

impl Request {
    fn main_file(&self) -> &Path {
        self.files.first().map_or(Path::new(""), PathBuf::as_path)
    }
}

/// What a plan is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// To be opened, so config filters may run commands.
    Run,
    /// Only to be judged: no command runs, and a value that would come from one goes unchecked.
    Check,
}

/// A configuration that has been read, and all that is wrong with it.
#[derive(Default)]
pub struct Loaded {
    /// The problems in file order. Show them with [`Loaded::show`], which masks secrets.
    pub problems: Vec<Problem>,
    /// What must not appear in logs.
    pub secrets: Secrets,
    agents: Vec<AgentPlan>,
    entries: BTreeMap<String, Entries>,
    lines: BTreeMap<Arc<str>, Vec<text::Line>>,
}

impl Loaded {
    /// The first agent's plan, unless there is an error.
    pub fn plan(&self) -> Option<&AgentPlan> {
        self.plans().first()
    }

    /// Every agent's plan, or none if there is an error.
    pub fn plans(&self) -> &[AgentPlan] {
        if self.count(Severity::Error) == 0 { &self.agents } else { &[] }
    }

    /// The number of problems of this severity.
    pub fn count(&self, severity: Severity) -> usize {
        self.problems.iter().filter(|problem| problem.severity == severity).count()
    }

    /// The expanded values of an agent's keys under a prefix such as `sinks.k1.`, by the rest of each key. They may
    /// be secrets.
    pub fn values_under(&self, agent: &str, prefix: &str) -> Vec<(String, String)> {
        let entries = self.entries.get(agent).into_iter().flatten();
        entries
            .filter_map(|(key, entry)| Some((key.strip_prefix(prefix)?.to_owned(), entry.value.clone())))
            .collect()
    }

    /// Each flow that no error touches, with its agent's name.
    pub fn flows(&self) -> impl Iterator<Item = (&String, &Flow)> {
        self.agents.iter().flat_map(|agent| agent.flows.iter().map(|flow| (&agent.name, flow)))
    }
}

/// Reads and plans a configuration. It writes nothing and uses no network.
pub fn load(request: &Request, registry: &Registry) -> Loaded {
    let (document, map) = (Document::read(&request.files), Document::read(&request.class_maps));
    let mut loaded =
        Loaded { problems: [&document.problems[..], &map.problems].concat(), ..Loaded::default() };
    let Loaded { problems, secrets, agents, entries: all_entries, .. } = &mut loaded;
    for property in [&document, &map].into_iter().flat_map(|d| d.properties.values().chain(&d.replaced)) {
        secrets.guess(&property.key, &property.entry);
    }
    if problems.is_empty() {
        let environment = &request.environment;
        let class_map = ClassMap::new(&map, environment, problems);
        let found = document.agents();
        if !found.is_empty() {
            report_lines_of_no_agent(&document, &found, problems);
        }
        for name in choose(request, &found, problems) {
            let earlier = problems.len();
            let mut reader = Reader { registry, problems, secrets };
            let mut entries = entries_of(name, &document, environment, &mut reader);
            class_map.apply(&mut entries);
            let mut plan = planner::plan(name, entries.clone(), request, reader);
            plan.flows = flows::sound_flows(&plan, &entries, &problems[earlier..]);
            plan.file = Some(identity::of(&plan, &entries, &document, request));
            agents.push(plan);
            all_entries.insert(name.clone(), entries);
        }
    }
    loaded.problems.sort_by(|a, b| (&a.place, &a.message).cmp(&(&b.place, &b.message)));
    loaded.problems.dedup();
    loaded.lines = document.lines.into_iter().chain(map.lines).collect();
    loaded
}

/// The agents to plan.
fn choose<'a>(request: &Request, found: &'a [String], problems: &mut Vec<Problem>) -> &'a [String] {
    let those_found = format!("the agents found are: {}", found.join(", "));
    let (message, help) = match (&request.agent, found) {
        (_, []) => (
            "no agent is described here".to_owned(),
            "an agent starts with lines such as a1.sources = r1 and a1.channels = c1".to_owned(),
        ),
        (Some(name), _) => match found.iter().find(|found| *found == name) {
            Some(found) => return std::slice::from_ref(found),
            None => (format!("there is no agent \"{name}\""), those_found),
        },
        (None, [_, _, ..]) if request.purpose == Purpose::Run => {
            ("there are several agents; choose one with -n".to_owned(), those_found)
        }
        (None, _) => return found,
    };
    let place = Place { file: request.main_file().display().to_string().into(), ..Place::default() };
    problems.push_mut(Problem::new(Severity::Error, place, message)).help(help);
    &[]
}

/// One agent's values, expanded and without its name.
fn entries_of(agent: &str, document: &Document, environment: &Environment, reader: &mut Reader) -> Entries {
    let Reader { problems, secrets, .. } = reader;
    let prefix = format!("{agent}.");
    let mut entries = Entries::new();
    for (key, property) in &document.properties {
        let Some(own) = key.strip_prefix(&prefix) else { continue };
        let mut entry = property.entry.clone();
        problems.extend(property.problems.iter().cloned());
        problems.extend(substitute::substitute(&mut entry, document, environment));
        secrets.guess(key, &entry);
        if entry.sensitive {
            secrets.add_value(&entry.value);
        }
        if entry.value.is_empty() && own.starts_with("sources.") && own.ends_with(".bearerToken") {
            let message = format!("{key} is empty, which would admit everyone; give it a value or remove it");
            problems.push(Problem::new(Severity::Error, entry.key_place, message));
        } else if entry.value.is_empty() {
            let message = format!("{key} is empty or only white space, which counts as not set");
            problems.push(Problem::new(Severity::Warning, entry.key_place, message));
        } else {
            entries.insert(own.to_owned(), entry);
        }
    }
    entries
}

fn report_lines_of_no_agent(document: &Document, agents: &[String], problems: &mut Vec<Problem>) {
    let values = || document.properties.values().map(|property| &property.entry.value);
    let with_placeholders: Vec<_> = values().filter(|value| value.contains("${")).collect();
    for property in document.properties.values() {
        let key = &property.key;
        if key.split_once('.').is_some_and(|(first, _)| agents.iter().any(|agent| agent == first)) {
            continue;
        }
        let uses = [format!("${{{key}}}"), format!("${{{key}:-")];
        if with_placeholders.iter().any(|value| uses.iter().any(|text| value.contains(text))) {
            problems.extend(property.problems.iter().cloned());
        } else {
            let mut problem = strays::of_no_agent(property, agents);
            // A whole component of an agent whose lists are commented out is spare, not mistyped.
            let component: Vec<_> = key.split('.').take(3).collect();
            if document.properties.contains_key(&format!("{}.type", component.join("."))) {
                problem.severity = Severity::Warning;
            }
            problems.push(problem);
        }
    }
}
