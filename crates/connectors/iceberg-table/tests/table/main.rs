//! Commits and upkeep on real files and a SQLite catalog whose replies can be lost.

mod commits;
mod engine;
mod expiry;
mod fixture;
mod history;
mod merging;
mod newest;
mod orphans;
mod others;
mod verifying;
