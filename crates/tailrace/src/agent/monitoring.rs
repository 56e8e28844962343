//! The properties that open the monitoring port.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use tailrace_core::plan::AgentPlan;
use tailrace_core::printable;
use tailrace_core::settings::Environment;
use tailrace_monitor::{Monitor, Port, Server};
use tracing::{error, info, warn};

const TYPE: &str = "flume.monitoring.type";
const PORT: &str = "flume.monitoring.port";
const BIND: &str = "tailrace.monitoring.bind";
const TOKEN_FILE: &str = "tailrace.monitoring.tokenFile";
const TOKEN: &str = "TAILRACE_MONITORING_TOKEN";
const TYPES: [&str; 2] = ["http", "org.apache.flume.instrumentation.http.HTTPMetricsServer"];
const TOKEN_CHARS_MIN: usize = 16;
const RETRY_EVERY: Duration = Duration::from_secs(2);
const REPORT_EVERY: Duration = Duration::from_secs(60);

/// The port that the properties ask for, if they do.
pub fn port(environment: &Environment) -> Result<Option<Port>> {
    let property =
        |name| environment.properties.get(name).map(|value| value.trim()).filter(|value| !value.is_empty());
    let Some(kind) = property(TYPE) else {
        if let Some(name) = [PORT, BIND, TOKEN_FILE].into_iter().find(|name| property(name).is_some()) {
            warn!("-D{name} has no effect without -D{TYPE}=http");
        }
        return Ok(None);
    };
    if !TYPES.iter().any(|known| known.eq_ignore_ascii_case(kind)) {
        warn!("-D{TYPE}={} has no effect: use http, which also serves Prometheus", printable(kind));
        return Ok(None);
    }
    let port = property(PORT).unwrap_or("41414");
    let Ok(port) = port.parse() else {
        error!(
            "-D{PORT}={} is not a port from 0 to 65535; the agent runs without monitoring",
            printable(port)
        );
        return Ok(None);
    };
    let token = match property(TOKEN_FILE) {
        Some(path) => {
            let text =
                tailrace_java::read_text(path).with_context(|| format!("cannot read the token in {path}"))?;
            Some(checked(&text, path)?)
        }
        None => {
            let text = environment.variables.get(TOKEN).filter(|text| !text.is_empty());
            text.map(|text| checked(text, TOKEN)).transpose()?
        }
    };
    Ok(Some(Port { bind: property(BIND).unwrap_or("0.0.0.0").to_owned(), port, token }))
}

/// A monitoring port that is open, or will be once it is free. Events never wait for it.
pub struct Serving {
    monitor: Arc<Monitor>,
    port: Port,
    server: Option<Server>,
    next_try: Instant,
    next_report: Instant,
}

impl Serving {
    /// Opens the port now, unless a source has the same number and so gets the first try.
    pub fn start(monitor: &Arc<Monitor>, port: Port, plan: &AgentPlan) -> Self {
        let mut listeners = plan.sources.values().filter_map(|source| source.listens_on.as_ref());
        let is_shared = port.port != 0 && listeners.any(|address| address.port == port.port);
        let now = Instant::now();
        let next_try = if is_shared { now + RETRY_EVERY } else { now };
        let mut serving = Self { monitor: monitor.clone(), port, server: None, next_try, next_report: now };
        serving.try_to_open();
        serving
    }

    /// Call it now and then.
    pub fn try_to_open(&mut self) {
        let now = Instant::now();
        if self.server.is_some() || now < self.next_try {
            return;
        }
        self.next_try = now + RETRY_EVERY;
        match Server::start(self.monitor.clone(), self.port.clone()) {
            Ok(server) => {
                info!("monitoring on http://{}/", server.address());
                self.server = Some(server);
            }
            Err(cause) if now >= self.next_report => {
                self.next_report = now + REPORT_EVERY;
                error!(
                    "{cause}; the agent runs without it and keeps trying, or choose another with -D{PORT}"
                );
            }
            Err(_) => {}
        }
    }
}

fn checked(text: &str, place: &str) -> Result<String> {
    let token = text.trim();
    if token.len() < TOKEN_CHARS_MIN || !token.chars().all(|c| c.is_ascii_graphic()) {
        bail!(
            "the token in {place} must be at least {TOKEN_CHARS_MIN} ASCII characters without spaces; \
             `openssl rand -hex 16` makes one"
        );
    }
    Ok(token.to_owned())
}
