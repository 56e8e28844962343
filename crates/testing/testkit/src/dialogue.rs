//! A helper program that takes a line of tab-separated words and answers `ok NUMBER` or `failed WHY`.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, bail};

use crate::Scratch;

/// The running program. It is killed on drop, and ends by itself when this process does.
pub(crate) struct Dialogue(Mutex<(Child, BufReader<ChildStdout>)>);

impl Dialogue {
    pub fn start(command: &mut Command) -> Result<Self> {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let output = BufReader::new(child.stdout.take().context("no output")?);
        Ok(Self(Mutex::new((child, output))))
    }

    pub fn ask(&self, words: &[&str]) -> Result<u64> {
        let (child, output) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        writeln!(child.stdin.as_mut().context("no input")?, "{}", words.join("\t"))?;
        for line in output.lines() {
            match line?.split_once(' ') {
                Some(("ok", number)) => return Ok(number.parse()?),
                Some(("failed", why)) => bail!("{words:?}: {why}"),
                _ => {}
            }
        }
        bail!("the program ended while it was asked {words:?}")
    }

    /// Asks with the name of a new file as the last word, and returns the lines that the program writes there.
    pub fn lines(&self, command: &str, subject: &str) -> Result<Vec<String>> {
        let copy = Scratch::new()?;
        self.ask(&[command, subject, &copy.path("lines").to_string_lossy()])?;
        Ok(copy.read("lines")?.lines().map(str::to_owned).collect())
    }
}

impl Drop for Dialogue {
    fn drop(&mut self) {
        let (child, _) = self.0.get_mut().unwrap_or_else(PoisonError::into_inner);
        let _ = child.kill().and_then(|()| child.wait());
    }
}
