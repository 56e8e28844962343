//! The keys.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tailrace_core::settings::{Settings, Value};
use tailrace_java::{Charset, Regex};
use tailrace_net::{file_limit, seated_clients};
use tailrace_records::{Choices, Deserializer};
use xxhash_rust::xxh3::Xxh3;

use super::begin::Begin;
use super::framing::{ContainerFormat, Dialect, Framing, Multiline};
use super::pattern::{Pattern, covers};

const IDLE_TIMEOUT_MILLIS: u64 = 120_000;
/// The lowest limit for a line. Splitting needs room to step back to the start of a character.
const LINE_BYTES_MIN: usize = 64;

/// What the keys say.
#[derive(Debug, Clone, Default)]
pub struct Config {
    pub groups: Vec<Group>,
    pub exclude: Option<Regex>,
    /// Folders that logs are rotated into. A relative one is counted from each log's folder.
    pub olddirs: Vec<PathBuf>,
    pub position_file: Option<PathBuf>,
    pub write_positions_every: Duration,
    pub begin: Begin,
    pub idle_timeout: Duration,
    pub trust_folder_times: bool,
    pub read_unseen_rotations: bool,
    pub max_open_files: usize,
    pub offset_header: Option<String>,
    pub file_header: Option<String>,
    pub id_header: Option<String>,
    pub framing: Framing,
}

/// One of the `filegroups`.
#[derive(Debug, Clone)]
pub struct Group {
    pub pattern: Pattern,
    pub headers: Vec<(String, String)>,
}

impl Config {
    pub fn read(settings: &mut Settings) -> Self {
        let groups = read_groups(settings);
        let help = "A regex. Files whose whole name or whole path matches it are not picked up.";
        let exclude = settings.key("excludePattern", help).parsed("regex", Regex::new);
        let help = "Folders that logs are rotated into, absolute or counted from the log's folder. Its own \
                    subfolders are searched without this.";
        let olddirs: Option<Vec<String>> = settings.key("olddir", help).optional();
        let help = "Flume's position file: imported at the first start, then kept up to date.";
        let position_file = settings.key("positionFile", help).path("~/.flume/taildir_position.json");
        let help = "Time between updates of the position file.";
        let write_positions_every = settings.key("writePosInterval", help).millis(3000);
        let help = "At the first start, skip what files without an imported position already hold.";
        let skip_to_end = settings.key("skipToEnd", help).flag(false);
        let help = "After this much silence a file is closed. A last line without a newline is then sent, unless a program still has the file open for writing.";
        let idle_timeout = settings.key("idleTimeout", help).millis(IDLE_TIMEOUT_MILLIS);
        let help = "List a folder only when it has changed. With false it is also listed every second.";
        let trust_folder_times = settings.key("cachePatternMatching", help).flag(true);
        let help = "Read files such as `app.log.2.gz` that were written and rotated away between two looks.";
        let read_unseen_rotations = settings.key("readUnseenRotations", help).flag(true);
        let max_open_files = settings
            .key("maxOpenFiles", "The most files kept open, besides those that rotation may delete unread.")
            .shown_default("a quarter of `ulimit -n`, at most 1024")
            .within(1..=usize::MAX, default_open_files());

        let help = "Add the header `byteoffset`: where the event starts in its file.";
        let offset_header = settings.key("byteOffsetHeader", help).flag(false).then(|| "byteoffset".into());
        let add_file = settings.key("fileHeader", "Add a header with the file's absolute path.").flag(false);
        let file_key = settings.key("fileHeaderKey", "The name of that header.").text("file");
        let help = "The name of a header for the event's stable id, `HOST:FILE-IDENTITY:OFFSET`.";
        let id_header = settings.key("idHeader", help).optional();

        let help = "Checked as in Flume. Reads are 512 KiB whatever it says, and are cut to fit the channel.";
        settings.key("batchSize", help).batch_size(100);
        settings.no_effect("maxBatchCount", "files always take turns, 512 KiB at a time");
        for key in ["backoffSleepIncrement", "maxBackoffSleep"] {
            settings.no_effect(key, "the source wakes as soon as a file changes");
        }
        Self {
            groups,
            exclude,
            olddirs: olddirs.into_iter().flatten().map(PathBuf::from).collect(),
            position_file: Some(position_file),
            write_positions_every,
            begin: if skip_to_end { Begin::LastLines(0) } else { Begin::Start },
            idle_timeout,
            trust_folder_times,
            read_unseen_rotations,
            max_open_files,
            offset_header,
            file_header: add_file.then_some(file_key),
            id_header,
            framing: read_framing(settings),
        }
    }

    pub fn following(paths: &[PathBuf], begin: Begin, max_line_bytes: usize) -> Self {
        let group = |path: &PathBuf| Group { pattern: Pattern::literal(path), headers: Vec::new() };
        let max_bytes = max_line_bytes.max(LINE_BYTES_MIN);
        Self {
            groups: paths.iter().map(group).collect(),
            write_positions_every: Duration::MAX,
            begin,
            idle_timeout: Duration::from_millis(IDLE_TIMEOUT_MILLIS),
            trust_folder_times: true,
            read_unseen_rotations: true,
            max_open_files: default_open_files(),
            framing: Framing { max_bytes, dialect: Dialect::Exec, ..Framing::default() },
            ..Self::default()
        }
    }

    /// The first group that matches a path.
    pub fn group_of(&self, path: &Path) -> Option<usize> {
        let group = self.groups.iter().position(|group| group.pattern.matches(path))?;
        (!self.excludes(path)).then_some(group)
    }

    pub fn excludes(&self, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default();
        self.exclude.as_ref().is_some_and(|regex| covers(regex, name) || covers(regex, path.as_os_str()))
    }

    /// Whether this newly opened file may be kept beyond `maxOpenFiles`. The kernel gives out the lowest free
    /// number, so this leaves the whole agent half of the descriptors that its listeners' clients leave,
    /// however many sources hold files.
    pub fn has_room_for(&self, file: &File) -> bool {
        (file.as_raw_fd() as usize) < file_limit().midpoint(seated_clients()).max(self.max_open_files)
    }

    /// A number that changes with the choice of files.
    pub fn hash_of_patterns(&self) -> u64 {
        let exclude = self.exclude.as_ref().map(|regex| regex.as_str().as_bytes());
        let mut hash = Xxh3::new();
        let patterns = self.groups.iter().map(|group| group.pattern.text.as_encoded_bytes());
        for text in patterns.chain(exclude) {
            hash.update(text);
            hash.update(b"\0");
        }
        hash.digest()
    }

    /// Whether the source writes this file itself, and would never finish reading it.
    pub fn is_own_file(&self, path: &Path) -> bool {
        let Some(own) = &self.position_file else { return false };
        let rest = path.as_os_str().as_encoded_bytes().strip_prefix(own.as_os_str().as_encoded_bytes());
        rest.is_some_and(|rest| matches!(rest, b"" | b".tmp") || rest.starts_with(b".journal/"))
    }
}

fn default_open_files() -> usize {
    (file_limit() / 4).clamp(1, 1024)
}

fn read_groups(settings: &mut Settings) -> Vec<Group> {
    let names: Vec<String> = settings.key("filegroups", "The names of the file groups.").required();
    let help = "A folder, then a regex for the file name. In the folder, `**` stands for any depth and `*` for \
                any part of one name.";
    let paths = settings.family("filegroups.<group>", help);
    let headers = settings.family("headers.<group>.<header>", "A fixed header on that group's events.");
    for (name, _) in paths.iter().filter(|(name, _)| !names.contains(name)) {
        let message = format!("group \"{name}\" is not listed in filegroups, so its files are not read");
        settings.warn(&format!("filegroups.{name}"), message);
    }
    let header_of = |group: &str, key: &str| Some(key.strip_prefix(group)?.strip_prefix('.')?.to_owned());
    for (key, _) in headers.iter().filter(|(key, _)| names.iter().all(|name| header_of(name, key).is_none()))
    {
        let key = format!("headers.{key}");
        settings.warn(&key, format!("{key} names no group in filegroups, so the header is not added"));
    }

    let mut groups = Vec::new();
    for name in &names {
        let key = format!("filegroups.{name}");
        let Some((_, text)) = paths.iter().find(|(group, _)| group == name) else {
            // Flume skips such a group, and fails only if no group has a path.
            let message = format!("group \"{name}\" has no path; set {key}");
            if names.iter().any(|name| paths.iter().any(|(group, _)| group == name)) {
                settings.warn("filegroups", message);
            } else {
                settings.error("filegroups", message);
            }
            continue;
        };
        let Some(pattern) = Pattern::read(settings, &key, text) else { continue };
        let headers = headers.iter().filter_map(|(key, value)| Some((header_of(name, key)?, value.clone())));
        groups.push(Group { pattern, headers: headers.collect() });
    }
    groups
}

fn read_framing(settings: &mut Settings) -> Framing {
    let help = "A longer line or record is split. All parts but the last get the header `split`.";
    let max_bytes = settings.key("maxLineBytes", help).within(LINE_BYTES_MIN..=32 << 20, 16 << 20);
    let charset = settings
        .key("inputCharset", "Convert from this charset to UTF-8. A byte order mark overrides it.")
        .shown_default("bytes pass unchanged, unless a byte order mark says UTF-16")
        .parsed(Charset::KIND, |text| match Charset::parse(text)? {
            charset if charset.is_ascii_compatible() || charset.name().starts_with("UTF-16") => Ok(charset),
            _ => Err("its lines cannot be decoded one by one; convert the files first".to_owned()),
        });
    let help = "Unwrap a container runtime's log lines, and join those that it split.";
    let container = settings.key("containerFormat", help).choice([
        ("none", None),
        ("cri", Some(ContainerFormat::Cri)),
        ("docker", Some(ContainerFormat::Docker)),
        ("auto", Some(ContainerFormat::Auto)),
    ]);

    let help = "A line in which this regex is found starts a record. Other lines continue one.";
    let start = settings.key("multiline.startPattern", help).parsed("regex", Regex::new);
    let help = "A line in which this regex is found continues a record. Other lines start one.";
    let continuation = settings.key("multiline.continuePattern", help).parsed("regex", Regex::new);
    let help = "A file's last record is sent after this much silence.";
    let timeout = settings.key("multiline.timeout", help).millis(2000);
    let help = "A record with more lines is split. All parts but the last get the header `split`.";
    let max_lines = settings.key("multiline.maxLines", help).within(1..=100_000, 2000);
    if start.is_some() && continuation.is_some() {
        let message = "multiline.startPattern and multiline.continuePattern are both set; keep one";
        settings.error("multiline.continuePattern", message);
    }
    let finds_start = start.is_some();
    let multiline =
        start.or(continuation).map(|pattern| Multiline { pattern, finds_start, timeout, max_lines });
    let structured = read_deserializer(settings);
    if structured.is_some() && (container.is_some() || multiline.is_some()) {
        let message = "CSV and JSON find their own records; remove containerFormat and the multiline keys";
        settings.error("deserializer", message);
    }
    Framing { max_bytes, charset, dialect: Dialect::Taildir, container, multiline, structured }
}

/// `None` stands for lines.
fn read_deserializer(settings: &mut Settings) -> Option<Deserializer> {
    let Choices { csv, json } = Choices::declare(settings);
    let help = "How a file becomes events: `LINE`, `CSV` or `JSON`.";
    match settings.key("deserializer", help).text("LINE").to_ascii_lowercase().as_str() {
        "csv" | "tsv" => return Some(csv),
        "json" => return Some(json),
        "line" => {}
        // Flume's taildir ignores the key, so its configurations may hold any value.
        _ => _ = settings.warn("deserializer", "taildir takes LINE, CSV or JSON, so it reads lines"),
    }
    None
}
