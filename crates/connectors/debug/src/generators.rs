//! The `seq` and `stress` sources, which make events up. As in Flume, both begin again at each start.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use tailrace_core::plan::{Component, Input, SourcePlan};
use tailrace_core::settings::Settings;
use tailrace_core::source::{Poll, Source, SourceContext};
use tailrace_core::{BatchBuilder, Host, Result};

/// The size at which a put is handed over.
const PUT_BYTES: usize = 512 << 10;

pub(crate) const SEQ: Component<SourcePlan> = Component {
    name: "seq",
    classes: &["org.apache.flume.source.SequenceGeneratorSource"],
    summary: "Makes events whose bodies count up from 0.",
    configure: |settings| {
        let total = limit(settings, "totalEvents", "Stop after this many events.");
        SourcePlan { reads_bare_lines: true, ..plan(settings, Body::Number, total, 0) }
    },
};

pub(crate) const STRESS: Component<SourcePlan> = Component {
    name: "stress",
    classes: &["org.apache.flume.source.StressSource"],
    summary: "Makes events of one size, for load tests.",
    configure: |settings| {
        let size = settings.key("size", "Bytes in each body.").within(0..=64 << 20, 500);
        let total = limit(settings, "maxTotalEvents", "Stop after this many events.");
        let successful = limit(settings, "maxSuccessfulEvents", "The same, since no put fails.");
        let rate = settings.key("maxEventsPerSecond", "The highest rate; 0 for no limit.").or(0i64);
        let total = total.into_iter().chain(successful).min();
        plan(settings, Body::Filler(size), total, u64::try_from(rate).unwrap_or(0))
    },
};

/// Events in a put, so that Flume's default `batchSize` of 1 does not decide the speed.
const PUT_EVENTS: u64 = 1024;

/// A count where a negative number, or Java's largest, means no limit.
fn limit(settings: &mut Settings, name: &str, help: &str) -> Option<u64> {
    let count = settings.key(name, help).shown_default("no limit").optional::<i64>()?;
    u64::try_from(count).ok().filter(|_| count < i64::MAX)
}

fn plan(settings: &mut Settings, body: Body, total: Option<u64>, per_second: u64) -> SourcePlan {
    let help = "How many events a source without a limit makes under `--until-idle`.";
    let batch_size = settings.key("batchSize", help).batch_size(1) as u64;
    for key in ["backoffSleepIncrement", "maxBackoffSleep"] {
        settings.no_effect(key, "the source continues as soon as its channels have room");
    }
    SourcePlan::new(Input::Fleeting, move |SourceContext { host, until_idle, .. }| {
        let total = total.unwrap_or_else(|| {
            if !until_idle {
                return u64::MAX;
            }
            tracing::info!("this source has no limit, so with --until-idle it makes one batch");
            batch_size
        });
        Ok(Generator { body, made: 0, total, per_second, paid_until: host.now(), host })
    })
}

#[derive(Clone, Copy)]
enum Body {
    Number,
    Filler(usize),
}

struct Generator {
    body: Body,
    made: u64,
    total: u64,
    /// Zero for no limit.
    per_second: u64,
    /// When the rate allows the next put.
    paid_until: Duration,
    host: Arc<dyn Host>,
}

impl Source for Generator {
    fn poll(&mut self, wait: Duration) -> Result<Poll> {
        if self.made >= self.total {
            return Ok(Poll::Finished);
        }
        let now = self.host.now();
        if self.paid_until > now {
            std::thread::sleep(wait.min(self.paid_until - now));
            return Ok(Poll::Idle);
        }
        let paced = if self.per_second == 0 { u64::MAX } else { self.per_second.div_ceil(100) };
        let count = PUT_EVENTS.min(paced).min(self.total - self.made);
        let (mut builder, mut body) = (BatchBuilder::default(), Vec::new());
        while (builder.len() as u64) < count && builder.size() < PUT_BYTES {
            match self.body {
                Body::Number => {
                    body.clear();
                    // Writing to a `Vec` cannot fail.
                    let _ = write!(body, "{}", self.made);
                }
                Body::Filler(size) => body.resize(size, 0x7f),
            }
            builder.push(&body);
            self.made += 1;
        }
        if self.per_second > 0 {
            // Credit for a pause is capped, so a channel that was full gets no burst afterwards.
            let from = self.paid_until.max(now.saturating_sub(Duration::from_millis(100)));
            self.paid_until = from + Duration::from_secs_f64(builder.len() as f64 / self.per_second as f64);
        }
        Ok(Poll::Put(builder.finish().into()))
    }

    fn stop(&mut self) {
        self.total = self.made;
    }
}

#[cfg(test)]
mod tests {
    use tailrace_core::testing::{SimHost, configure, source_context};

    use super::*;

    /// Everything that the source makes under `--until-idle`, and the simulated time that took.
    fn run(component: &Component<SourcePlan>, keys: &[(&str, &str)]) -> (Vec<Vec<u8>>, Duration) {
        let host = SimHost::new(0);
        let context = SourceContext { until_idle: true, ..source_context(host.clone()) };
        let mut source = (configure(component, keys).unwrap().open)(context).unwrap();
        let mut bodies = Vec::new();
        loop {
            match source.poll(Duration::ZERO).unwrap() {
                Poll::Put(put) => bodies.extend(put.batch.iter().map(|event| event.body().to_vec())),
                Poll::Idle => host.advance(Duration::from_millis(1)),
                Poll::Finished => return (bodies, host.now()),
            }
        }
    }

    #[test]
    fn seq_counts_to_its_total() {
        let numbers: Vec<_> = (0..2500).map(|n| n.to_string().into_bytes()).collect();
        assert_eq!(run(&SEQ, &[("totalEvents", "2500")]).0, numbers);
    }

    #[test]
    fn an_endless_source_makes_one_batch_when_asked_to_finish() {
        assert_eq!(run(&SEQ, &[("batchSize", "3")]).0, [b"0", b"1", b"2"]);
        assert_eq!(run(&STRESS, &[("maxTotalEvents", "-1")]).0, [[0x7f; 500]]);
    }

    #[test]
    fn stress_keeps_to_its_rate_and_its_lower_limit() {
        let keys = [("maxTotalEvents", "900"), ("maxSuccessfulEvents", "401"), ("maxEventsPerSecond", "200")];
        let (bodies, took) = run(&STRESS, &keys);
        assert_eq!((bodies.len(), took.as_secs()), (401, 2));
    }
}
