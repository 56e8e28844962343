//! The `syslogtcp`, `multiport_syslogtcp` and `syslogudp` sources.

mod cisco;
mod custom;
mod fields;
mod fortigate;
mod framing;
mod header;
mod host;
mod parser;
mod sample;
mod scan;
#[cfg(test)]
mod tests;
mod time;
mod zone;

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use custom::CustomFormat;
use framing::{Framer, MESSAGE_BYTES_MAX, Part, STEP_BYTES};
use parser::{Dialect, Keep, Parser, Syntax};
use tailrace_core::plan::{Component, Input, SourcePlan};
use tailrace_core::settings::{Settings, Value};
use tailrace_core::{Batch, BatchBuilder, Host, Tally};
use tailrace_java::{Charset, TimeZone};
use tailrace_net::{Acceptor, Connection, Intake, Limits, Listener, Reader, ServerTls};
use time::Zones;

use crate::EVENT_SIZE_DEFAULT;
use crate::peer::PeerHeaders;
use crate::udp::{Datagrams, Udp};

pub(crate) const TCP: Component<SourcePlan> = Component {
    name: "syslogtcp",
    classes: &["org.apache.flume.source.SyslogTcpSource"],
    summary: "Takes syslog messages over TCP or TLS.",
    configure: configure_tcp,
};

pub(crate) const MULTIPORT: Component<SourcePlan> = Component {
    name: "multiport_syslogtcp",
    classes: &["org.apache.flume.source.MultiportSyslogTCPSource"],
    summary: "Takes syslog messages over TCP or TLS on several ports.",
    configure: configure_multiport,
};

pub(crate) const UDP: Component<SourcePlan> = Component {
    name: "syslogudp",
    classes: &["org.apache.flume.source.SyslogUDPSource"],
    summary: "Takes syslog messages over UDP.",
    configure: configure_udp,
};

fn single_syntax(settings: &mut Settings) -> Syntax {
    let zone = tailrace_java::default_zone(&settings.environment);
    Syntax {
        dialect: Dialect::Single(CustomFormat::configure(settings)),
        keep: Keep::configure(settings),
        zones: Zones { default: zone.clone(), local: zone },
    }
}

fn configure_tcp(settings: &mut Settings) -> SourcePlan {
    let host: String = settings.key("host", "The address to listen on; 0.0.0.0 for all.").required();
    let port = settings.listening_port(&host, "The port to listen on.");
    let ports = BTreeMap::from([(port, single_syntax(settings))]);
    tcp_plan(settings, host, ports, None)
}

fn configure_multiport(settings: &mut Settings) -> SourcePlan {
    let host = settings.key("host", "The address to listen on.").text("0.0.0.0");
    let numbers = |text: &str| {
        let numbers = text.split_whitespace().map(str::parse).collect::<Result<Vec<u16>, _>>();
        numbers.map_err(|_| "it must be port numbers separated by spaces".to_owned())
    };
    let numbers = settings.key("ports", "The ports to listen on.").needed().parsed("list", numbers);
    let port_header = settings.key("portHeader", "A header for the port that a message came to.").optional();
    let help = "The charset of messages. Bodies stay in it, and one that is not valid in it has the status `Invalid`.";
    let charset = settings.key("charset.default", help).or(Charset::UTF_8);
    let keep = Keep::configure(settings);
    let zones = Zones { default: TimeZone::UTC, local: tailrace_java::default_zone(&settings.environment) };
    let syntax = |charset| Syntax { dialect: Dialect::Multiport(charset), keep, zones: zones.clone() };
    let mut ports: BTreeMap<_, _> =
        numbers.into_iter().flatten().map(|port| (port, syntax(charset))).collect();
    for (port, name) in settings.family("charset.port.<port>", "The charset for one port.") {
        let key = format!("charset.port.{port}");
        match (port.parse().ok().and_then(|port| ports.get_mut(&port)), Charset::parse(&name)) {
            (_, Err(why)) => _ = settings.error(&key, format!("{key} is set, but {why}")),
            (None, _) => _ = settings.warn(&key, format!("{key} has no effect: ports does not list {port}")),
            (Some(port), Ok(charset)) => *port = syntax(charset),
        }
    }
    settings.no_effect("batchSize", "what has arrived is stored together");
    settings.no_effect("readBufferBytes", "buffers are sized as data arrives");
    settings.no_effect("readBufferSize", "buffers are sized as data arrives");
    settings.no_effect("numProcessors", "all network sources share a few threads");
    tcp_plan(settings, host, ports, port_header)
}

fn tcp_plan(
    settings: &mut Settings,
    host: String,
    ports: BTreeMap<u16, Syntax>,
    port_header: Option<String>,
) -> SourcePlan {
    let help = "The most bytes in an event. A longer message becomes several.";
    let event_bytes_max = settings.key("eventSize", help).within(1..=MESSAGE_BYTES_MAX, EVENT_SIZE_DEFAULT);
    let peer_headers = PeerHeaders::configure(settings);
    let (tls, limits) = (ServerTls::configure(settings, &[]), Limits::configure(settings));
    let sampling = ports.values().next().map(|syntax| sample::sampling(syntax.clone(), event_bytes_max));
    let plan = SourcePlan::new(Input::Fleeting, move |context| {
        let (listener, tls) = (Listener::new(&context, limits)?, tls.open()?);
        for (number, syntax) in &ports {
            let messages = Arc::new(TcpMessages {
                syntax: syntax.clone(),
                event_bytes_max,
                header: port_header.clone().map(|header| (header, number.to_string())),
                peer_headers: peer_headers.clone(),
                tls: tls.clone(),
                clock: context.host.clone(),
            });
            listener.serve_tcp(&host, *number, move |connection| messages.clone().serve(connection))?;
        }
        Ok(listener)
    });
    SourcePlan { sampling, ..plan }
}

/// Turns the messages that come to one port into events.
struct TcpMessages {
    syntax: Syntax,
    event_bytes_max: usize,
    header: Option<(String, String)>,
    peer_headers: PeerHeaders,
    tls: Acceptor,
    clock: Arc<dyn Host>,
}

impl TcpMessages {
    async fn serve(self: Arc<Self>, Connection { socket, peer, intake }: Connection) -> io::Result<()> {
        let mut reader = Reader::new(self.tls.accept(socket, &intake).await?, &intake).patient();
        let mut headers = self.peer_headers.of(peer.ip()).await;
        headers.extend(self.header.clone());
        let mut framer = Framer::new(self.event_bytes_max, self.syntax.trailers());
        loop {
            // Nobody will send these bytes again, so they are stored even if the connection broke.
            let filled = reader.fill().await;
            let has_ended = !matches!(filled, Ok(true));
            if intake.is_stopping() {
                // rsyslog and syslog-ng look for this before they write, and keep the rest for the next agent.
                reader.close_output().await;
            }
            loop {
                let (batch, used) = self.parse(&mut framer, reader.buffered(), has_ended, &headers, &intake);
                // This comes first, so that a long message is not held twice while the channel is full.
                if let Ok(used) = used {
                    reader.consume(used);
                }
                intake.inbox().send(batch).await.map_err(io::Error::other)?;
                if used? < STEP_BYTES {
                    break;
                }
            }
            if has_ended {
                return filled.map(drop);
            }
        }
    }

    /// The events in `input`, and how many bytes they took or why the connection must end after them.
    fn parse(
        &self,
        framer: &mut Framer,
        input: &[u8],
        is_last: bool,
        headers: &[(String, String)],
        intake: &Intake,
    ) -> (Batch, io::Result<usize>) {
        let mut builder = BatchBuilder::default();
        let mut parser = Parser::new(&self.syntax, self.clock.unix_millis());
        let used = framer.split(input, is_last, |message, part| {
            if parser.add(message, part, &mut builder) {
                // Not common headers, as these must win: `clientHostnameHeader = host` distrusts the sender.
                for (name, value) in headers {
                    builder.header(name, value);
                }
            }
        });
        parser.finish(intake.tally());
        (builder.finish(), used)
    }
}

fn configure_udp(settings: &mut Settings) -> SourcePlan {
    let udp = Udp::configure(settings, "host");
    let (syntax, peer_headers) = (single_syntax(settings), PeerHeaders::configure(settings));
    let sampling = Some(sample::sampling(syntax.clone(), MESSAGE_BYTES_MAX));
    let plan = SourcePlan::new(Input::Fleeting, move |context| {
        let (syntax, peer_headers, clock) = (syntax.clone(), peer_headers.clone(), context.host.clone());
        udp.open(&context, UdpMessages { syntax, peer_headers, clock, tally: context.tally.clone() })
    });
    SourcePlan { sampling, ..plan }
}

struct UdpMessages {
    syntax: Syntax,
    peer_headers: PeerHeaders,
    clock: Arc<dyn Host>,
    tally: Tally,
}

impl Datagrams for UdpMessages {
    async fn add(&mut self, datagram: &[u8], peer: SocketAddr, to: &mut BatchBuilder) {
        let text = tailrace_java::to_utf8(datagram, Charset::UTF_8);
        let mut message = framing::without_trailer(&text);
        scan::run(&mut message, |byte| *byte == b'\n');
        let mut parser = Parser::new(&self.syntax, self.clock.unix_millis());
        if !parser.add(message, Part::Whole, to) {
            return;
        }
        parser.finish(&self.tally);
        for (name, value) in self.peer_headers.of(peer.ip()).await {
            to.header(&name, &value);
        }
    }
}
