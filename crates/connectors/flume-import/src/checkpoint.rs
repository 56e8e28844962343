//! Flume's checkpoint: the queue, and the open transactions, as of one write order.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use md5::{Digest, Md5};

use crate::log::Pointer;
use crate::proto::Message;

/// The 64-bit slots before the ring of pointers.
const HEADER_SLOTS: u64 = 1029;

#[derive(Default)]
pub(crate) struct Checkpoint {
    /// It covers every record up to this one.
    pub write_order: u64,
    /// The queue, and what open transactions have taken from it.
    pub held: BTreeSet<Pointer>,
    /// What each open transaction has put or taken.
    pub open: HashMap<u64, Vec<Pointer>>,
}

impl Checkpoint {
    /// A checkpoint that Flume would discard is an error of kind `InvalidData`, `UnexpectedEof` or
    /// `NotFound`.
    pub fn read(dir: &Path) -> io::Result<Self> {
        let meta = std::fs::read(dir.join("checkpoint.meta"))?;
        let (write_order, size, head) = Message::delimited(&mut &meta[..])
            .and_then(|meta| Some((meta.fixed64(2)?, meta.fixed32(3)?, meta.fixed32(4)?)))
            .ok_or_else(|| invalid("checkpoint.meta is unreadable"))?;
        let (size, head) = (u64::from(size), u64::from(head));

        let file = File::open(dir.join("checkpoint"))?;
        let capacity = (file.metadata()?.len() / 8).saturating_sub(HEADER_SLOTS);
        let mut file = BufReader::new(file);
        let [version, slot_order, _, _, incomplete] = [(); 5].map(|()| slot(&mut file));
        let is_whole = version? == 3 && slot_order? == write_order && incomplete? == 0;
        if !is_whole || size > capacity || head >= capacity {
            return Err(invalid("it was not completed"));
        }
        let mut held = BTreeSet::new();
        file.seek(SeekFrom::Start(8 * (HEADER_SLOTS + head)))?;
        for index in head..head + size {
            if index == capacity {
                file.seek(SeekFrom::Start(8 * HEADER_SLOTS))?;
            }
            held.insert(slot(&mut file)?.into());
        }
        let puts = open_transactions(&dir.join("inflightputs"))?;
        let takes = open_transactions(&dir.join("inflighttakes"))?;
        held.extend(takes.iter().flat_map(|(_, pointers)| pointers));
        Ok(Self { write_order, held, open: puts.into_iter().chain(takes).collect() })
    }
}

/// An MD5 sum, then groups of transaction, count and pointers.
fn open_transactions(path: &Path) -> io::Result<Vec<(u64, Vec<Pointer>)>> {
    let bytes = std::fs::read(path)?;
    let (sum, mut rest) = bytes.split_at(bytes.len().min(16));
    if !bytes.is_empty() && Md5::digest(rest)[..] != *sum {
        return Err(invalid("its list of open transactions is damaged"));
    }
    let mut transactions = Vec::new();
    while !rest.is_empty() {
        let (transaction, count) = (slot(&mut rest)?, slot(&mut rest)?);
        let pointers = (0..count).map(|_| slot(&mut rest).map(Pointer::from));
        transactions.push((transaction, pointers.collect::<io::Result<_>>()?));
    }
    Ok(transactions)
}

fn slot(input: &mut impl Read) -> io::Result<u64> {
    let mut bytes = [0; 8];
    input.read_exact(&mut bytes).map(|()| u64::from_be_bytes(bytes))
}

fn invalid(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why)
}
