//! An agent inside another command, with monitoring on a loopback port.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use tailrace_config::Request;
use tailrace_core::RealHost;
use tailrace_monitor::snapshot::State;
use tailrace_monitor::{Monitor, Port, Server, Snapshot};
use tailrace_runtime::{Agent, Options};

use crate::logging;

/// A running agent. End it with [`Embedded::stop`].
pub struct Embedded {
    agent: Agent,
    monitor: Arc<Monitor>,
    server: Server,
    token: String,
    has_ended: Arc<AtomicBool>,
}

/// Starts an agent that handles no signals. Port 0 means any.
pub fn embed(request: &Request, port: u16, token: String) -> Result<Embedded> {
    let plan = super::prepare(request)?;
    let has_ended = Arc::new(AtomicBool::new(false));
    let monitor = Monitor::start(plan.clone(), logging::mask)?;
    monitor.answer_for(&request.files);
    let port = Port { bind: "127.0.0.1".to_owned(), port, token: Some(token.clone()) };
    let server = Server::start(monitor.clone(), port)?;
    let ended = has_ended.clone();
    let on_end = Arc::new(move || ended.store(true, Ordering::SeqCst));
    let options = Options::new(Arc::new(RealHost::default()), on_end);
    Ok(Embedded { agent: super::start(plan, options, &monitor)?, monitor, server, token, has_ended })
}

impl Embedded {
    /// The dashboard's address, with the token.
    pub fn url(&self) -> String {
        format!("http://{}/#token={}", self.server.address(), self.token)
    }

    /// The dashboard's port.
    pub fn port(&self) -> u16 {
        self.server.address().port()
    }

    /// Everything that is known now.
    pub fn snapshot(&self) -> Snapshot {
        self.monitor.snapshot()
    }

    /// Whether failures have left it nothing to do. [`Self::stop`] says what.
    pub fn has_ended(&self) -> bool {
        self.has_ended.load(Ordering::SeqCst)
    }

    /// Commits and closes, and returns the last ledger.
    pub fn stop(self) -> Result<Snapshot> {
        self.monitor.set_state(State::Stopping);
        let (_, outcome) = self.agent.stop();
        self.monitor.set_state(State::Stopped);
        outcome?;
        Ok(self.monitor.snapshot())
    }
}
