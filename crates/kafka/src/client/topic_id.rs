//! Topic ids, which tell a recreated topic from the old one. The `rdkafka` crate has no safe call
//! for them.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::ptr;

use rdkafka::ClientContext;
use rdkafka::bindings as c;
use rdkafka::client::Client;
use rdkafka::error::RDKafkaErrorCode;

use super::ANSWER;

/// Each topic's id, or why it has none. `None` if no broker answers. Before Kafka 2.8 all ids are 0.
pub fn topic_ids<C: ClientContext>(
    client: &Client<C>,
    topics: &[String],
) -> Option<Vec<(String, Result<u128, RDKafkaErrorCode>)>> {
    let names: Vec<_> = topics.iter().filter_map(|topic| CString::new(&**topic).ok()).collect();
    let mut pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
    // SAFETY: the client and the names outlive these calls, which copy what they keep. Each object
    // is destroyed once, and what the event owns is read before that.
    unsafe {
        let queue = c::rd_kafka_queue_new(client.native_ptr());
        let wanted = c::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
        c::rd_kafka_DescribeTopics(client.native_ptr(), wanted, ptr::null(), queue);
        c::rd_kafka_TopicCollection_destroy(wanted);
        let event = c::rd_kafka_queue_poll(queue, ANSWER.as_millis() as i32);
        let mut found = None;
        if !event.is_null() {
            let result = c::rd_kafka_event_DescribeTopics_result(event);
            if !result.is_null() && c::rd_kafka_event_error(event) as i32 == 0 {
                let mut count = 0;
                let descriptions = c::rd_kafka_DescribeTopics_result_topics(result, &mut count);
                found = Some((0..count).map(|index| read(*descriptions.add(index))).collect());
            }
            c::rd_kafka_event_destroy(event);
        }
        c::rd_kafka_queue_destroy(queue);
        found
    }
}

/// # Safety
///
/// `topic` must belong to an event that has not been destroyed.
unsafe fn read(topic: *const c::rd_kafka_TopicDescription_t) -> (String, Result<u128, RDKafkaErrorCode>) {
    // SAFETY: a description always has a name and an id, and has an error or null.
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
        (name, Ok(halves.iter().fold(0, |id, half| id << 64 | u128::from(*half as u64))))
    }
}
