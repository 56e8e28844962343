//! Finding the schema of an event whose body is already an Avro datum.
//!
//! Flume takes a file's schema from its first event and appends whatever follows, so one stray
//! event makes the rest of its block unreadable. Here each body is walked against its own schema,
//! and events whose schemas differ are of different kinds, so they never share a file.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use tailrace_core::{Context, Event, Result, printable};

use super::schema::SCHEMA_BYTES_MAX;
use super::{Decoder, Schema, invalid};
use crate::Admission;

const URL_HEADER: &str = "flume.avro.schema.url";
const LITERAL_HEADER: &str = "flume.avro.schema.literal";
/// When either is passed, the cache starts again.
const CACHED_MAX: usize = 1024;
const CACHED_BYTES_MAX: usize = 32 << 20;

/// Gives up to so many bytes of the file at an `hdfs:` or `viewfs:` URL. For a URL in a header, the kinds
/// `NotFound`, `PermissionDenied`, `IsADirectory`, `InvalidInput` and `Unsupported` refuse the event, and
/// `Other` makes the sink wait.
pub type ReadSchema = Arc<dyn Fn(&str, usize) -> io::Result<Vec<u8>> + Send + Sync>;

/// A schema and the kind of its events.
pub(crate) struct Known {
    pub(crate) schema: Schema,
    kind: u64,
}

/// The schemas of one sink.
#[derive(Clone, Default)]
pub(crate) struct Schemas {
    pub(crate) default_url: Option<String>,
    pub(crate) read_remote: Option<ReadSchema>,
    cache: Arc<Mutex<Cache>>,
}

#[derive(Default)]
struct Cache {
    /// One map for each [`Given`].
    known: [HashMap<String, Arc<Known>>; 2],
    bytes: usize,
}

/// How a text gives a schema.
#[derive(Clone, Copy)]
enum Given {
    Url,
    Literal,
}

impl Schemas {
    pub(crate) fn new(default_url: Option<String>) -> Self {
        Self { default_url, ..Self::default() }
    }

    pub(crate) fn admit(&self, event: Event<'_>) -> Result<Admission> {
        let known = match self.of(event)? {
            Ok(known) => known,
            Err(reason) => return Ok(Admission::Refused(reason)),
        };
        let mut body = Decoder::new(event.body());
        let why = match known.schema.datum(&mut body) {
            Ok(_) if body.rest().is_empty() => return Ok(Admission::Kind(known.kind)),
            Ok(_) => "bytes follow the datum".to_owned(),
            Err(cause) => cause.to_string(),
        };
        Ok(Admission::Refused(format!("its body does not match its Avro schema: {why}")))
    }

    /// The event's schema, or why it will never have one.
    pub(crate) fn of(&self, event: Event<'_>) -> Result<Result<Arc<Known>, String>> {
        let (header, found) = if let Some(url) = event.header(URL_HEADER) {
            (URL_HEADER, self.find(Given::Url, &url))
        } else if let Some(literal) = event.header(LITERAL_HEADER) {
            (LITERAL_HEADER, self.find(Given::Literal, &literal))
        } else if let Some(url) = &self.default_url {
            // The configuration is at fault and not the event, so the sink waits.
            return self
                .find(Given::Url, url)
                .map(Ok)
                .context(|| format!("cannot use schemaURL {}", printable(url)));
        } else {
            return Ok(Err(format!(
                "it has neither {URL_HEADER} nor {LITERAL_HEADER}, and schemaURL is not set"
            )));
        };
        use io::ErrorKind::*;
        let why = match found.as_ref().map_err(io::Error::kind) {
            Ok(known) => return Ok(Ok(known.clone())),
            Err(NotFound | NotADirectory | InvalidFilename | InvalidInput) => "names no file",
            Err(PermissionDenied) => "names a file that the agent may not read",
            Err(Unsupported) => "is not a file: URL, nor on a cluster that the sink is configured for",
            Err(InvalidData | IsADirectory) => "gives no valid Avro schema of at most 4 MiB",
            Err(_) => return found.map(Ok).context(|| format!("cannot read the schema in header {header}")),
        };
        Ok(Err(format!("its header {header} {why}")))
    }

    fn find(&self, given: Given, key: &str) -> io::Result<Arc<Known>> {
        if let Some(known) = self.cache.lock().known[given as usize].get(key) {
            return Ok(known.clone());
        }
        let known = Arc::new(match (given, &self.read_remote) {
            (Given::Literal, _) => parse(key.as_bytes())?,
            (Given::Url, Some(read_remote)) if is_on_hadoop(key) => {
                parse(&read_remote(key, SCHEMA_BYTES_MAX + 1)?)?
            }
            (Given::Url, _) => parse(&read(key)?)?,
        });
        let mut cache = self.cache.lock();
        if cache.known[given as usize].len() >= CACHED_MAX || cache.bytes > CACHED_BYTES_MAX {
            *cache = Cache::default();
        }
        cache.bytes += key.len() + known.schema.text().len();
        cache.known[given as usize].insert(key.to_owned(), known.clone());
        Ok(known)
    }
}

/// The path in a `file:` URL.
pub(crate) fn local_path(url: &str) -> Option<&Path> {
    let rest = url.split_at_checked(5).filter(|(scheme, _)| scheme.eq_ignore_ascii_case("file:"))?.1;
    let without_host = rest.strip_prefix("//localhost").or_else(|| rest.strip_prefix("//"));
    Some(Path::new(without_host.filter(|path| path.starts_with('/')).unwrap_or(rest)))
}

pub(crate) fn is_on_hadoop(url: &str) -> bool {
    let scheme = url.split_once(":/").map_or("", |(scheme, _)| scheme);
    scheme.eq_ignore_ascii_case("hdfs") || scheme.eq_ignore_ascii_case("viewfs")
}

fn read(url: &str) -> io::Result<Vec<u8>> {
    let path = local_path(url).ok_or(io::ErrorKind::Unsupported)?;
    // Opening a pipe would block.
    if !path.metadata()?.is_file() {
        return Err(invalid("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    File::open(path)?.take(SCHEMA_BYTES_MAX as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn parse(bytes: &[u8]) -> io::Result<Known> {
    let schema = Schema::from_bytes(bytes)?;
    // Not the fingerprint, which ignores logical types and defaults.
    Ok(Known { kind: xxhash_rust::xxh3::xxh3_64(schema.text().as_bytes()), schema })
}
