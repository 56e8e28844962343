//! Batch size is not a tuning knob.

use anyhow::Result;
use tailrace_testkit::{BASELINE, amend};

use super::timing::compare;
use crate::scenario::Run;

const LARGE: &str = "
    agent.sources.src.batchSize = 10000
    agent.channels.ch.transactionCapacity = 10000
    agent.sinks.sink.hdfs.batchSize = 10000";

pub fn run(run: &mut Run) -> Result<()> {
    let [small, large] = compare(run, [("100", BASELINE), ("10000", &amend(BASELINE, LARGE))])?;
    run.exactly_once(&run.folder.path("100/out"))?;
    run.exactly_once(&run.folder.path("10000/out"))?;
    run.at_most("wall time at 100", small.wall.div_duration_f64(large.wall), 1.1, "times that at 10,000");
    Ok(())
}
