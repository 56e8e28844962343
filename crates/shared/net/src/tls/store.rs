//! Reading keys and certificates from JKS, PKCS12 and PEM files.

use std::path::PathBuf;

use p12_keystore::{KeyStoreEntry, Pkcs12ImportPolicy};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};
use rustls::server::ParsedCertificate;
use tailrace_core::settings::Environment;
use tailrace_java::to_utf8_lines;

const JKS_MAGIC: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];
const JCEKS_MAGIC: [u8; 4] = [0xce; 4];

/// A file of keys or certificates. Its content tells the format, as it does for Java since 9.
#[derive(Clone)]
pub struct Store {
    /// The key that names it.
    pub key: &'static str,
    /// The file.
    pub path: PathBuf,
    /// What unlocks it.
    pub password: Option<String>,
    /// A second PEM file that holds the private key.
    pub key_file: Option<PathBuf>,
}

/// A certificate chain, its own certificate first, and the private key.
pub type Identity = (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>);

#[derive(Default)]
struct Content {
    identity: Option<Identity>,
    certificates: Vec<CertificateDer<'static>>,
}

impl Store {
    /// The `keystore` or `truststore` that a component states, or else the one that Flume sets for a whole agent.
    pub fn stated_or_global(
        key: &'static str,
        path: Option<PathBuf>,
        password: Option<String>,
        environment: &Environment,
    ) -> Option<Self> {
        let setting = |suffix: &str, part: &str| {
            let property = format!("javax.net.ssl.{}{suffix}", key.replace("store", "Store"));
            global(environment, &property, &format!("FLUME_SSL_{}_{part}", key.to_uppercase()))
        };
        let path = path.or_else(|| setting("", "PATH").map(PathBuf::from))?;
        let password = password.or_else(|| setting("Password", "PASSWORD"));
        Some(Self { key, path, password, key_file: None })
    }

    /// Its first private key, with that key's chain.
    pub fn identity(&self) -> Result<Identity, String> {
        let lack = "it holds no private key with a certificate; a PEM key must not be encrypted, and if it is in \
                    a file of its own, name that with keyFile";
        let (chain, key) = self.read(true)?.identity.ok_or_else(|| self.problem(lack))?;
        let completed = match (&key, chain.first().map(ParsedCertificate::try_from)) {
            (PrivateKeyDer::Pkcs8(key), Some(Ok(own))) => {
                super::ec::with_public_point(key.secret_pkcs8_der(), &own.subject_public_key_info())
            }
            _ => None,
        };
        Ok((chain, completed.map_or(key, |key| PrivatePkcs8KeyDer::from(key).into())))
    }

    /// The certificates that it trusts.
    pub fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, String> {
        let certificates = self.read(false)?.certificates;
        if certificates.is_empty() { Err(self.problem("it holds no certificate")) } else { Ok(certificates) }
    }

    pub(super) fn problem(&self, why: impl std::fmt::Display) -> String {
        format!("cannot use the {} {}: {why}", self.key, self.path.display())
    }

    fn read(&self, with_key: bool) -> Result<Content, String> {
        let bytes = std::fs::read(&self.path).map_err(|cause| self.problem(cause))?;
        let text = to_utf8_lines(&bytes);
        let content = if bytes.starts_with(&JKS_MAGIC) {
            self.jks(&bytes, with_key)
        } else if bytes.starts_with(&JCEKS_MAGIC) {
            Err("it is a JCEKS store; convert it with keytool -importkeystore -deststoretype PKCS12".into())
        } else if text.windows(10).any(|window| window == b"-----BEGIN") {
            self.pem(text)
        } else if bytes.starts_with(&[0x30]) {
            self.pkcs12(&bytes)
        } else {
            Err("it is not a JKS, PKCS12 or PEM file".into())
        };
        content.map_err(|why| self.problem(why))
    }

    fn jks(&self, bytes: &[u8], with_key: bool) -> Result<Content, String> {
        // The crate widens each byte to a UTF-16 unit, which is right for Latin-1 only.
        let password: Result<Vec<u8>, _> =
            self.password.iter().flat_map(|text| text.chars()).map(u8::try_from).collect();
        let password = password.map_err(|_| "a JKS password must be Latin-1; convert the store to PKCS12")?;
        let mut store = jks::KeyStore::new();
        match store.load(bytes, &password) {
            Ok(()) => {}
            // Like Java, read certificates without the integrity check if no password is given.
            Err(jks::KeyStoreError::InvalidDigest) if self.password.is_none() && !with_key => {}
            Err(cause) => return Err(self.locked(cause)),
        }
        let mut content = Content::default();
        let mut aliases = store.aliases();
        aliases.sort();
        for alias in aliases {
            if let Ok(entry) = store.get_trusted_certificate_entry(&alias) {
                content.certificates.push(entry.certificate.content.into());
            } else if let Ok(chain) = store.get_private_key_entry_certificate_chain(&alias) {
                let chain: Vec<CertificateDer> = chain.into_iter().map(|link| link.content.into()).collect();
                content.certificates.extend(chain.first().cloned());
                if with_key && content.identity.is_none() {
                    let entry =
                        store.get_private_key_entry(&alias, &password).map_err(|cause| self.locked(cause))?;
                    content.identity = Some((chain, PrivatePkcs8KeyDer::from(entry.private_key).into()));
                }
            }
        }
        Ok(content)
    }

    fn pkcs12(&self, bytes: &[u8]) -> Result<Content, String> {
        let password = self.password.as_deref().unwrap_or_default();
        let read = |policy| {
            p12_keystore::KeyStore::from_pkcs12(bytes, password, policy).map_err(|cause| self.locked(cause))
        };
        let der =
            |certificate: &p12_keystore::Certificate| CertificateDer::from(certificate.as_der().to_vec());
        let mut store = read(Pkcs12ImportPolicy::Strict)?;
        if store.entries_len() == 0 {
            // OpenSSL does not flag certificates as trusted the way keytool does.
            store = read(Pkcs12ImportPolicy::Raw)?;
        }
        let mut content = Content::default();
        for (_, entry) in store.entries() {
            match entry {
                KeyStoreEntry::Certificate(certificate) => content.certificates.push(der(certificate)),
                KeyStoreEntry::PrivateKeyChain(chain) if !chain.certs().is_empty() => {
                    content.certificates.extend(chain.certs().first().map(der));
                    let key = PrivatePkcs8KeyDer::from(chain.key().as_der().to_vec());
                    content.identity.get_or_insert((chain.certs().iter().map(der).collect(), key.into()));
                }
                _ => {}
            }
        }
        Ok(content)
    }

    fn pem(&self, text: Vec<u8>) -> Result<Content, String> {
        let certificates: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&text).collect();
        // The parser's own message may quote a line of the key.
        let certificates = certificates.map_err(|_| "its PEM text is damaged")?;
        let key_text = match &self.key_file {
            Some(path) => to_utf8_lines(
                &std::fs::read(path).map_err(|cause| format!("keyFile {}: {cause}", path.display()))?,
            ),
            None => text,
        };
        let key = PrivateKeyDer::from_pem_slice(&key_text).ok().filter(|_| !certificates.is_empty());
        Ok(Content { identity: key.map(|key| (certificates.clone(), key)), certificates })
    }

    fn locked(&self, cause: impl std::fmt::Display) -> String {
        let state = if self.password.is_some() { "wrong" } else { "not set" };
        format!("{}-password is {state}, or the file is damaged ({cause})", self.key)
    }
}

/// A setting for a whole agent: a `-D` property, or else a variable.
pub(super) fn global(environment: &Environment, property: &str, variable: &str) -> Option<String> {
    let value = environment.properties.get(property).or_else(|| environment.variables.get(variable));
    value.filter(|value| !value.is_empty()).cloned()
}
