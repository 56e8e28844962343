//! Batches, settings and the contracts between components.
