//! The stored form of a lot: the dead letters of one checkpoint, or of one piece of a source's input.
//!
//! A lot may be of any size. It is a list of batches from a [`Gatherer`], each of which fits a frame.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tailrace_core::stored::Stored;
use tailrace_core::{Batch, ErrorKind, Gatherer, Result};

/// For each batch, its own index and the length of its bodies.
#[derive(Serialize, Deserialize)]
struct Index(Vec<(Bytes, usize)>);

impl Stored for Index {
    const NAME: &'static str = "lot of dead letters";
    const VERSION: u8 = 1;
}

/// An index and all the bodies.
pub fn encode(batches: &[Batch]) -> Result<(Vec<u8>, Bytes)> {
    let (mut index, mut all) = (Vec::new(), Vec::new());
    for batch in batches {
        let (own_index, bodies) = batch.to_parts()?;
        index.push((own_index.into(), bodies.len()));
        all.extend_from_slice(&bodies);
    }
    Ok((Index(index).to_bytes()?, all.into()))
}

/// The batches. They share no memory, since the store keeps some of them in its cache.
pub fn decode(index: &[u8], bodies: Bytes) -> Result<Vec<Batch>> {
    // The first release stored one batch of any size. Its index starts with its number of common headers, which
    // is zero, where ours starts with a version.
    if index.first() == Some(&0) {
        let mut gatherer = Gatherer::default();
        for event in Batch::decode(index, bodies)?.iter() {
            gatherer.push(event, &[]);
        }
        return Ok(gatherer.finish());
    }
    let (mut batches, mut rest) = (Vec::new(), &bodies[..]);
    for (own_index, len) in Index::from_bytes(index)?.0 {
        let cut_off = || ErrorKind::Damage.retry("a lot of dead letters is shorter than its index says");
        let own_bodies = rest.split_off(..len).ok_or_else(cut_off)?;
        batches.push(Batch::decode(&own_index, Bytes::copy_from_slice(own_bodies))?);
    }
    Ok(batches)
}
