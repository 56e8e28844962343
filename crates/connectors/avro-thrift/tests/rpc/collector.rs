//! A source whose puts go into a list that ignores no repeats, so that any repeat shows.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::Mutex;
use tailrace_core::plan::{Component, SinkPlan, SourcePlan};
use tailrace_core::sink::Sink;
use tailrace_core::source::{Cursor, Poll, Put, SourceContext};
use tailrace_core::testing::{SimHost, configure, sink_context, source_context};
use tailrace_core::{Batch, ErrorKind, RealHost, Result, Tally};

#[derive(Default)]
pub struct Stored {
    pub batches: Vec<Batch>,
    pub cursors: BTreeMap<String, Cursor>,
    /// Stores events, but never says so.
    pub loses_replies: bool,
    /// How many batches it has room for, if that is limited.
    pub capacity: Option<usize>,
}

pub struct Collector {
    pub port: u16,
    pub stored: Arc<Mutex<Stored>>,
    pub host: Arc<SimHost>,
    pub tally: Tally,
    plan: SourcePlan,
    running: Option<(Arc<AtomicBool>, JoinHandle<()>)>,
}

fn plan(component: &Component<SourcePlan>, port: u16, keys: &[(&str, &str)]) -> SourcePlan {
    configure(component, &[&[("bind", "127.0.0.1"), ("port", &port.to_string())], keys].concat()).unwrap()
}

impl Collector {
    pub fn restart_with(&mut self, component: &Component<SourcePlan>, keys: &[(&str, &str)]) {
        self.plan = plan(component, self.port, keys);
        self.restart();
    }

    pub fn start(component: &Component<SourcePlan>, keys: &[(&str, &str)]) -> Self {
        let port = tailrace_testkit::free_port().unwrap();
        let (stored, tally) = Default::default();
        let mut this = Self {
            port,
            stored,
            host: SimHost::new(1),
            tally,
            plan: plan(component, port, keys),
            running: None,
        };
        this.restart();
        this
    }

    pub fn restart(&mut self) {
        self.stop();
        let (resume, tally) = (self.stored.lock().cursors.clone(), self.tally.clone());
        let context = SourceContext { resume, tally, ..source_context(self.host.clone()) };
        let mut source = (self.plan.open)(context).unwrap();
        let (stored, stop) = (self.stored.clone(), Arc::new(AtomicBool::new(false)));
        let thread = std::thread::spawn({
            let stop = stop.clone();
            move || {
                while !stop.load(Relaxed) {
                    if let Poll::Put(put) = source.poll(Duration::from_millis(5)).unwrap() {
                        stored.lock().put(put);
                    }
                }
            }
        });
        self.running = Some((stop, thread));
    }

    pub fn stop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            stop.store(true, Relaxed);
            thread.join().unwrap();
        }
    }

    pub fn bodies(&self) -> Vec<String> {
        let stored = self.stored.lock();
        stored
            .batches
            .iter()
            .flat_map(Batch::iter)
            .map(|event| String::from_utf8_lossy(event.body()).into())
            .collect()
    }

    /// A sink that sends here.
    pub fn sink(&self, component: &Component<SinkPlan>, keys: &[(&str, &str)]) -> Result<Box<dyn Sink>> {
        let plan = configure(
            component,
            &[&[("hostname", "127.0.0.1"), ("port", &self.port.to_string())], keys].concat(),
        );
        (plan?.open)(sink_context(Arc::new(RealHost::default())))
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Stored {
    fn put(&mut self, put: Put) {
        let ack = put.ack.unwrap();
        if self.capacity.is_some_and(|capacity| self.batches.len() >= capacity) {
            return ack.send(Err(ErrorKind::Other.retry("full")));
        }
        self.cursors.extend(put.cursors);
        if let Some(progress) = put.progress {
            let before = self.cursors.insert(progress.stream, progress.end.clone());
            assert!(before.expect("the stream is announced").position <= progress.end.position);
        }
        self.cursors.retain(|name, _| !put.retired.contains(name));
        if !self.loses_replies || put.batch.is_empty() {
            ack.send(Ok(()));
        }
        self.batches.extend(Some(put.batch).filter(|batch| !batch.is_empty()));
    }
}
