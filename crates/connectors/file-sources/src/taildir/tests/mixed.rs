//! A seeded mix of writes, every kind of rotation, and crashes, compared with what was written.
//!
//! The source may run or crash between any two steps of a rotation. A crash may cut a put in the middle,
//! and may drop puts that were not synced. At times the sink stalls: the source is then not polled, and rotated
//! files are deleted at once. `TAILDIR_SEEDS=0..5000` runs other seeds.

use std::collections::BTreeSet;
use std::os::unix::fs::FileExt;

use fastrand::Rng;

use super::*;
use crate::taildir::state::State;
use tailrace_core::stored::Stored as _;

const LOGS: [&str; 3] = ["a.log", "b.log", "linked.log"];
const PATTERNS: [&str; 3] = [r".*\.log", r".*\.log.*", r"**/.*\.log.*"];
/// Names for rotations, counted from the log's folder. `LOG` is its name, `STEM` that without `.log`, `N` a number.
const COMMON_NAMES: [&str; 5] = ["LOG.N", "LOG.N", "old/LOG.N", "2026/N/LOG.N", "../archive/LOG-N"];
/// Names that the source can only know for those of unseen rotations once it has seen one.
const ODD_NAMES: [&str; 3] = ["STEM-N.log", "old/N_STEM.txt", "N/LOG"];
/// A log that is written elsewhere, and copied to the folder as rsync does.
const MIRRORED: &str = "m.log";

struct World {
    rig: Rig,
    rng: Rng,
    logs: Vec<Log>,
    written: BTreeSet<String>,
    /// The channel as of its last sync: its record and how many events it had.
    synced: (Option<SourceRecord>, usize),
    has_banner: bool,
    is_container: bool,
    is_stalled: bool,
    /// The mirrored log's generations, newest first, with the time of each one's last write.
    mirrored: Vec<(Vec<u8>, SystemTime)>,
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
    naming: &'static str,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut rig = Rig::new(PATTERNS[rng.usize(..PATTERNS.len())]).with("olddir", "../archive");
        rig.is_syncing = false;
        if rng.bool() {
            rig = rig.with("maxOpenFiles", "1");
        }
        let (has_banner, is_container) =
            [(true, false), (false, true), (false, false), (false, false)][rng.usize(..4)];
        if is_container {
            rig = rig.with("containerFormat", "cri");
        }
        fs::create_dir(rig.path("../archive")).unwrap();
        let names = [LOGS[0], LOGS[1], "../targets/day0"];
        let log = |name: &str| {
            let is_odd = name.ends_with(".log") && rng.u8(..3) == 0;
            let naming = rng.choice(if is_odd { &ODD_NAMES[..] } else { &COMMON_NAMES[..] }).unwrap();
            Log { name: name.into(), file: rig.writer(name), offset: None, generation: 0, naming }
        };
        let logs = names.map(log).into();
        rig.link(names[2], LOGS[2]);
        rig.drain();
        let synced = (rig.record.clone(), 0);
        Self {
            has_banner,
            is_container,
            is_stalled: false,
            mirrored: Vec::new(),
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
        if self.is_stalled {
            self.trace.push(format!("{after}; stalled"));
            return self.rig.watch();
        }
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
            let State { role, path, stat, length, head, lookahead, .. } =
                State::from_bytes(&stream.cursor.state).unwrap();
            let (file, position, inode) =
                (path.strip_prefix(&self.rig.dir).unwrap(), stream.cursor.position, stat.id.inode);
            let marks = (head.whole.end(), lookahead.end(), stream.mark);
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

    fn line(&mut self) -> String {
        let line = format!("{:06} {}", self.written.len(), "x".repeat(self.rng.usize(..90)));
        self.written.insert(line.clone());
        line
    }

    fn text(&mut self) -> String {
        let wrapper = if self.is_container { "t stdout F " } else { "" };
        (0..[1, 3, 40][self.rng.usize(..3)]).map(|_| format!("{wrapper}{}\n", self.line())).collect()
    }

    /// A line in two pieces, for a rotation to come between.
    fn halves(&mut self) -> [String; 2] {
        let line = self.line();
        let (first, second) = line.split_at(self.rng.usize(6..=line.len()));
        match self.is_container {
            true => [format!("t stdout P {first}\n"), format!("t stdout F {second}\n")],
            false => [first.to_owned(), format!("{second}\n")],
        }
    }

    fn write(&mut self, log: usize) {
        let text = self.text();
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

    /// The name for the log's next rotation.
    fn next_name(&mut self, log: usize) -> String {
        let Log { name, generation, naming, .. } = &mut self.logs[log];
        *generation += 1;
        let (folder, name) = name.split_at(name.rfind('/').map_or(0, |slash| slash + 1));
        let rotated =
            naming.replace('N', &generation.to_string()).replace("STEM", name.trim_end_matches(".log"));
        folder.to_owned() + &rotated.replace("LOG", name)
    }

    fn copytruncate(&mut self, name: &str, copy: &str) {
        self.in_two_steps(copy, &self.rig.read(name));
        self.rig.truncate(name);
        self.meanwhile("truncate");
    }

    fn rotate(&mut self, log: usize) {
        let (name, mut rotated) = (self.logs[log].name.clone(), self.next_name(log));
        // Some kinds need the source to have caught up.
        let kind = self.rng.u8(..if self.is_stalled { 8 } else { 11 });
        self.trace.push(format!("rotation {kind} of {name}"));
        match kind {
            0 | 1 if self.is_container => {
                let [first, second] = self.halves();
                self.emit(log, first.as_bytes());
                self.meanwhile("write a first part");
                self.rig.rename(&name, &rotated);
                self.meanwhile("rename");
                self.reopen(log);
                self.emit(log, second.as_bytes());
            }
            0..=2 => {
                self.rig.rename(&name, &rotated);
                self.meanwhile("rename");
                if self.rng.bool() {
                    self.write(log);
                }
                self.reopen(log);
            }
            3..=5 => {
                self.copytruncate(&name, &rotated);
                if self.rng.bool() {
                    self.reopen(log);
                }
            }
            6 => {
                self.rig.copy(&name, "../restored");
                self.rig.rename("../restored", &name);
                self.meanwhile("restore");
                return self.reopen(log);
            }
            7 => return self.update_mirror(),
            8 => {
                self.catch_up();
                if self.rng.bool() {
                    self.rig.truncate(&name);
                } else {
                    self.rig.remove(&name);
                }
                self.meanwhile("destroy");
                return self.reopen(log);
            }
            9 if log == 2 => {
                self.catch_up();
                self.write(log);
                self.logs[log].name = format!("../targets/day{}", self.logs[log].generation);
                self.reopen(log);
                self.rig.link(&self.logs[log].name, LOGS[2]);
                return self.catch_up();
            }
            _ => {
                self.catch_up();
                let [first, second] = self.halves();
                self.emit(log, first.as_bytes());
                self.copytruncate(&name, &rotated);
                self.emit(log, second.as_bytes());
                self.meanwhile("finish the line");
                self.catch_up();
            }
        }
        if self.rng.bool() {
            let suffix = self.rng.choice(READABLE).unwrap();
            let plain = rotated.clone();
            rotated = format!("{plain}.{suffix}");
            self.in_two_steps(&rotated, &pack(suffix, &self.rig.read(&plain)));
            self.rig.remove(&plain);
            self.meanwhile("remove the compressed file");
        }
        if self.is_stalled {
            self.rig.remove(&rotated);
            self.meanwhile("remove the rotation");
        }
    }

    /// Writes to the mirrored log, may rotate it, and brings the mirror up to date file by file.
    fn update_mirror(&mut self) {
        for is_rotated in [self.mirrored.is_empty(), self.rng.bool()] {
            if is_rotated {
                self.mirrored.insert(0, (Vec::new(), SystemTime::now()));
            }
            let text = self.text();
            self.mirrored[0].0.extend(text.bytes());
            self.mirrored[0].1 = SystemTime::now();
        }
        for (number, (bytes, modified)) in self.mirrored.clone().into_iter().enumerate().take(3) {
            let name = if number == 0 { MIRRORED.to_owned() } else { format!("{MIRRORED}.{number}") };
            if fs::read(self.rig.path(&name)).is_ok_and(|there| there == bytes) {
                continue;
            }
            let temporary = format!(".{name}.Xq{}", self.rng.u32(1000..9999));
            self.in_two_steps(&temporary, &bytes);
            self.rig.set_modified(&temporary, modified);
            self.rig.rename(&temporary, &name);
            self.meanwhile(&format!("put {name} in place"));
        }
        // The next update pushes the oldest generation out.
        if !self.is_stalled {
            self.catch_up();
        }
    }

    fn stall(&mut self) {
        self.rig.drain();
        self.is_stalled = true;
        for _ in 0..self.rng.u8(2..8) {
            let log = self.rng.usize(..LOGS.len());
            self.write(log);
            self.rotate(log);
        }
        self.is_stalled = false;
        self.catch_up();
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
    for (log, name) in LOGS.into_iter().enumerate() {
        if ODD_NAMES.contains(&world.logs[log].naming) {
            world.write(log);
            world.catch_up();
            let rotated = world.next_name(log);
            world.rig.rename(name, &rotated);
            world.reopen(log);
            world.catch_up();
        }
    }
    for _ in 0..30 {
        if world.rng.u8(..15) == 0 {
            world.stall();
        }
        let log = world.rng.usize(..LOGS.len());
        world.write(log);
        if world.rng.u8(..3) == 0 {
            world.rotate(log);
        }
    }
    world.rig.settle();
    world.trace_cursors();
    // A banner on its own cannot be told from the one before it, so only the lines are compared.
    let (mut missing, mut wrong) = (world.written.clone(), Vec::new());
    for line in world.rig.lines().into_iter().filter(|line| *line != "=".repeat(1200)) {
        if !missing.remove(&line) {
            wrong.push(line);
        }
    }
    let counted = world.rig.losses();
    if missing.is_empty() && wrong.is_empty() && counted == (0, 0) {
        return Ok(());
    }
    let (lost, repeated) = ((missing.len(), missing.first()), (wrong.len(), wrong.first()));
    let trace = world.trace.join("\n");
    Err(format!("seed {seed}: lost {lost:?}, repeated or damaged {repeated:?}, counted {counted:?}\n{trace}"))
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

/// The log was empty at the last look that a power cut left, and is rotated again before its turn.
#[test]
fn a_rotation_that_is_still_unread_keeps_its_place_among_the_generations() {
    check(516).unwrap();
}

/// The source starts between a rename into a subfolder and the writer's opening of the next file.
#[test]
fn an_unseen_rotation_that_the_writer_has_yet_to_leave_is_read() {
    check(830).unwrap();
}
