//! Calls back into Cargo.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};
use tailrace_testkit::{target_dir, workspace_root};

/// Runs the `interop` test program. Its tests start the servers they need.
pub fn interop(harness_args: &[String]) -> Result<()> {
    // The packages selected decide the dependencies' features, and so which earlier build is reused: a full run
    // follows `cargo test --workspace`, and a filtered one follows plain `cargo test`.
    let packages = if harness_args.is_empty() { "--workspace" } else { "--package=tailrace" };
    run(cargo(&["test", packages, "--test", "interop", "--"]).args(harness_args))
}

/// Builds the program of the same name as `package`, optimised, and returns its path.
pub fn release_build(package: &str) -> Result<PathBuf> {
    run(&mut cargo(&["build", "--release", "--package", package]))?;
    Ok(target_dir().join("release").join(package))
}

fn cargo(args: &[&str]) -> Command {
    let mut command = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    // `cargo run` describes this package in variables that some build scripts watch. Passed on, they would
    // rebuild those crates here, and again at the next plain `cargo build`.
    for (name, _) in std::env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    command.current_dir(workspace_root()).args(args);
    command
}

fn run(command: &mut Command) -> Result<()> {
    let status = command.status()?;
    ensure!(status.success(), "cargo ended with {status}");
    Ok(())
}
