//! Dropping events whose key was seen a short while ago.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tailrace_core::plan::{Component, InterceptorPlan, StatefulPlan};
use tailrace_core::settings::Settings;
use tailrace_core::stateful::{Effect, Outlet, Stateful, StatefulContext};
use tailrace_core::stored::Stored;
use tailrace_core::{Batch, Event, Host, Result};
use tailrace_disk::{Disk, OsDisk};
use tailrace_json::Scanner;
use tailrace_json::lex::unquoted;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use crate::store::{Options, Position, Slice, Store};

/// The `dedup` interceptor.
pub const DEDUP: Component<InterceptorPlan> = Component {
    name: "dedup",
    classes: &[],
    summary: "On a sink: drops an event whose id, header or JSON field was seen within a time limit.",
    configure: |settings| dedup_on_disk(settings, Arc::new(OsDisk)),
};

/// A longer value is kept as its start and a 128-bit hash.
const VERBATIM_BYTES: usize = 64;
/// Each new key pays for a look at this many old ones, so expired keys go faster than new ones come.
const SWEPT_PER_KEY: usize = 2;
const SWEEP_PAGE: usize = 512;

/// The plan of a `dedup` interceptor that keeps its log of changes on `disk`.
pub fn dedup_on_disk(settings: &mut Settings, disk: Arc<dyn Disk>) -> InterceptorPlan {
    let identity = Identity::declare(settings);
    let within = settings.key("within", "How long after its first event a key is remembered.").seconds(3600);
    if within.is_zero() {
        settings.error("within", "within is 0, so nothing would be remembered");
    }
    let options = Options::declare(settings, disk);
    let removes_repeats = matches!(identity, Identity::Id);
    let within_ms = i64::try_from(within.as_millis()).unwrap_or(i64::MAX);
    let open = move |context: StatefulContext| {
        let saved = context.committed.as_deref().map(Saved::from_bytes).transpose()?;
        Ok(Dedup {
            store: Store::open(&options, context.dir, saved.as_ref().map(|saved| saved.position))?,
            first_ms: saved.map_or_else(|| context.host.unix_millis(), |saved| saved.first_ms),
            identity: identity.clone(),
            within_ms,
            host: context.host,
            swept: None,
            sweep_owed: 0,
        })
    };
    StatefulPlan { removes_repeats, ..StatefulPlan::new(open) }.into()
}

#[derive(Serialize, Deserialize)]
struct Saved {
    position: Position,
    first_ms: i64,
}

impl Stored for Saved {
    const NAME: &'static str = "dedup state";
    const VERSION: u8 = 1;
}

/// Keeps the time at which each key was first seen.
struct Dedup {
    store: Store,
    identity: Identity,
    within_ms: i64,
    /// When the store was made. No key expires before this time does.
    first_ms: i64,
    host: Arc<dyn Host>,
    /// A sweep walks round the keys and removes the expired ones. It goes on after this key.
    swept: Option<Slice>,
    /// How many keys it is due to look at.
    sweep_owed: usize,
}

impl Stateful for Dedup {
    fn intercept(&mut self, batch: &Batch, outlet: &mut dyn Outlet) -> Result<()> {
        let now = self.host.unix_millis();
        let stream = xxh3_128(batch.origin().id_prefix.as_bytes());
        let (mut key, mut keeps, mut keyless) = (Vec::new(), Vec::with_capacity(batch.len()), 0);
        for event in batch.iter() {
            key.clear();
            let has_key = self.identity.write_key(event, stream, &mut key);
            keyless += u64::from(!has_key);
            keeps.push(!has_key || self.is_new(&key, now)?);
        }
        let kept = keeps.iter().filter(|keep| **keep).count();
        outlet.count(Effect::Noted("keyless"), keyless);
        outlet.count(Effect::Dropped, (batch.len() - kept) as u64);
        self.sweep(kept, now)?;
        let mut keeps = keeps.into_iter();
        outlet.pass(if kept == batch.len() {
            batch.clone()
        } else {
            batch.filter(|_| keeps.next() == Some(true))
        })
    }

    fn needs_checkpoint(&self) -> bool {
        self.store.is_full() && self.store.has_changes()
    }

    fn prepare(&mut self, checkpoint: u64) -> Result<Option<Vec<u8>>> {
        if !self.store.has_changes() {
            return Ok(None);
        }
        Saved { position: self.store.prepare(checkpoint)?, first_ms: self.first_ms }.to_bytes().map(Some)
    }

    fn commit(&mut self) -> Result<()> {
        self.store.commit()
    }
}

impl Dedup {
    /// Remembers a key, unless it is a repeat.
    fn is_new(&mut self, key: &[u8], now: i64) -> Result<bool> {
        let is_new = self.store.get(key)?.is_none_or(|seen| self.has_expired(&seen, now));
        if is_new {
            self.store.set(key, Some(&now.to_le_bytes()));
        }
        Ok(is_new)
    }

    fn has_expired(&self, seen: &[u8], now: i64) -> bool {
        now.saturating_sub(seen.try_into().map_or(i64::MIN, i64::from_le_bytes)) >= self.within_ms
    }

    fn sweep(&mut self, new_keys: usize, now: i64) -> Result<()> {
        // A clock that has stepped back must not put the sweep off.
        self.first_ms = self.first_ms.min(now);
        if now.saturating_sub(self.first_ms) >= self.within_ms {
            self.sweep_owed += new_keys * SWEPT_PER_KEY;
        }
        while self.sweep_owed >= SWEEP_PAGE {
            let page = self.store.page(self.swept.as_deref().unwrap_or_default(), SWEEP_PAGE)?;
            for (key, seen) in page.entries {
                if self.has_expired(&seen, now) {
                    self.store.set(&key, None);
                }
            }
            self.swept = page.next;
            self.sweep_owed -= SWEEP_PAGE;
        }
        Ok(())
    }
}

/// What makes two events the same. The number keeps keys apart when the configuration changes.
#[derive(Clone)]
enum Identity {
    Id,
    Header(u32, String),
    Field(u32, Scanner, usize),
}

impl Identity {
    fn declare(settings: &mut Settings) -> Self {
        let header: Option<String> =
            settings.key("header", "Compare this header, and not the event id.").optional();
        let help = "Compare this field of a JSON body, such as `id` or `common.id`, and not the event id.";
        let field: Option<String> = settings.key("field", help).optional();
        let tag = |kind: &str, name: &str| xxh3_64(format!("{kind} {name}").as_bytes()) as u32;
        match (header, field) {
            (None, None) => Self::Id,
            (Some(header), None) => Self::Header(tag("header", &header), header),
            (header, Some(field)) => {
                if header.is_some() {
                    settings.error("field", "header and field exclude each other; remove one");
                }
                let mut scanner = Scanner::default();
                let slot = scanner.want(&field);
                Self::Field(tag("field", &field), scanner, slot)
            }
        }
    }

    /// Writes the event's key, if it has one. `stream` is the hash of its id without the offset.
    fn write_key(&mut self, event: Event<'_>, stream: u128, key: &mut Vec<u8>) -> bool {
        let (tag, value) = match self {
            Self::Id => {
                // Keys of one stream stay in order, so its tables seldom overlap.
                key.extend_from_slice(&stream.to_be_bytes()[..12]);
                key.extend(event.offset().to_be_bytes());
                return true;
            }
            Self::Header(tag, name) => (tag, event.header(name)),
            Self::Field(tag, scanner, slot) => {
                let is_json = scanner.scan(event.body());
                (tag, scanner.field(event.body(), *slot).filter(|_| is_json).map(unquoted))
            }
        };
        let Some(value) = value.filter(|value| !value.is_empty()) else { return false };
        key.extend(tag.to_be_bytes());
        key.extend_from_slice(&value.as_bytes()[..value.len().min(VERBATIM_BYTES)]);
        if value.len() > VERBATIM_BYTES {
            key.extend(xxh3_128(value.as_bytes()).to_be_bytes());
        }
        true
    }
}
