//! The source suite against the listeners, `seq`, and sources that are broken on purpose.

mod broken_listener;
mod broken_reader;
mod listeners;

use std::ops::Range;

use tailrace_conformance::Result;
use tailrace_conformance::source::{Check, Subject, check};
use tailrace_core::plan::{Registry, SourcePlan};
use tailrace_core::testing::configure;

fn real_source(name: &str, keys: &[(&str, &str)]) -> Result<SourcePlan> {
    let mut registry = Registry::default();
    tailrace_avro_thrift::register(&mut registry);
    tailrace_debug::register(&mut registry);
    tailrace_http::register(&mut registry);
    tailrace_syslog_netcat_beats::register(&mut registry);
    Ok(configure(registry.sources.iter().find(|source| source.name == name).ok_or("no such source")?, keys)?)
}

#[track_caller]
fn assert_fails(check: Check, subject: &mut (impl Subject + std::fmt::Debug), expected: &str) {
    let outcome = check.run(subject).map_err(|error| error.to_string());
    assert!(outcome.as_ref().is_err_and(|error| error.contains(expected)), "{subject:?}: {outcome:?}");
}

struct Seq;

impl Subject for Seq {
    fn plan(&mut self) -> Result<SourcePlan> {
        real_source("seq", &[("batchSize", "100")])
    }

    /// It makes these very numbers up.
    fn feed(&self, _: Range<u64>) -> Result {
        Ok(())
    }
}

#[test]
fn seq_conforms() -> Result {
    check(&mut Seq)
}
