//! Reads the backlog of a Flume file channel.
