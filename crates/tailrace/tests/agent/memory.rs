//! The memory channel through stops, reloads and kills.
