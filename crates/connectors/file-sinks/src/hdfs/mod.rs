//! The `hdfs` sink.

mod buckets;
mod paths;
mod rows;
mod schemas;
mod staging;

use std::sync::Arc;

use parking_lot::Mutex;
use tailrace_core::channel::Destination;
use tailrace_core::plan::{Component, Delivery, Describe, Output, SinkPlan};
use tailrace_core::settings::Settings;
use tailrace_core::sink::SinkContext;
use tailrace_core::{ErrorKind, Event, Result};
use tailrace_disk::Disk;
use tailrace_formats::FileType;
use tailrace_storage::{Access, Local, Storage};

use self::buckets::{Buckets, Rules};
use self::rows::RowKeys;
use self::staging::Staging;
use crate::CHECKPOINT_INTERVAL;
use crate::flume_output::{FlumeFiles, finder};
use crate::naming::Naming;
use crate::recovery::unfinished;
use crate::rolls::Rolls;
use crate::sink::{FileSink, Options, ROLLED_MAX};

/// The `hdfs` sink.
pub const HDFS: Component<SinkPlan> = Component {
    name: "hdfs",
    classes: &["org.apache.flume.sink.hdfs.HDFSEventSink"],
    summary: "Writes events exactly once to files on HDFS, S3 or the local disk, in folders chosen by time and headers.",
    configure: |settings| configure(settings, |address, access| access.storage(address)),
};

/// The plan of an `hdfs` sink that writes to `disk`, in place of the local disk or HDFS.
///
/// It starts no thread and reads no clock but its host's, so a seed gives the same calls every time.
pub fn hdfs_on_disk(settings: &mut Settings, disk: Arc<dyn Disk>) -> SinkPlan {
    configure(settings, move |_, _| Ok(Box::new(Local::on(disk.clone()))))
}

fn configure(
    settings: &mut Settings,
    open_storage: impl Fn(&str, &Access) -> Result<Box<dyn Storage>> + Send + Sync + 'static,
) -> SinkPlan {
    let (location, hadoop) = paths::locate(settings);
    let file_type = FileType::declare(settings);
    let (mut buckets, bucket_span) = paths::configure(settings, &location, &file_type).unzip();
    let rolls = rolls(settings, &file_type);
    let interval = settings.checkpoint_interval(CHECKPOINT_INTERVAL);
    let access = Access::declare(settings, hadoop.clone(), paths::PATH, Some(&location));
    let address = staging::address(settings, &location);
    declare_needless_keys(settings);
    let in_use = buckets.as_ref().map(|buckets| buckets.in_use.clone()).unwrap_or_default();
    let mut options = Options::new(file_type.clone(), rolls.clone(), in_use);
    options.metastore.user = access.file_user(settings);
    let row_keys = RowKeys::declare(settings, &location, buckets.as_mut(), &mut options);

    let events_per_file = usize::try_from(rolls.events).ok().filter(|events| *events > 0);
    let describe = buckets.clone().map(|buckets| describe(location.file_system.clone(), buckets));
    let output = Output {
        bucket: bucket_span.flatten(),
        compressed: !file_type.extension().is_empty(),
        small_files_advice: Some(
            "Set hdfs.rollCount = 0, hdfs.rollSize = 134217728 and hdfs.rollInterval = 600, and use fewer folders \
             in hdfs.path or a higher hdfs.maxOpenFiles.",
        ),
        time_keys: Some((paths::PATH, "hdfs.useLocalTimeStamp")),
        ..rolls.output()
    };
    let s3_access = access.clone();
    // Without its endpoint key, an earlier bucket's name would stand for somebody's bucket at AWS.
    let knows_s3 = location.bucket().is_some() || settings.entries.keys().any(|key| key.contains("s3"));
    let open_storage = Arc::new(move |address: &str| open_storage(address, &access));
    let open_cluster = open_storage.clone();
    if let FileType::Events(format) = &mut options.file_type {
        let read_schema = schemas::reader(settings, format, &location, hadoop, move |at| open_cluster(at));
        format.read_schemas_with(read_schema);
    }
    let previewer =
        options.file_type.format().map_or_else(|| row_keys.previewer(), crate::preview::previewer);
    let find_written = buckets.clone().filter(|buckets| buckets.rules != Rules::S3).and_then(|buckets| {
        let (open_storage, address) = (open_storage.clone(), location.file_system.clone());
        finder(file_type.format()?.clone(), buckets.in_use.clone(), flume_files(buckets), move || {
            open_storage(&address)
        })
    });
    let open_at = Arc::new(move |context: SinkContext, address: &str| {
        let mut buckets =
            buckets.clone().ok_or_else(|| ErrorKind::Configuration.fatal("hdfs.path cannot be used"))?;
        let storage = match staging::parts(address) {
            Some(_) if !knows_s3 => return Err(ErrorKind::Configuration.fatal("no sink has keys for S3")),
            Some((bucket, dir)) => {
                buckets.extension.insert_str(0, &staging::name_digits(&context));
                Box::new(Staging::open(&s3_access, bucket, dir, context.tally.clone())?)
            }
            None => open_storage(address)?,
        };
        Ok(FileSink::new(storage, buckets, options.clone(), context))
    });
    // Records hold whole paths, so only the file system has to stay the same.
    let destination = Destination { kind: HDFS.name.to_owned(), address: address.clone() };
    let open = open_at.clone();
    let open = move |context| open(context, &address);
    let open_files = open.clone();
    SinkPlan {
        // A sink that is opened only to finish another address makes no rows.
        open: Arc::new(move |context| row_keys.sink(open_files(context.clone())?, &context)),
        write_limit: events_per_file.map_or(usize::MAX, |events| events.saturating_mul(ROLLED_MAX)),
        open_at: Some(Arc::new(move |(context, address)| Ok(Box::new(open_at(context, &address)?)))),
        needs_no_keys: |address| staging::parts(address).is_none(),
        unfinished: |address, state| unfinished(state, staging::parts(address).is_some()),
        target_keys: &[paths::PATH],
        describe,
        previewer,
        find_written,
        output: Some(output),
        ..SinkPlan::transactional(Delivery::ExactlyOnce, destination, interval, open)
    }
}

fn describe(file_system: String, buckets: Buckets) -> Describe {
    let buckets = Mutex::new(buckets);
    Arc::new(move |event, host| {
        let (mut buckets, mut bucket) = (buckets.lock(), String::new());
        buckets.bucket(event, host.unix_millis(), &mut bucket).map_err(|reason| reason.text)?;
        let stem = buckets.stem(&bucket)?;
        let home = if stem.starts_with('/') { "" } else { "/~/" };
        Ok(format!("{file_system}{home}{stem}<counter>{}", buckets.extension))
    })
}

fn flume_files(buckets: Buckets) -> impl Fn(Event<'_>, i64) -> Option<FlumeFiles> {
    let buckets = Mutex::new(buckets);
    move |event, unix_millis| {
        let (mut buckets, mut bucket) = (buckets.lock(), String::new());
        buckets.bucket(event, unix_millis, &mut bucket).ok()?;
        let (stem, last_time) = (buckets.stem(&bucket).ok()?, unix_millis.try_into().ok()?);
        Some(FlumeFiles { stem, extension: buckets.extension.clone(), last_time })
    }
}

fn rolls(settings: &mut Settings, file_type: &FileType) -> Rolls {
    let has_flumes_defaults = matches!(file_type, FileType::Events(_));
    let (seconds, bytes, events) = if has_flumes_defaults { (30, 1024, 10) } else { (600, 128 << 20, 0) };
    let help = "Finish a file this long after its first event; 0 for never. For `Parquet` and `ORC` it defaults to 600.";
    let interval = settings.key("hdfs.rollInterval", help).off_below_zero().seconds(seconds);
    let help = "Finish a file once its bodies have this many bytes, before compression; 0 for no limit. For `Parquet` \
                and `ORC` it is the size of the finished file, and defaults to 134217728.";
    let body_bytes = settings.key("hdfs.rollSize", help).off_below_zero().or(bytes);
    let help =
        "Finish a file at this many events; 0 for no limit, which is the default for `Parquet` and `ORC`.";
    let events = settings.key("hdfs.rollCount", help).off_below_zero().or(events);
    let idle = settings.key("hdfs.idleTimeout", "Finish a file after this long without events; 0 for never.");
    let idle = idle.off_below_zero().seconds(0);
    let help = "Beyond this many open files, the one written longest ago is finished.";
    let open_files = settings.key("hdfs.maxOpenFiles", help).within(1..=usize::MAX, 5000);
    let help = "Only checked against the channel: `checkpointInterval` decides how often files are synced.";
    settings.key("hdfs.batchSize", help).batch_size(100);

    if has_flumes_defaults {
        warn_of_tiny_rolls(settings, events);
    }
    Rolls { interval, is_fixed_rate: false, idle, events, body_bytes, open_files }
}

fn warn_of_tiny_rolls(settings: &mut Settings, events: u64) {
    let also_size = if settings.has("hdfs.rollSize") { "" } else { " or 1024 bytes" };
    if !settings.has("hdfs.rollCount") {
        settings
            .warn(
                "hdfs.rollCount",
                format!("hdfs.rollCount is left at 10, so a file ends after 10 events{also_size}"),
            )
            .help("set hdfs.rollCount = 0, and roll by hdfs.rollInterval or hdfs.rollSize");
    } else if events == 0 && !also_size.is_empty() {
        settings
            .warn("hdfs.rollCount", "hdfs.rollSize is left at 1024, so a file still ends after 1024 bytes")
            .help("set hdfs.rollSize = 134217728 for files of one block, or 0 for no limit");
    }
}

fn declare_needless_keys(settings: &mut Settings) {
    for key in ["hdfs.threadsPoolSize", "hdfs.rollTimerPoolSize"] {
        settings.no_effect(key, "the sink sizes its own threads");
    }
    for key in ["hdfs.closeTries", "hdfs.retryInterval"] {
        settings.no_effect(key, "a file that cannot be closed or renamed is tried again until it is");
    }
    let why = "no file is rolled for having few replicas; the NameNode restores them";
    settings.no_effect("hdfs.minBlockReplicas", why);
    settings.no_effect("hdfs.useRawLocalFileSystem", "local files never get .crc companions");
}
