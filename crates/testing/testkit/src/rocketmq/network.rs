//! A network namespace with only loopback. A broker's replication port listens on every interface whatever its
//! settings say, so brokers and their clients run inside one.
//!
//! A broker also refuses sends once its disk is 90% used, however much is free, so the namespace
//! has its own mounts too, with a tmpfs for the brokers' files where that is allowed.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::Scratch;
use crate::scratch::keeps_folders;

/// Set inside the namespace, to the folder for the brokers' files.
const FOLDER_VARIABLE: &str = "TAILRACE_OWN_NETWORK";
const SET_UP: &str = r#"PATH=$PATH:/usr/sbin:/sbin; ip link set lo up && hostname localhost && exec "$@""#;
/// Mounts are made private here and not by `unshare`, which would give up if that were refused.
const MOUNT: &str = r#"mount --make-rprivate / && mount -t tmpfs tmpfs "$TAILRACE_OWN_NETWORK" ||
    echo "RocketMQ's files stay on disk, which must be under 90% used" >&2"#;

/// Whether this process was started by [`run_isolated`].
pub fn is_isolated() -> bool {
    std::env::var_os(FOLDER_VARIABLE).is_some()
}

/// A new folder for a cluster's files.
pub(super) fn cluster_folder() -> Result<Scratch> {
    let parent = std::env::var_os(FOLDER_VARIABLE)
        .context("RocketMQ listens on every interface, so it runs only under run_isolated")?;
    Scratch::inside(Path::new(&parent))
}

/// Fetches the jars, then runs this program again with `args` in a namespace of its own, and requires status 0.
pub fn run_isolated(args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<()> {
    super::JARS.folder()?;
    let mut command = Command::new("unshare");
    if !rustix::process::geteuid().is_root() {
        command.arg("--map-root-user");
    }
    // A tmpfs ends with its namespace, so it cannot be kept.
    let script = if keeps_folders() { SET_UP.to_owned() } else { format!("{MOUNT}\n{SET_UP}") };
    let folder = Scratch::new()?;
    command.args(["--net", "--uts", "--mount", "--propagation=unchanged", "sh", "-c", &script, "sh"]);
    command.arg(std::env::current_exe()?).args(args).env(FOLDER_VARIABLE, folder.root());
    let status = command.status().context("cannot run unshare; is it installed?")?;
    ensure!(status.success(), "the run in its own network namespace ended with {status}");
    Ok(())
}
