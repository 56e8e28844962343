//! The monitoring port.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http_body_util::Full;
use hyper::body::Bytes;
use hyper::header::{self, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use serde::Serialize;
use subtle::ConstantTimeEq;
use tailrace_core::{Context, ErrorKind, Result};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::{JoinHandle, JoinSet};

use crate::snapshot::Sampled;
use crate::{Monitor, classes, dashboard, flume, prometheus};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; \
                      connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
const MOST_CONNECTIONS: usize = 256;
/// How many answers are made at once, so that a crowd of clients takes little from delivery.
const MOST_AT_WORK: usize = 4;
const HEAD_BYTES: usize = 32 << 10;
/// How long a client may stay silent, or leave an answer unread.
const STALL: Duration = Duration::from_secs(30);
/// A tap over HTTP returns after this many events or this long.
const TAP: (usize, Duration) = (100, Duration::from_secs(2));

/// Where to listen, and for whom.
#[derive(Clone)]
pub struct Port {
    /// The address to listen on.
    pub bind: String,
    /// The port, or 0 for any.
    pub port: u16,
    /// What a client must show to see event contents and whole errors. Without one, no client can.
    pub token: Option<String>,
}

/// An open monitoring port. It closes when dropped.
pub struct Server {
    address: SocketAddr,
    task: JoinHandle<()>,
}

struct Site {
    monitor: Arc<Monitor>,
    token: Option<String>,
    at_work: Semaphore,
}

type Reply = Response<Full<Bytes>>;

impl Server {
    /// Opens the port.
    pub fn start(monitor: Arc<Monitor>, Port { bind, port, token }: Port) -> Result<Self> {
        let runtime = tailrace_net::runtime()?;
        let listen = || {
            let listener = runtime.block_on(TcpListener::bind(tailrace_net::local_address(&bind, port)?))?;
            Ok::<_, std::io::Error>((listener.local_addr()?, listener))
        };
        let (address, listener) =
            listen().context(|| format!("cannot open the monitoring port {bind}:{port}"))?;
        let site = Arc::new(Site { monitor, token, at_work: Semaphore::new(MOST_AT_WORK) });
        Ok(Self { address, task: runtime.spawn(accept(listener, site)) })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn accept(listener: TcpListener, site: Arc<Site>) {
    let (mut connections, seats) = (JoinSet::new(), tailrace_net::Seats::claim());
    loop {
        let accepted = listener.accept().await;
        while connections.try_join_next().is_some() {}
        match accepted {
            Ok((socket, _)) if connections.len() < MOST_CONNECTIONS => match seats.take(&socket) {
                Some(seat) => _ = connections.spawn(serve(socket, seat, site.clone())),
                None => tracing::warn!(
                    "the monitoring port has its share of the process's open files, and refuses more; raise `ulimit -n`"
                ),
            },
            Ok(_) => {
                tracing::warn!("the monitoring port has {MOST_CONNECTIONS} connections, and refuses more")
            }
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

async fn serve(socket: TcpStream, _seat: tailrace_net::Seat, site: Arc<Site>) {
    _ = rustix::net::sockopt::set_tcp_user_timeout(&socket, STALL.as_millis() as u32);
    let service = service_fn(move |request: Request<_>| respond(request.map(drop), site.clone()));
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(STALL).max_buf_size(HEAD_BYTES).half_close(true);
    if let Err(cause) = builder.serve_connection(TokioIo::new(socket), service).await {
        tracing::debug!("a monitoring connection ended: {cause}");
    }
}

async fn respond(request: Request<()>, site: Arc<Site>) -> Result<Reply, Infallible> {
    let mut reply = match (request.method(), request.uri().path()) {
        (&Method::TRACE | &Method::OPTIONS, _) => text(StatusCode::FORBIDDEN, "this method is not allowed"),
        // Without a turn, so that a busy agent is never taken for a dead one.
        (_, "/health") => text(StatusCode::OK, "alive"),
        _ => {
            let (_turn, working) = (site.at_work.acquire().await, site.clone());
            let made = tokio::task::spawn_blocking(move || working.route(&request)).await;
            let made = made.context(|| "cannot make the answer").flatten();
            made.unwrap_or_else(|error| text(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string()))
        }
    };
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        reply.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    Ok(reply)
}

impl Site {
    fn route(&self, request: &Request<()>) -> Result<Reply> {
        let monitor = &self.monitor;
        let shown = request.headers().get(header::AUTHORIZATION).and_then(bearer);
        let has_token =
            shown.zip(self.token.as_ref()).is_some_and(|(shown, token)| shown.ct_eq(token.as_bytes()).into());
        match request.uri().path() {
            path if path.eq_ignore_ascii_case("/metrics") => {
                json(&flume::metrics(&monitor.plan(), &monitor.view()))
            }
            "/metrics/prometheus" => Ok(body(prometheus::CONTENT_TYPE, prometheus::metrics(monitor.view())?)),
            "/ready" => Ok(match monitor.view().snapshot.why_not_ready() {
                Some(why) => text(StatusCode::SERVICE_UNAVAILABLE, &why),
                None => text(StatusCode::OK, "ready"),
            }),
            "/api/snapshot" if has_token => json(&monitor.snapshot()),
            "/api/snapshot" if shown.is_none() => {
                let mut snapshot = monitor.snapshot();
                classes::withhold_details(&mut snapshot);
                snapshot.unlockable = self.token.is_some();
                json(&snapshot)
            }
            "/api/dead-letters" if has_token => json(&monitor.first_dead_letters()?),
            "/api/tap" if has_token => match self.tap(request.uri().query().unwrap_or_default()) {
                Ok(events) => json(&events),
                Err(error) => Ok(text(StatusCode::NOT_FOUND, &error.to_string())),
            },
            "/api/snapshot" | "/api/dead-letters" | "/api/tap" => Ok(self.unauthorised()),
            path => Ok(match dashboard::asset(path) {
                Some((content_type, bytes)) => body(content_type, bytes),
                None => text(StatusCode::NOT_FOUND, "there is no such page"),
            }),
        }
    }

    fn unauthorised(&self) -> Reply {
        let why = match self.token {
            Some(_) => "this takes the agent's token, as `Authorization: Bearer TOKEN`",
            None => "this takes a token, and the agent has none; start it with TAILRACE_MONITORING_TOKEN",
        };
        let mut reply = text(StatusCode::UNAUTHORIZED, why);
        reply.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        reply
    }

    fn tap(&self, query: &str) -> Result<Vec<Sampled>> {
        let named = form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == "component");
        let why = "name the component, as in /api/tap?component=k1";
        let (_, component) = named.ok_or_else(|| ErrorKind::Other.fatal(why))?;
        let (most, end) = (TAP.0, Instant::now() + TAP.1);
        let (mut tap, mut events) = (self.monitor.tap(&component, most as u32)?, Vec::new());
        while events.len() < most
            && let Some(wait) = end.checked_duration_since(Instant::now())
            && let Some(next) = tap.next(wait)
        {
            events.extend(next);
        }
        Ok(events)
    }
}

/// Other schemes are for a proxy in front of the port.
fn bearer(value: &HeaderValue) -> Option<&[u8]> {
    let (scheme, token) = value.as_bytes().split_at_checked("Bearer ".len())?;
    scheme.eq_ignore_ascii_case(b"Bearer ").then(|| token.trim_ascii())
}

fn body(content_type: &'static str, bytes: impl Into<Bytes>) -> Reply {
    let mut reply = Response::new(Full::new(bytes.into()));
    reply.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    reply
}

fn text(status: StatusCode, text: &str) -> Reply {
    let mut reply = body("text/plain; charset=utf-8", format!("{text}\n"));
    *reply.status_mut() = status;
    reply
}

fn json(value: &impl Serialize) -> Result<Reply> {
    Ok(body("application/json;charset=utf-8", serde_json::to_vec(value).context(|| "cannot write JSON")?))
}
