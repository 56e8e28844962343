//! The text that stands for a count in a channel's log.
//!
//! The log holds the name. Where the name is free text, a sign in front of it gives the type, so that no name can
//! pass for another type's. Format version 1 has no signs: there a name that fits no other type is a plain figure.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Count, Fate, Repeat};

impl Serialize for Count {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let sign = match self {
            Self::Figure(_) => "=",
            Self::Noted(_) => "+",
            Self::PossibleLoss(_) => "?",
            Self::Fate(_) | Self::Results(_) | Self::Loss(_) | Self::Repeat(_) => "",
        };
        serializer.collect_str(&format_args!("{sign}{self}"))
    }
}

impl<'de> Deserialize<'de> for Count {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let after = |prefix| text.strip_prefix(prefix).map(|label| label.to_owned().into());
        let typed = match text.as_str() {
            "ignored_repeats" => Some(Self::Repeat(Repeat::Ignored)),
            "possible_repeats" => Some(Self::Repeat(Repeat::Possible)),
            // The possible losses of version 1.
            "possible_losses" | "vanished_files" => after("").map(Self::PossibleLoss),
            name => (after("=").map(Self::Figure))
                .or_else(|| after("+").map(Self::Noted))
                .or_else(|| after("?").map(Self::PossibleLoss))
                .or_else(|| after("lost_").map(Self::Loss))
                .or_else(|| name.strip_prefix("results_").and_then(fate).map(Self::Results))
                .or_else(|| fate(name).map(Self::Fate)),
        };
        Ok(typed.unwrap_or_else(|| Self::figure(text)))
    }
}

fn fate(name: &str) -> Option<Fate> {
    use Fate::*;
    let fixed = [Read, Accepted, RoutedElsewhere, DeadLettered, Delivered, WrittenOff, Discarded, Exported];
    // `Dropped` comes last, since two others start as it does.
    let labelled: [fn(String) -> Fate; 7] =
        [ReplayedFrom, AddedBy, SkippedOptional, DeadLetteredIn, DroppedBy, MergedBy, |rule| {
            Dropped(rule.into())
        }];
    let with_label = |fate: fn(String) -> Fate| {
        let prefix = fate(String::new()).to_string();
        name.strip_prefix(&prefix).map(|label| fate(label.to_owned()))
    };
    let found = fixed.into_iter().find(|fate| fate.to_string() == name);
    found.or_else(|| labelled.into_iter().find_map(with_label))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(stored: &impl Serialize) -> Count {
        postcard::from_bytes(&postcard::to_stdvec(stored).unwrap()).unwrap()
    }

    #[test]
    fn every_name_of_version_1_gets_its_type_and_keeps_its_name() {
        let names: [(&str, Count); 21] = [
            ("read", Fate::Read.into()),
            ("accepted", Fate::Accepted.into()),
            ("routed_elsewhere", Fate::RoutedElsewhere.into()),
            ("dead_lettered", Fate::DeadLettered.into()),
            ("delivered", Fate::Delivered.into()),
            ("written_off", Fate::WrittenOff.into()),
            ("replayed_from_c", Fate::ReplayedFrom("c".into()).into()),
            ("added_by_i", Fate::AddedBy("i".into()).into()),
            ("dropped_optional_c", Fate::SkippedOptional("c".into()).into()),
            ("dead_lettered_in_c", Fate::DeadLetteredIn("c".into()).into()),
            ("dropped_by_i", Fate::DroppedBy("i".into()).into()),
            ("dropped_empty", Fate::Dropped("empty".into()).into()),
            ("merged_by_i", Fate::MergedBy("i".into()).into()),
            ("results_dropped_by_i", Count::Results(Fate::DroppedBy("i".into()))),
            ("lost_oversized", Count::OVERSIZED),
            ("ignored_repeats", Repeat::Ignored.into()),
            ("possible_repeats", Repeat::Possible.into()),
            ("possible_losses", Count::PossibleLoss("possible_losses".into())),
            ("vanished_files", Count::PossibleLoss("vanished_files".into())),
            ("merged_bytes", Count::figure("merged_bytes")),
            ("read_errors", Count::figure("read_errors")),
        ];
        for (name, count) in names {
            assert_eq!((read(&name), read(&count), count.to_string()), (count.clone(), count, name.into()));
        }
    }

    #[test]
    fn a_free_name_never_passes_for_another_type() {
        for name in ["lost_and_found", "dropped_by_x", "delivered", "=", "?x", ""] {
            for count in [Count::figure(name), Count::Noted(name.into()), Count::PossibleLoss(name.into())] {
                assert_eq!(read(&count), count);
            }
        }
    }
}
