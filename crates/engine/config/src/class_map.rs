//! Standing a built-in component in for a Java class.
//!
//! The map is applied to the keys before any component reads them, so it works wherever a value
//! names a class: for an interceptor, but also for a sink, a serializer or a handler.

use std::collections::BTreeMap;

use tailrace_core::settings::{Entry, Environment, Problem, Severity};

use crate::document::Document;
use crate::entries::{Entries, take_prefix};
use crate::substitute::substitute;

/// The stand-in's keys, `type` among them, by class.
pub struct ClassMap(BTreeMap<String, Entries>);

impl ClassMap {
    pub fn new(document: &Document, environment: &Environment, problems: &mut Vec<Problem>) -> Self {
        let mut entries = Entries::new();
        for (key, property) in &document.properties {
            let mut entry = property.entry.clone();
            problems.extend(property.problems.iter().cloned());
            problems.extend(substitute(&mut entry, document, environment));
            if !entry.value.is_empty() {
                entries.insert(key.clone(), entry);
            }
        }
        let mut classes: Vec<_> =
            entries.keys().filter_map(|key| key.strip_suffix(".type")).map(String::from).collect();
        // Shortest first, so that `CLASS.serializers.s.type` is not taken for a class.
        classes.sort_by_key(String::len);
        let mut map = BTreeMap::new();
        for class in classes {
            let keys = take_prefix(&mut entries, &format!("{class}."));
            if !keys.is_empty() {
                map.insert(without_builder(&class).to_owned(), keys);
            }
        }
        for entry in entries.into_values() {
            let message = "this line of the class map belongs to no class";
            let help =
                "each class needs a line CLASS.type = BUILT_IN, and its settings are CLASS.KEY = VALUE";
            problems.push_mut(Problem::new(Severity::Error, entry.key_place, message)).help(help);
        }
        Self(map)
    }

    /// Replaces each mapped class among an agent's keys. The map's settings win over the file's.
    pub fn apply(&self, entries: &mut Entries) {
        let mapped =
            |(key, entry): (&String, &Entry)| Some((key.clone(), self.0.get(without_builder(&entry.value))?));
        for (key, stand_in) in entries.iter().filter_map(mapped).collect::<Vec<_>>() {
            // Another key may hold the same word by chance, but not a whole class name.
            if !key.ends_with(".type") && !entries[&key].value.contains('.') {
                continue;
            }
            let prefix = key.strip_suffix(".type").unwrap_or(&key);
            for (name, entry) in stand_in {
                let full_key = if name == "type" { key.clone() } else { format!("{prefix}.{name}") };
                entries.insert(full_key, entry.clone());
            }
        }
    }
}

fn without_builder(class: &str) -> &str {
    class.strip_suffix("$Builder").unwrap_or(class)
}
