//! Finds the events of an interrupted batch at the end of the files that Flume wrote.
//!
//! A false find would lose an event, so equal text is not enough. Flume's newest finished files, read
//! as one, must end with the end of a committed batch and then the first events of an interrupted one.
//! The last of those must differ from every other batch's events, or the same ending could have come
//! about without it. Where several counts fit, the least is taken.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tailrace_core::flume_takes::{FindWritten, LastTakes};
use tailrace_core::{Batch, Context, Event, Host, Result};
use tailrace_formats::Format;
use tailrace_storage::{Storage, join, split};

use crate::naming::InUse;

/// How many of a committed batch's last events must precede the interrupted ones.
const ANCHOR_EVENTS: usize = 10;
/// The most files of one series that are read.
const FILES_MAX: usize = 2000;

/// The files that Flume wrote one after another: `<stem><time>[-<number>]<extension>`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FlumeFiles {
    pub stem: String,
    pub extension: String,
    /// A name with a later time is one of ours.
    pub last_time: u64,
}

/// The encoded events of one batch that went to one series, each with its index in the batch.
type Texts = Vec<(usize, Vec<u8>)>;

/// The share of [`LastTakes`] that went to one series, by the index of the batch.
#[derive(Default)]
struct Share {
    committed: BTreeMap<usize, Texts>,
    interrupted: BTreeMap<usize, Texts>,
}

/// The hook of a sink that writes an event at a given time to the series that `files_of` names.
/// Only plain text can be compared with a file's end, so other formats have none.
pub(crate) fn finder(
    format: Format,
    in_use: InUse,
    files_of: impl Fn(Event<'_>, i64) -> Option<FlumeFiles> + Send + Sync + 'static,
    open_storage: impl Fn() -> Result<Box<dyn Storage>> + Send + Sync + 'static,
) -> Option<FindWritten> {
    if !format.is_plain_text() {
        return None;
    }
    Some(Arc::new(move |takes: &LastTakes, host: &Arc<dyn Host>| {
        let (mut shares, mut encoder) = (BTreeMap::<FlumeFiles, Share>::new(), format.encoder(host));
        let mut divide = |batches: &[Batch], part: fn(&mut Share) -> &mut BTreeMap<usize, Texts>| {
            for (number, batch) in batches.iter().enumerate() {
                for (index, event) in batch.iter().enumerate() {
                    let Some(files) = files_of(event, takes.unix_millis) else { continue };
                    let mut text = Vec::new();
                    let encoded = encoder.write(&batch.slice(index..index + 1), &mut text);
                    encoded.context(|| "cannot encode an event".to_owned())?;
                    part(shares.entry(files).or_default()).entry(number).or_default().push((index, text));
                }
            }
            Ok::<_, tailrace_core::Error>(())
        };
        divide(&takes.committed, |share| &mut share.committed)?;
        divide(&takes.interrupted, |share| &mut share.interrupted)?;
        shares.retain(|_, share| !share.committed.is_empty() && !share.interrupted.is_empty());
        let mut found = Vec::new();
        if !shares.is_empty() {
            let storage = open_storage()?;
            for (files, share) in &shares {
                found.extend(share.written(&files.ending(&*storage, &in_use, share.bytes_needed())?));
            }
        }
        Ok(found)
    }))
}

impl Share {
    fn anchors(&self) -> impl Iterator<Item = &[(usize, Vec<u8>)]> {
        self.committed.values().map(|texts| &texts[texts.len().saturating_sub(ANCHOR_EVENTS)..])
    }

    fn bytes_needed(&self) -> usize {
        let size = |texts: &[(usize, Vec<u8>)]| texts.iter().map(|(_, text)| text.len()).sum::<usize>();
        let interrupted = self.interrupted.values().map(|texts| size(texts));
        self.anchors().map(size).max().unwrap_or(0) + interrupted.max().unwrap_or(0)
    }

    /// The interrupted events that `ending` proves to be written.
    fn written(&self, ending: &[u8]) -> Vec<(usize, usize)> {
        let fits = |texts: &[(usize, Vec<u8>)]| {
            let before = without(ending, texts);
            before.is_some_and(|before| self.anchors().any(|anchor| without(before, anchor).is_some()))
        };
        let mut fitting = self.interrupted.iter().filter_map(|(&number, texts)| {
            Some((number, (1..=texts.len()).map(|count| &texts[..count]).find(|first| fits(first))?))
        });
        let Some((number, first)) = fitting.next() else { return Vec::new() };
        let others = self.interrupted.iter().filter(|(other, _)| **other != number).map(|(_, texts)| texts);
        let mut others = self.committed.values().chain(others).flatten();
        // A body may hold line ends, so one event can also look like the end of another.
        let is_unique = first.last().is_some_and(|(_, last)| {
            !others.any(|(_, text)| (text != b"\n" && last.ends_with(text)) || text.ends_with(last))
        });
        if !is_unique || fits(&[]) || fitting.next().is_some() {
            return Vec::new();
        }
        first.iter().map(|(index, _)| (number, *index)).collect()
    }
}

/// What precedes `texts`, if `bytes` ends with them.
fn without<'a>(bytes: &'a [u8], texts: &[(usize, Vec<u8>)]) -> Option<&'a [u8]> {
    texts.iter().rev().try_fold(bytes, |bytes, (_, text)| bytes.strip_suffix(&text[..]))
}

impl FlumeFiles {
    /// The last `bytes` of the series, or fewer if an unfinished file or the start comes first.
    fn ending(&self, storage: &dyn Storage, in_use: &InUse, bytes: usize) -> Result<Vec<u8>> {
        let (dir, prefix) = split(&self.stem);
        let working = join(dir, &format!("{}{prefix}", in_use.prefix.trim_start_matches('/')));
        let mut files = BTreeSet::new();
        for (stem, suffix) in BTreeSet::from([(&self.stem, ""), (&working, &*in_use.suffix)]) {
            let is_finished = *stem == self.stem && suffix.is_empty();
            let (dir, prefix) = split(stem);
            for name in storage.list(if dir.is_empty() { "." } else { dir })? {
                let middle = name.strip_prefix(prefix).and_then(|rest| rest.strip_suffix(suffix));
                if let Some(rank) = middle.and_then(|middle| self.rank(middle)) {
                    files.insert((rank, is_finished, join(dir, &name)));
                }
            }
        }
        let mut ending = Vec::new();
        for (_, is_finished, path) in files.iter().rev().take(FILES_MAX) {
            let end = storage.read_end(path, bytes.saturating_sub(ending.len()))?;
            // Flume leaves an empty working file when it is stopped while making one.
            if !is_finished && !end.is_empty() {
                break;
            }
            ending.splice(..0, end);
            if ending.len() >= bytes {
                break;
            }
        }
        Ok(ending)
    }

    /// The time and number in what follows the stem, if it is a name of Flume's.
    fn rank(&self, rest: &str) -> Option<(u64, u64)> {
        let digits = rest.strip_suffix(&self.extension)?;
        let (time, number) = digits.split_once('-').unwrap_or((digits, "0"));
        Some((time.parse().ok().filter(|time| *time <= self.last_time)?, number.parse().ok()?))
    }
}
