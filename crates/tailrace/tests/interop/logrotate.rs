//! `taildir` against the real logrotate, while the agent runs, is behind and is stopped.

use std::fs::File;
use std::io::Write;
use std::process::Command;

use tailrace_testkit::{Agent, Audit, BASELINE, Result, Signal, amend, run, workload};

const ROTATIONS: u64 = 4;
/// The lines written before each rotation, and again after it.
const BURST: u64 = 300;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Mode {
    Running,
    /// Frozen by SIGSTOP, with its files open.
    Behind,
    Killed,
}

fn check(directives: &str) -> Result<()> {
    for pattern in ["access[.]log", "**/access.*"] {
        for mode in [Mode::Running, Mode::Behind, Mode::Killed] {
            rotate(directives, pattern, mode)
                .map_err(|error| error.context(format!("{mode:?} with {pattern}")))?;
        }
    }
    Ok(())
}

fn rotate(directives: &str, pattern: &str, mode: Mode) -> Result<()> {
    let keys = format!(
        "agent.sources.src.filegroups.f1 = ${{env:WORK}}/in/{pattern}\nagent.sources.src.writePosInterval = 50\n\
         agent.sources.src.olddir = ../archive"
    );
    let agent = Agent::new(amend(BASELINE, &keys))?;
    let log = agent.write("in/access.log", workload::lines(0..BURST))?;
    let mut process = agent.start()?;
    process.wait_for("the first lines", || agent.lines("out").len() as u64 == BURST)?;
    match mode {
        Mode::Running => {}
        Mode::Behind => process.signal(Signal::STOP)?,
        Mode::Killed => {
            // The position file shows that the stream is synced, as it would be long before a real rotation.
            process.wait_for("the position file", || agent.path("state/taildir_position.json").exists())?;
            process.signal(Signal::KILL)?;
            process.wait()?;
        }
    }

    let mut written = BURST;
    let mut write = |file: &mut File| {
        written += BURST;
        file.write_all(workload::lines(written - BURST..written).as_bytes())
    };
    for round in 0..ROTATIONS {
        let mut writer = File::options().create(true).append(true).open(&log)?;
        write(&mut writer)?;
        // Forced rotations come within one second, and each needs a date of its own.
        let directives = directives.replace("DAY", &format!("2026010{round}")).replace(", ", "\n");
        let config =
            agent.write("logrotate.conf", format!("{} {{\nrotate 9\n{directives}\n}}\n", log.display()))?;
        run(Command::new("logrotate")
            .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
            .arg("-fs")
            .arg(agent.path("logrotate.state"))
            .arg(config))?;
        // A program that has not yet reopened its log. Only an open descriptor can follow it into a deleted file.
        if !directives.contains("\ncompress")
            || directives.contains("delay")
            || directives.contains("copytruncate")
        {
            write(&mut writer)?;
        }
    }

    match mode {
        Mode::Running => {}
        Mode::Behind => process.signal(Signal::CONT)?,
        Mode::Killed => process = agent.start()?,
    }
    process.wait_for("every line", || agent.lines("out").len() as u64 >= written)?;
    process.terminate()?;
    agent.run_until_idle()?;
    Audit::of_folder(written, agent.path("out"))?.exactly_once()
}

#[test]
fn create() -> Result<()> {
    check("create")
}

#[test]
fn compress() -> Result<()> {
    check("create, compress")
}

#[test]
fn delayed_compression_with_dates() -> Result<()> {
    check("nocreate, compress, delaycompress, dateext, dateformat -DAY")
}

#[test]
fn delayed_compression() -> Result<()> {
    check("create, compress, delaycompress")
}

#[test]
fn copytruncate() -> Result<()> {
    check("copytruncate")
}

#[test]
fn copytruncate_and_compress() -> Result<()> {
    check("copytruncate, compress")
}

#[test]
fn number_before_the_extension() -> Result<()> {
    check("create, extension .log")
}

#[test]
fn olddir_below_the_log() -> Result<()> {
    check("copytruncate, olddir old, createolddir")
}

#[test]
fn olddir_elsewhere() -> Result<()> {
    check("create, compress, olddir ../archive, createolddir")
}

#[test]
fn other_compressors() -> Result<()> {
    for (tool, suffix) in [("xz", "xz"), ("zstd", "zst"), ("bzip2", "bz2"), ("zip", "zip")] {
        check(&format!(
            "create, compress, compresscmd /usr/bin/{tool}, compressoptions -q, compressext .{suffix}"
        ))?;
    }
    Ok(())
}
