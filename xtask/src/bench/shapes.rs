//! The reference flow on other events, and on more of them.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::Result;
use tailrace_testkit::{BASELINE, Scratch, Usage, workload};

use super::fluent_bit;
use super::reference::time_limit;
use super::timing::{time_tailrace, typical};
use crate::input::{Format, Input};
use crate::scenario::{Run, Scenario};

pub const SIZES: Scenario =
    Scenario::new("sizes", "the reference flow's bytes as events of 100 B, 400 B, 1.2 KB and 64 KB", sizes);

pub const SCALE: Scenario = Scenario::new(
    "scale",
    "ten times the reference input, in at most 11 times the time and the same memory",
    scale,
);

fn sizes(run: &mut Run) -> Result<()> {
    let bytes = run.input.bytes;
    for size in [100, 400, 1200, 64_000] {
        run.input = write_input(run.folder.path("access.log"), bytes / size as u64, |seq| {
            workload::sized_line(seq, size)
        })?;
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

fn scale(run: &mut Run) -> Result<()> {
    let usual = time_rounds(run)?;
    run.input = Input::new(None, run.input.lines * 10, Format::Text)?;
    let large = time_rounds(run)?;
    run.exactly_once(&run.folder.path("tailrace/out"))?;
    run.at_most("wall time", large.wall.div_duration_f64(usual.wall), 11.0, "times that of the usual input");
    run.at_most(
        "resident memory",
        large.resident_mib / usual.resident_mib,
        1.1,
        "times that of the usual input",
    );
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

fn write_input(path: PathBuf, lines: u64, line: impl Fn(u64) -> String) -> io::Result<Input> {
    let mut file = BufWriter::new(File::create(&path)?);
    (0..lines).try_for_each(|seq| writeln!(file, "{}", line(seq)))?;
    Ok(Input { bytes: file.into_inner()?.metadata()?.len(), path, lines })
}
