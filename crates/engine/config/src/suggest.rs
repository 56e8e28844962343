//! Guessing what a misspelt or misplaced name was meant to be.

/// A name in lower case and without punctuation, so that `keepAlive` equals `keep-alive`.
pub fn plain(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// The candidate that `name` is most likely a misspelling of.
pub fn nearest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let ranked = candidates.into_iter().filter_map(|candidate| Some((typos(name, candidate)?, candidate)));
    ranked.min_by_key(|(typos, _)| *typos).map(|(_, candidate)| candidate)
}

/// The declared key that `key` most likely stands for, allowing for a missing or extra prefix. A
/// declared key may be a pattern such as `headers.<name>`.
pub fn nearest_key<'a>(key: &str, declared: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let rank = |candidate: &str| {
        if let Some((prefix, _)) = candidate.split_once('<') {
            let mut without_start = tails(prefix).skip(1).filter(|tail| !tail.is_empty());
            if let Some(rest) = without_start.find_map(|tail| key.strip_prefix(tail)) {
                return Some((1, format!("{prefix}{rest}")));
            }
            let (head, rest) =
                key.split_at(key.match_indices('.').nth(prefix.matches('.').count().checked_sub(1)?)?.0);
            let whole = typos(head, prefix).map(|typos| (2 * typos, format!("{prefix}{}", &rest[1..])));
            return whole.filter(|(_, meant)| meant != key);
        }
        Some((likenesses(key, candidate).map(|(cost, _)| cost).min()?, candidate.to_owned()))
    };
    declared.into_iter().filter_map(rank).min_by_key(|(cost, _)| *cost).map(|(_, meant)| meant)
}

/// Each way in which `key` resembles the end of a `declared` key: how far-fetched that is, and that end.
pub fn likenesses<'a>(key: &'a str, declared: &'a str) -> impl Iterator<Item = (usize, &'a str)> {
    let pairs = tails(key).enumerate().flat_map(|own| tails(declared).enumerate().map(move |end| (own, end)));
    pairs.filter_map(|((extra, own), (missing, end))| {
        // A last word such as `name` is common to keys that have nothing to do with each other.
        let is_far_fetched =
            !end.contains('.') && (missing > 2 || (missing > 0 && extra > 0 && missing + extra > 2));
        let moved = usize::from(extra > 0) + usize::from(missing > 0);
        (!is_far_fetched).then_some((2 * typos(own, end)? + moved, end))
    })
}

/// `a.b.c`, `b.c` and `c`, up to more levels than any key has.
fn tails(key: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(key), |key| Some(key.split_once('.')?.1)).take(8)
}

/// The number of slips between two names, if it is small for their length.
fn typos(a: &str, b: &str) -> Option<usize> {
    let (a, b) = (plain(a), plain(b));
    let allowed = match a.len().min(b.len()) {
        0 => return None,
        1..=6 => 1,
        _ => 2,
    };
    let close = a.len().abs_diff(b.len()) <= allowed;
    close.then(|| strsim::osa_distance(&a, &b)).filter(|distance| *distance <= allowed)
}

#[cfg(test)]
mod tests {
    #[test]
    fn finds_the_key_that_was_meant() {
        let declared = [
            "capacity",
            "keep-alive",
            "dataDirs",
            "sink.rollInterval",
            "type",
            "excludeEvents",
            "headers.<name>",
        ];
        let meant = |key| super::nearest_key(key, declared);
        for (written, expected) in [
            ("capasity", "capacity"),
            ("keepAlive", "keep-alive"),
            ("datadirs", "dataDirs"),
            ("rollInterval", "sink.rollInterval"),
            ("hdfs.rolInterval", "sink.rollInterval"),
            ("type.excludeEvents", "excludeEvents"),
            ("header.f1.topic", "headers.f1.topic"),
        ] {
            assert_eq!(meant(written).as_deref(), Some(expected));
        }
        assert_eq!(meant("port"), None);
        for key in ["custom.topic.name", "topic.name", "name"] {
            assert_eq!(super::nearest_key(key, ["kafka.sasl.kerberos.service.name"]), None, "{key}");
        }
        let meant = super::nearest_key("producer.acks", ["kafka.producer.<key>"]);
        assert_eq!(meant.as_deref(), Some("kafka.producer.acks"));
    }
}
