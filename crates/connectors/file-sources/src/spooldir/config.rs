//! The keys of the `spooldir` source.

use std::path::PathBuf;
use std::time::Duration;

use tailrace_core::settings::Settings;
use tailrace_java::{Charset, OnMalformed, Regex};
use tailrace_records::Choices;

/// Even in UTF-32's four bytes a character, such a line fits in a batch.
const LINE_UNITS_MAX: usize = 32 << 20;
const BLOB_BYTES_MAX: usize = 250_000_000;
const UNKNOWN_DESERIALIZER: &str =
    "it must be LINE, CSV, JSON, AVRO or BLOB (a whole file as one event); Java classes cannot run";
pub(super) const STATE_DIR_PREFIX: &str = "tailrace-";

#[derive(Clone)]
pub(super) struct Config {
    pub spool_dir: PathBuf,
    pub tracker_dir: PathBuf,
    /// This source's own folder within the tracker folder.
    pub state_dir: PathBuf,
    pub suffix: String,
    pub completion: Completion,
    pub include: Option<Regex>,
    pub ignore: Option<Regex>,
    pub recursive: bool,
    pub order: Order,
    pub poll_delay: Duration,
    pub settle_time: Duration,
    /// `None` leaves it to what the kernel says about the file's writers.
    pub last_line_timeout: Option<Duration>,
    pub late_write_timeout: Duration,
    pub file_header: Option<String>,
    pub basename_header: Option<String>,
    pub id_header: Option<String>,
    pub deserializer: Deserializer,
    /// Set with [`Deserializer::Structured`].
    pub structured: Option<tailrace_records::Deserializer>,
}

/// What becomes of a file whose events are safe.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Completion {
    Rename,
    Delete,
    /// It stays, and gets a tracker file of the same name in the tracker folder.
    Track,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Order {
    Oldest,
    Youngest,
    Random,
}

#[derive(Clone, Copy)]
pub(super) enum Deserializer {
    /// Without `on_malformed`, bad bytes are kept in UTF-8 and replaced in any other charset.
    Line {
        max_units: usize,
        input: Charset,
        on_malformed: Option<OnMalformed>,
        output: Charset,
    },
    /// CSV or JSON, which is decoded like lines.
    Structured {
        input: Charset,
        on_malformed: Option<OnMalformed>,
    },
    Avro {
        literal_schema: bool,
    },
    Blob {
        max_bytes: usize,
    },
}

impl Config {
    pub(super) fn read(settings: &mut Settings) -> Self {
        let spool_dir: PathBuf =
            settings.key("spoolDir", "The folder in which whole files appear.").required();
        if settings.has("spoolDir") && !spool_dir.is_dir() {
            settings.warn("spoolDir", "spoolDir is not a folder on this host");
        }
        let help = "Where tracker files and state are kept. A relative path starts at `spoolDir`.";
        let tracker_dir = spool_dir.join(settings.key("trackerDir", help).text(".flumespool"));
        // The label holds the source's name, which keeps apart two sources on one folder.
        let name = settings.label.split('"').nth(1).unwrap_or("source").replace('/', "_");

        let help = "Whether a finished file is deleted.";
        let delete = settings.key("deletePolicy", help).choice([("never", false), ("immediate", true)]);
        let help = "Whether a finished file that is kept gets a new name, or a tracker file in `trackerDir`.";
        let choices = [("rename", Completion::Rename), ("tracker_dir", Completion::Track)];
        let tracking = settings.key("trackingPolicy", help).choice(choices);
        let orders = [("oldest", Order::Oldest), ("youngest", Order::Youngest), ("random", Order::Random)];

        settings.no_effect("batchSize", "files are read in large pieces, which are cut to fit the channels");
        settings.no_effect("maxBackoff", "the source continues as soon as its channels have room");
        settings.no_effect("bufferMaxLines", "Flume does not read it either");
        let (deserializer, structured) = deserializer(settings);
        Self {
            state_dir: tracker_dir.join(format!("{STATE_DIR_PREFIX}{name}")),
            spool_dir,
            tracker_dir,
            suffix: settings.key("fileSuffix", "Ends the name of a finished file.").text(".COMPLETED"),
            completion: if delete { Completion::Delete } else { tracking },
            include: pattern(settings, "includePattern", "Read only files whose whole name matches.", "^.*$"),
            ignore: pattern(
                settings,
                "ignorePattern",
                "Skip files and folders whose whole name matches.",
                "^$",
            ),
            recursive: settings.key("recursiveDirectorySearch", "Look in subfolders too.").flag(false),
            order: settings.key("consumeOrder", "Which file is next, by modification time.").choice(orders),
            poll_delay: settings.key("pollDelay", "The pause between looks for new files.").millis(500),
            settle_time: settings
                .key("settleTime", "A file is read once it has not been written to for this long.")
                .millis(250),
            last_line_timeout: last_line_timeout(settings),
            late_write_timeout: settings
                .key(
                    "lateWriteTimeout",
                    "Where the kernel cannot say whether a file has a writer, a finished file is watched \
                     until it has not changed for this long. A file that ends in zero bytes waits as long.",
                )
                .millis(600_000),
            file_header: header(settings, "fileHeader", "absolute path", "file"),
            basename_header: header(settings, "basenameHeader", "name", "basename"),
            id_header: settings.key("idHeader", "The name of a header for the event's stable id.").optional(),
            deserializer,
            structured,
        }
    }
}

fn last_line_timeout(settings: &mut Settings) -> Option<Duration> {
    let help =
        "A last line without a line end, or a blob, is sent once its file has been quiet for this long.";
    let default = "5 s, or 30 s where the kernel cannot say whether the file has a writer";
    let timeout = settings.key("lastLineTimeout", help).shown_default(default).millis(0);
    settings.has("lastLineTimeout").then_some(timeout)
}

fn pattern(settings: &mut Settings, key: &str, help: &str, default: &str) -> Option<Regex> {
    settings.key(key, help).shown_default(default).parsed("regex", Regex::new)
}

fn header(settings: &mut Settings, key: &str, what: &str, default: &str) -> Option<String> {
    let wanted = settings.key(key, &format!("Add the file's {what} as a header.")).flag(false);
    let name = settings.key(&format!("{key}Key"), "The name of that header.").text(default);
    wanted.then_some(name)
}

fn deserializer(settings: &mut Settings) -> (Deserializer, Option<tailrace_records::Deserializer>) {
    let help = "A longer line is split into several events. It counts UTF-16 code units.";
    let max_units = settings.key("deserializer.maxLineLength", help).within(1..=usize::MAX, 16 << 20);
    let help = "An older name for `deserializer.maxLineLength`, which it overrides.";
    let max_units =
        settings.key("bufferMaxLineLength", help).shown_default("none").within(1..=usize::MAX, max_units);
    let policies = [
        ("KEEP", None),
        ("FAIL", Some(OnMalformed::Fail)),
        ("REPLACE", Some(OnMalformed::Replace)),
        ("IGNORE", Some(OnMalformed::Ignore)),
    ];
    let policy_help = "What becomes of bytes outside that encoding. `KEEP` passes them on in UTF-8 and replaces \
                       them in any other. `FAIL` sets the file aside.";
    let help = "The encoding of text files without a byte order mark.";
    let input = settings.key("inputCharset", help).or(Charset::UTF_8);
    let on_malformed = settings.key("decodeErrorPolicy", policy_help).choice(policies);
    let help = "The encoding of the bodies that `LINE` makes.";
    let output = settings.key("deserializer.outputCharset", help).or(Charset::UTF_8);
    let line = Deserializer::Line { max_units: max_units.min(LINE_UNITS_MAX), input, on_malformed, output };
    let help = "Whether Avro events carry their schema's hash or its text as a header.";
    let literal_schema =
        settings.key("deserializer.schemaType", help).choice([("HASH", false), ("LITERAL", true)]);
    let help = "A larger blob is split into several events.";
    let max_bytes = settings.key("deserializer.maxBlobLength", help).within(1..=usize::MAX, 100_000_000);

    let (Choices { csv, json }, structured) =
        (Choices::declare(settings), Deserializer::Structured { input, on_malformed });

    let choose = |name: &str| match name.to_ascii_lowercase().as_str() {
        "line" | "org.apache.flume.serialization.linedeserializer$builder" => Ok((line, None)),
        "csv" | "tsv" => Ok((structured, Some(csv))),
        "json" => Ok((structured, Some(json))),
        "avro" | "org.apache.flume.serialization.avroeventdeserializer$builder" => {
            Ok((Deserializer::Avro { literal_schema }, None))
        }
        "blob" | "org.apache.flume.sink.solr.morphline.blobdeserializer$builder" => {
            Ok((Deserializer::Blob { max_bytes: max_bytes.min(BLOB_BYTES_MAX) }, None))
        }
        _ => Err(UNKNOWN_DESERIALIZER.to_owned()),
    };
    let key = settings.key("deserializer", "How a file becomes events.").shown_default("LINE");
    key.parsed("LINE, CSV, JSON, AVRO, BLOB", choose).unwrap_or((line, None))
}
