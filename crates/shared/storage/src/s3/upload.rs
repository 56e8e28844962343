//! Writing one object: in a single request if it is small, and otherwise in parts.

use object_store::multipart::{MultipartStore, PartId};
use object_store::path::Path;
use object_store::{MultipartId, ObjectStoreExt};
use tailrace_core::{ErrorKind, Result};
use tokio::task::JoinHandle;

use super::client::Bucket;
use crate::Upload;

const PART_BYTES: usize = 8 << 20;
/// An object has at most 10,000 parts, so their size doubles after each run of this many.
const PARTS_PER_SIZE: usize = 1000;

pub(super) struct S3Upload {
    bucket: Bucket,
    key: Path,
    buffer: Vec<u8>,
    len: u64,
    /// Set from the first part until the object is complete.
    id: Option<MultipartId>,
    sent: Vec<PartId>,
    sending: Vec<JoinHandle<object_store::Result<PartId>>>,
}

impl S3Upload {
    pub fn new(bucket: Bucket, key: Path) -> Self {
        Self { bucket, key, buffer: Vec::new(), len: 0, id: None, sent: Vec::new(), sending: Vec::new() }
    }

    fn parts(&self) -> usize {
        self.sent.len() + self.sending.len()
    }

    /// Starts to send the buffer, as soon as the client has room for another part.
    fn send(&mut self) -> Result<()> {
        let Bucket { store, runtime, in_flight, .. } = self.bucket.clone();
        let id = match self.id.clone() {
            Some(id) => id,
            None => self.bucket.call("create", &self.key, store.create_multipart(&self.key))?,
        };
        self.id = Some(id.clone());
        let permit =
            runtime.block_on(in_flight.acquire_owned()).map_err(|why| ErrorKind::Other.retry(why))?;
        let (key, index, part) = (self.key.clone(), self.parts(), std::mem::take(&mut self.buffer));
        self.sending.push(runtime.spawn(async move {
            let _permit = permit;
            store.put_part(&key, &id, index, part.into()).await
        }));
        self.collect(JoinHandle::is_finished)
    }

    /// Waits for parts in order, for as long as `wanted` says so.
    fn collect(&mut self, wanted: impl Fn(&JoinHandle<object_store::Result<PartId>>) -> bool) -> Result<()> {
        while self.sending.first().is_some_and(&wanted) {
            let part = self.sending.remove(0);
            self.sent.push(self.bucket.call("write", &self.key, async { part.await? })?);
        }
        Ok(())
    }
}

impl Upload for S3Upload {
    fn write(&mut self, mut bytes: &[u8]) -> Result<()> {
        self.len += bytes.len() as u64;
        while !bytes.is_empty() {
            let room = (PART_BYTES << (self.parts() / PARTS_PER_SIZE)) - self.buffer.len();
            if room == 0 {
                self.send()?;
            }
            let (now, later) = bytes.split_at(room.min(bytes.len()));
            self.buffer.extend_from_slice(now);
            bytes = later;
        }
        Ok(())
    }

    fn id(&self) -> Option<&str> {
        self.id.as_deref()
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        let Some(id) = self.id.clone() else {
            let whole = std::mem::take(&mut self.buffer);
            let put = self.bucket.store.put(&self.key, whole.into());
            return self.bucket.call("write", &self.key, put).map(drop);
        };
        self.send()?;
        self.collect(|_| true)?;
        let parts = std::mem::take(&mut self.sent);
        // From here on the object may exist whatever the answer, so dropping must not abort it.
        self.id = None;
        let (store, key) = (&self.bucket.store, &self.key);
        self.bucket.call("complete", key, async {
            let Err(cause) = store.complete_multipart(key, &id, parts).await else { return Ok(()) };
            // The answer repeats the key, and the client takes any with "InternalError" or "SlowDown" for a failure.
            if store.head(key).await.is_ok_and(|found| found.size == self.len) { Ok(()) } else { Err(cause) }
        })
    }
}

impl Drop for S3Upload {
    fn drop(&mut self) {
        self.sending.iter().for_each(JoinHandle::abort);
        if let Some(id) = self.id.take() {
            let (store, key) = (self.bucket.store.clone(), self.key.clone());
            self.bucket.runtime.spawn(async move { store.abort_multipart(&key, &id).await });
        }
    }
}
