//! The `http` source and sink, on HTTP/1.1.

mod sink;
mod source;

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
