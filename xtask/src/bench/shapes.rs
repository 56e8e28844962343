//! The reference flow on other events, and on more of them.

use anyhow::Result;
use tailrace_testkit::{BASELINE, Scratch, Usage, workload};

use super::fluent_bit;
use super::reference::time_limit;
use super::timing::{time_tailrace, typical};
use crate::input::{Format, Input};
use crate::scenario::Run;

pub fn sizes(run: &mut Run) -> Result<()> {
    let bytes = run.input.bytes;
    for size in [100, 400, 1200, 64_000] {
        let (path, lines) = (run.folder.path("access.log"), bytes / size as u64);
        workload::write_file(&path, 0..lines, |seq| workload::sized_line(seq, size))?;
        run.input = Input { bytes: path.metadata()?.len(), path, lines };
        println!("-- events of {size} bytes");
        let ours = time_rounds(run)?;
        let limit = time_limit(run, &Scratch::kept(&run.folder.path("limit"))?)?;
        println!("bare I/O: {limit}");
        fluent_bit::time(run)?;
        run.exactly_once(&run.folder.path("tailrace/out"))?;
        run.at_most(&format!("{size} B"), ours.wall.div_duration_f64(limit.wall), 1.5, "times the bare I/O");
    }
    Ok(())
}

pub fn scale(run: &mut Run) -> Result<()> {
    let usual = time_rounds(run)?;
    run.input = Input::new(None, run.input.lines * 10, Format::Text)?;
    let large = time_rounds(run)?;
    run.exactly_once(&run.folder.path("tailrace/out"))?;
    run.at_most("wall time", large.wall.div_duration_f64(usual.wall), 11.0, "times that of the usual input");
    let memory = large.resident_mib / usual.resident_mib;
    run.at_most("resident memory", memory, 1.1, "times that of the usual input");
    Ok(())
}

fn time_rounds(run: &Run) -> Result<Usage> {
    run.settle()?;
    let round = |_| {
        let agent = run.agent_with_input("tailrace", BASELINE)?;
        run.flush()?;
        run.input.warm()?;
        time_tailrace(&agent)
    };
    let usage = typical(&(0..run.options.rounds).map(round).collect::<Result<Vec<_>>>()?)?;
    println!("Tailrace, {} lines: {usage}", run.input.lines);
    Ok(usage)
}
