//! As much of Avro as moving events needs: the binary encoding, schemas, and object container files.
//! A datum is stepped over here, and only the sinks that write rows decode its values.
//!
//! Damaged input gives an [`io::Error`] of kind `InvalidData`, and input that ends early one of
//! kind `UnexpectedEof`.

mod binary;
mod block_codec;
mod reader;
mod schema;
pub(crate) mod schemas;
pub(crate) mod writer;

use std::io;

pub use binary::{Decoder, put_bytes, put_event, put_long};
pub(crate) use block_codec::BlockCodec;
pub use reader::{Block, Progress, Reader};
pub use schema::{Logical, Node, Schema};

const MAGIC: &[u8; 4] = b"Obj\x01";

fn invalid(why: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why.into())
}
