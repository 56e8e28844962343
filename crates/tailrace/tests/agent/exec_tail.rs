//! An `exec` source whose command is a plain `tail`.
