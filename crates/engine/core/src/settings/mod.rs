//! One component's keys.
//!
//! Reading a key declares it. The same call gives its type, default, aliases and help, so parsing,
//! `check`, suggestions and the reference page cannot disagree:
//!
//! ```
//! # use tailrace_core::settings::Settings;
//! let mut settings = Settings::of([("rollCount", "0")]);
//! let roll_count: u64 = settings.key("rollCount", "Events per file; 0 for no limit.").or(10);
//! let idle = settings.key("idleTimeout", "Close a file after this long without events.").seconds(0);
//! assert_eq!((roll_count, idle.as_secs()), (0, 0));
//! ```
//!
//! A bad value is reported and replaced by the default, so one pass finds every problem. A
//! component must read all its keys on every path, or the reference page will lack them.

mod key;
mod problem;
#[cfg(test)]
mod tests;
mod upstream;
mod value;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use key::{Declaration, Effect, Key};
pub use problem::{Place, Problem, Severity};
pub use upstream::{TimeField, TopicHeader, Upstream};
pub use value::{Value, parse_duration};

/// A value from a configuration file.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Entry {
    /// The value, substituted and trimmed. It is never empty: Flume treats that as absent.
    pub value: String,
    /// Where the key is.
    pub key_place: Place,
    /// Where the value is.
    pub value_place: Place,
    /// Whether the value came through a config filter, and so must be treated as a secret.
    pub sensitive: bool,
}

/// What the command line and the launcher's files say.
#[derive(Debug, Clone, Default)]
pub struct Environment {
    /// The `-D` properties.
    pub properties: BTreeMap<String, String>,
    /// The process's variables, with those that `flume-env.sh` exports.
    pub variables: BTreeMap<String, String>,
    /// The folders that would be on Flume's class path, `--conf` first. Hadoop's XML is found there.
    pub class_path: Vec<PathBuf>,
    /// The bytes given with `-Xmx`.
    pub max_heap: Option<u64>,
}

impl Environment {
    /// Java's `user.home`.
    pub fn home(&self) -> PathBuf {
        let stated = self.properties.get("user.home").or_else(|| self.variables.get("HOME"));
        stated.map(PathBuf::from).or_else(std::env::home_dir).unwrap_or_default()
    }
}

/// The smallest `transactionCapacity` among a component's channels.
#[derive(Debug, Clone)]
pub struct TransactionLimit {
    /// The capacity.
    pub events: u64,
    /// The channel that has it.
    pub channel: String,
    /// The line that sets it, or the channel's `type` line if it is the default.
    pub place: Place,
}

/// Where a source listens for its clients.
#[derive(Debug, Clone)]
pub struct ListenAddress {
    /// The host name or address, as written.
    pub bind: String,
    /// The port.
    pub port: u16,
}

/// The keys under one component's prefix, and what reading them has shown.
#[derive(Debug, Default)]
pub struct Settings {
    /// What messages call the component, such as `sink "archive"`.
    pub label: String,
    /// The component's `type` line, where a missing key is reported.
    pub place: Place,
    /// The values, by key without the component's prefix.
    pub entries: BTreeMap<String, Entry>,
    /// What [`Key::batch_size`] clamps to.
    pub transaction_limit: Option<TransactionLimit>,
    /// That limit, once it has lowered a batch size.
    pub clamped_batch_size: Option<u64>,
    /// For a sink, the first folder of its channel.
    pub channel_dir: Option<PathBuf>,
    /// For a sink, what is known of the events that reach it.
    pub upstream: Upstream,
    /// For a source, what [`Settings::listening_port`] has read.
    pub listens_on: Option<ListenAddress>,
    /// The agent's surroundings.
    pub environment: Arc<Environment>,
    /// Every key that the component asked for, in order.
    pub declarations: Vec<Declaration>,
    /// The entries that it read.
    pub used: BTreeSet<String>,
    /// What it found wrong.
    pub problems: Vec<Problem>,
}

impl Settings {
    /// Settings from pairs, as if each stood on a line of its own.
    pub fn of<K: Into<String>, V: Into<String>>(pairs: impl IntoIterator<Item = (K, V)>) -> Self {
        let entry = |((key, value), line): ((K, V), u32)| {
            let place = Place { line, ..Place::default() };
            let value = value.into();
            (key.into(), Entry { value, key_place: place.clone(), value_place: place, sensitive: false })
        };
        Self { entries: pairs.into_iter().zip(1..).map(entry).collect(), ..Self::default() }
    }

    /// Declares keys that differ in a name of the user's choice, such as `headers.<group>.<header>`,
    /// and returns those not read so far, as the text from the first `<` on and the value.
    pub fn family(&mut self, pattern: &str, help: &str) -> Vec<(String, String)> {
        self.declarations.push(Declaration::new(pattern, help));
        let prefix = pattern.split('<').next().unwrap_or_default();
        let keys: Vec<_> = self.matching(pattern).filter(|key| !self.used.contains(key)).collect();
        self.used.extend(keys.iter().cloned());
        keys.iter().map(|key| (key[prefix.len()..].to_owned(), self.entries[key].value.clone())).collect()
    }

    /// Declares a Flume key, or a family of them, that is accepted with a notice. `why` completes
    /// "has no effect: ".
    pub fn no_effect(&mut self, pattern: &str, why: &str) {
        self.unsupported(pattern, why, Effect::None, Severity::Notice, "has no effect");
    }

    /// Declares a Flume key, or a family of them, that is an error, because running without it would
    /// drop a protection or change the output. `why` says what to do instead.
    pub fn refused(&mut self, pattern: &str, why: &str) {
        self.unsupported(pattern, why, Effect::Refused, Severity::Error, "is not supported");
    }

    /// Declares `checkpointInterval`, which every sink has.
    pub fn checkpoint_interval(&mut self, default: Duration) -> Duration {
        let help = "The longest that events wait for their commit, such as `500ms`, `5s` or `15m`.";
        self.key("checkpointInterval", help).millis(default.as_millis() as u64)
    }

    /// Declares `port` for a source that listens there on `bind`. `tailrace plan` finds a hop's far end by it.
    pub fn listening_port(&mut self, bind: &str, help: &str) -> u16 {
        let port = self.key("port", help).required();
        self.listens_on = Some(ListenAddress { bind: bind.to_owned(), port });
        port
    }

    /// The text of a key, without declaring it.
    pub fn text_of(&self, key: &str) -> Option<&str> {
        Some(&self.entries.get(key)?.value)
    }

    /// Whether the file sets this key.
    pub fn has(&self, key: &str) -> bool {
        self.entries.contains_key(key)
    }

    /// Reports that the agent cannot start, at this key's value, or at the component if it is not set.
    pub fn error(&mut self, key: &str, message: impl Into<String>) -> &mut Problem {
        self.report(Severity::Error, key, message)
    }

    /// Reports something that will run, but probably not as its author meant.
    pub fn warn(&mut self, key: &str, message: impl Into<String>) -> &mut Problem {
        self.report(Severity::Warning, key, message)
    }

    /// Reports a problem of any severity.
    pub fn report(&mut self, severity: Severity, key: &str, message: impl Into<String>) -> &mut Problem {
        let separator = if self.label.is_empty() { "" } else { ": " };
        let message = format!("{}{separator}{}", self.label, message.into());
        self.problems.push_mut(Problem::new(severity, self.place_of(key), message))
    }

    /// Where this key's value is, or the component's [`place`](Self::place) if it is not set.
    pub fn place_of(&self, key: &str) -> Place {
        self.entries.get(key).map_or(&self.place, |entry| &entry.value_place).clone()
    }

    fn unsupported(&mut self, pattern: &str, why: &str, effect: Effect, severity: Severity, verdict: &str) {
        self.declarations.push(Declaration { effect, ..Declaration::new(pattern, why) });
        for key in self.matching(pattern).collect::<Vec<_>>() {
            if self.used.insert(key.clone()) {
                self.report(severity, &key, format!("{key} {verdict}: {why}"));
            }
        }
    }

    fn matching(&self, pattern: &str) -> impl Iterator<Item = String> {
        self.entries.keys().filter(move |key| Declaration::covers(pattern, key)).cloned()
    }
}
