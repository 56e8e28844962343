//! `tailrace completions` and `tailrace man-pages`, both made from the command line's definition.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result};
use clap_complete::Shell;

pub fn completions(mut cli: clap::Command, shell: Shell) -> Result<()> {
    // The generator panics if it cannot write, as when a pipe is closed.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut cli, "tailrace", &mut script);
    Ok(io::stdout().write_all(&script)?)
}

pub fn man_pages(cli: clap::Command, folder: &Path) -> Result<()> {
    std::fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(cli, folder))
        .with_context(|| format!("cannot write the pages to {}", folder.display()))
}
