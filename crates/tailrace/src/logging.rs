//! Standard error, which log lines and the progress bar share. Secrets are masked on the way out.

mod layer;
mod line;
mod repeats;

use std::io::{self, Write};
use std::sync::OnceLock;

use indicatif::ProgressBar;
use parking_lot::RwLock;
pub use repeats::{report_repeats, say_each_once, summarise_repeats};
use tailrace_config::Secrets;
use tailrace_core::printable;
use tracing::Level;
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::prelude::*;

/// Those of every configuration that has run, since a component that a reload stops may still log.
static SECRETS: RwLock<Secrets> = RwLock::new(Secrets::NONE);
/// The paths of temporary copies, each with the name by which the user knows the file.
static COPIES: RwLock<Vec<(String, String)>> = RwLock::new(Vec::new());
static BAR: OnceLock<ProgressBar> = OnceLock::new();
static FORMAT: OnceLock<Format> = OnceLock::new();

/// How the log, or a command's output, is written.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(clap::Args)]
#[group(id = "logging")]
pub struct Args {
    /// The least severe messages to log: error, warn, info or debug
    #[arg(long, global = true, env = "TAILRACE_LOG", default_value = "info", value_name = "LEVEL")]
    log_level: Level,
    /// How to write the log; json is one object a line
    #[arg(long, global = true, env = "TAILRACE_LOG_FORMAT", default_value = "text", value_name = "FORMAT")]
    log_format: Format,
}

pub fn start(args: &Args) {
    let is_json = *FORMAT.get_or_init(|| args.log_format) == Format::Json;
    let text = tracing_subscriber::fmt::layer().with_target(false).fmt_fields(layer::WithoutKind);
    let text = (!is_json).then_some(text.with_writer(|| Stderr));
    let level = LevelFilter::from_level(args.log_level);
    tracing_subscriber::registry().with(text).with(layer::Lines { is_json }).with(level).init();
}

/// `text` without any secret of a configuration that has run, and with each [copy](name_copy) under its name.
pub fn mask(text: &str) -> String {
    let mut text = SECRETS.read().mask(text);
    for (copy, name) in COPIES.read().iter() {
        text = text.replace(copy, name);
    }
    text
}

/// Has messages about a temporary copy give the name of its original.
pub fn name_copy(copy: String, name: String) {
    COPIES.write().push((copy, name));
}

/// JSON may hold C1 controls and direction controls as they are, but a terminal would obey them.
pub fn printable_json(json: &str) -> String {
    let mut shown = String::with_capacity(json.len());
    for c in json.chars() {
        let is_plain = matches!(c, '\n' | ' '..='~') || printable(c.encode_utf8(&mut [0; 4])).starts_with(c);
        if is_plain { shown.push(c) } else { shown += &format!("\\u{:04x}", u32::from(c)) }
    }
    shown
}

/// Masks these secrets from now on.
pub fn hide(secrets: Secrets) {
    SECRETS.write().merge(secrets);
}

/// Keeps log lines from tearing this bar.
pub fn show_above(bar: &ProgressBar) {
    BAR.get_or_init(|| bar.clone());
}

/// Writes a message to standard error. In a JSON log it becomes a line like any other.
pub fn print(level: Level, text: &str) {
    match FORMAT.get() {
        Some(Format::Json) => line::Line::of_agent(level, text.trim_end()).write_json(),
        _ => write(&mask(text)),
    }
}

/// If standard error is closed or full, the agent still has events to deliver.
fn write(text: &str) {
    let write = || drop(io::stderr().write_all(text.as_bytes()));
    match BAR.get() {
        Some(bar) => bar.suspend(write),
        None => write(),
    }
}

/// Gets one whole log line in each write.
struct Stderr;

impl Write for Stderr {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        write(&mask(&String::from_utf8_lossy(line)));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
