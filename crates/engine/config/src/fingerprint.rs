//! Hashes of a component's keys, by which a reload and a dead letter know it again.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;

use tailrace_core::plan::InterceptorPlan;
use tailrace_core::settings::{Settings, Value};

use crate::document::read_bounded;

/// For a source, channel or sink. It covers the limit too, since a batch size that is clamped to it changes with it.
///
/// Call it once the `interceptors` have taken their keys, which their own fingerprints cover.
pub fn of_component(settings: &Settings, interceptors: &[(String, InterceptorPlan)]) -> u64 {
    let mut hasher = DefaultHasher::new();
    for (key, entry) in &settings.entries {
        (key, &entry.value).hash(&mut hasher);
    }
    for (_, interceptor) in interceptors {
        interceptor.fingerprint.hash(&mut hasher);
    }
    settings.transaction_limit.as_ref().map(|limit| limit.events).hash(&mut hasher);
    hasher.finish()
}

/// It covers the files that the keys name, so that a reload notices an edited script.
///
/// It is stored, so it must not depend on the standard library's hashing, which may change.
pub fn of_interceptor(settings: &Settings) -> u64 {
    let mut hasher = xxhash_rust::xxh3::Xxh3::new();
    let mut add = |bytes: &[u8]| {
        hasher.update(bytes);
        hasher.update(b"\0");
    };
    for (key, entry) in &settings.entries {
        add(key.as_bytes());
        add(entry.value.as_bytes());
    }
    let paths = settings.declarations.iter().filter(|key| key.kind == PathBuf::KIND);
    for entry in paths.filter_map(|key| settings.entries.get(&key.name)) {
        add(&read_bounded(entry.value.as_ref()).unwrap_or_default());
    }
    hasher.digest()
}
