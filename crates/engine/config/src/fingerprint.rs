//! Hashes of a component's keys, by which a reload and a dead letter know it again.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;

use tailrace_core::plan::{ChannelPlan, InterceptorPlan};
use tailrace_core::settings::{Settings, Value};

use crate::document::read_bounded;

/// For a source or sink that has read its keys. It covers a batch size that a channel has lowered, and the
/// `interceptors`, whose keys are not among the settings.
pub fn of_component(settings: &Settings, interceptors: &[(String, InterceptorPlan)]) -> u64 {
    let mut hasher = of_keys(settings, &[]);
    for (_, interceptor) in interceptors {
        interceptor.fingerprint.hash(&mut hasher);
    }
    settings.clamped_batch_size.hash(&mut hasher);
    hasher.finish()
}

/// It leaves out the channel's limits, which a reload changes in place.
pub fn of_channel(settings: &Settings, plan: &ChannelPlan) -> u64 {
    of_keys(settings, plan.limit_keys).finish()
}

fn of_keys(settings: &Settings, except: &[&str]) -> DefaultHasher {
    let mut hasher = DefaultHasher::new();
    for (key, entry) in settings.entries.iter().filter(|(key, _)| !except.contains(&key.as_str())) {
        (key, &entry.value).hash(&mut hasher);
    }
    hasher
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
