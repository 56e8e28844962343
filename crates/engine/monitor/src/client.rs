//! The other end of the control socket.

use std::io::{self, BufRead, BufReader};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};

use serde::de::DeserializeOwned;
use tailrace_core::plan::AgentPlan;
use tailrace_core::sink::{Checkpoint, Outcome};
use tailrace_core::{Context, ErrorKind, Result};

use crate::Snapshot;
use crate::control::{self, PATIENCE, Request};
use crate::snapshot::Sampled;

/// Asks a running agent. Each call makes a connection of its own.
#[derive(Debug, Clone)]
pub struct Client {
    name: String,
    /// The owner of the channel's folder.
    owner: u32,
}

impl Client {
    /// The agent that has one of this plan's channels open, if there is one.
    pub fn find(plan: &AgentPlan) -> Result<Option<Self>> {
        for (name, owner) in control::names(plan) {
            let client = Self { name, owner };
            if client.connect()?.is_some() {
                return Ok(Some(client));
            }
        }
        Ok(None)
    }

    /// Everything that the agent knows now.
    pub fn snapshot(&self) -> Result<Snapshot> {
        self.ask(&Request::Snapshot).map(|(answer, _)| answer)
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
        let address = SocketAddr::from_abstract_name(&self.name).context(place)?;
        let stream = match UnixStream::connect_addr(&address) {
            Err(cause) if cause.kind() == io::ErrorKind::ConnectionRefused => return Ok(None),
            connected => connected.context(place)?,
        };
        if !control::is_trusted(&stream, Some(self.owner)).context(place)? {
            let why =
                "it belongs to a user who does not own the channel's folder; run this as the agent's user";
            return Err(ErrorKind::Other.fatal(why).within(place()));
        }
        stream.set_read_timeout(Some(PATIENCE)).context(place)?;
        Ok(Some(stream))
    }

    fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<(T, BufReader<UnixStream>)> {
        let gone = || ErrorKind::Other.retry("the agent has stopped");
        let stream = self.connect()?.ok_or_else(gone)?;
        // A refusal may come, and close the socket, before the request is sent.
        _ = control::send(&stream, request);
        let mut answers = BufReader::new(stream);
        Ok((receive(&mut answers)?.ok_or_else(gone)?, answers))
    }
}

/// The next answer, or `None` at the end.
fn receive<T: DeserializeOwned>(answers: &mut BufReader<UnixStream>) -> Result<Option<T>> {
    let mut line = Vec::new();
    match answers.read_until(b'\n', &mut line) {
        Err(cause) if tailrace_net::is_hang_up(&cause) => return Ok(None),
        Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {
            let why = format!("the agent has not answered for {} s", PATIENCE.as_secs());
            return Err(ErrorKind::TimedOut.retry(why));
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
