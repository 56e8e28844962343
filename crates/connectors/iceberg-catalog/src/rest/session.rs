//! Requests to a REST catalog, with OAuth2's client credentials or a fixed token.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use reqwest::header::HeaderMap;
use reqwest::{Client, RequestBuilder, StatusCode, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tailrace_core::{Error, ErrorKind, Result, printable};

use crate::{CommitError, wait};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Servers close idle connections, and a commit that meets such a close has an unknown outcome.
const IDLE_TIMEOUT: Duration = Duration::from_secs(15);
/// The longest reply. Metadata with 100,000 snapshots is about a third of this.
const REPLY_BYTES_MAX: usize = 256 << 20;
/// What some catalogs answer to an expired token.
const AUTHENTICATION_TIMEOUT: u16 = 419;

/// Who we are to the catalog.
#[derive(Clone)]
pub(crate) struct Login {
    /// `id:secret`, or a secret alone.
    pub credential: Option<String>,
    pub token: Option<String>,
    pub scope: String,
    pub server: Option<Url>,
    pub headers: HeaderMap,
}

pub(super) struct Session {
    client: Client,
    login: Login,
    token_server: Url,
    /// The token, and when to replace it.
    token: Mutex<Option<(String, Option<Instant>)>>,
}

pub(super) struct Reply {
    pub status: StatusCode,
    url: Url,
    body: Vec<u8>,
}

#[derive(Deserialize)]
struct Grant {
    access_token: String,
    /// Seconds, which some servers send as text.
    #[serde(default)]
    expires_in: Value,
}

impl Session {
    /// `token_server` serves unless the login names another.
    pub fn new(login: &Login, token_server: Url, timeout: Duration) -> Result<Self> {
        tailrace_net::install_tls_provider();
        let mut builder = Client::builder()
            .user_agent(concat!("Tailrace/", env!("CARGO_PKG_VERSION")))
            .default_headers(login.headers.clone())
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_idle_timeout(IDLE_TIMEOUT)
            .timeout(timeout);
        // Loading the system's authorities fails on a host that has none.
        if login.server.iter().chain([&token_server]).all(|url| url.scheme() == "http") {
            builder = builder.tls_certs_only([]);
        }
        let client = builder.build().map_err(|cause| explain(&token_server, cause));
        Ok(Self {
            client: client.map_err(|why| ErrorKind::Configuration.fatal(why))?,
            token_server: login.server.clone().unwrap_or(token_server),
            token: Mutex::new(login.token.clone().map(|token| (token, None))),
            login: login.clone(),
        })
    }

    /// Sends a GET, or with a body a POST. An error says whether the server may have acted on it.
    pub fn send(&self, url: &Url, body: Option<&Value>) -> Result<Reply, CommitError> {
        let attempt = || {
            let request = match body {
                Some(body) => self.client.post(url.clone()).json(body),
                None => self.client.get(url.clone()),
            };
            let token = self.token().map_err(CommitError::Failed)?;
            exchange(url, token.into_iter().fold(request, RequestBuilder::bearer_auth))
        };
        let reply = attempt()?;
        let is_refused = matches!(reply.status.as_u16(), 401 | AUTHENTICATION_TIMEOUT);
        if !is_refused || self.login.credential.is_none() {
            return Ok(reply);
        }
        *self.token.lock() = None;
        attempt()
    }

    fn token(&self) -> Result<Option<String>> {
        let mut token = self.token.lock();
        let is_fresh = token.as_ref().is_some_and(|(_, due)| due.is_none_or(|due| Instant::now() < due));
        if !is_fresh && let Some(credential) = &self.login.credential {
            *token = Some(self.fetch_token(credential).map_err(|cause| cause.within("cannot get a token"))?);
        }
        Ok(token.as_ref().map(|(token, _)| token.clone()))
    }

    fn fetch_token(&self, credential: &str) -> Result<(String, Option<Instant>)> {
        let (id, secret) = credential.split_once(':').unwrap_or(("", credential));
        let mut form =
            vec![("grant_type", "client_credentials"), ("client_id", id), ("client_secret", secret)];
        form.push(("scope", &self.login.scope));
        form.retain(|(_, value)| !value.is_empty());
        let (url, asked) = (&self.token_server, Instant::now());
        let reply =
            exchange(url, self.client.post(url.clone()).form(&form)).map_err(CommitError::into_cause)?;
        if !reply.status.is_success() {
            let why = reply.refusal().to_string();
            let why = if secret.is_empty() { why } else { why.replace(secret, "(secret)") };
            return Err(ErrorKind::Server.retry(why));
        }
        // The parser's message could quote the token.
        let grant: Grant = reply.parse().map_err(|_| reply.fault("sent no access_token"))?;
        let seconds = grant.expires_in.as_u64().or_else(|| grant.expires_in.as_str()?.parse().ok());
        let due = seconds.and_then(|seconds| asked.checked_add(Duration::from_secs(seconds) / 5 * 4));
        Ok((grant.access_token, due))
    }
}

impl Reply {
    /// The body of a successful reply.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        if !self.status.is_success() {
            return Err(self.refusal());
        }
        serde_json::from_slice(&self.body).map_err(|cause| {
            let cause = printable(format!("{:.300}", cause.to_string()));
            self.fault(format!("did not answer as an Iceberg REST catalog does: {cause}"))
        })
    }

    /// Whether the catalog has no such thing. A proxy that has lost its route says 404 too, but not in
    /// Iceberg's form.
    pub fn is_missing(&self) -> bool {
        self.status == StatusCode::NOT_FOUND && self.has("error")
    }

    /// Whether the body is JSON with an object of this name.
    pub fn has(&self, member: &str) -> bool {
        serde_json::from_slice::<Value>(&self.body).is_ok_and(|body| body[member].is_object())
    }

    /// What the server says is wrong, in Iceberg's form or OAuth's.
    pub fn refusal(&self) -> Error {
        let body: Value = serde_json::from_slice(&self.body).unwrap_or_default();
        let said = [&body["error"]["message"], &body["error_description"], &body["error"]];
        let said = said.into_iter().find_map(Value::as_str).map(|text| printable(format!(": {text:.400}")));
        let advice = match self.status.as_u16() {
            300..=399 => "; set uri to the address that it redirects to",
            401 | 403 | AUTHENTICATION_TIMEOUT => "; check credential, token and scope",
            _ => "",
        };
        self.fault(format!("answered {}{}{advice}", self.status, said.unwrap_or_default()))
    }

    fn fault(&self, what: impl std::fmt::Display) -> Error {
        ErrorKind::Server.retry(format!("{} {what}", shown(&self.url)))
    }
}

fn exchange(url: &Url, request: RequestBuilder) -> Result<Reply, CommitError> {
    let failed = |cause: reqwest::Error| {
        let kind =
            if cause.is_connect() || cause.is_builder() { CommitError::Failed } else { CommitError::Unknown };
        let otherwise = if cause.is_timeout() { ErrorKind::TimedOut } else { ErrorKind::Server };
        kind(otherwise.unless_told_by(&cause).retry(explain(url, cause)))
    };
    let outcome = wait(async {
        let (mut response, mut body) = (request.send().await.map_err(failed)?, Vec::new());
        while let Some(chunk) = response.chunk().await.map_err(failed)? {
            if body.len() + chunk.len() > REPLY_BYTES_MAX {
                let why = format!("{} sent a reply of over {} MiB", shown(url), REPLY_BYTES_MAX >> 20);
                return Err(CommitError::Unknown(ErrorKind::Server.retry(why)));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(Reply { status: response.status(), url: url.clone(), body })
    });
    outcome.map_err(CommitError::Failed)?
}

fn explain(url: &Url, error: reqwest::Error) -> String {
    let error = error.without_url();
    let root = std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source()).last();
    format!("no answer from {}: {}", shown(url), root.map(ToString::to_string).unwrap_or_default())
}

/// A URL without the parts that may hold a secret.
fn shown(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}
