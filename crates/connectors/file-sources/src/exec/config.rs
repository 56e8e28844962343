//! The keys of the `exec` source.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use tailrace_core::settings::{Settings, Severity, Value};
use tailrace_java::Charset;

use super::tail::Tail;
use super::words;

pub(super) struct Config {
    /// Only this is ever logged, since arguments may hold passwords.
    pub program: String,
    pub arguments: Vec<String>,
    /// Set if the command is a plain `tail`, which is then not run.
    pub tail: Option<Tail>,
    pub variables: BTreeMap<String, String>,
    pub restart_after: Option<Duration>,
    pub log_stderr: bool,
    pub batch_size: usize,
    pub batch_timeout: Duration,
    pub max_line_bytes: usize,
    pub until_idle_timeout: Duration,
}

impl Config {
    pub(super) fn read(settings: &mut Settings) -> Self {
        let help = "What to run. Without `shell` it is split at white space, with no quoting or globbing.";
        let command: String = settings.key("command", help).code().required();
        let help = "What runs the command, such as `/bin/sh -c`; the command becomes its last argument.";
        let shell: Option<Vec<String>> = settings.key("shell", help).optional();
        let tail = plain_tail(&command, shell.as_deref(), settings.environment.variables.get("HOME"));
        if tail.is_some() {
            let message = "the source follows this file natively, in place of running tail, and reads each line \
                           exactly once; its first start begins where tail would";
            settings.report(Severity::Notice, "command", message);
        } else {
            warn_of_mistakes(settings, &command, shell.is_some());
        }
        let mut arguments: Vec<String> = match shell {
            Some(shell) => shell.into_iter().chain([command]).collect(),
            None => command.split_whitespace().map(str::to_owned).collect(),
        };
        let program = if arguments.is_empty() { String::new() } else { arguments.remove(0) };
        if tail.is_none() && program.starts_with('/') && !Path::new(&program).exists() {
            let key = if settings.has("shell") { "shell" } else { "command" };
            settings.warn(key, "the program does not exist on this host");
        }

        let restart = settings.key("restart", "Run the command again after it ends.").flag(false);
        let throttle = settings.key("restartThrottle", "The pause before that.").millis(10_000);
        let help = "The encoding of the output, which the bodies keep. It must extend ASCII.";
        settings.key("charset", help).shown_default("UTF-8").parsed("charset", extends_ascii);
        Self {
            program,
            arguments,
            tail,
            variables: settings.environment.variables.clone(),
            restart_after: restart.then_some(throttle),
            log_stderr: settings.key("logStdErr", "Log the command's standard error.").flag(false),
            batch_size: settings.key("batchSize", "Store lines once this many are waiting.").batch_size(20),
            batch_timeout: settings
                .key("batchTimeout", "The longest that fewer lines wait. A crash loses those.")
                .millis(0),
            max_line_bytes: settings
                .key("maxLineBytes", "A longer line is split into several events.")
                .within(1..=128 << 20, 16 << 20),
            until_idle_timeout: settings
                .key("untilIdleTimeout", "Under `--until-idle`, end a command that is quiet for this long.")
                .millis(3000),
        }
    }
}

fn extends_ascii(name: &str) -> Result<(), String> {
    if Charset::parse(name)?.is_ascii_compatible() {
        return Ok(());
    }
    Err("lines are cut at single bytes; pipe the output through iconv -t UTF-8".to_owned())
}

fn plain_tail(command: &str, shell: Option<&[String]>, home: Option<&String>) -> Option<Tail> {
    let words = match shell {
        Some(shell) if words::is_plain_shell(shell) => {
            words::of_shell_command(command, home.map(String::as_str))?
        }
        Some(_) => return None,
        // tail would wait for a file of that very name, and the flow must not be called exactly once.
        None if has_shell_syntax(command) => return None,
        None => command.split_whitespace().map(str::to_owned).collect(),
    };
    Tail::recognise(&words)
}

/// Whether a command seems to be written for a shell.
fn has_shell_syntax(command: &str) -> bool {
    command.split_whitespace().any(|word| {
        word.starts_with(['|', '&', '>', '~', '"', '\''])
            || word.starts_with("2>")
            || word.contains(['*', '$', '`'])
    })
}

fn warn_of_mistakes(settings: &mut Settings, command: &str, has_shell: bool) {
    let follows = |word: &str| match word.strip_prefix("--") {
        Some(long) => long.starts_with("follow"),
        None => word.starts_with('-') && word.contains(['f', 'F']),
    };
    let tails = command.split(['|', ';', '&']).any(|stage| {
        let mut words = stage.split_whitespace();
        match words.next().and_then(|program| program.rsplit('/').next()) {
            Some("tail") => words.any(follows),
            program => program == Some("tailf"),
        }
    });
    if tails {
        let message = "this is not a plain tail of one file, so it is run as it is; tail keeps no position, so each \
                       restart of the agent loses or repeats lines";
        let help =
            "write tail -F FILE and filter with interceptors, or use a taildir source for several files";
        settings.warn("command", message).help(help);
    }
    let is_operator = |word| matches!(word, "|" | "&&" | "||" | ">" | "2>&1");
    let needs_shell = command.split_whitespace().any(is_operator) || (tails && has_shell_syntax(command));
    if needs_shell && !has_shell {
        let message = "without a shell, pipes, redirections, quotes and patterns are passed to the program as arguments";
        settings.warn("command", message).help("set shell = /bin/sh -c");
    }
}
