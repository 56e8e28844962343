//! Posting over one connection that is kept open.

use std::time::Duration;
use std::{fmt, io};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{HOST, HeaderMap, HeaderValue};
use hyper::{Method, Request, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use tailrace_core::{Context, Event, Result};
use tailrace_net::Connector;
use tokio::task::AbortHandle;

use crate::io_error;

/// Where to post. It shows as its scheme, host and port, since the rest may be a secret.
#[derive(Clone, Default)]
pub struct Endpoint {
    pub is_tls: bool,
    pub has_user: bool,
    host: String,
    port: u16,
    target: Uri,
}

impl Endpoint {
    pub fn parse(text: &str) -> Result<Self, String> {
        let read = || {
            let url: Uri = text.parse().ok()?;
            let is_tls = ["http", "https"].iter().position(|scheme| url.scheme_str() == Some(scheme))? == 1;
            let (authority, host) = (url.authority()?.as_str(), url.host().filter(|host| !host.is_empty())?);
            let port =
                if authority.ends_with(host) { Some(if is_tls { 443 } else { 80 }) } else { url.port_u16() }?;
            let query = url.query().map(|query| format!("?{query}")).unwrap_or_default();
            let target = format!("{}{query}", url.path()).parse().ok()?;
            Some(Self { is_tls, has_user: authority.contains('@'), host: host.to_owned(), port, target })
        };
        read().ok_or("it is not a URL such as https://host:8443/path".to_owned())
    }

    fn authority(&self) -> String {
        let is_usual = self.port == if self.is_tls { 443 } else { 80 };
        if is_usual { self.host.clone() } else { format!("{}:{}", self.host, self.port) }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", if self.is_tls { "https" } else { "http" }, self.authority())
    }
}

pub struct Client {
    endpoint: Endpoint,
    headers: HeaderMap,
    tls: Connector,
    connect_timeout: Duration,
    request_timeout: Duration,
    kept: Option<Link>,
}

struct Link {
    sender: SendRequest<Full<Bytes>>,
    driver: AbortHandle,
}

impl Drop for Link {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

impl Client {
    pub fn new(endpoint: Endpoint, mut headers: HeaderMap, tls: Connector, timeouts: [Duration; 2]) -> Self {
        headers.extend(endpoint.authority().parse::<HeaderValue>().map(|host| (HOST, host)));
        let [connect_timeout, request_timeout] = timeouts;
        Self { endpoint, headers, tls, connect_timeout, request_timeout, kept: None }
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    pub fn post(&mut self, event: Event<'_>) -> Result<StatusCode> {
        let posting = async {
            if let Some(link) = self.kept.take() {
                match self.send(link, event).await {
                    // The server may have closed the connection for being idle.
                    Err(cause) if cause.kind() != io::ErrorKind::TimedOut => {}
                    outcome => return outcome,
                }
            }
            let link = within("connectTimeout", self.connect_timeout, self.connect()).await?;
            self.send(link, event).await
        };
        tailrace_net::runtime()?.block_on(posting).context(|| format!("cannot post to {}", self.endpoint))
    }

    async fn connect(&self) -> io::Result<Link> {
        let Endpoint { host, port, .. } = &self.endpoint;
        let stream = self.tls.secure(tailrace_net::connect(host, *port).await?, host).await?;
        let handshake = http1::Builder::new().title_case_headers(true).handshake(TokioIo::new(stream));
        let (sender, connection) = handshake.await.map_err(io_error)?;
        Ok(Link { sender, driver: tokio::spawn(connection).abort_handle() })
    }

    async fn send(&mut self, mut link: Link, event: Event<'_>) -> io::Result<StatusCode> {
        let mut request = Request::new(Full::from(event.body().to_vec()));
        *request.method_mut() = Method::POST;
        *request.uri_mut() = self.endpoint.target.clone();
        *request.headers_mut() = self.headers.clone();
        if let Ok(id) = event.id().as_bytes().escape_ascii().to_string().parse() {
            request.headers_mut().insert("tailrace-event-id", id);
        }
        let asking = async {
            link.sender.ready().await.map_err(io_error)?;
            link.sender.send_request(request).await.map_err(io_error)
        };
        let (head, mut body) = within("requestTimeout", self.request_timeout, asking).await?.into_parts();
        // The status stands even if the rest never comes. That only costs the connection.
        let draining = async {
            while body.frame().await.transpose().map_err(io_error)?.is_some() {}
            Ok(link)
        };
        self.kept = within("requestTimeout", self.request_timeout, draining).await.ok();
        Ok(head.status)
    }
}

async fn within<T>(key: &str, limit: Duration, step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let late =
        |_| Err(io::Error::new(io::ErrorKind::TimedOut, format!("no answer within {key} ({limit:?})")));
    tokio::time::timeout(limit, step).await.unwrap_or_else(late)
}

#[cfg(test)]
mod tests {
    use super::Endpoint;

    #[test]
    fn an_endpoint_shows_no_secret() {
        let endpoint = Endpoint::parse("HTTPS://me:secret@[::1]:8443?key=secret").unwrap();
        assert_eq!(
            (endpoint.to_string(), endpoint.target.to_string()),
            ("https://[::1]:8443".into(), "/?key=secret".into())
        );
        for bad in ["localhost:80/x", "ftp://host/", "http://host:99999/", "http:///x"] {
            assert!(Endpoint::parse(bad).is_err(), "{bad}");
        }
    }
}
