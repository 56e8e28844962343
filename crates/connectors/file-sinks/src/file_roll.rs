//! The `file_roll` sink: one local file at a time, written under its final name.

use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;
use tailrace_core::Event;
use tailrace_core::channel::Destination;
use tailrace_core::plan::{Component, Delivery, Output, SinkPlan};
use tailrace_core::settings::Settings;
use tailrace_core::sink::SinkContext;
use tailrace_formats::{FileType, Format};
use tailrace_java::{TimeZone, default_zone};
use tailrace_storage::{Local, Location, join};

use crate::CHECKPOINT_INTERVAL;
use crate::flume_output::{FlumeFiles, finder};
use crate::naming::{InUse, Naming};
use crate::records::Name;
use crate::recovery::unfinished;
use crate::rolls::Rolls;
use crate::sink::{FileSink, Options};

/// The `file_roll` sink.
pub const FILE_ROLL: Component<SinkPlan> = Component {
    name: "file_roll",
    classes: &["org.apache.flume.sink.RollingFileSink"],
    summary: "Writes events exactly once to a local folder, starting a new file at a fixed interval.",
    configure,
};

/// Only the kinds of a format, such as Avro schemas, open more than one file at a time.
const OPEN_FILES_MAX: usize = 1000;

fn configure(settings: &mut Settings) -> SinkPlan {
    let dir: PathBuf = settings.key("sink.directory", "The folder. It is made if it is missing.").required();
    if settings.has("sink.directory") && !dir.is_dir() {
        settings.warn(
            "sink.directory",
            format!("{} is not a folder on this host; it will be made", dir.display()),
        );
    }
    let help = "Start a new file this often; 0 for never.";
    let interval = settings.key("sink.rollInterval", help).off_below_zero().seconds(30);
    let help = "Only checked against the channel: `checkpointInterval` decides how often files are synced.";
    settings.key("sink.batchSize", help).batch_size(100);
    let format = Format::for_serializer(settings, "sink.serializer");
    let series = Series::configure(settings, &dir.to_string_lossy());
    let checkpoint_interval = settings.checkpoint_interval(CHECKPOINT_INTERVAL);

    let rolls = Rolls { interval, is_fixed_rate: true, open_files: OPEN_FILES_MAX, ..Rolls::default() };
    let output = Output { compressed: !format.extension().is_empty(), ..rolls.output() };
    let flumes = series.clone();
    let files_of = move |_: Event<'_>, unix_millis| flumes.flume_files(unix_millis);
    let find_written = finder(format.clone(), InUse::default(), files_of, || Ok(Box::new(Local::os())));
    let previewer = crate::preview::previewer(&format);
    let options = Options::new(FileType::Events(format), rolls, InUse::default());
    let pattern = format!("{}<time>-<number>{}", series.start, series.extension);
    let destination = Destination { kind: FILE_ROLL.name.to_owned(), address: Location::LOCAL.to_owned() };
    let open = move |context: SinkContext| {
        let series = Series { time: context.host.unix_millis().to_string(), ..series.clone() };
        Ok(FileSink::new(Box::new(Local::os()), series, options.clone(), context))
    };
    SinkPlan {
        describe: Some(Arc::new(move |_, _| Ok(pattern.clone()))),
        previewer,
        target_keys: &["sink.directory"],
        find_written,
        needs_no_keys: |_| true,
        unfinished: |_, state| unfinished(state, false),
        output: Some(output),
        ..SinkPlan::transactional(Delivery::ExactlyOnce, destination, checkpoint_interval, open)
    }
}

/// Flume's path managers: `<prefix><time>-<number>[.<extension>]`.
#[derive(Clone)]
struct Series {
    /// The folder and the prefix.
    start: String,
    extension: String,
    /// With `ROLLTIME`, the zone in which each file shows its own time. Without, all show the sink's start.
    zone: Option<TimeZone>,
    time: String,
    number: u64,
}

impl Series {
    fn configure(settings: &mut Settings, dir: &str) -> Self {
        let parse = |text: &str| match text.strip_prefix("org.apache.flume.formatter.output.") {
            Some("DefaultPathManager$Builder") => Ok(false),
            Some("RollTimePathManager$Builder") => Ok(true),
            _ if text.eq_ignore_ascii_case("default") => Ok(false),
            _ if text.eq_ignore_ascii_case("rolltime") => Ok(true),
            _ => Err("it must be DEFAULT or ROLLTIME; Java classes cannot be loaded".to_owned()),
        };
        let help = "Names show the sink's start in milliseconds, or with `ROLLTIME` each file's local time.";
        let key = settings.key("sink.pathManager", help).shown_default("DEFAULT");
        let is_roll_time = key.parsed("DEFAULT, ROLLTIME", parse).unwrap_or(false);
        let prefix: Option<String> =
            settings.key("sink.pathManager.prefix", "What names start with.").optional();
        let key = settings.key("sink.pathManager.extension", "What names end with, after a dot.");
        let extension = key.parsed("text", |text| {
            if text.contains('/') {
                Err("it cannot have a slash in it".to_owned())
            } else {
                Ok(format!(".{text}"))
            }
        });
        Self {
            start: join(dir, &prefix.unwrap_or_default()),
            extension: extension.unwrap_or_default(),
            zone: is_roll_time.then(|| default_zone(&settings.environment)),
            time: String::new(),
            number: 0,
        }
    }

    /// The files that Flume made up to this time.
    fn flume_files(&self, unix_millis: i64) -> Option<FlumeFiles> {
        let last_time = match &self.zone {
            Some(zone) => roll_time(zone, unix_millis).parse().ok()?,
            None => unix_millis.try_into().ok()?,
        };
        Some(FlumeFiles { stem: self.start.clone(), extension: self.extension.clone(), last_time })
    }
}

fn roll_time(zone: &TimeZone, unix_millis: i64) -> String {
    let time = Timestamp::from_millisecond(unix_millis).unwrap_or_default();
    zone.to_datetime(time).strftime("%Y%m%d%H%M%S").to_string()
}

impl Naming for Series {
    fn next(&mut self, _: &str, unix_millis: i64, _: bool) -> Result<Name, String> {
        if let Some(zone) = &self.zone {
            let time = roll_time(zone, unix_millis);
            if time != self.time {
                (self.time, self.number) = (time, 0);
            }
        }
        self.number = self.number.saturating_add(1);
        let before = format!("{}{}-", self.start, self.time);
        Ok(Name { before, number: self.number, after: self.extension.clone() })
    }

    fn avoid(&mut self, number: u64) {
        self.number = self.number.max(number);
    }
}
