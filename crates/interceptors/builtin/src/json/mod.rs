//! The interceptors that read a body as JSON.

pub mod filter;
pub mod header;
