//! The pool of keys from which each component takes its own.

use std::collections::BTreeMap;

use tailrace_core::settings::Entry;

/// Values by key, without the prefix that they share.
pub type Entries = BTreeMap<String, Entry>;

/// Removes the entries under `prefix` and returns them without it.
pub fn take_prefix(entries: &mut Entries, prefix: &str) -> Entries {
    let keys =
        entries.range(prefix.to_owned()..).map(|(key, _)| key).take_while(|key| key.starts_with(prefix));
    let keys: Vec<_> = keys.cloned().collect();
    keys.iter().filter_map(|key| Some((key[prefix.len()..].to_owned(), entries.remove(key)?))).collect()
}
