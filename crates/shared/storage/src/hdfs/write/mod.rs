//! Writing a file as Hadoop's client does, past DataNodes that fail.
//!
//! ```text
//! Writer                 encrypts, and cuts the file into blocks
//! Replicated, Striped    one block: which nodes hold it, and what follows when one fails
//! Pipeline               packets and their acknowledgements, through one chain of nodes
//! Link                   one connection, with its encryption
//! OpenFile               the NameNode's side of all this
//! ```
//!
//! Unlike Hadoop's client it has the DataNodes sync every block that it ends. So a sync of the last block makes
//! the whole file durable, and so does a close.

mod cipher;
mod link;
mod open_file;
mod parity;
mod pipeline;
mod placement;
mod replicated;
mod striped;

use std::sync::Arc;

use cipher::Cipher;
use hdfs_native::{HdfsError, Result};
use open_file::OpenFile;
pub(super) use open_file::Redundancy;
use parity::Coder;
use replicated::Replicated;
use striped::Striped;

use super::cluster::Cluster;
use super::messages::{AES_CTR, Block};
use crate::Synced;

/// The most bytes that are taken on before waiting for the DataNodes to keep up.
const STEP_BYTES: usize = 1 << 20;

pub(super) struct Writer {
    file: OpenFile,
    /// Set in an encryption zone.
    cipher: Option<Cipher>,
    /// Set if the file is erasure-coded.
    coder: Option<Arc<Coder>>,
    /// The last block that was ended.
    ended: Option<Block>,
    /// The block being written, and how many more bytes it takes.
    current: Option<(Current, u64)>,
}

enum Current {
    Replicated(Box<Replicated>),
    Striped(Striped),
}

impl Writer {
    /// Makes a file, and fails if the name exists.
    pub async fn create(cluster: &Arc<Cluster>, path: String, redundancy: Redundancy) -> Result<Self> {
        let file = OpenFile::create(cluster, path, redundancy).await?;
        let coder = file.status.erasure_coding.as_ref().map(Coder::new).transpose()?.map(Arc::new);
        let cipher = match &file.status.encryption {
            Some(zone) if zone.suite == AES_CTR => {
                Some(Cipher::new(&cluster.file_key(zone).await?, &zone.iv)?)
            }
            Some(_) => return Err(HdfsError::UnsupportedFeature("a zone whose cipher is not AES".into())),
            None => None,
        };
        Ok(Self { file, cipher, coder, ended: None, current: None })
    }

    pub async fn write(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let (current, room) = match &mut self.current {
                Some(begun) => begun,
                None => {
                    let begun = self.begin_block().await?;
                    self.current.insert(begun)
                }
            };
            let (mut step, rest) = bytes.split_at(bytes.len().min(STEP_BYTES).min(*room as usize));
            let encrypted = self.cipher.as_mut().map(|cipher| cipher.applied(step));
            step = encrypted.as_deref().unwrap_or(step);
            match current {
                Current::Replicated(block) => block.write(&self.file, step).await?,
                Current::Striped(group) => group.write(&self.file, step).await?,
            }
            *room -= step.len() as u64;
            if *room == 0 {
                self.end_block().await?;
            }
            bytes = rest;
        }
        Ok(())
    }

    /// Makes what was written durable, and tells the NameNode its length.
    pub async fn sync(&mut self) -> Result<Synced> {
        if self.coder.is_some() {
            return Ok(Synced::OnlyByClosing);
        }
        let last = match &mut self.current {
            Some((Current::Replicated(block), _)) => Some(block.sync(&self.file).await?),
            _ => self.ended.clone(),
        };
        if let Some(last) = last {
            self.file.note_len(&last).await?;
        }
        Ok(Synced::Done)
    }

    pub async fn close(&mut self) -> Result<()> {
        self.end_block().await?;
        self.file.complete(self.ended.take()).await
    }

    async fn begin_block(&self) -> Result<(Current, u64)> {
        let (file, previous) = (&self.file, self.ended.as_ref());
        let (current, room) = match &self.coder {
            Some(coder) => {
                let group = Striped::begin(file, previous, coder.clone()).await?;
                (Current::Striped(group), coder.group_bytes(file.status.block_bytes))
            }
            None => {
                let block = Replicated::begin(file, previous).await?;
                (Current::Replicated(Box::new(block)), file.status.block_bytes)
            }
        };
        if room == 0 {
            return Err(HdfsError::OperationFailed(
                "its blocks can hold nothing; raise dfs.blocksize".into(),
            ));
        }
        Ok((current, room))
    }

    async fn end_block(&mut self) -> Result<()> {
        match self.current.take() {
            Some((Current::Replicated(block), _)) => self.ended = Some(block.end(&self.file).await?),
            Some((Current::Striped(group), _)) => self.ended = Some(group.end(&self.file).await?),
            None => {}
        }
        Ok(())
    }
}
