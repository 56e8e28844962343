//! A log line as a value: for JSON, for monitoring, and to see which repeat.

use tailrace_core::ErrorKind;
use tracing::Level;

use super::mask;

/// One message, with its secrets masked.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Line {
    pub level: Level,
    /// Such as `sink k1`, or empty for the agent itself.
    pub component: String,
    pub kind: ErrorKind,
    pub message: String,
}

impl Line {
    pub fn of_agent(level: Level, message: &str) -> Self {
        Self { level, component: String::new(), kind: ErrorKind::Other, message: mask(message) }
    }

    pub fn write_json(&self) {
        let time = format!("{:.6}", jiff::Timestamp::now());
        let mut object =
            serde_json::json!({ "time": time, "level": self.level_name(), "message": self.message });
        if let Some((kind, name)) = self.component.split_once(' ') {
            object[kind] = name.into();
        }
        if self.kind != ErrorKind::Other {
            object["kind"] = serde_json::json!(self.kind);
            object["fault"] = serde_json::json!(self.kind.fault());
        }
        super::write(&super::printable_json(&format!("{object}\n")));
    }

    pub fn level_name(&self) -> String {
        self.level.as_str().to_lowercase()
    }
}
