//! The `avro` source.

use std::io;
use std::sync::Arc;

use tailrace_core::plan::{Component, Input as InputKind, SourcePlan};
use tailrace_core::settings::Settings;
use tailrace_core::{Count, ErrorKind};
use tailrace_net::{Acceptor, Connection, Intake, Limits, Listener, Reader, ServerTls, Stream, bind_address};
use tokio::net::TcpStream;

use super::codec::{self, Greeting};
use super::filter::Filter;
use crate::deflate::{self, Deflated};
use crate::frame::{self, Framing, Scan};
use crate::hop::{Receiver, Terms};
use crate::wire::Input;

/// The first byte of a TLS handshake, which no zlib stream starts with.
const TLS_HANDSHAKE: u8 = 0x16;

/// The `avro` source.
pub const AVRO_SOURCE: Component<SourcePlan> = Component {
    name: "avro",
    classes: &["org.apache.flume.source.AvroSource"],
    summary: "Receives from avro sinks, Flume's SDK and its Log4j appenders; exactly once from Tailrace.",
    configure,
};

struct Server {
    tls: Acceptor,
    is_compressed: bool,
    filter: Arc<Filter>,
    frame_limit: usize,
    hops: Receiver,
}

fn configure(settings: &mut Settings) -> SourcePlan {
    let (host, port) = bind_address(settings);
    settings.no_effect("threads", "all connections share a few threads");
    let is_compressed = deflate::configure(settings);
    let filter = Arc::new(Filter::configure(settings));
    let tls = ServerTls::configure(settings, &[]);
    let (frame_limit, limits) = (frame::configure_limit(settings), Limits::configure(settings));
    let plan = SourcePlan::new(InputKind::Hop, move |context| {
        let (tls, filter, hops) = (tls.open()?, filter.clone(), Receiver::new(&context)?);
        let server = Arc::new(Server { tls, is_compressed, filter, frame_limit, hops });
        let listener = Listener::new(&context, limits)?;
        listener.serve_tcp(&host, port, move |connection| server.clone().serve(connection))?;
        Ok(listener)
    });
    SourcePlan { counts_clients: true, ..plan }
}

impl Server {
    async fn serve(self: Arc<Self>, Connection { socket, peer, intake }: Connection) -> io::Result<()> {
        if !self.filter.admits(peer.ip()).await {
            intake.tally().add_figure("refused_connections", 1);
            intake.warn(ErrorKind::PermissionDenied, format_args!("refused {peer} by ipFilterRules"));
            return Ok(());
        }
        let mut reader = Reader::new(Box::pin(self.layers(socket, &intake)).await?, &intake);
        let (mut is_greeted, mut has_called) = (false, false);
        loop {
            let mut scan = Scan::new(Framing::Avro, self.frame_limit);
            if !scan.receive(&mut reader).await? {
                return Ok(());
            }
            let frame = scan.frame(reader.buffered())?;
            let (serial, bytes) = (frame.serial, frame.bytes);
            let (mut input, mut reply, mut terms) = (Input(&frame.payload), Vec::new(), None);
            if !is_greeted {
                let greeting = Greeting::read(&mut input)?;
                is_greeted = greeting.is_accepted();
                if is_greeted && let Some(offer) = greeting.hop {
                    terms = Terms::agree(offer, self.frame_limit);
                }
                greeting.write_answer(terms.as_deref(), &mut reply);
            }
            let batch =
                if is_greeted { crate::decode(bytes, || codec::read_call(&mut input))? } else { None };
            drop(frame);
            reader.consume(bytes);
            if let Some(batch) = batch {
                // A client that only connects, as a health check does, says nothing about the hop.
                if !has_called {
                    has_called = true;
                    intake.tally().add(Count::PLAIN_HOPS, 1);
                }
                codec::write_status(Box::pin(crate::store(batch, bytes, peer, &intake)).await?, &mut reply);
            }
            reader.reply(&Framing::Avro.wrap(serial, &[&reply])).await?;
            if terms.is_some() {
                intake.tally().add(Count::EXACT_HOPS, 1);
                return Box::pin(self.hops.serve(reader, &intake, self.frame_limit)).await;
            }
        }
    }

    /// Flume 1.9 compresses inside TLS and 1.11 outside it. The first byte tells which this client does.
    async fn layers(&self, socket: TcpStream, intake: &Intake) -> io::Result<Stream> {
        if !self.is_compressed {
            return self.tls.accept(socket, intake).await;
        }
        let mut first = [0];
        if self.tls.is_on() {
            intake.promptly(socket.peek(&mut first)).await?;
        }
        if first == [TLS_HANDSHAKE] {
            Ok(Box::new(Deflated::new(self.tls.accept(socket, intake).await?, None)))
        } else {
            self.tls.accept(Deflated::new(socket, None), intake).await
        }
    }
}
