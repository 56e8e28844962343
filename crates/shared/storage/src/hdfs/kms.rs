//! Asking Hadoop's key server (KMS) for the key of a new file in an encryption zone.

use std::sync::atomic::{AtomicUsize, Ordering};

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use hadoop_native::security::gssapi::SpnegoSession;
use hdfs_native::{HdfsError, Result};
use hyper_util::client::proxy::matcher::Matcher;
use reqwest::header::AUTHORIZATION;
use reqwest::{StatusCode, Url};
use serde_json::{Value, json};
use tailrace_core::printable;

use super::errors::describe;
use super::messages::Encryption;
use super::options::Setup;

pub(super) const KEY_PROVIDER: &str = "hadoop.security.key.provider.path";

pub(super) struct Kms {
    servers: Vec<Url>,
    /// The one that answered last.
    preferred: AtomicUsize,
    http: reqwest::Client,
}

impl Kms {
    /// The servers of an address such as `kms://https@one;two:9600/kms`.
    pub fn new(provider: &str, setup: &Setup) -> Result<Self> {
        let servers = servers(provider).ok_or_else(|| {
            failed(format!(
                "it is in an encryption zone, so {KEY_PROVIDER} must be like kms://https@HOST:9600/kms"
            ))
        })?;
        refuse_proxy(&servers, &Matcher::from_env())?;
        let mut http = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
        if let Some(limit) = setup.options.call_timeout {
            http = http.timeout(limit);
        }
        // Loading the system's authorities fails on a host that has none.
        if servers.iter().all(|server| server.scheme() == "http") {
            http = http.tls_certs_only([]);
        }
        Ok(Self { servers, preferred: 0.into(), http: http.build().map_err(http_error)? })
    }

    /// Decrypts a file's key at the first server that will.
    pub async fn file_key(&self, file: &Encryption, setup: &Setup) -> Result<Vec<u8>> {
        let (first, mut reasons) = (self.preferred.load(Ordering::Relaxed), Vec::new());
        for index in (first..self.servers.len()).chain(0..first) {
            match self.ask(&self.servers[index], file, setup).await {
                Ok(key) => {
                    self.preferred.store(index, Ordering::Relaxed);
                    return Ok(key);
                }
                Err(error) => reasons.push(format!("{}: {}", self.servers[index], describe(&error))),
            }
        }
        Err(failed(format!(
            "no KMS gave its key: {}; check that one is up and lets {} do DECRYPT_EEK with the key {}",
            reasons.join("; "),
            setup.user(),
            printable(&file.zone_key)
        )))
    }

    async fn ask(&self, server: &Url, file: &Encryption, setup: &Setup) -> Result<Vec<u8>> {
        let mut url = server.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(["v1", "keyversion", &file.zone_key_version, "_eek"]);
        }
        let real_user = setup.users.real_user.as_deref().unwrap_or(setup.user());
        url.query_pairs_mut().append_pair("eek_op", "decrypt").append_pair("user.name", real_user);
        if real_user != setup.user() {
            url.query_pairs_mut().append_pair("doAs", setup.user());
        }
        let [iv, material] = [&file.iv, &file.encrypted_key].map(|bytes| STANDARD.encode(bytes));
        let body = json!({ "name": file.zone_key, "iv": iv, "material": material });
        let request = || self.http.post(url.clone()).json(&body);

        let mut response = request().send().await.map_err(http_error)?;
        if response.status() == StatusCode::UNAUTHORIZED && setup.rpc.security_enabled() {
            let ticket = STANDARD.encode(ticket(server, setup).await?);
            let request = request().header(AUTHORIZATION, format!("Negotiate {ticket}"));
            response = request.send().await.map_err(http_error)?;
        }
        let status = response.status();
        let answer: Value = response.json().await.unwrap_or_default();
        // The server writes base 64 in its form for URLs.
        let key = answer["material"].as_str().and_then(|text| URL_SAFE_NO_PAD.decode(text).ok());
        key.filter(|_| status.is_success()).ok_or_else(|| {
            let why = answer["RemoteException"]["message"].as_str().unwrap_or("no key in the answer");
            failed(printable(format!("{status}: {why:.300}")))
        })
    }
}

/// The library that reads files always obeys `HTTP_PROXY`, and without TLS a proxy would see each file's key.
fn refuse_proxy(servers: &[Url], proxies: &Matcher) -> Result<()> {
    for server in servers.iter().filter(|server| server.scheme() == "http") {
        if server.as_str().parse().is_ok_and(|uri| proxies.intercept(&uri).is_some()) {
            return Err(failed(format!(
                "its key would come from the KMS through the proxy in HTTP_PROXY or ALL_PROXY, unencrypted; add {} \
                 to NO_PROXY",
                server.host_str().unwrap_or_default()
            )));
        }
    }
    Ok(())
}

/// A Kerberos ticket for a server. Getting one may wait for the KDC.
async fn ticket(server: &Url, setup: &Setup) -> Result<Vec<u8>> {
    let (host, login) = (server.host_str().unwrap_or_default().to_owned(), setup.login.clone());
    let ticket =
        tokio::task::spawn_blocking(move || SpnegoSession::with_auth("HTTP", &host, login)?.step(None));
    Ok(ticket.await.map_err(|cause| failed(cause.to_string()))??)
}

fn servers(provider: &str) -> Option<Vec<Url>> {
    let (scheme, rest) = provider.strip_prefix("kms://")?.split_once('@')?;
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let (hosts, port) = authority.split_at(authority.rfind(':').unwrap_or(authority.len()));
    hosts.split(';').map(|host| Url::parse(&format!("{scheme}://{host}{port}{path}")).ok()).collect()
}

fn failed(why: String) -> HdfsError {
    HdfsError::OperationFailed(why)
}

/// The outer errors say only that a request failed.
fn http_error(error: reqwest::Error) -> HdfsError {
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
    failed(causes.last().map(ToString::to_string).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    #[test]
    fn keys_pass_no_proxy_unencrypted() {
        let proxies = super::Matcher::builder().all("http://127.0.0.1:1").no("direct").build();
        let check = |provider| super::refuse_proxy(&super::servers(provider).unwrap(), &proxies);
        assert!(check("kms://http@direct;other:9600/kms").unwrap_err().to_string().contains("add other to"));
        assert!(check("kms://http@direct:9600/kms").is_ok() && check("kms://https@other:9600/kms").is_ok());
    }

    #[test]
    fn several_hosts_share_a_port() {
        let servers = super::servers("kms://https@a;b:9600/kms").unwrap();
        assert_eq!([servers[0].as_str(), servers[1].as_str()], ["https://a:9600/kms", "https://b:9600/kms"]);
        assert_eq!(super::servers("jceks://file/keys"), None);
    }
}
