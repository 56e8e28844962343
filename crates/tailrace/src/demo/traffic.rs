//! Made-up services that write access logs.

use std::f64::consts::TAU;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jiff::Timestamp;

/// A log is replaced at this size, so that the demo's input does not fill the disk.
const LOG_BYTES: u64 = 32 << 20;
/// One line in this many has a field that its column cannot hold.
const MISFIT_EVERY: u64 = 100_000;
/// Early enough for a short run to have one.
const FIRST_MISFIT: u64 = 1000;
/// Bounds a write, so that a rate that the machine cannot reach does not delay Ctrl-C.
const WRITE_LINES: u64 = 20_000;
/// How far the rate swings about its mean.
const SWING: f64 = 0.3;

/// What one service's traffic is like.
pub struct Profile {
    /// Its name, which is also that of its source.
    pub name: &'static str,
    /// Its part of the rate.
    share: f64,
    /// The period of its swing.
    wave_seconds: f64,
    requests: &'static [(&'static str, &'static str)],
}

pub const PROFILES: [Profile; 2] = [
    Profile {
        name: "web",
        share: 0.7,
        wave_seconds: 47.0,
        requests: &[
            ("GET", "/"),
            ("GET", "/search"),
            ("GET", "/products"),
            ("GET", "/products/kettle"),
            ("GET", "/products/lamp"),
            ("GET", "/cart"),
            ("POST", "/cart"),
            ("POST", "/checkout"),
            ("GET", "/healthz"),
        ],
    },
    Profile {
        name: "api",
        share: 0.3,
        wave_seconds: 17.0,
        requests: &[
            ("GET", "/v1/stock"),
            ("GET", "/v1/prices"),
            ("POST", "/v1/orders"),
            ("PUT", "/v1/orders"),
        ],
    },
];

/// One service and its log, which is named after the number of its first line.
pub struct Service {
    pub profile: &'static Profile,
    path: PathBuf,
    log: File,
    log_bytes: u64,
    /// The lines of every run so far, which is also the next line's `seq`.
    pub lines: u64,
    lines_this_run: u64,
}

impl Service {
    /// Continues the newest log in `folder`, after its last whole line.
    pub fn open(profile: &'static Profile, folder: &Path) -> Result<Self> {
        let number =
            |entry: fs::DirEntry| entry.file_name().to_str()?.strip_suffix(".log")?.parse::<u64>().ok();
        let first = fs::read_dir(folder)?.flatten().filter_map(number).max().unwrap_or(0);
        let path = folder.join(format!("{first}.log"));
        let log = append_to(&path)?;
        let text = fs::read(&path)?;
        let log_bytes = text.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last as u64 + 1);
        if log_bytes < text.len() as u64 {
            log.set_len(log_bytes)?;
        }
        let lines = first + text.iter().filter(|byte| **byte == b'\n').count() as u64;
        Ok(Self { profile, path, log, log_bytes, lines, lines_this_run: 0 })
    }

    /// Writes what is due `seconds` into a run at `rate`. A full log waits until the source has `accepted` it.
    pub fn write(&mut self, rate: f64, seconds: f64, accepted: impl FnOnce() -> u64) -> Result<()> {
        if self.log_bytes >= LOG_BYTES {
            if accepted() < self.lines {
                return Ok(());
            }
            let next = self.path.with_file_name(format!("{}.log", self.lines));
            (self.log, self.log_bytes) = (append_to(&next)?, 0);
            fs::remove_file(std::mem::replace(&mut self.path, next))?;
        }
        let Profile { share, wave_seconds, .. } = self.profile;
        let swing = SWING * wave_seconds / TAU * (1.0 - (seconds * TAU / wave_seconds).cos());
        let due =
            ((rate * share * (seconds + swing)) as u64).saturating_sub(self.lines_this_run).min(WRITE_LINES);
        let now = format!("{:.3}", Timestamp::now());
        let text: String = (self.lines..self.lines + due).map(|seq| self.profile.line(seq, &now)).collect();
        self.log
            .write_all(text.as_bytes())
            .with_context(|| format!("cannot write {}", self.path.display()))?;
        self.log_bytes += text.len() as u64;
        self.lines += due;
        self.lines_this_run += due;
        Ok(())
    }
}

fn append_to(path: &Path) -> Result<File> {
    File::options()
        .create(true)
        .append(true)
        .open(path)
        .with_context(|| format!("cannot open {}", path.display()))
}

impl Profile {
    fn line(&self, seq: u64, time: &str) -> String {
        let mut random = fastrand::Rng::with_seed(seq ^ self.share.to_bits());
        let (method, path) = self.requests[random.usize(..self.requests.len())];
        let status = match random.u8(..100) {
            0..2 => 500,
            2..6 => 404,
            6..15 => 304,
            _ => 200,
        };
        let is_misfit = seq % MISFIT_EVERY == FIRST_MISFIT;
        let bytes = if is_misfit { "\"-\"".to_owned() } else { random.u32(200..40_000).to_string() };
        let (service, host, millis) = (self.name, random.u8(1..255), (random.f64() * 6.0).exp() as u32);
        format!(
            "{{\"seq\":{seq},\"ts\":\"{time}\",\"service\":\"{service}\",\"client\":\"192.0.2.{host}\",\
             \"method\":\"{method}\",\"path\":\"{path}\",\"status\":{status},\"bytes\":{bytes},\"millis\":{millis}}}\n"
        )
    }
}
