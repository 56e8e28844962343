//! Listeners, connections and TLS for the network components.
