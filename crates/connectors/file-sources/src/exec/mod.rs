//! The `exec` source: one event per line that a command prints.
//!
//! The pipe is read only inside `poll`, which is not called while a channel is full. The command
//! then blocks in its next write, so a full channel pauses it and loses nothing.
//!
//! A plain `tail -F` is not run at all. Its file is followed as `taildir` follows one, with a stored position.
//! [`tail`] and [`words`] recognise such a command. Any other runs in a [`group`], and [`lines`] cuts its output.

mod config;
mod group;
mod lines;
mod tail;
mod words;

use std::io::{self, BufRead, BufReader, PipeReader, Read};
use std::process::{ChildStderr, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use config::Config;
use group::Group;
use lines::Lines;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::Signal;
use tail::Tail;
use tailrace_core::plan::{Component, Input, Sampling, SourcePlan};
use tailrace_core::source::{Poll, Source, SourceContext};
use tailrace_core::trial::SampleCutter;
use tailrace_core::{Batch, Context, Count, ErrorKind, Result, printable};

use crate::taildir;

pub(crate) const EXEC: Component<SourcePlan> = Component {
    name: "exec",
    classes: &["org.apache.flume.source.ExecSource"],
    summary: "Runs a command and makes an event of each line that it prints. A plain `tail -F FILE` is followed natively.",
    configure: |settings| {
        let config = Config::read(settings);
        if let Some(Tail { files, begin }) = config.tail {
            return taildir::follow(&files, begin, config.max_line_bytes);
        }
        let max_bytes = config.max_line_bytes;
        let sampling =
            Sampling::Stream(Arc::new(move |context| Ok(Box::new(Lines::new(max_bytes, context.tally)))));
        let config = Arc::new(config);
        let open = move |context| Exec::open(config.clone(), context);
        SourcePlan {
            reads_bare_lines: true,
            splits_records: true,
            sampling: Some(sampling),
            ..SourcePlan::new(Input::Fleeting, open)
        }
    },
};

/// The size at which a put is sent.
const PUT_BYTES: usize = 512 << 10;

/// How long a command has between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(2);

/// Under `--until-idle`, printing this much shows that a command is working through a backlog.
const BUSY_BYTES: usize = 1 << 20;

const STDERR_LINE_BYTES_MAX: u64 = 8192;

struct Exec {
    config: Arc<Config>,
    context: SourceContext,
    state: State,
    lines: Lines,
    /// When the oldest line that is not yet in a put was read.
    waiting_since: Option<Duration>,
    buffer: Vec<u8>,
}

enum State {
    Running(Run),
    Resting { until: Duration },
    Ended,
}

struct Run {
    group: Group,
    output: PipeReader,
    phase: Phase,
}

#[derive(Clone, Copy)]
enum Phase {
    /// Since it last proved busy, the command has printed `bytes` and kept us waiting for `waited`.
    Reading { bytes: usize, waited: Duration },
    /// It was sent SIGTERM and may use this much more of our time. Time spent on a full channel is
    /// not its fault, and does not count.
    Terminated { grace: Duration },
    /// It was sent SIGKILL. What the pipe holds is still read, up to a bound in case a process that
    /// left the group keeps writing.
    Killed { bytes_left: usize },
}

impl Exec {
    fn open(config: Arc<Config>, context: SourceContext) -> Result<Self> {
        let state = State::Running(Run::start(&config)?);
        let lines = Lines::new(config.max_line_bytes, context.tally.clone());
        Ok(Self { config, context, state, lines, waiting_since: None, buffer: vec![0; 64 << 10] })
    }

    /// Reads once, waiting at most `wait`, and says whether anything came.
    fn read(&mut self, wait: Duration) -> bool {
        let State::Running(run) = &mut self.state else { return false };
        let start = Instant::now();
        let count = match run.read(&mut self.buffer, wait) {
            Ok(Some(0)) => return self.end_run(),
            Ok(count) => count.unwrap_or(0),
            Err(cause) => {
                tracing::error!(
                    kind = ErrorKind::from(cause.kind()).field(),
                    "cannot read the output of {}: {cause}",
                    self.config.program
                );
                return self.end_run();
            }
        };
        self.lines.feed(&self.buffer[..count]);
        match &mut run.phase {
            Phase::Reading { bytes, waited } => {
                *bytes += count;
                *waited += start.elapsed();
                if *bytes >= BUSY_BYTES {
                    run.phase = Phase::Reading { bytes: 0, waited: Duration::ZERO };
                } else if self.context.until_idle && *waited >= self.config.until_idle_timeout {
                    tracing::warn!(
                        "ending {}, which has gone quiet; raise untilIdleTimeout if it had more to print",
                        self.config.program
                    );
                    self.stop();
                }
            }
            Phase::Terminated { grace } => {
                // The minimum also ends a command that ignores the signal and never pauses.
                *grace = grace.saturating_sub(start.elapsed().max(Duration::from_millis(1)));
                if grace.is_zero() {
                    run.group.signal(Signal::KILL);
                    run.phase = Phase::Killed { bytes_left: 2 * BUSY_BYTES };
                }
            }
            Phase::Killed { bytes_left } if count > 0 && count < *bytes_left => *bytes_left -= count,
            Phase::Killed { .. } => return self.end_run(),
        }
        count > 0
    }

    /// Always false, as nothing more was read.
    fn end_run(&mut self) -> bool {
        self.lines.finish();
        let State::Running(mut run) = std::mem::replace(&mut self.state, State::Ended) else { return false };
        let program = &self.config.program;
        let status = run.group.status_within(GRACE);
        if !matches!(run.phase, Phase::Reading { .. }) {
            return false;
        }
        match status {
            Some(status) if status.success() => tracing::info!("{program} has finished"),
            Some(status) => {
                let advice = if self.config.log_stderr { "" } else { "; set logStdErr = true to see why" };
                tracing::warn!("{program} failed ({status}){advice}");
                self.context.tally.add(Count::FAILED_COMMANDS, 1);
            }
            None => tracing::warn!("{program} closed its output without exiting, and is being ended"),
        }
        if !self.context.until_idle
            && let Some(pause) = self.config.restart_after
        {
            self.state = State::Resting { until: self.context.host.now() + pause };
        }
        false
    }

    fn is_ending(&self) -> bool {
        matches!(&self.state, State::Running(run) if !matches!(run.phase, Phase::Reading { .. }))
    }

    /// How much longer the lines in hand may wait, if there are any.
    fn time_left(&mut self) -> Option<Duration> {
        if self.lines.whole().is_empty() {
            return None;
        }
        let now = self.context.host.now();
        let due = *self.waiting_since.get_or_insert(now) + self.config.batch_timeout;
        let is_full =
            self.lines.whole().len() >= self.config.batch_size || self.lines.whole().size() >= PUT_BYTES;
        let may_grow = matches!(self.state, State::Running(_)) && !is_full;
        Some(if may_grow { due.saturating_sub(now) } else { Duration::ZERO })
    }
}

impl Source for Exec {
    fn poll(&mut self, wait: Duration) -> Result<Poll> {
        if let State::Resting { until } = self.state {
            match until.saturating_sub(self.context.host.now()) {
                Duration::ZERO => self.state = State::Running(Run::start(&self.config)?),
                rest => std::thread::sleep(rest.min(wait)),
            }
        }
        let mut wait = self.time_left().map_or(wait, |left| left.min(wait));
        while self.lines.whole().size() < PUT_BYTES {
            // Once stopped we get no further poll after an idle one, so the end is awaited here.
            let patience = if self.is_ending() { GRACE / 20 } else { std::mem::take(&mut wait) };
            if !self.read(patience) && !self.is_ending() {
                break;
            }
        }
        if self.time_left() == Some(Duration::ZERO) {
            self.waiting_since = None;
            return Ok(Poll::Put(self.lines.take().into()));
        }
        Ok(if matches!(self.state, State::Ended) { Poll::Finished } else { Poll::Idle })
    }

    fn stop(&mut self) {
        match &mut self.state {
            State::Running(run @ Run { phase: Phase::Reading { .. }, .. }) => {
                run.group.signal(Signal::TERM);
                run.phase = Phase::Terminated { grace: GRACE };
            }
            State::Running(_) => {}
            state => *state = State::Ended,
        }
    }
}

impl SampleCutter for Lines {
    fn cut(&mut self, bytes: &[u8], is_last: bool) -> Result<Batch> {
        self.feed(bytes);
        if is_last {
            self.finish();
        }
        Ok(self.take())
    }
}

impl Run {
    fn start(config: &Config) -> Result<Self> {
        let spawn = || {
            let (output, writer) = io::pipe()?;
            let mut command = Command::new(&config.program);
            command.args(&config.arguments).envs(&config.variables);
            // Standard input stays open and empty, as under Java: some commands exit when it ends.
            command.stdin(Stdio::piped()).stdout(writer);
            command.stderr(if config.log_stderr { Stdio::piped() } else { Stdio::null() });
            let mut group = Group::spawn(&mut command)?;
            if let Some(stderr) = group.command.stderr.take() {
                let span = tracing::Span::current();
                std::thread::Builder::new().spawn(move || span.in_scope(|| log_lines(stderr)))?;
            }
            io::Result::Ok(Self { group, output, phase: Phase::Reading { bytes: 0, waited: Duration::ZERO } })
        };
        spawn().context(|| format!("cannot run {}", config.program))
    }

    /// `None` if nothing came in time, and zero at the end of the output.
    fn read(&mut self, buffer: &mut [u8], wait: Duration) -> io::Result<Option<usize>> {
        let timeout = Timespec::try_from(wait).ok();
        match rustix::event::poll(&mut [PollFd::new(&self.output, PollFlags::IN)], timeout.as_ref()) {
            Ok(0) | Err(rustix::io::Errno::INTR) => Ok(None),
            Ok(_) => self.output.read(buffer).map(Some),
            Err(cause) => Err(cause.into()),
        }
    }
}

fn log_lines(stderr: ChildStderr) {
    let (mut reader, mut line) = (BufReader::new(stderr), Vec::new());
    while matches!(reader.by_ref().take(STDERR_LINE_BYTES_MAX).read_until(b'\n', &mut line), Ok(1..)) {
        tracing::info!("stderr: {}", printable(line.trim_ascii_end()));
        line.clear();
    }
}
