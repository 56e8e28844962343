//! What the first release left on disk, restored for today's binary to carry on.
//!
//! The fixtures are in `crates/tailrace/tests/fixtures/v1`, whose README says what each holds. Stored state
//! names its files by absolute path, so each fixture is written and restored in a fixed folder of its own.

mod archive;
mod segment;

use std::fs::{self, File};
use std::ops::{Deref, Range};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

pub use self::segment::varint;
use crate::scratch::keeps_folders;
use crate::{Agent, Process, Scratch, amend, run, workspace_root};

/// The log that most fixtures follow.
pub const LOG: &str = "in/app.log";

/// Names the released binary. Each test then has it write the state afresh, and upgrades that in place.
const RELEASE: &str = "TAILRACE_RELEASE";
/// What the release's `tailrace channel inspect` said of the state.
const REPORT: &str = "inspect.json";
/// Holds the port that the state was last used with.
const PORT: &str = "port";
/// The start of 2025. Input is dated from here, so that it lies in the past on any machine.
const FIRST_WRITE: Duration = Duration::from_secs(1_735_689_600);

/// The numbered lines that most fixtures carry, each ending in a newline. They are short, to keep fixtures small.
pub fn lines(numbers: Range<u64>) -> String {
    numbers.map(|seq| format!("{{\"seq\":{seq}}}\n")).collect()
}

/// Text as UTF-16, little-endian.
pub fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

/// An [`Agent`] on one fixture. Its folder is removed on drop.
pub struct Fixture {
    agent: Agent,
    /// The committed copy.
    archive: PathBuf,
    is_restored: bool,
    /// How often [`Self::feed`] was called.
    writes: u32,
    /// Makes other tests of this fixture, in any checkout, wait for its folder.
    _turn: File,
}

impl Fixture {
    /// Restores a fixture, and requires today's binary to report of it what the release did.
    ///
    /// `history` is how the release came to write it. It runs only if `TAILRACE_RELEASE` is set, and what it
    /// leaves becomes the fixture if that has only a `flume.conf` so far.
    pub fn open(name: &str, history: impl FnOnce(&mut Self) -> Result<()>) -> Result<Self> {
        let Some(release) = std::env::var_os(RELEASE) else { return Self::restore(name) };
        let mut fixture = Self::empty(name)?;
        let today = fixture.agent.swap_binary(release.into());
        let logs = fixture.mkdir("logs")?;
        history(&mut fixture)?;
        fixture.write(REPORT, serde_json::to_string_pretty(&fixture.inspect()?)? + "\n")?;
        fs::remove_dir_all(logs)?;
        if !archive::exists(&fixture.archive) {
            archive::save(fixture.root(), &fixture.archive)?;
        }
        fixture.agent.swap_binary(today);
        fixture.compare_reports().map(|()| fixture)
    }

    /// [`Self::open`], for a further test of a fixture whose history is told elsewhere.
    pub fn restore(name: &str) -> Result<Self> {
        let mut fixture = Self::empty(name)?;
        archive::restore(&fixture.archive, &fixture)?;
        fixture.is_restored = true;
        if let Ok(port) = fixture.read(PORT) {
            fixture.agent.set_env("PORT", port);
        }
        fixture.compare_reports().map(|()| fixture)
    }

    fn empty(name: &str) -> Result<Self> {
        let root = PathBuf::from(format!("/tmp/tailrace-v1-{name}"));
        let lock = root.with_extension("lock");
        // Another user's file can be opened for reading, which is enough to lock it.
        let turn = File::open(&lock).or_else(|_| File::create(&lock))?;
        turn.lock()?;
        let archive = workspace_root().join("crates/tailrace/tests/fixtures/v1").join(name);
        let config = fs::read(archive.join("flume.conf")).with_context(|| format!("no fixture {name}"))?;
        let agent = Agent::in_folder(Scratch::kept(&root)?, crate::agent::built_binary()?, config)?;
        Ok(Self { agent, archive, is_restored: false, writes: 0, _turn: turn })
    }

    fn compare_reports(&self) -> Result<()> {
        let (mut then, now) = (serde_json::from_str::<Value>(&self.read(REPORT)?)?, self.inspect()?);
        // What the release held in memory died with it. It listed those events as undelivered until its next start.
        if self.read("flume.conf")?.contains("ch.type = memory") && then["ch"]["stored"] == true {
            then["ch"]["lost"] = std::mem::replace(&mut then["ch"]["undelivered"], 0.into());
        }
        ensure!(contains(&now, &then), "the release reported\n{then}\nand this build reports\n{now}");
        self.tool("channel verify").map(drop)
    }

    /// Whether it came from the committed copy, so that its server has yet to get what the release left there.
    pub fn is_restored(&self) -> bool {
        self.is_restored
    }

    /// Runs a command such as `dead-letters list` on the configuration, and returns the objects that it prints.
    pub fn tool(&self, words: &str) -> Result<Vec<Value>> {
        let printed = self.output(&format!("{words} --format json"))?;
        Ok(serde_json::Deserializer::from_str(&printed).into_iter().collect::<Result<_, _>>()?)
    }

    /// What `tailrace channel inspect` says of each channel, by its name.
    pub fn inspect(&self) -> Result<Value> {
        let name = |channel: &Value| channel["channel"].as_str().unwrap_or_default().to_owned();
        Ok(self.tool("channel inspect")?.into_iter().map(|channel| (name(&channel), channel)).collect())
    }

    /// How many events the open intent of the sink holds.
    pub fn unsettled(&self, channel: &str, sink: &str) -> Result<u64> {
        let events = self.inspect()?[channel]["sinks"][sink]["unsettled"]["events"].as_u64();
        events.with_context(|| format!("sink {sink} has no open intent"))
    }

    /// How many events of the channel the ledger counts as delivered, whether or not the agent runs.
    pub fn delivered(&self, channel: &str) -> Result<u64> {
        let status = self.status()?;
        let delivered = status["channels"][channel]["delivered"].as_u64();
        delivered.with_context(|| format!("no count for channel {channel} in {status:?}"))
    }

    /// Waits until [`Self::delivered`] reaches `events`, and gives the agent back.
    pub fn await_delivery(&self, mut running: Process, channel: &str, events: u64) -> Result<Process> {
        // While an agent starts, `status` could take the channel's lock from it.
        running.wait_for_log("started")?;
        running.wait_for("the delivery", || self.delivered(channel).is_ok_and(|count| count >= events))?;
        Ok(running)
    }

    /// Runs until idle, and requires that nothing is left over or counted as lost. A second run shows that
    /// this build can read what it has made of the release's state.
    pub fn carry_on(&self) -> Result<()> {
        for _ in 0..2 {
            let log = self.run_until_idle()?;
            ensure!(!log.contains(" ERROR "), "{log}");
        }
        self.require_drained()
    }

    /// Requires that every channel has delivered all its events, and that nothing is counted as lost or repeated.
    pub fn require_drained(&self) -> Result<()> {
        for channel in self.tool("channel inspect")? {
            ensure!(channel["undelivered"] == 0 && channel["lost"] == 0, "not drained: {channel}");
            let components = ["sources", "sinks"].into_iter().filter_map(|kind| channel[kind].as_object());
            for (name, component) in components.flatten() {
                let mut counts = component["counts"].as_object().into_iter().flatten();
                let is_harm = |count: &str| count.starts_with("lost") || count.starts_with("possible_");
                ensure!(!counts.any(|(count, _)| is_harm(count)), "{name} counts harm: {component}");
                ensure!(component["unsettled"].is_null(), "{name} has an open intent: {component}");
            }
        }
        Ok(())
    }

    /// Sets `${env:PORT}`. A stored intent names its destination, which here moves to that port.
    pub fn use_port(&mut self, port: u16) -> Result<()> {
        if let Ok(former) = self.read(PORT) {
            self.replace(format!("127.0.0.1:{former}").as_bytes(), format!("127.0.0.1:{port}").as_bytes())?;
        }
        self.agent.set_env("PORT", port.to_string());
        self.write(PORT, port.to_string()).map(drop)
    }

    /// [`Self::use_port`], with the port of an address or URL on 127.0.0.1.
    pub fn use_server(&mut self, address: &str) -> Result<()> {
        let (_, rest) = address.split_once("127.0.0.1:").context("the server is not on loopback")?;
        self.use_port(rest.split('/').next().unwrap_or(rest).parse()?)
    }

    /// Replaces a value that the release's server chose, such as a topic's id, with today's in every segment.
    pub fn replace(&self, former: &[u8], present: &[u8]) -> Result<()> {
        self.segments().iter().try_for_each(|path| segment::replace(path, former, present))
    }

    /// Appends to an input file, and dates it a minute after the one before.
    pub fn feed(&mut self, name: &str, bytes: impl AsRef<[u8]>) -> Result<()> {
        self.append(name, bytes)?;
        self.writes += 1;
        let time = SystemTime::UNIX_EPOCH + FIRST_WRITE + self.writes * Duration::from_secs(60);
        Ok(File::open(self.path(name))?.set_modified(time)?)
    }

    /// Runs a line of shell in the agent's folder and environment.
    pub fn shell(&self, line: &str) -> Result<()> {
        let mut shell = Command::new("sh");
        self.prepare(shell.args(["-ec", line]));
        run(&mut shell).map(drop)
    }

    /// Does `work` under a configuration with `changes`, as for [`amend`].
    pub fn with_changes<T>(&self, changes: &str, work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let config = self.read("flume.conf")?;
        self.configure(amend(&config, changes))?;
        let outcome = work(self);
        self.configure(config).and(outcome)
    }

    /// Starts the agent, and kills it after a sink has written an intent and before it commits.
    pub fn kill_in_commit(&self) -> Result<()> {
        // A commit waits for the sync of its intent, so a slow sync leaves the time to kill.
        let mut running = self.start_with_fault("fdatasync", "delay_enter=1s")?;
        running
            .wait_for("an intent", || self.segments().iter().any(|path| segment::has_open_intent(path)))?;
        running.kill().map(drop)
    }

    /// Starts the agent under `strace`, which injects a fault into one system call.
    pub fn start_with_fault(&self, call: &str, fault: &str) -> Result<Process> {
        let (agent, mut strace) = (self.command(["agent", "-f", "flume.conf"]), Command::new("strace"));
        // With -D the process that we hold is the agent.
        strace.args(format!("-D -f -qq -o /dev/null -e trace={call} -e inject={call}:{fault}").split(' '));
        self.prepare(strace.arg(agent.get_program()).args(agent.get_args()));
        Process::spawn(&mut strace, &self.path("logs"), "agent")
    }

    fn segments(&self) -> Vec<PathBuf> {
        self.files("").into_iter().filter(|path| segment::number(path).is_some()).collect()
    }

    /// The lines of the files in a folder, sorted by [`sorted`]. It is an error if one is still in use.
    pub fn published(&self, folder: impl AsRef<Path>) -> Result<Vec<String>> {
        let open =
            self.files(&folder).into_iter().find(|file| file.extension().is_some_and(|end| end == "tmp"));
        ensure!(open.is_none(), "{open:?} was never published");
        Ok(sorted(&self.lines(folder).join("\n")))
    }
}

/// The lines of a text, shortest first, which puts those of [`lines`] in the order of their numbers.
pub fn sorted(text: &str) -> Vec<String> {
    let mut lines: Vec<String> = text.split_terminator('\n').map(str::to_owned).collect();
    lines.sort_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
    lines
}

/// Whether `whole` says all that `part` does. A later build may add fields.
fn contains(whole: &Value, part: &Value) -> bool {
    match (whole, part) {
        (Value::Object(_), Value::Object(fields)) => {
            fields.iter().all(|(name, field)| contains(&whole[name], field))
        }
        (Value::Array(all), Value::Array(items)) => {
            all.len() == items.len() && all.iter().zip(items).all(|(whole, part)| contains(whole, part))
        }
        _ => whole == part,
    }
}

impl Deref for Fixture {
    type Target = Agent;

    fn deref(&self) -> &Agent {
        &self.agent
    }
}

impl Drop for Fixture {
    fn drop(&mut self) {
        if !keeps_folders() {
            let _ = fs::remove_dir_all(self.root());
        }
    }
}
