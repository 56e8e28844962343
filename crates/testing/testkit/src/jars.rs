//! Jars from Maven, fetched on first use and kept under `target/jars`.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};

use crate::jvm::maven;

/// Some artifacts with their runtime dependencies. Keep each server's set apart: mixed together, they
/// downgrade each other's Netty and Jackson.
#[derive(Clone, Copy, Debug)]
pub struct JarSet {
    name: &'static str,
    artifacts: &'static [&'static str],
}

impl JarSet {
    /// Each artifact is `group:name:version`, or that followed by `:classifier`. On a conflict of
    /// versions, those listed here win.
    pub const fn new(name: &'static str, artifacts: &'static [&'static str]) -> Self {
        Self { name, artifacts }
    }

    /// The folder of jars, which this call downloads if need be.
    pub fn folder(&self) -> Result<PathBuf> {
        let pom = self.pom()?;
        let folder = crate::cached("jars", self.name, pom.as_bytes(), |folder| {
            fs::write(folder.join("pom.xml"), &pom)?;
            let copy = ["dependency:copy-dependencies", "-DincludeScope=runtime", "-DoutputDirectory=lib"];
            let fetched = crate::run(maven(folder).args(copy));
            fetched.map(drop).with_context(|| format!("cannot fetch the {} jars", self.name))
        })?;
        Ok(folder.join("lib"))
    }

    fn pom(&self) -> Result<String> {
        let mut pom = String::from(
            "<project><modelVersion>4.0.0</modelVersion>\n\
             <groupId>tailrace</groupId><artifactId>jars</artifactId><version>1</version>\n<dependencies>\n",
        );
        for artifact in self.artifacts {
            let parts: Vec<&str> = artifact.split(':').collect();
            if !(3..=4).contains(&parts.len()) {
                bail!("{artifact:?} is not group:name:version[:classifier]");
            }
            let tags = ["groupId", "artifactId", "version", "classifier"].iter().zip(parts);
            let fields: String = tags.map(|(tag, value)| format!("<{tag}>{value}</{tag}>")).collect();
            pom += &format!("<dependency>{fields}</dependency>\n");
        }
        Ok(pom + "</dependencies></project>\n")
    }
}
