//! The `netcat` and `netcatudp` sources: one event for each line.

mod lines;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use lines::Lines;
use tailrace_core::plan::{Component, Input, Sampling, SourcePlan};
use tailrace_core::settings::Settings;
use tailrace_core::trial::SampleCutter;
use tailrace_core::{Batch, BatchBuilder, ErrorKind};
use tailrace_java::{Charset, java_address, to_utf8, without_bom};
use tailrace_net::{Connection, Intake, Limits, Listener, Reader};
use tokio::net::TcpStream;

use crate::udp::{Datagrams, Udp};
use crate::{EVENT_SIZE_DEFAULT, refusal};

pub(crate) const TCP: Component<SourcePlan> = Component {
    name: "netcat",
    classes: &["org.apache.flume.source.NetcatSource"],
    summary: "Takes lines over TCP, and answers each with `OK` once it is stored.",
    configure: configure_tcp,
};

pub(crate) const UDP: Component<SourcePlan> = Component {
    name: "netcatudp",
    classes: &["org.apache.flume.source.NetcatUdpSource"],
    summary: "Takes lines over UDP.",
    configure: configure_udp,
};

#[derive(Clone, Copy)]
struct Netcat {
    /// In Java's characters, the line feed included.
    line_length_max: usize,
    acknowledges: bool,
    charset: Charset,
}

fn configure_tcp(settings: &mut Settings) -> SourcePlan {
    let (host, port) = tailrace_net::bind_address(settings);
    let help = "The most characters in a line, with its line feed. A longer one ends the connection.";
    let netcat = Netcat {
        line_length_max: settings.key("max-line-length", help).within(1..=64 << 20, EVENT_SIZE_DEFAULT),
        acknowledges: settings
            .key("ack-every-event", "Whether to answer each stored line with `OK`.")
            .flag(true),
        charset: settings.key("encoding", "The charset on the wire. Bodies are UTF-8.").or(Charset::UTF_8),
    };
    let limits = Limits::configure(settings);
    crate::refuse_tls(settings);
    let plan = SourcePlan::new(Input::Fleeting, move |context| {
        let listener = Listener::new(&context, limits)?;
        listener.serve_tcp(&host, port, move |connection| netcat.serve(connection))?;
        Ok(listener)
    });
    let sampling =
        Sampling::Stream(Arc::new(move |_| Ok(Box::new(Lines::new(netcat.charset, netcat.line_length_max)))));
    SourcePlan { reads_bare_lines: true, sampling: Some(sampling), ..plan }
}

impl SampleCutter for Lines {
    fn cut(&mut self, bytes: &[u8], is_last: bool) -> tailrace_core::Result<Batch> {
        match self.split(bytes, is_last) {
            (batch, false) => Ok(batch),
            (_, true) => Err(ErrorKind::TooLarge
                .fatal("the source would end the connection: the line is longer than max-line-length")),
        }
    }
}

impl Netcat {
    async fn serve(self, Connection { socket, intake, .. }: Connection) -> io::Result<()> {
        let mut client =
            Client { reader: Reader::new(socket, &intake), charset: self.charset, is_deaf: false };
        let mut lines = Lines::new(self.charset, self.line_length_max);
        let outcome = self.converse(&mut client, &mut lines, &intake).await;
        intake.tally().add_figure("malformed_characters", lines.text.malformed_count());
        if !lines.pending.is_empty() {
            intake.tally().add_loss("bytes", lines.pending.len() as u64);
            if outcome.as_ref().err().is_none_or(tailrace_net::is_hang_up) {
                intake.warn(
                    ErrorKind::Loss,
                    "a connection was cut in the middle of a line, which is not stored",
                );
            }
        }
        outcome
    }

    async fn converse(self, client: &mut Client, lines: &mut Lines, intake: &Intake) -> io::Result<()> {
        let mut charge = intake.charge();
        loop {
            // Other clients may be waiting for this one to finish its line.
            let has_more = if charge.is_overdrawn() {
                intake.promptly(client.reader.fill()).await?
            } else {
                client.reader.fill().await?
            };
            let (batch, is_too_long) =
                lines.split(client.reader.buffered(), !has_more && !intake.is_stopping());
            client.reader.consume(usize::MAX);
            self.store(batch, client, intake).await?;
            if is_too_long {
                let most = self.line_length_max;
                let why =
                    format!("FAILED: Event exceeds the maximum length ({most} chars, including newline)\n");
                client.reply(&why, intake).await;
                return Err(refusal(format!("a line is longer than max-line-length ({most})")));
            } else if !has_more {
                return Ok(());
            }
            charge.wait_for(lines.pending.len()).await;
        }
    }

    async fn store(self, batch: Batch, client: &mut Client, intake: &Intake) -> io::Result<()> {
        let count = batch.len();
        if count == 0 || !self.acknowledges {
            return intake.inbox().send(batch).await.map_err(io::Error::other);
        }
        let room = intake.inbox().reserve(batch.size()).await.map_err(io::Error::other)?;
        let answer = match room.put(batch.into()).outcome().await {
            Ok(()) => "OK\n".to_owned(),
            Err(cause) => format!("FAILED: {}\n", tailrace_core::printable(cause.to_string())),
        };
        client.reply(&answer.repeat(count), intake).await;
        Ok(())
    }
}

struct Client {
    reader: Reader<TcpStream>,
    charset: Charset,
    /// Many clients never read the answers. Their lines are still wanted.
    is_deaf: bool,
}

impl Client {
    async fn reply(&mut self, text: &str, intake: &Intake) {
        if !self.is_deaf
            && let Err(cause) = self.reader.reply(&self.charset.encode(text)).await
        {
            self.is_deaf = true;
            intake.warn(
                ErrorKind::Configuration,
                format_args!("a client takes no answers ({cause}); set ack-every-event to false"),
            );
        }
    }
}

fn configure_udp(settings: &mut Settings) -> SourcePlan {
    let udp = Udp::configure(settings, "bind");
    let help = "A header for the sender, as `/address:port`.";
    let sender_header: Option<String> =
        settings.key("remoteAddress", help).alias("remoteAddressHeader").optional();
    let plan = SourcePlan::new(Input::Fleeting, move |context| {
        udp.open(&context, UdpLines { sender_header: sender_header.clone() })
    });
    SourcePlan { reads_bare_lines: true, ..plan }
}

struct UdpLines {
    sender_header: Option<String>,
}

impl Datagrams for UdpLines {
    async fn add(&mut self, datagram: &[u8], peer: SocketAddr, to: &mut BatchBuilder) {
        let sender = self.sender_header.as_ref().map(|header| match java_address(peer.ip()) {
            address if peer.is_ipv6() => (header, format!("/[{address}]:{}", peer.port())),
            address => (header, format!("/{address}:{}", peer.port())),
        });
        let text = to_utf8(datagram, Charset::UTF_8);
        for line in text.strip_suffix(b"\n").unwrap_or(&text).split(|byte| *byte == b'\n') {
            to.push(without_bom(line));
            if let Some((header, sender)) = &sender {
                to.header(header, sender);
            }
        }
    }
}
