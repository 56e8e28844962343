//! Flume's Avro RPC.

pub mod codec;
mod filter;
pub mod source;
