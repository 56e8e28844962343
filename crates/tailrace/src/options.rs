//! The options that say which configuration to read, shared by every command that reads one.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail};
use tailrace_config::{Loaded, Purpose, Request};
use tailrace_core::counted;
use tailrace_core::plan::AgentPlan;
use tailrace_core::settings::Severity;
use tracing::Level;

pub use crate::logging::Format;
use crate::{launcher, logging, registry};

pub const JVM_HELP: &str = "-DNAME=VALUE sets a property, and -Xmx sizes a memory channel's default byteCapacity, as in Flume.\n\
    Both may also come from JAVA_OPTS. Other JVM options are accepted and have no effect.";

#[derive(clap::Args)]
pub struct ConfigArgs {
    /// The configuration file; later ones override earlier ones key by key
    #[arg(short = 'f', long = "conf-file", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The agent [default: the file's only one]
    #[arg(short, long, env = "FLUME_AGENT_NAME")]
    pub name: Option<String>,
    /// The folder that holds flume-env.sh and Hadoop's XML files
    #[arg(short, long, value_name = "DIR")]
    conf: Option<PathBuf>,
    /// A file that names built-in stand-ins for Java classes
    #[arg(long, value_name = "FILE")]
    class_map: Vec<PathBuf>,
    /// A file: or classpath: URI to read in place of -f
    #[arg(short = 'u', long = "conf-uri", value_name = "URI")]
    uris: Vec<String>,
    /// More folders to search for Hadoop's XML files, separated by colons
    #[arg(short = 'C', long, value_name = "DIRS")]
    classpath: Option<String>,
}

impl ConfigArgs {
    /// What to load. For [`Purpose::Run`] this may start the program anew, under `flume-env.sh`.
    pub fn request(&self, jvm_options: &[String], purpose: Purpose) -> Result<Request> {
        let environment =
            launcher::environment(self.conf.as_deref(), self.classpath.as_deref(), jvm_options, purpose)?;
        let files = match &self.uris[..] {
            [] if self.files.is_empty() => bail!("name the configuration file with -f FILE"),
            [] => self.files.clone(),
            uris => uris.iter().map(|uri| file_of(uri, &environment.class_path)).collect::<Result<_>>()?,
        };
        let agent = self.name.as_ref().or(environment.variables.get("FLUME_AGENT_NAME"));
        let agent = agent.filter(|name| !name.is_empty()).cloned();
        let class_maps = self.class_map.clone();
        Ok(Request { files, class_maps, agent, environment: Arc::new(environment), purpose })
    }
}

/// Loads a configuration in order to use it. If it has errors, they are shown with their lines.
pub fn load(request: &Request) -> Result<(AgentPlan, Loaded)> {
    load_with(request, Loaded::plan)
}

/// Like [`load`], for a command that only looks at the agent's state and so needs no class map.
pub fn load_to_inspect(request: &Request) -> Result<(AgentPlan, Loaded)> {
    load_with(request, Loaded::plan_to_inspect)
}

fn load_with(request: &Request, plan: fn(&Loaded) -> Option<&AgentPlan>) -> Result<(AgentPlan, Loaded)> {
    let loaded = tailrace_config::load(request, &registry::registry());
    let plan = plan(&loaded).cloned().ok_or_else(|| show_errors(&loaded))?;
    logging::hide(loaded.secrets.clone());
    Ok((plan, loaded))
}

/// Prints the errors of a configuration that cannot be used, and returns the one to end with.
pub fn show_errors(loaded: &Loaded) -> anyhow::Error {
    // Warnings too: a misspelt key is the usual reason why a required one is missing.
    for problem in loaded.problems.iter().filter(|problem| problem.severity > Severity::Notice) {
        let level = if problem.severity == Severity::Error { Level::ERROR } else { Level::WARN };
        logging::print(level, &format!("{}\n\n", loaded.show(problem, has_colour(&std::io::stderr()))));
    }
    anyhow::anyhow!("the configuration has {}", counted(loaded.count(Severity::Error) as u64, "error"))
}

/// Separates what `flume-ng` hands to the JVM from the rest, and respells its one-dash long options.
pub fn split(arguments: impl Iterator<Item = OsString>) -> (Vec<OsString>, Vec<String>) {
    let (mut own, mut jvm) = (Vec::new(), Vec::new());
    let for_jvm = |text: &str| {
        ["-D", "-X", "-agentlib", "-agentpath", "-javaagent"].iter().any(|start| text.starts_with(start))
    };
    for argument in arguments {
        match argument.to_str() {
            Some(text) if for_jvm(text) => jvm.push(text.to_owned()),
            Some("-user") => own.push("--conf-user".into()),
            Some("-pwd") => own.push("--conf-password".into()),
            Some("-prov") => own.push("--conf-provider".into()),
            Some(text @ ("-name" | "-conf" | "-conf-file" | "-no-reload-conf")) => {
                own.push(format!("-{text}").into())
            }
            _ => own.push(argument),
        }
    }
    (own, jvm)
}

pub fn has_colour(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// A path as one word for the shell.
#[cfg(feature = "iceberg")]
pub fn shell_word(path: &std::path::Path) -> String {
    let text = path.display().to_string();
    let is_plain = text.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c));
    if is_plain { text } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

/// Reads the value of `--set`.
#[cfg(feature = "iceberg")]
pub fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write it as KEY=VALUE")?;
    Ok((key.trim().to_owned(), value.trim().to_owned()))
}

fn file_of(uri: &str, class_path: &[PathBuf]) -> Result<PathBuf> {
    match uri.split_once(':') {
        None => Ok(uri.into()),
        Some(("file", path)) => Ok(path.strip_prefix("//").unwrap_or(path).into()),
        Some(("classpath", name)) => {
            let mut paths = class_path.iter().map(|folder| folder.join(name.trim_start_matches('/')));
            paths
                .find(|path| path.exists())
                .ok_or_else(|| anyhow::anyhow!("{uri} is not in the --conf or --classpath folders"))
        }
        Some((scheme, _)) => {
            bail!("--conf-uri cannot read {scheme} URIs; download the file and pass it with -f")
        }
    }
}
