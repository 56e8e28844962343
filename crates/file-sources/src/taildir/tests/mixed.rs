//! A seeded mix of writes, every kind of rotation, and crashes, compared with what was written.
//!
//! The source may run or crash between any two steps of a rotation. A crash may cut a put in the middle,
//! and may drop puts that were not synced. `TAILDIR_SEEDS=0..5000` runs other seeds.

use std::collections::BTreeSet;
use std::os::unix::fs::FileExt;

use fastrand::Rng;

use super::*;
use crate::taildir::state::State;
use tailrace_core::stored::Stored as _;

const LOGS: [&str; 3] = ["a.log", "b.log", "linked.log"];

struct World {
    rig: Rig,
    rng: Rng,
    logs: Vec<Log>,
    written: BTreeSet<String>,
    /// The channel as of its last sync: its record and how many events it had.
    synced: (Option<SourceRecord>, usize),
    has_banner: bool,
    trace: Vec<String>,
    /// What the trace last said about each stream.
    traced: BTreeMap<String, String>,
}

/// A program that writes a log.
struct Log {
    /// The file that it means to write.
    name: String,
    file: File,
    /// Where it writes next, if it does not use append mode.
    offset: Option<u64>,
    generation: u32,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut rig = Rig::new([r".*\.log", r".*\.log.*"][rng.usize(..2)]);
        rig.is_syncing = false;
        if rng.bool() {
            rig = rig.with("maxOpenFiles", "1");
        }
        let names = [LOGS[0], LOGS[1], "../targets/day0"];
        let log = |name: &str| Log { name: name.into(), file: rig.writer(name), offset: None, generation: 0 };
        let logs = names.map(log).into();
        rig.link(names[2], LOGS[2]);
        rig.drain();
        let synced = (rig.record.clone(), 0);
        Self {
            has_banner: rng.u8(..4) == 0,
            rig,
            rng,
            logs,
            written: BTreeSet::new(),
            synced,
            trace: Vec::new(),
            traced: BTreeMap::new(),
        }
    }

    fn sync(&mut self) {
        self.rig.sync();
        self.synced = (self.rig.record.clone(), self.rig.events.len());
    }

    /// Gives the source a chance to run, to fall behind or to crash.
    fn meanwhile(&mut self, after: &str) {
        let choice = self.rng.u8(..16);

        match choice {
            0..=2 => self.rig.drain(),
            3..=5 => (0..self.rng.u8(1..4)).for_each(|_| _ = self.rig.step()),
            6 => self.rig.crash(),
            7 => {
                if let Some(put) = self.rig.poll() {
                    let cut = self.rng.usize(..=put.batch.len());
                    self.rig.store(put, Some(cut));
                }
                self.rig.crash();
            }
            8 => {
                self.rig.crash();
                self.rig.record.clone_from(&self.synced.0);
                self.rig.events.truncate(self.synced.1);
            }
            9 => self.sync(),
            10 => self.rig.host.advance(Duration::from_millis(self.rng.u64(..400))),
            _ => {}
        }
        self.trace.push(format!("{after}; choice {choice}"));
        self.trace_cursors();
    }

    fn trace_cursors(&mut self) {
        for (name, stream) in self.rig.record.iter().flat_map(|record| &record.streams) {
            if name == Start::STREAM {
                continue;
            }
            let State { role, path, stat, length, head, witness, .. } =
                State::from_bytes(&stream.cursor.state).unwrap();
            let (file, position, inode) = (path.file_name().unwrap(), stream.cursor.position, stat.id.inode);
            let marks = (head.whole.end(), witness.end(), stream.mark);
            let line = format!("    {name} {file:?} #{inode} {role:x?} at {position} of {length}, {marks:?}");
            if self.traced.insert(name.clone(), line.clone()).as_ref() != Some(&line) {
                self.trace.push(line);
            }
        }
    }

    fn emit(&mut self, log: usize, text: &[u8]) {
        let Log { file, offset, .. } = &mut self.logs[log];
        match offset {
            Some(offset) => {
                file.write_all_at(text, *offset).unwrap();
                *offset += text.len() as u64;
            }
            None => file.write_all(text).unwrap(),
        }
    }

    fn write(&mut self, log: usize) {
        let mut text = String::new();
        for _ in 0..[1, 3, 40][self.rng.usize(..3)] {
            let line = format!("{:06} {}", self.written.len(), "x".repeat(self.rng.usize(..90)));
            text += &format!("{line}\n");
            self.written.insert(line);
        }
        let (first, second) = text.as_bytes().split_at(self.rng.usize(..text.len()));
        for part in [first, second] {
            self.emit(log, part);
            self.meanwhile(&format!(
                "write {} bytes to log {log}, below line {}",
                part.len(),
                self.written.len()
            ));
        }
    }

    fn reopen(&mut self, log: usize) {
        let name = self.logs[log].name.clone();
        let (appending, size) = (self.rig.writer(&name), fs::metadata(self.rig.path(&name)).unwrap().len());
        (self.logs[log].file, self.logs[log].offset) = match self.rng.u8(..4) {
            0 => (File::options().write(true).open(self.rig.path(&name)).unwrap(), Some(size)),
            _ => (appending, None),
        };
        self.meanwhile(&format!("open {name}"));
        if self.has_banner && size == 0 {
            self.emit(log, format!("{}\n", "=".repeat(1200)).as_bytes());
        }
    }

    /// The source has read and stored everything, so what follows may destroy files.
    fn catch_up(&mut self) {
        self.rig.pass(3);
        self.sync();
        self.trace.push("catch up".into());
        self.trace_cursors();
    }

    fn rotate(&mut self, log: usize) {
        self.logs[log].generation += 1;
        let (name, generation) = (self.logs[log].name.clone(), self.logs[log].generation);
        let rotated = format!("{name}.{generation}");
        let kind = self.rng.u8(..9);
        self.trace.push(format!("rotation {kind} of {name}"));
        match kind {
            0..=2 => {
                self.rig.rename(&name, &rotated);
                self.meanwhile("rename");
                if self.rng.bool() {
                    self.write(log);
                }
                self.reopen(log);
            }
            3..=5 => {
                let bytes = fs::read(self.rig.path(&name)).unwrap();
                self.in_two_steps(&rotated, &bytes);
                self.rig.truncate(&name);
                self.meanwhile("truncate");
                if self.rng.bool() {
                    self.reopen(log);
                }
            }
            6 => {
                self.catch_up();
                if self.rng.bool() {
                    self.rig.truncate(&name);
                } else {
                    self.rig.remove(&name);
                }
                self.meanwhile("destroy");
                return self.reopen(log);
            }
            7 if log == 2 => {
                self.catch_up();
                self.write(log);
                self.logs[log].name = format!("../targets/day{generation}");
                self.reopen(log);
                self.rig.link(&self.logs[log].name, LOGS[2]);
                return self.catch_up();
            }
            _ => {
                self.rig.copy(&name, "../restored");
                self.rig.rename("../restored", &name);
                self.meanwhile("restore");
                return self.reopen(log);
            }
        }
        if self.rng.bool() {
            self.in_two_steps(&format!("{rotated}.gz"), &self.rig.deflated(&rotated));
            self.rig.remove(&rotated);
            self.meanwhile("remove the compressed file");
        }
    }

    fn in_two_steps(&mut self, name: &str, bytes: &[u8]) {
        let (first, second) = bytes.split_at(self.rng.usize(..=bytes.len()));
        for part in [first, second] {
            self.rig.append(name, part);
            self.meanwhile(&format!("add {} bytes to {name}", part.len()));
        }
    }
}

fn check(seed: u64) -> Result<(), String> {
    let mut world = World::new(seed);
    world.trace.push(format!("{:?}, banner: {}", world.rig.keys, world.has_banner));
    for _ in 0..40 {
        let log = world.rng.usize(..LOGS.len());
        world.write(log);
        if world.rng.u8(..3) == 0 {
            world.rotate(log);
        }
    }
    world.rig.settle();
    world.trace_cursors();
    // A banner on its own cannot be told from the one before it, so only the lines are compared.
    let (mut missing, mut wrong) = (world.written, Vec::new());
    for line in world.rig.lines().into_iter().filter(|line| *line != "=".repeat(1200)) {
        if !missing.remove(&line) {
            wrong.push(line);
        }
    }
    if missing.is_empty() && wrong.is_empty() {
        return Ok(());
    }
    let (lost, repeated) = ((missing.len(), missing.first()), (wrong.len(), wrong.first()));
    Err(format!("seed {seed}: lost {lost:?}, repeated or damaged {repeated:?}\n{}", world.trace.join("\n")))
}

#[test]
fn every_line_arrives_once() {
    let seeds = std::env::var("TAILDIR_SEEDS").unwrap_or("0..60".into());
    let (first, end) = seeds.split_once("..").unwrap();
    let failures: Vec<_> =
        (first.parse().unwrap()..end.parse().unwrap()).filter_map(|seed| check(seed).err()).collect();
    let headlines: Vec<_> = failures.iter().filter_map(|failure| failure.lines().next()).collect();
    assert!(failures.is_empty(), "{}\n\n{}", failures[0], headlines.join("\n"));
}
