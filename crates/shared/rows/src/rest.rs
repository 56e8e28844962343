//! The JSON text of `_rest`.

use std::collections::{HashMap, HashSet};

use crate::cursor::Member;

/// What is left of one object: members that have no place, and what is left of those that have one.
#[derive(Default)]
pub(crate) struct Rest<'m, 'a>(Vec<(&'m Member<'a>, String)>);

impl<'m, 'a> Rest<'m, 'a> {
    pub fn push(&mut self, member: &'m Member<'a>, value: String) {
        self.0.push((member, value));
    }

    /// The object, unless nothing is left. Most readers of JSON keep one value for a name, so a name that comes
    /// again gets a number: `id`, `id__2`.
    pub fn finish(self) -> Option<String> {
        let key = |member: &'m Member<'a>| member.name.as_deref().unwrap_or(member.written);
        let keys: HashSet<&str> = self.0.iter().map(|(member, _)| key(member)).collect();
        let mut counts = HashMap::<&str, usize>::new();
        let mut text = String::new();
        for (member, value) in &self.0 {
            let count = counts.entry(key(member)).or_default();
            *count += 1;
            while *count > 1 && keys.contains(format!("{}__{count}", key(member)).as_str()) {
                *count += 1;
            }
            let number = if *count > 1 { format!("__{count}") } else { String::new() };
            text.extend([if text.is_empty() { "{\"" } else { ",\"" }, member.written, &number, "\":", value]);
        }
        (!text.is_empty()).then(|| text + "}")
    }
}

/// What is left of an array, given what is left of each element. Nulls keep the others in their places.
pub(crate) fn of_elements(elements: &[Option<String>]) -> Option<String> {
    let last = elements.iter().rposition(Option::is_some)?;
    let texts: Vec<_> = elements[..=last].iter().map(|rest| rest.as_deref().unwrap_or("null")).collect();
    Some(format!("[{}]", texts.join(",")))
}
