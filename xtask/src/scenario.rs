//! What crash runs and benchmarks share: options, input, output folders and verdicts.
//!
//! To add a scenario, write its function in `bench/` or `crash/`, and add a [`Scenario`] to the list in that
//! folder's `mod.rs`.

use std::fmt::Display;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use tailrace_testkit::{Agent, Audit, Scratch, target_dir};

use crate::cargo;
use crate::input::{Format, Input};

/// One crash run or benchmark.
pub struct Scenario {
    /// What selects it on the command line.
    pub name: &'static str,
    /// One line for `--list`.
    pub about: &'static str,
    /// The size of input for which its targets are stated.
    pub lines: u64,
    /// The kind of input.
    pub format: Format,
    /// Measures, and hands each figure to [`Run::judge`] or a shorthand for it.
    pub run: fn(&mut Run) -> Result<()>,
}

impl Scenario {
    /// A scenario whose full size is this many text lines.
    pub const fn text(name: &'static str, lines: u64, run: fn(&mut Run) -> Result<()>) -> Self {
        Self { name, about: "", lines, format: Format::Text, run }
    }

    /// A scenario whose full size is this many lines of JSON.
    pub const fn json(name: &'static str, lines: u64, run: fn(&mut Run) -> Result<()>) -> Self {
        Self { format: Format::Json, ..Self::text(name, lines, run) }
    }

    /// Describes it for `--list`.
    pub const fn about(self, about: &'static str) -> Self {
        Self { about, ..self }
    }
}

/// The command line of `crash` and `bench`.
#[derive(clap::Args)]
pub struct Options {
    /// The scenarios to run, or `all` [default: the first in --list]
    scenarios: Vec<String>,
    /// List the scenarios
    #[arg(long)]
    list: bool,
    /// The agent to run [default: a fresh release build]
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// How many lines of input to use [default: the scenario's full size]
    #[arg(long, value_name = "N")]
    lines: Option<u64>,
    /// Take the lines from this file, numbered from 0, instead of generating them
    #[arg(long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// How many times to repeat a timed run; the median counts
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    pub rounds: u32,
    /// How long to idle before a timed run
    #[arg(long, value_name = "SECONDS", default_value_t = 20)]
    idle: u64,
    /// How long to watch an idle or failing agent
    #[arg(long, value_name = "SECONDS", default_value_t = 60)]
    pub watch: u64,
    /// Leave out real Flume, and the targets that compare with it
    #[arg(long)]
    pub no_flume: bool,
    /// A program to compare with: `fluent-bit=FILE`, or `tailrace=FILE` for another build
    #[arg(long, value_name = "NAME=FILE")]
    peer: Vec<String>,
    /// Decides where kills land [default: random, and printed]
    #[arg(long)]
    pub seed: Option<u64>,
}

/// A scenario in progress.
pub struct Run<'a> {
    /// The scenario's name.
    pub name: &'a str,
    /// The command line.
    pub options: &'a Options,
    /// The lines to send.
    pub input: Input,
    /// Where everything is written. It is kept until the scenario runs again.
    pub folder: Scratch,
    /// The agent's program.
    pub binary: PathBuf,
    verdicts: Vec<(bool, String)>,
}

impl Run<'_> {
    /// Has later agents built with a feature that is off by default, unless `--binary` chose the program.
    pub fn use_feature(&mut self, feature: &str) -> Result<()> {
        if self.options.binary.is_none() {
            self.binary = cargo::release_build_with(feature)?;
        }
        Ok(())
    }

    /// The program that `--peer NAME=FILE` gave for this `name`.
    pub fn peer(&self, name: &str) -> Option<&str> {
        self.options.peer.iter().find_map(|peer| peer.strip_prefix(name)?.strip_prefix('='))
    }

    /// Decides where kills land. Prints the option that repeats the choice.
    pub fn rng(&self) -> Rng {
        let seed = self.options.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
        println!("--seed {seed}");
        Rng::with_seed(seed)
    }

    /// An agent in the emptied sub-folder `name`, with an empty `in/`.
    pub fn agent(&self, name: &str, config: &str) -> Result<Agent> {
        let agent = Agent::in_folder(Scratch::kept(&self.folder.path(name))?, self.binary.clone(), config)?;
        agent.mkdir("in")?;
        Ok(agent)
    }

    /// [`Self::agent`], with the whole input as `in/access.log`. That is a hard link: do not write to it.
    pub fn agent_with_input(&self, name: &str, config: &str) -> Result<Agent> {
        let agent = self.agent(name, config)?;
        let link = agent.path("in/access.log");
        fs::hard_link(&self.input.path, &link).or_else(|_| fs::copy(&self.input.path, &link).map(drop))?;
        Ok(agent)
    }

    /// Call just before a timed run. Writes to the page cache are several times cheaper straight after another
    /// program has freed its pages, so this idles first, and then reads the input back in.
    pub fn settle(&self) -> Result<()> {
        self.flush()?;
        std::thread::sleep(Duration::from_secs(self.options.idle));
        self.input.warm()
    }

    /// Finishes the disk's work on earlier runs, deletions included, so that the next is not charged for it.
    pub fn flush(&self) -> Result<()> {
        Ok(rustix::fs::syncfs(File::open(self.folder.root())?)?)
    }

    /// Prints and records a figure, its target, and whether it `met` that.
    pub fn judge(&mut self, what: &str, figure: impl Display, target: impl Display, met: bool) {
        let line = format!("{} {what}: {figure} (target: {target})", if met { "PASS" } else { "FAIL" });
        println!("{line}");
        self.verdicts.push((met, line));
    }

    /// Judges a figure that may not exceed `limit`.
    pub fn at_most(&mut self, what: &str, figure: f64, limit: f64, unit: &str) {
        self.judge(what, format!("{figure:.2} {unit}"), format!("at most {limit}"), figure <= limit);
    }

    /// Judges a figure that must reach `floor`.
    pub fn at_least(&mut self, what: &str, figure: f64, floor: f64, unit: &str) {
        self.judge(what, format!("{figure:.2} {unit}"), format!("at least {floor}"), figure >= floor);
    }

    /// Judges that `folder` holds every line of the input once.
    pub fn exactly_once(&mut self, folder: &Path) -> Result<()> {
        let audit = Audit::of_folder(self.input.lines, folder)?;
        println!("output: {}", folder.display());
        self.judge_audit("audit", &audit);
        Ok(())
    }

    /// Judges that an audit found every line once.
    pub fn judge_audit(&mut self, what: &str, audit: &Audit) {
        self.judge(what, audit, "none lost, repeated, damaged or unfinished", audit.exactly_once().is_ok());
    }

    /// Judges that an audit found every line, perhaps more than once.
    pub fn judge_no_loss(&mut self, what: &str, audit: &Audit) {
        self.judge(what, audit, "none lost or damaged", audit.at_least_once().is_ok());
    }
}

/// Runs the chosen scenarios of one `kind`, and fails if any missed a target.
pub fn main(kind: &str, all: &[Scenario], options: &Options) -> Result<()> {
    if options.list {
        all.iter().for_each(|scenario| println!("{:<19}{}", scenario.name, scenario.about));
        return Ok(());
    }
    let chosen = choose(kind, all, &options.scenarios)?;
    let binary = match &options.binary {
        Some(path) => path.canonicalize().with_context(|| format!("cannot find {}", path.display()))?,
        None => cargo::release_build("tailrace")?,
    };
    // The yardstick and the audits run in this program, so it must be as optimised as the agent it judges.
    if cfg!(debug_assertions) && !binary.parent().is_some_and(|folder| folder.ends_with("debug")) {
        let mut optimised = Command::new(cargo::release_build("xtask")?);
        return Err(optimised.args(std::env::args_os().skip(1)).exec().into());
    }

    let mut summary = Vec::new();
    for &Scenario { name, about, lines, format, run: story } in chosen {
        let started = Instant::now();
        let input = Input::new(options.input.as_deref(), options.lines.unwrap_or(lines), format)?;
        let reduced = if input.lines < lines { format!(" of {lines}") } else { String::new() };
        let title = format!("{kind} {name} [{}{reduced} lines]", input.lines);
        println!("\n== {title}: {about}");
        let folder = Scratch::kept(&target_dir().join(kind).join(name))?;
        let mut run = Run { name, options, input, folder, binary: binary.clone(), verdicts: Vec::new() };
        if let Err(error) = story(&mut run) {
            eprintln!("{error:#}");
            run.judge("the run", error.to_string().lines().next().unwrap_or_default(), "completes", false);
        }
        println!("took {:.0?}; files are in {}", started.elapsed(), run.folder.root().display());
        summary.push((title, run.verdicts));
    }

    println!("\n== summary");
    for (title, verdicts) in &summary {
        println!("{title}");
        verdicts.iter().for_each(|(_, line)| println!("  {line}"));
    }
    let missed = summary.iter().flat_map(|(_, verdicts)| verdicts).filter(|(met, _)| !met).count();
    ensure!(missed == 0, "targets missed: {missed}");
    Ok(())
}

fn choose<'a>(kind: &str, all: &'a [Scenario], names: &[String]) -> Result<Vec<&'a Scenario>> {
    let find = |name: &String| {
        let found = all.iter().find(|scenario| scenario.name == name);
        found.with_context(|| format!("no scenario {name:?}; see `cargo xtask {kind} --list`"))
    };
    match names {
        [] => Ok(all.iter().take(1).collect()),
        [name] if name == "all" => Ok(all.iter().collect()),
        names => names.iter().map(find).collect(),
    }
}
