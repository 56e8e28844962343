//! What every Kafka client here shares: its settings, and saying why Kafka does not answer.

mod fit;
mod jaas;
mod native;
mod oauth;
mod security;
#[cfg(test)]
mod tests;
mod translate;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::{Arc, mpsc};
use std::time::Duration;

pub use native::{
    Brokers, Topic, denies_writing, epoch_in, epoch_of_record, hurry, last_header, partition_of_key,
    set_epoch,
};
use parking_lot::Mutex;
use rdkafka::client::Client;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{ClientConfig, ClientContext};
use security::Stores;
use tailrace_core::settings::Settings;
use tailrace_core::{Error, ErrorKind, Result, printable};
use tailrace_net::Address;
pub use translate::Role;

/// How long a broker may take over a simple question before it counts as unreachable.
pub const ANSWER: Duration = Duration::from_secs(5);

/// How to reach a cluster in one role.
#[derive(Clone)]
pub struct Cluster {
    pub servers: String,
    /// Under librdkafka's names.
    pub properties: BTreeMap<String, String>,
    /// The properties that suit a client of any role.
    access: BTreeMap<String, String>,
    stores: Stores,
    tokens: Option<Arc<oauth::Tokens>>,
}

/// Reads the broker list, which is required unless `otherwise` names a key that is set.
pub fn servers(settings: &mut Settings, aliases: &[&str], otherwise: Option<&str>) -> String {
    let is_needed = otherwise.is_none_or(|key| !settings.has(key));
    let key = settings.key("kafka.bootstrap.servers", "Comma-separated brokers, as `host:port`.");
    let key = if is_needed { key.needed() } else { key };
    let list = |text: &str| {
        let servers: Vec<_> = text.split(',').map(str::trim).filter(|server| !server.is_empty()).collect();
        if servers.is_empty() || servers.iter().any(|server| Address::parse(server, None).is_err()) {
            return Err("each broker must be host:port, with commas between them".to_owned());
        }
        Ok(servers.join(","))
    };
    aliases.iter().fold(key, |key, alias| key.alias(alias)).parsed("list", list).unwrap_or_default()
}

impl Cluster {
    /// Translates the keys under the role's prefix that have not been read yet.
    pub fn configure(settings: &mut Settings, servers: &str, role: Role) -> Self {
        let (mut access, stores, tokens) = security::configure(settings, role.prefix());
        let mut properties = translate::configure(settings, role, &mut access);
        fit::together(&mut access);
        fit::together(&mut properties);
        Self { servers: servers.to_owned(), properties, access, stores, tokens: tokens.map(Arc::new) }
    }

    /// The settings of a client in the configured role.
    pub fn config(&self) -> Result<ClientConfig> {
        let mut config = self.bare_config()?;
        config.extend(self.properties.clone());
        Ok(config)
    }

    /// The settings of a client that only asks questions. Stores are read now, so that a renewed
    /// certificate needs no restart.
    pub fn bare_config(&self) -> Result<ClientConfig> {
        let mut config: ClientConfig = self.access.clone().into_iter().collect();
        config.set("bootstrap.servers", &self.servers).set_log_level(RDKafkaLogLevel::Warning);
        config.extend(self.stores.properties().map_err(|why| ErrorKind::Certificate.retry(why))?);
        Ok(config)
    }

    /// Starts a client of any kind, and keeps it supplied with tokens if it logs in with those.
    pub fn start<T, C>(&self, config: &ClientConfig, inner: fn(&T) -> &Client<C>) -> Result<Arc<T>>
    where
        T: FromClientConfigAndContext<C> + Send + Sync + 'static,
        C: ClientContext + Default + 'static,
    {
        let client = config.create_with_context(C::default());
        let client = Arc::new(client.map_err(|cause| self.error("start a client", cause))?);
        if let Some(tokens) = &self.tokens {
            tokens.supply(&client, inner)?;
        }
        Ok(client)
    }

    pub fn consumer<C>(&self, config: &ClientConfig) -> Result<Arc<BaseConsumer<C>>>
    where
        C: ConsumerContext + Default + 'static,
    {
        self.start(config, |consumer: &BaseConsumer<C>| consumer.client())
    }

    pub fn protocol(&self) -> &str {
        self.access.get("security.protocol").map_or("", String::as_str)
    }

    /// An error that says what could not be done at this cluster.
    pub fn error(&self, doing: impl Display, cause: impl Display) -> Error {
        ErrorKind::Server.retry(format!("Kafka at {}: cannot {doing}: {cause}", self.servers))
    }

    /// The one message for a cluster that does not answer. It stays the same while the cause does,
    /// so that the runtime does not log it again.
    pub fn unreachable<T>(&self, witness: &Witness<T>) -> Error {
        let last = witness.cause.lock().clone();
        let (kind, cause) = last.unwrap_or((ErrorKind::Server, "no broker answers".to_owned()));
        kind.retry(format!("cannot reach Kafka at {}: {cause}", self.servers))
    }
}

/// Keeps the reason why a client's last connection failed, which its calls report only as a timeout.
#[derive(Default)]
pub struct Witness<T = ()> {
    cause: Mutex<Option<(ErrorKind, String)>>,
    /// What the client's other callbacks note.
    pub notes: T,
}

impl<T: Send + Sync> ClientContext for Witness<T> {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!("librdkafka {facility}: {}", printable(message));
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let kind = match error.rdkafka_error_code() {
            Some(RDKafkaErrorCode::AllBrokersDown) => return,
            Some(RDKafkaErrorCode::SSL) => ErrorKind::Certificate,
            Some(RDKafkaErrorCode::Authentication) => ErrorKind::PermissionDenied,
            _ => ErrorKind::Server,
        };
        // Without the name of the connection before it, and the timings after it.
        let reason = reason.split_once("/bootstrap: ").map_or(reason, |(_, rest)| rest);
        *self.cause.lock() = reason.split(" (after ").next().map(|reason| (kind, printable(reason)));
    }
}

impl ConsumerContext for Witness {}

/// Closes a client, waiting at most `wait`. Leaving a group takes minutes if its broker is gone.
pub fn dismiss(client: impl Send + 'static, wait: Duration) {
    let (closed, closing) = mpsc::channel::<()>();
    if std::thread::Builder::new().name("kafka close".into()).spawn(move || drop((client, closed))).is_ok() {
        _ = closing.recv_timeout(wait);
    }
}
