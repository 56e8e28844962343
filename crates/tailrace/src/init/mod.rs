//! `tailrace init`: from a file to a configuration that loads it into a local Iceberg table.
//!
//! [`files`] finds what a path means. [`recognise`] says what a file holds, with the help of [`access`], [`layout`]
//! and [`time_column`], and gives a [`draft`] of the keys. Each draft is judged by [`probe`], which runs it on the
//! file's start as `tailrace test` would. So what the command reports is what the agent will do.

mod access;
mod draft;
mod files;
mod layout;
mod probe;
mod recognise;
mod report;
mod time_column;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use draft::{Draft, Frame, Part};
use files::{Files, shown};
use probe::{Probe, Start};
use report::Report;
use tailrace_config::Purpose;
use tailrace_core::settings::Environment;
use tracing::Level;

use crate::{launcher, logging, options, temporary};

/// How many files are looked at. They are the newest that hold anything.
const SAMPLED_FILES_MAX: usize = 5;
/// These mean something in a configuration, in a list of folders or in a table's address.
const NOT_IN_DIR: &[char] = &[',', '%', '$', '#', '?', '\\'];

#[derive(clap::Args)]
pub struct Args {
    /// A file, a folder, or a pattern in quotes such as '/var/log/app/*.log'
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The folder for the table and the agent's state [default: one under ~/.local/share/tailrace]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// A key of the source or the sink that overrides what is recognised, such as inputCharset=windows-1252
    #[arg(long, value_name = "KEY=VALUE", value_parser = options::key_and_value)]
    set: Vec<(String, String)>,
}

pub fn run(args: &Args, jvm_options: &[String]) -> Result<()> {
    let environment = Arc::new(launcher::environment(None, None, jvm_options, Purpose::Check)?);
    let stated_dir = args.dir.as_deref().map(std::path::absolute).transpose()?;
    let frame = Frame::new(Files::find(&args.paths)?, stated_dir.as_deref(), &args.set);
    let dir = usable(&stated_dir.unwrap_or_else(|| default_dir(&frame, &environment)), &frame)?;
    let folder = temporary::folder()?;
    // Every draft reads the same files, and has the same to say about them.
    logging::say_each_once();
    let probe = Probe::new(&frame, folder.path(), environment);
    let starts = starts(&probe)?;
    let Some(first) = starts.first() else {
        bail!("{} holds no text yet, so there is nothing to recognise", shown(&args.paths[0]));
    };

    let mut draft = recognise::draft(&probe, first).with_context(|| shown(&first.path))?;
    for other in &starts[1..] {
        require_alike(&probe, &draft, first, other)?;
    }
    if frame.files.are_several {
        add_file_column(&mut draft);
    }
    time_column::choose(&probe, first, &mut draft)?;
    let mut report = Report::of(&probe, &starts, &draft)?;
    if report.rejects_blank_lines() {
        drop_blank_lines(&mut draft);
        report = Report::of(&probe, &starts, &draft)?;
    }
    report.require_rows()?;

    let text = frame.configuration(&draft, &dir);
    probe.load(&text)?;
    io::stdout().write_all(text.as_bytes())?;
    logging::print(Level::INFO, &report.text(&frame, &draft, &dir));
    Ok(())
}

/// The starts of the newest files that hold anything but white space.
fn starts(probe: &Probe<'_>) -> Result<Vec<Start>> {
    let mut starts = Vec::new();
    for path in &probe.frame.files.found {
        starts.extend(probe.start_of(path).with_context(|| shown(path))?);
        if starts.len() == SAMPLED_FILES_MAX {
            break;
        }
    }
    Ok(starts)
}

/// One configuration has one format, and would turn another file's lines into dead letters or columns of nulls.
fn require_alike(probe: &Probe<'_>, draft: &Draft, first: &Start, other: &Start) -> Result<()> {
    if probe.frame.stated("format").is_some() {
        return Ok(());
    }
    let own = recognise::draft(probe, other).with_context(|| shown(&other.path))?;
    // A short file may fit several layouts, so its rows have the last word.
    let is_alike =
        own.is_like(draft) || (!draft.takes_anything() && probe.run(draft, other)?.is_mostly_rows());
    ensure!(
        is_alike,
        "the files are not alike: {} holds {}, and {} holds {}; name the files of one kind with a pattern in quotes",
        shown(&first.path),
        draft.what,
        shown(&other.path),
        own.what
    );
    Ok(())
}

fn add_file_column(draft: &mut Draft) {
    draft.set(Part::Source, "fileHeader", "true", "Each event gets its file's path as a header.");
    draft.set(
        Part::Sink,
        "headerColumns.source_file",
        "file",
        "The file's path fills the column `source_file`.",
    );
}

fn drop_blank_lines(draft: &mut Draft) {
    draft.set(Part::Source, "interceptors", "blank", "Empty lines are dropped, and make no dead letters.");
    draft.set(Part::Source, "interceptors.blank.type", "regex_filter", "");
    draft.set(Part::Source, "interceptors.blank.regex", r"\S", "");
}

fn default_dir(frame: &Frame, environment: &Environment) -> PathBuf {
    let stated = environment.variables.get("XDG_DATA_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    let data = stated.unwrap_or_else(|| environment.home().join(".local/share"));
    tailrace_core::absolute(&data).join("tailrace").join(frame.agent())
}

/// The folder for the table and the state, as text.
fn usable(dir: &Path, frame: &Frame) -> Result<String> {
    let text = dir.to_str().filter(|text| !text.contains(NOT_IN_DIR) && !text.contains(char::is_control));
    let unusable = || {
        let characters = String::from_iter(NOT_IN_DIR);
        format!("the table cannot be in {}; choose a --dir in UTF-8 without any of {characters}", shown(dir))
    };
    let text = text.with_context(unusable)?;
    let is_read = frame.files.would_read(&dir.join(frame.state_folder()).join("positions.json"));
    ensure!(!is_read, "the source would read the agent's own files in {text}; choose a --dir elsewhere");
    Ok(text.trim_end_matches('/').to_owned())
}
