//! `tailrace demo`.

mod access;
mod folder;
mod traffic;

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use access::Access;
use anyhow::Result;
use console::style;
use folder::Folder;
use indicatif::{ProgressBar, ProgressStyle};
use signal_hook::consts::{SIGINT, SIGTERM};
use tailrace_config::{Purpose, Request};
use tailrace_monitor::Snapshot;
use tailrace_monitor::words::{counted, number};
use traffic::{PROFILES, Service};

use crate::agent::{Embedded, embed};
use crate::logging;
use crate::options::shell_word;

const TICK: Duration = Duration::from_millis(100);
/// How long the end waits for the agent to take the last lines. What is left waits for the next run.
const LAST_LINES: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    /// The folder for the logs, the channels and the table; a later run continues in it
    #[arg(long, value_name = "DIR", default_value = "tailrace-demo")]
    dir: PathBuf,
    /// The average events a second
    #[arg(long, value_name = "EVENTS", default_value_t = 2000, value_parser = clap::value_parser!(u32).range(1..))]
    rate: u32,
    /// Stop after this long [default: at Ctrl-C]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: Option<u32>,
    /// The dashboard's port on 127.0.0.1 [default: that of the last run, or any that is free]
    #[arg(long)]
    port: Option<u16>,
}

pub fn run(args: &Args) -> Result<()> {
    let folder = Folder::prepare(&args.dir)?;
    let is_stopping = stop_on_signals()?;
    let request = Request {
        files: vec![folder.config()],
        class_maps: Vec::new(),
        agent: None,
        environment: Arc::default(),
        purpose: Purpose::Run,
    };
    // The agent comes first, because its locks keep a second demo away from the logs.
    let Access { port, token } = Access::recall(&folder.access())?;
    let agent = embed(&request, args.port.unwrap_or(port), token.clone())?;
    let kept = Access { port: agent.port(), token }.keep(&folder.access());
    let fed = kept.and_then(|()| feed(args, &folder, &agent, &is_stopping));
    // The errors are on the screen already.
    let ledger = Snapshot { errors: Vec::new(), ..agent.stop()? };
    fed?;
    let mut out = io::stdout();
    writeln!(out, "\n{}\n", crate::status::render(&ledger).trim_end())?;
    let rows = format!("The table holds {}.", counted(rows(&ledger), "row"));
    writeln!(out, "{} Run the demo again to continue, or query it:\n{}", style(rows).bold(), folder.query())?;
    Ok(())
}

/// Writes traffic until it is time to stop, and then lets the agent take the last of it.
fn feed(args: &Args, folder: &Folder, agent: &Embedded, is_stopping: &AtomicBool) -> Result<()> {
    let services = PROFILES.iter().map(|profile| Service::open(profile, &folder.logs(profile.name)));
    let mut services = services.collect::<Result<Vec<_>>>()?;
    introduce(args, folder, agent)?;
    let (started, mut counts) = (Instant::now(), LiveCounts::new());
    let limit = args.seconds.map_or(Duration::MAX, |seconds| Duration::from_secs(seconds.into()));
    let mut elapsed = Duration::ZERO;
    while elapsed < limit && !is_stopping.load(Ordering::SeqCst) && !agent.has_ended() {
        std::thread::sleep(TICK);
        elapsed = started.elapsed().min(limit);
        for service in &mut services {
            let name = service.profile.name;
            service.write(args.rate.into(), elapsed.as_secs_f64(), || accepted(&agent.snapshot(), name))?;
        }
        counts.show(elapsed, agent)?;
    }
    let is_taken = |snapshot: Snapshot| {
        services.iter().all(|service| accepted(&snapshot, service.profile.name) >= service.lines)
            && snapshot.channels.values().all(|channel| channel.waiting == 0)
    };
    let ending = Instant::now();
    while !is_taken(agent.snapshot()) && !agent.has_ended() && ending.elapsed() < LAST_LINES {
        std::thread::sleep(TICK);
    }
    Ok(())
}

fn introduce(args: &Args, folder: &Folder, agent: &Embedded) -> io::Result<()> {
    let (config, rate) = (shell_word(&folder.shown_config()), number(args.rate.into()));
    // Under `cargo run` the program is not on the PATH.
    let program = shell_word(std::env::args_os().next().unwrap_or_default().as_ref());
    let label = |text| style(format!("{text:<10}")).bold();
    writeln!(
        io::stdout(),
        "\nTwo made-up services are logging about {rate} requests a second, and Tailrace is putting each\n\
         into the Iceberg table demo.requests exactly once. A few lines are malformed, to show dead letters.\n\
         \n{} {}\
         \n{} {program} top -f {config}\
         \n{} {program} tap web -f {config}\
         \n{} pip install 'pyiceberg[pyarrow,sql-sqlite]', and then\n{}\n\
         \nCtrl-C ends the demo. Or try kill -9 {}, run it again, and see that the ledger still adds up.\n",
        label("Dashboard"),
        style(agent.url()).cyan().underlined(),
        label("Watch"),
        label("Sample"),
        label("Query"),
        style(folder.query()).dim(),
        std::process::id(),
    )
}

/// A line of counts, kept up to date on a terminal and printed now and then elsewhere.
struct LiveCounts {
    bar: Option<ProgressBar>,
    due: Duration,
}

impl LiveCounts {
    fn new() -> Self {
        let mut bar = None;
        if io::stdout().is_terminal()
            && io::stderr().is_terminal()
            && let Ok(style) = ProgressStyle::with_template("{spinner:.cyan} {wide_msg}")
        {
            logging::show_above(bar.insert(ProgressBar::new_spinner().with_style(style)));
        }
        Self { bar, due: Duration::ZERO }
    }

    fn show(&mut self, elapsed: Duration, agent: &Embedded) -> io::Result<()> {
        if let Some(bar) = &self.bar {
            bar.tick();
        }
        if elapsed < self.due {
            return Ok(());
        }
        self.due = elapsed + if self.bar.is_some() { TICK * 5 } else { TICK * 50 };
        let snapshot = agent.snapshot();
        let read: u64 = snapshot.sources.values().map(|source| source.accepted).sum();
        let queued: u64 = snapshot.channels.values().map(|channel| channel.queued).sum();
        let dead: u64 = snapshot.sinks.values().map(|sink| sink.dead_lettered).sum();
        let [read, rows, queued, dead] = [read, rows(&snapshot), queued, dead].map(number);
        let time = format!("{}:{:02}", elapsed.as_secs() / 60, elapsed.as_secs() % 60);
        let line = format!("{time}  {read} read, {rows} in the table, {queued} queued, {dead} dead-lettered");
        match &self.bar {
            Some(bar) => bar.set_message(line),
            None => writeln!(io::stdout(), "{line}")?,
        }
        Ok(())
    }
}

impl Drop for LiveCounts {
    fn drop(&mut self) {
        if let Some(bar) = &self.bar {
            bar.finish_and_clear();
        }
    }
}

fn accepted(snapshot: &Snapshot, source: &str) -> u64 {
    snapshot.sources.get(source).map_or(0, |source| source.accepted)
}

fn rows(snapshot: &Snapshot) -> u64 {
    snapshot.sinks.get("table").map_or(0, |sink| sink.delivered)
}

/// A flag that the first signal sets. A second one exits at once, which the channels are built to survive.
fn stop_on_signals() -> io::Result<Arc<AtomicBool>> {
    let flag = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_shutdown(signal, 128 + signal, flag.clone())?;
        signal_hook::flag::register(signal, flag.clone())?;
    }
    Ok(flag)
}
