//! As much of Avro as moving events needs: the binary encoding, schemas far enough to find where a
//! datum ends, and object container files. Data is never decoded into values.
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
pub use schema::Schema;

const MAGIC: &[u8; 4] = b"Obj\x01";

fn invalid(why: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why.into())
}
