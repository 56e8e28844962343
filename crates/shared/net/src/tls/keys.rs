//! The TLS keys that servers and clients have in common.

use std::path::PathBuf;
use std::sync::Arc;

use rustls::SupportedProtocolVersion;
use rustls::crypto::CryptoProvider;
use tailrace_core::settings::{Key, Settings, Severity};

use super::store::{Store, global};

/// Reads keys under a component's own aliases, and falls back as Flume does: to a `-D` property, then
/// to a variable.
pub(super) struct Keys<'a> {
    pub settings: &'a mut Settings,
    pub aliases: &'a [(&'a str, &'a str)],
}

/// The protocol versions and ciphers that the lists leave.
#[derive(Clone)]
pub(super) struct Suites {
    pub provider: Arc<CryptoProvider>,
    pub versions: Vec<&'static SupportedProtocolVersion>,
}

impl Keys<'_> {
    pub fn key(&mut self, name: &str, help: &str) -> Key<'_> {
        let aliases = self.aliases.iter().filter(|(main, _)| *main == name);
        aliases.fold(self.settings.key(name, help), |key, (_, alias)| key.alias(alias))
    }

    pub fn keystore(&mut self, help: &str) -> Option<Store> {
        let store = self.store("keystore", help);
        let key_file = self.key("keyFile", "The private key, if a PEM keystore does not hold it.").optional();
        store.map(|store| Store { key_file, ..store })
    }

    /// Declares and reads the path, password and type of `keystore` or `truststore`.
    pub fn store(&mut self, key: &'static str, help: &str) -> Option<Store> {
        let path: Option<PathBuf> = self.key(key, help).optional();
        let password = self.key(&format!("{key}-password"), "Its password.").secret().optional();
        self.key(&format!("{key}-type"), "Its format. The file's content decides, whichever is named.")
            .choice([("JKS", ()), ("PKCS12", ()), ("PEM", ())]);
        Store::stated_or_global(key, path, password, &self.settings.environment)
    }

    /// Declares the four lists. They are checked only if TLS `is_on`.
    pub fn suites(&mut self, is_on: bool) -> Suites {
        let protocols = self.filter("protocols", "protocols", "TLS versions", is_on);
        let ciphers =
            self.filter("cipher-suites", "cipherSuites", "Cipher suites, by their Java names,", is_on);
        let mut versions = vec![("TLSv1.3", &rustls::version::TLS13), ("TLSv1.2", &rustls::version::TLS12)];
        versions.retain(|(name, _)| protocols(name));
        let versions: Vec<_> = versions.into_iter().map(|(_, version)| version).collect();
        let mut provider = super::crypto_provider();
        provider.cipher_suites.retain(|suite| {
            let name = suite.suite().as_str().unwrap_or_default().replace("TLS13_", "TLS_");
            versions.contains(&suite.version()) && ciphers(&name)
        });
        if is_on && versions.is_empty() {
            self.settings
                .error("include-protocols", "the protocol lists leave no TLS version")
                .help("allow TLSv1.2 or TLSv1.3; older versions are not supported");
        } else if is_on && provider.cipher_suites.is_empty() {
            self.settings
                .error("include-cipher-suites", "the cipher lists leave no supported suite")
                .help("allow a TLS 1.3 suite, or an ECDHE suite with AES-GCM or ChaCha20");
        }
        let has_suite = |version: &&SupportedProtocolVersion| {
            provider.cipher_suites.iter().any(|suite| suite.version() == *version)
        };
        Suites { versions: versions.into_iter().filter(has_suite).collect(), provider: Arc::new(provider) }
    }

    fn filter(
        &mut self,
        key: &str,
        property: &str,
        what: &str,
        is_on: bool,
    ) -> impl Fn(&str) -> bool + use<> {
        let [include, exclude] =
            [("include", "to allow; all if unset"), ("exclude", "to forbid")].map(|(verb, role)| {
                let key = format!("{verb}-{key}");
                let variable = format!("FLUME_SSL_{verb}_{property}").to_uppercase();
                let property = format!("flume.ssl.{verb}.{property}");
                let own: Option<String> = self.key(&key, &format!("{what} {role}.")).optional();
                let list = own.or_else(|| global(&self.settings.environment, &property, &variable));
                let list = list.unwrap_or_default();
                if is_on && list.contains(['*', '^', '$', '(', '[']) {
                    self.settings.error(&key, format!("{key} holds a pattern")).help("list the full names");
                }
                list.replace(',', " ").split_whitespace().map(str::to_owned).collect::<Vec<_>>()
            });
        move |name| {
            let lists = |list: &[String]| list.iter().any(|listed| listed.eq_ignore_ascii_case(name));
            (include.is_empty() || lists(&include)) && !lists(&exclude)
        }
    }

    /// Reports a store that cannot be used. One that is not on this host may be on the agent's.
    pub fn try_out<T>(&mut self, store: &Store, read: impl Fn(&Store) -> Result<T, String>) {
        if let Err(message) = read(store) {
            let mut files = [&store.path].into_iter().chain(&store.key_file);
            let is_here = files.all(|path| std::fs::File::open(path).is_ok());
            self.settings.report(
                if is_here { Severity::Error } else { Severity::Warning },
                store.key,
                message,
            );
        }
    }

    /// Warns about stores that suggest TLS where there is none.
    pub fn warn_unused(&mut self, why: &str, keys: &[&str]) {
        for key in keys {
            if self.settings.has(key) {
                self.settings.warn(key, format!("{key} is not used, because {why}"));
            }
        }
    }
}
