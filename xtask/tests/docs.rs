//! What the docs point to exists.

use std::fs;
use std::path::Path;

use tailrace_testkit::{Result, files_under, workspace_root};

#[test]
fn every_relative_link_leads_to_a_file_and_a_heading() -> Result<()> {
    let mut pages = files_under(&workspace_root().join("docs"));
    pages.retain(|file| file.extension().is_some_and(|end| end == "md"));
    pages.extend(["README.md", "ARCHITECTURE.md", "CHANGELOG.md"].map(|name| workspace_root().join(name)));
    let mut broken = Vec::new();
    for page in pages {
        for rest in fs::read_to_string(&page)?.split("](").skip(1) {
            let link = rest.split(')').next().unwrap_or_default();
            if !link.contains("://") && !leads_somewhere(&page, link) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
    Ok(())
}

fn leads_somewhere(page: &Path, link: &str) -> bool {
    let Some((file, anchor)) = link.split_once('#') else { return page.with_file_name(link).exists() };
    let target = if file.is_empty() { page.to_owned() } else { page.with_file_name(file) };
    let text = fs::read_to_string(target).unwrap_or_default();
    text.lines().filter(|line| line.starts_with('#')).any(|heading| anchor_of(heading) == anchor)
}

/// The anchor that GitHub gives a heading.
fn anchor_of(heading: &str) -> String {
    let mut anchor = heading.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
    anchor.retain(|c| c.is_alphanumeric() || "-_".contains(c));
    anchor
}

#[test]
fn every_test_and_crash_run_behind_a_guarantee_exists() -> Result<()> {
    let mut source = String::new();
    for file in
        ["crates", "xtask/src/crash"].iter().flat_map(|name| files_under(&workspace_root().join(name)))
    {
        if file.extension().is_some_and(|end| end == "rs") {
            source += &fs::read_to_string(file)?;
        }
    }
    let page = fs::read_to_string(workspace_root().join("docs/guarantee-tests.md"))?;
    // The tables follow the first heading, and their last column has the names in backquotes.
    let rows = page.lines().skip_while(|line| !line.starts_with("## "));
    let cells = rows.filter_map(|row| row.rsplit('|').nth(1));
    let mut names: Vec<&str> = cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect();
    assert!(!names.is_empty());
    names.retain(|name| !source.contains(&definition_of(name)));
    assert!(names.is_empty(), "these are missing: {names:#?}");
    Ok(())
}

fn definition_of(name: &str) -> String {
    if let Some(scenario) = name.strip_prefix("crash ") {
        format!("{scenario:?},")
    } else if let Some(module) = name.strip_suffix("::") {
        format!("mod {module};")
    } else {
        format!("fn {}(", name.rsplit("::").next().unwrap_or(name))
    }
}
