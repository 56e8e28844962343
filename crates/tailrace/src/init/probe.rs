//! Running a draft on the start of a file, as `tailrace test` runs a configuration.

use std::cell::Cell;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use tailrace_config::{Loaded, Purpose, Request};
use tailrace_core::Batch;
use tailrace_core::settings::{Environment, Severity, Value};
use tailrace_core::trial::{Cell as RowCell, Row, Sample, SampleReader};
use tailrace_java::{Charset, to_utf8};

use super::draft::{Draft, Frame};
use crate::trial::outcome::{Ending, Outcome, Single};
use crate::trial::run::Trial;
use crate::trial::sample;
use crate::{options, registry};

/// How much of a file is copied. It is far more than is used, so the cut at its end is not seen as a fault.
const START_BYTES: u64 = 4 << 20;
/// How much of that is used.
const EVENTS_MAX: usize = 2000;
const EVENT_BYTES_MAX: usize = 512 << 10;

/// The start of one file.
pub struct Start {
    pub path: PathBuf,
    /// In UTF-8, as far as the file's charset is known.
    pub text: Vec<u8>,
    /// Whether the file has no more.
    pub is_whole: bool,
    sample: Sample,
}

/// A line of a file that is not blank.
pub struct Line {
    pub number: u64,
    pub text: String,
}

/// The first events of a file, in order.
pub struct Tried(pub Vec<Fate>);

/// What a draft makes of one event.
pub struct Fate {
    pub line: u64,
    /// `None` if the source has rejected it.
    pub event: Option<Single>,
    /// The row, or why it is a dead letter.
    pub row: Result<Vec<RowCell>, String>,
}

impl Tried {
    pub fn rows(&self) -> impl Iterator<Item = &Vec<RowCell>> {
        self.0.iter().filter_map(|fate| fate.row.as_ref().ok())
    }

    pub fn is_mostly_rows(&self) -> bool {
        self.rows().count() * 5 >= self.0.len() * 4
    }
}

pub struct Probe<'a> {
    pub frame: &'a Frame,
    pub environment: Arc<Environment>,
    folder: &'a Path,
    samples: Cell<usize>,
}

impl<'a> Probe<'a> {
    /// It works in `folder`, and nowhere else.
    pub fn new(frame: &'a Frame, folder: &'a Path, environment: Arc<Environment>) -> Self {
        Self { frame, environment, folder, samples: Cell::new(0) }
    }

    /// The start of a file, unless that is nothing but white space.
    pub fn start_of(&self, path: &Path) -> Result<Option<Start>> {
        let mut bytes = Vec::new();
        tailrace_file_sources::unpacked(path)?.take(START_BYTES).read_to_end(&mut bytes)?;
        let charset = self.frame.stated("inputCharset").map(Charset::parse).transpose();
        let charset = charset.map_err(|why| anyhow!("inputCharset cannot be used: {why}"))?;
        let text = to_utf8(&bytes, charset.unwrap_or(Charset::UTF_8)).into_owned();
        if text.trim_ascii().is_empty() {
            return Ok(None);
        }
        let folder = self.folder.join(self.samples.replace(self.samples.get() + 1).to_string());
        let sample = sample::store(&bytes, Some(path), &folder)?;
        Ok(Some(Start { path: path.to_owned(), text, is_whole: (bytes.len() as u64) < START_BYTES, sample }))
    }

    /// What the draft makes of a file's first events.
    pub fn run(&self, draft: &Draft, start: &Start) -> Result<Tried> {
        self.try_text(&self.frame.configuration(draft, &self.state_dir()), start)
    }

    /// The same, whatever the user has stated for the sink.
    pub fn run_source(&self, draft: &Draft, start: &Start) -> Result<Tried> {
        self.try_text(&self.frame.without_stated_sink(draft, &self.state_dir()), start)
    }

    /// The same, whatever partitions the user has stated.
    pub fn run_unpartitioned(&self, draft: &Draft, start: &Start) -> Result<Tried> {
        self.try_text(&self.frame.without_stated_partitions(draft, &self.state_dir()), start)
    }

    /// Plans a configuration, which must pass `check` without a warning.
    pub fn load(&self, text: &str) -> Result<Loaded> {
        let file = self.folder.join("draft.conf");
        std::fs::write(&file, text)?;
        let environment = self.environment.clone();
        let request = Request {
            files: vec![file],
            class_maps: Vec::new(),
            agent: None,
            environment,
            purpose: Purpose::Check,
        };
        let loaded = tailrace_config::load(&request, &registry::registry());
        if loaded.problems.iter().any(|problem| problem.severity > Severity::Notice) {
            drop(options::show_errors(&loaded));
            bail!("the configuration would have the problems above; mend them with --set or --dir");
        }
        Ok(loaded)
    }

    /// Nothing is made there, so no draft meets the table of an earlier run.
    fn state_dir(&self) -> String {
        self.folder.join("state").to_string_lossy().into_owned()
    }

    fn try_text(&self, text: &str, start: &Start) -> Result<Tried> {
        let loaded = self.load(text)?;
        let plan = loaded.plan().context("the configuration has no agent")?;
        let (name, source) = plan.sources.first_key_value().context("the configuration has no source")?;
        let mut reader = FirstEvents {
            reader: sample::read_stored(name, source, start.sample.clone())?,
            events: 0,
            bytes: 0,
        };
        let mut fates = Vec::new();
        let mut trial = Trial::open(plan, source, &self.folder.join("interceptors"), Vec::new())?;
        let ran = trial.run(&mut reader, &mut |outcome| {
            fates.extend(fate(outcome)?);
            Ok(())
        });
        ran.map_err(|error| {
            anyhow!("{error:#}; if the message above names a key, give it as --set KEY=VALUE")
        })?;
        Ok(Tried(fates))
    }
}

/// `None` for an event that is dropped.
fn fate(outcome: &Outcome<'_>) -> Result<Option<Fate>> {
    let Outcome::Event { line, verdict, routed } = outcome else { return Ok(None) };
    if let Some(Ending::DeadLetter(reason)) = &verdict.ending {
        return Ok(Some(Fate { line: *line, event: None, row: Err(reason.clone()) }));
    }
    let Some(arrival) = routed.first().and_then(|it| it.channels.first()?.sinks.first()?.own()) else {
        return Ok(None);
    };
    let row = match (arrival.rejection(), arrival.row()) {
        (Some(reason), _) => Err(reason.to_owned()),
        (None, Some(Row::Cells(cells))) => Ok(cells.clone()),
        (None, Some(Row::Blocked(error))) => bail!("{error}"),
        (None, _) => Ok(Vec::new()),
    };
    Ok(Some(Fate { line: *line, event: Some(arrival.event.clone()), row }))
}

/// Ends a sample after its first events.
struct FirstEvents {
    reader: Box<dyn SampleReader>,
    events: usize,
    bytes: usize,
}

impl SampleReader for FirstEvents {
    fn read(&mut self) -> tailrace_core::Result<Option<(Batch, Vec<u64>)>> {
        if self.events == EVENTS_MAX || self.bytes >= EVENT_BYTES_MAX {
            return Ok(None);
        }
        let Some((batch, lines)) = self.reader.read()? else { return Ok(None) };
        let batch = batch.slice(0..EVENTS_MAX - self.events);
        self.events += batch.len();
        self.bytes += batch.size();
        Ok(Some((batch, lines)))
    }
}
