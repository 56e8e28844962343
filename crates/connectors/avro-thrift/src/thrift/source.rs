//! The `thrift` source.

use std::io;

use tailrace_core::plan::{Component, Input, SourcePlan};
use tailrace_core::settings::Settings;
use tailrace_net::{Acceptor, Connection, Limits, Listener, Reader, ServerTls, bind_address};

use super::codec;
use crate::frame::{self, Framing, Scan};

/// The `thrift` source.
pub const THRIFT_SOURCE: Component<SourcePlan> = Component {
    name: "thrift",
    classes: &["org.apache.flume.source.ThriftSource"],
    summary: "Receives from thrift sinks and Thrift clients, in the compact or the binary protocol.",
    configure,
};

fn configure(settings: &mut Settings) -> SourcePlan {
    let (host, port) = bind_address(settings);
    settings.no_effect("threads", "all connections share a few threads; maxConnections limits them");
    settings.no_effect("protocol", "each call is answered in its own protocol, compact or binary");
    super::refuse_kerberos(settings, &["agent-principal", "agent-keytab"]);
    let tls = ServerTls::configure(settings, &[]);
    let (frame_limit, limits) = (frame::configure_limit(settings), Limits::configure(settings));
    SourcePlan::new(Input::Acknowledged, move |context| {
        let (listener, tls) = (Listener::new(&context, limits)?, tls.open()?);
        listener.serve_tcp(&host, port, move |connection| serve(connection, tls.clone(), frame_limit))?;
        Ok(listener)
    })
}

async fn serve(
    Connection { socket, peer, intake }: Connection,
    tls: Acceptor,
    frame_limit: usize,
) -> io::Result<()> {
    let mut reader = Reader::new(tls.accept(socket, &intake).await?, &intake);
    let mut scan = Scan::new(Framing::Thrift, frame_limit);
    while scan.receive(&mut reader).await? {
        let frame = scan.frame(reader.buffered())?;
        let bytes = frame.bytes;
        let (call, batch) = crate::decode(bytes, || codec::read_call(&frame.payload))?;
        reader.consume(bytes);
        let is_stored = Box::pin(crate::store(batch, bytes, peer, &intake)).await?;
        reader.reply(&Framing::Thrift.wrap(0, &[&call.reply(is_stored)])).await?;
        scan = Scan::new(Framing::Thrift, frame_limit);
    }
    Ok(())
}
