//! One checkpoint's rows, and getting Doris to take the good ones.

use std::ops::Range;

use arrow_array::RecordBatch;
use bytes::Bytes;
use tailrace_core::sink::{Recorder, SinkContext};
use tailrace_core::{Batch, Count, ErrorKind, Reason, Repeat, Result, counted};
use tailrace_rows::write_sparse_json;

use crate::api::{Api, Ending, Mode, Report, brief};

/// Every row of a load may become a dead letter, and those must fit one intent.
const ROWS_MAX: usize = 200_000;
/// How the message blames the rows when Doris stops a load at a bad one, and may have counted none.
const BAD_ROW_WORDS: [&str; 3] = ["DATA_QUALITY_ERROR", "unqualified data", "too many filtered rows"];
/// How it refuses two phases for a table that has [one only](Commits::OnePhaseOnly).
const NO_TWO_PHASE_WORDS: &str = "2pc is unsupported for mow table";

/// Rows as lines of JSON, with the events behind them.
#[derive(Default)]
pub struct Lines {
    text: Vec<u8>,
    /// Each row's event alone, and where its text is.
    rows: Vec<(Batch, Range<usize>)>,
    /// The memory that the events hold.
    event_bytes: usize,
}

/// Where a row comes from.
pub struct Origin {
    /// Its event alone.
    pub event: Batch,
    /// The columns that the event does not mention, in order. `None` if every null counts as missing.
    pub missing: Option<Vec<usize>>,
}

/// Why Doris would refuse a row, if it states a null in one of the columns `not_null`.
pub fn refused_null(
    rows: &RecordBatch,
    row: usize,
    not_null: &[usize],
    is_stated: impl Fn(usize) -> bool,
) -> Option<String> {
    let at = not_null.iter().find(|&&at| rows.column(at).is_null(row) && is_stated(at))?;
    let name = rows.schema_ref().field(*at).name();
    Some(format!(
        "field \"{name}\" is null, and its column is NOT NULL; nullAsMissing = true would give it the column's \
         default"
    ))
}

impl Lines {
    /// Adds a line for each row. A missing field is left out, so that Doris uses the column's default.
    ///
    /// A row that states a null in one of the columns `not_null` is rejected here, which saves the trial loads.
    pub fn add(
        &mut self,
        rows: &RecordBatch,
        origins: Vec<Origin>,
        not_null: &[usize],
        recorder: &mut dyn Recorder,
    ) {
        for (row, Origin { event, missing }) in origins.into_iter().enumerate() {
            let start = self.text.len();
            let is_stated = |column| missing.as_ref().is_some_and(|all| all.binary_search(&column).is_err());
            if let Some(why) = refused_null(rows, row, not_null, is_stated) {
                let reason = why.into();
                event.iter().for_each(|event| recorder.reject(event, &reason));
                continue;
            }
            write_sparse_json(rows, row, is_stated, &mut self.text);
            self.text.push(b'\n');
            self.event_bytes += event.size();
            self.rows.push((event, start..self.text.len()));
        }
    }

    pub fn is_full(&self, batch_bytes: usize) -> bool {
        self.text.len().max(self.event_bytes) >= batch_bytes || self.rows.len() >= ROWS_MAX
    }
}

/// Which kinds of commit a table has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Commits {
    OneOrTwoPhases,
    /// A merge-on-write table on a cluster that keeps storage and compute apart. It has a unique key, so a row that
    /// is loaded again replaces its first copy.
    OnePhaseOnly,
}

/// Sends one checkpoint's lines.
pub struct Loader<'a> {
    pub api: &'a mut Api,
    pub context: &'a SinkContext,
    /// The label that a later attempt at this checkpoint will have too.
    pub label: String,
    pub exactly_once: bool,
    /// Only a refused load tells, so the loader changes it.
    pub commits: &'a mut Commits,
}

enum Loaded {
    Committed,
    Precommitted(i64),
    /// Nothing was loaded, because of at least this many rows. The reason is that of their dead letters.
    Filtered(usize, Reason),
}

impl Loader<'_> {
    /// Loads the rows that Doris takes, rejects the others, and returns the transaction if one waits for its commit.
    ///
    /// Doris does not say which rows it filtered, so they are found by halving. Those trial loads are
    /// aborted, and the good rows then go in one transaction, which commits or fails as a whole. A table without
    /// two phases has no trials, so there each good part is committed as it is found.
    pub fn deliver(mut self, lines: Lines, recorder: &mut dyn Recorder) -> Result<Option<i64>> {
        let Lines { text, rows, .. } = lines;
        let (text, mut good) = (Bytes::from(text), Vec::new());
        let mode = if self.exactly_once { Mode::TwoPhase } else { Mode::Plain };
        let mut label = self.label.clone();
        let mut due: Vec<_> = std::iter::once(0..rows.len()).filter(|all| !all.is_empty()).collect();
        while let Some(part) = due.pop() {
            let lines = text.slice(rows[part.start].1.start..rows[part.end - 1].1.end);
            let is_whole = part.len() == rows.len();
            let part_mode = if is_whole { mode } else { Mode::Trial };
            let loaded = match self.load(&mut label, lines.clone(), part.len(), part_mode) {
                // One row may be too large. If it is only their sum, the last load fails and says so.
                Err(error) if error.kind() == ErrorKind::TooLarge => {
                    Loaded::Filtered(1, error.kind().reason("its row is larger than the server takes (413)"))
                }
                loaded => loaded?,
            };
            match loaded {
                Loaded::Committed => label = self.unused_label(),
                Loaded::Precommitted(id) if is_whole => return Ok(Some(id)),
                Loaded::Precommitted(id) => {
                    self.api.end(id, "abort")?;
                    good.push((lines, part.len()));
                }
                Loaded::Filtered(count, reason) if count >= part.len() => {
                    for event in rows[part].iter().flat_map(|(event, _)| event.iter()) {
                        recorder.reject(event, &reason);
                    }
                }
                Loaded::Filtered(..) => {
                    let middle = part.start.midpoint(part.end);
                    due.extend([middle..part.end, part.start..middle]);
                }
            }
        }
        let (lines, counts): (Vec<_>, Vec<usize>) = good.into_iter().unzip();
        if lines.is_empty() {
            return Ok(None);
        }
        match self.load(&mut label, lines.concat().into(), counts.iter().sum(), mode)? {
            Loaded::Committed => Ok(None),
            Loaded::Precommitted(id) => Ok(Some(id)),
            Loaded::Filtered(..) => Err(self.api.fault("filtered rows that it had just taken".into())),
        }
    }

    /// Loads `count` rows in the `wanted` mode, or plainly if the table has no other.
    fn load(&mut self, label: &mut String, lines: Bytes, count: usize, wanted: Mode) -> Result<Loaded> {
        let mode = if *self.commits == Commits::OnePhaseOnly { Mode::Plain } else { wanted };
        let mut report = self.api.load(label, lines.clone(), mode)?;
        if report.status == "Label Already Exists" {
            self.free_label(label, &report, count)?;
            report = self.api.load(label, lines.clone(), mode)?;
        }
        if mode != Mode::Plain && report.status == "Fail" && report.message.contains(NO_TWO_PHASE_WORDS) {
            if self.exactly_once {
                tracing::warn!(
                    "this Doris has no two-phase commit for a merge-on-write table, so each load commits by itself; \
                     after a crash rows may be loaded again, and replace those with the same key"
                );
            }
            *self.commits = Commits::OnePhaseOnly;
            return self.load(label, lines, count, Mode::Plain);
        }
        self.judge(label, &report, count, mode)
    }

    fn judge(&mut self, label: &str, report: &Report, count: usize, mode: Mode) -> Result<Loaded> {
        let (loaded, filtered) = (report.number_loaded_rows, report.number_filtered_rows);
        let blames_rows = filtered > 0 || BAD_ROW_WORDS.iter().any(|words| report.message.contains(words));
        let reason =
            || format!("Doris filtered the row out; it says why at {}", brief(&report.error_url)).into();
        match report.status.as_str() {
            "Success" | "Publish Timeout" if mode != Mode::Plain && report.two_phase_commit != "true" => {
                Err(ErrorKind::Server.fatal(
                    "Doris committed a load at once; the sink needs a release with two-phase commit",
                ))
            }
            "Success" if mode == Mode::Trial && filtered > 0 => {
                self.api.end(report.txn_id, "abort")?;
                // A whole part is rejected only if both counts agree that no row of it is good.
                Ok(Loaded::Filtered(filtered.min(count.saturating_sub(loaded)).max(1), reason()))
            }
            "Success" | "Publish Timeout" if loaded == count => {
                Ok(if mode == Mode::Plain { Loaded::Committed } else { Loaded::Precommitted(report.txn_id) })
            }
            // It is committed, so each further attempt would repeat the rows that Doris took.
            "Success" | "Publish Timeout" if mode == Mode::Plain => Err(ErrorKind::Server.fatal(format!(
                "Doris committed {loaded} of the {count} rows of load {label} and passed over the others, as it does \
                 for a partition that is not mutable; mend the table, since the load will be sent again"
            ))),
            "Fail" if blames_rows => Ok(Loaded::Filtered(filtered.max(1), reason())),
            status => Err(self.api.fault(format!(
                "loaded {loaded} of {} ({}): {}",
                counted(count, "row"),
                brief(status),
                brief(&report.message)
            ))),
        }
    }

    /// No intent is open, so a load under this label is one that a crash left without an intent.
    fn free_label(&mut self, label: &mut String, report: &Report, count: usize) -> Result<()> {
        let holder = report
            .message
            .split_once("relate to txn [")
            .and_then(|(_, rest)| rest.split_once(']')?.0.parse().ok());
        if let Some(transaction) = holder
            && report.existing_job_status != "FINISHED"
            && self.api.end(transaction, "abort")? != Ending::Committed
        {
            return Ok(());
        }
        if self.exactly_once {
            tracing::warn!(
                "Doris has already seen the label {label}, so rows may be loaded twice; that happens after \
                 a crash if the table has no two-phase commit, or if the channel was restored from a copy"
            );
            self.context.tally.add(Count::Repeat(Repeat::Possible), count as u64);
        }
        *label = self.unused_label();
        Ok(())
    }

    fn unused_label(&self) -> String {
        format!("{}-{:x}", self.label, self.context.host.random() as u32)
    }
}
