//! Each check is a short story, and ends with an audit of the channels.

use tailrace_core::ErrorKind;
use tailrace_core::plan::Input;
use tailrace_core::source::{Poll, Put};

use super::driver::{Driver, Instance, LOT};
use super::{Subject, require};
use crate::Result;

/// One check of the suite. It passes at once if it does not apply to the source's kind of input.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Check {
    /// Under `until_idle` the source hands over what is there, and finishes.
    UntilIdle,
    /// A replayable source crashes after every put, and resumes from every cursor and mark that may be left.
    Crash,
    /// What was not reported safe can be read again, even after a clean stop.
    Safety,
    /// A stream that has ended is retired, once more if a crash brings it back, and its name is not used again.
    Retirement,
    /// A stop hands over what cannot be read again.
    Stop,
    /// A client hears of success if its put is accepted, and not if that is refused or gets no answer.
    Acknowledgement,
}

/// What becomes of the puts that are not yet safe.
#[derive(Debug, Clone, Copy)]
enum Crash {
    /// The channels keep them.
    Kill,
    /// The channels keep all but the second half of the last, so their marks lie beyond their cursors.
    MidPut,
    /// One channel keeps them and the other does not.
    OneBehind,
    /// They are lost.
    PowerCut,
    /// They are lost after the source was closed, as they are in a memory channel without a journal.
    AfterStop,
}

const CRASHES: [Crash; 4] = [Crash::Kill, Crash::MidPut, Crash::OneBehind, Crash::PowerCut];

impl Check {
    /// Every check.
    pub const ALL: [Self; 6] =
        [Self::UntilIdle, Self::Crash, Self::Safety, Self::Retirement, Self::Stop, Self::Acknowledgement];

    /// Runs it. The error names the check and what went wrong.
    pub fn run(self, subject: &mut dyn Subject) -> Result {
        self.tell(subject).map_err(|cause| format!("conformance check {self:?}: {cause}").into())
    }

    fn tell(self, subject: &mut dyn Subject) -> Result {
        let mut driver = Driver::new(subject)?;
        match (self, driver.plan.input) {
            (Self::UntilIdle, _) => until_idle(&mut driver),
            (Self::Crash, Input::Replayable) => CRASHES.iter().try_for_each(|it| it.at_every_put(subject)),
            (Self::Safety, Input::Replayable) => Crash::AfterStop.at_every_put(subject),
            (Self::Retirement, Input::Replayable) => retirement(&mut driver),
            (Self::Stop, Input::Replayable | Input::Fleeting) => stop(&mut driver),
            (Self::Acknowledgement, Input::Acknowledged | Input::Hop) => acknowledgement(&mut driver),
            _ => Ok(()),
        }
    }
}

impl Crash {
    /// Tries every number of puts with every smaller number of safe ones, for as long as the source has puts.
    fn at_every_put(self, subject: &mut dyn Subject) -> Result {
        for puts in 1.. {
            let mut had_enough = false;
            for safe in 0..puts {
                let place = |cause| format!("{self:?} after {puts} puts, {safe} of them safe: {cause}");
                had_enough |= self.after(puts, safe, &mut Driver::new(subject)?).map_err(place)?;
            }
            if !had_enough {
                break;
            }
        }
        Ok(())
    }

    /// Returns whether the source had that many puts.
    fn after(self, puts: usize, safe_puts: usize, driver: &mut Driver) -> Result<bool> {
        driver.feed()?;
        let mut source = driver.open(false)?;
        source.safe_puts = safe_puts;
        while source.puts < puts && follow(&mut source, 3)? {}
        let had_enough = source.puts == puts;
        if matches!(self, Self::AfterStop) {
            source.stop()?
        } else {
            drop(source)
        }
        self.undo_puts(driver);
        until_idle(driver).map(|()| had_enough)
    }

    fn undo_puts(self, Driver { channels, earlier, .. }: &mut Driver) {
        match self {
            Self::Kill => {}
            Self::MidPut => channels.fill(earlier.mid_put.clone()),
            Self::OneBehind => channels[0] = earlier.in_all.clone(),
            Self::PowerCut | Self::AfterStop => channels.fill(earlier.safe.clone()),
        }
    }
}

/// Feeds one more lot and reads to the end. Most other stories end with this one.
fn until_idle(driver: &mut Driver) -> Result {
    if driver.plan.input == Input::Replayable {
        driver.feed()?;
    }
    let mut source = driver.open(true)?;
    // Such input exists only while the source is open.
    if source.driver.plan.input == Input::Fleeting {
        source.driver.feed()?;
    }
    loop {
        match source.poll("the source to finish under until_idle")? {
            Poll::Put(put) => source.store(put)?,
            Poll::Idle => {}
            Poll::Finished => break,
        }
    }
    source.stop()?;
    driver.audit()
}

fn retirement(driver: &mut Driver) -> Result {
    driver.feed()?;
    // The power cut undoes the retirement, so the second instance gets the stream back.
    for _ in 0..2 {
        let mut source = driver.open(false)?;
        while follow(&mut source, 1)? {}
        let have_ended = source.driver.subject.end_streams()?;
        while have_ended && source.driver.channels[0].has_open_stream() {
            if let Poll::Put(put) = source.poll("a stream that has ended to be retired")? {
                source.store(put)?;
            }
        }
        drop(source);
        Crash::PowerCut.undo_puts(driver);
    }
    until_idle(driver)
}

fn stop(driver: &mut Driver) -> Result {
    let mut source = driver.open(false)?;
    while source.driver.channels[0].events.is_empty() && follow(&mut source, 1)? {}
    source.driver.feed()?;
    source.driver.subject.end_streams()?;
    source.stop()?;
    if driver.plan.input == Input::Replayable { until_idle(driver) } else { driver.audit() }
}

/// A source that replies before the ack cannot know the outcome, so no clock is needed to catch it.
fn acknowledgement(driver: &mut Driver) -> Result {
    driver.fed = LOT;
    let refused = serve_client(driver, Some(Err(ErrorKind::ChannelFull.retry("the channel is full"))))?;
    require(refused.is_err(), "the client heard of success although its put was refused")?;
    let unanswered = serve_client(driver, None)?;
    require(unanswered.is_err(), "the client heard of success although its ack was dropped")?;
    let accepted = serve_client(driver, Some(Ok(())))?;
    accepted.map_err(|cause| format!("the client failed although its put was accepted: {cause}"))?;
    driver.audit()
}

/// Gives each of a client's puts this outcome, and returns what the client made of it.
fn serve_client(driver: &mut Driver, outcome: Option<tailrace_core::Result<()>>) -> Result<Result> {
    std::thread::scope(|scope| {
        // An error drops the source before the client is joined, which ends the client's wait.
        let subject = driver.subject;
        let mut source = driver.open(false)?;
        let client = scope.spawn(|| subject.feed(0..LOT));
        while !client.is_finished() {
            let Poll::Put(put) = source.poll("the client to get its answer")? else { continue };
            let (Some(ack), Some(outcome)) = (put.ack, outcome.clone()) else { continue };
            if outcome.is_ok() {
                source.store(Put { ack: None, ..put })?;
            }
            ack.send(outcome);
        }
        client.join().map_err(|_| "the client panicked".into())
    })
}

/// Stores the next put, and returns false if there is none. Whenever the source has caught up it is fed again,
/// up to this many lots, so that one stream can have several puts.
fn follow(source: &mut Instance, lots: u64) -> Result<bool> {
    loop {
        let has_caught_up = source.driver.channels[0].events.len() as u64 >= source.driver.fed;
        if has_caught_up && source.driver.fed < lots * LOT {
            source.driver.feed()?;
            continue;
        }
        match source.poll("events that were fed")? {
            Poll::Put(put) => return source.store(put).map(|()| true),
            Poll::Idle if !has_caught_up => {}
            Poll::Idle | Poll::Finished => return Ok(false),
        }
    }
}
