//! The source's keys.

use tailrace_core::settings::Settings;

use crate::client::{Cluster, Queue, check_name};

#[derive(Clone)]
pub struct Config {
    pub cluster: Cluster,
    pub group: String,
    pub starts_at_end: bool,
    /// Empty for all messages.
    tags: Vec<String>,
    /// This agent's number from 0, and how many agents there are.
    share: (u32, u32),
}

impl Config {
    pub fn configure(settings: &mut Settings) -> Self {
        let cluster = Cluster::configure(settings);
        let help = "The group whose offsets are the first start, and are kept up to date.";
        let group =
            settings.key("consumerGroup", help).needed().parsed("text", check_name).unwrap_or_default();
        let help = "Where to start if neither the channel nor the group has an offset.";
        let starts_at_end = settings.key("startFrom", help).choice([("earliest", false), ("latest", true)]);
        let key = settings.key("tags", "Keep only messages with one of these tags, such as `web || app`.");
        let tags = key.alias("tag").shown_default("*").parsed("text", parse_tags).unwrap_or_default();
        let help =
            "This agent's part of the queues when several read the topic: `2/3` for the second of three.";
        let share =
            settings.key("share", help).shown_default("1/1").parsed("text", parse_share).unwrap_or((0, 1));
        settings
            .no_effect("batchSize", "messages are handed on as they arrive, in batches that fit the channel");
        Self { cluster, group, starts_at_end, tags, share }
    }

    /// It depends on the queue alone, so agents agree even while they see different brokers.
    pub fn owns(&self, queue: &Queue) -> bool {
        let (own, of) = self.share;
        (u64::from(crc32fast::hash(queue.broker.as_bytes())) + u64::from(queue.id)) % u64::from(of)
            == u64::from(own)
    }

    pub fn wants(&self, tag: Option<&str>) -> bool {
        self.tags.is_empty() || self.tags.iter().any(|wanted| Some(wanted.as_str()) == tag)
    }
}

fn parse_tags(text: &str) -> Result<Vec<String>, String> {
    let tags: Vec<_> = text.split("||").map(str::trim).map(str::to_owned).collect();
    match text {
        "*" => Ok(Vec::new()),
        _ if tags.iter().all(|tag| !tag.is_empty() && tag != "*") => Ok(tags),
        _ => Err("it must be * alone, or tags separated by ||".to_owned()),
    }
}

fn parse_share(text: &str) -> Result<(u32, u32), String> {
    let (own, of) = text.split_once('/').unwrap_or_default();
    match (own.trim().parse::<u32>(), of.trim().parse()) {
        (Ok(own), Ok(of)) if (1..=of).contains(&own) => Ok((own - 1, of)),
        _ => Err("it must be like 2/3: this agent's number from 1, and how many there are".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_divide_a_brokers_queues_evenly() {
        let mut seen = Vec::new();
        for share in ["1/3", "2/3", "3 / 3"] {
            let config = Config::configure(&mut Settings::of([("share", share)]));
            let owned: Vec<_> =
                (0..6).filter(|id| config.owns(&Queue { broker: "a".into(), id: *id })).collect();
            assert_eq!(owned.len(), 2);
            seen.extend(owned);
        }
        seen.sort_unstable();
        assert_eq!(seen, [0, 1, 2, 3, 4, 5]);
        assert!(["0/3", "4/3", "1/0", "2"].iter().all(|bad| parse_share(bad).is_err()));
    }
}
