//! What tells one configuration from another.

use std::collections::BTreeMap;
use std::path::Path;

use tailrace_core::absolute;
use tailrace_core::plan::{AgentPlan, ConfigFile};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use crate::document::Document;
use crate::entries::Entries;
use crate::{Request, substitute};

/// The hashes are stored, so they must not depend on the standard library's hashing, which may change.
pub fn of(plan: &AgentPlan, entries: &Entries, document: &Document, request: &Request) -> ConfigFile {
    let mut variables = BTreeMap::new();
    for key in entries.keys() {
        // What an interceptor uses, such as a container's host name, has no bearing on any state.
        if (key.starts_with("sources") || key.starts_with("channels"))
            && !key.contains(".interceptors.")
            && let Some(property) = document.properties.get(&format!("{}.{key}", plan.name))
        {
            variables.extend(substitute::variables_in(&property.entry.value, document, &request.environment));
        }
    }
    if has_relative_folder(plan, entries) {
        variables.insert("sys:user.dir".into(), absolute(".".as_ref()).display().to_string());
    }
    // Agents may have the first file in common, and differ in those that override it.
    for file in request.files.iter().skip(1) {
        variables.insert(format!("file:{}", absolute(file).display()), String::new());
    }
    ConfigFile {
        path: absolute(request.main_file()),
        digest: digest(entries, ""),
        sinks: plan
            .sinks
            .keys()
            .map(|name| (name.clone(), digest(entries, &format!("sinks.{name}."))))
            .collect(),
        variables: variables.into_iter().map(|(name, value)| (name, xxh3_64(value.as_bytes()))).collect(),
        defaults_dir: absolute(&request.environment.home().join(".flume")),
    }
}

/// Whether a channel's folder comes from a relative path. The plan has only absolute ones, so this looks for a
/// value that leads there: to the folder, to one above it, or to a file whose journal it is in.
fn has_relative_folder(plan: &AgentPlan, entries: &Entries) -> bool {
    let own = entries.iter().filter(|(key, _)| key.starts_with("sources.") || key.starts_with("channels."));
    let paths = own.flat_map(|(_, entry)| entry.value.split(',')).map(|part| Path::new(part.trim()));
    let relative: Vec<_> = paths.filter(|path| path.is_relative()).map(absolute).collect();
    let dirs = plan.channels.values().flat_map(|node| node.dirs());
    let is_named =
        |place: &Path| relative.iter().any(|path| path == place || *path == place.with_extension(""));
    dirs.flat_map(|dir| dir.ancestors()).any(is_named)
}

/// A hash of the keys under a prefix and their values, but for secrets and a sink's channel.
fn digest(entries: &Entries, prefix: &str) -> u64 {
    let mut digest = Xxh3::new();
    for (key, entry) in entries.iter().filter(|(_, entry)| !entry.sensitive) {
        if let Some(key) = key.strip_prefix(prefix).filter(|key| *key != "channel") {
            digest.update(format!("{key}\0{}\0", entry.value).as_bytes());
        }
    }
    digest.digest()
}
