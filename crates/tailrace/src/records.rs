//! The options and the output of the commands that print records of each channel.

use std::io::{self, Write};

use anyhow::{Result, bail};
use serde_json::Value;
use tailrace_core::plan::{AgentPlan, ChannelNode};

use crate::logging::printable_json;
use crate::options::{ConfigArgs, Format};

#[derive(clap::Args)]
pub struct Choice {
    #[command(flatten)]
    pub config: ConfigArgs,
    /// Only this channel
    #[arg(long)]
    channel: Option<String>,
    /// How to print; json is one object a line
    #[arg(long, value_enum, default_value = "text")]
    pub format: Format,
}

impl Choice {
    /// The channel that `--channel` names, or all of them.
    pub fn channels<'a>(&self, plan: &'a AgentPlan) -> Result<Vec<(&'a String, &'a ChannelNode)>> {
        let Some(name) = &self.channel else { return Ok(plan.channels.iter().collect()) };
        let Some(only) = plan.channels.get_key_value(name) else {
            let names: Vec<_> = plan.channels.keys().map(String::as_str).collect();
            bail!("there is no channel \"{name}\"; the channels are: {}", names.join(", "));
        };
        Ok(vec![only])
    }

    pub fn output(&self) -> Output {
        Output { writer: io::BufWriter::new(io::stdout().lock()), format: self.format, has_printed: false }
    }
}

/// Prints records in the chosen format.
pub struct Output {
    pub writer: io::BufWriter<io::StdoutLock<'static>>,
    format: Format,
    pub has_printed: bool,
}

impl Output {
    /// `text` must be safe for a terminal.
    pub fn print(&mut self, channel: &str, text: &str, mut object: Value) -> io::Result<()> {
        object["channel"] = channel.into();
        self.has_printed = true;
        match self.format {
            Format::Text => writeln!(self.writer, "{text}"),
            Format::Json => writeln!(self.writer, "{}", printable_json(&object.to_string())),
        }
    }
}
