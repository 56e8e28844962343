//! Config filters, which keep secrets out of the file: `${NAME['KEY']}` asks the filter `NAME`.

mod external;
mod hadoop;
mod jceks;

use std::collections::{BTreeMap, BTreeSet};

use tailrace_core::plan::Component;
use tailrace_core::settings::{Place, Problem, Settings, Severity};

use crate::secrets::Secrets;
use crate::{Purpose, properties};

/// Looks a key up.
pub type Filter = Box<dyn Fn(&str, Purpose) -> Result<String, Miss>>;

/// Why a filter gave no value.
#[derive(Clone)]
pub enum Miss {
    /// `check` cannot know it.
    Unknown(String),
    /// The agent cannot start.
    Failed(String),
}

pub const FILTERS: [Component<Filter>; 3] = [ENV, external::EXTERNAL, hadoop::HADOOP];

const ENV: Component<Filter> = Component {
    name: "env",
    classes: &["org.apache.flume.configfilter.EnvironmentVariableConfigFilter"],
    summary: "Gives the environment variable of that name.",
    configure: |settings| {
        let environment = settings.environment.clone();
        Box::new(move |key, _| match environment.variables.get(key) {
            Some(value) => Ok(value.clone()),
            None => Err(Miss::Failed(format!("the variable {key} is not set"))),
        })
    },
};

/// The filter and key in `f['KEY']`, `f["KEY"]` or `f[KEY]`.
pub fn reference(inside: &str) -> Option<(&str, &str)> {
    let (filter, key) = inside.strip_suffix(']')?.split_once('[')?;
    let key =
        ['\'', '"'].iter().find_map(|&quote| key.strip_prefix(quote)?.strip_suffix(quote)).unwrap_or(key);
    let is_name =
        |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    (is_name(filter) && is_name(key)).then_some((filter, key))
}

/// Replaces the references among an agent's values, and returns the places of those that stay unknown.
/// A filter is `None` if its own keys are at fault.
pub fn apply(
    filters: &BTreeMap<String, Option<Filter>>,
    agent: &mut Settings,
    purpose: Purpose,
    secrets: &mut Secrets,
) -> BTreeSet<Place> {
    let mut answers = BTreeMap::new();
    let mut unknown = BTreeSet::new();
    for entry in agent.entries.values_mut().filter(|entry| entry.value.contains("${")) {
        let place = &entry.value_place;
        let mut pieces = entry.value.split("${");
        let mut value = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let found = piece.split_once('}').and_then(|(inside, after)| Some((reference(inside)?, after)));
            let mut report =
                |severity, message| agent.problems.push(Problem::new(severity, place.clone(), message));
            if let Some(((name, key), after)) = found {
                let ask = |filter: &Filter| {
                    let asked = (name.to_owned(), key.to_owned());
                    answers.entry(asked).or_insert_with(|| filter(key, purpose)).clone()
                };
                match filters.get(name).map(|filter| filter.as_ref().map(ask)) {
                    Some(Some(Ok(secret))) => {
                        secrets.add_value(properties::trim(&secret));
                        entry.sensitive = true;
                        value += &(secret + after);
                        continue;
                    }
                    Some(Some(Err(Miss::Failed(why)))) => report(
                        Severity::Error,
                        format!("config filter \"{name}\" has no value for {key}: {why}"),
                    ),
                    Some(Some(Err(Miss::Unknown(why)))) => {
                        report(Severity::Notice, format!("this value is not checked: {why}"))
                    }
                    Some(None) => {}
                    None => report(
                        Severity::Warning,
                        format!(
                            "${{{name}[...]}} stays as written: \"{name}\" is not listed in configfilters"
                        ),
                    ),
                }
                if filters.contains_key(name) {
                    unknown.insert(place.clone());
                }
            }
            value += &format!("${{{piece}");
        }
        entry.value = properties::trim(&value).to_owned();
    }
    agent.entries.retain(|_, entry| !entry.value.is_empty());
    unknown
}
