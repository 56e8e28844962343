//! TLS as `sslmode` describes it. Unlike a Flume trust store, `verify-full` always checks the name.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::ClientConfig;
use rustls::pki_types::CertificateDer;
use tailrace_net::{Store, Trust, Verification};

/// The TLS parameters of a URL.
#[derive(Clone, Default)]
pub(crate) struct Tls {
    pub check: Verification,
    pub authorities: Option<PathBuf>,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub password: Option<String>,
}

impl Tls {
    /// Reads the files.
    pub fn open(&self) -> Result<ClientConfig, String> {
        let trust = Trust::new(self.trusted()?, self.check);
        let builder = ClientConfig::builder_with_provider(tailrace_net::crypto_provider().into())
            .with_safe_default_protocol_versions()
            .map_err(|cause| cause.to_string())?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(trust));
        let password = self.password.clone();
        let identity = match (self.certificate.clone(), self.key.clone()) {
            (Some(path), key_file) => Store { key: "sslcert", path, password, key_file },
            (None, Some(path)) => Store { key: "sslkey", path, password, key_file: None },
            (None, None) => return Ok(builder.with_no_client_auth()),
        };
        let (chain, key) = identity.identity()?;
        builder
            .with_client_auth_cert(chain, key)
            .map_err(|cause| format!("cannot use sslcert and sslkey: {cause}"))
    }

    fn trusted(&self) -> Result<Vec<CertificateDer<'static>>, String> {
        if self.check == Verification::Nothing {
            return Ok(Vec::new());
        }
        let usual = || Some(std::env::home_dir()?.join(".postgresql/root.crt")).filter(|path| path.exists());
        match self.authorities.clone().or_else(usual).filter(|path| path != Path::new("system")) {
            Some(path) => Store { key: "sslrootcert", path, password: None, key_file: None }.certificates(),
            None => Ok(rustls_native_certs::load_native_certs().certs),
        }
    }
}
