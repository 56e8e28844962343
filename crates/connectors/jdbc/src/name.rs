//! Table names as people write them in SQL.

use std::fmt;

/// `name` or `schema.name`. Either part may be in double quotes or backticks.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Name {
    pub schema: Option<Part>,
    pub table: Part,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Part {
    pub text: String,
    pub is_quoted: bool,
}

impl Name {
    pub fn of(table: &str) -> Self {
        Self { schema: None, table: Part { text: table.to_owned(), is_quoted: false } }
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        let mut parts = Vec::new();
        let (mut part, mut quote, mut chars) = (Part::default(), None, text.chars().peekable());
        while let Some(c) = chars.next() {
            match (quote, c) {
                (None, '"' | '`') => (quote, part.is_quoted) = (Some(c), true),
                (None, '.') => parts.push(std::mem::take(&mut part)),
                (Some(open), _) if open == c && chars.next_if_eq(&c).is_none() => quote = None,
                _ => part.text.push(c),
            }
        }
        let is_empty = parts.iter().chain([&part]).any(|part| part.text.is_empty());
        if quote.is_some() || parts.len() > 1 || is_empty {
            return Err("it must be name or schema.name, with quotes round a part that holds a dot".into());
        }
        Ok(Self { schema: parts.pop(), table: part })
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |part: &Part| {
            if part.is_quoted { tailrace_postgres_client::quote(&part.text) } else { part.text.clone() }
        };
        f.write_str(&self.schema.iter().chain([&self.table]).map(show).collect::<Vec<_>>().join("."))
    }
}

#[cfg(test)]
mod tests {
    use super::Name;

    #[test]
    fn quotes_protect_dots_and_quotes() {
        let name = Name::parse(r#"app.`a.b``c"`"#).unwrap();
        assert_eq!((name.schema.clone().unwrap().text, &*name.table.text), ("app".into(), "a.b`c\""));
        assert_eq!(Name::parse(&name.to_string()), Ok(name));
        assert!(["", "a.", "\"a", "a.b.c"].iter().all(|bad| Name::parse(bad).is_err()));
    }
}
