//! One name service: its names, and what all of a client's open files there share.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant, SystemTime};

use hdfs_native::file::FileReader;
use hdfs_native::{Client, ClientBuilder, HdfsError, Result};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{OnceCell, broadcast};
use tokio::task::JoinSet;

use super::errors::{describe, within};
use super::exclusions::Exclusions;
use super::kms::{KEY_PROVIDER, Kms};
use super::messages::{
    BoolReply, Delete, Encryption, GetFileInfo, GetListing, Listing, ListingReply, Mkdirs, Node, Permission,
    RecoverLease, Rename, RenewLease, ServerDefaults, ServerDefaultsReply, Status, StatusReply, TransferKey,
    TransferKeyReply,
};
use super::name_nodes::NameNodes;
use super::options::{Keytab, NO_XML, Setup};

/// Another client may take a file whose lease has not been renewed for a minute.
const LEASE_RENEWAL: Duration = Duration::from_secs(20);
/// A key for encrypted transfers is replaced this long before it expires.
const KEY_MARGIN: Duration = Duration::from_secs(60);

pub(super) struct Cluster {
    pub setup: Arc<Setup>,
    pub name_nodes: NameNodes,
    /// The holder of our lease.
    pub client: String,
    /// When a file last gave back the rest of its block.
    pub last_close: Mutex<Instant>,
    exclusions: Exclusions,
    /// Tells every open block of a DataNode that one of them has waited for in vain.
    silent: broadcast::Sender<Node>,
    lease: Mutex<Weak<Lease>>,
    server_defaults: OnceCell<ServerDefaults>,
    transfer_key: Mutex<Option<TransferKey>>,
    kms: OnceCell<Kms>,
    /// With the NameNode and KMS that it was made for.
    reader: Mutex<Option<(String, Client)>>,
}

/// The task that renews the lease. It ends when the last open file drops it.
pub(super) type Lease = JoinSet<()>;

impl Cluster {
    pub fn new(authority: &str, setup: Arc<Setup>) -> Result<Self> {
        Ok(Self {
            name_nodes: NameNodes::new(authority, setup.clone())?,
            client: format!("tailrace-{}", uuid::Uuid::new_v4()),
            last_close: Mutex::new(Instant::now()),
            exclusions: Exclusions::new(setup.defaults.exclusion_max),
            silent: broadcast::channel(16).0,
            lease: Mutex::default(),
            server_defaults: OnceCell::new(),
            transfer_key: Mutex::default(),
            kms: OnceCell::new(),
            reader: Mutex::default(),
            setup,
        })
    }

    pub async fn status(&self, path: String) -> Result<Option<Status>> {
        let reply: StatusReply = self.name_nodes.call("getFileInfo", &GetFileInfo { path }).await?;
        Ok(reply.status)
    }

    /// The entries of a folder that follow the name `after`, as many as the NameNode gives at once.
    pub async fn list(&self, path: String, after: Vec<u8>) -> Result<Listing> {
        let request = GetListing { path, after, wants_locations: false };
        let reply: ListingReply = self.name_nodes.call("getListing", &request).await?;
        reply.listing.ok_or(HdfsError::FileNotFound(request.path))
    }

    pub async fn make_dirs(&self, path: String) -> Result<()> {
        let [masked, unmasked] = self.permissions(0o777);
        self.name_nodes.call("mkdirs", &Mkdirs { path, masked, unmasked, makes_parents: true }).await
    }

    /// A mode with and without the umask. The NameNode takes the second under a default ACL.
    pub fn permissions(&self, mode: u32) -> [Permission; 2] {
        [mode & !self.setup.defaults.umask, mode].map(|mode| Permission { mode })
    }

    pub async fn rename(&self, from: String, to: String, overwrites: bool) -> Result<()> {
        self.name_nodes.call("rename2", &Rename { from, to, overwrites }).await
    }

    pub async fn delete(&self, path: String) -> Result<()> {
        self.name_nodes.call("delete", &Delete { path, is_recursive: false }).await
    }

    /// Has the NameNode close a file under its writer, and says whether that is done.
    pub async fn recover_lease(&self, path: String) -> Result<bool> {
        let request = RecoverLease { path, client: self.client.clone() };
        self.name_nodes.call("recoverLease", &request).await.map(|reply: BoolReply| reply.result)
    }

    /// Keeps our lease alive for as long as the result is held.
    pub fn lease(self: &Arc<Self>) -> Arc<Lease> {
        let mut current = self.lease.lock();
        if let Some(lease) = current.upgrade() {
            return lease;
        }
        let (cluster, mut lease) = (self.clone(), Lease::new());
        lease.spawn(async move {
            let request = RenewLease { client: cluster.client.clone() };
            loop {
                tokio::time::sleep(LEASE_RENEWAL).await;
                // If the lease is lost for this, the next write says so.
                _ = cluster.name_nodes.call::<()>("renewLease", &request).await;
            }
        });
        let lease = Arc::new(lease);
        *current = Arc::downgrade(&lease);
        lease
    }

    pub async fn server_defaults(&self) -> Result<&ServerDefaults> {
        let ask = || async {
            let reply: Result<ServerDefaultsReply> = self.name_nodes.call("getServerDefaults", &()).await;
            reply.map(|reply| reply.defaults)
        };
        self.server_defaults.get_or_try_init(ask).await
    }

    /// The key for connections to DataNodes, if the cluster has `dfs.encrypt.data.transfer` set.
    pub async fn transfer_key(&self) -> Result<Option<TransferKey>> {
        if !self.server_defaults().await?.encrypts_transfers {
            return Ok(None);
        }
        let is_fresh = |key: &TransferKey| {
            SystemTime::UNIX_EPOCH + Duration::from_millis(key.expiry_ms) > SystemTime::now() + KEY_MARGIN
        };
        let known = self.transfer_key.lock().clone().filter(is_fresh);
        if known.is_some() {
            return Ok(known);
        }
        let reply: TransferKeyReply = self.name_nodes.call("getDataEncryptionKey", &()).await?;
        self.transfer_key.lock().clone_from(&reply.key);
        Ok(reply.key)
    }

    /// The key of a file in an encryption zone.
    pub async fn file_key(&self, file: &Encryption) -> Result<Vec<u8>> {
        self.kms().await?.file_key(file, &self.setup).await
    }

    async fn kms(&self) -> Result<&Kms> {
        let provider = self.key_provider().await?;
        self.kms.get_or_try_init(|| async { Kms::new(provider, &self.setup) }).await
    }

    /// As in Hadoop, what the NameNode says wins over the client's XML.
    async fn key_provider(&self) -> Result<&str> {
        Ok(match self.server_defaults().await?.key_provider.as_str() {
            "" => self.setup.hadoop().get(KEY_PROVIDER).unwrap_or_default(),
            named => named,
        })
    }

    /// Keeps new blocks away from a DataNode whose failure took `delay` to show.
    pub fn exclude(&self, node: &Node, cause: &HdfsError, delay: Duration) {
        // The node may only have failed to know this key, as after the NameNode's restart.
        *self.transfer_key.lock() = None;
        if let Some(time) = self.exclusions.add(node, delay, Instant::now()) {
            let (address, why, seconds) = (node.id.address(false), describe(cause), time.as_secs());
            tracing::warn!("the DataNode {address} failed: {why}; it gets no new blocks for {seconds} s");
        }
        if delay >= self.setup.defaults.wait_for(0) {
            _ = self.silent.send(node.clone());
        }
    }

    /// Gives the position among `nodes` of the first that is found silent from now on. Otherwise the timeouts of a
    /// sink's files would follow one another, as it waits for some at a time.
    pub fn first_silent(&self, nodes: Vec<Node>) -> impl Future<Output = usize> + use<> {
        let mut silent = self.silent.subscribe();
        async move {
            loop {
                match silent.recv().await {
                    Ok(found) => {
                        if let Some(at) = nodes.iter().position(|node| node.id.uuid == found.id.uuid) {
                            return at;
                        }
                    }
                    // The block's own timeout still holds.
                    Err(broadcast::error::RecvError::Lagged(_)) => {}
                    Err(broadcast::error::RecvError::Closed) => return std::future::pending().await,
                }
            }
        }
    }

    pub fn excluded(&self) -> Vec<Node> {
        self.exclusions.at(Instant::now())
    }

    pub async fn read(&self, path: String) -> Result<FileReader> {
        // This call fails over if need be, so that the reader can go straight to the active NameNode.
        let status = self.status(path.clone()).await?.ok_or_else(|| HdfsError::FileNotFound(path.clone()))?;
        let client = match status.encryption {
            Some(_) => {
                // The library asks the KMS by itself, so the way there is checked first.
                self.kms().await?;
                self.reader(Some(self.key_provider().await?))?
            }
            None => self.reader(None)?,
        };
        within(self.setup.options.call_timeout.unwrap_or(Duration::MAX), client.read(&path)).await
    }

    /// The library's client, for the active NameNode alone.
    fn reader(&self, key_provider: Option<&str>) -> Result<Client> {
        let (active, options) = (self.name_nodes.active(), &self.setup.options);
        let purpose = format!("{active} {key_provider:?}");
        let mut kept = self.reader.lock();
        if let Some((_, client)) = kept.as_ref().filter(|(served, _)| *served == purpose) {
            return Ok(client.clone());
        }
        let mut properties = options.hadoop.properties.clone();
        // Without the proxy provider it asks no observer, whose first answer could be stale.
        properties.retain(|name, _| !name.starts_with("dfs.client.failover.") && name != KEY_PROVIDER);
        properties.extend(key_provider.map(|provider| (KEY_PROVIDER.to_owned(), provider.to_owned())));
        properties.insert("dfs.client.failover.max.attempts".to_owned(), "0".to_owned());
        if let Some(limit) = options.call_timeout {
            // A read must have time to pass a silent DataNode or two.
            let wait = self.setup.defaults.socket_timeout.unwrap_or(limit).min(limit / 3);
            properties.insert("dfs.client.socket-timeout".to_owned(), wait.as_millis().to_string());
        }
        // A delegation token goes by the name of the name service, so that stays in the URL.
        if let Some(name) = &self.name_nodes.service {
            properties.insert(format!("dfs.ha.namenodes.{name}"), "active".to_owned());
            properties.insert(format!("dfs.namenode.rpc-address.{name}.active"), active.to_owned());
        }
        let mut builder = ClientBuilder::new()
            .with_url(format!("hdfs://{}", self.name_nodes.service.as_deref().unwrap_or(active)))
            .with_config_dir(NO_XML)
            .with_config(properties)
            .with_io_runtime(Handle::current());
        if let Some(Keytab { principal, path }) = &options.keytab {
            builder = builder.with_kerberos_principal(principal).with_kerberos_keytab(path.to_string_lossy());
        }
        if let Some(user) = &options.user {
            builder = builder.with_user(user);
        }
        Ok(kept.insert((purpose, builder.build()?)).1.clone())
    }
}
