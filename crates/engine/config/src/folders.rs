//! The folders that the configuration leaves to the agent, and those that two channels cannot share.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use tailrace_core::absolute;
use tailrace_core::plan::{AgentPlan, ChannelPlan};
use tailrace_core::settings::{Place, Problem, Settings, Severity};

/// The folders that channels name, each with its first channel and the line that names it.
type Owners = BTreeMap<PathBuf, (String, Place)>;

/// Notes a channel's folders, and refuses those that another channel has.
pub fn refuse_shared(owners: &mut Owners, name: &str, channel: &ChannelPlan, settings: &mut Settings) {
    let data = channel.data_dirs.iter().map(|dir| (dir, "dataDirs"));
    for (folder, key) in data.chain(channel.checkpoint_dir.iter().map(|dir| (dir, "checkpointDir"))) {
        let real = folder.canonicalize().unwrap_or_else(|_| folder.clone());
        let (owner, first) = owners.entry(real).or_insert((name.to_owned(), settings.place_of(key)));
        if owner != name {
            let message =
                format!("channels \"{owner}\" and \"{name}\" share the folder {}", folder.display());
            let mut problem = Problem::new(Severity::Error, settings.place_of(key), message);
            problem.related(first.clone(), format!("\"{owner}\" has it"));
            settings.problems.push_mut(problem).help("give each channel its own dataDirs and checkpointDir");
        }
    }
}

/// Gives each channel its default folder: beside the state of the first of `sources` that feeds it and has any,
/// or else under `home`.
pub fn place_channels(plan: &mut AgentPlan, sources: &[String], main_file: &Path, home: &Path) {
    let hash = xxhash_rust::xxh3::xxh3_64(absolute(main_file).as_os_str().as_encoded_bytes());
    let fallback = home.join(format!(".flume/memory-channel/{}-{hash:016x}", plan.name));
    for (name, channel) in &mut plan.channels {
        let feeding = sources.iter().filter_map(|source| plan.sources.get(source));
        let state_dir = feeding
            .filter(|source| source.channels.contains(name))
            .find_map(|source| source.plan.state_dir.as_ref());
        channel.default_dir = state_dir.unwrap_or(&fallback).join(name);
    }
}

/// Gives each sink the folder for its interceptors, under its channel's.
pub fn place_interceptors(plan: &mut AgentPlan) {
    for (name, sink) in &mut plan.sinks {
        if let Some(channel) = plan.channels.get(&sink.channel) {
            sink.plan.interceptors_dir = channel.interceptors_dir(name);
        }
    }
}
