//! Letting one component read its keys, and collecting what is wrong with them.

use std::collections::{BTreeMap, BTreeSet};

use tailrace_core::plan::{Component, InterceptorPlan, Kind, Registry};
use tailrace_core::settings::{Place, Problem, Settings, Severity};

use crate::entries::take_prefix;
use crate::secrets::Secrets;
use crate::suggest::nearest;
use crate::{Purpose, catalog, filters, fingerprint, lint, strays};

/// Configures components. Each one's settings come from [`take_listed`] and end in [`Reader::finish`].
pub struct Reader<'a> {
    pub registry: &'a Registry,
    pub problems: &'a mut Vec<Problem>,
    pub secrets: &'a mut Secrets,
}

impl Reader<'_> {
    /// The name of the component that `type` names, and its plan.
    pub fn configure<P>(
        &mut self,
        kind: Kind,
        components: &[Component<P>],
        settings: &mut Settings,
    ) -> Option<(&'static str, P)> {
        let component = catalog::find(self.registry, kind, components, settings)?;
        let plan = (component.configure)(settings);
        strays::of_component(settings, self.registry, self.secrets);
        Some((component.name, plan))
    }

    /// The interceptors of a source or sink, in order.
    pub fn interceptors(&mut self, owner: &mut Settings, names: &[String]) -> Vec<(String, InterceptorPlan)> {
        let mut plans = BTreeMap::new();
        for name in names {
            let Some(mut settings) = take_listed(owner, "interceptors", "interceptor", name) else {
                continue;
            };
            settings.label += &format!(" of {}", owner.label);
            if let Some((_, plan)) =
                self.configure(Kind::Interceptor, &self.registry.interceptors, &mut settings)
            {
                let fingerprint = fingerprint::of_interceptor(&settings);
                plans.insert(name, InterceptorPlan { fingerprint, ..plan });
            }
            self.finish(settings);
        }
        strays::unlisted(owner, "interceptors", "interceptor", names);
        // Unlike the other lists, this one runs a name as often as it appears.
        let written = owner.text_of("interceptors").unwrap_or_default().split_whitespace();
        let written = written.take_while(|word| names.iter().any(|name| name == word)).map(str::to_owned);
        written.filter_map(|name| plans.get(&name).cloned().map(|plan| (name, plan))).collect()
    }

    /// Applies the config filters, and returns the places of values that they did not give.
    pub fn apply_filters(
        &mut self,
        agent: &mut Settings,
        names: &[String],
        purpose: Purpose,
    ) -> BTreeSet<Place> {
        let mut configured = BTreeMap::new();
        for name in names {
            let usable = configured.entry(name.clone()).or_default();
            let Some(mut settings) = take_listed(agent, "configfilters", "config filter", name) else {
                continue;
            };
            let filter = self.configure(Kind::Filter, &filters::FILTERS, &mut settings);
            if settings.problems.iter().all(|problem| problem.severity < Severity::Error) {
                *usable = filter.map(|(_, filter)| filter);
            }
            self.finish(settings);
        }
        filters::apply(&configured, agent, purpose, self.secrets)
    }

    pub fn finish(&mut self, mut settings: Settings) {
        lint::values(&mut settings, self.secrets);
        self.problems.append(&mut settings.problems);
    }
}

/// Takes the keys of a name in one of `parent`'s lists.
pub fn take_listed(parent: &mut Settings, list: &str, what: &str, name: &str) -> Option<Settings> {
    let entries = take_prefix(&mut parent.entries, &format!("{list}.{name}."));
    let first = entries.values().map(|entry| &entry.key_place).min();
    let Some(place) = entries.get("type").map(|entry| &entry.value_place).or(first).cloned() else {
        let configured = parent.entries.keys().filter_map(|key| key.strip_prefix(list)?.split('.').nth(1));
        let help = match nearest(name, configured) {
            _ if name.contains(',') => "separate names with spaces, not commas".to_owned(),
            Some(meant) => format!("did you mean \"{meant}\"? If not, add its keys under {list}.{name}"),
            None => format!("add its keys under {list}.{name}, or remove it from the list"),
        };
        parent.error(list, format!("{what} \"{name}\" is listed but not configured")).help(help);
        return None;
    };
    let label = format!("{what} \"{name}\"");
    Some(Settings { label, place, entries, environment: parent.environment.clone(), ..Settings::default() })
}
