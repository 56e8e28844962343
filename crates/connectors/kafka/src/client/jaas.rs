//! As much of Java's login configuration as names a module and its options.

use std::collections::BTreeMap;

/// One login module.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Login {
    /// The class without its package.
    pub module: String,
    pub options: BTreeMap<String, String>,
}

/// Reads `MODULE required name="value" ...;`, alone or in the given section of a file. An error
/// never quotes the text, which holds passwords.
pub fn parse(text: &str, section: Option<&str>) -> Result<Login, String> {
    let words = words(text)?;
    let start = match section {
        None => 0,
        Some(name) => {
            let found = words.windows(2).position(|pair| pair[0] == name && pair[1] == "{");
            found.ok_or_else(|| format!("it has no section {name}"))? + 2
        }
    };
    let [class, _flag, rest @ ..] = &words[start..] else { return Err("it names no login module".into()) };
    let mut rest = rest;
    let module = class.rsplit('.').next().unwrap_or_default().to_owned();
    let mut login = Login { module, ..Login::default() };
    loop {
        match rest {
            [name, equals, value, later @ ..] if equals == "=" => {
                login.options.insert(name.clone(), value.clone());
                rest = later;
            }
            [end, ..] if end == ";" => return Ok(login),
            _ => return Err("its options must read name=\"value\" and end in a semicolon".into()),
        }
    }
}

fn words(mut text: &str) -> Result<Vec<String>, String> {
    let mut words = Vec::new();
    loop {
        text = text.trim_start();
        let mut chars = text.chars();
        match chars.next() {
            None => return Ok(words),
            _ if text.starts_with("//") => text = text.split_once('\n').map_or("", |(_, rest)| rest),
            _ if text.starts_with("/*") => text = text.split_once("*/").map_or("", |(_, rest)| rest),
            Some(quote @ ('"' | '\'')) => {
                let mut word = String::new();
                loop {
                    match chars.next().ok_or("a quote is not closed")? {
                        '\\' => word.extend(chars.next()),
                        c if c == quote => break,
                        c => word.push(c),
                    }
                }
                words.push(word);
                text = chars.as_str();
            }
            Some(_) => {
                let end = text.find(|c: char| c.is_whitespace() || "{};=".contains(c)).unwrap_or(text.len());
                let (word, rest) = text.split_at(end.max(1));
                words.push(word.to_owned());
                text = rest;
            }
        }
    }
}
