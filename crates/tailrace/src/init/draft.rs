//! The configuration in the making, and its text.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use tailrace_core::settings::Settings;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::files::Files;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Source,
    Sink,
}

#[derive(Clone)]
struct Key {
    part: Part,
    name: String,
    value: String,
    comment: String,
}

/// The keys that depend on what the files hold.
#[derive(Clone, Default)]
pub struct Draft {
    /// Completes "the file holds ".
    pub what: String,
    /// Whole sentences for the user.
    pub notes: Vec<String>,
    /// The column of times that the format itself knows.
    pub own_time: Option<OwnTime>,
    keys: Vec<Key>,
}

/// What is known of a format's column `time`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OwnTime {
    WithOffset,
    WithoutOffset,
}

impl Draft {
    pub fn new(what: &str) -> Self {
        Self { what: what.to_owned(), ..Self::default() }
    }

    /// Sets a new key in front of the others.
    pub fn set_first(&mut self, part: Part, name: &str, value: &str, comment: &str) {
        self.set(part, name, value, comment);
        self.keys.rotate_right(1);
    }

    /// Sets a key, with a comment above it unless that is empty.
    pub fn set(&mut self, part: Part, name: &str, value: &str, comment: &str) {
        let key = Key { part, name: name.to_owned(), value: value.to_owned(), comment: comment.to_owned() };
        match self.keys.iter_mut().find(|known| known.part == part && known.name == name) {
            Some(known) => *known = key,
            None => self.keys.push(key),
        }
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.keys.iter().find(|key| key.name == name).map(|key| key.value.as_str())
    }

    /// Whether both read a file in the same way.
    pub fn is_like(&self, other: &Self) -> bool {
        ["containerFormat", "deserializer", "format", "logFormat"]
            .iter()
            .all(|key| self.get(key) == other.get(key))
    }

    /// Whether nearly any text gives rows, so that rows prove nothing.
    pub fn takes_anything(&self) -> bool {
        self.get("format") == Some("event") || self.get("deserializer") == Some("CSV")
    }
}

/// What does not depend on the files' content: which they are, and the keys that the user has stated.
pub struct Frame {
    pub files: Files,
    stated: Vec<Key>,
    /// The same for the same files and folder, so that a second configuration for them loads nothing twice.
    id: String,
}

impl Frame {
    /// A stated key that the source does not know is the sink's.
    pub fn new(files: Files, dir: Option<&Path>, stated: &[(String, String)]) -> Self {
        let key = |(name, value): &(String, String)| {
            let mut settings = Settings::of([(name, value)]);
            drop((tailrace_file_sources::TAILDIR.configure)(&mut settings));
            let part = if settings.used.contains(name) { Part::Source } else { Part::Sink };
            Key { part, name: name.clone(), value: value.clone(), comment: String::new() }
        };
        let parts =
            files.groups.iter().map(String::as_bytes).chain(dir.map(|dir| dir.as_os_str().as_bytes()));
        let hash = parts.fold(0, |hash, part| xxh3_64_with_seed(part, hash));
        Self { files, stated: stated.iter().map(key).collect(), id: format!("{:06x}", hash >> 40) }
    }

    /// Under a name that it has had before, a configuration that is saved over another would count as an edit of it,
    /// and would take its channel away.
    pub fn agent(&self) -> String {
        format!("{:.16}_{}", self.files.name, self.id)
    }

    /// The name of the agent's own folder beside the warehouse, which other agents may share.
    pub fn state_folder(&self) -> String {
        format!("state-{}", self.id)
    }

    pub fn stated(&self, name: &str) -> Option<&str> {
        self.stated.iter().rfind(|key| key.name == name).map(|key| key.value.as_str())
    }

    pub fn table(&self) -> String {
        self.stated("table").map_or_else(|| format!("logs.{}", self.files.name), str::to_owned)
    }

    /// A configuration that leaves out the keys stated for the sink, to see the events before they are rows.
    pub fn without_stated_sink(&self, draft: &Draft, dir: &str) -> String {
        self.text(draft, dir, |key| key.part == Part::Source)
    }

    /// A configuration that leaves out a stated `partitionBy`, which turns its column's text into times.
    pub fn without_stated_partitions(&self, draft: &Draft, dir: &str) -> String {
        self.text(draft, dir, |key| key.name != "partitionBy")
    }

    /// The whole configuration, with its state in `dir`.
    pub fn configuration(&self, draft: &Draft, dir: &str) -> String {
        self.text(draft, dir, |_| true)
    }

    fn text(&self, draft: &Draft, dir: &str, is_applied: fn(&&Key) -> bool) -> String {
        let (agent, state, mut all) = (self.agent(), self.state_folder(), self.own_keys());
        for Key { part, name, value, comment } in
            draft.keys.iter().chain(self.stated.iter().filter(is_applied))
        {
            all.set(*part, name, &escaped(value), comment);
        }
        let lines = |part, prefix| {
            let mut lines = String::new();
            for Key { name, value, comment, .. } in all.keys.iter().filter(|key| key.part == part) {
                lines.extend(comment.lines().map(|line| format!("# {line}\n")));
                lines += &format!("{agent}.{prefix}.{name} = {value}\n");
            }
            lines
        };
        let (source, sink) = (lines(Part::Source, "sources.files"), lines(Part::Sink, "sinks.table"));
        let (what, dir) = (&draft.what, escaped(dir));
        format!(
            "\
# Loads files into a local Iceberg table, each event exactly once.
# The sample held {what}.
# `tailrace test -f THIS_FILE SAMPLE` shows the rows that an edit would give, and `tailrace reference` lists every key.

# The table and the agent's state are in this folder. To start over, stop the agent and remove the folder.
# Outside it the agent only notes where that state is, in ~/.flume/rosters.
dir = {dir}

{agent}.sources = files
{agent}.channels = disk
{agent}.sinks = table

{source}
# The channel holds events until the table has them, and remembers how far each file has been read.
{agent}.channels.disk.type = file
{agent}.channels.disk.dataDirs = ${{dir}}/{state}/channel
{agent}.channels.disk.checkpointDir = ${{dir}}/{state}/checkpoint

{sink}"
        )
    }

    /// The keys of every configuration, with their values as they are written.
    fn own_keys(&self) -> Draft {
        let mut keys = Draft::default();
        let mut source = |name: &str, value: &str, comment| keys.set(Part::Source, name, value, comment);
        source(
            "type",
            "taildir",
            "The source follows the files as they grow and rotate. It never changes, renames or deletes one.",
        );
        source("channels", "disk", "");
        source("positionFile", &format!("${{dir}}/{}/positions.json", self.state_folder()), "");
        let names: Vec<_> = (1..=self.files.groups.len()).map(|number| format!("f{number}")).collect();
        source(
            "filegroups",
            &names.join(" "),
            "In a group's path, the part after the last / is a regex for the file's name.",
        );
        for (name, group) in names.iter().zip(&self.files.groups) {
            source(&format!("filegroups.{name}"), &escaped(group), "");
        }
        if let Some(exclude) = &self.files.exclude {
            source(
                "excludePattern",
                &escaped(exclude),
                "A file whose name or path matches this regex is not read.",
            );
        }
        let mut sink = |name, value: &str, comment| keys.set(Part::Sink, name, value, comment);
        sink(
            "type",
            "iceberg",
            "The sink creates the table. `tailrace dead-letters list` shows the events that do not fit it.",
        );
        sink("channel", "disk", "");
        sink("warehouse", "${dir}/warehouse", "");
        sink("table", &self.table(), "");
        keys
    }
}

/// A value as a properties file spells it, with no placeholder in it.
fn escaped(value: &str) -> String {
    let mut text = String::new();
    for c in value.replace("${", "$${").chars() {
        match c {
            '\\' => text.push_str(r"\\"),
            c if c.is_control() => text += &format!(r"\u{:04x}", u32::from(c)),
            c => text.push(c),
        }
    }
    text
}
