//! Byte order marks, charsets and secrets in the files that the agent reads.
