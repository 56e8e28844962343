//! Calls back into Cargo.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use tailrace_testkit::{target_dir, workspace_root};

/// Runs the `interop` test programs, and fails if the arguments select no test. Tests start the servers they need.
pub fn interop(harness_args: &[String]) -> Result<()> {
    // The packages selected decide the dependencies' features, so only this reuses the build of
    // `cargo test --workspace`.
    let tests = || {
        let mut command = cargo(&["test", "--workspace", "--test", "interop", "--"]);
        command.args(harness_args);
        command
    };
    if !harness_args.is_empty() && !harness_args.iter().any(|arg| arg == "--list") {
        let listed = tests().arg("--list").stderr(Stdio::inherit()).output()?;
        ensure!(listed.status.success(), "cargo ended with {}", listed.status);
        ensure!(
            String::from_utf8_lossy(&listed.stdout).lines().any(|line| line.ends_with(": test")),
            "no interop test matches {harness_args:?}; see `cargo xtask interop --list`"
        );
    }
    run(&mut tests())
}

/// Builds the program of the same name as `package`, optimised, and returns its path.
pub fn release_build(package: &str) -> Result<PathBuf> {
    run(&mut cargo(&["build", "--release", "--package", package]))?;
    Ok(target_dir().join("release").join(package))
}

/// Builds the agent with a feature that the default build lacks, and returns its path. The default build stays.
pub fn release_build_with(feature: &str) -> Result<PathBuf> {
    run(&mut cargo(&["build", "--release", "--package", "tailrace", "--features", feature]))?;
    let folder = target_dir().join("release");
    let copy = folder.join(format!("tailrace-with-{feature}"));
    std::fs::copy(folder.join("tailrace"), &copy)?;
    release_build("tailrace").map(|_| copy)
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
