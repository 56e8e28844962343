//! The `logger` and `null` sinks.

use std::time::Duration;

use tailrace_core::channel::Destination;
use tailrace_core::plan::{Component, SinkPlan};
use tailrace_core::settings::Settings;
use tailrace_core::sink::{AtLeastOnce, Recorder};
use tailrace_core::{Batch, Event, Result, counted, printable};

pub(crate) const LOGGER: Component<SinkPlan> = Component {
    name: "logger",
    classes: &["org.apache.flume.sink.LoggerSink"],
    summary: "Writes each event's headers and first bytes to the agent's log.",
    configure: |settings| {
        let help = "How many bytes of each body to show.";
        let max_bytes = settings.key("maxBytesToLog", help).lenient().or(ROW_BYTES);
        plan(settings, "logger", move || Logger { max_bytes })
    },
};

pub(crate) const NULL: Component<SinkPlan> = Component {
    name: "null",
    classes: &["org.apache.flume.sink.NullSink"],
    summary: "Discards events.",
    configure: |settings| {
        settings.no_effect("batchSize", "events are discarded as fast as they come");
        let help = "Log progress, at debug level, after this many events.";
        let log_every = settings.key("logEveryNEvents", help).within(1..=u64::MAX, 10_000);
        plan(settings, "null", move || Null { log_every, discarded: 0 })
    },
};

fn plan<S: AtLeastOnce + 'static>(
    settings: &mut Settings,
    kind: &str,
    open: impl Fn() -> S + Send + Sync + 'static,
) -> SinkPlan {
    let interval = settings.checkpoint_interval(Duration::from_millis(100));
    let destination = Destination { kind: kind.to_owned(), address: String::new() };
    SinkPlan::at_least_once(destination, interval, move |_| Ok(open()))
}

struct Logger {
    max_bytes: usize,
}

impl AtLeastOnce for Logger {
    fn write(&mut self, batch: &Batch, _: &mut dyn Recorder) -> Result<()> {
        for event in batch.iter() {
            tracing::info!("Event: {}", dump(event, self.max_bytes));
        }
        Ok(())
    }
}

const ROW_BYTES: usize = 16;

/// Flume's layout, which people search their logs for: headers, then rows of hex and ASCII.
fn dump(event: Event<'_>, max_bytes: usize) -> String {
    let headers: Vec<_> = event.headers().map(|(name, value)| printable(format!("{name}={value}"))).collect();
    let mut text = format!("{{ headers:{{{}}} body:", headers.join(", "));
    let body = event.body();
    for (index, row) in body.get(..max_bytes).unwrap_or(body).chunks(ROW_BYTES).enumerate() {
        if index > 0 {
            text += &format!("\n{:08X}", index * ROW_BYTES);
        }
        let hex: String = row.iter().map(|byte| format!("{byte:02X} ")).collect();
        text += &format!(" {hex:width$}", width = 3 * ROW_BYTES);
        text.extend(row.iter().map(|&byte| if matches!(byte, b' '..=b'~') { char::from(byte) } else { '.' }));
    }
    text + " }"
}

struct Null {
    log_every: u64,
    discarded: u64,
}

impl AtLeastOnce for Null {
    fn write(&mut self, batch: &Batch, _: &mut dyn Recorder) -> Result<()> {
        let periods = self.discarded / self.log_every;
        self.discarded += batch.len() as u64;
        if self.discarded / self.log_every > periods {
            tracing::debug!("discarded {} so far", counted(self.discarded, "event"));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use tailrace_core::BatchBuilder;

    fn dump(body: &[u8], header: &str, max_bytes: usize) -> String {
        let mut builder = BatchBuilder::default();
        builder.push(body);
        builder.header("k", header);
        super::dump(builder.finish().get(0).unwrap(), max_bytes)
    }

    #[test]
    fn the_logger_keeps_flumes_layout() {
        assert_eq!(
            dump(b"Hello world!\r", "v", 16),
            "{ headers:{k=v} body: 48 65 6C 6C 6F 20 77 6F 72 6C 64 21 0D          Hello world!. }"
        );
        assert_eq!(dump(b"", "v", 16), "{ headers:{k=v} body: }");
        let two_rows = dump(&[b'a'; 40], "v", 17);
        assert!(two_rows.ends_with(&format!("aaaa\n00000010 61 {:45}a }}", "")), "{two_rows}");
    }

    #[test]
    fn event_text_cannot_steer_a_terminal() {
        assert!(!dump(b"\x1b[2J", "\x1b[2J\nERROR", 16).contains(['\x1b', '\n']));
    }
}
