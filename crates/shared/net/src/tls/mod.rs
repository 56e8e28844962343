//! TLS for servers and clients, configured with Flume's keys.
//!
//! Files are read again each time a component opens, so a restart picks up a renewed certificate.

mod ec;
mod keys;
mod store;
mod verify;

use std::io;
use std::sync::Arc;

use keys::{Keys, Suites};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::ServerName;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CertificateError, ClientConfig, ServerConfig};
pub use store::Store;
use tailrace_core::settings::Settings;
use tailrace_core::{ErrorKind, Result};
use tokio_rustls::{TlsAcceptor, TlsConnector};
pub use verify::{Trust, Verification};

use crate::address::without_brackets;
use crate::{Intake, Io, Stream};

/// Where Linux distributions keep their bundle of authorities.
const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

/// A source's TLS settings, which may say that there is no TLS.
#[derive(Clone, Default)]
pub struct ServerTls(Option<ServerSide>);

#[derive(Clone)]
struct ServerSide {
    identity: Store,
    clients: Option<Store>,
    suites: Suites,
}

/// Performs the server's side of the handshake, if TLS is on.
#[derive(Clone, Default)]
pub struct Acceptor(Option<TlsAcceptor>);

impl ServerTls {
    /// Declares and reads `ssl`, `keystore*`, `keyFile`, `needClientAuth`, `truststore*` and the
    /// protocol and cipher lists. `aliases` pairs some of those with older names.
    pub fn configure(settings: &mut Settings, aliases: &[(&str, &str)]) -> Self {
        let mut keys = Keys { settings, aliases };
        let is_on = keys.key("ssl", "Serve TLS.").protection(false);
        let identity = keys.keystore("The server's key and certificate: a JKS, PKCS12 or PEM file.");
        let is_mutual = keys
            .key("needClientAuth", "Admit only clients with a certificate that truststore trusts.")
            .protection(false);
        let trusted = keys.store("truststore", "The clients' certificates, or their authority's.");
        let clients = if is_mutual { trusted } else { None };
        let suites = keys.suites(is_on);
        if is_mutual && !(is_on && clients.is_some()) {
            keys.settings.error("needClientAuth", "needClientAuth needs ssl = true and a truststore");
        }
        if !is_on {
            keys.warn_unused("ssl is not true", &["keystore", "truststore"]);
            return Self(None);
        }
        match &clients {
            Some(clients) => keys.try_out(clients, Store::certificates),
            None => {
                keys.warn_unused("needClientAuth is not true, so any client is admitted", &["truststore"])
            }
        }
        match &identity {
            Some(identity) => keys.try_out(identity, |store| signer(store, &suites)),
            None => {
                let help = "set keystore, -Djavax.net.ssl.keyStore or FLUME_SSL_KEYSTORE_PATH";
                keys.settings.error("ssl", "ssl is true, but there is no keystore").help(help);
            }
        }
        Self(identity.map(|identity| ServerSide { identity, clients, suites }))
    }

    /// Reads the files.
    pub fn open(&self) -> Result<Acceptor> {
        let Some(ServerSide { identity, clients, suites }) = &self.0 else { return Ok(Acceptor(None)) };
        let unusable = |why: String| ErrorKind::Certificate.fatal(why);
        let builder = ServerConfig::builder_with_provider(suites.provider.clone())
            .with_protocol_versions(&suites.versions)
            .map_err(|why| unusable(why.to_string()))?;
        let builder = match clients {
            Some(clients) => {
                let listed = clients.certificates().map_err(unusable)?;
                builder.with_client_cert_verifier(Arc::new(Trust::new(listed, Verification::Chain)))
            }
            None => builder.with_no_client_auth(),
        };
        let mut config = builder.with_cert_resolver(signer(identity, suites).map_err(unusable)?);
        // A sender that never reads would close with tickets unread, and that reset discards its data.
        config.send_tls13_tickets = 0;
        Ok(Acceptor(Some(Arc::new(config).into())))
    }
}

impl Acceptor {
    /// Whether clients must use TLS.
    pub fn is_on(&self) -> bool {
        self.0.is_some()
    }

    /// The stream to talk over, after a handshake that must end within the stall timeout.
    pub async fn accept(&self, stream: impl Io, intake: &Intake) -> io::Result<Stream> {
        let Some(acceptor) = &self.0 else { return Ok(Box::new(stream)) };
        match intake.promptly(Box::pin(acceptor.accept(stream))).await {
            Ok(stream) => Ok(Box::new(stream)),
            Err(cause) => Err(io::Error::new(cause.kind(), format!("the TLS handshake failed: {cause}"))),
        }
    }
}

/// A sink's TLS settings, which may say that there is no TLS.
#[derive(Clone, Default)]
pub struct ClientTls(Option<ClientSide>);

#[derive(Clone)]
struct ClientSide {
    identity: Option<Store>,
    servers: Store,
    verification: Verification,
    suites: Suites,
}

/// Performs the client's side of the handshake, if TLS is on.
#[derive(Clone, Default)]
pub struct Connector(Option<TlsConnector>);

impl ClientTls {
    /// Declares and reads `ssl`, and the keys of [`configure_for`](Self::configure_for).
    pub fn configure(settings: &mut Settings) -> Self {
        let is_on = settings.key("ssl", "Connect with TLS.").protection(false);
        Self::configure_for(settings, is_on)
    }

    /// Declares and reads `truststore*`, `trust-all-certs`, `verifyHostname`, `keystore*`, `keyFile`
    /// and the protocol and cipher lists, for a sink that knows from a URL whether TLS `is_on`.
    pub fn configure_for(settings: &mut Settings, is_on: bool) -> Self {
        let mut keys = Keys { settings, aliases: &[] };
        let help = "The server's certificate, or its authority's; the system's if unset.";
        let servers = keys.store("truststore", help);
        let trusts_all = keys.key("trust-all-certs", "Accept any server certificate.").flag(false);
        let checks_name = keys
            .key("verifyHostname", "A certificate that is not itself in the trust store must name the host.")
            .protection(true);
        let identity = keys.keystore("The key and certificate to show to a server that asks for one.");
        let suites = keys.suites(is_on);
        if !is_on {
            keys.warn_unused("the connection does not use TLS", &["keystore", "truststore"]);
            return Self(None);
        }
        let servers = servers.unwrap_or_else(|| {
            let stated = keys.settings.environment.variables.get("SSL_CERT_FILE").map(String::as_str);
            let found = || SYSTEM_BUNDLES.into_iter().find(|path| std::path::Path::new(path).exists());
            let path = stated.or_else(found).unwrap_or(SYSTEM_BUNDLES[0]).into();
            Store { key: "truststore", path, password: None, key_file: None }
        });
        let verification = if trusts_all {
            keys.settings
                .warn("trust-all-certs", "trust-all-certs lets anyone on the network pose as the server");
            Verification::Nothing
        } else {
            keys.try_out(&servers, Store::certificates);
            if checks_name { Verification::ChainAndName } else { Verification::Chain }
        };
        if let Some(identity) = &identity {
            keys.try_out(identity, |store| signer(store, &suites));
        }
        Self(Some(ClientSide { identity, servers, verification, suites }))
    }

    /// Reads the files.
    pub fn open(&self) -> Result<Connector> {
        let Some(ClientSide { identity, servers, verification, suites }) = &self.0 else {
            return Ok(Connector(None));
        };
        let unreadable = |why: String| ErrorKind::Certificate.retry(why);
        let listed = match verification {
            Verification::Nothing => Vec::new(),
            _ => servers.certificates().map_err(unreadable)?,
        };
        let builder = ClientConfig::builder_with_provider(suites.provider.clone())
            .with_protocol_versions(&suites.versions)
            .map_err(|why| ErrorKind::Certificate.fatal(why))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Trust::new(listed, *verification)));
        let config = match identity {
            Some(identity) => {
                builder.with_client_cert_resolver(signer(identity, suites).map_err(unreadable)?)
            }
            None => builder.with_no_client_auth(),
        };
        Ok(Connector(Some(Arc::new(config).into())))
    }
}

impl Connector {
    /// The stream to talk to `host` over. The caller sets the timeout.
    pub async fn secure(&self, stream: impl Io, host: &str) -> io::Result<Stream> {
        let Some(connector) = &self.0 else { return Ok(Box::new(stream)) };
        let name = ServerName::try_from(without_brackets(host).to_owned()).map_err(io::Error::other)?;
        let cause = match connector.connect(name, stream).await {
            Ok(stream) => return Ok(Box::new(stream)),
            Err(cause) => cause,
        };
        let advice = match cause.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) => "reissue the certificate with this name, or set verifyHostname = false",
            Some(rustls::Error::InvalidCertificate(_)) => {
                "truststore must hold the server's certificate or its authority's"
            }
            _ => "check that the server uses TLS on this port",
        };
        let kind = ErrorKind::Certificate.unless_told_by(&cause);
        Err(io::Error::new(cause.kind(), kind.retry(format!("the TLS handshake failed: {cause}; {advice}"))))
    }
}

/// The ciphers and signatures that every connection uses.
#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds without cmake")]
pub fn crypto_provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Reads a store's key, and makes sure that it can sign for its certificate.
fn signer(store: &Store, suites: &Suites) -> Result<Arc<SingleCertAndKey>, String> {
    let needs = "it needs a version 3 certificate and its RSA (2048 bits or more), ECDSA or Ed25519 key";
    let (chain, key) = store.identity()?;
    let certified = CertifiedKey::from_der(chain, key, &suites.provider);
    certified.map(|key| Arc::new(key.into())).map_err(|cause| store.problem(format!("{cause}; {needs}")))
}
