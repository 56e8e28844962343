//! What a writer asks of the NameNode about its file.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hdfs_native::{HdfsError, Result};

use super::placement::Placement;
use crate::hdfs::cluster::{Cluster, Lease};
use crate::hdfs::errors::is_out_of_room;
use crate::hdfs::messages::{
    AbandonBlock, AddBlock, Block, BlockReply, BoolReply, Complete, Create, Fsync, GetAdditionalDatanode,
    LocatedBlock, Node, Status, StatusReply, UpdateBlockForPipeline, UpdatePipeline,
};

const CREATE: u32 = 1;
const OVERWRITE: u32 = 2;
const SHOULD_REPLICATE: u32 = 0x80;
/// Tells the NameNode that this client can write to an encryption zone.
const CRYPTO_VERSION: i32 = 2;
/// How long a file waits for room while no other closes. Freed room shows with a DataNode's next heartbeat,
/// which by default comes every 3 s.
const ROOM_WAIT: Duration = Duration::from_secs(10);
const ROOM_PAUSE: Duration = Duration::from_millis(500);
/// The pause between attempts to close a file. It doubles between these two.
const CLOSE_PAUSE_MIN: Duration = Duration::from_millis(5);
const CLOSE_PAUSE_MAX: Duration = Duration::from_millis(500);

/// How a new file is to outlive a DataNode.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Redundancy {
    /// By replicas or by an erasure code, as its folder says.
    OfFolder,
    Replicas,
}

pub(super) struct OpenFile {
    pub cluster: Arc<Cluster>,
    pub status: Status,
    /// How many bytes share a checksum.
    pub chunk_bytes: usize,
    /// The NameNode goes by the file's id, so this may be out of date.
    path: String,
    _lease: Arc<Lease>,
}

impl OpenFile {
    pub async fn create(cluster: &Arc<Cluster>, path: String, redundancy: Redundancy) -> Result<Self> {
        let (ours, theirs) = (&cluster.setup.defaults, cluster.server_defaults().await?);
        let [masked, unmasked] = cluster.permissions(0o666);
        let mut request = Create {
            path,
            masked,
            unmasked,
            client: cluster.client.clone(),
            flags: if redundancy == Redundancy::Replicas { CREATE | SHOULD_REPLICATE } else { CREATE },
            makes_parents: true,
            replication: ours.replication.unwrap_or(theirs.replication),
            block_bytes: ours.block_bytes.unwrap_or(theirs.block_bytes),
            crypto_version: CRYPTO_VERSION,
        };
        let mut was_resent = false;
        let reply: StatusReply =
            match cluster.name_nodes.call_noting("create", &request, &mut was_resent).await {
                // The first attempt made the file, and its answer was lost. Only the text says who holds the lease.
                Err(HdfsError::RPCError(_, why))
                    if was_resent
                        && why
                            .contains(&format!("{} is already the current lease holder", request.client)) =>
                {
                    request.flags |= OVERWRITE;
                    cluster.name_nodes.call("create", &request).await?
                }
                reply => reply?,
            };
        Ok(Self {
            cluster: cluster.clone(),
            status: reply.status.ok_or_else(|| HdfsError::FileNotFound(request.path.clone()))?,
            chunk_bytes: theirs.chunk_bytes.max(1) as usize,
            path: request.path,
            _lease: cluster.lease(),
        })
    }

    /// Gets the block that follows `previous`, on none of the nodes that have `failed` to take it.
    ///
    /// It also avoids the nodes that failed for other blocks, unless that would leave fewer than `enough`.
    pub async fn add_block(
        &self,
        previous: Option<&Block>,
        failed: &[Node],
        enough: usize,
    ) -> Result<LocatedBlock> {
        let mut avoided = self.cluster.excluded();
        avoided.retain(|node| !failed.contains(node));
        let start = Instant::now();
        loop {
            let request = AddBlock {
                path: self.path.clone(),
                client: self.cluster.client.clone(),
                previous: previous.cloned(),
                excluded: [failed, &avoided].concat(),
                file_id: self.status.file_id,
            };
            match self.cluster.name_nodes.call("addBlock", &request).await {
                Ok(BlockReply { located }) if located.nodes.len() >= enough || avoided.is_empty() => {
                    return Ok(located);
                }
                Ok(BlockReply { located }) => self.abandon(located.block).await?,
                Err(error) if !is_out_of_room(&error) => return Err(error),
                Err(_) if !avoided.is_empty() => {}
                // The NameNode sets aside a whole block for each open file, however small. So a cluster with room
                // for the data may have none for all the files of a checkpoint at once, and they must take turns.
                Err(error) => {
                    let last_close = *self.cluster.last_close.lock();
                    if !failed.is_empty() || last_close.max(start).elapsed() >= ROOM_WAIT {
                        return Err(error);
                    }
                    tokio::time::sleep(ROOM_PAUSE).await;
                }
            }
            avoided.clear();
        }
    }

    /// Gives back a block to which nothing was written.
    pub async fn abandon(&self, block: Block) -> Result<()> {
        let (path, client, file_id) = self.names();
        self.cluster.name_nodes.call("abandonBlock", &AbandonBlock { block, path, client, file_id }).await
    }

    /// The same block on one other node, if there is one to spare.
    pub async fn spare_target(
        &self,
        placement: &Placement,
        excluded: Vec<Node>,
    ) -> Result<Option<Placement>> {
        let (path, client, file_id) = self.names();
        let request = GetAdditionalDatanode {
            block: placement.block.clone(),
            nodes: placement.targets.iter().map(|target| target.node.clone()).collect(),
            storage_ids: placement.targets.iter().map(|target| target.storage_id.clone()).collect(),
            excluded,
            count: 1,
            path,
            client,
            file_id,
        };
        let reply: BlockReply = self.cluster.name_nodes.call("getAdditionalDatanode", &request).await?;
        let mut spare = Placement { block: request.block, ..Placement::new(reply.located) };
        spare.targets.retain(|target| request.nodes.iter().all(|held| held.id.uuid != target.node.id.uuid));
        spare.targets.truncate(1);
        Ok((!spare.targets.is_empty()).then_some(spare))
    }

    /// A new generation for a block, and a new token. This fails if another client has taken the lease.
    pub async fn next_generation(&self, block: &Block) -> Result<LocatedBlock> {
        let request = UpdateBlockForPipeline { block: block.clone(), client: self.cluster.client.clone() };
        let reply: BlockReply = self.cluster.name_nodes.call("updateBlockForPipeline", &request).await?;
        Ok(reply.located)
    }

    /// Says where the block that was `old` is now, and of which generation.
    pub async fn note_recovery(&self, old: Block, new: &Placement) -> Result<()> {
        let request = UpdatePipeline {
            client: self.cluster.client.clone(),
            old,
            new: new.block.clone(),
            nodes: new.targets.iter().map(|target| target.node.id.clone()).collect(),
            storage_ids: new.targets.iter().map(|target| target.storage_id.clone()).collect(),
        };
        self.cluster.name_nodes.call("updatePipeline", &request).await
    }

    /// Has the NameNode record the file's blocks durably, with the length of the `last`.
    pub async fn note_len(&self, last: &Block) -> Result<()> {
        let (path, client, file_id) = self.names();
        self.cluster
            .name_nodes
            .call("fsync", &Fsync { path, client, file_id, last_block_len: last.len as i64 })
            .await
    }

    /// Closes the file, which the NameNode does once a DataNode has reported the `last` block.
    pub async fn complete(&self, last: Option<Block>) -> Result<()> {
        let ((path, client, file_id), name_nodes) = (self.names(), &self.cluster.name_nodes);
        let request = Complete { path, client, last, file_id };
        let (start, mut pause) = (Instant::now(), CLOSE_PAUSE_MIN);
        while !name_nodes.call::<BoolReply>("complete", &request).await?.result {
            if start.elapsed() >= name_nodes.patience() {
                return Err(HdfsError::DataTransferError("no DataNode has reported its last block".into()));
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(CLOSE_PAUSE_MAX);
        }
        *self.cluster.last_close.lock() = Instant::now();
        Ok(())
    }

    /// What most requests name: the file's path, the lease's holder and the file's id.
    fn names(&self) -> (String, String, u64) {
        (self.path.clone(), self.cluster.client.clone(), self.status.file_id)
    }
}
