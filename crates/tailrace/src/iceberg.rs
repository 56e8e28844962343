//! `tailrace iceberg`: the state and the newest rows of a sink's tables, and their upkeep on request.

mod head;

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use serde_json::json;
use tailrace_config::Purpose;
use tailrace_core::printable;
use tailrace_core::settings::{Settings, Severity};
use tailrace_iceberg::catalog::{Catalog, TableIdent};
use tailrace_iceberg::table::{self, BadFile, Finish, Status, Verified};
use tailrace_iceberg::{COMPONENT, Target};
use tailrace_monitor::snapshot::Counts;
use tailrace_monitor::words::{self, number};

use crate::options::{self, ConfigArgs, Format};
use crate::{launcher, logging};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show a table's rows, files, snapshots and writers
    Status {
        #[command(flatten)]
        tables: Tables,
        /// Also check that every file of every snapshot exists and has its size
        #[arg(long)]
        verify: bool,
    },
    /// Print a table's newest rows, the newest first
    Head {
        #[command(flatten)]
        tables: Tables,
        #[command(flatten)]
        args: head::Args,
    },
    /// Merge small files, expire snapshots and delete unused files; agents may be running
    Maintain {
        #[command(flatten)]
        tables: Tables,
        /// Give a partition its final merge only if it has gone quiet, as an agent does
        #[arg(long)]
        only_quiet: bool,
    },
}

#[derive(clap::Args)]
pub struct Tables {
    #[command(flatten)]
    config: ConfigArgs,
    /// The sink whose tables are meant [default: every iceberg sink]
    #[arg(long, value_name = "NAME")]
    sink: Option<String>,
    /// The folder that holds catalog.db, in place of a configuration
    #[arg(long, value_name = "DIR", requires = "table", conflicts_with_all = ["files", "uris", "sink"])]
    warehouse: Option<String>,
    /// The table, as namespace.name [default: the sink's]
    #[arg(long, value_name = "NAME")]
    table: Option<String>,
    /// A key of the iceberg sink, such as upkeep.keepSnapshots=100
    #[arg(long, value_name = "KEY=VALUE", value_parser = options::key_and_value)]
    set: Vec<(String, String)>,
    /// How to print; JSON is an object with a list of tables, or for head an object for each row
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
}

/// One table, and what was done to it.
struct Report {
    status: Status,
    done: Option<Counts>,
    verified: Option<Verified>,
}

/// What to do with a table beside showing it.
#[derive(Clone, Copy)]
enum Work {
    Nothing,
    Verify,
    Maintain(Finish),
}

pub fn run(command: &Command, jvm_options: &[String]) -> Result<ExitCode> {
    let (tables, work) = match command {
        Command::Head { tables, args } => {
            let (targets, mut found) = (tables.targets(jvm_options), Vec::new());
            // The shell's `head` takes its count with -n.
            if targets.is_err()
                && let Some(count) = tables.config.name.as_ref().filter(|name| name.parse::<u32>().is_ok())
            {
                bail!("-n names an agent; to say how many rows to print, write --rows {count}");
            }
            for target in targets? {
                let (catalog, idents) = tables_of(&target)?;
                found.extend(idents.into_iter().map(|ident| (catalog.clone(), ident)));
            }
            return head::run(&found, args, tables.format);
        }
        Command::Status { tables, verify: false } => (tables, Work::Nothing),
        Command::Status { tables, verify: true } => (tables, Work::Verify),
        Command::Maintain { tables, only_quiet: true } => (tables, Work::Maintain(Finish::Quiet)),
        Command::Maintain { tables, only_quiet: false } => (tables, Work::Maintain(Finish::All)),
    };
    let mut outcomes = Vec::new();
    for target in tables.targets(jvm_options)? {
        outcomes.extend(visit(&target, work)?);
    }
    let reports = outcomes.iter().flatten();
    let text = match tables.format {
        Format::Text => reports.map(Report::text).collect::<Vec<_>>().join("\n"),
        Format::Json => format!("{:#}\n", json!({ "tables": reports.map(Report::json).collect::<Vec<_>>() })),
    };
    io::stdout().write_all(logging::mask(&text).as_bytes())?;
    for error in outcomes.iter().filter_map(|outcome| outcome.as_ref().err()) {
        logging::print(tracing::Level::ERROR, &format!("error: {error}\n"));
    }
    let is_well = outcomes.iter().all(|outcome| outcome.as_ref().is_ok_and(Report::is_whole));
    Ok(if is_well { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// A sink's catalog, and its tables there.
fn tables_of(target: &Target) -> Result<(Arc<dyn Catalog>, Vec<TableIdent>)> {
    let catalog = target.catalog.open_existing()?;
    let mut idents = Vec::from_iter(target.table.fixed().cloned());
    if idents.is_empty() {
        idents.extend(catalog.list()?.into_iter().filter(|ident| target.table.matches(ident)));
    }
    ensure!(!idents.is_empty(), "the catalog has no table that matches {}", target.table);
    Ok((catalog, idents))
}

/// Reports on each table of a sink. One that fails does not keep the others from their turn.
fn visit(target: &Target, work: Work) -> Result<Vec<tailrace_core::Result<Report>>> {
    let (catalog, idents) = tables_of(target)?;
    let report = |ident| {
        let (done, verified) = match work {
            Work::Nothing => (None, None),
            Work::Verify => (None, Some(table::verify(&catalog, ident)?)),
            Work::Maintain(finish) => {
                (Some(table::maintain(&catalog, ident, &target.options, finish)?), None)
            }
        };
        Ok(Report { status: table::status(&catalog, ident, &target.options)?, done, verified })
    };
    Ok(idents.iter().map(report).collect())
}

impl Tables {
    fn targets(&self, jvm_options: &[String]) -> Result<Vec<Target>> {
        if let Some(warehouse) = &self.warehouse {
            let environment = Arc::new(launcher::environment(None, None, jvm_options, Purpose::Run)?);
            let keys = self.amended(vec![("warehouse".to_owned(), warehouse.clone())]);
            return Ok(vec![self.target(Settings { environment, ..keys })?]);
        }
        let request = self.config.request(jvm_options, Purpose::Run)?;
        let (plan, loaded) = options::load_to_inspect(&request)?;
        let ours = plan.sinks.iter().filter(|(_, sink)| sink.plan.destination.kind == COMPONENT.name);
        let mut names: Vec<_> = ours.map(|(name, _)| name.as_str()).collect();
        match &self.sink {
            _ if names.is_empty() => bail!("agent \"{}\" has no iceberg sink", plan.name),
            Some(name) if names.contains(&name.as_str()) => names = vec![name],
            Some(name) => bail!("there is no iceberg sink \"{name}\"; there are: {}", names.join(", ")),
            None => {}
        }
        let target = |name: &&str| {
            let keys = self.amended(loaded.values_under(&plan.name, &format!("sinks.{name}.")));
            self.target(Settings { environment: request.environment.clone(), ..keys })
        };
        names.iter().map(target).collect()
    }

    fn amended(&self, keys: Vec<(String, String)>) -> Settings {
        let table = self.table.clone().map(|name| ("table".to_owned(), name));
        Settings::of(keys.into_iter().chain(table).chain(self.set.clone()))
    }

    fn target(&self, mut settings: Settings) -> Result<Target> {
        let target = Target::declare(&mut settings);
        if let Some(problem) = settings.problems.iter().find(|problem| problem.severity == Severity::Error) {
            bail!("{}", problem.message);
        }
        match self.set.iter().find(|(key, _)| !settings.used.contains(key)) {
            Some((key, _)) => bail!("--set {key} is not a key of the catalog, the table or its upkeep"),
            None => Ok(target),
        }
    }
}

impl Report {
    fn is_whole(&self) -> bool {
        self.verified.as_ref().is_none_or(|verified| verified.bad_files == 0)
    }

    fn json(&self) -> serde_json::Value {
        let mut json = json!(self.status);
        if let Some(done) = &self.done {
            json["done"] = json!(done);
        }
        if let Some(verified) = &self.verified {
            json["verified"] = json!(verified);
        }
        json
    }

    fn text(&self) -> String {
        let status = &self.status;
        let (size, target) = (words::bytes(status.data_bytes), words::bytes(status.target_bytes));
        let (small, mergeable) = (number(status.small_files), number(status.mergeable_files));
        let deleted = if status.delete_files > 0 { ", counting those that delete files hide" } else { "" };
        let mut lines = vec![
            ("rows", format!("{}{deleted}", number(status.rows))),
            ("data files", format!("{} ({size})", number(status.data_files))),
            ("small files", format!("{small} below {target}, of which {mergeable} can be merged")),
            ("delete files", number(status.delete_files)),
            ("partitions", number(status.partitions)),
            ("manifests", number(status.manifests)),
            ("snapshots", number(status.snapshots)),
            ("changed", ago(status.updated_at)),
            ("metadata", status.metadata_location.clone()),
        ];
        for writer in &status.writers {
            let (sink, host, when) = (&writer.sink, &writer.host, ago(writer.at));
            lines.push((
                "writer",
                format!("sink \"{sink}\" on {host}: checkpoint {}, {when}", writer.checkpoint),
            ));
        }
        lines.extend(status.offsets.iter().map(|(name, next)| ("offset", format!("{name}: {next}"))));
        lines.extend(self.done.iter().map(|done| ("done", work(done))));
        if let Some(Verified { files, bad_files, examples }) = &self.verified {
            lines
                .push(("verified", format!("{} files, of which {} bad", number(*files), number(*bad_files))));
            lines.extend(examples.iter().map(|bad| ("bad file", harm(bad))));
        }
        let lines = lines.iter().map(|(label, text)| format!("  {label:<14}{}\n", printable(text)));
        format!("table {}\n{}", printable(&status.table), lines.collect::<String>())
    }
}

fn work(done: &Counts) -> String {
    let count = |(name, count): (&String, &u64)| format!("{} {}", name.replace('_', " "), number(*count));
    if done.is_empty() {
        "nothing was due".to_owned()
    } else {
        done.iter().map(count).collect::<Vec<_>>().join(", ")
    }
}

fn harm(BadFile { path, found_bytes, expected_bytes, snapshot, is_current }: &BadFile) -> String {
    let what = match found_bytes.zip(*expected_bytes) {
        Some((found, expected)) => format!("has {} bytes instead of {}", number(found), number(expected)),
        None => "is missing".to_owned(),
    };
    let age = if *is_current { "current" } else { "earlier" };
    format!("{path} {what}; the {age} snapshot {snapshot} uses it")
}

fn ago(unix_millis: i64) -> String {
    let millis = jiff::Timestamp::now().as_millisecond().saturating_sub(unix_millis).max(0);
    format!("{} ago", words::time(millis as f64 / 1000.0))
}
