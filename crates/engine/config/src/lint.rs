//! Values that are legal but rarely what their author meant.

use std::collections::BTreeSet;

use tailrace_core::settings::{Declaration, Settings, Severity};

use crate::secrets::Secrets;

pub const TRAILING_COMMENT: &str = "a # after a value is part of it; move the comment to a line of its own";

/// Looks at each value that was read and has drawn no other complaint, and notes the secret ones.
pub fn values(settings: &mut Settings, secrets: &mut Secrets) {
    let faulted =
        settings.problems.iter().filter(|problem| problem.help.as_deref() == Some(TRAILING_COMMENT));
    let faulted: BTreeSet<_> = faulted.map(|problem| problem.place.clone()).collect();
    for (key, entry) in settings.entries.clone() {
        let covers = |d: &&Declaration| d.names().any(|name| Declaration::covers(name, &key));
        let Some(declared) = settings.declarations.iter().find(covers) else { continue };
        if declared.secret {
            secrets.hide_line(&entry);
            secrets.add_value(&entry.value);
        }
        if !faulted.contains(&entry.value_place)
            && let Some((severity, what, help)) = oddity(declared, &entry.value)
        {
            settings.report(severity, &key, format!("{key} {what}")).help(help);
        }
    }
}

fn oddity(declared: &Declaration, value: &str) -> Option<(Severity, &'static str, &'static str)> {
    // These hold text of another language, in which anything may be meant.
    let is_code = declared.is_code || ["regex", "date pattern"].contains(&&*declared.kind);
    let is_path = declared.kind == "path";
    let wrapped = |open, close| value.len() > 2 && value.starts_with(open) && value.ends_with(close);
    let is_token = |name: &str| name.len() > 1 && name.chars().all(|c| c.is_ascii_uppercase() || c == '_');
    let drive = matches!(value.as_bytes(), [letter, b':', b'\\' | b'/', ..] if letter.is_ascii_alphabetic());
    let (what, help) = if value.contains(" #") || value.contains("\t#") {
        ("seems to end in a comment", TRAILING_COMMENT)
    } else if value.contains(['\u{a0}', '\u{200b}', '\u{3000}', '\u{feff}']) {
        ("holds an invisible character, such as a no-break space", "retype the value")
    } else if value.contains(['“', '”', '‘', '’']) {
        ("holds curly quotes", "they often come from pasting; retype the value")
    } else if is_code {
        return None;
    } else if wrapped('<', '>') {
        ("looks like text still to be filled in", "replace it, brackets included")
    } else if value.strip_prefix('$').is_some_and(is_token) {
        (
            "looks like a token that a cluster manager should have replaced",
            "write ${env:NAME} for an environment variable",
        )
    } else if wrapped('"', '"') || wrapped('\'', '\'') {
        ("is in quotes, which are part of the value", "remove them unless they are meant")
    } else if drive {
        ("looks like a Windows path", "write the path on this host")
    } else if is_path && value.contains(',') {
        ("takes one path, so the comma is part of its name", "name a single path")
    } else if is_path && value.starts_with('~') {
        ("starts with ~, which is not expanded", "write ${env:HOME} for the home folder")
    } else if is_path && !value.starts_with(['/', '$']) {
        let what = "is relative to the folder that the agent is started in";
        return Some((Severity::Notice, what, "an absolute path is safer"));
    } else {
        return None;
    };
    Some((Severity::Warning, what, help))
}
