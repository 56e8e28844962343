//! Log lines as values: for JSON, for monitoring, and to see which repeat.

use std::fmt::{Debug, Write};

use tailrace_monitor::snapshot::Logged;
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::LookupSpan;

use super::{mask, repeats};

/// One message, with its secrets masked.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Line {
    pub level: Level,
    /// Such as `sink k1`, or empty for the agent itself.
    pub component: String,
    pub message: String,
}

impl Line {
    pub fn of_agent(level: Level, message: &str) -> Self {
        Self { level, component: String::new(), message: mask(message) }
    }

    pub fn write_json(&self) {
        let time = format!("{:.6}", jiff::Timestamp::now());
        let mut object =
            serde_json::json!({ "time": time, "level": self.level_name(), "message": self.message });
        if let Some((kind, name)) = self.component.split_once(' ') {
            object[kind] = name.into();
        }
        super::write(&super::printable_json(&format!("{object}\n")));
    }

    fn of<S: for<'a> LookupSpan<'a> + Subscriber>(event: &Event<'_>, context: &Context<'_, S>) -> Self {
        let mut spans = context.event_scope(event).into_iter().flatten();
        let component = spans.find_map(|span| Some(span.extensions().get::<Component>()?.0.clone()));
        let mut fields = Fields::default();
        event.record(&mut fields);
        Self {
            component: component.unwrap_or_default(),
            ..Self::of_agent(*event.metadata().level(), &fields.text)
        }
    }

    fn level_name(&self) -> String {
        self.level.as_str().to_lowercase()
    }
}

/// Keeps warnings and errors for monitoring, holds back those that repeat, and writes JSON.
pub struct Lines {
    pub is_json: bool,
}

/// What a span stands for.
struct Component(String);

impl<S: for<'a> LookupSpan<'a> + Subscriber> Layer<S> for Lines {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let (kind, mut fields) = (attributes.metadata().name(), Fields::default());
        if let Some(span) = context.span(id).filter(|_| ["source", "channel", "sink"].contains(&kind)) {
            attributes.record(&mut fields);
            span.extensions_mut().insert(Component(format!("{kind} {}", fields.name)));
        }
    }

    fn event_enabled(&self, event: &Event<'_>, context: Context<'_, S>) -> bool {
        if *event.metadata().level() > Level::WARN || event.metadata().target() == repeats::TARGET {
            return true;
        }
        let line = Line::of(event, &context);
        tailrace_monitor::note_logged(Logged {
            unix_millis: jiff::Timestamp::now().as_millisecond(),
            level: line.level_name(),
            component: line.component.clone(),
            message: line.message.clone(),
            count: 1,
        });
        repeats::admit(line)
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        if self.is_json {
            Line::of(event, &context).write_json();
        }
    }
}

#[derive(Default)]
struct Fields {
    text: String,
    name: String,
}

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        if field.name() == "name" {
            value.clone_into(&mut self.name);
        }
        self.record_debug(field, &format_args!("{value}"));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        _ = match field.name() {
            "message" => write!(self.text, "{value:?}"),
            name => write!(self.text, " {name}={value:?}"),
        };
    }
}
