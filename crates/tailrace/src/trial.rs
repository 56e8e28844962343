//! `tailrace test`: what would become of these lines?

use std::collections::BTreeMap;
use std::io::{self, BufRead, Read, Write};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use tailrace_config::{Purpose, Secrets};
use tailrace_core::plan::{AgentPlan, SinkPlan};
use tailrace_core::{BatchBuilder, Count, Counts, Event, Fate, Origin, RealHost, Tally, printable};
use tailrace_java::without_bom;
use tailrace_runtime::Pipeline;

use crate::logging::printable_json;
use crate::options::{self, ConfigArgs, Format};
use crate::utf8_reader::Utf8Reader;

const LINE_BYTES_MAX: u64 = 64 << 20;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigArgs,
    /// The source whose interceptors and selector to use [default: the only one]
    #[arg(long)]
    source: Option<String>,
    /// A header for every event, such as one that the source itself would set
    #[arg(long, value_name = "NAME=VALUE", value_parser = header)]
    header: Vec<(String, String)>,
    /// How to print the events; json is one object a line
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
}

/// One channel that an event goes to, and what each of its sinks would do with it.
struct Route<'a> {
    channel: &'a str,
    required: bool,
    outputs: Vec<(&'a str, Option<Result<String, String>>)>,
}

pub fn run(args: &Args, jvm_options: &[String]) -> Result<()> {
    let (plan, loaded) = options::load(&args.config.request(jvm_options, Purpose::Run)?)?;
    let names = plan.sources.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
    let source = match (&args.source, plan.sources.values().next()) {
        (Some(name), _) => {
            let unknown = || format!("there is no source \"{name}\"; the sources are: {names}");
            plan.sources.get(name).with_context(unknown)?
        }
        (None, Some(only)) if plan.sources.len() == 1 => only,
        (None, _) => bail!("choose a source with --source: {names}"),
    };
    let tally = Tally::default();
    let mut pipeline = Pipeline::open(source, Arc::new(RealHost::default()), tally.clone())?;
    let (mut input, mut output) = (Utf8Reader::new(io::stdin().lock()), io::stdout().lock());
    let (mut line, mut offset, mut seen) = (Vec::new(), 0, Counts::default());
    // One line a batch, so that a count which rises belongs to that line.
    for number in 1_u64.. {
        line.clear();
        let length = input.by_ref().take(LINE_BYTES_MAX + 1).read_until(b'\n', &mut line)? as u64;
        if length == 0 {
            break;
        } else if length > LINE_BYTES_MAX {
            bail!("line {number} is longer than {} MiB, the limit of this command", LINE_BYTES_MAX >> 20);
        }
        let mut builder = BatchBuilder::default();
        builder.origin(Origin { id_prefix: "stdin".into(), ..Origin::default() });
        for (name, value) in &args.header {
            builder.common_header(name, value);
        }
        let body = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(&line);
        builder.push_at(without_bom(body), offset);
        offset += length;
        let mut rejection = None;
        let batch = pipeline.intercept(builder.finish(), &mut Counts::default(), &mut |_, failure, _| {
            let detail = failure.detail.map(|detail| format!(" ({detail})")).unwrap_or_default();
            rejection = Some(loaded.secrets.mask(&format!("{}{detail}", failure.reason)));
        });
        let counts = tally.since(&mut seen);
        let mut shown = Vec::new();
        for event in batch.iter() {
            let chosen = pipeline.channels_for(event).into_iter();
            let routes: Vec<_> = chosen.map(|chosen| route(&plan, chosen, event)).collect();
            shown.push(match args.format {
                Format::Text => loaded.secrets.mask(&text(number, event, &routes)),
                Format::Json => {
                    printable_json(&masked(object(number, event, &routes), &loaded.secrets).to_string())
                }
            });
        }
        if let Some(cause) = rejection {
            shown.push(match args.format {
                Format::Text => format!("line {number}: dead letter: {}", printable(cause)),
                Format::Json => printable_json(&json!({ "line": number, "dead_letter": cause }).to_string()),
            });
        } else if batch.is_empty() {
            let by = counts.keys().find_map(|count| match count {
                Count::Fate(Fate::DroppedBy(interceptor)) => Some(interceptor.as_str()),
                _ => None,
            });
            let by = by.unwrap_or_default();
            shown.push(match args.format {
                Format::Text => format!("line {number}: dropped by interceptor {}", printable(by)),
                Format::Json => json!({ "line": number, "dropped_by": by }).to_string(),
            });
        }
        writeln!(output, "{}", shown.join("\n"))?;
    }
    Ok(())
}

/// An event's headers in order of name, one a line.
pub fn header_lines(event: Event<'_>) -> String {
    let headers: BTreeMap<_, _> = event.headers().collect();
    headers
        .iter()
        .map(|(name, value)| format!("\n  header {} = {}", printable(name), printable(&**value)))
        .collect()
}

/// An event as a JSON object. A body that is not UTF-8 is given in hex as well.
pub fn event_object(event: Event<'_>) -> Value {
    let mut object = json!({ "headers": event.headers().collect::<Value>(), "body": String::from_utf8_lossy(event.body()) });
    if str::from_utf8(event.body()).is_err() {
        object["body_hex"] = event.body().iter().map(|byte| format!("{byte:02x}")).collect::<String>().into();
    }
    object
}

fn route<'a>(plan: &'a AgentPlan, (channel, required): (&'a str, bool), event: Event<'_>) -> Route<'a> {
    let outputs = plan.sinks_of(channel).map(|(name, sink)| (name.as_str(), fate(&sink.plan, event)));
    Route { channel, required, outputs: outputs.collect() }
}

/// Where a sink would put an event, or why it would reject it, if the sink can say.
fn fate(sink: &SinkPlan, event: Event<'_>) -> Option<Result<String, String>> {
    if sink.interceptors.is_empty() {
        return sink.describe.as_ref().map(|describe| describe(event, &RealHost::default()));
    }
    let names: Vec<_> = sink.interceptors.iter().map(|(name, _)| name.as_str()).collect();
    Some(Ok(format!("(its interceptors decide, and are not run here: {})", names.join(" "))))
}

fn text(number: u64, event: Event<'_>, routes: &[Route]) -> String {
    let mut text = format!("line {number}: {}{}", printable(event.body()), header_lines(event));
    if routes.is_empty() {
        text += "\n  dropped: the selector has no channel for it";
    }
    for Route { channel, required, outputs } in routes {
        text += &format!("\n  channel {}{}", printable(channel), if *required { "" } else { " (optional)" });
        for (sink, output) in outputs {
            let shown = match output {
                Some(Ok(place)) => format!("sink {sink}: {place}"),
                Some(Err(reason)) => format!("sink {sink}: dead letter: {reason}"),
                None => format!("sink {sink}"),
            };
            text += &format!("\n    {}", printable(shown));
        }
    }
    text
}

fn object(number: u64, event: Event<'_>, routes: &[Route]) -> Value {
    let channel = |route: &Route| {
        let sinks = route.outputs.iter().map(|(sink, output)| match output {
            Some(Err(reason)) => json!({ "name": sink, "dead_letter": reason }),
            _ => json!({ "name": sink, "path": output.clone().and_then(Result::ok) }),
        });
        json!({ "name": route.channel, "optional": !route.required, "sinks": sinks.collect::<Value>() })
    };
    let mut object = event_object(event);
    object["line"] = number.into();
    object["channels"] = routes.iter().map(channel).collect();
    object
}

/// Masks string by string, since a secret made of digits could also match part of a number.
fn masked(value: Value, secrets: &Secrets) -> Value {
    match value {
        Value::String(text) => secrets.mask(&text).into(),
        Value::Array(items) => items.into_iter().map(|item| masked(item, secrets)).collect(),
        Value::Object(members) => {
            members.into_iter().map(|(name, item)| (name, masked(item, secrets))).collect()
        }
        other => other,
    }
}

fn header(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}
