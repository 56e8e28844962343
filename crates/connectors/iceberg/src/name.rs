//! The `table` key, which may hold escapes.

use std::fmt;

use iceberg::TableIdent;
use tailrace_core::settings::Settings;
use tailrace_core::{ErrorKind, Event, Reason};
use tailrace_iceberg_catalog::table_ident;
use tailrace_java::Escapes;

/// The longest header value in a name.
const VALUE_BYTES_MAX: usize = 100;
/// The longest text between two dots. File systems and the Hive Metastore stop at 255, and `.db` may be added.
const PART_BYTES_MAX: usize = 252;

/// The name of one table, such as `logs.web`, or of many, such as `logs.%{app}`.
#[derive(Clone, Debug, Default)]
pub struct TableName {
    text: String,
    fixed: Option<TableIdent>,
    escapes: Option<Escapes>,
}

impl TableName {
    pub(crate) fn declare(settings: &mut Settings) -> Self {
        let help = "The table, as `namespace.name`. It may have escapes such as `%{header}` and `%Y`.";
        settings.key("table", help).needed().parsed("text", Self::parse).unwrap_or_default()
    }

    fn parse(text: &str) -> Result<Self, String> {
        if !text.contains('%') {
            return Ok(Self { text: text.to_owned(), fixed: Some(table_ident(text)?), escapes: None });
        }
        let escapes = Escapes::parse(text)?;
        if let Some(letter) = escapes.unknown_escapes().first() {
            return Err(format!("%{letter} is not an escape"));
        }
        table_ident(&literals(text).join("x"))?;
        Ok(Self { text: text.to_owned(), fixed: None, escapes: Some(escapes) })
    }

    /// The table, if the name has no escapes.
    pub fn fixed(&self) -> Option<&TableIdent> {
        self.fixed.as_ref()
    }

    /// Whether some event could go to this table.
    pub fn matches(&self, table: &TableIdent) -> bool {
        let name = table.to_string();
        let dots = |text: &str| text.matches('.').count();
        let literals = literals(&self.text);
        let [first, middle @ .., last] = &literals[..] else { return name == self.text };
        let between = name.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
        let skip = |rest: &'_ str, literal: &&str| rest.split_once(literal).map(|(_, after)| after.len());
        let has_middle = |between: &str| {
            middle.iter().try_fold(between.len(), |left, part| skip(&between[between.len() - left..], part))
        };
        dots(&name) == dots(&literals.concat()) && between.and_then(has_middle).is_some()
    }

    /// Whether all events of a batch are known to go to one table.
    pub(crate) fn is_shared_by(&self, batch: &tailrace_core::Batch) -> bool {
        self.escapes.as_ref().is_none_or(|escapes| {
            let time = escapes.needs_time().then_some("timestamp");
            escapes.headers().chain(time).all(|header| batch.shares_header(header))
        })
    }

    /// Puts the name of an event's table in `name`, or says why it has none. Times are in UTC, and are the
    /// present for an event without a `timestamp` header.
    pub(crate) fn expand(&mut self, event: Event<'_>, now_ms: i64, name: &mut String) -> Result<(), Reason> {
        name.clear();
        let Some(escapes) = &mut self.escapes else {
            name.push_str(&self.text);
            return Ok(());
        };
        let time = (escapes.needs_time() && event.header("timestamp").is_none()).then_some(now_ms);
        escapes.expand(event, time, name, put_header)?;
        if name.len() > PART_BYTES_MAX && name.split('.').any(|part| part.len() > PART_BYTES_MAX) {
            let why = format!("its headers give a table or namespace a name of over {PART_BYTES_MAX} bytes");
            return Err(ErrorKind::TooLarge.reason(why));
        }
        Ok(())
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// A value cannot add a dot or a slash, so it stays within its part of the name and within the warehouse.
/// It is lowered because Hive and most query engines take `Web` and `web` for one table.
fn put_header(header: &str, value: &str, name: &mut String) -> Result<(), String> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-';
    if value.is_empty() {
        return Err(format!("the header \"{header}\", which names the table, is missing or empty"));
    }
    if value.len() > VALUE_BYTES_MAX || !value.bytes().all(is_plain) {
        return Err(format!(
            "the header \"{header}\" names the table, so it must be at most {VALUE_BYTES_MAX} ASCII letters, \
             digits, _ and -"
        ));
    }
    name.extend(value.chars().map(|c| c.to_ascii_lowercase()));
    Ok(())
}

/// The text before, between and after the escapes.
fn literals(text: &str) -> Vec<&str> {
    let mut parts = text.split('%');
    let first = parts.next();
    let after_escape = parts.map(|part| {
        let mut chars = part.chars();
        match chars.next() {
            Some('{') => part.split_once('}').map_or("", |(_, rest)| rest),
            Some('[') => part.split_once(']').map_or("", |(_, rest)| rest),
            _ => chars.as_str(),
        }
    });
    first.into_iter().chain(after_escape).collect()
}

#[cfg(test)]
mod tests {
    use tailrace_core::Batch;

    use super::*;

    fn expand(pattern: &str, value: &str) -> Result<String, String> {
        let batch = Batch::of([""]).with_header("app", value);
        let mut name = String::new();
        TableName::parse(pattern)?
            .expand(batch.get(0).unwrap(), 1_767_225_600_000, &mut name)
            .map_err(|reason| reason.text)?;
        Ok(name)
    }

    #[test]
    fn a_header_stays_within_its_part_of_the_name() {
        assert_eq!(expand("logs.%{app}_%Y", "Web-1").unwrap(), "logs.web-1_2026");
        for value in ["", "..", "../../etc", "a.b", "a/b", "a b", "é", &"x".repeat(101)] {
            assert!(expand("logs.%{app}", value).unwrap_err().contains("\"app\""), "{value}");
        }
        assert!(expand("%{app}%{app}.%{app}%{app}", &"x".repeat(100)).is_ok());
        assert!(expand("logs.%{app}%{app}%{app}", &"x".repeat(100)).unwrap_err().contains("over 252 bytes"));
    }

    #[test]
    fn a_pattern_needs_a_namespace_of_its_own() {
        assert!(TableName::parse("%{db.table}").is_err());
        assert!(TableName::parse("%{db}.%{table}").is_ok());
    }

    #[test]
    fn a_pattern_matches_the_tables_it_could_name() {
        let matches = |pattern, name| TableName::parse(pattern).unwrap().matches(&table_ident(name).unwrap());
        assert!(matches("logs.app_%{a}_%Y", "logs.app_web_2026"));
        assert!(matches("logs.web", "logs.web"));
        assert!(!matches("logs.web", "logs.web2"));
        assert!(!matches("logs.app_%{a}_%Y", "logs.app_web"));
        assert!(!matches("logs.%{a}", "logs.old.web"));
        assert!(!matches("logs.%{a}", "other.web"));
    }
}
