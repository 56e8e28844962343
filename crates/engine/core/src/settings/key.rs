//! Declaring and reading one key.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use super::{Settings, Severity, Value, parse_duration};
use crate::printable;

/// What a component says about one of its keys.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Declaration {
    /// The key. From a `<` on, it stands for any text.
    pub name: String,
    /// Older names that mean the same.
    pub aliases: Vec<String>,
    /// One line for the reference page; for a key without effect, the reason.
    pub help: String,
    /// The type, or the allowed words.
    pub kind: String,
    /// The default as shown, if there is one.
    pub default: Option<String>,
    /// Whether leaving it out is an error.
    pub required: bool,
    /// Whether its value must never be shown.
    pub secret: bool,
    /// Whether its value is in another language, such as a shell's.
    pub is_code: bool,
    /// Whether it does anything.
    pub effect: Effect,
}

/// Whether a key does anything.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Effect {
    /// It works as described.
    #[default]
    Honoured,
    /// It is accepted with a notice.
    None,
    /// Setting it is an error.
    Refused,
}

impl Declaration {
    pub(super) fn new(name: &str, help: &str) -> Self {
        Self { name: name.into(), help: help.into(), kind: String::KIND.into(), ..Self::default() }
    }

    /// Its name, and then its aliases.
    pub fn names(&self) -> impl Iterator<Item = &String> {
        std::iter::once(&self.name).chain(&self.aliases)
    }

    /// Whether a declared name, which may be a pattern, stands for `key`.
    pub fn covers(pattern: &str, key: &str) -> bool {
        match pattern.split_once('<') {
            Some((prefix, _)) => key.len() > prefix.len() && key.starts_with(prefix),
            None => key == pattern,
        }
    }
}

/// A key being declared. Qualify it, then read it with one of the methods that return a value.
#[must_use = "a key is declared by reading it"]
pub struct Key<'a> {
    settings: &'a mut Settings,
    declaration: Declaration,
    on_bad_value: Severity,
}

impl Settings {
    /// Starts to declare a key. One of [`Key`]'s reading methods finishes it.
    pub fn key(&mut self, name: &str, help: &str) -> Key<'_> {
        Key { settings: self, declaration: Declaration::new(name, help), on_bad_value: Severity::Error }
    }
}

impl Key<'_> {
    /// Adds an older name, which counts when the main one is not set.
    pub fn alias(mut self, name: &str) -> Self {
        self.declaration.aliases.push(name.to_owned());
        self
    }

    /// Keeps the value out of every message.
    pub fn secret(mut self) -> Self {
        self.declaration.secret = true;
        self
    }

    /// Says that the value is in another language, so that `check` does not question its quotes or brackets.
    pub fn code(mut self) -> Self {
        self.declaration.is_code = true;
        self
    }

    /// Makes a bad value a warning, for keys where Flume falls back to the default.
    pub fn lenient(mut self) -> Self {
        self.on_bad_value = Severity::Warning;
        self
    }

    /// For a limit that Flume turns off at 0 or less: reads a negative number as 0.
    pub fn off_below_zero(self) -> Self {
        let entry =
            set_name(self.settings, &self.declaration).and_then(|name| self.settings.entries.get_mut(&name));
        if let Some(entry) = entry.filter(|entry| entry.value.parse::<i64>().is_ok_and(i64::is_negative)) {
            "0".clone_into(&mut entry.value);
        }
        self
    }

    /// Makes leaving the key out an error.
    pub fn needed(mut self) -> Self {
        self.declaration.required = true;
        self
    }

    /// Says on the reference page what happens without the key.
    pub fn shown_default(mut self, default: impl Into<String>) -> Self {
        self.declaration.default.get_or_insert(default.into());
        self
    }

    /// The value, if it is set and good.
    pub fn optional<T: Value>(self) -> Option<T> {
        self.parsed(T::KIND, T::parse)
    }

    /// The value, or the default.
    pub fn or<T: Value>(self, default: T) -> T {
        self.shown_default(default.show()).optional().unwrap_or(default)
    }

    /// The value of a key that must be set.
    pub fn required<T: Value>(self) -> T {
        self.needed().optional().unwrap_or_default()
    }

    /// Text, or the default.
    pub fn text(self, default: &str) -> String {
        self.or(default.to_owned())
    }

    /// An absolute path, or the default, in which `~/` stands for the home folder.
    pub fn path(self, default: &str) -> PathBuf {
        let home = self.settings.environment.home();
        let fallback = || default.strip_prefix("~/").map_or_else(|| default.into(), |rest| home.join(rest));
        self.shown_default(default).optional().unwrap_or_else(fallback)
    }

    /// A number within `range`, or the default.
    pub fn within<T: Value + PartialOrd>(self, range: RangeInclusive<T>, default: T) -> T {
        let check = |text: &str| match T::parse(text)? {
            value if range.contains(&value) => Ok(value),
            value if value < *range.start() => Err(format!("it must be at least {}", range.start().show())),
            _ => Err(format!("it must be at most {}", range.end().show())),
        };
        self.shown_default(default.show()).parsed(T::KIND, check).unwrap_or(default)
    }

    /// A switch. As in Flume anything but `true` means false, here with a warning unless it is `false`.
    pub fn flag(self, default: bool) -> bool {
        self.switch(default, Severity::Warning)
    }

    /// A switch that turns on a protection, so a word such as `yes` is an error and not false.
    pub fn protection(self, default: bool) -> bool {
        self.switch(default, Severity::Error)
    }

    /// A time that Flume gives in seconds. A unit may follow the number.
    pub fn seconds(self, default: u64) -> Duration {
        self.duration("seconds", Duration::from_secs(1), default)
    }

    /// A time that Flume gives in milliseconds. A unit may follow the number.
    pub fn millis(self, default: u64) -> Duration {
        self.duration("milliseconds", Duration::from_millis(1), default)
    }

    /// One of several words, in any letter case. The first is the default.
    pub fn choice<T: Copy, const N: usize>(self, choices: [(&str, T); N]) -> T {
        const { assert!(N > 0) };
        let words = choices.map(|(word, _)| word).join(", ");
        let find = |text: &str| {
            let found = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
            found.map(|(_, value)| *value).ok_or_else(|| format!("it must be one of {words}"))
        };
        self.shown_default(choices[0].0).parsed(&words, find).unwrap_or(choices[0].1)
    }

    /// A positive number of events, clamped with a warning to the channel's `transactionCapacity`.
    pub fn batch_size(self, default: usize) -> usize {
        let Self { settings, declaration, on_bad_value } = self;
        let name = set_name(settings, &declaration).unwrap_or_else(|| declaration.name.clone());
        let size = Key { settings, declaration, on_bad_value }.within(1..=usize::MAX, default);
        let Some(limit) = settings.transaction_limit.clone().filter(|limit| size as u64 > limit.events)
        else {
            return size;
        };
        let (events, channel, place) = (limit.events, &limit.channel, &limit.place);
        let message = format!(
            "{name} is {size}, above the transactionCapacity of channel \"{channel}\" ({place}); using {events}"
        );
        settings
            .warn(&name, message)
            .related(limit.place.clone(), format!("transactionCapacity is {events}"));
        settings.clamped_batch_size = Some(events);
        events as usize
    }

    /// The value as `parse` reads it, if it is set and good. `kind` names the type on the reference
    /// page, and an error from `parse` completes "KEY is VALUE, but ".
    pub fn parsed<T>(self, kind: &str, parse: impl FnOnce(&str) -> Result<T, String>) -> Option<T> {
        let Self { settings, mut declaration, on_bad_value } = self;
        kind.clone_into(&mut declaration.kind);
        let name = set_name(settings, &declaration);
        settings.used.extend(declaration.names().cloned());
        settings.declarations.push(declaration.clone());
        let Some(name) = name else {
            if declaration.required {
                let Declaration { name, help, .. } = declaration;
                settings.error(&name, format!("{name} is required")).help(help);
            }
            return None;
        };
        let entry = settings.entries[&name].clone();
        let why = match parse(&entry.value) {
            Ok(value) => return Some(value),
            Err(why) => why,
        };
        let mut message = if declaration.secret || entry.sensitive {
            format!("{name} is set, but {}", why.replace(&entry.value, "its value"))
        } else {
            format!("{name} is \"{}\", but {why}", printable(&entry.value))
        };
        if on_bad_value < Severity::Error
            && let Some(default) = declaration.default
        {
            message += &format!("; using {default}");
        }
        let problem = settings.report(on_bad_value, &name, message);
        if entry.value.contains(" #") || entry.value.contains("\t#") {
            problem.help("a # after a value is part of it; move the comment to a line of its own");
        }
        None
    }

    fn switch(self, default: bool, on_bad_value: Severity) -> bool {
        let Self { settings, declaration, .. } = self;
        let is_set = set_name(settings, &declaration).is_some();
        let parse = |text: &str| match text.to_ascii_lowercase().as_str() {
            "true" => Ok(true),
            "false" => Ok(false),
            _ => Err("it must be true or false; any other text means false".to_owned()),
        };
        let value = Key { settings, declaration, on_bad_value }.parsed("true, false", parse);
        if let Some(declared) = settings.declarations.last_mut() {
            declared.default = Some(default.to_string());
        }
        value.unwrap_or(default && !is_set)
    }

    fn duration(self, kind: &str, unit: Duration, default: u64) -> Duration {
        let value = self.shown_default(default.to_string()).parsed(kind, |text| parse_duration(text, unit));
        value.unwrap_or(Duration::from_millis(default.saturating_mul(unit.as_millis() as u64)))
    }
}

/// The name under which the file sets this key.
fn set_name(settings: &Settings, declaration: &Declaration) -> Option<String> {
    declaration.names().find(|name| settings.has(name)).cloned()
}
