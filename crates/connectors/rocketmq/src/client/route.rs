//! A name server's account of where a topic's queues are.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;

const READABLE: u32 = 4;
const WRITABLE: u32 = 2;
/// On one broker, and far above real use.
const MAX_QUEUES: u32 = 65_536;
/// The memory that a list of a topic's queues may take, which is enough for 100,000 with the longest names.
const MAX_QUEUES_BYTES: usize = 16 << 20;
const MASTER: &str = "0";

/// One of a topic's queues.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Queue {
    pub broker: String,
    pub id: u32,
}

impl fmt::Display for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "queue {} on {}", self.id, tailrace_core::printable(&self.broker))
    }
}

/// A topic's queues, sorted.
#[derive(Debug, Default)]
pub struct Route {
    /// The address of each broker's master, if it has one.
    pub masters: BTreeMap<String, String>,
    pub readable: Vec<Queue>,
    pub writable: Vec<Queue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Answer {
    broker_datas: Vec<Broker>,
    queue_datas: Vec<Queues>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Broker {
    broker_name: String,
    broker_addrs: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Queues {
    broker_name: String,
    read_queue_nums: u32,
    write_queue_nums: u32,
    perm: u32,
}

impl Route {
    pub fn parse(body: &[u8]) -> serde_json::Result<Self> {
        let answer: Answer = serde_json::from_slice(&quote_numeric_keys(body))?;
        // A few bytes of the answer stand for thousands of queues, each with a copy of its broker's name.
        let weight = |queues: &Queues| {
            let count = queues.read_queue_nums.max(queues.write_queue_nums).min(MAX_QUEUES);
            count as usize * (size_of::<Queue>() + queues.broker_name.len())
        };
        if answer.queue_datas.iter().map(weight).sum::<usize>() > MAX_QUEUES_BYTES {
            return Err(serde::de::Error::custom(
                "it lists too many queues; check the topic's numbers of queues",
            ));
        }
        let queues = |permission: u32, count: fn(&Queues) -> u32| {
            let mut found = Vec::new();
            for queues in answer.queue_datas.iter().filter(|queues| queues.perm & permission != 0) {
                let ids = 0..count(queues).min(MAX_QUEUES);
                found.extend(ids.map(|id| Queue { broker: queues.broker_name.clone(), id }));
            }
            found.sort();
            found
        };
        let readable = queues(READABLE, |queues| queues.read_queue_nums);
        let writable = queues(WRITABLE, |queues| queues.write_queue_nums);
        let master = |mut broker: Broker| Some((broker.broker_name, broker.broker_addrs.remove(MASTER)?));
        Ok(Self { masters: answer.broker_datas.into_iter().filter_map(master).collect(), readable, writable })
    }
}

/// Some releases write a map of broker ids as `{0:"host:port"}`.
fn quote_numeric_keys(mut rest: &[u8]) -> Vec<u8> {
    let (mut json, mut in_string, mut escaped) = (Vec::new(), false, false);
    while let Some((&byte, after)) = rest.split_first() {
        json.push(byte);
        rest = after;
        in_string ^= byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
        if !in_string && matches!(byte, b'{' | b',') {
            let (digits, after) = rest.split_at(rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
            if !digits.is_empty() && after.starts_with(b":") {
                json.extend([b"\"", digits, b"\""].concat());
                rest = after;
            }
        }
    }
    json
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_answer_cannot_take_much_memory() {
        let route = |brokers: usize, queues: u32| {
            let broker =
                format!(r#"{{"brokerName":"a","perm":6,"readQueueNums":{queues},"writeQueueNums":1}}"#);
            let body = format!(r#"{{"brokerDatas":[],"queueDatas":[{}]}}"#, vec![broker; brokers].join(","));
            Route::parse(body.as_bytes())
        };
        assert_eq!(route(100, 1000).unwrap().readable.len(), 100_000);
        assert!(route(100, u32::MAX).unwrap_err().to_string().contains("too many queues"));
    }

    #[test]
    fn reads_bare_keys_permissions_and_brokers_without_a_master() {
        let body = r#"{"brokerDatas":[{"brokerAddrs":{0:"a:1",1:"a:2"},"brokerName":"a,1:"},
            {"brokerAddrs":{"1":"b:2"},"brokerName":"b"}],
            "queueDatas":[{"brokerName":"b","perm":4,"readQueueNums":1,"writeQueueNums":1},
            {"brokerName":"a,1:","perm":6,"readQueueNums":2,"writeQueueNums":1}]}"#;
        let route = Route::parse(body.as_bytes()).unwrap();
        assert_eq!(route.masters, [("a,1:".to_owned(), "a:1".to_owned())].into());
        assert_eq!((route.readable.len(), route.writable), (3, vec![Queue { broker: "a,1:".into(), id: 0 }]));
    }
}
