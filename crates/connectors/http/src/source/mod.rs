//! The `http` source.

mod body;
mod handler;
mod lenient;
mod serve;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use handler::Handler;
use hyper::StatusCode;
use tailrace_core::plan::{Component, Input, SourcePlan};
use tailrace_core::settings::Settings;
use tailrace_net::{Limits, Listener, ServerTls};

pub const COMPONENT: Component<SourcePlan> = Component {
    name: "http",
    classes: &["org.apache.flume.source.http.HTTPSource"],
    summary: "Takes events from HTTP requests, and answers 200 once they are stored.",
    configure,
};

const REQUEST_BYTES_MAX: usize = 128 << 20;
/// Twice Jetty's limit. Every connection may hold this much outside `maxReceivingBytes`.
const HEAD_BYTES: usize = 16 << 10;

struct Config {
    handler: Handler,
    token: Option<String>,
    body_bytes_max: usize,
    head_bytes_max: usize,
}

/// Why a request is not stored. The reason holds none of its text.
#[derive(Debug)]
struct Refusal(StatusCode, String);

impl Refusal {
    fn bad(why: impl Into<String>) -> Self {
        Self(StatusCode::BAD_REQUEST, why.into())
    }

    fn too_large(why: impl Into<String>) -> Self {
        Self(StatusCode::PAYLOAD_TOO_LARGE, why.into())
    }

    /// Flume answers 500 to whatever makes a handler throw, even if the client is at fault.
    fn unhandled(why: impl Into<String>) -> Self {
        Self(StatusCode::INTERNAL_SERVER_ERROR, why.into())
    }

    fn busy(why: impl ToString) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, why.to_string())
    }
}

fn configure(settings: &mut Settings) -> SourcePlan {
    let bind = settings.key("bind", "The address to listen on.").text("0.0.0.0");
    let port = settings.listening_port(&bind, "The port to listen on.");
    let (handler, blob_bytes_max) = Handler::configure(settings);
    let body_bytes_max = settings
        .key("maxRequestBytes", "The largest body, before and after gzip. A larger one gets 413.")
        .within(1..=REQUEST_BYTES_MAX, blob_bytes_max.unwrap_or(32 << 20));
    let token =
        crate::bearer_token(settings, "Admit only requests with `Authorization: Bearer` and this token.");
    let aliases = [
        ("ssl", "enableSSL"),
        ("keystore-password", "keystorePassword"),
        ("exclude-protocols", "excludeProtocols"),
        ("needClientAuth", "SslContextFactory.needClientAuth"),
    ];
    let tls = ServerTls::configure(settings, &aliases);
    let mut limits = Limits::configure(settings);
    let idle = settings.key("ServerConnector.idleTimeout", "Jetty's name for `stallTimeout`.");
    let idle = idle.alias("ServerConnector.IdleTimeout").shown_default("stallTimeout").millis(0);
    if !idle.is_zero() && !settings.has("stallTimeout") {
        limits.stall = idle;
    }
    let head_bytes_max = settings
        .key(
            "HttpConfiguration.requestHeaderSize",
            "Raises the limit on a request's line and headers, in bytes.",
        )
        .alias("HttpConfiguration.RequestHeaderSize")
        .within(1..=1 << 20, HEAD_BYTES)
        .max(HEAD_BYTES);
    for jetty in ["QueuedThreadPool", "HttpConfiguration", "ServerConnector"] {
        settings
            .no_effect(&format!("{jetty}.<property>"), "it tunes Jetty; see maxConnections and stallTimeout");
    }
    for cache in ["sslSessionCacheSize", "sslSessionTimeout"] {
        settings.no_effect(&format!("SslContextFactory.{cache}"), "the TLS session cache is not adjustable");
    }
    settings.refused(
        "SslContextFactory.<property>",
        "use keystore, truststore, needClientAuth and the protocol and cipher lists",
    );
    let config = Arc::new(Config { handler, token, body_bytes_max, head_bytes_max });
    SourcePlan::new(Input::Acknowledged, move |context| {
        let (listener, tls, config) = (Listener::new(&context, limits)?, tls.open()?, config.clone());
        listener.serve_tcp(&bind, port, move |connection| {
            serve::connection(connection, tls.clone(), config.clone())
        })?;
        Ok(listener)
    })
}
