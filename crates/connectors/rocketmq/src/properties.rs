//! A message's properties: text in which one control character ends a name and another its value.

const NAME_END: char = '\u{1}';
const VALUE_END: char = '\u{2}';

pub const KEYS: &str = "KEYS";
pub const TAGS: &str = "TAGS";
/// What the Java client shows as the message's id.
pub const ID: &str = "UNIQ_KEY";

const RESERVED: &str = "ARRIVE_TIME BORN_TIMESTAMP BUYER_ID CHECK_IMMUNITY_TIME_IN_SECONDS CLUSTER CONSUME_START_TIME \
    CORRECTION_FLAG CORRELATION_ID DELAY DUP_INFO EXTEND_UNIQ_INFO INSTANCE_ID KEYS MAX_OFFSET MAX_RECONSUME_TIMES \
    MIN_OFFSET MQ2_FLAG MSG_REGION MSG_TYPE ORIGIN_MESSAGE_ID PGROUP PROPERTY_FORWARD_QUEUE_ID PUSH_REPLY_TIME \
    REAL_QID REAL_TOPIC RECONSUME_TIME REDIRECT REPLY_TO_CLIENT RETRY_TOPIC TAGS TRACE_CONTEXT TRACE_ON \
    TRANSACTION_CHECK_TIMES TRANSFER_FLAG TRAN_MSG TRAN_PREPARED_QUEUE_OFFSET TTL UNIQ_KEY WAIT 1ST_POP_TIME";
const RESERVED_PREFIXES: [&str; 6] = ["__", "_SYS_", "DLQ_ORIGIN_", "INNER_", "POP_CK", "TIMER_"];

/// Whether RocketMQ gives this name a meaning of its own, such as a delay or a transaction.
pub fn is_reserved(name: &str) -> bool {
    !name.starts_with(|first: char| first.is_ascii_lowercase())
        && (RESERVED_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
            || RESERVED.split(' ').any(|reserved| reserved == name))
}

/// Each name with its value.
pub fn parse(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.split(VALUE_END).filter_map(|pair| pair.split_once(NAME_END))
}

/// Adds a property, unless its value is empty. It fails if the text would be read as further properties.
pub fn push(text: &mut String, name: &str, value: &str) -> Result<(), &'static str> {
    if value.is_empty() {
        return Ok(());
    }
    if [name, value].iter().any(|part| part.contains([NAME_END, VALUE_END])) {
        return Err("a header holds U+0001 or U+0002, which RocketMQ reads as separators");
    }
    text.push_str(name);
    text.push(NAME_END);
    text.push_str(value);
    text.push(VALUE_END);
    Ok(())
}
