//! The syslog, netcat and beats sources.
