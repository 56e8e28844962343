//! `tailrace test`: what would become of this sample?
//!
//! Each step is the agent's own code. The source cuts the [`sample`] into events, as a [`stream`] or from a [`copy`].
//! The interceptors and the selector decide each event's [`outcome`], and a sink that writes rows makes them. Only
//! channels and deliveries are left out. [`text`] and [`json`] show the outcomes.

mod copy;
mod input;
mod json;
pub mod outcome;
pub mod run;
pub mod sample;
mod stream;
mod text;

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use run::Trial;
use tailrace_config::Purpose;

use crate::options::{self, ConfigArgs, Format};
use crate::{logging, temporary};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigArgs,
    /// A file such as the source would read [default: standard input]
    #[arg(value_name = "SAMPLE")]
    sample: Option<PathBuf>,
    /// The source to give the sample to [default: the only one]
    #[arg(long)]
    source: Option<String>,
    /// A header for every event, such as one that the source's client would set
    #[arg(long, value_name = "NAME=VALUE", value_parser = header)]
    header: Vec<(String, String)>,
    /// How to print the events; json is one object a line
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
}

pub fn run(args: &Args, jvm_options: &[String]) -> Result<()> {
    let (plan, _) = options::load(&args.config.request(jvm_options, Purpose::Run)?)?;
    let names = plan.sources.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
    let (name, source) = match (&args.source, plan.sources.iter().next()) {
        (Some(name), _) => {
            let unknown = || format!("there is no source \"{name}\"; the sources are: {names}");
            plan.sources.get_key_value(name).with_context(unknown)?
        }
        (None, Some(only)) if plan.sources.len() == 1 => only,
        (None, _) => bail!("choose a source with --source: {names}"),
    };
    let folder = temporary::folder()?;
    let mut trial = Trial::open(&plan, source, &folder.path().join("state"), args.header.clone())?;
    logging::say_each_once();
    let mut reader = sample::read(name, source, args.sample.as_deref(), &folder.path().join("sample"))?;
    let (mut output, mut text) = (io::stdout().lock(), text::Text::default());
    trial.run(&mut *reader, &mut |outcome| {
        let shown = match args.format {
            Format::Text => logging::mask(&text.of(outcome)),
            Format::Json => json::line(outcome),
        };
        Ok(writeln!(output, "{shown}")?)
    })
}

fn header(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}
