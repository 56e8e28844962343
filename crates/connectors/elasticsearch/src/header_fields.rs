//! `headerColumns`, which puts headers into documents as it puts them into a table's rows.

use tailrace_core::Event;
use tailrace_core::settings::Settings;
use tailrace_json::{lex, skip};

use crate::document;

/// Each field that a header fills, and that header.
#[derive(Clone)]
pub struct HeaderFields(Vec<(String, String)>);

impl HeaderFields {
    pub fn declare(settings: &mut Settings) -> Self {
        Self(settings.family("headerColumns.<field>", "The header that fills this field of the document."))
    }

    /// Sets the fields in the document that `out` holds from `start` on. They win over its own.
    pub fn fill(&self, event: Event<'_>, start: usize, out: &mut Vec<u8>) -> Result<(), String> {
        let mut found = Vec::new();
        for (field, header) in &self.0 {
            match event.header(header) {
                Some(_) if header == "timestamp" => {
                    found.push((field, document::spelled(document::time(event, 0)?)?.into()));
                }
                value => found.extend(value.map(|value| (field, value))),
            }
        }
        if found.is_empty() {
            return Ok(());
        }
        let own = out.split_off(start);
        out.push(b'{');
        for (name, member) in members(&own) {
            let name = lex::unquoted(name);
            if found.iter().all(|(field, _)| **field != name) {
                out.extend_from_slice(member);
                out.push(b',');
            }
        }
        for (field, value) in found {
            document::string(field, out);
            out.push(b':');
            document::string(&value, out);
            out.push(b',');
        }
        out.pop();
        out.push(b'}');
        Ok(())
    }
}

/// The quoted name and the whole text of each member of a valid object.
fn members(object: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    // It rests on the brace or comma before a member.
    let mut at = 0;
    std::iter::from_fn(move || {
        let start = Some(lex::blanks(object, at + 1)).filter(|&start| object.get(start) == Some(&b'"'))?;
        let name_end = skip(object, start)?;
        let end = skip(object, lex::blanks(object, lex::blanks(object, name_end) + 1))?;
        at = lex::blanks(object, end);
        Some((&object[start..name_end], &object[start..end]))
    })
}

#[cfg(test)]
mod tests {
    use tailrace_core::BatchBuilder;

    use super::*;

    fn filled(timestamp: &str, document: &str) -> Result<String, String> {
        let mut batch = BatchBuilder::default();
        batch.common_header("hostname", "a\"b");
        batch.common_header("timestamp", timestamp);
        batch.push(b"");
        let keys = [
            ("headerColumns.@timestamp", "timestamp"),
            ("headerColumns.host", "hostname"),
            ("headerColumns.zone", "absent"),
        ];
        let (fields, mut out) =
            (HeaderFields::declare(&mut Settings::of(keys)), format!("\n{document}").into_bytes());
        fields.fill(batch.finish().get(0).unwrap(), 1, &mut out)?;
        Ok(String::from_utf8(out.split_off(1)).unwrap())
    }

    #[test]
    fn a_header_that_is_set_wins_over_a_field() {
        let added = r#""@timestamp":"1970-01-01T00:00:01.500Z","host":"a\"b"}"#;
        let own = r#"{ "zone" : null , "\u0068ost":[1],"in":{"host":2} }"#;
        assert_eq!(filled("1500", own), Ok(format!(r#"{{"zone" : null,"in":{{"host":2}},{added}"#)));
        assert_eq!(filled("1970-01-01T01:00:01.5+01:00", "{ }"), Ok(format!("{{{added}")));
        assert!(filled("noon", "{}").is_err());
    }
}
