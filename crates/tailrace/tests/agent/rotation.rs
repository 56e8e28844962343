//! taildir through rotation, with the real binary.
