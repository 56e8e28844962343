//! A channel's contents and flaws, as text and as JSON.

use serde_json::{Value, json};
use tailrace_channel::tools::{Contents, Finding, Flaw};
use tailrace_core::sink::Checkpoint;
use tailrace_core::{counted, printable};

/// How many events a checkpoint took.
pub fn events_of(checkpoint: &Checkpoint) -> u64 {
    checkpoint.spans.iter().map(|span| span.end - span.start).sum()
}

pub fn text(title: &str, contents: &Contents) -> String {
    let Contents { id, accepted, undelivered, lost, .. } = contents;
    let mut lines =
        vec![format!("{title} ({id:032x}): {accepted} accepted, {undelivered} undelivered, {lost} lost")];
    lines
        .extend(contents.segments.iter().map(|(path, bytes)| format!("  {}: {bytes} bytes", path.display())));
    for (name, source) in &contents.sources {
        lines.push(format!("  source {name}: {}", counted(source.streams.len(), "stream")));
        lines.extend(source.streams.iter().map(|(name, stream)| format!("    {name} at {}", stream.mark)));
    }
    for (name, sink) in &contents.sinks {
        let place = format!("{} {}", sink.destination.kind, sink.destination.address);
        let place = if place.trim().is_empty() { String::new() } else { format!(" to {}", place.trim()) };
        lines.push(format!("  sink {name}{place}: last committed checkpoint {}", sink.committed));
        if let Some((checkpoint, _)) = &sink.open {
            let events = counted(events_of(checkpoint), "event");
            lines.push(format!("    checkpoint {} is unsettled, with {events}", checkpoint.number));
        }
    }
    lines.iter().map(printable).collect::<Vec<_>>().join("\n")
}

pub fn object(contents: &Contents) -> Value {
    let segments = contents
        .segments
        .iter()
        .map(|(path, bytes)| json!({ "file": path.to_string_lossy(), "bytes": bytes }));
    let sources = contents.sources.iter().map(|(name, source)| {
        let positions: Value = source.streams.iter().map(|(name, stream)| (name, stream.mark)).collect();
        (name, json!({ "positions": positions, "counts": source.counts.by_name() }))
    });
    let sinks = contents.sinks.iter().map(|(name, sink)| {
        let open = sink.open.as_ref().map(|(checkpoint, _)| checkpoint);
        let open = open.map(|open| json!({ "checkpoint": open.number, "events": events_of(open), "spans": open.spans }));
        (name, json!({ "destination": sink.destination, "committed": sink.committed, "unsettled": open, "counts": sink.counts.by_name() }))
    });
    json!({
        "stored": true,
        "id": format!("{:032x}", contents.id),
        "accepted": contents.accepted,
        "undelivered": contents.undelivered,
        "lost": contents.lost,
        "segments": segments.collect::<Value>(),
        "sources": sources.collect::<Value>(),
        "sinks": sinks.collect::<Value>(),
    })
}

pub fn finding_text(finding: &Finding) -> String {
    let (file, start, end) = (finding.file.display(), finding.bytes.start, finding.bytes.end);
    let lost = counted(finding.lost_events(), "undelivered event");
    let what = match finding.flaw {
        Flaw::TornTail => format!("ends in an unfinished write from byte {start}, as after any crash"),
        Flaw::Damage => format!("is damaged from byte {start} to {end}: {lost}"),
        Flaw::CutShort => format!("is cut off at byte {start}: {lost}"),
        Flaw::Missing => format!("is in none of the data folders: {lost}"),
    };
    let kept = finding.kept_in.as_ref().map(|path| format!("; the bytes are kept in {}", path.display()));
    printable(format!("{file} {what}{}", kept.unwrap_or_default()))
}

pub fn finding_object(finding: &Finding) -> Value {
    json!({
        "flaw": finding.flaw,
        "file": finding.file.to_string_lossy(),
        "start": finding.bytes.start,
        "end": finding.bytes.end,
        "lost": finding.lost_events(),
        "kept_in": finding.kept_in.as_ref().map(|path| path.to_string_lossy()),
    })
}
