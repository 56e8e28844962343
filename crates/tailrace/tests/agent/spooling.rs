//! spooldir with files as people really deliver them.
