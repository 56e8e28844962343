//! Tests that run the real binary and need no outside service. One module for each topic.

