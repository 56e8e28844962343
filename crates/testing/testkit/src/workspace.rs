//! Where the sources are, and what is kept between runs.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::Scratch;

/// The root of the Cargo workspace.
pub fn workspace_root() -> &'static Path {
    let manifest = Path::new(env!("CARGO_MANIFEST_DIR"));
    manifest.ancestors().nth(3).unwrap_or(manifest)
}

/// Cargo's target folder, where downloads and benchmark output are kept.
pub fn target_dir() -> PathBuf {
    workspace_root().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

/// The folder `target/KIND/NAME-HASH`, which `fill` makes on first use. `recipe` is all that decides its
/// content. Safe when several threads or processes ask at once, or an earlier attempt was interrupted.
pub fn cached(
    kind: &str,
    name: &str,
    recipe: &[u8],
    fill: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let parent = target_dir().join(kind);
    let name = format!("{name}-{:08x}", crc32fast::hash(recipe));
    let folder = parent.join(&name);
    fs::create_dir_all(&parent)?;
    let lock = File::create(parent.join(format!("{name}.lock")))?;
    lock.lock()?;
    if !folder.exists() {
        let partial = Scratch::kept(&parent.join(format!("{name}.partial")))?;
        fill(partial.root())?;
        fs::rename(partial.root(), &folder)?;
    }
    Ok(folder)
}
