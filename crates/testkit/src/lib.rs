//! Workloads, audits, agents and real servers for tests and benchmarks.
