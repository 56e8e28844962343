//! What the components in front of a sink have declared about its events.
//!
//! With it a sink can warn of a setting that does not go with theirs, and yet know no other connector.

use super::Entry;

/// What is known of the events that reach a sink.
#[derive(Debug, Clone, Default)]
pub struct Upstream {
    /// The headers in which its sources name the topic that they read.
    pub topic_headers: Vec<TopicHeader>,
    /// The fields that interceptors read as times, each with the interceptor's name.
    pub time_fields: Vec<(String, TimeField)>,
    /// The names of its sources that make an event of every line of a log.
    pub splitting_sources: Vec<String>,
}

/// A header in which a source names the topic that an event was read from.
#[derive(Debug, Clone)]
pub struct TopicHeader {
    /// The source's name.
    pub source: String,
    /// The header.
    pub header: String,
    /// Whether the source has interceptors, which may replace the header.
    pub is_intercepted: bool,
}

/// A field of a JSON body that is read as a time, and may lack an offset.
#[derive(Debug, Clone)]
pub struct TimeField {
    /// The field's path, and the line that names it.
    pub path: Entry,
    /// Without a format the field is most likely a number, which no zone changes.
    pub has_format: bool,
    /// The zone that it is read in, unless that is left to be the host's.
    pub zone: Option<String>,
}
