//! The calls into librdkafka that the `rdkafka` crate lacks, or wraps in a way that does not serve.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::CString;
use std::ptr;
use std::time::{Duration, Instant};

use rdkafka::bindings as c;
use rdkafka::client::Client;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::message::BorrowedMessage;
use rdkafka::metadata::Metadata;
use rdkafka::{ClientContext, TopicPartitionList};

use super::ANSWER;

/// How long one broker has a question to itself, and how many are asked after that.
const HEAD_START: Duration = Duration::from_millis(250);
const MOST_ASKED: usize = 7;

/// Has a producer ignore `linger.ms` until its queue is empty, for at most `wait`. The crate's flush
/// asks for no time at all, which the brokers' threads can miss.
pub fn hurry<C: ClientContext>(producer: &Client<C>, wait: Duration) {
    // SAFETY: the client outlives the call.
    unsafe { c::rd_kafka_flush(producer.native_ptr(), wait.as_millis() as i32) };
}

/// Which of so many partitions the Java client's hash gives a key.
pub fn partition_of_key(key: &[u8], count: i32) -> i32 {
    let (bytes, nothing) = (key.as_ptr().cast(), ptr::null_mut());
    // SAFETY: the key outlives the call, which uses none of the other pointers.
    unsafe {
        c::rd_kafka_msg_partitioner_murmur2(ptr::null(), bytes, key.len(), count.max(1), nothing, nothing)
    }
}

/// The value of a record's last header of this name. The crate panics at any name that is not UTF-8.
pub fn last_header<'a>(record: &'a BorrowedMessage<'_>, name: &str) -> Option<&'a [u8]> {
    let name = CString::new(name).ok()?;
    let (mut headers, mut value, mut size) = (ptr::null_mut(), ptr::null(), 0);
    // SAFETY: the record owns its headers and their values, and each is read only after a success.
    unsafe {
        let is_found = c::rd_kafka_message_headers(record.ptr(), &mut headers) as i32 == 0
            && c::rd_kafka_header_get_last(headers, name.as_ptr(), &mut value, &mut size) as i32 == 0;
        (is_found && !value.is_null()).then(|| std::slice::from_raw_parts(value.cast(), size))
    }
}

/// The leader epoch under which a record was written. Records in the formats before Kafka 0.11 have none.
pub fn epoch_of_record(record: &BorrowedMessage<'_>) -> Option<i32> {
    // SAFETY: the record outlives the call.
    let epoch = unsafe { c::rd_kafka_message_leader_epoch(record.ptr()) };
    (epoch >= 0).then_some(epoch)
}

/// The leader epoch that goes with a partition's offset in a list.
pub fn epoch_in(list: &TopicPartitionList, topic: &str, number: i32) -> Option<i32> {
    // SAFETY: the list owns the element.
    let epoch = unsafe { c::rd_kafka_topic_partition_get_leader_epoch(element(list, topic, number)?) };
    (epoch >= 0).then_some(epoch)
}

pub fn set_epoch(list: &mut TopicPartitionList, topic: &str, number: i32, epoch: Option<i32>) {
    if let Some((element, epoch)) = element(list, topic, number).zip(epoch) {
        // SAFETY: the list owns the element.
        unsafe { c::rd_kafka_topic_partition_set_leader_epoch(element, epoch) };
    }
}

fn element(
    list: &TopicPartitionList,
    topic: &str,
    number: i32,
) -> Option<*mut c::rd_kafka_topic_partition_t> {
    let topic = CString::new(topic).ok()?;
    // SAFETY: the list and the name outlive the call.
    let element = unsafe { c::rd_kafka_topic_partition_list_find(list.ptr(), topic.as_ptr(), number) };
    (!element.is_null()).then_some(element)
}

/// Gives a client the token for its next logins, and returns whether it took it. The crate does that only while the
/// client is polled, and sends no `extensions`, which are names and values in turn.
pub fn set_token<C: ClientContext>(
    client: &Client<C>,
    token: &str,
    expiry_millis: i64,
    extensions: &[String],
) -> bool {
    let texts: Result<Vec<_>, _> = extensions.iter().map(|text| CString::new(&**text)).collect();
    let (Ok(token), Ok(texts)) = (CString::new(token), texts) else { return false };
    let mut pointers: Vec<_> = texts.iter().map(|text| text.as_ptr()).collect();
    // Its reason for a refusal quotes the token.
    let mut why = [0; 128];
    // SAFETY: everything outlives the call, which copies what it keeps, and both arrays have the stated sizes.
    let code = unsafe {
        c::rd_kafka_oauthbearer_set_token(
            client.native_ptr(),
            token.as_ptr(),
            expiry_millis,
            c"tailrace".as_ptr(),
            pointers.as_mut_ptr(),
            pointers.len(),
            why.as_mut_ptr(),
            why.len(),
        )
    };
    code as i32 == 0
}

/// A topic that exists.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Topic {
    /// It is 0 before Kafka 2.8.
    pub id: u128,
    /// Each partition's.
    pub leaders: BTreeMap<i32, Option<i32>>,
}

/// A topic's name, and the topic or why there is none.
pub type Description = (String, Result<Topic, RDKafkaErrorCode>);

/// Some of a cluster's brokers. librdkafka would put a question about topics to the controller alone.
#[derive(Default)]
pub struct Brokers(Vec<i32>);

impl Brokers {
    pub fn listed_in(metadata: &Metadata) -> Self {
        let mut ids: Vec<_> = metadata.brokers().iter().map(|broker| broker.id()).collect();
        // The client has a connection to the one that answered.
        ids.sort_by_key(|id| *id != metadata.orig_broker_id());
        ids.truncate(MOST_ASKED);
        Self(ids)
    }

    /// What the first broker to answer says. `None` if none does. The client itself learns the leaders too.
    pub fn describe<C: ClientContext>(
        &self,
        client: &Client<C>,
        topics: &[String],
    ) -> Option<Vec<Description>> {
        describe(client, topics, &self.in_turn(), Rights::Omitted, read_topic)
    }

    /// Whether brokers list a client's rights on a topic, as they do from Kafka 2.3 on. `None` if none answers.
    pub fn lists_rights<C: ClientContext>(&self, client: &Client<C>, topic: &str) -> Option<bool> {
        let found = describe(client, &[topic.to_owned()], &self.in_turn(), Rights::Included, may_write)?;
        Some(found.first()?.is_some())
    }

    /// The controller comes last, and stands in for brokers that have joined since.
    fn in_turn(&self) -> Vec<Option<i32>> {
        self.0.iter().copied().map(Some).chain([None]).collect()
    }
}

/// Whether this broker says that the client may not write to the topic. Before Kafka 2.3 none says so.
pub fn denies_writing<C: ClientContext>(client: &Client<C>, topic: &str, broker: i32) -> bool {
    let found = describe(client, &[topic.to_owned()], &[Some(broker)], Rights::Included, may_write);
    found.is_some_and(|found| found == [Some(false)])
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Rights {
    Omitted,
    Included,
}

/// What `read` makes of each topic's description. It asks the first of `brokers`, in which `None` is the controller,
/// and all the others unless that one soon answers. The result is `None` if none does.
fn describe<C: ClientContext, T>(
    client: &Client<C>,
    topics: &[String],
    brokers: &[Option<i32>],
    rights: Rights,
    read: unsafe fn(*const c::rd_kafka_TopicDescription_t) -> T,
) -> Option<Vec<T>> {
    let names: Vec<_> = topics.iter().filter_map(|topic| CString::new(&**topic).ok()).collect();
    let mut pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
    let (first, others) = brokers.split_first()?;
    // SAFETY: the client and the names outlive these calls, which copy what they keep. Each object is destroyed
    // once, and what an event owns is read before that. Neither setter can fail for this kind of request.
    unsafe {
        let queue = c::rd_kafka_queue_new(client.native_ptr());
        let wanted = c::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
        let ask = |broker: &Option<i32>| {
            let kind = c::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS;
            let (options, mut why) = (c::rd_kafka_AdminOptions_new(client.native_ptr(), kind), [0; 128]);
            c::rd_kafka_AdminOptions_set_include_authorized_operations(
                options,
                i32::from(rights == Rights::Included),
            );
            if let Some(broker) = broker {
                c::rd_kafka_AdminOptions_set_broker(options, *broker, why.as_mut_ptr(), why.len());
            }
            c::rd_kafka_DescribeTopics(client.native_ptr(), wanted, options, queue);
            c::rd_kafka_AdminOptions_destroy(options);
        };
        let answer_within = |wait: Duration| {
            let event = c::rd_kafka_queue_poll(queue, wait.as_millis() as i32);
            if event.is_null() {
                return None;
            }
            let (result, mut found) = (c::rd_kafka_event_DescribeTopics_result(event), None);
            if !result.is_null() && c::rd_kafka_event_error(event) as i32 == 0 {
                let mut count = 0;
                let descriptions = c::rd_kafka_DescribeTopics_result_topics(result, &mut count);
                found = Some((0..count).map(|index| read(*descriptions.add(index))).collect());
            }
            c::rd_kafka_event_destroy(event);
            found
        };

        ask(first);
        let mut found = answer_within(if others.is_empty() { ANSWER } else { HEAD_START });
        if found.is_none() && !others.is_empty() {
            for broker in others {
                ask(broker);
            }
            let asked = Instant::now();
            while found.is_none() && asked.elapsed() < ANSWER {
                found = answer_within(ANSWER.saturating_sub(asked.elapsed()));
            }
        }
        c::rd_kafka_TopicCollection_destroy(wanted);
        c::rd_kafka_queue_destroy(queue);
        found
    }
}

/// # Safety
///
/// `topic` must belong to an event that has not been destroyed.
unsafe fn may_write(topic: *const c::rd_kafka_TopicDescription_t) -> Option<bool> {
    let mut count = 0;
    // SAFETY: the description owns that many operations.
    unsafe {
        let allowed = c::rd_kafka_TopicDescription_authorized_operations(topic, &mut count);
        let write = c::rd_kafka_AclOperation_t::RD_KAFKA_ACL_OPERATION_WRITE;
        // A broker that does tell lists at least the right to describe the topic.
        (count > 0).then(|| (0..count).any(|index| *allowed.add(index) == write))
    }
}

/// # Safety
///
/// `topic` must belong to an event that has not been destroyed.
unsafe fn read_topic(topic: *const c::rd_kafka_TopicDescription_t) -> Description {
    // SAFETY: a description always has a name and an id, and has an error or null. It owns its partitions, each
    // of which has a leader or null.
    unsafe {
        let name =
            std::ffi::CStr::from_ptr(c::rd_kafka_TopicDescription_name(topic)).to_string_lossy().into();
        let error = c::rd_kafka_TopicDescription_error(topic);
        if !error.is_null() && c::rd_kafka_error_code(error) as i32 != 0 {
            return (name, Err(c::rd_kafka_error_code(error).into()));
        }
        let id = c::rd_kafka_TopicDescription_topic_id(topic);
        let halves =
            [c::rd_kafka_Uuid_most_significant_bits(id), c::rd_kafka_Uuid_least_significant_bits(id)];
        let id = halves.iter().fold(0, |id, half| id << 64 | u128::from(*half as u64));
        let (mut count, mut leaders) = (0, BTreeMap::new());
        let partitions = c::rd_kafka_TopicDescription_partitions(topic, &mut count);
        for index in 0..count {
            let partition = *partitions.add(index);
            let leader = c::rd_kafka_TopicPartitionInfo_leader(partition);
            let leader = (!leader.is_null()).then(|| c::rd_kafka_Node_id(leader));
            leaders.insert(c::rd_kafka_TopicPartitionInfo_partition(partition), leader);
        }
        (name, Ok(Topic { id, leaders }))
    }
}

#[test]
fn a_header_is_found_beside_a_name_that_is_not_utf_8() {
    use rdkafka::consumer::{BaseConsumer, Consumer};
    use rdkafka::message::{Header, OwnedHeaders};
    use rdkafka::producer::{BaseProducer, BaseRecord};

    let kafka = rdkafka::mocking::MockCluster::new(1).unwrap();
    kafka.create_topic("t", 1, 1).unwrap();
    let mut config = rdkafka::ClientConfig::new();
    let producer: BaseProducer = config.set("bootstrap.servers", kafka.bootstrap_servers()).create().unwrap();
    let headers = [("a", Some("old")), ("a", Some("new")), ("null", None)]
        .into_iter()
        .fold(OwnedHeaders::new(), |all, (key, value)| all.insert(Header { key, value }));
    producer.send(BaseRecord::<(), _>::to("t").payload("x").headers(headers)).unwrap();

    let consumer: BaseConsumer = config.set("group.id", "g").create().unwrap();
    let mut start = rdkafka::TopicPartitionList::new();
    start.add_partition_offset("t", 0, rdkafka::Offset::Offset(0)).unwrap();
    consumer.assign(&start).unwrap();
    let record = (0..10).find_map(|_| consumer.poll(ANSWER)).unwrap().unwrap();
    // SAFETY: the record has headers, and the new one is copied. The crate cannot send such a name.
    unsafe {
        let mut headers = ptr::null_mut();
        c::rd_kafka_message_headers(record.ptr(), &mut headers);
        c::rd_kafka_header_add(headers, c"\xff".as_ptr(), 1, ptr::null(), 0);
    }
    assert_eq!(["a", "null", "b"].map(|name| last_header(&record, name)), [Some(&b"new"[..]), None, None]);
}
