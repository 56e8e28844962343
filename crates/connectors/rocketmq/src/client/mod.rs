//! A blocking client for one topic: it keeps the route, a connection to each broker, and which brokers failed.

mod frame;
mod route;

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, Instant};

use frame::Credentials;
pub use frame::{Reply, Request, ask, code};
pub use route::Queue;
use route::Route;
use tailrace_core::settings::Settings;
use tailrace_core::{Context, Error, ErrorKind, Result, printable};
use tailrace_net::{Address, BlockingStream};

const REFRESH_EVERY: Duration = Duration::from_secs(10);
/// Servers close a connection after two idle minutes.
const STALE_AFTER: Duration = Duration::from_secs(60);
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
    pub route: Route,
    refreshed: Instant,
    /// By address.
    connections: BTreeMap<String, BlockingStream>,
    /// The number of the next request, which its reply will carry.
    next_id: i32,
    /// When each failed broker may be tried again.
    resting: BTreeMap<String, Instant>,
}

impl Client {
    pub fn open(cluster: &Cluster) -> Result<Self> {
        let mut client = Self {
            cluster: cluster.clone(),
            route: Route::default(),
            refreshed: Instant::now(),
            connections: BTreeMap::new(),
            next_id: 0,
            resting: BTreeMap::new(),
        };
        client.route = client.look_up()?;
        Ok(client)
    }

    pub fn topic(&self) -> &str {
        &self.cluster.topic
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
        self.connections.retain(|_, connection| is_fresh(connection));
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
        connection.is_some_and(is_fresh)
    }

    /// Leaves a broker alone for a while: longer, the more time its failure `cost`, so that one that
    /// hangs takes little from the others.
    pub fn rest(&mut self, broker: &str, cost: Duration) {
        self.resting.insert(broker.to_owned(), Instant::now() + REST.max(cost * 5));
    }

    /// Sends the requests to a broker's master together, and returns the replies in the same order.
    pub fn exchange(&mut self, broker: &str, requests: &[Request<'_>]) -> Result<Vec<Reply>> {
        let name = printable(broker);
        let Some(address) = self.route.masters.get(broker).cloned() else {
            return Err(ErrorKind::Server.retry(format!("RocketMQ broker {name} has no master")));
        };
        self.exchange_at(&address, requests)
            .context(|| format!("cannot reach RocketMQ broker {name} at {}", printable(&address)))
    }

    /// [`Self::exchange`] for one request.
    pub fn call(&mut self, broker: &str, request: Request<'_>) -> Result<Reply> {
        let reply = self.exchange(broker, &[request])?.pop();
        reply.ok_or_else(|| ErrorKind::Server.retry("RocketMQ gave no reply"))
    }

    /// The error for a reply that does not give what was asked.
    pub fn refused(&self, doing: &str, queue: &Queue, reply: &Reply) -> Error {
        let (topic, why) = (self.topic(), reply.refusal());
        why.kind.retry(format!("RocketMQ refused {doing} {queue} of topic {topic}: {}", why.text))
    }

    /// A connection is kept only after a whole exchange, since after an error it may still bring late replies.
    fn exchange_at(&mut self, address: &str, requests: &[Request<'_>]) -> io::Result<Vec<Reply>> {
        let Cluster { credentials, timeout, .. } = &self.cluster;
        let mut stream = match self.connections.remove(address).filter(is_fresh) {
            Some(kept) => kept,
            None => {
                let address = Address::parse(address, None).map_err(io::Error::other)?;
                BlockingStream::connect(&address, *timeout, *timeout)?
            }
        };
        let (first, mut frames) = (self.next_id, Vec::new());
        for request in requests {
            request.encode(self.next_id, credentials.as_ref(), &mut frames)?;
            self.next_id = self.next_id.wrapping_add(1);
        }
        stream.send(&frames)?;
        let mut replies: Vec<_> = requests.iter().map(|_| None).collect();
        while replies.iter().any(Option::is_none) {
            if let Some(reply) = Reply::read(&mut stream)?
                && let Some(slot) = replies.get_mut(reply.id.wrapping_sub(first) as usize)
            {
                *slot = Some(reply);
            }
        }
        self.connections.insert(address.to_owned(), stream);
        Ok(replies.into_iter().flatten().collect())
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
        let failures = failures.join("; ");
        Err(ErrorKind::Server.retry(format!("cannot find RocketMQ topic {}: {failures}", self.topic())))
    }

    fn ask_name_server(&mut self, address: &str) -> Result<Route, String> {
        let request = Request::new(ask::ROUTE, b"").with("topic", self.topic());
        let replies = self.exchange_at(address, &[request]).map_err(|error| error.to_string())?;
        let reply = replies.first().ok_or("it gave no reply")?;
        match reply.code {
            code::SUCCESS => {
                Route::parse(&reply.body).map_err(|why| format!("its route is unreadable: {why}"))
            }
            code::NO_TOPIC => Err("no running broker has it; create it with `mqadmin updateTopic`".into()),
            _ => Err(reply.refusal().text),
        }
    }
}

fn is_fresh(connection: &BlockingStream) -> bool {
    connection.idle_time() < STALE_AFTER
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_silent_server_meets_the_deadline() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let name_servers = vec![listener.local_addr().unwrap().to_string()];
        let timeout = Duration::from_millis(200);
        let cluster = Cluster { name_servers, topic: "t".into(), credentials: None, timeout };
        let error = Client::open(&cluster).err().unwrap();
        assert!(error.to_string().ends_with("no answer within 200ms"), "{error}");
    }

    #[test]
    fn a_denial_is_told_from_other_refusals() {
        for (code, kind) in
            [(code::NO_PERMISSION, ErrorKind::PermissionDenied), (code::SYSTEM_ERROR, ErrorKind::Server)]
        {
            let header = format!(r#"{{"code":{code},"flag":1}}"#);
            let length = header.len() as u32;
            let frame = [&(length + 4).to_be_bytes(), &length.to_be_bytes(), header.as_bytes()].concat();
            assert_eq!(Reply::read(&mut frame.as_slice()).unwrap().unwrap().refusal().kind, kind);
        }
    }

    #[test]
    fn name_servers_need_ports() {
        assert_eq!(addresses("b:1; a:2,[::1]:3").unwrap(), ["[::1]:3", "a:2", "b:1"]);
        for bad in ["a", "a:1;b", ";", "http://a:1", ":1"] {
            assert!(addresses(bad).is_err(), "{bad}");
        }
    }
}
