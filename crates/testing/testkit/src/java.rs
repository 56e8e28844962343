//! Java command lines: a class from a [`JarSet`], or a small program of our own.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::JarSet;
use crate::jvm::QUICK_START;

/// A class path and JVM options. The default is the bare JDK, tuned to start quickly.
#[derive(Clone, Debug, Default)]
pub struct Java {
    classpath: Vec<PathBuf>,
    options: Vec<String>,
    full_speed: bool,
}

impl Java {
    /// A JVM with these jars on its class path.
    pub fn with(jars: &JarSet) -> Result<Self> {
        Ok(Self { classpath: vec![jars.folder()?.join("*")], ..Self::default() })
    }

    /// Puts a folder or jar at the front of the class path.
    pub fn classpath(mut self, entry: impl Into<PathBuf>) -> Self {
        self.classpath.insert(0, entry.into());
        self
    }

    /// Adds a JVM option, such as `-Dname=value`.
    pub fn option(mut self, option: impl Into<String>) -> Self {
        self.options.push(option.into());
        self
    }

    /// Drops the quick-start options and allows 1 GiB of heap. Required for a peer that is being timed.
    pub fn full_speed(mut self) -> Self {
        self.full_speed = true;
        self
    }

    /// `java ... CLASS`, ready for the program's arguments.
    pub fn main(&self, class: &str) -> Command {
        let mut command = Command::new("java");
        command.args(if self.full_speed { &["-Xmx1g"] } else { QUICK_START }).arg("-Dfile.encoding=UTF-8");
        command.args(&self.options).arg("-cp").arg(self.joined_classpath()).arg(class);
        command
    }

    /// Compiles one source file, named from the workspace root, and puts its classes on the class path.
    /// Warnings are errors. The result is cached under `target/java`.
    pub fn compile(self, source: impl AsRef<Path>) -> Result<Self> {
        let source = crate::workspace_root().join(source);
        let mut recipe =
            std::fs::read(&source).with_context(|| format!("cannot read {}", source.display()))?;
        recipe.extend(self.joined_classpath().as_encoded_bytes());
        let classes = crate::cached("java", class_name(&source)?, &recipe, |classes| {
            let mut javac = Command::new("javac");
            javac.args(QUICK_START.iter().map(|option| format!("-J{option}")));
            // The two lints left out are about the manifests and annotations inside other people's jars.
            javac.args(["-Xlint:all,-path,-classfile", "-Werror", "-proc:none", "-encoding", "UTF-8"]);
            crate::run(javac.arg("-cp").arg(self.joined_classpath()).arg("-d").arg(classes).arg(&source))
                .map(drop)
        })?;
        Ok(self.classpath(classes))
    }

    /// [`Self::compile`], then [`Self::main`] for the class named like the file, which has no package.
    pub fn program(self, source: impl AsRef<Path>) -> Result<Command> {
        Ok(self.compile(&source)?.main(class_name(source.as_ref())?))
    }

    fn joined_classpath(&self) -> OsString {
        let entries: Vec<_> = self.classpath.iter().map(|entry| entry.as_os_str()).collect();
        entries.join(":".as_ref())
    }
}

fn class_name(source: &Path) -> Result<&str> {
    let stem = source.file_stem().and_then(|stem| stem.to_str());
    stem.with_context(|| format!("{} does not name a class", source.display()))
}
