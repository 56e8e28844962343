//! A source that clients reach through a queue in memory, with one flaw at a time.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;
use tailrace_conformance::source::{Check, Subject, check};
use tailrace_core::plan::{Input, SourcePlan};
use tailrace_core::source::{Ack, Poll, Put, Source, SourceContext};
use tailrace_core::{Batch, Result};

use crate::assert_fails;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Flaw {
    None,
    RepliesAtOnce,
    HidesARefusal,
    TakesSilenceForSuccess,
    NeverReportsSuccess,
    DropsAnEvent,
    DropsItsQueueAtAStop,
}

#[derive(Debug, Clone)]
struct Model {
    input: Input,
    flaw: Flaw,
    queue: Arc<Mutex<VecDeque<Put>>>,
}

impl Model {
    fn new(input: Input, flaw: Flaw) -> Self {
        Self { input, flaw, queue: Arc::default() }
    }
}

struct Listener {
    model: Model,
    until_idle: bool,
}

impl Source for Listener {
    fn poll(&mut self, wait: Duration) -> Result<Poll> {
        let next = self.model.queue.lock().pop_front();
        Ok(match next {
            Some(put) => Poll::Put(put),
            None if self.until_idle => Poll::Finished,
            None => {
                std::thread::sleep(wait);
                Poll::Idle
            }
        })
    }

    fn stop(&mut self) {
        if self.model.flaw == Flaw::DropsItsQueueAtAStop {
            self.model.queue.lock().clear();
        }
    }
}

impl Subject for Model {
    fn plan(&mut self) -> tailrace_conformance::Result<SourcePlan> {
        let model = self.clone();
        let open = move |SourceContext { until_idle, .. }| Ok(Listener { model: model.clone(), until_idle });
        Ok(SourcePlan::new(self.input, open))
    }

    fn feed(&self, numbers: Range<u64>) -> tailrace_conformance::Result {
        let numbers = numbers.skip(usize::from(self.flaw == Flaw::DropsAnEvent));
        let batch = Batch::of(numbers.map(|number| number.to_string()));
        let (sender, replies) = mpsc::channel();
        let ack = Ack::new(move |outcome| drop(sender.send(outcome)));
        self.queue.lock().push_back(Put { ack: Some(ack), ..batch.into() });
        if self.input == Input::Fleeting || self.flaw == Flaw::RepliesAtOnce {
            return Ok(());
        }
        match (self.flaw, replies.recv()) {
            (Flaw::HidesARefusal, Ok(_)) | (Flaw::TakesSilenceForSuccess, Err(_)) => Ok(()),
            (Flaw::NeverReportsSuccess, _) => Err("hung up".into()),
            (_, reply) => Ok(reply??),
        }
    }
}

#[test]
fn a_sound_listener_passes() -> tailrace_conformance::Result {
    check(&mut Model::new(Input::Acknowledged, Flaw::None))?;
    check(&mut Model::new(Input::Fleeting, Flaw::None))
}

#[test]
fn each_check_fails_a_listener_with_the_flaw_that_it_is_for() {
    let cases = [
        (Flaw::RepliesAtOnce, "although its put was refused"),
        (Flaw::HidesARefusal, "although its put was refused"),
        (Flaw::TakesSilenceForSuccess, "although its ack was dropped"),
        (Flaw::NeverReportsSuccess, "although its put was accepted"),
        (Flaw::DropsAnEvent, "event 0 is lost"),
    ];
    for (flaw, expected) in cases {
        assert_fails(Check::Acknowledgement, &mut Model::new(Input::Acknowledged, flaw), expected);
    }
    assert_fails(
        Check::Stop,
        &mut Model::new(Input::Fleeting, Flaw::DropsItsQueueAtAStop),
        "event 7 is lost",
    );
}
