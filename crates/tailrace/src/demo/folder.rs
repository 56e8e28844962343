//! The demo's folder, and the commands that look into it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::traffic::PROFILES;

const CONFIG: &str = "demo.conf";
/// These mean something in a configuration, a path escape, a URI or the quoted commands.
const UNUSABLE: &[char] = &[',', '%', '$', '#', '?', '\\', '\'', '"', '`', '!'];

/// A folder that holds the configuration, the logs, the channels and the table.
pub struct Folder {
    root: PathBuf,
    /// As the user gave it.
    shown: PathBuf,
}

impl Folder {
    /// Sets up a new or empty folder, or takes that of an earlier run.
    pub fn prepare(dir: &Path) -> Result<Self> {
        let absolute = std::path::absolute(dir)?;
        let is_usable = |text: &str| !text.contains(UNUSABLE) && !text.contains(char::is_control);
        ensure!(
            absolute.to_str().is_some_and(is_usable),
            "the demo cannot use {absolute:?}; choose a --dir in UTF-8 without any of {}",
            String::from_iter(UNUSABLE)
        );
        fs::create_dir_all(dir)
            .with_context(|| format!("cannot create {}; choose another --dir", dir.display()))?;
        let folder = Self { root: dir.canonicalize()?, shown: dir.to_owned() };
        let (config, own_line) = (folder.config(), format!("dir = {}", folder.root.display()));
        if config.exists() {
            ensure!(
                fs::read_to_string(&config)?.lines().any(|line| line == own_line),
                "{} was made in another place, and Iceberg tables cannot move; choose another --dir",
                config.display()
            );
        } else {
            let is_empty = fs::read_dir(dir)?.next().is_none();
            ensure!(is_empty, "{} holds other files; choose a new or empty --dir", folder.root.display());
            fs::write(&config, include_str!("demo.conf").replace("dir = DIR", &own_line))
                .with_context(|| format!("cannot write {}; choose another --dir", config.display()))?;
        }
        PROFILES.iter().try_for_each(|profile| fs::create_dir_all(folder.logs(profile.name)))?;
        Ok(folder)
    }

    pub fn config(&self) -> PathBuf {
        self.root.join(CONFIG)
    }

    /// The file with the dashboard's port and token.
    pub fn access(&self) -> PathBuf {
        self.root.join("dashboard")
    }

    pub fn logs(&self, service: &str) -> PathBuf {
        self.root.join("logs").join(service)
    }

    /// The configuration's path from where the demo was started.
    pub fn shown_config(&self) -> PathBuf {
        self.shown.join(CONFIG)
    }

    /// A shell command that counts the table's rows by status.
    pub fn query(&self) -> String {
        format!(
            "python3 -c \"from pyiceberg.catalog.sql import SqlCatalog as C; \
             print(C('default', uri='sqlite:///{}/warehouse/catalog.db').load_table('demo.requests')\
             .scan().to_arrow().group_by('status').aggregate([('seq', 'count')]))\"",
            self.root.display()
        )
    }
}
