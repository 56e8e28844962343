//! A source that is measured.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tailrace_core::Result;
use tailrace_core::plan::SourcePlan;
use tailrace_core::source::{Backlog, Poll, Source};

use super::Meter;

/// The same plan, whose sources report to `meter`.
pub(crate) fn metered_source(plan: &SourcePlan, meter: Arc<Meter>) -> SourcePlan {
    let open = plan.open.clone();
    let open = move |context| {
        let inner = meter.open(|| open(context))?;
        Ok(Box::new(Metered { inner, meter: meter.clone() }) as Box<dyn Source>)
    };
    SourcePlan { open: Arc::new(open), ..plan.clone() }
}

struct Metered {
    inner: Box<dyn Source>,
    meter: Arc<Meter>,
}

// A method left to its default would hide the wrapped source's.
#[warn(clippy::missing_trait_methods)]
impl Source for Metered {
    fn poll(&mut self, wait: Duration) -> Result<Poll> {
        let began = Instant::now();
        let poll = self.inner.poll(wait).inspect_err(|_| self.meter.fail(false))?;
        self.meter.recover();
        self.meter.update(|reading| match &poll {
            Poll::Put(put) => {
                reading.batches += u64::from(!put.batch.is_empty());
                reading.busy += began.elapsed();
                reading.events += put.batch.len() as u64;
                reading.bytes += put.batch.size() as u64;
            }
            Poll::Idle | Poll::Finished => reading.idle_polls += 1,
        });
        if let Poll::Put(put) = &poll {
            self.meter.tap.offer(&put.batch);
        }
        Ok(poll)
    }

    fn on_safe(&mut self, receipt: u64) {
        self.inner.on_safe(receipt);
    }

    fn stop(&mut self) {
        self.inner.stop();
    }

    fn begin_rescue(&mut self) -> bool {
        self.inner.begin_rescue()
    }

    fn close(&mut self) {
        self.inner.close();
    }

    fn backlog(&self) -> Option<Backlog> {
        self.inner.backlog()
    }
}
