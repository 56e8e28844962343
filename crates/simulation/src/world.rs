//! One run: lives that end in a crash, a last calm one, and the verdict.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tailrace_core::plan::{AgentPlan, Durability, Selector};
use tailrace_core::testing::SimHost;
use tailrace_core::{Error, Result, Tally};
use tailrace_disk::{Fault, SimDisk};
use tailrace_runtime::{Mode, Port, SinkDriver, SourceDriver, Step, dead_letters};

use crate::remote::Remote;
use crate::sources::{self, Offered};
use crate::topology::Topology;

/// What a seed led to.
pub struct Run {
    /// Which promise was broken, if any.
    pub verdict: Result<(), String>,
    /// The topology, then everything that the disk and the remote destination saw.
    pub trace: Vec<String>,
    /// The places in the code that asked for a sync.
    pub sync_sites: BTreeSet<String>,
}

/// Runs one seed, perhaps with the sync at one of [`Run::sync_sites`] doing nothing.
pub fn run(seed: u64, skipped_sync: Option<&str>) -> Run {
    let mut rng = fastrand::Rng::with_seed(seed);
    let (disk, host, topology) =
        (SimDisk::new(rng.u64(..)), SimHost::new(rng.u64(..)), Topology::draw(&mut rng));
    skipped_sync.iter().for_each(|site| disk.skip_sync_at(site));
    let notes = vec![format!("{topology:?}")];
    let (offered, remote, published) = Default::default();
    let mut world = World { rng, disk, host, topology, offered, remote, published, notes };
    let verdict = world.live().map_err(|error| error.to_string()).and_then(|()| world.judge());
    let trace = [world.notes, world.disk.trace(), world.remote.lock().notes.clone()].concat();
    Run { verdict, trace, sync_sites: world.disk.sync_sites() }
}

struct World {
    rng: fastrand::Rng,
    disk: SimDisk,
    host: Arc<SimHost>,
    topology: Topology,
    offered: Arc<Mutex<Offered>>,
    remote: Arc<Mutex<Remote>>,
    /// Every finished file that a reader could have seen at some time.
    published: BTreeSet<Vec<u8>>,
    notes: Vec<String>,
}

/// One life of the agent.
struct Process {
    ports: BTreeMap<String, Arc<Port>>,
    sources: Vec<SourceDriver>,
    sinks: Vec<SinkDriver>,
}

impl World {
    fn live(&mut self) -> Result<()> {
        for _ in 0..self.rng.u64(2..4 + 400 / self.topology.horizon) {
            let has_new_dir = self.rng.u8(..3) == 0
                && self.topology.a.dirs.len() < 5
                && !self.disk.files("/out").is_empty();
            if has_new_dir {
                self.topology.add_data_dir();
            }
            self.troubled_life()?;
            if has_new_dir {
                self.life_without_newest_dir()?;
            }
        }
        self.calm_life()?;
        self.disk.power_cut();
        Ok(())
    }

    fn troubled_life(&mut self) -> Result<()> {
        // Segments then go to other folders than they would have in the last life.
        if self.rng.bool() {
            self.topology.a.dirs[1..].reverse();
        }
        let fault = if self.rng.u8(..4) == 0 { Fault::Error } else { Fault::Halt };
        let fault = Some((self.rng.u64(..self.topology.horizon), fault));
        let strikes_at_start = self.rng.u8(..5) == 0;
        self.disk.plan_fault(fault.filter(|_| strikes_at_start));
        // In some lives only the sources get to run, so nothing else happens to sync the log.
        let actions = if self.rng.u8(..5) == 0 { 30 } else { 100 };
        let outcome = self.start().and_then(|mut process| {
            if !strikes_at_start {
                self.disk.plan_fault(fault);
            }
            for _ in 0..self.rng.usize(..4 * actions) {
                if !self.disk.is_halted() {
                    self.step(&mut process, actions)?;
                }
            }
            Ok(())
        });
        self.look_at_output();
        if self.rng.u8(..3) == 0 {
            self.disk.kill()
        } else {
            self.disk.power_cut()
        }
        outcome.or_else(|error| if error.is_retryable() { Ok(()) } else { Err(error) })
    }

    /// A start with a folder that is not mounted must be refused, unless that does no harm.
    fn life_without_newest_dir(&mut self) -> Result<()> {
        let unmounted = self.topology.a.dirs.remove(0);
        let outcome = self.troubled_life();
        self.topology.a.dirs.insert(0, unmounted);
        outcome.or_else(|error| if error.to_string().contains("mount it") { Ok(()) } else { Err(error) })
    }

    fn step(&mut self, process: &mut Process, actions: usize) -> Result<()> {
        let pick = self.rng.usize(..60);
        match self.rng.usize(..actions) {
            0..30 => _ = process.sources[usize::from(pick >= 20)].step(Mode::Run, Duration::ZERO)?,
            30..60 => {
                let sink = pick % process.sinks.len();
                process.sinks[sink].step(Mode::Run, Duration::ZERO)?;
            }
            60..75 => {
                _ = process.ports.values().cycle().nth(pick).map(|port| port.channel.maintain(Duration::ZERO))
            }
            75..85 => self.host.advance(Duration::from_millis(self.rng.u64(..600))),
            85..96 => self.add_input(),
            96 => self.remote.lock().land_late_commit(),
            97 => self.look_at_output(),
            98 if pick < 15 => {
                let used: usize = self.disk.files("/").values().map(Vec::len).sum();
                self.notes.push("disk full".into());
                self.disk.set_capacity(used as u64 + self.rng.u64(..8000));
            }
            _ => self.disk.set_capacity(u64::MAX),
        }
        Ok(())
    }

    fn add_input(&mut self) {
        let mut offered = self.offered.lock();
        offered.requests += usize::from(self.rng.u8(..3) == 0);
        let newest = offered.files.len();
        let file =
            offered.files.entry(format!("f{}", newest.saturating_sub(self.rng.usize(..4)))).or_default();
        if !file.has_ended {
            file.lines += self.rng.u64(..15);
            file.has_ended = self.rng.u8(..4) == 0;
        }
    }

    /// Runs without faults until everything is delivered, and stops cleanly.
    fn calm_life(&mut self) -> Result<()> {
        self.disk.plan_fault(None);
        self.disk.set_capacity(u64::MAX);
        (self.offered.lock().is_calm, self.remote.lock().is_calm) = (true, true);
        self.offered.lock().files.values_mut().for_each(|file| file.has_ended = true);
        let Process { ports, mut sources, mut sinks } = self.start()?;
        for round in 0.. {
            let is_read = self.offered.lock().files.values().all(|file| file.is_destroyed);
            let mode = if is_read { Mode::Drain } else { Mode::Run };
            let mut steps = Vec::new();
            for source in &mut sources {
                steps.push(source.step(mode, Duration::ZERO)?);
            }
            for sink in &mut sinks {
                steps.push(sink.step(mode, Duration::ZERO)?);
            }
            ports.values().try_for_each(|port| port.channel.maintain(Duration::ZERO))?;
            self.host.advance(Duration::from_millis(500));
            if steps.iter().all(|step| *step == Step::Done) {
                break;
            } else if round > 5000 {
                return Err(Error::fatal(format!("no progress after the faults stopped: {steps:?}")));
            }
        }
        sources.into_iter().for_each(SourceDriver::close);
        for port in ports.values() {
            port.channel.close()?;
            let status = port.channel.status();
            if status.queued + status.taken > 0 || status.counts.get("lost").is_some_and(|lost| *lost > 0) {
                return Err(Error::fatal(format!("channel {} ends with {status:?}", port.name)));
            }
        }
        Ok(())
    }

    fn plan(&self) -> AgentPlan {
        self.topology.plan(&self.disk, &self.offered, &self.remote)
    }

    fn start(&self) -> Result<Process> {
        let (plan, host) = (self.plan(), || self.host.clone());
        let mut process = Process { ports: BTreeMap::new(), sources: Vec::new(), sinks: Vec::new() };
        for (name, node) in &plan.channels {
            process.ports.insert(name.clone(), Port::open(name, node, host())?);
        }
        for (name, node) in &plan.sources {
            let ports = process.ports.values().cloned().collect();
            process.sources.push(SourceDriver::new(name, node, ports, false, host(), Tally::default())?);
        }
        for (name, node) in plan.sinks {
            let port = process.ports[&node.channel].clone();
            process.sinks.push(SinkDriver::new(&name, node.plan, port, None, host(), Tally::default()));
        }
        Ok(process)
    }

    fn output(&self) -> (BTreeMap<PathBuf, Vec<u8>>, BTreeMap<PathBuf, Vec<u8>>) {
        self.disk
            .files("/out")
            .into_iter()
            .partition(|(path, _)| path.extension().is_none_or(|end| end != "tmp"))
    }

    fn look_at_output(&mut self) {
        self.published.extend(self.output().0.into_values());
    }

    fn judge(&self) -> Result<(), String> {
        let (finished, unfinished) = self.output();
        if let Some(path) = unfinished.keys().next() {
            return Err(format!("{} was left in use", path.display()));
        }
        if let Some(gone) = self.published.iter().find(|seen| !finished.values().any(|file| file == *seen)) {
            return Err(format!("a published file was taken back: {:?}", String::from_utf8_lossy(gone)));
        }
        let files = finished.into_values().flatten().collect::<Vec<_>>();
        let in_a = count(String::from_utf8_lossy(&files).lines().map(str::to_owned));
        let mut rows = self.remote.lock().rows.clone();
        if let Some(node) = self.plan().channels.get("b") {
            for letters in
                dead_letters::list("b", node, self.host.clone()).map_err(|error| error.to_string())?
            {
                let batch = letters.map_err(|error| error.to_string())?.batch;
                rows.extend(batch.iter().map(|event| String::from_utf8_lossy(event.body()).into_owned()));
            }
        }
        let in_b = count(rows.into_iter());

        let offered = self.offered.lock();
        let lines =
            offered.files.iter().flat_map(|(name, file)| (0..file.lines).map(|n| sources::line(name, n)));
        let all: BTreeSet<_> = lines.chain(offered.sent.iter().cloned()).collect();
        if let Some(stranger) = in_a.keys().chain(in_b.keys()).find(|body| !all.contains(*body)) {
            return Err(format!("{stranger:?} was delivered and never sent"));
        }
        all.iter().try_for_each(|body| {
            let copies = [&in_a, &in_b].map(|delivered| delivered.get(body).copied().unwrap_or(0));
            let is_right = self.is_right(body, copies, &offered);
            is_right
                .then_some(())
                .ok_or_else(|| format!("{body} was delivered {copies:?} times from channels a and b"))
        })
    }

    /// Whether an event may have been delivered this often from each channel.
    fn is_right(&self, body: &str, copies: [usize; 2], offered: &Offered) -> bool {
        let durabilities =
            [Some(&self.topology.a), self.topology.b.as_ref()].map(|config| Some(config?.durability));
        let allowed = durabilities.map(|durability| match (durability, offered.sent.contains(body)) {
            (None, _) => 0..=0,
            (Some(Durability::SyncBeforeAck), true) if offered.acknowledged.contains(body) => 1..=1,
            (Some(_), true) => 0..=1,
            (Some(Durability::Memory), false) => 1..=usize::MAX,
            (Some(_), false) => 1..=1,
        });
        let fits = |routed: [bool; 2]| {
            (0..2).all(|at| if routed[at] { allowed[at].contains(&copies[at]) } else { copies[at] == 0 })
        };
        match (&self.topology.selector, sources::kind(body)) {
            (Selector::LoadBalancing, _) => fits([true, false]) || fits([false, true]),
            (Selector::Multiplexing { .. }, "low") => fits([true, false]),
            (Selector::Multiplexing { .. }, "nine") => fits([false, true]),
            _ => fits([true, true]),
        }
    }
}

fn count(bodies: impl Iterator<Item = String>) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    bodies.for_each(|body| *counts.entry(body).or_default() += 1);
    counts
}
