//! The options of `flume-ng` that only a JVM could obey.

use anyhow::{Result, ensure};
use tailrace_core::printable;
use tailrace_core::settings::Environment;
use tracing::warn;

/// Options of `flume-ng` that only a JVM could obey.
#[derive(clap::Args)]
pub struct JavaOnly {
    #[arg(long, hide = true)]
    plugins_path: Option<String>,
    #[arg(short, long, hide = true)]
    backup_directory: Option<String>,
    #[arg(short, long, hide = true)]
    auth_provider: Option<String>,
    #[arg(long, hide = true)]
    conf_user: Option<String>,
    #[arg(long, hide = true)]
    conf_password: Option<String>,
    #[arg(short = 'z', long = "zkConnString", hide = true)]
    zookeeper: Option<String>,
    #[arg(short = 'p', long = "zkBasePath", hide = true)]
    zookeeper_path: Option<String>,
    #[arg(long, hide = true)]
    conf_provider: Option<String>,
    /// Flume ignores words that belong to no option, as in `-Dflume.root.logger=INFO, console`.
    #[arg(hide = true)]
    strays: Vec<String>,
}

impl JavaOnly {
    /// Fails if an option names a source of configuration that only Java can read.
    pub fn refuse_providers(&self) -> Result<()> {
        ensure!(
            self.zookeeper.is_none() && self.conf_provider.is_none(),
            "Tailrace reads no configuration from ZooKeeper or a Java provider; save it as a file and pass that with -f"
        );
        Ok(())
    }

    pub fn warn_of_the_rest(&self, environment: &Environment) {
        for word in &self.strays {
            // After `-D NAME=VALUE` the value may be a secret.
            let name = word.split('=').next().unwrap_or_default();
            warn!(
                "\"{}\" belongs to no option and is ignored; -DNAME=VALUE takes no spaces",
                printable(name)
            );
        }
        const LOCAL: &str = "the configuration is always a local file";
        for (option, value, why) in [
            ("--plugins-path", self.plugins_path.as_ref(), "Java classes do not run; see --class-map"),
            ("--backup-directory", self.backup_directory.as_ref(), LOCAL),
            ("--auth-provider", self.auth_provider.as_ref(), LOCAL),
            ("--conf-user", self.conf_user.as_ref(), LOCAL),
            ("--conf-password", self.conf_password.as_ref(), LOCAL),
            ("--zkBasePath", self.zookeeper_path.as_ref(), LOCAL),
            ("-Dlookups", environment.properties.get("lookups"), "only the built-in ${...} prefixes exist"),
        ] {
            if value.is_some() {
                warn!("{option} has no effect: {why}");
            }
        }
    }
}
