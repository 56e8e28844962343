//! One HTTP/1.1 connection.

use std::convert::Infallible;
use std::error::Error;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Limited, StreamBody};
use hyper::body::Frame;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{AUTHORIZATION, CONTENT_LENGTH, EXPECT, HOST, HeaderValue};
use hyper_util::rt::TokioIo;
use tailrace_net::Connector;
use tokio::sync::Notify;
use tokio::task::AbortHandle;

use crate::{Endpoint, Request, Response};

const ANSWER_BYTES_MAX: usize = 64 << 20;
/// How long a body waits to be asked for, since a proxy may never ask.
const CONTINUE_WAIT: Duration = Duration::from_secs(3);

pub struct Link {
    pub endpoint: Endpoint,
    sender: SendRequest<UnsyncBoxBody<Bytes, Infallible>>,
    driver: AbortHandle,
}

impl Link {
    pub async fn open(endpoint: &Endpoint, tls: &Connector) -> io::Result<Self> {
        let socket = tailrace_net::connect(&endpoint.host, endpoint.port).await?;
        let stream = TokioIo::new(tls.secure(socket, &endpoint.host).await?);
        let (sender, connection) = http1::handshake(stream).await.map_err(|cause| explain(&cause))?;
        Ok(Self { endpoint: endpoint.clone(), sender, driver: tokio::spawn(connection).abort_handle() })
    }

    /// Returns the answer, and the link if it can serve another request.
    pub async fn exchange(
        mut self,
        request: &Request,
        login: Option<HeaderValue>,
    ) -> io::Result<(Response, Option<Self>)> {
        let (asked, is_sent) = (Arc::new(Notify::new()), Arc::new(AtomicBool::new(request.body.is_empty())));
        let waits = request.headers.contains_key(EXPECT) && !request.body.is_empty();
        let body = {
            let (asked, is_sent, bytes) = (asked.clone(), is_sent.clone(), request.body.clone());
            futures::stream::once(async move {
                if waits {
                    _ = tokio::time::timeout(CONTINUE_WAIT, asked.notified()).await;
                }
                is_sent.store(true, Ordering::Relaxed);
                Ok(Frame::data(bytes))
            })
        };
        let Endpoint { host, port, prefix, .. } = &self.endpoint;
        let mut outgoing = hyper::Request::builder()
            .method(&request.method)
            .uri(format!("{prefix}{}", request.target))
            .header(HOST, format!("{host}:{port}"))
            .header(CONTENT_LENGTH, request.body.len())
            .body(StreamBody::new(body).boxed_unsync())
            .map_err(io::Error::other)?;
        outgoing.headers_mut().extend(request.headers.clone());
        outgoing.headers_mut().extend(login.map(|login| (AUTHORIZATION, login)));
        hyper::ext::on_informational(&mut outgoing, move |_| asked.notify_one());

        self.sender.ready().await.map_err(|cause| explain(&cause))?;
        let (head, body) =
            self.sender.send_request(outgoing).await.map_err(|cause| explain(&cause))?.into_parts();
        let body = Limited::new(body, ANSWER_BYTES_MAX).collect().await.map_err(|cause| explain(&*cause))?;
        // A server that answers early may have left part of the request unread.
        let is_clean = is_sent.load(Ordering::Relaxed) && head.status.is_success();
        Ok((Response::from_parts(head, body.to_bytes()), is_clean.then_some(self)))
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

/// Adds the causes, which hyper's own message leaves out.
fn explain(error: &dyn Error) -> io::Error {
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    io::Error::other(causes.fold(error.to_string(), |text, cause| format!("{text}: {cause}")))
}
