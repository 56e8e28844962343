//! What servers answer: RocketMQ's frames, routes and messages, Hive's Thrift and Elasticsearch's verdicts.
#![no_main]

#[path = "../../crates/connectors/elasticsearch/src/answer.rs"]
mod answer;
#[path = "../../crates/connectors/rocketmq/src/client/frame.rs"]
mod frame;
#[path = "../../crates/connectors/rocketmq/src/source/message.rs"]
mod message;
#[path = "../../crates/connectors/elasticsearch/src/oversize.rs"]
mod oversize;
#[path = "../../crates/connectors/rocketmq/src/properties.rs"]
mod properties;
#[path = "../../crates/connectors/rocketmq/src/client/route.rs"]
mod route;
#[path = "../../crates/shared/metastore/src/thrift.rs"]
mod thrift;

use std::collections::BTreeMap;

use tailrace_fuzz::Input;
use tailrace_http_client::StatusCode;
use thrift::Struct;

tailrace_fuzz::checks! {
    rocketmq_frame: [reply_frame()],
    rocketmq_route: [concat!(
        r#"{"brokerDatas":[{"brokerName":"a","brokerAddrs":{0:"h:1",1:"i:1"}}],"#,
        r#""queueDatas":[{"brokerName":"a","readQueueNums":2,"writeQueueNums":1,"perm":6}]}"#
    )],
    rocketmq_message: [stored_message(0, b"plain"), stored_message(1, b"\x78\x01\x01\x01\0\xfe\xffa\0\x62\0\x62")],
    hive: [hive_reply()],
    elasticsearch: [r#"{"items":[{"create":{"status":400,"error":{"type":"t","reason":"parse field [f] containing [v]"}}}]}"#],
}

fn reply_frame() -> Vec<u8> {
    let header = br#"{"code":16,"opaque":1,"flag":1,"remark":"no\nmore","extFields":{"offset":"7"}}"#;
    let lengths = [header.len() as u32 + 8, header.len() as u32].map(u32::to_be_bytes).concat();
    [&lengths[..], header, b"body"].concat()
}

/// A server's words stay on one line of the log.
fn rocketmq_frame(input: Input) {
    if let Some(reply) = input.accepted(frame::Reply::read(&mut &*input.bytes).ok().flatten()) {
        reply.number("offset");
        assert!(!reply.refusal().text.contains(char::is_control));
    }
}

fn rocketmq_route(input: Input) {
    if let Some(route) = input.accepted(route::Route::parse(input.bytes)) {
        assert!(route.readable.is_sorted() && route.writable.is_sorted());
    }
}

fn stored_message(flags: u32, body: &[u8]) -> Vec<u8> {
    let (magic, body_length) = ((-626_843_481_i32).to_be_bytes(), (body.len() as u32).to_be_bytes());
    let topic_and_properties = b"\x01t\0\x07TAGS\x01a\x02";
    let rest =
        [&magic[..], &[0; 28], &flags.to_be_bytes(), &[0; 44], &body_length, body, topic_and_properties]
            .concat();
    [&(rest.len() as u32 + 4).to_be_bytes()[..], &rest].concat()
}

/// Properties that can be written again read back.
fn rocketmq_message(input: Input) {
    if let Some(message) = input.accepted(message::Message::take(&mut &*input.bytes)) {
        input.accepted(message.body());
        let (mut text, mut written) = (String::new(), Vec::new());
        for (name, value) in properties::parse(&message.properties) {
            if properties::push(&mut text, name, value).is_ok() && !value.is_empty() {
                written.push((name, value));
            }
        }
        assert_eq!(Vec::from_iter(properties::parse(&text)), written);
    }
}

fn hive_reply() -> Vec<u8> {
    let parameters = BTreeMap::from([("k".to_owned(), "v".to_owned())]);
    let table =
        Struct::new().with(1, "t").with(4, 7).with(5, 8_i64).with(8, vec![Struct::new()]).with(9, parameters);
    thrift::call("get_table", Struct::new().with(0, table))
}

/// A table is changed by sending all of it back, so whatever was read must survive the trip.
fn hive(input: Input) {
    if let Some(fields) = input.accepted(thrift::reply(&mut &*input.bytes)) {
        assert_eq!(thrift::reply(&mut &thrift::call("alter_table", fields.clone())[..]).unwrap(), fields);
    }
}

/// Each document gets one verdict.
fn elasticsearch(input: Input) {
    let (status, count) = (StatusCode::from_u16(input.pick(&[200, 429, 500])).unwrap(), input.pick(&[1, 2]));
    if let Some(verdicts) = input.accepted(answer::verdicts(status, input.bytes, count, 2 << 20)) {
        assert_eq!(verdicts.len(), count);
    }
}
