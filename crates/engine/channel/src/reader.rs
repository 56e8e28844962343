//! Finding events on disk.
//!
//! There is no index. Sinks mostly want the frame after the last one, and after a rollback the
//! reader skips from header to header through one segment.

use std::ops::Range;
use std::path::{Path, PathBuf};

use tailrace_core::{Batch, ErrorKind, Result, counted_as};

use crate::folders::Folders;
use crate::segment::{Item, Scanner};
use crate::{possible, summary};

/// A segment to look in.
pub(crate) struct Extent {
    pub number: u64,
    pub path: PathBuf,
    /// Where its synced events end.
    pub end_event: u64,
    /// How much of it is synced, if it is still being written.
    pub synced_len: Option<u64>,
}

pub(crate) enum Lookup {
    /// The frame that holds the event, with the number of its first.
    Found(u64, Batch),
    /// These events, from the one asked for, are in no readable frame.
    Missing(Range<u64>),
}

#[derive(Default)]
pub(crate) struct Reader {
    /// A scan, and the event that follows the last frame it passed.
    place: Option<(Scanner, u64)>,
    /// The frame that it passed last, for sinks that take it in pieces.
    last: Option<(u64, Batch)>,
}

impl Reader {
    pub fn find(&mut self, folders: &Folders, extent: &Extent, event: u64) -> Result<Lookup> {
        if let Some((first, batch)) = &self.last
            && (*first..*first + batch.len() as u64).contains(&event)
        {
            return Ok(Lookup::Found(*first, batch.clone()));
        }
        // A scan goes only forward, and within one segment.
        let reusable =
            self.place.take().filter(|(scanner, next)| scanner.at.segment == extent.number && *next <= event);
        let mut scanner = match reusable {
            Some((scanner, _)) => scanner,
            None => folders.open(extent.number, &extent.path)?,
        };
        let len = extent.synced_len.map_or_else(|| folders.len(&extent.path), Ok)?;
        let mut bad = Vec::new();
        let resumes_at = loop {
            match scanner.next(len, |header| (header.first_event..header.end_event()).contains(&event))? {
                Some(Item::Frame(header, Some(payload))) => {
                    let batch = summary::split_put(&payload.meta)
                        .and_then(|(_, index)| Batch::decode(index, payload.body));
                    let batch = batch
                        .map_err(|error| ErrorKind::Damage.fatal(error).within(extent.path.display()))?;
                    possible::require(batch.len() == header.count as usize)
                        .map_err(|error| error.within(extent.path.display()))?;
                    self.place = Some((scanner, header.end_event()));
                    self.last = Some((header.first_event, batch.clone()));
                    return Ok(Lookup::Found(header.first_event, batch));
                }
                Some(Item::Frame(header, None)) if header.first_event > event => break header.first_event,
                Some(Item::Frame(..)) => bad.clear(),
                Some(Item::Bad(bytes)) => bad.push(bytes),
                None => break extent.end_event,
            }
        };
        let bytes = bad.first().zip(bad.last()).map_or(len..len, |(first, last)| first.start..last.end);
        report(folders, &mut scanner, bytes, event..resumes_at);
        Ok(Lookup::Missing(event..resumes_at.max(event + 1)))
    }

    /// Closes the file if it is one of those about to be deleted, so that its space comes free.
    pub fn forget(&mut self, path: &Path) {
        self.place.take_if(|(scanner, _)| scanner.path == path);
    }
}

/// Says what was lost, and keeps the bad bytes for a person to look at.
fn report(folders: &Folders, scanner: &mut Scanner, bytes: Range<u64>, events: Range<u64>) {
    let aside = scanner.path.with_extension(format!("{}.damaged", bytes.start));
    let mut copy = || -> Result<(), Box<dyn std::error::Error>> {
        folders.disk.remove(&aside)?;
        Ok(scanner.copy(bytes.clone(), &*folders.disk, &aside)?.flush()?)
    };
    let mut kept = String::new();
    if !bytes.is_empty() && folders.is_locked() {
        kept = match copy() {
            Ok(()) => format!("; the bad bytes are kept in {}", aside.display()),
            Err(error) => format!("; the bad bytes could not be kept: {error}"),
        };
    }
    tracing::error!(
        kind = ErrorKind::Damage.field(),
        "{} is damaged or cut off at byte {}: {} lost (numbers {} to {}), and the rest is delivered{kept}",
        scanner.path.display(),
        bytes.start,
        counted_as(events.end.saturating_sub(events.start), "event is", "events are"),
        events.start,
        events.end.saturating_sub(1),
    );
}
