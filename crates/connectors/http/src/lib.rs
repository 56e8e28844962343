//! The `http` source and sink, on HTTP/1.1.

mod sink;
mod source;

use std::error::Error;
use std::io;

use tailrace_core::plan::Registry;
use tailrace_core::settings::Settings;

/// Adds the `http` source and sink.
pub fn register(registry: &mut Registry) {
    registry.sources.push(source::COMPONENT);
    registry.sinks.push(sink::COMPONENT);
}

fn bearer_token(settings: &mut Settings, help: &str) -> Option<String> {
    settings.key("bearerToken", help).secret().parsed("text", |token| {
        // Otherwise the name of an unset variable would be the password.
        if token.contains("${") {
            return Err("it holds a ${...} that has no value here".to_owned());
        }
        let fits = token.bytes().all(|byte| byte.is_ascii_graphic());
        if fits { Ok(token.to_owned()) } else { Err("it must be ASCII without spaces".to_owned()) }
    })
}

/// Keeps the cause, which hyper's own message leaves out, and its kind, which tells a hang-up.
fn io_error(error: hyper::Error) -> io::Error {
    let kind = match error.source().and_then(|cause| cause.downcast_ref::<io::Error>()) {
        Some(cause) if cause.kind() == io::ErrorKind::NotConnected => io::ErrorKind::ConnectionReset,
        Some(cause) => cause.kind(),
        None if error.is_incomplete_message() => io::ErrorKind::UnexpectedEof,
        None => io::ErrorKind::InvalidData,
    };
    io::Error::new(kind, error.source().map_or(error.to_string(), |cause| format!("{error}: {cause}")))
}
