//! The reference page, made from what components declare.

use std::collections::BTreeSet;

use tailrace_core::plan::Registry;
use tailrace_core::settings::{Declaration, Effect, Settings};

use crate::{catalog, lists, routing};

const INTRODUCTION: &str = "\
# Component reference

Every key that Tailrace reads. `tailrace reference` prints this page from the declarations in the code, so change those and
not this file. [Configuration](configuration.md) explains the syntax.

A component's keys follow its prefix, such as `AGENT.sinks.NAME.`, and its `type` is its name in any letter case or one of
its Java classes. A time may carry a unit: `500ms`, `5s`, `15m`, `2h`, `1d`.
";

/// The text of `docs/reference.md`.
pub fn reference(registry: &Registry) -> String {
    let components = catalog::describe(registry);
    let mut page = format!("{INTRODUCTION}\n| Kind | Types |\n|---|---|\n");
    for of_kind in components.chunk_by(|a, b| a.kind == b.kind) {
        let link = |c: &catalog::Described| {
            format!("[{}](#{})", c.name, format!("{} {}", c.name, c.kind).to_lowercase().replace(' ', "-"))
        };
        let links: Vec<_> = of_kind.iter().map(link).collect();
        page += &format!("| {} | {} |\n", of_kind[0].kind, links.join(", "));
    }
    let mut common = |title: &str, prefix: &str, declare: fn(&mut Settings)| {
        let mut settings = Settings::default();
        declare(&mut settings);
        page += &format!("\n## {title}\n\nUnder `{prefix}`\n{}", tables(&settings.declarations));
    };
    common("Agent", "AGENT.", |settings| drop(lists::Lists::read(settings)));
    common("Every source", "AGENT.sources.NAME.", |settings| {
        lists::source_wiring(settings, &[]);
        routing::selector(settings, &[]);
    });
    common("Every sink", "AGENT.sinks.NAME.", |settings| drop(lists::sink_wiring(settings, &[])));
    common("Sink groups", "AGENT.sinkgroups.NAME.", |settings| drop(routing::group(settings, &[])));
    for component in &components {
        page += &format!("\n## {} {}\n\n{}\n", component.name, component.kind, component.summary);
        if !component.classes.is_empty() {
            page += &format!("\nJava class: `{}`\n", component.classes.join("`, `"));
        }
        page += &tables(&component.keys);
    }
    page
}

fn tables(keys: &[Declaration]) -> String {
    let (mut honoured, mut others) = (String::new(), String::new());
    let mut seen = BTreeSet::new();
    for key in keys.iter().filter(|key| seen.insert(&key.name)) {
        let names = key.names().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(" or ");
        let default = match &key.default {
            _ if key.required => "required".to_owned(),
            Some(default) if !default.is_empty() => format!("`{}`", tailrace_core::printable(default)),
            _ => String::new(),
        };
        match key.effect {
            Effect::Honoured => honoured += &row(&[&names, &key.kind, &default, &key.help]),
            Effect::None => others += &row(&[&names, "no effect", &key.help]),
            Effect::Refused => others += &row(&[&names, "refused", &key.help]),
        }
    }
    let table = |head: &str, rows: String| if rows.is_empty() { rows } else { format!("\n{head}\n{rows}") };
    table("| Key | Type | Default | Meaning |\n|---|---|---|---|", honoured)
        + &table("| Flume key | Here | Why |\n|---|---|---|", others)
}

fn row(cells: &[&str]) -> String {
    cells.iter().map(|cell| format!("| {} ", cell.replace('|', "\\|"))).collect::<String>() + "|\n"
}
