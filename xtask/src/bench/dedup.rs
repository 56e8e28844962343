//! `dedup` over far more keys than fit in memory, and what a checkpoint costs before and after.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;
use tailrace_testkit::{Agent, BASELINE, amend};

use super::routing::{Digest, digest};
use super::timing::time_tailrace;
use crate::probe;
use crate::scenario::Run;

const DEDUP: &str = "
    agent.sinks.sink.interceptors = once
    agent.sinks.sink.interceptors.once.type = dedup
    agent.sinks.sink.interceptors.once.field = id
    agent.sinks.sink.hdfs.rollInterval = 0
    agent.sinks.sink.hdfs.rollSize = 0";

/// After this many keys an earlier one comes again.
const REPEAT_EVERY: u64 = 20;
const CHECKPOINTS: u64 = 15;
const KEYS_PER_CHECKPOINT: u64 = 5000;
const PROBE_KEYS: u64 = CHECKPOINTS * KEYS_PER_CHECKPOINT;

pub fn run(run: &mut Run) -> Result<()> {
    let (config, keys) = (amend(BASELINE, DEDUP), run.input.lines * 1000);
    let agent = run.agent("tailrace", &config)?;
    let early = checkpoints(&agent, &config, 0)?;

    append(&agent, PROBE_KEYS..PROBE_KEYS + keys, true)?;
    agent.configure(&config)?;
    run.settle()?;
    let usage = time_tailrace(&agent)?;
    let (rate, stored) =
        (keys as f64 / usage.wall.as_secs_f64(), probe::bytes_in(&agent.path("state/data/interceptors")));
    println!("{keys} keys: {usage}; {rate:.0} keys/s; {} MiB of state on disk", stored >> 20);

    let late = checkpoints(&agent, &config, PROBE_KEYS + keys)?;
    for (when, Cost { bytes, time, .. }) in [("early", &early), ("late", &late)] {
        println!(
            "{when}: {KEYS_PER_CHECKPOINT} keys and their checkpoint write {bytes} bytes and take {time:.1?}"
        );
    }
    let total = keys + 2 * PROBE_KEYS;
    let Digest { lines, checksums, .. } = digest(&agent.files("out"))?;
    let sent: u64 = (0..total).map(|key| u64::from(crc32fast::hash(line(key).as_bytes()))).sum();
    let is_exact = lines == total && checksums == sent;
    run.judge("audit", format!("{lines} lines"), format!("each of {total} keys once"), is_exact);
    run.at_most("memory", usage.resident_mib.max(late.resident_mib), 256.0, "MiB");
    let (bytes, time) = (late.bytes as f64 / early.bytes as f64, late.time.div_duration_f64(early.time));
    run.at_most("a late checkpoint's bytes", bytes, 1.2, "times an early one's");
    run.at_most("a late checkpoint's time", time, 3.0, "times an early one's");
    Ok(())
}

/// The medians for one checkpoint, from the append of its keys until its file is published.
struct Cost {
    bytes: u64,
    time: Duration,
    resident_mib: f64,
}

/// Sends new keys from `first` on, a file and so a checkpoint at a time.
fn checkpoints(agent: &Agent, config: &str, first: u64) -> Result<Cost> {
    let one_each = format!(
        "agent.sinks.sink.hdfs.rollCount = {KEYS_PER_CHECKPOINT}\nagent.sinks.sink.checkpointInterval = 1h"
    );
    agent.configure(amend(config, &one_each))?;
    let published =
        || agent.files("out").iter().filter(|file| file.extension().is_none_or(|end| end != "tmp")).count();
    let (mut process, mut bytes, mut times) = (agent.start()?, Vec::new(), Vec::new());
    for start in (first..first + PROBE_KEYS).step_by(KEYS_PER_CHECKPOINT as usize) {
        let (files, written) = (published(), probe::bytes_written(&process)?);
        append(agent, start..start + KEYS_PER_CHECKPOINT, false)?;
        let started = Instant::now();
        process.wait_for("a checkpoint", || published() > files)?;
        times.push(started.elapsed());
        bytes.push(probe::bytes_written(&process)? - written);
    }
    let resident_mib = process.usage()?.resident_mib;
    process.terminate()?;
    bytes.sort_unstable();
    times.sort_unstable();
    Ok(Cost { bytes: bytes[bytes.len() / 2], time: times[times.len() / 2], resident_mib })
}

fn append(agent: &Agent, keys: Range<u64>, has_repeats: bool) -> Result<()> {
    let file = File::options().create(true).append(true).open(agent.path("in/access.log"))?;
    let (mut file, mut rng) = (BufWriter::with_capacity(1 << 20, file), fastrand::Rng::with_seed(1));
    for key in keys {
        writeln!(file, "{}", line(key))?;
        if has_repeats && key % REPEAT_EVERY == 0 {
            writeln!(file, "{}", line(rng.u64(..=key)))?;
        }
    }
    Ok(file.flush()?)
}

/// An odd multiplier gives each number its own id, far from its neighbours'.
fn line(key: u64) -> String {
    format!(r#"{{"id":"{:016x}"}}"#, key.wrapping_mul(0x9e37_79b9_7f4a_7c15))
}
