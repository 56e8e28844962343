//! The agent's end of the [control socket](crate::control).

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use rustix::net::Shutdown;
use tailrace_core::plan::AgentPlan;
use tailrace_core::{Host, RealHost};

use super::Monitor;
use crate::control::{PATIENCE, Request, is_trusted, names, prefix_of_files, send};
use crate::snapshot::{Sampled, State};

const REQUEST_BYTES: u64 = 4096;
const MOST_CLIENTS: usize = 32;
/// How often an idle tap tells its client that the agent is alive, and so learns whether the client is.
const HEARTBEAT: Duration = Duration::from_millis(500);

/// A socket that is open until it is dropped.
pub(super) struct Socket(Arc<UnixListener>);

/// Opens and closes sockets to match a plan. The agent runs on without one that cannot be opened.
pub(super) fn follow(sockets: &mut BTreeMap<String, Socket>, plan: &AgentPlan, monitor: &Arc<Monitor>) {
    let mut old = std::mem::take(sockets);
    for (name, _) in names(plan) {
        match old.remove(&name).map_or_else(|| Socket::open(&name, Arc::downgrade(monitor)), Ok) {
            Ok(socket) => _ = sockets.insert(name, socket),
            Err(cause) => tracing::warn!(
                "cannot open the control socket @{name}: {cause}; `status`, `top` and `tap` may not find this agent"
            ),
        }
    }
}

/// Opens the socket that is named after a configuration's files.
pub(super) fn of_files(files: &[PathBuf], agent: &str, monitor: &Arc<Monitor>) -> Option<Socket> {
    // Several agents can run one file, each with its own variables.
    let name = format!("{}{:016x}", prefix_of_files(files, Some(agent))?, RealHost::default().random());
    match Socket::open(&name, Arc::downgrade(monitor)) {
        Ok(socket) => Some(socket),
        Err(cause) => {
            tracing::warn!(
                "cannot open the control socket @{name}: {cause}; `status` may not find this agent"
            );
            None
        }
    }
}

impl Socket {
    fn open(name: &str, monitor: Weak<Monitor>) -> io::Result<Self> {
        let listener = Arc::new(UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)?);
        let accepting = listener.clone();
        std::thread::Builder::new().name("control".into()).spawn(move || accept(&accepting, &monitor))?;
        Ok(Self(listener))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        // This fails the thread's `accept`.
        _ = rustix::net::shutdown(&self.0, Shutdown::Both);
    }
}

fn accept(listener: &UnixListener, monitor: &Weak<Monitor>) {
    let clients = Arc::new(());
    loop {
        match (listener.accept(), monitor.upgrade()) {
            (Ok((stream, _)), Some(monitor)) => _ = admit(stream, monitor, clients.clone()),
            (Err(cause), Some(_)) if cause.kind() != io::ErrorKind::InvalidInput => {
                std::thread::sleep(HEARTBEAT)
            }
            _ => return,
        }
    }
}

/// `place` is held for as long as the client is served.
fn admit(stream: UnixStream, monitor: Arc<Monitor>, place: Arc<()>) -> io::Result<()> {
    stream.set_read_timeout(Some(PATIENCE))?;
    if !is_trusted(&stream, None)? {
        return refuse(&stream, "the agent belongs to another user; run this as that user or as root");
    }
    if Arc::strong_count(&place) > MOST_CLIENTS + 1 {
        let why = format!("the agent already serves {MOST_CLIENTS} clients; end a `tap` first");
        return refuse(&stream, &why);
    }
    let serve = move || {
        _ = serve(&stream, &monitor);
        drop(place);
    };
    std::thread::Builder::new().name("control".into()).spawn(serve).map(drop)
}

fn refuse(stream: &UnixStream, why: &str) -> io::Result<()> {
    send(stream, &Err::<(), _>(why))
}

fn serve(stream: &UnixStream, monitor: &Monitor) -> io::Result<()> {
    let mut line = String::new();
    BufReader::new(stream.take(REQUEST_BYTES)).read_line(&mut line)?;
    let events = |events: Vec<Sampled>| send(stream, &Ok::<_, ()>(events));
    match serde_json::from_str(&line) {
        Ok(Request::Snapshot) => send(stream, &Ok::<_, ()>(monitor.snapshot())),
        Ok(Request::Resolve { channel, sink, outcome }) => {
            let settled = monitor.instruments.settle(&channel, &sink, outcome);
            send(stream, &settled.map_err(|error| error.to_string()))
        }
        Ok(Request::Tap { component, per_second }) => {
            let mut tap = match monitor.tap(&component, per_second) {
                Ok(tap) => tap,
                Err(error) => return refuse(stream, &error.to_string()),
            };
            events(Vec::new())?;
            while let Some(next) = tap.next(HEARTBEAT)
                && monitor.state() != State::Stopped
            {
                events(next)?;
            }
            Ok(())
        }
        Err(_) => {
            refuse(stream, "the agent does not know this request; use the release of Tailrace that it runs")
        }
    }
}
