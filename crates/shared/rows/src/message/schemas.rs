//! Where a sink finds the schemas of its events, and those that it has found.

use std::borrow::Cow;
use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tailrace_core::settings::Settings;
use tailrace_schema_registry::{Registry, Unfetched};

use super::{Encoding, Writer};
use crate::Misfit;

/// When either is passed, the cache starts again.
const CACHED_MAX: usize = 1000;
const CACHED_BYTES_MAX: usize = 32 << 20;
/// How long a registry's "no" stands. Without it each event of a batch would ask, and wait out a timeout.
const FAILURE_KEPT: Duration = Duration::from_secs(1);

/// The schemas of one sink, which its threads share.
pub(crate) struct Schemas {
    pub(super) encoding: Encoding,
    pub(super) source: Source,
    cache: Mutex<Cache>,
}

/// Where the schema of an event without a header for it is.
pub(super) enum Source {
    File(Arc<Writer>),
    Registry(Box<Registry>),
    /// Nowhere.
    Header,
}

/// How an event names its schema.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Key<'a> {
    Literal(Cow<'a, str>),
    Id(u32, Cow<'a, [usize]>),
}

impl Key<'_> {
    pub fn into_owned(self) -> Key<'static> {
        match self {
            Self::Literal(text) => Key::Literal(text.into_owned().into()),
            Self::Id(id, indexes) => Key::Id(id, indexes.into_owned().into()),
        }
    }
}

#[derive(Default)]
struct Cache {
    found: HashMap<Key<'static>, (Result<Arc<Writer>, Misfit>, Instant)>,
    bytes: usize,
    outage: Option<(Misfit, Instant)>,
}

impl Schemas {
    /// Declares and reads the keys. There are no schemas for a format without them, or if a key is wrong.
    pub fn declare(settings: &mut Settings, encoding: Option<Encoding>) -> Option<Self> {
        let help = "For `protobuf` with `schemaFile`: the message of each event, such as `shop.Order`.";
        let key = settings.key("messageType", help).shown_default("the file's only message");
        let message_type: Option<String> = key.optional();
        let help = "For `avro`, an `.avsc` file. For `protobuf`, a `.proto` file or a descriptor set.";
        let read =
            |path: &str| encoding.map(|it| Writer::of_file(it, Path::new(path), message_type.as_deref()));
        let of_file = settings.key("schemaFile", help).parsed("path", |path| read(path).transpose());
        let registry = Registry::declare(settings);

        let encoding = encoding?;
        let source = match registry {
            Some(_) if settings.has("schemaFile") => {
                settings
                    .error("schemaFile", "schemaFile and schemaRegistry.url exclude each other; remove one");
                return None;
            }
            Some(registry) => {
                if message_type.is_some() {
                    settings.warn("messageType", "messageType is not used, because each event names its own");
                }
                Source::Registry(Box::new(registry))
            }
            None if settings.has("schemaFile") => Source::File(Arc::new(of_file.flatten()?)),
            None if encoding == Encoding::Avro => Source::Header,
            None => {
                settings.error("format", "format = protobuf needs schemaFile or schemaRegistry.url");
                return None;
            }
        };
        Some(Self { encoding, source, cache: Mutex::default() })
    }

    /// The schema of `schemaFile`.
    pub fn fixed(&self) -> Option<&Writer> {
        if let Source::File(writer) = &self.source { Some(writer) } else { None }
    }

    pub(super) fn get(&self, key: &Key<'static>) -> Result<Arc<Writer>, Misfit> {
        // The lock is held while the registry answers, so that threads which need one schema ask once.
        let mut cache = self.cache.lock();
        if let Some((found, since)) = cache.found.get(key)
            && (found.is_ok() || since.elapsed() < FAILURE_KEPT)
        {
            return found.clone();
        }
        let (found, bytes) = match (key, &self.source) {
            (Key::Literal(text), _) => {
                let unusable =
                    |why| Misfit::unparsed(format!("has a header whose schema cannot be used: {why}"));
                (Writer::avro(text, &[]).map_err(unusable), text.len())
            }
            (Key::Id(id, indexes), Source::Registry(registry)) => {
                if let Some((outage, _)) = cache.outage.as_ref().filter(|(_, at)| at.elapsed() < FAILURE_KEPT)
                {
                    return Err(outage.clone());
                }
                let unusable = |why| Misfit::unparsed(format!("names the schema {id}, which {why}"));
                match registry.fetch(*id) {
                    Ok(schema) => {
                        let of_others: usize = schema.references.iter().map(|(_, text)| text.len()).sum();
                        let writer = Writer::registered(self.encoding, &schema, indexes);
                        (writer.map_err(unusable), schema.text.len() + of_others)
                    }
                    Err(Unfetched::Unusable(why)) => (Err(unusable(why)), 0),
                    Err(Unfetched::Unavailable(error)) => {
                        let outage = Misfit::unavailable(&error);
                        cache.outage = Some((outage.clone(), Instant::now()));
                        return Err(outage);
                    }
                }
            }
            (Key::Id(..), _) => return Err(Misfit::unparsed("names a schema, and there is no registry")),
        };
        let bytes = bytes + found.as_ref().map_or(0, |writer| writer.columns.size());
        if cache.found.len() == CACHED_MAX || cache.bytes + bytes > CACHED_BYTES_MAX {
            *cache = Cache::default();
        }
        let found = found.map(Arc::new);
        cache.bytes += bytes;
        cache.found.insert(key.clone(), (found.clone(), Instant::now()));
        found
    }
}
