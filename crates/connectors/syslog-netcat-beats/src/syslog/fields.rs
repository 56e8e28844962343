//! What every layout of a header is read into.

/// The parts of a message, as they were written. One that is absent is empty.
#[derive(Default)]
pub(super) struct Fields<'a> {
    pub(super) priority: &'a [u8],
    pub(super) version: &'a [u8],
    /// Empty if the header stays in the body.
    pub(super) time: &'a [u8],
    pub(super) host: &'a [u8],
    /// All that follows the host, so also the tag and structured data. Empty if the header stays in the body.
    pub(super) text: &'a [u8],
    pub(super) millis: Option<i64>,
}
