//! Stories of files being written and rotated, told to a source that runs, is behind and is stopped.

use super::*;

pub const LOG: &str = r"app\.log";
pub const LOG_AND_ROTATIONS: &str = r"app\.log.*";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// It reads all there is after each step.
    Running,
    /// It has its files open, and reads nothing until the story ends.
    Behind,
    /// Like `Behind`, but its watcher runs, as when the channel is full.
    Stalled,
    Stopped,
    /// It is started anew after each step, and told to finish.
    Batched,
}

pub const ALL: &[Mode] = &[Mode::Running, Mode::Behind, Mode::Stalled, Mode::Stopped, Mode::Batched];

/// Files being written and rotated, with a record of every line.
pub struct Story {
    pub rig: Rig,
    pub mode: Mode,
    pub written: Vec<String>,
}

impl Story {
    pub fn text(&mut self, count: usize) -> String {
        let first = self.written.len();
        self.written.extend((first..first + count).map(|number| format!("line {number:04} of the story")));
        self.written[first..].iter().map(|line| format!("{line}\n")).collect()
    }

    pub fn write(&mut self, name: &str, count: usize) {
        let text = self.text(count);
        self.act(|rig| rig.append(name, text));
    }

    pub fn banner(&mut self, name: &str) {
        let banner = "=".repeat(1500);
        self.act(|rig| rig.append(name, format!("{banner}\n")));
        self.written.push(banner);
    }

    pub fn act(&mut self, action: impl FnOnce(&Rig)) {
        action(&self.rig);
        match self.mode {
            Mode::Running => self.rig.drain(),
            Mode::Batched => self.rig.run_until_idle(),
            Mode::Stalled if self.rig.source.is_some() => self.rig.watch(),
            Mode::Behind | Mode::Stalled | Mode::Stopped => {}
        }
    }

    /// Ends the opening of the story: the source reads what is there, and then falls behind or stops.
    pub fn catch_up(&mut self) {
        self.rig.drain();
        if matches!(self.mode, Mode::Stopped | Mode::Batched) {
            self.rig.crash();
        }
    }

    pub fn shift(&mut self, suffix: &str) {
        for number in (1..5).rev() {
            let (from, to) = (format!("app.log.{number}{suffix}"), format!("app.log.{}{suffix}", number + 1));
            if self.rig.path(&from).exists() {
                self.act(|rig| rig.rename(&from, &to));
            }
        }
    }

    pub fn rotate(&mut self) {
        self.shift("");
        self.act(|rig| rig.rename("app.log", "app.log.1"));
        self.act(|rig| rig.append("app.log", ""));
    }

    pub fn copytruncate(&mut self) {
        self.shift("");
        self.act(|rig| rig.copy("app.log", "app.log.1"));
        self.act(|rig| rig.truncate("app.log"));
    }

    pub fn compress(&mut self) {
        self.shift(".gz");
        let bytes = pack("gz", &self.rig.read("app.log.1"));
        for half in bytes.chunks(bytes.len().div_ceil(2)) {
            self.act(|rig| rig.append("app.log.1.gz", half));
        }
        self.act(|rig| rig.remove("app.log.1"));
    }
}

/// Tells a story in each mode and with each pattern, and expects every line once.
pub fn check(patterns: &[&str], modes: &[Mode], tell: impl Fn(&mut Story)) {
    for (pattern, &mode) in patterns.iter().flat_map(|pattern| modes.iter().map(move |mode| (pattern, mode)))
    {
        let mut story = Story { rig: Rig::new(pattern), mode, written: Vec::new() };
        tell(&mut story);
        let Story { mut rig, mut written, .. } = story;
        rig.settle();
        rig.crash();
        rig.settle();
        let mut lines = rig.lines();
        lines.sort();
        written.sort();
        let counts = (lines.len(), written.len());
        assert!(lines == written, "{mode:?} with {pattern}: read and written are {counts:?}\n{lines:?}");
        assert_eq!(rig.losses(), (0, 0), "{mode:?} with {pattern}");
    }
}

/// Like [`check`], for a story that starts with a log of which a part is unread.
pub fn check_log(modes: &[Mode], tell: impl Fn(&mut Story)) {
    for opening in [0, 2, 100] {
        check(&[LOG, LOG_AND_ROTATIONS], modes, |story| {
            story.write("app.log", opening);
            story.catch_up();
            story.write("app.log", 70);
            tell(story);
        });
    }
}
