//! Giving files their final names. Every step is safe to repeat.

use std::collections::BTreeSet;

use tailrace_core::{ErrorKind, Result};
use tailrace_storage::{Appended, Renamed, Storage, concurrently, split};

use crate::records::{Addition, Name, Renames};

/// With doubling steps this passes more names than a folder can hold.
const COLLISIONS_MAX: u32 = 64;

/// How each of a checkpoint's [`Renames`] ended, in their order.
pub(crate) struct Outcomes {
    /// With the name that was tried last.
    pub published: Vec<(Renamed, Name)>,
    pub reserved: Vec<Renamed>,
}

/// Carries out the renames, and makes them durable together with any other change in `touched`.
pub(crate) fn rename_all<'a>(
    storage: &dyn Storage,
    renames: &'a Renames,
    mut touched: BTreeSet<&'a str>,
) -> Result<Outcomes> {
    // First, so that a file is whole before the one that follows it appears.
    concurrently(storage, &renames.additions, |addition| append(storage, addition))?;
    let published = concurrently(storage, &renames.publish, |(from, name)| publish(storage, from, name))?;
    let reserved = concurrently(storage, &renames.reserve, |(from, to)| storage.rename(from, to))?;
    concurrently(storage, &renames.remove, |spool| storage.remove(spool))?;
    // Also where there was nothing left to rename: a killed predecessor may have done it without a sync.
    let paths = renames.publish.iter().flat_map(|(from, name)| [from, &name.before]);
    touched.extend(paths.chain(renames.reserve.iter().map(|(from, _)| from)).map(|path| split(path).0));
    touched.extend(renames.additions.iter().map(|addition| split(&addition.path).0));
    touched.extend(renames.remove.iter().map(|spool| split(spool).0));
    concurrently(storage, touched, |dir| storage.sync_dir(dir))?;
    Ok(Outcomes { published, reserved })
}

fn append(storage: &dyn Storage, Addition { path, target, at }: &Addition) -> Result<()> {
    let local = storage
        .as_local()
        .ok_or_else(|| ErrorKind::Configuration.fatal(format!("{path} is not on the local disk")))?;
    if local.append(path, &target.path(), *at)? == Appended::Done {
        return Ok(());
    }
    // The channel has let go of these events, so they are kept under the next name.
    let mut next = target.clone();
    next.skip(0);
    let (_, name) = publish(storage, path, &next)?;
    tracing::error!(
        "{} was moved, removed or cut while it was in use, so its last bytes are in {}",
        target.path(),
        name.path()
    );
    Ok(())
}

fn publish(storage: &dyn Storage, from: &str, name: &Name) -> Result<(Renamed, Name)> {
    let mut name = name.clone();
    for collisions in 0..COLLISIONS_MAX {
        match storage.rename(from, &name.path())? {
            Renamed::TargetExists => name.skip(collisions),
            renamed => return Ok((renamed, name)),
        }
    }
    Err(ErrorKind::Conflict
        .retry(format!("cannot publish {from}: every name tried up to {} is taken", name.path())))
}
