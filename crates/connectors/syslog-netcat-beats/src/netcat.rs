//! The `netcat` and `netcatudp` sources: one event for each line.

use std::io;
use std::net::SocketAddr;

use tailrace_core::plan::{Component, Input, SourcePlan};
use tailrace_core::settings::Settings;
use tailrace_core::{Batch, BatchBuilder, ErrorKind};
use tailrace_java::{Charset, ToUtf8, java_address, to_utf8, without_bom};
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
    SourcePlan { reads_bare_lines: true, ..plan }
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

/// Cuts a stream into lines of UTF-8.
struct Lines {
    text: ToUtf8,
    length_max: usize,
    pending: Vec<u8>,
    /// The size below which the unfinished line cannot be too long. It spares counting its characters anew
    /// after every read.
    safe_bytes: usize,
}

impl Lines {
    fn new(charset: Charset, length_max: usize) -> Self {
        Self { text: ToUtf8::new(charset), length_max, pending: Vec::new(), safe_bytes: length_max }
    }

    /// The lines that `bytes` complete, and whether the one after them is too long.
    fn split(&mut self, bytes: &[u8], is_last: bool) -> (Batch, bool) {
        let mut searched = self.pending.len();
        self.text.push(bytes, is_last, &mut self.pending);
        if is_last && self.pending.last().is_some_and(|last| *last != b'\n') {
            self.pending.push(b'\n');
        }
        let (mut builder, mut start) = (BatchBuilder::default(), 0);
        let is_too_long = loop {
            let end = memchr::memchr(b'\n', &self.pending[searched..]).map(|found| searched + found);
            let line = &self.pending[start..end.unwrap_or(self.pending.len())];
            // No character is shorter than a byte, so a line with fewer bytes than the limit fits.
            if line.len() >= if end.is_some() { self.length_max } else { self.safe_bytes } {
                let length = java_length(line, end.is_some());
                if length >= self.length_max {
                    break true;
                }
                self.safe_bytes = line.len() + (self.length_max - length);
            }
            let Some(end) = end else { break false };
            builder.push(without_bom(line));
            (start, searched, self.safe_bytes) = (end + 1, end + 1, self.length_max);
        };
        if start > 0 {
            self.pending = self.pending[start..].to_vec();
        }
        (builder.finish(), is_too_long)
    }
}

/// UTF-16 units, with one for each piece that is not UTF-8 and cannot become so.
fn java_length(line: &[u8], is_whole: bool) -> usize {
    let (mut length, mut ends_broken) = (0, false);
    for chunk in line.utf8_chunks() {
        ends_broken = !chunk.invalid().is_empty();
        length += chunk.valid().encode_utf16().count() + usize::from(ends_broken);
    }
    length - usize::from(ends_broken && !is_whole)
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{mutate, pieces, show};

    fn lines(charset: &str, length_max: usize, input: &[&[u8]]) -> (Vec<String>, bool) {
        let (mut lines, mut all) = (Lines::new(Charset::named(charset).unwrap(), length_max), Vec::new());
        for (bytes, is_last) in input.iter().map(|bytes| (*bytes, false)).chain([(&b""[..], true)]) {
            let (batch, is_too_long) = lines.split(bytes, is_last);
            all.extend(show(&batch));
            if is_too_long {
                return (all, true);
            }
            assert!(lines.pending.len() <= 3 * length_max + 3);
        }
        (all, false)
    }

    #[test]
    fn keeps_carriage_returns_empty_lines_and_the_last_line() {
        assert_eq!(lines("UTF-8", 9, &[b"a\r\n\n\xff", b"b"]).0, ["|a\\r", "|", "|\\xffb"]);
        assert_eq!(lines("UTF-16LE", 9, &[b"\n\x01\n", b"\0"]).0, ["|Ċ"]);
    }

    #[test]
    fn a_byte_order_mark_names_the_encoding_and_reaches_no_event() {
        for name in ["UTF-8", "UTF-16LE", "UTF-16BE"] {
            let input = Charset::named(name).unwrap().encode("\u{feff}für\n\u{feff}two\n").into_owned();
            assert_eq!(lines("UTF-8", 9, &input.chunks(1).collect::<Vec<_>>()).0, ["|für", "|two"], "{name}");
        }
    }

    #[test]
    fn the_limit_counts_characters_and_the_line_feed() {
        assert_eq!(lines("UTF-8", 4, &["日本語\nabcd\nx\n".as_bytes()]), (vec!["|日本語".to_owned()], true));
        assert!(lines("UTF-8", 4, &["😀😀".as_bytes()]).1);
    }

    #[test]
    fn fuzzed_input_gives_the_same_lines_however_it_is_cut() {
        let mut rng = fastrand::Rng::with_seed(1);
        for round in 0..6000 {
            let input = mutate(&mut rng, &["one\r\n日本語のテキスト\n\n😀 and more\nend"]);
            let charset = ["UTF-8", "GBK", "UTF-16"][round % 3];
            assert_eq!(
                lines(charset, 14, &[&input]),
                lines(charset, 14, &pieces(&mut rng, &input)),
                "{input:?}"
            );
        }
    }
}
