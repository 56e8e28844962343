//! A forecast for people to read.

use tailrace_core::{counted, printable};
use tailrace_monitor::words::{bytes, number, rate, time};
use tailrace_sizing::{AgentForecast, ChannelForecast, Files, Forecast, Load, SinkForecast, Trigger};

pub fn report(forecast: &Forecast, load: &Load) -> String {
    let mut lines = vec![format!(
        "{} events/s of {} bytes, and an outage of {}",
        rate(load.rate),
        number(load.size),
        time(load.outage.as_secs_f64())
    )];
    for agent in &forecast.agents {
        lines.extend([String::new(), heading(agent)]);
        lines.extend(agent.channels.iter().flat_map(channel));
        lines.extend(agent.sinks.iter().flat_map(sink));
    }
    lines.extend([String::new(), "Assumptions".to_owned()]);
    lines.extend(forecast.assumptions.iter().map(|text| format!("  {text}")));
    let channels = forecast.agents.iter().flat_map(|agent| &agent.channels);
    let verdict = match channels.filter(|channel| !channel.is_enough).count() {
        0 => "Every channel outlasts the outage.".to_owned(),
        short => format!("{} would fill up during the outage.", counted(short, "channel")),
    };
    lines.extend([String::new(), verdict]);
    lines.iter().map(printable).collect::<Vec<_>>().join("\n")
}

fn heading(agent: &AgentForecast) -> String {
    let mut text = format!("Tier {}: {}, {} events/s", agent.tier, agent.name, rate(agent.events_per_second));
    if agent.hop_bytes_per_second > 0.0 {
        text += &format!(", receiving {}", flow(agent.hop_bytes_per_second));
    }
    if agent.copies > 1 {
        text += &format!(", on each of {} hosts", agent.copies);
    }
    text
}

fn channel(channel: &ChannelForecast) -> Vec<String> {
    let mut title = format!("  channel {}: {} events/s", channel.name, rate(channel.events_per_second));
    if let Some(agent) = &channel.peak_without {
        title += &format!(", sized for {} while {agent} is down", rate(channel.peak_events_per_second));
    }
    let mut lines = vec![title];
    let mut add = |label, text| lines.push(row(label, text));
    if let Some(retained) = channel.retained_bytes {
        add("retention", format!("{} in the broker, before replication", bytes(retained)));
    } else {
        let configured =
            if channel.capacity == u64::MAX { "no limit".into() } else { number(channel.capacity) };
        add("capacity", format!("{} needed, {configured} configured", number(channel.capacity_needed)));
    }
    if let Some(memory) = &channel.memory {
        let configured = memory.byte_capacity.map_or("no limit".to_owned(), bytes);
        let (backlog, needed) = (bytes(memory.backlog_bytes), bytes(memory.byte_capacity_needed));
        add(
            "memory",
            format!("{backlog} of events: a byteCapacity of {needed} needed, {configured} configured"),
        );
    }
    if let Some(disk) = &channel.disk {
        let mut text =
            format!("{} needed, {} of it for events", bytes(disk.needed_bytes), bytes(disk.backlog_bytes));
        if channel.capacity < u64::MAX {
            text += &format!("; the configured capacity takes {}", bytes(disk.at_capacity_bytes));
        }
        add("disk", text);
    }
    if !channel.is_enough
        && let Some(seconds) = channel.full_after_seconds
    {
        add("TOO SMALL", format!("full after {}; then {}", time(seconds), channel.when_full));
    }
    add(
        "catch-up",
        channel.catch_up_seconds.map_or("never: --drain-rate is not above the rate".to_owned(), time),
    );
    lines
}

fn sink(sink: &SinkForecast) -> Vec<String> {
    let target = sink.sends_to.as_ref().map(|agent| format!(" to {agent}")).unwrap_or_default();
    let title = format!("  sink {} ({}{target})", sink.name, sink.kind);
    if sink.events_per_second == 0.0 {
        return vec![format!("{title}: stands by")];
    }
    let mut lines = vec![
        format!("{title}: {} events/s", rate(sink.events_per_second)),
        row(if sink.files.is_some() { "writes" } else { "network" }, flow(sink.bytes_per_second)),
        row("freshness", format!("committed within {}", time(sink.freshness_seconds))),
    ];
    lines.extend(sink.files.iter().flat_map(files));
    lines
}

fn files(files: &Files) -> Vec<String> {
    let Some(size) = files.bytes else {
        return vec![row("files", "one that grows until the agent stops, since nothing rolls it".to_owned())];
    };
    let trigger = match files.ended_by {
        Trigger::Interval | Trigger::Nothing => "by age",
        Trigger::Size => "by size",
        Trigger::Count => "by number of events",
        Trigger::Idle => "by a pause",
        Trigger::Bucket => "by the time in their path",
    };
    let made =
        row("files", format!("{} a day of {}, ended {trigger}", rate(files.per_day), bytes(size as u64)));
    let after = match (&files.merged, files.open_seconds) {
        (Some(merged), _) => {
            row("merged to", format!("{} a day of {}", rate(merged.per_day), bytes(merged.bytes as u64)))
        }
        (None, Some(seconds)) => row("open for", format!("at most {}", time(seconds))),
        (None, None) => {
            row("open for", "ever, for the last in each folder: set an interval or idle timeout".into())
        }
    };
    vec![made, after]
}

fn row(label: &str, text: String) -> String {
    format!("    {label:<11}{text}")
}

fn flow(bytes_per_second: f64) -> String {
    let bits = bytes_per_second * 8.0;
    let (unit, prefix) = if bits < 1e6 { (1e3, 'k') } else { (1e6, 'M') };
    format!("{}/s ({} {prefix}bit/s)", bytes(bytes_per_second as u64), rate(bits / unit))
}
