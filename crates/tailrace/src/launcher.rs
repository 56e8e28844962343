//! What the `flume-ng` script does before it starts the JVM.
//!
//! `flume-env.sh` is a shell script, and what it does (`export`, `ulimit`, `umask`, `kinit`) must
//! reach libraries and child processes as well. So, as `flume-ng` does, a shell sources it and then
//! replaces itself with this program, under the same process id. `check` runs no commands, and
//! reads the script's plain assignments instead.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};
use tailrace_config::Purpose;
use tailrace_core::settings::Environment;

/// Holds the id of the process that has sourced the script, so that its children source it for themselves.
const SOURCED: &str = "TAILRACE_ENV_SOURCED";
/// Hands the shell the text of a script that it cannot read as it was saved.
const MENDED: &str = "TAILRACE_ENV_TEXT";

type Variables = BTreeMap<String, String>;

/// The surroundings that the command line, the process's variables and `flume-env.sh` add up to.
pub fn environment(
    conf: Option<&Path>,
    class_path: Option<&str>,
    jvm_options: &[String],
    purpose: Purpose,
) -> Result<Environment> {
    let mut variables = text_variables();
    let conf = conf.map(Path::to_owned).or_else(|| variables.get("FLUME_CONF_DIR").map(PathBuf::from));
    if let Some(folder) = conf.as_ref().filter(|folder| !folder.is_dir()) {
        tracing::warn!(
            "the --conf folder {} does not exist, so no flume-env.sh or Hadoop XML is read from it",
            folder.display()
        );
    }
    if let Some(script) =
        conf.as_ref().map(|folder| folder.join("flume-env.sh")).filter(|script| script.is_file())
    {
        let bytes = std::fs::read(&script).with_context(|| format!("cannot read {}", script.display()))?;
        // A shell would keep the CR of a Windows line end in every value.
        let text = tailrace_java::to_utf8_lines(&bytes);
        match purpose {
            // Only comments are likely to be in a legacy charset. A setting that is, is not followed.
            Purpose::Check => read_assignments(&script, &String::from_utf8_lossy(&text), &mut variables),
            Purpose::Run if variables.get(SOURCED) == Some(&std::process::id().to_string()) => {}
            Purpose::Run => restart_under(&script, (text != bytes).then_some(OsStr::from_bytes(&text)))?,
        }
    }

    let mut environment = Environment::default();
    let from_variable = variables.get("JAVA_OPTS").map_or("", String::as_str).split_whitespace();
    for option in from_variable.chain(jvm_options.iter().map(String::as_str)) {
        if let Some(property) = option.strip_prefix("-D") {
            let (name, value) = property.split_once('=').unwrap_or((property, ""));
            environment.properties.insert(name.to_owned(), value.to_owned());
        } else if let Some(size) = option.strip_prefix("-Xmx") {
            environment.max_heap =
                Some(heap_bytes(size).with_context(|| format!("{option} is not a size such as -Xmx512m"))?);
        }
    }
    let lists = [class_path, variables.get("FLUME_CLASSPATH").map(String::as_str)];
    let listed =
        lists.into_iter().flatten().flat_map(|list| list.split(':')).filter(|entry| !entry.is_empty());
    // flume-ng adds the output of `hadoop classpath`, which starts with this folder.
    let hadoop = variables.get("HADOOP_CONF_DIR").map(PathBuf::from);
    let hadoop = hadoop.or_else(|| Some(Path::new(variables.get("HADOOP_HOME")?).join("etc/hadoop")));
    environment.class_path = conf.into_iter().chain(listed.map(PathBuf::from)).chain(hadoop).collect();
    environment.variables = variables;
    Ok(environment)
}

/// The variables whose names and values are UTF-8. Any other may be a secret, which is better absent than altered.
fn text_variables() -> Variables {
    let mut variables = Variables::new();
    for (name, value) in std::env::vars_os() {
        match (name.to_str(), value.into_string()) {
            (Some(name), Ok(value)) => _ = variables.insert(name.to_owned(), value),
            _ => tracing::warn!(
                "the variable {} is not UTF-8, so it counts as not set",
                tailrace_core::printable(name.as_bytes())
            ),
        }
    }
    variables
}

/// Returns only if no shell could be started. `mended` is the script's text, if a shell needs that instead.
fn restart_under(script: &Path, mended: Option<&OsStr>) -> Result<()> {
    // Inside a function, so that a `set --` or `shift` in the script leaves our arguments alone.
    // The text goes in a variable, since it may hold secrets and anyone can read a command line.
    let read = if mended.is_some() {
        format!(r#"eval "unset {MENDED}; ${MENDED}""#)
    } else {
        r#". "$1""#.to_owned()
    };
    let program = format!(
        r#"tailrace_env() {{ {read} >&2; }}; tailrace_env "$1"; shift
        export JAVA_OPTS FLUME_CLASSPATH FLUME_AGENT_NAME {SOURCED}=$$; exec "$@""#
    );
    let (own_path, script) = (std::env::current_exe()?, std::path::absolute(script)?);
    let failures = ["bash", "sh"].map(|shell| {
        Command::new(shell)
            .args(["-c", &program])
            .args([&script, &script, &own_path])
            .args(std::env::args_os().skip(1))
            .envs(mended.map(|text| (MENDED, text)))
            .exec()
    });
    bail!("cannot start a shell to read {}: {}", script.display(), failures[0])
}

/// Follows the unconditional lines of the form `[export] NAME=WORD`.
fn read_assignments(script: &Path, text: &str, variables: &mut Variables) {
    let mut all = variables.clone();
    let mut exported = vec!["JAVA_OPTS", "FLUME_CLASSPATH", "FLUME_AGENT_NAME"];
    let mut skipped = Vec::new();
    let mut depth = 0_u32;
    let lines = text.lines().map(str::trim).zip(1_u32..);
    for (line, number) in lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#')) {
        let export = line.strip_prefix("export ").map(str::trim_start);
        let assignment = export.unwrap_or(line).split_once('=');
        let assignment =
            assignment.filter(|(name, word)| is_name(name) && !word.contains(char::REPLACEMENT_CHARACTER));
        match assignment.and_then(|(name, word)| Some((name, expand(word, &all)?))) {
            Some((name, value)) if depth == 0 => {
                all.insert(name.to_owned(), value);
                exported.extend(export.map(|_| name));
            }
            None if depth == 0 && export.is_some_and(|names| names.split_whitespace().all(is_name)) => {
                exported.extend(export.unwrap_or_default().split_whitespace());
            }
            _ => skipped.push(number.to_string()),
        }
        for word in line.split([' ', '\t', ';']) {
            match word {
                "if" | "case" | "do" | "{" => depth += 1,
                "fi" | "esac" | "done" | "}" => depth = depth.saturating_sub(1),
                _ => {}
            }
        }
    }
    all.retain(|name, _| variables.contains_key(name) || exported.contains(&name.as_str()));
    *variables = all;
    if !skipped.is_empty() {
        tracing::info!(
            "{}: check runs no commands, so it skips line {}",
            script.display(),
            skipped.join(", ")
        );
    }
}

/// One shell word with its quotes removed and its variables expanded, or `None` if it needs a shell.
fn expand(word: &str, variables: &Variables) -> Option<String> {
    let (mut value, mut quote, mut rest) = (String::new(), None, word);
    while let Some(c) = rest.chars().next() {
        rest = &rest[c.len_utf8()..];
        match (c, quote) {
            ('"' | '\'', None) => quote = Some(c),
            _ if quote == Some(c) => quote = None,
            (_, Some('\'')) => value.push(c),
            ('$', _) => {
                let bare = || rest.split_at(rest.find(|c| !is_name_character(c)).unwrap_or(rest.len()));
                let (name, after) =
                    rest.strip_prefix('{').map_or_else(|| Some(bare()), |inside| inside.split_once('}'))?;
                let (name, fallback) = name.split_once(":-").unwrap_or((name, ""));
                if !is_name(name) || fallback.contains(['$', '`', '"']) {
                    return None;
                }
                value +=
                    variables.get(name).filter(|value| !value.is_empty()).map_or(fallback, String::as_str);
                rest = after;
            }
            ('`' | '\\', _) | (';' | '(' | '&' | '|' | '~', None) => return None,
            (' ' | '\t', None) => return rest.trim_start().starts_with('#').then_some(value),
            _ => value.push(c),
        }
    }
    quote.is_none().then_some(value)
}

fn is_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(is_name_character)
}

fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

fn heap_bytes(size: &str) -> Option<u64> {
    let digits = size.trim_end_matches(char::is_alphabetic);
    let power =
        ["", "k", "m", "g", "t"].iter().position(|unit| unit.eq_ignore_ascii_case(&size[digits.len()..]))?;
    digits.parse::<u64>().ok()?.checked_mul(1 << (10 * power))
}
