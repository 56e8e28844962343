//! What a channel needs in order to outlast an outage.

use serde::Serialize;
use tailrace_core::plan::{ByteCapacity, Durability, Input};

use crate::{Agent, Load};

/// A frame's header and a typical source's cursor.
const FRAME_BYTES: f64 = 160.0;
/// Sources hand over what has arrived about this often, so a slow one makes a frame for each event.
const FRAMES_PER_SECOND: f64 = 100.0;

/// One channel's needs, beside what it is configured with.
#[derive(Debug, Default, Serialize)]
pub struct ChannelForecast {
    /// Its name.
    pub name: String,
    /// Events a second while every agent is up.
    pub events_per_second: f64,
    /// The most events a second while any one agent or host is down. The other figures are for this rate.
    pub peak_events_per_second: f64,
    /// What is down at that peak: an agent's name, or "one copy of" and the name.
    pub peak_without: Option<String>,
    /// The `capacity` that outlasts the outage.
    pub capacity_needed: u64,
    /// The configured capacity.
    pub capacity: u64,
    /// The outage that fills it as it is configured. `None` if no events reach it.
    pub full_after_seconds: Option<f64>,
    /// Whether it outlasts the outage as it is configured.
    pub is_enough: bool,
    /// What becomes of further events once it is full.
    pub when_full: &'static str,
    /// The time from the end of the outage until the backlog is gone. `None` if it never is.
    pub catch_up_seconds: Option<f64>,
    /// For a channel on the local disk.
    pub disk: Option<Disk>,
    /// For a memory channel.
    pub memory: Option<Memory>,
    /// For a channel that agents share, the bytes of backlog that its broker has to keep, before replication.
    pub retained_bytes: Option<u64>,
}

/// The disk space of a channel's log.
#[derive(Debug, Serialize)]
pub struct Disk {
    /// The log that the outage leaves.
    pub backlog_bytes: u64,
    /// That, with a segment of delivered events and `minimumRequiredSpace`.
    pub needed_bytes: u64,
    /// The log when the configured capacity is full.
    pub at_capacity_bytes: u64,
}

/// The `byteCapacity` of a memory channel.
#[derive(Debug, Serialize)]
pub struct Memory {
    /// The events that the outage leaves.
    pub backlog_bytes: u64,
    /// The `byteCapacity` that holds them.
    pub byte_capacity_needed: u64,
    /// The configured one, or `None` for no limit.
    pub byte_capacity: Option<u64>,
}

/// An event in a log or on a hop: its body, a line end, and the gap, length and offset in its index.
pub(crate) fn encoded_bytes(size: u64) -> f64 {
    let length_bytes = size.max(1).ilog(128) + 1;
    size as f64 + f64::from(2 + 2 * length_bytes)
}

impl ChannelForecast {
    /// `peak` is the highest rate while something is down, with the name of that.
    pub(crate) fn new(
        agent: &Agent,
        name: &str,
        normal: f64,
        peak: Option<(f64, &str)>,
        load: &Load,
    ) -> Self {
        let plan = &agent.plan.channels[name].plan;
        let rate = peak.map_or(normal, |(rate, _)| rate);
        // A failing sink gives back what it took since its last checkpoint.
        let intervals = agent.plan.sinks_of(name).map(|(_, sink)| sink.plan.checkpoint_interval);
        let given_back = intervals.max().unwrap_or_default();
        let backlog = (rate * (load.outage + given_back).as_secs_f64()).ceil() as u64;
        let spare = load.drain_rate.unwrap_or(2.0 * rate) - rate;
        let mut forecast = Self {
            name: name.to_owned(),
            events_per_second: normal,
            peak_events_per_second: rate,
            peak_without: peak.map(|(_, down)| down.to_owned()),
            capacity: plan.capacity,
            is_enough: true,
            when_full: when_full(agent, name),
            ..Self::default()
        };
        if backlog == 0 {
            forecast.catch_up_seconds = Some(0.0);
        } else if spare > 0.0 {
            forecast.catch_up_seconds = Some(backlog as f64 / spare);
        }
        if plan.broker.is_some() {
            return Self { retained_bytes: Some(backlog.saturating_mul(load.size)), ..forecast };
        }
        let mut room = plan.capacity;
        if let Some(byte_capacity) = plan.byte_capacity {
            let (memory, events) = Memory::new(backlog, load.size, byte_capacity);
            forecast.memory = Some(memory);
            room = room.min(events);
        }
        if plan.durability != Durability::Volatile {
            forecast.disk = Some(Disk::new(backlog, room, rate, load.size, plan.spare_disk_bytes));
        }
        let full_after = (room as f64 / rate - given_back.as_secs_f64()).max(0.0);
        let full_after_seconds = (rate > 0.0).then_some(full_after);
        Self { capacity_needed: backlog, full_after_seconds, is_enough: room >= backlog, ..forecast }
    }
}

impl Disk {
    fn new(backlog: u64, capacity: u64, rate: f64, size: u64, spare_bytes: u64) -> Self {
        let each = encoded_bytes(size) + FRAME_BYTES / (rate / FRAMES_PER_SECOND).max(1.0);
        let backlog_bytes = (backlog as f64 * each) as u64;
        Self {
            backlog_bytes,
            needed_bytes: backlog_bytes.saturating_add(spare_bytes),
            at_capacity_bytes: (capacity as f64 * each) as u64,
        }
    }
}

impl Memory {
    /// The figures, and how many events the configured `byteCapacity` admits.
    fn new(backlog: u64, size: u64, limit: ByteCapacity) -> (Self, u64) {
        let usable = (100 - limit.held_back_percent) as f64 / 100.0;
        let each = size.max(1).next_multiple_of(100) as f64 / usable;
        let memory = Self {
            backlog_bytes: backlog.saturating_mul(size),
            byte_capacity_needed: (backlog as f64 * each).ceil() as u64,
            byte_capacity: limit.bytes,
        };
        (memory, limit.bytes.map_or(u64::MAX, |bytes| (bytes as f64 / each) as u64))
    }
}

/// What the least patient of a channel's sources does when it is full.
fn when_full(agent: &Agent, channel: &str) -> &'static str {
    let inputs: Vec<_> = agent.plan.sources_of(channel).map(|(_, source)| source.plan.input).collect();
    if inputs.contains(&Input::Fleeting) {
        "sources wait, and what cannot wait for them is lost"
    } else if inputs.iter().any(|input| *input != Input::Replayable) {
        "senders are refused, and have to keep their events"
    } else {
        "sources wait, and their input has to be kept"
    }
}
