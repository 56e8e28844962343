//! The `http` sink.
//!
//! Each event is a request and a checkpoint of its own. A failure rolls back all since the last
//! checkpoint, so with larger ones the events before a refused one would be sent again at every retry.

#[cfg(test)]
mod tests;
mod verdict;

use std::time::Duration;

use hyper::header::{ACCEPT, CONTENT_TYPE, EXPECT, HeaderMap, HeaderValue};
use tailrace_core::channel::Destination;
use tailrace_core::plan::{Component, SinkPlan};
use tailrace_core::settings::Settings;
use tailrace_core::sink::{AtLeastOnce, Recorder};
use tailrace_core::{Batch, ErrorKind, Fate, Result, Tally};
use tailrace_http_client::{Client, Cluster, Endpoint, Method, Request, StatusCode, Timeouts, secret_header};
use verdict::{Verdict, Verdicts};

/// A body that a server may find too large.
const LARGE_BYTES: usize = 16 << 10;

pub const COMPONENT: Component<SinkPlan> = Component {
    name: "http",
    classes: &["org.apache.flume.sink.http.HttpSink"],
    summary: "Sends each event's body as a POST request.",
    configure,
};

fn configure(settings: &mut Settings) -> SinkPlan {
    // A webhook's path or query is often its password.
    let endpoint = settings.key("endpoint", "The http or https URL to post to.").secret().needed();
    let parse =
        |text: &str| Endpoint::parse(text).ok_or("it is not a URL such as https://host:8443/path".into());
    let endpoint = endpoint.parsed("URL", parse).unwrap_or_default();
    if endpoint.has_login {
        settings.warn("endpoint", "as in Flume, the user and password in endpoint are not sent");
    }
    let proxy = if endpoint.is_tls { "https.proxyHost" } else { "http.proxyHost" };
    if settings.environment.properties.contains_key(proxy) {
        settings.warn("endpoint", format!("-D{proxy} is not used; the sink connects directly"));
    }
    // A server that answers too late has the event all the same, and gets it again at every retry.
    let timeouts = Timeouts::declare(settings, 5000, 30_000);
    let mut headers = HeaderMap::new();
    for (key, name) in [("contentTypeHeader", CONTENT_TYPE), ("acceptHeader", ACCEPT)] {
        let parse = |text: &str| text.parse().map_err(|_| "it holds a control character".to_owned());
        let value =
            settings.key(key, "Sent with each request.").shown_default("text/plain").parsed("text", parse);
        headers.insert(name, value.unwrap_or(HeaderValue::from_static("text/plain")));
    }
    let token = crate::bearer_token(settings, "Sent as `Authorization: Bearer` with each request.");
    let login = token.and_then(|token| secret_header(&format!("Bearer {token}")).ok());
    let destination = Destination { kind: "http".into(), address: endpoint.origin() };
    let server = Cluster::new(settings, vec![endpoint], login, timeouts);
    let verdicts = Verdicts::configure(settings);
    settings.no_effect("checkpointInterval", "each event is committed as soon as it is answered");
    let plan = SinkPlan::at_least_once(destination, Duration::ZERO, move |context| {
        let client = server.open(&*context.host)?;
        Ok(HttpSink { client, headers: headers.clone(), verdicts: verdicts.clone(), tally: context.tally })
    });
    SinkPlan { write_limit: 1, target_keys: &["endpoint"], ..plan }
}

struct HttpSink {
    client: Client,
    headers: HeaderMap,
    verdicts: Verdicts,
    tally: Tally,
}

impl HttpSink {
    /// A server that refuses a large body may hang up before its answer can be read, and would do so at every
    /// retry. So after a failure such a body waits to be asked for. It does not at first, since some never ask.
    fn post(&mut self, mut request: Request) -> Result<StatusCode> {
        match self.client.send_for_status(&request) {
            Err(error) if request.body.len() > LARGE_BYTES && error.kind() != ErrorKind::TimedOut => {
                request.headers.insert(EXPECT, HeaderValue::from_static("100-continue"));
                match self.client.send_for_status(&request)? {
                    StatusCode::EXPECTATION_FAILED => Err(error),
                    status => Ok(status),
                }
            }
            outcome => outcome,
        }
    }
}

impl AtLeastOnce for HttpSink {
    fn write(&mut self, batch: &Batch, recorder: &mut dyn Recorder) -> Result<()> {
        for event in batch.iter() {
            if event.body().is_empty() {
                self.tally.add(Fate::Dropped("empty".into()), 1);
                continue;
            }
            let mut headers = self.headers.clone();
            if let Ok(id) = event.id().as_bytes().escape_ascii().to_string().parse() {
                headers.insert("tailrace-event-id", id);
            }
            let body = event.body().to_vec().into();
            let request = Request { method: Method::POST, target: String::new(), headers, body };
            let status = self.post(request)?;
            let answer = || format!("{} answered {status}", self.client);
            match self.verdicts.of(status) {
                Verdict::Delivered => {}
                Verdict::Rejected if status == StatusCode::PAYLOAD_TOO_LARGE => {
                    recorder.reject(event, &ErrorKind::TooLarge.reason(answer()));
                }
                Verdict::Rejected => recorder.reject(event, &answer().into()),
                Verdict::Retry => {
                    let advice =
                        format!("the event is sent again unless rollback.{} = false", status.as_u16());
                    return Err(ErrorKind::Server.retry(format!("{}; {advice}", answer())));
                }
            }
        }
        Ok(())
    }
}
