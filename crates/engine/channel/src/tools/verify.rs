//! Checking every byte of a log.

use std::ops::Range;
use std::path::{Path, PathBuf};

use tailrace_core::Result;

use super::Stopped;
use crate::ranges::Ranges;
use crate::recovery::{self, Found};
use crate::segment::{self, Item, PREAMBLE_BYTES};

/// A flaw, its bytes, and the events that were there.
type Spot = (Flaw, Range<u64>, Range<u64>);

/// Something wrong with a segment.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Flaw {
    /// It ends in a write that was never known to be synced. A crash leaves that, and a start cuts it.
    TornTail,
    /// Synced bytes fail their checksum.
    Damage,
    /// It ends before its last event.
    CutShort,
    /// It is in none of the data folders.
    Missing,
}

/// A flaw and its place.
#[derive(Debug, Clone)]
pub struct Finding {
    /// What is wrong.
    pub flaw: Flaw,
    /// The segment; for a missing one, only its name.
    pub file: PathBuf,
    /// The bad bytes.
    pub bytes: Range<u64>,
    /// Where a repair has put them.
    pub kept_in: Option<PathBuf>,
    pub(super) segment: u64,
    pub(super) lost: Ranges,
}

impl Finding {
    /// How many events that wait for delivery can no longer be read.
    pub fn lost_events(&self) -> u64 {
        self.lost.len()
    }
}

impl Stopped {
    /// Checks every frame of every segment, and returns the flaws in order.
    pub fn verify(&self) -> Result<Vec<Finding>> {
        self.examine(&recovery::read(&self.folders, self.kind)?)
    }

    pub(super) fn examine(&self, found: &Found) -> Result<Vec<Finding>> {
        let waiting = found.summary.waiting();
        let mut findings = Vec::new();
        for (&number, events) in &found.summary.sealed {
            let is_needed = !found.summary.done.covers(events);
            if is_needed && !found.segments.contains_key(&number) {
                let lost = found.summary.done.missing_from(events.clone());
                findings.push(finding(Flaw::Missing, number, segment::name(number).into(), 0..0, lost));
            }
        }
        for (&number, path) in &found.segments {
            for (flaw, bytes, events) in self.scan(found, number, path)? {
                // What is in `events` and not absent from `waiting`.
                let lost = waiting.missing_from(events.clone()).missing_from(events);
                if flaw != Flaw::CutShort || lost.len() > 0 {
                    findings.push(finding(flaw, number, path.clone(), bytes, lost));
                }
            }
        }
        findings.sort_by_key(|finding| (finding.segment, finding.bytes.start));
        Ok(findings)
    }

    fn scan(&self, found: &Found, number: u64, path: &Path) -> Result<Vec<Spot>> {
        let (mut scanner, file_len) = (self.folders.open(number, path)?, self.folders.len(path)?);
        let (events, len) = match &found.active {
            Some(active) if active.number == number => {
                (active.first_event..found.summary.next_event, active.len)
            }
            Some(active) if active.number > number => {
                (found.summary.sealed.get(&number).cloned().unwrap_or(0..0), file_len)
            }
            _ if found.damaged => return Ok(vec![(Flaw::Damage, 0..file_len, 0..0)]),
            _ => (0..0, 0),
        };
        let mut flaws = Vec::new();
        if len > 0 && !segment::is_preamble(&scanner.read(0..PREAMBLE_BYTES, len)?, self.folders.channel) {
            flaws.push((Flaw::Damage, 0..PREAMBLE_BYTES.min(len), 0..0));
        }
        let (mut next, mut bad) = (events.start, None::<Range<u64>>);
        while let Some(item) = scanner.next(len, |_| true)? {
            match item {
                Item::Bad(bytes) => bad.get_or_insert(bytes.clone()).end = bytes.end,
                Item::Frame(header, _) => {
                    flaws.extend(bad.take().map(|bytes| (Flaw::Damage, bytes, next..header.first_event)));
                    next = header.end_event();
                }
            }
        }
        let rest = next..events.end.max(next);
        flaws.push(bad.map_or((Flaw::CutShort, len..len, rest.clone()), |bytes| (Flaw::Damage, bytes, rest)));
        if len < file_len {
            flaws.push((Flaw::TornTail, len..file_len, 0..0));
        }
        Ok(flaws)
    }
}

fn finding(flaw: Flaw, segment: u64, file: PathBuf, bytes: Range<u64>, lost: Ranges) -> Finding {
    Finding { flaw, file, bytes, kept_in: None, segment, lost }
}
