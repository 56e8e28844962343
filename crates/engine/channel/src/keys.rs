//! The keys of the `file` and `memory` channels, and of those that run on the file channel.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tailrace_core::plan::{ByteCapacity, ChannelPlan, Component, Durability, Registry};
use tailrace_core::settings::{Settings, Severity, Value};
use tailrace_disk::OsDisk;

use crate::config::{Config, SEGMENT_BYTES};

/// What `byteCapacity` is derived from when no `-Xmx` is given.
const DEFAULT_HEAP: u64 = 256 << 20;

/// What a reload changes in an open channel, for all four types.
const LIMIT_KEYS: &[&str] = &[
    "capacity",
    "memoryCapacity",
    "overflowCapacity",
    "maximum.capacity",
    "byteCapacity",
    "byteCapacityBufferPercentage",
    "transactionCapacity",
    "deadLetterCapacity",
    "minimumRequiredSpace",
    "keep-alive",
    "overflowTimeout",
];

/// Adds the channels.
pub fn register(registry: &mut Registry) {
    registry.channels.extend([
        Component {
            name: "file",
            classes: &["org.apache.flume.channel.file.FileChannel"],
            summary: "Keeps events in a checksummed log on disk.",
            configure: file,
        },
        Component {
            name: "memory",
            classes: &[
                "org.apache.flume.channel.MemoryChannel",
                "org.apache.flume.channel.PseudoTxnMemoryChannel",
            ],
            summary: "Keeps events in a log on disk, and acknowledges them without waiting for a sync.",
            configure: memory,
        },
        Component {
            name: "spillablememory",
            classes: &["org.apache.flume.channel.SpillableMemoryChannel"],
            summary: "Runs as a file channel that holds as much as memory and overflow together.",
            configure: spillable,
        },
        Component {
            name: "jdbc",
            classes: &["org.apache.flume.channel.jdbc.JdbcChannel"],
            summary: "Runs as a file channel.",
            configure: jdbc,
        },
    ]);
}

const CAPACITY_HELP: &str = "The most events that wait to be taken.";

fn file(settings: &mut Settings) -> ChannelPlan {
    let capacity = settings.key("capacity", CAPACITY_HELP).lenient().within(1..=u64::MAX, 1_000_000);
    let keep_alive = keep_alive(settings, "keep-alive");
    let config = on_disk(settings, capacity, true);
    finish(settings, config, 10_000, keep_alive)
}

fn memory(settings: &mut Settings) -> ChannelPlan {
    let capacity = settings.key("capacity", CAPACITY_HELP).lenient().within(1..=u64::MAX, 100);
    let keep_alive = keep_alive(settings, "keep-alive");
    let heap = settings.environment.max_heap.unwrap_or(DEFAULT_HEAP);
    let help = "The most body bytes that wait to be taken, each body rounded up to 100; 0 for no limit.";
    let key = settings.key("byteCapacity", help).shown_default("80% of -Xmx, or of 256 MiB");
    let bytes = key.lenient().or(heap / 5 * 4);
    let help = "The share of `byteCapacity` that is held back for headers.";
    let held_back = settings.key("byteCapacityBufferPercentage", help).lenient().within(0..=99u64, 20);
    let help = "The folder of the channel's log.";
    let dir = settings.key("journalDir", help).shown_default("see the page on channels").optional();
    let byte_capacity = ByteCapacity { bytes: (bytes > 0).then_some(bytes), held_back_percent: held_back };
    let mut config =
        Config { capacity, byte_capacity: byte_capacity.for_bodies(), ..Config::memory(Vec::from_iter(dir)) };
    config.minimum_free_bytes = minimum_free_bytes(settings, config.minimum_free_bytes);
    let help =
        "Write events to the log. If false they stay off the disk, and a crash or a stop can lose them.";
    if !settings.key("persist", help).flag(true) {
        config.durability = Durability::Volatile;
        // The log then holds only positions and commits.
        (config.segment_bytes, config.minimum_free_bytes) = (1 << 20, 0);
    }
    ChannelPlan { byte_capacity: Some(byte_capacity), ..finish(settings, config, 100, keep_alive) }
}

fn spillable(settings: &mut Settings) -> ChannelPlan {
    runs_as_file_channel(settings, "spillablememory");
    let in_memory = settings.key("memoryCapacity", "Counts towards the capacity.").or(10_000u64);
    let overflow = settings.key("overflowCapacity", "Counts towards the capacity.").or(100_000_000u64);
    let keep_alive = keep_alive(settings, "overflowTimeout");
    for key in
        ["overflowDeactivationThreshold", "byteCapacity", "byteCapacityBufferPercentage", "avgEventSize"]
    {
        settings.no_effect(key, "every event goes to disk");
    }
    settings.no_effect("capacity", "memoryCapacity and overflowCapacity set it");
    settings.no_effect("keep-alive", "overflowTimeout sets it");
    // Without overflow Flume uses no folder, so several such channels may all have the default.
    let config = on_disk(settings, in_memory.saturating_add(overflow).max(1), overflow > 0);
    finish(settings, config, 10_000, keep_alive)
}

fn jdbc(settings: &mut Settings) -> ChannelPlan {
    runs_as_file_channel(settings, "jdbc");
    let key = settings.key("maximum.capacity", "The most events that wait to be taken; 0 for no limit.");
    let capacity = Some(key.or(0)).filter(|capacity| *capacity > 0).unwrap_or(u64::MAX);
    for family in ["db", "driver", "connection", "create", "sysprop", "transaction"] {
        settings.no_effect(&format!("{family}.<name>"), "no database is used");
    }
    settings.no_effect("maximum.connections", "no database is used");
    let keep_alive = keep_alive(settings, "keep-alive");
    let config = on_disk(settings, capacity, false);
    finish(settings, config, u64::MAX, keep_alive)
}

fn runs_as_file_channel(settings: &mut Settings, kind: &str) {
    let message =
        format!("a {kind} channel runs as a file channel, which is faster and loses nothing in a crash");
    let notice = settings.report(Severity::Notice, "type", message);
    if kind == "jdbc" {
        notice.help("events in Flume's database are not imported; let Flume drain it first");
    }
}

fn keep_alive(settings: &mut Settings, key: &str) -> Duration {
    let help = "How long a network client's events wait for room before they are refused.";
    settings.key(key, help).lenient().seconds(3)
}

fn minimum_free_bytes(settings: &mut Settings, default: u64) -> u64 {
    let help = "The free bytes below which sources wait. Sinks go on, and so free space. At least 1 MiB.";
    settings.key("minimumRequiredSpace", help).or(default).max(1 << 20)
}

/// The keys of a log on disk. Without `flume_defaults`, folders that are not named are left to the agent.
fn on_disk(settings: &mut Settings, capacity: u64, flume_defaults: bool) -> Config {
    let defaults = Config::file(Vec::new());
    let home = settings.environment.home().join(".flume/file-channel");
    let list = |text: &str| {
        text.split(',').map(str::trim).filter(|dir| !dir.is_empty()).map(PathBuf::parse).collect()
    };
    let key = settings.key("dataDirs", "Comma-separated folders that hold the log's segments in turn.");
    let dirs: Option<Vec<PathBuf>> = key.shown_default("~/.flume/file-channel/data").parsed("paths", list);
    let mut dirs = dirs.or_else(|| flume_defaults.then(|| vec![home.join("data")])).unwrap_or_default();
    let mut seen = std::collections::BTreeSet::new();
    dirs.retain(|dir| seen.insert(dir.clone()));
    let key =
        settings.key("checkpointDir", "A folder that records which data folders belong to the channel.");
    let checkpoint_dir: Option<PathBuf> = key.shown_default("~/.flume/file-channel/checkpoint").optional();
    if checkpoint_dir.as_ref().is_some_and(|dir| dir.to_string_lossy().contains(',')) {
        let problem =
            settings.warn("checkpointDir", "checkpointDir is one folder, so the comma is part of its name");
        problem.help("only dataDirs takes a list");
    }

    let help = "The size from which a new segment is started. Values above 64 MiB mean 64 MiB.";
    let segment_bytes =
        settings.key("maxFileSize", help).within(1..=u64::MAX, 1_623_195_647).min(SEGMENT_BYTES);
    let minimum_free_bytes = minimum_free_bytes(settings, defaults.minimum_free_bytes);
    let help =
        "Sync before acknowledging. If false, a power cut can take the events of the last `fsyncInterval`.";
    let strict = settings.key("fsyncPerTransaction", help).flag(true);
    let help = "The longest between syncs when `fsyncPerTransaction` is false.";
    let interval = settings.key("fsyncInterval", help).seconds(5);

    let why = "each segment opens with a summary, so there is no separate checkpoint to write or replay";
    for key in ["checkpointInterval", "checkpointOnClose", "use-log-replay-v1", "use-fast-replay"] {
        settings.no_effect(key, why);
    }
    for key in ["useDualCheckpoints", "backupCheckpointDir", "compressBackupCheckpoint"] {
        settings.no_effect(key, "each segment holds its summary twice");
    }
    let why =
        "the log is not encrypted; put dataDirs on an encrypted volume, then remove the encryption keys";
    settings.refused("encryption.<key>", why);
    Config {
        dirs,
        checkpoint_dir: checkpoint_dir.or_else(|| flume_defaults.then(|| home.join("checkpoint"))),
        durability: if strict { Durability::SyncBeforeAck } else { Durability::SyncEvery(interval) },
        capacity,
        segment_bytes,
        minimum_free_bytes,
        ..defaults
    }
}

fn finish(
    settings: &mut Settings,
    mut config: Config,
    default_transaction: u64,
    keep_alive: Duration,
) -> ChannelPlan {
    let key = settings.key("transactionCapacity", "The most that a source's or sink's batch size may be.");
    let key = if default_transaction == u64::MAX { key.shown_default("no limit") } else { key };
    let transaction = key.lenient().within(1..=u64::MAX, default_transaction);
    if transaction > config.capacity && settings.has("transactionCapacity") {
        let capacity = config.capacity;
        let message = format!("transactionCapacity is {transaction}, above the capacity; using {capacity}");
        settings.warn("transactionCapacity", message);
    }
    let help = "The most dead letters. At this limit a sink that rejects another event pauses.";
    config.dead_letter_capacity =
        settings.key("deadLetterCapacity", help).within(1..=u64::MAX, config.dead_letter_capacity);
    let transaction = transaction.min(config.capacity);
    ChannelPlan { limit_keys: LIMIT_KEYS, ..config.plan(Arc::new(OsDisk), transaction, keep_alive) }
}
