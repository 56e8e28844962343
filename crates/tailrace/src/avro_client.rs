//! `tailrace avro-client`: sends lines to an avro source.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use tailrace_avro_thrift::Client;
use tailrace_config::{Document, Purpose};
use tailrace_core::settings::{Settings, Severity};
use tailrace_core::{BatchBuilder, counted};
use tailrace_file_sources::Writers;
use tailrace_java::without_bom;

use crate::launcher;
use crate::utf8_reader::Utf8Reader;

const LINE_BYTES_MAX: usize = 16 << 20;
/// A batch ends early at this size.
const BATCH_BYTES: usize = 1 << 20;
const COMPLETED: &str = ".COMPLETED";

#[derive(clap::Args)]
pub struct Args {
    /// The source's host
    #[arg(short = 'H', long, required_unless_present = "rpc_props")]
    host: Option<String>,
    /// The source's port
    #[arg(short, long, required_unless_present = "rpc_props")]
    port: Option<u16>,
    /// Client properties in place of --host and --port: client.type, hosts, hosts.NAME and an avro sink's keys
    #[arg(short = 'P', long = "rpcProps", value_name = "FILE")]
    rpc_props: Option<PathBuf>,
    /// The file to send [default: standard input]
    #[arg(short = 'F', long, value_name = "FILE", conflicts_with = "dirname")]
    filename: Option<PathBuf>,
    /// Send every file in this folder, oldest first, and rename each to NAME.COMPLETED
    #[arg(long, value_name = "DIR")]
    dirname: Option<PathBuf>,
    /// Properties to set as headers on every event
    #[arg(short = 'R', long = "headerFile", value_name = "FILE")]
    header_file: Option<PathBuf>,
    /// Events per call, at most the receiver's transactionCapacity [default: 5, or batch-size in --rpcProps]
    #[arg(long, value_name = "N")]
    batch_size: Option<std::num::NonZeroUsize>,
    /// The folder that holds flume-env.sh
    #[arg(short, long, value_name = "DIR")]
    conf: Option<PathBuf>,
}

pub fn run(args: &Args, jvm_options: &[String]) -> Result<()> {
    let client = configure(args, jvm_options)?;
    let headers = args.header_file.as_deref().map(properties).transpose()?.unwrap_or_default();
    let mut sender = Sender { client, headers };
    match (&args.filename, &args.dirname) {
        (Some(path), _) => sender.send(open(path)?, &path.display().to_string()),
        (None, Some(folder)) => {
            let files = spooled(folder).with_context(|| format!("cannot list {}", folder.display()))?;
            files.iter().try_for_each(|path| sender.send_spooled(path))
        }
        (None, None) => sender.send(io::stdin().lock(), "standard input"),
    }
}

fn configure(args: &Args, jvm_options: &[String]) -> Result<Client> {
    let mut keys = match &args.rpc_props {
        Some(path) => properties(path)?,
        None => {
            let address =
                format!("{}:{}", args.host.as_deref().unwrap_or_default(), args.port.unwrap_or_default());
            let keys = [("hosts", "h1"), ("hosts.h1", &address), ("batch-size", "5")];
            keys.map(|(key, value)| (key.to_owned(), value.to_owned())).into()
        }
    };
    keys.extend(args.batch_size.map(|size| ("batch-size".into(), size.to_string())));
    let mut settings = Settings::of(
        keys.iter().map(|(key, value)| (key, value.trim())).filter(|(_, value)| !value.is_empty()),
    );
    settings.environment =
        Arc::new(launcher::environment(args.conf.as_deref(), None, jvm_options, Purpose::Run)?);
    let client = Client::configure(&mut settings);
    for key in settings.entries.keys().filter(|key| !settings.used.contains(*key)) {
        tracing::warn!("{key} has no effect");
    }
    let mut errors = Vec::new();
    for problem in settings.problems {
        match problem.severity {
            Severity::Error => errors.push(problem.message),
            _ => tracing::warn!("{}", problem.message),
        }
    }
    ensure!(errors.is_empty(), "the client's properties are wrong: {}", errors.join("; "));
    Ok(client)
}

fn properties(path: &Path) -> Result<BTreeMap<String, String>> {
    Document::read(&[path.to_owned()]).values().map_err(|why| anyhow!(why))
}

fn open(path: &Path) -> Result<File> {
    File::open(path).with_context(|| format!("cannot read {}", path.display()))
}

fn spooled(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let (name, path) = (entry.file_name().to_string_lossy().into_owned(), entry.path());
        if !name.starts_with('.') && !name.ends_with(COMPLETED) && path.is_file() {
            files.push((path.metadata()?.modified()?, path));
        }
    }
    files.sort();
    Ok(files.into_iter().map(|(_, path)| path).collect())
}

struct Sender {
    client: Client,
    headers: BTreeMap<String, String>,
}

impl Sender {
    /// Sends a whole file and renames it as completed, unless it is still being written.
    fn send_spooled(&mut self, path: &Path) -> Result<()> {
        let (name, completed) = (path.display().to_string(), path.with_added_extension(&COMPLETED[1..]));
        ensure!(!completed.exists(), "{} exists; give the new file another name", completed.display());
        let file = open(path)?;
        if Writers::of(&file) == Writers::Yes {
            tracing::warn!("{name} is still open for writing, so it is left for the next run");
            return Ok(());
        }
        self.send(&file, &name)?;
        fs::rename(path, &completed).with_context(|| format!("{name} was sent, but not renamed"))
    }

    fn send(&mut self, input: impl Read, name: &str) -> Result<()> {
        let (mut input, mut sent) = (Utf8Reader::new(input), 0);
        loop {
            let stopped = move || format!("{name}: stopped after {}", counted(sent, "acknowledged line"));
            let batch = self.read_batch(&mut input).with_context(stopped)?.finish();
            if batch.is_empty() {
                tracing::info!("sent {} of {name}", counted(sent, "line"));
                return Ok(());
            }
            self.client.send(&batch).with_context(stopped)?;
            sent += batch.len();
        }
    }

    /// Ends a batch early when no whole line is at hand, so that a quiet pipe does not hold lines back.
    fn read_batch(&self, input: &mut Utf8Reader<impl Read>) -> Result<BatchBuilder> {
        let (mut batch, mut line) = (BatchBuilder::default(), Vec::new());
        for (name, value) in &self.headers {
            batch.common_header(name, value);
        }
        while batch.is_empty()
            || (batch.len() < self.client.batch_size()
                && batch.size() < BATCH_BYTES
                && input.buffer().contains(&b'\n'))
        {
            line.clear();
            if input.by_ref().take(LINE_BYTES_MAX as u64 + 1).read_until(b'\n', &mut line)? == 0 {
                break;
            }
            ensure!(line.len() <= LINE_BYTES_MAX, "a line is longer than {} MiB", LINE_BYTES_MAX >> 20);
            let body = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(&line);
            batch.push(without_bom(body));
        }
        Ok(batch)
    }
}
