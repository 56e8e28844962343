//! The protocol of the control socket, which is for the agent's own user and root.
//!
//! It is an abstract Unix socket for each channel, named after the device and inode of the channel's
//! folder. The folder's lock makes that unique, a crash leaves no file behind, and a client finds it
//! from the configuration alone. Such a socket has no permissions, so each end asks the kernel who
//! the other is.
//!
//! One more socket is named after the configuration's files. It leads to an agent that is still starting, or whose
//! folders are not those that the client reads from the configuration.
//!
//! A client sends one [`Request`] as a line of JSON, and gets lines that each hold a `Result`.

use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use rustix::net::sockopt;
use serde::{Deserialize, Serialize};
use tailrace_core::plan::AgentPlan;
use tailrace_core::sink::Outcome;
use xxhash_rust::xxh3::xxh3_64;

/// How long either end waits for the other.
pub(crate) const PATIENCE: Duration = Duration::from_secs(30);

/// What a client asks for.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Request {
    /// Answered by a `Snapshot`.
    Snapshot,
    /// Answered by an empty list of `Sampled`, and then by further lists.
    Tap { component: String, per_second: u32 },
    /// Answered by the `Checkpoint` that was in doubt, if one was.
    Resolve { channel: String, sink: String, outcome: Outcome },
}

/// The socket name of each channel whose folder exists, with the folder's owner.
pub(crate) fn names(plan: &AgentPlan) -> impl Iterator<Item = (String, u32)> {
    let folders = plan.channels.values().filter_map(|node| node.dir().metadata().ok());
    folders.map(|folder| (format!("tailrace-{}-{}", folder.dev(), folder.ino()), folder.uid()))
}

/// How the socket names begin of the agents that run these files: all of them, or those of one name.
pub(crate) fn prefix_of_files(files: &[PathBuf], agent: Option<&str>) -> Option<String> {
    // An editor gives a file a new inode, and a path may be spelt in many ways. The folder stays what it is.
    let mut identity = Vec::new();
    for file in files {
        let file = std::path::absolute(file).ok()?;
        let folder = file.parent()?.metadata().ok()?;
        identity.extend(format!("/{}/{}/", folder.dev(), folder.ino()).bytes());
        identity.extend(file.file_name()?.as_encoded_bytes());
    }
    let agent = agent.map(|name| format!("{:016x}-", xxh3_64(name.as_bytes()))).unwrap_or_default();
    Some(format!("tailrace-files-{:016x}-{agent}", xxh3_64(&identity)))
}

/// Whether the other end is this user, root, or `also`.
pub(crate) fn is_trusted(stream: &UnixStream, also: Option<u32>) -> io::Result<bool> {
    let peer = sockopt::socket_peercred(stream)?.uid;
    Ok(peer.is_root() || peer == rustix::process::geteuid() || Some(peer.as_raw()) == also)
}

pub(crate) fn send(mut stream: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    stream.write_all(&line)
}
