//! A blocking client for one topic: it keeps the route, a connection to each broker, and which brokers failed.

mod connection;
mod frame;
mod route;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use connection::Connection;
use frame::Credentials;
pub use frame::{Reply, Request, ask, code};
pub use route::Queue;
use route::Route;
use tailrace_core::settings::Settings;
use tailrace_core::{Context, Error, ErrorKind, Result, printable};
use tailrace_net::Address;

const REFRESH_EVERY: Duration = Duration::from_secs(10);
/// The least time for which a failed broker is left alone.
const REST: Duration = Duration::from_secs(2);

/// The keys that the source and the sink share.
#[derive(Clone)]
pub struct Cluster {
    /// Sorted.
    pub name_servers: Vec<String>,
    pub topic: String,
    credentials: Option<Credentials>,
    timeout: Duration,
}

impl Cluster {
    pub fn configure(settings: &mut Settings) -> Self {
        let key = settings.key("nameServer", "The name servers as `HOST:PORT`, separated by `;` or `,`.");
        let name_servers = key.alias("nameserver").needed().parsed("list", addresses).unwrap_or_default();
        let key = settings.key("topic", "The topic, which must exist.");
        let topic = key.needed().parsed("text", check_name).unwrap_or_default();
        let access_key = settings.key("accessKey", "The user, if the brokers check access.").optional();
        let secret_key = settings.key("secretKey", "That user's secret, which signs requests.").secret();
        let credentials = match (access_key, secret_key.optional()) {
            (Some(access_key), Some(secret_key)) => Some(Credentials { access_key, secret_key }),
            (None, None) => None,
            _ => {
                settings.error("accessKey", "accessKey and secretKey go together; set both or neither");
                None
            }
        };
        let timeout = settings.key("requestTimeout", "How long a server may take to answer.").millis(10_000);
        if timeout.is_zero() {
            settings.error("requestTimeout", "requestTimeout must be above 0");
        }
        Self { name_servers, topic, credentials, timeout }
    }
}

fn addresses(text: &str) -> Result<Vec<String>, String> {
    let is_host = |host: &str| !host.is_empty() && !host.contains(['/', '@']);
    let is_good = |text: &String| Address::parse(text, None).is_ok_and(|address| is_host(&address.host));
    let mut list: Vec<_> =
        text.split([';', ',', ' ']).filter(|address| !address.is_empty()).map(str::to_owned).collect();
    list.sort();
    if list.is_empty() || !list.iter().all(is_good) {
        return Err("each name server must be HOST:PORT, such as mq1:9876".to_owned());
    }
    Ok(list)
}

/// The name of a topic or group, if RocketMQ allows it. The error completes "KEY is VALUE, but ".
pub fn check_name(name: &str) -> Result<String, String> {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"%|_-".contains(&byte);
    if name.len() > 127 || !name.bytes().all(is_legal) {
        return Err("it must be at most 127 letters, digits and the signs % | _ -".to_owned());
    }
    Ok(name.to_owned())
}

pub struct Client {
    cluster: Cluster,
    route: Route,
    refreshed: Instant,
    /// By address.
    connections: BTreeMap<String, Connection>,
    /// When each failed broker may be tried again.
    resting: BTreeMap<String, Instant>,
}

impl Client {
    pub fn open(cluster: &Cluster) -> Result<Self> {
        let (route, connections, resting) = Default::default();
        let mut client =
            Self { cluster: cluster.clone(), route, refreshed: Instant::now(), connections, resting };
        client.route = client.look_up()?;
        Ok(client)
    }

    pub fn topic(&self) -> &str {
        &self.cluster.topic
    }

    pub fn route(&self) -> &Route {
        &self.route
    }

    /// Asks for the route if that is due, and says whether it did. The old one serves while no name server does.
    pub fn refresh(&mut self) -> bool {
        if self.refreshed.elapsed() < REFRESH_EVERY {
            return false;
        }
        match self.look_up() {
            Ok(route) => self.route = route,
            Err(error) => tracing::warn!(
                kind = error.kind().field(),
                "{error}; going on with the brokers already known"
            ),
        }
        self.connections.retain(|_, connection| !connection.is_stale());
        self.refreshed = Instant::now();
        true
    }

    /// Whether a broker has a master and has not failed lately.
    pub fn is_usable(&self, broker: &str) -> bool {
        self.route.masters.contains_key(broker)
            && self.resting.get(broker).is_none_or(|until| *until <= Instant::now())
    }

    /// Whether the next call to a broker goes over the same connection as the last.
    pub fn is_connected(&self, broker: &str) -> bool {
        let connection = self.route.masters.get(broker).and_then(|address| self.connections.get(address));
        connection.is_some_and(|connection| !connection.is_stale())
    }

    /// Leaves a broker alone for a while: longer, the more time its failure `cost`, so that one that
    /// hangs takes little from the others.
    pub fn rest(&mut self, broker: &str, cost: Duration) {
        self.resting.insert(broker.to_owned(), Instant::now() + REST.max(cost * 5));
    }

    /// The start of a request about a queue.
    pub fn about(&self, code: i32, queue: &Queue) -> Request<'static> {
        Request::new(code, b"")
            .with("topic", self.topic())
            .with("queueId", queue.id)
            .with("bname", &queue.broker)
    }

    /// Sends the requests to a broker's master together, and returns the replies in the same order.
    pub fn exchange(&mut self, broker: &str, requests: &[Request<'_>]) -> Result<Vec<Reply>> {
        let name = printable(broker);
        let address = self.route.masters.get(broker).cloned();
        let address = address
            .ok_or_else(|| ErrorKind::Server.retry(format!("RocketMQ broker {name} has no master")))?;
        self.exchange_at(&address, requests)
            .context(|| format!("cannot reach RocketMQ broker {name} at {}", printable(&address)))
    }

    /// [`Self::exchange`] for one request.
    pub fn call(&mut self, broker: &str, request: Request<'_>) -> Result<Reply> {
        self.exchange(broker, &[request])?
            .pop()
            .ok_or_else(|| ErrorKind::Server.retry("RocketMQ gave no reply"))
    }

    /// The error for a reply that does not give what was asked.
    pub fn refused(&self, doing: &str, queue: &Queue, reply: &Reply) -> Error {
        ErrorKind::Server.retry(format!(
            "RocketMQ refused {doing} {queue} of topic {}: {}",
            self.topic(),
            reply.refusal()
        ))
    }

    fn exchange_at(&mut self, address: &str, requests: &[Request<'_>]) -> std::io::Result<Vec<Reply>> {
        let kept = self.connections.remove(address).filter(|connection| !connection.is_stale());
        let mut connection = kept.map_or_else(|| Connection::open(address, self.cluster.timeout), Ok)?;
        let replies = connection.exchange(requests, self.cluster.credentials.as_ref())?;
        self.connections.insert(address.to_owned(), connection);
        Ok(replies)
    }

    /// Asks the name servers in turn. The one that answers is asked first next time.
    fn look_up(&mut self) -> Result<Route> {
        let mut failures = Vec::new();
        for address in self.cluster.name_servers.clone() {
            match self.ask_name_server(&address) {
                Ok(route) => return Ok(route),
                Err(why) => failures.push(format!("name server {address}: {why}")),
            }
            self.cluster.name_servers.rotate_left(1);
        }
        Err(ErrorKind::Server.retry(format!(
            "cannot find RocketMQ topic {}: {}",
            self.topic(),
            failures.join("; ")
        )))
    }

    fn ask_name_server(&mut self, address: &str) -> Result<Route, String> {
        let request = Request::new(ask::ROUTE, b"").with("topic", self.topic());
        let replies = self.exchange_at(address, &[request]).map_err(|error| error.to_string())?;
        let reply = replies.first().ok_or("it gave no reply")?;
        match reply.code {
            code::SUCCESS => {
                Route::parse(&reply.body).map_err(|why| format!("its route is unreadable: {why}"))
            }
            code::NO_TOPIC => {
                Err("no running broker has it; create it with `mqadmin updateTopic`".to_owned())
            }
            _ => Err(reply.refusal()),
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn name_servers_need_ports() {
        assert_eq!(super::addresses("b:1; a:2,[::1]:3").unwrap(), ["[::1]:3", "a:2", "b:1"]);
        for bad in ["a", "a:1;b", ";", "http://a:1", ":1"] {
            assert!(super::addresses(bad).is_err(), "{bad}");
        }
    }
}
