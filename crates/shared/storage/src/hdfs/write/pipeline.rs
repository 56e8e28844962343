//! Sending one block through a chain of DataNodes.
//!
//! A packet is kept until every node has acknowledged it, so that another chain can carry on from there. A task
//! tends the connection meanwhile: a DataNode hangs up on a writer that is silent, and reports a failed node
//! further down while it may no longer be reading.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::{BufMut, Bytes, BytesMut};
use hdfs_native::HdfsError;
use prost::Message;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{Instant, sleep};

use super::link::Link;
use super::placement::{Fault, Operation, Placement};
use crate::hdfs::cluster::Cluster;
use crate::hdfs::errors::no_answer;
use crate::hdfs::messages::{Ack, Checksum, PacketHeader, SUCCESS, TransferKey, WriteBlock};

const PACKET_BYTES: usize = 64 << 10;
/// So many packets may be on their way while more are made, as in Hadoop's client.
pub(super) const WINDOW: usize = 80;
/// The number of a packet that only shows that the writer is alive.
const HEARTBEAT: i64 = -1;
/// Half of the time that a DataNode waits by default.
const HEARTBEAT_PAUSE_MAX: Duration = Duration::from_secs(30);
const CRC32C: i32 = 2;

/// Why a chain is set up. The numbers are the protocol's.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    StreamingRecovery = 3,
    CloseRecovery = 5,
    Create = 6,
}

pub(super) struct Pipeline {
    /// How many bytes share a checksum.
    chunk_bytes: usize,
    /// The end of the block, from where its next packet must begin. That is always the start of a chunk.
    tail: Vec<u8>,
    tail_offset: u64,
    sent_len: u64,
    acked_len: u64,
    next_number: i64,
    unacked: VecDeque<Packet>,
    /// Dropping these ends the task.
    packets: UnboundedSender<Packet>,
    acks: UnboundedReceiver<Result<i64, Fault>>,
}

#[derive(Clone)]
struct Packet {
    frame: Bytes,
    number: i64,
    /// The length of the block with this packet in it.
    end: u64,
    is_last: bool,
}

impl Pipeline {
    /// Starts a new block at its targets.
    pub async fn open(
        cluster: &Cluster,
        key: Option<&TransferKey>,
        placement: &Placement,
        chunk_bytes: usize,
    ) -> Result<Self, Fault> {
        let mut pipeline = Self {
            chunk_bytes,
            tail: Vec::new(),
            tail_offset: 0,
            sent_len: 0,
            acked_len: 0,
            next_number: 0,
            unacked: VecDeque::new(),
            packets: unbounded_channel().0,
            acks: unbounded_channel().1,
        };
        pipeline.connect(cluster, key, placement, (Stage::Create, placement.block.generation)).await?;
        Ok(pipeline)
    }

    /// Carries on after a fault, at targets that all have the acknowledged bytes. They give the block a new
    /// `generation`, by which the NameNode knows the copy on the failed node for a stale one.
    pub async fn resume(
        &mut self,
        cluster: &Cluster,
        key: Option<&TransferKey>,
        placement: &Placement,
        generation: u64,
    ) -> Result<(), Fault> {
        let stage = if self.is_ending() { Stage::CloseRecovery } else { Stage::StreamingRecovery };
        self.connect(cluster, key, placement, (stage, generation)).await
    }

    /// How much of the block every node has.
    pub fn acked_len(&self) -> u64 {
        self.acked_len
    }

    /// Whether only the packet that ends the block is still to be acknowledged.
    pub fn is_ending(&self) -> bool {
        self.unacked.front().is_some_and(|packet| packet.is_last)
    }

    /// Adds bytes, and sends those that fill packets.
    pub fn write(&mut self, mut bytes: &[u8]) {
        let packet_bytes = PACKET_BYTES.next_multiple_of(self.chunk_bytes);
        while !bytes.is_empty() {
            let (fitting, rest) = bytes.split_at(bytes.len().min(packet_bytes - self.tail.len()));
            self.tail.extend_from_slice(fitting);
            if self.tail.len() == packet_bytes {
                self.send_tail();
            }
            bytes = rest;
        }
    }

    /// Sends the rest, and asks the nodes to sync the block before they acknowledge.
    pub fn sync(&mut self) {
        if self.tail_offset + self.tail.len() as u64 > self.sent_len {
            self.send_tail();
        }
        // A quiet file should cost little memory.
        self.tail.shrink_to_fit();
        // In a packet of its own, since a node ignores the request in one whose bytes it has already.
        self.send_sync(false);
    }

    /// Asks the nodes to finish the block. Everything must have been synced and acknowledged.
    pub fn end(&mut self) {
        // This sync makes the block's move to its final folder durable.
        self.send_sync(true);
    }

    /// Waits until at most `count` packets are unacknowledged.
    pub async fn wait(&mut self, count: usize) -> Result<(), Fault> {
        while !self.unacked.is_empty() && (self.unacked.len() > count || !self.acks.is_empty()) {
            let number = self.acks.recv().await.transpose()?;
            let Some(packet) = self.unacked.pop_front_if(|packet| Some(packet.number) == number) else {
                let cause = HdfsError::DataTransferError("it acknowledged packets out of order".into());
                return Err(Fault { target: 0, cause, delay: Duration::ZERO });
            };
            self.acked_len = packet.end;
        }
        Ok(())
    }

    fn send_tail(&mut self) {
        let header = PacketHeader { offset: self.tail_offset as i64, ..self.next_header() };
        let packet = Packet::new(header, &self.tail, self.chunk_bytes);
        // A checksum covers a chunk from its start, so a partial chunk is sent again when it has grown.
        let whole = self.tail.len() - self.tail.len() % self.chunk_bytes;
        self.tail.drain(..whole);
        self.tail_offset += whole as u64;
        self.send(packet);
    }

    fn send_sync(&mut self, is_last: bool) {
        let header =
            PacketHeader { offset: self.sent_len as i64, is_last, wants_sync: true, ..self.next_header() };
        self.send(Packet::new(header, &[], self.chunk_bytes));
    }

    fn next_header(&self) -> PacketHeader {
        PacketHeader { number: self.next_number, ..PacketHeader::default() }
    }

    fn send(&mut self, packet: Packet) {
        self.next_number += 1;
        self.sent_len = packet.end;
        // If the task has ended, its fault is waiting among the acknowledgements.
        _ = self.packets.send(packet.clone());
        self.unacked.push_back(packet);
    }

    async fn connect(
        &mut self,
        cluster: &Cluster,
        key: Option<&TransferKey>,
        placement: &Placement,
        (stage, generation): (Stage, u64),
    ) -> Result<(), Fault> {
        let (first, next) = (placement.targets.first(), placement.targets.iter().skip(1));
        let request = WriteBlock {
            header: placement.header(cluster),
            stage: stage as i32,
            node_count: placement.targets.len() as u32,
            acked_len: self.acked_len,
            sent_len: self.sent_len,
            generation,
            checksum: Checksum { kind: CRC32C, chunk_bytes: self.chunk_bytes as u32 },
            storage_type: first.map(|target| target.storage_type).unwrap_or_default(),
            storage_id: first.map(|target| target.storage_id.clone()).unwrap_or_default(),
            next_nodes: next.clone().map(|target| target.node.clone()).collect(),
            next_storage_types: next.clone().map(|target| target.storage_type).collect(),
            next_storage_ids: next.map(|target| target.storage_id.clone()).collect(),
        };
        let defaults = &cluster.setup.defaults;
        let limit = defaults.wait_for(placement.targets.len());
        let link = placement.ask(cluster, key, (Operation::WriteBlock, &request), limit).await?;
        if stage == Stage::CloseRecovery {
            // The nodes have finished the block on the request alone.
            self.unacked.clear();
            return Ok(());
        }
        let ((packets, to_send), (acked, acks)) = (unbounded_channel(), unbounded_channel());
        for packet in &self.unacked {
            _ = packets.send(packet.clone());
        }
        (self.packets, self.acks) = (packets, acks);
        let heartbeat_pause = (defaults.wait_for(0) / 2).min(HEARTBEAT_PAUSE_MAX);
        let silent =
            cluster.first_silent(placement.targets.iter().map(|target| target.node.clone()).collect());
        tokio::spawn(tend(link, to_send, acked, silent, limit, heartbeat_pause));
        Ok(())
    }
}

impl Packet {
    fn new(mut header: PacketHeader, data: &[u8], chunk_bytes: usize) -> Self {
        header.len = data.len() as i32;
        // This length counts itself, the checksums and the data, but not the header between them.
        let payload_len = 4 + 4 * data.len().div_ceil(chunk_bytes) + data.len();
        let encoded = header.encode_to_vec();
        let mut frame = BytesMut::with_capacity(payload_len + 2 + encoded.len());
        frame.put_u32(payload_len as u32);
        frame.put_u16(encoded.len() as u16);
        frame.put_slice(&encoded);
        for chunk in data.chunks(chunk_bytes) {
            frame.put_u32(crc32c::crc32c(chunk));
        }
        frame.put_slice(data);
        let end = header.offset as u64 + data.len() as u64;
        Self { frame: frame.freeze(), number: header.number, end, is_last: header.is_last }
    }
}

/// Sends packets and heartbeats, and passes on acknowledgements, until the first fault.
async fn tend(
    mut link: Link,
    mut packets: UnboundedReceiver<Packet>,
    acks: UnboundedSender<Result<i64, Fault>>,
    silent: impl Future<Output = usize>,
    limit: Duration,
    heartbeat_pause: Duration,
) {
    let mut silent = std::pin::pin!(silent);
    let heartbeat = Packet::new(PacketHeader { number: HEARTBEAT, ..PacketHeader::default() }, &[], 1);
    let (mut awaited, mut is_ended) = (0_usize, false);
    let (mut awaited_since, mut last_sent) = (Instant::now(), Instant::now());
    let (target, cause) = loop {
        let packet = tokio::select! {
            // An answer that has come counts, however late this process gets to run.
            biased;
            ack = link.receive::<Ack>() => {
                let ack = match ack {
                    Ok(ack) => ack,
                    Err(cause) => break (0, cause),
                };
                if let Some(target) = ack.statuses.iter().rposition(|status| *status != SUCCESS) {
                    let why = format!("it did not take a packet (status {})", ack.statuses[target]);
                    break (target, HdfsError::DataTransferError(why));
                }
                (awaited, awaited_since) = (awaited.saturating_sub(1), Instant::now());
                if ack.number != HEARTBEAT {
                    _ = acks.send(Ok(ack.number));
                }
                continue;
            }
            target = &mut silent => {
                // With no delay of its own, or this block would tell the others again.
                awaited = 0;
                break (target, HdfsError::DataTransferError("it was silent for another block".into()));
            }
            packet = packets.recv() => match packet {
                Some(packet) => packet,
                None => return,
            },
            () = sleep(limit.saturating_sub(awaited_since.elapsed())), if awaited > 0 => break (0, no_answer(limit)),
            () = sleep(heartbeat_pause.saturating_sub(last_sent.elapsed())), if !is_ended => heartbeat.clone(),
        };
        last_sent = Instant::now();
        if awaited == 0 {
            awaited_since = last_sent;
        }
        awaited += 1;
        is_ended = packet.is_last;
        if let Err(cause) = link.queue(packet.frame) {
            break (0, cause);
        }
    };
    let delay = if awaited > 0 { awaited_since.elapsed() } else { Duration::ZERO };
    _ = acks.send(Err(Fault { target, cause, delay }));
}
