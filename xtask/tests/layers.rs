//! What each layer of the workspace must not know.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tailrace_core::plan::Registry;
use tailrace_testkit::{Result, run, workspace_root};

#[test]
fn no_crate_depends_on_a_layer_above_it_or_on_another_connector() -> Result<()> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["metadata", "--no-deps", "--offline", "--format-version=1"]).current_dir(workspace_root());
    let metadata: Value = serde_json::from_slice(&run(&mut cargo)?)?;
    let crates = Path::new(metadata["workspace_root"].as_str().unwrap()).join("crates");
    let folder =
        |path: &Value| Some(Path::new(path.as_str()?).strip_prefix(&crates).ok()?.to_str()?.to_owned());
    let mut edges = Vec::new();
    for package in metadata["packages"].as_array().unwrap() {
        let Some(manifest) = folder(&package["manifest_path"]) else { continue };
        // A crate's tests may use any other crate.
        let needed = package["dependencies"].as_array().unwrap().iter().filter(|used| used["kind"] != "dev");
        for used in needed.filter_map(|used| folder(&used["path"])) {
            edges.push((manifest.replace("/Cargo.toml", ""), used));
        }
    }
    assert!(edges.contains(&("engine/runtime".into(), "engine/core".into())), "{edges:?}");
    edges.retain(|(user, used)| !may_depend(user, used));
    assert!(edges.is_empty(), "these dependencies point the wrong way: {edges:?}");
    Ok(())
}

#[test]
fn the_architectures_map_is_the_folder_tree() -> Result<()> {
    let page = fs::read_to_string(workspace_root().join("ARCHITECTURE.md"))?;
    let map = page.lines().skip_while(|line| *line != "crates/").skip(1);
    let (mut drawn, mut layer) = (BTreeSet::new(), "");
    for line in map.take_while(|line| line.starts_with(' ')) {
        let folder = line.split_whitespace().next().unwrap();
        if line.starts_with("    ") {
            drawn.insert(workspace_root().join("crates").join(layer).join(folder));
        } else {
            layer = folder;
        }
    }
    let mut present = BTreeSet::new();
    for layer in fs::read_dir(workspace_root().join("crates"))? {
        let folders = fs::read_dir(layer?.path())?.flatten().map(|entry| entry.path());
        present.extend(folders.filter(|folder| folder.join("Cargo.toml").exists()));
    }
    assert!(!present.is_empty());
    assert_eq!(drawn, present);
    Ok(())
}

/// Both are folders under `crates`, such as `engine/core`.
fn may_depend(user: &str, used: &str) -> bool {
    let layer = |folder: &'_ str| folder.split('/').next().unwrap().to_owned();
    let is_base = |folder| ["engine/core", "engine/disk"].contains(&folder);
    let is_iceberg = |folder: &str| folder.starts_with("connectors/iceberg");
    match (&*layer(user), &*layer(used)) {
        _ if is_base(user) => false,
        ("shared", "engine") => is_base(used),
        ("connectors", "connectors") => is_iceberg(user) && is_iceberg(used),
        (_, "engine" | "shared") => true,
        ("tailrace", "connectors" | "interceptors") | ("testing", _) => true,
        _ => false,
    }
}

/// Types that are also words of the engine's own, so that only a whole string counts as naming one.
const PLAIN_WORDS: &[&str] =
    &["dedup", "exec", "host", "http", "null", "remove_header", "script", "seq", "static", "window"];

/// Types that the engine may name: Flume's header for an event's time, and a channel that is the engine's own.
const SHARED_NAMES: &[&str] = &["timestamp", "jdbc"];

#[test]
fn the_engine_names_no_type_or_key_of_a_connector() -> Result<()> {
    let names = connectors_names()?;
    assert_eq!(mentioned("warn(\"hdfs.path\", KAFKA)", &names), ["hdfs.path", "hdfs", "kafka"]);
    let mut files = Vec::new();
    for engine_crate in fs::read_dir(workspace_root().join("crates/engine"))? {
        add_sources(&engine_crate?.path().join("src"), &mut files)?;
    }
    assert!(files.iter().any(|file| file.ends_with("core/src/lib.rs")));
    let mut found = Vec::new();
    // What Flume has and Tailrace lacks is no connector, and the advice there names what to use instead.
    for file in files.iter().filter(|file| !file.ends_with("config/src/lacking.rs")) {
        let text = fs::read_to_string(file)?;
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap().split("#[test]").next().unwrap();
        for (line, number) in code.lines().zip(1..).filter(|(line, _)| !line.trim().starts_with("//")) {
            for name in mentioned(line, &names) {
                found.push(format!("{}:{number}: {name}", file.display()));
            }
        }
    }
    assert!(found.is_empty(), "let the connector declare these in its plan:\n{}", found.join("\n"));
    Ok(())
}

/// The keys that a line has as whole words, and the types that it has anywhere and in any letter case.
fn mentioned<'a>(line: &str, names: &'a Names) -> Vec<&'a String> {
    let words = line.split(|c: char| !c.is_alphanumeric() && !"._-".contains(c));
    let keys = words.filter_map(|word| names.keys.get(word.trim_end_matches('.')));
    let lower_case = line.to_lowercase();
    let types = names.types.iter().filter(|name| {
        if PLAIN_WORDS.contains(&name.as_str()) {
            line.contains(&format!("\"{name}\""))
        } else {
            lower_case.contains(*name)
        }
    });
    keys.chain(types).collect()
}

#[derive(Default)]
struct Names {
    types: BTreeSet<String>,
    keys: BTreeSet<String>,
}

/// The types and keys of every connector and interceptor, from the reference page, which another test keeps
/// current. Keys that the engine has too are left out, and so are those that are one plain word, such as `format`.
fn connectors_names() -> Result<Names> {
    let mut engine = Registry::default();
    tailrace_channel::register(&mut engine);
    let page = fs::read_to_string(workspace_root().join("docs/reference.md"))?;
    let mut names = Names::default();
    let mut engine_keys = BTreeSet::new();
    for section in page.split("\n## ").skip(1) {
        let first_cells = section.lines().filter_map(|row| row.strip_prefix("| ")?.split(" | ").next());
        let keys = first_cells.flat_map(|cell| cell.split('`').skip(1).step_by(2));
        let keys = keys.filter(|key| !key.chars().all(|c| c.is_lowercase()));
        let is_own_channel = |name| engine.channels.iter().any(|own| own.name == name);
        match section.lines().next().unwrap().split_once(' ') {
            Some(("Every", _)) => engine_keys.extend(keys),
            Some((name, "channel")) if is_own_channel(name) => engine_keys.extend(keys),
            Some((name, "source" | "channel" | "sink" | "interceptor")) => {
                names.types.insert(name.to_owned());
                names.keys.extend(keys.map(str::to_owned));
            }
            _ => engine_keys.extend(keys),
        }
    }
    names.types.retain(|name| !SHARED_NAMES.contains(&name.as_str()));
    names.keys.retain(|key| !engine_keys.contains(key.as_str()));
    Ok(names)
}

/// Adds the Rust files under a folder, without those of tests.
fn add_sources(folder: &Path, files: &mut Vec<PathBuf>) -> Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.file_stem().is_some_and(|stem| stem == "tests") {
            continue;
        } else if path.is_dir() {
            add_sources(&path, files)?;
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.push(path);
        }
    }
    Ok(())
}
