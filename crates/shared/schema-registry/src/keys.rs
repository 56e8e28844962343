//! Reading the keys of a second server under a prefix, beside a sink's own `url` and `truststore`.

use tailrace_core::settings::Settings;

/// Has `declare` read the keys under `prefix` as if they had none. They are declared in any case, but the result
/// and its problems count only if one of them is set.
pub(crate) fn within<T>(
    settings: &mut Settings,
    prefix: &str,
    declare: impl FnOnce(&mut Settings) -> T,
) -> Option<T> {
    let entries = settings.entries.iter();
    let mut inner = Settings {
        label: format!("{}, under {prefix}*", settings.label),
        place: settings.place.clone(),
        entries: entries
            .filter_map(|(key, entry)| Some((key.strip_prefix(prefix)?.to_owned(), entry.clone())))
            .collect(),
        environment: settings.environment.clone(),
        ..Settings::default()
    };
    let read = declare(&mut inner);
    for mut declaration in inner.declarations {
        for name in declaration.aliases.iter_mut().chain([&mut declaration.name]) {
            name.insert_str(0, prefix);
        }
        declaration.required = false;
        settings.declarations.push(declaration);
    }
    settings.used.extend(inner.used.iter().map(|key| format!("{prefix}{key}")));
    if inner.entries.is_empty() {
        return None;
    }
    settings.problems.extend(inner.problems);
    Some(read)
}
