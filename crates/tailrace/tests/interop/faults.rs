//! Real full and read-only file systems, mounted in a namespace of the test's own, and a clock that steps back.

use std::env::consts::ARCH;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tailrace_testkit::{Agent, Audit, BASELINE, Process, Result, amend, files_under, run, workload};

/// A small file system on one of an agent's folders. It lasts as long as the process that holds it.
struct Mount {
    holder: Process,
    folder: PathBuf,
}

impl Mount {
    fn new(agent: &Agent, name: &str, options: &str) -> Result<Self> {
        let folder = agent.mkdir(name)?;
        let script = r#"mount -t tmpfs -o "$1" none "$0" && echo mounted && exec sleep 600"#;
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", script]).arg(&folder).arg(options);
        let mut holder = Process::spawn(&mut command, &agent.path("logs"), "mount")?;
        holder.wait_for_log("mounted")?;
        Ok(Self { holder, folder })
    }

    /// A command that sees the mount.
    fn command(&self, program: &str) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--user", "--mount", "--preserve-credentials", "--target"]);
        command.arg(self.holder.id().to_string()).arg(program);
        command
    }

    fn start(&self, agent: &Agent) -> Result<Process> {
        let mut command = self.command(env!("CARGO_BIN_EXE_tailrace"));
        agent.prepare(command.args(["agent", "-f"]).arg(agent.config_path()));
        Process::spawn(&mut command, &agent.path("logs"), "agent")
    }

    /// The mounted folder as the test reaches it.
    fn path(&self) -> PathBuf {
        format!("/proc/{}/root{}", self.holder.id(), self.folder.display()).into()
    }

    /// Takes all the free space, and returns the file that holds it.
    fn fill(&self) -> PathBuf {
        let filler = self.path().join("_filler");
        let error = fs::write(&filler, vec![1; 64 << 20]).unwrap_err();
        assert_eq!(error.kind(), std::io::ErrorKind::StorageFull);
        filler
    }
}

fn lines_in(folder: &Path) -> usize {
    let lines = |file| fs::read(file).unwrap_or_default().iter().filter(|byte| **byte == b'\n').count();
    files_under(folder).into_iter().map(lines).sum()
}

#[test]
fn the_agent_resumes_unaided_when_a_full_disk_is_freed() -> Result<()> {
    for full in ["state", "out"] {
        let agent = Agent::new(amend(BASELINE, "agent.channels.ch.minimumRequiredSpace = 1048576"))?;
        let mount = Mount::new(&agent, full, "size=48m")?;
        let out = if full == "out" { mount.path() } else { agent.path("out") };
        agent.write("in/access.log", workload::lines(0..1000))?;
        let mut running = mount.start(&agent)?;
        running.wait_for("the first lines", || lines_in(&out) == 1000)?;

        let filler = mount.fill();
        agent.append("in/access.log", workload::lines(1000..40_000))?;
        running.wait_for_log("space")?;
        assert!(lines_in(&out) < 40_000);
        fs::remove_file(filler)?;
        running.wait_for("the rest", || lines_in(&out) >= 40_000)?;
        running.terminate()?;
        Audit::of_folder(40_000, out)?.exactly_once()?;
    }
    Ok(())
}

#[test]
fn a_read_only_output_folder_is_named_and_waited_for() -> Result<()> {
    let agent = Agent::new(BASELINE)?;
    let mount = Mount::new(&agent, "out", "ro")?;
    agent.write("in/access.log", workload::lines(0..1000))?;
    let mut running = mount.start(&agent)?;
    running.wait_for_log("Read-only file system")?;
    assert!(running.log().contains(&agent.path("out").display().to_string()));
    run(mount.command("mount").args(["-o", "remount,rw"]).arg(&mount.folder))?;
    running.wait_for("the lines", || lines_in(&mount.path()) >= 1000)?;
    running.terminate()?;
    Audit::of_folder(1000, mount.path())?.exactly_once()
}

#[test]
fn a_clock_that_steps_back_overwrites_nothing_and_stops_no_roll() -> Result<()> {
    let library = format!("/usr/lib/{ARCH}-linux-gnu/faketime/libfaketimeMT.so.1");
    assert!(Path::new(&library).exists(), "install libfaketime");
    let changes = "
        agent.sinks.sink.hdfs.path = file://${env:WORK}/out/%Y
        agent.sinks.sink.hdfs.useLocalTimeStamp = true
        agent.sinks.sink.hdfs.rollInterval = 1";
    let agent = Agent::new(amend(BASELINE, changes))?;
    // Without an `@` the clock stands still, so every start also draws the same file counter.
    let clock = agent.write("clock", "2031-01-01 00:00:00")?;
    let agent = agent
        .env("LD_PRELOAD", library)
        .env("FAKETIME_TIMESTAMP_FILE", clock)
        .env("FAKETIME_NO_CACHE", "1")
        .env("FAKETIME_DONT_FAKE_MONOTONIC", "1")
        .env("NO_FAKE_STAT", "1");
    let mut sent = 0;
    for _ in 0..2 {
        agent.mkdir("in")?;
        let mut running = agent.start()?;
        for year in [2031, 2030] {
            fs::rename(agent.write("clock.new", format!("{year}-01-01 00:00:00"))?, agent.path("clock"))?;
            agent.append("in/access.log", workload::lines(sent..sent + 100))?;
            sent += 100;
            let is_rolled = || Audit::of_folder(sent, agent.path("out")).is_ok_and(|audit| audit.lost == 0);
            running.wait_for("a roll", is_rolled)?;
        }
        running.kill()?;
    }
    agent.run_until_idle()?;
    assert_eq!([2030, 2031].map(|year| agent.lines(format!("out/{year}")).len()), [200, 200]);
    Audit::of_folder(sent, agent.path("out"))?.exactly_once()
}
