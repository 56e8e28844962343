//! Keeping secrets out of messages and shown lines.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use tailrace_core::settings::Entry;

const MASK: &str = "****";

/// A shorter value would match ordinary words and numbers. Messages about a key never quote its
/// secret value, so this only bounds the second line of defence.
const MASKED_CHARS_MIN: usize = 4;

/// The secrets that a configuration holds.
#[derive(Debug, Clone, Default)]
pub struct Secrets {
    values: BTreeSet<String>,
    /// The column from which a line is hidden, by file and line.
    columns: BTreeMap<(Arc<str>, u32), u32>,
}

impl Secrets {
    /// No secrets.
    pub const NONE: Self = Self { values: BTreeSet::new(), columns: BTreeMap::new() };

    /// Masks the values of `other` too.
    pub fn merge(&mut self, other: Self) {
        self.values.extend(other.values);
    }

    /// `text` with every known secret masked.
    pub fn mask(&self, text: &str) -> String {
        let mut found: Vec<_> = self.values.iter().filter(|value| text.contains(*value)).collect();
        found.sort_by_key(|value| std::cmp::Reverse(value.len()));
        found.into_iter().fold(text.to_owned(), |text, value| text.replace(value, MASK))
    }

    pub(crate) fn add_value(&mut self, value: &str) {
        if value.chars().count() >= MASKED_CHARS_MIN {
            // This is how it stands between the quotes of a JSON string.
            let quoted = value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            for spelling in [value.to_owned(), quoted] {
                self.values.extend([tailrace_core::printable(&spelling), spelling]);
            }
        }
    }

    /// Hides an entry's value where its line is shown.
    pub(crate) fn hide_line(&mut self, entry: &Entry) {
        let place = &entry.value_place;
        if *place != entry.key_place {
            self.columns.insert((place.file.clone(), place.line), place.column);
        }
    }

    /// Hides what looks like a secret, which covers keys that no component declares.
    pub(crate) fn guess(&mut self, key: &str, entry: &Entry) {
        let assigned = entry.value.rsplit_once(['=', ':']).is_some_and(|(names, _)| looks_secret(names));
        // The first three parts name the agent and the component.
        let own = key.splitn(4, '.').nth(3).unwrap_or(key);
        if looks_secret(own) || assigned || has_password_option(&entry.value) {
            self.hide_line(entry);
        }
        if let Some(credentials) = uri_credentials(&entry.value) {
            self.add_value(credentials);
        }
    }

    /// The `text` of the last of `lines`, which continue each other, as it may be shown.
    pub(crate) fn mask_line(&self, file: &Arc<str>, lines: RangeInclusive<u32>, text: &str) -> String {
        let last = *lines.end();
        let text = match self.columns.range((file.clone(), *lines.start())..=(file.clone(), last)).next() {
            Some(((_, line), _)) if *line < last => MASK.to_owned(),
            Some((_, column)) => text.chars().take(*column as usize - 1).chain(MASK.chars()).collect(),
            None => text.to_owned(),
        };
        uri_credentials(&text).map_or_else(|| text.clone(), |credentials| text.replace(credentials, MASK))
    }
}

/// Whether a key or variable of this name probably holds a secret.
pub fn looks_secret(name: &str) -> bool {
    const PARTS: [&str; 15] = [
        "credentials",
        "userinfo",
        "keystorekey",
        "passw",
        "pasw",
        "passphrase",
        "secret",
        "token",
        "jaas",
        "apikey",
        "accesskey",
        "privatekey",
        "consumerkey",
        "accountkey",
        "authorization",
    ];
    let plain = crate::suggest::plain(name);
    PARTS.iter().any(|part| plain.contains(part))
        || plain.ends_with("pass")
        || (plain.ends_with("pwd") && !name.ends_with(":PWD") && name != "PWD")
}

/// Whether a command line holds a password, as those of `curl` and `mysql` often do.
fn has_password_option(command: &str) -> bool {
    let words: Vec<_> = command.split_whitespace().collect();
    command.contains("--password")
        || (command.contains("mysql") && command.contains(" -p"))
        || words.windows(2).any(|pair| matches!(pair, ["-u" | "--user", login] if login.contains(':')))
}

/// The `user:password` of a URI. S3 secret keys hold slashes, so only a port number rules one out.
fn uri_credentials(text: &str) -> Option<&str> {
    text.split("://").zip(text.split("://").skip(1)).find_map(|(before, rest)| {
        let is_bucket = ["s3", "s3a", "s3n", "oss"].iter().any(|scheme| before.ends_with(scheme));
        let (credentials, _) = rest.split_whitespace().next()?.rsplit_once('@')?;
        let (user, password) = credentials.split_once(':')?;
        let is_port = password.split_once('/').is_some_and(|(port, _)| port.parse::<u16>().is_ok());
        (!user.contains('/') && (is_bucket || !is_port)).then_some(credentials)
    })
}
