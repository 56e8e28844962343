//! The sending side of a hop.

use serde::{Deserialize, Serialize};
use tailrace_core::sink::{Changes, Recorder, Replay, State};
use tailrace_core::stored::Stored;
use tailrace_core::{Batch, ErrorKind, Event, Host, Result};

use super::message::{self, Run, Terms};
use crate::link::Link;

/// Calls are about this large, so that the receiver stores one while the next is on its way.
const CALL_BYTES: usize = 1 << 20;
/// Few enough that their replies fit into a socket's buffer unread.
const MOST_CALLS_IN_FLIGHT: u32 = 64;
const STATE_KEY: &str = "stream";

/// The stream of the last commit, kept only to tell the receiver when it may forget it.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct LastStream(u128);

impl Stored for LastStream {
    const NAME: &'static str = "avro sink state";
    const VERSION: u8 = 1;
}

/// Where a checkpoint's events stand in their stream.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Binding {
    stream: u128,
    succeeds: u128,
    first: u64,
    /// What decided which events were too large, so that a replay leaves out the same ones.
    frame_limit: u64,
}

/// One run's stream, and the events of its current checkpoint.
pub struct Sender {
    stream: u128,
    succeeds: u128,
    /// The position of the checkpoint's first event, and the one after its last.
    first: u64,
    next: u64,
    held: Vec<Run>,
    attached: Option<u128>,
}

impl Sender {
    pub fn new(host: &dyn Host) -> Self {
        let stream = u128::from(host.random()) << 64 | u128::from(host.random());
        Self { stream, succeeds: 0, first: 0, next: 0, held: Vec::new(), attached: None }
    }

    pub fn recover(&mut self, state: &State) -> Result<()> {
        if let Some(stored) = state.get(STATE_KEY) {
            self.succeeds = LastStream::from_bytes(stored)?.0;
        }
        Ok(())
    }

    pub fn reconnected(&mut self) {
        self.attached = None;
    }

    /// Numbers events and keeps them for the commit. One that the receiver would refuse for ever
    /// becomes a dead letter, and keeps its number.
    pub fn hold(&mut self, batch: &Batch, terms: Terms, recorder: &mut dyn Recorder) -> Result<()> {
        let mut reject = |event: Event<'_>| {
            let limit = terms.frame_limit;
            let why = format!("it exceeds the receiver's maxFrameBytes ({limit}) or has too many headers");
            recorder.reject(event, &ErrorKind::TooLarge.reason(why));
        };
        cut(self.next, batch, [terms; 2], &mut self.held, &mut reject)?;
        self.next += batch.len() as u64;
        Ok(())
    }

    /// Binds the events that are held, and names the stream in the sink's state with its first commit.
    pub fn prepare(&mut self, terms: Terms, changes: &mut Changes) -> Result<Binding> {
        let Self { stream, succeeds, first, .. } = *self;
        self.first = self.next;
        if first == 0 {
            changes.insert(STATE_KEY.into(), Some(LastStream(stream).to_bytes()?));
        }
        Ok(Binding { stream, succeeds, first, frame_limit: terms.frame_limit as u64 })
    }

    /// Sends what is held, and returns once the receiver has stored it.
    pub fn commit(&mut self, binding: &Binding, link: &mut Link) -> Result<()> {
        let terms = self.attach(binding, link)?;
        send(&std::mem::take(&mut self.held), terms, link)?;
        await_replies(link, 0)
    }

    /// Sends an earlier run's intent again, on that run's stream. `terms` are today's, which differ
    /// from the binding's if the receiver has been given another limit since.
    pub fn resend(
        &mut self,
        binding: &Binding,
        terms: Terms,
        events: &mut dyn Replay,
        link: &mut Link,
    ) -> Result<()> {
        let bound = self.attach(binding, link)?;
        let terms = Terms { frame_limit: terms.frame_limit.min(bound.frame_limit) };
        let (mut runs, mut bytes) = (Vec::new(), 0);
        while let Some((index, batch)) = events.next()? {
            if batch.is_empty() {
                continue;
            }
            // The intent already holds the dead letters.
            cut(binding.first + index, &batch, [terms, bound], &mut runs, &mut |_| {})?;
            bytes += batch.size();
            if bytes >= CALL_BYTES {
                send(&std::mem::take(&mut runs), terms, link)?;
                bytes = 0;
            }
        }
        send(&runs, terms, link)?;
        await_replies(link, 0)
    }

    /// Returns the terms that the binding was made under.
    fn attach(&mut self, binding: &Binding, link: &mut Link) -> Result<Terms> {
        let Binding { stream, succeeds, frame_limit, .. } = *binding;
        if self.attached != Some(stream) {
            link.send(&[&message::attach(stream, succeeds)])?;
            await_replies(link, 0)?;
            self.attached = Some(stream);
        }
        Ok(Terms { frame_limit: frame_limit as usize })
    }
}

/// Halves a batch until each part fits into a call. `terms` are those for several events, and those
/// under which a single one is rejected.
fn cut(
    position: u64,
    batch: &Batch,
    terms: [Terms; 2],
    runs: &mut Vec<Run>,
    reject: &mut dyn FnMut(Event<'_>),
) -> Result<()> {
    let is_small = batch.len() <= 1 || batch.size() <= CALL_BYTES;
    match if is_small { Run::new(position, batch, terms[usize::from(batch.len() <= 1)])? } else { None } {
        Some(run) => runs.push(run),
        None if batch.len() <= 1 => batch.iter().for_each(reject),
        None => {
            let half = batch.len() / 2;
            cut(position, &batch.slice(0..half), terms, runs, reject)?;
            cut(position + half as u64, &batch.slice(half..batch.len()), terms, runs, reject)?;
        }
    }
    Ok(())
}

fn send(mut runs: &[Run], terms: Terms, link: &mut Link) -> Result<()> {
    while !runs.is_empty() {
        let mut bytes = 0;
        let fits = |run: &&Run| {
            bytes += run.bytes();
            bytes <= CALL_BYTES.min(terms.room())
        };
        let (call, rest) = runs.split_at(runs.iter().take_while(fits).count().max(1));
        await_replies(link, MOST_CALLS_IN_FLIGHT)?;
        link.send(&message::events(call))?;
        runs = rest;
    }
    Ok(())
}

fn await_replies(link: &mut Link, leaving: u32) -> Result<()> {
    while link.in_flight() > leaving {
        link.receive(message::read_reply)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sink::Unsent;

    #[test]
    fn version_1_is_still_read() {
        assert_eq!(LastStream::from_bytes(&[1, 0xac, 2]).unwrap(), LastStream(300));
        let binding = Binding { stream: 300, succeeds: 7, first: 128, frame_limit: 65_536 };
        assert_eq!(
            Unsent::from_bytes(&[1, 0, 0xac, 2, 7, 0x80, 1, 0x80, 0x80, 4]).unwrap(),
            Unsent::Hop(binding)
        );
        assert_eq!(Unsent::from_bytes(&[1, 1, 0xac, 2]).unwrap(), Unsent::From(300));
        let within = Unsent::FromWithin { index: 5, frame_limit: 65_536 };
        assert_eq!(Unsent::from_bytes(&[1, 3, 5, 0x80, 0x80, 4]).unwrap(), within);
    }

    #[test]
    fn an_intent_with_a_copy_is_still_read() {
        // The variant, `From(3)`, one write's index and bodies, and that the checkpoint took events.
        let stored = [&[1, 2, 1, 3, 1][..], &[9, 0, 0, 0, 0, 1, 0, 2, 0, 0], b"\x02ab", &[1]].concat();
        let Ok(Unsent::Intercepted(unsent, mut copy)) = Unsent::from_bytes(&stored) else { panic!() };
        assert_eq!(*unsent, Unsent::From(3));
        assert!(copy.is_obsolete(&mut tailrace_core::testing::NoReplay).unwrap());
        let (first, batch) = copy.next().unwrap().unwrap();
        assert_eq!((first, Vec::from_iter(batch.iter().map(|event| event.body()))), (0, vec![&b"ab"[..]]));
        assert!(copy.next().unwrap().is_none());
    }
}
