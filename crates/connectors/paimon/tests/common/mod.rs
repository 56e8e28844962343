//! Driving the sink by hand, as the runtime would.

use std::path::PathBuf;

use tailrace_core::plan::SinkPlan;
use tailrace_core::sink::{Checkpoint, Intent, Outcome, Sink, SinkContext};
use tailrace_core::testing::{MemoryRecorder, NoReplay, SimHost, configure, sink_context};
use tailrace_core::{Batch, Result};
use tailrace_testkit::Scratch;

/// The table `db.t`, in a warehouse below `work`.
pub fn table(work: &Scratch) -> PathBuf {
    work.path("lake/db.db/t")
}

/// The sink for that table, reading JSON unless `keys` say otherwise.
pub fn plan(work: &Scratch, keys: &[(&str, &str)]) -> Result<SinkPlan> {
    let warehouse = work.path("lake").display().to_string();
    let common = [("warehouse", warehouse.as_str()), ("table", "db.t"), ("format", "json")];
    configure(&tailrace_paimon::COMPONENT, &[&common, keys].concat())
}

/// `{"seq":N}` for each number.
pub fn numbered(numbers: std::ops::Range<u64>) -> Vec<String> {
    numbers.map(|number| format!(r#"{{"seq":{number}}}"#)).collect()
}

/// A sink and its checkpoint numbers.
pub struct Driver {
    pub sink: Box<dyn Sink>,
    pub recorder: MemoryRecorder,
    plan: SinkPlan,
    context: SinkContext,
    number: u64,
}

impl Driver {
    pub fn open(plan: &SinkPlan, name: &str) -> Result<Self> {
        let context = SinkContext { name: name.into(), ..sink_context(SimHost::new(1)) };
        let sink = (plan.open)(context.clone())?;
        Ok(Self { sink, recorder: MemoryRecorder::default(), plan: plan.clone(), context, number: 0 })
    }

    pub fn prepare(&mut self, bodies: &[impl AsRef<[u8]>]) -> Result<Intent> {
        self.number += 1;
        let checkpoint = Checkpoint { number: self.number, ..Checkpoint::default() };
        self.sink.write(&Batch::of(bodies), &mut self.recorder)?;
        let prepared = self.sink.prepare(&checkpoint, false, &mut self.recorder)?;
        Ok(Intent { checkpoint, prepared })
    }

    pub fn commit(&mut self, bodies: &[impl AsRef<[u8]>]) -> Result<Intent> {
        let intent = self.prepare(bodies)?;
        self.sink.commit(&intent).map(|()| intent)
    }

    /// Opens a new instance, as after a crash, and has it settle `intent`.
    pub fn restart(&mut self, intent: &Intent) -> Result<Outcome> {
        self.sink = (self.plan.open)(self.context.clone())?;
        self.sink.resolve(intent, &mut NoReplay)
    }
}
