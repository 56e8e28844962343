//! Python packages, installed on first use and kept under `target/python`.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

/// A virtual environment that holds some packages.
#[derive(Clone, Copy, Debug)]
pub struct Python {
    name: &'static str,
    requirements: &'static [&'static str],
}

impl Python {
    /// Each requirement is pinned, as in `duckdb==2.0.1`.
    pub const fn new(name: &'static str, requirements: &'static [&'static str]) -> Self {
        Self { name, requirements }
    }

    /// The environment's folder, which this call fills if need be. It was made under another name, so the
    /// scripts in its `bin` do not run: use `python -m`.
    pub fn folder(&self) -> Result<PathBuf> {
        crate::cached("python", self.name, self.requirements.join("\n").as_bytes(), |folder| {
            crate::run(Command::new("python3").args(["-m", "venv"]).arg(folder))
                .context("cannot make a virtual environment; is python3-venv installed?")?;
            let mut pip = Command::new(folder.join("bin/python"));
            pip.args(["-m", "pip", "install", "--quiet", "--no-compile", "--disable-pip-version-check"]);
            crate::run(pip.args(self.requirements))
                .map(drop)
                .with_context(|| format!("cannot install the {} packages", self.name))
        })
    }

    /// The interpreter, ready for arguments.
    pub fn command(&self) -> Result<Command> {
        Ok(Command::new(self.folder()?.join("bin/python")))
    }

    /// The interpreter with one source file, named from the workspace root.
    pub fn program(&self, source: impl AsRef<Path>) -> Result<Command> {
        let mut command = self.command()?;
        command.arg(crate::workspace_root().join(source));
        Ok(command)
    }
}
