//! Flume's interceptors and the built-ins that stand in for custom Java.
