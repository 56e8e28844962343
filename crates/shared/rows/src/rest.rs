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

/// What is left of one array. Nulls keep the elements that leave something in their places.
#[derive(Default)]
pub(crate) struct RestOfArray {
    text: String,
    /// The elements since the last that left something.
    passed: usize,
}

impl RestOfArray {
    /// Notes what is left of the next element.
    pub fn push(&mut self, left: Option<String>) {
        let Some(left) = left else {
            self.passed += 1;
            return;
        };
        self.text.push(if self.text.is_empty() { '[' } else { ',' });
        self.text.extend(std::iter::repeat_n("null,", std::mem::take(&mut self.passed)));
        self.text.push_str(&left);
    }

    /// The array, unless nothing is left.
    pub fn finish(self) -> Option<String> {
        (!self.text.is_empty()).then(|| self.text + "]")
    }
}
