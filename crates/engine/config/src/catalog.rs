//! Finding the component that a `type` names, and saying what to do when there is none.

use std::sync::Arc;

use tailrace_core::plan::{Component, KeylessSinks, Kind, Optional, Registry};
use tailrace_core::settings::{Declaration, Environment, Settings};

use crate::lacking::LACKING;
use crate::suggest::nearest;

/// Reads `type` and returns the component that it names, or reports why there is none.
pub fn find<'a, P>(
    registry: &Registry,
    kind: Kind,
    components: &'a [Component<P>],
    settings: &mut Settings,
) -> Option<&'a Component<P>> {
    let written: String =
        settings.key("type", "Set it to the component's name or Java class.").needed().optional()?;
    if let Some(component) = components.iter().find(|component| component.is_called(&written)) {
        return Some(component);
    }
    let is_built = |name| components.iter().any(|component| component.name == name);
    let is_left_out = |optional: &&Optional| {
        optional.kind == kind && !is_built(optional.name) && means(&written, optional.name, optional.class)
    };
    if let Some(Optional { name, feature, .. }) = registry.optional.iter().find(is_left_out) {
        let message =
            format!("the {name} {kind} needs the feature \"{feature}\", which this build leaves out");
        settings.error("type", message).help(format!("use a build that was made with --features {feature}"));
        return None;
    }
    let names = || components.iter().map(|component| component.name);
    let all = names().collect::<Vec<_>>().join(", ");
    let lacking =
        LACKING.iter().find(|(of, alias, class, _)| *of == kind && means(&written, alias, Some(class)));
    let classes = components.iter().flat_map(|component| component.classes).copied();
    let meant = nearest(&written, names().chain(classes.clone()))
        .or_else(|| nearest(&format!("{written}$Builder"), classes.clone()))
        .or_else(|| classes.clone().find(|class| is_flume_class(&written, without_package(class))));
    let unknown = format!("there is no {kind} of type \"{written}\"");
    let (message, help) = match (lacking, meant) {
        (_, Some(meant)) if meant.eq_ignore_ascii_case(&written) => {
            (unknown, format!("class names are case-sensitive; did you mean \"{meant}\"?"))
        }
        (Some((_, alias, _, instead)), _) => {
            (format!("Tailrace does not have Flume's {alias} {kind} ({written})"), (*instead).to_owned())
        }
        _ if written.contains(" #") || written.contains("\t#") => {
            (unknown, crate::lint::TRAILING_COMMENT.to_owned())
        }
        (_, Some(meant)) => (unknown, format!("did you mean \"{meant}\"?")),
        _ if written.contains('.') => (
            format!("{written} is a Java class, which Tailrace cannot run"),
            format!(
                "its name does not say what it does, so read its source and choose the built-in {kind} that does the \
                 same. Then write in a file passed with --class-map:\n  {written}.type = TYPE\nthe built-in types are {all}"
            ),
        ),
        _ => (unknown, format!("the types are {all}")),
    };
    settings.error("type", message).help(help);
    None
}

fn means(written: &str, alias: &str, class: Option<&str>) -> bool {
    alias.eq_ignore_ascii_case(written) || class.is_some_and(|class| is_flume_class(written, class))
}

/// Whether it names this class in any of Flume's packages, and in any letter case.
fn is_flume_class(written: &str, class: &str) -> bool {
    written.to_ascii_lowercase().starts_with("org.apache.flume.")
        && without_package(written).eq_ignore_ascii_case(class)
}

fn without_package(class: &str) -> &str {
    class.rsplit('.').next().unwrap_or(class)
}

/// Plans any sink of a build with none of its keys set. The complaints about those that it needs mean nothing.
pub fn keyless_sinks(registry: &Registry, environment: Arc<Environment>) -> KeylessSinks {
    let sinks: Vec<_> = registry.sinks.iter().map(|sink| (sink.name, sink.configure)).collect();
    Arc::new(move |kind| {
        let (_, configure) = sinks.iter().find(|(name, _)| *name == kind)?;
        Some(configure(&mut Settings { environment: environment.clone(), ..Settings::default() }))
    })
}

/// A component and the keys that it declares.
pub struct Described {
    pub kind: Kind,
    pub name: &'static str,
    pub classes: &'static [&'static str],
    pub summary: &'static str,
    pub keys: Vec<Declaration>,
}

/// Every component of a build.
pub fn describe(registry: &Registry) -> Vec<Described> {
    fn each<P>(kind: Kind, components: &[Component<P>]) -> Vec<Described> {
        let mut described = Vec::new();
        for &Component { name, classes, summary, configure } in components {
            let mut settings = Settings::default();
            configure(&mut settings);
            described.push(Described { kind, name, classes, summary, keys: settings.declarations });
        }
        described.sort_by_key(|component| component.name.to_ascii_lowercase());
        described
    }
    let kinds = [
        each(Kind::Source, &registry.sources),
        each(Kind::Interceptor, &registry.interceptors),
        each(Kind::Channel, &registry.channels),
        each(Kind::Sink, &registry.sinks),
        each(Kind::Filter, &crate::filters::FILTERS),
    ];
    kinds.into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_component_that_the_build_leaves_out_names_its_feature() {
        let optional =
            &[Optional { kind: Kind::Sink, name: "pipe", class: Some("PipeSink"), feature: "pipes" }];
        let registry = Registry { optional, ..Registry::default() };
        for (kind, written, names_feature) in [
            (Kind::Sink, "Pipe", true),
            (Kind::Sink, "org.apache.flume.sink.pipe.PipeSink", true),
            (Kind::Sink, "com.acme.PipeSink", false),
            (Kind::Source, "pipe", false),
        ] {
            let mut settings = Settings::of([("type", written)]);
            assert!(find::<()>(&registry, kind, &[], &mut settings).is_none());
            let [problem] = &settings.problems[..] else { panic!("{:?}", settings.problems) };
            assert_eq!(problem.message.contains("needs the feature \"pipes\""), names_feature, "{problem:?}");
        }
    }

    #[test]
    fn a_mistyped_class_of_a_component_that_the_build_has_gets_its_spelling() {
        const CLASS: &str = "org.apache.flume.sink.pipe.PipeSink";
        let optional =
            &[Optional { kind: Kind::Sink, name: "pipe", class: Some("PipeSink"), feature: "pipes" }];
        let registry = Registry { optional, ..Registry::default() };
        let built = [Component { name: "pipe", classes: &[CLASS], summary: "", configure: |_| () }];
        for (written, is_miscased) in [
            ("org.apache.flume.sink.Pipe.PipeSink", true),
            ("ORG.apache.flume.sink.pipe.pipesink", true),
            ("org.apache.flume.sink.PipeSink", false),
            ("org.apache.flume.sinks.pipe.PipeSink", false),
        ] {
            let mut settings = Settings::of([("type", written)]);
            assert!(find(&registry, Kind::Sink, &built, &mut settings).is_none());
            let help = settings.problems[0].help.as_deref().unwrap();
            assert!(help.ends_with(&format!("did you mean \"{CLASS}\"?")), "{written}: {help}");
            assert_eq!(help.contains("case-sensitive"), is_miscased, "{written}");
        }
    }
}
