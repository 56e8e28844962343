//! The `hdfs` sink's keys for where files go and what they are called.

use std::time::Duration;

use tailrace_core::settings::Settings;
use tailrace_core::{Batch, printable};
use tailrace_formats::FileType;
use tailrace_java::{Escapes, RoundUnit, Rounding, TimeZone, default_zone, time_zone};
use tailrace_storage::{HadoopConfig, Location, join, split};

use super::buckets::{Buckets, Rules};
use crate::naming::InUse;

pub(super) const PATH: &str = "hdfs.path";
const FILE_PREFIX: &str = "hdfs.filePrefix";

/// Reads `hdfs.path` and Hadoop's XML, which together say where it is.
pub(super) fn locate(settings: &mut Settings) -> (Location, HadoopConfig) {
    let help = "The folder, with escapes such as `%Y%m%d` and `%{header}`: `hdfs://`, `s3a://` or `file://`. \
                Without a scheme it is on Hadoop's `fs.defaultFS`, or else on the local disk.";
    let text: String = settings.key(PATH, help).required();
    // A local sink needs the XML only to finish files that an earlier path left on HDFS.
    let is_file = text.is_empty() || text.starts_with("file:");
    let hadoop = HadoopConfig::load(&settings.environment);
    let hadoop = if is_file { Ok(hadoop.unwrap_or_default()) } else { hadoop };
    let located = hadoop.and_then(|hadoop| Ok((Location::parse(&text, &hadoop)?, hadoop)));
    let (location, hadoop) = located.unwrap_or_else(|why| {
        settings.error(PATH, format!("{PATH} cannot be used: {why}"));
        (Location { file_system: "hdfs://".into(), path: "/".into() }, HadoopConfig::default())
    });
    (location, hadoop)
}

/// The naming of files, and the span of time that one bucket covers.
pub(super) fn configure(
    settings: &mut Settings,
    location: &Location,
    file_type: &FileType,
) -> Option<(Buckets, Option<Duration>)> {
    let prefix =
        settings.key(FILE_PREFIX, "What file names start with. It may have escapes.").text("FlumeData");
    let help = "What file names end with, dot included, in place of the codec's extension.";
    let extension =
        settings.key("hdfs.fileSuffix", help).optional().unwrap_or(file_type.extension().to_owned());
    let mut in_use = in_use(settings);
    // A reader fails on a spool, or on a Parquet or ORC file that has no footer yet.
    if in_use.prefix.is_empty() && matches!(file_type, FileType::Rows(_)) {
        in_use.prefix.push('.');
    }
    let (zone, rounding) = (zone(settings), rounding(settings));
    let help = "Take the time in escapes from this host's clock, and not from the `timestamp` header.";
    let uses_local_time = settings.key("hdfs.useLocalTimeStamp", help).flag(false);
    let rules = match location.bucket() {
        Some(_) => Rules::S3,
        None if location.is_local() => Rules::Local,
        None => Rules::Hdfs,
    };
    if rules != Rules::S3 {
        warn_if_visible(settings, &in_use, &prefix);
    }
    // Nobody sees an open file on S3, and it could not take its final name early.
    let in_use =
        if rules == Rules::S3 { InUse { prefix: String::new(), suffix: ".tmp".into() } } else { in_use };

    let (path, prefix_escapes) =
        (escapes(settings, PATH, &location.path), escapes(settings, FILE_PREFIX, &prefix));
    prefix_escapes.and(path)?;
    let (fixed, varying) = match location.path.find('%') {
        Some(escape) => {
            location.path.split_at(location.path[..escape].rfind('/').map_or(0, |slash| slash + 1))
        }
        None => (&*location.path, ""),
    };
    if location.path.starts_with("%{") {
        settings
            .error(PATH, format!("{PATH} starts with a header, so an event could write anywhere"))
            .help("start it with a fixed folder, such as /data/%{name}");
    }
    for (key, text) in [("hdfs.fileSuffix", &extension), ("hdfs.inUseSuffix", &in_use.suffix)] {
        if text.contains('/') {
            settings.error(key, format!("{key} cannot have a slash in it"));
        }
    }
    if in_use.prefix.split('/').rev().skip(1).any(|part| matches!(part, "." | "..")) {
        settings.error("hdfs.inUsePrefix", "hdfs.inUsePrefix cannot have . or .. as a folder");
    }

    let text = join(varying, &prefix);
    let template = Escapes::parse(&text).ok()?;
    let span = time_span(template.clone().without_host(), rounding);
    let (template, root) = (template.at(zone, rounding), root(fixed, rules != Rules::Local));
    let fixed_depth = text.split_once("%{").map(|(before, _)| {
        let folders = root.split('/').chain(split(before).0.split('/'));
        folders.filter(|part| !matches!(*part, "" | ".")).count()
    });
    let folders = split(&text).0.to_owned();
    let buckets = Buckets {
        root,
        template,
        folders,
        fixed_depth,
        extension,
        in_use,
        uses_local_time,
        rules,
        is_for_hive: false,
        counter: 0,
    };
    // What is wrong with the text itself would send every event to the dead letters.
    let sample =
        if rules == Rules::Hdfs && (fixed.contains(':') || text.contains("%c")) { ":" } else { &text };
    if let Err(why) = buckets.stem(sample) {
        settings.error(PATH, format!("no file can be written: {why}"));
    }
    Some((buckets, span))
}

/// How long a path stays the same, if it changes within a day.
fn time_span(mut template: Escapes, rounding: Option<Rounding>) -> Option<Duration> {
    let batch = Batch::of([b""]);
    let event = batch.iter().next()?;
    let mut at = |seconds: u64| {
        let mut path = String::new();
        template.expand(event, Some(seconds as i64 * 1000), &mut path, |_, _, _| Ok(())).map(|()| path)
    };
    let step = [1, 60, 3600, 86_400].into_iter().find(|seconds| at(0) != at(*seconds))?;
    let rounded = rounding.map_or(0, |Rounding { unit, value }| unit as u64 * u64::from(value));
    Some(Duration::from_secs(step.max(rounded)))
}

/// The fixed folder as Hadoop resolves it, without `.`, `..` or doubled slashes.
fn root(fixed: &str, is_remote: bool) -> String {
    let working_dir = || std::env::current_dir().unwrap_or_default().to_string_lossy().into_owned();
    let whole =
        if is_remote || fixed.starts_with('/') { fixed.to_owned() } else { join(&working_dir(), fixed) };
    let mut parts = Vec::new();
    for part in whole.split('/') {
        match part {
            "" | "." => {}
            ".." => _ = parts.pop(),
            _ => parts.push(part),
        }
    }
    format!("{}{}", if whole.starts_with('/') { "/" } else { "" }, parts.join("/"))
}

fn escapes(settings: &mut Settings, key: &str, text: &str) -> Option<Escapes> {
    let escapes = match Escapes::parse(text) {
        Ok(_) if text.contains(char::is_control) => Err("it has a control character".to_owned()),
        parsed => parsed,
    };
    let escapes =
        escapes.map_err(|why| _ = settings.error(key, format!("{key} cannot be used: {why}"))).ok()?;
    for letter in escapes.unknown_escapes() {
        settings.warn(key, format!("%{letter} in {key} is not an escape, and stands for nothing"));
    }
    Some(escapes)
}

fn in_use(settings: &mut Settings) -> InUse {
    let help = "What a file's name starts with while it is open. Hive and Spark skip `_` and `.`. \
                For `Parquet` and `ORC` it defaults to `.`.";
    let prefix = settings.key("hdfs.inUsePrefix", help).optional().unwrap_or_default();
    let suffix =
        settings.key("hdfs.inUseSuffix", "What a file's name ends with while it is open.").text(".tmp");
    let is_empty = settings.key("hdfs.emptyInUseSuffix", "Use no in-use suffix at all.").flag(false);
    if is_empty && settings.has("hdfs.inUseSuffix") {
        settings.warn("hdfs.inUseSuffix", "hdfs.inUseSuffix has no effect: hdfs.emptyInUseSuffix is true");
    }
    InUse { prefix, suffix: if is_empty { String::new() } else { suffix } }
}

/// Hive and Spark skip a file if its name, or that of a folder above it, starts with `_` or `.`. No suffix hides it.
fn warn_if_visible(settings: &mut Settings, in_use: &InUse, file_prefix: &str) {
    let (folders, name) = split(file_prefix);
    let start = join(folders, &format!("{}{name}", in_use.prefix));
    if !start.split('/').any(|name| name.starts_with(['_', '.'])) {
        let message =
            "Hive and Spark see its open files, so a query can read half a file or fail when one is renamed";
        settings
            .warn("hdfs.inUsePrefix", message)
            .help("set hdfs.inUsePrefix = _, since they skip only names that start with _ or .");
    }
}

fn zone(settings: &mut Settings) -> TimeZone {
    let key = settings.key("hdfs.timeZone", "The zone of time escapes, such as `Asia/Shanghai` or `GMT+8`.");
    let Some(id) = key.shown_default("the host's").optional::<String>() else {
        return default_zone(&settings.environment);
    };
    time_zone(&id).unwrap_or_else(|| {
        settings
            .warn(
                "hdfs.timeZone",
                format!("Java knows no time zone \"{}\"; using GMT, as Flume does", printable(&id)),
            )
            .help("write a name such as Asia/Shanghai, or an offset such as GMT+8");
        TimeZone::UTC
    })
}

fn rounding(settings: &mut Settings) -> Option<Rounding> {
    let is_on = settings.key("hdfs.round", "Round the time in escapes down.").flag(false);
    let units = [("second", RoundUnit::Second), ("minute", RoundUnit::Minute), ("hour", RoundUnit::Hour)];
    let parse = |text: &str| {
        let found = units.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
        found
            .map(|(_, unit)| *unit)
            .ok_or("it must be second, minute or hour, so nothing is rounded".to_owned())
    };
    let key = settings.key("hdfs.roundUnit", "The unit to round; `second` if not set.").lenient();
    let unit = key.parsed("second, minute, hour", parse);
    let unit = unit.or((!settings.has("hdfs.roundUnit")).then_some(RoundUnit::Second)).filter(|_| is_on);
    let key = settings.key("hdfs.roundValue", "Round down to a multiple of this many units.");
    let value = match unit {
        Some(unit) => key.within(1..=if unit == RoundUnit::Hour { 24 } else { 60 }, 1_u8),
        None => key.lenient().or(1),
    };
    if let Some(key) = ["hdfs.roundValue", "hdfs.roundUnit"].into_iter().find(|key| settings.has(key))
        && !settings.has("hdfs.round")
    {
        settings.warn(key, format!("{key} has no effect without hdfs.round = true"));
    }
    unit.map(|unit| Rounding { unit, value })
}
