//! One checkpoint's rows, and getting Doris to take the good ones.

use std::ops::Range;

use arrow_array::RecordBatch;
use bytes::Bytes;
use tailrace_core::sink::Recorder;
use tailrace_core::{Batch, ErrorKind, Host, Reason, Result, counted};
use tailrace_rows::write_sparse_json;

use crate::api::{Api, Report, brief};

/// Every row of a load may become a dead letter, and those must fit one intent.
const ROWS_MAX: usize = 200_000;
/// How the message blames the rows when Doris stops a load at a bad one, and may have counted none.
const BAD_ROW_WORDS: [&str; 3] = ["DATA_QUALITY_ERROR", "unqualified data", "too many filtered rows"];

/// Rows as lines of JSON, with the events behind them.
#[derive(Default)]
pub struct Lines {
    text: Vec<u8>,
    /// Each row's event alone, and where its text is.
    rows: Vec<(Batch, Range<usize>)>,
    /// The memory that the events hold.
    event_bytes: usize,
}

impl Lines {
    /// Adds a line for each row. A null is left out, so that Doris uses the column's default.
    pub fn add(&mut self, rows: &RecordBatch, events: Vec<Batch>) {
        for (row, event) in events.into_iter().enumerate() {
            let start = self.text.len();
            write_sparse_json(rows, row, &mut self.text);
            self.text.push(b'\n');
            self.event_bytes += event.size();
            self.rows.push((event, start..self.text.len()));
        }
    }

    pub fn is_full(&self, batch_bytes: usize) -> bool {
        self.text.len().max(self.event_bytes) >= batch_bytes || self.rows.len() >= ROWS_MAX
    }
}

/// Sends one checkpoint's lines.
pub struct Loader<'a> {
    pub api: &'a mut Api,
    pub host: &'a dyn Host,
    pub label: String,
    pub two_phase: bool,
}

enum Loaded {
    Transaction(i64),
    /// Nothing was loaded, because of at least this many rows. The reason is that of their dead letters.
    Filtered(usize, Reason),
}

impl Loader<'_> {
    /// Loads the rows that Doris takes, rejects the others, and returns the transaction if there is one.
    ///
    /// Doris does not say which rows it filtered, so they are found by halving. Those trial loads are
    /// aborted, and the good rows then go in one transaction, which commits or fails as a whole.
    pub fn deliver(mut self, lines: Lines, recorder: &mut dyn Recorder) -> Result<Option<i64>> {
        let Lines { text, rows, .. } = lines;
        let (text, mut good) = (Bytes::from(text), Vec::new());
        let mut due: Vec<_> = std::iter::once(0..rows.len()).filter(|all| !all.is_empty()).collect();
        while let Some(part) = due.pop() {
            let lines = text.slice(rows[part.start].1.start..rows[part.end - 1].1.end);
            let is_whole = part.len() == rows.len();
            let loaded = match self.load(lines.clone(), part.len(), self.two_phase || !is_whole) {
                // One row may be too large. If it is only their sum, the last load fails and says so.
                Err(error) if error.kind() == ErrorKind::TooLarge => {
                    Loaded::Filtered(1, error.kind().reason("its row is larger than the server takes (413)"))
                }
                loaded => loaded?,
            };
            match loaded {
                Loaded::Transaction(id) if is_whole => return Ok(Some(id)),
                Loaded::Transaction(id) => {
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
        match self.load(lines.concat().into(), counts.iter().sum(), self.two_phase)? {
            Loaded::Transaction(id) => Ok(Some(id)),
            Loaded::Filtered(..) => Err(self.api.fault("filtered rows that it had just taken".into())),
        }
    }

    fn load(&mut self, lines: Bytes, count: usize, two_phase: bool) -> Result<Loaded> {
        let mut report = self.api.load(&self.label, lines.clone(), two_phase)?;
        if report.status == "Label Already Exists" {
            self.free_label(&report)?;
            report = self.api.load(&self.label, lines, two_phase)?;
        }
        let blames_rows = report.number_filtered_rows > 0
            || BAD_ROW_WORDS.iter().any(|words| report.message.contains(words));
        match report.status.as_str() {
            "Success" | "Publish Timeout" if two_phase && report.two_phase_commit != "true" => {
                Err(ErrorKind::Server.fatal(
                    "Doris committed a load at once; the sink needs a release with two-phase commit",
                ))
            }
            "Success" | "Publish Timeout" if report.number_loaded_rows == count => {
                Ok(Loaded::Transaction(report.txn_id))
            }
            // It is committed, so each further attempt would repeat the rows that Doris took.
            "Success" | "Publish Timeout" if !two_phase => Err(ErrorKind::Server.fatal(format!(
                "Doris committed {} of the {count} rows of load {} and passed over the others, as it does for \
                 a partition that is not mutable; mend the table, since the load will be sent again",
                report.number_loaded_rows, self.label
            ))),
            "Fail" if blames_rows => {
                let reason =
                    format!("Doris filtered the row out; it says why at {}", brief(&report.error_url));
                Ok(Loaded::Filtered(report.number_filtered_rows.max(1), reason.into()))
            }
            status => Err(self.api.fault(format!(
                "loaded {} of {} ({}): {}",
                report.number_loaded_rows,
                counted(count, "row"),
                brief(status),
                brief(&report.message)
            ))),
        }
    }

    /// No intent is open, so a load under this label is one that a crash left without an intent.
    fn free_label(&mut self, report: &Report) -> Result<()> {
        let holder = report
            .message
            .split_once("relate to txn [")
            .and_then(|(_, rest)| rest.split_once(']')?.0.parse().ok());
        if let Some(transaction) = holder
            && report.existing_job_status != "FINISHED"
        {
            return self.api.end(transaction, "abort").map(drop);
        }
        if self.two_phase {
            tracing::warn!(
                "Doris has already seen the label {}; if the channel was restored from a copy, rows may be doubled",
                self.label
            );
        }
        self.label = format!("{}-{:x}", self.label, self.host.random() as u32);
        Ok(())
    }
}
