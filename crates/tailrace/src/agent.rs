//! `tailrace agent`.

#[cfg(feature = "iceberg")]
mod embedded;
mod monitoring;
mod systemd;

use std::io::Write;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
#[cfg(feature = "iceberg")]
pub use embedded::{Embedded, embed};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use tailrace_config::{Purpose, Request};
use tailrace_core::settings::Severity;
use tailrace_core::{RealHost, printable};
use tailrace_monitor::snapshot::State;
use tailrace_monitor::{Monitor, Topology};
use tailrace_runtime::{Agent, Options};
use tracing::{error, info, warn};

use crate::options::{self, ConfigArgs};
use crate::summary::{Progress, Waiting, summary};
use crate::watch::Watch;
use crate::{logging, status};

/// How often the main thread summarises repeated log lines, tries a taken monitoring port again, and
/// looks why `--until-idle` waits.
const CHORES: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigArgs,
    /// Deliver what the sources hold now, print a summary and exit
    #[arg(long)]
    until_idle: bool,
    /// Give up the unsettled commit of a sink whose destination is gone, and deliver its events again
    #[arg(long, value_name = "SINK")]
    abandon: Vec<String>,
    /// Seconds between looks for a changed configuration; 0 for never
    #[arg(short = 'i', long, value_name = "SECONDS", default_value_t = 30)]
    poll_interval: u32,
    /// Reload only on SIGHUP
    #[arg(long)]
    no_reload_conf: bool,
    /// Read the configuration and exit
    #[arg(short, long)]
    dryrun: bool,
    #[command(flatten)]
    java: JavaOnly,
}

/// Options of `flume-ng` that only a JVM could obey.
#[derive(clap::Args)]
struct JavaOnly {
    #[arg(long, hide = true)]
    plugins_path: Option<String>,
    #[arg(short, long, hide = true)]
    backup_directory: Option<String>,
    #[arg(short, long, hide = true)]
    auth_provider: Option<String>,
    #[arg(long, hide = true)]
    conf_user: Option<String>,
    #[arg(long, hide = true)]
    conf_password: Option<String>,
    #[arg(short = 'z', long = "zkConnString", hide = true)]
    zookeeper: Option<String>,
    #[arg(short = 'p', long = "zkBasePath", hide = true)]
    zookeeper_path: Option<String>,
    #[arg(long, hide = true)]
    conf_provider: Option<String>,
    /// Flume ignores words that belong to no option, as in `-Dflume.root.logger=INFO, console`.
    #[arg(hide = true)]
    strays: Vec<String>,
}

/// Why the main thread wakes.
enum Wake {
    Reload,
    Stop,
}

pub fn run(args: &Args, jvm_options: &[String]) -> Result<()> {
    if args.java.zookeeper.is_some() || args.java.conf_provider.is_some() {
        bail!(
            "Tailrace reads no configuration from ZooKeeper or a Java provider; save it as a file and pass that with -f"
        );
    }
    let mut request = args.config.request(jvm_options, Purpose::Run)?;
    report_without_effect(&args.java, &request);
    let (wake, wakes) = mpsc::channel();
    forward_signals(wake.clone()).context("cannot handle signals")?;
    let mut watch = (!args.no_reload_conf && args.poll_interval > 0).then(|| {
        Watch::new(
            [&request.files[..], &request.class_maps].concat(),
            Duration::from_secs(args.poll_interval.into()),
        )
    });
    let topology = prepare(&request)?;
    let name = request.agent.insert(topology.plan.name.clone()).clone();
    let port = monitoring::port(&request.environment)?;
    if args.dryrun {
        info!("agent \"{name}\" would start");
        return Ok(());
    }

    let (started, _repeats) = (Instant::now(), logging::summarise_repeats());
    let on_end = Arc::new(move || drop(wake.send(Wake::Stop)));
    let options = Options {
        host: Arc::new(RealHost::default()),
        until_idle: args.until_idle,
        abandon: args.abandon.clone(),
        on_end,
    };
    let monitor = Monitor::start(topology.clone(), logging::mask)?;
    let mut server = port.map(|port| monitoring::Serving::start(&monitor, port, &topology));
    let agent = start(attach(topology)?, options, &monitor)?;
    info!("agent \"{name}\" started");
    systemd::ready();
    let mut progress = args.until_idle.then(Progress::on_terminal).flatten();
    let mut waiting = args.until_idle.then(Waiting::default);
    loop {
        let timers = [watch.as_ref().map(Watch::wait), progress.as_ref().map(|_| Progress::INTERVAL)];
        let wanted = match wakes.recv_timeout(timers.into_iter().flatten().fold(CHORES, Duration::min)) {
            Ok(Wake::Reload) => true,
            Err(mpsc::RecvTimeoutError::Timeout) => watch.as_mut().is_some_and(Watch::changed),
            Ok(Wake::Stop) | Err(mpsc::RecvTimeoutError::Disconnected) => break,
        };
        if wanted {
            watch.iter_mut().for_each(Watch::loading);
            reload(&agent, &monitor, &request);
        }
        progress.iter_mut().for_each(|progress| progress.show(&agent.report()));
        waiting.iter_mut().for_each(|waiting| waiting.explain(&monitor.instruments().read()));
        server.iter_mut().for_each(monitoring::Serving::try_to_open);
        logging::report_repeats();
    }
    systemd::stopping();
    monitor.set_state(State::Stopping);
    let (report, outcome) = agent.stop();
    drop(progress);
    let lines = summary(&report, started.elapsed());
    if args.until_idle {
        // A closed pipe must not hide how the run ended.
        drop(writeln!(std::io::stdout(), "{}", lines.join("\n")));
    } else {
        lines.iter().for_each(|line| info!("{line}"));
    }
    outcome?;
    info!("agent \"{name}\" stopped");
    Ok(())
}

fn start(topology: Topology, options: Options, monitor: &Arc<Monitor>) -> Result<Agent> {
    let agent = Agent::start_measured(topology.plan.clone(), options, monitor.instruments())?;
    monitor.run(topology);
    Ok(agent)
}

fn reload(agent: &Agent, monitor: &Arc<Monitor>, request: &Request) {
    systemd::reloading();
    let apply = |topology: Topology| {
        monitor.set_state(State::Reloading);
        agent.reload(topology.plan.clone())?;
        Ok(topology)
    };
    match prepare(request).and_then(attach).and_then(apply) {
        Ok(topology) => {
            monitor.run(topology);
            info!("configuration reloaded");
        }
        Err(cause) => {
            monitor.set_state(State::Running);
            error!("not reloaded, so the old configuration keeps running: {cause:#}");
        }
    }
    systemd::ready();
}

/// Loads the configuration and logs what is odd about it.
fn prepare(request: &Request) -> Result<Topology> {
    let (plan, loaded) = options::load(request)?;
    for problem in &loaded.problems {
        match problem.severity {
            Severity::Notice => info!("{}", loaded.one_line(problem)),
            _ => warn!("{}", loaded.one_line(problem)),
        }
    }
    Ok(status::topology(plan, &loaded))
}

/// Adds the import of any backlog that Flume left in the channels' folders.
fn attach(mut topology: Topology) -> Result<Topology> {
    tailrace_flume_import::attach(&mut topology.plan)?;
    Ok(topology)
}

fn report_without_effect(java: &JavaOnly, request: &Request) {
    for word in &java.strays {
        // After `-D NAME=VALUE` the value may be a secret.
        let name = word.split('=').next().unwrap_or_default();
        warn!("\"{}\" belongs to no option and is ignored; -DNAME=VALUE takes no spaces", printable(name));
    }
    let property = |name| request.environment.properties.get(name);
    for (option, value, why) in [
        ("--plugins-path", java.plugins_path.as_ref(), "Java classes do not run; see --class-map"),
        ("--backup-directory", java.backup_directory.as_ref(), "the configuration is always a local file"),
        ("--auth-provider", java.auth_provider.as_ref(), "the configuration is always a local file"),
        ("--conf-user", java.conf_user.as_ref(), "the configuration is always a local file"),
        ("--conf-password", java.conf_password.as_ref(), "the configuration is always a local file"),
        ("--zkBasePath", java.zookeeper_path.as_ref(), "the configuration is always a local file"),
        ("-Dlookups", property("lookups"), "only the built-in ${...} prefixes exist"),
    ] {
        if value.is_some() {
            warn!("{option} has no effect: {why}");
        }
    }
}

fn forward_signals(wake: mpsc::Sender<Wake>) -> std::io::Result<()> {
    let mut signals = signal_hook::iterator::Signals::new([SIGHUP, SIGINT, SIGTERM])?;
    std::thread::Builder::new().name("signals".into()).spawn(move || {
        let mut stopping = false;
        for signal in &mut signals {
            if signal == SIGHUP {
                drop(wake.send(Wake::Reload));
            } else if std::mem::replace(&mut stopping, true) {
                // To the channels this is a crash, which they are built to survive.
                signal_hook::low_level::exit(128 + signal);
            } else {
                drop(wake.send(Wake::Stop));
                info!("stopping: committing and closing; a second signal exits at once");
            }
        }
    })?;
    Ok(())
}
