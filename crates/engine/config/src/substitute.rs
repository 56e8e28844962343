//! `${...}` in values.

use std::collections::BTreeMap;

use tailrace_core::settings::{Entry, Environment, Problem, Severity};
use tailrace_core::{Host, RealHost};
use tailrace_java::DatePattern;

use crate::document::Document;
use crate::secrets::looks_secret;
use crate::{filters, properties};

/// Bounds on one value, so that keys which refer to each other end quickly.
const DEPTH_MAX: usize = 32;
const LOOKUPS_MAX: usize = 1000;
const VALUE_BYTES_MAX: usize = 1 << 20;

const BARE_NAMES_READ_THE_ENVIRONMENT: &str = "org.apache.flume.node.EnvVarResolverProperties";

/// Expands the placeholders in an entry's value. Those that name nothing stay as written.
pub fn substitute(entry: &mut Entry, document: &Document, environment: &Environment) -> Vec<Problem> {
    let mut expansion = Expansion::new(document, environment);
    let problem = |severity, message| Problem::new(severity, entry.value_place.clone(), message);
    let Some(value) = expansion.expand(&entry.value, 0) else {
        let message = "the ${...} in this value refer to each other in a circle, or expand without bound";
        return vec![problem(Severity::Error, message.to_owned())];
    };
    let mut problems = Vec::new();
    expansion.unresolved.dedup();
    for name in expansion.unresolved.iter().filter(|name| filters::reference(name).is_none()) {
        let (why, help) = match name.split_once(':') {
            Some(("env", name)) => (
                format!("the variable {name} is not set"),
                format!("set it, or write ${{env:{name}:-fallback}}"),
            ),
            Some(("sys", name)) => {
                (format!("the property {name} is not set"), format!("pass -D{name}=VALUE"))
            }
            Some(("java", _)) => ("there is no JVM to ask".to_owned(), "write the value itself".to_owned()),
            Some(("date", _)) => ("it is not a date pattern".to_owned(), "write, say, yyyy-MM-dd".to_owned()),
            _ => (
                "it names no key of this file".to_owned(),
                format!(
                    "write ${{env:{name}}} for an environment variable, or $${{{name}}} for this very text"
                ),
            ),
        };
        problems
            .push_mut(problem(Severity::Warning, format!("${{{name}}} stays as written: {why}")))
            .help(help);
    }
    entry.sensitive |= expansion.sensitive;
    entry.value = properties::trim(&value).to_owned();
    problems
}

/// The variables and properties that a value uses, with their values. Those that look secret are left out.
pub fn variables_in(value: &str, document: &Document, environment: &Environment) -> BTreeMap<String, String> {
    let mut expansion = Expansion::new(document, environment);
    expansion.expand(value, 0);
    expansion.variables
}

struct Expansion<'a> {
    document: &'a Document,
    environment: &'a Environment,
    lookups: usize,
    sensitive: bool,
    unresolved: Vec<String>,
    variables: BTreeMap<String, String>,
}

impl<'a> Expansion<'a> {
    fn new(document: &'a Document, environment: &'a Environment) -> Self {
        let (unresolved, variables) = Default::default();
        Self { document, environment, lookups: 0, sensitive: false, unresolved, variables }
    }

    /// `None` if a bound is passed.
    fn expand(&mut self, text: &str, depth: usize) -> Option<String> {
        let mut expanded = String::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once("${") {
            expanded += before;
            if before.ends_with('$') {
                expanded.push('{');
                rest = after;
                continue;
            }
            let Some((inside, after)) = split_at_closing_brace(after) else {
                rest = &rest[before.len()..];
                break;
            };
            self.lookups += 1;
            if depth > DEPTH_MAX || self.lookups > LOOKUPS_MAX || expanded.len() > VALUE_BYTES_MAX {
                return None;
            }
            expanded += &self.placeholder(inside, depth + 1)?;
            rest = after;
        }
        Some(expanded + rest)
    }

    fn placeholder(&mut self, inside: &str, depth: usize) -> Option<String> {
        let reported = self.unresolved.len();
        let inside = self.expand(inside, depth)?;
        let (name, fallback) = inside.split_once(":-").map_or((&*inside, None), |(a, b)| (a, Some(b)));
        let value = self.look_up(name);
        if !looks_secret(name) && !name.starts_with("date:") && !self.document.properties.contains_key(name) {
            let used = value.as_deref().or(fallback).unwrap_or_default();
            self.variables.insert(name.to_owned(), used.to_owned());
        }
        if let Some(value) = value {
            // A fallback that was not needed may name anything.
            self.unresolved.truncate(reported);
            self.sensitive |= looks_secret(name);
            return self.expand(&value, depth);
        }
        if fallback.is_none() {
            self.unresolved.push(name.to_owned());
        }
        Some(fallback.map_or_else(|| format!("${{{inside}}}"), str::to_owned))
    }

    fn look_up(&self, name: &str) -> Option<String> {
        let Environment { properties, variables, .. } = self.environment;
        match name.split_once(':').map(|(prefix, name)| (prefix.to_ascii_lowercase(), name)) {
            Some((prefix, name)) if prefix == "env" => variables.get(name).cloned(),
            Some((prefix, name)) if prefix == "sys" => {
                properties.get(name).cloned().or_else(|| self.built_in(name))
            }
            Some((prefix, pattern)) if prefix == "date" => {
                let zone = tailrace_java::default_zone(self.environment);
                DatePattern::simple(pattern).ok()?.format(RealHost::default().unix_millis(), &zone)
            }
            _ => {
                let own = self.document.properties.get(name).map(|property| &property.entry.value);
                let resolver = properties.get("propertiesImplementation");
                let bare = resolver.is_some_and(|class| class == BARE_NAMES_READ_THE_ENVIRONMENT);
                if own.is_none() && bare { variables.get(name).cloned() } else { own.cloned() }
            }
        }
    }

    /// The properties that every JVM defines and that mean something without one.
    fn built_in(&self, name: &str) -> Option<String> {
        let variables = &self.environment.variables;
        match name {
            "user.home" => Some(self.environment.home().display().to_string()),
            "user.dir" => Some(std::env::current_dir().ok()?.display().to_string()),
            "user.name" => variables.get("USER").or(variables.get("LOGNAME")).cloned(),
            "java.io.tmpdir" => Some("/tmp".into()),
            "file.separator" => Some("/".into()),
            "path.separator" => Some(":".into()),
            "line.separator" => Some("\n".into()),
            _ => None,
        }
    }
}

fn split_at_closing_brace(text: &str) -> Option<(&str, &str)> {
    let mut open = 0;
    for (at, c) in text.char_indices() {
        match c {
            '{' if text[..at].ends_with('$') => open += 1,
            '}' if open == 0 => return Some((&text[..at], &text[at + 1..])),
            '}' => open -= 1,
            _ => {}
        }
    }
    None
}
