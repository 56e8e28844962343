//! One block that several DataNodes each hold whole.

use hdfs_native::Result;

use super::open_file::OpenFile;
use super::pipeline::{Pipeline, WINDOW};
use super::placement::{Fault, Operation, Placement, Target};
use crate::hdfs::cluster::Cluster;
use crate::hdfs::errors::is_out_of_room;
use crate::hdfs::messages::{Block, Node, TransferBlock, TransferKey};

/// So many nodes may fail to take a new block, or a copy of one, before the write fails.
const ATTEMPTS: usize = 4;
/// Hadoop's client allows a copy five more seconds for each so many bytes.
const COPY_STEP_BYTES: u64 = 200 << 16;

pub(super) struct Replicated {
    placement: Placement,
    pipeline: Pipeline,
    /// The nodes that may hold a stale copy, and so can never take this block again.
    failed: Vec<Node>,
}

impl Replicated {
    /// Gets the next block. If a node does not take it, gives it back and asks for one without that node.
    pub async fn begin(file: &OpenFile, previous: Option<&Block>) -> Result<Self> {
        // Rather than leave a block with one copy, try nodes that failed a while ago.
        let enough = file.status.replication.min(2) as usize;
        let (mut failed, mut last_error) = (Vec::new(), None);
        loop {
            let mut placement = match file.add_block(previous, &failed, enough).await {
                Ok(located) => Placement::new(located),
                Err(error) => return Err(last_error.filter(|_| is_out_of_room(&error)).unwrap_or(error)),
            };
            let key = file.cluster.transfer_key().await?;
            let (node, error) =
                match Pipeline::open(&file.cluster, key.as_ref(), &placement, file.chunk_bytes).await {
                    Ok(pipeline) => return Ok(Self { placement, pipeline, failed: Vec::new() }),
                    Err(fault) => placement.remove(fault, &file.cluster),
                };
            file.abandon(placement.block).await?;
            failed.push(node);
            if failed.len() == ATTEMPTS {
                return Err(error);
            }
            last_error = Some(error);
        }
    }

    pub async fn write(&mut self, file: &OpenFile, bytes: &[u8]) -> Result<()> {
        self.pipeline.write(bytes);
        self.wait(file, WINDOW).await
    }

    /// Returns the block once all of it is on every node's disk.
    pub async fn sync(&mut self, file: &OpenFile) -> Result<Block> {
        self.pipeline.sync();
        self.wait(file, 0).await?;
        Ok(self.block())
    }

    pub async fn end(mut self: Box<Self>, file: &OpenFile) -> Result<Block> {
        self.sync(file).await?;
        self.pipeline.end();
        self.wait(file, 0).await?;
        Ok(self.block())
    }

    fn block(&self) -> Block {
        Block { len: self.pipeline.acked_len(), ..self.placement.block.clone() }
    }

    async fn wait(&mut self, file: &OpenFile, unacked: usize) -> Result<()> {
        while let Err(fault) = self.pipeline.wait(unacked).await {
            self.recover(file, fault).await?;
        }
        Ok(())
    }

    /// Carries the block on without the node at fault, and without any other that fails meanwhile.
    async fn recover(&mut self, file: &OpenFile, mut fault: Fault) -> Result<()> {
        let (cluster, old) = (&file.cluster, self.block());
        self.placement.block = old.clone();
        loop {
            let (node, error) = self.placement.remove(fault, cluster);
            if self.placement.targets.is_empty() || self.failed.contains(&node) {
                return Err(error);
            }
            self.failed.push(node);
            // The NameNode itself makes the missing copies of a finished block.
            if file.status.replication >= cluster.setup.defaults.replaces_from && !self.pipeline.is_ending() {
                self.add_target(file).await?;
                // The NameNode copies no open block. After this error the file is closed, and then it does.
                if self.placement.targets.len() == 1 {
                    return Err(error);
                }
            }
            let renewed = file.next_generation(&old).await?;
            let (key, generation) = (cluster.transfer_key().await?, renewed.block.generation);
            self.placement.token = renewed.token;
            match self.pipeline.resume(cluster, key.as_ref(), &self.placement, generation).await {
                Ok(()) => {
                    self.placement.block.generation = generation;
                    return file.note_recovery(old, &self.placement).await;
                }
                Err(next) => fault = next,
            }
        }
    }

    /// Has a remaining node copy the block to a new one, if there is one to spare.
    async fn add_target(&mut self, file: &OpenFile) -> Result<()> {
        let mut attempts = 0;
        while let Some(new) = self.find_spare(file).await? {
            let key = file.cluster.transfer_key().await?;
            let Err(fault) = self.copy_to(&new, &file.cluster, key.as_ref()).await else {
                self.placement.targets.extend(new.targets);
                break;
            };
            let (node, error) = new.clone().remove(Fault { target: 0, ..fault }, &file.cluster);
            self.failed.push(node);
            attempts += 1;
            if attempts == ATTEMPTS {
                return Err(error);
            }
        }
        Ok(())
    }

    /// A placement on one further node. Rather than leave the block with one copy, it may be a node that failed for
    /// another block a while ago.
    async fn find_spare(&self, file: &OpenFile) -> Result<Option<Placement>> {
        let avoided = [&self.failed[..], &file.cluster.excluded()].concat();
        match file.spare_target(&self.placement, avoided).await? {
            None if self.placement.targets.len() == 1 => {
                file.spare_target(&self.placement, self.failed.clone()).await
            }
            spare => Ok(spare),
        }
    }

    /// Each holder gets a turn as the source, since a failure does not say which end was at fault.
    async fn copy_to(
        &self,
        new: &Placement,
        cluster: &Cluster,
        key: Option<&TransferKey>,
    ) -> std::result::Result<(), Fault> {
        let steps = (self.placement.block.len / COPY_STEP_BYTES) as usize;
        let limit = cluster.setup.defaults.wait_for(2 + steps);
        let Target { node, storage_type, storage_id } = new.targets[0].clone();
        let request = TransferBlock { header: new.header(cluster), node, storage_type, storage_id };
        let mut outcome = Ok(());
        for holder in &self.placement.targets {
            let source = Placement { targets: vec![holder.clone()], ..new.clone() };
            outcome = source.ask(cluster, key, (Operation::TransferBlock, &request), limit).await.map(drop);
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }
}
