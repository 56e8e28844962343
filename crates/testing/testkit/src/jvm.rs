//! What every JVM that a test starts has in common, Maven's included.

use std::path::Path;
use std::process::Command;

/// These halve a JVM's start-up and cripple its peak speed.
pub(crate) const QUICK_START: &[&str] = &[
    "-Xmx512m",
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    "-XX:+UnlockDiagnosticVMOptions",
    "-XX:-BytecodeVerificationRemote",
];

/// Maven, quiet and working in `folder`.
pub(crate) fn maven(folder: &Path) -> Command {
    let mut maven = Command::new("mvn");
    maven.current_dir(folder).env("MAVEN_OPTS", QUICK_START.join(" ")).args(["-B", "-q"]);
    maven
}
