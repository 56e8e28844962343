//! Brokers and offsets from ZooKeeper, for configurations written before Kafka 0.9. It only reads.

use std::io::{self, Read};

use tailrace_core::{Context, ErrorKind, Result};
use tailrace_net::{Address, BlockingStream};

use super::Partition;
use crate::client::ANSWER;

const PORT: u16 = 2181;
const GET_DATA: i32 = 4;
const GET_CHILDREN: i32 = 8;
const NO_NODE: i32 = -101;
/// ZooKeeper's own `jute.maxbuffer`, with room for a header.
const MOST_BYTES: usize = 2 << 20;

/// A session. The server ends it soon after the connection closes.
pub struct ZooKeeper {
    stream: BlockingStream,
    address: String,
    root: String,
}

impl ZooKeeper {
    /// `address` reads `host:port,host:port/root`.
    pub fn connect(address: &str) -> Result<Self> {
        let (hosts, root) = address.split_at(address.find('/').unwrap_or(address.len()));
        let open = |host: &str| {
            let server = Address::parse(host, Some(PORT)).map_err(io::Error::other)?;
            let stream = BlockingStream::connect(&server, ANSWER, ANSWER)?;
            let mut session =
                Self { stream, address: address.to_owned(), root: root.trim_end_matches('/').to_owned() };
            // Version and last transaction seen; timeout; a session id of zero; an empty password.
            let timeout = (2 * ANSWER.as_millis() as i32).to_be_bytes();
            session.exchange(&[&[0; 12][..], &timeout, &[0; 8], &sized(&[0; 16])].concat()).map(|_| session)
        };
        let mut session = Err(io::ErrorKind::NotFound.into());
        for host in hosts.split(',') {
            session = session.or_else(|_: io::Error| open(host.trim()));
        }
        session.context(|| format!("cannot reach ZooKeeper at {address}"))
    }

    /// The registered brokers' listeners for a security protocol, as a bootstrap list.
    pub fn brokers(&mut self, protocol: &str) -> Result<String> {
        let (ids, mut servers) = (self.read(GET_CHILDREN, "/brokers/ids")?.unwrap_or_default(), Vec::new());
        let mut ids = ids.get(4..).unwrap_or_default();
        while let Some(id) = take_text(&mut ids) {
            let broker = self.text(&format!("/brokers/ids/{id}"))?.unwrap_or_default();
            let broker: serde_json::Value = serde_json::from_str(&broker).unwrap_or_default();
            let endpoints = broker["endpoints"].as_array().into_iter().flatten();
            for (listener, server) in endpoints.filter_map(|endpoint| endpoint.as_str()?.split_once("://")) {
                if broker["listener_security_protocol_map"][listener].as_str().unwrap_or(listener) == protocol
                {
                    servers.push(server.to_owned());
                }
            }
        }
        if servers.is_empty() {
            let why = format!("ZooKeeper at {} lists no {protocol} broker", self.address);
            return Err(ErrorKind::Server.retry(why));
        }
        Ok(servers.join(","))
    }

    /// The offset that an old consumer group left.
    pub fn offset(&mut self, group: &str, partition: &Partition) -> Result<Option<u64>> {
        let path = format!("/consumers/{group}/offsets/{}/{}", partition.topic, partition.number);
        Ok(self.text(&path)?.and_then(|text| text.trim().parse().ok()))
    }

    fn text(&mut self, path: &str) -> Result<Option<String>> {
        Ok(self.read(GET_DATA, path)?.and_then(|reply| take_text(&mut &reply[..])))
    }

    /// The body of the reply, if the node exists.
    fn read(&mut self, operation: i32, path: &str) -> Result<Option<Vec<u8>>> {
        let path = format!("{}{path}", self.root);
        let request = [&1i32.to_be_bytes()[..], &operation.to_be_bytes(), &sized(path.as_bytes()), &[0]];
        let doing = format!("cannot read {path} from ZooKeeper at {}", self.address);
        let reply = self.exchange(&request.concat()).context(|| &doing)?;
        // The request's number and a transaction id come first.
        let Some((code, body)) = reply.get(12..).and_then(|rest| rest.split_first_chunk()) else {
            return Err(ErrorKind::Server.retry(format!("{doing}: its reply is cut short")));
        };
        match i32::from_be_bytes(*code) {
            0 => Ok(Some(body.to_vec())),
            NO_NODE => Ok(None),
            code => Err(ErrorKind::Server.retry(format!("{doing}: it answers with error {code}"))),
        }
    }

    fn exchange(&mut self, request: &[u8]) -> io::Result<Vec<u8>> {
        self.stream.send(&sized(request))?;
        let mut length = [0; 4];
        self.stream.read_exact(&mut length)?;
        let length = u32::from_be_bytes(length) as usize;
        if length > MOST_BYTES {
            return Err(io::Error::other("the server does not speak ZooKeeper's protocol"));
        }
        let mut reply = vec![0; length];
        self.stream.read_exact(&mut reply).map(|()| reply)
    }
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

fn take_text(input: &mut &[u8]) -> Option<String> {
    let length = u32::from_be_bytes(input.split_off(..4)?.try_into().ok()?);
    Some(String::from_utf8_lossy(input.split_off(..length as usize)?).into_owned())
}
