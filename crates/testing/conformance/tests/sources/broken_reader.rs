//! A replayable source over files in memory, with one flaw at a time.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tailrace_conformance::source::{Check, Subject, check};
use tailrace_core::plan::{Input, SourcePlan};
use tailrace_core::source::{Cursor, Poll, Positions, Progress, Put, Source, SourceContext};
use tailrace_core::{BatchBuilder, Result};

use crate::assert_fails;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Flaw {
    None,
    DoesNotAnnounce,
    AltersBodies,
    CountsBackwards,
    EndsAtItsLastEvent,
    NeverFinishes,
    FinishesEarly,
    RenamesStreamsAtEachStart,
    ShufflesAtEachStart,
    CountsOnFromTheMark,
    ResumesAtTheHighestMark,
    DestroysWhatItReads,
    DestroysBeyondTheReceipt,
    DestroysAtClose,
    NeverRetires,
    RetiresOnlyOnce,
    ReusesNames,
    DoesNotRescue,
}

#[derive(Debug, Default)]
struct File {
    numbers: Vec<u64>,
    /// The source has destroyed the events below this position.
    destroyed: usize,
    /// Only an instance that was open before it was deleted can still read it.
    deleted_in: Option<u32>,
    was_retired: bool,
}

#[derive(Debug, Default)]
struct Folder {
    files: Vec<File>,
    starts: u32,
}

#[derive(Debug)]
struct Model(Flaw, Arc<Mutex<Folder>>);

struct Reader {
    flaw: Flaw,
    folder: Arc<Mutex<Folder>>,
    context: SourceContext,
    /// By stream: its file and its position.
    streams: BTreeMap<String, (usize, usize)>,
    /// Each put's receipt, file and end.
    sent: VecDeque<(u64, usize, usize)>,
    receipts: u64,
}

impl Reader {
    fn open(flaw: Flaw, folder: Arc<Mutex<Folder>>, context: SourceContext) -> Self {
        folder.lock().starts += 1;
        let mut streams = BTreeMap::new();
        for (name, cursor) in &context.resume {
            let position = match flaw {
                Flaw::ResumesAtTheHighestMark => *context.marks[name].last().unwrap(),
                Flaw::RenamesStreamsAtEachStart => continue,
                _ => cursor.position,
            };
            streams.insert(name.clone(), (cursor.state[0].into(), position as usize));
        }
        Self { flaw, folder, context, streams, sent: VecDeque::new(), receipts: 0 }
    }

    fn retire(&mut self, folder: &mut Folder) -> Option<Put> {
        let has_ended = |_: &String, &mut (index, position): &mut (usize, usize)| {
            let file = &folder.files[index];
            match self.flaw {
                Flaw::NeverRetires => false,
                Flaw::RetiresOnlyOnce if file.was_retired => false,
                _ => file
                    .deleted_in
                    .is_some_and(|start| start < folder.starts || position == file.numbers.len()),
            }
        };
        let (name, (index, _)) = self.streams.extract_if(.., has_ended).next()?;
        folder.files[index].was_retired = true;
        Some(Put { retired: vec![name], ..Put::default() })
    }

    fn announce(&mut self, folder: &Folder) -> Option<Put> {
        let index = folder.files.iter().position(|file| file.deleted_in.is_none())?;
        if self.streams.values().any(|(known, _)| *known == index) {
            return None;
        }
        let name = match self.flaw {
            Flaw::ReusesNames => "file".to_owned(),
            Flaw::RenamesStreamsAtEachStart => format!("file-{index}-{}", folder.starts),
            _ => format!("file-{index}"),
        };
        self.streams.insert(name.clone(), (index, 0));
        if self.flaw == Flaw::DoesNotAnnounce {
            return None;
        }
        Some(Put { cursors: vec![(name, cursor(index, 0))], ..Put::default() })
    }

    fn read(&mut self, folder: &mut Folder) -> Option<Put> {
        let mut streams = self.streams.iter_mut();
        let (name, (index, position)) =
            streams.find(|(_, (index, at))| *at < folder.files[*index].numbers.len())?;
        let file = &mut folder.files[*index];
        let from = file.destroyed.max(*position);
        if self.flaw == Flaw::ShufflesAtEachStart && folder.starts > 1 {
            file.numbers[from..].reverse();
        }
        let mut shift = 0;
        if self.flaw == Flaw::CountsOnFromTheMark
            && let Some(cursor) = self.context.resume.get(name)
        {
            shift = (self.context.marks[name].first()? - cursor.position) as usize;
        }
        let mut batch = BatchBuilder::default();
        for (at, number) in file.numbers.iter().enumerate().skip(from) {
            let body =
                if self.flaw == Flaw::AltersBodies { format!("{number}\r") } else { number.to_string() };
            let offset = if self.flaw == Flaw::CountsBackwards { file.numbers.len() - 1 - at } else { at };
            batch.push_at(body.as_bytes(), (offset + shift) as u64);
        }
        *position = file.numbers.len();
        if self.flaw == Flaw::DestroysWhatItReads {
            file.destroyed = *position;
        }
        self.receipts += 1;
        self.sent.push_back((self.receipts, *index, *position));
        let end = cursor(*index, *position + shift - usize::from(self.flaw == Flaw::EndsAtItsLastEvent));
        let progress = Some(Progress { stream: name.clone(), positions: Positions::Offsets, end });
        Some(Put { progress, receipt: Some(self.receipts), ..batch.finish().into() })
    }
}

fn cursor(file: usize, position: usize) -> Cursor {
    Cursor { position: position as u64, state: vec![file as u8] }
}

impl Source for Reader {
    fn poll(&mut self, _: Duration) -> Result<Poll> {
        let folder = self.folder.clone();
        let folder = &mut *folder.lock();
        if self.flaw == Flaw::FinishesEarly {
            return Ok(Poll::Finished);
        }
        Ok(match self.retire(folder).or_else(|| self.announce(folder)).or_else(|| self.read(folder)) {
            Some(put) => Poll::Put(put),
            None if self.context.until_idle && self.flaw != Flaw::NeverFinishes => Poll::Finished,
            None => Poll::Idle,
        })
    }

    fn on_safe(&mut self, receipt: u64) {
        let receipt = if self.flaw == Flaw::DestroysBeyondTheReceipt { u64::MAX } else { receipt };
        while let Some((_, index, end)) = self.sent.pop_front_if(|(sent, ..)| *sent <= receipt) {
            // This one must be able to read again what it has forgotten.
            if self.flaw != Flaw::RenamesStreamsAtEachStart {
                self.folder.lock().files[index].destroyed = end;
            }
        }
    }

    fn begin_rescue(&mut self) -> bool {
        self.flaw != Flaw::DoesNotRescue
            && self.folder.lock().files.iter().any(|file| file.deleted_in.is_some())
    }

    fn close(&mut self) {
        if self.flaw == Flaw::DestroysAtClose {
            self.on_safe(u64::MAX);
        }
    }
}

impl Subject for Model {
    fn plan(&mut self) -> tailrace_conformance::Result<SourcePlan> {
        self.1 = Arc::default();
        let (flaw, folder) = (self.0, self.1.clone());
        Ok(SourcePlan::new(Input::Replayable, move |context| Ok(Reader::open(flaw, folder.clone(), context))))
    }

    fn feed(&self, numbers: Range<u64>) -> tailrace_conformance::Result {
        let files = &mut self.1.lock().files;
        match files.last_mut() {
            Some(file) if file.deleted_in.is_none() => file.numbers.extend(numbers),
            _ => files.push(File { numbers: numbers.collect(), ..File::default() }),
        }
        Ok(())
    }

    fn end_streams(&self) -> tailrace_conformance::Result<bool> {
        let Folder { files, starts } = &mut *self.1.lock();
        for file in files {
            file.deleted_in.get_or_insert(*starts);
        }
        Ok(true)
    }
}

#[test]
fn a_sound_reader_passes() -> tailrace_conformance::Result {
    check(&mut Model(Flaw::None, Arc::default()))
}

#[test]
fn each_check_fails_a_reader_with_the_flaw_that_it_is_for() {
    let cases = [
        (Flaw::DoesNotAnnounce, Check::UntilIdle, "is not announced"),
        (Flaw::AltersBodies, Check::UntilIdle, "was never fed"),
        (Flaw::CountsBackwards, Check::UntilIdle, "falls from 6 to 5"),
        (Flaw::EndsAtItsLastEvent, Check::UntilIdle, "not beyond its last event"),
        (Flaw::NeverFinishes, Check::UntilIdle, "gave up waiting for the source to finish"),
        (Flaw::FinishesEarly, Check::UntilIdle, "event 0 is lost"),
        (
            Flaw::RenamesStreamsAtEachStart,
            Check::Crash,
            "Kill after 2 puts, 0 of them safe: event 0 is repeated",
        ),
        (Flaw::ShufflesAtEachStart, Check::Crash, "is not what that position held"),
        (
            Flaw::ResumesAtTheHighestMark,
            Check::Crash,
            "OneBehind after 2 puts, 0 of them safe: event 0 is lost",
        ),
        (Flaw::CountsOnFromTheMark, Check::Crash, "MidPut after 2 puts, 0 of them safe: event 0 is repeated"),
        (Flaw::DestroysWhatItReads, Check::Safety, "after 2 puts, 0 of them safe: event 0 is lost"),
        (Flaw::DestroysBeyondTheReceipt, Check::Safety, "after 3 puts, 2 of them safe: event 7 is lost"),
        (Flaw::DestroysAtClose, Check::Safety, "event 0 is lost"),
        (Flaw::NeverRetires, Check::Retirement, "to be retired"),
        (Flaw::RetiresOnlyOnce, Check::Retirement, "to be retired"),
        (Flaw::ReusesNames, Check::Retirement, "is used again"),
        (Flaw::DoesNotRescue, Check::Stop, "event 7 is lost"),
    ];
    for (flaw, check, expected) in cases {
        assert_fails(check, &mut Model(flaw, Arc::default()), expected);
    }
}
