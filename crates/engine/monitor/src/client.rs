//! The other end of the control socket.

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, socket_with, sockopt};
use serde::de::DeserializeOwned;
use tailrace_core::plan::AgentPlan;
use tailrace_core::sink::{Checkpoint, Outcome};
use tailrace_core::{Context, Error, ErrorKind, Result};

use crate::control::{self, PATIENCE, Request};
use crate::snapshot::{Fact, FactKind, Sampled, Verdict};
use crate::{Snapshot, verdict};

/// How long an agent has to take a connection or to make a snapshot, before it counts as unreachable.
const PROMPTLY: Duration = Duration::from_secs(10);

/// Asks a running agent. Each call makes a connection of its own.
#[derive(Debug, Clone)]
pub struct Client {
    name: String,
    /// The owner of the channel's folder, if the socket is named after one.
    owner: Option<u32>,
}

impl Client {
    /// The agent that has one of this plan's channels open, if there is one.
    pub fn find(plan: &AgentPlan) -> Result<Option<Self>> {
        for (name, owner) in control::names(plan) {
            let client = Self { name, owner: Some(owner) };
            if client.connect()?.is_some() {
                return Ok(Some(client));
            }
        }
        Ok(None)
    }

    /// The agents that were started with these configuration files, under this name if one is given.
    pub fn of_files(files: &[PathBuf], agent: Option<&str>) -> Vec<Self> {
        let Some(prefix) = control::prefix_of_files(files, agent) else { return Vec::new() };
        let table = std::fs::read("/proc/net/unix").unwrap_or_default();
        let table = String::from_utf8_lossy(&table);
        let names = table.lines().filter_map(|line| Some(line.split_once(" @")?.1));
        // Each connection is listed under its socket's name too.
        let names: BTreeSet<_> = names.filter(|name| name.starts_with(&prefix)).collect();
        names.into_iter().map(|name| Self { name: name.to_owned(), owner: None }).collect()
    }

    /// Everything that the agent knows now.
    pub fn snapshot(&self) -> Result<Snapshot> {
        let (mut snapshot, _) = self.ask::<Snapshot>(&Request::Snapshot)?;
        // An agent of an earlier release sends no verdict. Without its plan and all its counts, this one is partial.
        if snapshot.verdict == Verdict::default() {
            let mut facts = verdict::facts(&AgentPlan::default(), &snapshot, None, || None);
            let text = "The agent runs an earlier release, which does not report all that can be wrong.";
            facts.push(Fact::new(FactKind::Configuration, "", 0, text, "Restart it with this release."));
            snapshot.verdict = Verdict::of(facts);
        }
        Ok(snapshot)
    }

    /// Whether the agent has closed its socket, as it does when it ends.
    pub fn is_gone(&self) -> bool {
        matches!(self.connect(), Ok(None))
    }

    /// At most `per_second` of the events that pass a component from now on, in lists, until the agent stops.
    /// `component` is a name, or one like `sink.NAME`.
    pub fn tap(
        &self,
        component: &str,
        per_second: u32,
    ) -> Result<impl Iterator<Item = Result<Vec<Sampled>>>> {
        let request = Request::Tap { component: component.to_owned(), per_second };
        let (_, mut answers) = self.ask::<Vec<Sampled>>(&request)?;
        Ok(std::iter::from_fn(move || receive(&mut answers).transpose()))
    }

    /// Settles the commit in doubt of a sink that has stopped, and returns its checkpoint if it had one.
    pub fn resolve(&self, channel: &str, sink: &str, outcome: Outcome) -> Result<Option<Checkpoint>> {
        let request = Request::Resolve { channel: channel.to_owned(), sink: sink.to_owned(), outcome };
        self.ask(&request).map(|(answer, _)| answer)
    }

    fn connect(&self) -> Result<Option<UnixStream>> {
        let place = || format!("cannot use the control socket @{}", self.name);
        let stream = match dial(&self.name) {
            Err(cause) if cause.kind() == io::ErrorKind::ConnectionRefused => return Ok(None),
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => return Err(silence(PROMPTLY)),
            connected => connected.context(place)?,
        };
        if !control::is_trusted(&stream, self.owner).context(place)? {
            let user =
                sockopt::socket_peercred(&stream).map_err(io::Error::from).context(place)?.uid.as_raw();
            let why = format!("it belongs to another user, whose id is {user}; run this as the agent's user");
            return Err(ErrorKind::PermissionDenied.fatal(why).within(place()));
        }
        stream.set_read_timeout(Some(PATIENCE)).context(place)?;
        Ok(Some(stream))
    }

    fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<(T, BufReader<UnixStream>)> {
        let gone = || ErrorKind::Other.retry("the agent has stopped");
        let stream = self.connect()?.ok_or_else(gone)?;
        if matches!(request, Request::Snapshot) {
            stream.set_read_timeout(Some(PROMPTLY)).context(|| "cannot use the control socket")?;
        }
        // A refusal may come, and close the socket, before the request is sent.
        _ = control::send(&stream, request);
        let mut answers = BufReader::new(stream);
        Ok((receive(&mut answers)?.ok_or_else(gone)?, answers))
    }
}

/// Connects with a time limit. The queue of a frozen agent fills, and a plain connect then waits for ever.
fn dial(name: &str) -> io::Result<UnixStream> {
    let stream =
        UnixStream::from(socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?);
    stream.set_write_timeout(Some(PROMPTLY))?;
    rustix::net::connect(&stream, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
    Ok(stream)
}

fn silence(waited: Duration) -> Error {
    ErrorKind::TimedOut.retry(format!("the agent has not answered for {} s", waited.as_secs()))
}

/// The next answer, or `None` at the end.
fn receive<T: DeserializeOwned>(answers: &mut BufReader<UnixStream>) -> Result<Option<T>> {
    let mut line = Vec::new();
    match answers.read_until(b'\n', &mut line) {
        Err(cause) if tailrace_net::is_hang_up(&cause) => return Ok(None),
        Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {
            return Err(silence(answers.get_ref().read_timeout().ok().flatten().unwrap_or(PATIENCE)));
        }
        read => _ = read.context(|| "cannot hear the agent")?,
    }
    if !line.ends_with(b"\n") {
        return Ok(None);
    }
    let answer: Result<T, String> = serde_json::from_slice(&line)
        .context(|| "cannot read the agent's answer; use the release of Tailrace that it runs")?;
    answer.map(Some).map_err(|why| ErrorKind::Other.fatal(why))
}
