//! Headers that say who sent an event.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tailrace_core::settings::Settings;
use tailrace_java::{confirmed_name, java_address};
use tokio::sync::Semaphore;

/// How long events wait for a name before they get the address in its place, as in Java.
const LOOKUP_TIME: Duration = Duration::from_secs(2);
const NAME_LIFE: Duration = Duration::from_secs(300);
const NAMES_MAX: usize = 1 << 16;

/// A lookup cannot be cancelled, so a dead name server must not get a thread for each client.
static LOOKUPS: Semaphore = Semaphore::const_new(16);

/// `clientIPHeader` and `clientHostnameHeader`.
#[derive(Clone)]
pub(crate) struct PeerHeaders {
    address: Option<String>,
    name: Option<String>,
    names: Arc<Mutex<HashMap<IpAddr, (String, Instant)>>>,
}

impl PeerHeaders {
    pub(crate) fn configure(settings: &mut Settings) -> Self {
        let address = settings.key("clientIPHeader", "A header for the sender's address.").optional();
        let help = "A header for the sender's name, from a reverse lookup.";
        Self { address, name: settings.key("clientHostnameHeader", help).optional(), names: Arc::default() }
    }

    pub(crate) async fn of(&self, peer: IpAddr) -> Vec<(String, String)> {
        let mut headers = Vec::from_iter(self.address.clone().map(|header| (header, java_address(peer))));
        if let Some(header) = &self.name {
            headers.push((header.clone(), self.name_of(peer).await));
        }
        headers
    }

    async fn name_of(&self, peer: IpAddr) -> String {
        if let Some((name, _)) = self.names.lock().get(&peer).filter(|(_, at)| at.elapsed() < NAME_LIFE) {
            return name.clone();
        }
        let lookup = async {
            let seat = LOOKUPS.acquire().await;
            let found = tokio::task::spawn_blocking(move || (confirmed_name(peer), seat).0);
            found.await.ok().flatten()
        };
        let found = tokio::time::timeout(LOOKUP_TIME, lookup).await.ok().flatten();
        let name = found.unwrap_or_else(|| java_address(peer));
        let mut names = self.names.lock();
        if names.len() >= NAMES_MAX {
            names.clear();
        }
        names.insert(peer, (name.clone(), Instant::now()));
        name
    }
}
