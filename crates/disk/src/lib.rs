//! A narrow file system interface, with a real and a simulated disk.
