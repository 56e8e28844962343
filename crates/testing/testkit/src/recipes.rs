//! The recipes of `docs/recipes.md`, taken from the page itself.

use anyhow::{Context, Result};

const PAGE: &str = include_str!("../../../../docs/recipes.md");

/// One section of the page.
pub struct Recipe {
    /// Its example of the input.
    pub example: String,
    /// Its configuration, with `/var` moved into the agent's folder.
    pub config: String,
}

impl Recipe {
    /// The recipe under this heading.
    pub fn named(heading: &str) -> Result<Self> {
        let (_, rest) =
            PAGE.split_once(&format!("\n## {heading}\n")).context("the page has no such heading")?;
        let section = rest.split("\n## ").next().unwrap_or(rest);
        // Every other piece is a block, whose first line names its language.
        let mut blocks =
            section.split("```").skip(1).step_by(2).filter_map(|block| Some(block.split_once('\n')?.1));
        let (example, config) =
            blocks.next().zip(blocks.next()).context("a recipe has an example and a configuration")?;
        Ok(Self { example: example.to_owned(), config: config.replace("= /var/", "= ${env:WORK}/var/") })
    }
}
