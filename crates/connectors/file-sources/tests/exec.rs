//! The `exec` source with real commands.
//!
//! These tests are a program of their own. A child that is being started holds copies of its parent's open
//! files, which would look like writers to the other sources' tests.

use std::ops::Range;
use std::time::Duration;

use tailrace_core::Count;
use tailrace_core::plan::{Component, Input, Registry, SourcePlan};
use tailrace_core::settings::Settings;
use tailrace_core::source::{Poll, Source, SourceContext};
use tailrace_core::testing::{SimHost, configure, source_context};

const WAIT: Duration = Duration::from_millis(10);

fn exec() -> Component<SourcePlan> {
    let mut registry = Registry::default();
    tailrace_file_sources::register(&mut registry);
    registry.sources.into_iter().find(|source| source.name == "exec").unwrap()
}

fn open(command: &str, keys: &[(&str, &str)], context: SourceContext) -> Box<dyn Source> {
    let keys = [&[("shell", "/bin/sh -c"), ("command", command)], keys].concat();
    (configure(&exec(), &keys).unwrap().open)(context).unwrap()
}

fn lines(poll: Poll) -> Option<Vec<String>> {
    let Poll::Put(put) = poll else { return None };
    Some(put.batch.iter().map(|event| event.body().escape_ascii().to_string()).collect())
}

fn next_put(source: &mut dyn Source) -> Vec<String> {
    (0..3000).find_map(|_| lines(source.poll(WAIT).unwrap())).expect("a put")
}

fn until_finished(source: &mut dyn Source) -> Vec<String> {
    let polls = std::iter::repeat_with(|| source.poll(WAIT).unwrap());
    polls.take_while(|poll| !matches!(poll, Poll::Finished)).filter_map(lines).flatten().collect()
}

/// Stops the source as the runtime does.
fn stop(source: &mut dyn Source) -> Vec<String> {
    source.stop();
    std::iter::from_fn(|| lines(source.poll(Duration::ZERO).unwrap())).flatten().collect()
}

/// A command that prints the file `lot` whenever that appears, and then removes it.
struct Printer(tempfile::TempDir);

impl tailrace_conformance::source::Subject for Printer {
    fn plan(&mut self) -> tailrace_conformance::Result<SourcePlan> {
        let dir = self.0.path().display();
        let command = format!("cd '{dir}'; while :; do [ -e lot ] && cat lot && rm lot; sleep 0.01; done");
        let keys = [("shell", "/bin/sh -c"), ("command", &command), ("untilIdleTimeout", "100ms")];
        Ok(configure(&exec(), &keys)?)
    }

    fn feed(&self, numbers: Range<u64>) -> tailrace_conformance::Result {
        let [draft, lot] = ["draft", "lot"].map(|name| self.0.path().join(name));
        std::fs::write(&draft, numbers.map(|number| format!("{number}\n")).collect::<String>())?;
        std::fs::rename(draft, &lot)?;
        Ok(tailrace_testkit::wait_for("the command to print", || !lot.exists())?)
    }
}

#[test]
fn a_command_conforms() -> tailrace_conformance::Result {
    tailrace_conformance::source::check(&mut Printer(tempfile::tempdir()?))
}

#[test]
fn all_output_arrives_and_a_failure_is_counted() {
    let context = source_context(SimHost::new(0));
    let mut source = open(r"seq 200000; printf '\377end'; exit 3", &[], context.clone());
    let expected = (1..=200_000).map(|n| n.to_string()).chain([r"\xffend".to_owned()]);
    assert!(until_finished(&mut *source).into_iter().eq(expected));
    assert_eq!(context.tally.get(Count::figure("commands_failed")), 1);
}

#[test]
fn a_line_is_handed_over_at_once() {
    assert_eq!(next_put(&mut *open("echo a; sleep 600", &[], source_context(SimHost::new(0)))), ["a"]);
}

#[test]
fn a_short_batch_waits_for_a_timeout_that_is_set() {
    let host = SimHost::new(0);
    let mut source = open("echo a; sleep 600", &[("batchTimeout", "3000")], source_context(host.clone()));
    let put = (0..3000).find_map(|_| {
        host.advance(Duration::from_millis(500));
        lines(source.poll(WAIT).unwrap())
    });
    assert_eq!(put.unwrap(), ["a"]);
    assert!(tailrace_core::Host::now(&*host) > Duration::from_secs(3));
}

#[test]
fn a_restart_waits_for_the_throttle() {
    let host = SimHost::new(0);
    let mut source = open("echo a", &[("restart", "true")], source_context(host.clone()));
    for _ in 0..2 {
        assert_eq!(next_put(&mut *source), ["a"]);
        assert!((0..5).all(|_| matches!(source.poll(WAIT).unwrap(), Poll::Idle)));
        host.advance(Duration::from_secs(10));
    }
}

#[test]
fn stopping_delivers_the_last_words() {
    let command = "trap 'printf bye; exit' TERM; echo hi; while :; do sleep 0.01; done";
    let mut source = open(command, &[("batchSize", "1")], source_context(SimHost::new(0)));
    assert_eq!(next_put(&mut *source), ["hi"]);
    assert_eq!(stop(&mut *source), ["bye"]);
}

#[test]
fn a_command_that_ignores_sigterm_is_killed() {
    let command = "trap '' TERM; echo $$; exec sleep 600";
    let mut source = open(command, &[("batchSize", "1")], source_context(SimHost::new(0)));
    let process = format!("/proc/{}", next_put(&mut *source)[0]);
    assert!(stop(&mut *source).is_empty());
    assert!(!std::path::Path::new(&process).exists());
}

#[test]
fn until_idle_ends_a_command_that_only_trickles() {
    let context = SourceContext { until_idle: true, ..source_context(SimHost::new(0)) };
    let keys = [("untilIdleTimeout", "1s"), ("restart", "true")];
    let mut source = open("while :; do echo tick; sleep 0.01; done", &keys, context);
    assert_eq!(until_finished(&mut *source)[0], "tick");
}

#[test]
fn a_missing_program_is_named_without_its_arguments() {
    let plan = configure(&exec(), &[("command", "/no/such --password=x")]).unwrap();
    let error = (plan.open)(source_context(SimHost::new(0))).err().unwrap();
    assert_eq!(error.to_string(), "cannot run /no/such: No such file or directory (os error 2)");
}

#[test]
fn a_plain_tail_is_followed_natively_and_any_other_is_warned_of() {
    let verdict = |shell: &str, command: &str| {
        let keys = [("command", command), ("shell", shell)];
        let mut settings = Settings::of(keys.into_iter().filter(|(_, value)| !value.is_empty()));
        let input = (exec().configure)(&mut settings).input;
        let says = |text| settings.problems.iter().any(|problem| problem.message.contains(text));
        match (input, says("natively"), says("loses or repeats")) {
            (Input::Replayable, true, false) => "native",
            (Input::Fleeting, false, true) => "warned",
            (Input::Fleeting, false, false) => "run",
            other => panic!("{command}: {other:?}"),
        }
    };
    for (shell, command, expected) in [
        ("", "tail -F a", "native"),
        ("/bin/sh -c", "tail --follow=name 'a b'", "native"),
        ("/usr/bin/env bash -c", "/usr/bin/tail -n0 -qf a", "native"),
        ("/bin/bash -lc", "tail -F a", "warned"),
        ("/bin/sh -c", "cd /x && /usr/bin/tail -n0 -qf a | cat", "warned"),
        ("/bin/sh -c", "tail -F *.log", "warned"),
        ("/bin/sh -c", "tail -F $LOG", "warned"),
        ("", "tail -F *.log", "warned"),
        ("", "tail -qF a | cat", "warned"),
        ("", "tail -n5 a", "run"),
        ("", "tail a | cut -f2", "run"),
        ("", "kubectl logs -f tail", "run"),
    ] {
        assert_eq!(verdict(shell, command), expected, "{shell} {command}");
    }
}
